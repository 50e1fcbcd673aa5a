"""What holds on every engine. Values are ones that BF16 holds exactly, or have a tolerance."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest

from harness import Load, Refused, eventually, models, resnet
from harness.config import wait_for_state
from harness.tensors import DTYPES

ROW = np.array([[1, 2, 3, 4]], np.float32)


def tolerance(runtime):
    return 0.05 if runtime.get("precision") == "BF16" else 1e-4


def assert_close(found, wanted, runtime):
    np.testing.assert_allclose(found, wanted, 0, tolerance(runtime) * np.abs(wanted).max())


def network(width=64):
    random = np.random.default_rng(0)
    return models.parse(
        """network (float[n, 4] x) => (float[n, 10] y) {
            first = MatMul(x, w1)
            active = Relu(first)
            second = MatMul(active, w2)
            y = MatMul(second, w3)
        }""",
        w1=random.standard_normal((4, width), np.float32),
        w2=random.standard_normal((width, width), np.float32),
        w3=random.standard_normal((width, 10), np.float32),
    )


def reference(model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda **inputs: session.run(None, inputs)[0]


def test_every_common_datatype_and_shape_comes_back(start, runtime):
    names = [name for name in DTYPES if name not in ("FP64", "BYTES")]
    echoes = {name: models.identity(DTYPES[name], ("n", "m")) for name in names}
    client = start(runtime, scalar=models.identity(shape=()), **echoes).client("binary")
    for name in names:
        for shape in [(2, 3), (0, 3), (300, 40), (1, 1)]:
            x = (np.arange(np.prod(shape)) % 100).reshape(shape).astype(DTYPES[name])
            y = client.infer(name, {"x": x})["y"]
            assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert client.infer("scalar", {"x": np.array(3, np.float32)})["y"].tolist() == 3


def test_ports_go_by_name_and_unknown_shapes_are_inferred(start, runtime):
    model = models.parse(
        """ports (float[n, 4] b, float[n, 4] unused, float[n, 4] a)
            => (float[] less, float[n, 4] more, float[n, 4] same, float[] total) {
            more = Add(a, b)
            less = Sub(a, b)
            same = Identity(more)
            total = ReduceSum<keepdims = 0>(b)
        }"""
    )
    server = start(runtime, m=model)
    client, inputs = server.client(), {"a": ROW * 3, "b": ROW, "unused": ROW}
    answer = client.infer("m", inputs)
    assert [answer[name][0, 0] for name in ("less", "more", "same")] == [2, 4, 4]
    assert answer["total"].tolist() == 10
    assert list(client.infer("m", inputs, outputs={"same": {}}).outputs) == ["same"]
    assert server.get("/v2/models/m").json()["outputs"][0]["shape"] == [-1, 4]


def test_classifies_with_labels_and_external_weights(serve, repository, config, runtime, tmp_path):
    model = models.parse("g (float[n, 4] x) => (float[n, 4] y) { y = Mul(x, w) }", w=ROW[0, ::-1])
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    files = {"w": (tmp_path / "w").read_bytes()}
    repository.publish("m", 1, (tmp_path / "m.onnx").read_bytes(), labels="a\nb\nc\nd", files=files)
    client = serve(config=config.set(m={"runtime": runtime})).client("grpc")
    answer = client.infer("m", {"x": ROW**2}, outputs={"y": {"classification": 2}})
    assert answer["y"].tolist() == [[b"18:2:c", b"16:3:d"]]


@pytest.mark.parametrize("instances", [1, 2])
def test_concurrent_requests_merge_and_get_their_own_rows(
    serve, repository, config, runtime, instances
):
    repository.publish("m", 1, network(), config=f"instance_group {{ count: {instances} }}")
    path = config.set(m={"runtime": runtime | {"maxBatchDelay": "5ms", "maxBatchSize": 8}})
    server, expected = serve(config=path, threads=2), reference(network())

    def send(seed):
        client, random = server.client("grpc"), np.random.default_rng(seed)
        for _ in range(25):
            x = random.standard_normal((random.integers(1, 4), 4), np.float32)
            assert_close(client.infer("m", {"x": x})["y"], expected(x=x), runtime)

    with ThreadPoolExecutor(8) as clients:
        list(clients.map(send, range(8)))
    assert 0 < server.metric("baton_batch_size_count") < 8 * 25


def test_a_failed_run_fails_alone(start, runtime):
    model = models.parse("g (float[n] x, float[m] z) => (float[n] y) { y = Add(x, z) }")
    client = start(runtime, m=model).client()
    for _ in range(2):
        with pytest.raises(Refused, match=r"the model (failed|rejected)"):
            client.infer("m", {"x": ROW[0, :2], "z": ROW[0, :3]})
        assert client.infer("m", {"x": ROW[0], "z": ROW[0]})["y"].tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_no_integer_division_ends_the_server(start, runtime, dtype):
    """The lowest value over -1 wraps, unless OpenVINO refuses it. Zero may give anything."""
    kind, operators = np.dtype(dtype).name, {"div": "Div", "mod": "Mod", "fmod": "Mod<fmod = 1>"}
    graphs = {
        name: models.parse(f"g ({kind}[n] a, {kind}[m] b) => ({kind}[n] y) {{ y = {op}(a, b) }}")
        for name, op in operators.items()
    }
    client = start(runtime, **graphs).client("binary")
    lowest = np.iinfo(dtype).min
    for name in operators:
        for divisors in (1, 37):
            a, b = np.full(37, lowest, dtype), np.full(divisors, -1, dtype)
            with contextlib.suppress(Refused):
                client.infer(name, {"a": a, "b": b * 0})
            with contextlib.suppress(*([Refused] if runtime else [])):
                y = client.infer(name, {"a": a, "b": b})["y"]
                assert y.tolist() == [lowest if name == "div" else 0] * 37
        y = client.infer(name, {"a": np.array([7], dtype), "b": np.array([2], dtype)})["y"]
        assert y == [3 if name == "div" else 1]


def test_swaps_under_load_and_outlasts_a_bad_version(start, runtime, repository):
    def check(x, answer):
        assert_close(answer["y"], x * answer.version, runtime)

    server = start(runtime, m=models.times(1))
    with Load(server, "m", check=check) as load:
        repository.publish("m", 2, models.parse("g (float[n] x) => (float[n] y) { y = Frob(x) }"))
        assert "Frob" in wait_for_state(server, 2, "Failed")["message"]
        load.wait_for_version(1)
        repository.publish("m", 3, models.times(3))
        load.wait_for_version(3)
        server.wait_for_versions("m", 3)


def test_an_unloaded_version_gives_its_memory_back(start, runtime, repository):
    server = start(runtime, m=network())
    process = psutil.Process(server.process.pid)
    repository.publish("m", 2, network(4096))  # 64 MiB of weights
    server.wait_for_versions("m", 2)
    large = process.memory_info().rss
    repository.publish("m", 3, network())
    server.wait_for_versions("m", 3)
    eventually(lambda: process.memory_info().rss < large - 30 * 2**20, "the memory to return")


def test_with_one_thread_no_helper_shares_a_run(start, runtime):
    server = start(runtime, {"threads": 1, "poll_interval": 0}, m=network(1024))
    process, client = psutil.Process(server.process.pid), server.client("binary")
    before = {thread.id: thread.user_time for thread in process.threads()}

    def spent():
        client.infer("m", {"x": np.ones((2000, 4), np.float32)})
        times = [thread.user_time - before.get(thread.id, 0) for thread in process.threads()]
        return times if sum(times) > 0.5 else None

    times = eventually(spent, "half a second of work")
    # OpenVINO has a thread of its own. ONNX Runtime runs on the worker and its spare, in turns.
    runners = 1 if runtime else 2
    assert sum(sorted(times)[-runners:]) > 0.85 * sum(times)


def test_made_up_inputs_that_give_nan_do_not_stop_merging(start, runtime):
    """Like a transformer's, this mask means nothing unless it is 0 or 1."""
    model = models.parse(
        """g (int64[n, length] mask) => (float[n, length] y) {
            kept = Cast<to = 1>(mask)
            hidden = Sub(one, kept)
            root = Sqrt(hidden)
            y = Div(root, one)
        }""",
        one=np.float32(1),
    )
    assert "dynamic_batching" in start(runtime, m=model).get("/v2/models/m/config").json()


@pytest.mark.full
@pytest.mark.parametrize("build", [resnet.resnet18, resnet.resnet50])
def test_a_real_classifier_agrees_with_onnx_runtime(start, runtime, build):
    client, expected = start(runtime, m=build()).client("grpc"), reference(build())
    image = np.concatenate([resnet.photograph(name) for name in ("coffee", "rocket")])
    logits = client.infer("m", {"image": image})["logits"]
    assert_close(logits, expected(image=image), runtime)
    assert resnet.imagenet_labels().splitlines()[logits[0].argmax()] == "espresso"


@pytest.mark.full
def test_a_real_transformer_is_merged_and_ignores_its_padding(start, runtime):
    """Its mask adds FP32's lowest value, which a careless rounding to BF16 makes infinite."""
    model = models.minilm()
    server = start(runtime, m=model)
    assert "dynamic_batching" in server.get("/v2/models/m/config").json()
    ids = np.random.default_rng(0).integers(1000, 20000, (3, 24))
    mask = (np.arange(24) < np.array([[24], [5], [0]])).astype(np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
    found = server.client("grpc").infer("m", inputs)["last_hidden_state"]
    assert_close(found, reference(model)(**inputs), runtime)
