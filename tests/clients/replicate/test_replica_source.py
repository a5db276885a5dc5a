"""What a replica asks of its source, what it leaves there, and when it must stop."""

import shutil
import signal
import time
from pathlib import Path

import psycopg
import pytest
from conftest import service
from support.clusters import cluster
from support.replicating import LOGICAL, logical_cluster, on_both_versions, publications, slots, wait_until_equal
from support.serving import wait_for
from support.stores import on

pytest_plugins = ["support.replicating", "support.stores", "support.serving"]

ORDERS = "create table orders (id int primary key, item text); insert into orders values (1, 'nail')"


def test_a_server_that_is_not_ready_is_told_all_that_it_needs(replicate, postgres, sqlite):
    postgres.sql("create table log (n int)")
    with postgres.limited_to(5) as address:
        error = replicate.error(address, sqlite)

    for remedy in (
        "SET wal_level = logical",
        "GRANT CREATE ON DATABASE",
        "REPLICATION",
        "REPLICA IDENTITY FULL",
        "OWNER TO",
    ):
        assert remedy in error


@pytest.mark.parametrize(
    ("table", "remedy"),
    [
        ("table log (n int)", "ALTER TABLE public.log REPLICA IDENTITY FULL"),
        ("table log (n int primary key deferrable)", "not deferrable"),
        ("table log (n int primary key); alter table log replica identity nothing", "REPLICA IDENTITY FULL"),
        ("table log (n int) partition by list (n); create table part partition of log default", "public.part REPLICA"),
        ("unlogged table log (n int primary key)", "SET LOGGED"),
    ],
)
def test_a_table_whose_updates_would_fail_is_refused_before_anything_is_made(replicate, shop, sqlite, table, remedy):
    shop.sql(f"create {table}; insert into log values (1)")

    assert remedy in replicate.error(shop, sqlite)

    assert (slots(shop), publications(shop)) == ([], [])
    shop.sql("update log set n = 2")


@pytest.mark.parametrize("logical_server", ["18"], indirect=True)
def test_whole_rows_with_a_virtual_column_are_refused(replicate, source, sqlite):
    source.sql(
        "create table t (n int, twice int generated always as (n * 2) virtual); alter table t replica identity full"
    )

    assert "virtual column" in replicate.error(source, sqlite)


def test_a_table_that_loses_its_key_leaves_the_publication(replicate, shop, sqlite):
    running = replicate.start(shop, sqlite, "--source-table", "orders")
    wait_until_equal(shop, sqlite)

    shop.sql("alter table orders drop constraint orders_pkey")

    assert "no usable replica identity" in running.ended(1)["error"]
    shop.sql("update orders set item = 'pin'")


def test_a_first_copy_that_fails_leaves_nothing_in_the_source(replicate, source, sqlite):
    source.sql("create table t (id int primary key, day date); insert into t values (1, 'infinity')")

    assert "--type t.day=string" in replicate.error(source, sqlite)

    assert (slots(source), publications(source)) == ([], [])


def test_rows_that_the_replica_did_not_write_are_replaced_only_on_request(replicate, shop, sqlite):
    sqlite.sql("create table orders (id integer primary key, item text)")
    sqlite.sql("insert into orders values (7, 'mine')")

    assert "--resync" in replicate.error(shop, sqlite)
    assert (sqlite.rows("orders"), slots(shop)) == ([(7, "mine")], [])

    replicate(shop, sqlite, "--resync")
    assert sqlite.rows("orders") == shop.rows("orders")


def test_wrong_options_and_stores_are_refused(replicate, shop, sqlite, delta, clickhouse):
    assert "mirror or history" in replicate.error(shop, sqlite, "--mode", "upsert", status=2)
    assert "--where does not apply" in replicate.error(shop, sqlite, "--where", "id > 1", status=2)
    assert "did you mean" in replicate.error(shop, sqlite, "--source-table", "ordres")
    assert "store itself" in replicate.error(shop, shop, status=2)
    assert "cannot commit changes" in replicate.error(shop, clickhouse, status=2)
    arguments = "replicate", shop.url, "--store", delta.url, "--all-tables"
    assert "--commit-each-table" in replicate.cli.failure(*arguments)
    assert (slots(shop), publications(shop)) == ([], [])


