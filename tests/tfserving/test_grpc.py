"""PredictionService, SessionService and GetModelStatus."""

import numpy as np
import pytest
from google.protobuf.message_factory import GetMessageClass

from harness.tensors import DTYPES
from tfserving.client import example, tensor

ROW = tensor("DT_FLOAT", [1, 4], float_val=[1, 2, 3, 4])
CLASSIFY, REGRESS = "tensorflow/serving/classify", "tensorflow/serving/regress"
PRICED = {"x": tensor("DT_FLOAT", [1, 3], float_val=[1]), "bonus": tensor("DT_INT32", [1])}
EXAMPLES = {
    "example_list_with_context": {
        "examples": [example(x=[1.0, 2.0, 3.0], unused=[b"x"]), example(x=[6.0, 5.0, 4.0])],
        "context": example(bonus=[10]),
    }
}

TYPES = [
    ("BOOL", "DT_BOOL", "bool_val", [True, False]),
    ("UINT8", "DT_UINT8", "int_val", [0, 255]),
    ("UINT16", "DT_UINT16", "int_val", [0, 65535]),
    ("UINT32", "DT_UINT32", "uint32_val", [0, 2**32 - 1]),
    ("UINT64", "DT_UINT64", "uint64_val", [0, 2**64 - 1]),
    ("INT8", "DT_INT8", "int_val", [-128, 127]),
    ("INT16", "DT_INT16", "int_val", [-(2**15), 1]),
    ("INT32", "DT_INT32", "int_val", [-(2**31), 1]),
    ("INT64", "DT_INT64", "int64_val", [-(2**63), 2**53 + 1]),
    ("FP16", "DT_HALF", "half_val", [0x3C00, 0xC000]),
    ("BF16", "DT_BFLOAT16", "half_val", [0x3F80, 0xC000]),
    ("FP32", "DT_FLOAT", "float_val", [0.5, float("inf")]),
    ("FP64", "DT_DOUBLE", "double_val", [0.1, -1e300]),
    ("BYTES", "DT_STRING", "string_val", [b"", b"\0\xff"]),
]


@pytest.mark.parametrize(("model", "dtype", "field", "values"), TYPES, ids=[t[0] for t in TYPES])
def test_every_type_in_every_form(rpc, model, dtype, field, values):
    def echo(shape, **form):
        x = tensor(dtype, shape, **form)
        y = rpc("Predict", model_spec={"name": model}, inputs={"x": x}).outputs["y"]
        assert [dim.size for dim in y.tensor_shape.dim] == shape
        assert (
            y.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_name[dtype].number == y.dtype
        )
        return list(getattr(y, field))

    assert echo([2, 1], **{field: values}) == values
    assert echo([], **{field: values[1:]}) == values[1:]
    assert echo([2, 2], **{field: values}) == values + values[1:] * 2
    assert echo([0, 2]) == []
    assert not any(echo([3]))
    if model != "BYTES":
        raw = np.array(values, np.uint16 if field == "half_val" else DTYPES[model]).tobytes()
        assert echo([2], tensor_content=raw) == values


def test_a_large_tensor_comes_back_whole(rpc):
    x = np.arange(300_000, dtype=np.float32)
    inputs = {"x": tensor("DT_FLOAT", [len(x)], tensor_content=x.tobytes())}
    y = rpc("Predict", model_spec={"name": "FP32"}, inputs=inputs).outputs["y"]
    assert np.array_equal(y.float_val, x)


@pytest.mark.parametrize(
    ("choice", "version"), [({}, 2), ({"version": {"value": 1}}, 1), ({"version_label": "old"}, 1)]
)
def test_the_spec_chooses_the_version_and_says_which_answered(rpc, choice, version):
    answer = rpc("Predict", model_spec={"name": "m", **choice}, inputs={"x": ROW})
    assert answer.outputs["y"].float_val == [version, 2 * version, 3 * version, 4 * version]
    spec = answer.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("m", version, "serving_default")


