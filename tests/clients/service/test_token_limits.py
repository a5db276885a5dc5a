"""A token's limits on its rate and its concurrency, and a secret that lies in a file."""

import json

import grpc
import pytest
from support.callers import CSV, secret
from support.pushing import NamedStream, answer, json_lines
from support.serving import ORDERS, detail, finish, refused, wait_for
from support.teams import ROW, http, refusals, start_body, tokens

pytest_plugins = ["support.serving"]


def test_a_token_past_its_rate_is_told_when_to_retry_and_stores_nothing(serve, sqlite):
    server = serve(sqlite, tokens=tokens("free", slow={"rate": 2}))
    answers = []

    def push():
        answers.append(http(server, "slow").push("orders", ROW))
        return answers[-1].status

    wait_for(lambda: push() == 429)
    problem = answers[-1].problem(429)
    assert problem["retryable"] and "`rate`" in problem["detail"] and int(answers[-1].headers["Retry-After"]) >= 1
    for _ in range(10):
        http(server, "free").push("other", ROW).ok()
    wait_for(lambda: push() == 200, pause=0.1)

    statuses = [found.status for found in answers]
    assert statuses[:2] == [200, 200] and len(sqlite.rows("orders")) == statuses.count(200)
    assert refusals(server) == {("rate", "slow"): statuses.count(429)}


def test_one_rate_covers_every_protocol(serve, sqlite):
    server = serve(sqlite, tokens=tokens(slow={"rate": 1}))
    client = server.caller(secret("slow"))

    def past_the_rate(call):
        with refused("RESOURCE_EXHAUSTED", "`rate`") as caught:
            wait_for(lambda: http(server, "slow").get("/v1/jobs") and call() and False)
        return caught.value

    assert detail(past_the_rate(client.jobs), "RetryInfo").retry_delay.ToMilliseconds() > 0
    past_the_rate(lambda: client.upload({"orders.csv": CSV}))
    past_the_rate(lambda: client.push(["orders"]))
    past_the_rate(lambda: NamedStream(client, "gateway"))


def test_a_named_stream_counts_once_against_the_rate(serve, sqlite):
    server = serve(sqlite, tokens=tokens(slow={"rate": 1}))
    stream = NamedStream(server.caller(secret("slow")), "gateway")
    for position in range(1, 11):
        stream.send(position, ROW)
    stream.close()
    assert (len(sqlite.rows("orders")), refusals(server)) == (10, {})


def hold_body(server):
    line = json_lines(ROW)
    connection = start_body(http(server, "narrow"), "orders", line[:5], len(line))
    return lambda: connection.send(line[5:]) or answer(connection).ok()


def hold_push(server):
    writer, replies = server.caller(secret("narrow")).open(["orders"])
    writer.write_table(ORDERS)
    return lambda: finish(writer, replies)


def hold_named_stream(server):
    return NamedStream(server.caller(secret("narrow")), "gateway").close


def hold_watch(server):
    shared = server.caller(secret("free")).begin("orders")
    states = server.caller(secret("narrow")).call("WatchJob", id=shared)
    next(states)
    return states.cancel


@pytest.mark.parametrize("hold", [hold_body, hold_push, hold_named_stream, hold_watch])
def test_an_open_call_counts_against_the_concurrency_until_it_ends(serve, sqlite, hold):
    server = serve(sqlite, tokens=tokens("free", narrow={"concurrency": 1}))
    end = hold(server)
    wait_for(lambda: hold is hold_named_stream or server.caller(secret("free")).jobs())

    turned_away = http(server, "narrow").push("other", ROW)
    assert "`concurrency`" in turned_away.problem(429)["detail"] and int(turned_away.headers["Retry-After"]) >= 1
    with refused("RESOURCE_EXHAUSTED", "`concurrency`") as caught:
        server.caller(secret("narrow")).upload({"other.csv": CSV})
    assert isinstance(caught.value, grpc.RpcError) and detail(caught.value, "RetryInfo") is not None
    assert (refusals(server), "other" in sqlite.tables()) == ({("concurrency", "narrow"): 2}, False)
    http(server, "free").push("other", ROW).ok()

    end()
    wait_for(lambda: http(server, "narrow").push("other", ROW).status == 200)


def test_calls_one_after_another_never_meet_a_concurrency_of_one(serve, sqlite):
    server = serve(sqlite, tokens=tokens(narrow={"concurrency": 1}))
    client = server.caller(secret("narrow"))
    for position in range(1, 11):
        http(server, "narrow").push("orders", ROW).ok()
        http(server, "narrow").push("orders", "{").problem(400)
        client.push(["orders"])
        client.upload({"orders.csv": CSV})
        stream = NamedStream(client, "gateway")
        stream.send(position, ROW)
        stream.close()
        client.read(["orders"])
    assert (len(sqlite.rows("orders")), refusals(server)) == (60, {})


def test_a_client_that_vanishes_frees_its_call(serve, postgres, gate):
    server = serve(postgres, tokens=tokens(narrow={"concurrency": 1}))
    connection = http(server, "narrow").start_push("orders", ROW)
    wait_for(gate.held)
    http(server, "narrow").get("/v1/jobs").problem(429)

    connection.close()

    wait_for(lambda: http(server, "narrow").get("/v1/jobs").status == 200)


def test_a_secret_may_lie_in_a_file_that_ends_in_a_line_break(serve, sqlite, tmp_path):
    (tmp_path / "secret").write_text(f"{secret('filed')}\n")
    server = serve(sqlite, tokens={"filed": {"secret_file": tmp_path / "secret"}})

    http(server, "filed").push("orders", ROW).ok()
    http(server, "other").push("orders", ROW).problem(401)

    assert server.caller(secret("filed")).upload({"orders.csv": CSV}).caller == "filed"


@pytest.mark.parametrize(
    ("token", "words"),
    [
        ({"secret_file": "missing"}, "missing"),
        ({"secret_file": "short"}, "16"),
        ({"secret_file": "long", "secret": secret("team")}, "keep one"),
        ({"secret_file": "long", "rate": 0}, "rate"),
        ({"secret_file": "long", "rate": "10/s"}, "rate"),
        ({"secret_file": "long", "concurrency": -1}, "concurrency"),
        ({"secret_file": "long", "allow": ["apend"]}, "append"),
    ],
)
def test_the_check_finds_a_wrong_token_and_shows_no_secret(weirgate, sqlite, token, words):
    weirgate.write("short", "hunter2")
    weirgate.write("long", secret("team"))
    config = weirgate.write("weirgate.yaml", json.dumps({"stores": {"default": sqlite.url}, "tokens": {"team": token}}))

    error = weirgate.error("serve", "--config", config, "--check", status=2)

    assert words in error and "hunter2" not in error and secret("team") not in error
