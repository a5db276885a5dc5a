"""A second run brings a PostgreSQL database's copy up to date."""

import json

import pytest
from support.copies import contents, copying, counts

pytest_plugins = ["support.copies", "support.stores"]

SHOP = """
    create type mood as enum ('glad', 'sad');
    create table customers (id serial primary key, email varchar(20) unique, mood mood, referrer int references customers);
    create table orders (
        id int generated always as identity primary key, customer int references customers on delete cascade,
        price numeric, doubled numeric generated always as (price * 2) stored);
    create table lines ("order" int references orders, item text, primary key ("order", item));
    create table nothing (id int primary key);
    insert into customers (email, mood) values ('ada', 'glad'), ('bo', null), ('cy', 'sad');
    insert into orders (customer, price) values (1, 1.0), (2, 2), (3, 3);
    insert into lines values (1, 'nail'), (2, 'bolt')"""
CHANGES = """
    delete from lines where "order" = 2; delete from customers where id = 2;
    insert into customers (email, referrer) values ('di', 5), ('ed', null);
    update orders set price = 1.00, customer = 4 where id = 1;
    insert into orders (customer, price) values (5, 4);
    insert into lines values (4, 'nut')"""
LOG = "create table log (message text); insert into log values ('twice'), ('twice')"
CIRCLE = """
    create table teams (id int primary key, captain int);
    create table players (id int primary key, team int references teams);
    alter table teams add foreign key (captain) references players;
    insert into teams values (1, null); insert into players values (7, 1); update teams set captain = 7"""

to_equal = pytest.mark.parametrize(
    "options", [["--mode", "mirror"], ["--mode", "overwrite"], ["--mode", "overwrite", "--recreate"]], ids=" ".join
)


@pytest.fixture
def again(cli, origin, postgres):
    """Copies the shop, changes it, and runs the copy with these options."""

    def run(changes, *options, setup=SHOP, first=()):
        origin.sql(setup)
        cli.ok(*copying(origin, postgres, *first))
        origin.sql(changes)
        return cli.run(*copying(origin, postgres, *options), "--json")

    return run


def succeeded(done):
    assert done.returncode == 0, done.stdout.decode()
    return json.loads(done.stdout)


def test_a_mirror_writes_only_what_has_changed(again, origin, postgres):
    done = succeeded(again(CHANGES, "--mode", "mirror"))
    assert contents(postgres) == contents(origin)
    expected = {"customers": (2, 0, 1, 2), "orders": (1, 1, 1, 1), "lines": (1, 0, 1, 1), "nothing": (0, 0, 0, 0)}
    assert counts(done) == expected


@to_equal
def test_the_copy_is_equal_again_and_its_sequences_follow(again, origin, postgres, options):
    changes = f"{CHANGES}; insert into log values ('more'); select setval('orders_id_seq', 50)"
    succeeded(again(changes, *options, setup=f"{SHOP}; {LOG}"))
    assert contents(postgres) == contents(origin)
    assert postgres.sql("insert into orders default values returning id") == [(51,)]


def test_an_upsert_keeps_the_rows_that_the_source_has_lost(again, postgres):
    succeeded(again(CHANGES, "--mode", "upsert"))
    assert postgres.sql("select id, customer, doubled::text from orders order by id") == [
        (1, 4, "2.00"),
        (2, 2, "4"),
        (3, 3, "6"),
        (4, 5, "8"),
    ]


def test_a_sequence_never_moves_back(cli, origin, postgres):
    origin.sql(SHOP)
    cli.ok(*copying(origin, postgres))
    postgres.sql("select setval('customers_id_seq', 1000)")
    cli.ok(*copying(origin, postgres, "--mode", "upsert"))
    assert postgres.sql("select nextval('customers_id_seq')") == [(1001,)]


def test_history_keeps_each_version_in_the_exact_types(again, postgres):
    history = "--mode", "history", "--as-of"
    succeeded(again(CHANGES, *history, "2024-03-02", first=[*history, "2024-03-01"]))
    versions = "select id, price::text, doubled::text, valid_to is null from orders order by id, valid_from"
    assert postgres.sql(versions) == [
        (1, "1.0", "2.0", False),
        (1, "1.00", "2.00", True),
        (2, "2", "4", False),
        (3, "3", "6", True),
        (4, "4", "8", True),
    ]
    assert postgres.sql("select distinct pg_typeof(mood)::text from customers") == [("mood",)]


