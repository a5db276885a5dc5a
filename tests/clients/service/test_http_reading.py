"""Tables, jobs and consumers over HTTP."""

import pytest
from support.consuming import events, wait_for_rows
from support.pushing import Http, answer
from support.serving import wait_for

pytest_plugins = ["support.serving", "support.consuming"]

ROW = [{"id": 1, "item": "nail"}]


@pytest.fixture
def http(serve, sqlite):
    return Http(serve(sqlite).address)


def test_tables_are_listed_and_described(server, store):
    http = Http(server.address)
    assert http.get("/v1/tables").ok() == {"store": "default", "tables": []}
    http.push("orders", ROW, "k", mode="upsert", on="id").ok()

    (listed,) = http.get("/v1/tables?store=default").ok()["tables"]
    table = http.get(f"/v1/tables/{listed['name']}").ok()

    assert (listed["name"].removeprefix("public."), table["keys"], table["view"]) == ("orders", [["id"]], False)
    assert [(column["name"], column["type"]) for column in table["columns"]] == [("id", "int64"), ("item", "string")]


def test_what_does_not_exist_is_a_problem(http):
    job = "019b76da-a800-7000-8000-000000000000"
    for path in ("/v1/tables/nothing", "/v1/tables?store=nowhere", f"/v1/jobs/{job}", "/v1/jobs/x", "/v2/tables"):
        assert http.get(path).problem(404)["retryable"] is False
    for path in ("/v1/tables?stroe=a", "/v1/jobs?status=odd", "/v1/jobs?page_size=-1", "/v1/jobs?page_token=x"):
        assert http.get(path).problem(400)["kind"] == "USAGE"

    refusal = http.request("DELETE", "/v1/tables/orders")
    assert (refusal.problem(405)["status"], set(refusal.headers["Allow"].split(","))) == (405, {"GET", "HEAD", "POST"})


def test_a_push_can_be_read_as_a_job_as_soon_as_it_is_answered(http):
    for _ in range(3):
        report = http.push("orders", ROW).ok()

        job = http.get(f"/v1/jobs/{report['job']}").ok()

        assert (job["status"], job["kind"], job["targets"], job["report"]) == ("committed", "push", ["orders"], report)
    assert http.get(f"/v1/jobs/{report['job'][:-2]}").ok()["job"] == report["job"]


def test_jobs_are_listed_in_pages_with_the_newest_first(http):
    pushed = [http.push("orders", ROW).ok()["job"] for _ in range(3)]

    first = http.get("/v1/jobs?page_size=2").ok()
    last = http.get(f"/v1/jobs?page_size=2&page_token={first['next_page_token']}").ok()

    assert ([job["job"] for job in first["jobs"] + last["jobs"]], last["next_page_token"]) == (pushed[::-1], None)


def test_a_failed_push_is_listed_and_has_its_bad_row(http, sqlite):
    sqlite.sql("create table orders (id integer, item text)")
    http.push("orders", ROW).ok()
    http.push("orders", [{"id": "x"}]).problem(422)

    (listed,) = http.get("/v1/jobs?status=failed").ok()["jobs"]

    (bad_row,) = http.get(f"/v1/jobs/{listed['job']}").ok()["report"]["bad_rows"]
    assert (listed["retryable"], listed["report"].get("bad_rows", []), bad_row["value"]) == (False, [], "x")


def test_a_running_job_has_its_phase_and_what_it_waits_for(serve, sqlite):
    http = Http(serve(sqlite).address)
    slow = http.start_push("orders", b'{"id": 1}', headers={"Content-Length": "10"})

    (job,) = wait_for(lambda: [job for job in http.get("/v1/jobs").ok()["jobs"] if job["waits_for"]])

    assert (job["status"], job["phase"], job["waits_for"]) == ("running", "receiving", "the client's rows")
    slow.send(b"\n")
    assert answer(slow).ok()["job"] == job["job"]


def test_a_stopped_consumer_is_listed_and_can_be_told_to_skip(serve, sqlite, topic):
    topic.send(b"{", *events(0, 2))
    http = Http(
        serve(sqlite, consumers={"shop": {"source": topic.url, "table": "events", "batch_time": "100ms"}}).address
    )

    (stopped,) = wait_for(lambda: [one for one in http.get("/v1/consumers").ok()["consumers"] if one["has_stopped"]])

    assert (stopped["name"], stopped["topic"], stopped["table"]) == ("shop", topic.name, "events")
    http.request("POST", "/v1/consumers/nobody/resume").problem(404)
    http.request("POST", "/v1/consumers/shop/resume?skip_offset=0").problem(400)
    http.request("POST", "/v1/consumers/shop/resume?skip_partition=0&skip_offset=0").ok()
    wait_for_rows(sqlite, 2)
