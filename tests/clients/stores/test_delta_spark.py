"""Delta tables that weirgate and Spark both use."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT, environment, service
from support.stores import CSV, MORE_CSV, MORE_ROWS, ROWS, in_order, tuples

pytest_plugins = ["support.stores"]
pytestmark = pytest.mark.xdist_group("spark")

TIMED = "id,at\n1,2024-01-01 10:00:00\n"


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    home, folder = service("SPARK"), tmp_path_factory.mktemp("spark")
    variables = {"PYTHONPATH": f"{home}/python", "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    command = [sys.executable, ROOT / "tests/support/spark_sql.py", f"{home}/delta"]
    options = {"cwd": folder, "env": environment(LC_ALL="C.UTF-8", **variables), "text": True}
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, **options) as process,
    ):
        yield process


@pytest.fixture
def spark(session, delta):
    """Runs a statement, in which `{orders}` stands for the test's table, and gives its rows."""

    def run(statement):
        statement = statement.replace("{orders}", f"delta.`{delta.location('orders')}`")
        print(json.dumps(statement), file=session.stdin, flush=True)
        # VACUUM prints a line of its own.
        answer = json.loads(next(line for line in session.stdout if line.startswith("{")))
        assert "error" not in answer, answer["error"]
        return in_order(answer["rows"])

    return run


def exported(cli, delta):
    cli.ok("export", "--store", delta.url, "--table", "orders", "--to", "out.parquet")
    return in_order(tuples(pq.read_table(cli.folder / "out.parquet")))


def as_the_first_release_wrote_it(delta):
    """That release listed no `invariants`, and gave no `txn` a time."""
    for path in Path(delta.location("orders")).glob("_delta_log/*.json"):
        actions = [json.loads(line) for line in path.read_text().splitlines()]
        for action in actions:
            action.get("txn", {}).pop("lastUpdated", None)
            if "writerFeatures" in action.get("protocol", {}):
                action["protocol"]["writerFeatures"] = ["appendOnly", "timestampNtz"]
        kept = [action for action in actions if action.get("txn", {}).get("appId") != "weirgate-lasting"]
        path.write_text("".join(f"{json.dumps(action)}\n" for action in kept))


def test_spark_writes_to_a_table_with_a_timestamp_beside_a_required_column(cli, delta, spark):
    cli.load(delta, TIMED, "--on", "id")
    spark("insert into {orders} values (2, timestamp_ntz '2024-02-02 00:00:00')")
    cli.load(delta, "id,at\n3,2024-03-03 00:00:00.000001\n")
    found = spark("select id, string(at) from {orders} where at > timestamp_ntz '2024-03-03 00:00:00' or id < 3")
    assert found == [(1, "2024-01-01 10:00:00"), (2, "2024-02-02 00:00:00"), (3, "2024-03-03 00:00:00.000001")]


def test_the_next_commit_lets_spark_into_a_table_that_lacked_invariants(cli, delta, spark):
    cli.load(delta, TIMED, "--on", "id")
    as_the_first_release_wrote_it(delta)
    cli.load(delta, "id\n2\n")
    assert spark("select id from {orders}") == [(1,), (2,)]


def test_a_table_with_sparks_newer_features_is_appended_to_and_overwritten(cli, delta, spark):
    features = "enableDeletionVectors", "enableChangeDataFeed", "enableInCommitTimestamps", "enableTypeWidening"
    properties = ", ".join(f"delta.{feature} = true" for feature in features)
    spark(
        "create table {orders} using delta cluster by (id) "
        f"tblproperties ({properties}, delta.checkpointPolicy = 'v2', delta.checkpointInterval = 2) "
        "as select id, timestamp_ntz '2024-01-01 00:00:00' as at from range(7, 9)"
    )
    cli.load(delta, TIMED)
    assert [id for id, _ in exported(cli, delta)] == [1, 7, 8]
    spark("delete from {orders} where id = 7")
    cli.load(delta, "id\n2\n")
    cli.load(delta, "id\n3\n", "--mode", "overwrite")
    assert spark("select id from {orders}") == [(3,)]
    changes = spark(f"select id, _change_type from table_changes_by_path('{delta.location('orders')}', 4)")
    assert changes == [(1, "delete"), (2, "delete"), (3, "insert"), (8, "delete")]


