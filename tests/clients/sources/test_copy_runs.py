"""A whole database's copy as a job: which tables, from one moment, all or nothing, and by whom."""

from urllib.parse import urlsplit

import psycopg
import pytest
import yaml
from conftest import Sqlite, service
from support.copies import contents, copying, left_behind
from support.serving import refused, status, wait_for
from support.stores import CSV, on, report

pytest_plugins = ["support.copies", "support.serving", "support.stores"]

SHOP = """
    create table customers (id serial primary key, name text);
    create table orders (id int primary key, customer int not null references customers);
    insert into customers (name) values ('Ada');
    insert into orders values (7, 1)"""
SECRET = "a-secret-of-some-length"


@pytest.fixture
def shop(origin):
    origin.sql(SHOP)
    return origin


@pytest.fixture
def small(tmp_path):
    source = Sqlite(tmp_path / "small.db")
    for name in ["customers", "orders", "order_lines", "Orders_2019"]:
        source.sql(f"create table {name} as select 1 as id")
    return source


@pytest.mark.parametrize(
    "patterns, expected",
    [
        (["--include", "order*"], ["Orders_2019", "order_lines", "orders"]),
        (["--include", "order*", "--exclude", "*_[0-9]*"], ["order_lines", "orders"]),
        (["--include", "orders", "--include", "cust?mers"], ["customers", "orders"]),
        (["--exclude", "ORDER*"], ["customers"]),
    ],
    ids=" ".join,
)
def test_patterns_choose_the_tables(cli, small, sqlite, patterns, expected):
    cli.ok(*copying(small, sqlite, *patterns))
    assert sqlite.tables() == expected


def test_a_pattern_may_name_a_schema_and_a_key_to_what_stays_is_named(cli, shop, postgres):
    shop.sql("create schema old; create table old.orders (id int)")
    done = cli.ok(*copying(shop, postgres, "--exclude", "old.*", "--exclude", "public.customers"))
    assert list(contents(postgres)) == ["orders"]
    assert left_behind(done) == {"constraints": "orders_customer_fkey on public.orders"}


@pytest.mark.parametrize(
    "options, words",
    [
        (["--exclude", "custmers"], "customers"),
        (["--include", "["], "--include"),
        (["--exclude", "*"], "no tables"),
        (["absent"], "absent"),
        (["--where", "id > 1"], "--where"),
        (["--table", "t"], "--table"),
        (["--source-table", "orders"], "--source-table"),
        (["--transaction-rows", "5"], "--transaction-rows"),
    ],
    ids=str,
)
def test_a_mistake_is_named_and_nothing_is_copied(cli, small, sqlite, options, words):
    assert words in cli.failure(*copying(small, sqlite, *options))
    assert sqlite.tables() == []


def test_it_takes_a_database_other_than_the_store(cli, small, sqlite):
    assert "--all-tables" in cli.refuse(sqlite, CSV, "--all-tables")
    assert "--all-tables" in cli.refuse(sqlite, CSV, "--include", "orders")
    assert "the store itself" in cli.failure(*copying(small, small))
    assert small.rows("orders") == [(1,)]


def test_weirgates_own_tables_are_not_copied(cli, origin, postgres):
    cli.load(origin, CSV)
    assert [table["name"] for table in cli.ok(*copying(origin, postgres))["tables"]] == ["orders"]
    assert len(cli.ok("jobs", "list", "--store", postgres.url)["jobs"]) == 1


@on("postgres", "sqlite", "delta")
def test_all_tables_are_read_at_one_moment_while_the_source_is_written(cli, shop, target):
    # A policy's function holds the reader in the first table, for as long as the test likes.
    shop.sql("""
        create function gate() returns boolean language plpgsql
            as 'begin perform pg_advisory_xact_lock_shared(7); return true; end';
        alter table customers enable row level security;
        create policy gated on customers using (gate());
        grant select on all tables in schema public to public""")
    waiting = "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'advisory'"
    with shop.limited_to(5) as url:
        with psycopg.connect(shop.url, autocommit=True) as writer:
            writer.execute("select pg_advisory_lock(7)")
            options = "--all-tables", "--allow-row-security", "--commit-each-table"
            process = cli.start("import", url, "--store", target.url, *options)
            wait_for(lambda: shop.sql(waiting) or process.poll() is not None)
            writer.execute("insert into customers (name) values ('Bo'); insert into orders values (8, 2)")
        assert report(process)["error"] is None
    assert (target.rows("customers"), target.rows("orders")) == ([(1, "Ada")], [(7, 1)])


