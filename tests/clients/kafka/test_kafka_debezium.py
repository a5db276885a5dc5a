"""Change events from Debezium's own engine, in JSON with and without schemas and in Avro."""

import json
import subprocess
import zlib
from base64 import b64decode
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from conftest import ROOT, service
from support.consuming import EXACT, dead_offsets, records
from support.replicating import LARGE, logical_cluster, notices
from support.stores import on

pytest_plugins = ["support.consuming", "support.stores"]
# The engine runs once for all.
pytestmark = pytest.mark.xdist_group("debezium")

DEBEZIUM = "--envelope", "debezium"
TYPED_ROW = """
    -12.50, 1.2300, '1969-12-31', '01:02:03.000004', '01:02:03.004', '2024-03-04 05:06:07.123456',
    '1971-03-04 05:06:07.123', '2024-03-04 05:06:07+02', '\\x00ff', '{"a": [1]}', '{1.5,null}', '{2024-03-04}',
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', true, '007'"""
BEFORE = f"""
    create table typed (id int primary key, price numeric(8, 2), free numeric, day date, fine_time time, time time(3),
        fine timestamp, coarse timestamp(3), zoned timestamptz, raw bytea, doc jsonb, prices numeric(4, 1)[], days date[],
        ref uuid, flag bool, code text);
    create table orders (id int primary key, item text); create table emptied (like orders including all);
    create table notes (id int primary key, version int, body text, raw bytea, doc jsonb, words text[]);
    create table moved (id int primary key, body text); create table log (n int); create table done (id int primary key);
    alter table log replica identity full;
    insert into typed values (1, {TYPED_ROW}); insert into orders values (1, 'nail'), (2, 'bolt'), (3, 'nut');
    insert into emptied table orders; insert into moved values (1, {LARGE});
    insert into notes values (1, 1, {LARGE}, {LARGE}::bytea, to_jsonb(array[{LARGE}]), array[{LARGE}])"""
AFTER = f"""
    insert into typed values (2, {TYPED_ROW}), (3, {TYPED_ROW}); delete from typed where id = 3;
    insert into orders values (4, null); update orders set item = 'pin' where id = 1; delete from orders where id = 2;
    update orders set id = 30 where id = 3; update notes set version = 2; update moved set id = 2;
    truncate emptied; insert into emptied values (9, 'new'); insert into log values (1), (1), (2); delete from log where n = 2;
    insert into done values (1)"""
ORDERS = [(1, "pin"), (4, None), (30, "nut")]
TYPED = {
    "price": Decimal("-12.50"),
    "free": Decimal("1.23"),
    "day": date(1969, 12, 31),
    "fine_time": time(1, 2, 3, 4),
    "time": time(1, 2, 3, 4000),
    "fine": datetime(2024, 3, 4, 5, 6, 7, 123456),
    "coarse": datetime(1971, 3, 4, 5, 6, 7, 123000),
    "zoned": datetime(2024, 3, 4, 3, 6, 7, tzinfo=UTC),
    "raw": b"\x00\xff",
    "doc": {"a": [1]},
    "prices": [1.5, None],
    "days": ["2024-03-04"],
    "ref": UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    "flag": True,
    "code": "007",
}

formats = pytest.mark.parametrize("format", ["json", "bare", "avro"])


@pytest.fixture(scope="module")
def events():
    """By table, in their order."""
    jars, by_table = service("DEBEZIUM"), {}
    with logical_cluster() as server:
        server.sql(BEFORE)
        settings = {
            "name": "shop",
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "topic.prefix": "shop",
            "plugin.name": "pgoutput",
            "skipped.operations": "none",
            "database.hostname": "127.0.0.1",
            "database.port": server.port,
            "database.user": "postgres",
            "database.dbname": "postgres",
        }
        java = ["java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*"]
        command = [*java, ROOT / "tests/support/debezium/Events.java", *(f"{k}={v}" for k, v in settings.items())]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as engine:
            try:
                for event in map(json.loads, engine.stdout):
                    if not by_table:
                        server.sql(AFTER)
                    by_table.setdefault(event["topic"].rpartition(".")[2], []).append(event)
                    if "done" in by_table:
                        return by_table
            finally:
                engine.kill()
    pytest.fail("the engine ended early")


@pytest.fixture
def send(events, topics, registry):
    """Gives a topic with a table's events, and the flags that read it."""

    def encoded(part, format):
        if not part:
            return None
        if format != "avro":
            return b64decode(part[format])
        number = zlib.crc32(part["avro_schema"].encode()) >> 1
        registry.replies[f"/schemas/ids/{number}"] = {"schema": part["avro_schema"]}
        return b"\0" + number.to_bytes(4, "big") + b64decode(part["avro"])

    def send(table, format, only=lambda event: True):
        topic = topics()
        for event in filter(only, events[table]):
            topic.send(encoded(event["value"], format), key=encoded(event["key"], format))
        return topic, (*DEBEZIUM, *(registry.flags if format == "avro" else ()))

    return send


@formats
@on(*EXACT)
def test_snapshots_inserts_updates_deletes_and_new_keys_are_applied(consume, send, target, format):
    topic, flags = send("orders", format)

    consume(topic, target, *flags, "--batch-rows", 4 if format == "json" else 1000)

    assert target.rows("events") == ORDERS


