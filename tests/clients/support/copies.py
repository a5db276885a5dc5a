"""What the tests of whole databases share."""

import uuid
from contextlib import contextmanager

import pytest
from conftest import Postgres, service

USERS_TABLES = """
    select oid::regclass::text from pg_class c where relkind = 'r' and oid > 16384 and relname not like '\\_weirgate%'
    and not exists (select from pg_depend where classid = c.tableoid and objid = c.oid and deptype = 'e')"""
LEFT = "the copy leaves behind "


@contextmanager
def new_database():
    server, name = Postgres(service("POSTGRES")), f"test_{uuid.uuid4().hex}"
    server.sql(f"create database {name}")
    try:
        yield Postgres(f"{server.url.rpartition('/')[0]}/{name}")
    finally:
        server.sql(f"drop database {name} with (force)")


@pytest.fixture
def origin():
    """A second PostgreSQL database, to copy from."""
    with new_database() as database:
        yield database


def copying(source, target, *options):
    return "import", source.url, "--store", target.url, "--all-tables", *options


def contents(postgres):
    """Each table's rows as the server spells them."""
    rows = """query_to_xml(format('select (t.*)::text collate "C" from only %s t order by 1', name), true, true, '')"""
    return dict(postgres.sql(f"select name, {rows}::text from ({USERS_TABLES}) t (name)"))


def left_behind(report):
    """By kind, what the notices name."""
    notices = (notice.removeprefix(LEFT) for notice in report["notices"] if notice.startswith(LEFT))
    return dict(notice.partition(": ")[::2] for notice in notices)


def counts(report):
    """By table, the rows inserted, updated, deleted and unchanged."""
    kinds = "inserted", "updated", "deleted", "unchanged"
    return {table["name"]: tuple(table[kind] for kind in kinds) for table in report["tables"]}
