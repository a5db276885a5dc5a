"""The status page in Chromium."""

import re

import psycopg
import pytest
from support.callers import secret
from support.consuming import events
from support.pushing import Http, NamedStream, answer
from support.serving import wait_for

pytest_plugins = ["support.serving", "support.consuming", "support.browser"]
# One worker, so that one browser is started.
pytestmark = pytest.mark.xdist_group("status_page")

ROW = [{"id": 1, "item": "nail"}]
# In one step, since the page loads itself again every few seconds.
READ_TABLE = """(section) => {
    const texts = (cells) => [...cells].map((cell) => cell.innerText.trim());
    const headings = texts(document.querySelectorAll(`#${section} th`));
    const rows = [...document.querySelectorAll(`#${section} tbody tr`)];
    return rows.map((row) => Object.fromEntries(texts(row.cells).map((text, at) => [headings[at], text])));
}"""


def show(page, server):
    assert page.goto(f"http://{server.address}/").status == 200
    return page


def table(page, section, *headings):
    """These columns of each row."""
    return [tuple(row[heading] for heading in headings) for row in page.evaluate(READ_TABLE, section)]


def wait_for_table(page, server, section, headings, rows):
    wait_for(lambda: table(show(page, server), section, *headings) == rows or page.wait_for_timeout(200))


def following(topic, name):
    return {"source": topic.url, "table": name, "batch_time": "100ms"}


def test_a_new_server_says_that_there_is_nothing_yet(serve, sqlite, page):
    show(page, serve(sqlite))

    assert (page.title(), table(page, "replicas", "State", "Running jobs")) == ("weirgate status", [("serving", "0")])
    for section in ("tables", "running", "consumers", "streams", "errors", "recent"):
        assert re.search(r"\bno\b", page.inner_text(f"#{section} p"), re.IGNORECASE)


def test_recent_jobs_are_listed_and_lead_to_their_reports(serve, sqlite, page):
    server = serve(sqlite)
    http = Http(server.address)
    sqlite.sql("create table orders (id integer, item text)")
    http.push("orders", ROW * 1200).ok()
    http.push("orders", [{"id": "x"}]).problem(422)
    job = http.push("orders", [*ROW, {"id": "x"}], on_error="skip").ok()["job"]

    assert table(show(page, server), "recent", "Table", "Status", "Rows", "Skipped") == [
        ("orders", "committed", "1", "1"),
        ("orders", "failed", "0", "0"),
        ("orders", "committed", "1,200", "0"),
    ]
    with page.expect_response(f"**/v1/jobs/{job}") as followed:
        page.get_by_role("link", name=job).click()
    assert followed.value.json()["status"] == "committed"


def test_a_table_that_gets_rows_has_a_chart_of_its_rate(serve, sqlite, page):
    server = serve(sqlite)
    Http(server.address).push("orders", ROW * 1000).ok()

    wait_for_table(page, server, "tables", ["Table", "Store"], [("orders", "default")])

    ((peak,),) = table(page, "tables", "Peak")
    chart = page.get_by_role("img", name=f"rows a second into orders, at most {peak}")
    line = chart.locator("polyline").bounding_box()
    assert float(peak.replace(",", "")) > 0 and line["height"] > chart.bounding_box()["height"] / 2


def test_the_latest_errors_have_their_bad_rows(serve, sqlite, page):
    server = serve(sqlite)
    sqlite.sql("create table orders (id integer, item text)")
    for value in ("first", "second"):
        Http(server.address).push("orders", f"id,item\n1,nail\n{value},bolt\n", content_type="text/csv").problem(422)

    newer, older = show(page, server).locator("#errors article").all_inner_texts()

    assert '"second" in column "id"' in newer and "line 3: second,bolt" in newer and "first,bolt" in older


def test_each_replica_shows_what_all_of_them_are_doing(cluster, gate, page):
    shown, other = cluster.start(2)
    http = Http(other.address)
    slow = http.start_push("slow", b'{"id": 1}', headers={"Content-Length": "10"})
    wait_for(lambda: http.get("/v1/jobs").ok()["jobs"])
    held = http.start_push("orders", ROW)
    stream = NamedStream(other, "gateway-3", "events")
    stream.send(41, ROW)

    wait_for(gate.held)
    wait_for_table(page, shown, "running", ["Table", "Phase"], [("orders", "loading"), ("slow", "receiving")])
    wait_for(lambda: "lock" in table(show(page, shown), "running", "Waits for")[0][0] or page.wait_for_timeout(200))
    wait_for_table(page, shown, "streams", ["Stream", "Table", "Stored position"], [("gateway-3", "events", "41")])

    (this,), (that,) = table(page, "replicas", "Replica")
    assert ("this one" in this, table(page, "running", "Replica")) == (True, [(that,)] * 2)
    gate.open()
    slow.send(b"\n")
    assert [answer(push).status for push in (held, slow)] == [200, 200]
    stream.close()
    wait_for_table(page, shown, "tables", ["Table"], [("events",), ("orders",), ("slow",)])


