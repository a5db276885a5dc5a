"""Changing some rows of a Delta table: which files are read and rewritten, and tables that others wrote."""

import math
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from support.pushing import burst, order, order_rows
from support.stores import CSV, ROWS, Relay, changes, numbered, on, tuples

pytest_plugins = ["support.serving", "support.stores"]

UPSERT = "--mode", "upsert", "--on", "id"
MIRROR = "--mode", "mirror", "--on", "id"


def file_of(cli, lake, content, *options):
    """Loads the rows, and gives the one file that they make."""
    before = lake.data_files()
    cli.load(lake, content, *options)
    (file,) = lake.data_files() - before
    return file


def test_an_upsert_reads_files_by_their_statistics_and_rewrites_them_by_their_keys(cli, delta_s3):
    low, middle, high = (file_of(cli, delta_s3, numbered(start, start + 10)[0]) for start in (0, 10, 20))
    around = file_of(cli, delta_s3, "id,item\n-1,a\n99,z\n")
    paths = []

    with Relay(delta_s3.endpoint) as relay:
        relay.handle = lambda request, forward: paths.append(request.path) or forward()
        report = cli.load(delta_s3.via(relay.address), "id,item\n3,new\n25,item 25\n", *UPSERT)

    assert changes(report) == (0, 1, 0, 1)
    assert middle not in str(paths) and low in str(paths)
    assert delta_s3.live_files() & {low, middle, high, around} == {middle, high, around}
    assert dict(delta_s3.rows("orders")) == dict(numbered(0, 30)[1]) | {-1: "a", 3: "new", 99: "z"}


@pytest.mark.parametrize("options", [UPSERT, MIRROR, ("--mode", "history", "--on", "id")], ids=lambda words: words[1])
def test_equal_rows_make_no_file(cli, delta, options):
    file = file_of(cli, delta, CSV, *options)
    assert changes(cli.load(delta, CSV, *options)) == (0, 0, 0, 2)
    assert delta.live_files() == delta.data_files() == {file}


def test_an_earlier_version_stays_readable_and_a_plan_writes_nothing(cli, delta):
    cli.load(delta, CSV)
    _, *arguments = cli.importing(delta, "id,item\n2,pin\n", *MIRROR)
    before = delta.files()
    assert changes(cli.ok("plan", *arguments)) == (0, 1, 1, 0) and delta.files() == before
    cli.ok("import", *arguments)
    assert (tuples(delta.arrow(version=0)), delta.rows("orders")) == (ROWS, [(2, "pin")])


@on("delta", "delta_s3")
def test_a_row_moves_between_partitions_and_the_others_are_left_alone(cli, target):
    places = ["a/b", "50%", "blå 🦆", None, "still"]
    cli.load(
        target, pa.table({"id": range(10), "place": sorted(places * 2, key=places.index)}), "--partition-by", "place"
    )
    before = target.live_files()

    cli.load(target, pa.table({"id": [0, 2, 4, 6], "place": ["50%", None, "new", "a/b"]}), *UPSERT)

    moved = ["50%", "a/b", None, "50%", "new", "blå 🦆", "a/b", None, "still", "still"]
    assert target.rows("orders") == list(enumerate(moved))
    assert [path.split("/")[0] for path in before & target.live_files()] == ["place=still"]


def test_an_overwrite_within_a_partition_reads_no_other(cli, delta):
    cli.load(delta, "id,day\n1,2024-03-01\n2,2024-03-02\n3,\n", "--partition-by", "day")
    (kept,) = (cli.folder / "lake/orders").glob("day=2024-03-01/*")
    kept.rename(cli.folder / "away")
    report = cli.load(delta, "id,day\n4,2024-03-02\n5,\n", "--mode", "overwrite", "--within", "day")
    (cli.folder / "away").rename(kept)
    assert changes(report) == (2, 0, 2, 0)
    assert delta.rows("orders") == [(1, date(2024, 3, 1)), (4, date(2024, 3, 2)), (5, None)]


KEYS = {
    "long text": pa.array(["a" * 200 + end for end in "abc"]),
    "last characters": pa.array([chr(0x10FFFF) * 40 + end for end in "abc"]),
    "microseconds": pa.array([-1, 1_700_000_000_000_001, 1_700_000_000_000_999], pa.timestamp("us", "UTC")),
    "zoneless": pa.array([-1999, -1001, -1], pa.timestamp("us")),
    "dates": pa.array([date(1, 1, 1), date(1970, 1, 1), date(9999, 12, 31)]),
    "decimals": pa.array([Decimal(f"1234567890123456789012345.0{n}") for n in range(3)]),
    "extremes": pa.array([-(2**63), 2**53 + 1, 2**63 - 1]),
    "bytes": pa.array([b"", b"\0", b"\xff"]),
}


@pytest.mark.parametrize("writer", ["weirgate", "deltalake"])
@pytest.mark.parametrize("kind", KEYS)
def test_statistics_hide_no_key(cli, delta, writer, kind):
    old, new = (pa.table({"id": KEYS[kind], "n": [n] * 3}) for n in (1, 2))
    cli.load(delta, old) if writer == "weirgate" else delta.write("orders", old)
    assert changes(cli.load(delta, new.slice(2), *UPSERT)) == (0, 1, 0, 0)
    assert [n for _, n in delta.rows("orders")] == [1, 1, 2]


