"""Parameters, compression, configuration, statistics and the model repository."""

import gzip
import json
import zlib

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from harness import Refused, models
from harness.wires import HEADER_LENGTH

X = {"x": np.float32([1, 2])}
REQUEST = json.dumps({"inputs": [{"name": "x", "shape": [1], "datatype": "FP32", "data": [7]}]})
SEVENS = json.dumps(
    {"inputs": [{"name": "x", "shape": [999], "datatype": "FP32", "data": [7] * 999}]}
)
INFER = "/v2/models/fp32/infer"
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress}


@pytest.mark.parametrize(
    "content_type",
    [None, "application/json", "application/x-www-form-urlencoded", "text/plain; charset=utf-8"],
)
def test_any_content_type_will_do(server, content_type):
    response = server.post(INFER, data=REQUEST, headers={"Content-Type": content_type})
    assert response.json()["outputs"][0]["data"] == [7]


@pytest.mark.parametrize("sent", COMPRESSORS)
@pytest.mark.parametrize("wanted", COMPRESSORS)
def test_http_compression(server, sent, wanted):
    headers = {"Content-Encoding": sent, "Accept-Encoding": wanted}
    response = server.post(INFER, data=COMPRESSORS[sent](SEVENS.encode()), headers=headers)
    assert response.headers["Content-Encoding"] == wanted
    assert response.json()["outputs"][0]["data"] == [7] * 999


@pytest.mark.parametrize("count", [1, 900, 2**20])
@pytest.mark.parametrize("kind", ["noise", "sparse"])
def test_an_answer_is_compressed_only_where_that_pays(server, kind, count):
    x = np.random.default_rng(0).normal(size=count).astype(np.float32)
    x *= np.float32(kind == "noise") + (x > 2)
    response = server.post(INFER, data=x.tobytes(), headers={HEADER_LENGTH: "0"})
    assert "gzip" in response.request.headers["Accept-Encoding"]
    assert response.content.endswith(x.tobytes())
    assert ("Content-Encoding" in response.headers) == (kind == "sparse" and count > 1)


@pytest.mark.parametrize(
    ("accepted", "used"),
    [("br", None), ("identity", None), ("gzip;q=0", None), ("gzip;q=0, deflate", "deflate")],
)
def test_only_an_accepted_encoding_is_used(server, accepted, used):
    response = server.post(INFER, data=SEVENS, headers={"Accept-Encoding": accepted})
    assert response.headers.get("Content-Encoding") == used


@pytest.mark.parametrize(
    ("encoding", "body"),
    [("br", REQUEST), ("gzip", REQUEST), ("gzip", gzip.compress(REQUEST.encode())[:-12])],
    ids=["unknown", "not-compressed", "cut-short"],
)
def test_a_body_that_cannot_be_decompressed_is_refused(server, encoding, body):
    response = server.post(INFER, data=body, headers={"Content-Encoding": encoding})
    assert response.status_code in (400, 415)
    assert encoding in response.json()["error"]


@pytest.mark.parametrize(
    ("model", "body", "shape"),
    [("auto", np.float32([1, 2, 3]).tobytes(), [1, 3]), ("bytes", b"\xff\0any bytes", [1])],
    ids=["one-row", "one-string"],
)
def test_a_raw_binary_request_takes_its_shape_from_the_model(server, model, body, shape):
    response = server.post(f"/v2/models/{model}/infer", data=body, headers={HEADER_LENGTH: "0"})
    head = json.loads(response.content[: int(response.headers[HEADER_LENGTH])])
    assert head["outputs"][0]["shape"] == shape
    assert response.content.endswith(body)


@pytest.mark.parametrize(("model", "size"), [("add", 16), ("nb2", 16), ("fp32", 7)])
def test_a_raw_binary_request_with_no_single_meaning_is_refused(server, model, size):
    path = f"/v2/models/{model}/infer"
    assert server.post(path, data=bytes(size), headers={HEADER_LENGTH: "0"}).status_code == 400


@pytest.mark.parametrize(
    "parameters",
    [
        {"mine": "text", "flag": True, "count": 3},
        {"priority": 1, "timeout": 60_000_000},
        {"priority": 0, "timeout": 0, "sequence_id": 0},
    ],
    ids=["custom", "schedule", "unset"],
)
def test_harmless_parameters_are_accepted(client, parameters):
    assert client.infer("fp32", X, parameters=parameters)["y"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sequence_id", 7),
        ("sequence_id", "a"),
        ("sequence_start", True),
        ("sequence_end", True),
        ("timeout", "soon"),
        ("timeout", -1),
        ("priority", "high"),
        ("priority", -1),
    ],
)
def test_other_parameters_are_refused_by_name(client, name, value):
    with pytest.raises(Refused, match=f"400.*{name}"):
        client.infer("fp32", X, parameters={name: value})


@pytest.mark.parametrize("version", ["", "-1", "10", "010"])
def test_ways_to_name_a_version(client, version):
    assert client.infer("verall", X, version=version).version == 10


@pytest.fixture(params=["http", "grpc"])
def connect(request):
    """Gives Triton's own client for a server, and its options for answers as dictionaries."""
    if request.param == "http":
        return lambda server: (tritonclient.http.InferenceServerClient(server.http), {})
    return lambda server: (tritonclient.grpc.InferenceServerClient(server.grpc), {"as_json": True})


def test_configuration(server, connect):
    triton, as_json = connect(server)
    config = triton.get_model_config("add", **as_json)
    config = config.get("config", config)
    assert config["max_batch_size"] == 4
    assert [(i["name"], i["data_type"], list(map(int, i["dims"]))) for i in config["input"]] == [
        ("a", "TYPE_FP32", [2]),
        ("b", "TYPE_FP32", [2]),
    ]


def test_statistics(serve, repository, connect):
    repository.publish("m", 1, models.times(1))
    server = serve(repository)
    for rows in (1, 3):
        server.client().infer("m", {"x": np.ones((rows, 4), np.float32)})
    with pytest.raises(Refused):
        server.client().infer("m", {"x": np.ones((1, 5), np.float32)})

    triton, as_json = connect(server)
    [one] = triton.get_inference_statistics("m", **as_json)["model_stats"]
    assert triton.get_inference_statistics(**as_json)["model_stats"] == [one]
    assert (int(one["inference_count"]), int(one["execution_count"])) == (4, 2)
    assert [int(one["inference_stats"][k]["count"]) for k in ("success", "fail")] == [2, 1]


def test_model_control(serve, repository, connect):
    repository.publish("m", 1, models.times(1))
    server = serve(repository, allow_model_control=True, poll_interval=0)
    triton, _ = connect(server)

    triton.unload_model("m")
    server.wait_for_versions("m")
    assert not triton.is_model_ready("m")
    assert server.post("/v2/repository/index", json={"ready": True}).json() == []

    repository.publish("m", 2, models.times(2))
    repository.publish("new", 3, models.times(3))
    for name, version in (("m", 2), ("new", 3)):
        triton.load_model(name)
        assert server.client().infer(name, {"x": np.ones((1, 4), np.float32)}).version == version

    repository.publish("broken", 1, b"not a model")
    for name in ("broken", "absent"):
        with pytest.raises(InferenceServerException, match=name):
            triton.load_model(name)
    with pytest.raises(InferenceServerException, match="config"):
        triton.load_model("m", config="{}")


def test_model_control_is_off_by_default(server, connect):
    triton, _ = connect(server)
    for change in (triton.load_model, triton.unload_model):
        with pytest.raises(InferenceServerException, match="--allow-model-control"):
            change("fp32")
    assert triton.is_model_ready("fp32")
