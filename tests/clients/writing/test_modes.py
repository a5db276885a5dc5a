"""Writing to a table that exists: modes, keys, schema changes, transforms and provenance."""

import itertools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

pytest_plugins = ["support.stores"]
also_delta = pytest.mark.parametrize("store", ["sqlite", "postgres", "delta"], indirect=True)


class Table:
    """The table `t` of a store, loaded from CSV text."""

    def __init__(self, weirgate, store):
        self.weirgate, self.store = weirgate, store

    def command(self, text, options):
        return "import", self.weirgate.write("t.csv", text), "--store", self.store.url, *options

    def load(self, text, *options):
        return self.weirgate.ok(*self.command(text, options))

    def refuse(self, text, *options):
        done = self.weirgate.run(*self.command(text, options), "--json")
        assert done.returncode in (1, 2), (done.stdout + done.stderr).decode()
        return json.loads(done.stdout)["error"]

    def rows(self):
        return self.store.sql("select * from t order by 1")

    def indexes(self):
        if self.store.kind == "sqlite":
            return str(self.store.sql("select sql from sqlite_master where type = 'index' and tbl_name = 't'"))
        return str(self.store.sql("select indexdef from pg_indexes where tablename = 't'"))


@pytest.fixture
def t(weirgate, store):
    return Table(weirgate, store)


@pytest.fixture
def role(postgres):
    name = f"role_{uuid.uuid4().hex}"
    postgres.sql(f"create role {name}")
    yield name
    postgres.sql(f"drop owned by {name} cascade; drop role {name}")


UPSERT = "--mode", "upsert", "--on", "id"


@also_delta
def test_append_matches_columns_by_name_and_names_new_and_missing_ones(t):
    t.load("id,name,city\n1,Ada,Oslo\n")
    notices = " ".join(t.load("age,NAME,id\n36,Bo,2\n")["notices"])
    assert t.rows() == [(1, "Ada", "Oslo", None), (2, "Bo", None, 36)]
    assert "age" in notices and "city" in notices


def test_error_and_ignore_create_a_table_but_leave_one_alone(t):
    assert "--if-missing" in t.refuse("id\n1\n", "--if-missing", "error")
    t.load("id\n1\n", "--mode", "error")
    for mode in ["error", "errorifexists"]:
        assert "--mode" in t.refuse("id\n2\n", "--mode", mode)
    assert t.load("id,more\n2,x\n", "--mode", "ignore")["status"] == "skipped"
    assert t.rows() == [(1,)]


def test_overwrite_keeps_indexes_and_views_and_empties_only_when_allowed(t):
    t.load("id,name\n1,Ada\n")
    t.store.sql("create index by_name on t (name)")
    t.store.sql("create view names as select name from t")
    t.load("id,name\n2,Bo\n", "--mode", "overwrite")
    assert "--allow-empty" in t.refuse("id,name\n", "--mode", "overwrite")
    t.refuse("id,name\n3,Cy\nfour,Di\n", "--mode", "overwrite")
    assert t.store.sql("select * from names") == [("Bo",)] and "by_name" in t.indexes()
    t.load("id,name\n", "--mode", "overwrite", "--allow-empty")
    assert t.rows() == []


def test_overwrite_keeps_grants(weirgate, postgres, role):
    t = Table(weirgate, postgres)
    t.load("id\n1\n")
    postgres.sql(f"grant select on t to {role}")
    t.load("id\n2\n", "--mode", "overwrite")
    assert postgres.sql("select has_table_privilege(%s, 't', 'select')", role) == [(True,)]


def test_recreate_replaces_the_columns_or_nothing(t):
    t.load("id,name\n1,Ada\n")
    t.refuse("code\nx\nx\n", "--mode", "overwrite", "--recreate", "--on", "code")
    assert t.rows() == [(1, "Ada")]
    t.load("id\nA-1\n", "--mode", "overwrite", "--recreate")
    assert t.rows() == [("A-1",)]


@also_delta
def test_upsert_updates_adds_and_keeps_the_columns_that_the_source_lacks(t):
    t.load("shop,id,name,city\n1,1,Ada,Oslo\n2,1,Bo,Bergen\n", *UPSERT, "--on", "shop")
    t.load("shop,id,name\n2,1,Bob\n3,1,Cy\n", *UPSERT, "--on", "shop")
    assert t.rows() == [(1, 1, "Ada", "Oslo"), (2, 1, "Bob", "Bergen"), (3, 1, "Cy", None)]


