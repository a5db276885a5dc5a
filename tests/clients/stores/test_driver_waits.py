"""Through a driver too, a wait for a lock or a silent server says what it is for, and ends."""

import json
import re
import signal
import socket
import sqlite3
import subprocess
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest
from conftest import BINARY, environment
from support.proxy import Proxy
from support.stores import CSV, MORE_CSV, MORE_ROWS, ROWS, libraries, on, rows_if_any
from support.waits import SHORT, outcome

pytest_plugins = ["support.stores", "support.drivers"]

SERVERS = "odbc_postgres", "adbc_postgres", "mariadb", "mysql"
every_driver = on(*SERVERS, "odbc_sqlite", "duck")


@contextmanager
def waiting(cli, *command):
    """The running command, and the line in which it said what it waits for."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment(**libraries())}
    with subprocess.Popen([BINARY, *command, "--json"], cwd=cli.folder, **options) as process:
        try:
            yield process, next(line for line in process.stderr if "waiting for" in line)
        finally:
            process.kill()


@pytest.fixture
def locked(request, cli, target):
    """Fills the table, and gives a context in which someone else keeps it from being written."""
    cli.load(target, CSV)

    @contextmanager
    def lock():
        if target.kind == "duckdb":
            connection, statement = target.connect(), "select 1"
        elif target.kind == "odbc_sqlite":
            connection, statement = closing(sqlite3.connect(request.getfixturevalue("sqlite").path)), "begin immediate"
        elif target.kind == "mariadb":
            connection, statement = target.connect(), "lock tables orders read"
        else:
            connection, statement = psycopg.connect(request.getfixturevalue("postgres").url), "lock orders"
        with connection as holder:
            holder.execute(statement)
            yield

    return lock


@every_driver
def test_a_wait_for_a_lock_is_named_and_has_a_limit(cli, target, locked):
    with locked():
        message = cli.failure(*cli.importing(target, MORE_CSV), env=SHORT)
    assert re.search("waiting for (a lock|another process to close)", message) and "WEIRGATE_WAIT_LIMIT" in message
    assert target.rows("orders") == ROWS


@every_driver
def test_ctrl_c_ends_a_wait_for_a_lock(cli, target, locked):
    with locked(), waiting(cli, *cli.importing(target, MORE_CSV)) as (process, _):
        process.send_signal(signal.SIGINT)
        assert "cancelled" in outcome(process)["error"]
    assert target.rows("orders") == ROWS


@on("odbc_postgres", "odbc_sqlite", "duck")
def test_an_import_goes_on_once_the_lock_is_free(cli, target, locked):
    with ExitStack() as running:
        with locked():
            process, _ = running.enter_context(waiting(cli, *cli.importing(target, MORE_CSV)))
        assert outcome(process)["status"] == "committed"
    assert target.rows("orders") == ROWS + MORE_ROWS


@on("mariadb", "mysql")
def test_a_wait_for_a_row_is_named_too(cli, target):
    cli.load(target, CSV, "--on", "id")
    with target.connect() as holder:
        holder.autocommit = False
        holder.execute("delete from orders")
        assert "a lock" in cli.failure(*cli.importing(target, CSV, "--mode", "upsert", "--on", "id"), env=SHORT)


@on("odbc_postgres", "adbc_postgres", "mariadb")
def test_a_statement_that_is_at_work_has_no_limit(cli, target):
    query = "select sleep(5)" if target.kind == "mariadb" else "select pg_sleep(5)::text"
    cli.ok("export", "--store", target.url, "--query", query, "--to", "o.csv", env=SHORT)


def port_of(store):
    return re.search(r"(?:Port=|127\.0\.0\.1%3A)(\d+)", store.url)[1]


def at_port(store, port):
    """In plain text, so that a proxy can see the statements."""
    plain = {"adbc": "%3Fsslmode%3Ddisable", "odbc_postgres": ";SSLmode=disable"}.get(store.kind, "")
    return re.sub(r"(Port=|127\.0\.0\.1%3A)\d+", rf"\g<1>{port}", store.url) + plain


@contextmanager
def silent_from(store, request, passes):
    """An address at which the first connection to send these bytes hears nothing more."""
    with Proxy(f"127.0.0.1:{port_of(store)}") as proxy:
        proxy.stall = request, passes
        yield at_port(store, proxy.server_address[1])
        proxy.shutdown()
        assert proxy.stall is None


@on("odbc_postgres", "adbc_postgres", "mariadb")
def test_a_server_that_never_greets_is_given_up(cli, target):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = at_port(target, mute.getsockname()[1])
        assert "to accept a connection" in cli.failure(*cli.importing(url, CSV), env=SHORT)


@pytest.mark.parametrize(
    "target, sends_rows",
    [
        ("odbc_postgres", b"CREATE TEMPORARY"),
        ("adbc_postgres", b"CREATE TEMPORARY"),
        ("mariadb", b"LOAD DATA"),
        ("mysql", b"INSERT INTO"),
    ],
    indirect=["target"],
)
def test_a_server_that_falls_silent_is_given_up(cli, target, sends_rows):
    cli.load(target, CSV)
    with silent_from(target, sends_rows, passes=True) as url:
        assert "to answer" in cli.failure(*cli.importing(url, MORE_CSV), env=SHORT)
    cli.load(target, MORE_CSV, "--mode", "overwrite", "--key", "its locks are gone")
    assert target.rows("orders") == MORE_ROWS


def test_a_stalled_statement_fails_a_large_load_into_a_new_mariadb_table(cli, mariadb):
    text = "id,text\n" + "".join(f"{at},{'x' * 1000}\n" for at in range(10_000))
    with silent_from(mariadb, b"LOAD DATA", passes=True) as url:
        assert "to answer" in cli.failure(*cli.importing(url, text), env=SHORT)
    assert rows_if_any(mariadb, "orders") == []

    cli.load(mariadb, text)
    assert mariadb.sql("select count(*), count(distinct id) from orders") == [(10_000, 10_000)]


@on("odbc_postgres", "adbc_postgres", "mariadb")
@pytest.mark.parametrize("arrives", [True, False], ids=["the answer is lost", "the request is lost"])
def test_a_stalled_commit_is_settled_by_its_receipt(cli, target, arrives):
    cli.load(target, CSV)
    commit = {"mariadb": b"\x03COMMIT", "adbc": b"COMMIT; BEGIN", "odbc_postgres": b"\x0bCOMMIT\0"}[target.kind]
    with silent_from(target, commit, passes=arrives) as url:
        done = json.loads(cli.run(*cli.importing(url, MORE_CSV, "--json"), env=SHORT).stdout)
    if arrives:
        assert (done["status"], target.rows("orders")) == ("committed", ROWS + MORE_ROWS)
    else:
        assert "nothing was stored" in done["error"] and target.rows("orders") == ROWS


@on("odbc_postgres", "adbc_postgres")
def test_ctrl_c_ends_a_commit_that_the_store_holds_up(cli, target, postgres):
    cli.load(target, CSV)
    postgres.sql("""create function stall() returns trigger language plpgsql as 'begin perform pg_sleep(600); end';
        create constraint trigger stall after insert on orders initially deferred
        for each row execute function stall()""")
    with waiting(cli, *cli.importing(target, MORE_CSV)) as (process, said):
        process.send_signal(signal.SIGINT)
        assert "commit" in said and "nothing was stored" in outcome(process)["error"]
    assert target.rows("orders") == ROWS
