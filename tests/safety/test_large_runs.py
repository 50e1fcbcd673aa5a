"""Under a real memory limit, a request is answered or refused, and never ends the server."""

import http.client
import json
import re
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import numpy as np
import onnxruntime
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from tritonclient.grpc import service_pb2

from harness import WIRES, Load, Refused, eventually, models
from harness.config import Config, wait_for_state
from harness.wires import HEADER_LENGTH

MIB = 2**20
LIMIT = 1024 * MIB
RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.normal(0, shape[0] ** -0.5, shape).astype(np.float32)


def attention():
    return models.parse(
        """g (float[n, t, 8] x) => (float[n, 8] y) {
            one = Unsqueeze(x, second)
            heads = MatMul(one, w)
            turned = Transpose<perm = [0, 1, 3, 2]>(heads)
            scores = MatMul(heads, turned)
            shares = Softmax(scores)
            mixed = MatMul(shares, heads)
            y = ReduceMean<keepdims = 0>(mixed, middle)
        }""",
        w=weights(12, 8, 8),
        second=np.int64([1]),
        middle=np.int64([1, 2]),
    )


def convolution():
    graph = """g (uint8[n, 3, h, w] x) => (float[n, 64, 1, 1] y) {
        real = Cast<to = 1>(x) maps = Conv(real, k) active = Relu(maps) y = GlobalMaxPool(active)
    }"""
    return models.parse(graph, k=weights(64, 3, 3, 3))


def perceptron(last_step="y = Identity(scores)"):
    graph = f"""g (float[n, 4] x) => (float[n, 2] y) {{
        wide = MatMul(x, w1) active = Tanh(wide) scores = MatMul(active, w2) {last_step}
    }}"""
    return models.parse(graph, w1=weights(4, 4096), w2=weights(4096, 2))


def repeating(times):
    graph = "g (uint8[n, k] x) => (uint8[n, m] y) { y = Tile(x, times) }"
    return models.parse(graph, times=np.int64([1, times]))


@pytest.fixture(params=["OnnxRuntime", "OpenVino"])
def engine(request):
    return request.param


@pytest.fixture
def limited(serve, repository, memory_cgroup):
    """`limited(m=model)` serves them with default settings in 1 GiB, beside a small model."""

    def start(engine="OnnxRuntime", **published):
        published["small"] = models.times(1)
        for name, model in published.items():
            repository.publish(name, 1, model)
        config = Config(repository).set(**{it: {"runtime": {"engine": engine}} for it in published})
        server = serve(config=config, prefix=memory_cgroup(LIMIT))
        for name in published:
            server.wait_for_versions(name, 1, timeout=120)
        return server

    return start


def reference(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def needed_mebibytes(refusal):
    assert refusal.value.status == 413
    size, unit = re.search(r"needs at least ([\d.]+) (\w)iB", refusal.value.message).groups()
    return float(size) * 1024 ** "MGTPE".index(unit)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("wire", ["grpc", pytest.param("json", marks=pytest.mark.full)])
def test_64_texts_of_512_tokens_are_answered(limited, wire):
    model = models.minilm()
    server = limited(m=model)
    ids = RANDOM.integers(1000, 20000, (64, 512))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    with Load(server, "small", pause=0.1):
        found = server.client(wire).infer("m", inputs)["last_hidden_state"]
    rows = [0, 31, 63]
    wanted = reference(model, {name: tensor[rows] for name, tensor in inputs.items()})
    np.testing.assert_allclose(found[rows], wanted, 0, 1e-4)
    assert server.peak_memory() < LIMIT * 0.7


def test_100000_rows_are_split_into_runs_that_fit(limited, engine):
    model, x = perceptron(), RANDOM.normal(size=(100_000, 4)).astype(np.float32)
    server = limited(engine, m=model)
    found = server.client("binary").infer("m", {"x": x})["y"]
    np.testing.assert_allclose(found[::97], reference(model, {"x": x[::97]}), 0, 1e-4)
    assert server.metric("baton_batch_size_sum", model="m") == len(x)
    assert server.peak_memory() < LIMIT / 2


@pytest.mark.parametrize(
    ("model", "shape", "dtype"),
    [
        (attention(), (1, 6000, 8), np.float32),
        (convolution(), (1, 3, 3000, 4000), np.uint8),
        (perceptron("y = Softmax<axis = 0>(scores)"), (100_000, 4), np.float32),
        (repeating(1024), (2048, 1024), np.uint8),
    ],
    ids=["6000-tokens", "12-megapixels", "rows-that-cannot-be-split", "answer"],
)
def test_what_can_never_fit_is_refused_before_it_runs(limited, engine, model, shape, dtype):
    server = limited(engine, m=model)
    client = server.client("binary")
    with pytest.raises(Refused) as refusal:
        client.infer("m", {"x": np.ones(shape, dtype)})
    assert needed_mebibytes(refusal) > 1024
    assert server.peak_memory() < LIMIT / 2
    small = {"x": np.ones([min(size, 8) for size in shape], dtype)}
    np.testing.assert_allclose(client.infer("m", small)["y"], reference(model, small), 1e-4, 1e-5)


def test_an_answer_too_large_as_json_is_refused_before_it_runs(limited):
    server, x = limited(m=repeating(1024)), np.ones((200, 1024), np.uint8)
    with pytest.raises(Refused, match=r"413: .*binary outputs"):
        server.client("json").infer("m", {"x": x})
    assert server.metric("baton_batch_size_count", model="m") == 0
    assert server.client("binary").infer("m", {"x": x})["y"].all()


def test_every_length_up_to_the_refusal_is_answered_to_callers_at_once(limited, engine):
    """Near the limit only one run fits at a time, and the estimate alone cannot tell."""
    server = limited(engine, m=attention())

    def status(tokens):
        try:
            server.client("binary").infer("m", {"x": np.ones((1, tokens, 8), np.float32)})
        except Refused as refused:
            return refused.status
        return 200

    with Load(server, "small", pause=0.05), ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(status, range(1000, 5000, 200)))
    print(statuses)
    assert statuses[0] == 200
    assert statuses[-1] == 413
    assert set(statuses) <= {200, 413, 429}


