"""Models, each with a seeded input. Every model's first dimension is the batch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
import onnxruntime

from harness import models, resnet
from harness.tensors import DTYPES, Tensor

IMAGE = (3, 224, 224)


@dataclass
class Workload:
    model: onnx.ModelProto
    inputs: dict[str, Tensor]
    echoes: bool = False
    # How far an answer may be from `expected`.
    tolerance: float = 1e-3

    @cached_property
    def expected(self) -> dict[str, Tensor]:
        """The outputs, from ONNX Runtime in this process unless they are simply the inputs."""
        if self.echoes:
            return {"y": self.inputs["x"]}
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, self.inputs), strict=True))


def _floats(*shape: int) -> Tensor:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def mlp(rows: int = 1) -> Workload:
    graph = """mlp (float[n, 32] x) => (float[n, 10] y) {
        hidden = Gemm(x, w1, b1)
        active = Relu(hidden)
        y = Gemm(active, w2, b2)
    }"""
    model = models.parse(
        graph, w1=_floats(32, 64), b1=_floats(64), w2=_floats(64, 10), b2=_floats(10)
    )
    return Workload(model, {"x": _floats(rows, 32)})


def forest() -> Workload:
    # These take seconds to import, and only this model needs them.
    from skl2onnx import to_onnx
    from sklearn.datasets import load_breast_cancer
    from sklearn.ensemble import RandomForestClassifier

    features, classes = load_breast_cancer(return_X_y=True)
    row = features[:1].astype(np.float32)
    trees = RandomForestClassifier(100, random_state=0).fit(features, classes)
    model = to_onnx(trees, row, options={"zipmap": False})
    del model.graph.output[0]  # The label has rank 1, which Triton cannot batch.
    return Workload(model, {"X": row})


def image_in(rows: int = 1) -> Workload:
    graph = """pool (float[n, 3, 224, 224] x) => (float[n, 3] y) {
        means = GlobalAveragePool(x)
        y = Flatten(means)
    }"""
    return Workload(models.parse(graph), {"x": _floats(rows, *IMAGE)})


def echo(datatype: str, *shape: int) -> Workload:
    """Returns its input: values over the whole range of the type, or short words."""
    dtype, random = DTYPES[datatype], np.random.default_rng(0)
    x: Tensor
    if datatype == "BYTES":
        x = np.array([b"word %d" % i for i in random.integers(10**6, size=np.prod(shape))], object)
    elif dtype.kind in "iu":
        x = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    else:
        x = random.standard_normal(shape)
        x = x > 0 if datatype == "BOOL" else x.astype(dtype)
    return Workload(models.identity(dtype, ("n", *shape)), {"x": x.reshape(1, *shape)}, echoes=True)


def scores(classes: int) -> Workload:
    """Distinct scores in a random order, for next to no work."""
    graph = f"scores (float[n, 1] x) => (float[n, {classes}] y) {{ y = Add(x, w) }}"
    ranks = np.random.default_rng(0).permutation(classes)
    model = models.parse(graph, w=(ranks / classes).astype(np.float32))
    return Workload(model, {"x": np.ones((1, 1), np.float32)})


def many_inputs(count: int) -> Workload:
    inputs = {f"x{index}": _floats(1, 4) + index for index in range(count)}
    declared = ", ".join(f"float[n, 4] {name}" for name in inputs)
    graph = f"sum ({declared}) => (float[n, 4] y) {{ y = Sum({', '.join(inputs)}) }}"
    return Workload(models.parse(graph), inputs)


def minilm() -> Workload:
    model = models.minilm()
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 16))
    masks = {"attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    return Workload(model, {"input_ids": tokens, **masks})


def resnet18() -> Workload:
    return Workload(resnet.resnet18(), {"image": resnet.photograph("chelsea")})
