"""What Delta Lake, ClickHouse, DuckDB and ODBC all promise, from the command, a pipeline file and the service."""

import json
import math
import time
import uuid
from datetime import time as clock
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from support.serving import ORDER_ROWS, status
from support.stores import CSV, MORE_CSV, MORE_ROWS, ROWS, in_order, libraries, numbered, on, rows_if_any, tuples, types
from support.typed_table import TYPES, VALUES, assert_came_back_the_same, copy

pytest_plugins = ["support.serving", "support.stores", "support.typed_table"]

MAIN = "delta", "clickhouse", "duck", "mariadb"
main_stores = on(*MAIN)
every_store = on(*MAIN, "delta_s3", "odbc_postgres", "odbc_sqlite", "adbc_postgres")

POINT = bytes.fromhex("0101000000000000000000f03f0000000000000040")


def test_every_type_survives_postgres_to_mariadb_to_duckdb_to_delta(cli, typed, mariadb, duck, delta):
    for source, store in [(typed, mariadb), (mariadb, duck), (duck, delta)]:
        assert types(copy(cli, source, store)) == TYPES, store.kind
    for name, *values in zip(VALUES, *(row[1:] for row in delta.rows("typed"))):
        first, second = VALUES[name][1:]
        parse = {"decimal": Decimal, "time": clock.fromisoformat, "uuid": uuid.UUID}.get(name, lambda value: value)
        if name == "json":
            parse, first, second = json.loads, json.loads(first), json.loads(second)
        assert [parse(values[0]), parse(values[1]), values[2]] == [first, second, None], name
    assert_came_back_the_same(cli, delta, typed)


@on(*MAIN, "odbc_postgres")
def test_every_type_comes_back_as_it_went_in(cli, typed, target):
    copy(cli, typed, target)
    assert types(cli.ok("tables", "typed", "--store", target.url)["tables"][0]) == TYPES
    assert_came_back_the_same(cli, target, typed)


@main_stores
def test_geometry_comes_back_with_its_srid(cli, target):
    cli.load(target, "id,shape\n1,POINT(1 2)\n", "--geometry", "shape", "--srid", 4326)
    assert types(cli.ok("tables", "orders", "--store", target.url)["tables"][0])["shape"] == "geometry(4326)"
    cli.ok("export", "--store", target.url, "--table", "orders", "--to", "out.parquet")
    assert tuples(pq.read_table(cli.folder / "out.parquet")) == [(1, POINT)]


@on("delta", "clickhouse", "duck", "odbc_postgres")
def test_nan_and_infinity_are_kept(cli, target):
    cli.load(target, pa.table({"id": [1, 2, 3], "x": [math.inf, -math.inf, math.nan]}))
    assert [str(x) for _, x in target.rows("orders")] == ["inf", "-inf", "nan"]


@every_store
def test_each_mode_does_what_it_says(cli, target):
    assert "orders" in cli.refuse(target, CSV, "--if-missing", "error")
    cli.load(target, CSV, "--mode", "error")
    cli.load(target, MORE_CSV)
    assert "orders" in cli.refuse(target, CSV, "--mode", "error")
    assert cli.load(target, CSV, "--mode", "ignore")["status"] == "skipped"
    assert "--allow-empty" in cli.refuse(target, "id,item\n", "--mode", "overwrite")
    assert target.rows("orders") == ROWS + MORE_ROWS
    cli.load(target, MORE_CSV, "--mode", "overwrite")
    assert target.rows("orders") == MORE_ROWS
    cli.load(target, "id,item\n", "--mode", "overwrite", "--allow-empty")
    assert (target.tables(), target.rows("orders")) == (["orders"], [])


@on("delta", "clickhouse", "duck", "odbc_postgres")
def test_recreate_replaces_the_columns(cli, target):
    cli.load(target, CSV)
    cli.load(target, "sku,id\ntea,x\n", "--mode", "overwrite", "--recreate")
    assert (target.columns("orders"), target.rows("orders")) == (["sku", "id"], [("tea", "x")])


