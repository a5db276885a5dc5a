"""A trial of small pushes and named streams: many clients write to one table through two replicas, with one fault."""

import random
import threading
import time
from concurrent import futures
from contextlib import suppress

from support.serving import Client

from .commands import Pace
from .doors import FLIGHT_ERRORS, Door
from .model import concurrent_reader, require
from .producers import TAKEN_CODE, LogWriter, Pusher
from .replicas import ReplicaTrial, eventually
from .traffic_model import ACKNOWLEDGED, Log, Outcome, Push, TrafficModel
from .wire import Wire

TRAFFIC = "small pushes"
PUSHERS, PUSHES_EACH, BATCHES = 10, 6, 16
# To the store, at the least.
REQUESTS_A_PUSH = 12
# How many writers compete for each stream.
WRITERS = {"gateway": 1, "collector": 2}
DEFINITION = "batch text, line bigint, amount bigint check (amount >= 0), code bigint unique"


class TrafficTrial(ReplicaTrial):
    def __init__(self, world, store, dice, door=Door, pushers=PUSHERS):
        super().__init__(world, store, dice)
        self.door, self.stopped, self.has_constraints = door, threading.Event(), "constraints" in self.site.traits
        self.model = TrafficModel(self.table, [Log(f"{name} {dice.randrange(10**6)}", BATCHES) for name in WRITERS])
        self.names = [[f"push {pusher}.{number}" for number in range(PUSHES_EACH)] for pusher in range(pushers)]
        self.pace = Pace(seconds=None, requests=REQUESTS_A_PUSH * pushers * PUSHES_EACH)
        if store == "postgres" and dice.random() < 2 / 3:
            # A group of appends is one statement with no COMMIT. Its parameters name the table before any receipt.
            self.commit_marks = [rb'^B[^{]*%b.*\{"' % self.table.encode()] * dice.randint(1, 4)
        else:
            self.commit_marks *= dice.randint(3, 15)
        # Some outlast a group's wait for a lock, and a new writer's wait for a frozen one.
        self.longest_pause = dice.choice([1, 2, 2, 8])

    def prepare(self):
        self.choose_victim()
        self.doors = [self.door(server, self.table) for server in (self.victim, self.survivor)]
        if self.has_constraints:
            self.site.client.sql(f"create table {self.table} ({DEFINITION})")
        rows = [("first", 0, 0, TAKEN_CODE)]
        self.model.add(first := Push("first", "Flight", "first", rows, rows))
        for server in self.replicas.servers:
            door = Door(server, self.table)
            eventually(lambda door=door: door.send(first)[0] in ACKNOWLEDGED, lambda: "a replica took no push")

    def through_wire(self):
        wire = self.resources.enter_context(Wire(self.victim.address))
        self.doors[0] = self.door(Client(wire.address), self.table)
        return wire

    def launch(self, kind, *arguments):
        future = self.pool.submit(kind(self, random.Random(self.dice.random())).run, *arguments)
        future.add_done_callback(lambda future: future.exception() and self.stopped.set())
        return future

    def start(self):
        self.pool = self.resources.enter_context(futures.ThreadPoolExecutor(PUSHERS + sum(WRITERS.values())))
        self.resources.callback(self.stopped.set)
        self.pushers = [self.launch(Pusher, own, self.has_constraints) for own in self.names]
        logs = [log for log, writers in zip(self.model.logs, WRITERS.values()) for _ in range(writers)]
        self.writers = [self.launch(LogWriter, log) for log in logs]

    def start_rival(self):
        """The other replica's clients are rivals all along."""

    def running(self):
        return not all(pusher.done() for pusher in self.pushers)

    def wait(self):
        futures.wait(self.pushers)

    def wait_for_share(self, share):
        while self.running() and len(self.model.pushes) < share * len(self.names) * PUSHES_EACH:
            time.sleep(0.005)

    def group_counts(self):
        """Commits, and what they held, on the replica that no fault ends."""
        return [self.survivor.metric(f"weirgate_{name}_total") for name in ("groups", "grouped_pushes")]

    def require_streams_at_their_end(self):
        def opens(log):
            with suppress(*FLIGHT_ERRORS):
                stream = Door(self.survivor, self.table).open(log.name)
                require(stream.start == log.positions[-1], f"{log.name} ended at {stream.start}")
                stream.close()
                return True

        for log in self.model.logs:
            eventually(lambda log=log: opens(log), lambda: "a stream could not be opened again")

    def count(self, stored, fenced, groups, members):
        traffic, pushes = self.world.tally.traffic[self.store], self.model.pushes[1:]
        for push in pushes:
            if push.had(*ACKNOWLEDGED):
                end = "acknowledged"
            elif push.had(Outcome.REJECTED):
                end = "rejected"
            elif push.had(Outcome.UNKNOWN):
                end = "unknown, and stored" if push.name in stored else "unknown, and not stored"
            else:
                end = "refused"
            traffic.update(["pushes", end])
            traffic["retried"] += bool(push.key) and push.had(Outcome.REFUSED, Outcome.UNKNOWN)
            traffic["found stored by a retry"] += push.had(Outcome.REPEATED) and not push.had(Outcome.COMMITTED)
        writers = sum(len(log.writers) for log in self.model.logs)
        traffic.update({"stream batches": BATCHES * len(WRITERS), "stream writers": writers, "fenced": fenced})
        traffic.update({"groups": int(groups), "members": int(members)})
        if self.store == "postgres":
            shared = (
                f"select count(distinct batch) as pushes from {self.table} where batch ~ '^push' group by xmin::text"
            )
            ((count,),) = self.site.client.sql(f"select coalesce(sum(pushes), 0) from ({shared}) t where pushes > 1")
            traffic["pushes that share an xmin"] += int(count)

    def run(self, fault):
        """Whether the fault hit."""
        with self.resources:
            self.prepare()
            before = self.group_counts()
            with concurrent_reader(self.site, self.model, self.world.tally, pause=0.05):
                hit = fault(self)
                fenced = sum(client.result() or 0 for client in self.pushers + self.writers)
            groups, members = (now - then for now, then in zip(self.group_counts(), before))
            self.require_streams_at_their_end()
            self.count(self.model.require_final(self.site), fenced, groups, members)
            eventually(lambda: not self.leftovers(), lambda: f"{self.leftovers()} stayed")
            return hit
