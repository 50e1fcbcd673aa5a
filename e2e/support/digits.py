"""A real classifier of handwritten digits, and the ways in which a new version of it goes wrong."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from harness import models

_DIGITS = load_digits()
IMAGES: NDArray[np.float32] = (_DIGITS.data / 16).astype(np.float32)


@dataclass(frozen=True)
class Classifier:
    weights: NDArray[np.float32]
    bias: NDArray[np.float32]
    effort: int = 1

    def classify(self, images: NDArray[np.float32]) -> NDArray[np.float32]:
        scores = np.exp(images @ self.weights + self.bias)
        return np.asarray(scores / scores.sum(axis=1, keepdims=True), np.float32)

    def to_onnx(self) -> onnx.ModelProto:
        """Its time is in proportion to `effort`, which does not change its answers."""
        return models.parse(
            """digits (float[n, 64] pixels) => (float[n, 10] probabilities) {
                any = ReduceMax<keepdims = 0>(pixels)
                start = Mul(unit, any)
                end = Loop(steps, "", start) <
                    body = g (int64 i, bool go, float[128, 128] a)
                        => (bool more, float[128, 128] b) {
                        more = Identity(go)
                        b = MatMul(a, unit)
                    }
                >
                zero = ReduceMin<keepdims = 0>(end)
                same = Add(pixels, zero)
                scores = Gemm(same, weights, bias)
                probabilities = Softmax(scores)
            }""",
            weights=self.weights,
            bias=self.bias,
            steps=np.array(8 * self.effort),
            unit=np.eye(128, dtype=np.float32),
        )


@cache
def trained(on: int) -> Classifier:
    """Trained on the first `on` of the 1,797 images."""
    fitted = LogisticRegression(max_iter=500).fit(IMAGES[:on], _DIGITS.target[:on])
    return Classifier(fitted.coef_.T.astype(np.float32), fitted.intercept_.astype(np.float32))
