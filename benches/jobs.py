"""The jobs of peers.py: what goes into which store, and beside which peers."""

from dataclasses import dataclass
from typing import Literal

OURS = "weirgate"
PGPQ, ADBC, POLARS, DUCKDB = "pyarrow + pgpq", "pyarrow + ADBC", "Polars", "DuckDB"
PSQL, STAGED, PIPE = "psql \\copy", "psql, temporary table", "psql piped to psql"
SQLITE, DELTA_MERGE, SCANNER = "sqlite3 .import", "deltalake merge", "DuckDB + its extension"
# These are no peers. Each is handed rows that need no work, and so shows the pace of the store itself.
READY_COPY = "Binary `COPY` of ready bytes, over two connections"
COPY_OUT = "Binary `COPY` out of the source, to nowhere"
COPY_OUT_AND_IN = "`COPY` out to nowhere, beside a `COPY` in of ready bytes"
PUSH_AND_COPY = "The push to a server that drops it, beside a `COPY` of ready bytes over two connections"
READY_MERGE = "Binary `COPY` of ready bytes into a temporary table, and one `MERGE`"
READY_INSERT = "`INSERT ... SELECT` from another SQLite file"
READY_ARROW = "ADBC's append of ready Arrow"


@dataclass
class Job:
    source: Literal["csv", "parquet", "jsonl", "arrows", "changes", "files", "sparse"]
    store: Literal["postgres", "sqlite", "duckdb", "lake"]
    peers: list[str]
    # With `existing` the table is there and empty. An upsert and a mirror find an old copy in it.
    mode: Literal["new", "existing", "upsert", "mirror"] = "new"
    # How the rows reach weirgate. From a table or a frame, they reach the peers so too.
    via: Literal["file", "flight", "table", "frame"] = "file"
    limit: str | None = None


JOBS = {
    "csv-postgres": Job("csv", "postgres", [PGPQ, ADBC, PSQL, SCANNER], limit=READY_COPY),
    "csv-postgres-existing": Job("csv", "postgres", [PGPQ, ADBC, PSQL, SCANNER], mode="existing"),
    "parquet-postgres": Job("parquet", "postgres", [PGPQ, ADBC, SCANNER], limit=READY_COPY),
    "flight-postgres": Job("arrows", "postgres", [PGPQ, ADBC], via="flight", limit=PUSH_AND_COPY),
    "frame-postgres": Job("arrows", "postgres", [ADBC], via="frame"),
    # pyarrow reads JSON's dates as timestamps, which pgpq cannot send to date columns.
    "jsonl-postgres": Job("jsonl", "postgres", [ADBC, SCANNER], limit=READY_COPY),
    "csv-sqlite": Job("csv", "sqlite", [SQLITE], limit=READY_INSERT),
    "csv-duckdb": Job("csv", "duckdb", [DUCKDB], limit=READY_ARROW),
    "csv-lake": Job("csv", "lake", [POLARS, DUCKDB]),
    "jsonl-lake": Job("jsonl", "lake", [POLARS, DUCKDB]),
    "upsert-postgres": Job("changes", "postgres", [STAGED], mode="upsert", limit=READY_MERGE),
    "mirror-postgres": Job("csv", "postgres", [STAGED], mode="mirror"),
    "upsert-lake": Job("changes", "lake", [DELTA_MERGE], mode="upsert"),
    "postgres-postgres": Job("csv", "postgres", [PIPE, SCANNER], via="table", limit=COPY_OUT_AND_IN),
    "postgres-lake": Job("csv", "lake", [ADBC, SCANNER], via="table", limit=COPY_OUT),
    "files-postgres": Job("files", "postgres", [PGPQ, ADBC, SCANNER]),
    "files-lake": Job("files", "lake", [POLARS, DUCKDB]),
    "sparse-postgres": Job("sparse", "postgres", [PGPQ, ADBC, SCANNER]),
    "sparse-lake": Job("sparse", "lake", [POLARS, DUCKDB]),
}
