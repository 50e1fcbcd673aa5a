import numpy as np
import pytest
from onnx.external_data_helper import set_external_data

from harness import models

WEIGHTS = np.arange(4096, dtype=np.float32)
DATA = WEIGHTS.tobytes()


def with_weights_at(location):
    model = models.parse("g (float[1] x) => (float[4096] y) { y = Add(x, w) }", w=WEIGHTS)
    [weights] = model.graph.initializer
    set_external_data(weights, str(location), offset=0, length=len(DATA))
    weights.ClearField("raw_data")
    return model


@pytest.mark.parametrize("location", ["model.onnx.data", "weights/part 1.bin", "./w"])
def test_weights_may_lie_beside_the_model(server, served, location):
    name = served(with_weights_at(location), files={location: DATA})
    assert np.array_equal(server.client().infer(name, {"x": np.float32([1])})["y"], WEIGHTS + 1)


@pytest.mark.parametrize("files", [{}, {"weights.bin": DATA[:-1]}], ids=["missing", "short"])
def test_a_missing_or_short_file_is_named(refused, files):
    assert "weights.bin" in refused(with_weights_at("weights.bin"), files=files)


def test_a_path_outside_the_version_is_refused(refused, tmp_path):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(DATA)
    for location in (outside, "../" * 20 + str(outside)):
        assert "outside.bin" in refused(with_weights_at(location))


def test_a_file_that_is_not_onnx_is_refused(refused):
    assert "ONNX" in refused(b"version https://git-lfs.github.com/spec/v1\n")


def test_an_output_that_the_protocol_cannot_carry_is_named(refused):
    graph = "g (float[n] x) => (seq(float[n]) pieces) { pieces = SequenceConstruct(x, x) }"
    assert "pieces" in refused(models.parse(graph))
