"""Group commit in every store, on two replicas, and when the reply to a commit is lost."""

from collections import Counter
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from conftest import Postgres, service
from support.proxy import Proxy
from support.pushing import Http, answer, burst, order, order_rows, paused
from support.stores import Relay, changes, libraries, on

pytest_plugins = ["support.serving", "support.stores"]

PUSHES = 40


def keyed(numbers):
    return [([order(number)], f"key-{number}") for number in numbers]


def acknowledged(numbers, answers):
    return [number for number, reply in zip(numbers, answers) if reply.status == 200]


@pytest.fixture
def pooled(postgres):
    """PostgreSQL, which weirgate reaches through PgBouncer."""
    url = f"postgres://postgres@{service('PGBOUNCER')}{urlsplit(postgres.url).path}"
    return SimpleNamespace(url=url, sql=postgres.sql, rows=postgres.rows)


@on("sqlite", "postgres", "pooled", "duck", "mariadb", "clickhouse", "delta", "delta_s3", "odbc_postgres")
def test_pushes_share_commits_and_keep_their_own_outcomes(cli, serve, target):
    cli.load(target, "id,item\n-1,item -1\n", "--type", "id=int64")
    server = serve(target, env=libraries())
    first = Http(server.address).push("orders", *keyed([0])[0]).ok()
    odd = [*keyed([0]), ([order(99)], "key-0"), ([{"id": "x"}], "bad")]

    same, other, bad, *fresh = burst(server, odd + keyed(range(1, PUSHES)))

    assert (same.ok()["status"], same.ok()["job"]) == ("already_committed", first["job"])
    assert (other.problem(422)["kind"], bad.problem(422)["kind"]) == ("KEY_CONFLICT", "BAD_ROW")
    assert {reply.ok()["status"] for reply in fresh} == {"committed"}
    assert server.metric("weirgate_groups_total") < PUSHES / 2
    assert server.metric("weirgate_grouped_pushes_total") == PUSHES
    server.kill()
    assert target.rows("orders") == order_rows(range(-1, PUSHES))

    restarted = serve(target, env=libraries())
    again = [reply.ok() for reply in burst(restarted, keyed([1, PUSHES - 1]))]
    assert again == [reply.ok() | {"status": "already_committed"} for reply in (fresh[0], fresh[-1])]


@on("pooled", "duck", "mariadb")
def test_a_constraint_fails_one_push_and_upserts_count_their_own_changes(serve, target):
    target.sql("create table orders (id bigint primary key, item varchar(20), check (id < 50))")
    server = serve(target, env=libraries())
    answers = burst(server, keyed([*range(6), 99, *range(6, 12)]))
    assert [reply.status for reply in answers] == [200] * 6 + [422] + [200] * 6

    upserts = [[order(0)], [{"id": 1, "item": "changed"}], [order(12)], [order(99)], [order(2), order(13)], [order(13)]]
    answers = burst(server, upserts, mode="upsert", on="id")

    assert answers.pop(3).status == 422
    counts = [changes(reply.ok()) for reply in answers]
    assert counts[:3] == [(0, 0, 0, 1), (0, 1, 0, 0), (1, 0, 0, 0)]
    assert counts[3:] in ([(1, 0, 0, 1), (0, 0, 0, 1)], [(0, 0, 0, 2), (1, 0, 0, 0)])
    server.kill()
    assert target.rows("orders") == sorted((dict(order_rows(range(14))) | {1: "changed"}).items())


def test_a_constraint_in_clickhouse_fails_one_push(serve, clickhouse):
    columns = "id Int64, item String, constraint small check id < 50"
    clickhouse.sql(f"create table {{db}}.orders ({columns}) engine MergeTree order by id")
    answers = burst(serve(clickhouse), keyed([*range(4), 99, *range(4, 8)]))
    assert [reply.status for reply in answers] == [200] * 4 + [422] + [200] * 4
    assert (clickhouse.rows("orders"), clickhouse.staging()) == (order_rows(range(8)), [])


@on("delta", "delta_s3")
def test_many_pushes_make_few_delta_files(serve, target):
    server = serve(target)
    assert {reply.status for reply in burst(server, keyed(range(100)))} == {200}
    assert target.rows("orders") == order_rows(range(100))
    assert len(target.table().file_uris()) == target.table().version() + 1 < 25


