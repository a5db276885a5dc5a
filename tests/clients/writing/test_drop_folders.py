"""A vendor's folder from cron, and taking a mistake back."""

import json
import os
import time

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from support.stores import changes, on

pytest_plugins = ["support.stores"]

deleting_stores = on("postgres", "sqlite", "duck", "mariadb", "delta")
REPLACE = "--once", "--source-column", "file", "--on-changed", "replace"
JOB = "--job-column", "job"


def folder(store, *options):
    return "drop", "--store", store.url, "--table", "orders", *options


def ids(store, table="orders"):
    return sorted(number for (number,) in store.sql(f"select id from {table}"))


def undo(cli, store, report):
    return cli.ok("jobs", "undo", report["job"], "--store", store.url)


def cannot_undo(cli, store, report):
    return cli.failure("jobs", "undo", report["job"], "--store", store.url)


@on("postgres", "sqlite", "duck", "mariadb", "odbc_postgres", "adbc_postgres", "delta")
def test_a_corrected_file_takes_the_place_of_its_rows_alone(cli, target):
    for name, number in ("a.csv", 1), ("A.csv", 2), ("a.csv[1].csv", 3), ("it's $1.csv", 4):
        cli.write(f"drop/{name}", f"id\n{number}\n{number}0\n")
    cli.ok("import", *folder(target, *REPLACE))
    cli.write("drop/a.csv", "id\n5\n")
    cli.write("drop/it's $1.csv", "id\n6\n")
    cli.write("drop/A.csv", "id\n2\n20\n7\n")

    plan, report = (cli.ok(command, *folder(target, *REPLACE)) for command in ("plan", "import"))

    assert changes(plan) == changes(report) == (3, 0, 4, 0)
    assert ids(target) == [2, 3, 5, 6, 7, 20, 30]
    assert cli.ok("import", *folder(target, *REPLACE))["status"] == "skipped"


@on("sqlite", "mariadb", "delta")
def test_a_corrected_file_that_fails_keeps_its_earlier_rows(cli, target):
    cli.write("drop/a.csv", "id\n1\n")
    cli.ok("import", *folder(target, *REPLACE))
    for content, words in ("id,more\nx,1\n", '"x"'), ("id\n", "--allow-empty"):
        cli.write("drop/a.csv", content)
        assert words in cli.failure("import", *folder(target, *REPLACE))
        assert ids(target) == [1]


@deleting_stores
def test_a_corrected_workbook_takes_the_place_of_its_rows(cli, target):
    (cli.folder / "drop").mkdir()
    for number in 1, 2:
        book = openpyxl.Workbook()
        book.active.title = f"Sheet {number}"
        for row in ["id", "name"], [number, "tea"]:
            book.active.append(row)
        book.save(cli.folder / "drop/bök.xlsx")
        cli.ok("import", *folder(target, *REPLACE))
    assert ids(target) == [2]


def test_a_file_whose_rows_cannot_be_found_is_not_replaced(cli, sqlite):
    cli.write("drop/a.csv", "id\n1\n")
    cli.ok("import", *folder(sqlite, *REPLACE))
    cli.write("drop/a.csv", "id\n2\n")
    by_another_path = cli.folder / "drop", *folder(sqlite, *REPLACE)[1:]
    assert "as it was given then" in cli.failure("import", *by_another_path)
    assert "must be stored" in cli.failure("import", *folder(sqlite, *REPLACE, "--select", "id"))
    assert "--source-column" in cli.failure("import", *folder(sqlite, "--once", "--on-changed", "replace"))
    assert ids(sqlite) == [1]


@pytest.mark.parametrize("once", [["--once"], []])
def test_a_young_file_waits_until_it_is_old_enough(cli, sqlite, once):
    def age(name):
        os.utime(cli.folder / name, (time.time() - 7200,) * 2)

    arguments = "import", *folder(sqlite, "--min-age", "1h", *once)
    cli.write("drop/a.csv", "id\n1\n")
    cli.write("drop/half.zip", b"PK\x03\x04")
    assert cli.ok(*arguments)["status"] == "skipped"
    age("drop/a.csv")
    report = cli.ok(*arguments)
    assert ids(sqlite) == [1] and any("half.zip" in notice for notice in report["notices"])
    assert "--min-age" in cli.failure("import", *folder(sqlite, "--min-age", "1h", "--mode", "overwrite"))


