"""The Python contenders of peers.py, each run as a process: loaders.py FUNCTION SOURCE TARGET [existing]

Each function imports only what it needs, because imports count towards its time and memory.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

TABLE = "lineitem"
COLUMNS_BY_TYPE = [
    ("bigint", "orderkey partkey suppkey linenumber quantity"),
    ("double precision", "extendedprice discount tax"),
    ("text", "returnflag linestatus"),
    ("date", "shipdate commitdate receiptdate"),
    ("text", "shipinstruct shipmode comment"),
]
COLUMNS = {f"l_{name}": kind for kind, names in COLUMNS_BY_TYPE for name in names.split()}
KEY = ("l_orderkey", "l_linenumber")
CREATE_TABLE = f"CREATE TABLE {TABLE} ({', '.join(f'{name} {kind}' for name, kind in COLUMNS.items())})"
SAME_KEY = " AND ".join(f"kept.{name} = sent.{name}" for name in KEY)
POSTGRES_TYPES = {"int64": "bigint", "double": "float8", "string": "text", "bool": "boolean", "date32[day]": "date"}


def is_database(source: str) -> bool:
    return "://" in source


def is_nested(source: str) -> bool:
    """Every peer then makes weirgate's columns, named parent.child, so that all store the same table."""
    return source.endswith("sparse.jsonl")


def flattened(rows: Any) -> Any:
    import pyarrow as pa

    schema = rows.schema.empty_table().flatten().flatten().schema
    tables = (pa.table(batch).flatten().flatten() for batch in rows)
    return pa.RecordBatchReader.from_batches(schema, (batch for table in tables for batch in table.to_batches()))


def batches(source: str) -> Any:
    """pyarrow's streaming reader for the file, or for the folder of CSV files."""
    import pyarrow as pa

    if os.path.isdir(source):
        from pyarrow import dataset

        return dataset.dataset(source, format="csv").scanner().to_reader()
    if source.endswith(".csv"):
        from pyarrow import csv

        return csv.open_csv(source)
    if source.endswith(".jsonl"):
        from pyarrow import json

        return flattened(json.open_json(source)) if is_nested(source) else json.open_json(source)
    if source.endswith(".parquet"):
        from pyarrow import parquet

        file = parquet.ParquetFile(source)
        return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
    return pa.ipc.open_stream(pa.memory_map(source))


def ingest(dbapi: Any, rows: Any, url: str, mode: str) -> None:
    with dbapi.connect(url) as connection:
        with connection.cursor() as cursor:
            cursor.adbc_ingest(TABLE, rows, mode=mode)
        connection.commit()


def with_adbc(source: str, url: str, table_state: str = "new") -> None:
    from adbc_driver_postgresql import dbapi

    ingest(dbapi, batches(source), url, "create" if table_state == "new" else "append")


def with_pgpq(source: str, url: str, table_state: str = "new") -> None:
    import psycopg
    from pgpq import ArrowToPostgresBinaryEncoder

    rows = batches(source)
    binary = ArrowToPostgresBinaryEncoder(rows.schema)
    with psycopg.connect(url) as connection:
        if table_state == "new":
            columns = ", ".join(f'"{field.name}" {POSTGRES_TYPES[str(field.type)]}' for field in rows.schema)
            connection.execute(f"CREATE TABLE {TABLE} ({columns})")
        with connection.cursor().copy(f"COPY {TABLE} FROM STDIN BINARY") as stream:
            stream.write(binary.write_header())
            for encoded in map(binary.write_batch, rows):
                stream.write(encoded)
            stream.write(binary.finish())


def with_adbc_to_parquet(url: str, folder: str) -> None:
    from adbc_driver_postgresql import dbapi
    from pyarrow import parquet

    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {TABLE}")
        rows = cursor.fetch_record_batch()
        with parquet.ParquetWriter(f"{folder}/rows.parquet", rows.schema) as file:
            for batch in rows:
                file.write(batch)


def with_polars(source: str, folder: str) -> None:
    import polars

    if is_nested(source):
        # The default of 100 rows would miss keys.
        rows = polars.scan_ndjson(source, infer_schema_length=2000)
        for _ in range(2):
            objects = [name for name, kind in rows.collect_schema().items() if kind == polars.Struct]
            rows = rows.unnest(objects, separator=".")
    elif source.endswith(".jsonl"):
        rows = polars.scan_ndjson(source)
    elif os.path.isdir(source):
        # Inferring from every file would take most of the time.
        first = polars.scan_csv(f"{source}/{min(os.listdir(source))}", try_parse_dates=True)
        rows = polars.scan_csv(f"{source}/*.csv", schema=first.collect_schema())
    else:
        rows = polars.scan_csv(source, try_parse_dates=True)
    rows.sink_parquet(f"{folder}/rows.parquet", compression="snappy")


