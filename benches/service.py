"""Measures `weirgate serve`: its memory against a slow store, and the rate and latency of small pushes.

    tests/run -- sh -c '$WEIRGATE_TEST_PYTHON benches/service.py --bin target/release/weirgate \
        --postgres $WEIRGATE_TEST_POSTGRES'

It needs Linux, pgbench, pyarrow and psycopg, and makes and drops databases of its own. It exits with 1 if rows are
missing, or if the server exceeds its budget by more than 64 MB.
"""

import argparse
import itertools
import json
import os
import re
import socket
import socketserver
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pyarrow as pa
from measure import print_header, print_row
from producers import (
    DEVICES,
    HttpProducer,
    Period,
    Target,
    create_table,
    expect_pushes,
    flight_sender,
    keep_sending,
    pgbench_rate,
    psycopg_rate,
)
from pyarrow import flight

MIB = 1 << 20
BUDGETS_MIB = (64, 256)
# What the process may take on top of its budget.
ALLOWANCE = 64_000_000
# About 1 MB of `orders`.
BATCH_ROWS = 7_000


def orders(count: int) -> pa.RecordBatch:
    ids, start = range(count), datetime(2025, 1, 1, tzinfo=UTC)
    note = "Leave the parcel with the neighbour on the second floor if nobody answers, and ring twice before you go."
    columns = {
        "id": pa.array(ids),
        "placed": [start + timedelta(seconds=37 * n) for n in ids],
        "customer": [f"customer-{n * 7919 % 100_003}@example.com" for n in ids],
        "country": [("DE", "NO", "US", "JP")[n % 4] for n in ids],
        "quantity": pa.array([n % 40 + 1 for n in ids], pa.int32()),
        "total": pa.array([Decimal(n * 131 % 1_000_000) / 100 for n in ids], pa.decimal128(12, 2)),
        "paid": [n % 3 > 0 for n in ids],
        "note": [note[: 50 + n % 55] if n % 10 else None for n in ids],
    }
    return pa.record_batch(columns)


