"""Delta Lake in a folder and in MinIO, read back by the deltalake package."""

import itertools
import json
import random
import re
import threading
from contextlib import suppress
from datetime import date
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from support.objects import SECRET
from support.stores import CSV, MORE_CSV, MORE_ROWS, ROWS, Relay, interrupt, numbered, on, report, rows_if_any, tuples

pytest_plugins = ["support.stores"]

both_places = on("delta", "delta_s3")


def actions(delta, version, kind):
    with delta.system.open_input_stream(f"{delta.root}/orders/_delta_log/{version:020}.json") as file:
        return [line[kind] for line in map(json.loads, file.read().splitlines()) if kind in line]


def data_files(delta):
    return [path for path in delta.files() if path.startswith("orders/") and "/_delta_log/" not in path]


@pytest.fixture
def relay(delta_s3):
    with Relay(delta_s3.endpoint) as relay:
        yield relay


@both_places
def test_one_commit_holds_the_schema_change_the_files_and_the_receipt(cli, target):
    cli.load(target, CSV)
    job = cli.load(target, "id,qty\n3,7\n", "--key", "k")["job"]
    assert target.table().version() == 1
    assert "qty" in actions(target, 1, "metaData")[0]["schemaString"]
    assert actions(target, 1, "add") and actions(target, 1, "txn")
    assert job in str(list(target.table().history(1)))


def test_an_overwrite_keeps_the_earlier_version_readable(cli, delta):
    cli.load(delta, CSV)
    cli.load(delta, MORE_CSV, "--mode", "overwrite")
    assert (tuples(delta.table(version=0).to_pyarrow_table(engine="datafusion")), delta.rows("orders")) == (
        ROWS,
        MORE_ROWS,
    )


def test_files_carry_statistics_that_never_hide_a_row(cli, delta):
    values = {
        "id": [-(2**63), 2**63 - 1, None],
        "item": ["a" * 100, "z" * 100 + "🦆", None],
        "price": [Decimal("-0.01"), Decimal("12345678901234567890.01"), None],
        "day": [date(1, 1, 1), date(9999, 12, 31), None],
        "at": pa.array([-1, 1_700_000_000_000_999, None], pa.timestamp("us", "UTC")),
    }
    cli.load(delta, table := pa.table(values))
    [stats] = [json.loads(add["stats"]) for add in actions(delta, 0, "add")]
    assert (stats["numRecords"], stats["nullCount"]["item"]) == (3, 1)
    assert (stats["minValues"]["id"], stats["maxValues"]["id"]) == (-(2**63), 2**63 - 1)
    for name in values:
        for value in table[name].to_pylist()[:2]:
            found = delta.table().to_pyarrow_dataset().to_table(filter=pc.field(name) == value)
            assert found.num_rows == 1, (name, value)


def test_small_batches_do_not_make_small_files(cli, delta):
    text, rows = numbered(0, 5000)
    cli.load(delta, text, "--batch-rows", 50, "--threads", 2)
    assert len(data_files(delta)) <= 2 and delta.rows("orders") == rows


@both_places
def test_partition_values_come_back_exactly(cli, target):
    places = ["a/b", "a=b", "50%", "%2F", "blå 🦆", "..", "a b+c", "x:y?#", "null", None]
    cli.load(target, pa.table({"id": range(10), "place": places}), "--partition-by", "place")
    assert target.table().metadata().partition_columns == ["place"]
    assert target.rows("orders") == list(enumerate(places))
    assert [path.count("/") for path in data_files(target)] == [2] * 10
    cli.ok("export", "--store", target.url, "--table", "orders", "--to", "out.parquet")
    assert sorted(tuples(pq.read_table(cli.folder / "out.parquet"))) == list(enumerate(places))


