"""Producers of small keyed pushes, for weirgate and for PostgreSQL itself, and the check of what they stored.

A push is ten rows that carry its producer's name and its number. A producer sends each number until it is acknowledged,
so the table must hold exactly the numbers below its count.
"""

import itertools
import json
import math
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import psycopg
import pyarrow as pa
from pyarrow import flight

DEVICES = 10
SCHEMA = pa.schema({"producer": pa.string(), "push": pa.int64(), "device": pa.int64(), "reading": pa.float64()})
# It stands for the number in a prepared request. JSON allows spaces before a number, so the length never changes.
NUMBER = b"#" * 12
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
PATIENCE = 120

Send = Callable[[int], object]


@dataclass
class Period:
    """A stretch of load."""

    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    resent: int = 0

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def milliseconds(self, share: float) -> float:
        """The latency that this share of the pushes kept within."""
        self.latencies.sort()
        return self.latencies[math.ceil(share * len(self.latencies)) - 1] * 1000


@dataclass(frozen=True)
class Target:
    address: str
    table: str
    token: str | None = None

    def connect(self) -> flight.FlightClient:
        """A client with a connection of its own."""
        return flight.connect(f"grpc://{self.address}", generic_options=[("grpc.use_local_subchannel_pool", 1)])

    def do_put(self, client: flight.FlightClient, **command: object) -> Any:
        headers = [(b"authorization", f"Bearer {self.token}".encode())] if self.token else []
        descriptor = flight.FlightDescriptor.for_command(json.dumps({"table": self.table} | command))
        return client.do_put(descriptor, SCHEMA, flight.FlightCallOptions(headers=headers))


def create_table(url: str, table: str) -> None:
    with psycopg.connect(url) as db:
        db.execute(f"create table {table} (producer text, push bigint, device bigint, reading float8)")


def expect_pushes(url: str, table: str, acknowledged: dict[str, int]) -> None:
    """Exits unless the table has each producer's pushes, each whole and once, and nothing else."""
    whole = f"count(*) = {DEVICES} and bit_or(1 << device::int) = {2**DEVICES - 1} and bool_and(reading = device + 0.5)"
    pushes = f"select producer, push, {whole} as whole from {table} group by 1, 2"
    query = f"select producer, count(*), min(push), max(push), bool_and(whole) from ({pushes}) t group by 1"
    with psycopg.connect(url) as db:
        stored = {producer: tuple(rest) for producer, *rest in db.execute(query)}
    expected = {producer: (count, 0, count - 1, True) for producer, count in acknowledged.items() if count}
    if stored != expected:
        sys.exit(f"{table} should have the pushes (count, first, last, all whole) {expected}, but has {stored}")


@dataclass
class HttpConnection:
    socket: socket.socket
    request: bytes = b""
    started: float = 0
    received: bytes = b""

    def status(self) -> int | None:
        """Reads on. None until the answer is whole, and 0 if the server has closed the connection."""
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            return 0
        self.received += data
        head, end, body = self.received.partition(b"\r\n\r\n")
        length = CONTENT_LENGTH.search(head)
        return int(head[9:12]) if end and length and len(body) >= int(length[1]) else None

    def send(self) -> None:
        self.received = b""
        try:
            self.socket.sendall(self.request)
        except ConnectionError:
            # The next read finds the connection closed.
            return


