"""ClickHouse over HTTP, with a relay that disturbs each request in turn."""

import base64
import re
import ssl
import threading
from decimal import Decimal

import pyarrow as pa
import pytest
from support.stores import (
    CSV,
    MORE_CSV,
    MORE_ROWS,
    ROWS,
    ClickHouse,
    Fault,
    Relay,
    interrupt,
    numbered,
    report,
    rows_if_any,
)

pytest_plugins = ["support.serving", "support.stores"]


@pytest.fixture
def relay(clickhouse):
    with Relay(clickhouse.endpoint) as relay:
        yield relay


def writes(request):
    return not re.match(r"(?i)\s*(select|with|show|describe|explain|exists)\b", request.sql)


def publishes(request):
    return bool(re.search(r"(?i)\b(exchange tables|rename table|(move|attach|replace) partition)\b", request.sql))


def sends_rows(request):
    return request.sql.startswith("INSERT") and request.sql.endswith("ArrowStream")


def creates_staging(request):
    return bool(re.match(r"CREATE TABLE \S*_weirgate_stage_", request.sql))


def definition(clickhouse):
    return clickhouse.sql("select create_table_query from system.tables where database = '{db}' and name = 'orders'")


def test_order_by_is_the_tables_sorting_key(cli, clickhouse):
    cli.load(clickhouse, CSV, "--order-by", "item", "--order-by", "id")
    cli.load(clickhouse, MORE_CSV, "--mode", "overwrite")
    found = "select engine, sorting_key, partition_key from system.tables where database = '{db}' and name = 'orders'"
    assert clickhouse.sql(found) == [("MergeTree", "item, id", "")]


def test_a_null_never_becomes_zero(cli, clickhouse):
    cli.load(clickhouse, "id,qty,item,day,paid\n1,,,,\n2,5,nail,2024-03-01,true\n", "--order-by", "id")
    cli.run(*cli.importing(clickhouse, "id,qty\n,7\n"))
    assert clickhouse.sql("select * from {db}.orders where id = 1") == [(1, None, None, None, None)]
    assert clickhouse.sql("select count() from {db}.orders where id = 0") == [(0,)]


def test_few_distinct_strings_become_low_cardinality(cli, clickhouse):
    rows = [(n, f"name {n}", ["red", "blue", None][n % 3], n % 2) for n in range(2000)]
    text = "id,name,colour,bit\n" + "".join(f"{n},{name},{colour or ''},{bit}\n" for n, name, colour, bit in rows)
    cli.load(clickhouse, text)
    low = {name: type for name, type in clickhouse.types("orders").items() if "LowCardinality" in type}
    assert (low, clickhouse.rows("orders")) == ({"colour": "LowCardinality(Nullable(String))"}, rows)


@pytest.mark.parametrize("later_colours, loads", [(3, 1), (300, 2)])
def test_a_long_file_is_loaded_again_only_if_its_few_strings_prove_many(cli, clickhouse, relay, later_colours, loads):
    rows = [(n, f"colour {n % (3 if n < 5000 else later_colours)}") for n in range(8000)]
    statements = []

    def note(request, forward):
        statements.append(request.sql)
        return forward()

    relay.handle = note
    text = "id,colour\n" + "".join(f"{n},{colour}\n" for n, colour in rows)
    cli.ok(*cli.importing(clickhouse.via(relay.address), text, "--batch-rows", 1000))
    assert ("LowCardinality" in clickhouse.types("orders")["colour"]) == (later_colours == 3)
    assert sum(sql.startswith("CREATE TABLE") and "`colour`" in sql for sql in statements) == loads
    assert clickhouse.rows("orders") == rows


def test_the_planned_ddl_makes_the_table_that_the_import_makes(cli, clickhouse):
    _, *options = cli.importing(clickhouse, CSV, "--order-by", "id")
    planned = cli.ok("plan", *options)["tables"][0]["ddl"]
    assert clickhouse.all_tables() == []
    for statement in planned:
        clickhouse.sql(statement)
    by_hand = clickhouse.types("orders")
    clickhouse.sql("drop table {db}.orders sync")
    cli.ok("import", *options)
    assert clickhouse.types("orders") == by_hand


