"""One consumer for all topics that match a pattern."""

import os
import uuid

import pytest
from conftest import service
from support.consuming import QUICK, UPSERT, events, read, rows, wait_for_rows
from support.serving import wait_for
from support.stores import on

pytest_plugins = ["support.consuming", "support.stores", "support.serving"]


class Family:
    """Topics whose names begin alike."""

    def __init__(self, topics):
        self.topics, self.prefix = topics, f"shop_{uuid.uuid4().hex[:8]}"
        self.url = f"kafka://{service('KAFKA')}/{self.prefix}.*"

    def add(self, name, partitions=1):
        topic = self.topics(0)
        topic.name = f"{self.prefix}.{name}"
        topic.create(partitions)
        return topic


@pytest.fixture
def family(topics):
    return Family(topics)


@on("postgres", "delta")
def test_each_topic_goes_into_its_own_table_once(consume, family, target):
    orders, lines = family.add("orders", 2), family.add("eu.lines")
    orders.send(*events(0, 3))
    orders.send(*events(3, 5), partition=1)
    lines.send(*events(0, 2))
    consume(family, target, "--table", "raw_*", *UPSERT)
    lines.send(*events(2, 4))

    report = consume(family, target, "--table", "raw_*", *UPSERT)

    assert (read(target, "raw_orders"), read(target, "raw_eu_lines")) == (rows(0, 5), rows(0, 4))
    assert sum(table["rows"] for table in report["tables"]) == 2


def test_many_topics_share_their_clients_and_later_ones_join_them(consume, family, postgres):
    first = [family.add(f"t{number}") for number in range(20)]
    for topic in first:
        topic.send(*events(0, 2))
    running = consume.start(family, postgres, "--table", "*", *QUICK)
    for number in range(20):
        wait_for_rows(postgres, 2, f"t{number}")

    for topic in family.add("t20"), *first:
        topic.send(*events(2, 4))

    wait_for_rows(postgres, 2, "t20")
    for number in range(20):
        wait_for_rows(postgres, 4, f"t{number}")
        assert read(postgres, f"t{number}") == rows(0, 4)
    wait_for(lambda: len(os.listdir(f"/proc/{running.process.pid}/task")) < 70)
    connections = (
        "select count(*) from pg_stat_activity where datname = current_database() and application_name = 'weirgate'"
    )
    assert postgres.sql(connections)[0][0] <= 21
    assert len(running.stop()["tables"]) == 21


def test_a_bad_message_in_one_topic_stops_the_consumer(consume, family, sqlite):
    family.add("good").send(*events(0, 1))
    family.add("bad").send(b"{")

    error = consume.start(family, sqlite, "--table", "*", *QUICK).ended(1)["error"]

    assert f"topic {family.prefix}.bad, partition 0, offset 0" in error


def test_a_pattern_needs_a_table_for_each_topic_and_a_topic(consume, family, sqlite):
    assert "needs a *" in consume.error(family, sqlite, status=2)
    assert "give a time" in consume.error(family, sqlite, "--table", "*", "--from", "latest", status=2)
    assert "no topic that matches" in consume.error(family, sqlite, "--table", "*")
    family.add("eu.orders")
    family.add("us.orders")

    error = consume.cli.failure("consume", family.url, "--store", sqlite.url, "--envelope", "debezium", "--until-end")

    assert "would both go to table orders" in error


def test_the_service_shows_the_lag_of_every_topic(serve, family, sqlite):
    for name in "a", "b":
        family.add(name).send(*events(0, 2))

    server = serve(sqlite, consumers={"shop": {"source": family.url, "table": "*", "batch_time": "100ms"}})

    wait_for(lambda: len(server.call("ListJobs").consumers[0].partitions) == 2)
    wait_for(lambda: read(sqlite, "a") == read(sqlite, "b") == rows(0, 2))