@formats
@on("postgres", "delta")
def test_a_truncation_empties_the_table_in_its_place_among_the_events(consume, send, target, format):
    topic, flags = send("emptied", format)

    consume(topic, target, *flags)

    assert target.rows("events") == [(9, "new")]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_decimals_dates_and_times_are_decoded_by_their_schemas(consume, send, postgres, format):
    topic, flags = send("typed", format)

    report = consume(topic, postgres, *flags)

    assert records(postgres) == [{"id": 1} | TYPED, {"id": 2} | TYPED]
    assert report["notices"] == []


def test_without_schemas_the_tables_own_types_decode_the_values(consume, send, postgres):
    postgres.sql(BEFORE.partition(";")[0].replace("typed", "events"))
    topic, flags = send("typed", "bare")
    scalars = [name for name in TYPED if name not in ("prices", "days")]

    consume(topic, postgres, *flags, "--select", ",".join(["id", *scalars]))

    assert [{name: row[name] for name in scalars} for row in records(postgres)] == [
        {name: TYPED[name] for name in scalars}
    ] * 2


def test_without_schemas_a_time_whose_unit_is_unclear_is_refused(consume, send, sqlite):
    topic, flags = send("typed", "bare")
    flags += (
        "--select",
        "id,price,day,coarse",
        "--type",
        "price=decimal(8,2)",
        "--type",
        "day=date",
        "--type",
        "coarse=timestamp",
    )

    assert "--time-unit" in consume.error(topic, sqlite, *flags)
    report = consume(topic, sqlite, *flags, "--time-unit", "ms")

    assert sqlite.rows("events")[0] == (1, "-12.50", "1969-12-31", "1971-03-04T05:06:07.123000")
    assert notices(report, "have no schemas")


@formats
@pytest.mark.parametrize("batch", [1, 1000])
def test_an_unavailable_value_stays_as_it_is(consume, send, postgres, format, batch):
    topic, flags = send("notes", format)

    consume(topic, postgres, *flags, "--batch-rows", batch)

    (row,) = records(postgres)
    assert row["version"] == 2 and all(len(str(row[name])) > 100_000 for name in ("body", "raw", "doc", "words"))


def test_a_new_key_whose_value_is_unavailable_is_a_bad_message(consume, send, sqlite):
    topic, flags = send("moved", "json")

    assert "REPLICA IDENTITY FULL" in consume.error(topic, sqlite, *flags)


def test_a_table_with_no_key_takes_inserts_and_refuses_other_changes(consume, send, sqlite):
    topic, flags = send("log", "json")

    consume(topic, sqlite, *flags, "--on-error", "skip")

    assert (sqlite.rows("events"), dead_offsets(sqlite)) == ([(1,), (1,), (2,)], [(0, 3)])


def test_a_tombstone_deletes_where_compaction_has_removed_the_delete(consume, send, sqlite):
    def is_kept(event):
        return not event["value"] or json.loads(b64decode(event["value"]["bare"]))["op"] != "d"

    topic, flags = send("orders", "json", is_kept)

    consume(topic, sqlite, *flags)

    assert sqlite.rows("events") == ORDERS


def test_a_message_that_is_no_event_is_bad(consume, topic, sqlite):
    topic.send({"id": 1}, b"{", {"op": "c"})

    consume(topic, sqlite, *DEBEZIUM, "--on-error", "skip")

    assert dead_offsets(sqlite) == [(0, 0), (0, 1), (0, 2)]


def bare(op, **after):
    return {"op": op, "before": None, "after": after or None}


def test_a_truncation_among_several_partitions_is_a_bad_message(consume, topics, sqlite):
    topic = topics(2)
    topic.send(bare("t"))

    assert "give the topic one partition" in consume.error(topic, sqlite, *DEBEZIUM)


def test_an_update_must_have_the_old_value_of_a_key_that_is_not_the_messages(consume, topic, sqlite):
    topic.send(bare("c", id=1, code="a"), bare("u", id=1, code="b"), key=b'{"id": 1}')

    assert "REPLICA IDENTITY FULL" in consume.error(topic, sqlite, *DEBEZIUM, "--on", "code")


def test_a_time_unit_leaves_a_column_of_milliseconds_alone(consume, topic, postgres):
    postgres.sql("create table events (id int primary key, at time, coarse timestamp(3))")
    topic.send(bare("c", id=1, at=30_000_000, coarse=1_709_510_400_000), key=b'{"id": 1}')

    consume(topic, postgres, *DEBEZIUM, "--time-unit", "us")

    assert postgres.sql("select at::text, coarse::text from events") == [("00:00:30", "2024-03-04 00:00:00")]


@pytest.mark.parametrize(
    ("amount", "words"), [("1234", "digits or base 64"), ({"scale": -(2**63), "value": "AQ=="}, "is no decimal")]
)
def test_a_decimal_that_cannot_be_known_is_a_bad_message(consume, topic, sqlite, amount, words):
    topic.send(bare("c", id=1, amount="123"), bare("c", id=1, amount=amount), key=b'{"id": 1}')

    assert words in consume.error(topic, sqlite, *DEBEZIUM, "--type", "amount=decimal(10,0)")
    assert [int(amount) for (amount,) in sqlite.sql("select amount from events")] == [123]
