"""With no limit configured, no caller and no table can hold a server up for the others."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import psycopg
import pytest
from support.callers import CSV, secret
from support.pushing import NamedStream, answer, json_lines
from support.serving import LARGE, ORDERS, REFUSED, finish, status, wait_for
from support.teams import ROW, http, refusals, start_body, tokens

pytest_plugins = ["support.serving"]

IDLE = 2000
# Fewer than one connection may have.
STREAMS_OF_A_CLIENT = 200
LARGE_RECORDS = LARGE.to_pylist()
TEAMS = tokens("greedy", "modest")


def count(store, table):
    return store.sql(f"select count(*) from {table}")[0][0]


def push_in_every_way(server, name, table):
    """Gives how many rows that stores."""
    client = server.caller(name and secret(name))
    http(server, name).push(table, ROW).ok()
    http(server, name).push(table, LARGE_RECORDS).ok()
    client.push([table])
    client.push([table], LARGE)
    client.upload({"rows.csv": CSV}, table=table)
    stream = NamedStream(client, "bystander", table)
    stream.send(stream.start + 1, ROW)
    stream.close()
    return 3 + 2 * len(LARGE) + len(ORDERS)


@pytest.fixture
def idle():
    """Closes what a test has left open."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8 * IDLE), most))
    with ExitStack() as stack:
        yield stack


def abandon(writer):
    with suppress(OSError, *REFUSED):
        writer.close()


def open_streams(server, idle, commands):
    streams = []
    for number, command in enumerate(commands):
        if number % STREAMS_OF_A_CLIENT == 0:
            client = server.caller(secret("greedy"))
        streams.append(client.open(command))
        idle.callback(abandon, streams[-1][0])
    idle.callback(server.kill)
    return streams


def wait_until_receiving(server, pushes):
    """A push that is slow to arrive becomes a job."""

    def phases():
        client, found, page = server.caller(secret("greedy")), [], ""
        while True:
            reply = client.call("ListJobs", status="JOB_STATUS_RUNNING", page_size=1000, page_token=page)
            found += [job.phase for job in reply.jobs]
            if not (page := reply.next_page_token):
                return found

    wait_for(lambda: phases() == ["receiving"] * pushes, pause=0.3)


def test_idle_flight_streams_stall_nobody_and_can_still_commit(serve, postgres, idle):
    server = serve(postgres, tokens=TEAMS)
    streams = open_streams(server, idle, [["orders"]] * IDLE)
    for writer, _ in streams[::2]:
        writer.write_table(ORDERS)

    stored = push_in_every_way(server, "modest", "orders")
    wait_until_receiving(server, IDLE)
    assert server.metric("weirgate_running_imports") == 0
    stored += push_in_every_way(server, "modest", "orders")

    assert finish(*streams[0])["status"] == "committed"
    assert (count(postgres, "orders"), refusals(server)) == (stored + len(ORDERS), {})


def test_idle_named_streams_stall_nobody_and_can_still_commit(serve, postgres, idle):
    server = serve(postgres, tokens=TEAMS)
    streams = open_streams(server, idle, [{"table": "orders", "stream": f"idle-{number}"} for number in range(IDLE)])

    stored = push_in_every_way(server, "modest", "orders")
    # In steps, since a busy machine takes longer over them all than one wait lasts.
    for least in range(0, IDLE, 250):
        wait_for(lambda least=least: server.metric("weirgate_open_streams") > least, pause=0.5)
    wait_for(lambda: server.metric("weirgate_open_streams") == IDLE, pause=0.1)
    assert server.metric("weirgate_running_imports") == 0
    stored += push_in_every_way(server, "modest", "orders")

    writer, replies = streams[0]
    writer.write_with_metadata(ORDERS.to_batches()[0], b'{"position": 1}')
    assert replies.read() and b'"position":1' in replies.read().to_pybytes()
    assert (count(postgres, "orders"), refusals(server)) == (stored + len(ORDERS), {})


def test_idle_http_bodies_stall_nobody_and_can_still_commit(serve, postgres, idle):
    server = serve(postgres, tokens=TEAMS)
    line, greedy = json_lines(ROW), http(server, "greedy")
    bodies = [idle.enter_context(closing(start_body(greedy, "orders", line, 2 * len(line)))) for _ in range(IDLE)]
    idle.callback(server.kill)

    stored = push_in_every_way(server, "modest", "orders")
    wait_until_receiving(server, IDLE)
    assert server.metric("weirgate_running_imports") == 0
    stored += push_in_every_way(server, "modest", "orders")

    bodies[0].send(line)
    answer(bodies[0]).ok()
    assert (count(postgres, "orders"), refusals(server)) == (stored + 2, {})


@pytest.mark.parametrize("protocol", ["flight", "named", "http"])
def test_a_large_push_that_falls_silent_gives_its_place_up(serve, postgres, idle, protocol):
    server = serve(postgres, tokens=TEAMS)
    server.caller(secret("modest")).push(["orders"])
    if protocol == "http":
        for _ in range(20):
            idle.enter_context(closing(start_body(http(server, "greedy"), "orders", json_lines(LARGE_RECORDS))))
    else:
        commands = [{"table": "orders"} | ({"stream": str(n)} if protocol == "named" else {}) for n in range(20)]
        for writer, _ in open_streams(server, idle, commands):
            writer.write_table(LARGE)

    wait_for(lambda: server.metric("weirgate_bytes_received_total") >= 20 * 300_000)
    wait_for(lambda: server.metric("weirgate_running_imports") == server.metric("weirgate_queue_depth") == 0)

    assert push_in_every_way(server, "modest", "orders") + len(ORDERS) == count(postgres, "orders")


