"""The OpenAPI document, checked against the server that gives it."""

import subprocess
import sys

import schemathesis
from conftest import environment
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)
from support.callers import secret
from support.pushing import Http
from support.serving import wait_for

pytest_plugins = ["support.serving", "support.consuming"]

ROW = [{"id": 1, "item": "nail"}]


def test_the_document_is_valid_and_states_the_options_and_how_long_keys_are_kept(serve, sqlite):
    for config, kept in [({}, "7d"), ({"keep_keys": "12h"}, "12h")]:
        document = Http(serve(sqlite, **config).address).get("/v1/openapi.json").ok()

        schemathesis.openapi.from_dict(document).validate()
        push = document["paths"]["/v1/tables/{table}"]["post"]
        parameters = {parameter["name"]: parameter for parameter in push["parameters"]}
        assert all(kept in parameters[name]["description"] for name in ("Idempotency-Key", "keep_keys"))
        assert "upsert" in parameters["mode"]["schema"]["enum"] and "exec" not in parameters


def test_every_option_in_the_document_is_one_that_a_push_takes(serve, sqlite):
    http = Http(serve(sqlite).address)
    parameters = http.get("/v1/openapi.json").ok()["paths"]["/v1/tables/{table}"]["post"]["parameters"]
    samples = {"boolean": [True, False], "integer": [1]}

    for parameter in (parameter for parameter in parameters if parameter["in"] == "query"):
        name, schema = parameter["name"], parameter["schema"].get("items", parameter["schema"])
        for value in schema.get("enum") or samples.get(schema["type"], []):
            # The options are read before the store is looked for.
            refusal = http.push("orders", ROW, store="nowhere", **{name: value})
            assert refusal.status in (403, 404), (name, value, refusal.body)


def test_schemathesis_finds_no_answer_that_breaks_the_document(serve, sqlite, tmp_path):
    server = serve(sqlite, tokens={"admin": {"secret": secret("admin")}})
    http = Http(server.address, secret("admin"))
    http.push("events", ROW).ok()
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"http://{server.address}/v1/openapi.json"]
    command += ["--header", f"Authorization: Bearer {secret('admin')}", "--no-color"]
    command += ["--phases", "examples,coverage,fuzzing"]
    command += ["--generation-deterministic", "--max-examples", "15", "--request-timeout", "60"]
    # No schema can say which options go together, or which rows fit a table.
    command += ["--exclude-checks", "positive_data_acceptance", "--suppress-health-check", "all"]

    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stdout + done.stderr


def test_the_answers_that_generated_requests_seldom_reach_fit_the_document(serve, sqlite, topic):
    topic.send(b"{")
    server = serve(sqlite, consumers={"shop": {"source": topic.url, "table": "events", "batch_time": "100ms"}})
    api = schemathesis.openapi.from_url(f"http://{server.address}/v1/openapi.json")
    checks = [status_code_conformance, content_type_conformance, response_schema_conformance]

    def call(operation, status=200, **request):
        answer = api.find_operation_by_id(operation).Case(**request).call_and_validate(checks=checks, timeout=60)
        assert answer.status_code == status, answer.text
        return answer.json()

    def push(rows, status=200, **options):
        table = {"path_parameters": {"table": "orders"}, "media_type": "application/json"}
        return call("push", status, body=rows, query=options, **table)

    for _ in ("committed", "already_committed"):
        push(ROW, key="k", mode="upsert", on="id")
    push(ROW, mode="ignore")
    push(ROW, 409, mode="error")
    push([{"id": "x"}], 422, schema_changes="none")
    push([{"id": "x"}], schema_changes="none", on_error="skip")
    call("describeTable", path_parameters={"table": "orders"})
    slow = Http(server.address).start_push("slow", b"{", headers={"Content-Length": "10"})
    wait_for(lambda: call("listJobs", query={"status": "running"})["jobs"])
    jobs = [call("getJob", path_parameters={"id": job["job"]}) for job in call("listJobs")["jobs"]]
    assert {job["status"] for job in jobs} >= {"running", "committed", "failed", "skipped"}
    wait_for(lambda: any(consumer["has_stopped"] for consumer in call("listConsumers")["consumers"]))
    call("resumeConsumer", path_parameters={"name": "shop"})
    slow.close()
