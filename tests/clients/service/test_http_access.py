"""What an HTTP caller may not do: tokens, scopes, TLS, and requests from other sites."""

import base64
import ssl
import subprocess
from http.client import HTTPException

import pytest
from conftest import service
from support.callers import secret
from support.pushing import Http
from support.serving import orders

pytest_plugins = ["support.serving"]

ROW = [{"id": 1, "item": "nail"}]
SCOPES = {
    "admin": {},
    "billing": {"stores": ["default"], "tables": ["orders", "staging.*"]},
    "reader": {"allow": ["read"]},
    "writer": {"allow": ["write"]},
    "sensor": {"allow": ["append"]},
}


@pytest.fixture
def guarded(serve, sqlite, tmp_path):
    tokens = {name: scope | {"secret": secret(name)} for name, scope in SCOPES.items()}
    return serve(sqlite, stores={"other": f"sqlite:{tmp_path}/other.db"}, tokens=tokens)


@pytest.fixture
def caller(guarded):
    return lambda name: Http(guarded.address, secret(name))


def test_every_path_but_the_document_needs_a_right_token(guarded, caller, sqlite):
    job = caller("admin").push("orders", ROW).ok()["job"]
    paths = ["/", "/v1/tables", "/v1/tables/orders", "/v1/jobs", f"/v1/jobs/{job}", "/v1/consumers"]

    for token in (None, secret("nobody"), secret("admin")[:-1], secret("admin") + "x"):
        http = Http(guarded.address, token)
        for refusal in (
            http.push("orders", ROW),
            http.request("POST", "/v1/consumers/a/resume"),
            *map(http.get, paths),
        ):
            assert "Bearer" in refusal.problem(401)["detail"] and "Bearer" in refusal.headers["WWW-Authenticate"]
        assert "paths" in http.get("/v1/openapi.json").ok()

    log = guarded.log.read_text()
    assert (len(orders(sqlite)), "denied" in log, "the-long-secret" in log) == (1, True, False)


def test_the_token_may_be_the_password_of_any_user(guarded):
    basic = base64.b64encode(f"anyone:{secret('writer')}".encode()).decode()
    job = Http(guarded.address).push("orders", ROW, headers={"Authorization": f"Basic {basic}"}).ok()["job"]
    assert guarded.caller(secret("admin")).job(job).caller == "writer"


def test_a_token_is_held_to_its_stores_and_tables(caller, sqlite):
    admin, billing = caller("admin"), caller("billing")
    within = [billing.push(table, ROW).ok()["job"] for table in ("orders", "staging.new")]

    for store, table in [("other", "orders"), ("default", "orders_2"), ("default", "public.orders")]:
        # The second shares a commit, and leaves a plan for the table in the server's cache.
        for job in [admin.push(table, ROW, "k" * number, store=store).ok()["job"] for number in (1, 2)]:
            billing.get(f"/v1/jobs/{job}").problem(404)
        billing.push(table, ROW, "kk", store=store).problem(403)
        billing.get(f"/v1/tables/{table}?store={store}").problem(403)

    billing.get("/v1/tables?store=other").problem(403)
    assert [job["job"] for job in billing.get("/v1/jobs").ok()["jobs"]] == within[::-1]
    assert len(sqlite.rows("orders_2")) == 2
    assert [table["name"] for table in billing.get("/v1/tables").ok()["tables"]] == ["orders", "staging.new"]


def test_every_table_that_a_push_touches_must_be_in_scope(caller, sqlite):
    billing = caller("billing")
    billing.push("orders", [{"id": 1, "lines": [{"sku": "tea"}]}], nested="tables").problem(403)
    billing.push("orders", ROW, on_error="skip", dead_letters="salaries").problem(403)
    billing.push("orders", ROW, schema={"columns": {"id": {"references": "salaries.id"}}}).problem(403)
    assert sqlite.tables() == []


def test_reading_writing_and_appending_are_granted_apart(caller, sqlite):
    reader, writer, sensor = caller("reader"), caller("writer"), caller("sensor")
    writer.push("orders", ROW, mode="overwrite").ok()
    sensor.push("orders", ROW).ok()

    reader.push("orders", ROW).problem(403)
    for options in ({"mode": "overwrite"}, {"mode": "upsert", "on": "id"}, {"mode": "mirror", "on": "id"}):
        assert "only append" in sensor.push("orders", ROW, **options).problem(403)["detail"]

    assert [http.get("/v1/tables").status for http in (reader, writer, sensor)] == [200, 403, 403]
    assert len(orders(sqlite)) == 2


