"""Small pushes share a transaction, and each keeps its own key, receipt and outcome."""

import json
from collections import Counter

import pyarrow as pa
import pytest
from support.pushing import Http, answer, burst, order, order_rows
from support.serving import orders, status, stubs, wait_for
from support.stores import changes

pytest_plugins = ["support.serving"]

PUSHES = 20
ODD_ONE = 11
OTHERS = [number for number in range(PUSHES) if number != ODD_ONE]


def keyed(numbers):
    return [([order(number)], f"key-{number}") for number in numbers]


def transactions(postgres):
    """How many rows each transaction wrote, in the order of their first rows."""
    return [count for (count,) in postgres.sql("select count(*) from orders group by xmin::text order by min(id)")]


def receipts(weirgate, store):
    return {job["key"]: job["job"] for job in weirgate.ok("jobs", "list", "--store", store.url, "--limit", 500)["jobs"]}


def hold_commits(postgres):
    """Moves the gate to the commit, where a group waits for any time."""
    postgres.sql("""
        drop trigger gate on orders;
        create constraint trigger gate after insert on orders initially deferred for each row execute function gate()
    """)


def test_pushes_by_every_protocol_that_come_during_a_commit_share_the_next(serve, postgres, gate, pool, weirgate):
    hold_commits(postgres)
    server = serve(postgres)
    http = Http(server.address)
    first = http.start_push("orders", [order(0)], "key-0")
    wait_for(gate.held)

    def push(number):
        key = f"key-{number}"
        if number % 3 == 0:
            return http.push("orders", [order(number)], key).ok()["job"]
        if number % 3 == 1:
            return server.push({"table": "orders", "key": key}, pa.Table.from_pylist([order(number)]))["job"]
        job = server.upload({"rows.csv": f"id,item\n{number},item {number}\n".encode()}, table="orders", key=key)
        assert status(job) == "COMMITTED"
        return job.id

    # Compiling them could make a push so slow that it runs alone.
    stubs()
    later = [pool.submit(push, number) for number in range(1, 10)]
    wait_for(lambda: b"small pushes: 10" in http.get("/").body)
    assert (orders(postgres), [push.done() for push in later]) == ([], [False] * 9)
    gate.open()

    jobs = [answer(first).ok()["job"], *(push.result() for push in later)]
    assert (orders(postgres), transactions(postgres)) == (order_rows(range(10)), [1, 9])
    assert receipts(weirgate, postgres) == {f"key-{number}": job for number, job in enumerate(jobs)}
    wait_for(lambda: {job.id for job in server.jobs() if status(job) == "COMMITTED"} == set(jobs))


def test_each_push_of_a_group_reports_its_own_rows(server, store):
    store.sql("create table orders (id bigint, item text)")
    pushes = [[order(100 * size + row) for row in range(size)] for size in range(1, PUSHES)]
    reports = [reply.ok() for reply in burst(server, pushes)]
    assert [report["tables"][0]["rows"] for report in reports] == list(range(1, PUSHES))
    assert len({report["job"] for report in reports}) == len(pushes)
    assert orders(store) == order_rows(row["id"] for rows in pushes for row in rows)
    assert 0 < server.metric("weirgate_groups_total") < server.metric("weirgate_grouped_pushes_total") == len(pushes)


