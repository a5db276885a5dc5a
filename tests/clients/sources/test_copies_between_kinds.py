"""Between databases of different kinds, `--all-tables` brings the keys and indexes that the target can have."""

import sqlite3
from contextlib import closing

import pytest
from conftest import Sqlite
from support.copies import copying, counts, left_behind
from support.stores import on

pytest_plugins = ["support.copies", "support.stores"]

# The children come first by name, so that the order of loading has to be worked out.
SHOP = [
    "create table users (id integer primary key, email varchar(20) not null unique, name varchar(20))",
    "create table orders (id integer primary key, owner integer not null, foreign key (owner) references users (id))",
    """create table items (sale integer, place integer, what varchar(20), primary key (sale, place),
        foreign key (sale) references orders (id))""",
    "create index by_name on users (name)",
    "create table log (message varchar(20))",
    "insert into users values (1, 'ada', 'Ada'), (2, 'bo', null)",
    "insert into orders values (7, 1), (8, 2)",
    "insert into items values (7, 1, 'nail'), (8, 1, 'bolt')",
    "insert into log values ('twice'), ('twice')",
]
CHANGES = [
    "delete from items where sale = 8",
    "delete from orders where id = 8",
    "delete from users where id = 2",
    "insert into users values (3, 'cy', 'Cy')",
    "insert into orders values (9, 3)",
    "update items set what = 'nut'",
    "insert into log values ('more')",
]
TABLES = ["items", "log", "orders", "users"]
INDEXES = {
    "postgres": "select indexdef from pg_indexes where tablename = 'users'",
    "sqlite": "select sql from sqlite_master where type = 'index' and tbl_name = 'users'",
    "mariadb": "select column_name from information_schema.statistics where table_schema = database()",
    "duckdb": "select sql from duckdb_indexes()",
}


@pytest.fixture
def file(tmp_path):
    return Sqlite(tmp_path / "origin.db")


@pytest.fixture
def source(request):
    return request.getfixturevalue(request.param)


def between(*pairs):
    return pytest.mark.parametrize("source, target", [pair.split() for pair in pairs], indirect=True)


def run(database, statements):
    for statement in statements:
        database.sql(statement)


def all_rows(database):
    return {table: database.rows(table) for table in TABLES}


def refusal(database, statement):
    """The database's own message, or None if it takes the statement."""
    try:
        if database.kind == "sqlite":
            with closing(sqlite3.connect(database.path)) as db:
                db.executescript(f"pragma foreign_keys = on; {statement}")
        else:
            database.sql(statement)
    except Exception as error:  # noqa: BLE001
        return str(error).lower()
    return None


SQL_PAIRS = (
    *("origin sqlite", "origin mariadb", "origin duck"),
    *("file postgres", "mariadb postgres", "duck postgres", "file sqlite", "origin odbc_postgres"),
)


@between(*SQL_PAIRS)
def test_keys_required_columns_and_indexes_come_along(cli, source, target):
    run(source, SHOP)
    done = cli.ok(*copying(source, target))
    assert all_rows(target) == all_rows(source)
    for row in ["(1, 'new', null)", "(3, 'ada', null)", "(3, null, null)"]:
        assert refusal(target, f"insert into users values {row}"), row
    assert refusal(target, "insert into items values (7, 1, 'again')")
    assert not refusal(target, "insert into items values (7, 2, null)")
    if target.kind == "duckdb":
        assert left_behind(done)["foreign keys"] == "orders (owner), items (sale)"
    else:
        assert "foreign key" in refusal(target, "insert into orders values (9, 99)")
    # DuckDB's catalogue gives a plain index only as the text of its statement.
    if source.kind != "duckdb":
        assert "name" in str(target.sql(INDEXES[target.kind.removeprefix("odbc_")]))


@between(*SQL_PAIRS, "origin delta", "file delta")
def test_a_mirror_takes_each_tables_key_from_the_source(cli, source, target):
    command = copying(source, target, "--mode", "mirror", *["--commit-each-table"] * (target.kind == "delta"))
    run(source, SHOP)
    cli.ok(*command)
    run(source, CHANGES)
    changes = counts(cli.ok(*command))
    assert all_rows(target) == all_rows(source)
    assert (changes["users"], changes["items"]) == ((1, 0, 1, 1), (0, 1, 1, 0))


def test_a_lake_takes_a_database_a_table_at_a_time_and_gives_it_back(cli, origin, delta, sqlite):
    run(origin, SHOP)
    assert "--commit-each-table" in cli.failure(*copying(origin, delta))
    done = cli.ok(*copying(origin, delta, "--commit-each-table"))
    assert left_behind(done)["keys and indexes, which the store lacks"] == "users, orders, items"
    assert [field.nullable for field in delta.table("users").schema().fields] == [False, False, True]
    cli.ok(*copying(delta, sqlite))
    assert all_rows(sqlite) == all_rows(origin)