def test_the_status_shows_the_lag_and_drop_removes_all(replicate, shop, sqlite):
    replicate(shop, sqlite, "--source-table", "orders=copy")
    shop.sql("insert into orders select n, md5(n::text) from generate_series(10, 20000) n")
    behind = replicate.status(shop, sqlite)
    assert (behind["active"], behind["tables"]) == (False, ["orders"])
    assert behind["held_bytes"] >= behind["lag_bytes"] > 1_000_000

    running = replicate.start(shop, sqlite, "--source-table", "orders=copy")
    wait_for(lambda: replicate.status(shop, sqlite)["lag_bytes"] < 100_000)
    assert "stop that first" in replicate.start(shop, sqlite, "--drop").ended(1)["error"]
    running.stop()
    wait_for(lambda: not replicate.status(shop, sqlite)["active"])

    assert replicate.start(shop, sqlite, "--drop").ended() == {"dropped": behind["slot"]}
    assert (slots(shop), publications(shop), sqlite.rows("copy")) == ([], [], shop.rows("orders"))


def test_an_idle_replica_lets_go_of_the_log_that_other_databases_write(replicate, logical_server, shop, sqlite):
    replicate.start(shop, sqlite)
    wait_until_equal(shop, sqlite)

    logical_server.sql("select pg_logical_emit_message(true, 'other', repeat('x', 17000000))")

    ((end,),) = shop.sql("select pg_current_wal_lsn() - 1000000")
    confirmed = "select 1 from pg_replication_slots where database = current_database() and confirmed_flush_lsn > %s"
    wait_for(lambda: shop.sql(confirmed, end))


def test_the_source_shuts_down_while_the_store_is_stuck(replicate, postgres):
    with logical_cluster() as server, psycopg.connect(postgres.url) as holder:
        server.sql(ORDERS)
        running = replicate.start(server, postgres)
        wait_until_equal(server, postgres)
        holder.execute("lock table orders")
        server.sql("insert into orders values (2, 'bolt')")
        running.wait_for_notice("waiting for")
        sender = server.sql("select pid, state from pg_stat_replication")
        # Past the `wal_sender_timeout` that the replica sets for its session.
        time.sleep(22)
        assert server.sql("select pid, state from pg_stat_replication") == sender and sender[0][1] == "streaming"

        server.run("pg_ctl", "-D", "data", "-m", "fast", "-t", "30", "stop")

        holder.rollback()
        server.start(**LOGICAL).sql("insert into orders values (3, 'nut')")
        wait_until_equal(server, postgres)


@on_both_versions
@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        ("select pg_drop_replication_slot('weirgate_{}')", "is gone"),
        ("select pg_replication_slot_advance('weirgate_{}', pg_current_wal_lsn())", "is past the copy"),
        ("drop publication weirgate_{}", "was dropped"),
        ("drop publication weirgate_{0}; create publication weirgate_{0} for table orders", "was altered"),
        ("alter publication weirgate_{} set (publish = 'insert')", "was altered"),
    ],
)
def test_a_gap_in_the_log_is_a_stop_that_resync_mends(replicate, shop, sqlite, harm, reason):
    name = shop.url[-12:]
    replicate(shop, sqlite, "--slot", name)
    shop.sql("delete from orders where id = 1")
    shop.sql(harm.format(name))

    error = replicate.error(shop, sqlite, "--slot", name)
    assert reason in error and "--resync" in error

    replicate(shop, sqlite, "--slot", name, "--resync")
    shop.sql("insert into orders values (4, 'pin')")
    replicate(shop, sqlite, "--slot", name)
    assert sqlite.rows("orders") == shop.rows("orders")


@on("sqlite", "delta")
def test_a_store_that_was_restored_is_a_stop(replicate, shop, target, tmp_path):
    replicate(shop, target)
    place = Path(target.url.partition(":")[2])
    copy = shutil.copytree if place.is_dir() else shutil.copy
    copy(place, tmp_path / "backup")
    shop.sql("delete from orders where id = 1")
    replicate(shop, target)
    place.rename(tmp_path / "newer")
    (tmp_path / "backup").rename(place)

    assert "is past the copy" in replicate.error(shop, target)