FAULTS = {
    "a bad value": ("id bigint, item text", {"id": "eleven", "item": "x"}),
    "a null": ("id bigint, item text not null", {"id": 99, "item": None}),
    "a stored key": ("id bigint primary key, item text", order(-1)),
    "a unique column": ("id bigint, item text unique", {"id": 99, "item": "item -1"}),
    "a check": ("id bigint check (id < 50), item text", order(99)),
    "a foreign key": ("id bigint references known (id), item text", order(99)),
    "a deferred foreign key": ("id bigint references known (id) deferrable initially deferred, item text", order(99)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_refused_row_fails_its_own_push_alone(server, store, fault):
    columns, bad_row = FAULTS[fault]
    store.sql("create table known (id bigint primary key)")
    store.sql(f"insert into known values {', '.join(f'({number})' for number in range(-1, PUSHES))}")
    store.sql(f"create table orders ({columns})")
    http = Http(server.address)
    http.push("orders", [order(-1)]).ok()
    pushes = keyed(range(PUSHES))
    pushes[ODD_ONE][0].append(bad_row)

    answers = burst(server, pushes)

    assert not answers.pop(ODD_ONE).problem(422)["retryable"]
    assert {reply.ok()["status"] for reply in answers} == {"committed"}
    assert orders(store) == order_rows([-1, *OTHERS])
    assert http.push("orders", [order(ODD_ONE)], f"key-{ODD_ONE}").ok()["status"] == "committed"


def test_a_bad_row_is_named_by_its_line_in_its_own_push(server, store):
    store.sql("create table orders (id bigint check (id < 50), item text)")
    pushes = [[order(number)] for number in range(PUSHES)]
    pushes[ODD_ONE] += [order(30), order(99)]
    problem = burst(server, pushes)[ODD_ONE].problem(422)
    assert (problem["kind"], problem["line"], json.loads(problem["raw"])) == ("BAD_ROW", 3, order(99))


def test_a_body_that_cannot_be_read_fails_alone(server, store):
    store.sql("create table orders (id bigint, item text)")
    pushes = [[order(number)] for number in range(PUSHES)]
    pushes[ODD_ONE] = json.dumps(order(ODD_ONE)) + '\n{"id": 99, "it'
    answers = burst(server, pushes)
    assert answers.pop(ODD_ONE).status in (400, 422)
    assert ({reply.status for reply in answers}, orders(store)) == ({200}, order_rows(OTHERS))


def test_of_pushes_that_claim_one_unique_value_one_wins(server, store):
    store.sql("create table orders (id bigint, item text unique)")
    answers = burst(server, [[order(number), {"id": number, "item": "the last one"}] for number in range(8)])
    assert Counter(reply.status for reply in answers) == {200: 1, 422: 7}
    winner = [reply.status for reply in answers].index(200)
    assert sorted(orders(store)) == [*order_rows([winner]), (winner, "the last one")]


def test_a_row_that_a_trigger_discards_is_not_acknowledged_as_stored(serve, postgres):
    postgres.sql("""
        create table orders (id bigint, item text);
        create function sieve() returns trigger language plpgsql
            as 'begin if new.id = 11 then return null; end if; return new; end';
        create trigger sieve before insert on orders for each row execute function sieve()
    """)
    server = serve(postgres)
    Http(server.address).push("orders", [order(-1)]).ok()
    answers = burst(server, keyed(range(PUSHES)))
    assert answers.pop(ODD_ONE).status == 422
    assert ({reply.status for reply in answers}, orders(postgres)) == ({200}, order_rows([-1, *OTHERS]))


def test_a_used_key_gets_its_first_report_or_a_refusal_and_the_group_goes_on(server, store):
    store.sql("create table orders (id bigint, item text)")
    first = [reply.ok() for reply in burst(server, keyed([0, 1]))]

    same, other, *fresh = burst(server, [*keyed([0]), ([order(99)], "key-1"), *keyed(range(2, PUSHES))])

    assert same.ok() == first[0] | {"status": "already_committed"}
    assert other.problem(422)["kind"] == "KEY_CONFLICT"
    assert {reply.ok()["status"] for reply in fresh} == {"committed"}
    assert orders(store) == order_rows(range(PUSHES))


def test_a_key_that_comes_several_times_at_once_is_stored_once(server, store):
    store.sql("create table orders (id bigint, item text)")
    reports = [reply.ok() for reply in burst(server, keyed([0, 1, 2] * 4))]
    assert Counter(report["status"] for report in reports) == {"committed": 3, "already_committed": 9}
    assert [report["job"] for report in reports] == [report["job"] for report in reports[:3]] * 4
    assert orders(store) == order_rows(range(3))


def test_of_different_bodies_with_one_key_one_is_stored(server, store):
    store.sql("create table orders (id bigint, item text)")
    statuses = [reply.status for reply in burst(server, [([order(number)], "k") for number in range(8)])]
    assert (Counter(statuses), orders(store)) == ({200: 1, 422: 7}, order_rows([statuses.index(200)]))


def test_a_key_means_the_same_whether_its_push_ran_alone_or_in_a_group(server, store):
    http = Http(server.address)
    # The first push makes the table, and so runs alone.
    for number in (0, 1):
        assert http.push("orders", [order(number)], f"key-{number}").ok()["status"] == "committed"
        server.push({"table": "orders", "key": f"flight-{number}"}, pa.Table.from_pylist([order(number + 2)]))
    assert {reply.ok()["status"] for reply in burst(server, keyed([0, 1]))} == {"already_committed"}
    for number in (0, 1):
        again = server.push({"table": "orders", "key": f"flight-{number}"}, pa.Table.from_pylist([order(number + 2)]))
        assert again["status"] == "already_committed"
    assert orders(store) == order_rows(range(4))


def test_clients_that_vanish_leave_the_others_their_commit_and_can_send_again(serve, postgres, gate):
    hold_commits(postgres)
    server = serve(postgres)
    http = Http(server.address)
    connections = [http.start_push("orders", *keyed([0])[0])]
    wait_for(gate.held)
    connections += [http.start_push("orders", *push) for push in keyed(range(1, 10))]
    http.push("elsewhere", [order(0)]).ok()
    for connection in connections[::2]:
        connection.close()
    gate.open()

    assert [answer(connection).ok()["status"] for connection in connections[1::2]] == ["committed"] * 5
    assert {reply.status for reply in burst(server, keyed(range(0, 10, 2)))} == {200}
    assert orders(postgres) == order_rows(range(10))


def test_a_body_that_is_cut_short_leaves_no_row_in_the_group(server, store):
    store.sql("create table orders (id bigint, item text)")
    cut = Http(server.address).start_push("orders", [order(99)], "key-0", headers={"Content-Length": "500"})
    cut.close()
    assert {reply.ok()["status"] for reply in burst(server, keyed(range(PUSHES)))} == {"committed"}
    assert orders(store) == order_rows(range(PUSHES))


def test_grouped_upserts_count_their_own_changes(server, store):
    store.sql("create table orders (id bigint primary key, item text)")
    Http(server.address).push("orders", [order(number) for number in range(200)]).ok()

    def push(number):
        """It has `number % 3` new rows, `number % 4` changed ones, and one as it is stored."""
        new = [order(1000 + 10 * number + row) for row in range(number % 3)]
        changed = [{"id": 10 * number + row, "item": "changed"} for row in range(number % 4)]
        return [*new, *changed, order(10 * number + 9)]

    pushes = [push(number) for number in range(PUSHES)]
    answers = burst(server, pushes, mode="upsert", on="id")

    assert [changes(reply.ok()) for reply in answers] == [(n % 3, n % 4, 0, 1) for n in range(PUSHES)]
    expected = dict(order_rows(range(200))) | {row["id"]: row["item"] for rows in pushes for row in rows}
    assert orders(store) == sorted(expected.items())
    assert server.metric("weirgate_groups_total") < server.metric("weirgate_grouped_pushes_total")


def test_upserts_of_one_row_count_as_if_they_ran_one_after_another(server, store):
    store.sql("create table orders (id bigint primary key, item text, note text)")
    pushes = [[{"id": 1, "item": f"by {number}"}, {"id": 2, "item": "same"}] for number in range(PUSHES)]
    counts = Counter(changes(reply.ok()) for reply in burst(server, pushes, mode="upsert", on="id"))
    assert counts == {(2, 0, 0, 0): 1, (0, 1, 0, 1): PUSHES - 1}
    assert orders(store) in [[(1, f"by {number}"), (2, "same")] for number in range(PUSHES)]


def test_upserts_of_different_columns_of_one_row_all_stay(server, store):
    columns = [f"c{number}" for number in range(8)]
    store.sql(f"create table orders (id bigint primary key, {', '.join(f'{name} text' for name in columns)})")
    answers = burst(server, [[{"id": 1, name: name}] for name in columns], mode="upsert", on="id")
    assert Counter(changes(reply.ok()) for reply in answers) == {(1, 0, 0, 0): 1, (0, 1, 0, 0): 7}
    assert store.rows("orders") == [(1, *columns)]


def test_pushes_with_different_columns_keep_their_values_and_get_the_defaults(server, store):
    store.sql("create table orders (id bigint, item text default 'none', note text)")
    shapes = [
        lambda id: ({"id": id, "item": "a", "note": "b"}, (id, "a", "b")),
        lambda id: ({"note": "b", "item": "a", "id": id}, (id, "a", "b")),
        lambda id: ({"id": id, "note": "b"}, (id, "none", "b")),
        lambda id: ({"id": id, "item": "a"}, (id, "a", None)),
    ]
    sent, stored = zip(*(shapes[number % 4](number) for number in range(PUSHES)))
    assert {reply.status for reply in burst(server, [[row] for row in sent])} == {200}
    assert store.rows("orders") == list(stored)


def test_a_key_that_an_open_transaction_holds_does_not_hold_the_others_up(serve, postgres, gate, weirgate, pool):
    postgres.sql("""
        drop trigger gate on orders;
        create trigger gate after insert on orders for each row when (new.id = 0) execute function gate()
    """)
    server = serve(postgres)
    http = Http(server.address)
    http.push("orders", [order(-1)], "first").ok()
    arguments = "import", weirgate.write("orders.csv", "id,item\n0,item 0\n"), "--store", postgres.url, "--key", "key-0"
    held = pool.submit(weirgate.ok, *arguments)
    wait_for(gate.held)

    same_key = http.start_push("orders", [order(99)], "key-0")
    wait_for(
        lambda: postgres.sql(
            "select 1 from pg_stat_activity where wait_event = 'transactionid' and datname = current_database()"
        )
    )
    assert {reply.status for reply in burst(server, keyed(range(1, 5)))} == {200}

    gate.open()
    assert (held.result()["status"], answer(same_key).status) == ("committed", 422)
    assert orders(postgres) == order_rows(range(-1, 5))
