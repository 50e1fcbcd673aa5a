"""The /v1/models routes."""

import gzip
import json
import math
import random
import subprocess
import sys

import pytest

ROW = [[1, 2, 3, 4]]
X = [1, 2, 3]


def post(server, route, body):
    response = server.post(f"/v1/models/{route}", data=json.dumps(body))
    assert response.ok, response.text
    return response.json()


@pytest.mark.parametrize(("route", "k"), [("m", 2), ("m/versions/1", 1), ("m/labels/old", 1)])
def test_each_form_is_answered_in_kind(server, route, k):
    y = [[k, 2 * k, 3 * k, 4 * k]]
    for rows in (ROW, [{"x": ROW[0]}]):
        assert post(server, f"{route}:predict", {"instances": rows}) == {"predictions": y}
    for columns in (ROW, {"x": ROW}):
        assert post(server, f"{route}:predict", {"inputs": columns}) == {"outputs": y}


def test_several_inputs_and_outputs_go_by_name(server):
    rows = [{"x": X, "bonus": 1}, {"bonus": 2, "x": X}]
    assert post(server, "priced:predict", {"instances": rows, "signature_name": "price"}) == {
        "predictions": [
            {"scores": [2, 3, 4], "total": [9], "same": 1},
            {"scores": [3, 4, 5], "total": [12], "same": 2},
        ]
    }
    assert post(server, "priced:predict", {"inputs": {"x": [X, X], "bonus": [1, 2]}}) == {
        "outputs": {"scores": [[2, 3, 4], [3, 4, 5]], "total": [[9], [12]], "same": [1, 2]}
    }
    assert post(server, "renamed:predict", {"instances": [{"input": [7]}]}) == {
        "predictions": [[7]]
    }


@pytest.mark.parametrize(
    ("model", "value"),
    [
        ("FP32", 0.5),
        ("FP32", [[], []]),
        ("FP64", [[[0.1], [-math.inf]], [[1e300], [math.inf]]]),
        ("FP16", [1.5]),
        ("INT64", [2**53 + 1]),
        ("UINT64", [2**64 - 1]),
        ("BOOL", [[True, False]]),
        ("BYTES", [['é"\0', ""]]),
        ("blob", [[{"b64": "AP8="}, {"b64": ""}]]),
        ("blob", {"b64": "+/8="}),
    ],
)
def test_values_come_back_as_they_went(server, model, value):
    assert post(server, f"{model}:predict", {"inputs": value}) == {"outputs": value}


def test_base64_is_read_as_encoders_write_it(server):
    instances = [{"b64": "+/8=\n"}, {"b64": "-_8"}, "hi"]
    expected = [{"b64": "+/8="}, {"b64": "+/8="}, {"b64": "aGk="}]
    assert post(server, "blob:predict", {"instances": instances})["predictions"] == expected
    named = [{"image_bytes": {"b64": "aGk="}}]
    assert post(server, "blob:predict", {"instances": named})["predictions"] == expected[2:]


def test_bodies_as_people_send_them(server):
    body = json.dumps({"instances": ROW}, indent=1).replace("\n", "\r\n")
    for data, headers in [
        (body.encode("utf-8-sig"), {}),
        (body.encode("utf-16"), {}),
        (gzip.compress(body.encode()), {"Content-Encoding": "gzip"}),
    ]:
        answer = server.post("/v1/models/m:predict", data=data, headers=headers)
        assert answer.json() == {"predictions": [[2, 4, 6, 8]]}


def test_classify_and_regress(server):
    body = {"examples": [{"x": X, "unused": "?"}, {"x": [6, 5, 4]}], "context": {"bonus": [10]}}
    assert post(server, "priced:classify", body) == {
        "results": [[["cat", 11], ["dog", 12], ["", 13]], [["cat", 16], ["dog", 15], ["", 14]]]
    }
    assert post(server, "priced:regress", body | {"signature_name": "total"}) == {
        "results": [36, 45]
    }
    assert post(server, "renamed:regress", {"examples": [{"input": 0.1}]}) == {"results": [0.1]}


def test_status(server):
    ok = {"error_code": "OK", "error_message": ""}
    for route in ("versions/1", "labels/old"):
        assert server.get(f"/v1/models/m/{route}").json() == {
            "model_version_status": [{"version": "1", "state": "AVAILABLE", "status": ok}],
            "name": "m",
            "ready": True,
        }
    broken, *_ = server.get("/v1/models/m").json()["model_version_status"]
    assert (broken["state"], broken["status"]["error_code"]) == ("END", "INVALID_ARGUMENT")
    for route in ("nobody", "m/versions/9", "m/labels/new", "nobody/metadata"):
        assert server.get(f"/v1/models/{route}").status_code == 404


