"""Requests whose answers were recorded from Triton, each with the answer that Baton must give.

The numbers run on through test_triton_metadata.py and test_triton_grpc.py.
docs/from-triton.md lists where the two servers differ.
"""

import json
import struct
from dataclasses import dataclass, field
from math import inf, nan

import pytest

from harness.wires import HEADER_LENGTH


@dataclass
class Post:
    model: str
    body: bytes
    headers: dict = field(default_factory=dict)


@dataclass
class Error:
    """The status, and words that the message must hold."""

    status: int
    words: list


@dataclass
class Outputs:
    outputs: list
    binary: bytes = b""
    envelope: dict = field(default_factory=dict)


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


def tensor(data, datatype="FP32", shape=None, name="x", **extra):
    shape = [len(data)] if shape is None else shape
    return {"name": name, "shape": shape, "datatype": datatype, "data": data, **extra}


def sized(size, shape, datatype="FP32", name="x"):
    parameters = {"binary_data_size": size}
    return {"name": name, "shape": shape, "datatype": datatype, "parameters": parameters}


def post(model, *inputs, top=None, binary=None, header_length=None, **fields):
    if top is not None:
        fields["outputs"] = [{"name": "y", "parameters": {"classification": top}}]
    head = json.dumps({"inputs": inputs, **fields}).encode()
    if binary is None:
        return Post(model, head)
    return Post(model, head + binary, {HEADER_LENGTH: str(header_length or len(head))})


def y(data, datatype="FP32", shape=None, **envelope):
    return Outputs([tensor(data, datatype, shape, "y")], envelope=envelope)


def classes(*data, shape=None):
    return y(list(data), "BYTES", shape)


def binary_y(data, shape, datatype="FP32"):
    return Outputs([sized(len(data), shape, datatype, "y")], data)


def bad(*words):
    return Error(400, words)


ONE, THREE = tensor([1]), tensor([1, 3, 2])
TWO_ROWS = tensor([1, 3, 2, 6, 5, 4], shape=[2, 3])
A, B = tensor([1, 2], shape=[1, 2], name="a"), tensor([5, 1], shape=[1, 2], name="b")
ALL_BINARY = {"binary_data_output": True}

