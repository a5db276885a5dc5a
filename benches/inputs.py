"""What peers.py loads, and the query and answer by which a stored copy of it is checked."""

import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import duckdb
import polars
import pyarrow as pa
from loaders import CREATE_TABLE, TABLE
from measure import DUCKDB_OFFLINE, kept, run
from pgpq import ArrowToPostgresBinaryEncoder
from pyarrow import csv, parquet

Fingerprint = tuple[object, ...]
# Reads the same in all three SQL dialects, and whether a loader made the dates text, dates or timestamps.
LINEITEM_QUERY = f"""
SELECT count(*), sum(l_orderkey), sum(l_partkey * l_linenumber), sum(CAST(round(l_extendedprice * 100) AS bigint)),
    sum(length(l_comment)), substr(CAST(min(l_shipdate) AS text), 1, 10), substr(CAST(max(l_receiptdate) AS text), 1, 10)
FROM {TABLE}"""
# An order's last digit decides what an old copy of the table has of it.
OUTDATED, MISSING = "l_orderkey % 10 = 4", "l_orderkey % 10 = 7"
OLD_ROWS = f"SELECT * REPLACE (l_partkey + ({OUTDATED})::INT AS l_partkey) FROM {TABLE} WHERE NOT {MISSING}"
CANCELLED_ROWS = f"SELECT * REPLACE (-l_orderkey AS l_orderkey) FROM {TABLE} WHERE l_orderkey % 100 = 55"

# At scale 1.
SMALL_FILES, SPARSE_BYTES = 5000, 150e6
ROWS_IN_A_FILE, KEYS_IN_A_ROW, SEED = 200, 10, 1
OBJECTS = ("account", "basket", "browser", "campaign", "device", "network", "page", "payment", "search", "session")
INNER_OBJECTS = ("first", "previous", "current")
FIELDS: dict[str, type] = {
    **dict.fromkeys(("count", "rank", "millis"), int),
    **dict.fromkeys(("score", "amount"), float),
    **dict.fromkeys(("label", "origin", "variant"), str),
    **dict.fromkeys(("active", "checked"), bool),
}
SPARSE_KEYS = list(product(OBJECTS, INNER_OBJECTS, FIELDS))
# What `weight` gives, in SQL.
WEIGHTS = {int: "{}", float: "CAST(round({} * 100) AS bigint)", str: "length({})", bool: "CAST({} AS int)"}


@dataclass
class Check:
    title: str
    query: str
    expected: Fingerprint


def in_files(files: list[str], reader: str, query: str) -> Fingerprint:
    with duckdb.connect(config={**DUCKDB_OFFLINE}) as connection:
        connection.execute(f"CREATE VIEW {TABLE} AS FROM {reader}({files})")
        return tuple(connection.execute(query).fetchall()[0])


def sparse_lines() -> Iterator[str]:
    chance = random.Random(SEED)
    for number in range(1, sys.maxsize):
        record: dict[str, Any] = {"id": number}
        for outer, inner, field in chance.sample(SPARSE_KEYS, KEYS_IN_A_ROW):
            drawn = chance.randrange(100_000)
            values = {int: drawn, float: drawn / 100, str: f"tag-{drawn:x}", bool: drawn % 2 == 0}
            record.setdefault(outer, {}).setdefault(inner, {})[field] = values[FIELDS[field]]
        yield json.dumps(record, separators=(",", ":")) + "\n"


def weight(value: float | str) -> int:
    if isinstance(value, str):
        return len(value)
    return round(value * 100) if isinstance(value, float) else int(value)


def write_copy_body(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path) -> None:
    binary = ArrowToPostgresBinaryEncoder(schema)
    with path.open("wb") as file:
        file.write(binary.write_header())
        file.writelines(map(binary.write_batch, batches))
        file.write(binary.finish())