@on("sqlite", "mariadb")
def test_keys_in_a_circle_come_along_or_are_named(cli, origin, target):
    origin.sql("""
        create table teams (id int primary key, captain int);
        create table players (id int primary key, team int references teams, mentor int references players);
        alter table teams add foreign key (captain) references players;
        insert into teams values (1, null); insert into players values (7, 1, 8), (8, 1, null);
        update teams set captain = 7""")
    left = left_behind(cli.ok(*copying(origin, target))).get("foreign keys", "")
    assert (target.rows("teams"), target.rows("players")) == ([(1, 7)], [(7, 1, 8), (8, 1, None)])
    for table, column in [("teams", "captain"), ("players", "team"), ("players", "mentor")]:
        is_checked = refusal(target, f"update {table} set {column} = 99") is not None
        assert is_checked == (f"{table} ({column})" not in left)


@between("origin sqlite", "file postgres", "mariadb postgres")
def test_what_the_target_does_not_get_is_named(cli, source, target):
    tables = [
        "create table users (id bigint primary key, age integer default 1, constraint adult check (age > 17))",
        "create table orders (owner bigint, foreign key (owner) references users (id) on delete cascade)",
        "create view adults as select * from users",
    ]
    run(source, tables)
    done = cli.ok(*copying(source, target))
    assert (left_behind(done)["views"], left_behind(done)["defaults"]) == ("adults", "users.age")
    notices = " ".join(done["notices"]).lower()
    assert "check" in notices and "action" in notices


@between("origin sqlite", "file postgres")
def test_a_partial_or_computed_index_is_named_and_refuses_no_row(cli, source, target):
    indexed = [
        "create table users (email text, gone integer)",
        "create unique index present on users (email) where gone = 0",
        "create index small on users (lower(email))",
        "insert into users values ('ada', 0), ('ada', 1)",
    ]
    run(source, indexed)
    notices = " ".join(cli.ok(*copying(source, target))["notices"])
    assert len(target.rows("users")) == 2
    assert "partial" in notices and "expressions" in notices


@on("sqlite", "mariadb", "duck")
def test_keys_and_indexes_on_any_type_do_not_stop_a_copy(cli, origin, target):
    origin.sql("""
        create table codes (code text primary key, id uuid unique, doc jsonb, tags text[], raw bytea, note text);
        create index on codes using gin (doc); create index on codes using gin (tags);
        create index on codes (raw); create index on codes (note, code);
        create table uses (code text references codes);
        insert into codes values ('a', gen_random_uuid(), '{}', '{x}', 'x', repeat('long ', 500));
        insert into codes (code) values ('A'), ('a '); insert into uses values ('A')""")
    cli.ok(*copying(origin, target))
    assert sorted(target.sql("select code from codes")) == [("A",), ("a",), ("a ",)]


def test_a_foreign_key_that_sqlite_spells_in_another_case_comes_along(cli, file, postgres):
    run(
        file, ["create table Users (Id integer primary key)", "create table pets (owner integer references users (id))"]
    )
    run(file, ["insert into users values (1)", "insert into pets values (1)"])
    cli.ok(*copying(file, postgres))
    assert "foreign key" in refusal(postgres, "insert into pets values (2)")


@on("sqlite", "duck", "mariadb")
def test_one_schemas_tables_go_to_the_targets_default_schema(cli, origin, target):
    origin.sql(
        "create schema sales; create table sales.orders as select 1 as id; create table orders as select 2 as id"
    )
    cli.ok(*copying(origin, target, "sales"))
    assert (target.tables(), target.rows("orders")) == (["orders"], [(1,)])


@on("sqlite", "duck")
def test_tables_of_one_name_in_two_schemas_stay_apart(cli, origin, target):
    origin.sql(
        "create schema sales; create table sales.orders as select 1 as id; create table orders as select 2 as id"
    )
    cli.ok(*copying(origin, target))
    name = '"sales.orders"' if target.kind == "sqlite" else "sales.orders"
    assert (target.sql(f"select * from {name}"), target.rows("orders")) == ([(1,)], [(2,)])


def test_a_generated_column_is_left_to_a_target_that_computes_it(cli, origin, sqlite):
    for table in ("computed", "plain"):
        origin.sql(f"create table {table} (id int, next int generated always as (id + 1) stored)")
        origin.sql(f"insert into {table} values (1)")
    sqlite.sql("create table computed (id integer, next integer generated always as (id + 10))")
    cli.ok(*copying(origin, sqlite))
    assert (sqlite.rows("computed"), sqlite.rows("plain")) == ([(1, 11)], [(1, 2)])
