"""A replica remembers a table between small pushes. They store what the command would, however the table changes."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.pushing import Http, burst, order, order_rows
from support.serving import orders
from support.stores import libraries, on, types

pytest_plugins = ["support.serving", "support.stores", "support.typed_table"]


def warm(server, table="orders"):
    """A client, after enough pushes that the replica has the table's plan and takes its shortest way."""
    http = Http(server.address)
    for number in range(3):
        http.push(table, [order(number)]).ok()
    return http


def test_pushes_that_race_to_make_a_table_all_land(server, store):
    assert {reply.status for reply in burst(server, [[order(number)] for number in range(20)])} == {200}
    assert orders(store) == order_rows(range(20))


def test_a_push_that_needs_a_new_or_wider_column_gets_it_among_the_others(server, store):
    warm(server)
    rows = [order(number) for number in range(3, 20)]
    rows[5]["note"], rows[9]["note"], rows[12]["id"] = "first", "second", 15.5
    answers = burst(server, [[row] for row in rows])
    assert {reply.status for reply in answers} == {200}, [reply.body for reply in answers]
    expected = [(row["id"], row["item"], row.get("note")) for row in [*map(order, range(3)), *rows]]
    assert store.rows("orders") == expected


# What someone else does, the columns that are read afterwards, and the row that the next push then makes.
CHANGES = {
    "a column is added": (["alter table orders add note text default 'new'"], "id, item, note", (7, "item 7", "new")),
    "the columns come in another order": (
        ["drop table orders", "create table orders (note text, item text, id bigint)"],
        "id, item, note",
        (7, "item 7", None),
    ),
    "a column has another type": (
        ["drop table orders", "create table orders (id text, item text)"],
        "id, item",
        ("7", "item 7"),
    ),
    "a column is replaced": (
        ["alter table orders rename column item to old", "alter table orders add item text"],
        "id, item, old",
        (7, "item 7", None),
    ),
    "the table is dropped": (["drop table orders"], "id, item", (7, "item 7")),
    "the table is renamed": (["alter table orders rename to old_orders"], "id, item", (7, "item 7")),
}


@on("sqlite", "postgres", "mariadb")
def test_a_table_that_someone_else_changes_is_noticed(serve, target):
    server = serve(target)
    for number, (change, (statements, columns, row)) in enumerate(CHANGES.items()):
        table = f"orders{number}"
        http = warm(server, table)
        for statement in statements:
            target.sql(statement.replace("orders", table))
        http.push(table, [order(7)]).ok()
        assert target.sql(f"select {columns} from {table} where item = 'item 7'") == [row], change


@pytest.mark.parametrize(
    ("change", "fits", "misfit"),
    [
        ("alter id type smallint", order(7), order(70_000)),
        ("alter item type varchar(6)", order(7), {"id": 7, "item": "item 7  "}),
        ("alter item type char(6)", order(7), order(70)),
        ("alter item type bigint using id", {"id": 7, "item": "8"}, order(7)),
    ],
)
def test_a_column_that_someone_else_narrows_cuts_no_value(serve, postgres, change, fits, misfit):
    postgres.sql("create table orders (id bigint, item text)")
    http = warm(serve(postgres))
    postgres.sql(f"alter table orders {change}")
    assert http.push("orders", [misfit]).problem(422)["kind"] == "BAD_ROW"
    http.push("orders", [fits]).ok()
    assert postgres.sql("select id, item::text from orders where id > 2") == [tuple(fits.values())]


def test_a_scale_that_someone_else_lowers_rounds_no_value(serve, postgres):
    postgres.sql("create table prices (price numeric(9, 3), at timestamp(6))")
    http, row = Http(serve(postgres).address), {"price": 1.125, "at": "2024-01-01 10:00:00.123456"}
    for change in ["alter price type numeric(9, 1)", "alter at type timestamp(0)"]:
        postgres.sql("alter table prices alter price type numeric(9, 3), alter at type timestamp(6)")
        for _ in range(3):
            http.push("prices", [row]).ok()
        postgres.sql(f"truncate prices; alter table prices {change}")
        assert (http.push("prices", [row]).status, postgres.rows("prices")) == (422, []), change


def test_an_upsert_notices_that_its_unique_index_is_gone(server, store):
    store.sql("create table orders (id bigint, item text)")
    store.sql("create unique index by_id on orders (id)")
    http = Http(server.address)
    for item in "abc":
        http.push("orders", [{"id": 1, "item": item}], mode="upsert", on="id").ok()
    store.sql("drop index by_id")
    reply = http.push("orders", [{"id": 1, "item": "d"}], mode="upsert", on="id")
    assert (reply.status, orders(store)) in [(200, [(1, "d")]), (422, [(1, "c")]), (400, [(1, "c")])]