def test_a_column_is_read_under_either_name(cli, store):
    cli.write("drop/a.csv", "id,Qty\n1,10\n")
    cli.write("drop/b.csv", "count,id\n20,2\n")
    cli.write("drop/c.jsonl", '{"id": 3, "count": 30}\n{"id": 4, "qty": 40}\n{"id": 5, "qty": null}\n')
    pq.write_table(pa.table({"id": [6], "qty": [60]}), cli.folder / "drop/d.parquet")
    cli.ok("import", *folder(store, "--alias", "qty=count", "--select", "id,count"))
    assert store.rows("orders") == [(1, 10), (2, 20), (3, 30), (4, 40), (5, None), (6, 60)]


def test_an_alias_finds_the_stored_column_and_keeps_a_null_apart_from_an_absent_value(cli, sqlite):
    options = "--alias", "qty=count", "--mode", "upsert", "--on", "id"
    cli.load(sqlite, "id,qty\n1,10\n2,20\n3,30\n", "--on", "id")
    cli.write("drop/a.jsonl", '{"id": 1, "count": 11}\n{"id": 2, "qty": null}\n{"id": 3}\n')
    cli.ok("import", *folder(sqlite, *options))
    assert sqlite.rows("orders") == [(1, 11), (2, None), (3, 30)]
    assert "has both" in cli.refuse(sqlite, "id,qty,count\n1,2,3\n", *options)


@deleting_stores
@pytest.mark.parametrize("mode", [["upsert"], ["upsert", "--on-duplicate", "last"], ["mirror"]], ids=" ".join)
def test_a_row_names_the_job_that_last_changed_it(cli, target, mode):
    options = *JOB, "--on", "id", "--select", "id,n", "--mode", *mode
    first = cli.load(target, "id,n\n1,10\n2,20\n", *options)["job"]
    report = cli.load(target, "id,n\n1,10\n2,21\n3,30\n", *options)
    assert changes(report) == (1, 1, 0, 1)
    assert target.rows("orders") == [(1, 10, first), (2, 21, report["job"]), (3, 30, report["job"])]


@on("clickhouse")
def test_a_store_that_cannot_delete_has_the_job_column_and_no_undo(cli, target):
    report = cli.load(target, "id\n1\n", *JOB)
    assert "cannot delete" in cannot_undo(cli, target, report)
    assert target.rows("orders") == [(1, report["job"])]
    listed = cli.ok("jobs", "list", "--table", "orders", "--store", target.url)["jobs"]
    assert [job["job"] for job in listed] == [report["job"]]


def test_a_job_column_may_be_a_uuid_and_leaves_a_key_the_same(cli, postgres, sqlite):
    postgres.sql("create table orders (id bigint, job uuid not null)")
    cli.load(sqlite, "id\n1\n")
    arguments = "import", sqlite.url, "--source-table", "orders", "--store", postgres.url, *JOB, "--key", "k"
    report = cli.ok(*arguments)
    assert cli.ok(*arguments)["status"] == "already_committed"
    assert postgres.sql("select id, job::text from orders") == [(1, report["job"])]
    assert changes(undo(cli, postgres, report)) == (0, 0, 1, 0)


@deleting_stores
def test_an_undo_removes_a_jobs_rows_and_frees_its_key_and_files(cli, target):
    cli.write("drop/a.csv", "id\n1\n")
    cli.ok("import", *folder(target, "--once", *JOB))
    cli.write("drop/b.csv", "id\n2\n3\n")
    arguments = "import", *folder(target, "--once", *JOB, "--key", "tuesday")
    mistake = cli.ok(*arguments)

    undone = undo(cli, target, mistake)

    assert changes(undone) == (0, 0, 2, 0) and ids(target) == [1]
    assert cli.ok("jobs", "show", undone["job"], "--store", target.url)["meta"] == {"undoes": mistake["job"]}
    assert cli.ok(*arguments)["status"] == "committed" and ids(target) == [1, 2, 3]
    assert changes(undo(cli, target, mistake)) == (0, 0, 0, 0)
    assert cli.ok(*arguments)["status"] == "already_committed" and ids(target) == [1, 2, 3]