def test_each_allowed_type_partitions_and_later_imports_follow(cli, delta):
    columns = {"n": [-1, None], "flag": [True, None], "day": [date(2024, 2, 29), None], "sum": [Decimal("1.50"), None]}
    table = pa.table({"id": [1, 2]} | columns)
    cli.load(delta, table, *(word for name in columns for word in ("--partition-by", name)))
    cli.load(delta, table)
    assert delta.table().metadata().partition_columns == list(columns)
    assert delta.rows("orders") == sorted(tuples(table) * 2, key=lambda row: row[0])


@pytest.mark.parametrize("values", [[1.5], [""], [b"x"]], ids=["float", "empty string", "binary"])
def test_a_partition_value_that_would_not_come_back_is_refused(cli, delta, values):
    assert "part" in cli.refuse(delta, pa.table({"id": [1], "part": values}), "--partition-by", "part")
    assert data_files(delta) == delta.tables() == []


def test_a_table_is_not_silently_partitioned_otherwise(cli, delta):
    assert "colour" in cli.refuse(delta, CSV, "--partition-by", "colour")
    cli.load(delta, CSV, "--partition-by", "item")
    assert "partition" in cli.refuse(delta, MORE_CSV, "--partition-by", "id")
    assert delta.rows("orders") == ROWS


def test_order_by_sorts_the_rows_across_batches(cli, delta):
    ids = random.Random(1).sample(range(5000), 5000)
    cli.load(delta, "id\n" + "".join(f"{id}\n" for id in ids), "--order-by", "id", "--batch-rows", 300)
    files = sorted(pq.read_table(f"{delta.root}/{path}")["id"].to_pylist() for path in data_files(delta))
    assert list(itertools.chain(*files)) == list(range(5000))


@both_places
def test_a_failed_import_leaves_no_files(cli, target):
    cli.load(target, "id,item,part\n1,nail,0\n", "--partition-by", "part")
    before = target.files()
    text = "id,item,part\n" + "".join(f"{n},{n:0500},{n % 3}\n" for n in range(6000)) + "x,bad,0\n"
    for table in ("orders", "fresh"):
        assert ":6002" in cli.refuse(target, text, "--sample-rows", 10, "--memory", "1MiB", table=table)
    assert [path for path in target.files() if path not in [*before, "_weirgate/probe"]] == []
    assert target.rows("orders") == [(1, "nail", 0)]


def test_a_timestamp_with_no_zone_upgrades_the_protocol_with_a_notice(cli, delta):
    cli.load(delta, CSV)
    assert delta.table().protocol().min_reader_version == 1
    notices = cli.load(delta, "id,at\n3,2024-03-01 12:00:00\n")["notices"]
    assert "timestampNtz" in delta.table().protocol().reader_features
    assert "timestampntz" in " ".join(notices).lower().replace("_", "")
    assert str(delta.rows("orders")[2][2]) == "2024-03-01 12:00:00"


def test_a_column_name_that_delta_forbids_is_renamed_with_a_notice(cli, delta):
    done = cli.load(delta, "id,net weight (kg)\n1,2\n")
    assert "net weight (kg)" in " ".join(done["notices"])
    assert delta.columns("orders") == ["id", "net_weight__kg_"]


def test_odd_names_that_delta_allows_are_kept(cli, delta):
    names = ["a.b", 'q"uote', "back`tick", "it's", "🦆"]
    for _ in range(2):
        cli.load(delta, pa.table([["🦆"]] * 5, names), table="blå_🦆")
    assert (delta.columns("blå_🦆"), delta.rows("blå_🦆")) == (names, [("🦆",) * 5] * 2)


@pytest.mark.parametrize("name", ["../outside", "{folder}/outside", "..", "%2E%2E%2Foutside"])
def test_no_table_name_leads_out_of_the_folder(cli, delta, name):
    assert "table" in cli.refuse(delta, CSV, table=name.format(folder=cli.folder))
    assert [path.name for path in cli.folder.iterdir() if path.suffix != ".csv"] in ([], ["lake"])


