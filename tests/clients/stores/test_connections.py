"""A new PostgreSQL table that is filled over several connections."""

import threading
from contextlib import contextmanager

import psycopg
import pyarrow as pa
import pytest
from conftest import service
from support.serving import wait_for
from support.stores import report

pytest_plugins = ["support.stores", "support.serving"]

ROWS = 20_000
CSV = "id,note\n" + "".join(f"{n},note {n}\n" for n in range(ROWS))
SPREAD = "--connections", 3, "--batch-rows", 100
WHOLE = [(ROWS, ROWS, sum(range(ROWS)))]


def summed(postgres, table="orders"):
    return postgres.sql(f"select count(*), count(distinct id), sum(id) from {table} where note = 'note ' || id")


def writers(postgres):
    """How many transactions wrote the rows."""
    return postgres.sql("select count(distinct xmin::text) from orders")[0][0]


@contextmanager
def held_at_its_receipt(cli, postgres):
    """An import whose COPY workers have committed, and whose own transaction waits."""
    cli.load(postgres, "id\n1\n", table="first")
    with psycopg.connect(postgres.url) as blocker:
        blocker.execute("lock _weirgate._weirgate_receipts in share mode")
        running = cli.start(*cli.importing(postgres, CSV, *SPREAD, "--key", "k"))
        wait_for(
            lambda: postgres.sql(
                "select 1 from pg_locks where not granted and pid in (select pid from pg_stat_activity where datname = current_database())"
            )
        )
        yield running


def test_every_row_arrives_once_and_no_staging_table_stays(cli, postgres):
    done = cli.load(postgres, CSV, *SPREAD, "--order-by", "id")

    assert (done["tables"][0]["rows"], summed(postgres), postgres.tables()) == (ROWS, WHOLE, ["orders"])
    assert writers(postgres) > 1
    assert postgres.sql("select indexname from pg_indexes where tablename = 'orders'") == [("orders_id_idx",)]
    # It is still known as weirgate's own, and so may widen.
    cli.load(postgres, "id,note\n0.5,x\n")
    assert postgres.sql("select id from orders where note = 'x'") == [(0.5,)]


def test_an_existing_table_keeps_its_identity_and_the_order_of_its_rows(cli, postgres):
    postgres.sql("create table orders (id bigint, note text)")
    identity = postgres.sql("select 'orders'::regclass::oid")

    cli.load(postgres, CSV, *SPREAD)

    assert (summed(postgres), writers(postgres)) == (WHOLE, 1)
    assert postgres.sql("select 'orders'::regclass::oid") == identity


def test_a_bad_last_row_leaves_nothing(cli, postgres):
    assert f":{ROWS + 2}" in cli.refuse(postgres, f"{CSV}1,2,3\n", *SPREAD)
    assert postgres.tables() == []


def test_a_type_that_changes_in_the_last_row_loads_again(cli, postgres):
    cli.load(postgres, f"{CSV}last,note last\n", *SPREAD)
    assert postgres.sql("select count(distinct id) from orders where note = 'note ' || id") == [(ROWS + 1,)]
    assert postgres.tables() == ["orders"]


@pytest.mark.parametrize("by", ["import", "maintain"])
def test_what_a_kill_left_is_cleared_but_not_a_running_imports(cli, postgres, by):
    with held_at_its_receipt(cli, postgres) as running:
        if by == "maintain":
            assert cli.ok("maintain", "--store", postgres.url)["dropped_staging_tables"] == 0
        other = cli.start("import", cli.write("other.csv", "id\n1\n"), "--store", postgres.url)
        (stage,) = set(postgres.tables()) - {"first"}
        assert stage.startswith("_weirgate")
    assert (report(running)["status"], report(other)["status"], summed(postgres)) == ("committed", "committed", WHOLE)

    postgres.sql("drop table orders; delete from _weirgate._weirgate_keys")
    with held_at_its_receipt(cli, postgres) as running:
        running.kill()
        running.wait()
    wait_for(
        lambda: (
            not postgres.sql(
                "select 1 from pg_stat_activity where application_name = 'weirgate' and datname = current_database()"
            )
        )
    )
    assert len(postgres.tables()) == 3

    if by == "maintain":
        assert cli.ok("maintain", "--store", postgres.url)["dropped_staging_tables"] == 1
    else:
        cli.load(postgres, "id\n2\n", table="first")
    assert postgres.tables() == ["first", "other"]