def test_metadata(server):
    dims = [{"size": "-1", "name": ""}, {"size": "4", "name": ""}]
    info = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": dims, "unknown_rank": False}}
    signature = {
        "inputs": {"x": {"name": "x", **info}},
        "outputs": {"y": {"name": "y", **info}},
        "method_name": "tensorflow/serving/predict",
    }
    assert server.get("/v1/models/m/labels/old/metadata").json() == {
        "model_spec": {"name": "m", "version": "1", "signature_name": ""},
        "metadata": {"signature_def": {"signature_def": {"serving_default": signature}}},
    }


def test_calls_are_counted_with_those_of_v2(server):
    before = server.metric("baton_requests_total", model="renamed")
    post(server, "renamed:predict", {"instances": [[1]]})
    server.post("/v1/models/renamed:predict", data="{")
    assert server.metric("baton_requests_total", model="renamed") == before + 2
    assert "baton_requests_total" in server.get_admin("/monitoring/prometheus/metrics").text


def test_kserves_v1_client(server):
    """In a process of its own: its protobuf names clash with tritonclient's."""
    script = """if True:
        import asyncio, sys
        from kserve import InferenceRESTClient, RESTConfig
        async def main(url):
            client = InferenceRESTClient(RESTConfig(protocol="v1"))
            assert await client.is_model_ready(url, "m")
            print(await client.infer(url, {"instances": [[1, 2, 3, 4]]}, model_name="m"))
        asyncio.run(main(sys.argv[1]))"""
    output = subprocess.check_output([sys.executable, "-c", script, f"http://{server.http}"])
    assert output.splitlines()[-1] == b"{'predictions': [[2.0, 4.0, 6.0, 8.0]]}"
    assert "m" in server.get("/v1/models").json()["models"]


REFUSALS = [
    ("nobody:predict", {"instances": ROW}, 404, "nobody"),
    ("m/versions/9:predict", {"instances": ROW}, 404, "version 9"),
    ("m:predict", [], 400, "an object"),
    ("m:predict", {}, 400, "'instances' or 'inputs'"),
    ("m:predict", {"instances": ROW, "inputs": ROW}, 400, "only one"),
    ("m:predict", {"instances": []}, 400, "one or more"),
    ("m:predict", {"instances": [[1, 2, 3, 4], [1]]}, 400, "ragged"),
    ("m:predict", {"instances": [X]}, 400, "shape"),
    ("m:predict", {"instances": [["a"] * 4]}, 400, "instances: expected a number"),
    ("m:predict", {"instances": [{"z": 1}]}, 400, "'z'"),
    ("m:predict", {"instances": ROW, "signature_name": 1}, 400, "signature_name"),
    ("m:predict", {"instances": ROW, "signature_name": "train"}, 400, "'train'"),
    ("m:predict", {"inputs": {"x": ROW, "x:0": ROW}}, 400, "twice"),
    ("priced:predict", {"instances": [X]}, 400, "by name"),
    ("priced:predict", {"instances": [{"x": X}, {"x": X, "bonus": 1}]}, 400, "earlier item lacks"),
    ("priced:predict", {"instances": [{"x": X}, {"x": X[:2]}]}, 400, "instances[1]: input 'x'"),
    ("INT8:predict", {"inputs": 300}, 400, "INT8"),
    ("blob:predict", {"inputs": {"b64": "!"}}, 400, "base64"),
    ("BYTES:predict", {"inputs": {"b64": "/w=="}}, 400, "_bytes"),
    ("FP32:predict", {"inputs": [0] * 2**21}, 413, "--max-body-size"),
    ("priced:classify", {"examples": [{"x": X}]}, 400, "'bonus'"),
    ("m:regress", {"examples": [{"x": ROW[0]}]}, 400, "one value"),
    ("INT8:classify", {"examples": [{"x": 1}]}, 400, "floating-point"),
    ("FP32:classify", {"examples": [{}] * 10**4, "context": {"x": [0] * 10**4}}, 413, "repeated"),
]


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"), REFUSALS, ids=[r[3] for r in REFUSALS]
)
def test_a_bad_request_names_its_fault(server, route, body, status, cause):
    response = server.post(f"/v1/models/{route}", json=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("priced:predict", {"instances": [{"x": X, "bonus": 1}, {"x": X, "bonus": 2}]}),
        ("priced:classify", {"context": {"bonus": 1}, "examples": [{"x": X}, {"x": X}]}),
        ("blob:predict", {"signature_name": "", "inputs": [[{"b64": "aGk="}, "a"]]}),
    ],
)
def test_no_damage_to_a_body_is_the_servers_fault(server, route, body):
    chance, text = random.Random(9), json.dumps(body)
    pieces = ["", "[", "]", "{", "}", ",", '"', "[]", "{}", "null", "1e99", '"x":', '"b64":']
    for _ in range(100):
        start = chance.randrange(len(text))
        damaged = text[:start] + chance.choice(pieces) + text[start + chance.randrange(8) :]
        assert server.post(f"/v1/models/{route}", data=damaged).status_code in (200, 400), damaged