# fmt: off
CASES = {
    # Classification
    1: (post("fp32", tensor([1.1, 3.3, 0.5, 2.4]), top=2), classes("3.3:1", "2.4:3")),
    2: (post("fp32", tensor([1e-7, 5e-7, 0.1234567, 1e20, -0.0, -2.5]), top=6),
        classes("100000000000000000000:3", "0.1234567:2", "0.0000005:1", "0.0000001:0", "-0:4",
                "-2.5:5")),
    3: (post("fp64", tensor([1.123456789012, 1e-9], "FP64"), top=2),
        classes("1.123456789012:0", "0.000000001:1")),
    4: (post("int32", tensor([1, 5, -10, 4], "INT32"), top=4),
        classes("5:1", "4:3", "1:0", "-10:2")),
    5: (post("int64", tensor([2**53 + 1, 2**53, -2**63], "INT64"), top=3),
        classes("9007199254740993:0", "9007199254740992:1", "-9223372036854775808:2")),
    6: (post("uint64", tensor([2**64 - 1, 1], "UINT64"), top=2),
        classes("18446744073709551615:0", "1:1")),
    7: (post("int8", tensor([-128, 65], "INT8"), top=2), classes("65:1", "-128:0")),
    8: (post("uint8", tensor([200, 65], "UINT8"), top=2), classes("200:0", "65:1")),
    9: (post("fp32", tensor([1, 2, 2, 1, 2]), top=5), classes("2:1", "2:2", "2:4", "1:0", "1:3")),
    10: (post("fp32", tensor([1] * 20), top=4), classes("1:0", "1:1", "1:2", "1:3")),
    11: (post("int32", tensor([1] * 20, "INT32"), top=20), classes(*(f"1:{i}" for i in range(20)))),
    12: (post("fp32", sized(16, [4]), binary=floats(1, nan, 3, 2), top=4),
         classes("3:2", "2:3", "1:0", "nan:1")),
    13: (post("fp32", sized(16, [4]), binary=floats(nan, 1, 3, 2), top=2), classes("3:2", "2:3")),
    14: (post("fp32", sized(12, [3]), binary=floats(-inf, 1, inf), top=3),
         classes("inf:2", "1:1", "-inf:0")),
    15: (post("fp32", THREE, top=9), classes("3:1", "2:2", "1:0")),
    16: (post("fp32", THREE, top=0), bad("classification")),
    17: (post("fp32", THREE, top=-1), bad("classification")),
    18: (post("fp32", THREE, top=1.5), bad("classification")),
    19: (post("fp32", THREE, top=2.0), bad("classification")),
    20: (post("fp32", THREE, top="2"), bad("classification")),
    21: (post("fp32", THREE, top=True), bad("classification")),
    22: (post("fp32", THREE, top=2**32 + 1), classes("3:1", "2:2", "1:0")),
    23: (post("fp32", tensor([]), top=2), classes()),
    24: (post("lab", tensor([5, 4, 3, 2, 1]), top=5),
         classes("5:0:cat", "4:1:dog", "3:2", "2:3:b:ird, x", "1:4")),
    25: (post("crlf", tensor([2, 1]), top=2), classes("2:0:cat", "1:1:dog")),
    26: (post("bat", TWO_ROWS, top=2),
         classes("3:1:dog", "2:2:fox", "6:0:cat", "5:1:dog", shape=[2, 2])),
    27: (post("bat", tensor([1, 3, 2], shape=[1, 3]), top=2),
         classes("3:1:dog", "2:2:fox", shape=[1, 2])),
    28: (post("bat", TWO_ROWS, top=9),
         classes("3:1:dog", "2:2:fox", "1:0:cat", "6:0:cat", "5:1:dog", "4:2:fox", shape=[2, 3])),
    29: (post("nb2", TWO_ROWS, top=2), classes("6:3", "5:4")),
    30: (post("nb2", tensor([1, 3, 2], shape=[1, 3]), top=2), classes("3:1:dog", "2:2:fox")),
    31: (post("bat3", tensor([1, 2, 4, 3, 8, 7, 6, 5], shape=[2, 2, 2]), top=2),
         classes("4:2", "3:3", "8:0", "7:1", shape=[2, 2])),
    32: (post("fp16", sized(4, [2], "FP16"), binary=b"\0<\0@", top=1), classes("2:1")),
    33: (post("bool", tensor([False, True], "BOOL"), top=1), bad("'y'", "BOOL")),
    34: (post("bytes", tensor(["a", "b"], "BYTES"), top=1), bad("'y'", "BYTES")),
    35: (post("lab", tensor([1, 3]),
              outputs=[{"name": "y", "parameters": {"classification": 2, "binary_data": True}}]),
         binary_y(b"\7\0\0\0003:1:dog\7\0\0\0001:0:cat", [2], "BYTES")),
    36: (post("lab", tensor([1, 3]), top=1, parameters=ALL_BINARY),
         binary_y(b"\7\0\0\0003:1:dog", [1], "BYTES")),
    37: (post("lab", tensor([1, 3]), outputs=[{"name": "y"}], parameters=ALL_BINARY),
         binary_y(floats(1, 3), [2])),
    38: (post("add", A, B,
              outputs=[{"name": "d"}, {"name": "s", "parameters": {"classification": 1}}]),
         Outputs([tensor([-4, 1], "FP32", [1, 2], "d"), tensor(["6:0"], "BYTES", [1, 1], "s")])),

    # JSON data
    39: (post("fp32", tensor([0.1, 1, 1e-7, 1e20, -0.0, 16777217]), id="r1"),
         y([0.1, 1, 1e-7, 1e20, -0.0, 16777216], id="r1")),
    40: (post("nb2", tensor([[1, 2], [3, 4]], shape=[2, 2])), y([1, 2, 3, 4], shape=[2, 2])),
    41: (post("nb2", tensor([[1], [2, 3, 4]], shape=[2, 2])), bad("'x'")),
    42: (post("fp32", tensor([nan, inf, -inf])), y(["NaN", "Infinity", "-Infinity"])),
    43: (post("fp32", tensor([1e39])), bad("'x'", "FP32")),
    44: (post("fp32", sized(8, [2]), binary=floats(nan, inf)), y(["NaN", "Infinity"])),
    45: (post("fp32", tensor([None])), y(["NaN"])),
    46: (post("fp32", tensor(["1"])), bad("'x'")),
    47: (post("int32", tensor([1.5], "INT32")), bad("'x'")),
    48: (post("int32", tensor([1.0], "INT32")), bad("'x'")),
    49: (post("int8", tensor([300], "INT8")), bad("'x'", "INT8")),
    50: (post("int32", tensor([2**31], "INT32")), bad("'x'", "INT32")),
    51: (post("uint8", tensor([-1], "UINT8")), bad("'x'", "UINT8")),
    52: (post("bool", tensor([True, False], "BOOL")), y([True, False], "BOOL")),
    53: (post("bool", tensor([1, 0], "BOOL")), bad("'x'")),
    54: (post("fp16", tensor([1.5], "FP16")), y([1.5], "FP16")),
    55: (post("fp16", sized(2, [1], "FP16"), binary=b"\0<"), y([1], "FP16")),
    56: (post("bytes", tensor(["hé", "", 'a"\n'], "BYTES")), y(["hé", "", 'a"\n'], "BYTES")),
    57: (post("bytes", tensor([1], "BYTES")), bad("'x'")),
    58: (post("fp32", tensor([])), y([])),
    59: (post("fp32", tensor([1], zz=1), zz=2, parameters={"k": "v"}), y([1])),
    60: (post("fp32", ONE, outputs=[]), y([1])),
    61: (post("fp32", ONE, id=7), bad("id")),

    # Binary tensors
    62: (post("fp32", sized(8, [2]), binary=floats(1, 2), parameters=ALL_BINARY),
         binary_y(floats(1, 2), [2])),
    63: (post("bytes", sized(10, [2], "BYTES"), binary=b"\2\0\0\0hi\0\0\0\0",
              parameters=ALL_BINARY),
         binary_y(b"\2\0\0\0hi\0\0\0\0", [2], "BYTES")),
    64: (post("bytes", sized(5, [1], "BYTES"), binary=b"\1\0\0\0\xff"), bad("'y'", "binary")),
    65: (post("bytes", sized(6, [1], "BYTES"), binary=b"\5\0\0\0hi"), bad("'x'")),
    66: (post("fp32", sized(8, [3]), binary=floats(1, 2)), bad("'x'", "8")),
    67: (post("fp32", sized(8, [2]), binary=floats(1)), bad("'x'")),
    68: (post("fp32", sized(4, [1]), binary=floats(1, 2)), bad("binary_data_size")),
    69: (post("fp32", sized(4, [1]), binary=floats(1), header_length=141), bad(HEADER_LENGTH)),
    70: (Post("fp32", floats(1, 2), {HEADER_LENGTH: "0"}), binary_y(floats(1, 2), [2])),
    71: (Post("fp32", post("fp32", ONE).body, {"Accept-Encoding": "gzip"}), y([1])),

    # Errors
    72: (post("nope", ONE), Error(404, ["nope"])),
    73: (post("ver/versions/7", ONE), Error(404, ["ver", "7"])),
    74: (post("ver/versions/1", ONE), Error(404, ["ver", "1"])),
    75: (post("ver/versions/0", ONE), Error(404, ["ver", "0"])),
    76: (post("ver/versions/abc", ONE), Error(404, ["ver", "abc"])),
    77: (post("verall", ONE), y([1], model_version="10")),
    78: (post("add", tensor([1, 2, 3], shape=[1, 3], name="a"), B), bad("'a'", "shape")),
    79: (post("fp32", tensor([1, 2], shape=[1, 2])), bad("'x'", "shape")),
    80: (post("fp32", tensor([1], shape=[-1])), bad("shape")),
    81: (post("bat", tensor([1] * 5, shape=[5, 1])), bad("batch", "4")),
    82: (post("bat", tensor([], shape=[0, 3])), bad("batch")),
    83: (post("add", A, tensor([1, 2, 3, 4], shape=[2, 2], name="b")), bad("'b'", "batch")),
    84: (post("fp32", tensor([1], "INT32")), bad("'x'", "INT32", "FP32")),
    85: (post("fp32", tensor([1], "FLOAT")), bad("datatype", "FLOAT")),
    86: (post("fp32", tensor([1], shape=[2])), bad("'x'", "shape")),
    87: (post("fp32", tensor([1, 2, 3], shape=[2])), bad("'x'", "shape")),
    88: (post("add", A), bad("'b'")),
    89: (post("add", A, A), bad("'a'")),
    90: (post("fp32", tensor([1], name="q")), bad("'q'")),
    91: (post("fp32", ONE, outputs=[{"name": "q"}]), bad("'q'")),
    92: (post("fp32", ONE, outputs=[{"name": "y"}, {"name": "y"}]), y([1])),
    93: (post("fp32", {"name": "x", "shape": [1], "datatype": "FP32"}), bad("'x'", "data")),
    94: (Post("fp32", b"{}"), bad("inputs")),
    95: (Post("fp32", b'{"inputs":['), bad("JSON")),
    96: (Post("fp32", b""), bad("empty")),
}
# fmt: on


@pytest.mark.parametrize("case", CASES)
def test_inference(server, case):
    request, expected = CASES[case]
    headers = {"Accept-Encoding": None, **request.headers}
    response = server.post(f"/v2/models/{request.model}/infer", data=request.body, headers=headers)

    if isinstance(expected, Error):
        assert response.status_code == expected.status, response.text
        assert response.headers["Content-Type"] == "application/json"
        message = response.json()["error"]
        assert all(word in message for word in expected.words), message
        return

    assert response.status_code == 200, response.text
    length = int(response.headers.get(HEADER_LENGTH, len(response.content)))
    assert json.loads(response.content[:length], parse_constant=str) == {
        "model_name": request.model,
        "model_version": "1",
        "outputs": expected.outputs,
        **expected.envelope,
    }
    assert response.content[length:] == expected.binary
    content_type = "application/octet-stream" if expected.binary else "application/json"
    assert response.headers["Content-Type"] == content_type
    # Triton compresses even these answers of a hundred bytes.
    assert "Content-Encoding" not in response.headers