@also_delta
def test_a_null_key_is_a_bad_row(t):
    assert "t.csv:3" in t.refuse("id,name\n1,Ada\n,Bo\n", *UPSERT)
    assert t.load("id,name\n1,Ada\n,Bo\n", *UPSERT, "--on-error", "skip")["tables"][0]["rejected"] == 1
    assert t.rows() == [(1, "Ada")]


def test_an_upsert_gives_a_table_that_weirgate_made_the_key_that_it_lacks(t):
    t.load("id,name\n1,Ada\n")
    assert "UNIQUE" in t.refuse("id,name\n1,Bo\n", *UPSERT, "--schema-changes", "none")
    assert "unique index" in " ".join(t.load("id,name\n1,Bo\n", *UPSERT)["notices"])
    assert t.rows() == [(1, "Bo")]


def test_an_upsert_without_a_constraint_says_how_to_add_it(t):
    t.store.sql("create table t (id bigint, name text)")
    t.load("id,name\n1,Ada\n")
    assert "UNIQUE" in t.refuse("id,name\n1,Bo\n", *UPSERT).upper()
    t.store.sql("create unique index by_id on t (id)")
    t.load("id,name\n1,Bo\n", *UPSERT)
    assert t.rows() == [(1, "Bo")]


@pytest.mark.parametrize(
    ("store", "mode"),
    [*itertools.product(["sqlite", "postgres"], ["upsert", "append"]), ("delta", "upsert")],
    indirect=["store"],
)
def test_a_key_that_comes_twice_follows_on_duplicate(t, mode):
    options = "--mode", mode, "--on", "id", "--batch-rows", 1
    message = t.refuse("id,v\n71,a\n71,b\n", *options)
    assert "71" in message and "--on-duplicate" in message
    t.load("id,v\n1,a\n1,b\n", *options, "--on-duplicate", "skip")
    t.load("id,v\n2,a\n2,b\n", *options, "--on-duplicate", "last")
    t.load("id,v\n3,\n3,\n", *options, "--on-duplicate", "skip-same")
    assert "74" in t.refuse("id,v\n74,a\n74,\n", *options, "--on-duplicate", "skip-same")
    assert t.rows() == [(1, "a"), (2, "b"), (3, None)]


def test_an_append_treats_a_stored_key_as_a_duplicate(t):
    t.load("id,v\n71,a\n72,a\n", "--on", "id")
    message = t.refuse("id,v\n71,b\n", "--on", "id")
    assert "71" in message and "--on-duplicate" in message
    assert "71" in t.refuse("id,v\n71,b\n", "--on", "id", "--on-duplicate", "skip-same")
    t.load("id,v\n71,a\n73,c\n", "--on", "id", "--on-duplicate", "skip-same")
    assert t.load("id,v\n71,b\n74,d\n", "--on", "id", "--on-duplicate", "skip")["tables"][0]["duplicates"] == 1
    t.load("id,v\n72,b\n", "--on", "id", "--on-duplicate", "last")
    assert t.rows() == [(71, "a"), (72, "b"), (73, "c"), (74, "d")]


@also_delta
def test_schema_changes_limits_what_an_import_may_do(t):
    t.load("id,qty\n1,2\n")
    assert "note" in t.refuse("id,note\n2,x\n", "--schema-changes", "none")
    assert "2.5" in t.refuse("id,qty\n2,2.5\n", "--schema-changes", "add")
    t.load("id,note\n2,x\n", "--schema-changes", "add")
    assert t.rows() == [(1, 2, None), (2, None, "x")]


@also_delta
def test_a_declared_column_never_widens_and_none_widens_to_text(t):
    t.load("id,qty\n1,2\n", "--type", "qty=int64")
    assert "2.5" in t.refuse("id,qty\n2,2.5\n")
    assert "two" in t.refuse("id,qty\ntwo,2\n")
    assert t.rows() == [(1, 2)]


def test_widening_keeps_rows_indexes_and_views(t):
    t.load("id,qty,day\n1,2,2024-03-01\n", "--on", "id")
    t.store.sql("create index by_qty on t (qty)")
    if t.store.kind == "postgres":  # which cannot retype a column that a view uses
        t.store.sql("create view amounts as select id, qty from t")
        assert "--schema-changes add" in t.refuse("id,qty\n2,2.5\n")
        t.store.sql("drop view amounts; create view ids as select id from t")
    else:
        t.store.sql("create view amounts as select id, qty from t")
        t.store.sql("create view ids as select id from amounts")
    report = t.load("id,qty,day\n2,2.5,2024-03-02 10:30:00\n")
    assert [column["type"] for column in report["tables"][0]["columns"]] == ["int64", "float64", "timestamp"]
    assert "qty" in " ".join(report["notices"]) and "by_qty" in t.indexes()
    assert t.store.sql("select id, qty from ids join t using (id) order by id") == [(1, 2), (2, 2.5)]
    assert [str(day).replace("T", " ") for *_, day in t.rows()] == ["2024-03-01 00:00:00", "2024-03-02 10:30:00"]
    t.refuse("id\n1\n")


