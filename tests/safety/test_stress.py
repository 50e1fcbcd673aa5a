"""Far more than the server can take, under a real memory limit. Needs an otherwise idle machine."""

import asyncio
import json
import os
import resource
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile

import aiohttp
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from harness import Load, eventually, models
from harness.wires import HEADER_LENGTH

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

MIB = 2**20
MEMORY_LIMIT = 1024 * MIB
ZEROS = memoryview(bytes(MIB))
INPUTS = [
    {"name": "x", "shape": [1], "datatype": "FP32", "data": [1]},
    {"name": "steps", "shape": [1], "datatype": "INT64", "data": [100]},
]
# Takes the inputs of `models.slow()` and about as long, but its cost follows from their shapes.
STEADY = """g (float[n] x, int64[1] steps) => (float[n] y) {
    scaled = Mul(unit, x)
    product = MatMul(scaled, unit)
    top = ReduceMax<keepdims = 0>(product)
    y = Mul(x, top)
}"""


@pytest.fixture
def server(serve, repository, memory_cgroup):
    """One core and 1 GiB, with every limit at its default."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    repository.publish("m", 1, models.times(1))
    repository.publish("slow", 1, models.slow())
    repository.publish("steady", 1, models.parse(STEADY, unit=np.eye(800, dtype=np.float32)))
    repository.publish("echo", 1, models.identity(np.uint8))
    core = max(os.sched_getaffinity(0))
    return serve(repository, prefix=[*memory_cgroup(MEMORY_LIMIT), "taskset", "--cpu-list", core])


@contextmanager
def watched(server):
    """Probes the server throughout the block, then checks the probes' times and its memory.

    The probes come from curl, so that the threads of this process do not delay them.
    """
    probes = ["--silent", "--rate", "20/s", "--header", "Connection: close"]
    report = ["--write-out", "%{stderr}%{http_code} %{time_total}\n"]
    command = ["curl", *probes, *report, f"http://{server.admin}/readyz?[1-99999]"]
    with TemporaryFile("w+") as lines:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=lines) as curl:
            try:
                yield
            finally:
                curl.terminate()
        lines.seek(0)
        statuses, times = zip(*(line.split() for line in lines if line[-1] == "\n"), strict=True)
    slowest, peak = max(map(float, times)), server.peak_memory()
    print(f"slowest of {len(times)} probes: {slowest * 1000:.0f} ms; peak {peak / MIB:.0f} MiB")
    assert set(statuses) == {"200"}
    assert slowest < 0.1
    assert peak < MEMORY_LIMIT * 0.85


async def offer(server, model, rate, seconds, patience):
    """Sends at a fixed rate whatever comes back. Returns statuses and good answers a second."""
    body = json.dumps({"inputs": INPUTS, "parameters": patience})
    statuses, start = Counter(), time.monotonic()

    async def send(session):
        async with session.post(
            f"http://{server.http}/v2/models/{model}/infer", data=body
        ) as answer:
            await answer.read()
            statuses[answer.status] += 1

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        tasks = []
        for i in range(int(rate * seconds)):
            await asyncio.sleep(start + i / rate - time.monotonic())
            tasks.append(asyncio.create_task(send(session)))
        good = statuses[200] / (time.monotonic() - start)
        for task in tasks:
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
    assert not [result for result in results if isinstance(result, Exception)]
    return statuses, good


def capacity(server, model):
    def busy(client):
        for _ in range(100):
            client.infer(model, {"x": np.float32([1]), "steps": np.int64([100])})

    start = time.monotonic()
    with ThreadPoolExecutor() as pool:
        list(pool.map(busy, [server.client(), server.client()]))
    return 200 / (time.monotonic() - start)


@pytest.mark.parametrize(
    ("model", "patience"),
    [("steady", {"timeout": 500_000}), ("slow", {"timeout": 500_000}), ("steady", {})],
    ids=["deadline", "deadline-and-varying-cost", "no-deadline"],
)
def test_at_five_times_capacity_good_answers_hold_up(server, model, patience):
    peak = capacity(server, model)
    with watched(server):
        statuses, good = asyncio.run(
            offer(server, model, 5 * peak, 10 if patience else 25, patience)
        )
    print(f"peak {peak:.1f}/s; at five times that, {good:.1f}/s ({good / peak:.0%}); {statuses}")
    assert statuses.keys() <= {200, 429, 504}
    assert good > 0.9 * peak


def send_body(server, size):
    """The status of a raw request of `size` bytes, which is read even if it comes early."""
    head = "POST /v2/models/echo/infer HTTP/1.1\r\nHost: baton\r\nConnection: close\r\n"
    head += f"{HEADER_LENGTH}: 0\r\nContent-Length: {size}\r\n\r\n"
    with socket.create_connection(server.http.split(":"), timeout=120) as connection:
        try:
            connection.sendall(head.encode())
            for start in range(0, size, MIB):
                connection.sendall(ZEROS[: size - start])
        except ConnectionError:
            pass
        status = int(connection.recv(12).split()[1])
        while status == 200 and connection.recv(MIB):
            pass
        return status


@pytest.mark.parametrize("size", [100 * MIB, 256 * MIB], ids=["largest-that-fits", "body-limit"])
def test_200_clients_with_the_largest_bodies_take_nothing_down(server, size):
    with watched(server), Load(server, "m"), ThreadPoolExecutor(200) as pool:
        statuses = Counter(pool.map(lambda _: send_body(server, size), range(200)))
    print(statuses)
    assert statuses.keys() <= {200, 413, 429}
    assert send_body(server, 100 * MIB) == 200


def test_200_grpc_clients_with_large_messages_take_nothing_down(server):
    """The messages are smaller here only because each client holds a copy."""
    message = service_pb2.ModelInferRequest(
        model_name="echo",
        inputs=[{"name": "x", "datatype": "UINT8", "shape": [16 * MIB]}],
        raw_input_contents=[bytes(16 * MIB)],
    )
    stubs = [server.client("grpc").stub for _ in range(200)]
    for stub in stubs:
        stub.ServerLive(service_pb2.ServerLiveRequest())
    with server.paused():
        calls = [stub.ModelInfer.future(message) for stub in stubs]
    with watched(server):
        codes = Counter(call.code().name for call in calls)
    print(codes)
    assert codes.keys() == {"OK", "RESOURCE_EXHAUSTED"}


def test_5000_stalled_connections_take_nothing_down(server):
    post = b"POST /v2/models/m/infer HTTP/1.1\r\nHost: baton\r\nContent-Length: 50000000\r\n\r\n{"
    stalls = [
        (server.http, b""),
        (server.http, post[:40]),
        (server.http, post),
        (server.grpc, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
    ]
    with watched(server), Load(server, "m") as load, ExitStack() as connections:
        for address, sent in stalls * 1250:
            connections.enter_context(socket.create_connection(address.split(":"))).sendall(sent)
        eventually(lambda: server.metric("baton_connections") >= 5000, "5,000 connections")
        load.wait_for_answers(200)
        with Load(server, "m") as newcomers:
            newcomers.wait_for_answers(200)
        eventually(lambda: server.metric("baton_connections") < 10, "the timeouts", timeout=400)