def test_a_filter_or_a_signature_chooses_outputs(rpc):
    def outputs(signature="", **fields):
        spec = {"name": "priced", "signature_name": signature}
        return set(rpc("Predict", model_spec=spec, inputs=PRICED, **fields).outputs)

    assert (
        outputs() == outputs("serving_default") == outputs("price") == {"scores", "total", "same"}
    )
    assert outputs(output_filter=["same", "total"]) == {"same", "total"}
    assert outputs("total") == {"total"}


def test_graph_names_answer_to_the_names_that_clients_use(rpc):
    spec, x = {"name": "renamed"}, tensor("DT_FLOAT", [1, 1], float_val=[7])
    for name in ("input", "input:0", "serving_default_input:0"):
        assert rpc("Predict", model_spec=spec, inputs={name: x}).outputs["Identity"].float_val == [
            7
        ]
    asked = rpc("Predict", model_spec=spec, inputs={"input": x}, output_filter=["Identity:0"])
    assert list(asked.outputs) == ["Identity:0"]


def test_session_run_fetches_in_order(rpc):
    feed = [{"name": f"{name}:0", "tensor": value} for name, value in PRICED.items()]
    answer = rpc(
        "SessionRun", model_spec={"name": "priced"}, feed=feed, fetch=["total:0", "scores"]
    )
    fetched = [(named.name, list(named.tensor.float_val)) for named in answer.tensor]
    assert fetched == [("total:0", [3]), ("scores", [1, 1, 1])]
    assert answer.model_spec.version.value == 1


def classes(result):
    return [[(c.label, c.score) for c in row.classes] for row in result.classifications]


def test_examples_share_their_context(rpc):
    scores = [[("cat", 11), ("dog", 12), ("", 13)], [("cat", 16), ("dog", 15), ("", 14)]]
    whole, total = {"name": "priced"}, {"name": "priced", "signature_name": "total"}
    assert classes(rpc("Classify", model_spec=whole, input=EXAMPLES).result) == scores
    regressions = rpc("Regress", model_spec=total, input=EXAMPLES).result.regressions
    assert [regression.value for regression in regressions] == [36, 45]

    tasks = [
        {"model_spec": total, "method_name": REGRESS},
        {"model_spec": whole, "method_name": CLASSIFY},
    ]
    first, second = rpc("MultiInference", tasks=tasks, input=EXAMPLES).results
    assert first.regression_result.regressions == regressions
    assert classes(second.classification_result) == scores
    assert first.model_spec.signature_name == "total"


def test_metadata_gives_the_signature(rpc):
    answer = rpc(
        "GetModelMetadata", model_spec={"name": "renamed"}, metadata_field=["signature_def"]
    )
    found = GetMessageClass(rpc.pool.FindMessageTypeByName("tensorflow.serving.SignatureDefMap"))()
    assert answer.metadata["signature_def"].Unpack(found)
    signature = found.signature_def["serving_default"]
    assert (list(signature.inputs), list(signature.outputs)) == (["input"], ["Identity"])
    assert signature.inputs["input"].name == "serving_default_input:0"
    assert [dim.size for dim in signature.inputs["input"].tensor_shape.dim] == [-1, 1]


def test_status_gives_each_versions_state_and_error(rpc):
    available, end, invalid_argument = 30, 50, 3
    statuses = rpc("GetModelStatus", model_spec={"name": "m"}).model_version_status
    seen = [(it.version, it.state, it.status.error_code) for it in statuses]
    assert seen == [(3, end, invalid_argument), (2, available, 0), (1, available, 0)]
    assert statuses[0].status.error_message
    labelled = rpc("GetModelStatus", model_spec={"name": "m", "version_label": "old"})
    assert [it.version for it in labelled.model_version_status] == [1]


def predict(model="m", x=ROW, **spec):
    return "Predict", {"model_spec": {"name": model, **spec}, "inputs": {"x": x}}


def classify(*examples, context=None, method="Classify"):
    listed = {"example_list_with_context": {"examples": examples, "context": context}}
    return method, {"model_spec": {"name": "priced"}, "input": listed}


def tasks(*pairs):
    listed = [{"model_spec": {"name": name}, "method_name": method} for name, method in pairs]
    return "MultiInference", {"tasks": listed, "input": EXAMPLES}


