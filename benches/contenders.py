"""How weirgate and each peer are run on a job of peers.py."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import loaders
from jobs import ADBC, DELTA_MERGE, DUCKDB, PGPQ, PIPE, POLARS, PSQL, SQLITE, STAGED, Job
from loaders import COLUMNS, CREATE_TABLE, KEY, SAME_KEY, TABLE
from measure import Run, psql, run
from service import serving


def values_of(table: str) -> str:
    return ", ".join(f"{table}.{name}" for name in COLUMNS if name not in KEY)


SET_VALUES = f"UPDATE SET ({', '.join(name for name in COLUMNS if name not in KEY)})"
MERGE = f"""MERGE INTO {TABLE} kept USING sent ON {SAME_KEY}
    WHEN NOT MATCHED THEN INSERT VALUES (sent.*)
    WHEN MATCHED AND ({values_of("kept")}) IS DISTINCT FROM ({values_of("sent")})
        THEN {SET_VALUES} = ({values_of("sent")})"""
FROM_STAGE = {
    "upsert": [
        f"""INSERT INTO {TABLE} SELECT * FROM sent
        ON CONFLICT ({", ".join(KEY)}) DO {SET_VALUES} = ({values_of("excluded")})"""
    ],
    # Most of a mirror's rows are unchanged, and MERGE can leave them alone without a lock.
    "mirror": [f"DELETE FROM {TABLE} kept WHERE NOT EXISTS (SELECT 1 FROM sent WHERE {SAME_KEY})", MERGE],
}
LOADERS: dict[tuple[str, str], Callable[..., None]] = {
    (PGPQ, "postgres"): loaders.with_pgpq,
    (ADBC, "postgres"): loaders.with_adbc,
    (DUCKDB, "duckdb"): loaders.with_duckdb_table,
    (ADBC, "lake"): loaders.with_adbc_to_parquet,
    (POLARS, "lake"): loaders.with_polars,
    (DUCKDB, "lake"): loaders.with_duckdb,
    (DELTA_MERGE, "lake"): loaders.with_delta_merge,
}


def loader_command(function: Callable[..., None], *arguments: str, python: str = sys.executable) -> list[str]:
    return [python, loaders.__file__, function.__name__, *arguments]


def run_loader(function: Callable[..., None], *arguments: str, python: str = sys.executable) -> Run:
    return run(*loader_command(function, *arguments, python=python))


def run_on_frame(function: Callable[..., None], source: str, target: str) -> Run:
    """The times are the loader's own, of the load alone. The memory is the process's, with the frame."""
    done = run_loader(function, source, target)
    seconds, cpu_seconds = map(float, done.output.split()[-2:])
    return replace(done, seconds=seconds, cpu_seconds=cpu_seconds)


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def run_weirgate(binary: Path, job: Job, source: str, target: str) -> Run:
    if job.via == "frame":
        return run_on_frame(loaders.frame_with_weirgate, source, target)
    if job.via == "flight":
        with serving(binary, {"stores": {"default": target}}) as server:
            client = run_loader(loaders.with_flight, source, server.address)
            own, megabytes = cpu_seconds(server.pid), server.peak_bytes() / 1e6
            return replace(
                client, cpu_seconds=own, megabytes=megabytes, other_cpu_seconds=client.other_cpu_seconds - own
            )
    store = {"postgres": target, "lake": f"delta:{Path(target).parent}"}.get(job.store, f"{job.store}:{target}")
    flags = ["--source-table" if job.via == "table" else "--table", TABLE]
    if job.mode in ("upsert", "mirror"):
        flags += ["--mode", job.mode, *(f"--on={name}" for name in KEY)]
    return run(binary, "import", source, "--store", store, *flags)


def run_scanner(python: str, job: Job, source: str, target: str) -> Run:
    return run_loader(loaders.with_scanner, source, target, job.mode, python=python)


def run_peer(peer: str, job: Job, source: str, target: str) -> Run:
    if job.via == "frame":
        return run_on_frame(loaders.frame_with_adbc, source, target)
    if peer == PSQL:
        create = [CREATE_TABLE] if job.mode == "new" else []
        return run(*psql(target, *create, f"\\copy {TABLE} FROM '{source}' CSV HEADER"))
    if peer == STAGED:
        stage = [f"CREATE TEMPORARY TABLE sent (LIKE {TABLE})", f"\\copy sent FROM '{source}' CSV HEADER"]
        return run(*psql(target, *stage, "ANALYZE sent", *FROM_STAGE[job.mode]))
    if peer == PIPE:
        reader = psql(source, f"COPY {TABLE} TO STDOUT (FORMAT binary)")
        writer = psql(target, CREATE_TABLE, f"COPY {TABLE} FROM STDIN (FORMAT binary, FREEZE)")
        return run("bash", "-o", "pipefail", "-c", f"{shlex.join(reader)} | {shlex.join(writer)}")
    if peer == SQLITE:
        return run("sqlite3", "-bail", target, CREATE_TABLE, f".import --csv --skip 1 '{source}' {TABLE}")
    return run_loader(LOADERS[peer, job.store], source, target, *([job.mode] if job.store == "postgres" else []))
