"""Changes of a source's tables, of which the log says little or nothing."""

import signal

import psycopg
import pytest
from support.replicating import LARGE, STORES, notices, on_both_versions, wait_until_equal
from support.serving import wait_for
from support.stores import on, rows_if_any

pytest_plugins = ["support.replicating", "support.stores"]

AGAIN = "is copied again"
PARTITIONED = """
    create table events (id int, day int, note text, primary key (id, day)) partition by list (day);
    create table day_1 partition of events for values in (1);
    create table day_2 (note text, day int not null, id int not null);
    alter table events attach partition day_2 for values in (2);
    insert into events values (1, 1, 'a'), (2, 2, 'b')"""


@on(*STORES)
def test_a_new_column_follows_from_the_log_unless_it_has_filled_the_rows(replicate, shop, target):
    replicate(shop, target)
    shop.sql(
        "insert into orders values (4, 'pin'); alter table orders add note text; update orders set note = 'x' where id = 1"
    )
    assert not notices(replicate(shop, target), AGAIN) and target.rows("orders") == shop.rows("orders")

    for default in "7; alter table orders alter n0 drop default", "(random() * 1000)::int":
        shop.sql(f"alter table orders add n{int('random' in default)} int default {default}")

        assert notices(replicate(shop, target), "a column was added with values")
        assert target.rows("orders") == shop.rows("orders")


@on("postgres", "sqlite", "duck", "mariadb")
def test_a_renamed_column_keeps_its_values_and_its_changes(replicate, shop, target):
    replicate(shop, target)
    shop.sql("update orders set item = 'pin' where id = 1")
    shop.sql("alter table orders rename item to article; alter table orders rename id to number")
    shop.sql("insert into orders values (4, 'screw')")

    assert not notices(replicate(shop, target), AGAIN)

    assert target.rows("orders") == shop.rows("orders")
    assert target.sql("select article from orders where number = 1") == [("pin",)]


def test_delta_keeps_a_renamed_column_beside_the_new_one(replicate, shop, delta):
    replicate(shop, delta)
    shop.sql("alter table orders rename item to article; update orders set article = 'pin' where id = 1")

    replicate(shop, delta)

    assert delta.rows("orders") == [(1, "nail", "pin"), (2, "bolt", "bolt"), (3, "nut", "nut")]


@on(*STORES)
def test_a_dropped_column_keeps_its_values(replicate, shop, target):
    replicate(shop, target)
    shop.sql("update orders set item = 'pin' where id = 1; alter table orders drop item")
    assert notices(replicate(shop, target), "keeps its values")

    shop.sql("insert into orders values (4); update orders set id = 20 where id = 2")
    assert replicate(shop, target)["notices"] == []
    shop.sql("alter table orders add n int default 0")
    replicate(shop, target)

    assert target.rows("orders") == [(1, "pin", 0), (3, "nut", 0), (4, None, 0), (20, "bolt", 0)]


@on("postgres", "sqlite")
@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ("drop item, add item int", "item_before_1"),
        (
            "add fresh text; update orders set fresh = 'x'; alter table orders rename item to old; alter table orders rename fresh to item",
            "old",
        ),
        ("alter item type int using length(item)", "item_before_1"),
    ],
)
def test_a_column_that_takes_anothers_name_or_type_leaves_the_old_values(replicate, shop, target, change, kept):
    replicate(shop, target)
    shop.sql(f"alter table orders {change}")

    replicate(shop, target)

    assert target.sql("select id, item from orders order by id") == shop.sql("select id, item from orders order by id")
    assert target.sql(f"select {kept} from orders order by id") == [("nail",), ("bolt",), ("nut",)]


@on(*STORES)
def test_a_widened_column_takes_larger_values(replicate, source, target):
    source.sql(
        "create table t (id int primary key, code varchar(2), price numeric(4, 2)); insert into t values (1, 'a', 1)"
    )
    replicate(source, target)
    source.sql("alter table t alter code type varchar(9), alter price type numeric(9, 2)")
    source.sql("insert into t values (2, 'longer', 12345.67)")
    assert not notices(replicate(source, target), AGAIN)
    source.sql("alter table t alter id type bigint; insert into t values (5000000000, 'b', 2)")

    replicate(source, target)

    assert [(id, code, float(price)) for id, code, price in target.rows("t")] == [
        (1, "a", 1),
        (2, "longer", 12345.67),
        (5000000000, "b", 2),
    ]