def test_an_option_that_needs_a_grant_is_refused(serve, sqlite, tmp_path):
    http = Http(serve(sqlite).address)
    for name, value in {"rejects": "made.jsonl", "migrations": "made", "schema": "made.yaml", "owner": "me"}.items():
        assert name in http.push("orders", ROW, **{name: value}).problem(403)["detail"]
    assert (sqlite.tables(), list(tmp_path.glob("made*"))) == ([], [])


def test_weirgates_own_tables_are_neither_described_nor_written(serve, sqlite):
    http = Http(serve(sqlite).address)
    http.push("orders", ROW, "k").ok()
    for table in ("_weirgate_receipts", "_WEIRGATE_KEYS"):
        assert http.get(f"/v1/tables/{table}").status in (403, 404)
        assert http.push(table, ROW).status in (400, 403), table


def secure(server, certificates, authority="ca", identity=None):
    """A client that trusts one authority, and may show a certificate."""
    context = ssl.create_default_context(cafile=certificates.folder / f"{authority}.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if identity:
        context.load_cert_chain(*(certificates.folder / f"{identity}.{kind}" for kind in ("crt", "key")))
    return Http(server.address, tls=context)


def assert_not_connected(*clients):
    for http in clients:
        with pytest.raises((OSError, HTTPException)):
            http.push("orders", ROW)


def test_tls_serves_only_clients_that_speak_it_and_trust_its_authority(serve, sqlite, certificates):
    server = serve(sqlite, tls=certificates.tls)
    assert_not_connected(Http(server.address), secure(server, certificates, authority="stranger"))

    secure(server, certificates).push("orders", ROW).ok()
    assert len(orders(sqlite)) == 1


def test_mutual_tls_needs_a_certificate_from_the_client_authority(serve, sqlite, certificates):
    server = serve(sqlite, tls=certificates.mutual)
    assert_not_connected(secure(server, certificates), secure(server, certificates, identity="impostor"))

    secure(server, certificates, identity="client").push("orders", ROW).ok()
    assert len(orders(sqlite)) == 1


def test_curl_agrees_on_either_version_of_http_over_tls(serve, sqlite, certificates):
    url = f"https://{serve(sqlite, tls=certificates.mutual).address}/v1/tables/orders"
    curl = [service("CURL"), "--disable", "--silent", "--noproxy", "*", "--write-out", "%{http_code} %{http_version}"]
    curl += ["--cacert", "ca.crt", "--cert", "client.crt", "--key", "client.key", "--output", "/dev/null", url]
    curl += ["-H", "Content-Type: application/json", "--data", '{"id": 1}']

    for version in ("1.1", "2"):
        written = subprocess.check_output([*curl, f"--http{version}"], cwd=certificates.folder, text=True, timeout=120)
        assert written == f"200 {version}"


def test_a_request_from_another_origin_is_refused(serve, sqlite):
    http = Http(serve(sqlite).address)
    port = http.address.rpartition(":")[2]
    origins = ["https://shop.test", "null", "http://127.0.0.1", f"http://localhost:{port}", f"http://{http.address}0"]

    for headers in [*({"Origin": origin} for origin in origins), {"Sec-Fetch-Site": "cross-site"}]:
        refusal = http.push("orders", ROW, headers=headers)
        assert "origin" in refusal.problem(403)["detail"] and "Access-Control-Allow-Origin" not in refusal.headers
        http.request("POST", "/v1/consumers/shop/resume", headers=headers).problem(403)

    assert sqlite.tables() == []
    http.push("orders", ROW, headers={"Origin": f"http://{http.address}", "Sec-Fetch-Site": "same-origin"}).ok()


def test_a_server_with_no_tokens_answers_only_to_loopback_names(serve, sqlite):
    http = Http(serve(sqlite).address)
    for host in ("shop.test:8815", "localhost.shop.test", "127.0.0.1.shop.test", ""):
        headers = {"Host": host}
        for refusal in (
            http.push("orders", ROW, headers=headers),
            http.get("/", headers),
            http.get("/v1/jobs", headers),
        ):
            assert "localhost" in refusal.problem(403)["detail"]

    assert sqlite.tables() == []
    for host in ("localhost:8815", "LOCALHOST", "[::1]:8815"):
        http.push("orders", ROW, headers={"Host": host}).ok()


def test_a_server_with_tokens_answers_to_any_name_but_to_no_other_origin(caller):
    proxied = {"Host": "ingest.shop.test"}
    caller("admin").push("orders", ROW, headers=proxied).ok()
    caller("admin").push("orders", ROW, headers=proxied | {"Origin": "https://ingest.shop.test"}).ok()
    caller("admin").push("orders", ROW, headers=proxied | {"Origin": "https://shop.test"}).problem(403)
