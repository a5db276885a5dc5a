"""From PostgreSQL to PostgreSQL, `--all-tables` gives a database that the application can run on."""

import re
import subprocess
from pathlib import Path

import psycopg
import pytest
from conftest import Command, environment, service
from support.copies import contents, copying, counts, left_behind, new_database

pytest_plugins = ["support.copies", "support.stores"]
# One worker, so that the shop is built once.
pytestmark = pytest.mark.xdist_group("exact_copies")


def tool(name, *arguments):
    """The output of one of the server's own programs."""
    programs = Path((Path(service("POSTGRES_FOLDER")) / "bin").read_text().strip())
    return subprocess.check_output([programs / name, *arguments], env=environment(), text=True)


def definitions(postgres):
    """The statements of pg_dump, without weirgate's own."""
    dump = tool("pg_dump", "--schema-only", "--exclude-schema=_weirgate", postgres.url)
    statements = re.sub(r"(?m)^(--|\\).*\n", "", dump).split(";\n")
    return {statement.strip() for statement in statements if "Loaded by weirgate" not in statement}


@pytest.fixture(scope="module")
def shop():
    with new_database() as database:
        tool("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", Path(__file__).with_name("shop.sql"), database.url)
        yield database


@pytest.fixture(scope="module")
def copied(shop, tmp_path_factory):
    """A copy of the shop, made with no room for a spool, and its report."""
    folder = tmp_path_factory.mktemp("copied")
    with new_database() as database:
        yield database, Command(folder).ok(*copying(shop, database), env={"TMPDIR": str(folder / "absent")})


def test_the_copy_has_the_same_definitions(shop, copied):
    copy, report = copied
    assert definitions(copy) == definitions(shop)
    assert report["notices"] == []


def test_the_copy_has_the_same_values(shop, copied):
    assert contents(copied[0]) == contents(shop)


def test_the_applications_next_insert_works(copied):
    with psycopg.connect(copied[0].url) as application, application.transaction(force_rollback=True):

        def one(sql):
            return application.execute(sql).fetchone()

        assert one("insert into customers (email) values ('di') returning id, ticket, name") == (4, 115, "nobody")
        assert one("insert into sales.orders (customer, quantity) values (4, 3) returning id, total") == (40, 3)
        assert one("insert into sales.lines values (40, default, 'd') returning line") == (5,)
        assert one("select nextval('countdown'), nextval('restarted')") == (-3, 500)


@pytest.mark.parametrize("mode", ["mirror", "overwrite"])
def test_a_first_run_in_another_mode_makes_the_same_copy(cli, shop, postgres, mode):
    cli.ok(*copying(shop, postgres, "--mode", mode))
    assert (definitions(postgres), contents(postgres)) == (definitions(shop), contents(shop))


def test_a_mirror_of_an_equal_copy_writes_only_the_tables_with_no_key(cli, shop, postgres):
    cli.ok(*copying(shop, postgres))
    done = cli.ok(*copying(shop, postgres, "--mode", "mirror"))
    assert {name for name, changes in counts(done).items() if any(changes[:3])} == {"bookings", "log"}
    assert contents(postgres) == contents(shop)


def test_a_mirror_puts_back_values_of_every_type(cli, shop, postgres):
    cli.ok(*copying(shop, postgres))
    postgres.sql("""
        update extremes set id = id + 10; update extremes set id = id % 3 + 1;
        update customers set email = upper(email), home = null; delete from sales.orders where id = 10""")
    cli.ok(*copying(shop, postgres, "--mode", "mirror"))
    assert contents(postgres) == contents(shop)


def test_a_plan_shows_the_exact_definitions_and_creates_nothing(cli, shop, postgres):
    before = definitions(postgres)
    tables = {table["name"]: table for table in cli.ok("plan", *copying(shop, postgres)[1:])["tables"]}
    ddl = "\n".join(tables["customers"]["ddl"])
    assert "character varying(20)" in ddl and "CREATE UNIQUE INDEX lower_names" in ddl
    assert definitions(postgres) == before


def test_one_schema_keeps_its_name_and_brings_only_the_types_that_it_needs(cli, shop, postgres):
    done = cli.ok(*copying(shop, postgres, "sales"))
    assert contents(postgres) == {name: rows for name, rows in contents(shop).items() if name.startswith("sales.")}
    assert postgres.sql("select to_regtype('kinds.code')::text, to_regtype('kinds.mood')") == [("kinds.code", None)]
    assert left_behind(done) == {"constraints": "orders_customer_fkey on sales.orders"}


def test_the_settings_of_either_database_change_no_value(cli, origin, postgres):
    origin.sql("""create table t as select date '2024-03-01' as day, interval '-1 day -2 hours' as gap,
        0.1::float8 + 0.2 as sum, '\\x005c'::bytea as raw, timestamptz '2024-03-01 12:00Z' as at""")
    expected = contents(origin)
    settings = {
        origin: ["datestyle = 'SQL, DMY'", "intervalstyle = sql_standard", "extra_float_digits = -3"],
        postgres: ["datestyle = 'SQL, MDY'", "timezone = 'Asia/Tokyo'", "bytea_output = escape"],
    }
    for database, own in settings.items():
        database.sql("; ".join(f"alter database {database.url.rpartition('/')[2]} set {each}" for each in own))
    cli.ok(*copying(origin, postgres))
    postgres.sql(f"alter database {postgres.url.rpartition('/')[2]} reset all")
    assert contents(postgres) == expected


