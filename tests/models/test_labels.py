"""Where labels come from, and text files as people save them."""

import codecs
import json

import numpy as np
import pytest

from harness import Load, eventually, models
from harness.config import status

VECTOR = models.identity()
LABELS = "café: noir\n\n日本\nlast one\n"
LABELLED = ["4:0:café: noir", "3:1", "2:2:日本", "1:3:last one"]
CONFIG = """# Réglages
output {
  name: "y"
  label_filename: "classes.txt"
}
"""
ID2LABEL = {"id2label": {"3": "last one", "0": "café: noir", "2": "日本"}}
REQUEST = {"inputs": [{"name": "x", "shape": [1], "datatype": "BYTES", "data": ["é日"]}]}

SAVED = {
    "clean": str.encode,
    "no-final-newline": lambda text: text.rstrip("\n").encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-8-bom": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


def classes(server, name):
    request = {"x": np.float32([4, 3, 2, 1])}
    answer = server.client().infer(name, request, outputs={"y": {"classification": 4}})
    return [entry.decode() for entry in answer["y"]]


def pretty(value):
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


@pytest.fixture(params=SAVED)
def save(request):
    return SAVED[request.param]


def test_labels_txt(server, served, save):
    assert classes(server, served(VECTOR, labels=save(LABELS))) == LABELLED


def test_label_filename_in_config_pbtxt(server, repository, save, tmp_path):
    repository.write(f"{tmp_path.name}/classes.txt", save(LABELS))
    repository.publish(tmp_path.name, 1, VECTOR, config=save(CONFIG))
    server.wait_for_versions(tmp_path.name, 1)
    assert classes(server, tmp_path.name) == LABELLED


def test_id2label_in_config_json(server, served, save):
    name = served(VECTOR, files={"config.json": save(pretty(ID2LABEL))})
    assert classes(server, name) == LABELLED


def test_request_files(server, served, save):
    name = served(models.identity(object), files={"warmup/sample.json": save(pretty(REQUEST))})
    response = server.post(f"/v2/models/{name}/infer", data=save(pretty(REQUEST)))
    assert response.json()["outputs"][0]["data"] == ["é日"]


def test_labels_in_an_unknown_encoding_are_not_guessed_at(refused):
    assert "labels.txt" in refused(VECTOR, labels="café\n".encode("cp1252"))


def test_a_missing_label_file_is_named(refused):
    assert "classes.txt" in refused(VECTOR, config=CONFIG)


def test_a_versions_own_labels_win(server, repository):
    repository.write("layers/labels.txt", "shared\n")
    repository.publish("layers", 1, VECTOR)
    server.wait_for_versions("layers", 1)
    assert classes(server, "layers")[0] == "4:0:shared"

    repository.publish("layers", 2, VECTOR, labels="own\n", files={"config.json": pretty(ID2LABEL)})
    server.wait_for_versions("layers", 2)
    assert classes(server, "layers")[0] == "4:0:own"


def test_labels_swap_with_the_weights(server, repository):
    def labelled_by_its_version(x, answer):
        best = x.argmax()
        expected = f"{x.max() * answer.version:.0f}:{best}:v{answer.version}"
        assert answer["y"].tolist() == [[expected.encode()]]

    def publish(version):
        repository.publish("swapped", version, models.times(version), labels=f"v{version}\n" * 4)

    publish(1)
    server.wait_for_versions("swapped", 1)
    outputs = {"y": {"classification": 1}}
    with Load(server, "swapped", outputs=outputs, check=labelled_by_its_version) as load:
        for version in (2, 3):
            publish(version)
            load.wait_for_version(version)


def test_a_label_file_of_the_wrong_length_is_pointed_out(serve, repository):
    model = models.parse("g (float[n, 3] x) => (float[n, 3] y) { y = Identity(x) }")
    repository.publish("m", 1, model, labels="cat\ndog\n")
    assert "has 3 classes, but there are 2 labels" in serve(repository).log()


def test_labels_go_to_the_outputs_that_have_their_classes(server, served):
    model = models.parse(
        """g (float[n, 2] x) => (float[n, 2] scores, int64[n] best, float[n, 4] embedding) {
            scores = Identity(x)
            best = ArgMax<axis = 1, keepdims = 0>(x)
            embedding = Concat<axis = 1>(x, x)
        }"""
    )
    outputs = {name: {"classification": 1} for name in ("scores", "best", "embedding")}
    name = served(model, labels="cat\ndog\n")
    answer = server.client().infer(name, {"x": np.float32([[1, 5]])}, outputs=outputs)
    assert [answer[output].item() for output in outputs] == [b"5:1:dog", b"1:0", b"5:1"]


SCORES = {
    "declared": "g (float[n, 2] x) => (float[n, 2] y) { y = Identity(x) }",
    "left-open": "g (float[n, 2] x) => (float[n, k] y) { y = Softmax(x) }",
    "no-rule": """g (float[n, 2] x) => (float[n, k] y) {
        two = Constant<value = int64[1] {2}>() y = CenterCropPad<axes = [1]>(x, two)
    }""",
}


@pytest.mark.parametrize("scores", SCORES)
def test_a_title_row_shifts_no_label(server, served, save, scores):
    model, x = models.parse(SCORES[scores]), {"x": np.float32([[1, 5]])}
    titled = served(model, labels=save("label\ncat\ndog\n"))
    plain = served(model, labels=save("cat\ndog\n\n \n"))
    best = {"y": {"classification": 1}}
    assert server.client().infer(plain, x, outputs=best)["y"].item().endswith(b":1:dog")
    assert server.client().infer(titled, x, outputs=best)["y"].item().endswith(b":1")
    assert status(server, plain)["problems"] == []
    [problem] = eventually(lambda: status(server, titled)["problems"], "the problem")
    assert problem["reason"] == "InvalidConfig"
    assert "'y' has 2 classes, but there are 3 labels" in problem["message"]


def test_an_encoder_that_kept_a_classifiers_id2label_has_no_problem(server, served):
    name = served(models.parse(SCORES["declared"]), files={"config.json": pretty(ID2LABEL)})
    best = {"y": {"classification": 1}}
    assert server.client().infer(name, {"x": np.float32([[5, 1]])}, outputs=best)["y"] == b"5:0"
    assert status(server, name)["problems"] == []
