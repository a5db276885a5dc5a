"""Delta Lake, ClickHouse, DuckDB and ODBC through other people's clients.

Each store has a `url` for weirgate, `tables()` without weirgate's own, and `rows(table)` in order of the first column.
"""

import base64
import http.client
import json
import os
import re
import subprocess
import threading
import urllib.request
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import parse_qs, quote, unquote, urlsplit

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import BINARY, Command, environment, quoted, service
from deltalake import DeltaTable, write_deltalake
from pyarrow.fs import FileSelector, FileType, LocalFileSystem

from support.objects import KEY, SECRET, Bucket

CSV, ROWS = "id,item\n1,nail\n2,bolt\n", [(1, "nail"), (2, "bolt")]
MORE_CSV, MORE_ROWS = "id,item\n3,nut\n", [(3, "nut")]


def numbered(start, stop):
    """The text of a CSV file, and its rows."""
    rows = [(number, f"item {number}") for number in range(start, stop)]
    return "id,item\n" + "".join(f"{id},{item}\n" for id, item in rows), rows


def tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns)))


def in_order(rows):
    return sorted(map(tuple, rows), key=lambda row: row[0])


def visible(names):
    return sorted(name for name in names if not name.startswith("_weirgate"))


def types(table):
    """Of a table in a report."""
    return {column["name"]: column["type"] for column in table["columns"]}


def rows_if_any(store, table):
    return store.rows(table) if table in store.tables() else []


def changes(report, table=0):
    """The rows inserted, updated, deleted and unchanged."""
    return tuple(report["tables"][table][count] for count in ("inserted", "updated", "deleted", "unchanged"))


def instant(stored):
    """A timestamptz as any store's client gives it."""
    time = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
    return time and (time if time.tzinfo else time.replace(tzinfo=UTC))


def libraries():
    return {"WEIRGATE_DUCKDB_LIBRARY": path} if (path := os.environ.get("WEIRGATE_TEST_DUCKDB")) else {}


class Loader(Command):
    """The command, with DuckDB's library at hand."""

    def run(self, *arguments, stdin=None, env=None):
        return super().run(*arguments, stdin=stdin, env=libraries() | (env or {}))

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [BINARY, *map(str, arguments), "--json"]
        return subprocess.Popen(command, cwd=self.folder, env=environment(**libraries()), **pipes)

    def importing(self, store, content, *options, table="orders"):
        """The arguments that import CSV text or an Arrow table."""
        name = f"{uuid.uuid4().hex[:8]}.{'csv' if isinstance(content, str) else 'parquet'}"
        if isinstance(content, str):
            self.write(name, content)
        else:
            pq.write_table(content, self.folder / name)
        return "import", name, "--store", getattr(store, "url", store), "--table", table, *options

    def load(self, *arguments, **options):
        return self.ok(*self.importing(*arguments, **options))

    def refuse(self, *arguments, **options):
        return self.failure(*self.importing(*arguments, **options))

    def failure(self, *arguments, **options):
        """The message of a run that must fail, or be wrong usage."""
        done = self.run(*arguments, "--json", **options)
        assert done.returncode in (1, 2), (done.stdout + done.stderr).decode()
        return json.loads(done.stdout)["error"]

    def output(self, *arguments, status=0, **options):
        """All that a run prints, as text and as JSON."""
        runs = [self.run(*arguments, *form, **options) for form in ([], ["--json"])]
        text = b"".join(run.stdout + run.stderr for run in runs).decode()
        assert [run.returncode for run in runs] == [status, status], text
        return text


def report(process):
    return json.loads(process.communicate(timeout=120)[0])


class Delta:
    kind = "delta"

    def __init__(self, folder):
        self.root, self.url, self.system, self.options = str(folder), f"delta:{folder}", LocalFileSystem(), None

    def location(self, table):
        return f"{self.root}/{table}"

    def table(self, name="orders", version=None):
        return DeltaTable(self.location(name), version=version, storage_options=self.options)

    def write(self, name, rows, **options):
        write_deltalake(self.location(name), rows, storage_options=self.options, **options)

    def files(self):
        found = self.system.get_file_info(FileSelector(self.root, recursive=True, allow_not_found=True))
        return sorted(file.path.removeprefix(f"{self.root}/") for file in found if file.type == FileType.File)

    def tables(self):
        return visible({path.split("/")[0] for path in self.files() if re.search(r"/_delta_log/\d+\.json$", path)})

    def columns(self, table):
        return [field.name for field in self.table(table).schema().fields]

    def rows(self, table):
        return in_order(tuples(self.arrow(table)))

    def arrow(self, table="orders", version=None):
        return self.table(table, version).to_pyarrow_table(engine="datafusion")

    def sql(self, text):
        """A query, which DuckDB runs on what deltalake has read."""
        with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as db:
            for table in self.tables():
                db.register(table, self.arrow(table))
            return tuples(db.sql(text).to_arrow_table())

    def live_files(self, table="orders"):
        return {uri.partition(f"/{table}/")[2] for uri in self.table(table).file_uris()}

    def data_files(self, table="orders"):
        """Those that are there, whether the table has them or not."""
        own = [path.removeprefix(f"{table}/") for path in self.files() if path.startswith(f"{table}/")]
        return {path for path in own if not path.startswith("_")}