@every_store
def test_a_key_loads_once_and_its_job_is_on_record(cli, target):
    arguments = cli.importing(target, CSV, "--key", "mars 🦆 'x'\\", "--meta", "ticket=it's 42")
    first = cli.ok(*arguments)
    again = cli.ok(*arguments)
    assert (again["status"], again["job"], again["tables"][0]["rows"]) == ("already_committed", first["job"], 2)
    assert "mars" in cli.refuse(target, MORE_CSV, "--key", "mars 🦆 'x'\\")
    second = cli.load(target, MORE_CSV, "--key", "MARS 🦆 'x'\\")
    assert target.rows("orders") == ROWS + MORE_ROWS

    jobs = cli.ok("jobs", "list", "--store", target.url)["jobs"]
    # A server's other databases may have jobs too.
    jobs = [job for job in jobs if job["job"] in (first["job"], second["job"])]
    assert [job["job"] for job in jobs] == [second["job"], first["job"]]
    assert (jobs[1]["key"], jobs[1]["meta"]) == ("mars 🦆 'x'\\", {"ticket": "it's 42"})
    assert jobs[1]["sources"][0]["content"].startswith("blake3:")
    assert "it's 42" in json.dumps(cli.ok("jobs", "show", first["job"], "--store", target.url))


@main_stores
def test_a_key_stays_used_after_an_overwrite(cli, target):
    cli.load(target, CSV, "--key", "k")
    cli.load(target, MORE_CSV, "--mode", "overwrite")
    assert cli.load(target, CSV, "--key", "k")["status"] == "already_committed"
    assert target.rows("orders") == MORE_ROWS


@main_stores
def test_once_loads_only_the_new_files(cli, target):
    arguments = "import", "orders", "--store", target.url, "--once"
    cli.write("orders/a.csv", CSV)
    cli.ok(*arguments)
    cli.write("orders/b.csv", MORE_CSV)
    assert [cli.ok(*arguments)["status"] for _ in range(2)] == ["committed", "skipped"]
    assert target.rows("orders") == ROWS + MORE_ROWS


@every_store
def test_a_late_bad_row_leaves_the_rows_as_they_were(cli, target):
    cli.load(target, CSV)
    text = numbered(10, 1000)[0] + "x,bad\n"
    for mode in ("append", "overwrite"):
        assert ":992" in cli.refuse(target, text, "--mode", mode, "--batch-rows", 100, "--sample-rows", 10)
    assert target.rows("orders") == ROWS


@main_stores
def test_columns_match_by_name_and_new_ones_are_added(cli, target):
    cli.load(target, CSV)
    cli.load(target, "qty,ITEM,id\n7,nut,3\n")
    cli.load(target, "id\n4\n")
    assert target.columns("orders") == ["id", "item", "qty"]
    assert target.rows("orders") == [(1, "nail", None), (2, "bolt", None), (3, "nut", 7), (4, None, None)]


@main_stores
def test_a_plan_writes_nothing_and_check_sees_a_due_change(cli, target):
    _, *options = cli.importing(target, CSV)
    before = sorted(cli.folder.rglob("*"))
    [table] = cli.ok("plan", *options)["tables"]
    assert (types(table), table["rows"]) == ({"id": "int64", "item": "string"}, 2)
    assert (sorted(cli.folder.rglob("*")), target.tables()) == (before, [])
    assert cli.run("plan", *options, "--check").returncode == 1
    cli.ok("import", *options)
    assert cli.run("plan", *options, "--check").returncode == 0


