"""A trial of the command: the table as before, a run with a fault, a rerun, and one more that must change nothing."""

import gzip
import json
import os
import subprocess
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass

import yaml
from conftest import environment
from support.serving import PATIENCE
from support.stores import libraries

from .model import (
    EARLIER,
    LATER,
    HistoryModel,
    Model,
    StreamModel,
    Violation,
    applied,
    as_csv,
    concurrent_reader,
    make_rows,
    require,
)

PART_ROWS = 150
ONE_FILE = frozenset({"finite", "spools", "one file"})


@dataclass
class Pace:
    """Of an undisturbed run, so that faults can be spread over the next."""

    seconds: float
    requests: int


@dataclass
class Work:
    flags: tuple = ()
    mode: str = "append"
    # None leaves it to chance.
    table_exists: bool | None = None
    keyed: bool = True
    new_column: bool = False
    needs: frozenset = frozenset()
    traits: frozenset = ONE_FILE
    # For the import that makes the table as before.
    first_flags: tuple = ()


BY_ID = "--on", "id"
WORK = {
    "create": Work(table_exists=False),
    "append": Work(table_exists=True),
    "new column": Work(table_exists=True, new_column=True),
    "overwrite": Work(mode="overwrite", table_exists=True),
    "recreate": Work(("--recreate",), "overwrite", True, new_column=True, needs={"recreate"}),
    "upsert": Work(BY_ID, "upsert", needs={"upsert"}, first_flags=BY_ID),
    "mirror": Work(BY_ID, "mirror", True, needs={"upsert"}, first_flags=BY_ID),
    "history": Work(
        (*BY_ID, "--as-of", LATER),
        "history",
        True,
        needs={"upsert"},
        first_flags=(*BY_ID, "--mode", "history", "--as-of", EARLIER),
    ),
    "cursor": Work(traits={"finite"}),
    "cursor with a lag": Work((*BY_ID, "--cursor-lag", 150), "upsert", needs={"upsert"}, traits={"finite"}),
    "maintain beside an append": Work(table_exists=True, needs={"maintain"}, traits={"finite"}),
    "maintain beside a mirror": Work(BY_ID, "mirror", True, needs={"maintain"}, traits={"finite"}),
    "error": Work(mode="error", table_exists=False),
    "ignore": Work(mode="ignore", table_exists=False, keyed=False),
    "once": Work(("--once",), keyed=False, traits={"finite", "one file"}),
    "migrations": Work(("--migrations", "migrations"), new_column=True, first_flags=("--migrations", "migrations")),
    "in parts": Work(("--transaction-rows", PART_ROWS), traits={"finite", "spools"}),
    "connections": Work(("--connections", 3), table_exists=False, needs={"connections"}),
    "two tables": Work(traits={"finite"}),
    "kafka": Work(table_exists=False, needs={"kafka"}, traits=set()),
}