def test_a_size_that_only_values_give_is_stopped_by_the_allocator(limited):
    graph = """g (float[1] x, int64[1] size) => (float[1] y) {
        all = Expand(x, size) totals = CumSum(all, zero) y = ReduceMax(totals)
    }"""
    client = limited(m=models.parse(graph, zero=np.int64(0))).client()
    with pytest.raises(Refused) as refusal:
        client.infer("m", {"x": np.float32([1]), "size": np.int64([150 * MIB])})
    assert needed_mebibytes(refusal) == pytest.approx(1200, 0.05)
    assert client.infer("m", {"x": np.float32([1]), "size": np.int64([MIB])})["y"] == MIB


def support_vectors():
    x = RANDOM.normal(size=(3000, 10)).astype(np.float32)
    return to_onnx(SVC().fit(x, RANDOM.integers(0, 2, len(x))), x[:1]), {"X": np.tile(x, (34, 1))}


def bag_of_words():
    texts = np.array(["one two three " * 650, "four five"] * 3000, object)
    pipeline = make_pipeline(TfidfVectorizer(lowercase=False), LogisticRegression())
    return to_onnx(
        pipeline.fit(texts[:2], [0, 1]), initial_types=[("X", StringTensorType([None]))]
    ), {"X": texts}


def long_strings():
    graph = "g (int64[n, 10] X) => (string[n, 10] y) { y = Gather(table, X) }"
    return models.parse(graph, table=np.array(["a" * 2000], object)), {
        "X": np.zeros((50_000, 10), np.int64)
    }


@pytest.mark.parametrize(
    ("build", "status"), [(support_vectors, 200), (bag_of_words, 413), (long_strings, 413)]
)
def test_memory_that_the_engines_allocator_never_sees(limited, build, status):
    model, inputs = build()
    client = limited(m=model).client("binary")
    with nullcontext() if status == 200 else pytest.raises(Refused, match=str(status)):
        assert all(len(it) == len(inputs["X"]) for it in client.infer("m", inputs).outputs.values())
    assert client.infer("m", {"X": inputs["X"][:500]}).outputs


def test_long_labels_count_towards_a_classification(limited, repository):
    repository.write("m/labels.txt", f"{'a' * 200}\n" * 1000)
    client, every = limited(m=repeating(1000)).client("grpc"), {"y": {"classification": 1000}}
    with pytest.raises(Refused, match="needs at least"):
        client.infer("m", {"x": np.ones((6000, 1), np.uint8)}, outputs=every)
    assert client.infer("m", {"x": np.ones((100, 1), np.uint8)}, outputs=every)["y"].size == 100_000


def test_100_small_requests_with_large_answers(limited, engine):
    server = limited(engine, m=repeating(128))
    x = RANDOM.integers(0, 255, (1, 128 * 1024), np.uint8)

    def send(wire):
        with closing(server.client(wire)) as client:
            try:
                assert np.array_equal(client.infer("m", {"x": x})["y"][:, -x.size :], x)
            except Refused as refused:
                return refused.status
        return 200

    with ThreadPoolExecutor(100) as pool:
        statuses = Counter(pool.map(send, ["binary", "grpc"] * 50))
    assert statuses.keys() <= {200, 429}
    assert statuses[200] > 50


def test_a_burst_of_grpc_messages_beside_a_large_model_is_given_back(limited):
    server = limited(large=models.times(1, megabytes=400), m=models.identity(np.uint8))
    at_rest = server.metric("baton_memory_bytes")
    message = service_pb2.ModelInferRequest(
        model_name="m",
        inputs=[{"name": "x", "datatype": "UINT8", "shape": [16 * MIB]}],
        raw_input_contents=[bytes(16 * MIB)],
    ).SerializeToString()
    clients = [server.client("grpc") for _ in range(200)]
    for client in clients:
        client.stub.ServerLive(service_pb2.ServerLiveRequest())
    method = "/inference.GRPCInferenceService/ModelInfer"
    with server.paused():
        calls = [it._connection.unary_unary(method).future(message) for it in clients]
    assert {call.code().name for call in calls} == {"OK", "RESOURCE_EXHAUSTED"}
    eventually(lambda: server.metric("baton_memory_bytes") < at_rest + 64 * MIB, "memory back")
    assert not clients[0].infer("m", {"x": np.zeros(16 * MIB, np.uint8)})["y"].any()


