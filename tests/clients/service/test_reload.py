"""Tokens and certificates are read again while the server runs, and a broken file changes nothing."""

import signal
import ssl
from contextlib import closing, contextmanager

import pytest
from support.callers import secret
from support.pushing import Http, NamedStream, json_lines
from support.serving import ORDERS, finish, refused, replace, wait_for
from support.teams import ROW, http, refusals, tokens

pytest_plugins = ["support.serving"]

DONE, FAILED = "the configuration was reloaded", "the configuration was not reloaded"


@contextmanager
def reloading(server, outcome=DONE):
    """Sends SIGHUP after the block, and waits until the log has the outcome."""
    yield
    before = len(server.logged(outcome))
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(server.logged(outcome)) > before)


def is_let_in(server, name):
    return http(server, name).get("/v1/jobs").status == 200


def push_over(connection, name=None):
    """The status of a push on a connection that stays open."""
    headers = {"Content-Type": "application/x-ndjson", "Authorization": f"Bearer {secret(name)}"}
    connection.auto_open = False
    connection.request("POST", "/v1/tables/orders", json_lines(ROW), headers)
    with connection.getresponse() as response:
        response.read()
        return response.status


@contextmanager
def connected(client):
    with closing(client.connect()) as connection:
        connection.connect()
        yield connection


def test_a_changed_file_adds_and_withdraws_tokens_and_drops_no_connection(serve, sqlite):
    server = serve(sqlite, tokens=tokens("stays", "leaves"))
    stays = server.caller(secret("stays"))
    stream, (writer, replies) = NamedStream(stays, "gateway"), stays.open(["orders"])
    writer.write_table(ORDERS)

    with connected(http(server)) as connection:
        assert [push_over(connection, name) for name in ("stays", "leaves")] == [200, 200]
        server.configure(tokens=tokens("stays", "joins"))
        wait_for(lambda: is_let_in(server, "joins"))
        assert [push_over(connection, name) for name in ("stays", "joins", "leaves")] == [200, 200, 401]

    with refused("UNAUTHENTICATED"):
        server.caller(secret("leaves")).jobs()
    stream.send(1, ROW)
    stream.close()
    assert (finish(writer, replies)["status"], len(sqlite.rows("orders"))) == ("committed", 8)


def test_a_secret_is_rotated_as_kubernetes_does_by_swapping_a_link(serve, sqlite, tmp_path):
    for version in ("old", "new"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "secret").write_text(secret(version))
    (tmp_path / "data").symlink_to("old")
    server = serve(sqlite, tokens={"team": {"secret_file": "data/secret"}})
    assert (is_let_in(server, "old"), is_let_in(server, "new")) == (True, False)

    (tmp_path / "next").symlink_to("new")
    (tmp_path / "next").replace(tmp_path / "data")

    wait_for(lambda: is_let_in(server, "new"))
    assert not is_let_in(server, "old")


def test_a_secret_that_arrives_after_the_file_which_names_it_is_taken_up(serve, sqlite, tmp_path):
    server = serve(sqlite, tokens=tokens("first"))
    server.configure(tokens=tokens("first") | {"late": {"secret_file": "late"}})
    wait_for(lambda: server.logged(FAILED))

    replace(tmp_path / "late", secret("late"))

    wait_for(lambda: is_let_in(server, "late") and server.metric("weirgate_config_ok") == 1, pause=0.1)


def test_a_hangup_ends_no_server_that_has_no_file(server, store):
    with reloading(server):
        pass
    assert server.ready() and server.push(["orders"])["status"] == "committed"


def test_scopes_sources_and_limits_change_and_open_calls_still_count(serve, sqlite, inbox):
    narrow = {"concurrency": 1}
    server = serve(sqlite, tokens=tokens("slowed", moved={"tables": ["old"]}, narrow=narrow))
    stream = NamedStream(server.caller(secret("narrow")), "gateway")

    with reloading(server):
        moved = {"tables": ["new"], "sources": [inbox]}
        server.configure(tokens=tokens(slowed={"rate": 1}, moved=moved, narrow=narrow))

    http(server, "moved").push("old", ROW).problem(403)
    server.caller(secret("moved")).run(inbox / "orders.csv", table="new")
    assert len(sqlite.rows("new")) == 2
    wait_for(lambda: http(server, "slowed").get("/v1/jobs").status == 429)
    http(server, "narrow").get("/v1/jobs").problem(429)
    stream.close()


@pytest.mark.parametrize(
    "changed",
    [{}, {"team": {"tables": ["other"]}}, {"team": {"allow": ["append"]}}],
    ids=["withdrawn", "another table", "append only"],
)
def test_a_named_stream_ends_once_its_token_no_longer_allows_it(serve, sqlite, changed):
    server = serve(sqlite, tokens=tokens("admin", "team"))
    stream = NamedStream(server.caller(secret("team")), "gateway", mode="upsert", on=["id"])
    stream.send(1, ROW)

    with reloading(server):
        server.configure(tokens=tokens("admin", **changed))

    with refused("PERMISSION_DENIED"):
        stream.send(2, [{"id": 1, "item": "changed"}])
    assert sqlite.rows("orders") == [(1, "nail")]
    assert refusals(server) == {("denied", "team"): 1}
    assert [line["caller"] for line in server.logged("a call was denied")] == ["team"]