def test_a_copy_that_fails_at_its_last_step_leaves_nothing(cli, shop, postgres):
    shop.sql("""
        create schema far; create type far.mood as enum ('glad'); alter table customers add mood far.mood;
        set session_replication_role = replica; insert into orders values (8, 99)""")
    assert "orders_customer_fkey" in cli.failure(*copying(shop, postgres))
    left = "select to_regnamespace('far'), to_regclass('customers_id_seq')"
    assert (postgres.tables(), postgres.sql(left)) == ([], [(None, None)])


def test_a_table_that_may_not_be_read_in_full_fails_the_copy(cli, shop, postgres):
    with shop.limited_to(5) as url:
        command = "import", url, "--store", postgres.url, "--all-tables"
        shop.sql("grant select on customers to public")
        assert "orders" in cli.failure(*command)
        shop.sql("grant select on orders to public; alter table orders enable row level security")
        assert "--allow-row-security" in cli.failure(*command)
    assert postgres.tables() == []


@pytest.mark.parametrize("selection", ["--all-tables", "--source-table=orders"])
def test_rows_need_no_spool(cli, shop, store, selection):
    shop.sql("insert into orders select n, 1 from generate_series(10, 100000) n")
    cli.ok("import", shop.url, selection, "--store", store.url, env={"TMPDIR": str(cli.folder / "absent")})
    assert store.sql("select count(*), sum(id) from orders") == shop.sql("select count(*), sum(id) from orders")


def test_it_works_through_a_pooler_on_both_sides(cli, shop, postgres):
    source, target = (f"postgres://postgres@{service('PGBOUNCER')}{urlsplit(db.url).path}" for db in (shop, postgres))
    for _ in range(2):
        cli.ok("import", source, "--all-tables", "--store", target, "--mode", "mirror")
    assert contents(postgres) == contents(shop)


def test_a_key_copies_once_and_refuses_other_rows(cli, shop, postgres):
    command = copying(shop, postgres, "--key", "first")
    assert [cli.ok(*command)["status"] for _ in range(2)] == ["committed", "already_committed"]
    shop.sql("insert into orders values (8, 1)")
    assert "first" in cli.failure(*command)
    assert postgres.rows("orders") == [(7, 1)]


@pytest.mark.parametrize("all_tables", [True, "public"])
def test_a_pipeline_copies_a_database_beside_a_file(cli, shop, postgres, all_tables):
    imports = {
        "shop": {"source": "store:shop", "all_tables": all_tables, "exclude": "orders", "mode": "mirror"},
        "items": {"source": cli.write("items.csv", CSV), "mode": "overwrite"},
    }
    stores = {"shop": shop.url, "default": postgres.url}
    cli.write("pipeline.yaml", yaml.safe_dump({"stores": stores, "imports": imports}))
    cli.ok("run", "pipeline.yaml", "--plan")
    assert postgres.tables() == []
    for _ in range(2):
        cli.ok("run", "pipeline.yaml")
    assert (postgres.tables(), postgres.rows("customers")) == (["customers", "items"], [(1, "Ada")])


def test_the_service_copies_one_of_its_stores(serve, shop, postgres):
    server = serve(postgres, stores={"shop": shop.url})
    with refused(("PERMISSION_DENIED", "INVALID_ARGUMENT")):
        server.start(shop.url, options={"all_tables": "true"})
    job = server.run("store:shop", options={"all_tables": "true"})
    assert (status(job), job.error, contents(postgres)) == ("COMMITTED", "", contents(shop))


def test_a_token_copies_only_the_tables_in_its_scope(serve, shop, postgres):
    token = {"secret": SECRET, "tables": ["cust*"], "sources": ["store:shop"]}
    caller = serve(postgres, stores={"shop": shop.url}, tokens={"limited": token}).caller(SECRET)
    assert "matches no table" in caller.run("store:shop", options={"all_tables": "true", "include": "orders"}).error
    job = caller.run("store:shop", options={"all_tables": "true"})
    assert (status(job), job.error, postgres.tables()) == ("COMMITTED", "", ["customers"])


@pytest.mark.parametrize("scope", [{"stores": ["default"]}, {"allow": ["write"]}], ids=str)
def test_a_token_cannot_copy_a_store_that_it_may_not_read(serve, small, sqlite, scope):
    caller = serve(sqlite, stores={"shop": small.url}, tokens={"limited": {"secret": SECRET} | scope}).caller(SECRET)
    with refused("PERMISSION_DENIED"):
        caller.start("store:shop", options={"all_tables": "true"})
    assert sqlite.tables() == []
