"""Upserts from a topic: the order of a key's messages, what a message lacks, and the keys of tombstones."""

import json
import random

import pyarrow as pa
import pytest
from support.consuming import QUICK, UPSERT, batches, dead_offsets, events, positions, read, rows, stream
from support.serving import wait_for
from support.stores import on

pytest_plugins = ["support.stores", "support.consuming"]

DELETE = *UPSERT, "--delete-tombstones"
PREFIX, GUID_PREFIX = b"\0\0\0\0\7", b"\1" + bytes(range(200, 216))


def send_by_key(topic, version, ids, padding=0):
    """The producer chooses each partition from the key and the number of partitions."""
    for id in ids:
        topic.plain.produce(topic.name, json.dumps({"id": id, "version": version}) + " " * padding, str(id))
    assert topic.plain.flush(60) == 0


@on("postgres", "sqlite")
@pytest.mark.parametrize("has_begun", [False, True], ids=["first start", "restart"])
def test_the_last_value_wins_after_partitions_were_added(consume, topics, target, has_begun):
    topic, ids = topics(2), range(300)
    if has_begun:
        send_by_key(topic, 0, ids)
        consume(topic, target, *UPSERT)
    # The old values take many fetches, and the new ones few.
    send_by_key(topic, 1, ids, padding=20_000)
    topic.grow(3)
    send_by_key(topic, 2, ids)
    topic.grow(5)
    send_by_key(topic, 3, ids[:100])

    report = consume(topic, target, *UPSERT, "--batch-rows", 70)

    assert read(target) == [(id, 3 if id < 100 else 2) for id in ids]
    assert [lag for _, lag in positions(report).values()] == [0] * 5


def test_one_member_upserts_from_all_partitions_and_another_takes_over(consume, topics, postgres):
    topic, flags = topics(2), (*UPSERT, *QUICK, "--kafka", "heartbeat.interval.ms=300")
    members = [consume.start(topic, postgres, *flags) for _ in range(2)]
    topic.wait_for_members(2)
    send_by_key(topic, 1, range(20))
    topic.grow(3)
    send_by_key(topic, 2, range(20))
    wait_for(lambda: read(postgres) == [(id, 2) for id in range(20)])

    members[0].stop()
    send_by_key(topic, 3, range(20))
    wait_for(lambda: read(postgres) == [(id, 3) for id in range(20)])
    assert sum(topic.committed().values()) <= 60 and members[1].stop()["status"] == "committed"


def test_an_upsert_keeps_each_partitions_order_whatever_the_timestamps_and_transactions(consume, topics, sqlite):
    topic, times = topics(3), random.Random(1)
    producer = topic.transactional()
    for version, end in [(1, "commit"), (2, "commit"), (9, "abort")]:
        producer.begin_transaction()
        for id in range(30):
            value = json.dumps({"id": id, "version": version})
            producer.produce(topic.name, value, partition=id % 2, timestamp=times.randrange(1, 10**12))
        producer.flush()
        getattr(producer, f"{end}_transaction")()

    consume.start(topic, sqlite, *UPSERT, *QUICK, "--batch-rows", 7)

    wait_for(lambda: topic.committed() == {0: 48, 1: 48, 2: 0})
    assert read(sqlite) == [(id, 2) for id in range(30)]


def test_a_bad_message_holds_back_what_is_newer_in_every_partition(consume, topics, sqlite):
    topic = topics(2)
    topic.send({"id": 1, "version": 1}, b"{", {"id": 1, "version": 2}, timestamp=1000)
    topic.send({"id": 1, "version": 3}, partition=1, timestamp=2000)

    assert "partition 0, offset 1:" in consume.error(topic, sqlite, *UPSERT)
    assert read(sqlite) == [(1, 1)]
    consume(topic, sqlite, *UPSERT, "--on-error", "skip")

    assert read(sqlite) == [(1, 3)]


@on("mariadb", "odbc_postgres", "odbc_sqlite", "adbc_postgres", "delta")
def test_the_other_stores_take_upserts_and_tombstones(consume, topic, target):
    topic.send({"id": 0, "item": "old"}, *events(1, 3))
    consume(topic, target, *DELETE)
    topic.send(*events(0, 1))
    topic.send(None, key="2")

    consume(topic, target, *DELETE)

    assert read(target) == rows(0, 2)


def test_a_store_without_keys_refuses_an_upsert(consume, topic, clickhouse):
    assert "--mode append" in consume.error(topic, clickhouse, *UPSERT, "--at-least-once", status=2)


@on("postgres", "sqlite")
@pytest.mark.parametrize(
    "key",
    [PREFIX + b'{"id":"a"}', PREFIX + b'"a"', GUID_PREFIX + b'{"id":"a"}', b' {"id": "a"}\n'],
    ids=["object", "string", "guid", "spaces"],
)
def test_a_tombstones_key_may_have_confluents_prefix(consume, topic, target, key):
    topic.send(PREFIX + b'{"id": "a"}', PREFIX + b'{"id": "b"}')
    topic.send(None, key=key)

    assert consume(topic, target, *DELETE)["tables"][0]["deleted"] == 1
    assert read(target) == [("b",)]


