"""Sends `weirgate serve` small pushes at full speed, and says whether it stays level and serves its callers fairly.

    tests/run -- sh -c '$WEIRGATE_TEST_PYTHON benches/soak.py --bin target/release/weirgate \
        --postgres $WEIRGATE_TEST_POSTGRES'

It needs Linux, pyarrow and psycopg, and makes and drops databases of its own, which take about 2 GB for each million
pushes. It exits with 1 if memory grows, if the rate falls, if one caller stalls another, or if a table holds other rows
than those that were acknowledged.
"""

import argparse
import itertools
import multiprocessing
import signal
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from multiprocessing.synchronize import Event
from pathlib import Path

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
    stream_sender,
)
from service import MIB, Server, database, serving

PROCESSES = multiprocessing.get_context("spawn")
PERIODS = 10
# The first period fills caches and pools.
EARLY, LATE = slice(1, 4), slice(-3, None)
# Between the pushes of the Flight client and of the named stream, since pyarrow takes far more time than HTTP does.
PAUSE = 0.02
STREAMS_A_CONNECTION = 200
FLOOD_CLIENTS = 256
# A caller is stalled if one push in a hundred takes longer.
STALL_MILLISECONDS = 1000


@dataclass
class Sample:
    rate: float
    memory: float


def soak(options: argparse.Namespace, url: str, server: Server) -> bool:
    target, seconds, samples = Target(server.address, "readings"), options.minutes * 60 / PERIODS, []
    create_table(url, target.table)
    print(f"Keyed pushes of {DEVICES} rows from {options.clients} HTTP clients, a Flight client and a named stream\n")
    print_header("Minute", "HTTP a second", "p50", "p99", "Slowest", "Resent", "Flight", "Stream", "Resident memory")
    with (
        HttpProducer(target, "http", options.clients) as http,
        flight_sender(target, "flight") as flight,
        stream_sender(target, "stream") as stream,
        ThreadPoolExecutor(2) as pool,
    ):
        others = {"flight": (flight, itertools.count()), "stream": (stream, itertools.count())}
        for number in range(1, PERIODS + 1):
            beside = [pool.submit(keep_sending, [send], seconds, numbers, PAUSE) for send, numbers in others.values()]
            period = http.run(seconds)
            samples.append(Sample(period.rate, server.resident_bytes() / MIB))
            rates = [f"{other.result().rate:.0f}" for other in beside]
            print_row(f"{number * seconds / 60:g}", *figures(period), *rates, f"{samples[-1].memory:.0f} MiB")

    early, late = (median(samples[part]) for part in (EARLY, LATE))
    verdicts = late.rate >= 0.8 * early.rate, late.memory <= 1.1 * early.memory + 8
    print()
    print_header("Median", "Early", "Late", "Flat")
    print_row("HTTP a second", f"{early.rate:,.0f}", f"{late.rate:,.0f}", yes(verdicts[0]))
    print_row("Resident memory", f"{early.memory:.0f} MiB", f"{late.memory:.0f} MiB", yes(verdicts[1]))
    acknowledged = {"http": http.count} | {name: next(numbers) for name, (_, numbers) in others.items()}
    expect_pushes(url, target.table, acknowledged)
    peak = server.peak_bytes() / MIB
    print(f"\nAll {sum(acknowledged.values()):,} pushes are there once. Memory peaked at {peak:.0f} MiB.\n")
    return all(verdicts)


def median(samples: list[Sample]) -> Sample:
    return Sample(statistics.median(each.rate for each in samples), statistics.median(each.memory for each in samples))


def figures(period: Period) -> list[str]:
    latencies = [f"{period.milliseconds(share):.1f} ms" for share in (0.5, 0.99, 1)]
    return [f"{period.rate:,.0f}", *latencies, f"{period.resent:,}"]


def yes(verdict: bool) -> str:
    return "yes" if verdict else "NO"


