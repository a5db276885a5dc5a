"""From a seed to a list of trials, and running them."""

import itertools
import os
import random
import subprocess
import time
import traceback
from collections import Counter
from dataclasses import dataclass

from conftest import BINARY

from .commands import WORK, CommandTrial
from .cursors import CursorTrial
from .faults import FAULTS
from .maintenance import MaintenanceTrial
from .memory import flood
from .model import Violation
from .replicas import REQUESTS, ServiceTrial
from .sites import SITES
from .traffic import TRAFFIC, TrafficTrial

SEED = os.environ.get("WEIRGATE_TEST_SEED", "1")
FLOOD = "stall under a flood"
TRIALS_PER_FLOOD = 200


@dataclass
class Plan:
    seed: str
    number: int
    store: str
    work: str
    fault: str

    def run(self, world):
        """Whether the fault hit."""
        dice = random.Random(f"{self.seed}/{self.number}")
        if self.fault == FLOOD:
            return flood(world, dice)
        return self.trial(world, dice).run(FAULTS[self.fault][0])

    def trial(self, world, dice):
        if self.work == TRAFFIC:
            return TrafficTrial(world, self.store, dice)
        if self.work in REQUESTS:
            return ServiceTrial(world, self.store, self.work, dice)
        kind = {"cursor": CursorTrial, "maintain": MaintenanceTrial}.get(self.work.split()[0], CommandTrial)
        return kind(world, self.store, self.work, dice)


def has(*services):
    return all(os.environ.get(f"WEIRGATE_TEST_{name}") for name in services)


def lacking():
    """The traits that this build or these services rule out."""
    flags = subprocess.run([BINARY, "import", "--help"], capture_output=True, check=True).stdout
    present = {"connections": b"--connections" in flags, "kafka": has("KAFKA"), "service": has("POSTGRES_FOLDER")}
    return {trait for trait, found in present.items() if not found}


def plans(seed):
    """Endless. Each takes a fault and work that its store has had least of, so that a short run is varied too."""
    dice, used, ruled_out = random.Random(seed), Counter(), lacking()
    chosen = os.environ.get("WEIRGATE_TEST_STORES", ",".join(SITES)).split(",")
    stores = [store for store in chosen if has(*SITES[store].needs)]
    # PostgreSQL has the most ways to load, and to fail.
    turns = itertools.cycle(stores + ["postgres"] * ("postgres" in stores))

    def least_used(names, store):
        name = min(names, key=lambda name: (used[store, name], used[name], dice.random()))
        used.update([(store, name), name])
        return name

    for number in itertools.count(1):
        if number % TRIALS_PER_FLOOD == 0 and "postgres" in stores:
            yield Plan(seed, number, "postgres", "create", FLOOD)
            continue
        traits = SITES[store := next(turns)].traits - ruled_out
        works = {name: work for name, work in (WORK | REQUESTS).items() if work.needs <= traits}
        work = least_used(works, store)
        traits |= works[work].traits
        fault = least_used([name for name, (_, needs) in FAULTS.items() if needs <= traits], store)
        yield Plan(seed, number, store, work, fault)


def traffic_plans(seed):
    """Endless. Each store goes through its faults in rounds, of which the first begins with the gravest."""
    dice, first = random.Random(seed), ["kill -9", "commit's reply lost", "store crashes"]

    def faults(store):
        traits = SITES[store].traits | {"finite", "clients"}
        names = [name for name, (_, needs) in FAULTS.items() if needs <= traits]
        yield from sorted(dice.sample(names, len(names)), key=lambda name: name not in first)
        while True:
            yield from dice.sample(names, len(names))

    stores = os.environ.get("WEIRGATE_TEST_STORES", "postgres,sqlite,postgres,delta").split(",")
    rounds = {store: faults(store) for store in stores}
    for number, store in enumerate(itertools.cycle(stores), 1):
        yield Plan(seed, number, store, TRAFFIC, next(rounds[store]))


def run_campaign(world, plans, default_faults):
    """Goes on after a failed trial, prints the figures, and then fails if any did."""
    faults = int(os.environ.get("WEIRGATE_TEST_FAULTS", default_faults))
    first = int(os.environ.get("WEIRGATE_TEST_FIRST_FAULT", "1"))
    failures, started = [], time.monotonic()
    for plan in itertools.islice(plans, first - 1, first - 1 + faults):
        try:
            world.tally.add(plan, plan.run(world))
        except Exception as error:  # noqa: BLE001 - a store that can no longer be read is a finding too
            replay = f"WEIRGATE_TEST_SEED={plan.seed} WEIRGATE_TEST_FIRST_FAULT={plan.number} WEIRGATE_TEST_FAULTS=1"
            cause = error if isinstance(error, Violation) else traceback.format_exc()
            failures.append(f"{plan.store}, {plan.work}, {plan.fault}: {cause}\n  {replay}")
            print(failures[-1], flush=True)
            world.forget(plan.store)

    print(f"\n{world.tally}\nSeed {SEED}: {len(failures)} of {faults} failed, in {time.monotonic() - started:.0f} s")
    assert not failures, "\n".join(failures)
