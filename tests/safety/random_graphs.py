"""Random small graphs on FP32 [n, 4, 6]. Many mix rows, and many only seem to."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

SIZES = (1, 2, 7)
QUIET = onnxruntime.SessionOptions()
QUIET.log_severity_level = 4
QUIET.intra_op_num_threads = 1


def run(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString(), QUIET)
    return [session.run(None, {"x": x})[0] for x in inputs]


class Builder:
    """Each move adds nodes that make a tensor from `x`, whose shape for 7 rows is `shape`."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.shapes = {"x": [(n, 4, 6) for n in SIZES]}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def axis(self, shape):
        return int(self.random.integers(-len(shape), len(shape)))

    def op(self, operator, *inputs, outputs=1, **attributes):
        inputs = [it if isinstance(it, str) else self.constant(it) for it in inputs]
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return self.pick(names)

    def constant(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def other(self):
        return self.pick(list(self.shapes))

    def size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), [axis])

    def places(self, x, axis):
        return self.op("Range", 0, self.op("Squeeze", self.size(x, axis)), 1)

    def model(self, output):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 4, 6])
        y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        nodes = [*self.nodes, helper.make_node("Identity", [output], ["y"])]
        graph = helper.make_graph(nodes, "g", [x], [y], self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])

    def try_move(self):
        """Keeps a random move if the graph then runs for every size of batch."""
        kept = len(self.nodes), len(self.weights)
        x = list(self.shapes)[-1] if self.random.random() < 0.8 else self.other()
        try:
            y = self.pick(MOVES)(self, x, self.shapes[x][-1])
            found = run(self.model(y), [self.floats(n, 4, 6) for n in SIZES])
            if not all(0 < it.size < 20_000 and 0 < it.ndim < 6 for it in found):
                raise ValueError("an empty or unwieldy tensor")
        except Exception:
            del self.nodes[kept[0] :], self.weights[kept[1] :]
        else:
            self.shapes[y] = [it.shape for it in found]


def transpose(b, x, shape):
    return b.op("Transpose", x, perm=b.random.permutation(len(shape)).tolist())


def reshape(b, x, shape):
    parts = [b.size(b.other(), 0), b.size(x, b.axis(shape)), [0], [1], [2], [4], [6]]
    target = [b.pick(parts) for _ in range(b.random.integers(3))]
    target.insert(b.random.integers(len(target) + 1), [-1])
    return b.op("Reshape", x, b.op("Concat", *target, axis=0))


def reshape_like(b, x, _):
    return b.op("Reshape", x, b.op("Shape", b.other()))


def flatten(b, x, shape):
    return b.op("Flatten", x, axis=b.axis(shape))


def unsqueeze(b, x, shape):
    return b.op("Unsqueeze", x, [b.axis(shape)])


def squeeze(b, x, shape):
    return b.op("Squeeze", x, *b.pick([[], [[b.axis(shape)]]]))


def binary(b, x, shape):
    weights = b.floats(*(b.pick([1, size]) for size in shape[b.axis(shape) :]))
    return b.op(b.pick(["Add", "Mul", "Max", "Sub"]), x, b.pick([b.other(), b.other(), weights]))


def reduce(b, x, shape):
    operator = b.pick(["ReduceSum", "ReduceMax", "ReduceMean"])
    return b.op(operator, x, [b.axis(shape)], keepdims=b.pick([0, 1]))


def as_floats(b, x):
    # ONNX Runtime's optimiser crashes on a Transpose, a Cast of integers and a MatMul in a row.
    return b.op("Neg", b.op("Cast", x, to=1))


def argmax(b, x, shape):
    return as_floats(b, b.op("ArgMax", x, axis=b.axis(shape), keepdims=b.pick([0, 1])))


def along_axis(b, x, shape):
    return b.op(b.pick(["Softmax", "LogSoftmax", "LpNormalization"]), x, axis=b.axis(shape))


def running_total(b, x, shape):
    return b.op("CumSum", x, b.axis(shape), reverse=b.pick([0, 1]))


def normalize(b, x, shape):
    axis = b.axis(shape)
    return b.op("LayerNormalization", x, b.op("Slice", b.other(), [0], [1]), axis=axis)


def sliced(b, x, shape):
    end = b.pick([[2**62], [-1], [4], b.size(b.other(), 0), b.size(x, b.axis(shape))])
    bounds = b.pick([([0], end, [1]), ([1], end, [1]), ([0], end, [2]), ([-1], [-(2**62)], [-1])])
    return b.op("Slice", x, bounds[0], bounds[1], [b.axis(shape)], bounds[2])


def shifted(b, x, shape):
    pads = np.zeros((2, len(shape)), np.int64)
    pads[:, b.axis(shape)] = b.pick([(1, -1), (1, 1), (7, -7), (0, 0), (0, 2)])
    return b.op("Pad", x, pads.ravel())


