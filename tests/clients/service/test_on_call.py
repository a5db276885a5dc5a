"""What an operator learns from the metrics, the log and a running job."""

import socket

import psycopg
import pytest
from support.callers import CSV, secret
from support.pushing import NamedStream, answer
from support.serving import BULK, ORDERS, finish, refused, status, wait_for
from support.teams import ROW, http, refusals, tokens

pytest_plugins = ["support.serving"]

BAD_ROW = [{"id": "many", "item": "nail"}]


@pytest.fixture
def shared(serve, sqlite, tmp_path, inbox):
    teams = tokens("shop", clerk={"tables": ["orders"]})
    return serve(sqlite, stores={"other": f"sqlite:{tmp_path}/other.db"}, tokens=teams, allow_sources=[inbox])


def by_labels(server, name, *labels):
    series = server.series(f"weirgate_table_{name}_total")
    return {tuple(found[label] for label in labels): value for found, value in series if value}


def test_rows_are_counted_by_caller_store_and_table_whichever_way_they_come(shared, inbox):
    shop = shared.caller(secret("shop"))
    for _ in range(2):
        http(shared, "clerk").push("orders", ROW).ok()
    http(shared, "shop").push("orders", ROW, store="other").ok()
    shop.push(["pushed"])
    shop.upload({"uploaded.csv": CSV})
    shop.run(inbox / "orders.csv")
    opened = shop.begin("parts")
    shop.commit(opened, shop.part(opened))
    stream = NamedStream(shop, "gateway", "streamed")
    stream.send(1, ROW * 4)
    stream.close()

    assert by_labels(shared, "rows", "caller", "store", "table") == {
        ("clerk", "default", "orders"): 2,
        ("shop", "other", "orders"): 1,
        ("shop", "default", "pushed"): 3,
        ("shop", "default", "uploaded"): 1,
        ("shop", "default", "orders"): 2,
        ("shop", "default", "parts"): 3,
        ("shop", "default", "streamed"): 4,
    }
    assert shared.metric("weirgate_rows_total") == 16


def test_imports_are_counted_once_by_their_outcome(shared):
    clerk = http(shared, "clerk")
    for key in ("first", "second", "second"):
        clerk.push("orders", ROW, key).ok()
    clerk.push("orders", BAD_ROW).problem(422)
    clerk.push("orders", ROW + BAD_ROW, on_error="skip").ok()

    outcomes = {"committed": 3, "already_committed": 1, "failed": 1}
    expected = {("clerk", "orders", outcome): count for outcome, count in outcomes.items()}
    assert by_labels(shared, "imports", "caller", "table", "status") == expected
    assert {outcome: shared.count("weirgate_imports_total", status=outcome) for outcome in outcomes} == outcomes
    assert by_labels(shared, "rejected_rows", "caller", "table") == {("clerk", "orders"): 1}


def test_a_failure_is_counted_for_the_table_that_its_file_names(shared, inbox):
    shop = shared.caller(secret("shop"))
    shop.push(["orders"])
    (inbox / "orders.csv").write_text("id,item\nmany,nail\n")

    assert status(shop.run(inbox / "orders.csv")) == "FAILED"
    with refused("INVALID_ARGUMENT"):
        shop.upload({"orders.csv": (inbox / "orders.csv").read_bytes()})

    assert by_labels(shared, "imports", "table", "status") == {("orders", "committed"): 1, ("orders", "failed"): 2}
    assert [line.get("table") for line in shared.logged("the import ended")] == ["orders"] * 3


def test_names_that_callers_choose_cannot_grow_the_metrics_without_end(shared, pool):
    shop = http(shared, "shop")
    names = ["x" * 5000] + [f"missing_{number}" for number in range(300)]
    assert 200 not in set(pool.map(lambda name: shop.push(name, ROW, if_missing="error").status, names))
    assert shop.push("orders", ROW, store="nowhere").status == 404
    shop.push("orders", ROW).ok()

    failed = {table: count for (table,), count in by_labels(shared, "imports", "table").items() if table != "orders"}
    assert len(failed) <= 251 and failed["(other)"] >= 50 and max(map(len, failed)) <= 300
    assert by_labels(shared, "rows", "table") == {("orders",): 1}
    assert "nowhere" not in shared.get("/metrics")


def test_refusals_are_counted_by_cause_and_caller(serve, postgres, gate, inbox):
    teams = tokens("shop", clerk={"tables": ["orders"]})
    limits = {"max_imports": 1, "max_waiting": 1, "queue_timeout": "200ms", "max_stream_size": "1MiB"}
    server = serve(postgres, tokens=teams, allow_sources=[inbox], **limits)
    shop, clerk = server.caller(secret("shop")), server.caller(secret("clerk"))
    assert server.series("weirgate_refusals_total") and refusals(server) == {}

    http(server, "nobody").push("orders", ROW).problem(401)
    with refused("UNAUTHENTICATED"):
        server.jobs()
    http(server, "clerk").push("other", ROW).problem(403)
    with refused("PERMISSION_DENIED"):
        clerk.push(["other"])
    http(server, "shop").push("other", b" " * 2**21).problem(413)
    with refused("OUT_OF_RANGE"):
        shop.push(["other"], BULK.slice(0, 2))
    shop.start(inbox / "orders.csv")
    wait_for(gate.held)
    with refused("RESOURCE_EXHAUSTED"):
        shop.upload({"orders.csv": CSV})
    shop.start(inbox / "orders.csv")
    with refused("RESOURCE_EXHAUSTED"):
        shop.start(inbox / "orders.csv")

    assert refusals(server) == {
        ("unauthenticated", ""): 2,
        ("denied", "clerk"): 2,
        ("too_large", "shop"): 2,
        ("queue_timeout", "shop"): 1,
        ("queue_full", "shop"): 1,
    }