NARROW = pa.schema(
    [pa.field("id", pa.int32(), False), ("tiny", pa.int8()), ("real", pa.float32()), ("price", pa.decimal128(4, 2))]
)


def test_a_value_that_anothers_table_would_change_is_a_bad_row(cli, delta):
    delta.write("orders", NARROW.empty_table())
    text = "id,tiny,real,price\n1,127,0.5,99.99\n2,300,,\n3,,1e300,\n4,,,1.005\n5,,,100\n,1,,\n3000000000,,,\n"
    done = cli.load(delta, text, "--on-error", "skip")
    assert [row["column"] for row in done["bad_rows"]] == ["tiny", "real", "price", "price", "id", "id"]
    assert delta.rows("orders") == [(1, 127, 0.5, Decimal("99.99"))]
    assert pa.schema(delta.table().schema().to_arrow()) == NARROW


def test_anothers_table_keeps_its_partitions_and_settings_and_gains_a_column_only_on_request(cli, delta):
    settings = {"delta.logRetentionDuration": "interval 99 days"}
    delta.write("orders", pa.table({"id": [1], "item": ["nail"]}), partition_by=["item"], configuration=settings)
    identity = delta.table().metadata().id
    assert "qty" in cli.refuse(delta, "id,item,qty\n2,bolt,7\n")
    cli.load(delta, "id,item,qty\n2,bolt,7\n", "--schema-changes", "add")
    metadata = delta.table().metadata()
    assert (metadata.id, metadata.partition_columns) == (identity, ["item"])
    assert settings.items() <= metadata.configuration.items()
    assert delta.rows("orders") == [(1, "nail", None), (2, "bolt", 7)]


def test_a_table_with_a_constraint_is_refused(cli, delta):
    delta.write("orders", pa.table({"id": [5], "item": ["pin"]}))
    delta.table().alter.add_constraint({"large": "id > 4"})
    assert re.search("(?i)constraint|writer", cli.refuse(delta, CSV))
    assert delta.rows("orders") == [(5, "pin")]


def test_a_table_with_an_invariant_is_refused(cli, delta):
    invariant = {"delta.invariants": json.dumps({"expression": {"expression": "id > 4"}})}
    delta.write("orders", pa.table({"id": [5]}, pa.schema([pa.field("id", pa.int64(), metadata=invariant)])))
    assert "invariant" in cli.refuse(delta, "id\n1\n").lower()
    assert delta.rows("orders") == [(5,)]


@both_places
def test_a_key_that_expires_outlasts_anothers_checkpoint_and_vacuum(cli, target):
    cli.load(target, CSV, "--key", "k", "--keep-keys", "7d")
    cli.load(target, MORE_CSV, "--key", "other", "--keep-keys", "7d")
    target.table().optimize.compact()
    target.table().create_checkpoint()
    target.table().vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert cli.load(target, CSV, "--key", "k", "--keep-keys", "7d")["status"] == "already_committed"
    assert target.rows("orders") == ROWS + MORE_ROWS
    assert "delta.setTransactionRetentionDuration" not in target.table().metadata().configuration


def test_an_append_only_table_is_not_overwritten(cli, delta):
    delta.write("orders", pa.table({"id": [5], "item": ["pin"]}), configuration={"delta.appendOnly": "true"})
    cli.load(delta, CSV)
    assert "append" in cli.refuse(delta, MORE_CSV, "--mode", "overwrite").lower()
    assert delta.rows("orders") == [*ROWS, (5, "pin")]


def test_a_key_and_the_rows_outlast_anothers_delete_compaction_and_checkpoint(cli, delta):
    cli.load(delta, CSV, "--key", "k")
    cli.load(delta, MORE_CSV)
    delta.table().delete("id = 2")
    delta.table().optimize.compact()
    delta.table().create_checkpoint()
    delta.table().vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert cli.load(delta, CSV, "--key", "k")["status"] == "already_committed"
    cli.ok("export", "--store", delta.url, "--table", "orders", "--to", "out.parquet")
    assert sorted(tuples(pq.read_table(cli.folder / "out.parquet"))) == [(1, "nail"), (3, "nut")]