@also_delta
def test_a_stored_number_above_2_to_the_53_widens_to_decimal(t):
    t.load("id,n\n1,9007199254740993\n")
    assert t.load("id,n\n2,0.25\n")["tables"][0]["columns"][1]["type"].startswith("decimal")
    assert [Decimal(n) for _, n in t.rows()] == [9007199254740993, Decimal("0.25")]


def test_order_by_makes_one_index(t):
    for _ in range(2):
        t.load("id,city\n1,Oslo\n", "--order-by", "city", "--order-by", "id")
    assert t.indexes().replace('"', "").count("(city, id)") == 1
    assert "town" in t.refuse("id,city\n1,Oslo\n", "--order-by", "town", "--table", "other")


@also_delta
def test_an_upsert_in_several_transactions_sees_its_earlier_ones(t):
    t.load("id,v\n1,a\n2,a\n1,b\n3,a\n", *UPSERT, "--on-duplicate", "last", "--transaction-rows", 2)
    assert t.rows() == [(1, "b"), (2, "a"), (3, "a")]


def test_transaction_rows_resumes_the_same_input_after_the_last_commit(t):
    t.store.sql("create table t (id bigint primary key)")
    t.store.sql("insert into t values (5)")
    text, options = "id\n1\n2\n3\n4\n5\n6\n7\n", ("--transaction-rows", 2, "--key", "march")
    t.refuse(text, *options)
    assert t.rows() == [(1,), (2,), (3,), (4,), (5,)]
    t.store.sql("delete from t where id = 5")
    t.refuse("id\n7\n6\n5\n4\n3\n2\n1\n", *options)
    report = t.load(text, *options)
    assert "not atomic" in " ".join(report["notices"])
    assert t.load(text, *options)["status"] == "already_committed"
    assert t.rows() == [(n,) for n in range(1, 8)]


@also_delta
def test_an_overwrite_in_several_transactions_empties_the_table_once(t):
    t.load("id\n9\n")
    t.load("id\n1\n2\n3\n", "--mode", "overwrite", "--transaction-rows", 1)
    assert t.rows() == [(1,), (2,), (3,)]


def test_once_takes_only_new_content_from_a_growing_folder(weirgate, store):
    command = "import", "drop", "--store", store.url, "--once", "--table"
    weirgate.write("drop/a.csv", "id\n1\n")
    weirgate.ok(*command, "t")
    assert weirgate.ok(*command, "t")["status"] == "skipped"
    weirgate.write("drop/copy_of_a.csv", "id\n1\n")
    weirgate.write("drop/b.csv", "id\n2\n")
    assert weirgate.ok(*command, "t")["tables"][0]["rows"] == 1
    assert store.sql("select id from t order by 1") == [(1,), (2,)]
    store.sql("drop table t")
    weirgate.ok(*command, "t")
    assert store.sql("select distinct id from t order by 1") == [(1,), (2,)]


@pytest.mark.parametrize("option", ["--key=march", "--once"])
@also_delta
def test_racing_imports_of_one_input_load_it_once(t, option):
    command = t.command("id\n1\n2\n", [option])
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda _: t.weirgate.ok(*command), range(4)))
    assert [report["status"] for report in reports].count("committed") == 1
    assert t.rows() == [(1,), (2,)]


def test_transforms_rename_filter_compute_and_choose(t):
    report = t.load(
        "Nr,Name,qty,price\n1,ada,2,1.5\n2,bo,0,3.0\n3,cy,,1.0\n4,di,4,0.25\n",
        *("--map", "id=Nr", "--map", "who=1", "--where", "qty > 0"),
        *("--set", "total=qty * price", "--set", "who=upper(who)", "--select", "id,total,who"),
    )
    assert t.rows() == [(1, 3.0, "ADA"), (4, 1.0, "DI")]
    assert (report["tables"][0]["rows"], report["tables"][0]["filtered"]) == (2, 2)


@pytest.mark.parametrize(
    "option, named",
    [
        ("--where=qyt > 0", "qyt"),
        ("--where=qty + 1", "--where"),
        ("--set=x=no_such(qty)", "no_such"),
        ("--set=x=sum(qty)", "sum"),
        ("--map=x=nope", "nope"),
        ("--map=x=7", "7"),
        ("--select=nope", "nope"),
    ],
)
def test_a_wrong_transform_fails_at_planning(weirgate, option, named):
    done = weirgate.run("plan", weirgate.write("t.csv", "id,qty\n1,2\n"), option)
    assert done.returncode == 1 and named in done.stderr.decode()


