"""Recorded requests 97 to 116: routes, health, metadata and the repository."""

import numpy as np
import pytest
import requests


def described(name, datatype, shape):
    return {"name": name, "datatype": datatype, "shape": shape}


def identity(name, versions, datatype, shape):
    return {
        "name": name,
        "versions": versions,
        "platform": "onnxruntime_onnx",
        "inputs": [described("x", datatype, shape)],
        "outputs": [described("y", datatype, shape)],
    }


ERRORS = {
    97: ("GET", "/v2/models/fp32/infer", 405, "POST"),
    98: ("GET", "/v2/nope", 404, "/v2/nope"),
    99: ("POST", "/v2/health/live", 405, "GET"),
    108: ("GET", "/v2/models/nope", 404, "nope"),
    110: ("GET", "/v2/models/ver/versions/1/ready", 400, "ver"),
    111: ("GET", "/v2/models/nope/ready", 400, "nope"),
    114: ("GET", "/v2/models/nope/stats", 400, "nope"),
    116: ("POST", "/v2/repository/models/ver/load", 403, "--allow-model-control"),
}
PROBES = {101: "/v2/health/live", 102: "/v2/health/ready", 109: "/v2/models/ver/ready"}
METADATA = {
    103: {
        "name": "add",
        "versions": ["1"],
        "platform": "onnxruntime_onnx",
        "inputs": [described(name, "FP32", [-1, 2]) for name in "ab"],
        "outputs": [described(name, "FP32", [-1, 2]) for name in "sd"],
    },
    104: identity("ver", ["10"], "FP32", [-1]),
    105: identity("verall", ["1", "2", "10"], "FP32", [-1]),
    106: identity("bytes", ["1"], "BYTES", [-1]),
    107: identity("auto", ["1"], "FP32", [-1, 3]),
}


@pytest.mark.parametrize("case", ERRORS)
def test_errors(server, case):
    method, path, status, word = ERRORS[case]
    response = requests.request(method, f"http://{server.http}{path}")
    assert response.status_code == status
    assert word in response.json()["error"]


@pytest.mark.parametrize("case", PROBES)
def test_probes(server, case):
    assert server.get(PROBES[case]).status_code == 200


@pytest.mark.parametrize("case", METADATA)
def test_model_metadata(server, case):
    assert server.get(f"/v2/models/{METADATA[case]['name']}").json() == METADATA[case]


def test_100_server_metadata_advertises_only_what_works(server):
    metadata = server.get("/v2").json()
    assert metadata["name"] == "baton"
    assert metadata["version"]
    assert sorted(metadata["extensions"]) == [
        "binary_tensor_data",
        "classification",
        "model_configuration",
        "model_repository",
        "parameters",
        "schedule_policy",
        "statistics",
    ]


def test_112_a_model_with_no_config_file_has_a_derived_one(server):
    config = server.get("/v2/models/auto/config").json()
    assert (config["name"], config["platform"]) == ("auto", "onnxruntime_onnx")
    assert config["backend"] == "onnxruntime"
    assert config["max_batch_size"] > 0
    for tensors, name in ((config["input"], "x"), (config["output"], "y")):
        assert [(t["name"], t["data_type"], t["dims"]) for t in tensors] == [
            (name, "TYPE_FP32", [3])
        ]


def test_113_statistics_count_one_version(server):
    server.client().infer("verall", {"x": np.float32([1])}, version=2)
    [statistics] = server.get("/v2/models/verall/versions/2/stats").json()["model_stats"]
    assert (statistics["name"], statistics["version"]) == ("verall", "2")
    assert statistics["last_inference"] > 1.7e12
    assert (statistics["inference_count"], statistics["execution_count"]) == (1, 1)
    durations = statistics["inference_stats"]
    assert durations["fail"] == {"count": 0, "ns": 0}
    assert durations["success"]["count"] == durations["queue"]["count"] == 1
    assert durations["success"]["ns"] >= durations["compute_infer"]["ns"] > 0


def test_115_the_index_lists_each_served_version(server):
    index = server.post("/v2/repository/index").json()
    ready = [(entry["name"], entry["version"]) for entry in index if entry["state"] == "READY"]
    assert [entry for entry in ready if entry[0] in ("add", "ver", "verall")] == [
        ("add", "1"),
        ("ver", "10"),
        ("verall", "1"),
        ("verall", "2"),
        ("verall", "10"),
    ]
