"""A trial of the service: a client sends one import to a replica with a fault, and retries on the other."""

import signal
import threading
import time
import uuid
from contextlib import ExitStack, suppress

import grpc
import pyarrow as pa
from support.serving import PATIENCE, REFUSED, Client, Server, finish, status

from .commands import Pace, Work
from .model import COLUMNS, Model, Violation, applied, as_csv, concurrent_reader, make_rows, require
from .wire import Wire

LEASE_SECONDS = 1
CLIENT_ERRORS = grpc.RpcError, OSError, *REFUSED
REQUESTS = {name: Work(needs={"service"}, traits={"finite", "client"}) for name in ("push", "upload", "job", "shared")}


def eventually(condition, failure):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Violation(failure())
        time.sleep(0.02)


class Replicas:
    """Two processes that share a store, a ledger in the PostgreSQL that crashes, and a staging folder."""

    def __init__(self, world, site):
        self.site, self.folder, self.servers, self.any_killed = site, world.scratch(keep=True), [], False
        world.postgres.sql(f"create database {(ledger := f'ledger_{uuid.uuid4().hex}')}")
        self.config = {
            "ledger": f"postgres://postgres@127.0.0.1:{world.postgres.port}/{ledger}",
            "staging": self.folder / "staging",
            "lease": LEASE_SECONDS,
            "grace_period": 0,
            "allow_sources": [world.folder],
        }
        world.resources.callback(lambda: [server.kill() for server in self.servers])

    def restore(self):
        """Replaces those that ended."""
        for server in [server for server in self.servers if server.process.poll() is not None]:
            server.kill()
            self.servers.remove(server)
        while len(self.servers) < 2:
            variables = {"TMPDIR": str(self.folder / "tmp")}
            self.servers.append(Server(self.folder, self.site, config=self.config, env=variables))

    def files(self):
        return [path for name in ("staging", "tmp") for path in (self.folder / name).rglob("*") if path.is_file()]


class ReplicaTrial:
    """A trial on a table of its own, in which a fault may end one of the replicas."""

    longest_pause = 2 * LEASE_SECONDS

    def __init__(self, world, store, dice):
        self.world, self.store, self.dice = world, store, dice
        self.replicas, self.resources = world.replicas(store), ExitStack()
        self.site, self.table = self.replicas.site, f"orders_{uuid.uuid4().hex[:8]}"
        # A pooled connection has its statements prepared already, so only the commit itself shows.
        self.commit_marks = self.site.commit_marks[-1:]

    def choose_victim(self):
        self.replicas.restore()
        self.victim, self.survivor = self.dice.sample(self.replicas.servers, 2)
        self.process = self.victim.process

    def kill(self):
        self.replicas.any_killed = True
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        require(self.process.wait(PATIENCE) == 0, "a replica did not stop cleanly")

    def leftovers(self):
        return self.replicas.files() + self.site.leftovers(self.replicas.any_killed)


