"""Pushes over HTTP: formats, encodings, options, keys and errors."""

import gzip
import json
import subprocess
import zlib

import pyarrow as pa
import pytest
from conftest import environment, service
from pyarrow import parquet
from support.pushing import Http, json_lines
from support.serving import ORDERS, orders

pytest_plugins = ["support.serving"]

RECORDS = [{"id": 1, "item": "nail"}, {"id": 2, "item": "écrou"}, {"id": 3, "item": None}]
ROWS = [(1, "nail"), (2, "écrou"), (3, None)]
CSV = "id,item\n1,nail\n2,écrou\n3,\n"
LINES = json_lines(RECORDS)


def written(open_writer):
    sink = pa.BufferOutputStream()
    with open_writer(sink, ORDERS.schema) as writer:
        writer.write_table(pa.Table.from_pylist(RECORDS))
    return sink.getvalue().to_pybytes()


BODIES = {
    "application/json": json.dumps(RECORDS, indent=2).encode(),
    "application/cloudevents-batch+json": json.dumps(RECORDS).encode(),
    "application/x-ndjson": LINES,
    "application/jsonl": LINES.rstrip(),
    "Text/CSV; charset=UTF-8": CSV.encode(),
    "text/csv; charset=iso-8859-1": CSV.encode("latin-1"),
    "text/tab-separated-values": CSV.replace(",", "\t").encode(),
    "application/vnd.apache.arrow.stream": written(pa.ipc.new_stream),
    "application/vnd.apache.arrow.file": written(pa.ipc.new_file),
    "application/vnd.apache.parquet": written(parquet.ParquetWriter),
}
ENCODINGS = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.fixture
def http(serve, sqlite):
    return Http(serve(sqlite).address)


def test_every_content_type_is_read_in_every_encoding(server, store):
    http = Http(server.address)
    for content_type, body in BODIES.items():
        for encoding, encode in ENCODINGS.items():
            pushed = http.push(
                "orders", encode(body), content_type=content_type, headers={"Content-Encoding": encoding}
            )

            assert (pushed.ok()["status"], orders(store)) == ("committed", ROWS), (content_type, encoding)
            store.sql("delete from orders")


def test_every_content_type_can_make_its_table(http, sqlite):
    for number, (content_type, body) in enumerate(BODIES.items()):
        (table,) = http.push(f"orders_{number}", body, content_type=content_type).ok()["tables"]

        columns = [(column["name"], column["type"]) for column in table["columns"]]
        assert (table["rows"], columns) == (3, [("id", "int64"), ("item", "string")]), content_type
        assert sqlite.rows(f"orders_{number}") == ROWS


def test_one_json_object_is_one_row_even_with_a_list_in_it(http, sqlite):
    order = RECORDS[0] | {"lines": [{"sku": "tea"}, {"sku": "milk"}]}

    http.push("orders", json.dumps(order, indent=2), content_type="application/json").ok()
    http.push("lines", json.dumps(order), content_type="application/json", records="lines").ok()

    assert (orders(sqlite), sqlite.rows("lines")) == (ROWS[:1], [("milk",), ("tea",)])


def test_a_compressed_body_that_does_not_say_so_is_told_the_header(http):
    assert "Content-Encoding" in http.push("orders", gzip.compress(LINES)).problem(400)["detail"]


def test_a_compressed_body_may_have_several_members(http, sqlite):
    for encoding in ("gzip", "zstd"):
        members = b"".join(ENCODINGS[encoding](json_lines([record])) for record in RECORDS)
        http.push(encoding, members, headers={"Content-Encoding": encoding}).ok()
        assert sqlite.rows(encoding) == ROWS