def test_the_log_names_the_caller_table_and_key_of_each_import(shared, inbox):
    shop = shared.caller(secret("shop"))
    jobs = [http(shared, "shop").push("orders", ROW, key).ok()["job"] for key in ("creates", "grouped")]
    jobs += [shop.push({"table": "orders", "key": "pushed"})["job"]]
    jobs += [shop.upload({"orders.csv": CSV}, table="orders", key="uploaded").id]
    jobs += [shop.run(inbox / "orders.csv", table="orders", key="started").id]
    jobs += [shop.begin("orders", key="shared")]
    shop.commit(jobs[-1], shop.part(jobs[-1]))
    http(shared, "shop").push("orders", BAD_ROW, "bad").problem(422)

    *stored, bad = lines = shared.logged("the import ended")
    assert [line.get("key") for line in lines] == [
        "creates",
        "grouped",
        "pushed",
        "uploaded",
        "started",
        "shared",
        "bad",
    ]
    assert {(line["caller"], line["store"], line["table"]) for line in lines} == {("shop", "default", "orders")}
    assert [(line["id"], line["status"]) for line in stored] == [(job, "committed") for job in jobs]
    assert bad["status"] == "failed" and "id" in bad["error"]


def test_a_push_that_fails_early_is_counted_and_logged(serve, sqlite):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = serve(sqlite, stores={"down": f"postgres://ada@127.0.0.1:{closed.getsockname()[1]}/shop"})
        http(server).push("orders", ROW, "no store", store="down").problem(503)
    http(server).push("orders", ROW, "no gzip", headers={"Content-Encoding": "gzip"}).problem(400)
    with refused("INVALID_ARGUMENT"):
        server.push({"table": "orders", "key": "no commit"}, marker=False)

    lines = [(line["table"], line["key"], line["status"]) for line in server.logged("the import ended")]
    assert lines == [("orders", key, "failed") for key in ("no store", "no gzip", "no commit")]
    assert by_labels(server, "imports", "store", "status") == {("down", "failed"): 1, ("default", "failed"): 2}
    assert server.count("weirgate_imports_total", status="failed") == 3


def test_the_log_records_denied_calls_and_no_secret(shared):
    http(shared, "nobody").push("orders", ROW).problem(401)
    with refused("UNAUTHENTICATED"):
        shared.caller(secret("nobody")).jobs()
    http(shared, "clerk").push("salaries", ROW).problem(403)
    with refused("PERMISSION_DENIED"):
        shared.caller(secret("clerk")).push(["salaries"])

    lines = shared.logged("a call was denied")
    assert [(line.get("caller"), line["call"]) for line in lines] == [
        (None, "/v1/tables/orders"),
        (None, "/weirgate.v1.IngestService/ListJobs"),
        ("clerk", "/v1/tables/salaries"),
        ("clerk", "/arrow.flight.protocol.FlightService/DoPut"),
    ]
    assert {(line["level"], line["address"]) for line in lines} == {("WARN", "127.0.0.1")}
    assert "salaries" in lines[-1]["reason"] and "the-long-secret" not in shared.log.read_text()


def test_the_log_records_a_source_that_is_denied(shared, tmp_path):
    (tmp_path / "private.csv").write_bytes(CSV)
    with refused("PERMISSION_DENIED"):
        shared.caller(secret("shop")).start(tmp_path / "private.csv")
    assert [line["caller"] for line in shared.logged("a call was denied")] == ["shop"]


def activity(server, job):
    """As gRPC gives it, once HTTP agrees."""

    def agreed():
        shown, found = http(server).get(f"/v1/jobs/{job}").ok(), server.job(job)
        return (shown["phase"] or "", shown["waits_for"] or "") == (found.phase, found.waits_for) and found

    found = wait_for(agreed)
    return found.phase, found.waits_for


def test_a_job_shows_the_lock_or_the_place_that_it_waits_for_on_every_replica(serve, postgres, inbox):
    server, other = (serve(postgres, max_imports=1, allow_sources=[inbox]) for _ in range(2))
    server.push(["orders"])

    with psycopg.connect(postgres.url) as session:
        session.execute("lock table orders in share mode")
        blocked = server.start(inbox / "orders.csv")
        wait_for(lambda: server.metric("weirgate_running_imports"))
        queued = server.start(inbox / "orders.csv")
        for asked in (server, other):
            phase, waits_for = wait_for(lambda asked=asked: (found := activity(asked, blocked))[1] and found, pause=0.1)
            assert phase in ("planning", "loading")
            assert "a lock on orders" in waits_for and f"process {session.info.backend_pid}" in waits_for
            assert activity(asked, queued) == ("queued", "a place among the running imports")

    assert [status(server.ended(job)) for job in (blocked, queued)] == ["COMMITTED"] * 2
    assert activity(server, blocked) == ("", "")


def test_a_push_shows_that_it_waits_for_its_client(serve, sqlite):
    server = serve(sqlite)
    writer, replies = server.open(["orders"])
    writer.write_table(ORDERS)
    (job,) = wait_for(server.jobs)

    wait_for(lambda: activity(server, job.id) == ("receiving", "the client's rows"))

    assert finish(writer, replies)["job"] == job.id


def test_a_job_shows_that_it_is_committing(serve, postgres, gate):
    postgres.sql("""
        drop trigger gate on orders;
        create constraint trigger gate after insert on orders initially deferred for each row execute function gate()
    """)
    server = serve(postgres)
    push = http(server).start_push("orders", ROW, sample_rows=10)
    wait_for(gate.held)

    assert [activity(server, job.id)[0] for job in server.jobs()] == ["committing"]

    gate.open()
    answer(push).ok()