def test_a_value_that_anothers_table_would_change_is_a_bad_row(cli, clickhouse):
    clickhouse.sql("""
        create table {db}.orders (
            id UInt32, tiny Nullable(Int8), real Nullable(Float32), price Nullable(Decimal(4, 2)),
            day Nullable(Date), at Nullable(DateTime('UTC'))
        ) engine MergeTree order by id""")
    before = definition(clickhouse)
    bad = [
        ("id", "-1"),
        ("id", ""),
        ("tiny", "300"),
        ("tiny", "1.6"),
        ("real", "1e300"),
        ("price", "1.005"),
        ("price", "100"),
        ("day", "1960-01-01"),
        ("day", "2200-01-01"),
        ("at", "2024-03-01T00:00:00.5Z"),
        ("at", "1960-01-01T00:00:00Z"),
    ]
    good = {
        "id": "1",
        "tiny": "127",
        "real": "0.5",
        "price": "99.99",
        "day": "2024-03-01",
        "at": "2024-03-01T01:02:03Z",
    }
    lines = [good, good.values(), *((good | {name: value}).values() for name, value in bad)]
    done = cli.load(clickhouse, "".join(",".join(line) + "\n" for line in lines), "--on-error", "skip")
    assert [row["column"] for row in done["bad_rows"]] == [name for name, _ in bad]
    stored = clickhouse.sql("select id, tiny, real, price, toString(day), toString(at) from {db}.orders")
    assert stored == [(1, 127, 0.5, Decimal("99.99"), "2024-03-01", "2024-03-01 01:02:03")]
    assert definition(clickhouse) == before


def test_anothers_table_keeps_its_definition_and_fills_its_defaults(cli, clickhouse):
    clickhouse.sql("""
        create table {db}.orders (
            id Int64, item String codec(ZSTD), origin String default 'shop', twice Int64 materialized id * 2,
            index by_item item type bloom_filter
        ) engine MergeTree order by id settings index_granularity = 128 comment 'ours'""")
    before = definition(clickhouse)
    assert "qty" in cli.refuse(clickhouse, "id,item,qty\n1,nail,2\n")
    cli.load(clickhouse, CSV)
    cli.load(clickhouse, MORE_CSV, "--mode", "overwrite")
    assert clickhouse.sql("select *, twice from {db}.orders") == [(3, "nut", "shop", 6)]
    assert definition(clickhouse) == before


def test_a_missing_column_with_no_default_is_not_filled_with_zero(cli, clickhouse):
    clickhouse.sql("create table {db}.orders (id Int64, item String, qty Int64) engine MergeTree order by id")
    assert "qty" in cli.refuse(clickhouse, CSV)
    assert clickhouse.rows("orders") == []


@pytest.mark.parametrize(
    "engine, word",
    [
        ("ReplacingMergeTree order by id", "ReplacingMergeTree"),
        ("Memory", "Memory"),
        ("MergeTree partition by item order by id", "partition"),
    ],
)
def test_a_table_that_cannot_be_appended_to_atomically_is_refused_at_planning(cli, clickhouse, engine, word):
    clickhouse.sql(f"create table {{db}}.orders (id Int64, item String) engine {engine}")
    _, *options = cli.importing(clickhouse, CSV)
    assert word in cli.failure("plan", *options) and word in cli.failure("import", *options)
    assert clickhouse.rows("orders") == clickhouse.staging() == []


def test_a_partitioned_table_can_be_overwritten(cli, clickhouse):
    clickhouse.sql("create table {db}.orders (id Int64, item String) engine MergeTree partition by item order by id")
    clickhouse.sql("insert into {db}.orders select 9, 'old'")
    before = definition(clickhouse)
    cli.load(clickhouse, CSV, "--mode", "overwrite")
    assert (clickhouse.rows("orders"), definition(clickhouse)) == (ROWS, before)


def test_a_table_that_feeds_a_materialized_view_is_refused(cli, clickhouse):
    cli.load(clickhouse, CSV)
    clickhouse.sql("create materialized view {db}.ids engine Memory as select id from {db}.orders")
    assert "view" in cli.refuse(clickhouse, MORE_CSV)
    assert clickhouse.rows("orders") == ROWS


def test_a_row_that_breaks_a_constraint_fails_the_import(cli, clickhouse):
    columns = "id Int64, item String, constraint small check id < 2"
    clickhouse.sql(f"create table {{db}}.orders ({columns}) engine MergeTree order by id")
    assert "small" in cli.refuse(clickhouse, CSV, "--batch-rows", 1)
    assert clickhouse.rows("orders") == clickhouse.staging() == []


