"""Seeded fuzzing of the request parsers: a damaged request gets a right answer or a 4xx.

Python's own JSON parser is the judge of what is JSON and of which values it holds.
"""

import http.client
import json
import random

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from harness import tensors
from harness.wires import HEADER_LENGTH, read_http_answer

SEEDS = [
    np.float32([[1.5, -2e-7, 3e38], [0, np.inf, 16777216]]),
    np.float64([0.1, 1e308, 5e-324]),
    np.int64([[-(2**63)], [2**63 - 1]]),
    np.uint8([0, 255, 17]),
    np.array([True, False]),
    np.array(['a"\\\n', "é🐈", ""], object),
]
SCRAPS = [
    *(bytes([byte]) for byte in b'[]{}",:\\-+.eE019 \n\0\xff'),
    *b"null true NaN -Infinity 1e999 18446744073709551616 \\u0000 \\ud800 [] {} [[".split(),
    b"\xff\xff\xff\xff",
    b"\0\0\0\0",
]


@pytest.fixture(params=[3000, pytest.param(200_000, marks=pytest.mark.full)])
def rounds(request):
    """Gives (random source, model, tensor) for each round."""
    source = random.Random(request.param)
    chosen = (source.choice(SEEDS) for _ in range(request.param))
    return ((source, f"any_{tensors.datatype(x).lower()}", x) for x in chosen)


def mutate(source, data):
    data = bytearray(data)
    for _ in range(source.choice([1, 1, 1, 2, 4])):
        # Tensor data comes last, and gets most of the damage.
        at = max(source.randrange(len(data) + 1) for _ in range(2))
        other = source.randrange(len(data) + 1)
        scrap = source.choice([source.choice(SCRAPS)] * 3 + [b"", data[other : other + 8]])
        data[at : at + source.choice([0, 1, 1, 3])] = scrap
    return bytes(data)


def described(x):
    return {"name": "x", "datatype": tensors.datatype(x), "shape": x.shape}


def post(connection, model, body, headers):
    connection.request("POST", f"/v2/models/{model}/infer", body, headers)
    response = connection.getresponse()
    answer = response.read()
    assert response.status in (200, 400), (body, answer)
    if response.status == 400:
        assert json.loads(answer)["error"]
        return None
    return read_http_answer(answer, int(response.getheader(HEADER_LENGTH, len(answer))))["y"]


@pytest.mark.timeout(900)
def test_json(server, rounds):
    connection, accepted = http.client.HTTPConnection(server.http), 0
    for source, model, x in rounds:
        request = {"other": [{"a": -1.5}, "\t"], "inputs": [{**described(x), "data": x.tolist()}]}
        body = mutate(source, json.dumps(request, ensure_ascii=source.random() < 0.5).encode())
        y = post(connection, model, body, {})
        if y is not None:
            accepted += 1
            [sent] = json.loads(body)["inputs"]
            values = np.array(sent["data"], object).ravel().tolist()
            right = tensors.from_json(values, sent["datatype"], sent["shape"])
            np.testing.assert_array_equal(y, right, repr(body), strict=True)
    assert accepted > 100


@pytest.mark.timeout(900)
def test_binary_tensors(server, rounds):
    connection, accepted = http.client.HTTPConnection(server.http), 0
    for source, model, x in rounds:
        data = mutate(source, tensors.to_binary(x))
        size = source.choice([len(data)] * 3 + [source.randrange(50)])
        inputs = [{**described(x), "parameters": {"binary_data_size": size}}]
        head = json.dumps({"parameters": {"binary_data_output": True}, "inputs": inputs}).encode()
        if source.random() < 0.2:
            head = mutate(source, head)
        y = post(connection, model, head + data, {HEADER_LENGTH: str(len(head))})
        if y is not None and b'"binary_data_output": true' in head:
            accepted += 1
            assert tensors.to_binary(y) == data
    assert accepted > 100


@pytest.mark.timeout(900)
def test_grpc_messages(server, rounds):
    accepted = 0
    with grpc.insecure_channel(server.grpc) as channel:
        infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        for source, model, x in rounds:
            request = service_pb2.ModelInferRequest(
                model_name=model, inputs=[described(x)], raw_input_contents=[tensors.to_binary(x)]
            )
            message = mutate(source, request.SerializeToString())
            try:
                response = service_pb2.ModelInferResponse.FromString(infer(message))
            except grpc.RpcError as error:
                code = error.code().name
            else:
                code, accepted = "OK", accepted + 1
                assert response.raw_output_contents[0] in message
            assert code in ("OK", "INVALID_ARGUMENT", "NOT_FOUND"), message
    assert accepted > 100
