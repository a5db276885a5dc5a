"""Named streams: a producer with a log of its own, whose position commits with its rows."""

import itertools
import json
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
from conftest import Postgres
from pyarrow import flight
from support.proxy import Proxy
from support.pushing import Http, NamedStream, order, order_rows, paused
from support.serving import ORDERS, orders, refused, wait_for
from support.stores import libraries, on

pytest_plugins = ["support.serving", "support.stores"]

main_stores = on("sqlite", "postgres", "delta")


def written(server, positions, name="gateway", **options):
    """A stream that has sent one order at each position, and has closed."""
    stream = NamedStream(server, name, **options)
    for position in positions:
        stream.write(position, [order(position)])
    stream.close()
    return stream


def position_of(server, name="gateway", **options):
    return written(server, [], name, **options).start


def assert_fenced(stream):
    with refused("ABORTED", "newer writer"):
        stream.read()


@main_stores
def test_a_producer_needs_only_pyarrow(serve, target):
    client = flight.connect(f"grpc://{serve(target).address}")
    command = {"table": "orders", "stream": "gateway-3"}
    writer, replies = client.do_put(flight.FlightDescriptor.for_command(json.dumps(command)), ORDERS.schema)
    assert json.loads(replies.read().to_pybytes())["position"] == 0
    for position, numbers in [(7, [1, 2]), (41, [3])]:
        batch = pa.RecordBatch.from_pylist([order(number) for number in numbers])
        writer.write_with_metadata(batch, json.dumps({"position": position}).encode())
        assert json.loads(replies.read().to_pybytes()) == {"position": position, "rows": len(numbers)}
        assert target.rows("orders") == order_rows(range(1, numbers[-1] + 1))
    writer.close()


def test_a_position_is_acknowledged_only_after_its_commit(serve, postgres, gate, pool):
    stream = NamedStream(serve(postgres), "gateway")
    stream.write(1, [order(1)])
    reply = pool.submit(stream.read)
    wait_for(gate.held)
    assert not reply.done()
    gate.open()
    assert (reply.result(), orders(postgres)) == ({"position": 1, "rows": 1}, order_rows([1]))
    stream.close()


@main_stores
def test_a_producer_that_reads_no_reply_loses_no_row_and_no_count(serve, target):
    server = serve(target)
    stream = written(server, range(1, 301))
    positions = [reply["position"] for reply in stream.replies]
    assert (positions, positions[-1], stream.total("rows")) == (sorted(set(positions)), 300, 300)
    assert target.rows("orders") == order_rows(range(1, 301))
    assert server.metric("weirgate_groups_total") < 150


@on("sqlite", "postgres", "delta", "delta_s3", "duck", "mariadb")
def test_another_replica_resumes_after_a_kill_and_drops_what_is_stored(serve, target):
    first = serve(target, env=libraries())
    stream = NamedStream(first, "gateway")
    for position in (1, 2, 3):
        stream.send(position, [order(position)])
    first.kill()
    with refused("UNAVAILABLE"):
        stream.close()

    second = serve(target, env=libraries())
    again = written(second, range(1, 6))

    assert (again.start, again.total("dropped"), again.total("rows")) == (3, 3, 2)
    assert second.metric("weirgate_stream_dropped_batches_total") == 3
    second.kill()
    assert target.rows("orders") == order_rows(range(1, 6))


def test_a_batch_whose_commit_was_cut_by_a_kill_is_sent_again(serve, postgres, gate):
    first = serve(postgres)
    stream = NamedStream(first, "gateway")
    stream.write(1, [order(1)])
    wait_for(gate.held)
    first.kill()
    gate.open()
    again = written(serve(postgres), [1, 2])
    assert (again.start, orders(postgres)) == (0, order_rows([1, 2]))


def test_a_position_that_does_not_rise_is_dropped_and_counted(server, store):
    stream = written(server, [0, 5, 5, 3, 6])
    assert (stream.total("dropped"), stream.replies[-1]["position"], orders(store)) == (3, 6, order_rows([5, 6]))


@main_stores
def test_batches_with_no_position_commit_with_the_next_one_or_never(serve, target):
    server = serve(target)
    stream = NamedStream(server, "gateway")
    for position, number in [(None, 1), (None, 2), (9, 3), (None, 4), (None, 5)]:
        stream.write(position, [order(number)])
    stream.close()
    assert (stream.total("rows"), stream.total("unstored_rows")) == (3, 2)
    assert (position_of(server), target.rows("orders")) == (9, order_rows([1, 2, 3]))


def test_a_position_may_come_with_no_rows(server, store):
    stream = NamedStream(server, "gateway")
    stream.send(1, [])
    stream.write(None, [order(2)])
    stream.writer.write_metadata(b'{"position": 9223372036854775807}')
    stream.close()
    assert (position_of(server), orders(store)) == (2**63 - 1, order_rows([2]))


