"""With its workers kept busy, the server queues, refuses and drops the right requests."""

import http.client
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import WIRES, Client, Refused, eventually, models
from harness.config import Config


def work(steps=1):
    return {"x": np.float32([1]), "steps": np.int64([steps])}


@pytest.fixture(autouse=True)
def slow_models(repository):
    for name in ("slow", "second", "third"):
        repository.publish(name, 1, models.slow())


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def runs(server):
    return server.metric("baton_batch_size_count", model="slow")


def test_a_full_queue_refuses_at_once(serve, repository, occupy, send):
    server = serve(repository, threads=1, max_queue=2)
    with occupy(server):
        queued = [send(server, "slow", 1) for _ in range(2)]
        server.wait_for_queue(2)
        for wire in WIRES:
            with pytest.raises(Refused, match="429"):
                server.client(wire).infer("slow", work())
        assert int(send(server, "slow", 1).getresponse().getheader("Retry-After")) >= 1
        assert server.is_ready()
        assert server.client().infer("second", work())["y"] == 1
    assert [connection.getresponse().status for connection in queued] == [200, 200]
    assert server.metric("baton_requests_total", model="slow", outcome="overloaded") == 4


def test_bytes_in_flight_are_bounded(serve, repository):
    repository.publish("m", 1, models.identity(np.uint8))
    server = serve(repository, max_in_flight_bytes="3MiB", max_body_size="2MiB")
    large = {"x": np.ones(2_000_000, np.uint8)}

    holder = http.client.HTTPConnection(server.http)
    holder.request("POST", "/v2/models/m/infer", bytes(1_999_999), {"Content-Length": "2000000"})
    eventually(lambda: server.metric("baton_in_flight_bytes") >= 1_999_999, "the body to arrive")
    for wire in ("binary", "grpc"):
        with pytest.raises(Refused, match="429"):
            server.client(wire).infer("m", large)
        assert server.client(wire).infer("m", {"x": np.uint8([1])})["y"] == 1

    holder.close()
    for wire in ("binary", "grpc"):
        eventually(lambda: server.metric("baton_in_flight_bytes") == 0, "the bytes to be returned")
        assert server.client(wire).infer("m", large)["y"].all()


def test_work_past_its_deadline_is_answered_at_once_and_never_run(serve, repository, occupy):
    server = serve(repository, threads=1)
    with occupy(server):
        for wire in WIRES:
            with pytest.raises(Refused, match="504"):
                server.client(wire).infer("slow", work(), parameters={"timeout": 20_000})
        with pytest.raises(Refused, match="504"):
            Client(server.grpc, "grpc", timeout=0.2).infer("slow", work())
    server.client().infer("slow", work())
    assert runs(server) == 1


def test_work_whose_caller_has_gone_is_never_run(serve, repository, occupy, send):
    server = serve(repository, threads=1)
    with occupy(server):
        caller = send(server, "slow", 1)
        server.wait_for_queue(1)
        connections = server.metric("baton_connections")
        caller.close()
        eventually(lambda: server.metric("baton_connections") < connections, "the hang-up")
    server.client().infer("slow", work())
    assert runs(server) == 1


def test_a_run_is_stopped_at_its_deadline(serve, repository, wire):
    client = serve(repository, threads=1).client(wire)
    with pytest.raises(Refused, match="504"):
        client.infer("slow", work(2**62), parameters={"timeout": 100_000})
    assert client.infer("slow", work())["y"] == 1


def test_busy_models_take_turns(serve, repository, occupy, send):
    """One worker is held throughout. The other must turn to `third` despite the backlog."""
    server = serve(repository, threads=1)
    with occupy(server, "slow"):
        with occupy(server, "second"):
            backlog = [send(server, "second", 2**62) for _ in range(3)]
            server.wait_for_queue(3)
            latecomer = send(server, "third", 1)
            server.wait_for_queue(4)
        assert latecomer.getresponse().status == 200
        for connection in backlog:
            connection.close()


def test_priority_1_goes_first(serve, repository, occupy, send, pool):
    server = serve(repository, threads=1)
    with occupy(server):
        earlier = send(server, "slow", 2**62)
        server.wait_for_queue(1)
        urgent = pool.submit(server.client().infer, "slow", work(), parameters={"priority": 1})
        server.wait_for_queue(2)
    assert urgent.result()["y"] == 1
    earlier.close()


def test_a_queue_policy_gives_requests_a_timeout(serve, repository):
    policy = "dynamic_batching { default_queue_policy { default_timeout_microseconds: 50000 } }"
    repository.write("slow/config.pbtxt", policy)
    with pytest.raises(Refused, match="504"):
        serve(repository).client().infer("slow", work(2**62))


def test_requests_that_were_answered_504_keep_no_place(serve, repository, occupy, send):
    server = serve(repository, threads=1, max_queue=2)
    with occupy(server):
        for wire in WIRES * 2:
            with pytest.raises(Refused, match="504"):
                server.client(wire).infer("slow", work(), parameters={"timeout": 5000})
        assert server.metric("baton_queued_requests") == 0
        live = send(server, "slow", 1)
        server.wait_for_queue(1)
    assert live.getresponse().status == 200


@pytest.mark.parametrize("engine", ["OnnxRuntime", "OpenVino"])
@pytest.mark.parametrize("callers", [1, 3], ids=["alone", "merged"])
def test_any_long_run_stops_once_nobody_waits_for_it(serve, repository, pool, engine, callers):
    """Its cost follows from its shapes, and it would run for many seconds."""
    layers = " ".join(f"m{i} = MatMul(t{i}, t{i}) t{i + 1} = Tanh(m{i})" for i in range(400))
    graph = f"g (float[n, k, k] t0) => (float[n, k, k] t400) {{ {layers} }}"
    repository.publish("m", 1, models.parse(graph))
    runtime = {"engine": engine, "maxBatchSize": callers, "maxBatchDelay": "1s"}
    server = serve(config=Config(repository).set(m={"runtime": runtime}), threads=1)

    def give_up(_):
        x = {"t0": np.ones((1, 800, 800), np.float32)}
        with pytest.raises(Refused, match="504"):
            server.client("binary").infer("m", x, parameters={"timeout": 1_200_000})

    list(pool.map(give_up, range(callers)))
    assert server.client().infer("m", {"t0": np.ones((callers, 2, 2), np.float32)})["t400"].all()
    assert server.metric("baton_batch_size_count") == 1
