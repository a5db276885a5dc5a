"""`weirgate maintain`, and the upkeep that a writer of Delta does by itself."""

import os
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import Field, Schema, convert_to_deltalake
from support.pushing import Http, NamedStream, order, order_rows
from support.serving import wait_for
from support.stores import CSV, MORE_CSV, MORE_ROWS, ROWS, Relay, interrupt, numbered, on, tuples

pytest_plugins = ["support.serving", "support.stores"]

RETENTION = "delta.deletedFileRetentionDuration"
NO_RETENTION = "--table-option", f"{RETENTION}=interval 0 seconds"


def maintain(cli, store, *tables):
    return cli.ok("maintain", *tables, "--store", store.url)


def counts(done):
    return {row["name"]: (row["compacted_files"], row["written_files"], row["removed_files"]) for row in done["tables"]}


def age(folder, days):
    for path in Path(folder).rglob("*"):
        os.utime(path, (time.time() - days * 86400,) * 2)


@on("delta", "delta_s3")
def test_small_files_become_one_for_each_partition_and_keys_and_files_stay_loaded(cli, target):
    text = "id,item\n{0},a b\n{0}0,\n"
    imports = [cli.importing(target, text.format(1), "--key", "k", "--partition-by", "item")]
    imports += [cli.importing(target, text.format(2), "--key", "week", "--keep-keys", "7d")]
    imports += [cli.importing(target, text.format(3), "--once")]
    for arguments in imports:
        cli.ok(*arguments)
    rows = target.rows("orders")

    assert counts(maintain(cli, target)) == {"orders": (6, 2, 0)}

    assert [cli.ok(*arguments)["status"] for arguments in imports] == ["already_committed"] * 2 + ["skipped"]
    assert (target.rows("orders"), len(target.live_files())) == (rows, 2)
    assert sorted(tuples(target.arrow(version=2)), key=lambda row: row[0]) == rows
    assert len(cli.ok("jobs", "list", "--store", target.url)["jobs"]) == 3
    assert counts(maintain(cli, target)) == {"orders": (0, 0, 0)} and target.table().version() == 3


def test_a_streams_position_outlasts_compaction(cli, serve, delta):
    stream = NamedStream(server := serve(delta), "gateway")
    for position in 1, 2:
        stream.send(position, [order(position)])
    assert counts(maintain(cli, delta))["orders"][:2] == (2, 1)
    stream.send(3, [order(3)])
    stream.close()
    again = NamedStream(server, "gateway")
    again.close()
    assert (again.start, delta.rows("orders")) == (3, order_rows([1, 2, 3]))


def test_only_the_named_tables_are_maintained(cli, delta):
    for table in "aabb":
        cli.load(delta, CSV, table=table)
    assert counts(maintain(cli, delta, "b")) == {"b": (2, 1, 0)} and len(delta.live_files("a")) == 2
    assert "missing" in cli.failure("maintain", "missing", "--store", delta.url)
    assert "a: 2 small files joined into 1" in cli.run("maintain", "--store", delta.url).stdout.decode()


@pytest.mark.parametrize("feature", ["appendOnly", "enableChangeDataFeed"])
def test_compaction_is_no_change_of_rows(cli, delta, feature):
    for id in 1, 2:
        delta.write("orders", pa.table({"id": [id]}), mode="append", configuration={f"delta.{feature}": "true"})
    assert counts(maintain(cli, delta)) == {"orders": (2, 1, 0)}
    assert '"dataChange":true' not in Path(delta.root, f"orders/_delta_log/{2:020}.json").read_text()
    assert delta.rows("orders") == [(1,), (2,)]


@pytest.mark.parametrize(
    "value", [datetime(2024, 3, 1, 10, 0, 0, 5, UTC), datetime.fromisoformat("2024-03-01"), 1e21, b"ab"], ids=repr
)
def test_partitions_of_a_type_that_weirgate_does_not_write_keep_their_values(cli, delta, value):
    for id in 1, 2:
        delta.write("orders", pa.table({"id": [id], "part": [value]}), mode="append", partition_by=["part"])
    before = delta.rows("orders")
    maintain(cli, delta)
    assert delta.rows("orders") == before


def test_a_table_that_weirgate_may_not_write_is_named_and_left(cli, delta):
    for id in 5, 6:
        delta.write("orders", pa.table({"id": [id]}), mode="append")
    delta.table().alter.add_constraint({"large": "id > 4"})
    before = delta.files()
    assert "orders" in str(maintain(cli, delta)["notices"]) and delta.files() == before


def test_the_retention_counts_from_a_files_removal_even_when_only_a_checkpoint_tells_of_that(cli, delta):
    cli.load(delta, CSV)
    cli.load(delta, MORE_CSV, "--mode", "overwrite")
    age(delta.root, 20)
    assert counts(maintain(cli, delta)) == {"orders": (0, 0, 0)}
    assert tuples(delta.arrow(version=0)) == ROWS

    cli.load(delta, "id,item\n")
    delta.table().create_checkpoint()
    for version in 0, 1:
        for path in Path(delta.root, "orders/_delta_log").glob(f"{version:020}.*"):
            path.unlink()
    assert counts(maintain(cli, delta)) == {"orders": (0, 0, 0)}


