"""Structs, lists and maps as Delta's own types."""

import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from support.stores import changes, tuples

pytest_plugins = ["support.stores"]

LEAVES = {
    "flag": (pa.bool_(), True),
    "n": (pa.int64(), -(2**63)),
    "x": (pa.float64(), 0.1 + 0.2),
    "price": (pa.decimal128(30, 2), Decimal("1234567890123456789012345678.90")),
    "text": (pa.string(), 'null "🦆"\\\0'),
    "empty": (pa.string(), ""),
    "bytes": (pa.binary(), b"\xff\0"),
    "no_bytes": (pa.binary(), b""),
    "day": (pa.date32(), date(1, 1, 1)),
    "at": (pa.timestamp("us", "UTC"), datetime(2024, 3, 1, 10, 0, 0, 1, UTC)),
    "local": (pa.timestamp("us"), datetime.fromisoformat("2024-03-01 10:00:00.000001")),
}
STRUCT = pa.struct({name: ty for name, (ty, _) in LEAVES.items()})
FULL = {name: value for name, (_, value) in LEAVES.items()}
NESTED = pa.table(
    {
        "id": [1, 2, 3],
        "struct": pa.array([FULL, {}, None], STRUCT),
        "list": pa.array([[[FULL, None], [], None], [], None], pa.list_(pa.list_(STRUCT))),
        "map": pa.array([[(2, ["a"]), (-1, None)], [], None], pa.map_(pa.int64(), pa.list_(pa.string()))),
    }
)
NARROW = pa.schema(
    {
        "id": pa.int64(),
        "size": pa.struct(
            [pa.field("width", pa.int8(), False), ("share", pa.float32()), ("price", pa.decimal128(4, 2))]
        ),
        "days": pa.list_(pa.date32()),
        "stock": pa.map_(pa.int32(), pa.string()),
    }
)


def records(cli, delta, lines, *options):
    cli.write("in.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    return cli.ok("import", "in.jsonl", "--store", delta.url, "--table", "orders", *options)


def kinds(delta):
    return [field.type.type for field in delta.table().schema().fields]


def test_a_typed_source_keeps_its_structs_lists_and_maps(cli, delta):
    cli.load(delta, NESTED)
    assert kinds(delta) == ["long", "struct", "array", "map"]
    assert delta.rows("orders") == tuples(NESTED)
    assert "timestampNtz" in delta.table().protocol().reader_features


def test_nested_values_are_compared_rewritten_and_compacted(cli, delta):
    cli.load(delta, NESTED)
    swapped = NESTED.set_column(0, "id", pa.array([1, 3, 4]))
    assert changes(cli.load(delta, swapped, "--mode", "upsert", "--on", "id")) == (1, 1, 0, 1)
    cli.ok("maintain", "--store", delta.url)
    assert delta.rows("orders") == [*tuples(NESTED)[:2], *tuples(swapped)[1:]]


def test_a_copy_of_a_table_keeps_its_nested_types(cli, delta):
    delta.write("source", NESTED)
    cli.ok("import", delta.url, "--source-table", "source=orders", "--store", delta.url)
    assert (kinds(delta), delta.rows("orders")) == (["long", "struct", "array", "map"], tuples(NESTED))


def test_nan_and_infinity_are_kept_in_a_list(cli, delta):
    cli.load(delta, pa.table({"x": [[math.nan, math.inf, -math.inf, -0.0]]}))
    assert str(delta.rows("orders")) == "[([nan, inf, -inf, -0.0],)]"


@pytest.mark.parametrize(
    ("values", "options"),
    [([{"a": 1}], ["--nested", "json"]), ([{"a b": 1}], []), ([{"a": 1, "A": 2}], [])],
    ids=["on request", "a name that Delta forbids", "names that differ in case"],
)
def test_a_struct_that_is_not_kept_as_one_is_json(cli, delta, values, options):
    cli.load(delta, pa.table({"extra": values}), *options)
    assert [json.loads(text) for (text,) in delta.rows("orders")] == values


def test_json_fills_the_nested_columns_that_a_table_has(cli, delta):
    delta.write("orders", NARROW.empty_table())
    full = {
        "id": 1,
        "size": {"width": 127, "share": 0.1, "price": 9.5},
        "days": ["2024-02-29", None],
        "stock": {"7": "a"},
    }

    records(cli, delta, [full, {"id": 2, "size": {"width": 1}, "days": [], "stock": {}}, {"id": 3, "size": None}])

    size = {"width": 127, "share": pa.scalar(0.1, pa.float32()).as_py(), "price": Decimal("9.50")}
    assert delta.rows("orders") == [
        (1, size, [date(2024, 2, 29), None], [(7, "a")]),
        (2, {"width": 1, "share": None, "price": None}, [], []),
        (3, None, None, None),
    ]


def test_json_that_a_nested_column_would_change_is_a_bad_row(cli, delta):
    delta.write("orders", NARROW.empty_table())
    misfits = [
        {"size": {"width": 128}},
        {"size": {"width": 1.5}},
        {"size": {"share": 1}},
        {"size": {"width": 1, "share": 0.123456789012}},
        {"size": {"width": 1, "price": 1.005}},
        {"size": {"width": 1, "colour": "red"}},
        {"size": [1]},
        {"days": ["2024-02-30"]},
        {"days": ["2024-03-01T10:00:00"]},
        {"days": {"a": 1}},
        {"stock": {"seven": "a"}},
    ]

    report = records(cli, delta, [{"id": 0, "size": {"width": 1}}, *misfits], "--on-error", "skip")

    assert report["tables"][0]["rejected"] == len(misfits)
    assert all(row["column"] in misfits[row["line"] - 2] for row in report["bad_rows"])
    assert delta.rows("orders") == [(0, {"width": 1, "share": None, "price": None}, None, None)]


def test_a_map_with_a_repeated_key_loses_no_entry_in_silence(cli, delta):
    table = pa.table({"map": pa.array([[("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int64()))})
    assert "map" in cli.refuse(delta, table)