def concat(b, x, shape):
    return b.op("Concat", x, b.pick([x, b.other()]), axis=b.axis(shape))


def split(b, x, shape):
    return b.op("Split", x, outputs=2, axis=b.axis(shape), num_outputs=2)


def tile(b, x, shape):
    repeats = [b.pick([[1], [1], [1], [2], b.size("x", 0)]) for _ in shape]
    return b.op("Tile", x, b.op("Concat", *repeats, axis=0))


def expand(b, x, shape):
    return b.op("Expand", b.pick([x, b.floats(1), b.floats(shape[-1])]), b.op("Shape", b.other()))


def matmul(b, x, shape):
    left, right = b.floats(3, shape[-2:][0]), b.floats(shape[-1], 4)
    return b.op("MatMul", *b.pick([(x, right), (left, x), (x, b.other()), (x, right[:, 0])]))


def gemm(b, x, shape):
    turned = b.pick([0, 1])
    return b.op(
        "Gemm", x, b.pick([b.other(), b.floats(4, shape[1 - turned])]), transA=turned, transB=1
    )


def einsum(b, x, shape):
    if len(b.shapes[x][0]) != len(shape):
        raise ValueError("ONNX Runtime aborts on an Einsum of the wrong rank")
    letters = "abcde"[: len(shape)]
    second = "".join(b.pick([it, it, "z"]) for it in letters)
    result = "".join(b.random.permutation(list(letters))[: b.random.integers(1, len(shape) + 1)])
    equation = f"{letters},{second}->{result}"
    return b.op("Einsum", x, x, equation=b.pick([equation, "...a,...b->...ab", "a...,b...->b..."]))


def convolve(b, x, shape):
    weights = b.floats(4, shape[1], *[3] * (len(shape) - 2))
    return b.op(
        "Conv", x, weights, auto_pad="SAME_UPPER", strides=[b.pick([1, 2])] * (len(shape) - 2)
    )


def pool(b, x, shape):
    rank = len(shape) - 2
    return b.op("MaxPool", x, kernel_shape=[3] * rank, pads=[1, 1] * rank)


def recur(b, x, shape):
    return b.op("GRU", x, b.floats(1, 6, shape[-1]), b.floats(1, 6, 2), hidden_size=2, outputs=2)


def top(b, x, shape):
    return as_floats(b, b.op("TopK", x, [1], axis=b.axis(shape), outputs=2))


def gather(b, x, shape):
    axis = b.axis(shape)
    places = b.places(b.other(), b.pick([0, 0, -1]))
    moved = b.op(b.pick(["Add", "Mul"]), places, b.pick([-1, 0, 1, 2, 4]))
    chosen = b.op("ArgMax", b.other(), axis=-1, keepdims=0)
    return b.op("Gather", x, b.pick([0, [0, -1], places, moved, chosen]), axis=axis)


def gather_elements(b, x, shape):
    return b.op("GatherElements", x, b.op("ArgMax", x, axis=b.axis(shape)), axis=b.axis(shape))


def gather_own_rows(b, x, _):
    places = b.op("Unsqueeze", b.places(b.other(), b.pick([0, 0, 1])), [1])
    zeros = b.op(
        "ConstantOfShape", b.op("Shape", places), value=numpy_helper.from_array(np.int64([0]))
    )
    return b.op("GatherND", x, b.op("Concat", *b.pick([(places, zeros), (zeros, places)]), axis=1))


def use_size(b, x, shape):
    counted = b.pick([b.size(x, b.axis(shape)), b.op("Size", x), b.places(x, -1)])
    return b.op("Mul", x, b.op("Cast", counted, to=1))


def triangle(b, x, _):
    return b.op("Trilu", x, b.pick([0, 4]))


def resize(b, x, shape):
    scales = np.float32([b.pick([1, 1, 1, 2, 1.1]) for _ in shape])
    return b.op("Resize", x, "", scales, mode=b.pick(["nearest", "linear"]))


MOVES = [
    *[transpose, reshape, reshape_like, binary] * 3,
    *[flatten, unsqueeze, squeeze, reduce, argmax, along_axis, running_total, normalize, sliced],
    *[shifted, concat, split, tile, expand, matmul, gemm, einsum, convolve, pool, recur, top],
    *[gather, gather_elements, gather_own_rows, use_size, triangle, resize],
]


def random_model(seed):
    """Its output has one row for each row of its input, whether or not it mixes them."""
    builder = Builder(seed)
    for _ in range(60):
        builder.try_move()
        name, shapes = list(builder.shapes.items())[-1]
        keeps_rows = shapes == [(n, *shapes[0][1:]) for n in SIZES]
        if len(builder.shapes) > 2 + seed % 4 and keeps_rows:
            return builder.model(name)
        if len(builder.shapes) > 8:
            builder = Builder(builder.random)
    return None
