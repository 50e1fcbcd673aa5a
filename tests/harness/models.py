"""Small ONNX models whose right answers are plain to see. Most map input `x` to output `y`."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx.parser
from huggingface_hub import hf_hub_download
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

_IR_VERSION = 10
_OPSET = 21


def parse(graph: str, **weights: NDArray[np.generic]) -> onnx.ModelProto:
    """A model from a graph in ONNX's text syntax, with `weights` as its initializers."""
    model = onnx.parser.parse_model(
        f'<ir_version: {_IR_VERSION}, opset_import: ["": {_OPSET}]> {graph}'
    )
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def identity(
    dtype: DTypeLike = np.float32,
    shape: Sequence[int | str] | None = ("n",),
    names: tuple[str, str] = ("x", "y"),
) -> onnx.ModelProto:
    """y = x. A string in `shape` is a dynamic dimension; no shape is an unknown rank."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, element, shape) for name in names)
    graph = helper.make_graph([helper.make_node("Identity", [x.name], [y.name])], "g", [x], [y])
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets)


def times(factor: float, megabytes: int = 0) -> onnx.ModelProto:
    """y = x * factor on FP32 [n, 4], with `megabytes` of weights that cannot be optimised away.

    Publish version N as `times(N)` and every answer shows which weights computed it.
    """
    return parse(
        """times (float[n, 4] x) => (float[n, 4] y) {
            zero = Sub(x, x)
            first = Cast<to = 7>(zero)
            factor = Gather(factors, first)
            y = Mul(x, factor)
        }""",
        factors=np.full(max(1, megabytes * 2**18), factor, np.float32),
    )


def minilm() -> onnx.ModelProto:
    """A real text encoder, as its publisher exported it."""
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def slow() -> onnx.ModelProto:
    """y = x on FP32 [n], after `steps` (INT64 [1]) rounds of busy work, roughly 0.2 ms each."""
    return parse(
        """slow (float[n] x, int64[1] steps) => (float[n] y) {
            count = Squeeze(steps)
            product = Loop(count, "", unit) <
                body = g (int64 i, bool go, float[160, 160] a) => (bool more, float[160, 160] b) {
                    more = Identity(go)
                    b = MatMul(a, unit)
                }
            >
            one = ReduceMax<keepdims = 0>(product)
            y = Mul(x, one)
        }""",
        unit=np.eye(160, dtype=np.float32),
    )
