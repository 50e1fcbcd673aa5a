"""Metrics, logs and traces say what happened, and users' names stay text in all of them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from harness import WIRES, Refused, Repository, eventually, models

X = {"x": np.ones((3, 4), np.float32)}
ODD_NAMES = ['quo"te\\', "new\nline", "\x1b[31mred", "{a=1} $(b) %s", "<b>é 日本"]
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture(autouse=True)
def model(repository):
    repository.publish("m", 1, models.times(1))


def series(server):
    return {(sample.name, *sorted(sample.labels.items())) for sample in server.metrics()}


def test_requests_are_counted_by_model_version_and_outcome(serve, repository):
    server = serve(repository)
    for wire in WIRES:
        server.client(wire).infer("m", X)
    with pytest.raises(Refused):
        server.client().infer("m", {"x": np.float32([1])})

    def metric(name, **labels):
        return server.metric(f"baton_{name}", model="m", version="1", **labels)

    assert metric("requests_total", outcome="ok") == 3
    assert metric("requests_total", outcome="invalid") == 1
    assert (metric("batch_size_count"), metric("batch_size_sum")) == (3, 9)
    for stage in ("queue", "compute"):
        assert metric(f"{stage}_duration_seconds_count") == 3
    assert metric("request_duration_seconds_sum") > metric("compute_duration_seconds_sum") > 0


def test_a_versions_series_go_when_it_unloads(serve, repository):
    server = serve(repository)
    server.client().infer("m", X)
    assert any(("version", "1") in labels for labels in series(server))
    repository.publish("m", 2, models.times(2))
    server.wait_for_versions("m", 2)
    eventually(lambda: not any(("version", "1") in labels for labels in series(server)))
    assert any(("version", "2") in labels for labels in series(server))


def test_unknown_names_create_no_series_and_no_log_lines(serve, repository):
    server = serve(repository, log_format="json")
    eventually(lambda: "is serving" in server.log(), "the last line of the start")

    def ask_for(name):
        for wire in WIRES:
            for model, version in ((name, ""), ("m", "label" + name.encode().hex())):
                with pytest.raises(Refused, match="404"):
                    server.client(wire).infer(model, X, version=version)

    ask_for("first")
    before = series(server), server.log()
    for name in [*ODD_NAMES, "../m", "m/1"]:
        ask_for(name)
    assert (series(server), server.log()) == before


def test_an_answer_quotes_odd_names_as_json(serve, repository, wire):
    names = ODD_NAMES[0], ODD_NAMES[1]
    repository.publish(ODD_NAMES[4], 1, models.identity(names=names), labels=ODD_NAMES[2])
    answer = (
        serve(repository)
        .client(wire)
        .infer(
            ODD_NAMES[4],
            {names[0]: np.float32([1])},
            outputs={names[1]: {"classification": 1}},
            id=ODD_NAMES[0],
        )
    )
    assert answer[names[1]].tolist() == [f"1:0:{ODD_NAMES[2]}".encode()]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_odd_names_stay_text_in_logs_and_metrics(serve, repository, log_format):
    forged = "x\nFORGED \x1b[2J"
    repository.publish('quo"te\\ {a=1}', 1, models.times(1))
    repository.publish("bad", 1, models.times(1), config=f"input {{ name: {json.dumps(forged)} }}")
    repository.publish(forged, 1, b"not a model")
    repository.write(f"m/{forged}", "")
    server = serve(repository, log_format=log_format, ready=False)
    server.wait_for_versions("m", 1)
    server.wait_for_failure("bad")

    assert "m" in {sample.labels.get("model") for sample in server.metrics()}
    assert "\nFORGED" not in server.get_admin("/metrics").text
    assert server.stop() == 0
    assert "FORGED" in server.log()
    assert "\nFORGED" not in server.log()
    assert "\x1b" not in server.log()


def test_model_control_takes_names_not_paths(serve, repository, tmp_path):
    Repository(tmp_path / "private").publish("hidden", 1, models.times(1))
    server = serve(repository, allow_model_control=True)
    for name in ("../private/hidden", str(tmp_path / "private/hidden")):
        response = server.post(f"/v2/repository/models/{name.replace('/', '%2F')}/load")
        assert response.status_code in (400, 404)
    assert [entry["name"] for entry in server.post("/v2/repository/index").json()] == ["m"]


def test_json_logs_tell_of_changes_and_not_of_requests(serve, repository):
    server = serve(repository, log_format="json")
    repository.publish("m", 2, models.times(2))
    server.wait_for_versions("m", 2)
    client = server.client()
    for _ in range(100):
        client.infer("m", X)
    assert server.stop() == 0

    lines = [json.loads(line) for line in server.log().splitlines()]
    assert len(lines) < 30
    assert all({"timestamp", "level", "message"} <= line.keys() for line in lines)
    assert {"1", "2"} <= {str(line.get("version")) for line in lines if line.get("model") == "m"}


@pytest.fixture
def collector():
    """Stands in for an OpenTelemetry collector. Gives its URL and the spans received."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                    spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{listener.server_port}", spans
        listener.shutdown()


def test_traces_continue_the_callers_and_honour_its_sampling(serve, repository, collector, wire):
    url, spans = collector
    server = serve(repository, otlp_endpoint=url)
    client = server.client(wire)
    client.infer("m", X, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    client.infer("m", X, headers={"traceparent": f"00-{'7' * 32}-{PARENT}-00"})
    client.infer("m", X, headers={"traceparent": "not a traceparent"})
    assert server.stop() == 0

    assert "7" * 32 not in {span.trace_id.hex() for span in spans}
    [span] = [span for span in spans if span.parent_span_id.hex() == PARENT]
    assert span.trace_id.hex() == TRACE
    assert "m" in {attribute.value.string_value for attribute in span.attributes}
    assert span.end_time_unix_nano > span.start_time_unix_nano
