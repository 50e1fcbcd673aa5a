"""A fixed split of the default route."""

from collections import Counter

import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from harness import WIRES, Load, models
from harness.config import Config, wait_for_state

ONES = {"x": np.ones((1, 4), np.float32)}


def split(percent, newer=2):
    shares = [{"version": 1, "percent": 100 - percent}, {"version": newer, "percent": percent}]
    return {"traffic": shares}


@pytest.fixture
def config(repository):
    repository.publish("m", 1, models.times(1))
    repository.publish("m", 2, models.times(2))
    return Config(repository)


def test_a_tenth_of_20000_calls_on_one_connection(serve, config):
    stub = serve(config=config.set(m=split(10))).client("grpc").stub
    request = service_pb2.ModelInferRequest(
        model_name="m",
        inputs=[{"name": "x", "datatype": "FP32", "shape": [1, 4]}],
        raw_input_contents=[ONES["x"].tobytes()],
    )
    answers = stub.ModelStreamInfer(request for _ in range(20_000))
    versions = Counter(answer.infer_response.model_version for answer in answers)
    assert versions["1"] + versions["2"] == 20_000
    assert 1800 <= versions["2"] <= 2200


def test_a_key_keeps_its_side_on_every_server_and_wire_and_as_the_share_grows(serve, config):
    def newer_side(client, send):
        keys = [f"user-{n}" for n in range(60)]
        return {key for key in keys if client.infer("m", ONES, **send(key)).version == 2}

    def in_header(key):
        return {"headers": {"baton-routing-key": key}}

    def in_parameter(key):
        return {"parameters": {"routing_key": key}}

    servers = [serve(config=config.set(m=split(30))) for _ in range(2)]
    first = newer_side(servers[0].client(), in_header)
    assert 8 < len(first) < 28
    for wire in WIRES:
        for send in (in_header, in_parameter):
            assert newer_side(servers[1].client(wire), send) == first
    assert newer_side(serve(config=config.set(m=split(70))).client(), in_header) > first


def test_naming_a_version_bypasses_the_split(serve, config):
    client = serve(config=config.set(m=split(50))).client()
    assert {client.infer("m", ONES, version=1).version for _ in range(40)} == {1}


def test_a_version_that_does_not_load_gets_no_share(serve, config, repository):
    repository.publish("m", 3, b"not a model")
    server = serve(config=config.set(m=split(50, newer=3)))
    wait_for_state(server, 3, "Failed")
    with Load(server, "m") as load:
        load.wait_for_answers(60)
    assert set(load.answers) == {1}