class CommandTrial:
    def __init__(self, world, store, work, dice):
        self.world, self.store, self.name, self.work, self.dice = world, store, work, WORK[work], dice
        self.site, self.folder = world.site(store), world.scratch()
        self.commit_marks, self.processes, self.piped, self.killed = self.site.commit_marks, [], False, False
        self.tables = ("orders", "items") if work == "two tables" else ("orders",)
        self.source, self.replacement, self.process, self.rival = self.folder / "rows.csv", None, None, None

    def launch(self, *arguments, stdin=subprocess.DEVNULL):
        command = [*self.world.command, *map(str, arguments), "--json"]
        options = {"cwd": self.folder, "env": environment(TMPDIR=str(self.folder / "tmp"), **libraries())}
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        # SIGXFSZ stays ignored, so that a write past the limit fails as it does on a full disk.
        self.processes.append(process := subprocess.Popen(command, restore_signals=False, **options, **pipes))
        return process

    def attempt(self):
        store, work = ("--store", self.site.url), self.work
        if self.name == "kafka":
            # A group of its own, so that no run waits for a dead member's session to time out.
            flags = "--group", uuid.uuid4().hex, "--until-end", "--batch-rows", PART_ROWS
            return self.launch("consume", self.world.topic.url, *store, "--table", "orders", *flags)
        if self.name == "two tables":
            return self.launch("run", "pipeline.yaml")
        flags = *store, "--table", "orders", "--mode", work.mode, "--batch-rows", 100, *work.flags
        flags += ("--key", "k") * work.keyed
        if not self.piped:
            return self.launch("import", self.source.name, *flags)
        with self.source.open("rb") as rows:
            return self.launch("import", "-", *flags, stdin=rows)

    def report(self, process):
        """A process that a signal ended has the status `killed`."""
        try:
            output, errors = process.communicate(timeout=2 * PATIENCE)
        except subprocess.TimeoutExpired:
            raise Violation("the command hung") from None
        if process is self.process and self.killed and process.returncode < 0:
            return {"status": "killed"}
        require(process.returncode in (0, 1), f"the command ended with {process.returncode}: {output}{errors}")
        report = json.loads(output)
        require((report["status"] == "failed") == bool(process.returncode), f"the exit status belies {report}")
        return report

    def undisturbed(self, start):
        """The status of a run that must succeed, and its pace."""
        wire, started = self.site.wire, time.monotonic()
        requests = wire.requests if wire else 0
        report = self.report(start())
        require(report["status"] != "failed", f"a run with no fault failed: {report['error']}")
        return report["status"], Pace(time.monotonic() - started, wire.requests - requests if wire else 0)

    def load(self, rows, table, *flags):
        (self.folder / "before.csv").write_bytes(as_csv(rows))
        arguments = "import", "before.csv", "--store", self.site.url, "--table", table, *flags
        return self.undisturbed(lambda: self.launch(*arguments))[1]

    def load_before(self, table):
        self.load(self.before, table, *self.work.first_flags)

    def prepare(self):
        work, dice, paces = self.work, self.dice, self.world.paces
        exists = dice.random() < 0.5 if work.table_exists is None else work.table_exists
        self.before = make_rows(dice, range(200)) if exists else None
        first = 100 if work.mode in ("upsert", "overwrite", "mirror", "history") else 200
        self.rows = make_rows(dice, range(first, first + dice.randrange(300, 600)), 3 + work.new_column)
        if work.mode in ("mirror", "history"):
            # So that some rows are unchanged, beside those that are new, changed and missing.
            self.rows[1:50] = self.before[101:150]
        self.source.write_bytes(as_csv(self.rows))
        # A change within the clock's tick would go unnoticed.
        os.utime(self.source, (0, 0))
        if self.store not in paces:
            paces[self.store] = self.load(self.rows, "timed")
        self.pace = paces.get((self.store, self.name), paces[self.store])
        self.longest_pause = 1.5 * self.pace.seconds
        self.site.wipe()
        for table in self.tables * exists:
            self.load_before(table)
        if self.name == "two tables":
            entry = {"source": self.source.name, "key": "k"}
            entry |= {} if "several tables" in self.site.traits else {"commit_each_table": True}
            pipeline = {"stores": {"shop": self.site.url}, "imports": {table: dict(entry) for table in self.tables}}
            (self.folder / "pipeline.yaml").write_text(yaml.safe_dump(pipeline))
        self.model = StreamModel(self.world.messages) if self.name == "kafka" else self.model_of(self.rows)

    def model_of(self, rows):
        ends = [*range(PART_ROWS, len(rows), PART_ROWS)] * (self.name == "in parts") + [len(rows)]
        states = [self.before, *(applied(self.before, rows[:end], self.work.mode) for end in ends)]
        early_schema = self.name == "migrations" or "atomic schema" not in self.site.traits
        model = HistoryModel if self.work.mode == "history" else Model
        return model(states, early_schema, self.tables, together="several tables" in self.site.traits)

    def start(self):
        self.process = self.attempt()

    def start_rival(self):
        self.rival = self.attempt()

    def running(self):
        return self.process.poll() is None

    def wait(self, seconds=2 * PATIENCE):
        deadline = time.monotonic() + seconds
        while self.running() and time.monotonic() < deadline:
            time.sleep(0.001)

    def wait_for_share(self, share):
        self.wait(share * self.pace.seconds)

    def kill(self):
        self.killed = True
        self.process.kill()

    def terminate(self):
        # It kills a process that has not set up its handler yet.
        self.killed = True
        self.process.terminate()

    def compress_source(self):
        packed = self.source.with_suffix(".csv.gz")
        packed.write_bytes(gzip.compress(self.source.read_bytes()))
        self.source = packed

    def allow_instead(self, rows):
        """The source may be changed before it is opened, and is then loaded as it has become."""
        self.replacement = rows
        self.model.states.append(applied(self.before, rows, self.work.mode))

    def judge(self, reports):
        model, statuses = self.model, [report["status"] for report in reports]
        model.look(self.site, "after the fault")
        if {"committed", "already_committed", "skipped"} & set(statuses):
            require(model.complete(), f"after the statuses {statuses}, acknowledged rows were missing")
        if self.one_commit():
            require(statuses.count("committed") <= 1, "two rivals both committed")
        if model.reached["orders"] > model.last:
            self.source.write_bytes(as_csv(self.replacement))

    def one_commit(self):
        return self.name not in ("in parts", "kafka") and (self.model.together or len(self.tables) == 1)

    def rolled_back(self, reports):
        """Whether the runs all said that they stored nothing."""
        return self.one_commit() and all(
            report["status"] == "failed" and "outcome is unknown" not in report["error"] for report in reports
        )

    def rerun(self):
        stored = self.model.complete()
        with concurrent_reader(self.site, self.model, self.world.tally):
            status, pace = self.undisturbed(self.attempt)
        self.model.require_complete(self.site, "after a rerun")
        require(not (stored and status == "committed"), "a rerun committed again")
        if status == "committed":
            self.world.paces[self.store, self.name] = pace
        return status

    def leftovers(self):
        strays = [path for path in self.folder.glob("migrations/*") if path.suffix != ".toml" and not self.killed]
        return self.site.leftovers(self.killed) + strays + list(self.folder.glob("tmp/*"))

    def run(self, fault):
        """Whether the fault hit."""
        try:
            self.prepare()
            with concurrent_reader(self.site, self.model, self.world.tally):
                hit = fault(self)
                reports = [self.report(process) for process in (self.process, self.rival) if process]
            self.judge(reports)
            self.world.tally.outcomes[reports[0]["status"]] += hit
            if self.rerun() == "committed":
                self.rerun()
            else:
                require(not self.rolled_back(reports), f"a run stored its rows, but said: {reports[0].get('error')}")
            require(not (left := self.leftovers()), f"the next run left {left}")
            return hit
        finally:
            for process in self.processes:
                process.kill()
                with suppress(ValueError):
                    process.communicate()
