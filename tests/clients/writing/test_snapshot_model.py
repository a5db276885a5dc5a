"""Random snapshots in each mode and each store, against a model in Python. A test's seed is in its name."""

import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from support.stores import changes, instant, on

pytest_plugins = ["support.drivers", "support.stores"]

SCHEMA = pa.schema(
    {"id": pa.int64(), "shop": pa.string(), "day": pa.date32(), "name": pa.string(), "price": pa.decimal128(6, 2)}
)
KEY = "--on", "id", "--on", "shop"
STEPS = 5
START = datetime(2024, 3, 1, tzinfo=UTC)
# Few values, so that rows are often equal. Some differ only in what a collation or a comparison could overlook.
VALUES = (
    [None, date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 3)],
    [None, "", "ada", "Ada", "ada "],
    [None, Decimal("0.00"), Decimal("1.50")],
)


def snapshot(chance, stored):
    """Rows by key. Most are as they are stored, and most others differ in one value."""
    rows = {}
    keys = [(number, shop) for number in range(12) for shop in ("a", "A")]
    for key in chance.sample(keys, chance.randint(1, len(keys))):
        values = list(stored.get(key) or map(chance.choice, VALUES))
        if chance.random() < 0.4:
            column = chance.randrange(len(VALUES))
            values[column] = chance.choice(VALUES[column])
        rows[key] = tuple(values)
    return rows


def flat(rows):
    return [key + values for key, values in rows.items()]


class Keyed:
    """A table with one row for each key."""

    def __init__(self, options, is_in_scope):
        self.options, self.is_in_scope, self.current = options, is_in_scope, {}

    def apply(self, rows, _):
        gone = [key for key, values in self.current.items() if key not in rows and self.is_in_scope(values, rows)]
        new = sum(key not in self.current for key in rows)
        same = sum(self.current.get(key) == values for key, values in rows.items())
        self.current = {key: values for key, values in self.current.items() if key not in gone} | rows
        return new, len(rows) - new - same, len(gone), same

    def rows(self):
        return flat(self.current)


class History(Keyed):
    def __init__(self, options, is_in_scope):
        super().__init__(options, is_in_scope)
        self.since, self.closed = {}, []

    def apply(self, rows, time):
        before = self.current
        counts = super().apply(rows, time)
        for key, values in before.items():
            if self.current.get(key) != values:
                self.closed.append((*key, *values, self.since.pop(key), time))
        self.since = dict.fromkeys(self.current, time) | self.since
        return counts

    def rows(self):
        return self.closed + [(*key, *values, self.since[key], None) for key, values in self.current.items()]


class Keyless:
    def __init__(self, options, is_in_scope):
        self.options, self.is_in_scope, self.current, self.stored = options, is_in_scope, {}, []

    def apply(self, rows, _):
        kept = [row for row in self.stored if not self.is_in_scope(row[2:], rows)]
        deleted, self.stored = len(self.stored) - len(kept), kept + flat(rows)
        return len(rows), 0, deleted, 0

    def rows(self):
        return self.stored


def always(*_):
    return True


def never(*_):
    return False


def same_day(values, rows):
    return any(values[0] == other[0] for other in rows.values())


MODELS = {
    "upsert": (Keyed, ["--mode", "upsert", *KEY], never),
    "mirror": (Keyed, ["--mode", "mirror", *KEY], always),
    "history": (History, ["--mode", "history", *KEY], always),
    "partial": (History, ["--mode", "history", "--partial", *KEY], never),
    "within": (Keyless, ["--mode", "overwrite", "--within", "day"], same_day),
    "keyed_within": (Keyed, ["--mode", "overwrite", "--within", "day", *KEY], same_day),
    "overwrite": (Keyless, ["--mode", "overwrite"], always),
}


def read_back(store):
    def typed(number, shop, day, name, price, *times):
        day = date.fromisoformat(day) if isinstance(day, str) else day
        return number, shop, day, name, None if price is None else Decimal(price), *map(instant, times)

    return [typed(*row) for row in store.sql("select * from orders")]


def run(cli, store, mode, seed, *layout):
    chance = random.Random(f"{mode} {seed}")
    kind, options, is_in_scope = MODELS[mode]
    model = kind(options, is_in_scope)
    for step in range(STEPS):
        time = START + timedelta(milliseconds=500 * step)
        rows = snapshot(chance, model.current)
        sent, more = flat(rows), ["--batch-rows", chance.choice([3, 1000]), *layout]
        if kind is History:
            more += ["--as-of", time.isoformat()]
        # Earlier rows with the same keys take the import off its fastest path, and must leave no trace.
        repeats = kind is not Keyless and chance.random() < 0.3
        if repeats:
            sent = [(*row[:2], None, "earlier", None) for row in sent[:4]] + sent
            more += ["--on-duplicate", "last"]
        table = pa.Table.from_pylist([dict(zip(SCHEMA.names, row)) for row in sent], SCHEMA)
        _, *arguments = cli.importing(store, table, *options, *more)

        expected = model.apply(rows, time)

        assert changes(cli.ok("plan", *arguments)) == expected, f"the plan of step {step}"
        report = cli.ok("import", *arguments)
        # An upsert in SQL writes a repeated key once for each batch that has it.
        if not (repeats and mode == "upsert" and store.kind != "delta"):
            assert changes(report) == expected, f"the report of step {step}"
        assert Counter(read_back(store)) == Counter(model.rows()), f"the table after step {step}"


@on("postgres", "sqlite", "duck", "mariadb", "delta")
@pytest.mark.parametrize("mode", MODELS)
@pytest.mark.parametrize("seed", [1, 2])
def test_a_table_follows_the_model(cli, target, mode, seed):
    run(cli, target, mode, seed)


@on("delta_s3")
@pytest.mark.parametrize("mode", ["upsert", "mirror", "history", "keyed_within"])
def test_a_partitioned_table_in_a_bucket_follows_the_model(cli, target, mode):
    run(cli, target, mode, 3, "--partition-by", "day")


@on("odbc_postgres", "adbc_postgres", "odbc_sqlite", "mysql")
@pytest.mark.parametrize("mode", ["mirror", "history", "within"])
def test_a_table_behind_a_generic_driver_follows_the_model(cli, sqlite, target, mode):
    if target.kind == "odbc_sqlite":
        target.sql = sqlite.sql
    run(cli, target, mode, 3)
