"""What each version in tests/fixtures stored is still understood, and what a newer one stored is refused."""

import json
import shutil

import pytest
from conftest import ROOT, Sqlite
from support.consuming import EXACT, events, read, rows
from support.graphs import SqlGraph
from support.serving import ORDER_ROWS, orders, status
from support.stores import on
from support.versions import DUMPS, IMPORT, TOPIC_ID, filled, pinned_source, restore, run_script, topic_id

pytest_plugins = ["support.stores", "support.serving", "support.consuming", "support.graphs"]

MIGRATE = "migrate", "--migrations", "migrations"
MORE = "id,item,qty,ref\n3,nut,7,\n"
NEWER = "format version 99, and this weirgate reads up to 1; upgrade weirgate"
SQL = "sqlite", "postgres", "duck", "mariadb", "odbc_sqlite", "odbc_postgres", "adbc_postgres"
every_store = on(*SQL, "delta", "clickhouse")


def count(store, table="orders"):
    return len(read(store, table))


@pytest.fixture(params=sorted((ROOT / "tests/fixtures").glob("v*")), ids=lambda path: path.name)
def old(request, tmp_path):
    """One version's fixtures. Their inputs are in the test's folder."""
    shutil.copytree(request.param / "migrations", tmp_path / "migrations")
    for name in ("orders.csv", "people.ttl"):
        shutil.copy(request.param / name, tmp_path)
    return request.param


@pytest.fixture
def stored(old, target):
    restore(old, target)
    return target


@every_store
def test_a_stored_import_is_listed_and_not_repeated(cli, stored):
    at = "--store", stored.url
    again = cli.ok(*IMPORT, *at)
    assert (again["status"], again["tables"][0]["rows"]) == ("already_committed", 2)
    assert "for other content" in cli.refuse(stored, MORE, "--key", "march")
    assert cli.ok("import", "orders.csv", "--once", *at)["status"] == "skipped"
    assert count(stored) == 2

    (listed,) = (job for job in cli.ok("jobs", "list", "--limit", 100_000, *at)["jobs"] if job["job"] == again["job"])
    assert (listed["key"], listed["user"], listed["meta"]) == ("march", "ada", {"ticket": "42"})
    assert listed["sources"][0]["address"] == "orders.csv"
    assert cli.ok("jobs", "show", again["job"], *at) == listed


@every_store
def test_a_stored_table_keeps_its_types_and_takes_more_rows(cli, stored):
    (table,) = cli.load(stored, MORE, "--key", "may")["tables"]
    assert [column["type"] for column in table["columns"]] == ["int64", "string", "int64", "uuid"]
    assert count(stored) == 3


@on("sqlite", "postgres", "duck")
def test_a_stored_table_is_still_ours_to_widen(cli, stored):
    (table,) = cli.load(stored, MORE.replace("7", "0.5"))["tables"]
    assert [(change["action"], change["column"]) for change in table["changes"]] == [("widen_column", "qty")]


@every_store
def test_applied_migrations_are_known_by_their_checksums(cli, stored):
    files = cli.ok(*MIGRATE, "--status", "--store", stored.url)["migrations"]
    assert [file["number"] for file in files if file["applied_at"]] == [1, 2]


def test_migration_files_apply(cli, old, store):
    last = max((cli.folder / "migrations").iterdir())
    drop = last.read_text()
    last.unlink()
    cli.ok(*MIGRATE, "--store", store.url)
    stock, moves = (cli.ok("tables", name, "--store", store.url)["tables"][0] for name in ("stock", "moves"))
    columns = [(column["name"], column["type"]) for column in stock["columns"]]
    assert columns == [("sku", "string"), ("qty", "float64"), ("bin", "string")]
    assert (stock["keys"], moves["keys"]) == ([["sku"]], [["id"]])

    last.write_text(drop)
    cli.ok(*MIGRATE, "--store", store.url)
    assert store.tables() == ["stock"]


@on(*EXACT)
def test_a_consumer_goes_on_from_stored_offsets(cli, old, target, topic, consume):
    restore(old, target, {"{topic}": topic.name, str(TOPIC_ID): topic_id(cli, topic)})
    topic.send(*events(100, 102), *events(2, 4))
    consume(topic, target)
    assert read(target) == rows(0, 4)