def test_a_snapshot_from_the_time_of_the_commit_never_sees_a_part(cli, postgres):
    stop, counts = threading.Event(), []

    def keep_a_snapshot_in_use():
        with psycopg.connect(postgres.url) as reader:
            reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            reader.execute("select")
            started.set()
            while not stop.is_set():
                reader.execute("select pg_sleep(0.02)")
            counts.append(reader.execute("select count(*) from orders").fetchone()[0])

    started, thread = threading.Event(), threading.Thread(target=keep_a_snapshot_in_use)
    thread.start()
    started.wait()
    try:
        cli.load(postgres, CSV, *SPREAD)
    finally:
        stop.set()
        thread.join()

    # One transaction wrote every row, so no snapshot can hold only some.
    assert (counts, writers(postgres), summed(postgres), postgres.tables()) == ([0], 1, WHOLE, ["orders"])


def test_a_role_with_no_connection_to_spare_loads_over_one(cli, postgres):
    with postgres.limited_to(2) as url:
        cli.ok("import", cli.write("orders.csv", CSV), "--store", url, *SPREAD)
        assert (summed(postgres), writers(postgres)) == (WHOLE, 1)


def test_a_role_with_connections_for_the_rows_alone_still_spreads_them(cli, postgres):
    with postgres.limited_to(4) as url:
        cli.ok("import", cli.write("orders.csv", CSV), "--store", url, *SPREAD)
        assert summed(postgres) == WHOLE and writers(postgres) > 1


def test_a_publication_of_all_tables_never_gets_a_staging_table(cli, postgres):
    postgres.sql("create publication everything for all tables")
    cli.load(postgres, CSV, *SPREAD)
    assert (summed(postgres), writers(postgres)) == (WHOLE, 1)


def test_a_new_schema_takes_one_connection(cli, postgres):
    cli.load(postgres, CSV, *SPREAD, table="fresh.orders")
    assert summed(postgres, "fresh.orders") == WHOLE


def test_it_works_through_a_pooler(cli, postgres):
    url = f"postgres://postgres@{service('PGBOUNCER')}/{postgres.url.rpartition('/')[2]}"
    cli.ok("import", cli.write("orders.csv", CSV), "--store", url, *SPREAD)
    assert (summed(postgres), postgres.tables()) == (WHOLE, ["orders"])


def test_a_stream_that_proves_large_takes_its_first_rows_along(postgres, serve):
    rows = pa.table({"id": range(40_000), "note": [f"{n:01000}" for n in range(40_000)]})

    serve(postgres).push({"table": "orders"}, pa.Table.from_batches(rows.to_batches(1000)))

    assert postgres.sql("select count(*), count(distinct id) from orders where note::numeric = id") == [(40_000,) * 2]
    assert postgres.tables() == ["orders"]


def test_a_large_table_of_a_database_is_copied_in_its_order_by_one_transaction(cli, postgres):
    postgres.sql(
        "create table source as select n as id, lpad(n::text, 1000, '0') as note from generate_series(1, 40000) n"
    )

    cli.ok("import", postgres.url, "--source-table", "source=orders", "--store", postgres.url)

    assert postgres.sql("select count(*), count(distinct xmin::text) from orders") == [(40_000, 1)]
    assert postgres.sql("select id from orders order by ctid") == postgres.sql("select id from source order by ctid")


@pytest.mark.parametrize("count", [0, 17])
def test_a_count_out_of_range_is_refused(cli, postgres, count):
    assert "--connections" in cli.refuse(postgres, CSV, "--connections", count)