@on(*MAIN, "delta_s3")
def test_migration_files_are_written_and_applied_once(cli, target):
    folder = "--migrations", "migrations"
    migrate = "migrate", "--store", target.url, *folder
    cli.ok("plan", *cli.importing(target, CSV, *folder)[1:], "--write")
    assert [entry["applied_at"] for entry in cli.ok(*migrate, "--status")["migrations"]] == [None]
    cli.ok(*migrate)
    assert (target.columns("orders"), target.rows("orders")) == (["id", "item"], [])
    assert cli.load(target, "id,qty\n1,2\n", *folder)["tables"][0]["migration"] == 2
    cli.ok(*migrate)
    assert [bool(entry["applied_at"]) for entry in cli.ok(*migrate, "--status")["migrations"]] == [True, True]
    assert target.rows("orders") == [(1, None, 2)]
    path = cli.folder / "migrations/0001_import_orders.toml"
    path.write_text(path.read_text().replace("item", "thing"))
    assert "0001" in cli.failure(*migrate)


@every_store
def test_tables_and_export_read_back_what_was_loaded(cli, target, tmp_path):
    cli.load(target, CSV)
    store = "--store", target.url
    assert [table["name"] for table in cli.ok("tables", *store)["tables"] if "." not in table["name"]] == ["orders"]
    assert types(cli.ok("tables", "orders", *store)["tables"][0]) == {"id": "int64", "item": "string"}
    assert "missing" in cli.error("tables", "missing", *store)
    cli.ok("export", *store, "--table", "orders", "--to", "out.parquet")
    assert in_order(tuples(pq.read_table(tmp_path / "out.parquet"))) == ROWS


@main_stores
def test_an_export_goes_into_the_store_under_another_name(cli, sqlite, target):
    cli.load(sqlite, CSV)
    for _ in range(2):
        cli.ok("export", "--store", sqlite.url, "--table", "orders=copied", "--to", target.url, "--key", "k")
    assert (target.tables(), target.rows("copied")) == (["copied"], ROWS)


@main_stores
def test_a_pipeline_file_loads_into_the_store(cli, target):
    cli.write("orders.csv", CSV)
    entry = {"source": "orders.csv", "where": "id > 1", "key": "k"}
    cli.write("pipeline.yaml", yaml.safe_dump({"stores": {"shop": "${STORE}"}, "imports": {"orders": entry}}))
    for _ in range(2):
        cli.ok("run", "pipeline.yaml", env={"STORE": target.url})
    assert target.rows("orders") == ROWS[1:]


def two_entries(cli, store, second, **options):
    cli.write("a.csv", CSV)
    cli.write("b.csv", second)
    imports = {name: {"source": f"{name}.csv", "type": {"id": "int64"}} | options for name in "ab"}
    return "run", cli.write("pipeline.yaml", yaml.safe_dump({"stores": {"shop": store.url}, "imports": imports}))


@on("duck", "mariadb", "odbc_postgres", "odbc_sqlite", "adbc_postgres")
def test_several_tables_commit_together(cli, target):
    assert "b.csv:2" in cli.error(*two_entries(cli, target, "id,item\nx,nut\n"))
    assert rows_if_any(target, "a") == []
    cli.ok(*two_entries(cli, target, MORE_CSV))
    assert (target.rows("a"), target.rows("b")) == (ROWS, MORE_ROWS)


@on("delta", "clickhouse")
def test_several_tables_need_commit_each_table(cli, target):
    assert "commit-each-table" in cli.failure(*two_entries(cli, target, MORE_CSV)).replace("_", "-")
    assert target.tables() == []
    cli.ok(*two_entries(cli, target, MORE_CSV, commit_each_table=True))
    assert (target.rows("a"), target.rows("b")) == (ROWS, MORE_ROWS)


@on("delta", "clickhouse")
def test_what_the_store_cannot_promise_is_refused_at_planning(cli, target):
    cli.load(target, CSV)
    cli.write("schema.yaml", "columns: {id: {references: orders.id}}")
    refusals = [
        ("--on", "orders", ["--on", "id"]),
        ("reference", "fresh", ["--schema", "schema.yaml"]),
    ]
    if target.kind == "clickhouse":
        refusals += [
            ("upsert", "orders", ["--mode", "upsert", "--on", "id"]),
            ("last", "fresh", ["--on", "id", "--on-duplicate", "last"]),
        ]
    for word, table, options in refusals:
        _, *arguments = cli.importing(target, CSV, *options, table=table)
        assert word in cli.failure("plan", *arguments) and word in cli.failure("import", *arguments)
    assert (target.tables(), target.rows("orders")) == (["orders"], ROWS)


