"""Reading only a database's new rows, and losing none to a tie, a null or a late commit."""

import psycopg
import pytest
from conftest import Sqlite
from support.stores import changes, on, report

pytest_plugins = ["support.stores"]

UPSERT = "--mode", "upsert", "--on", "id"
with_and_without_a_key = pytest.mark.parametrize("key", [UPSERT, ()], ids=["key", "no key"])


def reading(source, store, column, *options):
    return source.url, "--source-table", "events", "--store", store.url, "--cursor", column, *options


def ids(store):
    return sorted(row[0] for row in store.rows("events"))


def checkpoints(cli, store):
    [table] = cli.ok("tables", "events", "--store", store.url)["tables"]
    return [(cursor["column"], cursor["value"]) for cursor in table.get("cursors", [])]


@on("postgres", "sqlite", "duck", "mariadb", "delta", "clickhouse")
def test_every_store_keeps_the_checkpoint_with_the_rows(cli, target, tmp_path):
    source = Sqlite(tmp_path / "source.db")
    for rows, new in ("-5\n", 1), ("1\n2\n", 2), ("2\n3\n", 2), ("0\n", 0):
        cli.load(source, f"id\n{rows}", table="events")
        assert cli.ok("plan", *reading(source, target, "id"))["tables"][0]["rows"] == new
        assert cli.ok("import", *reading(source, target, "id"))["tables"][0]["rows"] == new
    assert ids(target) == [-5, 1, 2, 2, 3] and checkpoints(cli, target) == [("id", "3")]


@on("postgres", "sqlite", "duck", "mariadb", "odbc_postgres", "delta")
@pytest.mark.parametrize(
    "values",
    [
        ("2024-02-29", "2024-03-01", "2024-03-02"),
        ("2024-03-01T10:00:00", "2024-03-01T10:00:00.000001", "2024-03-01T10:00:00.500"),
        ("2024-03-01T10:00:00Z", "2024-03-01T10:00:00.000001Z", "2024-03-01T10:00:00.500Z"),
    ],
    ids=["date", "timestamp", "timestamptz"],
)
def test_rows_that_share_the_last_time_are_loaded_once_from_every_source(cli, target, tmp_path, values):
    store = Sqlite(tmp_path / "copy.db")
    early, tie, late = values
    for rows, new in (f"1,{early}\n2,{tie}\n", 2), (f"3,{tie}\n", 1), (f"4,{tie}\n5,{late}\n", 2), (f"0,{early}\n", 0):
        cli.load(target, f"id,at\n{rows}", table="events")
        assert cli.ok("import", *reading(target, store, "at"))["tables"][0]["rows"] == new
    assert ids(store) == [1, 2, 3, 4, 5] and checkpoints(cli, store) == [("at", late)]


def test_only_the_rows_past_the_checkpoint_leave_the_source(cli, postgres, sqlite):
    postgres.sql("create table t (id bigint primary key, n bigint); insert into t values (1, 1), (2, 1)")
    postgres.sql("create view events as select id, 1 / n as inverse from t")
    by_query = postgres.url, "--query", "select * from events", "--table", "queried", "--store", sqlite.url
    for _ in range(2):
        cli.ok("import", *reading(postgres, sqlite, "id"))
        cli.ok("import", *by_query, "--cursor", "id")
        postgres.sql("update t set n = 0 where id = 1; insert into t values (3, 1) on conflict do nothing")
    assert sqlite.rows("events") == sqlite.rows("queried") == [(1, 1), (2, 1), (3, 1)]


@with_and_without_a_key
@pytest.mark.parametrize("column", ["id", "at"])
def test_a_row_that_commits_late_is_not_lost(cli, postgres, sqlite, column, key):
    postgres.sql("create table events (id bigserial primary key, at timestamptz default now())")
    insert = "insert into events default values"
    postgres.sql(insert)
    arguments = "import", *reading(postgres, sqlite, column, *key)
    cli.ok(*arguments)
    with psycopg.connect(postgres.url) as slow:
        slow.execute(insert)
        postgres.sql(insert)
        assert any("stays open" in notice for notice in cli.ok(*arguments)["notices"])
    cli.ok(*arguments)
    assert ids(sqlite) == [1, 2, 3]


