"""With `on_error: skip`, pushes and imports keep their bad rows in the table that `dead_letters` names."""

import json

import pyarrow as pa
from support.pushing import Http, NamedStream, burst, order, order_rows
from support.serving import orders
from support.stores import libraries, on, rows_if_any

pytest_plugins = ["support.serving", "support.stores"]

KEEP = {"on_error": "skip", "dead_letters": "letters"}
FLAGS = "--on-error", "skip", "--dead-letters", "letters"
TABLE = "create table orders (id bigint check (id < 50), item text)"
MIXED_CSV = "id,item\n1,item 1\nx,bad\n2,item 2\n"


def letters(store, columns="value"):
    return sorted(store.sql(f"select {columns} from letters"))


def test_a_letter_says_where_its_row_came_from_and_what_is_wrong(server, store):
    store.sql(TABLE)
    bad = {"id": "x", "item": "blå"}
    report = Http(server.address).push("orders", [order(1), bad, order(2)], "k", **KEEP).ok()
    assert (report["tables"][0]["rows"], report["tables"][0]["rejected"]) == (2, 1)
    assert orders(store) == order_rows([1, 2])
    assert letters(store, "job, import_key, line, column_name, value") == [(report["job"], "k", 2, "id", "x")]
    ((table, reason, raw, failed_at),) = letters(store, "table_name, reason, raw, failed_at")
    assert table.endswith("orders") and "int64" in reason and json.loads(raw) == bad and failed_at


def test_each_push_of_a_group_has_its_own_letters(server, store):
    store.sql(TABLE)
    Http(server.address).push("orders", [{"id": "first"}, order(-1)], "first", **KEEP).ok()
    pushes = [([order(n), *[{"id": f"bad {n}"}] * (n % 3)], f"key-{n}") for n in range(12)]
    reports = [reply.ok() for reply in burst(server, pushes, **KEEP)]
    assert [report["tables"][0]["rejected"] for report in reports] == [n % 3 for n in range(12)]
    expected = [(f"key-{n}", reports[n]["job"], f"bad {n}") for n in range(12) for _ in range(n % 3)]
    assert letters(store, "import_key, job, value")[1:] == sorted(expected)
    assert orders(store) == order_rows(range(-1, 12))
    assert server.metric("weirgate_groups_total") < server.metric("weirgate_grouped_pushes_total")


def test_a_row_that_the_store_refuses_becomes_a_letter(server, store):
    store.sql(TABLE)
    answers = burst(server, [[order(number), order(number + 45)] for number in range(8)], **KEEP)
    assert [reply.ok()["tables"][0]["rejected"] for reply in answers] == [0] * 5 + [1] * 3
    assert sorted(json.loads(raw)["id"] for (raw,) in letters(store, "raw")) == [50, 51, 52]
    assert orders(store) == order_rows([*range(8), *range(45, 50)])


def test_lines_that_cannot_be_read_or_stored_as_text_become_letters(serve, postgres):
    postgres.sql(TABLE)
    body = b'{"id": 1, "item": "item 1"}\n{"id": 2, "item": "a\\u0000b"}\n{"id": \n'
    assert Http(serve(postgres).address).push("orders", body, **KEEP).ok()["tables"][0]["rejected"] == 2
    assert (letters(postgres, "line"), orders(postgres)) == ([(2,), (3,)], order_rows([1]))


def test_a_push_of_bad_rows_alone_keeps_them(server, store):
    store.sql(TABLE)
    http = Http(server.address)
    for value in "xy":
        assert http.push("orders", [{"id": value}], **KEEP).ok()["tables"][0]["rejected"] == 1
    assert (letters(store), orders(store)) == ([("x",), ("y",)], [])


def test_a_push_that_fails_leaves_no_letter(server, store):
    store.sql(TABLE)
    reply = Http(server.address).push("orders", [order(1), {"id": "x"}, {"id": "y"}], max_errors=1, **KEEP)
    assert (reply.status, orders(store), rows_if_any(store, "letters")) == (422, [], [])