def test_identical_batches_and_imports_are_not_deduplicated(cli, clickhouse):
    engine = "MergeTree order by id settings non_replicated_deduplication_window = 100"
    clickhouse.sql(f"create table {{db}}.orders (id Int64) engine {engine}")
    for _ in range(2):
        cli.load(clickhouse, "id\n1\n1\n", "--batch-rows", 1)
    assert clickhouse.rows("orders") == [(1,)] * 4


def test_a_failed_import_leaves_no_table_column_or_staging(cli, clickhouse):
    cli.load(clickhouse, "id\n1\n")
    for table in ("orders", "fresh"):
        cli.refuse(clickhouse, numbered(0, 500)[0] + "x,bad\n", "--sample-rows", 9, "--batch-rows", 99, table=table)
    assert (clickhouse.tables(), clickhouse.rows("orders"), clickhouse.staging()) == (["orders"], [(1,)], [])


def test_rows_that_the_server_acknowledged_but_lost_fail_the_import(cli, clickhouse, relay):
    cli.load(clickhouse, CSV)
    relay.handle = fault = Fault(1, sends_rows, lambda forward: (200, {}, b""))
    cli.refuse(clickhouse.via(relay.address), MORE_CSV, "--mode", "overwrite")
    assert fault.struck and clickhouse.rows("orders") == ROWS


def test_an_error_behind_status_200_is_an_error(cli, clickhouse, relay):
    reply = 200, {"X-ClickHouse-Exception-Code": "497"}, b"Code: 497. DB::Exception: Not enough privileges"
    relay.handle = lambda request, forward: reply if sends_rows(request) else forward()
    cli.load(clickhouse, CSV)
    assert "Not enough privileges" in cli.refuse(clickhouse.via(relay.address), MORE_CSV)
    assert clickhouse.rows("orders") == ROWS


def survives(cli, clickhouse, relay, mode, step, counts, how):
    """Checks one disturbed import and its rerun, and tells whether there was such a step to disturb."""
    table, before = f"step_{step}", [] if mode == "create" else ROWS
    whole = before * (mode == "append") + MORE_ROWS
    if before:
        clickhouse.sql(f"create table {{db}}.{table} (id Int64, item String) engine MergeTree order by id")
        clickhouse.sql(f"insert into {{db}}.{table} values (1, 'nail'), (2, 'bolt')")
    options = "--key", "k", "--mode", mode.replace("create", "append")
    arguments = cli.importing(clickhouse.via(relay.address), MORE_CSV, *options, table=table)
    struck, status = interrupt(cli, relay, arguments, step, counts, how)
    where = struck and struck.sql
    assert rows_if_any(clickhouse, table) in ([whole] if status == 0 else [before, whole]), where
    cli.ok(*arguments)
    assert (clickhouse.rows(table), clickhouse.staging()) == (whole, []), where
    return bool(struck)


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_an_import_killed_after_any_write_is_absent_or_whole_and_its_rerun_whole_once(cli, clickhouse, relay, mode):
    cli.load(clickhouse, CSV)
    step = 1
    while survives(cli, clickhouse, relay, mode, step, writes, "killed"):
        step += 1
    assert step > 3


@pytest.mark.parametrize(
    "mode, how, counts",
    [
        ("append", "reply lost", sends_rows),
        ("append", "reply lost", publishes),
        ("overwrite", "reply lost", publishes),
        ("overwrite", "request lost", publishes),
    ],
)
def test_a_cut_connection_neither_doubles_nor_loses_rows(cli, clickhouse, relay, mode, how, counts):
    assert survives(cli, clickhouse, relay, mode, 1, counts, how)


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_publication_that_arrives_after_the_rerun_changes_nothing(cli, clickhouse, relay, mode):
    cli.load(clickhouse, CSV)
    arguments = cli.importing(clickhouse.via(relay.address), MORE_CSV, "--key", "k", "--mode", mode)
    held, release = threading.Event(), threading.Event()
    relay.handle = fault = Fault(1, publishes, lambda forward: held.set() or release.wait(60) and None)
    with cli.start(*arguments) as process:
        assert held.wait(60)
        process.kill()
    release.set()
    cli.ok(*arguments)
    relay.forward(fault.struck)
    assert clickhouse.rows("orders") == ROWS * (mode == "append") + MORE_ROWS