def assert_graph_is_known(cli, graph):
    before, people = graph.read(), ("rdf", "people.ttl")
    again = graph.load(people, "--key", "april")
    assert again["status"] == "already_committed"
    assert cli.ok("jobs", "show", again["job"], "--store", graph.url)["key"] == "april"
    # Under a new key, it meets the stored nodes and edges.
    assert graph.load(people, "--key", "may")["status"] == "committed"
    assert graph.read() == before and (len(before[0]), len(before[1])) == (2, 1)


def test_a_graph_in_sql_is_known(cli, old, sqlite):
    restore(old, sqlite)
    assert_graph_is_known(cli, SqlGraph(cli, sqlite, "graph"))


@pytest.fixture
def stored_graph(old, neo):
    """Tests share one database, so the job's id is this test's own too."""
    neo.job = f"{(job := json.loads((old / 'neo4j.json').read_text())['job'])[:-12]}{neo.name[-12:]}"
    dump = json.loads(filled(old / "neo4j.json", {"{graph}": neo.name, job: neo.job}))
    for labels, properties in dump["nodes"]:
        neo.cypher(f"CREATE (n:{':'.join(labels)}) SET n = $properties", properties=properties)
    for source, kind, target, properties in dump["edges"]:
        ends = f"(a:{neo.mark} {{_weirgate_id: $source}}), (b:{neo.mark} {{_weirgate_id: $target}})"
        create = f"MATCH {ends} CREATE (a)-[e:{kind}]->(b) SET e = $properties"
        neo.cypher(create, source=source, target=target, properties=properties)
    yield neo
    neo.cypher("MATCH (r:_WeirgateReceipt {id: $job}) DELETE r", job=neo.job)


def test_a_graph_in_neo4j_is_known(cli, stored_graph):
    assert_graph_is_known(cli, stored_graph)


@pytest.fixture(params=["sqlite", "postgres"])
def ledger(request, old, tmp_path):
    ledger = Sqlite(tmp_path / "ledger.db") if request.param == "sqlite" else request.getfixturevalue("postgres")
    run_script(ledger, filled(old / "ledger.sql", {"{folder}": tmp_path}))
    # Whatever the date, the open job has not expired, and the running one's lease has.
    ledger.sql(f"update _weirgate_jobs set due = case state when 'open' then {2**62} when 'running' then 0 end")
    shutil.copytree(old / "staging", tmp_path / "staging")
    pinned_source(old, tmp_path)
    return ledger


def test_a_ledgers_jobs_are_shown_taken_over_and_committed(cli, serve, sqlite, ledger, tmp_path):
    server = serve(sqlite, ledger=ledger.url, staging="staging", allow_sources=[tmp_path], keep_jobs="36500d")
    jobs = cli.ok("jobs", "list", "--server", f"grpc://{server.address}")["jobs"]
    started, shared, failed, uploaded = jobs
    assert (uploaded["kind"], uploaded["status"], uploaded["tables"][0]["rows"]) == ("upload", "committed", 2)
    assert failed["status"] == "failed" and '"many"' in failed["error"]

    taken = server.ended(started["job"])
    assert (status(taken), taken.attempts, count(sqlite, "started")) == ("COMMITTED", 2, 2)

    (part,) = (tmp_path / "staging" / shared["job"]).iterdir()
    assert (shared["status"], server.commit(shared["job"], part.stem)["status"]) == ("open", "committed")
    assert orders(sqlite) == ORDER_ROWS


def test_a_newer_ledger_is_refused_and_its_parts_are_left_alone(cli, sqlite, ledger):
    ledger.sql("insert into _weirgate_jobs_format values (99)")
    ports = "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"
    error = cli.error("serve", *ports, "--store", sqlite.url, "--ledger", ledger.url, "--staging", "staging")
    assert "ledger" in error and NEWER in error
    assert list((cli.folder / "staging").rglob("*.arrows"))


