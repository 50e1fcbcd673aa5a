"""Choosing an engine, a precision and a device, and what is refused."""

import itertools

import numpy as np
import onnx
import psutil
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from harness import ROOT, Load, Refused, baton, eventually, models
from harness.config import status, wait_for_state
from harness.processor import HAS_BF16

OPENVINO = {"engine": "OpenVino"}
BF16 = OPENVINO | {"precision": "BF16"}
SHADOW = {"shadow": {"percent": 100, "minRequests": 20}}
LOOSE_SHADOW = {"shadow": SHADOW["shadow"] | {"outputs": [{"name": "y", "tolerance": 0.05}]}}
NOWHERE = "/nonexistent/library.so"
# FP32 holds this number, and BF16 rounds it to 1.
FINE = np.float32(1 + 2**-12)


def scaling():
    """y = x * FINE, as a matrix product, which is what a lower precision applies to."""
    weights = np.eye(4, dtype=np.float32) * FINE
    return models.parse("g (float[n, 4] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=weights)


def roughly_x(x, answer):
    np.testing.assert_allclose(answer["y"], x, 0.02)


def computes_in_fp32(server):
    return server.client().infer("m", {"x": np.ones((1, 4), np.float32)})["y"][0, 0] == FINE


def problem(server, phrase):
    def found():
        return next((p for p in status(server)["problems"] if phrase in p["message"]), None)

    return eventually(found, f"a problem that says {phrase!r}")


def runtimes(server):
    return {version["state"]: version.get("runtime") for version in status(server)["versions"]}


def held(server):
    return [entry["id"] for entry in server.report()["models"]["m"]["entries"]]


def test_bf16_passes_a_shadow_or_is_refused_by_a_processor_without_it(start, config):
    server = start(OPENVINO, m=scaling())
    assert computes_in_fp32(server)
    with Load(server, "m", check=roughly_x) as load:
        config.set(m={"runtime": BF16, "rollout": LOOSE_SHADOW})
        if HAS_BF16:
            eventually(lambda: not computes_in_fp32(server), "BF16 to be promoted")
            eventually(lambda: runtimes(server) == {"Serving": "OpenVino BF16"}, "its status")
        else:
            assert problem(server, "no BF16 instructions")["reason"] == "RuntimeUnavailable"
            assert computes_in_fp32(server)
        load.wait_for_answers()


def test_a_new_server_with_a_shadow_starts_at_fp32(serve, repository, config):
    repository.publish("m", 1, scaling())
    server = serve(config=config.set(m={"runtime": BF16, "rollout": LOOSE_SHADOW}))
    wait_for_state(server, 1, "Shadow" if HAS_BF16 else "Failed")
    assert runtimes(server)["Serving"] == "OpenVino FP32"
    assert computes_in_fp32(server)


def test_bf16_never_serves_a_model_whose_indices_it_would_round(start, config):
    """A shadow withdraws it, if the processor has not refused it first."""
    model = models.parse(
        """g (float[n, 4] x) => (float[n, 4, 1] y) {
            index = Cast<to = 7>(x)
            embedded = Gather(table, index)
            y = MatMul(embedded, mean)
        }""",
        table=np.repeat(np.arange(2000, dtype=np.float32)[:, None] % 7, 32, axis=1),
        mean=np.full((32, 1), 1 / 32, np.float32),
    )

    def check(x, answer):
        np.testing.assert_allclose(answer["y"][..., 0], x % 7, 1e-5)

    server = start(OPENVINO, m=model)
    with Load(server, "m", check=check) as load:
        config.set(m={"runtime": BF16, "rollout": LOOSE_SHADOW})
        found = problem(server, "withdrawn" if HAS_BF16 else "no BF16 instructions")
        assert found["reason"] == ("Withdrawn" if HAS_BF16 else "RuntimeUnavailable")
        assert "1 (OpenVino BF16)" in found["message"]
        assert runtimes(server)["Serving"] == "OpenVino FP32"
        load.wait_for_answers()


def test_another_runtime_for_the_same_version_waits_for_its_shadow(start, config):
    server = start({}, m=scaling())
    (first,) = held(server)
    config.set(m={"runtime": OPENVINO, "rollout": SHADOW})
    wait_for_state(server, 1, "Shadow")
    assert first in held(server)
    assert runtimes(server) == {"Serving": None, "Shadow": "OpenVino FP32"}
    assert "1 (OpenVino FP32)  Shadow" in baton("status", "--url", server.admin).stdout
    with Load(server, "m", check=roughly_x) as load:
        eventually(lambda: first not in held(server), "OpenVINO to be promoted")
        load.wait_for_answers()


def test_an_engine_whose_integers_would_overflow_never_replaces_the_other(start, config):
    model = models.parse(
        """g (float[n, 4] x) => (float[n, 4] y) {
            whole = Cast<to = 7>(x)
            scaled = Mul(whole, large)
            square = Mul(scaled, scaled)
            y = Cast<to = 1>(square)
        }""",
        large=np.array(100_001),
    )

    def check(x, answer):
        np.testing.assert_allclose(answer["y"], (x.astype(float) * 100_001) ** 2, 1e-6)

    server = start({}, m=model)
    with Load(server, "m", check=check) as load:
        config.set(
            m={
                "runtime": OPENVINO,
            }
        )
        assert problem(server, "32-bit integers")["reason"] == "UnsupportedModel"
        load.wait_for_answers()


@pytest.mark.parametrize(("tolerance", "state"), [(0.001, "Withdrawn"), (4, "Serving")])
def test_an_int8_export_is_gated_as_a_version(
    serve, repository, config, tmp_path, tolerance, state
):
    """Its inputs go up to 1,000 in steps of about 4."""

    class Samples(CalibrationDataReader):
        requests = iter([{"x": np.array([[0, 1, 500, 1000]], np.float32)}])

        def get_next(self):
            return next(self.requests, None)

    onnx.save(scaling(), tmp_path / "fp32.onnx")
    quantize_static(tmp_path / "fp32.onnx", tmp_path / "int8.onnx", Samples())
    repository.publish("m", 1, scaling())
    rollout = {"shadow": SHADOW["shadow"] | {"outputs": [{"name": "y", "tolerance": tolerance}]}}
    server = serve(config=config.set(m={"runtime": OPENVINO, "rollout": rollout}))
    with Load(
        server, "m", check=lambda x, answer: np.testing.assert_allclose(answer["y"], x, 0, 8)
    ):
        repository.publish("m", 2, (tmp_path / "int8.onnx").read_bytes())
        wait_for_state(server, 2, state)


def test_openvino_refuses_what_it_cannot_run_or_would_get_wrong(start):
    refused = {
        "LinearClassifier": onnx.load(ROOT / "examples/models/digits/1/model.onnx"),
        "FP64": models.identity(np.float64),
        "strings": models.identity(object),
        "rank": models.identity(shape=None),
        "Loop": models.slow(),
        "UINT8": models.parse("g (uint8[n] x, uint8[n] k) => (uint8[n] y) { y = Div(x, k) }"),
    }
    server = start(OPENVINO, {"ready": False}, **refused)
    for cause in refused:
        message = wait_for_state(server, 1, "Failed", cause)["message"]
        assert cause in message.partition("OpenVINO cannot run the model: ")[2]
        assert ".cpp" not in message


def test_openvino_refuses_integers_that_it_would_truncate(start):
    types = {"int64": [-(2**31) - 1, 2**31], "uint32": [2**31], "uint64": [2**63]}
    client = start(OPENVINO, **{name: models.identity(name) for name in types}).client()
    for name, too_wide in types.items():
        assert client.infer(name, {"x": np.array([2**31 - 1], name)})["y"] == [2**31 - 1]
        for value in too_wide:
            with pytest.raises(Refused, match=f"400: .*'x' holds {value}"):
                client.infer(name, {"x": np.array([1, value], name)})


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_openvino_refuses_integers_that_an_operator_would_round(start, kind):
    def model(expression):
        graph = f"g ({kind}[n] x) => ({kind}[] y) {{ same = CastLike(x, k) y = {expression} }}"
        return models.parse(graph, k=np.array(3, kind))

    rounding = {"Div": "Div(same, k)", "Mod": "Mod(same, k)", "ReduceMax": "ReduceMax(same)"}
    published = {name: model(it) for name, it in (rounding | {"Add": "Add(same, k)"}).items()}
    client = start(OPENVINO, **published).client()
    x = np.arange(2**24 - 500, 2**24 + 1, dtype=kind)
    for name, wanted in {"Div": x // 3, "Mod": x % 3, "ReduceMax": x[-1:]}.items():
        assert client.infer(name, {"x": x})["y"].tolist() == wanted.tolist()
        with pytest.raises(Refused, match=f"400: .*'x' holds {2**24 + 1}, and OpenVINO's {name}"):
            client.infer(name, {"x": x + 1})
    assert client.infer("Add", {"x": x * 100})["y"].tolist() == (x * 100 + 3).tolist()


@pytest.mark.full
def test_openvino_stops_growing_as_it_meets_new_shapes(start):
    model = models.minilm()
    server = start(BF16 if HAS_BF16 else OPENVINO, m=model)
    client, process = server.client("grpc"), psutil.Process(server.process.pid)

    def resident_after(batch_sizes):
        for shape in itertools.product(batch_sizes, range(64, 0, -1)):
            ones = np.ones(shape, np.int64)
            client.infer("m", {"input_ids": ones, "attention_mask": ones, "token_type_ids": ones})
        return process.memory_info().rss

    # Unbounded, the later 384 shapes would add over 100 MiB.
    warm = resident_after(range(12, 6, -1))
    assert resident_after(range(6, 0, -1)) < warm + 40 * 2**20


def test_openvino_divides_pixels_once_they_are_floats(start):
    graph = "g (uint8[n] x) => (float[n] y) { real = Cast<to = 1>(x) y = Div(real, k) }"
    client = start(OPENVINO, m=models.parse(graph, k=np.float32(2))).client()
    assert client.infer("m", {"x": np.array([7], np.uint8)})["y"] == [3.5]


def test_openvino_keeps_an_inputs_default_and_takes_no_other_value(start):
    graph = "g (float[n] x, float[1] k) => (float[n] y) { y = Mul(x, k) }"
    client = start(OPENVINO, m=models.parse(graph, k=np.array([3], np.float32))).client()
    x = np.array([2], np.float32)
    assert client.infer("m", {"x": x})["y"] == [6]
    with pytest.raises(Refused, match=r"400: .*'k'"):
        client.infer("m", {"x": x, "k": x})


def test_cuda_without_a_gpu_fails_and_the_old_version_serves(start, config):
    server = start({}, m=models.times(1))
    (first,) = held(server)
    with Load(server, "m") as load:
        config.set(m={"runtime": {"device": "CUDA"}})
        assert problem(server, "cannot use CUDA")["reason"] == "RuntimeUnavailable"
        load.wait_for_answers()
    assert first in held(server)


def test_only_the_engines_in_use_must_be_present(start, serve, config, repository):
    server = start(OPENVINO, {"env": {"ORT_DYLIB_PATH": NOWHERE}}, m=scaling())
    assert computes_in_fp32(server)
    assert computes_in_fp32(serve(repository, env={"OPENVINO_DYLIB_PATH": NOWHERE}))

    ports = [f"--{name}-port=0" for name in ("http", "grpc", "admin")]
    for source, variable, title in [
        (repository, "ORT_DYLIB_PATH", "ONNX Runtime"),
        (f"--config={config.set(m={'runtime': OPENVINO})}", "OPENVINO_DYLIB_PATH", "OpenVINO"),
    ]:
        ended = baton("serve", source, *ports, env={variable: NOWHERE})
        assert ended.returncode == 1
        assert f"cannot start {title}" in ended.stderr
        assert NOWHERE in ended.stderr


@pytest.mark.parametrize(
    ("runtime", "field"),
    [({"precision": "BF16"}, "precision"), (OPENVINO | {"device": "CUDA"}, "device")],
)
def test_a_pair_that_no_engine_has_is_a_mistake_in_the_config(config, runtime, field):
    ports = [f"--{name}-port=0" for name in ("http", "grpc", "admin")]
    ended = baton("serve", f"--config={config.set(m={'runtime': runtime})}", *ports)
    assert ended.returncode == 1
    assert f"runtime.{field} can be" in ended.stderr
