"""The service's consumers while it runs: resuming one that has stopped, and reading them again from the file."""

import pytest
from support.callers import secret
from support.consuming import dead_offsets, events, read, rows, wait_for_rows
from support.serving import refused, wait_for
from support.teams import http, tokens

pytest_plugins = ["support.serving", "support.stores", "support.consuming"]


def declared(topic, **more):
    quick = {"batch_time": "100ms", "kafka": {"heartbeat.interval.ms": 300}}
    return {"source": topic.url, "table": "events"} | quick | more


def consumers(client):
    return {consumer.name: consumer for consumer in client.call("ListJobs").consumers}


def wait_until_stopped(client, words):
    wait_for(lambda: (shop := consumers(client)["shop"]).stopped and words in shop.error, pause=0.1)


def by_grpc(server, **skip):
    server.call("ResumeConsumer", name="shop", skip=skip or None)


def by_http(server, **skip):
    query = "&".join(f"skip_{name}={value}" for name, value in skip.items())
    assert http(server).request("POST", f"/v1/consumers/shop/resume?{query}").ok() == {"consumer": "shop"}


either = pytest.mark.parametrize("resume", [by_grpc, by_http])


@either
def test_a_consumer_goes_on_once_the_cause_is_mended_and_it_is_resumed(serve, topic, postgres, resume):
    postgres.sql("create table events (id bigint, item text, constraint small check (id < 2))")
    topic.send(*events(0, 4))
    server = serve(postgres, consumers={"shop": declared(topic)})
    wait_until_stopped(server, "offset 2:")
    (shown,) = http(server).get("/v1/consumers").ok()["consumers"]
    assert shown["has_stopped"] and "offset 2:" in shown["error"]

    postgres.sql("alter table events drop constraint small")
    resume(server)

    wait_for_rows(postgres, 4)
    assert (read(postgres), postgres.tables()) == (rows(0, 4), ["events"])
    assert not consumers(server)["shop"].stopped and not consumers(server)["shop"].error
    assert server.count("weirgate_consumer_up", consumer="shop") == 1
    wait_for(lambda: server.count("weirgate_table_rows_total", store="default", table="events") == 4, pause=0.1)


@either
def test_a_skip_makes_a_dead_letter_of_that_message_alone(serve, topic, sqlite, resume):
    topic.send(b"{", *events(0, 2), b"[", *events(2, 4))
    server = serve(sqlite, consumers={"shop": declared(topic)})
    wait_until_stopped(server, "offset 0:")

    resume(server, partition=0, offset=0)
    wait_until_stopped(server, "offset 3:")
    assert (read(sqlite), dead_offsets(sqlite)) == (rows(0, 2), [(0, 0)])

    resume(server, partition=0, offset=3)
    wait_for_rows(sqlite, 4)
    assert (read(sqlite), dead_offsets(sqlite)) == (rows(0, 4), [(0, 0), (0, 3)])


def test_a_skip_passes_a_row_that_the_store_refuses_and_never_a_good_one(serve, topic, postgres):
    postgres.sql("create table events (id bigint check (id <> 1), item text)")
    topic.send(*events(0, 3))
    server = serve(postgres, consumers={"shop": declared(topic)})
    wait_until_stopped(server, "offset 1:")

    by_grpc(server, partition=0, offset=2)
    wait_for(lambda: len(server.logged("the consumer has stopped")) == 2)
    wait_until_stopped(server, "offset 1:")
    by_grpc(server, partition=0, offset=1)

    wait_for_rows(postgres, 2)
    assert (read(postgres), dead_offsets(postgres)) == (rows(0, 1) + rows(2, 3), [(0, 1)])