@deleting_stores
def test_a_grown_file_is_undone_from_its_end(cli, target):
    arguments = "import", *folder(target, "--once", *JOB)
    cli.write("drop/a.csv", "id\n1\n")
    start = cli.ok(*arguments)
    cli.write("drop/a.csv", "id\n1\n2\n")
    end = cli.ok(*arguments)
    # Delta's log does not say which job that was.
    assert ("undo that job first" if target.kind == "delta" else end["job"]) in cannot_undo(cli, target, start)
    undo(cli, target, end)
    cli.ok(*arguments)
    assert ids(target) == [1, 2]


def test_an_undo_takes_children_and_dead_letters_along(cli, store):
    options = *JOB, "--nested", "tables", "--on-error", "skip", "--dead-letters", "letters"
    for number in 1, 2:
        cli.write("drop/a.jsonl", json.dumps({"id": number, "items": [{"id": number}]}) + "\n{broken\n")
        report = cli.ok("import", *folder(store, *options))
    undo(cli, store, report)
    assert ids(store) == ids(store, "orders_items") == [1] and len(store.rows("letters")) == 1


def test_an_undo_in_delta_finds_rows_that_were_compacted_and_takes_children_along(cli, delta):
    options = *JOB, "--nested", "tables", "--commit-each-table"
    for number in 1, 2:
        cli.write("drop/a.jsonl", json.dumps({"n": number, "items": [{"n": number}]}))
        report = cli.ok("import", *folder(delta, *options))
    cli.ok("maintain", "--store", delta.url)
    undo(cli, delta, report)
    assert delta.sql("select n from orders") == delta.sql("select n from orders_items") == [(1,)]


def test_only_a_marked_append_that_nothing_depends_on_can_be_undone(cli, store):
    marked = cli.load(store, "id\n1\n", *JOB, "--on", "id")
    assert "--job-column" in cannot_undo(cli, store, cli.load(store, "id\n2\n"))
    upsert = cli.load(store, "id\n3\n", *JOB, "--mode", "upsert", "--on", "id")
    assert "no plain append" in cannot_undo(cli, store, upsert)
    store.sql("create table notes (id bigint references orders on delete cascade)")
    assert "notes" in cannot_undo(cli, store, marked)
    assert ids(store) == [1, 2, 3]


@deleting_stores
def test_jobs_are_listed_by_their_table(cli, target):
    tables = "orders", "id", "orders_x", "orders", "ordersyx"
    jobs = [cli.load(target, "id\n1\n", table=table)["job"] for table in tables]

    def listed(table, *options):
        return [job["job"] for job in cli.ok("jobs", "list", "--store", target.url, "--table", table, *options)["jobs"]]

    assert listed("orders") == [jobs[3], jobs[0]] and listed("orders", "--limit", 1) == [jobs[3]]
    assert listed("id") == [jobs[1]] and listed("orders_x") == [jobs[2]]
    if target.kind == "postgres":
        assert listed("public.orders") == listed("orders")


def test_a_pipeline_file_is_planned_and_checked_without_a_write(cli, sqlite):
    cli.write("customers.csv", "id\n1\n")
    cli.write("orders.csv", "id,customer\n7,1\n")
    columns = [{"name": "id"}, {"name": "customer", "references": "customers.id"}]
    entries = {
        "customers": {"source": "customers.csv", "mode": "upsert", "on": "id"},
        "orders": {"source": "orders.csv", "mode": "mirror", "on": "id", "schema": {"columns": columns}},
        "latest": {"query": "select max(id) as id from orders"},
    }
    cli.write("p.yaml", yaml.safe_dump({"stores": {"default": sqlite.url}, "imports": entries}))

    plan = cli.ok("run", "p.yaml", "--plan")
    assert plan["status"] == "planned" and [table["name"] for table in plan["tables"]] == ["customers", "orders"]
    assert plan["tables"][1]["sample"] == [["7", "1"]] and any("latest" in notice for notice in plan["notices"])
    assert "a schema change" in cli.error("run", "p.yaml", "--check")
    assert not sqlite.path.exists()

    cli.ok("run", "p.yaml")
    cli.write("orders.csv", "id,customer\n8,1\n")
    plan = cli.ok("run", "p.yaml", "--check")
    assert (changes(plan, 0), changes(plan, 1)) == ((0, 0, 0, 1), (1, 0, 1, 0))
    cli.write("orders.csv", "id,customer\nx,1\n8,1\n")
    assert "a bad row" in cli.error("run", "p.yaml", "--check")
    assert sqlite.rows("orders") == [(7, 1)]