def test_a_rerun_does_not_undo_what_came_after_a_killed_overwrite(cli, clickhouse, relay):
    cli.load(clickhouse, numbered(10, 20)[0])
    arguments = cli.importing(clickhouse.via(relay.address), CSV, "--key", "k", "--mode", "overwrite")
    assert interrupt(cli, relay, arguments, 1, publishes, "killed")[0]
    cli.load(clickhouse, MORE_CSV, "--mode", "overwrite")
    assert cli.ok(*arguments)["status"] == "already_committed"
    assert clickhouse.rows("orders") == MORE_ROWS


@pytest.mark.parametrize("counts", [creates_staging, sends_rows])
@pytest.mark.parametrize("flags", [(), ("--migrations", "migrations")], ids=["no key", "migration"])
def test_the_next_import_drops_the_staging_table_of_a_killed_one(cli, clickhouse, relay, counts, flags):
    arguments = cli.importing(clickhouse.via(relay.address), CSV, *flags)
    assert interrupt(cli, relay, arguments, 1, counts, "killed")[0] and clickhouse.staging()
    cli.load(clickhouse, MORE_CSV)
    assert (clickhouse.rows("orders"), clickhouse.staging()) == (MORE_ROWS, [])


@pytest.mark.parametrize("counts", [creates_staging, sends_rows])
def test_an_import_whose_reply_is_lost_drops_its_own_staging_table(cli, clickhouse, relay, counts):
    struck, status = interrupt(cli, relay, cli.importing(clickhouse.via(relay.address), CSV), 1, counts, "reply lost")
    assert struck and (status, clickhouse.tables(), clickhouse.staging()) == (1, [], [])


def test_a_failed_import_drops_its_staging_table_through_a_cut_connection(cli, clickhouse, relay):
    cut = Fault(1, lambda request: request.sql.startswith("DROP"), lambda forward: None)
    relay.handle = lambda request, forward: None if sends_rows(request) else cut(request, forward)
    cli.refuse(clickhouse.via(relay.address), CSV)
    assert cut.struck and clickhouse.staging() == []


def test_the_staging_table_of_a_running_import_is_left_alone(cli, clickhouse, relay):
    cli.load(clickhouse, numbered(0, 10)[0])
    held, release = threading.Event(), threading.Event()
    relay.handle = Fault(1, sends_rows, lambda forward: held.set() or release.wait(60) and forward())
    slow = cli.start(*cli.importing(clickhouse.via(relay.address), numbered(10, 20)[0]))
    assert held.wait(60)
    staged = clickhouse.staging()
    cli.load(clickhouse, numbered(20, 30)[0])
    left = clickhouse.staging()
    release.set()
    assert report(slow)["error"] is None and len(staged) == 1 and left == staged
    assert (clickhouse.rows("orders"), clickhouse.staging()) == (numbered(0, 30)[1], [])


@pytest.mark.parametrize(
    "state, stays", [("recent", True), ("old, but marked alive", True), ("old, with an old mark", False)]
)
def test_another_machines_staging_table_goes_only_after_an_hour_of_silence(cli, clickhouse, relay, state, stays):
    def with_every_table_old(request, forward):
        request.body = request.body.replace(b"now() - 3600", b"now() + 3600")
        return relay.forward(request)

    assert interrupt(cli, relay, cli.importing(clickhouse.via(relay.address), CSV), 1, sends_rows, "killed")[0]
    (local,) = clickhouse.staging()
    # The name ends with the hash of its machine.
    foreign = local[:-16] + "0" * 16
    clickhouse.sql(f"rename table {{db}}.{local} to {{db}}.{foreign}")
    if state != "recent":
        relay.handle = with_every_table_old
        age = 3000 if stays else 4000
        mark = f"'orders', '{foreign} alive', (toUnixTimestamp(now()) - {age}) * 1000000"
        clickhouse.sql(f"insert into {{db}}._weirgate_receipts (table_name, stage, at) select {mark}")
    cli.load(clickhouse.via(relay.address), MORE_CSV)
    assert (clickhouse.rows("orders"), clickhouse.staging()) == (MORE_ROWS, [foreign] * stays)


