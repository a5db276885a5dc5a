"""Each store as a trial needs it: an address for weirgate, an independent reader, and what the store promises."""

import re
import shutil
import subprocess
import sys
import uuid
from urllib.parse import quote

from conftest import Postgres, Sqlite, service
from support.objects import Bucket
from support.stores import ClickHouse, Delta, DeltaInBucket, Duck, Odbc

from .wire import Wire


class Site:
    needs = ()
    # What the store can do, and what can be done to it.
    traits = frozenset({"upsert", "recreate", "atomic schema", "several tables"})
    # Whether another process can read while weirgate writes.
    shared = True
    # The requests that lead up to a commit, which is the last.
    commit_marks = rb"insert\s+into\s+\S*_weirgate_receipts", rb"\bcommit\b"
    wire = None

    def __init__(self, world):
        self.world, self.name = world, f"test_{uuid.uuid4().hex}"
        self.open()

    def behind_wire(self, upstream):
        self.wire = self.world.resources.enter_context(Wire(upstream))
        return self.wire

    def read(self, table):
        """None if there is no such table."""
        if table not in self.client.tables():
            return None
        if hasattr(self.client, "rows"):
            return self.client.rows(table)
        return self.client.sql(f"select * from {table} order by id")

    def leftovers(self, killed):
        return []


class InFolder(Site):
    def open(self):
        self.folder = self.world.folder / self.name
        self.folder.mkdir()
        self.client = self.connect()
        self.url = self.client.url

    def wipe(self):
        shutil.rmtree(self.folder)
        self.folder.mkdir()


class SqliteSite(InFolder):
    traits = Site.traits | {"kafka", "service", "constraints"}

    def connect(self):
        return Sqlite(self.folder / "store.db")


class OdbcSqliteSite(SqliteSite):
    needs, traits = ("ODBC",), Site.traits

    def open(self):
        super().open()
        self.url = f"odbc:Driver=SQLite3;Database={self.client.path};BigInt=1"


OPEN_AND_CLOSE = """
import ctypes, sys
library, database = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
assert library.duckdb_open(sys.argv[2].encode(), ctypes.byref(database)) == 0
library.duckdb_close(ctypes.byref(database))
"""


class DuckSite(InFolder):
    needs, traits, shared = ("DUCKDB",), Site.traits | {"kafka"}, False

    def connect(self):
        self.copy = self.world.folder / f"{self.name}-copy"
        return Duck(self.copy / "store.duckdb")

    def open(self):
        super().open()
        self.url = f"duckdb:{self.folder}/store.duckdb"

    def read(self, table):
        """From a copy, which leaves the recovery after a crash to weirgate."""
        shutil.rmtree(self.copy, ignore_errors=True)
        shutil.copytree(self.folder, self.copy)
        # The library that wrote a log replays it: newer ones refuse a log in which two checkpoints failed.
        if any(self.copy.glob("*.wal")):
            subprocess.run([sys.executable, "-c", OPEN_AND_CLOSE, service("DUCKDB"), self.client.path], check=True)
        return super().read(table)


class DeltaSite(InFolder):
    traits = frozenset({"upsert", "recreate", "atomic schema", "kafka", "service", "maintain"})

    def connect(self):
        return Delta(self.folder)

    def leftovers(self, killed):
        # The files of a killed import stay until VACUUM.
        if killed:
            return []
        log = "".join(path.read_text() for path in self.folder.glob("*/_delta_log/*.json"))
        return [path.name for path in self.folder.glob("*/*.parquet*") if path.name not in log]


class DeltaInBucketSite(Site):
    needs, traits = ("MINIO",), DeltaSite.traits - {"service"} | {"wire"}
    commit_marks = (rb"^PUT \S*_delta_log/\d+\.json",)

    def open(self):
        self.bucket = bucket = Bucket(service("MINIO"))
        self.world.resources.callback(bucket.files.delete_dir, bucket.name)
        self.client = DeltaInBucket(bucket)
        self.url = self.client.via(self.behind_wire(bucket.endpoint).address)

    def wipe(self):
        # A new prefix, since a request of a killed import may still land in the old one.
        self.client.root = f"{self.bucket.name}/{uuid.uuid4().hex}"
        self.url = self.client.via(self.wire.address)


class PostgresSite(Site):
    needs = ("POSTGRES_FOLDER",)
    traits = Site.traits | {"wire", "crash", "kafka", "service", "connections", "constraints"}

    def open(self):
        server = self.world.postgres
        server.sql(f"create database {self.name}")
        self.client = Postgres(f"postgres://postgres@127.0.0.1:{server.port}/{self.name}")
        self.url = self.address(self.behind_wire(f"127.0.0.1:{server.port}"))

    def address(self, wire):
        return f"postgres://postgres@{wire.address}/{self.name}"

    def wipe(self):
        self.client.sql("drop schema if exists public, _weirgate cascade; create schema public")

    def leftovers(self, killed):
        return self.client.sql("select tablename from pg_tables where tablename ~ '^_weirgate_(stage|new)_'")


class OdbcPostgresSite(PostgresSite):
    needs, traits = ("POSTGRES_FOLDER", "ODBC"), Site.traits | {"wire", "crash"}

    def address(self, wire):
        return f"odbc:Driver={{PostgreSQL Unicode}};Server=127.0.0.1;Port={wire.port};Database={self.name};Uid=postgres"


class AdbcPostgresSite(PostgresSite):
    needs, traits = ("POSTGRES_FOLDER", "ADBC_POSTGRES"), OdbcPostgresSite.traits

    def address(self, wire):
        return f"adbc:{service('ADBC_POSTGRES')}?uri={quote(super().address(wire), safe='')}"


class MariaDbSite(Site):
    needs, traits = ("MARIADB",), frozenset({"upsert", "several tables", "wire", "service", "constraints"})

    def open(self):
        self.server = Odbc("mariadb", service("MARIADB"))
        self.server.sql(f"create database {self.name}")
        self.world.resources.callback(self.server.sql, f"drop database {self.name}")
        connection = self.server.connection.replace("Database=weirgate", f"Database={self.name}")
        self.client, port = Odbc("mariadb", connection, "`"), re.search(r"Port=(\d+)", connection)[1]
        self.url = self.client.url.replace(f"Port={port}", f"Port={self.behind_wire(f'127.0.0.1:{port}').port}")

    def wipe(self):
        self.server.sql(f"create or replace database {self.name}")


class ClickHouseSite(Site):
    needs, traits = ("CLICKHOUSE",), frozenset({"recreate", "wire", "service"})
    commit_marks = (rb"create\W+table\W[^(]*_weirgate_turn_",)

    def open(self):
        self.client = ClickHouse(service("CLICKHOUSE"), self.name)
        self.client.sql("create database {db}")
        self.world.resources.callback(self.client.sql, "drop database {db} sync")
        self.url = self.client.via(self.behind_wire(self.client.endpoint).address)

    def wipe(self):
        self.client.sql("drop database {db} sync")
        self.client.sql("create database {db}")

    def leftovers(self, killed):
        return self.client.staging()


SITES = {
    "postgres": PostgresSite,
    "sqlite": SqliteSite,
    "delta": DeltaSite,
    "delta-s3": DeltaInBucketSite,
    "clickhouse": ClickHouseSite,
    "duckdb": DuckSite,
    "mariadb": MariaDbSite,
    "odbc-postgres": OdbcPostgresSite,
    "odbc-sqlite": OdbcSqliteSite,
    "adbc-postgres": AdbcPostgresSite,
}
