"""Databases whose log can be followed, and `weirgate replicate` on them."""

import sys
import uuid
from contextlib import contextmanager

import pytest
from conftest import Postgres, service

from support.clusters import cluster
from support.consuming import Running
from support.serving import wait_for
from support.stores import Loader, rows_if_any

LOGICAL = {"wal_level": "logical", "max_replication_slots": 40, "max_wal_senders": 40, "track_commit_timestamp": "on"}
STORES = "postgres", "sqlite", "duck", "mariadb", "delta"
# It does not compress, so PostgreSQL keeps it apart from its row, and sends it only when it changes.
LARGE = "(select string_agg(md5(n::text), '') from generate_series(1, 4000) n)"

on_both_versions = pytest.mark.parametrize("logical_server", ["usual", "18"], indirect=True)


def programs_of(version):
    return service("POSTGRES_18") if version == "18" else None


@contextmanager
def logical_cluster(version="usual", **settings):
    with cluster(programs=programs_of(version)) as server:
        yield server.start(**LOGICAL | settings)


@pytest.fixture(scope="session")
def logical_server(request):
    with logical_cluster(getattr(request, "param", "usual")) as server:
        yield server


def slots(database):
    return database.sql("select slot_name from pg_replication_slots where database = current_database()")


def publications(database):
    return database.sql("select pubname from pg_publication")


@pytest.fixture
def source(logical_server):
    name = f"test_{uuid.uuid4().hex}"
    logical_server.sql(f"create database {name}")
    yield Postgres(f"{logical_server.url.rpartition('/')[0]}/{name}")
    readers = "select pg_terminate_backend(pid) from pg_stat_activity where datname = %s"
    wait_for(lambda: not logical_server.sql(readers, name))
    logical_server.sql(f"drop database {name}")


def notices(report, words):
    return [notice for notice in report["notices"] if words in notice]


def wait_until_equal(source, store, table="orders"):
    wait_for(lambda: rows_if_any(store, table) == source.rows(table), pause=0.1)


class Replicas:
    """Runs `weirgate replicate`, on all tables unless the flags name some."""

    def __init__(self, folder):
        self.cli, self.started = Loader(folder), []

    def start(self, source, store, *flags):
        tables = [] if {"--source-table", "--all-tables"} & set(flags) else ["--all-tables"]
        each = ["--commit-each-table"] if getattr(store, "kind", "") == "delta" else []
        address = getattr(source, "url", source)
        arguments = "replicate", address, "--store", store.url, *tables, *each, *flags
        self.started.append(Running(self.cli.folder, arguments))
        return self.started[-1]

    def __call__(self, source, store, *flags):
        """The report of a run to the log's end."""
        return self.start(source, store, "--until-end", *flags).ended()

    def error(self, source, store, *flags, status=1):
        return self.start(source, store, "--until-end", *flags).ended(status)["error"]

    def status(self, source, store):
        return self.start(source, store, "--status").ended()


@pytest.fixture
def replicate(tmp_path):
    replicas = Replicas(tmp_path)
    yield replicas
    for running in replicas.started:
        running.kill()
        running.process.stdout.close()
        print(running.log(), file=sys.stderr)


@pytest.fixture
def shop(source):
    source.sql("""
        create table orders (id int primary key, item text);
        insert into orders values (1, 'nail'), (2, 'bolt'), (3, 'nut')
    """)
    return source