@main_stores
def test_large_batches_commit_in_order_among_small_ones_and_a_large_tail_does_not(serve, target):
    server = serve(target)
    stream = NamedStream(server, "gateway")
    sent = [(1, 1), (2, 400_000), (3, 1), (None, 200_000), (None, 200_000), (4, 1), (2, 400_000), (5, 1)]
    for number, (position, size) in enumerate([*sent, (None, 400_000)]):
        stream.write(position, [{"id": number, "item": "x" * size}])
    stream.close()
    assert [stream.total(count) for count in ("rows", "dropped", "unstored_rows")] == [7, 1, 1]
    stored = [(number, len(item)) for number, item in target.rows("orders")]
    assert stored == [(number, size) for number, (_, size) in enumerate(sent) if number != 6]
    assert position_of(server) == 5


@main_stores
def test_each_name_and_table_has_a_position_of_its_own(serve, target):
    server = serve(target)
    streams = [NamedStream(server, f"gateway-{number}") for number in range(1, 9)]
    with paused(server):
        for number, stream in enumerate(streams, 1):
            stream.write(number, [order(number)])
    for stream in streams:
        stream.close()
    assert [position_of(server, f"gateway-{number}") for number in range(1, 9)] == list(range(1, 9))
    assert (position_of(server, "gateway-1", table="other"), position_of(server, "Gateway-1")) == (0, 0)
    assert target.rows("orders") == order_rows(range(1, 9))


@main_stores
@pytest.mark.parametrize("place", ["same replica", "other replica"])
def test_a_newer_writer_ends_a_silent_older_one(serve, target, place):
    first = serve(target)
    older = NamedStream(first, "gateway")
    older.send(1, [order(1)])
    newer = NamedStream(first if place == "same replica" else serve(target), "gateway")
    assert_fenced(older)
    newer.send(2, [order(2)])
    newer.close()
    assert (newer.start, target.rows("orders")) == (1, order_rows([1, 2]))


@main_stores
def test_an_older_writer_on_another_replica_stores_nothing_more(serve, target):
    first, second = serve(target), serve(target)
    older = NamedStream(first, "gateway")
    older.send(1, [order(1)])
    with paused(first):
        newer = NamedStream(second, "gateway")
        older.write(2, [order(99)])
    assert_fenced(older)
    newer.send(2, [order(2)])
    newer.close()
    assert target.rows("orders") == order_rows([1, 2])


@main_stores
@pytest.mark.parametrize("place", ["same replica", "other replica"])
def test_a_newer_writer_ends_an_older_one_that_never_pauses(serve, target, pool, place):
    first = serve(target)
    second = first if place == "same replica" else serve(target)
    older = NamedStream(first, "gateway")
    older.send(1, [order(1)])

    def flood():
        with refused("ABORTED", "newer writer"):
            for position in itertools.count(2):
                older.write(position, [order(position)])
                # Two batches stay ahead of the commits, so that the next commit always has one.
                older.stored(position - 2)

    flooding = pool.submit(flood)
    wait_for(lambda: older.replies[-1]["position"] > 3)
    start = position_of(second)
    flooding.result(60)
    assert start >= older.replies[-1]["position"]
    assert target.rows("orders") == order_rows(range(1, start + 1))


def test_a_newer_writer_takes_over_from_a_replica_that_froze_in_a_commit(serve, postgres, gate):
    first, second = serve(postgres), serve(postgres)
    older = NamedStream(first, "gateway")
    older.write(1, [order(99)])
    wait_for(gate.held)
    with paused(first):
        gate.open()
        newer = written(second, [1, 2])
    assert_fenced(older)
    assert (newer.start, orders(postgres)) == (0, order_rows([1, 2]))


@pytest.mark.parametrize(
    "metadata",
    [
        b"commit",
        b"7",
        b"{}",
        b'{"position": -1}',
        b'{"position": 2.5}',
        b'{"position": "2"}',
        b'{"position": 9223372036854775808}',
        b'{"position": 2, "offset": 2}',
    ],
)
def test_a_bad_position_ends_the_stream_after_what_came_before(serve, sqlite, metadata):
    server = serve(sqlite)
    stream = NamedStream(server, "gateway")
    stream.write(1, [order(1)])
    stream.writer.write_with_metadata(pa.RecordBatch.from_pylist([order(2)]), metadata)
    with refused("INVALID_ARGUMENT", "position"):
        stream.close()
    assert (stream.replies[-1]["position"], position_of(server), orders(sqlite)) == (1, 1, order_rows([1]))


def test_a_stream_needs_a_name_and_options_that_suit_a_log(serve, sqlite):
    server = serve(sqlite)
    for name in ["", "x" * 201, "a\nb", 7]:
        with refused("INVALID_ARGUMENT", "name"):
            NamedStream(server, name)
    for options in [{"key": "k"}, {"mode": "overwrite"}, {"rows": 3}, {"transaction_rows": 5}]:
        with refused("INVALID_ARGUMENT"):
            NamedStream(server, "gateway", **options)
    assert sqlite.tables() == []


