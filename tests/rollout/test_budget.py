"""A candidate answers for the memory that it needs, and not for what others hold."""

import json
import socket
from contextlib import suppress

import numpy as np

from harness import Refused, eventually, models
from harness.config import Config, call_until_state, status, wait_for_state

MIB = 2**20
# y = x, with as many floats of scratch as the largest value in x.
HUNGRY = models.parse(
    """g (float[n, 4] x) => (float[n, 4] y) {
        peak = ReduceMax<keepdims = 0>(x)
        count = Cast<to = 7>(peak)
        size = Max(count, one)
        scratch = ConstantOfShape<value = float[1] {0}>(size)
        zero = ReduceMax<keepdims = 0>(scratch)
        y = Add(x, zero)
    }""",
    one=np.array([1]),
)
FILL = models.parse("g (float[1] x, int64[1] size) => (float[n] y) { y = Expand(x, size) }")


def needing(size):
    return np.full((1, 4), size // 4, np.float32)


def test_a_canary_that_cannot_fit_what_the_stable_version_answers_is_withdrawn(serve, repository):
    repository.publish("m", 1, models.times(1))
    config = Config(repository).set(m={"rollout": {"canary": {"steps": [50]}}})
    server = serve(config=config, memory_limit=512 * MIB)
    repository.publish("m", 2, HUNGRY)
    wait_for_state(server, 2, "Canary")
    client = server.client()

    def is_withdrawn():
        with suppress(Refused):
            client.infer("m", {"x": needing(4096 * MIB)})
        return status(server)["versions"][0]["state"] == "Withdrawn"

    eventually(is_withdrawn, "a withdrawal")
    assert "requests failed" in status(server)["versions"][0]["message"]


def test_a_copy_that_finds_no_memory_free_is_dropped(serve, repository):
    repository.publish("m", 1, models.times(1))
    repository.publish("fill", 1, FILL)
    rollout = {"shadow": {"percent": 100, "minRequests": 3}}
    config = Config(repository).set(m={"rollout": rollout}, fill={})
    server = serve(config=config, memory_limit=512 * MIB, threads=2)
    repository.publish("m", 2, HUNGRY)
    wait_for_state(server, 2, "Shadow")
    most = int(server.metric("baton_budget_bytes") * 0.6)

    inputs = [
        {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]},
        {"name": "size", "datatype": "INT64", "shape": [1], "data": [most // 4]},
    ]
    body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
    host, port = server.http.rsplit(":", 1)
    # An answer that is never read holds its memory.
    with socket.create_connection((host, int(port))) as idle:
        head = f"POST /v2/models/fill/infer HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}"
        idle.sendall(f"{head}\r\n\r\n{body}".encode())
        assert idle.recv(12) == b"HTTP/1.1 200"
        client = server.client()
        for count in range(1, 6):
            client.infer("m", {"x": needing(most)})
            eventually(lambda n=count: server.metric("baton_trial_dropped") == n, "a dropped copy")
        assert server.metric("baton_trial_requests") == 0
    call_until_state(server, 2, "Serving", needing(most))
