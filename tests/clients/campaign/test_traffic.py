"""The fault campaign for small pushes and named streams, and proof that it notices a broken promise."""

import random

import pytest
from conftest import service

from campaign import planted_doors
from campaign.faults import nothing
from campaign.model import Violation
from campaign.schedule import SEED, run_campaign, traffic_plans
from campaign.traffic import TrafficTrial
from campaign.world import World

pytestmark = pytest.mark.xdist_group("traffic")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    service("POSTGRES_FOLDER")
    with World(tmp_path_factory.mktemp("traffic")) as world:
        yield world


def test_no_fault_loses_or_doubles_a_push_or_a_batch(world):
    run_campaign(world, traffic_plans(SEED), default_faults=6)

    for store, traffic in world.tally.traffic.items():
        assert traffic["members"] > traffic["groups"], f"no group in {store} had more than one member"
        assert store != "postgres" or traffic["pushes that share an xmin"]


@pytest.mark.parametrize(
    ("door", "finding"),
    [
        ("LosesPushes", r"push \S+ had been acknowledged and was missing"),
        ("DoublesPushes", r"push \S+ was not there whole and once: \d+ rows \((\d+) distinct\) of \1$"),
        ("StoresWhatItRefuses", r"push \S+ was refused and had left \d+ rows"),
        ("StoresPartOfAPush", r"push \S+ was not there whole and once: (\d+) rows \(\1 distinct\) of"),
        ("LosesBatches", r"at \d+ had been acknowledged and was missing"),
        ("DoublesBatches", r"at \d+ was not there whole and once: \d+ rows \((\d+) distinct\) of \1$"),
    ],
    ids=["lost push", "doubled push", "refused but stored", "part of a push", "lost batch", "doubled batch"],
)
def test_a_planted_bug_is_caught(world, door, finding):
    with pytest.raises(Violation, match=finding):
        TrafficTrial(world, "sqlite", random.Random(SEED), getattr(planted_doors, door), pushers=2).run(nothing)
