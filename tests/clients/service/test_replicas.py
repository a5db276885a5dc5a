"""Replica processes on one PostgreSQL ledger and one bucket: racing, dying, pausing and restarting."""

import itertools
import signal
import threading

import grpc
import pyarrow as pa
import pytest
from support.objects import KEY, SECRET, everything_in
from support.serving import LARGE, LARGE_ROWS, ORDER_ROWS, REFUSED, orders, status, wait_for

pytest_plugins = ["support.serving"]

ROWS = [(1, "nail"), (2, "bolt")]


def test_eight_racing_pushes_of_one_key_store_once(cluster, postgres, pool):
    replicas, barrier = cluster.start(), threading.Barrier(8)

    def push(number):
        barrier.wait(60)
        return replicas[number % 3].push({"table": "orders", "key": "batch-17"})["status"]

    assert sorted(pool.map(push, range(8))) == ["already_committed"] * 7 + ["committed"]
    assert orders(postgres) == ORDER_ROWS


def test_replicas_that_start_at_once_share_one_new_ledger(cluster, pool):
    replicas = list(pool.map(lambda _: cluster.add(), range(3)))
    jobs = set(pool.map(lambda replica: replica.push(["orders"])["job"], replicas))
    assert [{job.id for job in replica.jobs()} for replica in replicas] == [jobs] * 3


def test_any_replica_gets_lists_watches_and_cancels_any_job(cluster, postgres, gate, inbox):
    first, second, third = cluster.start()
    job = first.start(inbox / "orders.csv")
    wait_for(gate.held)
    assert (status(second.job(job)), [listed.id for listed in third.jobs()]) == ("RUNNING", [job])
    updates = (reply.job for reply in second.call("WatchJob", id=job))
    assert status(next(update for update in updates if update.progress.bytes)) == "RUNNING"

    third.call("CancelJob", id=job)

    assert status([*updates][-1]) == "CANCELLED"
    gate.open()
    assert orders(postgres) == []


def test_a_job_that_outlasts_its_lease_stays_with_its_living_replica(cluster, postgres, gate, inbox):
    first, second = cluster.start(2)
    job = first.start(inbox / "orders.csv")
    (session,) = wait_for(gate.held)
    wait_for(
        lambda: postgres.sql("select 1 from pg_stat_activity where pid = %s and now() - xact_start > '4s'", session)
    )
    gate.open()
    assert (second.ended(job).attempts, orders(postgres)) == (1, ROWS)


def test_a_job_whose_replica_is_killed_finishes_once_in_the_same_trace(cluster, postgres, gate, inbox):
    first, *others = cluster.start()
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    job = first.caller(traceparent=f"00-{trace}-00f067aa0ba902b7-01").start(inbox / "orders.csv")
    wait_for(gate.held)
    holder = first.job(job).replica

    first.kill()
    gate.open()

    ended = others[0].ended(job)
    assert (status(ended), ended.attempts, orders(postgres)) == ("COMMITTED", 2, ROWS)
    assert ended.replica != holder
    assert sum(other.metric("weirgate_takeovers_total") for other in others) == 1
    assert {span["trace_id"] for other in others for span in other.spans(job)} == {trace}


def test_a_job_whose_replica_is_paused_finishes_meanwhile_and_is_not_doubled(cluster, postgres, gate, inbox):
    first, second, _ = cluster.start()
    job = first.start(inbox / "orders.csv")
    wait_for(gate.held)

    first.process.send_signal(signal.SIGSTOP)
    gate.open()
    ended = second.ended(job)
    assert (status(ended), ended.attempts, orders(postgres)) == ("COMMITTED", 2, ROWS)

    first.process.send_signal(signal.SIGCONT)
    wait_for(lambda: not first.metric("weirgate_running_imports"))
    assert (first.job(job), orders(postgres)) == (ended, ROWS)
    assert first.push(["afterwards"])["status"] == "committed"