def test_clickhouse_says_what_to_use_instead(serve, clickhouse):
    with refused("INVALID_ARGUMENT", "with a key"):
        NamedStream(serve(clickhouse), "gateway")
    assert clickhouse.tables() == []


@pytest.mark.parametrize("bad_id", ["x", "99"], ids=["a bad value", "a constraint"])
def test_a_bad_row_stops_the_position_just_before_its_batch(server, store, bad_id):
    store.sql("create table orders (id bigint check (id < 50), item text)")
    stream = NamedStream(server, "gateway", schema=pa.schema({"id": pa.string(), "item": pa.string()}))
    with paused(server):
        for position in range(1, 9):
            ids = [position, bad_id] if position == 5 else [position]
            stream.write(position, [{"id": str(id), "item": f"item {id}"} for id in ids])
    with refused("INVALID_ARGUMENT", "position 5"):
        stream.close()
    assert (stream.replies[-1]["position"], position_of(server), orders(store)) == (4, 4, order_rows(range(1, 5)))


@pytest.mark.parametrize(
    "options", [{}, {"on_duplicate": "skip"}, {"on_duplicate": "last"}, {"on_error": "skip"}], ids=str
)
def test_a_later_batch_updates_an_earlier_ones_row_even_if_they_share_a_commit(server, store, options):
    stream = NamedStream(server, "gateway", mode="upsert", on="id", **options)
    with paused(server):
        for position in range(1, 9):
            stream.write(position, [{"id": 1, "item": f"at {position}"}])
    stream.close()
    assert (orders(store), stream.total("rejected")) == ([(1, "at 8")], 0)


def test_a_stream_with_a_new_column_gets_it_beside_pushes_without(server, store):
    written(server, [1])
    stream = NamedStream(server, "gateway", schema=ORDERS.schema.append(pa.field("note", pa.string())))
    Http(server.address).push("orders", [order(2)]).ok()
    stream.send(3, [order(3) | {"note": "new"}])
    stream.close()
    assert store.rows("orders") == [(1, "item 1", None), (2, "item 2", None), (3, "item 3", "new")]


def test_a_replica_that_stops_ends_its_streams_so_that_they_resume_elsewhere(serve, store):
    first = serve(store)
    stream = NamedStream(first, "gateway")
    stream.send(1, [order(1)])
    first.process.terminate()
    with refused("UNAVAILABLE"):
        stream.read()
    assert (first.process.wait(60), position_of(serve(store))) == (0, 1)


def test_a_null_in_a_later_batch_replaces_an_earlier_ones_value(server, store):
    stream = NamedStream(server, "gateway", mode="upsert", on="id", on_duplicate="last")
    with paused(server):
        for position in range(1, 9):
            stream.write(position, [{"id": 1, "item": None if position == 8 else "early"}])
    stream.close()
    assert orders(store) == [(1, None)]


@main_stores
def test_a_dropped_table_ends_its_stream_which_then_starts_from_zero(serve, target):
    server = serve(target)
    stream = NamedStream(server, "gateway")
    stream.send(1, [order(1)])
    if target.kind == "delta":
        target.system.delete_dir(target.location("orders"))
    else:
        target.sql("drop table orders")
    with refused("ABORTED", "dropped"):
        stream.send(2, [order(2)])
    assert (written(server, [1, 2]).start, target.rows("orders")) == (0, order_rows([1, 2]))


@main_stores
def test_the_position_stays_when_the_table_is_overwritten(cli, serve, target):
    stream = NamedStream(server := serve(target), "gateway")
    stream.send(1, [order(1)])
    cli.load(target, "id,item\n7,item 7\n", "--mode", "overwrite")
    stream.send(2, [order(2)])
    stream.close()
    assert (position_of(server), target.rows("orders")) == (2, order_rows([2, 7]))


def test_a_commit_whose_answer_is_lost_is_acknowledged_and_stored_once(serve, postgres):
    address = urlsplit(postgres.url)
    with Proxy(f"127.0.0.1:{address.port}") as proxy:
        proxied = Postgres(f"postgres://postgres@{proxy.address}{address.path}?sslmode=disable")
        stream = NamedStream(serve(proxied, env={"WEIRGATE_WAIT_LIMIT": "2s"}), "gateway")
        stream.send(1, [order(1)])
        proxy.stall = b"SELECT; COMMIT", True
        for position in (2, 3):
            stream.send(position, [order(position)])
        stream.close()
        proxy.shutdown()
    assert (proxy.stall, stream.total("rows"), orders(postgres)) == (None, 3, order_rows([1, 2, 3]))
