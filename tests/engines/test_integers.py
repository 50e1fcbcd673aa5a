"""OpenVINO gives the integers that ONNX Runtime does, or refuses the model or the request."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import quantize_dynamic

from harness import Refused, models
from harness.config import status, wait_for_state

OPENVINO = {"engine": "OpenVino"}
CONSTANTS = {
    "prime": np.int64(1_000_003),
    "modulus": np.int64(100_000),
    "wide": np.int64([5, 9_000_000_001]),
    "table": np.arange(10, dtype=np.int64) * 10,
    "three": np.int64(3),
    "zero": np.int64(0),
}


def graph(body, kind="int64"):
    return models.parse(f"g ({kind}[n] x) => ({kind}[] y) {{ {body} }}", **CONSTANTS)


def test_a_graph_that_it_cannot_be_trusted_with_is_refused_at_load(start):
    refused = {
        "hash": (graph("big = Mul(x, prime) y = Mod(big, modulus)"), "Mod is exact only up to"),
        "constant": (graph("y = Gather(wide, x)"), "'wide' holds 9000000001"),
        "bytes": (graph("y = Add(x, x)", "uint8"), "would not wrap UINT8"),
        "double": (graph("d = Cast<to = 11>(x) y = Cast<to = 7>(d)"), "'d' is FP64"),
        "unbounded": (graph("f = Cast<to = 1>(x) e = Exp(f) y = Cast<to = 7>(e)"), "any number"),
        "mean": (graph("all = ReduceSum(x) y = Div(all, three)"), "from a reduction"),
        "no-shape": (graph("y, a, b, c = Unique(x)"), "the size of what its Unique gives"),
        "any-size": (graph("y = Expand(three, x)"), "set the size of its Expand"),
    }
    server = start(OPENVINO, {"ready": False}, **{name: it[0] for name, it in refused.items()})
    for name, (_, cause) in refused.items():
        assert cause in wait_for_state(server, 1, "Failed", name)["message"]


def test_an_index_out_of_range_is_refused(start):
    bodies = {
        "direct": "y = Gather(table, x)",
        "elements": "y = GatherElements(table, x)",
        "computed": "less = Sub(x, three) index = Add(less, three) y = Gather(table, index)",
    }
    client = start(OPENVINO, **{name: graph(body) for name, body in bodies.items()}).client()
    for name in bodies:
        assert client.infer(name, {"x": np.int64([9, 0, -10])})["y"].tolist() == [90, 0, 0]
        for index in (10, -11):
            with pytest.raises(Refused, match=f"400: .* {index}, and that is out of range"):
                client.infer(name, {"x": np.int64([1, index])})


def random_body(random):
    binary = ["Add", "Sub", "Mul", "Div", "Mod", "Mod<fmod = 1>", "Min", "Max"]
    unary = ["Neg(%)", "Abs(%)", "CumSum(%, zero)", "ReduceSum(%)", "ReduceMax(%)", "Sign(%)"]
    unary += ["Gather(table, %)", "Clip(%, three, prime)"]
    names, lines = ["x"], []
    for step in range(random.integers(1, 4)):
        other = random.choice([*names, "three", "modulus", "prime"])
        choices = [f"{random.choice(binary)}(%, {other})"] * 3 + [random.choice(unary)] * 2
        choices.append(f"Where(c{step}, %, {other})")
        chosen = random.choice(choices).replace("%", names[-1])
        if chosen.startswith("Where"):
            lines.append(f"c{step} = {random.choice(['Less', 'Equal'])}({names[-1]}, {other})")
        names.append(f"t{step}")
        lines.append(f"t{step} = {chosen}")
    return " ".join([*lines, f"y = Identity({names[-1]})"])


def test_random_integer_graphs_are_exact_or_refused(start):
    random = np.random.default_rng(0)
    bodies = {f"m{index}": random_body(random) for index in range(120)}
    server = start(OPENVINO, **{name: graph(body) for name, body in bodies.items()})
    client, answered = server.client("binary"), 0
    for name in (name for name in bodies if not status(server, name)["problems"]):
        session = onnxruntime.InferenceSession(graph(bodies[name]).SerializeToString())
        for power in (3, 8, 16, 23, 24, 25, 30):
            for sign in (1, -1):
                x = sign * random.integers(2 ** (power - 1), 2**power, 19)
                try:
                    found = client.infer(name, {"x": x})["y"]
                except Refused as refused:
                    assert refused.status == 400  # noqa: PT017
                else:
                    assert found.tolist() == session.run(None, {"x": x})[0].tolist(), (
                        bodies[name],
                        x,
                    )
                    answered += 1
    assert answered > 400


def test_places_that_the_graph_finds_for_itself_are_trusted(start):
    model = models.parse(
        """g (float[1, n, 4] boxes, float[1, 1, n] scores) => (float[1, k, 4] y, float[m] sure) {
            kept = NonMaxSuppression(boxes, scores, three, half)
            places = Gather<axis = 1>(kept, two)
            y = Gather<axis = 1>(boxes, places)
            high = Greater(scores, half) found = NonZero(high) coordinates = Transpose(found)
            sure = GatherND(scores, coordinates)
        }""",
        three=np.int64([3]),
        two=np.int64(2),
        half=np.float32(0.5),
    )
    random = np.random.default_rng(0)
    inputs = {
        "boxes": np.sort(random.random((1, 500, 4), np.float32)),
        "scores": random.random((1, 1, 500), np.float32),
    }
    found = start(OPENVINO, m=model).client().infer("m", inputs).outputs.values()
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    assert [it.tolist() for it in found] == [it.tolist() for it in wanted]


def test_a_dynamically_quantised_model_loads(start, tmp_path):
    graph = "g (float[n, 1536] x) => (float[n, 2] y) { y = MatMul(x, w) }"
    quantize_dynamic(models.parse(graph, w=np.ones((1536, 2), np.float32)), tmp_path / "int8.onnx")
    client = start(OPENVINO, m=(tmp_path / "int8.onnx").read_bytes()).client()
    np.testing.assert_allclose(
        client.infer("m", {"x": np.ones((1, 1536), np.float32)})["y"], 1536, 0.01
    )
