"""Runs in TensorFlow's environment: `export FOLDER`, or `call FOLDER HTTP GRPC`."""

import json
import sys
import urllib.request

import grpc
import keras
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    input_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
    session_service_pb2,
)

LABELS = ["setosa", "versicolor", "virginica"]


def export(folder):
    keras.utils.set_random_seed(9)
    size, site = keras.Input((4,), name="size"), keras.Input((1,), dtype="int64", name="site")
    embedded = keras.layers.Flatten()(keras.layers.Embedding(5, 2)(site))
    hidden = keras.layers.Dense(8, "relu")(keras.layers.Concatenate()([size, embedded]))
    outputs = {
        "scores": keras.layers.Dense(3, "softmax")(hidden),
        "weight": keras.layers.Dense(1)(hidden),
    }
    keras.Model({"size": size, "site": site}, outputs).export(f"{folder}/1")
    with open(f"{folder}/labels.txt", "w") as labels:
        labels.write("\n".join(LABELS))


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def call(folder, http, address):
    size = np.random.default_rng(9).normal(size=(5, 4)).astype(np.float32)
    inputs = {"size": size, "site": np.full((5, 1), 3)}
    saved = tf.saved_model.load(f"{folder}/1")
    signature = saved.signatures["serving_default"]
    expected = {name: y.numpy() for name, y in signature(**inputs).items()}

    channel = grpc.insecure_channel(address)
    predictions = prediction_service_pb2_grpc.PredictionServiceStub(channel)
    management = model_service_pb2_grpc.ModelServiceStub(channel)
    spec = {"name": "iris", "signature_name": "serving_default", "version": {"value": 1}}

    # tensor_content, and a typed list that relies on its last value being repeated.
    protos = {"size": tf.make_tensor_proto(size), "site": tf.make_tensor_proto(3, tf.int64, (5, 1))}
    answer = predictions.Predict(predict_pb2.PredictRequest(model_spec=spec, inputs=protos))
    assert set(answer.outputs) == set(expected)
    for name, y in expected.items():
        close(tf.make_ndarray(answer.outputs[name]), y)
        close(answer.outputs[name].float_val, y.ravel())

    feed = [{"name": f"serving_default_{name}:0", "tensor": x} for name, x in protos.items()]
    run = session_service_pb2.SessionRunRequest(model_spec=spec, feed=feed, fetch=["weight"])
    # The package has this service's messages and no stub.
    ran = channel.unary_unary("/tensorflow.serving.SessionService/SessionRun")
    [fetched] = session_service_pb2.SessionRunResponse.FromString(
        ran(run.SerializeToString())
    ).tensor
    close(tf.make_ndarray(fetched.tensor), expected["weight"])

    examples = input_pb2.Input()
    listed = examples.example_list_with_context
    listed.context.features.feature["site"].int64_list.value.append(3)
    for row in size:
        listed.examples.add().features.feature["size"].float_list.value.extend(row)
    weight = {"name": "iris", "signature_name": "weight"}
    request = classification_pb2.ClassificationRequest(model_spec=spec, input=examples)
    classified = predictions.Classify(request).result
    close(
        [[c.score for c in row.classes] for row in classified.classifications], expected["scores"]
    )
    assert [c.label for c in classified.classifications[0].classes] == LABELS
    request = regression_pb2.RegressionRequest(model_spec=weight, input=examples)
    regressed = predictions.Regress(request).result
    close([[r.value] for r in regressed.regressions], expected["weight"])
    tasks = [
        {"model_spec": spec, "method_name": tf.saved_model.CLASSIFY_METHOD_NAME},
        {"model_spec": weight, "method_name": tf.saved_model.REGRESS_METHOD_NAME},
    ]
    request = inference_pb2.MultiInferenceRequest(tasks=tasks, input=examples)
    first, second = predictions.MultiInference(request).results
    assert (first.classification_result, second.regression_result) == (classified, regressed)

    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec=spec, metadata_field=["signature_def"]
    )
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert predictions.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    described = signatures.signature_def["serving_default"].inputs
    assert set(described) == set(inputs)
    for name, wanted in signature.structured_input_signature[1].items():
        assert tf.TensorSpec(described[name].tensor_shape, described[name].dtype, name) == wanted

    def rest(route, body=None):
        data = body and json.dumps(body).encode()
        with urllib.request.urlopen(f"http://{http}/v1/models/iris{route}", data) as response:
            return json.load(response)

    rows = [{"size": row, "site": [3]} for row in size.tolist()]
    by_row = rest(":predict", {"instances": rows})["predictions"]
    by_column = rest(":predict", {"inputs": {n: x.tolist() for n, x in inputs.items()}})["outputs"]
    for name, y in expected.items():
        close([row[name] for row in by_row], y)
        close(by_column[name], y)
    as_json = rest("/metadata")["metadata"]["signature_def"]
    assert json_format.ParseDict(as_json, get_model_metadata_pb2.SignatureDefMap()) == signatures

    reload = model_management_pb2.ReloadConfigRequest()
    config = reload.config.model_config_list.config.add(name="flower", base_path=folder)
    config.model_platform = "tensorflow"
    config.model_version_policy.specific.versions.append(1)
    config.version_labels["stable"] = 1
    assert management.HandleReloadConfigRequest(reload).status.error_code == 0
    labelled = {"name": "flower", "version_label": "stable"}
    request = get_model_status_pb2.GetModelStatusRequest(model_spec=labelled)
    [status] = management.GetModelStatus(request).model_version_status
    assert (status.version, status.state) == (1, status.AVAILABLE)


{"export": export, "call": call}[sys.argv[1]](*sys.argv[2:])
