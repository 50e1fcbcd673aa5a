"""Slow and idle connections time out; old ones and a shutdown lose no request."""

import http.client
import queue
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from tritonclient.grpc.service_pb2 import ModelInferRequest

from harness import Load, eventually, models
from harness.wires import HEADER_LENGTH

X = {"x": np.float32([[1, 2, 3, 4]])}
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"
POST = b"POST /v2/models/m/infer HTTP/1.1\r\nHost: baton\r\nContent-Length: 1000\r\n\r\n"
STALLS = {
    "silent": ("http", b""),
    "half-the-headers": ("http", POST[:40]),
    "half-the-body": ("http", POST + b"{"),
    "idle-after-an-answer": ("http", b"GET /v2 HTTP/1.1\r\nHost: baton\r\n\r\n"),
    "grpc-silent": ("grpc", b""),
    "grpc-half-the-preface": ("grpc", HTTP2_PREFACE[:10]),
    "grpc-idle": ("grpc", HTTP2_PREFACE),
}


@pytest.fixture(autouse=True)
def model(repository):
    repository.publish("m", 1, models.times(1))


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, port), timeout=30)


def read_until_closed(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


def test_stalled_connections_are_closed(serve, repository):
    server = serve(repository, idle_timeout="1s", read_timeout="1s")
    connections = {name: connect(getattr(server, port)) for name, (port, _) in STALLS.items()}
    for name, (_, sent) in STALLS.items():
        connections[name].sendall(sent)

    received = {name: read_until_closed(connection) for name, connection in connections.items()}
    assert received["half-the-body"].startswith(b"HTTP/1.1 408")
    assert received["idle-after-an-answer"].startswith(b"HTTP/1.1 200")
    eventually(lambda: server.metric("baton_in_flight_bytes") == 0, "the bytes to be returned")


def test_a_body_that_trickles_in_times_out(serve, repository):
    connection = connect(serve(repository, read_timeout="500ms").http)
    connection.sendall(POST)
    sent = 0
    while not select.select([connection], [], [], 0.05)[0]:
        sent += connection.send(b" ")
    assert sent < 1000
    assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_long_inference_is_not_an_idle_connection(serve, repository, wire):
    repository.publish("slow", 1, models.slow())
    server = serve(repository, idle_timeout="500ms", read_timeout="500ms")
    slow = {"x": np.float32([1]), "steps": np.int64([8000])}
    assert server.client(wire).infer("slow", slow)["y"] == 1


def test_old_connections_are_retired_without_a_failed_request(serve, repository):
    server = serve(repository, max_connection_age="200ms")
    with Load(server, "m", pause=0) as load:
        connection = http.client.HTTPConnection(server.http)
        for _ in range(4):
            eventually(lambda: asks_to_close(connection), "Connection: close")
        load.wait_for_answers()


def asks_to_close(connection):
    connection.request("GET", "/v2")
    response = connection.getresponse()
    response.read()
    return response.getheader("Connection") == "close"


def test_sigterm_finishes_the_work_already_taken(serve, repository, occupy):
    repository.publish("slow", 1, models.slow())
    server = serve(repository, threads=1)
    slow = {"x": np.float32([1]), "steps": np.int64([1000])}
    with ThreadPoolExecutor() as pool:
        with occupy(server):
            queued = [pool.submit(server.client(w).infer, "slow", slow) for w in ("json", "grpc")]
            server.wait_for_queue(2)
            server.process.terminate()
            eventually(lambda: not server.is_ready(), "readiness to fail")
        assert [answer.result()["y"] for answer in queued] == [1, 1]
    assert server.process.wait(30) == 0


def test_during_the_drain_delay_it_is_unready_and_still_answers(serve, repository, wire):
    server = serve(repository, drain_delay="10m")
    server.process.terminate()
    eventually(lambda: not server.is_ready(), "readiness to fail")
    assert server.get_admin("/livez").ok
    assert not server.get("/v2/health/ready").ok
    assert server.client(wire).infer("m", X).version == 1
    assert asks_to_close(http.client.HTTPConnection(server.http))

    server.process.send_signal(signal.SIGINT)  # A second signal ends the wait.
    server.process.wait(30)


def test_idle_connections_do_not_hold_up_the_exit(serve, repository):
    server = serve(repository)
    for wire in ("json", "grpc"):
        server.client(wire).infer("m", X)
    with connect(server.http), connect(server.grpc):
        assert server.stop() == 0


def test_a_caller_that_never_reads_its_answer_is_dropped(serve, repository):
    repository.publish("echo", 1, models.identity(np.uint8))
    server = serve(repository, read_timeout="2s")
    caller = http.client.HTTPConnection(server.http)
    caller.request("POST", "/v2/models/echo/infer", bytes(40 * 2**20), {HEADER_LENGTH: "0"})
    eventually(lambda: server.metric("baton_requests_total", outcome="ok") == 1, "the answer")
    eventually(lambda: server.metric("baton_connections") == 0, "the connection to be closed")
    eventually(lambda: server.metric("baton_in_flight_bytes") == 0, "the bytes to be returned")


def test_sigterm_ends_an_open_stream(serve, repository):
    server = serve(repository, shutdown_timeout="10m")
    x = {"name": "x", "datatype": "FP32", "shape": [1, 4]}
    requests = queue.Queue()
    requests.put(ModelInferRequest(model_name="m", inputs=[x], raw_input_contents=[bytes(16)]))
    answers = server.client("grpc").stub.ModelStreamInfer(iter(requests.get, None))
    assert next(answers).infer_response.model_version == "1"
    assert server.stop() == 0
    assert answers.code() == grpc.StatusCode.UNAVAILABLE
    requests.put(None)