@on("clickhouse")
def test_a_value_that_needs_a_wider_column_is_a_bad_row(cli, target):
    cli.load(target, CSV)
    assert "1.5" in cli.refuse(target, "id,item\n3,nut\n1.5,half\n")
    assert cli.load(target, "id,item\n3,nut\n1.5,half\n", "--on-error", "skip")["tables"][0]["rejected"] == 1
    assert target.rows("orders") == ROWS + MORE_ROWS


@main_stores
def test_the_service_takes_pushes_jobs_and_shared_imports(serve, target, inbox):
    server = serve(target, allow_sources=[inbox], env=libraries())
    pushes = [server.push({"table": "pushed", "key": "k"})["status"] for _ in range(2)]
    assert pushes == ["committed", "already_committed"]
    assert in_order(tuples(server.read(["pushed"]))) == ORDER_ROWS
    assert status(server.call("PlanJob", spec={"sources": [str(inbox / "orders.csv")]}).job) == "PLANNED"
    assert status(server.run(inbox / "orders.csv")) == "COMMITTED"
    shared = server.begin("shared")
    server.part(shared)
    assert server.commit(shared, server.part(shared))["status"] == "committed"
    assert [column.type for column in server.call("DescribeTable", table="orders").columns] == ["int64", "string"]
    server.kill()
    assert [target.rows(table) for table in ("pushed", "orders", "shared")] == [ORDER_ROWS, ROWS, ORDER_ROWS]


@on("clickhouse", "duck", "mariadb", "odbc_postgres", "odbc_sqlite")
def test_hostile_names_and_values_are_only_data(cli, target):
    cli.load(target, CSV)
    table = "a\"b`c'; drop table orders; --\\ å"
    names = ["select", 'q"uote', "back`tick", "it's ?", "back\\slash\\", "{fn x} %s", "blå 中"]
    values = ["'); drop table orders; --", "🦆👩‍👩‍👧", "\\N", "\\", "?", "NULL", " padded "]
    for _ in range(2):
        cli.load(target, pa.table([[value] for value in values], names), table=table)
    assert (target.tables(), target.columns(table)) == ([table, "orders"], names)
    assert target.rows(table) == [tuple(values)] * 2
    cli.ok("export", "--store", target.url, "--table", table, "--to", "out.parquet")
    assert tuples(pq.read_table(cli.folder / "out.parquet")) == [tuple(values)] * 2


@main_stores
def test_a_table_may_not_take_a_name_of_weirgates_own(cli, target):
    assert "_weirgate" in cli.refuse(target, CSV, table="_weirgate_receipts")


@on("delta", "duck", "mariadb")
@pytest.mark.parametrize("mode", ["create", "overwrite"])
def test_a_killed_import_is_absent_or_whole_and_its_rerun_whole_once(cli, target, mode):
    text, rows = numbered(10, 4000)
    options = "--key", "k", "--batch-rows", 500, "--mode", mode.replace("create", "append")
    started = time.monotonic()
    cli.load(target, text, *options, table="timed")
    duration, before = time.monotonic() - started, ROWS if mode == "overwrite" else []
    for percent in (40, 70, 90):
        table = f"killed_{percent}"
        if before:
            cli.load(target, CSV, table=table)
        arguments = cli.importing(target, text, *options, table=table)
        with cli.start(*arguments) as process:
            time.sleep(duration * percent / 100)
            process.kill()
        assert rows_if_any(target, table) in (before, rows), percent
        cli.ok(*arguments)
        assert target.rows(table) == rows, percent
