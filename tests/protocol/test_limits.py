"""Input past a stated limit is refused at once, and the server carries on."""

import gzip
import http.client
import json
import zlib

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from harness import Refused, models
from harness.wires import HEADER_LENGTH

INFER = "/v2/models/any_fp32/infer"
MIB = 2**20


def tensor(shape, **fields):
    return {"name": "x", "datatype": "FP32", "shape": shape, **fields}


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]


@pytest.fixture
def small_server(serve, repository):
    repository.publish("m", 1, models.identity(np.uint8))
    return serve(repository, max_body_size="1MiB")


def test_the_default_body_limit_is_refused_from_the_headers_alone(server):
    connection = http.client.HTTPConnection(server.http, timeout=30)
    connection.request("POST", INFER, headers={"Content-Length": str(256 * MIB + 1)})
    response = connection.getresponse()
    assert response.status == 413
    assert "--max-body-size" in json.load(response)["error"]


@pytest.mark.parametrize("wire", ["binary", "grpc"])
def test_the_body_limit_is_a_setting(small_server, wire):
    client = small_server.client(wire)
    fits = np.ones(MIB - 1000, np.uint8)
    assert np.array_equal(client.infer("m", {"x": fits})["y"], fits)
    with pytest.raises(Refused) as refused:
        client.infer("m", {"x": np.ones(MIB + 1, np.uint8)})
    assert refused.value.status == {"binary": 413, "grpc": 429}[wire]
    assert client.infer("m", {"x": fits[:1]})["y"] == 1


def test_a_chunked_body_is_limited_too(small_server):
    chunks = (b" " * 1024 for _ in range(1025))
    assert refusal(small_server.post("/v2/models/m/infer", data=chunks), 413)


@pytest.mark.parametrize(
    ("name", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_the_limit_applies_after_decompression(small_server, name, compress):
    headers = {"Content-Encoding": name, HEADER_LENGTH: "0"}
    response = small_server.post(
        "/v2/models/m/infer", data=compress(bytes(20 * MIB)), headers=headers
    )
    assert "--max-body-size" in refusal(response, 413)


def test_the_limit_applies_after_grpc_decompression(small_server):
    request = service_pb2.ModelInferRequest(
        model_name="m",
        inputs=[{"name": "x", "datatype": "UINT8", "shape": [20 * MIB]}],
        raw_input_contents=[bytes(20 * MIB)],
    )
    with pytest.raises(grpc.RpcError) as refused:
        small_server.client("grpc").stub.ModelInfer(request, compression=grpc.Compression.Gzip)
    assert refused.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("depth", [65, 100_000])
@pytest.mark.parametrize("field", ["unknown", "parameters", "data"])
def test_json_nests_at_most_64_deep(server, field, depth):
    nest = "[" * depth + "1" + "]" * depth
    request = {
        "unknown": {"inputs": [tensor([1], data=[1])], "unknown": "NEST"},
        "parameters": {"inputs": [tensor([1], data=[1])], "parameters": {"p": "NEST"}},
        "data": {"inputs": [{"data": "NEST", **tensor([1])}]},
    }[field]
    assert refusal(server.post(INFER, data=json.dumps(request).replace('"NEST"', nest)))


def test_a_tensor_of_the_highest_rank_may_be_nested(server):
    x = np.ones((1,) * 32)
    response = server.post(INFER, json={"inputs": [tensor(x.shape, data=x.tolist())]})
    assert response.json()["outputs"][0]["shape"] == [1] * 32


def test_rank_is_at_most_32(client):
    with pytest.raises(Refused, match=r"400.*32"):
        client.infer("any_fp32", {"x": np.ones((1,) * 33, np.float32)})


def test_a_request_has_at_most_1024_inputs_and_outputs(client):
    x = np.float32([1])
    with pytest.raises(Refused, match=r"400.*1,?024"):
        client.infer("fp32", {f"x{i}": x for i in range(1025)})
    with pytest.raises(Refused, match=r"400.*1,?024"):
        client.infer("fp32", {"x": x}, outputs={f"y{i}": {} for i in range(1025)})


HUGE_SHAPES = [[2**40], [2**63 - 1], [2**62], [2**32, 2**32], [2**62 + 1, 4], [2**63 - 1] * 32]


@pytest.mark.parametrize("datatype", ["FP32", "BYTES"])
@pytest.mark.parametrize("shape", HUGE_SHAPES, ids=range(len(HUGE_SHAPES)))
def test_a_declared_shape_is_checked_against_the_bytes_received(server, shape, datatype):
    model = f"any_{datatype.lower()}"
    path, x = f"/v2/models/{model}/infer", tensor(shape, datatype=datatype)
    assert "'x'" in refusal(server.post(path, json={"inputs": [{**x, "data": []}]}))

    head = json.dumps({"inputs": [{**x, "parameters": {"binary_data_size": 0}}]})
    assert "'x'" in refusal(server.post(path, data=head, headers={HEADER_LENGTH: str(len(head))}))

    request = service_pb2.ModelInferRequest(model_name=model, inputs=[x], raw_input_contents=[b""])
    with pytest.raises(grpc.RpcError) as refused:
        server.client("grpc").stub.ModelInfer(request)
    assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("shape", [[2**40, 0], [2**62, 2**62, 0], [2**28, 0]], ids=str)
@pytest.mark.parametrize("axis", [{}, {"classification_axis": -1}], ids=["rows", "last-axis"])
def test_countless_empty_rows_cost_nothing(server, shape, axis):
    outputs = [{"name": "y", "parameters": {"classification": 1, **axis}}]
    response = server.post(INFER, json={"inputs": [tensor(shape, data=[])], "outputs": outputs})
    assert response.status_code in (400, 413) or response.json()["outputs"][0]["data"] == []


@pytest.mark.parametrize("length", ["-1", "abc", "", "1e3", str(2**64)])
def test_a_malformed_header_length_is_named(server, length):
    response = server.post(INFER, data=b"{}", headers={HEADER_LENGTH: length})
    assert HEADER_LENGTH in refusal(response)


def test_an_empty_tensor_counts_by_its_other_dimensions(serve, repository):
    graph = "g (float[n, k] x) => (float[n, 1] y) { y = ReduceSum(x, last) }"
    repository.publish("m", 1, models.parse(graph, last=np.int64([1])))
    client = serve(repository, memory_limit="512MiB").client()
    assert client.infer("m", {"x": np.zeros((3, 0), np.float32)})["y"].tolist() == [[0]] * 3
    with pytest.raises(Refused, match="--max-in-flight-bytes"):
        client.infer("m", {"x": np.zeros((10**11, 0), np.float32)})


@pytest.mark.parametrize(
    "misplaced",
    [{"parameters": {"classification": 1}}, {"outputs": [{"name": "y", "classification": 1}]}],
)
def test_misplaced_classification_is_not_ignored(server, misplaced):
    request = {"inputs": [tensor([1], data=[1])], **misplaced}
    assert "belongs in" in refusal(server.post(INFER, json=request))
