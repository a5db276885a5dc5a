"""What a table may hold at any moment of a trial. It knows nothing of weirgate or of stores."""

import threading
from contextlib import contextmanager

from support.stores import instant

COLUMNS = "id", "zip", "item", "note"
# When a history's first and second import take effect, and the end of a version that is current.
EARLIER, LATER, CURRENT = "2024-03-04T00:00:00+00:00", "2024-03-05T00:00:00+00:00", "current"


class Violation(AssertionError):
    """A broken promise."""


def require(condition, message):
    if not condition:
        raise Violation(message)


def make_rows(dice, ids, width=3):
    """One zip code has a leading zero. If that is the last, the first guess at the column's type is wrong."""
    ids = list(ids)
    telling = dice.choice([ids[0], ids[-1]])
    return [
        (id, "01067" if id == telling else str(dice.randrange(10_000, 99_999)), f"blå {dice.random()}", "new")[:width]
        for id in ids
    ]


def as_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [COLUMNS[: len(rows[0])], *rows]).encode()


def versions(before, rows):
    """Both are without their times."""
    earlier = [(*row, EARLIER, CURRENT if row in rows else LATER) for row in before]
    return sorted(earlier + [(*row, LATER, CURRENT) for row in rows if row not in before])


def applied(before, rows, mode):
    """The table after an import. A missing table is None."""
    if mode == "history":
        return versions(before or [], rows)
    if before is None or mode in ("overwrite", "mirror"):
        return sorted(rows)
    replaced = {row[0] for row in rows} if mode == "upsert" else set()
    padding = (None,) * (len(rows[0]) - len(before[0]))
    return sorted([row + padding for row in before if row[0] not in replaced] + rows)


def without_schema(rows):
    return [tuple(value for value in row if value is not None) for row in rows or []]


class Model:
    """The states that tables go through, in order. With `early_schema`, a table or column may precede its rows."""

    def __init__(self, states, early_schema=False, tables=("orders",), together=True):
        self.states, self.early_schema, self.tables, self.together = states, early_schema, tables, together
        self.last, self.reached = len(states) - 1, dict.fromkeys(tables, 0)

    def step_of(self, rows):
        compared = without_schema if self.early_schema else lambda rows: rows
        return next((step for step, state in enumerate(self.states) if compared(state) == compared(rows)), None)

    def describe(self, rows):
        expected = set(self.states[self.last])
        foreign = [row for row in rows or [] if row not in expected and row not in (self.states[0] or [])]
        counts = f"{len(rows or [])} rows ({len(set(rows or []))} distinct) of {len(expected)}"
        return counts + (f", with the changed row {foreign[0]}" if foreign else "")

    def see(self, table, rows, who):
        step = self.step_of(rows)
        if step is None:
            raise Violation(f"{who}, {table} was neither as before nor complete: {self.describe(rows)}")
        earlier = max(self.reached.values()) if self.together else self.reached[table]
        require(step >= earlier, f"{who}, {table} was in state {step} after state {earlier} had been seen")
        self.reached[table] = step

    def look(self, site, who):
        for table in self.tables:
            self.see(table, site.read(table), who)

    def complete(self):
        return min(self.reached.values()) >= self.last

    def require_complete(self, site, who):
        self.look(site, who)
        require(self.complete(), f"{who}, acknowledged rows were missing")


class HistoryModel(Model):
    """Its first state is given without times."""

    def __init__(self, states, *arguments, **options):
        before, *later = states
        super().__init__([before and versions(before, before), *later], *arguments, **options)

    def see(self, table, rows, who):
        def as_text(time):
            return instant(time).isoformat() if time else CURRENT

        super().see(table, rows and sorted((*row[:-2], *map(as_text, row[-2:])) for row in rows), who)


class StreamModel(Model):
    """Batches end anywhere, so a table may hold any start of each partition."""

    def __init__(self, partitions):
        super().__init__([None, sorted(row for rows in partitions for row in rows)], early_schema=True)
        self.partitions = partitions

    def step_of(self, rows):
        rows, starts = rows or [], []
        for partition in self.partitions:
            starts += partition[: len(set(rows) & set(partition))]
        return len(rows) / len(self.states[-1]) if sorted(starts) == rows else None


@contextmanager
def concurrent_reader(site, model, tally, pause=0.01):
    """Reads all through the block. A read may fail while the store is down, but may never show a part."""
    done, violations = threading.Event(), []

    def read():
        while not done.wait(pause) and not violations:
            try:
                model.look(site, "to a concurrent reader")
                tally.reads["answered"] += 1
            except Violation as violation:
                violations.append(violation)
            except Exception as error:  # noqa: BLE001 - each client has errors of its own
                tally.reads[type(error).__name__] += 1

    reader = threading.Thread(target=read if site.shared else None)
    reader.start()
    try:
        yield
    finally:
        done.set()
        reader.join()
    if violations:
        raise violations[0]