@contextmanager
def locked(store, *tables):
    with psycopg.connect(store.url) as session:
        session.execute(f"lock table {', '.join(tables)}")
        yield


def lock_waits(store):
    waiting = "datname = current_database() and wait_event_type = 'Lock'"
    return store.sql(f"select count(*) from pg_stat_activity where {waiting}")[0][0]


@pytest.mark.parametrize("rows", [ROW, LARGE_RECORDS], ids=["small", "large"])
@pytest.mark.parametrize("memory", ["256MiB", "32MiB"])
def test_pushes_that_wait_for_a_locked_table_stall_no_other_table(serve, postgres, rows, memory):
    server = serve(postgres, memory=memory)
    http(server).push("orders", ROW).ok()

    with locked(postgres, "orders"), ThreadPoolExecutor(40) as pool:
        waiting = list(pool.map(lambda _: http(server).start_push("orders", rows), range(40)))
        wait_for(lambda: lock_waits(postgres))
        if rows is LARGE_RECORDS:
            wait_for(lambda: server.metric("weirgate_running_imports") + server.metric("weirgate_queue_depth") == 40)
        assert push_in_every_way(server, None, "other") == count(postgres, "other")

    assert [answer(push).status for push in waiting] == [200] * 40
    assert count(postgres, "orders") == 1 + 40 * len(rows)


@pytest.mark.parametrize("rows", [ROW, LARGE_RECORDS], ids=["small", "large"])
def test_a_caller_whose_tables_are_all_locked_stalls_no_other_caller(serve, postgres, rows):
    server = serve(postgres, tokens=TEAMS)
    tables = [f"locked_{number}" for number in range(20)]
    postgres.sql(";".join(f"create table {table} (id bigint, item text)" for table in tables))

    with locked(postgres, *tables):
        waiting = [http(server, "greedy").start_push(table, rows) for table in tables]
        wait_for(lambda: lock_waits(postgres) >= 8)
        assert push_in_every_way(server, "modest", "other") == count(postgres, "other")

    assert [answer(push).status for push in waiting] == [200] * 20


def test_a_flood_that_fills_the_queue_is_refused_and_another_caller_is_not(serve, postgres, gate):
    server = serve(postgres, tokens=TEAMS)
    flood = []
    while not refusals(server):
        # With this option a push shares no commit, and so needs a place.
        flood += [http(server, "greedy").start_push("orders", ROW, sample_rows=10) for _ in range(10)]
        assert len(flood) < 1000

    modest = http(server, "modest").start_push("orders", [{"id": 2, "item": "modest"}])
    assert push_in_every_way(server, "modest", "other") == count(postgres, "other")

    gate.open()
    answer(modest).ok()
    answers = [answer(push) for push in flood]
    refused = [found for found in answers if found.status != 200]
    assert {(found.status, found.headers["Retry-After"]) for found in refused} == {(429, "1")}
    assert refusals(server) == {("queue_full", "greedy"): len(refused)}
    assert count(postgres, "orders") == 1 + len(flood) - len(refused)


def test_a_caller_gets_its_pushes_through_while_another_floods_the_same_table(serve, postgres, pool):
    server = serve(postgres, tokens=TEAMS)
    done = threading.Event()

    def flood():
        stored = 0
        while not done.is_set():
            pushes = [http(server, "greedy").start_push("orders", ROW) for _ in range(16)]
            stored += [answer(push).status for push in pushes].count(200)
        return stored

    floods = [pool.submit(flood) for _ in range(4)]
    try:
        wait_for(lambda: server.metric("weirgate_rows_total") > 64)
        stored = push_in_every_way(server, "modest", "orders")
    finally:
        done.set()

    assert stored + sum(flood.result() for flood in floods) == count(postgres, "orders")


def order_of_commits(server, gate, inbox, requests):
    """Queues a job for each caller and table behind one that is held, and gives them as they ended."""

    def start(name, table):
        return server.caller(secret(name)).start(inbox / "orders.csv", table=table)

    start("greedy", "orders")
    wait_for(gate.held)
    jobs = {start(*request): request for request in requests}
    wait_for(lambda: server.metric("weirgate_queue_depth") == len(jobs))
    gate.open()
    assert {status(server.caller(secret("greedy")).ended(job)) for job in jobs} == {"COMMITTED"}
    return [jobs[line["id"]] for line in server.logged("the import ended") if line["id"] in jobs]


def test_callers_are_served_in_turn(serve, postgres, gate, inbox):
    server = serve(postgres, tokens=TEAMS, max_imports=1, allow_sources=[inbox])
    greedy, modest = ("greedy", "orders"), ("modest", "orders")
    served = order_of_commits(server, gate, inbox, [greedy] * 4 + [modest] * 2)
    assert served == [modest, greedy, modest, greedy, greedy, greedy]


def test_the_tables_of_one_caller_are_served_in_turn(serve, postgres, gate, inbox):
    server = serve(postgres, tokens=TEAMS, max_imports=1, allow_sources=[inbox])
    busy, quiet = ("greedy", "orders"), ("greedy", "quiet")
    served = order_of_commits(server, gate, inbox, [busy] * 4 + [quiet] * 2)
    assert served == [quiet, busy, quiet, busy, busy, busy]