@on("delta", "delta_s3")
def test_files_past_the_retention_go(cli, target):
    cli.load(target, "id,item\n1,a b\n2,50%\n3,\n", *NO_RETENTION, "--partition-by", "item")
    cli.load(target, MORE_CSV, "--mode", "overwrite")
    done = maintain(cli, target)
    assert counts(done) == {"orders": (0, 0, 3)} and done["tables"][0]["removed_bytes"] > 0
    assert target.data_files() == target.live_files() and target.rows("orders") == MORE_ROWS


def test_a_file_that_the_log_never_named_goes_after_three_days_and_a_strangers_never(cli, delta):
    cli.load(delta, CSV, *NO_RETENTION, "--key", "k", "--keep-keys", "7d")
    strangers = {"notes.txt", "backup/a.parquet", "_mine/a.parquet", ".a.parquet"}
    for name in *strangers, "killed.parquet":
        cli.write(f"lake/orders/{name}", "x")

    for days, removed in (2, 0), (4, 1):
        age(delta.root, days)
        assert counts(maintain(cli, delta)) == {"orders": (0, 0, removed)}

    assert {f"orders/{name}" for name in strangers} < set(delta.files())
    assert cli.load(delta, CSV, "--key", "k", "--keep-keys", "7d")["status"] == "already_committed"
    assert delta.rows("orders") == ROWS


def test_a_copy_of_a_removed_file_in_another_folder_stays(cli, delta):
    cli.load(delta, CSV, *NO_RETENTION)
    shutil.copytree(delta.location("orders"), cli.folder / "backup")
    (cli.folder / "backup").rename(delta.location("orders/backup"))
    cli.load(delta, MORE_CSV, "--mode", "overwrite")
    assert counts(maintain(cli, delta)) == {"orders": (0, 0, 1)}
    assert delta.rows("orders/backup") == ROWS


def test_a_live_file_stays_though_a_removed_one_had_its_name(cli, delta):
    for id in 1, 2:
        (folder := Path(delta.location(f"orders/part={id}"))).mkdir(parents=True)
        pq.write_table(pa.table({"id": [id]}), folder / "part 0.parquet")
    layout = {"partition_by": Schema([Field("part", "long")]), "partition_strategy": "hive"}
    convert_to_deltalake(delta.location("orders"), configuration={RETENTION: "interval 0 seconds"}, **layout)
    cli.load(delta, "id,part\n3,2\n", "--mode", "overwrite", "--within", "part")
    age(delta.root, 20)
    maintain(cli, delta)
    assert delta.rows("orders") == [(1, 1), (3, 2)]


def test_a_server_compacts_by_itself_unless_the_table_says_not_to(cli, serve, delta):
    cli.load(delta, numbered(0, 1)[0], "--table-option", "weirgate.maintain=false", table="manual")
    cli.load(delta, numbered(0, 1)[0])
    http = Http(serve(delta).address)
    for table in "manual", "orders":
        for number in range(1, 106):
            http.push(table, [order(number)]).ok()

    wait_for(lambda: len(delta.live_files()) < 10, pause=0.2)

    assert delta.rows("orders") == order_rows(range(106)) and len(delta.live_files("manual")) == 106


@on("sqlite", "postgres", "duck", "mariadb")
def test_a_database_forgets_the_keys_that_have_expired(cli, target):
    for key, kept in ("week", "7d"), ("brief", "1s"):
        cli.load(target, CSV, "--key", key, "--keep-keys", kept)
    keys = f"select import_key from {'_weirgate.' * (target.kind == 'postgres')}_weirgate_keys"
    wait_for(lambda: maintain(cli, target) and target.sql(keys) == [("week",)], pause=0.3)
    assert len(target.rows("orders")) == 4


def test_a_database_that_weirgate_has_never_written_gets_no_table(cli, sqlite):
    sqlite.sql("create table orders (id)")
    assert maintain(cli, sqlite) == {"tables": [], "dropped_staging_tables": 0, "notices": []}
    assert sqlite.sql("select name from sqlite_master") == [("orders",)]


def test_clickhouse_drops_the_staging_table_of_a_killed_import(cli, clickhouse):
    def sends_rows(request):
        return request.sql.startswith("INSERT") and "_weirgate_stage_" in request.sql

    cli.load(clickhouse, CSV)
    with Relay(clickhouse.endpoint) as relay:
        interrupt(cli, relay, cli.importing(clickhouse.via(relay.address), MORE_CSV), 1, sends_rows, "killed")
    assert len(clickhouse.staging()) == 1
    assert maintain(cli, clickhouse, "orders")["dropped_staging_tables"] == 1
    assert (clickhouse.staging(), clickhouse.rows("orders")) == ([], ROWS)
