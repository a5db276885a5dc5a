"""What a table may hold while many producers write to it, given what each has been told."""

import random
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum

from .model import require, without_schema

# A row's `batch` names the push or the stream's batch that it came in. Only `code` is unique, so no index hides a double.
COLUMNS = "batch", "line", "amount", "code", "note"


class Outcome(Enum):
    COMMITTED = "committed"
    REPEATED = "already_committed"
    # The server said that it stored nothing: for good, or for now.
    REJECTED = "rejected"
    REFUSED = "refused"
    UNKNOWN = "unknown"


ACKNOWLEDGED = {Outcome.COMMITTED, Outcome.REPEATED}


def batch_rows(dice, name):
    return [(name, line, dice.randrange(10**9), None) for line in range(dice.randint(2, 8))]


@dataclass
class Push:
    name: str
    protocol: str
    key: str | None
    rows: list
    # What is stored if it commits. It is empty if the push must be rejected.
    kept: list
    options: dict = field(default_factory=dict)
    # A unique value that other pushes have too, so that all but one are rejected.
    contested: int | None = None
    outcomes: list = field(default_factory=list)
    message: str = ""

    def had(self, *outcomes):
        return any(outcome in self.outcomes for outcome in outcomes)


class Log:
    """A named stream's batches by position, and the replies that its writers got."""

    def __init__(self, name, batches):
        dice = random.Random(name)
        self.name, self.positions = name, sorted(dice.sample(range(1, 3 * batches), batches))
        self.batches = {position: batch_rows(dice, f"{name} at {position}") for position in self.positions}
        self.acknowledged = 0
        # For each writer: its replies, and those of the writers that had opened before it began to.
        self.writers = []

    def names(self, end):
        return [self.batches[position][0][0] for position in self.positions if position <= end]


class TrafficModel:
    def __init__(self, table, logs):
        self.table, self.logs, self.pushes, self.lock = table, logs, [], threading.Lock()
        self.batches = {rows[0][0]: rows for log in logs for rows in log.batches.values()}
        # Why a batch must be in the table from now on, and those that never may.
        self.owed, self.barred = {}, set()

    def add(self, push):
        with self.lock:
            self.pushes.append(push)
            self.batches[push.name] = push.kept
            if not push.kept:
                self.barred.add(push.name)

    def settle(self, push):
        """Once none of the push's tries is under way."""
        said = f"{push.name} ({push.protocol}) got {[outcome.value for outcome in push.outcomes]}"
        require(push.outcomes.count(Outcome.COMMITTED) <= 1, f"one key committed twice: {said}")
        if push.had(Outcome.REPEATED):
            require(push.had(Outcome.COMMITTED, Outcome.UNKNOWN), f"a refused push had used up its key: {said}")
        if push.had(Outcome.REJECTED):
            is_due = not push.kept or (push.contested and not push.had(*ACKNOWLEDGED))
            require(is_due, f"a good push was rejected: {said}: {push.message}")
        with self.lock:
            if push.had(*ACKNOWLEDGED):
                require(push.kept, f"a bad push was acknowledged: {said}")
                self.owed[push.name] = "acknowledged"
            elif push.had(Outcome.REJECTED) or not (push.key or push.had(Outcome.UNKNOWN)):
                self.barred.add(push.name)

    def acknowledge(self, log, position):
        require(position in (0, *log.positions), f"{log.name} is at {position}, which was never sent")
        with self.lock:
            log.acknowledged = max(log.acknowledged, position)
            self.owed |= dict.fromkeys(log.names(position), "acknowledged")

    def look(self, site, who):
        """The rows of each batch. Only what was known before the read began can be asked of it."""
        with self.lock:
            owed = dict(self.owed)
        stored = defaultdict(list)
        for row in site.read(self.table):
            stored[row[0]].append(row)
        for name, rows in stored.items():
            require(name not in self.barred, f"{who}, {name} was refused and had left {len(rows)} rows")
            found, sent = sorted(without_schema(rows)), without_schema(self.batches.get(name))
            counts = f"{len(found)} rows ({len(set(found))} distinct) of {len(sent)}"
            require(found == sent, f"{who}, {name} was not there whole and once: {counts}")
        for name in owed.keys() - stored.keys():
            require(False, f"{who}, {name} had been {owed[name]} and was missing")
        for log in self.logs:
            there = [name in stored for name in log.names(log.positions[-1])]
            require(there == sorted(there, reverse=True), f"{who}, {log.name} had a gap")
        with self.lock:
            self.owed = dict.fromkeys(stored, "seen") | self.owed
        return stored

    def require_final(self, site):
        stored = self.look(site, "at the end")
        codes = {row[3] for rows in stored.values() for row in rows}
        for push in self.pushes:
            if push.contested and push.had(Outcome.REJECTED):
                require(push.contested in codes, f"{push.name} lost its unique value to a push that is not there")
        for log in self.logs:
            for replies, earlier in log.writers:
                start, reached = replies[0]["position"], [older[-1]["position"] for older in earlier]
                require(max(reached, default=0) <= start, f"a writer of {log.name} went on after a newer one opened")
        return stored