def test_a_second_append_fails_on_the_keys_and_doubles_nothing(again, origin, postgres):
    assert again("select", setup=f"{SHOP}; {LOG}").returncode == 1
    assert contents(postgres) == contents(origin)


@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_a_table_with_no_key_is_named(cli, origin, postgres, mode):
    origin.sql(f"{SHOP}; {LOG}")
    assert "table log has no key" in cli.failure(*copying(origin, postgres, "--mode", mode))
    assert postgres.tables() == []


def test_a_unique_index_of_the_source_or_the_target_serves_as_the_key(cli, origin, postgres):
    origin.sql("create table a (id int not null unique); create table b (id int)")
    origin.sql("insert into a values (1); insert into b values (1)")
    postgres.sql("create table b (id int primary key)")
    cli.ok(*copying(origin, postgres, "--mode", "upsert"))
    assert counts(cli.ok(*copying(origin, postgres, "--mode", "upsert"))) == {"a": (0, 0, 0, 1), "b": (0, 0, 0, 1)}


@pytest.mark.parametrize("mode", ["mirror", "overwrite"])
def test_a_table_that_has_become_empty_needs_allow_empty(again, cli, origin, postgres, mode):
    assert b"--allow-empty" in again("delete from lines", "--mode", mode).stdout
    assert len(postgres.rows("lines")) == 2
    cli.ok(*copying(origin, postgres, "--mode", mode, "--allow-empty"))
    assert contents(postgres) == contents(origin)


@pytest.mark.parametrize("mode", ["mirror", "overwrite"])
@pytest.mark.parametrize(
    "change",
    [
        "create type size as enum ('small'); alter table customers add size size not null default 'small'",
        "alter table customers add code char(2); update customers set code = id; alter table customers alter code set not null",
        "alter table customers add number int generated always as identity",
        "create table notes (id serial primary key, customer int references customers); insert into notes values (1, 1)",
    ],
    ids=["new type", "required", "identity", "table"],
)
def test_a_new_column_or_table_comes_along(again, origin, postgres, change, mode):
    succeeded(again(change, "--mode", mode))
    assert contents(postgres) == contents(origin)


def test_a_new_column_is_refused_if_the_schema_may_not_change(again, postgres):
    done = again("alter table lines add size int", "--mode", "mirror", "--schema-changes", "none")
    assert done.returncode == 1 and b"size" in done.stdout
    assert postgres.rows("lines") == [(1, "nail"), (2, "bolt")]


@pytest.mark.parametrize(
    "change",
    [
        "delete from lines; delete from customers where id = 3; insert into customers (email) values ('cy')",
        "update customers set email = 'new' where id = 3; update customers set email = 'cy' where id = 1",
        "update customers set referrer = 3 where id = 1; alter table customers alter id type bigint",
        "update orders set customer = 3; delete from customers where id < 3",
        'insert into orders (customer) values (3); update lines set "order" = 4; delete from orders where id < 3',
    ],
    ids=["unique value reused", "unique value passed on", "wider type", "moved from a cascade", "moved from a parent"],
)
def test_a_mirror_follows_what_the_source_allowed(again, origin, postgres, change):
    succeeded(again(change, "--mode", "mirror", "--allow-empty"))
    assert contents(postgres) == contents(origin)


@to_equal
def test_tables_that_point_at_each_other_are_brought_up_to_date(again, origin, postgres, options):
    changes = "insert into teams values (2); insert into players values (8, 2); update teams set captain = id + 6"
    succeeded(again(changes, *options, setup=CIRCLE))
    assert contents(postgres) == contents(origin)


def test_a_plan_counts_what_a_mirror_would_change(cli, origin, postgres):
    origin.sql(SHOP)
    cli.ok(*copying(origin, postgres))
    before = contents(postgres)
    origin.sql(CHANGES)
    planned = cli.ok("plan", *copying(origin, postgres, "--mode", "mirror")[1:])
    assert (counts(planned)["customers"], contents(postgres)) == ((2, 0, 1, 2), before)
