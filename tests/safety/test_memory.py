"""Requests that are small on the wire and large in memory cannot take the server past its limit."""

import gzip
import json
from contextlib import suppress

import grpc
import numpy as np
import pytest
from google.protobuf.internal.encoder import _VarintBytes as varint
from tritonclient.grpc import service_pb2

from harness import Refused, models
from harness.wires import HEADER_LENGTH

MIB = 2**20
LIMIT = 128 * MIB
# From just under the budget, an eighth of the limit, downwards: the worst is the largest accepted.
SIZES = [int(14 * MIB * 0.7**step) // 8 * 8 for step in range(11)]


def post(server, path, body, **headers):
    response = server.post(path, data=body, headers=headers)
    assert response.status_code in (200, 400, 413, 429), response.text


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def call(server, method, message):
    with grpc.insecure_channel(server.grpc) as channel, suppress(grpc.RpcError):
        channel.unary_unary(f"/inference.GRPCInferenceService/{method}")(message)


def typed(server, model, datatype, count, inner):
    x = service_pb2.ModelInferRequest.InferInputTensor(name="x", datatype=datatype, shape=[count])
    call(server, "ModelInfer", field(1, model) + field(5, x.SerializeToString() + inner))


def json_zeros_as_fp64(server, size):
    head = f'{{"inputs":[{{"name":"x","datatype":"FP64","shape":[{size // 2}],"data":['
    post(server, "/v2/models/fp64/infer", head + "0," * (size // 2 - 1) + "0]}]}")


def json_shape(server, size):
    post(server, "/v2/models/fp64/infer", '{"inputs":[{"shape":[' + "0," * (size // 2) + "0]}]}")


def json_parameters(server, size):
    body = '{"parameters":{' + ",".join(f'"{i:x}":0' for i in range(size // 11)) + "}}"
    post(server, "/v2/models/fp64/infer", body)
    post(server, "/v2/repository/index", body)


def binary_in_and_json_out(server, size):
    x = {"name": "x", "datatype": "FP16", "shape": [size // 2]}
    head = json.dumps({"inputs": [{**x, "parameters": {"binary_data_size": size}}]}).encode()
    body = gzip.compress(head + np.full(size // 2, -1.234e-4, np.float16).tobytes())
    headers = {HEADER_LENGTH: str(len(head)), "Content-Encoding": "gzip"}
    post(server, "/v2/models/fp16/infer", body, **headers)


def every_score_classified(server, size):
    x, outputs = np.zeros((size // 1000, 1000), np.uint8), {"y": {"classification": 1000}}
    with suppress(Refused):
        server.client("binary").infer("scores", {"x": x}, outputs=outputs)


def empty_strings(server, size):
    count = size // 4
    x = {"name": "x", "datatype": "BYTES", "shape": [count]}
    head = json.dumps({"inputs": [{**x, "parameters": {"binary_data_size": size}}]}).encode()
    post(server, "/v2/models/bytes/infer", head + bytes(size), **{HEADER_LENGTH: str(len(head))})


def grpc_empty_strings(server, size):
    typed(server, b"bytes", "BYTES", size // 4, field(5, field(8, b"") * (size // 4)))


def grpc_shape(server, size):
    typed(server, b"bytes", "BYTES", 1, field(3, bytes(size // 2)))


REQUESTS = [
    json_zeros_as_fp64,
    json_shape,
    json_parameters,
    binary_in_and_json_out,
    every_score_classified,
    empty_strings,
    grpc_empty_strings,
    grpc_shape,
]


@pytest.mark.parametrize("send", REQUESTS)
def test_one_request_takes_less_than_the_memory_limit(serve, repository, send):
    for name, dtype in {"fp16": np.float16, "fp64": np.float64, "bytes": object}.items():
        repository.publish(name, 1, models.identity(dtype))
    repository.publish("scores", 1, models.identity(np.uint8, ["n", 1000]), labels="label\n" * 1000)
    # Freed memory goes back at once, so that the peak does not depend on the pace of the requests.
    server = serve(repository, memory_limit=LIMIT, threads=1, env={"MIMALLOC_PURGE_DELAY": "0"})
    before = server.peak_memory()
    for size in SIZES:
        send(server, size)
    assert (server.peak_memory() - before) / MIB < LIMIT / MIB * 0.75
    assert server.client().infer("fp64", {"x": np.float64([1])})["y"] == 1


def test_grpc_messages_that_arrive_together_are_not_all_buffered(serve, repository):
    repository.publish("m", 1, models.identity(np.uint8))
    server = serve(repository, memory_limit=LIMIT, threads=1)
    stubs = [server.client("grpc").stub for _ in range(40)]
    for stub in stubs:
        stub.ServerLive(service_pb2.ServerLiveRequest())
    x = {"name": "x", "datatype": "UINT8", "shape": [4 * MIB]}
    message = service_pb2.ModelInferRequest(
        model_name="m", inputs=[x], raw_input_contents=[bytes(4 * MIB)]
    )
    before = server.peak_memory()
    with server.paused():
        calls = [stub.ModelInfer.future(message) for stub in stubs]
    assert {call.code().name for call in calls} <= {"OK", "RESOURCE_EXHAUSTED"}
    assert server.peak_memory() - before < LIMIT


FILL = models.parse("g (float[1] x, int64[1] size) => (float[n] y) { y = Expand(x, size) }")


def fill(client, size):
    return client.infer("m", {"x": np.float32([1]), "size": np.int64([size // 4])})["y"]


def test_repeated_large_outputs_reuse_their_memory(serve, repository):
    repository.publish("m", 1, FILL)
    server = serve(repository, threads=1)
    client, before = server.client("binary"), server.peak_memory()
    for _ in range(20):
        assert fill(client, 16 * MIB).all()
    assert server.peak_memory() - before < 6 * 16 * MIB


def test_an_allocation_that_no_machine_could_make_fails_one_request(serve, repository):
    repository.publish("m", 1, FILL)
    client = serve(repository).client()
    with pytest.raises(Refused, match=r"413: .*needs at least 1\.0 EiB"):
        fill(client, 2**60)
    assert fill(client, 4) == 1