def hold_streams(target: Target, count: int, are_named: bool, opened: Event) -> None:
    """Opens streams that send their schema and then nothing, and waits to be killed."""
    clients = [target.connect() for _ in range(0, count, STREAMS_A_CONNECTION)]
    streams = [
        target.do_put(clients[number // STREAMS_A_CONNECTION], **{"stream": f"idle {number}"} if are_named else {})
        for number in range(count)
    ]
    for _, replies in streams * are_named:
        replies.read()
    opened.set()
    signal.pause()


@contextmanager
def idle_streams(target: Target, count: int, are_named: bool) -> Iterator[None]:
    """In a process of their own, since pyarrow cannot cancel a stream."""
    opened = PROCESSES.Event()
    holder = PROCESSES.Process(target=hold_streams, args=(target, count, are_named, opened))
    holder.start()
    try:
        while not opened.wait(1):
            if not holder.is_alive():
                sys.exit("the idle streams could not be opened")
        # A silent push becomes a job after half a second, and it is their waiting that is measured.
        time.sleep(2)
        yield
    finally:
        holder.kill()
        holder.join()


def flood(target: Target, seconds: float) -> tuple[int, float]:
    """How many pushes were acknowledged, and their rate."""
    with HttpProducer(target, "flood", FLOOD_CLIENTS) as producer:
        rate = producer.run(seconds).rate
        return producer.count, rate


def fairness(options: argparse.Namespace, url: str, server: Server) -> bool:
    own = Target(server.address, "own", secret("quiet"))
    shared = replace(own, token=secret("noisy"))
    other, verdicts = replace(shared, table="other"), []
    acknowledged: dict[str, dict[str, int]] = {own.table: {}, other.table: {}}
    for table in acknowledged:
        create_table(url, table)

    def measure() -> tuple[Period, int]:
        # One push that is not timed, since the server may have closed the idle connection.
        caller.run(0)
        return caller.run(options.seconds), server.resident_bytes()

    def show(beside: str, period: Period, memory: int) -> None:
        verdicts.append(period.milliseconds(0.99) < STALL_MILLISECONDS and not period.resent)
        print_row(beside, *figures(period), f"{memory / MIB:.0f} MiB", yes(verdicts[-1]))

    print("One HTTP client, beside another caller\n")
    print_header("The other has", "Pushes a second", "p50", "p99", "Slowest", "Resent", "Resident memory", "Served")
    # The flood has a process of its own, so that it does not delay the client that is timed.
    with HttpProducer(own, "quiet", 1) as caller, ProcessPoolExecutor(1, PROCESSES) as pool:
        pool.submit(secret, "").result()
        caller.run(1)
        show("Nothing", *measure())
        for target, place in (other, "another table"), (shared, "the same table"):
            flooding = pool.submit(flood, target, options.seconds + 2)
            time.sleep(1)
            measured = measure()
            acknowledged[target.table]["flood"], rate = flooding.result()
            show(f"{FLOOD_CLIENTS} clients that push {rate:,.0f} a second into {place}", *measured)
        for are_named, kind in (True, "idle named streams"), (False, "silent pushes"):
            with idle_streams(shared, options.streams, are_named):
                show(f"{options.streams:,} {kind}", *measure())
    acknowledged[own.table]["quiet"] = caller.count
    for table, counts in acknowledged.items():
        expect_pushes(url, table, counts)
    return all(verdicts)


def secret(caller: str) -> str:
    return f"the-long-secret-of-{caller}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, required=True, help="a release build of weirgate")
    parser.add_argument("--postgres", required=True, metavar="URL", help="a server, as a role that may make databases")
    parser.add_argument("--only", choices=["soak", "fairness"], help="run one of the two parts")
    parser.add_argument("--minutes", type=float, default=10, help="how long the soak lasts (%(default)s)")
    parser.add_argument("--clients", type=int, default=64, help="its HTTP clients (%(default)s)")
    parser.add_argument(
        "--keep-keys", metavar="TIME", help="the server's setting; a short one has keys expire meanwhile"
    )
    parser.add_argument("--seconds", type=float, default=5, help="length of each measurement of fairness (%(default)s)")
    parser.add_argument("--streams", type=int, default=2000, help="the other caller's idle streams (%(default)s)")
    options = parser.parse_args()

    tokens = {"tokens": {caller: {"secret": secret(caller)} for caller in ("quiet", "noisy")}}
    kept = {"keep_keys": options.keep_keys} if options.keep_keys else {}
    verdicts = []
    for part, settings in (soak, kept), (fairness, tokens):
        if options.only in (None, part.__name__):
            with (
                database(options.postgres) as url,
                serving(options.bin, {"stores": {"default": url}, "ledger": url, **settings}) as server,
            ):
                verdicts.append(part(options, url, server))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