@on_both_versions
@pytest.mark.parametrize(
    ("change", "is_copied"),
    [
        ("alter table orders alter item type text using upper(item)", True),
        ("alter table orders add n int; update orders set n = 1; alter table orders drop n, add n int", True),
        ("alter table orders drop constraint orders_pkey, add primary key (item)", True),
        (
            "drop table orders; create table orders (id int primary key, item text); insert into orders values (9, 'a')",
            True,
        ),
        ("vacuum full orders", False),
        ("alter table orders alter item set not null; create index on orders (item)", False),
    ],
)
def test_a_table_is_copied_again_just_if_the_log_lacks_its_rows(replicate, shop, postgres, change, is_copied):
    shop.sql("create table other (id int primary key)")
    running = replicate.start(shop, postgres)
    wait_until_equal(shop, postgres)

    shop.sql(change)
    shop.sql("insert into orders values (4, 'pin'); insert into other values (1)")

    wait_until_equal(shop, postgres)
    wait_until_equal(shop, postgres, "other")
    assert len(notices(running.stop(), AGAIN)) == is_copied


@on_both_versions
@pytest.mark.parametrize(
    ("change", "is_copied"),
    [
        ("update events set day = 2 where id = 1; insert into events values (3, 2, 'c')", False),
        ("create table day_3 partition of events for values in (3); insert into events values (3, 3, 'c')", False),
        (
            "create table day_3 (like events including all); alter table events attach partition day_3 for values in (3)",
            False,
        ),
        ("truncate day_1", True),
        ("alter table events detach partition day_1", True),
        ("drop table day_2", True),
        (
            "create table day_3 (like events); insert into day_3 values (3, 3, 'c'); alter table events attach partition day_3 for values in (3)",
            True,
        ),
        (
            "create table day_3 partition of events for values in (3); insert into events values (3, 3, 'c'); drop table day_3",
            True,
        ),
        ("alter table events add n int default 1", True),
    ],
)
def test_a_partitioned_table_is_one_table_whatever_happens_to_its_partitions(
    replicate, source, sqlite, change, is_copied
):
    source.sql(PARTITIONED)
    replicate(source, sqlite, "--source-table", "events")
    source.sql(change)

    report = replicate(source, sqlite, "--source-table", "events")

    assert sqlite.rows("events") == source.rows("events")
    assert len(notices(report, AGAIN)) == is_copied


def test_a_renamed_label_of_an_enum_reaches_the_rows(replicate, source, sqlite):
    source.sql(
        "create type mood as enum ('sad'); create table t (id int primary key, mood mood); insert into t values (1, 'sad')"
    )
    replicate(source, sqlite)
    source.sql("alter type mood rename value 'sad' to 'blue'")

    replicate(source, sqlite)

    assert sqlite.rows("t") == [(1, "blue")]


@on("postgres", "delta")
def test_tables_that_come_later_are_followed_once_they_can_be(replicate, shop, target):
    shop.sql(PARTITIONED)
    running = replicate.start(
        shop, target, "--all-tables", "--exclude", "skip*", "--exclude", "events", "--batch-time", "100ms"
    )
    assert "matches no table" in running.ended(1)["error"]
    shop.sql("create table skipped (n int)")
    running = replicate.start(
        shop, target, "--all-tables", "--exclude", "skip*", "--exclude", "events", "--batch-time", "100ms"
    )
    wait_until_equal(shop, target)

    shop.sql("create table later (id int); insert into later values (1)")
    running.wait_for_notice("public.later has no usable replica identity")
    shop.sql("update later set id = 2; alter table later add primary key (id); insert into later values (3)")

    wait_until_equal(shop, target, "later")
    assert target.tables() == ["later", "orders"]


def test_a_table_that_was_left_out_for_a_while_or_dropped_in_the_store_is_copied_again(replicate, shop, sqlite):
    shop.sql("create table other (id int primary key)")
    replicate(shop, sqlite)
    shop.sql("insert into other values (1)")
    assert notices(replicate(shop, sqlite, "--source-table", "orders"), "other is no longer followed")
    sqlite.sql("drop table orders")

    replicate(shop, sqlite)

    assert (sqlite.rows("other"), sqlite.rows("orders")) == ([(1,)], shop.rows("orders"))


