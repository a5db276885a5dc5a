"""A token with `allow: [append]` adds rows, and can change or delete none."""

from contextlib import suppress

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from support.callers import all_refused, secret
from support.flight_sql import ingest
from support.pushing import NamedStream
from support.serving import ORDER_ROWS, ORDERS, REFUSED, orders, refused, status
from support.teams import http, refusals, tokens

pytest_plugins = ["support.serving"]

CHANGED = [{"id": 1, "item": "changed"}]
CHANGED_CSV = {"orders.csv": b"id,item\n1,changed\n"}
BEARER = {"adbc.flight.sql.authorization_header": f"Bearer {secret('appender')}"}
REPLACING = [
    {"mode": "overwrite"},
    {"mode": "overwrite", "within": ["id"]},
    {"mode": "overwrite", "recreate": True, "allow_empty": True},
    {"mode": "upsert", "on": ["id"]},
    {"mode": "mirror", "on": ["id"]},
    {"on": ["id"], "on_duplicate": "last"},
    {"mode": "history", "on": ["id"]},
    {"once": True, "on_changed": "replace", "source_column": "file"},
]


@pytest.fixture
def shared(serve, store, inbox):
    """A server whose table `orders` has rows."""
    rights = {"appender": {"allow": ["append"], "sources": [inbox]}, "copier": {"allow": ["read", "append"]}}
    server = serve(store, tokens=tokens("admin", **rights), allow_options=["query"])
    server.caller(secret("admin")).push(["orders"])
    return server


@pytest.fixture
def appender(shared):
    return shared.caller(secret("appender"))


def test_it_appends_by_every_protocol(shared, appender, store, inbox):
    http(shared, "appender").push("orders", CHANGED).ok()
    appender.push(["orders"])
    appender.upload(CHANGED_CSV)
    assert status(appender.run(inbox / "orders.csv")) == "COMMITTED"
    assert ingest(shared, options=BEARER) == 3
    opened = appender.begin("orders")
    appender.commit(opened, appender.part(opened))
    stream = NamedStream(appender, "gateway")
    stream.send(1, CHANGED)
    stream.close()
    assert (len(orders(store)), refusals(shared)) == (17, {})


def test_it_adds_the_tables_and_columns_that_its_rows_need(shared, store):
    http(shared, "appender").push("orders", [{"id": 4, "note": "new"}]).ok()
    http(shared, "appender").push("events", CHANGED).ok()
    assert store.rows("orders") == [(*row, None) for row in ORDER_ROWS] + [(4, None, "new")]
    assert store.rows("events") == [(1, "changed")]


def test_every_mode_that_replaces_rows_is_denied_by_every_protocol(shared, appender, store, inbox):
    for options in REPLACING:
        command = {"table": "orders"} | options
        assert "only append" in http(shared, "appender").push("orders", CHANGED, **options).problem(403)["detail"]
        calls = [
            lambda command=command: appender.push(command),
            lambda command=command: appender.begin(command),
            lambda options=options: appender.upload(CHANGED_CSV, options=options),
            lambda options=options: appender.start(inbox / "orders.csv", options=options),
            lambda options=options: NamedStream(appender, "gateway", **options),
        ]
        all_refused("PERMISSION_DENIED", calls)
    with pytest.raises(dbapi.Error, match="only append"):
        ingest(shared, "replace", options=BEARER)

    assert (store.tables(), store.rows("orders")) == (["orders"], ORDER_ROWS)
    assert refusals(shared) == {("denied", "appender"): 6 * len(REPLACING) + 1}


def test_no_option_of_an_append_changes_a_stored_row(shared, appender, store):
    http(shared, "admin").push("keyed", ORDERS.to_pylist(), on="id").ok()
    for table in ("keyed", "orders"):
        for options in [
            {"on": ["id"]},
            {"on": ["id"], "on_duplicate": "last"},
            {"on": ["id"], "on_duplicate": "last", "on_error": "skip"},
            {"on": ["id"], "nested": "tables"},
            {"on": ["id"], "partial": True},
            {"schema": {"tables": [{"name": table, "key": ["id"]}]}},
            {"within": ["id"]},
            {"recreate": True},
            {"mode": "ignore", "recreate": True},
            {"mode": "error", "recreate": True},
            {"allow_empty": True},
            {"materialize": "table"},
            {"type": {"item": "int64"}, "on_error": "skip"},
            {"type": {"id": "string"}},
            {"set": {"item": "'changed'"}},
            {"transaction_rows": 1, "key": "twice"},
        ]:
            with suppress(*REFUSED):
                appender.push({"table": table} | options, pa.Table.from_pylist(CHANGED * 2))
            assert set(ORDER_ROWS) <= set(store.sql(f"select id, item from {table}")), options


def test_it_cannot_replace_rows_by_a_query_or_a_cursor(shared, store):
    copier = shared.caller(secret("copier"))
    copy = {"source_tables": ["orders"], "cursor": "id", "on": ["id"]}
    for sources, options in [
        ([], {"query": "select 1 as id, 'changed' as item"}),
        (["store:default"], copy | {"reset_cursor": True}),
        (["store:default"], copy | {"mode": "upsert", "cursor_lag": "10"}),
    ]:
        with refused("PERMISSION_DENIED", "only append"):
            copier.start(*sources, table="orders", options=options)
    assert store.rows("orders") == ORDER_ROWS


def test_it_cannot_feed_commit_or_end_the_job_of_another(shared, appender, store):
    admin = shared.caller(secret("admin"))
    overwrite = admin.begin({"table": "orders", "mode": "overwrite"})
    part = admin.part(overwrite, pa.Table.from_pylist(CHANGED))

    calls = [
        lambda: appender.part(overwrite),
        lambda: appender.commit(overwrite, part),
        lambda: appender.action("abort", {"import": overwrite}),
        lambda: appender.call("CancelJob", id=overwrite),
    ]
    all_refused("PERMISSION_DENIED", calls)

    assert (status(admin.job(overwrite)), store.rows("orders")) == ("OPEN", ORDER_ROWS)
    assert status(appender.call("CancelJob", id=appender.begin("orders")).job) == "CANCELLED"


def test_it_cannot_read(shared, appender):
    with refused("PERMISSION_DENIED"):
        appender.read(["orders"])
    assert shared.caller(secret("copier")).read(["orders"]) == ORDERS
