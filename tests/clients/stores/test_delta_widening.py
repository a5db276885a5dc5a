"""Columns of a Delta table that widen, for which its files are rewritten."""

from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from support.stores import changes, on, tuples, types

pytest_plugins = ["support.stores"]


@on("delta", "delta_s3")
def test_a_wider_value_rewrites_the_files_in_the_commit_that_adds_it(cli, target):
    cli.load(target, "id,qty,day,shop\n1,2,2024-03-01,a\n2,,,b\n", "--partition-by", "shop")
    before = target.live_files()

    report = cli.load(target, "id,qty,day,shop\n3,2.5,2024-03-02 10:30:00,a\n")

    assert changes(report) == (1, 0, 0, 0) and "qty" in " ".join(report["notices"])
    days = [datetime.fromisoformat(text) for text in ("2024-03-01", "2024-03-02 10:30")]
    assert target.rows("orders") == [(1, 2.0, days[0], "a"), (2, None, None, "b"), (3, 2.5, days[1], "a")]
    assert target.table().version() == 1 and not before & target.live_files()
    assert target.table().protocol().reader_features == ["timestampNtz"]
    assert target.arrow(version=0).schema.field("qty").type == pa.int64()


def test_a_column_that_has_held_only_nulls_takes_the_type_of_its_first_values(cli, delta):
    cli.load(delta, "id,qty\n1,\n")
    assert types(cli.load(delta, "id,qty\n2,7\n")["tables"][0])["qty"] == "int64"
    assert delta.rows("orders") == [(1, None), (2, 7)]


def test_a_large_number_in_a_column_with_no_statistics_is_not_rounded(cli, delta):
    names = ",".join(f"c{n}" for n in range(40))
    cli.load(delta, f"{names}\n{'1,' * 39}9007199254740993\n")
    cli.load(delta, f"{names}\n{'2,' * 39}0.25\n")
    assert [Decimal(row[-1]) for row in delta.rows("orders")] == [9007199254740993, Decimal("0.25")]


def test_a_key_widens_during_an_upsert(cli, delta):
    cli.load(delta, "id,item\n1,nail\n2,bolt\n")
    assert changes(cli.load(delta, "id,item\n1,pin\n1.5,half\n", "--mode", "upsert", "--on", "id")) == (1, 1, 0, 0)
    assert delta.rows("orders") == [(1, "pin"), (1.5, "half"), (2, "bolt")]


def test_an_overwrite_widens_too(cli, delta):
    cli.load(delta, "qty\n1\n")
    assert changes(cli.load(delta, "qty\n1.5\n", "--mode", "overwrite")) == (1, 0, 1, 0)
    assert delta.rows("orders") == [(1.5,)]


def test_a_migration_widens(cli, delta):
    folder = "--migrations", "migrations"
    cli.load(delta, "qty\n1\n", *folder)
    cli.ok("plan", *cli.importing(delta, "qty\n1.5\n", *folder)[1:], "--write")
    cli.ok("migrate", "--store", delta.url, *folder)
    assert (delta.arrow().schema.types, tuples(delta.arrow())) == ([pa.float64()], [(1.0,)])


@pytest.mark.parametrize(
    "options",
    [("--partition-by", "qty"), ("--table-option", "delta.appendOnly=true"), None],
    ids=["a partition", "append-only", "another's table"],
)
def test_where_a_column_cannot_widen_a_wider_value_is_a_bad_row(cli, delta, options):
    cli.load(delta, "id,qty\n1,2\n", *options) if options else delta.write("orders", pa.table({"id": [1], "qty": [2]}))
    report = cli.load(delta, "id,qty\n2,3\n3,2.5\n", "--on-error", "skip")
    assert [row["column"] for row in report["bad_rows"]] == ["qty"]
    assert delta.rows("orders") == [(1, 2), (2, 3)]