class ServiceTrial(ReplicaTrial):
    def __init__(self, world, store, work, dice):
        super().__init__(world, store, dice)
        self.name = work
        self.shared, self.statuses, self.errors, self.threads = [], [], [], []

    def push(self, client, rows, **command):
        table = pa.table(list(map(list, zip(*rows))), COLUMNS[:3])
        writer, replies = client.open(command, table.schema)
        writer.write_table(table, max_chunksize=100)
        return finish(writer, replies)

    def send(self, client):
        """The status of one try."""
        named = {"table": self.table, "key": "k"}
        if self.name == "push":
            return self.push(client, self.rows, **named, **self.options)["status"]
        if self.name == "shared":
            self.shared.append(shared := client.begin({"table": self.table} | self.options, key="k"))
            # The last part is never named, as that of a writer that was given up on.
            parts = self.rows[:200], self.rows[200:], self.rows[:50]
            tokens = [self.push(client, rows, **{"import": shared})["token"] for rows in parts]
            return client.commit(shared, *tokens[:2])["status"]
        if self.name == "upload":
            job = client.upload({"rows.csv": as_csv(self.rows)}, **named, options=self.options)
        else:
            job = client.ended(client.start(self.source, **named, options=self.options))
        self.errors.append(job.error)
        return status(job).lower()

    def try_once(self, client):
        try:
            self.statuses.append(self.send(client))
        except CLIENT_ERRORS as error:
            self.statuses.append("failed")
            self.errors.append(str(error))

    def acknowledged(self):
        return bool({"committed", "already_committed"} & set(self.statuses))

    def prepare(self):
        dice = self.dice
        self.choose_victim()
        self.client, by_key = self.victim, ["upsert", "mirror"] * ("upsert" in self.site.traits)
        mode = dice.choice(["append", "overwrite", *by_key])
        keys = {"on": ["id"]} if mode in by_key else {}
        self.options, first = {"mode": mode} | keys, 200 if mode == "append" else 100
        before = make_rows(dice, range(200)) if dice.random() < 0.5 else None
        self.rows = make_rows(dice, range(first, first + dice.randrange(300, 600)))
        self.source = self.world.scratch() / "rows.csv"
        self.source.write_bytes(as_csv(self.rows))
        self.model = Model(
            [before, applied(before, self.rows, mode)], "atomic schema" not in self.site.traits, [self.table]
        )

        # A load of other rows gives the pace, and makes the table if it is to exist.
        wire, table = self.site.wire, self.table if before else f"{self.table}_timed"
        started, requests = time.monotonic(), wire.requests if wire else 0
        rows = before or self.rows

        def loaded():
            nonlocal started
            started = time.monotonic()
            with suppress(*CLIENT_ERRORS):
                return self.push(self.victim, rows, table=table, key="before", **keys)

        eventually(loaded, lambda: "a replica took no push with no fault")
        seconds = (time.monotonic() - started) * (2 if self.name == "shared" else 1)
        self.pace = Pace(seconds, wire.requests - requests if wire else 0)

    def in_background(self, client):
        self.threads.append(threading.Thread(target=self.try_once, args=(client,)))
        self.threads[-1].start()

    def through_wire(self):
        wire = self.resources.enter_context(Wire(self.victim.address))
        self.client = Client(wire.address)
        return wire

    def start(self):
        self.in_background(self.client)

    def start_rival(self):
        self.in_background(self.survivor)

    def running(self):
        return self.threads[0].is_alive()

    def wait(self, seconds=None):
        self.threads[0].join(seconds)

    def wait_for_share(self, share):
        self.wait(share * self.pace.seconds)

    def retry(self):
        self.statuses = []
        eventually(
            lambda: self.try_once(self.survivor) or self.acknowledged(), lambda: f"retries failed: {self.errors[-1]}"
        )

    def settled(self):
        """Whether no takeover is still to come."""
        for shared in self.shared:
            with suppress(*CLIENT_ERRORS):
                self.survivor.action("abort", {"import": shared})
        with suppress(grpc.RpcError):
            return all(status(job) != "RUNNING" for job in self.survivor.jobs())

    def run(self, fault):
        with self.resources:
            self.prepare()
            with concurrent_reader(self.site, self.model, self.world.tally):
                hit = fault(self)
                for thread in self.threads:
                    thread.join()
            self.world.tally.outcomes[self.statuses[0] if self.acknowledged() else "failed"] += hit
            if self.acknowledged():
                self.model.require_complete(self.site, "after the reply")
            with concurrent_reader(self.site, self.model, self.world.tally):
                self.retry()
                eventually(self.settled, lambda: "a job never ended")
            self.model.require_complete(self.site, "after a retry")
            self.retry()
            require(self.statuses[-1] == "already_committed", "a retry committed again")
            self.model.require_complete(self.site, "after a second retry")
            eventually(lambda: self.settled() and not self.leftovers(), lambda: f"{self.leftovers()} stayed")
            return hit