def test_an_overwrite_removes_sparks_partitions_however_their_paths_are_spelt(cli, delta, spark):
    places = ["Zürich", "a b", "50%", "a/b", "x:y?#", "a+b[c]", "🦆"]
    values = ", ".join(f"({id}, '{place}')" for id, place in enumerate(places))
    spark(f"create table {{orders}} using delta partitioned by (item) as select * from values {values} as t(id, item)")
    assert exported(cli, delta) == list(enumerate(places))
    cli.load(delta, "id,item\n9,Zürich\n", "--mode", "overwrite")
    assert spark("select * from {orders}") == exported(cli, delta) == [(9, "Zürich")]


def test_keys_outlast_the_retention_of_transactions(cli, delta, spark):
    cli.load(delta, CSV, "--key", "old")
    as_the_first_release_wrote_it(delta)
    properties = "delta.setTransactionRetentionDuration = 'interval 1 millisecond', delta.checkpointInterval = 1"
    spark(f"alter table {{orders}} set tblproperties ({properties})")
    assert cli.load(delta, CSV, "--key", "old")["status"] == "already_committed"
    cli.load(delta, MORE_CSV, "--key", "new")
    spark("alter table {orders} set tblproperties (checkpointed = 'by Spark')")
    for text, key in (CSV, "old"), (MORE_CSV, "new"):
        assert cli.load(delta, text, "--key", key)["status"] == "already_committed"
    assert exported(cli, delta) == ROWS + MORE_ROWS


def test_a_key_that_expires_outlasts_sparks_checkpoint_and_vacuum(cli, delta, spark):
    cli.load(delta, CSV, "--key", "k", "--keep-keys", "7d")
    properties = (
        "delta.setTransactionRetentionDuration = 'interval 1 millisecond', delta.checkpointInterval = 1, "
        "delta.deletedFileRetentionDuration = 'interval 0 seconds'"
    )
    spark(f"alter table {{orders}} set tblproperties ({properties})")
    spark("vacuum {orders}")
    assert cli.load(delta, CSV, "--key", "k", "--keep-keys", "7d")["status"] == "already_committed"
    assert sorted(spark("select * from {orders}")) == ROWS


def test_varchar_and_char_keep_their_lengths(cli, delta, spark):
    spark("create table {orders} (id long, short varchar(3), fixed char(3)) using delta")
    done = cli.load(delta, "id,short,fixed\n1,äöü,ä\n2,abcdef,\n3,,abcd\n4,,\n", "--on-error", "skip")
    assert [row["column"] for row in done["bad_rows"]] == ["short", "fixed"]
    assert spark("select * from {orders} where fixed = 'ä'") == [(1, "äöü", "ä  ")]
    assert exported(cli, delta) == [(1, "äöü", "ä  "), (4, None, None)]


def test_int96_keeps_its_first_and_last_year_in_a_table_and_in_its_file(cli, delta, spark, sqlite):
    times = ["0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"]
    values = ", ".join(f"(timestamp '{time}')" for time in times)
    spark(f"create table {{orders}} using delta as select at, array(at) as list from values {values} as t(at)")
    [file] = Path(delta.location("orders")).glob("*.parquet")
    assert pq.ParquetFile(file).schema.column(1).physical_type == "INT96"
    cli.ok("import", delta.url, "--source-table", "orders", "--store", sqlite.url)
    cli.ok("import", file, "--table", "plain", "--store", sqlite.url)
    for table in ("orders", "plain"):
        found = sqlite.sql(f"select at, json_extract(list, '$[0]') from {table} order by 1")
        assert [[text.replace("T", " ").removesuffix("Z") for text in row] for row in found] == [[t, t] for t in times]


