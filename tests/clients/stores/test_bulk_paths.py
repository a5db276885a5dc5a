"""The quick ways of large loads keep every promise of the usual ones."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from support.stores import CSV, ROWS, changes, on, tuples, types

pytest_plugins = ["support.stores"]

# With `LONG` in each row, these are past the size from which DuckDB takes a stream.
MANY = 3000
LONG = "x" * 1000
AWKWARD = ["", "\\N", "NULL", "\\", "a\\", "\t", "\n", "\r\n", " x ", "'\"", "\\t", "\x1a", "größe 😀", None]


def large(first=0):
    return pa.table({"id": range(first, first + MANY), "text": [f"{at}{LONG}" for at in range(MANY)]})


def loads(mariadb):
    """How many `LOAD DATA` statements the server has run. Other tests can only raise the count."""
    return int(mariadb.sql("show global status like 'Com_load'")[0][1])


def test_a_large_append_to_duckdb_keeps_each_type_and_the_order_of_rows(cli, duck):
    values = {
        "flag": True,
        "real": 0.1,
        "exact": Decimal("-12.345"),
        "day": date(2024, 2, 29),
        "clock": time(1, 2, 3, 4),
        "local": datetime(2024, 3, 1, 1, 2, 3, 4, tzinfo=UTC).replace(tzinfo=None),
        "instant": datetime(2024, 3, 1, 1, 2, 3, 4, tzinfo=UTC),
        "bytes": b"\x00\xff",
    }
    rows = large()
    for name, value in values.items():
        rows = rows.append_column(name, pa.array([value, None] * (MANY // 2)))

    cli.load(duck, rows)
    cli.load(duck, rows)

    assert duck.sql("select * from orders") == tuples(rows) * 2


@pytest.mark.parametrize(
    "columns", ["text text, id bigint", "id integer, text text", "id bigint, more bigint default 7, text text"]
)
def test_a_large_append_to_duckdb_finds_its_columns_in_a_table_of_another_shape(cli, duck, columns):
    duck.sql(f"create table orders ({columns})")
    cli.load(duck, large())
    assert duck.sql("select id, text from orders") == tuples(large())


def test_a_large_append_that_breaks_a_constraint_leaves_duckdb_as_it_was(cli, duck):
    duck.sql(f"create table orders (id bigint check (id < {MANY - 1}), text text); insert into orders values (-1, 'a')")
    assert "CHECK" in cli.refuse(duck, large())
    assert duck.rows("orders") == [(-1, "a")]


@on("duck", "clickhouse", "mariadb")
def test_a_type_that_changes_in_the_last_row_leaves_no_trace_of_the_guess(cli, target):
    rows = [(at, str(at), LONG) for at in range(MANY * 3)] + [(MANY * 3, "last", LONG)]
    text = "id,code,text\n" + "".join(f"{id},{code},{text}\n" for id, code, text in rows)

    [table] = cli.load(target, text)["tables"]

    assert types(table)["code"] == "string"
    assert (target.tables(), target.rows("orders")) == (["orders"], rows)


def test_a_stored_mariadb_table_is_widened_only_once_every_row_is_known(cli, mariadb):
    cli.load(mariadb, "id,text\n-1,a\n")
    text = "id,text\n" + "".join(f"{at},{LONG}\n" for at in range(MANY * 3)) + "0.5,last\n"

    cli.load(mariadb, text)

    assert mariadb.sql("select count(*), sum(id = 0.5) from orders") == [(MANY * 3 + 2, 1)]


def test_text_and_bytes_that_look_like_separators_reach_mariadb_as_they_are(cli, mariadb):
    blobs = [text and text.encode() + b"\xe2\\" for text in AWKWARD]
    rows = pa.table({"id": range(len(AWKWARD)), "text": AWKWARD, "bytes": pa.array(blobs, pa.binary())})
    before = loads(mariadb)

    cli.load(mariadb, rows)
    cli.load(mariadb, rows.select(["text"]), table="alone")

    assert mariadb.rows("orders") == tuples(rows)
    assert [text for (text,) in mariadb.sql("select text from alone")] == AWKWARD
    assert loads(mariadb) >= before + 2


def test_a_load_of_several_statements_reaches_mariadb_whole_and_in_order(cli, mariadb):
    texts = [*AWKWARD, LONG * 10] * 1000
    rows = pa.table({"id": range(len(texts)), "day": [date(2024, 2, 29)] * len(texts), "text": texts})

    cli.load(mariadb, rows)

    assert mariadb.sql("select * from orders") == tuples(rows)


@pytest.mark.parametrize(
    "column, value",
    [("text character set latin1", "größe"), ("text character set utf16", "ab"), ("inet6", "2001:db8::1:2:34")],
)
def test_a_large_load_reaches_a_mariadb_column_that_does_not_store_utf8(cli, mariadb, column, value):
    mariadb.sql(f"create table orders (id bigint, text text, item {column})")

    cli.load(mariadb, large().append_column("item", pa.array([value] * MANY)))

    assert mariadb.sql("select cast(item as char), count(*) from orders group by 1") == [(value, MANY)]


@pytest.mark.parametrize(
    "column, value",
    [("text character set latin1", "😀"), ("varchar(9) unique", "nail"), ("text check (item <> 'no')", "no")],
)
def test_what_mariadb_would_only_warn_of_is_a_bad_row(cli, mariadb, column, value):
    mariadb.sql(f"create table orders (id bigint, item {column})")
    text = f"{CSV}3,{value}\n"

    assert ":4:" in cli.refuse(mariadb, text)
    assert mariadb.rows("orders") == []

    assert cli.load(mariadb, text, "--on-error", "skip")["tables"][0]["rejected"] == 1
    assert mariadb.rows("orders") == ROWS


def test_a_mirror_that_is_large_enough_to_be_sorted_changes_only_the_rows_that_differ(cli, postgres):
    postgres.sql("create table orders (id bigint primary key, n bigint)")
    postgres.sql("insert into orders select id, id from generate_series(-2, 99996) id")
    ids = list(reversed(range(100_000)))
    rows = pa.table({"id": ids, "n": [id + (id < 5) for id in ids]})

    report = cli.load(postgres, rows, "--mode", "mirror", "--on", "id")

    assert changes(report) == (3, 5, 2, 99_992)
    assert postgres.rows("orders") == sorted(tuples(rows))
