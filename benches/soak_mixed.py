"""Puts mixed load on `weirgate serve`, and says whether what the process holds stays flat.

    tests/run -- sh -c '$WEIRGATE_TEST_PYTHON benches/soak_mixed.py --bin target/release/weirgate \
        --postgres $WEIRGATE_TEST_POSTGRES'

It needs Linux, pyarrow and psycopg, and makes and drops a database of its own. It exits with 1 if something grows, if a
request ends otherwise than it should, or if rows are missing.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
import pyarrow as pa
from pyarrow import flight
from service import MIB, database, environment, expect_rows, orders, serving

ROWS = 500
OPTIONS = flight.FlightCallOptions(timeout=300)
# By how much the last quarter's median may exceed the second's, besides a tenth. The first quarter fills caches and pools.
SLACK = {
    "Memory (MiB)": 8,
    "File descriptors": 8,
    "Store connections": 4,
    "Threads": 4,
    "Tasks": 16,
    "Imports running or waiting": 4,
    "Temporary files": 4,
}
GONE_AT_REST = "Imports running or waiting", "Temporary files"


@dataclass
class Service:
    binary: Path
    folder: Path
    postgres: str
    pid: int
    address: str
    http: str

    def metrics(self) -> dict[str, float]:
        with urllib.request.urlopen(f"http://{self.http}/metrics", timeout=60) as response:
            lines = [
                line.rpartition(" ") for line in response.read().decode().splitlines() if line.startswith("weirgate")
            ]
        return {name: float(value) for name, _, value in lines}

    def open_files(self) -> list[str]:
        files = []
        for link in Path(f"/proc/{self.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                files.append(os.readlink(link))
        return files

    def sample(self) -> dict[str, float]:
        status = dict(re.findall(r"(\w+):\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text()))
        files, metrics = self.open_files(), self.metrics()
        with psycopg.connect(self.postgres) as db:
            others = "datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()"
            ((connections,),) = db.execute(f"select count(*) from pg_stat_activity where {others}").fetchall()
        # A spool has no name, and shows only as an open file.
        spools = sum(file.endswith(" (deleted)") for file in files)
        named = sum(len(names) for place in ("tmp", "staging") for _, _, names in os.walk(self.folder / place))
        found = {
            "Memory (MiB)": int(status["RssAnon"]) * 1024 / MIB,
            "File descriptors": len(files),
            "Store connections": connections,
            "Threads": int(status["Threads"]),
            "Imports running or waiting": metrics["weirgate_running_imports"] + metrics["weirgate_queue_depth"],
            "Temporary files": spools + named,
        }
        return found | ({"Tasks": metrics["weirgate_tasks"]} if "weirgate_tasks" in metrics else {})


@contextmanager
def soaked_service(binary: Path, postgres: str) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "inbox").mkdir()
        (folder / "inbox/stock.csv").write_text("id,item\n" + "".join(f"{n},item {n}\n" for n in range(ROWS)))
        (folder / "inbox/bad.csv").write_text("id,item\n1,nail\nx,bolt\n")
        settings: dict[str, object] = {
            "stores": {"default": postgres, "file": "sqlite:store.db", "lake": "delta:lake"},
            "ledger": postgres,
            "staging": "staging",
            "allow_sources": ["inbox"],
            # Short, so that expiry and pruning happen many times in a run.
            "lease": "5s",
            "shared_import_timeout": "10s",
            "keep_jobs": "1m",
        }
        with serving(binary, settings, folder) as server:
            yield Service(binary, folder, postgres, server.pid, server.address, server.http)


class Caller:
    """One connection, and the kinds of request that it makes."""

    def __init__(self, service: Service, batch: pa.RecordBatch) -> None:
        self.service, self.batch = service, batch
        self.client = flight.connect(
            f"grpc://{service.address}", generic_options=[("grpc.use_local_subchannel_pool", 1)]
        )

    def open(self, command: dict[str, Any]) -> Any:
        return self.client.do_put(flight.FlightDescriptor.for_command(json.dumps(command)), self.batch.schema, OPTIONS)

    def push(self, command: dict[str, Any], times: int = 1) -> Any:
        writer, replies = self.open(command)
        with writer:
            for _ in range(times):
                writer.write_batch(self.batch)
            writer.write_metadata(b"commit")
            writer.done_writing()
            reply = replies.read()
        return json.loads(reply.to_pybytes())

    def act(self, name: str, body: dict[str, Any]) -> Any:
        (result,) = self.client.do_action((name, json.dumps(body).encode()), OPTIONS)
        return json.loads(result.body.to_pybytes())

    def command(self, *arguments: str, status: int = 0) -> None:
        command = [str(self.service.binary), *arguments, "--server", f"grpc://{self.service.address}"]
        done = subprocess.run(command, cwd=self.service.folder, env=environment(), capture_output=True, check=False)
        assert done.returncode == status, done.stderr.decode()

    def append(self) -> None:
        command = {"table": "orders", "key": uuid.uuid4().hex}
        assert [self.push(command)["status"] for _ in range(2)] == ["committed", "already_committed"]

    def upsert(self) -> None:
        self.push({"table": "latest", "mode": "upsert", "on": ["id"]})

    def overwrite(self) -> None:
        self.push({"table": "large", "mode": "overwrite"}, times=40)

    def overwrite_in_sqlite(self) -> None:
        self.push({"store": "file", "table": "orders", "mode": "overwrite"})

    def overwrite_in_delta(self) -> None:
        # A table for each minute, since a table's log rightly grows until others compact it.
        self.push({"store": "lake", "table": f"orders_{time.monotonic() // 60:.0f}", "mode": "overwrite"})

    def begin_with_parts(self) -> dict[str, Any]:
        shared = self.act("begin", {"tables": [{"table": "shared", "mode": "overwrite"}]})
        return {**shared, "tokens": [self.push(shared)["token"] for _ in range(2)]}

    def share(self) -> None:
        self.act("commit", self.begin_with_parts())

    def abort(self) -> None:
        self.act("abort", {"import": self.begin_with_parts()["import"]})

    def abandon(self) -> None:
        self.begin_with_parts()

    def end_without_commit(self) -> None:
        writer, _ = self.open({"table": "orders"})
        writer.write_batch(self.batch)
        with suppress(pa.ArrowInvalid):
            writer.close()
            raise AssertionError("a stream with no commit was accepted")

    def vanish(self) -> None:
        """Its deadline cancels the stream midway."""
        descriptor, hasty = flight.FlightDescriptor.for_path("orders"), flight.FlightCallOptions(timeout=0.2)
        with suppress(flight.FlightError, pa.ArrowException):
            writer, replies = self.client.do_put(descriptor, self.batch.schema, hasty)
            with writer:
                writer.write_batch(self.batch)
                replies.read()

    def read(self) -> None:
        assert self.client.do_get(flight.Ticket(json.dumps({"table": "latest"})), OPTIONS).read_all().num_rows == ROWS

    def stop_reading(self) -> None:
        reader = self.client.do_get(flight.Ticket(json.dumps({"table": "large"})), OPTIONS)
        reader.read_chunk()
        reader.cancel()

    def upload(self) -> None:
        self.command("import", "inbox/stock.csv", "--mode", "overwrite")

    def start_job(self) -> None:
        self.command("import", (self.service.folder / "inbox/stock.csv").as_uri(), "--mode", "overwrite")

    def upload_bad_row(self) -> None:
        self.command("import", "inbox/bad.csv", "--type", "id=int64", status=1)


WEIGHTS: dict[Callable[[Caller], None], int] = {
    Caller.append: 20,
    Caller.upsert: 8,
    Caller.overwrite: 2,
    Caller.overwrite_in_sqlite: 4,
    Caller.overwrite_in_delta: 2,
    Caller.share: 4,
    Caller.abort: 2,
    Caller.end_without_commit: 2,
    Caller.vanish: 2,
    Caller.read: 4,
    Caller.stop_reading: 2,
    Caller.upload: 2,
    Caller.start_job: 2,
    Caller.upload_bad_row: 2,
}


def work(service: Service, seed: int, done: threading.Event) -> Counter[str]:
    dice, batch, made = random.Random(seed), orders(ROWS), Counter[str]()
    try:
        while not done.is_set():
            caller = Caller(service, batch)
            with caller.client:
                for request in dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=10):
                    request(caller)
                    made[request.__name__] += 1
    finally:
        done.set()
    return made


def watch(service: Service, seconds: float, done: threading.Event) -> list[dict[str, float]]:
    samples, started, caller = [], time.monotonic(), Caller(service, orders(ROWS))
    try:
        while time.monotonic() - started < seconds and not done.wait(min(2, seconds / 100)):
            samples.append(service.sample())
            # By the clock, so that the number which wait to expire does not depend on the load.
            if len(samples) % 10 == 1:
                caller.abandon()
    finally:
        done.set()
    return samples


def all_flat(samples: list[dict[str, float]], at_rest: dict[str, float]) -> bool:
    """Prints the table."""
    print("| Median in quarter | 1 | 2 | 3 | 4 | Peak | Afterwards | Flat |\n" + "| --- " * 8 + "|")
    verdicts = []
    for name, left in at_rest.items():
        values = [sample[name] for sample in samples]
        medians = [statistics.median(values[n * len(values) // 4 : (n + 1) * len(values) // 4]) for n in range(4)]
        verdicts.append(medians[3] <= 1.1 * medians[1] + SLACK[name] and not (name in GONE_AT_REST and left))
        figures = " | ".join(f"{value:.0f}" for value in (*medians, max(values), left))
        print(f"| {name} | {figures} | {'yes' if verdicts[-1] else 'NO'} |")
    return all(verdicts)


def rest(service: Service) -> dict[str, float]:
    """A sample once abandoned imports have had time to expire."""
    deadline = time.monotonic() + 60
    while any(map((sample := service.sample()).get, GONE_AT_REST)) and time.monotonic() < deadline:
        time.sleep(1)
    return sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, required=True, help="a release build of weirgate")
    parser.add_argument("--postgres", required=True, metavar="URL", help="a server, as a role that may make databases")
    parser.add_argument("--minutes", type=float, default=20, help="how long the load lasts (%(default)s)")
    parser.add_argument("--clients", type=int, default=6, help="callers at once (%(default)s)")
    options = parser.parse_args()

    done = threading.Event()
    with database(options.postgres) as url, soaked_service(options.bin.resolve(), url) as service:
        # The tables that others read.
        first = Caller(service, orders(ROWS))
        first.upsert()
        first.overwrite()
        with ThreadPoolExecutor(options.clients) as pool:
            workers = [pool.submit(work, service, seed, done) for seed in range(options.clients)]
            samples = watch(service, options.minutes * 60, done)
        made = sum((worker.result() for worker in workers), Counter[str]())
        at_rest = rest(service)
        expect_rows(url, ["orders"], made["append"] * ROWS)

    kinds = ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in made.most_common())
    print(f"{made.total():,} requests from {options.clients} clients in {options.minutes:g} min: {kinds}\n")
    sys.exit(0 if all_flat(samples, at_rest) else 1)


if __name__ == "__main__":
    main()