class Inputs:
    """Each file is made when it is first asked for."""

    def __init__(self, folder: Path, scale: float) -> None:
        self.folder, self.scale = folder / f"scale-{scale:g}", scale

    def source(self, kind: str) -> Path:
        special = {"changes": self.changes, "files": self.small_files, "sparse": self.sparse}
        return special[kind]() if kind in special else self.lineitem(kind)

    def check(self, kind: str) -> Check:
        if kind == "sparse":
            return self.sparse_check
        return self.small_files_check if kind == "files" else self.lineitem_check

    def lineitem(self, suffix: str) -> Path:
        def write(path: Path) -> None:
            if suffix == "csv":
                generate = [str(Path(sys.executable).with_name("tpchgen-cli")), "csv", "--tables", TABLE]
                with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                    subprocess.run([*generate, "-s", str(self.scale)], cwd=scratch, check=True)
                    Path(scratch, f"{TABLE}.csv").rename(path)
                return
            rows = csv.read_csv(self.lineitem("csv"))
            if suffix == "parquet":
                parquet.write_table(rows, path)
            elif suffix == "jsonl":
                polars.DataFrame(rows).write_ndjson(path)
            else:
                with pa.ipc.new_stream(str(path), rows.schema) as stream:
                    stream.write_table(rows)

        return kept(self.folder / f"{TABLE}.{suffix}", write)

    def selected(self, name: str, query: str) -> Path:
        def write(path: Path) -> None:
            with duckdb.connect(config={**DUCKDB_OFFLINE}) as connection:
                connection.read_csv(str(self.lineitem("csv"))).create_view(TABLE)
                connection.execute(f"COPY ({query}) TO '{path}'")

        return kept(self.folder / name, write)

    def changes(self) -> Path:
        return self.selected("changes.csv", f"SELECT * FROM {TABLE} WHERE {OUTDATED} OR {MISSING}")

    def old_rows(self) -> Path:
        return self.selected("old.csv", OLD_ROWS)

    def cancelled_rows(self) -> Path:
        """Rows that only a mirror finds, and must delete."""
        return self.selected("cancelled.csv", CANCELLED_ROWS)

    def copy_bodies(self, count: int) -> list[Path]:
        """The rows in PostgreSQL's binary format, dealt into this many files."""

        def write(part: int, path: Path) -> None:
            with pa.ipc.open_stream(pa.memory_map(str(self.lineitem("arrows")))) as rows:
                write_copy_body(rows.schema, islice(rows, part, None, count), path)

        return [kept(self.folder / f"{part + 1}-of-{count}.pgcopy", partial(write, part)) for part in range(count)]

    def changes_body(self) -> Path:
        def write(path: Path) -> None:
            with csv.open_csv(self.changes()) as rows:
                write_copy_body(rows.schema, rows, path)

        return kept(self.folder / "changes.pgcopy", write)

    def sqlite_file(self) -> Path:
        load = f".import --csv --skip 1 '{self.lineitem('csv')}' {TABLE}"
        return kept(self.folder / f"{TABLE}.db", lambda path: run("sqlite3", "-bail", path, CREATE_TABLE, load))

    def small_files(self) -> Path:
        def write(folder: Path) -> None:
            folder.mkdir(exist_ok=True)
            with self.lineitem("csv").open("rb") as lines:
                header = next(lines)
                for number in range(max(1, round(SMALL_FILES * self.scale))):
                    (folder / f"{number:06}.csv").write_bytes(header + b"".join(islice(lines, ROWS_IN_A_FILE)))

        return kept(self.folder / "files", write)

    def sparse(self) -> Path:
        def write(path: Path) -> None:
            lines, size = sparse_lines(), 0
            with path.open("w") as file:
                while size < SPARSE_BYTES * self.scale:
                    size += file.write(next(lines))

        return kept(self.folder / "sparse.jsonl", write)

    @cached_property
    def lineitem_check(self) -> Check:
        expected = in_files([str(self.lineitem("csv"))], "read_csv", LINEITEM_QUERY)
        return Check(f"{expected[0]:,} rows of TPC-H lineitem", LINEITEM_QUERY, expected)

    @cached_property
    def small_files_check(self) -> Check:
        files = list(map(str, self.small_files().glob("*.csv")))
        title = f"{len(files):,} CSV files of {ROWS_IN_A_FILE} rows"
        return Check(title, LINEITEM_QUERY, in_files(files, "read_csv", LINEITEM_QUERY))

    @cached_property
    def sparse_check(self) -> Check:
        """A sum for each key, in which the id ties a value to its row, and 1 is added to tell false from null."""
        sums: Counter[tuple[str, str, str]] = Counter()
        rows = 0
        with self.sparse().open() as lines:
            for record in map(json.loads, lines):
                number, rows = record.pop("id"), rows + 1
                for outer, objects in record.items():
                    for inner, fields in objects.items():
                        for field, value in fields.items():
                            sums[outer, inner, field] += number * (1 + weight(value))
        weights = [WEIGHTS[FIELDS[key[-1]]].format(f'"{".".join(key)}"') for key in sums]
        query = f"SELECT count(*), {', '.join(f'sum(id * (1 + {each}))' for each in weights)} FROM {TABLE}"
        title = f"{rows:,} rows of nested JSON, each with {KEYS_IN_A_ROW} of {len(SPARSE_KEYS)} keys"
        return Check(title, query, (rows, *sums.values()))