def test_small_pushes_that_wait_for_a_lock_are_shown_though_they_are_no_jobs_yet(serve, postgres, page):
    server = serve(postgres)
    http = Http(server.address)
    for _ in range(2):
        http.push("orders", ROW).ok()

    with psycopg.connect(postgres.url) as rival:
        rival.execute("lock table orders")
        held = http.start_push("orders", ROW)
        wait_for(lambda: "lock" in show(page, server).inner_text("#running") or page.wait_for_timeout(200))
        assert table(page, "running", "Table") == [("orders",)]

    assert answer(held).status == 200


def test_a_stream_shows_how_far_its_commits_are_behind(serve, postgres, gate, page):
    server, headings = serve(postgres), ["Stream", "Stored position", "Positions behind"]
    stream = NamedStream(server, "gateway-3")

    stream.write(5, ROW)
    wait_for_table(page, server, "streams", headings, [("gateway-3", "0", "5")])

    gate.open()
    wait_for_table(page, server, "streams", headings, [("gateway-3", "5", "0")])
    stream.close()
    wait_for_table(page, server, "streams", headings, [])


def test_consumers_show_their_lag_and_why_they_stopped(serve, sqlite, topics, page):
    sound, broken = topics(), topics()
    sound.send(*events(0, 3))
    broken.send(b"{", *events(0, 4))
    server = serve(sqlite, consumers={"sound": following(sound, "events"), "broken": following(broken, "others")})

    def shown():
        rows = table(show(page, server), "consumers", "Consumer", "Source", "Behind by", "State")
        return {name: (topic, lag, state.partition(":")[0]) for name, topic, lag, state in rows}

    expected = {"sound": (sound.name, "0", "running"), "broken": (broken.name, "5", "stopped")}
    wait_for(lambda: shown() == expected or page.wait_for_timeout(200))
    wait_for_table(page, server, "tables", ["Table"], [("events",)])


def test_the_page_shows_only_what_the_token_may_see(serve, sqlite, topic, new_page):
    scopes = {"admin": {}, "clerk": {"tables": ["orders"]}, "sensor": {"allow": ["append"]}}
    tokens = {name: scope | {"secret": secret(name)} for name, scope in scopes.items()}
    server = serve(sqlite, tokens=tokens, consumers={"payroll": following(topic, "salaries")})
    admin = Http(server.address, secret("admin"))
    for name in ("orders", "salaries"):
        sqlite.sql(f"create table {name} (id integer, item text)")
        admin.push(name, ROW).ok()
        admin.push(name, [{"id": f"private-{name}"}]).problem(422)
    stream = NamedStream(server.caller(secret("admin")), "ledger", "salaries")
    slow = admin.start_push("salaries", b"{", headers={"Content-Length": "10"})
    pages = {name: new_page(http_credentials={"username": "", "password": secret(name)}) for name in scopes}
    wait_for_table(pages["admin"], server, "tables", ["Table"], [("orders",), ("salaries",)])
    wait_for_table(pages["admin"], server, "running", ["Table"], [("salaries",)])

    seen = {name: show(page, server).content() for name, page in pages.items()}

    hidden = ["salaries", "payroll", "ledger", "private-salaries"]
    assert [word for word in [*hidden, "private-orders"] if word not in seen["admin"]] == []
    assert ([word for word in hidden if word in seen["clerk"]], "private-orders" in seen["clerk"]) == ([], True)
    assert ("salaries" in seen["sensor"], "private" in seen["sensor"]) == (True, False)
    assert not any("the-long-secret" in content for content in seen.values())
    stranger = new_page(http_credentials={"username": "admin", "password": secret("nobody")})
    assert stranger.goto(f"http://{server.address}/").status == 401
    slow.close()
    stream.close()


def test_users_text_is_shown_as_text_and_the_page_loads_nothing_else(serve, sqlite, page):
    markup = "<img src=x onerror=alert(1)>'><b>&amp;"
    server = serve(sqlite, tokens={markup: {"secret": secret("odd")}})
    http = Http(server.address, secret("odd"))
    http.push(markup, ROW).ok()
    http.push(markup, [{"id": f'"{markup}'}], schema_changes="none").problem(422)
    stream = NamedStream(server.caller(secret("odd")), markup, markup)
    requests, complaints = set(), []
    page.set_extra_http_headers(http.headers)
    page.on("request", lambda request: requests.add(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    wait_for_table(page, server, "tables", ["Table"], [(markup,)])

    assert table(page, "streams", "Stream", "Table", "Caller") == [(markup,) * 3]
    assert table(page, "recent", "Table", "Caller") == [(markup,) * 2] * 2
    assert all(markup in page.inner_text(part) for part in ("header", "#errors .error", "#errors li"))
    assert page.locator("img, b, script, form, button, iframe").count() == 0
    assert (requests, complaints) == ({page.url}, [])
    stream.close()


def test_long_text_does_not_widen_the_page_on_a_phone(serve, sqlite, new_page):
    server, page = serve(sqlite), new_page(viewport={"width": 390, "height": 800})
    sqlite.sql(f"create table {'t' * 60} (id integer)")
    Http(server.address).push("t" * 60, [{"id": "x" * 5000}]).problem(422)

    assert show(page, server).evaluate("document.documentElement.scrollWidth") <= 390
