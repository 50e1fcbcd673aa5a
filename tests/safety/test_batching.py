"""Requests may share a run, but one request never changes another's answer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import quantize_dynamic

from harness import WIRES, Refused, models
from safety.row_mixers import MIXERS, graph

CLIENTS = 12
RANDOM = np.random.default_rng(0)
WIDE = RANDOM.normal(size=(4, 1024)).astype(np.float32)
SQUARE = RANDOM.normal(size=(1024, 1024)).astype(np.float32) / 32
PATIENT = "max_batch_size: 64 dynamic_batching { max_queue_delay_microseconds: 20000 }"


def heavy(last_step):
    """Slow enough for requests to queue. `last_step` makes y from h."""
    return models.parse(
        f"""g (float[n, 4] x) => (float[n, 4] y) {{
            a = MatMul(x, wide)
            b = Tanh(a)
            c = MatMul(b, square)
            d = Tanh(c)
            h = MatMul(d, narrow)
            {last_step}
        }}""",
        wide=WIDE,
        square=SQUARE,
        narrow=WIDE.T / 32,
        first=np.int64([0]),
        zero=np.int64(0),
        large=np.float32(500),
    )


def quantised(folder):
    quantize_dynamic(heavy("y = Identity(h)"), folder / "quantised.onnx")
    return onnx.load(folder / "quantised.onnx")


ROW_MIXERS = {
    "mean": lambda _: heavy("mean = ReduceMean(h, first) y = Sub(h, mean)"),
    "softmax": lambda _: heavy("y = Softmax<axis = 0>(h)"),
    "running-total": lambda _: heavy("y = CumSum(h, zero)"),
    "row-count": lambda _: heavy("size = Size(x) n = Cast<to = 1>(size) y = Mul(h, n)"),
    # Mixes rows only for values that a probe is unlikely to try.
    "rare-maximum": lambda _: heavy(
        "top = ReduceMax(x) over = Sub(top, large) excess = Relu(over) y = Add(h, excess)"
    ),
    "negative-axes": lambda _: heavy(
        "axes = Constant<value = int64[2] {-2, -1}>() top = ReduceMax(x, axes) y = Div(h, top)"
    ),
    "dynamically-quantised": quantised,
    **{name: lambda _, body=body: graph(body) for name, (_, body) in MIXERS.items()},
}


def in_parallel(server, send):
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [server.client(WIRES[i % 3]) for i in range(CLIENTS)]
        list(pool.map(send, clients, map(np.random.default_rng, range(CLIENTS))))


def assert_answers_as_if_alone(server, model):
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def send(client, random):
        for _ in range(25):
            scale = random.choice([0.1, 1, 1000])
            x = {"x": random.normal(0, scale, (random.integers(1, 4), 4)).astype(np.float32)}
            [alone] = session.run(None, x)
            np.testing.assert_allclose(client.infer("m", x)["y"], alone, 1e-3, 1e-3, strict=True)

    in_parallel(server, send)


def requests_a_run(server):
    answered = server.metric("baton_requests_total", model="m", outcome="ok")
    return answered / server.metric("baton_batch_size_count", model="m")


@pytest.mark.parametrize("kind", ROW_MIXERS)
def test_a_model_that_mixes_rows_is_not_merged(serve, repository, tmp_path, kind):
    model = ROW_MIXERS[kind](tmp_path)
    repository.publish("m", 1, model, config=PATIENT)
    server = serve(repository, threads=1)
    assert_answers_as_if_alone(server, model)
    assert requests_a_run(server) == 1


def test_mixing_that_only_large_integers_show_is_found(serve, repository):
    # No operator here names the first axis, so the proof must follow it through the Transpose.
    graph = """g (uint8[n, 4] x) => (float[n, 4] y) {
        pixels = Cast<to = 1>(x)
        turned = Transpose(pixels)
        top = ReduceMax<keepdims = 0>(turned, last)
        over = Sub(top, large)
        excess = Relu(over)
        y = Add(pixels, excess)
    }"""
    model = models.parse(graph, last=np.int64([1]), large=np.float32(100))
    repository.publish("m", 1, model, config=PATIENT)
    server = serve(repository, threads=1)

    def send(client, random):
        for value in random.choice([10, 200], 10):
            answer = client.infer("m", {"x": np.full((1, 4), value, np.uint8)})["y"]
            assert (answer == {10: 10, 200: 300}[value]).all()

    in_parallel(server, send)
    assert requests_a_run(server) == 1


def test_merged_requests_get_their_own_rows(serve, repository):
    model = heavy("y = Identity(h)")
    repository.publish("m", 1, model, config=PATIENT)
    server = serve(repository, threads=1)
    assert_answers_as_if_alone(server, model)
    assert requests_a_run(server) > 1


def test_waiting_requests_are_merged_with_no_config(serve, repository, occupy):
    repository.publish("m", 1, heavy("y = Identity(h)"))
    for name in ("slow", "second"):
        repository.publish(name, 1, models.slow())
    server = serve(repository, threads=1)
    # Single rows teach the server the cost. Two rows are more than it has seen, so they queue.
    for _ in range(20):
        server.client().infer("m", {"x": np.ones((1, 4), np.float32)})
    x = {"x": np.ones((2, 4), np.float32)}
    with ThreadPoolExecutor(4) as pool:
        with occupy(server, "slow", "second"):
            answers = [pool.submit(server.client().infer, "m", x) for _ in range(4)]
            server.wait_for_queue(4)
        assert all(answer.result()["y"].shape == (2, 4) for answer in answers)
    assert requests_a_run(server) > 1


def test_only_requests_of_one_shape_are_merged(serve, repository):
    repository.publish("m", 1, models.identity(object, ["n", "m"]), config=PATIENT)

    def send(client, random):
        for _ in range(10):
            words = random.integers(0, 10**6, random.integers(1, 3, 2)).astype(bytes).astype(object)
            assert client.infer("m", {"x": words})["y"].tolist() == words.tolist()

    in_parallel(serve(repository), send)


def test_one_bad_request_in_a_batch_fails_alone(serve, repository):
    table = np.arange(10, dtype=np.float32) * 10
    lookup = models.parse("g (int64[n, 1] x) => (float[n, 1] y) { y = Gather(t, x) }", t=table)
    repository.publish("m", 1, lookup, config=PATIENT)

    def send(client, random):
        for index in random.integers(0, 12, 15):
            x = {"x": np.int64([[index]])}
            if index < len(table):
                assert client.infer("m", x)["y"] == table[index]
            else:
                with pytest.raises(Refused, match=f"idx={index}"):
                    client.infer("m", x)

    in_parallel(serve(repository), send)


def test_a_model_that_is_sometimes_slow_stalls_no_other_connection(serve, repository, occupy):
    repository.publish("slow", 1, models.slow())
    server = serve(repository, threads=1)
    client = server.client()
    for _ in range(300):
        client.infer("slow", {"x": np.float32([1]), "steps": np.int64([0])})
    with occupy(server):
        assert server.get("/v2/health/live").ok
        assert server.versions("slow") == [1]