def test_a_table_that_is_unlogged_now_takes_no_key(serve, postgres):
    http = warm(serve(postgres))
    postgres.sql("alter table orders set unlogged")
    assert "unlogged" in http.push("orders", [order(7)], "k").body.decode().lower()


def test_a_delta_table_that_someone_else_replaces_is_noticed(serve, delta):
    http = warm(serve(delta))
    delta.write("orders", pa.table({"item": ["x"], "id": ["0"]}), mode="overwrite", schema_mode="overwrite")
    http.push("orders", [order(7)]).ok()
    assert delta.rows("orders") == [("item 7", "7"), ("x", "0")]


def test_a_delta_table_whose_folder_is_removed_is_made_anew(serve, delta):
    http = warm(serve(delta))
    delta.system.delete_dir(delta.location("orders"))
    http.push("orders", [order(7)]).ok()
    assert delta.rows("orders") == order_rows([7])


def test_a_delta_table_that_is_made_anew_with_as_many_versions_is_noticed(serve, delta):
    http = warm(serve(delta))
    delta.system.delete_dir(delta.location("orders"))
    for _ in range(3):
        delta.write("orders", pa.table({"item": ["x"], "id": ["0"]}), mode="append")
    http.push("orders", [order(7)]).ok()
    assert delta.rows("orders") == [("item 7", "7")] + [("x", "0")] * 3


def test_a_clickhouse_table_that_someone_else_replaces_is_noticed(serve, clickhouse):
    http = warm(serve(clickhouse))
    clickhouse.sql("drop table {db}.orders sync")
    clickhouse.sql("create table {db}.orders (item String, id Int8) engine MergeTree order by id")
    assert http.push("orders", [order(300)]).status == 422
    http.push("orders", [order(7)]).ok()
    assert clickhouse.rows("orders") == [("item 7", 7)]


def described(cli, store, table):
    """The table's types, and its rows as weirgate reads them."""
    cli.ok("export", "--store", store.url, "--table", table, "--to", f"{table}.parquet")
    rows = pq.read_table(cli.folder / f"{table}.parquet").sort_by("id").to_pylist()
    return types(cli.ok("tables", table, "--store", store.url)["tables"][0]), rows


@on("sqlite", "postgres", "duck", "mariadb", "clickhouse", "delta")
def test_grouped_pushes_store_every_type_as_the_command_does(cli, serve, typed, target):
    cli.ok("export", "--store", typed.url, "--table", "typed", "--to", "typed.parquet")
    rows = pq.read_table(cli.folder / "typed.parquet")
    for table in ("pushed", "imported", "imported", "imported"):
        cli.ok("import", "typed.parquet", "--store", target.url, "--table", table)
    server = serve(target, env=libraries())
    bodies = []
    for at in range(rows.num_rows):
        pq.write_table(rows.slice(at, 1), body := io.BytesIO())
        bodies.append(body.getvalue())

    server.push(["pushed"], rows)
    for reply in burst(server, bodies, "pushed", content_type="application/x-parquet"):
        reply.ok()

    assert server.metric("weirgate_grouped_pushes_total") >= len(bodies)
    server.kill()
    assert described(cli, target, "pushed") == described(cli, target, "imported")


FIRST = {"whole": 1, "real": 1.5, "flag": True, "day": "2024-01-31", "at": "2024-01-31T10:00:00Z", "text": "a"}
# Each follows a push whose plan would read it wrongly, or would not fit it.
LATER = [
    {},
    {"whole": None, "text": None},
    {"text": 7},
    {"text": "007"},
    {"text": 1.50},
    {"text": ""},
    {"real": 2},
    {"real": 9007199254740993},
    {"whole": "12"},
    {"whole": 2**63},
    {"whole": 0.25},
    {"at": "2024-01-31T10:00:00+02:00"},
    {"at": "2024-01-31 10:00:00"},
    {"day": "2024-02-30"},
    {"day": "2024-01-31 10:00:00"},
    {"flag": "maybe"},
    {"text": {"a": [1]}},
    {},
]


def test_values_that_drift_from_push_to_push_end_as_they_do_by_the_command(cli, server, store):
    http = Http(server.address)
    for number, change in enumerate([{}, *LATER]):
        line = json.dumps({"id": number} | FIRST | change) + "\n"
        imported = cli.run("import", cli.write("rows.jsonl", line), "--store", store.url, "--table", "imported")
        assert (http.push("pushed", line).status == 200) == (imported.returncode == 0), change
    assert store.rows("pushed") == store.rows("imported")
    assert described(cli, store, "pushed")[0] == described(cli, store, "imported")[0]
