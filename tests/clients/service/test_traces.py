"""Traces by OTLP, as a collector on loopback receives them."""

import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from support.callers import CSV, secret
from support.pushing import NamedStream
from support.serving import PATIENCE, wait_for
from support.teams import ROW, http, tokens

pytest_plugins = ["support.serving"]

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def attributes(holder):
    return {found.key: getattr(found.value, found.value.WhichOneof("value")) for found in holder.attributes}


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.received = []

    def Export(self, request, context):
        self.received += request.resource_spans
        return trace_service_pb2.ExportTraceServiceResponse()

    def spans(self):
        return [span for resource in self.received for scope in resource.scope_spans for span in scope.spans]

    def imports(self):
        """By their key."""
        return {attributes(span).get("weirgate.key"): span for span in self.spans() if span.name == "import"}


@pytest.fixture
def collector():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield collector
    server.stop(None).wait()


@pytest.fixture
def traced(serve, sqlite, collector):
    return serve(sqlite, tokens=tokens("shop"), otlp_endpoint=collector.url, env={"OTEL_BSP_SCHEDULE_DELAY": "50"})


def stop(server):
    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0


def test_an_import_is_a_span_with_a_child_for_each_phase(traced, collector):
    job = traced.caller(secret("shop")).upload({"orders.csv": CSV}, table="orders", key="batch-17")

    span = wait_for(collector.imports)["batch-17"]
    assert attributes(span) == {
        "weirgate.job": job.id,
        "weirgate.store": "default",
        "weirgate.table": "orders",
        "weirgate.caller": "shop",
        "weirgate.key": "batch-17",
        "weirgate.status": "committed",
        "weirgate.rows": 1,
    }
    assert attributes(collector.received[0].resource)["service.name"] == "weirgate"
    phases = [child for child in collector.spans() if child.parent_span_id == span.span_id]
    assert {"loading", "committing"} <= {phase.name for phase in phases} and phases[-1].name == "committing"
    times = [time for phase in phases for time in (phase.start_time_unix_nano, phase.end_time_unix_nano)]
    times = [span.start_time_unix_nano, *times, span.end_time_unix_nano]
    assert times == sorted(times) and {phase.trace_id for phase in phases} == {span.trace_id}


def test_a_push_joins_the_trace_of_its_caller_unless_that_is_not_sampled(traced, collector):
    sampled, unsampled = ({"traceparent": f"00-{TRACE}-{PARENT}-{flags}"} for flags in ("01", "00"))
    http(traced, "shop").push("orders", ROW, "alone", headers=sampled).ok()
    http(traced, "shop").push("orders", ROW, "grouped", headers=sampled).ok()
    http(traced, "shop").push("orders", ROW, "unsampled", headers=unsampled).ok()
    traced.caller(secret("shop"), **sampled).push({"table": "orders", "key": "flight"})
    http(traced, "shop").push("orders", ROW, "own", headers={"traceparent": "nonsense"}).ok()

    wait_for(lambda: "own" in collector.imports())
    parents = {key: (span.trace_id.hex(), span.parent_span_id.hex()) for key, span in collector.imports().items()}
    assert parents.pop("own")[1] == ""
    assert parents == dict.fromkeys(["alone", "grouped", "flight"], (TRACE, PARENT))


def test_every_commit_of_a_named_stream_is_a_span(traced, collector):
    stream = NamedStream(traced.caller(secret("shop")), "gateway")
    stream.send(1, ROW)
    stream.send(2, [{"id": 2, "item": "x" * 2**19}] * 2)
    stream.close()
    stop(traced)
    assert [rows for span in collector.spans() if (rows := attributes(span).get("weirgate.rows"))] == [1, 2]


def test_a_failure_is_marked_and_no_value_leaves_the_server(traced, collector):
    http(traced, "shop").push("orders", ROW).ok()
    http(traced, "shop").push("orders", [{"id": "confidential"}], "bad").problem(422)

    span = wait_for(lambda: collector.imports().get("bad"))
    assert span.status.code == Status.STATUS_CODE_ERROR and attributes(span)["error.type"]
    assert not any(text in str(collector.received) for text in ("confidential", "nail", secret("shop")))


def test_the_last_spans_are_sent_before_the_server_ends(serve, sqlite, collector):
    server = serve(sqlite, "--otlp-endpoint", collector.url, env={"OTEL_BSP_SCHEDULE_DELAY": "3600000"})
    http(server).push("orders", ROW, "last").ok()
    stop(server)
    assert list(collector.imports()) == ["last"]


def test_nothing_is_sent_unless_the_server_is_told_to(serve, sqlite, collector):
    server = serve(sqlite, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"})
    http(server).push("orders", ROW).ok()
    stop(server)
    assert collector.received == []


@pytest.mark.parametrize("listens", [False, True], ids=["down", "silent"])
def test_a_collector_that_does_not_answer_holds_up_neither_pushes_nor_the_end(serve, sqlite, listens):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        server = serve(sqlite, otlp_endpoint=url, env={"OTEL_BSP_SCHEDULE_DELAY": "1"})
        for _ in range(10):
            http(server).push("orders", ROW).ok()
        stop(server)
    assert len(sqlite.rows("orders")) == 10


def test_an_address_with_no_scheme_is_refused(weirgate, sqlite, collector):
    flags = "--store", sqlite.url, "--otlp-endpoint", collector.url.removeprefix("http://")
    assert "http://HOST:4317" in weirgate.error("serve", *flags, "--check", status=2)
