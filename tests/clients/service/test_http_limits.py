"""HTTP bodies that are cut, slow or large, and the answers that ask for a retry."""

import gzip
import re
import socket
import zlib
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest
from support.callers import secret
from support.consuming import unused_port
from support.pushing import Http, answer, json_lines
from support.serving import orders, wait_for

pytest_plugins = ["support.serving"]

ROW = [{"id": 1, "item": "nail"}]
# The first waits in memory, and the second goes to disk.
SIZES = {"small": json_lines(ROW * 3), "large": json_lines([{"id": 1, "item": "x" * 2**16}] * 16)}
sizes = pytest.mark.parametrize("body", SIZES.values(), ids=SIZES)
CHUNKED = {"Transfer-Encoding": "chunked"}


def begin(http, headers, data=b""):
    """A connection that has sent a push's headers, and then exactly `data`."""
    connection = http.connect()
    connection.putrequest("POST", "/v1/tables/orders")
    for name, value in ({"Content-Type": "application/x-ndjson"} | http.headers | headers).items():
        connection.putheader(name, value)
    connection.endheaders(data)
    return connection


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def running(http):
    return http.get("/v1/jobs?status=running").ok()["jobs"]


@sizes
def test_a_body_that_ends_early_stores_nothing_and_leaves_its_key_unused(server, store, body):
    http, key = Http(server.address), {"Idempotency-Key": "k"}
    store.sql("create table orders (id bigint, item text)")
    # Each is cut after a whole row, where the format cannot tell.
    cuts = [
        ({"Content-Length": len(body) + 1}, body),
        (CHUNKED, chunk(body)),
        (CHUNKED | {"Content-Encoding": "gzip"}, chunk(gzip.compress(body))),
    ]

    for headers, data in cuts:
        connection = begin(http, key | headers, data)
        connection.sock.shutdown(socket.SHUT_WR)
        assert "cut short" in answer(connection).problem(400)["detail"]

    assert orders(store) == []
    assert http.push("orders", body, "k").ok()["status"] == "committed"


@sizes
def test_a_client_that_vanishes_within_its_body_stores_nothing(serve, sqlite, body):
    http = Http(serve(sqlite).address)
    with closing(begin(http, CHUNKED, chunk(body))):
        wait_for(lambda: running(http))

    wait_for(lambda: not running(http))

    (job,) = http.get("/v1/jobs").ok()["jobs"]
    assert (job["status"] in ("failed", "cancelled"), sqlite.tables()) == (True, [])


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


@pytest.mark.parametrize("reason", [0, 8], ids=["NO_ERROR", "CANCEL"])
def test_an_http2_stream_that_is_reset_and_not_ended_stores_nothing(serve, sqlite, reason):
    http = Http(serve(sqlite).address)
    fields = {":method": "POST", ":scheme": "http", ":authority": http.address, ":path": "/v1/tables/a?format=jsonl"}
    literals = "".join(f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in fields.items()).encode()
    settings, headers, data = frame(4, 0, 0), frame(1, 4, 1, literals), frame(0, 0, 1, json_lines(ROW))

    with socket.create_connection(http.address.split(":")) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + headers + data)
        wait_for(lambda: running(http))
        connection.sendall(frame(3, 0, 1, reason.to_bytes(4)))
        wait_for(lambda: not running(http))

    assert sqlite.tables() == []


@sizes
def test_a_compressed_body_without_its_end_stores_nothing(serve, sqlite, body):
    http, flushed = Http(serve(sqlite).address), zlib.compressobj(wbits=31)
    zipped = gzip.compress(body)
    cuts = [
        ("gzip", flushed.compress(body) + flushed.flush(zlib.Z_FULL_FLUSH)),
        ("gzip", zipped[:-4]),
        ("gzip", zipped[:-8] + bytes(4) + zipped[-4:]),
        ("gzip", zipped + zipped[:5]),
        ("gzip", b""),
        ("deflate", zlib.compress(body)[:-4]),
        ("zstd", pa.compress(body, "zstd", asbytes=True)[:-1]),
        ("zstd", (pa.compress(body, "zstd", asbytes=True) * 2)[:-1]),
    ]

    statuses = [http.push("orders", data, headers={"Content-Encoding": name}).status for name, data in cuts]

    assert (statuses, sqlite.tables()) == ([400] * len(cuts), [])


def test_a_client_that_falls_silent_is_given_up(serve, sqlite):
    http = Http(serve(sqlite, idle_timeout="1s").address)
    refusal = answer(begin(http, CHUNKED, chunk(json_lines(ROW))))
    assert (refusal.json["retryable"], sqlite.tables()) == (True, []), refusal


def test_a_slow_body_may_outlast_the_connections_age(serve, sqlite):
    http = Http(serve(sqlite, max_connection_age="1s").address)
    slow = begin(http, CHUNKED, chunk(json_lines(ROW)))
    wait_for(lambda: running(http))
    with closing(http.start("GET", "/v1/tables")) as younger:
        younger.getresponse().read()
        assert younger.sock.recv(1) == b""

    slow.send(chunk(json_lines(ROW)) + chunk(b""))

    assert (answer(slow).ok()["status"], len(orders(sqlite))) == ("committed", 2)


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 2**10


