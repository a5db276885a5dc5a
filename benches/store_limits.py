"""How fast each store of peers.py is by itself, when its client has nothing to parse, infer or encode."""

import shlex

import loaders
from contenders import MERGE, loader_command, run_loader
from inputs import Inputs
from jobs import COPY_OUT, COPY_OUT_AND_IN, PUSH_AND_COPY, READY_ARROW, READY_COPY, READY_INSERT, READY_MERGE
from loaders import CREATE_TABLE, KEY, TABLE
from measure import Run, psql, run


def run_side_by_side(commands: list[list[str]]) -> Run:
    started = "".join(f"{shlex.join(command)} >/dev/null & ids+=($!); " for command in commands)
    return run("bash", "-ec", started + 'for id in "${ids[@]}"; do wait "$id"; done')


def run_limit(limit: str, inputs: Inputs, source: str, target: str) -> Run:
    copy_out = psql(source, f"COPY {TABLE} TO STDOUT (FORMAT binary)")
    if limit == COPY_OUT:
        return run_side_by_side([copy_out])
    if limit == COPY_OUT_AND_IN:
        (body,) = inputs.copy_bodies(1)
        copy_in = psql(target, CREATE_TABLE, f"\\copy {TABLE} FROM '{body}' (FORMAT binary, FREEZE)")
        return run_side_by_side([copy_out, copy_in])
    if limit in (READY_COPY, PUSH_AND_COPY):
        run(*psql(target, CREATE_TABLE))
        copies = [f"\\copy {TABLE} FROM '{body}' (FORMAT binary)" for body in inputs.copy_bodies(2)]
        commands = [psql(target, copy) for copy in copies]
        if limit == PUSH_AND_COPY:
            commands.append(loader_command(loaders.with_flight_to_nowhere, source))
        return run_side_by_side(commands)
    if limit == READY_MERGE:
        copy = f"\\copy sent FROM '{inputs.changes_body()}' (FORMAT binary)"
        stage = [f"CREATE TEMPORARY TABLE sent (LIKE {TABLE})", copy, f"ANALYZE sent ({', '.join(KEY)})"]
        return run(*psql(target, *stage, "SET jit = off", "SET enable_hashjoin = off", MERGE))
    if limit == READY_INSERT:
        # With no condition, SQLite would copy whole records, which only another SQLite file can give.
        insert = f"INSERT INTO {TABLE} SELECT * FROM ready.{TABLE} WHERE true"
        attach = f"ATTACH '{inputs.sqlite_file()}' AS ready"
        return run("sqlite3", "-bail", target, "PRAGMA page_size = 16384", CREATE_TABLE, attach, insert)
    if limit == READY_ARROW:
        return run_loader(loaders.with_duckdb_driver, str(inputs.lineitem("arrows")), target)
    raise ValueError(limit)
