"""Fixtures for tests that drive the real binary and read its results back with other people's clients."""

import json
import os
import sqlite3
import subprocess
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

pytest.register_assert_rewrite("support")

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("WEIRGATE_BIN", ROOT / "target/debug/weirgate")).resolve()


def service(name):
    """The address that tests/run gave a service; without one the test is skipped."""
    return os.environ.get(f"WEIRGATE_TEST_{name}") or pytest.skip(f"needs {name.lower()}, which tests/run starts")


def environment(**extra):
    """The environment without anything that could point weirgate at a real store or cloud."""
    foreign = ("PG", "AWS_", "AZURE_", "GOOGLE_", "WEIRGATE_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    no_profiles = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
    return kept | no_profiles | {"AWS_EC2_METADATA_DISABLED": "true"} | extra


def quoted(name, mark='"'):
    return mark + name.replace(mark, mark * 2) + mark


class Sqlite:
    kind = "sqlite"

    def __init__(self, path):
        self.path, self.url = path, f"sqlite:{path}"

    def sql(self, text, *parameters):
        with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
            return db.execute(text, parameters).fetchall()

    def rows(self, table):
        return self.sql(f"select * from {quoted(table)} order by 1")

    def tables(self):
        names = self.sql("select name from sqlite_master where type = 'table' order by 1")
        return [name for (name,) in names if not name.startswith("_weirgate")]


class Postgres:
    kind = "postgres"

    def __init__(self, url):
        self.url = url

    def sql(self, text, *parameters):
        with psycopg.connect(self.url, autocommit=True, options="-c timezone=UTC") as db:
            cursor = db.execute(text, parameters or None)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def limited_to(self, connections):
        """The address for a new role that may have this many connections."""
        role = f"role_{uuid.uuid4().hex}"
        self.sql(f"create role {role} login connection limit {connections}; grant create on schema public to {role}")
        try:
            yield self.url.replace("postgres@", f"{role}@")
        finally:
            self.sql(f"drop owned by {role}; drop role {role}")

    def rows(self, table):
        return self.sql(f"select * from {quoted(table)} order by 1")

    def tables(self):
        own = "('pg_catalog', 'information_schema', '_weirgate')"
        names = self.sql(f"select tablename from pg_tables where schemaname not in {own} order by 1")
        return [name for (name,) in names if name != "spatial_ref_sys"]


class Command:
    """Runs weirgate in the test's own folder."""

    def __init__(self, folder):
        self.folder = folder

    def run(self, *arguments, stdin=None, env=None):
        command = [BINARY, *map(str, arguments)]
        options = {"cwd": self.folder, "env": environment(**env or {}), "timeout": 300}
        return subprocess.run(command, input=stdin or b"", capture_output=True, check=False, **options)

    def ok(self, *arguments, **options):
        """The JSON report of a run that must succeed."""
        done = self.run(*arguments, "--json", **options)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    def error(self, *arguments, status=1, **options):
        """The message of a run that must fail."""
        done = self.run(*arguments, "--json", **options)
        assert done.returncode == status, (done.stdout + done.stderr).decode()
        return json.loads(done.stdout)["error"]

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name


@pytest.fixture
def weirgate(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def sqlite(tmp_path):
    return Sqlite(tmp_path / "store.db")


@pytest.fixture
def postgres():
    """A database of the test's own."""
    server, name = Postgres(service("POSTGRES")), f"test_{uuid.uuid4().hex}"
    server.sql(f"create database {name}")
    yield Postgres(f"{server.url.rpartition('/')[0]}/{name}")
    server.sql(f"drop database {name} with (force)")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue(request.param)