def test_geometries_keep_their_types_and_indexes(cli, origin, postgres):
    service("POSTGIS")
    origin.sql("""
        create extension postgis;
        create table places (id int primary key, spot geometry(PointZM, 27700), area geography, free geometry);
        create index on places using gist (spot);
        insert into places values (1, 'SRID=27700;POINT(1 2 3 4)', 'POINT(1 2)', 'CIRCULARSTRING(0 0,1 1,2 0)')""")
    cli.ok(*copying(origin, postgres))
    assert (definitions(postgres), contents(postgres)) == (definitions(origin), contents(origin))
    assert counts(cli.ok(*copying(origin, postgres, "--mode", "mirror"))) == {"places": (0, 0, 0, 1)}


def test_what_is_left_behind_is_named_and_the_rows_come_all_the_same(cli, origin, postgres):
    origin.sql("""
        create function twice(int) returns int immutable language sql as 'select $1 * 2';
        create function keep() returns trigger language plpgsql as 'begin return new; end';
        create unlogged table t (
            id int default twice(1) constraint positive check (twice(id) > 0),
            double int generated always as (twice(id)) stored);
        create index doubles on t (twice(id));
        create trigger kept before insert on t for each row execute function keep();
        alter table t enable row level security;
        grant select on t to public;
        create view seen as table t;
        create materialized view stored as table t;
        create foreign data wrapper nowhere;
        create server far foreign data wrapper nowhere;
        create foreign table remote (id int) server far;
        insert into t default values""")
    assert left_behind(cli.ok(*copying(origin, postgres))) == {
        "constraints": "positive on public.t",
        "defaults": "public.t.id",
        "foreign tables": "remote",
        "functions": "public.keep(), public.twice(integer)",
        "generating expressions": "public.t.double",
        "indexes": "public.doubles",
        "privileges": "public.t",
        "row-level security": "public.t",
        "the setting UNLOGGED": "public.t",
        "triggers": "kept on t",
        "views": "seen, stored",
    }
    assert (postgres.tables(), postgres.rows("t")) == (["t"], [(2, 4)])


def test_a_partitioned_table_becomes_one_table_with_each_row_once(cli, origin, postgres):
    origin.sql("""
        create table events (id serial primary key, kind text) partition by range (id);
        create table early partition of events for values from (0) to (3);
        create table late partition of events default partition by hash (id);
        create table all_late partition of late for values with (modulus 1, remainder 0);
        create index on events (kind);
        create table notes (event int references events);
        insert into events (kind) values ('a'), ('b'), ('c');
        insert into notes values (3)""")
    assert left_behind(cli.ok(*copying(origin, postgres))) == {"partitioning and inheritance": "public.events"}
    assert (postgres.tables(), postgres.rows("events")) == (["events", "notes"], origin.rows("events"))
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        postgres.sql("insert into notes values (9)")


def test_a_table_that_inherits_has_its_rows_and_its_parent_does_not(cli, origin, store):
    origin.sql("""
        create table animals (id serial primary key);
        create table dogs (bark text) inherits (animals);
        insert into animals default values;
        insert into dogs (bark) values ('woof')""")
    cli.ok(*copying(origin, store))
    assert (store.rows("animals"), store.rows("dogs")) == ([(1,)], [(2, "woof")])


def test_a_role_that_cannot_read_a_sequence_still_gets_one_that_is_past_the_rows(cli, origin, postgres):
    origin.sql("create table t (id serial primary key); insert into t values (default), (default)")
    with origin.limited_to(5) as url:
        origin.sql("grant select on t to public")
        done = cli.ok("import", url, "--all-tables", "--store", postgres.url)
    assert left_behind(done)["positions of sequences that this role cannot read"] == "public.t_id_seq"
    assert postgres.sql("insert into t default values returning id") == [(3,)]


@pytest.mark.parametrize(
    "table",
    [
        "create table t (); insert into t default values",
        "create collation own (locale = 'C'); create table t (name text collate own); insert into t values ('a')",
        'create table t (_weirgate_row int, "T" int, q int, c1 int); insert into t values (1, 2, 3, 4)',
        "create table t (words text); insert into t values (''), (null), (' a '), ('NULL'), (e'\\ufeffa')",
    ],
    ids=["no columns", "collation", "odd columns", "text like null"],
)
def test_an_unusual_table_is_copied_or_named(cli, origin, postgres, table):
    origin.sql(f"create table plain as select 1 as id; {table}")
    left = left_behind(cli.ok(*copying(origin, postgres)))
    expected = {name: rows for name, rows in contents(origin).items() if name not in left.values()}
    assert contents(postgres) == expected


@pytest.mark.parametrize(
    "table, words",
    [
        ("create table t (one int generated always as (1) stored)", "table t"),
        ("create table z (id int); create table t (whole z)", "public.t"),
        ('create table t ("A" int, a int)', "cannot keep its name"),
    ],
    ids=["only generated", "row type", "names alike"],
)
def test_a_table_that_cannot_be_copied_exactly_fails_the_copy_by_name(cli, origin, postgres, table, words):
    origin.sql(f"create table plain as select 1 as id; {table}; insert into t default values")
    assert words in cli.failure(*copying(origin, postgres))
    assert postgres.tables() == []