def test_a_transform_that_does_not_parse_is_wrong_usage(weirgate):
    assert "--where" in weirgate.error("plan", weirgate.write("t.csv", "id,qty\n1,2\n"), "--where=qty >", status=2)


@pytest.mark.parametrize("expression", ["n * 4611686018427387904", "n + 9223372036854775806", "10 / (n - 2)"])
def test_overflow_and_division_by_zero_are_bad_rows(weirgate, sqlite, expression):
    t = Table(weirgate, sqlite)
    assert "t.csv:3" in t.refuse("n\n1\n2\n", "--set", f"x={expression}")
    assert t.load("n\n1\n2\n", "--set", f"x={expression}", "--on-error", "skip")["tables"][0]["rejected"] == 1
    assert [n for n, _ in t.rows()] == [1]


def test_a_filter_guards_an_expression(weirgate, sqlite):
    t = Table(weirgate, sqlite)
    t.load("n\n0\n2\n", "--where", "n <> 0", "--set", "x=10 / n")
    assert t.rows() == [(2, 5)]


def test_the_history_says_who_loaded_what_from_where_and_when(t):
    first = t.load("id\n1\n", "--meta", "ticket=OPS-7", "--key", "march")["job"]
    second = t.load("id\n2\n3\n")["job"]
    jobs = t.weirgate.ok("jobs", "list", "--store", t.store.url)["jobs"]
    assert [(job["job"], job["tables"][0]["rows"]) for job in jobs] == [(second, 2), (first, 1)]
    shown = t.weirgate.ok("jobs", "show", first, "--store", t.store.url)
    assert (shown["key"], shown["meta"], shown["sources"][0]["address"]) == ("march", {"ticket": "OPS-7"}, "t.csv")
    assert shown["user"] and shown["committed_at"]
    assert shown["sources"][0]["content"] != jobs[0]["sources"][0]["content"]
    assert "no-such-job" in t.weirgate.error("jobs", "show", "no-such-job", "--store", t.store.url)


def test_the_comment_tells_of_the_last_load_and_keeps_what_someone_else_wrote(weirgate, postgres):
    t = Table(weirgate, postgres)
    t.load("id\n1\n")
    job = t.load("id\n2\n", "--meta", "note=it's a \\ test")["job"]
    [(comment,)] = postgres.sql("select obj_description('t'::regclass)")
    assert job in comment and "t.csv" in comment and "note=it's a \\ test" in comment
    for own in [f"{comment}\nAsk Ada first.", "Ask Ada first."]:
        postgres.sql(f"comment on table t is $${own}$$")
        t.load("id\n3\n")
        assert "Ask Ada first." in postgres.sql("select obj_description('t'::regclass)")[0][0]


def test_owner_is_set_and_a_missing_schema_is_created(weirgate, postgres, role):
    t = Table(weirgate, postgres)
    assert "nobody_at_all" in t.refuse("id\n1\n", "--table", "shop.t", "--owner", "nobody_at_all")
    assert postgres.tables() == []
    t.load("id\n1\n", "--table", "shop.t", "--owner", role)
    assert postgres.sql("select schemaname, tableowner from pg_tables where tablename = 't'") == [("shop", role)]
    assert postgres.sql("select has_schema_privilege(%s, 'shop', 'usage')", role) == [(True,)]


def test_a_ledger_of_a_newer_version_is_refused(t):
    t.load("id\n1\n")
    t.store.sql(f"update {'_weirgate.' * (t.store.kind == 'postgres')}_weirgate_format set version = 999")
    assert "999" in t.refuse("id\n2\n")
    assert t.rows() == [(1,)]


def test_a_string_that_is_declared_for_a_stored_number_is_noticed(weirgate):
    weirgate.ok("import", weirgate.write("t.csv", "code\n1\n"))
    assert "leading zero" in weirgate.error("import", weirgate.write("t.csv", "code\n007\n"), "--type", "code=string")
    report = weirgate.ok("import", weirgate.write("t.csv", "code\n7\n"), "--type", "code=string")
    assert "declared string" in str(report["notices"])


def test_an_upsert_says_what_to_do_about_stored_rows_that_repeat_its_key(weirgate, store):
    weirgate.ok("import", weirgate.write("t.csv", "id\n1\n1\n"), "--store", store.url)
    flags = "--store", store.url, "--mode", "upsert", "--on", "id"
    assert "repeat it" in weirgate.error("import", weirgate.write("t.csv", "id\n1\n"), *flags)