def test_streams_that_send_and_never_read_stay_within_the_budget(limited):
    server = limited(large=models.times(1, megabytes=400), m=repeating(64))
    x = {"name": "x", "datatype": "UINT8", "shape": [1, 32 * 1024]}
    message = service_pb2.ModelInferRequest(
        model_name="m", inputs=[x], raw_input_contents=[bytes(32 * 1024)]
    )
    streams = [
        server.client("grpc").stub.ModelStreamInfer(iter([message] * 400)) for _ in range(100)
    ]
    eventually(lambda: server.metric("baton_budget_used_bytes") > 256 * MIB, "a backlog")
    with Load(server, "small") as load:
        load.wait_for_answers(300)
    assert server.get("/v2/health/live").ok
    assert server.client().infer("small", {"x": np.ones((1, 4), np.float32)})["y"].all()
    for stream in streams:
        stream.cancel()
    eventually(lambda: server.metric("baton_budget_used_bytes") < 64 * MIB, "the budget back")


def test_a_stream_that_is_never_read_holds_only_a_few_answers(limited):
    server = limited(m=repeating(64))
    x = {"name": "x", "datatype": "UINT8", "shape": [1, 128 * 1024]}
    message = service_pb2.ModelInferRequest(
        model_name="m", inputs=[x], raw_input_contents=[bytes(128 * 1024)]
    )
    stream = server.client("grpc").stub.ModelStreamInfer(iter([message] * 200))
    eventually(lambda: server.metric("baton_in_flight_bytes") > 4 * MIB, "a backlog")
    with Load(server, "small") as load:
        load.wait_for_answers(200)
    assert server.metric("baton_budget_used_bytes") < 64 * MIB
    assert sum(not answer.error_message for answer in stream) == 200


@pytest.mark.parametrize("readers", [1, 12])
def test_slow_readers_of_large_answers_shut_nobody_out(limited, readers, cleanup):
    server = limited(m=repeating(1024), wide=perceptron())
    statuses = set()
    for _ in range(readers):
        reader = cleanup.enter_context(closing(http.client.HTTPConnection(server.http)))
        reader.connect()
        reader.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        head = {"inputs": [{"name": "x", "datatype": "UINT8", "shape": [1, 137 * 1024]}]}
        head["inputs"][0]["parameters"] = {"binary_data_size": 137 * 1024}
        head = json.dumps(head | {"parameters": {"binary_data_output": True, "timeout": 10**6}})
        body = head.encode() + bytes(137 * 1024)
        reader.request("POST", "/v2/models/m/infer", body, {HEADER_LENGTH: str(len(head))})
        cleanup.enter_context(response := reader.getresponse())
        statuses.add(response.status)
    assert 200 in statuses
    assert server.metric("baton_budget_used_bytes") > 137 * MIB

    assert server.get("/v2/health/live").ok
    assert server.client("grpc").stub.ServerLive(service_pb2.ServerLiveRequest()).live
    for wire in WIRES:
        assert len(server.client(wire).infer("wide", {"x": weights(500, 4)})["y"]) == 500
        assert not server.client(wire).infer("m", {"x": np.zeros((1, 9), np.uint8)})["y"].any()


def test_a_swap_during_large_requests_stays_within_the_limit(limited, repository):
    server = limited(m=attention(), large=models.times(1, megabytes=150))

    def draw(_):
        return np.ones((3, 1500, 8), np.float32)

    def check(x, answer):
        assert answer["y"].shape == (3, 8)

    with Load(server, "m", draw=draw, check=check), Load(server, "large") as load:
        repository.publish("large", 2, models.times(2, megabytes=150))
        load.wait_for_version(2, timeout=120)


def test_a_version_that_could_answer_nothing_does_not_replace_one_that_can(limited, repository):
    server = limited()
    graph = """g (float[n, 4] x) => (float[n, 4] y) {
        wide = Tile(x, times) most = ReduceMax(wide, last) y = Mul(x, most)
    }"""
    hungry = models.parse(graph, times=np.int64([1, 100 * MIB]), last=np.int64([1]))
    with Load(server, "small") as load:
        repository.publish("small", 2, hungry)
        assert wait_for_state(server, 2, "Failed", "small")["reason"] == "InsufficientMemory"
        load.wait_for_version(1)


def test_with_no_limit_the_machines_memory_is_the_limit(serve, repository):
    repository.publish("m", 1, attention())
    server = serve(repository)
    with pytest.raises(Refused) as refusal:
        server.client("binary").infer("m", {"x": np.ones((1, 1_000_000, 8), np.float32)})
    assert needed_mebibytes(refusal) * MIB > server.metric("baton_memory_limit_bytes") > 0