@with_and_without_a_key
@pytest.mark.parametrize("kind", ["timestamptz", "timestamp"])
def test_a_transaction_that_began_early_and_writes_late_is_not_lost(cli, postgres, sqlite, kind, key):
    postgres.sql(f"create table events (id bigint primary key, at {kind} default now())")
    postgres.sql("insert into events values (1)")
    arguments = "import", *reading(postgres, sqlite, "at", *key)
    with psycopg.connect(postgres.url) as slow:
        slow.execute("select now()")
        postgres.sql("insert into events values (2)")
        cli.ok(*arguments)
        assert ids(sqlite) == ([1, 2] if key else [1])
        slow.execute("insert into events values (3)")
    cli.ok(*arguments)
    assert ids(sqlite) == [1, 2, 3]


def test_a_null_is_read_each_time_with_a_key_and_refused_without(cli, postgres, sqlite):
    cli.load(postgres, "id,n\n1,10\n2,\n", table="events")
    assert "is null" in cli.failure("import", *reading(postgres, sqlite, "n"))
    cli.ok("import", *reading(postgres, sqlite, "n", *UPSERT))
    postgres.sql("insert into events values (3, null)")
    assert changes(cli.ok("import", *reading(postgres, sqlite, "n", *UPSERT))) == (1, 0, 0, 2)


def test_a_lag_reads_again_and_a_reset_reads_all(cli, postgres, sqlite):
    cli.load(postgres, "id,at\n1,2024-03-01T10:00:00Z\n", table="events")
    arguments = "import", *reading(postgres, sqlite, "at", *UPSERT)
    cli.ok(*arguments)
    cli.load(postgres, "id,at\n2,2024-03-01T09:55:00Z\n3,2024-03-01T09:00:00Z\n", table="events")
    for options, expected in ([], [1]), (["--cursor-lag", "5m"], [1, 2]), (["--reset-cursor"], [1, 2, 3]):
        cli.ok(*arguments, *options)
        assert ids(sqlite) == expected and checkpoints(cli, sqlite) == [("at", "2024-03-01T10:00:00Z")]


def test_the_checkpoint_goes_with_the_rows(cli, postgres, sqlite):
    cli.load(postgres, "id\n1\n", table="events")
    arguments = "import", *reading(postgres, sqlite, "id", "--job-column", "job")
    cli.ok(*arguments)
    cli.load(postgres, "id\n2\n", table="events")
    sqlite.sql("create trigger refuse before insert on events begin select raise(abort, 'no'); end")
    cli.failure(*arguments)
    sqlite.sql("drop trigger refuse")
    assert checkpoints(cli, sqlite) == [("id", "1")]

    cli.ok("jobs", "undo", cli.ok(*arguments)["job"], "--store", sqlite.url)
    cli.ok(*arguments)
    assert ids(sqlite) == [1, 2]

    sqlite.sql("drop table events")
    cli.ok(*arguments)
    cli.ok(*arguments, "--mode", "overwrite", "--reset-cursor")
    cli.ok(*arguments)
    assert ids(sqlite) == [1, 2]


@on("postgres", "delta")
def test_runs_that_overlap_load_each_row_once(cli, target, sqlite):
    for number in 1, 2:
        cli.load(sqlite, f"id\n{number}\n", table="events")
        runs = [cli.start("import", *reading(sqlite, target, "id")) for _ in range(3)]
        assert "committed" in [report(run)["status"] for run in runs]
    assert ids(target) == [1, 2]


def test_too_many_ties_need_a_key(cli, postgres, sqlite):
    postgres.sql("create table events as select i as id, 7 as n from generate_series(1, 10001) i")
    assert "more than 10000 rows" in cli.failure("import", *reading(postgres, sqlite, "n"))
    postgres.sql("insert into events values (0, 8)")
    assert cli.ok("import", *reading(postgres, sqlite, "n"))["tables"][0]["rows"] == 10_002


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["name"], "is string"),
        (["ID"], 'names "ID"'),
        (["id", "--cursor-lag", "5"], "needs a key"),
        (["id", "--mode", "mirror", "--on", "id"], "would drop the rows"),
        (["id", "--transaction-rows", "5"], "--transaction-rows"),
    ],
)
def test_a_cursor_that_could_lose_rows_is_refused(cli, postgres, sqlite, options, words):
    cli.load(postgres, "id,name\n1,tea\n", table="events")
    assert words in cli.failure("import", *reading(postgres, sqlite, *options))
    assert "for a database" in cli.refuse(sqlite, "id\n1\n", "--cursor", "id")
