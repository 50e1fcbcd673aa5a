"""Memory admission, and resource-preserving swaps."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import ExtraTreesClassifier

from harness import Load, Refused, eventually, models
from harness.config import Config, wait_for_state

MIB = 2**20
RESOURCE_PRESERVING = {"swap": "ResourcePreserving"}


def test_a_model_that_fits_once_swaps_only_by_unloading_first(serve, repository, memory_cgroup):
    config = Config(repository)
    repository.publish("m", 1, models.times(1, megabytes=120))
    server = serve(config=config.set(m={}), prefix=memory_cgroup(340 * MIB))
    assert server.metric("baton_memory_limit_bytes") == 340 * MIB
    assert 110 * MIB < server.metric("baton_version_memory_bytes") < 150 * MIB
    with Load(server, "m") as load:
        repository.publish("m", 2, models.times(2, megabytes=120))
        refusal = wait_for_state(server, 2, "Failed")
        assert refusal["reason"] == "InsufficientMemory"
        assert re.search(r"needs about \d.*MiB, and \d.*MiB of .* is free", refusal["message"])
        assert "ResourcePreserving" in refusal["message"]
        load.wait_for_version(1)

        config.set(m=RESOURCE_PRESERVING)
        load.wait_for_version(2, timeout=60)

        repository.publish("m", 3, models.times(3, megabytes=120).SerializeToString()[:-99])
        assert wait_for_state(server, 3, "Failed")["reason"] == "InvalidModel"
        load.wait_for_version(2, timeout=60)
    assert server.stop() == 0


def convolutions():
    """Nine layers of 4.5 MiB, each with a normalisation that the engine folds in."""
    layers = "".join(
        f"""c{n} = Conv<pads = [1, 1, 1, 1]>(x{n}, w{n})
        x{n + 1} = BatchNormalization(c{n}, ones, ones, ones, ones)
        """
        for n in range(9)
    )
    random = np.random.default_rng(0)
    weights = {f"w{n}": random.random((352, 352, 3, 3), np.float32) for n in range(9)}
    graph = f"g (float[n, 352, 4, 4] x0) => (float[n, 352, 4, 4] x9) {{ {layers} }}"
    return models.parse(graph, ones=np.ones(352, np.float32), **weights)


def forest():
    random = np.random.default_rng(0)
    x = random.random((4000, 4), np.float32)
    trees = ExtraTreesClassifier(20, random_state=0).fit(x, random.integers(0, 3, len(x)))
    return to_onnx(trees, x[:1], options={"zipmap": False})


@pytest.mark.parametrize("build", [lambda: models.times(1, megabytes=40), convolutions, forest])
def test_the_estimate_covers_the_loading_peak(serve, repository, build):
    def mebibytes(field):
        text = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", text)[1]) / 1024

    repository.publish("first", 1, models.times(1))
    server = serve(repository)
    before = mebibytes("RssAnon")
    repository.publish("m", 1, build())
    server.wait_for_versions("m", 1, timeout=120)
    peak = mebibytes("VmHWM") - mebibytes("RssFile") - before

    refusing = serve(repository.root / "m", memory_limit="1MiB", ready=False)
    eventually(lambda: refusing.report()["models"], "the model to be found")
    message = wait_for_state(refusing, 1, "Failed")["message"]
    assert peak < float(re.search(r"needs about ([\d.]+) MiB", message)[1]) < 2 * peak + 64


def test_a_refused_load_is_retried_when_there_is_room(serve, repository):
    repository.publish("first", 1, models.times(1, megabytes=60))
    server = serve(repository, memory_limit="215MiB", retry_backoff="50ms")
    repository.publish("m", 1, models.times(1, megabytes=60))
    eventually(lambda: server.metric("baton_model_problem", reason="InsufficientMemory"), "refusal")
    repository.remove("first")
    server.wait_for_versions("m", 1, timeout=60)


def test_a_small_file_that_grows_past_the_limit_is_measured_and_freed(serve, repository):
    computed_weights = models.parse(
        """g (float[n, 4] x) => (float[n, 4] y) {
            factors = ConstantOfShape<value = float[1] {2}>(size)
            zero = Sub(x, x)
            first = Cast<to = 7>(zero)
            factor = Gather(factors, first)
            y = Mul(x, factor)
        }""",
        size=np.array([40 * MIB]),
    )
    repository.publish("m", 1, models.times(1))
    server = serve(repository, memory_limit="120MiB")
    repository.publish("m", 2, computed_weights)
    assert "loading it took 1" in wait_for_state(server, 2, "Failed")["message"]
    assert server.versions("m") == [1]
    assert server.metric("baton_memory_bytes") < 60 * MIB


def test_requests_wait_for_a_swap_up_to_their_deadline(serve, repository):
    long_warmup = [
        {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]},
        {"name": "steps", "datatype": "INT64", "shape": [1], "data": [15_000]},
    ]
    inputs = {"x": np.ones(1, np.float32), "steps": np.array([1])}
    repository.publish("m", 1, models.slow())
    server = serve(config=Config(repository).set(m=RESOURCE_PRESERVING))
    files = {"warmup/long.json": json.dumps({"inputs": long_warmup})}
    repository.publish("m", 2, models.slow(), files=files)
    eventually(lambda: server.metric("baton_unloads_total") == 1, "version 1 to be freed")
    assert server.is_ready()
    with pytest.raises(Refused, match="deadline"):
        server.client().infer("m", inputs, parameters={"timeout": 1000})
    assert server.client().infer("m", inputs).version == 2