def test_a_takeover_reads_only_the_files_that_were_first_found(cluster, postgres, gate, inbox):
    first, second = cluster.start(2)
    job = first.start(inbox / "*.csv", table="orders")
    wait_for(gate.held)
    (inbox / "late.csv").write_text("id,item\n3,nut\n")

    first.kill()
    gate.open()

    assert (status(second.ended(job)), orders(postgres)) == ("COMMITTED", ROWS)


def test_a_takeover_fails_if_a_file_has_changed(cluster, postgres, gate, inbox):
    first, second = cluster.start(2)
    job = first.start(inbox / "orders.csv")
    wait_for(gate.held)

    first.kill()
    (inbox / "orders.csv").write_text("id,item\n3,nut\n")
    gate.open()

    ended = second.ended(job)
    assert (status(ended), orders(postgres)) == ("FAILED", [])
    assert "changed" in ended.error


def assert_no_secret_is_kept(cluster):
    assert b"started" in everything_in(cluster.ledger)
    logs = b"".join(replica.log.read_bytes() for replica in cluster.replicas)
    assert SECRET.encode() not in everything_in(cluster.ledger) + everything_in(cluster.store) + logs


def test_a_job_with_named_credentials_is_taken_over(cluster, postgres, gate):
    bucket, prefix = cluster.bucket, f"s3://{cluster.bucket.name}/landing"
    bucket.put("landing/orders.csv", b"id,item\n1,nail\n2,bolt\n")
    landing = {"prefix": prefix, "user": KEY, "password": SECRET, "endpoint": f"http://{bucket.endpoint}"}
    first, second = cluster.start(2, allow_sources=[prefix], credentials={"landing": landing})
    job = first.start(f"{prefix}/orders.csv")
    wait_for(gate.held)

    first.kill()
    gate.open()

    assert (status(second.ended(job)), orders(postgres)) == ("COMMITTED", ROWS)
    assert_no_secret_is_kept(cluster)


def test_a_job_with_a_secret_in_its_address_is_lost_and_the_secret_is_kept_nowhere(cluster, postgres, gate, sites):
    site, _ = sites
    address = site.publish(f"orders.csv?X-Amz-Signature={SECRET}", b"id,item\n1,nail\n")
    first, second = cluster.start(2, allow_sources=[site.url], env={"WEIRGATE_LOG": "weirgate=debug"})
    job = first.start(address)
    wait_for(gate.held)
    assert_no_secret_is_kept(cluster)

    first.kill()
    gate.open()

    ended = second.ended(job)
    assert (status(ended), second.metric("weirgate_lost_jobs_total"), orders(postgres)) == ("LOST", 1, [])
    assert "credentials" in ended.error and SECRET not in str(ended)
    assert_no_secret_is_kept(cluster)


def test_a_push_whose_replica_is_killed_is_lost_and_may_be_sent_again(cluster, postgres, gate, pool):
    first, second = cluster.start(2)
    pushing = pool.submit(first.push, {"table": "orders", "key": "k"}, LARGE)
    wait_for(gate.held)
    (job,) = second.jobs()

    first.kill()
    gate.open()

    assert isinstance(pushing.exception(), REFUSED)
    assert status(second.ended(job.id)) == "LOST"
    assert second.push({"table": "orders", "key": "k"}, LARGE)["status"] == "committed"
    assert orders(postgres) == LARGE_ROWS


def test_a_small_push_whose_replica_is_killed_is_stored_once_when_it_is_sent_again(cluster, postgres, gate, pool):
    first, second = cluster.start(2)
    pushing = pool.submit(first.push, {"table": "orders", "key": "k"})
    wait_for(gate.held)

    first.kill()
    gate.open()

    assert isinstance(pushing.exception(), REFUSED)
    assert second.push({"table": "orders", "key": "k"})["status"] in ("committed", "already_committed")
    assert orders(postgres) == ORDER_ROWS