def test_concurrent_appends_lose_nothing(cli, clickhouse):
    cli.load(clickhouse, numbered(0, 10)[0])
    writers = [cli.start(*cli.importing(clickhouse, numbered(n, n + 10)[0], "--key", n)) for n in (10, 20, 30)]
    assert [report(writer)["error"] for writer in writers] == [None] * 3
    assert (clickhouse.rows("orders"), clickhouse.staging()) == (numbered(0, 40)[1], [])


def test_text_with_a_nul_and_bytes_that_are_no_text_are_kept(cli, clickhouse):
    cli.load(clickhouse, pa.table({"text": ["a\0b"], "bytes": [b"\xff\0"]}))
    assert clickhouse.sql("select hex(text), hex(bytes) from {db}.orders") == [("610062", "FF00")]


def test_a_query_is_exported(cli, clickhouse):
    cli.load(clickhouse, CSV)
    query = f"select count() as n, max(item) as last from {clickhouse.database}.orders"
    assert cli.run("export", "--store", clickhouse.url, "--query", query, "--to", "-").stdout == b"n,last\n2,nail\n"


def test_https_needs_a_trusted_certificate(cli, clickhouse, certificates):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates.tls["certificate"], certificates.tls["key"])
    with Relay(clickhouse.endpoint, tls) as relay:
        arguments = cli.importing(clickhouse.via(relay.address) + "?secure=true", CSV)
        stranger, authority = ({"SSL_CERT_FILE": str(certificates.folder / f"{ca}.crt")} for ca in ("stranger", "ca"))
        assert "certificate" in cli.failure(*arguments, env=stranger).lower()
        cli.ok(*arguments, env=authority)
    assert clickhouse.rows("orders") == ROWS


def test_the_password_is_sent_decoded_and_never_shown(cli, clickhouse, relay):
    seen = []
    refusal = 403, {"X-ClickHouse-Exception-Code": "516"}, b"Code: 516. DB::Exception: ada: Authentication failed"
    relay.handle = lambda request, forward: seen.append(request) or refusal
    shown = cli.output(*cli.importing(clickhouse.via(relay.address, "ada:hunter2%40%2F"), CSV), status=1)
    assert "Authentication failed" in shown and "hunter2" not in shown + seen[0].path
    assert f"Basic {base64.b64encode(b'ada:hunter2@/').decode()}" in seen[0].headers.values()


@pytest.fixture
def other(clickhouse):
    """A second database on the same server."""
    other = ClickHouse(clickhouse.url, f"{clickhouse.database}_other")
    yield other
    other.sql("drop database if exists {db} sync")


def test_a_database_that_is_dropped_meanwhile_does_not_fail_the_list_of_jobs(cli, clickhouse, other, relay):
    other.sql("create database {db}")
    kept, gone = (cli.ok(*cli.importing(store.url, CSV))["job"] for store in (clickhouse, other))

    def drop_before_it_is_read(request, forward):
        if other.database in request.sql:
            other.sql("drop database if exists {db} sync")
        return forward()

    relay.handle = drop_before_it_is_read
    listed = cli.ok("jobs", "list", "--limit", 100_000, "--store", clickhouse.via(relay.address))["jobs"]
    assert {job["job"] for job in listed} & {kept, gone} == {kept}


def test_a_tables_jobs_leave_out_a_table_of_that_name_in_another_database(cli, clickhouse, other):
    def jobs_of(table):
        return [job["job"] for job in cli.ok("jobs", "list", "--table", table, "--store", clickhouse.url)["jobs"]]

    theirs = cli.ok(*cli.importing(other.url, CSV))["job"]
    assert jobs_of("orders") == []
    ours = cli.ok(*cli.importing(clickhouse.url, CSV))["job"]
    assert (jobs_of("orders"), jobs_of(f"{other.database}.orders")) == ([ours], [theirs])


def test_an_overwrite_keeps_a_table_whose_namesake_is_a_child_in_another_database(cli, clickhouse, other):
    def overwrite(store, record):
        options = "--nested", "tables", "--mode", "overwrite", "--commit-each-table"
        cli.ok("import", cli.write("orders.jsonl", record), "--store", store.url, *options)

    overwrite(clickhouse, '{"id": 1}')
    cli.load(clickhouse, "amount\n7\n", table="orders_refunds")
    overwrite(other, '{"id": 1, "refunds": [{"amount": 5}]}')

    overwrite(clickhouse, '{"id": 2}')
    assert clickhouse.rows("orders_refunds") == [(7,)]
    overwrite(other, '{"id": 2}')
    assert other.rows("orders_refunds") == []


