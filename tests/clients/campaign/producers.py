"""The clients of a traffic trial. Each behaves as the manual asks, and tells the model what it hears."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from support.serving import PATIENCE, code

from .doors import FINAL_CODES, FLIGHT_ERRORS
from .model import require
from .traffic_model import ACKNOWLEDGED, Outcome, Push, batch_rows

# The table has a row with this unique value from the start.
TAKEN_CODE = 0
FLAWS = {None: 82, "bad row": 3, "skipped row": 4, "new column": 1}
VIOLATIONS = {"failed check": 2, "taken value": 2, "contested value": 6}


def make_push(dice, name, has_constraints):
    rows = batch_rows(dice, name)
    push = Push(name, dice.choice(["HTTP", "Flight"]), name if dice.random() < 0.7 else None, rows, rows)
    weights = FLAWS | (VIOLATIONS if has_constraints else {})
    at = dice.randrange(len(rows))

    def with_cells(amount=1, code=None):
        return [*rows[:at], (name, at, amount, code), *rows[at + 1 :]]

    match dice.choices(list(weights), list(weights.values()))[0]:
        case "bad row":
            return replace(push, rows=with_cells("many"), kept=[])
        case "skipped row":
            return replace(push, rows=with_cells("many"), kept=rows[:at] + rows[at + 1 :], options={"on_error": "skip"})
        case "new column":
            rows = [(*row, "new") for row in rows]
            return replace(push, rows=rows, kept=rows, options={"schema_changes": "add"})
        case "failed check":
            return replace(push, rows=with_cells(-1), kept=[])
        case "taken value":
            return replace(push, rows=with_cells(code=TAKEN_CODE), kept=[])
        case "contested value":
            rows = with_cells(code=(contested := dice.randint(1, 2)))
            return replace(push, rows=rows, kept=rows, contested=contested)
    return push


class Producer:
    """It stays with one replica until that fails it."""

    def __init__(self, trial, dice):
        self.model, self.stopped, self.dice = trial.model, trial.stopped, dice
        self.doors = dice.sample(trial.doors, 2)


class Pusher(Producer):
    def run(self, names, has_constraints):
        # Made ahead, so that the seed fixes them whatever the tries draw.
        for push in [make_push(self.dice, name, has_constraints) for name in names]:
            if self.stopped.is_set():
                return
            self.model.add(push)
            self.deliver(push, twice_at_once=push.key and self.dice.random() < 0.1)
            if push.key and push.had(*ACKNOWLEDGED) and self.dice.random() < 0.15:
                self.use_key_again(push)

    def deliver(self, push, twice_at_once=False):
        """Only a push with a key can be sent again."""
        deadline, earlier = time.monotonic() + PATIENCE, len(push.outcomes)
        while not self.stopped.is_set():
            if twice_at_once:
                with ThreadPoolExecutor(2) as pool:
                    replies = list(pool.map(lambda door: door.send(push), self.doors))
            else:
                replies = [self.doors[0].send(push)]
            push.outcomes += [outcome for outcome, _ in replies]
            push.message = " ".join(message for _, message in replies)
            self.model.settle(push)
            if {*ACKNOWLEDGED, Outcome.REJECTED} & set(push.outcomes[earlier:]):
                return
            self.doors.reverse()
            time.sleep(0.05)
            if not push.key:
                return
            require(time.monotonic() < deadline, f"retries of {push.name} failed: {push.message}")

    def use_key_again(self, push):
        """For the same rows, or for others."""
        if self.dice.random() < 0.5:
            return self.deliver(push)
        name = f"other rows under the key of {push.name}"
        self.model.add(other := Push(name, push.protocol, push.key, batch_rows(self.dice, name), []))
        return self.deliver(other)


class LogWriter(Producer):
    def run(self, log):
        """Gives how often a newer writer ended its stream."""
        fenced, pause, deadline = 0, 0.05, time.monotonic() + 2 * PATIENCE
        while log.acknowledged < log.positions[-1] and not self.stopped.is_set():
            before, failure = log.acknowledged, None
            try:
                self.write_some(log)
            except FLIGHT_ERRORS as error:
                failure = error
                require(code(error) not in FINAL_CODES, f"a good batch of {log.name} was rejected: {error}")
                fenced += "newer writer" in str(error)
            require(time.monotonic() < deadline, f"{log.name} never reached its end: {failure}")
            self.doors.reverse()
            # Two writers that reopen at once would end each other's streams for ever.
            pause = 0.1 if log.acknowledged > before else min(2 * pause, 1)
            time.sleep(self.dice.random() * pause)
        return fenced

    def open(self, log):
        acknowledged, earlier = log.acknowledged, [replies for replies, _ in log.writers]
        stream = self.doors[0].open(log.name)
        log.writers.append((stream.replies, earlier))
        require(stream.start >= acknowledged, f"{log.name} went back from {acknowledged} to {stream.start}")
        self.model.acknowledge(log, stream.start)
        return stream

    def write_some(self, log):
        stream, dice, write = self.open(log), self.dice, self.doors[0].write
        try:
            # A producer may go back further than it has to.
            first = max(0, len(log.names(stream.start)) - dice.choice([0, 0, 2]))
            end = first + dice.randint(4, 10)
            for position in log.positions[first:end]:
                rows = log.batches[position]
                if dice.random() < 0.2:
                    write(stream, None, rows[:1])
                    rows = rows[1:]
                write(stream, position, rows)
                if dice.random() < 0.5:
                    stream.stored(position)
                    self.model.acknowledge(log, position)
            # These rows reach no position, so they would be doubles if they were stored.
            for position in log.positions[end : end + dice.randrange(2)]:
                write(stream, None, log.batches[position])
            stream.close()
        finally:
            with suppress(*FLIGHT_ERRORS):
                stream.close()
            self.model.acknowledge(log, stream.replies[-1]["position"])
