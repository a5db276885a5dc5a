"""Values inside lists, structs, maps and unions, which become JSON."""

import json
import math

import pyarrow as pa
import pytest
from support.drivers import pull
from support.stores import on

pytest_plugins = ["support.stores", "support.drivers"]


def parsed(value):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(value, parse_constant=refuse) if isinstance(value, str) else value


@on("sqlite", "postgres", "duck", "mariadb", "clickhouse")
@pytest.mark.parametrize("width", [pa.float32(), pa.float64()], ids=str)
def test_nan_and_infinity_are_kept_at_any_depth(cli, target, width):
    numbers, kept = [1.5, math.nan, math.inf, -math.inf, None], [1.5, "NaN", "inf", "-inf", None]
    columns = {
        "list": pa.array([numbers], pa.list_(width)),
        "struct": pa.array([{"a": numbers}], pa.struct({"a": pa.list_(width)})),
        "map": pa.array([[(math.inf, math.nan)]], pa.map_(width, width)),
    }
    cli.load(target, pa.table({"id": [1]} | columns))
    [row] = target.rows("orders") if hasattr(target, "rows") else target.sql("select * from orders")
    assert [parsed(value) for value in row[1:]] == [kept, {"a": kept}, {"inf": "NaN"}]


DUCKDB_VALUES = [
    ("timetz", "12:00:00.5+05:30"),
    ("uhugeint", str(2**128 - 1)),
    ("bignum", "-" + "1234567890" * 5),
    ("bit", "0101"),
    ("interval", "1 year 2 days 2562047788:00:00.000001"),
    ("enum('a, (b', 'it''s')", "a, (b"),
    ("uuid", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"),
    ("hugeint", 2**127 - 1),
    ("ubigint", 2**64 - 1),
    ("double", "NaN"),
    ("float", "-inf"),
    ("date", "2024-03-04"),
]


def test_duckdbs_types_keep_their_values_at_any_depth(cli, duck, sink):
    def shapes(type, value):
        one = f"'{value}'::{type}"
        if type == "interval":
            one = "interval '1 year 2 days' + to_microseconds(9223372036800000001)"
        yield f"[{one}, null]", [value, None]
        yield f"""{{'a, "(b': [[{one}]::{type}[1]], 'UHUGEINT': 7}}""", {'a, "(b': [[value]], "UHUGEINT": 7}
        yield f"map{{{one}: {one}}}", {str(value): value}
        yield f"[union_value(v := {one})::union(f boolean, v {type})]", [value]

    cases = [case for type, value in DUCKDB_VALUES for case in shapes(type, value)]
    duck.sql(f"create table orders as select {', '.join(f'{sql} as c{at}' for at, (sql, _) in enumerate(cases))}")
    cli.ok(*pull(duck, sink))
    cli.ok(*pull(duck, sink, "--query", "from orders", "--table", "queried", tables=[]))
    for table in ("orders", "queried"):
        assert [parsed(value) for value in sink.sql(f"select * from {table}")[0]] == [value for _, value in cases]


@pytest.mark.parametrize(
    "value",
    ["'infinity'::date", "['-infinity'::date]", "{'a': 'infinity'::timestamptz}", "map{'infinity'::timestamp: 1}"],
)
def test_an_infinite_date_is_refused_at_any_depth(cli, duck, sink, value):
    duck.sql(f"create table orders as select {value} as due")
    assert '"due"' in cli.failure(*pull(duck, sink))
    assert sink.tables() == []


def test_a_union_names_its_member_where_the_value_would_not(cli, duck, sink):
    duck.sql("create table orders (alike union(grams int, pieces int), unlike union(n int, word text))")
    duck.sql("insert into orders values (union_value(grams := 5), 5), (union_value(pieces := 5), '5'), (null, null)")
    cli.ok(*pull(duck, sink))
    assert sink.sql("select * from orders") == [('{"grams":5}', "5"), ('{"pieces":5}', '"5"'), (None, None)]
