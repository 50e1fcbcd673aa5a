import http.client
import json
from contextlib import ExitStack, closing, contextmanager

import pytest

from harness import eventually


def send_without_waiting(server, model, steps):
    """Sends a request to a `models.slow()` and returns its connection."""
    inputs = [
        {"name": "x", "shape": [1], "datatype": "FP32", "data": [1]},
        {"name": "steps", "shape": [1], "datatype": "INT64", "data": [steps]},
    ]
    connection = http.client.HTTPConnection(server.http, timeout=60)
    connection.request("POST", f"/v2/models/{model}/infer", json.dumps({"inputs": inputs}))
    return connection


@contextmanager
def occupying(server, *names):
    """Keeps a worker in each named `models.slow()` until the block ends and its caller hangs up.

    With `threads=1` a model has one worker and the server has two.
    """

    def held():
        return server.metric("baton_in_flight_bytes")

    with ExitStack() as callers:
        for name in names or ["slow"]:
            before = held()
            callers.enter_context(closing(send_without_waiting(server, name, steps=2**62)))
            eventually(lambda before=before: held() > before, "the endless request to arrive")
            server.wait_for_queue(0)
        yield


@pytest.fixture
def occupy():
    return occupying


@pytest.fixture
def send():
    return send_without_waiting
