"""Keeping a table current: what mirror, history and overwrite --within refuse, spare and leave unwritten."""

import gzip
import json
import time
from datetime import UTC, datetime

import pyarrow as pa
import pytest
import yaml
from support.stores import changes, instant, on

pytest_plugins = ["support.serving", "support.stores"]

sql_stores = on("postgres", "sqlite", "duck", "mariadb")
with_delta = on("postgres", "sqlite", "duck", "mariadb", "delta")
main_stores = on("postgres", "sqlite", "delta")
MIRROR = "--mode", "mirror", "--on", "id"
UPSERT = "--mode", "upsert", "--on", "id"
HISTORY = "--mode", "history", "--on", "id"
WITHIN = "--mode", "overwrite", "--within", "n"
SKIP = "--on-error", "skip"
FOUR = "id,n\n1,10\n2,20\n3,30\n4,40\n"
FOUR_ROWS = [(1, 10), (2, 20), (3, 30), (4, 40)]


def planned_and_done(cli, *arguments, **options):
    """The report of an import whose plan gave the same counts."""
    _, *rest = cli.importing(*arguments, **options)
    plan, report = cli.ok("plan", *rest), cli.ok("import", *rest)
    assert changes(plan) == changes(report), plan["notices"]
    return report


def records(cli, store, lines, *options):
    cli.write("in.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    arguments = "in.jsonl", "--store", store.url, "--table", "orders", *options
    plan, report = cli.ok("plan", *arguments), cli.ok("import", *arguments)
    for table in range(len(report["tables"])):
        assert changes(plan, table) == changes(report, table), plan["notices"]
    return report


@pytest.mark.parametrize("options", [MIRROR, UPSERT, (*UPSERT, "--on-duplicate", "last"), (*WITHIN, "--on", "id")])
def test_an_equal_row_is_not_written(cli, postgres, options):
    cli.load(postgres, "id,n,note\n1,1,\n2,1,a\n", "--on", "id")
    [equal, changed] = postgres.sql("select xmin::text from orders order by id")

    report = cli.load(postgres, "id,n,note\n1,1,\n2,1,\n", *options)

    assert changes(report) == (0, 1, 0, 1)
    [still, other] = postgres.sql("select xmin::text from orders order by id")
    assert still == equal and other != changed


@with_delta
def test_a_mirror_spares_the_row_of_a_bad_record_and_deletes_the_others(cli, target):
    cli.load(target, FOUR, *MIRROR)
    report = planned_and_done(cli, target, "id,n\n1,11\n2,oops\n", *MIRROR, *SKIP)
    assert changes(report) == (0, 1, 2, 0)
    assert target.rows("orders") == [(1, 11), (2, 20)]


@with_delta
@pytest.mark.parametrize("bad", ["two,20\n", ",20\n", "2,20,extra\n", "2", "2,-"], ids=repr)
def test_a_mirror_deletes_nothing_after_a_bad_row_with_no_sure_key_or_at_a_cut(cli, target, bad):
    cli.load(target, FOUR, *MIRROR)
    report = planned_and_done(cli, target, f"id,n\n1,11\n5,50\n{bad}", *MIRROR, *SKIP, "--skip-footer", 0)
    assert any("no row of table orders counts as missing" in notice for notice in report["notices"])
    assert target.rows("orders") == [(1, 11), *FOUR_ROWS[1:], (5, 50)]


@main_stores
def test_history_keeps_the_version_of_a_bad_record_open(cli, target):
    cli.load(target, FOUR, *HISTORY)
    cli.load(target, "id,n\n2,oops\n1,10\n", *HISTORY, *SKIP)
    assert target.sql("select id from orders where valid_to is null order by 1") == [(1,), (2,)]


@pytest.mark.parametrize("options", [MIRROR, HISTORY])
@main_stores
def test_a_file_that_is_cut_off_removes_nothing(cli, target, options):
    cli.load(target, FOUR, *options)
    before = target.rows("orders")
    cli.write("cut.csv.gz", gzip.compress(FOUR.encode())[:-12])
    cli.write("cut.json", '[{"id": 1, "n": 10}, {"id": 2, "n"')
    cli.write("cut.jsonl", '{"id": 1, "n": 10}\n{"id": 2, "n"')
    for name in "cut.csv.gz", "cut.json", "cut.jsonl":
        cli.run("import", name, "--store", target.url, "--table", "orders", *options, *SKIP)
        assert target.rows("orders") == before, name


@pytest.mark.parametrize("options", [MIRROR, HISTORY, WITHIN])
def test_a_bare_pipe_may_not_remove_rows(cli, sqlite, options):
    cli.load(sqlite, FOUR, *options)
    arguments = "import", "-", "--store", sqlite.url, "--table", "orders", *options
    assert "--commit on_close" in cli.failure(*arguments, stdin=b"id,n\n1,10\n")
    assert len(sqlite.rows("orders")) == 4
    cli.ok(*arguments, "--commit", "on_close", stdin=b"id,n\n1,10\n")


@with_delta
@pytest.mark.parametrize(("name", "content"), [("header.csv", "id,n\n"), ("none.json", "[]")])
def test_an_empty_source_removes_rows_only_if_that_is_allowed(cli, target, name, content):
    source = cli.write(name, content), "--store", target.url, "--table"
    for table, options in ("mirrored", MIRROR), ("versions", HISTORY):
        cli.load(target, FOUR, *options, table=table)
        assert "--allow-empty" in cli.failure("import", *source, table, *options)
        assert changes(cli.ok("plan", *source, table, *options, "--allow-empty")) == (0, 0, 4, 0)
        assert changes(cli.ok("import", *source, table, *options, "--allow-empty")) == (0, 0, 4, 0)
    assert target.rows("mirrored") == []
    assert target.sql("select count(*), count(valid_to) from versions") == [(4, 4)]

    cli.load(target, FOUR)
    cli.ok("import", *source, "orders", *WITHIN)
    assert target.rows("orders") == FOUR_ROWS


@on("postgres", "sqlite", "mariadb")
@pytest.mark.parametrize("options", [MIRROR, WITHIN])
def test_deletes_that_would_cascade_are_refused(cli, target, options):
    cli.load(target, FOUR, "--on", "id")
    target.sql("create table lines_ (o bigint, foreign key (o) references orders (id) on delete cascade)")
    target.sql("insert into lines_ values (2)")
    assert "lines_" in cli.refuse(target, "id,n\n1,20\n", *options)
    assert target.rows("lines_") == [(2,)] and target.rows("orders") == FOUR_ROWS


def test_a_delete_may_not_cascade_to_rows_of_the_source(cli, store):
    store.sql("create table orders (id bigint primary key, n bigint references orders on delete cascade)")
    cli.load(store, "id,n\n1,\n2,1\n3,\n", *MIRROR)
    assert "point at them" in cli.refuse(store, "id,n\n2,1\n3,\n", *MIRROR)
    cli.load(store, "id,n\n2,3\n3,\n", *MIRROR)
    assert store.rows("orders") == [(2, 3), (3, None)]


@sql_stores
def test_a_new_row_may_take_a_unique_value_of_a_deleted_one(cli, target):
    target.sql("create table orders (id bigint primary key, n bigint unique)")
    cli.load(target, FOUR)
    cli.load(target, "id,n\n5,10\n", *MIRROR)
    assert target.rows("orders") == [(5, 10)]


@with_delta
@pytest.mark.parametrize("options", [MIRROR, HISTORY, UPSERT])
def test_a_repeated_key_is_named_by_its_lines(cli, target, options):
    cli.load(target, FOUR, *options)
    error = cli.refuse(target, "id,n\n1,1\n7,2\n3,3\n7,4\n", *options, "--batch-rows", 2)
    assert ":5" in error and "line 3" in error
    assert [row[:2] for row in target.rows("orders")] == FOUR_ROWS


@on("postgres", "sqlite", "mariadb")
@pytest.mark.parametrize("options", [UPSERT, MIRROR, (*MIRROR, "--on-duplicate", "last")], ids=" ".join)
def test_a_row_that_breaks_a_constraint_is_named_or_skipped_and_its_stored_row_stays(cli, target, options):
    target.sql("create table orders (id bigint primary key, n bigint check (n > 0))")
    cli.load(target, FOUR)
    rows = "id,n\n1,11\n2,-1\n3,30\n5,50\n"
    assert ".csv:3" in cli.refuse(target, rows, *options)
    assert target.rows("orders") == FOUR_ROWS

    report = cli.load(target, rows, *options, *SKIP)
    missing = [(4, 40)] if options == UPSERT else []
    assert [row["line"] for row in report["bad_rows"]] == [3]
    assert changes(report) == (1, 1, 1 - len(missing), 1)
    assert target.rows("orders") == [(1, 11), (2, 20), (3, 30), *missing, (5, 50)]


@sql_stores
def test_a_row_that_breaks_a_constraint_fails_an_overwrite_within(cli, target):
    target.sql("create table orders (id bigint check (id > 0), n bigint)")
    cli.load(target, FOUR)
    assert "orders" in cli.refuse(target, "id,n\n-1,10\n", *WITHIN, *SKIP)
    assert target.rows("orders") == FOUR_ROWS


@pytest.mark.parametrize("event", ["insert", "update", "delete"])
def test_a_trigger_that_skips_a_row_fails_a_mirror(cli, store, event):
    cli.load(store, FOUR, *MIRROR)
    if store.kind == "sqlite":
        store.sql(f"create trigger skip before {event} on orders begin select raise(ignore); end")
    else:
        store.sql("create function skip() returns trigger language plpgsql as 'begin return null; end'")
        store.sql(f"create trigger skip before {event} on orders for each row execute function skip()")
    assert "trigger" in cli.refuse(store, "id,n\n1,11\n2,20\n5,50\n", *MIRROR)
    assert store.rows("orders") == FOUR_ROWS


@with_delta
def test_history_does_not_go_back_and_a_rerun_adds_nothing(cli, target):
    cli.load(target, FOUR, *HISTORY, "--as-of", "2024-03-01")
    day_two = "id,n\n1,11\n2,20\n", *HISTORY, "--as-of", "2024-03-02 01:00:00", "--timezone", "Europe/Oslo"
    cli.load(target, *day_two)
    before = target.rows("orders")
    assert {instant(row[3]) for row in before} == {None, datetime(2024, 3, 2, tzinfo=UTC)}

    assert changes(planned_and_done(cli, target, *day_two)) == (0, 0, 0, 2)
    for rows, time_, words in (FOUR, "2024-03-01T23:59:59.9Z", "go back"), (FOUR, "2024-03-02", "end as they begin"):
        _, *arguments = cli.importing(target, rows, *HISTORY, "--as-of", time_)
        assert words in cli.failure("plan", *arguments)
        assert words in cli.failure("import", *arguments)
    assert target.rows("orders") == before


@with_delta
def test_history_is_dated_now_by_default(cli, target):
    start = datetime.now(UTC)
    cli.load(target, FOUR, *HISTORY)
    cli.load(target, "id,n\n1,11\n", *HISTORY, "--partial")
    [(first, closed), (second, still)] = target.sql("select valid_from, valid_to from orders where id = 1 order by n")
    assert start < instant(first) < instant(closed) == instant(second) < datetime.now(UTC) and still is None


@on("sqlite", "delta")
def test_history_and_other_tables_are_not_mixed_up(cli, target):
    cli.load(target, FOUR, table="plain")
    cli.load(target, FOUR, *HISTORY)
    assert "lacks valid_from" in cli.refuse(target, FOUR, *HISTORY, table="plain")
    assert "--mode history" in cli.refuse(target, FOUR, *MIRROR)
    assert "keeps the versions of" in cli.refuse(target, FOUR, "--mode", "history", "--on", "n")
    assert "--map" in cli.refuse(target, "id,valid_to\n1,x\n", *HISTORY, table="other")


@with_delta
def test_the_counts_hold_while_columns_are_added_and_widened(cli, target):
    cli.load(target, FOUR, *MIRROR)
    report = planned_and_done(cli, target, "id,n,note\n1,10,\n2,20.5,\n3,30,new\n5,,\n", *MIRROR)
    assert changes(report) == (1, 2, 1, 1)
    assert target.rows("orders") == [(1, 10, None), (2, 20.5, None), (3, 30, "new"), (5, None, None)]


@with_delta
def test_an_absent_value_is_kept_by_an_upsert_and_null_in_a_mirror(cli, target):
    records(cli, target, [{"id": 1, "n": 10}, {"id": 2, "n": 20}], *UPSERT)
    sparse = [{"id": 1}, {"id": 2, "n": 21}]
    assert changes(records(cli, target, sparse, *UPSERT)) == (0, 1, 0, 1)
    assert target.rows("orders") == [(1, 10), (2, 21)]
    assert changes(records(cli, target, sparse, *MIRROR)) == (0, 1, 0, 1)
    assert target.rows("orders") == [(1, None), (2, 21)]


def order(number, **items):
    return {"id": number, "items": [{"sku": sku, "taxes": [{"rate": rate} for rate in items[sku]]} for sku in items]}


def family(store):
    items = store.sql("select orders_id, sku from orders_items order by 1, 2")
    taxes = store.sql("select rate from orders_items_taxes order by 1")
    return [row[0] for row in store.rows("orders")], items, [rate for (rate,) in taxes]


@sql_stores
def test_an_upsert_and_a_mirror_replace_each_records_children(cli, target):
    nested = "--nested", "tables"
    records(cli, target, [order(1, a=[1], b=[2]), order(2, c=[3]), order(3, d=[4])], *UPSERT, *nested)

    records(cli, target, [order(1, e=[5, 6]), order(4, f=[7])], *UPSERT, *nested)
    assert family(target) == ([1, 2, 3, 4], [(1, "e"), (2, "c"), (3, "d"), (4, "f")], [3, 4, 5, 6, 7])

    records(cli, target, [{"id": 2}], *UPSERT, *nested)
    assert family(target) == ([1, 2, 3, 4], [(1, "e"), (3, "d"), (4, "f")], [4, 5, 6, 7])

    records(cli, target, [order(3, x=["bad"]), order(1, g=[8]), order(5, h=[])], *MIRROR, *nested, *SKIP)
    assert family(target) == ([1, 3, 5], [(1, "g"), (3, "d"), (5, "h")], [4, 8])

    records(cli, target, [{"id": 1, "items": [{"sku": "i"}]}], *MIRROR, *nested)
    assert family(target) == ([1], [(1, "i")], [])


def test_delta_refuses_to_replace_children_since_it_commits_one_table_at_a_time(cli, delta):
    cli.write("in.jsonl", json.dumps(order(1, a=[1])))
    arguments = "import", "in.jsonl", "--store", delta.url, *UPSERT, "--nested", "tables", "--commit-each-table"
    assert "--nested columns" in cli.failure(*arguments)
    assert delta.tables() == []


def test_a_pipeline_mirrors_tables_that_point_at_each_other(cli, store):
    store.sql("create table customers (id bigint primary key)")
    store.sql("create table orders (id bigint primary key, customer bigint references customers)")
    entries = {table: {"source": f"{table}.csv", "mode": "mirror", "on": "id"} for table in ("customers", "orders")}
    cli.write("p.yaml", yaml.safe_dump({"stores": {"default": store.url}, "imports": entries}))
    for customer in 1, 2:
        cli.write("customers.csv", f"id\n{customer}\n")
        cli.write("orders.csv", f"id,customer\n7,{customer}\n")
        cli.ok("run", "p.yaml")
    assert store.rows("customers") == [(2,)] and store.rows("orders") == [(7, 2)]


def test_a_database_is_mirrored_as_its_plan_says(cli, postgres, sqlite):
    cli.load(postgres, "id,n\n1,11\n2,20\n5,50\n")
    cli.load(sqlite, FOUR, *MIRROR)
    arguments = postgres.url, "--source-table", "orders", "--store", sqlite.url, *MIRROR
    assert changes(cli.ok("plan", *arguments)) == changes(cli.ok("import", *arguments)) == (1, 1, 2, 1)
    assert sqlite.rows("orders") == postgres.rows("orders")


@main_stores
def test_pushed_rows_are_mirrored(serve, target):
    server = serve(target)
    command = {"table": "orders", "mode": "mirror", "on": "id"}
    server.push(command, pa.table({"id": [1, 2, 3], "n": [10, 20, 30]}))
    assert changes(server.push(command, pa.table({"id": [1, 2, 4], "n": [10, 21, 40]}))) == (1, 1, 1, 1)
    assert target.rows("orders") == [(1, 10), (2, 21), (4, 40)]


@on("clickhouse")
@pytest.mark.parametrize("options", [MIRROR, HISTORY, WITHIN])
def test_a_store_without_sets_refuses_them(cli, target, options):
    cli.load(target, FOUR)
    assert "this store cannot" in cli.refuse(target, "id,n\n1,10\n", *options)
    assert target.rows("orders") == FOUR_ROWS


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--mode", "mirror"], "needs its key"),
        (["--mode", "history"], "needs its key"),
        (["--within", "n"], "--mode overwrite"),
        (["--mode", "overwrite", "--within", "m"], '"m"'),
        ([*WITHIN, "--recreate"], "--recreate"),
        ([*MIRROR, "--partial"], "--mode history"),
        ([*HISTORY, "--as-of", "soon"], "--as-of"),
        ([*MIRROR, "--once"], "--once"),
        ([*MIRROR, "--transaction-rows", "2"], "--transaction-rows"),
    ],
)
def test_options_that_do_not_go_together_are_refused(cli, sqlite, options, words):
    assert words in cli.refuse(sqlite, FOUR, *options)
    assert sqlite.tables() == []


