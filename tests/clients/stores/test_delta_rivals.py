"""A rewrite or a compaction of a Delta table, while another writer commits first."""

import re

import pytest
from support.stores import CSV, Fault, Relay, numbered, report

pytest_plugins = ["support.stores"]

UPSERT = "--mode", "upsert", "--on", "id"
NO_RETENTION = "--table-option", "delta.deletedFileRetentionDuration=interval 0 seconds"
STORED = {1: "nail", 2: "bolt", 10: "item 10"}


def commits(request):
    return request.method == "PUT" and bool(re.search(r"/_delta_log/\d+\.json", request.path))


def reads_rows(request):
    return request.method == "GET" and request.path.endswith(".parquet") and "_delta_log" not in request.path


@pytest.fixture
def lake(cli, delta_s3):
    """A table of two files, which keeps no file that it no longer has."""
    cli.load(delta_s3, CSV, *NO_RETENTION)
    cli.load(delta_s3, numbered(10, 11)[0])
    return delta_s3


def command(cli, url, words):
    return ("maintain", "--store", url) if words == "maintain" else cli.importing(url, *words)


def overtaken(cli, lake, slow, rival, at=commits):
    """Runs `rival` to its end just before a request of `slow`, which must succeed all the same."""
    with Relay(lake.endpoint) as relay:
        relay.handle = fault = Fault(1, at, lambda forward: cli.ok(*command(cli, lake.url, rival)) and forward())
        done = cli.ok(*command(cli, lake.via(relay.address), slow))
    assert fault.struck
    return done


RIVALS = {
    "an upsert in the same file": (("id,item\n2,rival\n", *UPSERT), {2: "rival"}),
    "an upsert in another file": (("id,item\n10,rival\n", *UPSERT), {10: "rival"}),
    "an upsert of the same new key": (("id,item\n5,rival\n", *UPSERT), {}),
    "an append of the same new key": (("id,item\n5,rival\n",), {}),
    "a column that widens": (("id,item\n0.5,rival\n",), {0.5: "rival"}),
    "maintain": ("maintain", {}),
}


@pytest.mark.parametrize("rival", RIVALS)
def test_an_upsert_that_is_overtaken_loses_and_doubles_nothing(cli, lake, rival):
    words, theirs = RIVALS[rival]
    overtaken(cli, lake, ("id,item\n1,mine\n5,mine\n", *UPSERT), words)
    assert lake.rows("orders") == sorted((STORED | theirs | {1: "mine", 5: "mine"}).items())


def test_an_upsert_whose_file_is_vacuumed_under_it_begins_again(cli, lake):
    overtaken(cli, lake, ("id,item\n1,mine\n", *UPSERT), "maintain", at=reads_rows)
    assert lake.rows("orders") == sorted((STORED | {1: "mine"}).items())


def test_a_mirror_deletes_a_row_that_came_just_before_its_commit(cli, lake):
    overtaken(cli, lake, (CSV, "--mode", "mirror", "--on", "id"), ("id,item\n77,late\n",))
    assert lake.rows("orders") == [(1, "nail"), (2, "bolt")]


def test_maintain_leaves_the_files_of_a_running_import(cli, lake):
    done = overtaken(cli, lake, ("id,item\n5,mine\n",), "maintain")
    assert done["status"] == "committed" and lake.rows("orders") == sorted((STORED | {5: "mine"}).items())


@pytest.mark.parametrize(
    ("rival", "rows", "compacted"),
    [
        (("id,item\n5,rival\n",), STORED | {5: "rival"}, 2),
        (("id,item\n1,rival\n", *UPSERT), STORED | {1: "rival"}, 0),
        (("id,item\n5,rival\n", "--mode", "overwrite"), {5: "rival"}, 0),
        ("maintain", STORED, 0),
    ],
    ids=["append", "upsert", "overwrite", "maintain"],
)
def test_a_compaction_that_is_overtaken_brings_no_row_back(cli, lake, rival, rows, compacted):
    [table] = overtaken(cli, lake, "maintain", rival)["tables"]
    assert table["compacted_files"] == compacted
    assert lake.rows("orders") == sorted(rows.items())
    assert lake.data_files() == lake.live_files()


def test_a_compaction_whose_files_are_vacuumed_under_it_gives_way(cli, lake):
    overtaken(cli, lake, "maintain", "maintain", at=reads_rows)
    assert lake.rows("orders") == sorted(STORED.items())


def test_upserts_and_maintain_in_one_folder_lose_nothing(cli, delta):
    cli.load(delta, numbered(0, 2)[0], *NO_RETENTION)
    cli.load(delta, numbered(2, 4)[0])
    writers = [cli.start(*cli.importing(delta, f"id,item\n{n},new\n9,new\n", *UPSERT)) for n in range(4)]
    cli.ok("maintain", "--store", delta.url)
    assert [report(writer)["error"] for writer in writers] == [None] * 4
    assert delta.rows("orders") == [(n, "new") for n in (0, 1, 2, 3, 9)]