def duckdb_query(source: str) -> str:
    if is_nested(source):
        # By default, objects with keys this rare become maps.
        records = f"read_json('{source}', field_appearance_threshold = 0, map_inference_threshold = -1)"
        return f"SELECT unnest(record, recursive := true, keep_parent_names := true) FROM {records} record"
    if os.path.isdir(source):
        # Sniffing every file would take most of the time.
        return f"SELECT * FROM read_csv('{source}/*.csv', auto_detect = false, header = true, columns = {COLUMNS})"
    return f"SELECT * FROM '{source}'"


def offline_duckdb(path: str = ":memory:") -> Any:
    import duckdb

    return duckdb.connect(path, config={"autoinstall_known_extensions": False})


def copy_to_parquet(connection: Any, query: str, folder: str) -> None:
    connection.execute(f"COPY ({query}) TO '{folder}' (FORMAT parquet, PER_THREAD_OUTPUT)")


def with_duckdb(source: str, folder: str) -> None:
    with offline_duckdb() as connection:
        copy_to_parquet(connection, duckdb_query(source), folder)


def with_duckdb_table(source: str, path: str) -> None:
    with offline_duckdb(path) as connection:
        connection.execute(f"CREATE TABLE {TABLE} AS {duckdb_query(source)}")


def with_duckdb_driver(source: str, path: str) -> None:
    """Through the library that weirgate loads, which may be of another version than Python's package."""
    from ctypes import CDLL, util

    library = os.environ.get("WEIRGATE_DUCKDB_LIBRARY") or util.find_library("duckdb")
    # Before pyarrow, which would load a C++ library that may be too old for it.
    CDLL(library)
    from adbc_driver_manager import dbapi

    with dbapi.connect(driver=library, entrypoint="duckdb_adbc_init", db_kwargs={"path": path}) as connection:
        with connection.cursor() as cursor:
            cursor.adbc_ingest(TABLE, batches(source))
        connection.commit()


def with_scanner(source: str, target: str, table_state: str = "new") -> None:
    """Runs in the Python of --scanner, since the packaged extension fits only its own version of DuckDB."""
    from importlib.resources import files
    from pathlib import Path

    (extension,) = Path(str(files("duckdb_extension_postgres_scanner"))).rglob("*.duckdb_extension")
    with offline_duckdb() as connection:
        connection.execute(f"LOAD '{extension}'")
        if is_database(source):
            connection.execute(f"ATTACH '{source}' AS origin (TYPE postgres, READ_ONLY)")
        query = f"SELECT * FROM origin.{TABLE}" if is_database(source) else duckdb_query(source)
        if is_database(target):
            connection.execute(f"ATTACH '{target}' AS store (TYPE postgres)")
            fill = f"CREATE TABLE store.{TABLE} AS" if table_state == "new" else f"INSERT INTO store.{TABLE}"
            connection.execute(f"{fill} {query}")
        else:
            copy_to_parquet(connection, query, target)


def with_delta_merge(source: str, folder: str) -> None:
    from deltalake import DeltaTable
    from pyarrow import csv

    merger = DeltaTable(folder).merge(csv.read_csv(source), SAME_KEY, source_alias="sent", target_alias="kept")
    merger.when_matched_update_all().when_not_matched_insert_all().execute()


def with_flight(source: str, address: str) -> None:
    from pyarrow import flight

    rows, descriptor = batches(source), flight.FlightDescriptor.for_command(f'{{"table": "{TABLE}"}}')
    with flight.connect(f"grpc://{address}") as client:
        upload, replies = client.do_put(descriptor, rows.schema)
        with upload:
            for batch in rows:
                upload.write_batch(batch)
            upload.write_metadata(b"commit")
            upload.done_writing()
            replies.read()


def with_flight_to_nowhere(source: str) -> None:
    from pyarrow import flight

    class Dropping(flight.FlightServerBase):  # type: ignore[misc]
        def do_put(self, _context: object, _descriptor: object, rows: Any, _replies: object) -> None:
            for _ in rows:
                pass

    with Dropping("grpc://127.0.0.1:0") as server:
        with_flight(source, f"127.0.0.1:{server.port}")


@contextmanager
def timed_frame(source: str) -> Iterator[Any]:
    """Prints the seconds and CPU seconds of the block. The file is read and not mapped, so no page comes in later."""
    import pyarrow as pa

    with pa.OSFile(source) as file:
        frame = pa.ipc.open_stream(file).read_all()
    began, cpu_began = time.perf_counter(), time.process_time()
    yield frame
    print(time.perf_counter() - began, time.process_time() - cpu_began)


def frame_with_weirgate(source: str, url: str) -> None:
    import weirgate

    with timed_frame(source) as frame:
        weirgate.load(frame, TABLE, store=url)


def frame_with_adbc(source: str, url: str) -> None:
    from adbc_driver_postgresql import dbapi

    with timed_frame(source) as frame:
        ingest(dbapi, frame, url, "create")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
