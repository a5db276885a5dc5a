"""The fault campaign, and proof that it notices a broken promise. See docs/testing.md."""

import random
import sys
from pathlib import Path

import pytest
from conftest import BINARY

from campaign.commands import CommandTrial
from campaign.faults import nothing
from campaign.memory import flood
from campaign.model import Violation
from campaign.schedule import SEED, plans, run_campaign
from campaign.world import World


def test_no_fault_loses_doubles_or_half_shows_a_row(tmp_path):
    with World(tmp_path) as world:
        run_campaign(world, plans(SEED), default_faults=33)


def test_a_stalled_store_does_not_make_memory_grow(tmp_path):
    with World(tmp_path) as world:
        assert flood(world, random.Random(SEED))


def planted(folder, bug):
    return World(folder, (sys.executable, Path(__file__).with_name("planted.py"), bug, BINARY))


def create_with_no_fault(world):
    return CommandTrial(world, "sqlite", "create", random.Random(SEED)).run(nothing)


@pytest.mark.parametrize(
    ("bug", "finding"),
    [
        ("changed value", r"with the changed row \(\d+, '1067'"),
        ("dropped row", r"neither as before nor complete: (\d+) rows \(\1 distinct\) of \d+$"),
        ("forgotten key", r"neither as before nor complete: \d+ rows \((\d+) distinct\) of \1$"),
    ],
    ids=["changed value", "dropped row", "forgotten key"],
)
def test_a_planted_bug_is_caught(tmp_path, bug, finding):
    with planted(tmp_path, bug) as world, pytest.raises(Violation, match=finding):
        create_with_no_fault(world)


def test_an_import_that_ends_whole_but_was_visible_in_part_is_caught(tmp_path):
    with planted(tmp_path, "two commits") as world:
        site = world.site("sqlite")
        read = site.read

        def read_and_tell(table):
            if rows := read(table):
                (tmp_path / "trial/read").touch()
            return rows

        site.read = read_and_tell
        with pytest.raises(Violation, match="to a concurrent reader, .* 99 rows"):
            create_with_no_fault(world)


def test_a_source_that_is_held_in_memory_is_caught(tmp_path):
    with planted(tmp_path, "none") as world, pytest.raises(Violation, match="a budget of 4 MiB took"):
        flood(world, random.Random(SEED))