DENIED = 500, {"X-ClickHouse-Exception-Code": "497"}, b"Code: 497. DB::Exception: Not enough privileges"


@pytest.mark.parametrize("may_drop", [True, False], ids=["may drop", "may not drop"])
@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_a_refused_publication_stores_nothing_and_leaves_the_name_free(cli, clickhouse, relay, mode, may_drop):
    def refuse(request, forward):
        return DENIED if publishes(request) or (request.sql.startswith("DROP") and not may_drop) else forward()

    before = [] if mode == "create" else ROWS
    if before:
        cli.load(clickhouse, CSV)
    relay.handle = refuse
    options = "--key", "k", "--mode", mode.replace("create", "append")
    for _ in range(2):
        error = cli.refuse(clickhouse.via(relay.address), MORE_CSV, *options)
        assert "Not enough privileges" in error and "none was stored" in error
    assert (rows_if_any(clickhouse, "orders"), bool(clickhouse.staging())) == (before, not may_drop)
    assert cli.load(clickhouse, MORE_CSV, *options)["status"] == "committed"
    assert (clickhouse.rows("orders"), clickhouse.staging()) == (before * (mode == "append") + MORE_ROWS, [])


def test_a_killed_import_that_can_no_longer_be_published_is_withdrawn(cli, clickhouse, relay):
    arguments = cli.importing(clickhouse.via(relay.address), CSV, "--key", "k")
    assert interrupt(cli, relay, arguments, 1, lambda request: "ENGINE = Null" in request.sql, "killed")[0]
    clickhouse.sql("create table {db}.orders (id Int64, item String) engine MergeTree order by id")
    assert cli.ok(*arguments)["status"] == "committed"
    assert (clickhouse.rows("orders"), clickhouse.staging()) == (ROWS, [])


def test_a_killed_append_that_was_published_is_not_withdrawn(cli, clickhouse, relay):
    cli.load(clickhouse, CSV)
    arguments = cli.importing(clickhouse.via(relay.address), MORE_CSV, "--key", "k")
    assert interrupt(cli, relay, arguments, 1, publishes, "killed")[0]
    clickhouse.sql("alter table {db}.orders add column note Nullable(String)")
    assert cli.ok(*arguments)["status"] == "already_committed"
    assert clickhouse.sql("select id, item from {db}.orders order by id") == ROWS + MORE_ROWS


def test_a_reader_who_may_not_complete_a_commit_still_reads(cli, clickhouse, relay):
    cli.load(clickhouse, CSV)
    arguments = cli.importing(clickhouse.via(relay.address), MORE_CSV)
    assert interrupt(cli, relay, arguments, 1, lambda request: "ENGINE = Null" in request.sql, "killed")[0]
    relay.handle = lambda request, forward: DENIED if writes(request) else forward()
    done = cli.run("export", "--store", clickhouse.via(relay.address), "--table", "orders", "--to", "-")
    assert (done.returncode, done.stdout.decode()) == (0, CSV)


def test_a_replicated_database_is_refused_before_anything_is_made(cli, clickhouse, relay):
    def replicated(request, forward):
        status, _, body = forward()
        return status, {}, body.replace(b'"Atomic"', b'"Replicated"')

    relay.handle = replicated
    _, *options = cli.importing(clickhouse.via(relay.address), CSV)
    assert "Replicated" in cli.failure("plan", *options) and "Replicated" in cli.failure("import", *options)
    assert clickhouse.all_tables() == []


@pytest.mark.parametrize("stalls", [lambda request: True, sends_rows], ids=["from the start", "at the rows"])
def test_a_silent_server_is_named_and_given_up(cli, clickhouse, relay, stalls):
    ended = threading.Event()
    relay.handle = lambda request, forward: ended.wait() and None if stalls(request) else forward()
    done = cli.run(*cli.importing(clickhouse.via(relay.address), CSV), env={"WEIRGATE_WAIT_LIMIT": "4s"})
    ended.set()
    assert done.returncode == 1 and re.search(rb"(?s)waiting for an answer from clickhouse:.*gave up", done.stderr)
    assert clickhouse.tables() == []