def test_a_copy_that_lacks_a_moved_row_is_made_again(replicate, shop, sqlite):
    shop.sql(f"update orders set item = {LARGE}")
    replicate(shop, sqlite)
    sqlite.sql("delete from orders where id = 1")
    shop.sql("update orders set id = 10 where id = 1")

    assert notices(replicate(shop, sqlite), "lacks a row that its source has")
    assert sqlite.rows("orders") == shop.rows("orders")


def test_the_other_tables_go_on_while_a_large_one_is_copied_again(replicate, shop, postgres):
    shop.sql("create table large as select n as id, repeat(md5(n::text), 30) as text from generate_series(1, 10000) n")
    shop.sql("alter table large add primary key (id)")
    running = replicate.start(shop, postgres)
    wait_until_equal(shop, postgres)

    with psycopg.connect(postgres.url) as reader:
        reader.execute("lock table large in share mode")
        shop.sql("alter table large alter text type text using left(text, 950)")
        running.wait_for_notice("large is copied again")
        wait_for(lambda: postgres.sql("select 1 from pg_locks where relation = 'large'::regclass and not granted"))
        shop.sql("delete from large where id > 2; insert into orders values (4, 'pin')")

        wait_until_equal(shop, postgres)

    wait_until_equal(shop, postgres, "large")


def test_a_table_that_is_emptied_after_the_snapshot_is_not_copied_as_empty(replicate, shop, postgres):
    with psycopg.connect(shop.url) as holder, psycopg.connect(shop.url) as rewriter:
        # The slot waits for the first, and the second then gets its lock before the copy does.
        holder.execute("select txid_current()")
        running = replicate.start(shop, postgres, "--until-end")
        wait_for(lambda: shop.sql("select 1 from pg_locks where locktype = 'transactionid' and not granted"))
        running.process.send_signal(signal.SIGSTOP)
        holder.commit()
        wait_for(
            lambda: shop.sql(
                "select 1 from pg_replication_slots where confirmed_flush_lsn is not null and database = current_database()"
            )
        )
        rewriter.execute("alter table orders alter id type bigint")
        rewriter.commit()
        running.process.send_signal(signal.SIGCONT)

    running.ended()
    assert rows_if_any(postgres, "orders") == shop.rows("orders")


def test_a_table_that_gets_its_old_name_back_has_the_changes_in_between(replicate, shop, sqlite):
    replicate(shop, sqlite)
    for number, (old, new) in enumerate([("orders", "aside"), ("aside", "orders"), ("orders", "aside")]):
        shop.sql(f"alter table {old} rename to {new}")
        replicate(shop, sqlite)
        assert sqlite.rows(new) == shop.rows(new)

        shop.sql(f"insert into {new} values ({10 + number}, 'pin')")
        replicate(shop, sqlite)


@pytest.mark.parametrize("ending", ["truncate day_3", "drop table day_3; create table other (id int primary key)"])
def test_a_partition_that_lived_between_two_runs_leaves_no_rows(replicate, source, sqlite, ending):
    source.sql(PARTITIONED)
    replicate(source, sqlite)
    source.sql("create table day_3 partition of events for values in (3)")
    source.sql("insert into events values (3, 3, 'c')")
    source.sql(ending)

    replicate(source, sqlite)

    assert sqlite.rows("events") == source.rows("events")


def test_a_label_that_was_added_used_and_renamed_has_its_last_name(replicate, source, sqlite):
    source.sql("create type mood as enum ('sad'); create table days (id int primary key, mood mood)")
    replicate(source, sqlite)
    source.sql("alter type mood add value 'hapy'")
    source.sql("insert into days values (1, 'hapy')")
    source.sql("alter type mood rename value 'hapy' to 'happy'")

    replicate(source, sqlite)

    assert sqlite.rows("days") == [(1, "happy")]


@on("delta")
def test_the_table_that_was_written_last_may_be_dropped(replicate, shop, target):
    shop.sql("create table notes (id int primary key)")
    replicate(shop, target)
    shop.sql("insert into notes values (1)")
    replicate(shop, target)
    shop.sql("drop table notes; insert into orders values (4, 'pin')")

    replicate(shop, target)

    assert target.rows("orders") == shop.rows("orders")