def test_a_group_makes_a_file_for_each_delta_partition(cli, serve, delta):
    cli.load(delta, "id,item\n-1,odd\n", "--partition-by", "item")
    rows = [{"id": number, "item": ["even", "odd"][number % 2]} for number in range(PUSHES)]
    assert {reply.status for reply in burst(serve(delta), [[row] for row in rows])} == {200}
    assert delta.rows("orders") == [(-1, "odd"), *(tuple(row.values()) for row in rows)]
    assert len(delta.table().file_uris()) < PUSHES / 2


@on("sqlite", "postgres", "mariadb", "clickhouse", "delta", "delta_s3")
def test_two_replicas_that_get_the_same_keys_store_each_once(cli, serve, target):
    cli.load(target, "id,item\n-1,item -1\n")
    one, two = serve(target), serve(target)
    with paused(one), paused(two):
        sent = [Http(server.address).start_push("orders", *push) for push in keyed(range(4)) for server in (one, two)]
    reports = [answer(connection).ok() for connection in sent]
    assert Counter(report["status"] for report in reports) == {"committed": 4, "already_committed": 4}
    assert target.rows("orders") == order_rows(range(-1, 4))


@pytest.mark.parametrize("arrives", [True, False], ids=["the answer is lost", "the request is lost"])
@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_commit_that_gets_no_answer_stores_its_rows_once(serve, postgres, mode, arrives):
    postgres.sql(f"create table orders (id bigint {'primary key' * (mode == 'upsert')}, item text)")
    address, options = urlsplit(postgres.url), {"mode": mode, "on": "id"} if mode == "upsert" else {}
    with Proxy(f"127.0.0.1:{address.port}") as proxy:
        proxied = Postgres(f"postgres://postgres@{proxy.address}{address.path}?sslmode=disable")
        server = serve(proxied, env={"WEIRGATE_WAIT_LIMIT": "2s"})
        for number in range(2):
            Http(server.address).push("orders", [order(number)], **options).ok()
        # Appends to a known table are one statement, which has the rows and commits by itself.
        proxy.stall = b"item " if mode == "append" else b"SELECT; COMMIT", arrives

        answers = burst(server, [[order(number)] for number in range(2, 12)], **options)

        assert proxy.stall is None
        proxy.shutdown()
    assert {reply.status for reply in answers} <= ({200} if arrives else {200, 503})
    assert postgres.rows("orders") == order_rows([0, 1, *acknowledged(range(2, 12), answers)])


def test_a_connection_that_breaks_at_the_answer_stores_its_rows_once(serve, postgres):
    address = urlsplit(postgres.url)
    with Proxy(f"127.0.0.1:{address.port}") as proxy:
        server = serve(Postgres(f"postgres://postgres@{proxy.address}{address.path}?sslmode=disable"))
        # With no expiry, the server asks the store nothing between pushes.
        for number in range(4):
            Http(server.address).push("orders", [order(number)], keep_keys="forever").ok()
        proxy.cut_after(proxy.received + 1)
        answers = burst(server, [[order(number)] for number in range(4, 12)], keep_keys="forever")
        proxy.shutdown()
    assert proxy.cuts == 1 and {reply.status for reply in answers} <= {200, 503}
    assert postgres.rows("orders") == order_rows([*range(4), *acknowledged(range(4, 12), answers)])


def test_a_delta_commit_whose_answer_is_lost_stores_its_rows_once(serve, delta_s3):
    lost = []

    def lose_one(request, forward):
        reply = forward()
        if request.method == "PUT" and request.path.endswith("0002.json") and not lost:
            return lost.append(request)
        return reply

    with Relay(delta_s3.endpoint) as relay:
        relay.handle = lose_one
        server = serve(None, "--store", delta_s3.via(relay.address))
        for number in range(2):
            Http(server.address).push("orders", [order(number)]).ok()
        answers = burst(server, keyed(range(2, 12)))
    assert (len(lost), {reply.ok()["status"] for reply in answers}) == (1, {"committed"})
    assert delta_s3.rows("orders") == order_rows(range(12))