class DeltaInBucket(Delta):
    def __init__(self, bucket):
        self.bucket, self.root, self.system = bucket, f"{bucket.name}/lake", bucket.files
        self.endpoint, self.url = bucket.endpoint, self.via(bucket.endpoint)
        self.options = bucket.variables() | {"AWS_ALLOW_HTTP": "true"}

    def via(self, endpoint, secret=SECRET):
        return f"delta:s3://{KEY}:{secret}@{self.root}?endpoint_override={endpoint}&scheme=http"

    def location(self, table):
        return f"s3://{self.root}/{table}"


class ClickHouse:
    """In SQL, `{db}` stands for the test's own database."""

    kind = "clickhouse"

    def __init__(self, server, database):
        self.server, self.database = urlsplit(server), database
        self.login, _, self.endpoint = self.server.netloc.rpartition("@")
        self.url = self.server._replace(path=f"/{database}").geturl()

    def via(self, endpoint, login=None):
        return f"clickhouse://{login or self.login}@{endpoint}/{self.database}"

    def send(self, text):
        scheme = "https" if "secure=true" in self.server.query else "http"
        login = unquote(f"{self.server.username}:{self.server.password or ''}")
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        body = text.replace("{db}", self.database).encode()
        try:
            with urllib.request.urlopen(urllib.request.Request(f"{scheme}://{self.endpoint}/", body, headers)) as reply:
                return reply.read()
        except HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def sql(self, text):
        if not text.startswith("select"):
            return self.send(text)
        return tuples(pa.ipc.open_stream(self.send(f"{text} FORMAT ArrowStream")).read_all())

    def all_tables(self):
        return [name for (name,) in self.sql("select name from system.tables where database = '{db}'")]

    def tables(self):
        return visible(self.all_tables())

    def staging(self):
        return [name for name in self.all_tables() if name.startswith("_weirgate_stage_")]

    def types(self, table):
        found = self.sql("select table, name, type from system.columns where database = '{db}' order by position")
        return {name: type for owner, name, type in found if owner == table}

    def columns(self, table):
        return list(self.types(table))

    def rows(self, table):
        return in_order(self.sql("select * from {db}." + quoted(table.replace("\\", "\\\\"))))


class Duck:
    kind = "duckdb"

    def __init__(self, path):
        self.path, self.url = path, f"duckdb:{path}"

    def connect(self):
        # This client may be newer than the library that weirgate loads.
        config = {"autoinstall_known_extensions": False, "storage_compatibility_version": "v1.0.0"}
        return duckdb.connect(self.path, config=config)

    def sql(self, text):
        with self.connect() as db:
            result = db.sql(text)
            return [] if result is None else tuples(result.to_arrow_table())

    def tables(self):
        names = self.sql("select table_name from duckdb_tables() where schema_name = 'main'") if self.exists() else []
        return visible(name for (name,) in names)

    def exists(self):
        return Path(self.path).exists()

    def columns(self, table):
        return [row[0] for row in self.sql(f"describe {quoted(table)}")]

    def rows(self, table):
        return in_order(self.sql(f"select * from {quoted(table)}"))


class Odbc:
    def __init__(self, kind, connection, mark='"'):
        self.kind, self.connection, self.url, self.mark = kind, connection, f"odbc:{connection}", mark

    def connect(self):
        # It cannot be imported without unixODBC.
        import pyodbc

        pyodbc.pooling = False
        return closing(pyodbc.connect(self.connection, autocommit=True))

    def sql(self, text, *parameters):
        with self.connect() as db:
            cursor = db.execute(text, *parameters)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def tables(self):
        if self.kind == "mariadb":
            return visible(name for (name,) in self.sql("show tables"))
        with self.connect() as db:
            found = db.cursor().tables(tableType="TABLE")
            return visible(row.table_name for row in found if row.table_schem != "_weirgate")

    def columns(self, table):
        if self.kind == "odbc_sqlite":
            # Its driver gives pyodbc the wrong length for a name that is not ASCII.
            return [name for (name,) in self.sql("select name from pragma_table_info(?)", table)]
        with self.connect() as db:
            return [column[0] for column in db.execute(f"select * from {quoted(table, self.mark)}").description]

    def rows(self, table):
        return in_order(self.sql(f"select * from {quoted(table, self.mark)}"))


class AdbcPostgres:
    kind = "adbc"

    def __init__(self, driver, postgres):
        self.url = f"adbc:{driver}?uri={quote(postgres.url, safe='')}"
        self.sql, self.tables = postgres.sql, lambda: visible(postgres.tables())

    def rows(self, table):
        return in_order(self.sql(f"select * from {quoted(table)}"))


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def sql(self):
        return parse_qs(urlsplit(self.path).query).get("query", [self.body.decode(errors="replace")])[0]


