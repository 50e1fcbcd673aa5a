"""Small models in which one row affects another."""

import numpy as np

from harness import models

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "first": np.int64([0]),
    "second": np.int64([1]),
    "zero": np.int64(0),
    "one": np.int64(1),
    "four": np.int64(4),
    "last": np.int64([-1]),
    "end": np.int64([2**62]),
    "start": np.int64([-(2**62)]),
    "back": np.int64([-7]),
    "lag": np.int64([7, 0, 0, 0]),
    "unscaled": np.float32([1, 1]),
    "radius": np.float32(3),
    "kernel": RANDOM.normal(size=(4, 4, 3)).astype(np.float32),
    "gates": RANDOM.normal(size=(1, 16, 4)).astype(np.float32),
}

# The operator to blame, and the body of a graph from x to y, both FP32 [n, 4].
MIXERS = {
    "lagged-difference": (
        "Pad",
        "padded = Pad(x, lag) old = Slice(padded, first, back, first) y = Sub(x, old)",
    ),
    "flip": ("Slice", "y = Slice(x, last, start, first, last)"),
    "dilated-convolution": (
        "Conv",
        """turned = Transpose(x) series = Unsqueeze(turned, first)
        wide = Conv<dilations = [5], pads = [5, 5]>(series, kernel)
        flat = Squeeze(wide, first) y = Transpose(flat)""",
    ),
    "neighbours": (
        "Sub",
        """a = Unsqueeze(x, first) b = Unsqueeze(x, second) gap = Sub(a, b) size = Abs(gap)
        near = Less(size, radius) counted = Cast<to = 1>(near)
        y = ReduceSum<keepdims = 0>(counted, second)""",
    ),
    "time-major-lstm": (
        "LSTM",
        """steps = Unsqueeze(x, second) all = LSTM<hidden_size = 4>(steps, gates, gates)
        best = ArgMax<axis = -1>(all) flat = Flatten(best) real = Cast<to = 1>(flat)
        y = Add(x, real)""",
    ),
    "blanks-late-rows": (
        "Less",
        """shape = Shape(x) n = Gather(shape, zero) places = Range(zero, n, one)
        early = Less(places, four) kept = Cast<to = 1>(early) column = Unsqueeze(kept, second)
        y = Mul(x, column)""",
    ),
    "previous-row": (
        "Sub",
        """shape = Shape(x) n = Gather(shape, zero) places = Range(zero, n, one)
        before = Sub(places, one) y = Gather(x, before)""",
    ),
    "divides-by-batch-size": (
        "Cast",
        "shape = Shape<end = 1>(x) n = Cast<to = 1>(shape) y = Div(x, n)",
    ),
    "interpolation-passes-nan-on": ("Resize", 'y = Resize<mode = "linear">(x, , unscaled)'),
    "no-rule": ("EyeLike", "diagonal = EyeLike(x) y = Mul(x, diagonal)"),
}


def graph(body):
    return models.parse(f"g (float[n, 4] x) => (float[n, 4] y) {{ {body} }}", **WEIGHTS)