def test_a_key_is_the_same_under_each_version_of_its_schema(consume, topic, store):
    topic.send({"qty": 1}, key=PREFIX + b'"a"')
    topic.send({"qty": 2}, key=PREFIX + b'"b"')
    topic.send({"qty": 3}, key=b'\0\0\0\0\x08"b"')
    topic.send(None, key=b'\0\0\0\0\x08"a"')

    consume(topic, store, "--mode", "upsert", "--on", "k", "--key-column", "k", "--delete-tombstones")

    assert store.sql("select k, qty from events") == [("b", 3)]


def test_a_tombstone_whose_key_cannot_be_read_is_a_bad_message(consume, topic, sqlite):
    topic.send({"id": "a"}, {"id": "1"})
    # Avro with no registry, a number in 8 bytes, and null.
    for key in (PREFIX + b"\2a", bytes(5) + b"123", PREFIX + b"null"):
        topic.send(None, key=key)

    assert "offset 2:" in consume.error(topic, sqlite, *DELETE)
    report = consume(topic, sqlite, *DELETE, "--on-error", "skip")

    assert (report["tables"][0].get("deleted", 0), dead_offsets(sqlite)) == (0, [(0, 2), (0, 3), (0, 4)])
    assert read(sqlite) == [("1",), ("a",)]


def test_beside_avro_values_a_key_may_have_a_json_schema_but_no_unknown_one(consume, topic, sqlite, registry):
    value = registry.record(id="string")
    registry.replies["/schemas/ids/7"] = {"schemaType": "JSON", "schema": '{"type": "string"}'}
    topic.send(*(value.framed({"id": id}) for id in "abc"))
    topic.send(None, key=PREFIX + b'"a"')
    topic.send(None, key=b'\0\0\0\0\x08"b"')
    topic.send(None, key=b"c", headers={"__key_schema_id": b"\0\0\0\0\x08"})

    consume(topic, sqlite, *registry.flags, *DELETE, "--on-error", "skip")

    assert (read(sqlite), dead_offsets(sqlite)) == ([("b",), ("c",)], [(0, 4), (0, 5)])


@on("postgres", "sqlite", "duck", "delta")
@batches
def test_a_key_that_a_message_lacks_keeps_its_value_and_a_null_empties_it(consume, topic, target, batch):
    topic.send(*({"id": id, "a": 1, "b": 1, "o": {"x": 1, "y": 1}} for id in (1, 2, 3)))
    topic.send({"id": 1, "a": 2}, {"id": 2, "b": None, "o": {"x": 2}}, {"id": 1, "b": 3}, {"id": 3, "o": None})
    topic.send({"id": 4, "b": 4}, {"id": 4, "a": 4})

    consume(topic, target, *UPSERT, "--batch-rows", batch)

    assert read(target) == [(1, 2, 3, 1, 1), (2, 1, None, 2, 1), (3, 1, 1, None, None), (4, 4, 4, None, None)]


@on("postgres", "sqlite", "duck", "delta")
@batches
def test_a_message_after_a_tombstone_starts_a_new_row(consume, topic, target, batch):
    topic.send({"id": 1, "a": 1, "b": 1})
    consume(topic, target, *DELETE)
    for value in ({"id": 1, "a": 2}, None, {"id": 1, "b": 3}):
        topic.send(value, key="1")

    consume(topic, target, *DELETE, "--batch-rows", batch)

    assert read(target) == [(1, None, 3)]


@on("postgres", "sqlite")
@batches
def test_a_field_that_a_messages_avro_schema_lacks_keeps_its_value(consume, topic, target, registry, batch):
    older, newer = registry.record(id="long", a="long"), registry.record(id="long", a="long", b=["null", "long"])
    topic.send(*(newer.framed({"id": id, "a": 1, "b": 1}) for id in (1, 2)))
    topic.send(older.framed({"id": 1, "a": 2}), newer.framed({"id": 2, "a": 2, "b": None}))

    consume(topic, target, *registry.flags, *UPSERT, "--batch-rows", batch)

    assert read(target) == [(1, 2, 1), (2, 2, None)]


@batches
def test_a_column_that_an_arrow_message_lacks_keeps_its_value(consume, topic, store, batch):
    tables = [{"id": [1, 2], "a": [1, 1], "b": [1, 1]}, {"id": [1], "a": [2]}, {"id": [2], "b": pa.nulls(1, "int64")}]
    topic.send(*(stream(pa.table(table)) for table in tables))

    consume(topic, store, "--format", "arrow", *UPSERT, "--batch-rows", batch)

    assert read(store) == [(1, 2, 1), (2, 1, None)]
