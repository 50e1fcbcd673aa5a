"""Clients written for other servers, unchanged."""

import asyncio
import csv
import json
import queue
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import tritonclient.http.aio
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.utils import InferenceServerException

from harness import program
from harness.programs import perf_analyzer

SCORES = np.float32([[1, 3, 2], [6, 5, 4]])
BEST = [[b"3:1:dog"], [b"6:0:cat"]]


def inputs(api, x=SCORES, datatype="FP32"):
    return [api.InferInput("x", list(x.shape), datatype).set_data_from_numpy(x)]


def best(api):
    return [api.InferRequestedOutput("y", class_count=1)]


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def api(protocol):
    return getattr(tritonclient, protocol)


@pytest.fixture
def triton(server, protocol, api):
    with api.InferenceServerClient(getattr(server, protocol)) as client:
        yield client


def test_tritonclient(triton, api):
    assert triton.is_server_live()
    assert triton.is_server_ready()
    assert triton.is_model_ready("verall", "2")
    assert not triton.is_model_ready("nope")
    assert "classification" in str(triton.get_server_metadata())
    assert "FP32" in str(triton.get_model_metadata("bat", "1"))
    assert "verall" in str(triton.get_model_repository_index())

    answer = triton.infer("bat", inputs(api), request_id="r", priority=2, timeout=60_000_000)
    assert np.array_equal(answer.as_numpy("y"), SCORES)
    assert triton.infer("bat", inputs(api), outputs=best(api)).as_numpy("y").tolist() == BEST
    strings = np.array([b"\0\xff", b""], object)
    assert triton.infer("bytes", inputs(api, strings, "BYTES")).as_numpy("y").tolist() == [*strings]
    with pytest.raises(InferenceServerException, match="nope"):
        triton.infer("nope", inputs(api))


def test_tritonclient_with_json_tensors(server):
    api = tritonclient.http
    x = api.InferInput("x", [2, 3], "FP32").set_data_from_numpy(SCORES, binary_data=False)
    y = api.InferRequestedOutput("y", binary_data=False)
    with api.InferenceServerClient(server.http, concurrency=4) as triton:
        pending = [triton.async_infer("bat", [x], outputs=[y]) for _ in range(8)]
        assert all(np.array_equal(p.get_result().as_numpy("y"), SCORES) for p in pending)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_tritonclient_with_compression(triton, api, protocol, algorithm):
    prefixes = {"http": ["request_", "response_"], "grpc": [""]}[protocol]
    options = {f"{prefix}compression_algorithm": algorithm for prefix in prefixes}
    x = np.tile(np.float32([1, 2]), 5000)
    assert np.array_equal(triton.infer("fp32", inputs(api, x), **options).as_numpy("y"), x)


def test_tritonclient_is_told_that_shared_memory_is_not_supported(triton, api):
    x = api.InferInput("x", [2, 3], "FP32")
    x.set_shared_memory("region", 24)
    with pytest.raises(InferenceServerException, match="shared_memory_region"):
        triton.infer("bat", [x])


def test_tritonclient_with_asyncio(server, protocol, api):
    async def classify():
        async with api.aio.InferenceServerClient(getattr(server, protocol)) as triton:
            assert await triton.is_model_ready("bat")
            calls = (triton.infer("bat", inputs(api), outputs=best(api)) for _ in range(20))
            return await asyncio.gather(*calls)

    assert [answer.as_numpy("y").tolist() for answer in asyncio.run(classify())] == [BEST] * 20


def test_a_stream_answers_every_request_and_outlives_an_error(server):
    api, events = tritonclient.grpc, queue.Queue()
    with api.InferenceServerClient(server.grpc) as triton:
        triton.start_stream(lambda result, error: events.put((result, error)))
        triton.async_stream_infer("nope", inputs(api))
        assert "nope" in str(events.get(timeout=30)[1])

        for i in range(50):
            triton.async_stream_infer("bat", inputs(api, SCORES + i), request_id=str(i))
        results = [events.get(timeout=30)[0] for _ in range(50)]
    assert [result.get_response().id for result in results] == [str(i) for i in range(50)]
    assert all(np.array_equal(r.as_numpy("y"), SCORES + i) for i, r in enumerate(results))


def test_an_asyncio_stream_ends_after_its_last_answer(server):
    api = tritonclient.grpc

    async def requests():
        for _ in range(5):
            yield {"model_name": "bat", "inputs": inputs(api), "outputs": best(api)}

    async def answers():
        async with api.aio.InferenceServerClient(server.grpc) as triton:
            return [r.as_numpy("y").tolist() async for r, _ in triton.stream_infer(requests())]

    assert asyncio.run(answers()) == [BEST] * 5


def test_kserve(server):
    """In a process of its own: its protobuf names clash with tritonclient's."""
    script = Path(__file__).with_name("kserve_client.py")
    output = subprocess.check_output([sys.executable, script, server.http, server.grpc])
    right = {"ready": [True, True, True], "y": SCORES.tolist()}
    assert json.loads(output.splitlines()[-1]) == dict.fromkeys(["json", "binary", "grpc"], right)


def test_grpcurl_through_reflection(server):
    def grpcurl(*args, request="{}"):
        command = [program("grpcurl"), "-plaintext", "-d", request, server.grpc, *args]
        return subprocess.check_output(command, text=True)

    assert {"inference.GRPCInferenceService", "grpc.health.v1.Health"} <= {*grpcurl("list").split()}
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    x = {"name": "x", "datatype": "FP32", "shape": [1], "contents": {"fp32_contents": [1]}}
    request = json.dumps({"model_name": "fp32", "inputs": [x]})
    answer = json.loads(grpcurl("inference.GRPCInferenceService/ModelInfer", request=request))
    assert answer["rawOutputContents"] == ["AACAPw=="]


def test_grpc_health_can_be_watched(server):
    with grpc.insecure_channel(server.grpc) as channel:
        statuses = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(statuses).status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.parametrize(
    "options", ["-i http", "-i grpc", "-i grpc --streaming", "-i http --input-tensor-format json"]
)
def test_perf_analyzer(server, tmp_path, options):
    address = server.grpc if "grpc" in options else server.http
    run = f"-m auto -b 2 -u {address} --request-count 50 -f report.csv {options}"
    subprocess.run([perf_analyzer(), *run.split()], cwd=tmp_path, check=True)
    [row] = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