X, M, INVALID = [1.0, 2.0, 3.0], {"model_spec": {"name": "m"}}, "INVALID_ARGUMENT"
REFUSALS = [
    (("Predict", {}), INVALID, "model_spec"),
    (predict("nobody"), "NOT_FOUND", "nobody"),
    (predict(version={"value": 9}), "NOT_FOUND", "version 9"),
    (predict(version={"value": -1}), INVALID, "model_spec.version"),
    (predict(version_label="new"), "NOT_FOUND", "new"),
    (predict(signature_name="train"), INVALID, "signature_name 'train'"),
    (("Predict", M), INVALID, "x"),
    (("Predict", M | {"inputs": {"z": ROW}}), INVALID, "'z' in 'inputs'"),
    (("Predict", predict()[1] | {"output_filter": ["z"]}), INVALID, "output_filter"),
    (("Predict", predict()[1] | {"output_filter": ["y", "y:0"]}), INVALID, "twice"),
    (predict(x=tensor("DT_DOUBLE", [1, 4])), INVALID, "FP64"),
    (predict(x=tensor(8, [1, 4])), INVALID, "dtype 8"),
    (predict(x=tensor("DT_FLOAT", [1, 3])), INVALID, "shape"),
    (predict(x=tensor("DT_FLOAT", [-1, 4])), INVALID, "negative"),
    (predict(x=tensor("DT_FLOAT", [1, 4], float_val=[1] * 5)), INVALID, "there are 5"),
    (predict(x=tensor("DT_FLOAT", [1, 4], tensor_content=b"abc")), INVALID, "tensor_content"),
    (predict("INT8", tensor("DT_INT8", [1], int_val=[300])), INVALID, "300"),
    (predict("BYTES", tensor("DT_STRING", [1], tensor_content=b"a")), INVALID, "string_val"),
    (predict("FP32", tensor("DT_FLOAT", [1] * 33)), INVALID, "limit is 32"),
    (predict("FP32", tensor("DT_FLOAT", [2**40], float_val=[1])), "RESOURCE_EXHAUSTED", "repeated"),
    (
        predict("BYTES", tensor("DT_STRING", [10**4], string_val=[bytes(1000)])),
        "RESOURCE_EXHAUSTED",
        "--max-body-size",
    ),
    (("SessionRun", M), INVALID, "fetch"),
    (("SessionRun", M | {"fetch": ["y"], "target": ["init"]}), INVALID, "target"),
    (("Classify", M), INVALID, "input"),
    (classify(), INVALID, "'examples' is empty"),
    (classify(example(x=X)), INVALID, "'bonus' is in neither"),
    (classify(example(x=X, bonus=[1]), context=example(bonus=[1])), INVALID, "in both"),
    (classify(example(x=X, bonus=[1]), example(x=X)), INVALID, "examples[1] lacks 'bonus'"),
    (classify(example(x=X[:2], bonus=[1])), INVALID, "examples[0]: feature 'x'"),
    (classify(example(x=X, bonus=[1.5])), INVALID, "float_list"),
    (classify(example(x=X, bonus=[2**40])), INVALID, "INT32"),
    (classify(example(x=X, bonus=[1]), method="Regress"), INVALID, "signature_name"),
    (tasks(), INVALID, "tasks"),
    (tasks(("priced", "guess")), INVALID, "method_name"),
    (tasks(("priced", CLASSIFY), ("m", CLASSIFY)), INVALID, "same model"),
    (tasks(("priced", CLASSIFY), ("priced", CLASSIFY)), INVALID, "same result"),
    (("GetModelMetadata", M), INVALID, "metadata_field"),
    (("GetModelStatus", {"model_spec": {"name": "nobody"}}), "NOT_FOUND", "nobody"),
    (("HandleReloadConfigRequest", {}), "PERMISSION_DENIED", "--allow-model-control"),
]


@pytest.mark.parametrize(("call", "code", "cause"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_a_bad_request_names_its_fault(rpc, call, code, cause):
    refusal = rpc.refusal(call[0], **call[1])
    assert refusal.startswith(code)
    assert cause in refusal