def test_rows_are_not_stored_if_their_letters_cannot_be(server, store):
    store.sql(TABLE)
    http = Http(server.address)
    http.push("orders", [order(1), {"id": "x"}], **KEEP).ok()
    store.sql("create unique index one_letter on letters (value)")
    assert http.push("orders", [order(2), {"id": "x"}], **KEEP).status == 422
    assert (letters(store), orders(store)) == ([("x",)], order_rows([1]))


def test_a_table_of_letters_that_was_dropped_is_made_again(server, store):
    store.sql(TABLE)
    http = Http(server.address)
    for value in "xy":
        http.push("orders", [order(1), {"id": value}], **KEEP).ok()
    store.sql("drop table letters")
    http.push("orders", [order(1), {"id": "z"}], **KEEP).ok()
    assert letters(store) == [("z",)]


def test_flight_uploads_and_streams_keep_letters_too(server, store):
    store.sql(TABLE)
    rows = pa.table({"id": ["3", "flight"], "item": ["item 3", ""]})
    server.push({"table": "orders"} | KEEP, rows)
    server.upload({"orders.csv": MIXED_CSV.encode()}, options=KEEP)
    stream = NamedStream(server, "gateway", schema=rows.schema, **KEEP)
    stream.send(1, [{"id": "stream"}, {"id": "4", "item": "item 4"}])
    stream.send(2, [{"id": "alone"}])
    stream.close()
    assert (stream.total("rows"), stream.total("rejected")) == (1, 2)
    assert (letters(store), orders(store)) == ([("alone",), ("flight",), ("stream",), ("x",)], order_rows([1, 2, 3, 4]))


@on("sqlite", "postgres", "duck", "mariadb", "clickhouse", "delta")
def test_every_store_keeps_the_letters_of_a_key_once(cli, serve, target):
    arguments = cli.importing(target, MIXED_CSV, *FLAGS, "--type", "id=int64", "--key", "command")
    assert [cli.ok(*arguments)["status"] for _ in range(2)] == ["committed", "already_committed"]
    server = serve(target, env=libraries())
    pushes = [([order(3), {"id": "y"}], "bad"), ([order(4)], "good")]
    for status in ["committed", "already_committed"]:
        assert [reply.ok()["status"] for reply in burst(server, pushes, **KEEP)] == [status] * 2
    server.kill()
    assert target.rows("orders") == order_rows([1, 2, 3, 4])
    assert sorted((row[2], row[7]) for row in target.rows("letters")) == [("bad", "y"), ("command", "x")]


def test_an_import_keeps_more_letters_than_its_report_shows(cli, store):
    store.sql(TABLE)
    text = "id,item\n1,item 1\n" + "".join(f"x{number},bad\n" for number in range(3000))
    assert cli.load(store, text, *FLAGS)["tables"][0]["rejected"] == 3000
    assert letters(store, "line, value") == [(number + 3, f"x{number}") for number in range(3000)]


def test_an_overwrite_adds_to_the_letters(cli, store):
    store.sql(TABLE)
    for _ in range(2):
        cli.load(store, MIXED_CSV, *FLAGS, "--mode", "overwrite")
    assert (letters(store), orders(store)) == ([("x",)] * 2, order_rows([1, 2]))


def test_a_large_push_keeps_its_letters(serve, postgres):
    postgres.sql("create table orders (id bigint, item text)")
    ids = [f"bad {number}" if number % 10_000 == 0 else str(number) for number in range(30_000)]
    rows = pa.table({"id": ids, "item": ["x" * 50] * len(ids)})
    serve(postgres).push({"table": "orders"} | KEEP, pa.Table.from_batches(rows.to_batches(1000)))
    assert letters(postgres) == [("bad 0",), ("bad 10000",), ("bad 20000",)]
    assert postgres.sql("select count(*) from orders") == [(29_997,)]


def test_letters_need_skip_and_a_table_of_their_own(serve, sqlite):
    http = Http(serve(sqlite).address)
    assert "skip" in http.push("orders", [order(1)], dead_letters="letters").problem(400)["detail"]
    for name in ["new", "_weirgate_keys"]:
        assert name in http.push("new", [order(1)], on_error="skip", dead_letters=name).problem(400)["detail"]
    assert sqlite.tables() == []