def commits(request):
    return request.method == "PUT" and bool(re.search(r"/orders/_delta_log/\d+\.json", request.path))


def race(cli, relay, *imports):
    """Holds each writer's first commit until all have sent theirs, so that they aim at the same version."""
    barrier, arrivals = threading.Barrier(len(imports)), itertools.count()

    def hold(request, forward):
        if commits(request) and next(arrivals) < len(imports):
            with suppress(threading.BrokenBarrierError):
                barrier.wait(30)
        return forward()

    relay.handle = hold
    reports = [report(process) for process in [cli.start(*arguments) for arguments in imports]]
    assert not barrier.broken, reports
    return reports


@pytest.mark.parametrize("exists", [False, True], ids=["new table", "existing table"])
def test_racing_writers_lose_nothing(cli, delta_s3, relay, exists):
    if exists:
        cli.load(delta_s3, numbered(0, 1)[0])
    url = delta_s3.via(relay.address)
    reports = race(cli, relay, cli.importing(url, CSV), cli.importing(url, MORE_CSV))
    assert [(done["status"], done["error"]) for done in reports] == [("committed", None)] * 2
    assert delta_s3.rows("orders") == numbered(0, exists)[1] + ROWS + MORE_ROWS


@pytest.mark.parametrize("exists", [False, True], ids=["new table", "existing table"])
def test_of_racing_writers_with_one_key_one_wins(cli, delta_s3, relay, exists):
    if exists:
        cli.load(delta_s3, MORE_CSV)
    arguments = cli.importing(delta_s3.via(relay.address), CSV, "--key", "k")
    reports = race(cli, relay, arguments, arguments)
    assert sorted(done["status"] for done in reports) == ["already_committed", "committed"], reports
    assert delta_s3.rows("orders") == ROWS + MORE_ROWS * exists
    assert len(data_files(delta_s3)) == len(delta_s3.table().file_uris())


def test_racing_overwrites_leave_the_rows_of_one(cli, delta_s3, relay):
    cli.load(delta_s3, numbered(10, 20)[0])
    url = delta_s3.via(relay.address)
    reports = race(cli, relay, *(cli.importing(url, text, "--mode", "overwrite") for text in (CSV, MORE_CSV)))
    committed = [rows for rows, done in zip((ROWS, MORE_ROWS), reports) if done["status"] == "committed"]
    assert delta_s3.rows("orders") in committed


def test_racing_schema_changes_keep_each_committed_column(cli, delta_s3, relay):
    cli.load(delta_s3, "id\n0\n")
    imports = [cli.importing(delta_s3.via(relay.address), f"id,c{n}\n{n},7\n", "--key", n) for n in (1, 2)]
    race(cli, relay, *imports)
    for arguments in imports:
        cli.ok(*arguments)
    rows = delta_s3.table().to_pyarrow_table(engine="datafusion", columns=["id", "c1", "c2"])
    assert sorted(tuples(rows)) == [(0, None, None), (1, 7, None), (2, None, 7)]


def test_writers_in_one_folder_lose_nothing(cli, delta):
    writers = [cli.start(*cli.importing(delta, numbered(n, n + 10)[0])) for n in range(0, 40, 10)]
    assert [report(writer)["error"] for writer in writers] == [None] * 4
    assert delta.rows("orders") == numbered(0, 40)[1]