def test_a_slot_whose_log_was_removed_is_a_stop(replicate, sqlite):
    with logical_cluster(max_slot_wal_keep_size="1MB") as server:
        server.sql(ORDERS)
        replicate(server, sqlite)
        for _ in range(3):
            server.sql("update orders set item = item || '.'; select pg_switch_wal()")
        server.sql("checkpoint")

        assert "max_slot_wal_keep_size" in replicate.error(server, sqlite)
        assert replicate.status(server, sqlite)["lost"]
        replicate(server, sqlite, "--resync")
        assert sqlite.rows("orders") == server.rows("orders")


def test_a_failover_is_a_stop(replicate, sqlite):
    with logical_cluster() as primary:
        primary.sql(ORDERS)
        replicate(primary, sqlite)
        with cluster(standby_of=primary) as standby:
            assert "it is a standby" in replicate.error(standby.start(**LOGICAL), sqlite)
            standby.sql("select pg_promote()")
            standby.sql("insert into orders values (2, 'bolt')")

            assert "failed over" in replicate.error(standby, sqlite)
            replicate(standby, sqlite, "--resync")
            assert sqlite.rows("orders") == standby.rows("orders")


@pytest.mark.parametrize("later_rows", [0, 5000])
def test_a_source_that_was_restored_with_its_slot_is_a_stop(replicate, sqlite, later_rows):
    with logical_cluster() as server:
        server.sql(ORDERS)
        replicate(server, sqlite)
        server.run("pg_ctl", "-D", "data", "-m", "fast", "stop")
        server.run("cp", "-a", "data", "backup")
        server.start(**LOGICAL).sql("insert into orders select n, 'lost' from generate_series(2, 1000) n")
        replicate(server, sqlite)
        server.crash()
        server.run("sh", "-c", "rm -r data && mv backup data")
        server.start(**LOGICAL).sql(f"insert into orders select -n, 'new' from generate_series(1, {later_rows}) n")

        error = replicate.error(server, sqlite)

        assert "restored" in error and "--resync" in error and len(sqlite.rows("orders")) == 1000


@pytest.mark.parametrize("method", ["scram-sha-256", "md5"])
def test_the_log_is_read_over_tls_by_a_role_with_a_password(replicate, sqlite, method):
    shared = Path(service("POSTGRES_FOLDER"))
    with cluster() as server:
        server.run("cp", shared / "data/server.crt", shared / "data/server.key", "data")
        (server.folder / "data/pg_hba.conf").write_text(f"host all postgres all trust\nhostssl all ada all {method}\n")
        server.start(**LOGICAL, ssl="on", password_encryption=method)
        server.sql(
            f"create role ada login replication password 'sec ret'; grant create on database postgres to ada; {ORDERS}"
        )
        server.sql("alter table orders owner to ada")
        binding = "&channel_binding=require" if "scram" in method else ""
        address = f"postgres://ada:sec%20ret@localhost:{server.port}/postgres?sslmode=verify-full{binding}"
        address += f"&sslrootcert={shared}/authority.crt"

        error = replicate.error(address.replace("sec%20", "wrong"), sqlite)
        assert "password authentication failed" in error and "wrongret" not in error
        replicate(address, sqlite)
        server.sql("insert into orders values (2, 'bolt')")
        assert "sec%20ret" not in str(replicate(address, sqlite))
        assert sqlite.rows("orders") == server.rows("orders")


def test_one_replica_of_the_service_reads_the_slot_and_another_takes_over(serve, shop, postgres):
    consumers = {"shop": {"source": shop.url, "all_tables": True}}
    first = serve(postgres, consumers=consumers)
    wait_until_equal(shop, postgres)
    second = serve(postgres, consumers=consumers)
    shop.sql("insert into orders values (4, 'pin')")
    wait_until_equal(shop, postgres)
    assert second.metric("weirgate_consumer_messages_total") == 0

    first.process.send_signal(signal.SIGKILL)
    shop.sql("delete from orders where id = 1")

    wait_until_equal(shop, postgres)
    wait_for(lambda: second.series("weirgate_replication_held_bytes"))
    (consumer,) = second.call("ListJobs").consumers
    assert (consumer.topic, consumer.error) == (shop.url, "") and consumer.held_bytes >= consumer.lag_bytes