def test_one_order_resumes_every_replica(serve, topic, postgres):
    topic.send(*events(0, 2), b"{", *events(2, 4))
    replicas = [serve(postgres, consumers={"shop": declared(topic)}) for _ in range(2)]
    for replica in replicas:
        wait_until_stopped(replica, "offset 2:")

    by_http(replicas[0], partition=0, offset=2)

    wait_for(lambda: not any(consumers(replica)["shop"].stopped for replica in replicas), pause=0.1)
    wait_for_rows(postgres, 4)
    assert (read(postgres), dead_offsets(postgres)) == (rows(0, 4), [(0, 2)])


def test_an_order_needs_the_right_to_write_the_table_and_is_logged(serve, topic, sqlite):
    topic.send(b"{", *events(0, 1))
    limited = {"reader": {"allow": ["read"]}, "appender": {"allow": ["append"]}, "stranger": {"tables": ["other"]}}
    server = serve(sqlite, consumers={"shop": declared(topic)}, tokens=tokens("admin", **limited))
    admin, path = server.caller(secret("admin")), "/v1/consumers/shop/resume?skip_partition=0&skip_offset=0"
    wait_until_stopped(admin, "offset 0:")

    for name, status, code in [
        ("nobody", 401, "UNAUTHENTICATED"),
        ("reader", 403, "PERMISSION_DENIED"),
        ("appender", 403, "PERMISSION_DENIED"),
        ("stranger", 404, "NOT_FOUND"),
    ]:
        http(server, name).request("POST", path).problem(status)
        with refused(code):
            by_grpc(server.caller(secret(name)), partition=0, offset=0)
    http(server, "admin").request("POST", "/v1/consumers/other/resume").problem(404)
    for query in ("skip_offset=0", "skip_partition=0&skip_offset=first", "skip_partition=0&skip_offset=-1", "skip=0"):
        http(server, "admin").request("POST", f"/v1/consumers/shop/resume?{query}").problem(400)
    assert consumers(admin)["shop"].stopped and not server.logged("resume")

    http(server, "admin").request("POST", path).ok()
    wait_for_rows(sqlite, 1)
    assert [(line["caller"], line["consumer"]) for line in server.logged("told to resume")] == [("admin", "shop")]


def test_consumers_come_change_and_go_with_the_file_and_the_others_are_not_disturbed(serve, topics, sqlite):
    steady, mended, removed, added = (topics() for _ in range(4))
    mended.send(b"{", *events(0, 1))
    first = {"steady": declared(steady, table="steady"), "shop": declared(mended)}
    server = serve(sqlite, consumers=first | {"removed": declared(removed, table="removed")})
    wait_until_stopped(server, "offset 0:")
    members = wait_for(lambda: steady.default_groups("steady") and steady.members(*steady.default_groups("steady")))
    wait_for(lambda: server.count("weirgate_consumer_up", consumer="removed"))

    changes = {"shop": declared(mended, on_error="skip"), "added": declared(added, table="added")}
    server.configure(consumers=first | changes)
    wait_for(lambda: set(consumers(server)) == {"steady", "shop", "added"}, pause=0.1)
    wait_for(lambda: not server.count("weirgate_consumer_up", consumer="removed"))
    for topic in (removed, steady, added):
        topic.send(*events(0, 1))

    for table in ("steady", "events", "added"):
        wait_for_rows(sqlite, 1, table)
    assert steady.members(*steady.default_groups("steady")) == members
    assert (dead_offsets(sqlite), read(sqlite, "removed")) == ([(0, 0)], [])


def test_a_broken_consumer_in_the_file_leaves_the_old_one_running(serve, topic, sqlite):
    server = serve(sqlite, consumers={"shop": declared(topic)})

    server.configure(consumers={"shop": declared(topic, mode="overwrite", kafka={"sasl.password": "hunter2"})})
    (line,) = wait_for(lambda: server.logged("was not reloaded"))
    topic.send(*events(0, 2))

    wait_for_rows(sqlite, 2)
    assert '"shop"' in line["error"] and "hunter2" not in server.log.read_text()
    assert server.metric("weirgate_config_ok") == 0