NEW = secret("new")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "tokens: {}",
        f'tokens:\n  new:\n    secret: "{NEW}\n',
        f"tokens:\n  new: {NEW}\n",
        f"tokens:\n  new:\n    secret:{NEW}\n",
        f"tokens:\n  new: {{secret:{NEW}}}\n",
        f"tokens:\n  new:\n    secret: [{NEW}, {NEW}]\n",
        f"tokens:\n  new:\n    secret: *{NEW}\n",
        f"tokens:\n  new:\n    secret: !{NEW}\n",
        f"tokens:\n  new:\n    secrett: {NEW}\n",
        f"tokens:\n  new: {{secret: {NEW}}}\n  twin: {{secret: {NEW}}}\n",
        f"tokens:\n  new: {{secret: {NEW}, stores: [nowhere]}}\n",
        f"tokens:\n  new: {{secret: {NEW}}}\n  other: {{secret: '${{NOT_SET}}'}}\n",
        f"tokens:\n  new: {{secret: {NEW}}}\nconsumers:\n  shop: {{table: events}}\n",
        None,
    ],
)
def test_a_broken_file_keeps_the_old_tokens_and_says_so_without_a_secret(serve, sqlite, text):
    server = serve(sqlite, tokens=tokens("old"))
    assert server.metric("weirgate_config_ok") == 1

    with reloading(server, FAILED):
        server.config.unlink() if text is None else replace(server.config, text)

    assert [is_let_in(server, name) for name in ("old", "new", None)] == [True, False, False]
    assert server.metric("weirgate_config_ok") == 0 and server.ready()
    assert server.logged(FAILED)[0]["level"] == "ERROR" and "the-long-secret" not in server.log.read_text()

    with reloading(server):
        server.configure(tokens=tokens("new"))
    assert (is_let_in(server, "new"), server.metric("weirgate_config_ok")) == (True, 1)


def test_a_setting_that_needs_a_restart_is_named_and_the_tokens_are_taken_up(serve, sqlite):
    server = serve(sqlite, tokens=tokens("old"), max_imports=3)

    with reloading(server):
        server.configure(tokens=tokens("new"), max_imports=5, stores={"other": "postgres://ada:hunter2@127.0.0.1/db"})

    assert set(server.logged("only at a restart")[0]["settings"].split(", ")) == {"max_imports", "stores"}
    assert (is_let_in(server, "new"), server.metric("weirgate_max_imports")) == (True, 3)
    assert "hunter2" not in server.log.read_text()


class Secured:
    """A server whose certificate files the test may replace."""

    def __init__(self, serve, store, folder, certificates, **more):
        self.folder, self.made = folder, certificates.folder
        self.install(**{"own.crt": "server.crt", "own.key": "server.key", "clients.crt": "ca.crt"})
        self.server = serve(store, tls={"certificate": "own.crt", "key": "own.key"} | more)

    def install(self, **files):
        for name, source in files.items():
            replace(self.folder / name, (self.made / source).read_text())

    def client(self, authority, own=None):
        context = ssl.create_default_context(cafile=self.made / f"{authority}.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if own:
            context.load_cert_chain(self.made / f"{own}.crt", self.made / f"{own}.key")
        return Http(self.server.address, tls=context)

    def connects(self, *names):
        try:
            return self.client(*names).get("/v1/jobs").status == 200
        except OSError:
            return False


def test_a_new_certificate_is_for_new_connections_and_old_ones_go_on(serve, sqlite, tmp_path, certificates):
    secured = Secured(serve, sqlite, tmp_path, certificates)

    with connected(secured.client("ca")) as connection:
        secured.install(**{"own.crt": "impostor.crt", "own.key": "impostor.key"})
        wait_for(lambda: secured.connects("stranger"), pause=0.1)

        assert (secured.connects("ca"), push_over(connection)) == (False, 200)


def test_a_certificate_without_its_key_keeps_the_old_pair_until_the_key_comes(serve, sqlite, tmp_path, certificates):
    secured = Secured(serve, sqlite, tmp_path, certificates)

    with reloading(secured.server, FAILED):
        secured.install(**{"own.crt": "impostor.crt"})
    assert (secured.connects("ca"), secured.server.metric("weirgate_config_ok")) == (True, 0)
    assert certificates.read("server.key").decode().splitlines()[1] not in secured.server.log.read_text()

    secured.install(**{"own.key": "impostor.key"})
    wait_for(lambda: secured.connects("stranger") and secured.server.metric("weirgate_config_ok"), pause=0.1)


def test_the_authority_of_clients_can_change_but_not_go(serve, sqlite, tmp_path, certificates):
    secured = Secured(serve, sqlite, tmp_path, certificates, client_ca="clients.crt")

    def let_in():
        return [own for own in ("client", "impostor", None) if secured.connects("ca", own)]

    assert let_in() == ["client"]
    with reloading(secured.server):
        secured.install(**{"clients.crt": "stranger.crt"})
    assert let_in() == ["impostor"]

    with reloading(secured.server, FAILED):
        secured.server.configure(tls={"certificate": "own.crt", "key": "own.key"})
    assert let_in() == ["impostor"]