def test_dates_in_sparks_legacy_calendar_are_never_read_as_other_days(cli, delta, spark, sqlite):
    spark("set spark.sql.parquet.datetimeRebaseModeInWrite = LEGACY")
    spark("create table {orders} using delta as select date '1000-01-01' as day")
    spark("reset spark.sql.parquet.datetimeRebaseModeInWrite")
    [file] = Path(delta.location("orders")).glob("*.parquet")
    assert "calendar" in cli.failure("export", "--store", delta.url, "--table", "orders", "--to", "out.csv")
    assert "calendar" in cli.failure("import", file, "--store", sqlite.url)


def test_a_variant_is_not_read_as_its_bytes(cli, delta, spark):
    spark("create table {orders} using delta as select 1 as id, parse_json('[1]') as extra")
    cli.load(delta, pa.table({"id": [2]}))
    assert spark("select id, to_json(extra) from {orders}") == [(1, "[1]"), (2, None)]
    assert "variant" in cli.failure("export", "--store", delta.url, "--table", "orders", "--to", "out.csv")


def test_spark_reads_what_was_upserted_widened_and_compacted(cli, delta, spark):
    def rows(ids, qty):
        parts = [{"tags": ["a", None], "stock": [("k", id)]} for id in ids]
        ty = pa.struct({"tags": pa.list_(pa.string()), "stock": pa.map_(pa.string(), pa.int64())})
        return pa.table({"id": ids, "shop": ["a b"] * len(ids), "qty": qty, "extra": pa.array(parts, ty)})

    cli.load(delta, "id,shop,qty\n1,a b,1\n2,a b,2\n3,,3\n", "--partition-by", "shop")
    cli.load(delta, rows([2, 4], [2.5, 4.0]), "--mode", "upsert", "--on", "id")
    assert cli.ok("maintain", "--store", delta.url)["tables"][0]["compacted_files"] == 2

    found = spark("select id, shop, qty, extra.tags, extra.stock['k'] from {orders} where qty > 1")
    assert found == [(2, "a b", 2.5, ["a", None], 2), (3, None, 3, None, None), (4, "a b", 4, ["a", None], 4)]


def test_sparks_rows_keep_their_values_through_an_upsert(cli, delta, spark):
    values = "'Zürich 50%' as shop, 5y as tiny, 0.1f as real, timestamp '0001-01-01 00:00:00' as at, 1.5bd as price"
    nested = "array(named_struct('at', timestamp '2024-01-01 00:00:00', 'n', 1s)) as list, map(1, 'a') as map"
    spark(
        f"create table {{orders}} using delta partitioned by (shop) as select int(id), {values}, {nested} from range(2)"
    )
    query = "select id, tiny, to_json(struct(shop, real, at, price, list, map)) from {orders}"
    [(_, _, text), second] = spark(query)
    cli.load(delta, "id,tiny\n0,6\n", "--mode", "upsert", "--on", "id")
    assert spark(query) == [(0, 6, text), second]


def test_rows_that_a_deletion_vector_hides_never_come_back(cli, delta, spark):
    properties = "delta.enableDeletionVectors = true, delta.deletedFileRetentionDuration = 'interval 0 seconds'"
    spark(f"create table {{orders}} using delta tblproperties ({properties}) as select id, 0 as n from range(3)")
    spark("delete from {orders} where id = 1")
    assert "deletion vector" in cli.refuse(delta, "id,n\n2,1\n", "--mode", "upsert", "--on", "id")
    for id in 7, 8:
        cli.load(delta, f"id,n\n{id},1\n", "--mode", "upsert", "--on", "id")
    assert cli.ok("maintain", "--store", delta.url)["tables"][0]["compacted_files"] == 2
    assert spark("select * from {orders}") == [(0, 0), (2, 0), (7, 1), (8, 1)]
