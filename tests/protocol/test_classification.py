import numpy as np
import pytest

from harness import Refused
from harness.tensors import DTYPES

NUMERIC = [datatype for datatype in DTYPES if datatype not in ("BOOL", "BYTES")]


def classify(client, model, x, count, **parameters):
    outputs = {"y": {"classification": count, **parameters}}
    return client.infer(model, {"x": x}, outputs=outputs)["y"].astype(str)


@pytest.mark.parametrize("datatype", NUMERIC)
def test_agrees_with_a_stable_sort(client, datatype):
    random = np.random.default_rng(1)
    for size, count in [(1, 1), (7, 3), (100, 100), (1000, 5), (3000, 200)]:
        scores = random.integers(0, 100, size)
        best = np.argsort(-scores, kind="stable")[:count]
        found = classify(client, datatype.lower(), scores.astype(DTYPES[datatype]), count)
        assert found.tolist() == [f"{scores[i]}:{i}" for i in best]


@pytest.mark.parametrize("datatype", ["FP16", "BF16", "FP32", "FP64"])
def test_scores_read_back_exactly(server, datatype):
    scores = (10.0 ** np.random.default_rng(2).uniform(-7, 4, 200)).astype(DTYPES[datatype])
    for entry in classify(server.client(), datatype.lower(), scores, 200):
        score, index = entry.split(":")
        assert scores.dtype.type(float(score)) == scores[int(index)]


def test_a_model_with_no_config_is_classified_row_by_row(client):
    found = classify(client, "auto", np.float32([[1, 3, 2], [6, 5, 4]]), 1)
    assert found.tolist() == [["3:1"], ["6:0"]]


def test_the_last_axis_labels_each_token(client):
    scores = np.float32([[[1, 3, 2], [9, 0, 4]], [[0, 0, 7], [-1, -2, -3]]])
    assert classify(client, "tokens", scores, 2, classification_axis=-1).tolist() == [
        [["3:1:dog", "2:2:fox"], ["9:0:cat", "4:2:fox"]],
        [["7:2:fox", "0:0:cat"], ["-1:0:cat", "-2:1:dog"]],
    ]


def test_the_last_axis_of_no_tokens_is_empty(client):
    found = classify(client, "tokens", np.zeros((2, 0, 3), np.float32), 2, classification_axis=-1)
    assert found.shape == (2, 0, 2)


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"classification": 1, "classification_axis": 0}, "classification_axis"),
        ({"classification": 1, "classification_axis": "last"}, "classification_axis"),
        ({"classification_axis": -1}, "classification"),
        ({"classification": 1, "shared_memory_region": "r"}, "shared_memory_region"),
    ],
)
def test_parameters_that_make_no_sense_are_refused(client, parameters, named):
    with pytest.raises(Refused, match=f"400.*{named}"):
        client.infer("tokens", {"x": np.ones((1, 1, 3), np.float32)}, outputs={"y": parameters})


def test_a_row_may_have_a_million_elements_and_no_more(server):
    client = server.client("binary")
    scores = np.zeros(1_000_001, np.uint8)
    scores[999_999] = 1
    assert classify(client, "uint8", scores[:-1], 1).tolist() == ["1:999999"]
    with pytest.raises(Refused, match=r"400.*1,?000,?000"):
        classify(client, "uint8", scores, 1)
