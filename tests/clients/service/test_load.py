"""Queues, pools and limits, and clients or stores that are slow, broken or gone."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pyarrow as pa
from pyarrow import flight
from support.proxy import Proxy
from support.serving import (
    BULK,
    LARGE,
    ORDER_ROWS,
    ORDERS,
    Client,
    descriptor,
    detail,
    finish,
    orders,
    refused,
    status,
    wait_for,
)

pytest_plugins = ["support.serving"]

CSV = {"orders.csv": b"id,item\n1,nail\n"}
SESSIONS = "from pg_stat_activity where datname = current_database() and backend_type = 'client backend'"


def locks(store):
    here = "database = (select oid from pg_database where datname = current_database())"
    return store.sql(f"select mode from pg_locks where relation = 'orders'::regclass and {here}")


def test_work_past_the_cap_waits_and_past_the_queue_is_told_when_to_retry(serve, postgres, gate, pool, inbox):
    server = serve(postgres, max_imports=1, max_waiting=2, allow_sources=[inbox])
    pushes = [pool.submit(server.push, ["orders"], LARGE)]
    wait_for(gate.held)
    pushes += [pool.submit(server.push, ["orders"], LARGE) for _ in range(2)]
    wait_for(lambda: server.metric("weirgate_queue_depth") == 2)

    with refused("RESOURCE_EXHAUSTED"):
        server.push(["orders"], LARGE)
    large = {"orders.csv": b"id,item\n1," + b"x" * 300_000}
    for call in (
        lambda: server.upload(large, table="orders"),
        lambda: server.start(inbox / "orders.csv", table="orders"),
    ):
        with refused("RESOURCE_EXHAUSTED") as caught:
            call()
        assert detail(caught.value, "RetryInfo").retry_delay.ToMilliseconds() > 0
    assert (server.metric("weirgate_refused_total"), server.metric("weirgate_running_imports")) == (3, 1)
    assert len(gate.held()) == 1

    gate.open()
    assert [push.result()["status"] for push in pushes] == ["committed"] * 3
    assert (len(orders(postgres)), server.metric("weirgate_queue_depth")) == (9, 0)


def test_a_connected_caller_waits_no_longer_than_the_queue_timeout_but_a_started_job_does(serve, postgres, gate, inbox):
    server = serve(postgres, max_imports=1, queue_timeout="300ms", allow_sources=[inbox])
    server.start(inbox / "orders.csv")
    wait_for(gate.held)
    waiting = server.start(inbox / "orders.csv")

    with refused("RESOURCE_EXHAUSTED") as caught:
        server.upload(CSV)

    assert detail(caught.value, "RetryInfo") is not None
    gate.open()
    assert (status(server.ended(waiting)), len(orders(postgres))) == ("COMMITTED", 4)


def test_a_store_that_is_down_fails_only_its_own_imports(serve, sqlite):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = serve(sqlite, stores={"down": f"postgres://ada:hunter2@127.0.0.1:{closed.getsockname()[1]}/shop"})

        with refused("UNAVAILABLE") as caught:
            server.upload(CSV, store="down")

        assert detail(caught.value, "RetryInfo") is not None
        assert "hunter2" not in caught.value.details() + server.log.read_text()
        assert server.jobs(store="down")[0].retryable
        assert (server.push(["orders"])["status"], server.ready()) == ("committed", True)


def test_a_store_that_hangs_cannot_take_every_place(serve, sqlite, postgres, gate, pool):
    server = serve(sqlite, stores={"slow": postgres.url}, max_imports=4)
    pushes = [pool.submit(server.push, ["slow", "orders"], LARGE) for _ in range(6)]
    wait_for(lambda: len(gate.held()) + server.metric("weirgate_queue_depth") == 6)

    assert [server.push(["orders"], rows)["status"] for rows in (ORDERS, LARGE)] == ["committed"] * 2

    gate.open()
    assert [push.result()["status"] for push in pushes] == ["committed"] * 6


def test_imports_share_pooled_connections(serve, postgres, pool):
    postgres.sql("create table orders (id bigint, item text, session integer default pg_backend_pid())")
    server = serve(postgres, max_imports=2)
    list(pool.map(server.push, [["orders"]] * 24))
    ((rows, sessions),) = postgres.sql("select count(*), count(distinct session) from orders")
    assert rows == 72 and sessions <= 3


def test_an_import_plans_and_writes_on_one_connection(weirgate, postgres):
    address = urlsplit(postgres.url).netloc.rpartition("@")[2]
    with CountingProxy(address) as proxy:
        store = postgres.url.replace(address, proxy.address)
        weirgate.ok("import", weirgate.write("orders.csv", CSV["orders.csv"]), "--store", store)
    assert (proxy.connections, orders(postgres)) == (1, [(1, "nail")])


def test_a_pooled_connection_that_has_died_is_replaced(serve, postgres):
    server = serve(postgres)
    server.push(["orders"])
    assert postgres.sql(f"select pg_terminate_backend(pid, 30000) {SESSIONS} and pid <> pg_backend_pid()")
    assert (server.push(["orders"])["status"], len(orders(postgres))) == ("committed", 6)


def test_a_locked_table_stalls_the_client_which_then_finishes(serve, postgres):
    server = serve(postgres, "--memory", "8MiB", max_imports=16)
    server.push({"table": "orders"})
    batch, batches, sent = pa.table({"id": range(100), "item": ["x" * 2_500] * 100}), 120, []

    def push():
        writer, replies = server.open({"table": "orders"})
        for number in range(batches):
            writer.write_table(batch)
            sent.append(number)
        return finish(writer, replies)

    def stalled():
        before = len(sent)
        time.sleep(0.5)
        return len(sent) == before

    with ThreadPoolExecutor(1) as pool, psycopg.connect(postgres.url) as other:
        other.execute("lock table orders")
        pushing = pool.submit(push)
        waiting = "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
        wait_for(lambda: postgres.sql(waiting))
        wait_for(stalled)
        assert len(sent) < batches
        assert server.metric("weirgate_memory_in_use_bytes") <= 8 << 20
        other.rollback()
        assert pushing.result()["tables"][0]["rows"] == 100 * batches
    assert postgres.sql("select count(*) from orders") == [(3 + 100 * batches,)]


def test_a_trickling_client_loses_its_lock_and_still_commits_every_row(serve, postgres):
    server = serve(postgres)
    server.push(["orders"])
    writer, replies = server.open(["orders"])
    writer.write_table(BULK, max_chunksize=1)
    wait_for(lambda: locks(postgres))
    trickled = []

    def trickle():
        writer.write_table(ORDERS)
        trickled.append(ORDERS.num_rows)
        return not locks(postgres)

    wait_for(trickle)
    postgres.sql("set lock_timeout = '30s'; truncate orders")

    assert finish(writer, replies)["status"] == "committed"
    assert postgres.sql("select count(*) from orders") == [(BULK.num_rows + sum(trickled),)]


def test_an_overwrite_holds_up_no_other_writer_until_its_client_commits(server, store):
    server.push(["orders"])
    writer, replies = server.open({"table": "orders", "mode": "overwrite"})
    writer.write_table(BULK, max_chunksize=1)

    server.push(["orders"])
    assert len(orders(store)) == 6

    finish(writer, replies)
    assert store.sql("select count(*) from orders") == [(BULK.num_rows,)]


def test_a_silent_client_is_rolled_back(serve, store):
    server = serve(store, idle_timeout="500ms")
    writer, replies = server.open(["orders"])
    writer.write_table(ORDERS)
    server.wait_for_the_import_to_end()
    with refused("ABORTED"):
        finish(writer, replies)
    assert store.tables() == []


def test_a_slow_reader_holds_no_lock_and_gets_its_snapshot(serve, postgres):
    postgres.sql(
        "create table orders as select n::bigint as id, repeat('x', 10000) as item from generate_series(1, 3000) n"
    )
    server = serve(postgres, memory="8MiB", max_imports=16)
    reader = server.client.do_get(flight.Ticket(json.dumps({"table": "orders"})), server.options())
    first = reader.read_chunk().data

    postgres.sql("set lock_timeout = '30s'; truncate orders")

    assert first.num_rows + reader.read_all().num_rows == 3000


def test_an_oversized_message_or_stream_fails_alone(serve, sqlite):
    server = serve(sqlite, max_message_size="2MiB", max_stream_size="6MiB")
    bystander = server.open(["orders"])
    bystander[0].write_table(ORDERS)

    for compression in (None, "zstd", "lz4"):
        with refused("OUT_OF_RANGE"):
            server.push(["large"], BULK.slice(0, 3), compression=compression)
    for command in (["long"], {"import": server.begin("long")}):
        with refused("OUT_OF_RANGE"):
            server.push(command, pa.Table.from_batches(BULK.to_batches(max_chunksize=1)))
    with refused("OUT_OF_RANGE"):
        server.upload({f"{number}.csv": b"id\n" + b"1\n" * 2**19 for number in range(7)})

    finish(*bystander)
    assert (sqlite.tables(), orders(sqlite)) == (["orders"], ORDER_ROWS)


def flight_data(header=b"", body=b"", target=None):
    """A FlightData message, encoded by hand since no Flight client will send a broken one."""

    def field(tag, data):
        length = bytes([len(data) & 127 | 128, len(data) >> 7])
        return tag + length + data if data else b""

    start = descriptor(target).serialize() if target else b""
    return field(b"\x0a", start) + field(b"\x12", header) + field(b"\xc2\x3e", body)


def test_a_malformed_message_fails_its_own_stream_and_nothing_else(serve, sqlite):
    server = serve(sqlite)
    bystander = server.open(["orders"])
    bystander[0].write_table(ORDERS)
    put = server.channel.stream_stream("/arrow.flight.protocol.FlightService/DoPut")
    schema, batch = (pa.ipc.read_message(part.serialize()) for part in (ORDERS.schema, ORDERS.to_batches()[0]))
    schema, header, body = schema.metadata.to_pybytes(), batch.metadata.to_pybytes(), batch.body.to_pybytes()
    target = {"table": "by_hand", "commit": "on_close"}
    start = flight_data(schema, target=target)

    for messages in (
        [flight_data(schema)],
        [flight_data(b"not a schema", target=target)],
        [flight_data(header, body, target)],
        [start, flight_data(header[:40], body)],
        [start, flight_data(header, body[:8])],
        [start, flight_data(header, b"\xff" * len(body))],
        [start, flight_data(pa.ipc.read_message(pa.schema({"other": pa.int8()}).serialize()).metadata.to_pybytes())],
    ):
        with refused("INVALID_ARGUMENT"):
            list(put(iter(messages), timeout=60))

    finish(*bystander)
    assert sqlite.tables() == ["orders"]
    list(put(iter([start, flight_data(header, body)]), timeout=60))
    assert sqlite.sql("select * from by_hand") == orders(sqlite) == ORDER_ROWS


class CountingProxy(Proxy):
    def __init__(self, upstream):
        self.connections = 0
        super().__init__(upstream)

    def verify_request(self, *_):
        self.connections += 1
        return True


def test_connections_are_recycled_and_a_push_that_outlives_its_own_still_commits(serve, sqlite):
    server = serve(sqlite, max_connection_age="500ms")
    with CountingProxy(server.address) as proxy:
        client = Client(proxy.address)
        client.push(["first"])
        writer, replies = client.open(["orders"])
        writer.write_table(ORDERS)

        wait_for(lambda: client.read(["first"]).num_rows == 3 and proxy.connections >= 4)

        assert finish(writer, replies)["status"] == "committed"
        proxy.shutdown()
    assert orders(sqlite) == ORDER_ROWS
