"""How long keys and receipts are kept, and that those which expire are removed."""

from datetime import datetime, timedelta

import pytest
from support.pushing import Http, NamedStream, burst, order, order_rows
from support.serving import wait_for
from support.stores import CSV, ROWS, libraries, on

pytest_plugins = ["support.serving", "support.stores"]

WEEK = timedelta(days=7)


def receipts(cli, store):
    return cli.ok("jobs", "list", "--store", store.url)["jobs"]


def lifetime(receipt):
    """None means for ever."""
    end = receipt.get("expires_at")
    return end and datetime.fromisoformat(end) - datetime.fromisoformat(receipt["committed_at"])


def lifetimes(cli, store):
    return {receipt["key"]: lifetime(receipt) for receipt in receipts(cli, store)}


def own_rows(store, table, columns):
    schema = "_weirgate." * (store.kind == "postgres")
    return store.sql(f"select {columns} from {schema}_weirgate_{table} order by 1")


def test_http_pushes_are_kept_for_a_week_and_all_else_for_ever(cli, serve, store, inbox):
    cli.load(store, CSV, "--key", "command")
    server = serve(store, allow_sources=[inbox])
    http = Http(server.address)
    http.push("orders", [order(1)], "grouped").ok()
    http.push("orders", [order(2) | {"item": "x" * 300_000}], "large").ok()
    server.push({"table": "orders", "key": "flight"})
    server.upload({"orders.csv": CSV.encode()}, key="upload")
    server.run(inbox / "orders.csv", key="job")
    lasting = dict.fromkeys(["command", "flight", "upload", "job"])
    assert lifetimes(cli, store) == lasting | {"grouped": WEEK, "large": WEEK}


def test_the_server_sets_the_default_and_a_push_its_own_time(cli, serve, sqlite):
    server = serve(sqlite, "--keep-keys", "12h")
    http = Http(server.address)
    http.push("orders", [order(1)], "default").ok()
    for time in ["1h", "forever", "30d"]:
        http.push("orders", [order(1)], time, keep_keys=time).ok()
    server.push({"table": "orders", "key": "flight", "keep_keys": "2h"})
    hours = {"default": 12, "1h": 1, "30d": 720, "flight": 2}
    assert lifetimes(cli, sqlite) == {"forever": None} | {key: timedelta(hours=n) for key, n in hours.items()}
    assert b"at least 12h" in http.get("/v1/openapi.json").body


def test_a_stream_and_a_flight_push_into_one_table_keep_their_own_defaults(cli, serve, sqlite):
    cli.load(sqlite, CSV, "--key", "command")
    server = serve(sqlite)
    stream = NamedStream(server, "gateway")
    stream.send(1, [order(1)])
    server.push({"table": "orders", "key": "flight"})
    stream.close()
    assert lifetimes(cli, sqlite) == {"command": None, None: WEEK, "flight": None}


@pytest.mark.parametrize("time", ["soon", "-1h"])
def test_what_is_no_time_is_refused(serve, sqlite, time):
    problem = Http(serve(sqlite).address).push("orders", [order(1)], "k", keep_keys=time).problem(400)
    assert "or forever" in problem["detail"] and sqlite.tables() == []


@on("sqlite", "postgres", "mariadb")
def test_a_running_server_removes_what_has_expired_and_nothing_else(cli, serve, target):
    cli.load(target, CSV, "--key", "command")
    server = serve(target)
    http = Http(server.address)
    http.push("orders", [order(3)], "week").ok()
    http.push("new", [order(3)], "alone", keep_keys="1s").ok()
    pushes = [([order(number)], f"key-{number}" if number % 2 else None) for number in range(4, 24)]
    assert {reply.status for reply in burst(server, pushes, keep_keys="1s")} == {200}

    wait_for(lambda: len(own_rows(target, "receipts", "job")) == 2)

    assert own_rows(target, "keys", "import_key") == [("command",), ("week",)]
    assert len(own_rows(target, "batches", "job")) == 1
    assert target.rows("orders") == ROWS + order_rows(range(3, 24))
    assert http.push("orders", [order(3)], "week").ok()["status"] == "already_committed"
    assert http.push("orders", [order(99)], "key-5").ok()["status"] == "committed"


@on("duck", "clickhouse", "delta", "delta_s3")
def test_an_expired_key_is_free_again_and_its_receipt_gone(cli, serve, target):
    server = serve(target, env=libraries())
    http = Http(server.address)
    keys = [("alone", "1s"), ("week", "7d"), ("grouped", "1s")]
    jobs = [http.push("orders", [order(0)], key, keep_keys=time).ok()["job"] for key, time in keys]

    wait_for(lambda: http.push("orders", [order(1)], "grouped").status == 200)

    assert [http.push("orders", [order(2)], key).status for key in ("alone", "week", "grouped")] == [200, 422, 422]
    server.kill()
    assert target.rows("orders") == order_rows([0, 0, 0, 1, 2])
    assert {receipt["job"] for receipt in receipts(cli, target)} & set(jobs) == {jobs[1]}


def test_a_server_removes_what_an_earlier_one_left_to_expire(serve, sqlite):
    earlier = serve(sqlite)
    Http(earlier.address).push("orders", [order(1)], "k", keep_keys="1s").ok()
    earlier.kill()
    Http(serve(sqlite).address).push("other", [order(2)], "week").ok()
    wait_for(lambda: own_rows(sqlite, "keys", "import_key") == [("week",)])
    assert len(own_rows(sqlite, "receipts", "job")) == 1


def test_a_streams_position_outlives_its_receipts(serve, store):
    server = serve(store, keep_keys="1s")
    stream = NamedStream(server, "gateway")
    stream.send(5, [order(5)])
    stream.close()
    wait_for(lambda: own_rows(store, "receipts", "job") == [])
    again = NamedStream(server, "gateway")
    again.close()
    assert (again.start, store.rows("orders")) == (5, order_rows([5]))


def test_an_import_that_has_keep_keys_removes_what_has_expired(cli, store):
    arguments = cli.importing(store, CSV, "--keep-keys", "1s")
    cli.ok(*arguments, "--key", "k")
    wait_for(lambda: cli.ok(*arguments) and own_rows(store, "keys", "import_key") == [])
    assert cli.ok(*arguments, "--key", "k")["status"] == "committed"


def test_a_file_stays_known_to_once_after_its_receipt_has_expired(cli, store):
    arguments = "import", cli.write("orders.csv", CSV), "--store", store.url, "--once"
    job = cli.ok(*arguments, "--keep-keys", "1s")["job"]
    other = cli.importing(store, CSV, "--keep-keys", "1s", table="other")
    wait_for(lambda: cli.ok(*other) and (job,) not in own_rows(store, "receipts", "job"))
    assert (cli.ok(*arguments)["status"], store.rows("orders")) == ("skipped", ROWS)