class Relay(ThreadingHTTPServer):
    """An HTTP proxy on loopback. `handle(request, forward)` gives the reply, or None to drop the connection."""

    def __init__(self, upstream, tls=None):
        super().__init__(("127.0.0.1", 0), Relayed)
        self.upstream, self.address = upstream, f"127.0.0.1:{self.server_port}"
        self.handle = lambda request, forward: forward()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def forward(self, request):
        with closing(http.client.HTTPConnection(self.upstream)) as upstream:
            upstream.request(request.method, request.path, request.body, request.headers)
            reply = upstream.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()


class Relayed(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, dict(self.headers), self.rfile.read(length))
        reply = len(request.body) == length and self.server.handle(request, lambda: self.server.forward(request))
        if not reply:
            self.close_connection = True
            return
        status, headers, body = reply
        headers = {name.lower(): value for name, value in headers.items() if name.lower() != "transfer-encoding"}
        self.send_response_only(status)
        for name, value in ({"content-length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Fault:
    """A relay's handler that gives the `step`th request of those that `counts` to `strike`, and passes the others."""

    def __init__(self, step, counts, strike):
        self.left, self.counts, self.strike, self.struck, self.lock = step, counts, strike, None, threading.Lock()

    def __call__(self, request, forward):
        with self.lock:
            self.left -= self.counts(request)
            if due := self.left == 0 and not self.struck:
                self.struck = request
        return self.strike(forward) if due else forward()


def interrupt(cli, relay, arguments, step, counts, how):
    """Runs an import with a fault at one request. Gives that request, if there were so many, and the exit status."""
    started = threading.Event()

    def strike(forward):
        started.wait()
        if how != "request lost":
            forward()
        if how == "killed":
            process.kill()
            process.wait()

    relay.handle = fault = Fault(step, counts, strike)
    process = cli.start(*arguments)
    started.set()
    process.communicate(timeout=120)
    return fault.struck, process.returncode


class ByDriver(Loader):
    """The command, with each address of PostgreSQL or SQLite replaced by a driver's."""

    def __init__(self, folder, kind):
        super().__init__(folder)
        self.kind, self.driver = kind, service(kind)

    def address(self, argument):
        url = urlsplit(str(argument))
        if url.scheme == "sqlite" and self.kind == "ODBC":
            return f"odbc:Driver=SQLite3;Database={url.path}"
        if url.scheme != "postgres":
            return argument
        if self.kind == "ODBC":
            place = f"Server={url.hostname};Port={url.port};Database={url.path[1:]};Uid={url.username}"
            return f"odbc:Driver={{PostgreSQL Unicode}};{place}"
        return f"adbc:{self.driver}?uri={quote(argument, safe='')}"

    def run(self, *arguments, **options):
        return super().run(*map(self.address, arguments), **options)

    def start(self, *arguments):
        return super().start(*map(self.address, arguments))


only_by_driver = pytest.mark.parametrize("cli", ["ODBC", "ADBC_POSTGRES"], indirect=True)
also_by_driver = pytest.mark.parametrize("cli", ["native", "ODBC", "ADBC_POSTGRES"], indirect=True)


@pytest.fixture
def cli(tmp_path, request):
    kind = getattr(request, "param", "native")
    return Loader(tmp_path) if kind == "native" else ByDriver(tmp_path, kind)


@pytest.fixture
def delta(tmp_path):
    return Delta(tmp_path / "lake")


@pytest.fixture
def delta_s3():
    bucket = Bucket(service("MINIO"))
    yield DeltaInBucket(bucket)
    bucket.files.delete_dir(bucket.name)


@pytest.fixture
def clickhouse():
    store = ClickHouse(service("CLICKHOUSE"), f"test_{uuid.uuid4().hex}")
    store.sql("create database {db}")
    yield store
    store.sql("drop database {db} sync")


@pytest.fixture
def duck(tmp_path):
    service("DUCKDB")
    return Duck(tmp_path / "shop.duckdb")


@pytest.fixture
def mariadb():
    server, name = Odbc("mariadb", service("MARIADB")), f"test_{uuid.uuid4().hex}"
    server.sql(f"create database {name}")
    yield Odbc("mariadb", server.connection.replace("Database=weirgate", f"Database={name}"), "`")
    server.sql(f"drop database {name}")


@pytest.fixture
def odbc_postgres(postgres):
    service("ODBC")
    url = urlsplit(postgres.url)
    place = f"Server={url.hostname};Port={url.port};Database={url.path[1:]};Uid={url.username}"
    return Odbc("odbc_postgres", f"Driver={{PostgreSQL Unicode}};{place}")


@pytest.fixture
def odbc_sqlite(sqlite):
    service("ODBC")
    return Odbc("odbc_sqlite", f"Driver=SQLite3;Database={sqlite.path};BigInt=1")


@pytest.fixture
def adbc_postgres(postgres):
    return AdbcPostgres(service("ADBC_POSTGRES"), postgres)


@pytest.fixture
def target(request):
    """The store that `on` names."""
    return request.getfixturevalue(request.param)


def on(*names):
    return pytest.mark.parametrize("target", names, indirect=True)
