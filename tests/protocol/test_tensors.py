"""Every datatype and shape comes back from an identity model as it went in, on every wire."""

import json
from itertools import permutations

import ml_dtypes
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from harness import Refused
from harness.tensors import DTYPES, to_binary
from harness.wires import read_grpc_answer

CONTENTS_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


def awkward_values(datatype):
    dtype = DTYPES[datatype]
    if datatype == "BOOL":
        return np.array([True, False, True])
    if datatype == "BYTES":
        texts = ["", "a\0b", 'quote" slash\\ \n\t\x1f', "é 日本 🐈", "x" * 70_000]
        return np.array([text.encode() for text in texts], object)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1, min(2**53 + 1, limits.max - 1)], dtype)
    limits = ml_dtypes.finfo(dtype)
    edges = [limits.min, limits.max, limits.tiny, limits.smallest_subnormal, limits.eps]
    return np.array([*map(float, edges), 0.0, -0.0, 0.1, np.inf, -np.inf, np.nan], dtype)


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert to_binary(actual) == to_binary(expected)


@pytest.mark.parametrize("datatype", DTYPES)
def test_awkward_values(client, datatype):
    x = awkward_values(datatype)
    assert_identical(client.infer(datatype.lower(), {"x": x})["y"], x)


@pytest.mark.parametrize("datatype", CONTENTS_FIELDS)
def test_awkward_values_as_typed_grpc_contents(server, datatype):
    x = awkward_values(datatype)
    contents = {CONTENTS_FIELDS[datatype]: x.tolist()}
    request = service_pb2.ModelInferRequest(
        model_name=datatype.lower(),
        inputs=[{"name": "x", "datatype": datatype, "shape": x.shape, "contents": contents}],
    )
    assert_identical(read_grpc_answer(server.client("grpc").stub.ModelInfer(request))["y"], x)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("datatype", ["FP16", "BF16", "FP32", "FP64"])
def test_floats_survive_json_bit_for_bit(server, datatype):
    """Every 16-bit float, and as many random wider ones."""
    dtype = DTYPES[datatype]
    if dtype.itemsize == 2:
        x = np.arange(2**16, dtype=np.uint16).view(dtype)
    else:
        x = np.frombuffer(np.random.default_rng(0).bytes(dtype.itemsize * 2**16), dtype)
    x = x[~np.isnan(x)]
    assert_identical(server.client().infer(datatype.lower(), {"x": x})["y"], x)


@pytest.mark.parametrize("datatype", DTYPES)
def test_any_shape_fits_a_model_of_unknown_rank(client, datatype):
    for shape in [(), (0,), (2, 0, 3), (1,), (2, 3), (2, 1, 2, 1, 3), (1,) * 32]:
        x = np.resize(awkward_values(datatype)[:3], shape)
        assert_identical(client.infer(f"any_{datatype.lower()}", {"x": x})["y"], x)


def test_a_scalar_model_takes_a_scalar(client):
    x = np.array(2.5, np.float32)
    assert_identical(client.infer("scalar", {"x": x})["y"], x)


def test_a_scalar_model_refuses_a_vector(client):
    with pytest.raises(Refused, match=r"400.*\bx\b"):
        client.infer("scalar", {"x": np.float32([1, 2])})


@pytest.mark.parametrize("wire", ["binary", "grpc"])
def test_bytes_need_not_be_text(client):
    x = np.array([bytes(range(256)), b"\xff", b"\0"], object)
    assert_identical(client.infer("bytes", {"x": x})["y"], x)


def test_a_tensor_larger_than_grpcs_usual_limit(client):
    x = np.arange(600_000, dtype=np.int64)
    assert_identical(client.infer("int64", {"x": x})["y"], x)


def test_an_input_with_a_default_may_be_left_out_or_given(client):
    x = np.float32([1, 2])
    assert client.infer("offset", {"x": x})["y"].tolist() == [101, 102]
    assert client.infer("offset", {"offset": np.float32([5]), "x": x})["y"].tolist() == [6, 7]


@pytest.mark.parametrize("wanted", ["s", "d", "sd", "ds"])
def test_outputs_come_as_chosen(client, wanted):
    inputs = {"b": np.float32([[5, 1]]), "a": np.float32([[1, 2]])}
    answer = client.infer("add", inputs, outputs={name: {} for name in wanted})
    right = {"s": [[6, 3]], "d": [[-4, 1]]}
    assert [(n, t.tolist()) for n, t in answer.outputs.items()] == [(n, right[n]) for n in wanted]


def test_json_keys_may_come_in_any_order(server):
    fields = {"name": "x", "shape": [2, 2], "datatype": "INT64", "data": [[1, 2], [3, 2**62 + 1]]}
    for order in permutations(fields.items()):
        body = json.dumps({"outputs": [{"name": "y"}], "inputs": [dict(order)]}, indent="\t")
        [y] = server.post("/v2/models/any_int64/infer", data=body).json()["outputs"]
        assert y["data"] == [1, 2, 3, 2**62 + 1]


@pytest.mark.parametrize(
    ("shape", "data"),
    [
        ([2, 3], [[1, 2], [3, 4], [5, 6]]),
        ([2, 2], [[1, 2], 3, 4]),
        ([2, 2], [1, 2, [3, 4]]),
        ([2, 2], [[1, 2], [[3, 4]]]),
        ([2, 2], [[1, 2], [3, 4], []]),
    ],
)
def test_nesting_that_contradicts_the_shape_is_refused(server, shape, data):
    body = {"inputs": [{"name": "x", "shape": shape, "datatype": "FP32", "data": data}]}
    response = server.post("/v2/models/any_fp32/infer", json=body)
    assert response.status_code == 400
    assert "'x'" in response.json()["error"]


def test_binary_and_json_tensors_mix_in_one_request(server):
    head = json.dumps(
        {
            "inputs": [
                {"name": "a", "shape": [1, 2], "datatype": "FP32", "data": [1, 2]},
                {
                    "name": "b",
                    "shape": [1, 2],
                    "datatype": "FP32",
                    "parameters": {"binary_data_size": 8},
                },
            ],
            "outputs": [{"name": "s", "parameters": {"binary_data": False}}, {"name": "d"}],
            "parameters": {"binary_data_output": True},
        }
    )
    for padding in range(4):  # Puts the floats at each alignment.
        padded = head.encode() + b" " * padding
        response = server.post(
            "/v2/models/add/infer",
            data=padded + np.float32([5, 1]).tobytes(),
            headers={"Inference-Header-Content-Length": str(len(padded))},
        )
        assert json.loads(response.content[:-8])["outputs"][0]["data"] == [6, 3]
        assert response.content[-8:] == np.float32([-4, 1]).tobytes()