def test_a_plan_without_temporary_tables_says_that_it_has_no_counts(cli, postgres):
    cli.load(postgres, FOUR, *MIRROR)
    postgres.sql(f"revoke temporary on database {postgres.url.rpartition('/')[2]} from public")
    postgres.sql("grant usage on schema _weirgate to public; grant select on all tables in schema _weirgate to public")
    with postgres.limited_to(5) as url:
        plan = cli.ok("plan", *cli.importing(url, FOUR, *MIRROR)[1:])
    assert any("are not counted" in notice for notice in plan["notices"])


def rows_read(postgres, table):
    """By scans and through indexes, once the import's connections have reported them."""
    others = "select 1 from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
    while postgres.sql(f"{others} and backend_type = 'client backend'"):
        time.sleep(0.05)
    return postgres.sql("select seq_tup_read + idx_tup_fetch from pg_stat_user_tables where relname = %s", table)[0][0]


def test_a_small_upsert_reads_no_more_of_a_larger_table(cli, postgres):
    read = []
    for table, size in ("small", 20_000), ("large", 200_000):
        postgres.sql(f"create table {table} (id bigint primary key, n bigint)")
        postgres.sql(f"insert into {table} select i, i from generate_series(1, {size}) i")
        report = cli.load(postgres, "id,n\n-1,0\n5,5\n9000,0\n", *UPSERT, table=table)
        assert changes(report) == (1, 1, 0, 1)
        read.append(rows_read(postgres, table))
    assert read[0] == read[1] < 20
