"""Producers of small pushes: plain HTTP on the main port, and named streams on Flight."""

import http.client
import json
import signal
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import pyarrow as pa

from support.serving import ORDERS, REFUSED

TIMEOUT = 120


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def ok(self):
        """The report of a push that must have succeeded."""
        assert self.status == 200, self.body
        return self.json

    def problem(self, status):
        """The body of a refusal that must have this status."""
        assert (self.status, self.headers["Content-Type"]) == (status, "application/problem+json"), self.body
        return self.json


def json_lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def table_path(table, **options):
    """An option that is not text goes as JSON."""
    query = urlencode({name: value if isinstance(value, str) else json.dumps(value) for name, value in options.items()})
    return f"/v1/tables/{quote(table, safe='')}" + (f"?{query}" if query else "")


class Http:
    """A client of `server.address`, which threads may share: each request has a connection of its own."""

    def __init__(self, address, token=None, tls=None):
        """`tls` is an `ssl.SSLContext`."""
        self.address, self.tls = address, tls
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection(self.address, timeout=TIMEOUT, context=self.tls)
        return http.client.HTTPConnection(self.address, timeout=TIMEOUT)

    def start(self, method, path, body=None, headers=None):
        """Sends a request, and gives its connection for `answer`. A body that is an iterator goes in chunks."""
        connection = self.connect()
        connection.request(method, path, body, self.headers | (headers or {}))
        return connection

    def request(self, method, path, body=None, headers=None):
        return answer(self.start(method, path, body, headers))

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def start_push(self, table, rows, key=None, content_type="application/x-ndjson", headers=None, **options):
        """`rows` is a list of dicts, or the body itself."""
        own = {"Content-Type": content_type, "Idempotency-Key": key}
        headers = {name: value for name, value in own.items() if value is not None} | (headers or {})
        body = json_lines(rows) if isinstance(rows, list) else rows.encode() if isinstance(rows, str) else rows
        return self.start("POST", table_path(table, **options), body, headers)

    def push(self, table, rows, key=None, **options):
        return answer(self.start_push(table, rows, key, **options))


def answer(connection):
    """Waits for the answer to the connection's request, and closes it."""
    with closing(connection):
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


@contextmanager
def paused(server):
    """What is sent meanwhile waits in the server's sockets, and reaches it all at once."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def burst(server, pushes, table="orders", **options):
    """The answers to HTTP pushes that arrive together. Each is its rows, or a pair of its rows and its key."""
    client = Http(server.address)
    pairs = [push if isinstance(push, tuple) else (push, None) for push in pushes]
    with paused(server):
        connections = [client.start_push(table, rows, key, **options) for rows, key in pairs]
    return [answer(connection) for connection in connections]


def order(number):
    return {"id": number, "item": f"item {number}"}


def order_rows(numbers):
    """How a store gives these orders back."""
    return [(number, f"item {number}") for number in numbers]


class NamedStream:
    """A writer of a named stream, through a `serving.Client`. `start` is the position that the server had stored."""

    def __init__(self, client, name, table="orders", schema=ORDERS.schema, **options):
        self.schema, self.replies = schema, []
        self.writer, self.reader = client.open({"table": table, "stream": name} | options, schema)
        self.start = self.read()["position"]

    def write(self, position, rows):
        """`rows` is a batch or a list of dicts. With the position None, the batch has no metadata."""
        batch = pa.RecordBatch.from_pylist(rows, self.schema) if isinstance(rows, list) else rows
        if position is None:
            self.writer.write_batch(batch)
        else:
            self.writer.write_with_metadata(batch, json.dumps({"position": position}).encode())

    def next_reply(self):
        if (reply := self.reader.read()) is not None:
            self.replies.append(json.loads(reply.to_pybytes()))
            return self.replies[-1]
        return None

    def read(self):
        """The next reply. If the stream has failed instead, this raises its error."""
        if reply := self.next_reply():
            return reply
        # pyarrow gives a stream's status only when its writer closes.
        self.writer.close()
        raise AssertionError("the stream ended without a reply or an error")

    def stored(self, position):
        """Waits until this position is acknowledged."""
        while self.replies[-1]["position"] < position:
            self.read()

    def send(self, position, rows):
        self.write(position, rows)
        self.stored(position)

    def close(self):
        """Ends the stream and reads its last replies. If it has failed, this raises its error."""
        with suppress(OSError, *REFUSED):
            self.writer.done_writing()
        while self.next_reply():
            pass
        self.writer.close()

    def total(self, count):
        """The sum of one count over the replies so far."""
        return sum(reply.get(count, 0) for reply in self.replies)