def test_a_mirror_whose_sort_spills_keeps_each_row_and_the_last_of_each_key(cli, delta):
    ids = random.Random(1).sample(range(40_000), 40_000)
    stored = {id: f"{id:0150}" for id in ids[:30_000]}
    sent = [(id, "earlier") for id in ids[10_000:10_100]]
    sent += [(id, f"{id:0150}" if id % 2 else "changed") for id in ids[10_000:]]
    cli.load(delta, pa.table({"id": list(stored), "item": list(stored.values())}), "--memory", "4MiB")
    table = pa.table(list(zip(*sent)), ["id", "item"])

    report = cli.load(delta, table, *MIRROR, "--on-duplicate", "last", "--memory", "4MiB")

    same = sum(id % 2 for id in ids[10_000:30_000])
    assert changes(report) == (10_000, 20_000 - same, 10_000, same)
    assert delta.rows("orders") == sorted(dict(sent).items())


def test_a_column_that_older_files_or_the_source_lack_is_null_or_kept(cli, delta):
    cli.load(delta, CSV)
    cli.load(delta, "id,qty\n3,7\n")
    assert changes(cli.load(delta, "id,qty,note\n1,5,\n2,,\n3,7,x\n", *UPSERT)) == (0, 2, 0, 1)
    assert delta.rows("orders") == [(1, "nail", 5, None), (2, "bolt", None, None), (3, None, 7, "x")]


def test_anothers_rows_keep_their_types_and_values_through_a_rewrite(cli, delta):
    def twice(value, ty):
        return pa.array([value, value, None], ty)

    table = pa.table(
        {
            "id": pa.array([1, 2, 3], pa.int16()),
            "tiny": twice(-128, pa.int8()),
            "real": twice(0.1, pa.float32()),
            "endless": twice(math.inf, pa.float64()),
            "price": twice(Decimal("-0.01"), pa.decimal128(4, 2)),
            "at": twice(datetime(1, 1, 1, tzinfo=UTC), pa.timestamp("us", "UTC")),
            "bytes": twice(b"\xff\0", pa.binary()),
            "list": twice([1, None], pa.list_(pa.int32())),
            "map": twice([("k", [0.5])], pa.map_(pa.string(), pa.list_(pa.float32()))),
            "struct": twice({"a": 1, "b": None}, pa.struct({"a": pa.int8(), "b": pa.string()})),
            "shop": twice(7, pa.int32()),
        }
    )
    delta.write("orders", table, partition_by=["shop"])
    schema, (first, second, third) = delta.table().schema(), delta.rows("orders")

    assert changes(cli.load(delta, "id,tiny,real\n1,5,0.1\n2,-128,0.1\n", *UPSERT)) == (0, 1, 0, 1)

    assert delta.rows("orders") == [(1, 5, *first[2:]), second, third]
    assert delta.table().schema() == schema
    assert changes(cli.load(delta, table, *MIRROR)) == (0, 1, 0, 2)


def test_a_key_that_the_table_repeats_stops_an_upsert_of_it_and_a_mirror_leaves_one(cli, delta):
    for _ in range(2):
        delta.write("orders", pa.table({"id": [1, 2, None], "item": ["nail", "bolt", "none"]}), mode="append")
    assert 'more than one row with id = "2"' in cli.refuse(delta, "id,item\n2,pin\n", *UPSERT)
    assert delta.data_files() == delta.live_files()
    assert changes(cli.load(delta, "id,item\n3,nut\n", *UPSERT)) == (1, 0, 0, 0)
    assert changes(cli.load(delta, "id,item\n1,nail\n", *MIRROR)) == (0, 0, 6, 1)
    assert delta.rows("orders") == [(1, "nail")]


def test_a_required_column_may_be_missing_only_for_stored_rows(cli, delta):
    schema = pa.schema([("id", pa.int64()), pa.field("item", pa.string(), False), ("n", pa.int64())])
    delta.write("orders", pa.table([[1], ["nail"], [0]], schema=schema))
    arguments = "import", "in.jsonl", "--store", delta.url, "--table", "orders", *UPSERT
    cli.write("in.jsonl", '{"id": 1, "n": 1}\n{"id": 2, "item": "bolt"}\n')
    cli.ok(*arguments)
    cli.write("in.jsonl", '{"id": 3, "n": 1}\n{"id": 2, "item": "pin"}\n')
    assert "item" in cli.failure(*arguments)
    assert delta.rows("orders") == [(1, "nail", 1), (2, "bolt", None)]


@pytest.mark.parametrize(("feature", "words"), [("appendOnly", "append-only"), ("enableChangeDataFeed", "data feed")])
def test_a_table_whose_rows_are_fixed_refuses_a_rewrite_and_its_plan_says_so(cli, delta, feature, words):
    delta.write("orders", pa.table({"id": [1], "item": ["pin"]}), configuration={f"delta.{feature}": "true"})
    for options in UPSERT, MIRROR, ("--mode", "overwrite", "--within", "id"):
        _, *arguments = cli.importing(delta, CSV, *options)
        assert words in cli.failure("import", *arguments)
        assert words in cli.run("plan", *arguments).stderr.decode()
    assert delta.table().version() == 0


def test_upserts_that_are_pushed_together_share_a_commit_and_count_their_own_changes(cli, serve, delta):
    cli.load(delta, numbered(0, 3)[0])
    pushes = [[order(0)], [{"id": 1, "item": "changed"}], [{"id": 2}], *([order(n)] for n in range(3, 20)), [order(19)]]

    counts = [changes(reply.ok()) for reply in burst(serve(delta), pushes, mode="upsert", on="id")]

    assert counts[:3] == [(0, 0, 0, 1), (0, 1, 0, 0), (0, 0, 0, 1)]
    assert sorted(counts[3:]) == [(0, 0, 0, 1)] + [(1, 0, 0, 0)] * 17
    assert delta.rows("orders") == sorted((dict(order_rows(range(20))) | {1: "changed"}).items())
    assert delta.table().version() < len(pushes) / 2