def test_a_newer_migration_file_is_refused_before_any_is_applied(cli, old, sqlite):
    cli.write("migrations/0099_new.toml", 'version = 99\nchanges = "of another shape"\n')
    assert f"0099_new.toml has {NEWER}" in cli.error(*MIGRATE, "--store", sqlite.url)
    assert sqlite.tables() == []


def mark_newer(store, table="orders"):
    if store.kind == "delta":
        store.table(table).alter.set_table_properties({"weirgate.format": "99"}, raise_if_not_exists=False)
    elif store.kind == "clickhouse":
        store.sql("alter table {db}._weirgate_receipts modify comment 'weirgate.format=99'")
    else:
        schema = "_weirgate." * (DUMPS.get(store.kind, store.kind) == "postgres")
        store.sql(f"update {schema}_weirgate_format set version = 99")


@every_store
def test_a_newer_store_is_refused_with_or_without_a_key(cli, stored):
    mark_newer(stored)
    assert NEWER in cli.error(*IMPORT, "--store", stored.url)
    assert NEWER in cli.refuse(stored, MORE)
    assert NEWER in cli.error("export", "--table", "orders", "--store", stored.url, "--to", "out.csv")
    assert count(stored) == 2


@on(*EXACT)
def test_a_consumer_stops_at_newer_offsets(stored, topic, consume):
    mark_newer(stored, "events")
    topic.send(*events(0, 4))
    assert NEWER in consume.error(topic, stored)
    assert read(stored) == rows(0, 2)


def test_a_newer_receipt_in_delta_is_refused(cli, old, delta):
    restore(old, delta, {'"weirgate":{"version":': '"weirgate":{"version":99,"was":'})
    assert f"a receipt has {NEWER}" in cli.error(*IMPORT, "--store", delta.url)
    assert f"a receipt has {NEWER}" in cli.error("jobs", "list", "--store", delta.url)


def test_a_newer_receipt_in_clickhouse_is_refused(cli, old, clickhouse):
    restore(old, clickhouse)
    # With no job's id, since other tests list the jobs of every database.
    newer = """replace ('' as job, turn + 1 as turn, '{"version":99}' as entry)"""
    clickhouse.sql(
        f"insert into {{db}}._weirgate_receipts select * {newer} from {{db}}._weirgate_receipts where scope = ''"
    )
    assert f"a receipt has {NEWER}" in cli.error(*IMPORT, "--store", clickhouse.url)


def test_a_newer_graph_in_neo4j_is_refused(stored_graph):
    stored_graph.cypher("MATCH (l:_WeirgateLock {id: $id}) SET l.format = 99", id=f"`{stored_graph.mark}`")
    assert NEWER in stored_graph.refuse(stored_graph.rdf("ex:cy a ex:Person ."))
    assert len(stored_graph.nodes()) == 2


def test_a_newer_receipt_in_neo4j_is_refused(cli, stored_graph):
    stored_graph.cypher("MATCH (r:_WeirgateReceipt {id: $job}) SET r.format = 99", job=stored_graph.job)
    assert NEWER in stored_graph.refuse(("rdf", "people.ttl"), "--key", "april")
    assert NEWER in cli.error("jobs", "show", stored_graph.job, "--store", stored_graph.url)


@every_store
def test_once_knows_a_file_that_an_earlier_version_loaded(cli, old, target):
    restore(old, target)
    before, text = count(target), (old / "orders.csv").read_text()
    again = "import", "orders.csv", "--store", target.url, "--once"

    cli.write("orders.csv", text.replace("1,", "8,", 1))
    assert "--on-changed" in cli.error(*again)
    cli.write("orders.csv", text + MORE.partition("\n")[2])
    assert [cli.ok(*again)["status"] for _ in range(2)] == ["committed", "skipped"]
    assert count(target) == before + 1


@on("sqlite", "delta", "clickhouse")
def test_once_knows_such_a_file_after_another_table_took_it_grown(cli, old, target):
    restore(old, target)
    before = count(target)
    cli.write("orders.csv", (old / "orders.csv").read_text() + MORE.partition("\n")[2])
    cli.ok("import", "orders.csv", "--store", target.url, "--table", "other")

    cli.ok("import", "orders.csv", "--store", target.url, "--once")

    assert count(target) == before + 1
