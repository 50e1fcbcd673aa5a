"""Recorded requests 117 to 146: gRPC, with messages in protobuf's text format."""

import grpc
import pytest
from google.protobuf import text_format
from tritonclient.grpc import service_pb2

INFER = "ModelInfer"
INVALID = grpc.StatusCode.INVALID_ARGUMENT
NOT_FOUND = grpc.StatusCode.NOT_FOUND


def x(shape, contents="", datatype="FP32"):
    contents = contents and f"contents {{ {contents} }}"
    return f'inputs {{ name: "x" datatype: "{datatype}" shape: {shape} {contents} }}'


def top(value):
    return f'outputs {{ name: "y" parameters {{ key: "classification" value {{ {value} }} }} }}'


def infer(model, *fields):
    return INFER, f'model_name: "{model}" {" ".join(fields)}'


def y(model, datatype, shape, raw, contents=""):
    contents = contents and f"contents {{ bytes_contents: {contents} }}"
    return f"""model_name: "{model}" model_version: "1" raw_output_contents: "{raw}"
        outputs {{ name: "y" datatype: "{datatype}" shape: {shape} {contents} }}"""


VALUES = "fp32_contents: [1, 3, 2]"
THREE = x([3], VALUES)
RAW_ONE = r'raw_input_contents: "\0\0\200?"'

# fmt: off
ANSWERS = {
    117: (infer("fp32", 'id: "r1"', THREE),
          'id: "r1"' + y("fp32", "FP32", [3], r"\0\0\200?\0\0@@\0\0\0@")),
    118: (infer("fp32", x([1]), RAW_ONE), y("fp32", "FP32", [1], r"\0\0\200?")),
    125: (infer("bytes", x([1], 'bytes_contents: "hi"', "BYTES")),
          y("bytes", "BYTES", [1], r"\2\0\0\0hi")),
    126: (infer("lab", THREE, top("int64_param: 2")),
          y("lab", "BYTES", [2], r"\7\0\0\0003:1:dog\3\0\0\0002:2", ["3:1:dog", "2:2"])),
    127: (infer("bat", x([1, 3], VALUES), top("int64_param: 9")),
          y("bat", "BYTES", [1, 3], r"\7\0\0\0003:1:dog\7\0\0\0002:2:fox\7\0\0\0001:0:cat",
            ["3:1:dog", "2:2:fox", "1:0:cat"])),
    141: (("ServerLive", ""), "live: true"),
    142: (("ModelReady", 'name: "nope"'), "ready: false"),
    143: (("ModelReady", 'name: "ver" version: "1"'), "ready: false"),
    145: (("ModelMetadata", 'name: "bat"'),
          """name: "bat" versions: "1" platform: "onnxruntime_onnx"
          inputs { name: "x" datatype: "FP32" shape: [-1, -1] }
          outputs { name: "y" datatype: "FP32" shape: [-1, -1] }"""),
}
ERRORS = {
    119: (infer("fp32", x([1], "fp32_contents: 1"), RAW_ONE), INVALID, "raw_input_contents"),
    120: (infer("fp32", x([3]), RAW_ONE), INVALID, "'x'"),
    121: (infer("fp32", x([4], VALUES)), INVALID, "'x'"),
    122: (infer("fp32", x([3], "int_contents: [1, 2, 3]")), INVALID, "'x'"),
    123: (infer("fp32", x([3])), INVALID, "'x'"),
    124: (infer("fp16", x([3], VALUES, "FP16")), INVALID, "'x'"),
    128: (infer("fp32", THREE, top("int64_param: 0")), INVALID, "classification"),
    129: (infer("fp32", THREE, top("int64_param: -1")), INVALID, "classification"),
    130: (infer("fp32", THREE, top('string_param: "2"')), INVALID, "classification"),
    131: (infer("fp32", THREE, top("uint64_param: 2")), INVALID, "classification"),
    132: (infer("bool", x([1], "bool_contents: true", "BOOL"), top("int64_param: 1")),
          INVALID, "BOOL"),
    133: (infer("nope", THREE), NOT_FOUND, "nope"),
    134: (infer("fp32", 'model_version: "7"', THREE), NOT_FOUND, "7"),
    135: (infer("fp32", 'model_version: "abc"', THREE), NOT_FOUND, "abc"),
    136: (infer("fp32", x([3], "int_contents: [1, 2, 3]", "INT32")), INVALID, "INT32"),
    137: (infer("fp32", x([1, 3], VALUES)), INVALID, "shape"),
    138: (infer("fp32"), INVALID, "'x'"),
    139: (infer("fp32", THREE, THREE), INVALID, "'x'"),
    140: (infer("fp32", THREE, 'outputs { name: "q" }'), INVALID, "'q'"),
    144: (("ModelMetadata", 'name: "nope"'), NOT_FOUND, "nope"),
    146: (("RepositoryModelLoad", 'model_name: "ver"'),
          grpc.StatusCode.PERMISSION_DENIED, "--allow-model-control"),
}
# fmt: on


@pytest.fixture(scope="module")
def call(server):
    stub = server.client("grpc").stub

    def call(method, text):
        request = text_format.Parse(text, getattr(service_pb2, f"{method}Request")())
        return getattr(stub, method)(request)

    return call


@pytest.mark.parametrize("case", ANSWERS)
def test_answers(call, case):
    request, expected = ANSWERS[case]
    response = call(*request)
    assert response == text_format.Parse(expected, type(response)())


@pytest.mark.parametrize("case", ERRORS)
def test_errors(call, case):
    request, code, word = ERRORS[case]
    with pytest.raises(grpc.RpcError) as refusal:
        call(*request)
    assert refusal.value.code() == code
    assert word in refusal.value.details()


def test_the_classification_extensions_own_example(call):
    """It sends UINT32 in `int_contents` and reads the classes from `bytes_contents`."""
    scores = x([4], "int_contents: [1, 5, 10, 4]", "UINT32")
    [output] = call(*infer("fruit", scores, top("int64_param: 2"))).outputs
    assert output.contents.bytes_contents == [b"10:2:apple", b"5:1:pickle"]


@pytest.mark.parametrize(
    ("datatype", "contents"),
    [
        ("INT8", "int_contents: 128"),
        ("UINT8", "uint_contents: 256"),
        ("UINT32", "int_contents: -1"),
        ("INT32", f"int64_contents: {2**31}"),
        ("INT64", f"uint64_contents: {2**63}"),
    ],
)
def test_typed_integers_that_do_not_fit_are_refused(call, datatype, contents):
    with pytest.raises(grpc.RpcError) as refusal:
        call(*infer(datatype.lower(), x([1], contents, datatype)))
    assert refusal.value.code() == INVALID
    assert datatype in refusal.value.details()