class Throttle(socketserver.ThreadingTCPServer):
    """A loopback proxy through which all connections together send PostgreSQL `rate` bytes a second."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, url: str, rate: float) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        parts = urlsplit(url)
        user, at, _ = parts.netloc.rpartition("@")
        self.url = parts._replace(netloc=f"{user}{at}127.0.0.1:{self.server_address[1]}").geturl()
        self.upstream = (parts.hostname, parts.port or 5432)
        self.rate, self.free_at, self.lock = rate, 0.0, threading.Lock()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with socket.create_connection(self.upstream) as upstream:
            threading.Thread(target=self.pump, args=(upstream, request, False), daemon=True).start()
            self.pump(request, upstream, True)

    def pump(self, source: socket.socket, target: socket.socket, slowly: bool) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if slowly:
                    self.wait_to_send(len(data))
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def wait_to_send(self, size: int) -> None:
        with self.lock:
            now = time.monotonic()
            self.free_at = max(self.free_at, now) + size / self.rate
            delay = self.free_at - now
        time.sleep(delay)


@contextmanager
def throttled(url: str, rate: float) -> Iterator[str]:
    with Throttle(url, rate) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy.url
        finally:
            proxy.shutdown()


@contextmanager
def database(url: str) -> Iterator[str]:
    name = f"weirgate_bench_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"create database {name}")
        try:
            yield urlsplit(url)._replace(path=name).geturl()
        finally:
            db.execute(f"drop database {name} with (force)")


def expect_rows(url: str, tables: list[str], expected: int) -> None:
    with psycopg.connect(url) as db:
        counts = [db.execute(f"select count(*) from {table}").fetchall()[0][0] for table in tables]
    if counts != [expected] * len(tables):
        sys.exit(f"each table should have {expected} rows, but they have {counts}")


@dataclass
class Server:
    pid: int
    address: str
    http: str

    def connect(self) -> flight.FlightClient:
        """A client with a connection of its own."""
        return flight.connect(f"grpc://{self.address}", generic_options=[("grpc.use_local_subchannel_pool", 1)])

    def memory_bytes(self, figure: str) -> int:
        return int(re.findall(rf"{figure}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024

    def resident_bytes(self) -> int:
        return self.memory_bytes("VmRSS")

    def peak_bytes(self) -> int:
        return self.memory_bytes("VmHWM")


def environment(**extra: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("WEIRGATE_")} | extra


@contextmanager
def serving(binary: Path, settings: dict[str, object], place: Path | None = None) -> Iterator[Server]:
    """It runs in `place`, or in a folder of its own, and has its temporary files in `tmp` there."""
    with tempfile.TemporaryDirectory() as own:
        folder = place or Path(own)
        (folder / "tmp").mkdir()
        config, log = folder / "weirgate.yaml", folder / "log"
        config.write_text(json.dumps(settings | {"listen": "127.0.0.1:0", "http": "127.0.0.1:0"}))
        command = [str(binary.resolve()), "serve", "--json", "--config", str(config)]
        env = environment(TMPDIR=str(folder / "tmp"))
        with (
            log.open("wb") as errors,
            subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            try:
                assert process.stdout
                line = process.stdout.readline().decode()
                if '"listen"' not in line:
                    sys.exit(f"the server did not start: {line}{log.read_text()}")
                addresses = json.loads(line)
                yield Server(process.pid, addresses["listen"], addresses["http"])
            finally:
                process.kill()


def push(client: flight.FlightClient, table: str, batch: pa.RecordBatch, times: int = 1) -> None:
    command = json.dumps({"table": table, "key": uuid.uuid4().hex})
    options = flight.FlightCallOptions(timeout=600)
    writer, replies = client.do_put(flight.FlightDescriptor.for_command(command), batch.schema, options)
    with writer:
        for _ in range(times):
            writer.write_batch(batch)
        writer.write_metadata(b"commit")
        writer.done_writing()
        reply = replies.read()
    assert json.loads(reply.to_pybytes())["status"] == "committed"


def slow_store(options: argparse.Namespace, budget_mib: int) -> bool:
    """Prints a row of the table, and says whether the server kept to its budget."""
    # A table each, so that no push can be held back by another's lock.
    batch, tables = orders(BATCH_ROWS), [f"orders_{number}" for number in range(options.pushes)]
    settings = {"memory": f"{budget_mib}MiB", "queue_timeout": "10m"}
    together = threading.Barrier(options.pushes)

    def send(server: Server, table: str) -> None:
        with server.connect() as client:
            together.wait()
            push(client, table, batch, options.batches)

    with database(options.postgres) as url:
        with (
            throttled(url, options.store_rate * 1e6) as slow,
            serving(options.bin, settings | {"stores": {"default": slow}}) as server,
            ThreadPoolExecutor(options.pushes) as pool,
        ):
            idle, started = server.peak_bytes(), time.monotonic()
            list(pool.map(send, [server] * len(tables), tables))
            seconds, peak = time.monotonic() - started, server.peak_bytes()
        expect_rows(url, tables, options.batches * BATCH_ROWS)

    within = peak <= budget_mib * MIB + ALLOWANCE
    sizes = " | ".join(f"{size / MIB:.0f} MiB" for size in (budget_mib * MIB, idle, peak))
    rows = options.pushes * options.batches * BATCH_ROWS
    print(f"| {sizes} | {'yes' if within else 'NO'} | {rows:,} | {seconds:.1f} s |", flush=True)
    return within


def http_pushes(target: Target, clients: int, seconds: int) -> Period:
    with HttpProducer(target, "bench", clients) as producer:
        return producer.run(seconds)


def flight_pushes(target: Target, clients: int, seconds: int) -> Period:
    with ExitStack() as stack:
        senders = [stack.enter_context(flight_sender(target, "bench")) for _ in range(clients)]
        return keep_sending(senders, seconds, itertools.count())


# Each beside direct writers whose client is about as heavy.
PROTOCOLS = {"HTTP": (http_pushes, pgbench_rate), "Flight": (flight_pushes, psycopg_rate)}


def small_pushes(options: argparse.Namespace, protocol: str, clients: int) -> None:
    """Prints the round with the median rate."""
    through_weirgate, directly = PROTOCOLS[protocol]
    periods, direct_rates = [], []
    with database(options.postgres) as url, serving(options.bin, {"stores": {"default": url}, "ledger": url}) as server:
        for number in range(options.rounds):
            create_table(url, direct := f"direct_{number}")
            direct_rates.append(directly(url, direct, clients, options.seconds))
            create_table(url, table := f"pushed_{number}")
            periods.append(through_weirgate(Target(server.address, table), clients, options.seconds))
            expect_pushes(url, table, {"bench": len(periods[-1].latencies)})
        peak = server.peak_bytes()

    period, direct_rate = (
        sorted(periods, key=lambda each: each.rate)[len(periods) // 2],
        statistics.median(direct_rates),
    )
    rates = f"{period.rate:,.0f}", f"{direct_rate:,.0f}", f"{period.rate / direct_rate:.2f}"
    latencies = (f"{period.milliseconds(share):.1f} ms" for share in (0.5, 0.99))
    print_row(protocol, str(clients), *rates, *latencies, f"{peak / MIB:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, required=True, help="a release build of weirgate")
    parser.add_argument("--postgres", required=True, metavar="URL", help="a server, as a role that may make databases")
    parser.add_argument("--only", choices=["memory", "pushes"], help="run one of the two measurements")
    parser.add_argument("--pushes", type=int, default=64, help="concurrent pushes into the slow store (%(default)s)")
    parser.add_argument("--batches", type=int, default=6, help="batches of 1 MB in each of those (%(default)s)")
    parser.add_argument("--store-rate", type=float, default=20, help="MB a second that it takes (%(default)s)")
    parser.add_argument("--seconds", type=int, default=5, help="length of each run of small pushes (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="how many of those give each median (%(default)s)")
    options = parser.parse_args()

    within = []
    if options.only != "pushes":
        size = f"{options.batches} batches of {orders(BATCH_ROWS).nbytes / 1e6:.2f} MB"
        print(f"{options.pushes} concurrent pushes of {size}, into a store that takes {options.store_rate:g} MB/s\n")
        print(
            "| Budget | RSS at start | Peak RSS | Within budget + 64 MB | Rows stored | Time |\n" + "| --- " * 6 + "|"
        )
        within = [slow_store(options, budget) for budget in BUDGETS_MIB]
        print()
    if options.only != "memory":
        print(f"Keyed pushes of {DEVICES} rows into one table, each client sending one after another\n")
        print_header("Protocol", "Clients", "Pushes a second", "Direct writers", "Ratio", "p50", "p99", "Peak RSS")
        for protocol, clients in ("HTTP", 1), ("HTTP", 64), ("Flight", 32):
            small_pushes(options, protocol, clients)
    sys.exit(0 if all(within) else 1)


if __name__ == "__main__":
    main()