class HttpProducer:
    """Clients that each send one push after another. One thread serves all, to leave the cores to the server."""

    def __init__(self, target: Target, name: str, clients: int) -> None:
        self.target, self.name, self.count, self.selector = target, name, 0, selectors.DefaultSelector()
        row = '{{"producer":"{}","push":{},"device":{},"reading":{}}}\n'
        body = "".join(row.format(name, NUMBER.decode(), device, device + 0.5) for device in range(DEVICES))
        head = [
            f"POST /v1/tables/{target.table} HTTP/1.1",
            f"Host: {target.address}",
            *[f"Authorization: Bearer {target.token}"] * bool(target.token),
            f'Idempotency-Key: "{name} {NUMBER.decode()}"',
            "Content-Type: application/x-ndjson",
            f"Content-Length: {len(body)}",
        ]
        self.template = "\r\n".join([*head, "", body]).encode()
        self.connections = [HttpConnection(self.connect()) for _ in range(clients)]
        for connection in self.connections:
            self.selector.register(connection.socket, selectors.EVENT_READ, connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for connection in self.connections:
            connection.socket.close()
        self.selector.close()

    def connect(self) -> socket.socket:
        host, port = self.target.address.rsplit(":", 1)
        made = socket.create_connection((host, int(port)))
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return made

    def reconnect(self, connection: HttpConnection) -> None:
        self.selector.unregister(connection.socket)
        connection.socket.close()
        connection.socket = self.connect()
        self.selector.register(connection.socket, selectors.EVENT_READ, connection)

    def send_next(self, connection: HttpConnection) -> None:
        connection.request = self.template.replace(NUMBER, b"%12d" % self.count)
        connection.started = time.monotonic()
        connection.send()
        self.count += 1

    def run(self, seconds: float) -> Period:
        """Ends once every push is acknowledged. One that is put off or cut off is sent again at once, under its key."""
        period, started, waiting = Period(), time.monotonic(), len(self.connections)
        for connection in self.connections:
            self.send_next(connection)
        while waiting:
            if time.monotonic() > started + seconds + PATIENCE:
                sys.exit(f"{waiting} pushes of {self.name} were never acknowledged")
            for key, _ in self.selector.select(1):
                connection = key.data
                status = connection.status()
                if status == 200:
                    period.latencies.append((now := time.monotonic()) - connection.started)
                    connection.request = b""
                    if now < started + seconds:
                        self.send_next(connection)
                    else:
                        waiting -= 1
                elif status in (0, 429, 503):
                    if status == 0:
                        self.reconnect(connection)
                    period.resent += bool(connection.request)
                    connection.send()
                elif status:
                    sys.exit(f"a push of {self.name} got {connection.received.decode()}")
        period.seconds = time.monotonic() - started
        return period


def batches(name: str) -> Callable[[int], pa.RecordBatch]:
    """From a number to that push's rows."""
    names, devices = pa.array([name] * DEVICES), pa.array(range(DEVICES))
    readings = pa.array([device + 0.5 for device in range(DEVICES)])
    return lambda number: pa.record_batch([names, pa.array([number] * DEVICES, pa.int64()), devices, readings], SCHEMA)


@contextmanager
def flight_sender(target: Target, name: str) -> Iterator[Send]:
    def send(number: int) -> None:
        writer, replies = target.do_put(client, key=f"{name} {number}", rows=DEVICES)
        with writer:
            writer.write_batch(batch(number))
            writer.done_writing()
            reply = replies.read()
        assert json.loads(reply.to_pybytes())["status"] == "committed"

    batch = batches(name)
    with target.connect() as client:
        yield send


@contextmanager
def stream_sender(target: Target, name: str) -> Iterator[Send]:
    """One named stream, which waits for each batch to be acknowledged."""

    def position() -> int:
        reply = replies.read()
        assert reply is not None, "the stream ended"
        return int(json.loads(reply.to_pybytes())["position"])

    def send(number: int) -> None:
        writer.write_with_metadata(batch(number), json.dumps({"position": number + 1}).encode())
        assert position() == number + 1

    batch = batches(name)
    with target.connect() as client:
        writer, replies = target.do_put(client, stream=name)
        with writer:
            assert position() == 0
            yield send


def keep_sending(senders: list[Send], seconds: float, numbers: Iterator[int], pause: float = 0) -> Period:
    """Each sender has a thread, and sends one push after another."""
    period, started = Period(), time.monotonic()

    def run(send: Send) -> None:
        while (began := time.monotonic()) < started + seconds:
            send(next(numbers))
            period.latencies.append(time.monotonic() - began)
            if pause:
                time.sleep(pause)

    with ThreadPoolExecutor(len(senders)) as pool:
        list(pool.map(run, senders))
    period.seconds = time.monotonic() - started
    return period


def direct_statement(url: str, table: str, key: str, number: str) -> str:
    """Makes a table of keys, and gives the one statement that stores a key and its rows."""
    with psycopg.connect(url) as db:
        db.execute(f"create table {table}_keys (key text primary key)")
    rows = ", ".join(f"('direct', {number}, {device}, {device + 0.5})" for device in range(DEVICES))
    return f"with claimed as (insert into {table}_keys values ({key})) insert into {table} values {rows}"


def pgbench_rate(url: str, table: str, clients: int, seconds: int) -> float:
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(direct_statement(url, table, "gen_random_uuid()", "0"))
        script.flush()
        flags = "--no-vacuum", "--protocol=prepared", f"--client={clients}", f"--time={seconds}"
        output = subprocess.check_output(["pgbench", *flags, f"--file={script.name}", url], text=True)
    return float(re.findall(r"tps = ([\d.]+)", output)[-1])


def psycopg_rate(url: str, table: str, clients: int, seconds: int) -> float:
    statement = direct_statement(url, table, "%s", "0")

    def sender(db: psycopg.Connection[Any]) -> Send:
        return lambda _: db.execute(statement, [uuid.uuid4().hex], prepare=True)

    connections = [psycopg.connect(url, autocommit=True) for _ in range(clients)]
    try:
        return keep_sending([sender(db) for db in connections], seconds, itertools.count()).rate
    finally:
        for db in connections:
            db.close()
