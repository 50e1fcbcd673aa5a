"""Moving a live model to another engine and precision. Needs `e2e/sandbox openvino`."""

from contextlib import closing

import numpy as np
import pytest

from harness import Load, models
from harness.processor import HAS_BF16

# FP32 holds this number, and BF16 rounds it to 1.
FINE = np.float32(1 + 2**-12)
SHADOW = {"percent": 100, "minRequests": 50, "outputs": [{"name": "y", "tolerance": 0.05}]}


def roughly_x(x, answer):
    np.testing.assert_allclose(answer["y"], x, 0.02)


def computes_in_fp32(model):
    with closing(model.client()) as client:
        return client.infer("m", {"x": np.ones((1, 4), np.float32)})["y"][0, 0] == FINE


def images(model):
    return {pod["spec"]["containers"][0]["image"].partition(":")[0] for pod in model.pods()}


@pytest.mark.full
@pytest.mark.timeout(360)
def test_moves_to_openvino_then_to_bf16_and_back_without_a_failed_request(bucket, deploy):
    graph = "g (float[n, 4] x) => (float[n, 4] y) { y = MatMul(x, w) }"
    bucket.publish("m", 1, models.parse(graph, w=np.eye(4, dtype=np.float32) * FINE))
    model = deploy("m", replicas=2, rollout={"shadow": SHADOW})
    model.wait_until_serving(1, replicas=2)

    def move(runtime, image):
        model.patch(runtime=runtime)
        model.wait(lambda: images(model) == {image}, f"every pod to run {image}")
        model.wait_until_serving(1, replicas=2)
        assert computes_in_fp32(model)

    with Load(model, "m", check=roughly_x) as load:
        move({"engine": "OpenVino"}, "localhost/baton-openvino")
        restarts = model.restarts()

        model.patch(runtime={"precision": "BF16"})
        if HAS_BF16:
            model.wait_for_event("ShadowStarted")
            model.wait_for_event("Promoted", saying="(OpenVino BF16) is serving: outputs agreed")
            model.wait(lambda: not computes_in_fp32(model), "BF16 to answer")
            model.wait_until_serving(1, replicas=2)
            assert model.version(1)["runtime"] == "OpenVino BF16"
            load.wait_for_answers(200)
        else:
            degraded = lambda: model.condition("Degraded").get("message", "")  # noqa: E731
            model.wait(lambda: "no BF16 instructions" in degraded(), "the refusal")
            assert model.condition("Ready")["status"] == "True"
            assert computes_in_fp32(model)
        assert model.restarts() == restarts

        move({"engine": "OnnxRuntime", "precision": "FP32"}, "localhost/baton")
        load.wait_for_answers()