def test_a_body_much_larger_than_the_budget_is_stored_within_it(serve, sqlite):
    server = serve(sqlite, memory="16MiB", threads=2)
    http, arrow = Http(server.address), {"content_type": "application/vnd.apache.arrow.stream"}
    mebibyte = pa.record_batch({"id": range(64), "item": ["x" * 2**14] * 64})

    def stream(mebibytes):
        return iter([mebibyte.schema.serialize(), *[mebibyte.serialize()] * mebibytes, b"\xff\xff\xff\xff" + bytes(4)])

    http.push("orders", stream(2), **arrow).ok()
    before = peak_memory(server)

    http.push("orders", stream(128), **arrow).ok()

    assert sqlite.sql("select count(*) from orders") == [(130 * 64,)]
    assert peak_memory(server) - before < 48 * 2**20


def test_a_declared_length_past_the_limit_gets_413_before_the_body_is_sent(serve, sqlite):
    http = Http(serve(sqlite).address)
    for expect in ({}, {"Expect": "100-continue"}):
        with closing(begin(http, {"Content-Length": 4 * 2**30 + 1} | expect)) as connection:
            assert connection.sock.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 413"
            assert "max_stream_size" in answer(connection).problem(413)["detail"]


def test_a_body_gets_413_as_soon_as_it_passes_the_limit_sent_or_inflated(serve, sqlite):
    server = serve(sqlite, max_stream_size="1MiB")
    http, body = Http(server.address), SIZES["large"] * 2
    sent = {"identity": body, "gzip": gzip.compress(body), "zstd": pa.compress(body, "zstd", asbytes=True)}

    for encoding, data in sent.items():
        # The last chunk never comes, so the answer cannot have waited for it.
        refusal = answer(begin(http, CHUNKED | {"Content-Encoding": encoding}, chunk(data))).problem(413)
        assert (refusal["kind"], refusal["retryable"]) == ("LIMIT", False)

    assert (sqlite.tables(), server.metric('weirgate_refusals_total{cause="too_large"')) == ([], 3)


def test_the_limit_is_exact_and_a_client_that_sends_on_past_it_still_gets_its_answer(serve, sqlite):
    http = Http(serve(sqlite, max_stream_size="1KiB").address)
    full = json_lines(ROW).ljust(2**10, b"\n")

    for body in (full + b"\n", iter([full, b"\n"]), full * 2**13):
        http.push("orders", body).problem(413)
    for body in (full, iter([full])):
        http.push("orders", body).ok()

    assert len(orders(sqlite)) == 2


def assert_asks_for_a_retry(refusal, status):
    assert (refusal.problem(status)["retryable"], int(refusal.headers["Retry-After"]) > 0) == (True, True)


def test_a_token_past_its_limits_gets_429_with_retry_after(serve, sqlite):
    limits = {"hasty": {"rate": 1}, "narrow": {"concurrency": 1}, "admin": {}}
    server = serve(sqlite, tokens={name: limit | {"secret": secret(name)} for name, limit in limits.items()})
    hasty, narrow, admin = (Http(server.address, secret(name)) for name in limits)

    assert_asks_for_a_retry(wait_for(lambda: (got := hasty.push("other", ROW)).status != 200 and got), 429)

    slow = begin(narrow, CHUNKED, chunk(json_lines(ROW)))
    wait_for(lambda: running(admin))
    assert_asks_for_a_retry(narrow.push("orders", ROW), 429)
    slow.send(chunk(b""))
    answer(slow).ok()
    narrow.push("orders", ROW).ok()
    assert len(orders(sqlite)) == 2


def test_a_push_that_finds_no_place_gets_429_with_retry_after(serve, postgres, gate):
    http = Http(serve(postgres, max_imports=1, queue_timeout="1s").address)
    held = http.start_push("orders", SIZES["large"])
    wait_for(gate.held)

    assert_asks_for_a_retry(http.push("orders", SIZES["large"]), 429)

    gate.open()
    assert (answer(held).ok()["status"], len(orders(postgres))) == ("committed", 16)


def test_a_store_that_is_down_gives_503_with_retry_after_and_no_password(serve):
    http = Http(serve(stores={"default": f"postgres://loader:hunter2@127.0.0.1:{unused_port()}/shop"}).address)
    for refusal in (http.push("orders", ROW), http.get("/v1/tables"), http.get("/v1/tables/orders")):
        assert_asks_for_a_retry(refusal, 503)
        assert b"hunter2" not in refusal.body


def test_a_push_whose_body_comes_within_the_grace_period_commits(serve, sqlite):
    server = serve(sqlite, grace_period="60s")
    http = Http(server.address)
    slow = begin(http, CHUNKED, chunk(json_lines(ROW)))
    wait_for(lambda: running(http))
    server.process.terminate()
    wait_for(lambda: not server.ready())

    slow.send(chunk(b""))

    assert (answer(slow).ok()["status"], orders(sqlite)) == ("committed", [(1, "nail")])


def test_a_push_that_outlasts_the_grace_period_gets_503_with_retry_after(serve, sqlite):
    server = serve(sqlite, grace_period="100ms")
    http = Http(server.address)
    slow = begin(http, CHUNKED, chunk(json_lines(ROW)))
    wait_for(lambda: running(http))

    server.process.terminate()

    assert_asks_for_a_retry(answer(slow), 503)
    assert sqlite.tables() == []