@pytest.mark.parametrize(
    "flags",
    [
        ["-H", "Content-Type: application/x-ndjson", "--data-binary", "@orders.jsonl"],
        ["-H", "Content-Type: application/json", "--data", json.dumps(RECORDS)],
        ["-H", "Content-Type: text/csv", "-H", "Content-Encoding: gzip", "--data-binary", "@orders.csv.gz"],
        # Standard input goes in chunks, after `Expect: 100-continue`.
        ["-H", "Content-Type: text/csv", "-X", "POST", "--upload-file", "-"],
        ["-H", "Content-Type: text/csv", "--http2-prior-knowledge", "--data-binary", "@-"],
        ["-H", "Content-Type: text/csv", "--http2", "--data-binary", "@-"],
        ["-H", "Content-Type: text/csv", "--http1.0", "--data-binary", "@-"],
    ],
    ids=["lines", "json", "gzip", "pipe", "http2", "upgrade", "http1.0"],
)
def test_curl_pushes_once_for_a_key(http, sqlite, tmp_path, flags):
    (tmp_path / "orders.jsonl").write_bytes(LINES)
    (tmp_path / "orders.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    curl = [service("CURL"), "--disable", "--silent", "--show-error", "--fail-with-body", "--noproxy", "*"]
    command = [*curl, f"http://{http.address}/v1/tables/orders", "-H", "Idempotency-Key: batch-17", *flags]

    for status in ("committed", "already_committed"):
        options = {"cwd": tmp_path, "env": environment(), "timeout": 120}
        done = subprocess.run(command, input=CSV.encode(), capture_output=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        assert (json.loads(done.stdout)["status"], orders(sqlite)) == (status, ROWS)


def test_an_unknown_type_or_encoding_gets_415_and_the_known_ones(http, sqlite):
    # The last is what curl sends if it is told no type.
    for content_type in (None, "text/plain", "no type", "application/x-www-form-urlencoded"):
        assert "text/csv" in http.push("orders", CSV, content_type=content_type).problem(415)["detail"]
    for encoding in ("br", "gzip, gzip"):
        assert "zstd" in http.push("orders", LINES, headers={"Content-Encoding": encoding}).problem(415)["detail"]
    assert sqlite.tables() == []


def test_a_body_that_is_not_what_its_headers_say_is_refused(http, sqlite):
    http.push("orders", RECORDS).ok()
    for encoding in ("gzip", "deflate", "zstd"):
        assert http.push("orders", LINES, headers={"Content-Encoding": encoding}).problem(400)["kind"] == "MALFORMED"
    for content_type in ("application/json", "application/vnd.apache.arrow.stream", "application/vnd.apache.parquet"):
        refusal = http.push("orders", CSV, content_type=content_type)
        assert refusal.status in (400, 422) and not refusal.json["retryable"], refusal
    assert orders(sqlite) == ROWS


def test_an_empty_body_adds_no_row_and_empties_no_table(http, sqlite):
    http.push("orders", RECORDS).ok()
    assert "no bytes" in http.push("orders", "").problem(400)["detail"]
    for content_type, body in {"application/json": "[]", "text/csv": "id,item\n"}.items():
        assert http.push("orders", body, content_type=content_type).ok()["tables"][0]["rows"] == 0
        assert "allow_empty" in http.push("orders", body, content_type=content_type, mode="overwrite").json["detail"]
    assert orders(sqlite) == ROWS


def test_options_are_query_parameters(serve, sqlite, postgres):
    http = Http(serve(sqlite, stores={"other": postgres.url}).address)
    options = {"store": "other", "format": "csv", "delimiter": ";", "mode": "upsert", "on": "id"}

    http.push("orders", "id;item\n1;7\n2;8\n", content_type=None, type="item=string", **options).ok()
    http.push("orders", "id;item\n2;9\n", **options).ok()

    assert (orders(postgres), sqlite.tables()) == ([(1, "7"), (2, "9")], [])


def test_a_parameter_may_be_repeated_bare_spelt_as_its_flag_or_json(http, sqlite):
    def post(query, body):
        return http.request("POST", f"/v1/tables/orders?{query}", body, {"Content-Type": "text/csv"}).ok()

    post("mode=upsert&on=id&on=item", "id,item\n1,nail\n1,bolt\n")
    assert http.get("/v1/tables/orders").ok()["keys"] == [["id", "item"]]
    post("mode=overwrite&allow-empty", "id,item\n")
    assert orders(sqlite) == []

    http.push("typed", [{"id": 1}], schema={"columns": {"id": "float64"}}).ok()
    assert sqlite.sql("select typeof(id) from typed") == [("real",)]


def test_a_wrong_parameter_is_named_and_nothing_is_stored(http, sqlite):
    wrong = {
        "mdoe=append": "mdoe",
        "mode=sideways": "sideways",
        "max_errors=many": "max_errors",
        "mode=append&mode=overwrite": "mode",
        "table=other": "table",
        "source=orders.csv": "source",
        "key=%FF": "UTF-8",
    }
    for query, words in wrong.items():
        refusal = http.request("POST", f"/v1/tables/orders?{query}", LINES, {"Content-Type": "application/x-ndjson"})
        assert words in refusal.problem(400)["detail"], query
    assert "nowhere" in http.push("orders", RECORDS, store="nowhere").problem(404)["detail"]
    assert sqlite.tables() == []


def test_a_tables_name_is_decoded_from_the_path(http, sqlite):
    http.push("größe 100%+1/2", RECORDS).ok()
    assert sqlite.tables() == [http.get("/v1/tables").ok()["tables"][0]["name"]] == ["größe 100%+1/2"]


def test_a_key_is_the_same_bare_quoted_or_as_a_parameter(server, store):
    http = Http(server.address)
    first = http.push("orders", RECORDS, "17").ok()

    repeats = [
        http.push("orders", RECORDS, "17"),
        http.push("orders", RECORDS, '"17"'),
        http.request("POST", "/v1/tables/orders?key=17", LINES, {"Content-Type": "application/x-ndjson"}),
        http.push("orders", gzip.compress(LINES), "17", headers={"Content-Encoding": "gzip"}),
        http.push("orders", iter(LINES.splitlines(keepends=True)), "17"),
    ]

    for repeat in (repeat.ok() for repeat in repeats):
        assert (repeat["status"], repeat["job"], repeat["tables"][0]["rows"]) == ("already_committed", first["job"], 3)
    assert orders(store) == ROWS


def test_a_key_with_another_body_gets_422(server, store):
    http, large = Http(server.address), [{"id": 9, "item": "x" * 2**19}]
    # The first makes the table, the second shares a commit, and the third is too large for that.
    bodies = {"new": RECORDS, "small": RECORDS[:1], "large": large}
    for key, body in bodies.items():
        http.push("orders", body, key).ok()

    for key, body in bodies.items():
        assert http.push("orders", body, key).ok()["status"] == "already_committed"
        for other in (other for other in bodies.values() if other != body):
            refusal = http.push("orders", other, key).problem(422)
            assert (refusal["kind"], refusal["retryable"]) == ("KEY_CONFLICT", False)
    assert len(orders(store)) == 5


def test_a_key_that_is_unclear_is_refused(http, sqlite):
    for key in ('"open', '""', "", "k" * 513):
        assert "key" in http.push("orders", RECORDS, key).problem(400)["detail"].lower(), key
    two = {"Content-Type": "application/x-ndjson", "Idempotency-Key": "a"}
    assert "two different keys" in http.request("POST", "/v1/tables/orders?key=b", LINES, two).problem(400)["detail"]
    assert sqlite.tables() == []


def test_a_bad_row_is_a_problem_with_its_fields_and_leaves_its_key_unused(server, store):
    http = Http(server.address)
    store.sql("create table orders (id bigint, item text)")

    problem = http.push("orders", "id,item\n1,nail\nx,bolt\n", "k", content_type="text/csv").problem(422)

    place = {"source": "request body", "line": 3, "table": "orders", "column": "id", "value": "x", "raw": "x,bolt"}
    assert problem.items() >= (place | {"status": 422, "kind": "BAD_ROW", "retryable": False}).items(), problem
    assert problem["reason"] in problem["detail"] and "on_error" in problem["detail"]
    assert orders(store) == []
    assert http.push("orders", RECORDS, "k").ok()["status"] == "committed"


def test_skipped_rows_are_in_the_report(http, sqlite):
    sqlite.sql("create table orders (id integer, item text)")

    report = http.push("orders", LINES + b'{"id": "x"}\n{\n', on_error="skip").ok()

    assert ([row["line"] for row in report["bad_rows"]], report["tables"][0]["rejected"]) == ([4, 5], 2)
    assert orders(sqlite) == ROWS


def test_a_table_that_exists_or_is_missing_against_the_options_has_its_own_status(http):
    assert http.push("orders", RECORDS, if_missing="error").problem(404)["kind"] == "NOT_FOUND"
    http.push("orders", RECORDS).ok()
    assert http.push("orders", RECORDS, mode="error").problem(409)["kind"] == "ALREADY_EXISTS"
    assert http.push("orders", RECORDS, mode="ignore").ok()["status"] == "skipped"