@pytest.mark.parametrize("how, mode", [("killed", "create"), ("killed", "overwrite"), ("reply lost", "append")])
def test_a_fault_at_any_write_leaves_the_import_absent_or_whole_and_its_rerun_whole_once(
    cli, delta_s3, relay, how, mode
):
    before = [] if mode == "create" else ROWS
    whole = before * (mode == "append") + MORE_ROWS
    options = "--key", "k", "--mode", mode.replace("create", "append")
    for step in itertools.count(1):
        table = f"step_{step}"
        if before:
            cli.load(delta_s3, CSV, table=table)
        arguments = cli.importing(delta_s3.via(relay.address), MORE_CSV, *options, table=table)
        struck, status = interrupt(cli, relay, arguments, step, lambda request: request.method == "PUT", how)
        assert rows_if_any(delta_s3, table) in ([whole] if status == 0 else [before, whole]), struck
        cli.ok(*arguments)
        assert delta_s3.rows(table) == whole, struck
        if not struck:
            break
    assert step > 2


def test_a_bucket_that_ignores_conditional_writes_is_refused(cli, delta_s3, relay):
    def careless(request, forward):
        status, headers, body = forward()
        return (200, {"etag": '"0"'}, b"") if status == 412 else (status, headers, body)

    relay.handle = careless
    assert re.search("(?i)conditional|if-none-match", cli.refuse(delta_s3.via(relay.address), CSV))
    assert delta_s3.tables() == []


def test_keys_may_come_from_the_aws_variables(cli, delta_s3):
    cli.ok(*cli.importing(f"delta:s3://{delta_s3.root}", CSV), env=delta_s3.bucket.variables())
    assert delta_s3.rows("orders") == ROWS


def test_the_secret_key_is_neither_shown_nor_stored(cli, delta_s3, sqlite):
    shown = cli.output(*cli.importing(delta_s3, CSV))
    shown += cli.output("import", delta_s3.url, "--source-table", "orders", "--store", sqlite.url)
    shown += cli.output("jobs", "list", "--store", sqlite.url)
    shown += cli.output(*cli.importing(delta_s3.via(delta_s3.endpoint, f"{SECRET}-wrong"), CSV), status=1)
    assert SECRET not in shown + str(list(delta_s3.table().history()))


@pytest.mark.parametrize("memory", ["4MiB", "24MiB"])
def test_each_encoding_reads_back_with_true_bounds(cli, delta, memory):
    rows, dice = 70_001, random.Random(1)

    def column(value, ty, nulls=0.0):
        return pa.array([None if dice.random() < nulls else value(n) for n in range(rows)], ty)

    widths = {f"of_{count}": column(lambda n, count=count: n % count, pa.int64()) for count in (1, 2, 3, 257, 32_768)}
    table = pa.table(
        widths
        | {
            "id": column(lambda n: n, pa.int64()),
            "extreme": column(lambda n: dice.choice([-(2**63), 2**63 - 1, n]), pa.int64(), 0.3),
            "day": column(lambda n: n - 35_000, pa.date32(), 0.01),
            "moment": column(lambda n: -n % 999, pa.timestamp("us", "UTC")),
            "share": column(lambda n: -n / 7, pa.float64(), 0.5),
            "late": column(lambda n: None if n < 50_000 else "x", pa.string()),
            "never": column(lambda n: None, pa.int64()),
            "short": column(lambda n: "a" * (n % 40) + "\0" * (n % 3), pa.string(), 0.1),
            "long": column(lambda n: "é" * 31 + chr(0x10FFFF - n % 2) + str(n), pa.string()),
        }
    )

    cli.ok(*cli.importing(delta, table), "--memory", memory)

    (path,) = DeltaTable(cli.folder / delta.url.removeprefix("delta:") / "orders").file_uris()
    file = pq.ParquetFile(path)
    assert file.read().equals(table) and duckdb.read_parquet(path).to_arrow_table().cast(table.schema).equals(table)
    for group in range(file.num_row_groups):
        for at, values in enumerate(file.read_row_group(group).columns):
            stated, found = file.metadata.row_group(group).column(at).statistics, pc.min_max(values).as_py()
            assert (stated.null_count, stated.has_min_max) == (values.null_count, found["min"] is not None)
            if table.column_names[at] == "long":
                assert stated.min <= found["min"] and found["max"] <= stated.max
            elif stated.has_min_max:
                assert (stated.min, stated.max) == (found["min"], found["max"])


