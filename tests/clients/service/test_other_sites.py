"""Other sites' pages in Chromium, and a server on loopback that has no tokens."""

import pytest
from support.browser import REBOUND
from support.serving import wait_for

pytest_plugins = ["support.serving", "support.browser"]
# One worker, so that one browser is started.
pytestmark = pytest.mark.xdist_group("other_sites")

# A type and a method for which a browser asks no permission. The parameter says what the body really is.
PATH = "/v1/tables/orders?format=csv"
POST = "(url) => fetch(url, {method: 'POST', mode: 'no-cors', body: 'id\\n1\\n'}).then((answer) => answer.status)"


@pytest.fixture
def server(serve, sqlite):
    return serve(sqlite)


def wait_for_denials(server, count):
    """Shows that the server refused the requests, and not the browser."""
    wait_for(lambda: server.metric('weirgate_refusals_total{cause="denied"') == count)


def test_a_page_of_the_servers_own_origin_can_write(server, sqlite, page):
    page.goto(f"http://{server.address}/v1/tables")
    assert (page.evaluate(POST, PATH), sqlite.rows("orders")) == (200, [(1,)])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", REBOUND])
def test_a_page_of_another_origin_cannot_write_by_fetch_beacon_or_form(server, sqlite, sites, page, host):
    url = f"http://{server.address}{PATH}"
    form = f'<form method="post" enctype="text/plain" action="{url}"><input name="id" value="1"><button>Go</button>'
    page.goto(sites[0].publish("index.html", b"<!doctype html>").replace("127.0.0.1", host))
    page.set_content(form)

    page.evaluate(POST, url)
    page.evaluate("(url) => navigator.sendBeacon(url, 'id\\n1\\n')", url)
    wait_for_denials(server, 2)
    with page.expect_response(url) as submitted:
        page.get_by_role("button").click()

    assert (submitted.value.status, sqlite.tables()) == (403, [])


def test_a_page_whose_name_resolves_to_the_server_can_neither_write_nor_read(server, sqlite, page):
    status = page.goto(f"http://{server.address.replace('127.0.0.1', REBOUND)}/").status

    assert (status, page.evaluate(POST, PATH), sqlite.tables()) == (403, 403, [])
    assert page.evaluate("fetch('/v1/jobs').then((answer) => answer.status)") == 403
