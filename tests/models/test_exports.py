"""Each library's default export, with no config, answers as Python's onnxruntime does."""

import subprocess
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pandas
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from onnxruntime.transformers.optimizer import optimize_model
from skl2onnx import to_onnx
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from harness import WIRES, models, python_in

IRIS = load_iris()
X, Y = IRIS.data.astype(np.float32), IRIS.target
SPECIES = IRIS.target_names[Y]
WITH_GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.float32("nan"), X)
FEATURES = [("X", FloatTensorType([None, 4]))]


def from_sklearn(estimator, y=Y):
    return to_onnx(estimator.fit(X, y), X[:1]), {"X": X}


def pipeline_with_string_columns():
    table = pandas.DataFrame({"length": X[:, 0], "city": np.resize(["Köln", "", "東京"], len(X))})
    columns = make_column_transformer((StandardScaler(), ["length"]), (OneHotEncoder(), ["city"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(table, SPECIES)
    return to_onnx(pipeline, table[:1]), {name: table[[name]].to_numpy() for name in table}


def from_lightgbm(kind):
    booster = kind(n_estimators=5, n_jobs=1, verbose=-1).fit(WITH_GAPS, Y)
    return onnxmltools.convert_lightgbm(booster, initial_types=FEATURES), {"X": WITH_GAPS}


def from_xgboost(kind):
    booster = kind(n_estimators=5, n_jobs=1).fit(WITH_GAPS, Y)
    return onnxmltools.convert_xgboost(booster, initial_types=FEATURES), {"X": WITH_GAPS}


EXPORTS = {
    "sklearn-classifier": lambda: from_sklearn(LogisticRegression(max_iter=500)),
    "sklearn-binary": lambda: from_sklearn(LogisticRegression(), Y == 1),
    "sklearn-string-classes": lambda: from_sklearn(RandomForestClassifier(5), SPECIES),
    "sklearn-regressor": lambda: from_sklearn(GradientBoostingRegressor(n_estimators=5)),
    "sklearn-clusters": lambda: from_sklearn(KMeans(3, random_state=0)),
    "sklearn-pipeline": pipeline_with_string_columns,
    "sklearn-neighbours": lambda: from_sklearn(KNeighborsClassifier()),
    "sklearn-perceptron": lambda: from_sklearn(MLPClassifier(tol=0.1, random_state=0)),
    "sklearn-support-vectors": lambda: from_sklearn(SVC(), Y == 1),
    "lightgbm-classifier": lambda: from_lightgbm(lightgbm.LGBMClassifier),
    "lightgbm-regressor": lambda: from_lightgbm(lightgbm.LGBMRegressor),
    "xgboost-classifier": lambda: from_xgboost(xgboost.XGBClassifier),
    "xgboost-regressor": lambda: from_xgboost(xgboost.XGBRegressor),
}


def is_merged(server, name):
    return "dynamic_batching" in server.get(f"/v2/models/{name}/config").json()


def assert_matches_onnxruntime(server, name, model, inputs):
    session = onnxruntime.InferenceSession(model)
    names = [output.name for output in session.get_outputs()]
    reference = dict(zip(names, session.run(None, inputs), strict=True))
    for wire in WIRES:
        outputs = server.client(wire).infer(name, inputs).outputs
        assert list(outputs) == names
        for output, right in reference.items():
            if isinstance(right, list):  # A ZipMap, whose keys these exporters sort.
                right = np.float32([[row[key] for key in sorted(row)] for row in right])
            if right.dtype == object:
                assert np.vectorize(bytes.decode)(outputs[output]).tolist() == right.tolist()
            else:
                np.testing.assert_allclose(outputs[output], right, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("export", EXPORTS)
def test_tabular_exports(server, served, export):
    model, inputs = EXPORTS[export]()
    name = served(model)
    assert is_merged(server, name)
    for rows in (slice(1), slice(None)):
        some = {column: values[rows] for column, values in inputs.items()}
        assert_matches_onnxruntime(server, name, model.SerializeToString(), some)


@pytest.mark.parametrize("classes", [SPECIES, np.array([100, -3, 20])[Y]], ids=["text", "numbers"])
def test_a_zipmap_is_a_matrix_with_its_keys_as_labels(server, served, classes):
    classifier = LogisticRegression(max_iter=500)
    name = served(from_sklearn(classifier, classes)[0])

    described = {"name": "output_probability", "datatype": "FP32", "shape": [-1, 3]}
    assert described in server.get(f"/v2/models/{name}").json()["outputs"]
    best = {"output_probability": {"classification": 1}}
    found = server.client().infer(name, {"X": X}, outputs=best)["output_probability"]
    labels = [entry.decode().split(":")[2] for [entry] in found]
    assert labels == list(map(str, classifier.predict(X)))


def test_lightgbm_classifies_each_row(server, served):
    name = served(from_lightgbm(lightgbm.LGBMClassifier)[0])
    best = {"probabilities": {"classification": 1}}
    found = server.client().infer(name, {"X": X[[0, 80, 140]]}, outputs=best)["probabilities"]
    assert [entry.split(b":")[1] for [entry] in found] == [b"0", b"1", b"2"]


def serve_export(served, folder, python, script, *arguments):
    """Gives the model's name and its inputs."""
    subprocess.run([python, Path(__file__).with_name(script), *arguments], cwd=folder, check=True)
    files = {path.name: path.read_bytes() for path in (folder / "model").iterdir()}
    return served(None, files=files), dict(np.load(folder / "inputs.npz"))


@pytest.mark.full
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("export", ["convnet", "convnet_torchscript", "sentiment", "minilm"])
def test_pytorch_and_hugging_face_exports(server, served, tmp_path, export):
    name, inputs = serve_export(served, tmp_path, python_in("torch"), "export_torch.py", export)
    assert_matches_onnxruntime(server, name, tmp_path / "model/model.onnx", inputs)
    if export == "sentiment":
        best = server.client().infer(name, inputs, outputs={"logits": {"classification": 1}})
        assert [entry.split(b":")[2] for [entry] in best["logits"]] == [b"POSITIVE", b"NEGATIVE"]


@pytest.mark.full
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("exporter", ["optimum", "dynamo", "torchscript"])
@pytest.mark.parametrize("network", ["resnet", "vit", "minilm", "distilbert", "bert"])
def test_real_networks_are_merged_from_every_exporter(
    server, served, repository, tmp_path, network, exporter
):
    python = python_in("optimum" if exporter == "optimum" else "torch")
    name, inputs = serve_export(served, tmp_path, python, "export_networks.py", network, exporter)
    assert is_merged(server, name)
    together = server.client("grpc").infer(name, inputs).outputs
    session = onnxruntime.InferenceSession(tmp_path / "model/model.onnx")
    for row in range(3):
        alone = session.run(None, {column: x[row : row + 1] for column, x in inputs.items()})
        for found, wanted in zip(together.values(), alone, strict=True):
            np.testing.assert_allclose(found[row], wanted[0], 1e-3, 1e-3)
    repository.remove(name)


def test_a_transformer_that_onnx_runtime_has_optimised_is_merged(server, served):
    model = optimize_model(models.minilm(), num_heads=12, hidden_size=384, opt_level=0).model
    assert "com.microsoft" in {node.domain for node in model.graph.node}
    assert is_merged(server, served(model))


def test_a_network_of_quantised_operators_is_merged(server, served, tmp_path):
    class Samples(CalibrationDataReader):
        requests = iter([{"x": X[:32].reshape(2, 4, 4, 4)}])

        def get_next(self):
            return next(self.requests, None)

    graph = """g (float[n, 4, 4, 4] x) => (float[n, 2] y) {
        maps = Conv(x, kernels) gate = Sigmoid(maps) gated = Mul(maps, gate) sum = Add(gated, x)
        both = Concat<axis = 1>(sum, x) pooled = GlobalAveragePool(both) flat = Flatten(pooled)
        y = Gemm(flat, weights, bias)
    }"""
    model = models.parse(graph, kernels=X[:4, :, None, None], weights=X[:8, :2], bias=X[0, :2])
    quantize_static(
        model,
        tmp_path / "int8.onnx",
        Samples(),
        QuantFormat.QOperator,
        activation_type=QuantType.QUInt8,
    )
    assert is_merged(server, served((tmp_path / "int8.onnx").read_bytes()))