@pytest.mark.parametrize("folder", ["a%20b", "50%", "a b#?", "_delta_log"])
def test_a_lake_in_a_folder_of_any_name_is_apart_from_its_neighbours(cli, folder):
    cli.load("delta:a b", MORE_CSV)
    for key in range(3):
        cli.load(f"delta:{folder}", CSV, "--key", key % 2, "--table-option", "delta.checkpointInterval=1")
    done = cli.run("export", "--store", f"delta:{folder}", "--table", "orders", "--to", "-")
    assert sorted(done.stdout.decode().splitlines()[1:]) == ["1,nail", "1,nail", "2,bolt", "2,bolt"]
    assert sorted(tuples(pq.read_table(list((cli.folder / folder).glob("orders/*.parquet"))))) == sorted(ROWS * 2)
    assert list((cli.folder / folder).glob("orders/_delta_log/*1.checkpoint.parquet"))


def test_a_prefix_or_a_file_address_with_a_percent_sign_is_decoded_once(cli, delta_s3):
    for url in delta_s3.url.replace("/lake?", "/lake/a%2520b?"), f"delta:file://{cli.folder}/a%2520b":
        statuses = [cli.load(url, CSV, "--key", "k")["status"] for _ in range(2)]
        assert statuses == ["committed", "already_committed"]
    log = "a%20b/orders/_delta_log/00000000000000000000.json"
    assert log in delta_s3.files() and (cli.folder / log).exists()


def test_anothers_table_with_a_percent_sign_in_its_name_is_listed_and_read(cli, delta):
    delta.write("plain", pa.table({"id": [1]}))
    (cli.folder / "lake/plain").rename(cli.folder / "lake/a%20b")
    assert "a%20b" in cli.output("tables", "--store", delta.url)
    assert cli.run("export", "--store", delta.url, "--table", "a%20b", "--to", "-").stdout == b"id\n1\n"


def test_no_table_is_made_where_it_would_be_taken_for_a_part_of_another(cli, delta):
    cli.load(delta, CSV)
    before = delta.files()
    assert "_delta_log" in cli.refuse(delta, CSV, table="_delta_log")
    assert "itself a Delta table" in cli.refuse(f"{delta.url}/orders", CSV)
    assert delta.files() == before


def test_a_column_is_read_from_a_file_that_spells_it_in_another_case(cli, delta):
    cli.load(delta, CSV)
    [path] = [f"{delta.root}/{path}" for path in data_files(delta)]
    log = cli.folder / "lake/orders/_delta_log/00000000000000000000.json"
    log.write_text(log.read_text().replace('\\"item\\"', '\\"Item\\"'))
    assert pq.read_schema(path).names == ["id", "item"]
    done = cli.run("export", "--store", delta.url, "--table", "orders", "--to", "-")
    assert done.stdout.decode() == CSV.replace("item", "Item")


def test_int96_with_nanoseconds_in_a_source_is_never_cut(cli, delta):
    times = pa.table({"at": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))})
    pq.write_table(times, cli.folder / "hive.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert "--truncate-times" in cli.failure("import", "hive.parquet", "--store", delta.url)
    assert delta.tables() == []


@pytest.mark.parametrize("stalls", ["", ".parquet"], ids=["from the start", "at the rows"])
def test_a_silent_bucket_is_named_and_given_up(cli, delta_s3, relay, stalls):
    def stall(request, forward):
        return ended.wait() and None if stalls in request.path and request.method != "DELETE" else forward()

    ended, relay.handle = threading.Event(), stall
    done = cli.run(*cli.importing(delta_s3.via(relay.address), CSV), env={"WEIRGATE_WAIT_LIMIT": "4s"})
    ended.set()
    assert done.returncode == 1 and re.search(rb"(?s)waiting for an answer from s3:.*gave up", done.stderr)
    assert SECRET.encode() not in done.stderr and delta_s3.tables() == []