def test_a_push_that_committed_as_its_replica_died_is_found_by_its_receipt(cluster, postgres, gate, pool):
    postgres.sql("""
        drop trigger gate on orders;
        create constraint trigger gate after insert on orders initially deferred for each row execute function gate()
    """)
    first, second = cluster.start(2)
    pool.submit(first.push, ["orders"], LARGE)
    wait_for(gate.held)
    (job,) = second.jobs()

    first.kill()
    gate.open()

    assert (status(second.ended(job.id)), orders(postgres)) == ("COMMITTED", LARGE_ROWS)


def test_sigterm_hands_a_job_over_without_waiting_for_its_lease(cluster, postgres, gate, inbox):
    first, second = cluster.add(lease="1h", grace_period=0), cluster.add()
    job = first.start(inbox / "orders.csv")
    wait_for(gate.held)

    first.process.terminate()
    assert first.process.wait(60) == 0
    gate.open()

    assert (status(second.ended(job)), orders(postgres)) == ("COMMITTED", ROWS)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_single_server_resumes_its_job_when_it_is_back(serve, postgres, gate, inbox, how):
    config = {"allow_sources": [inbox], "grace_period": 0, "lease": "1s"}
    server = serve(postgres, **config)
    job = server.start(inbox / "orders.csv")
    wait_for(gate.held)

    server.process.send_signal(how)
    server.process.wait(60)
    gate.open()

    assert (status(serve(postgres, **config).ended(job)), orders(postgres)) == ("COMMITTED", ROWS)


def test_a_lost_ledger_connection_is_made_again(cluster):
    replica = cluster.add()
    job = replica.push(["orders"])["job"]
    others = "datname = current_database() and pid <> pg_backend_pid()"
    assert cluster.ledger.sql(f"select pg_terminate_backend(pid, 30000) from pg_stat_activity where {others}")

    def found():
        try:
            return replica.job(job)
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE

    assert status(wait_for(found)) == "COMMITTED"
    assert replica.ready()


def test_a_rolling_restart_under_load_loses_no_acknowledged_import_and_doubles_none(cluster, postgres, inbox, pool):
    replicas, numbers, turns = cluster.start(grace_period="200ms"), itertools.count(), itertools.count()
    acknowledged, started, done = [], [], threading.Event()
    postgres.sql("""
        create table orders (id bigint, item text);
        create function slow() returns trigger language plpgsql as 'begin perform pg_sleep(0.15); return null; end';
        create trigger slow after insert on orders execute function slow()
    """)

    def retry(call):
        def attempt():
            try:
                return call(replicas[next(turns) % 3])
            except (grpc.RpcError, *REFUSED):
                return None

        return wait_for(attempt)

    def push(number):
        rows = pa.table({"id": [number] * 2, "item": ["a", "b"]})
        retry(lambda replica: replica.push({"table": "orders", "key": str(number)}, rows))

    def start(number):
        (source := inbox / f"{number}.csv").write_text(f"id,item\n{number},a\n{number},b\n")
        started.append(retry(lambda replica: replica.start(source, table="orders", key=str(number))))
        retry(lambda replica, job=started[-1]: replica.ended(job))

    def produce(send):
        while not done.is_set():
            send(number := next(numbers))
            acknowledged.append(number)

    def wait_for_more():
        before = len(acknowledged)
        wait_for(lambda: len(acknowledged) > before + 10)

    producers = [pool.submit(produce, send) for send in (push, push, push, push, start, start)]
    try:
        for place, old in enumerate(list(replicas)):
            wait_for_more()
            old.process.terminate()
            assert old.process.wait(60) == 0
            replicas[place] = cluster.add(grace_period="200ms")
        wait_for_more()
    finally:
        done.set()
    for producer in producers:
        producer.result()

    assert {status(replicas[0].ended(job)) for job in started} <= {"COMMITTED", "ALREADY_COMMITTED"}
    stored = postgres.sql("select id, count(*) from orders group by id order by id")
    assert stored == [(number, 2) for number in sorted(acknowledged)]
