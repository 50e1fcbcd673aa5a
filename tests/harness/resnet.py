"""A real ImageNet classifier, its labels and photographs. Run as a module to fill the cache."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
import skimage
from huggingface_hub import hf_hub_download

from harness import models
from harness.tensors import Tensor

_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "baton-dev/models")


def resnet18() -> onnx.ModelProto:
    """`image` FP32 [n, 3, 224, 224] to `logits` FP32 [n, 1000]."""
    return onnx.load(_cached("resnet18.onnx", lambda: _build("resnet18").SerializeToString()))


def resnet50() -> onnx.ModelProto:
    """Has the same input and output as `resnet18`."""
    return onnx.load(_cached("resnet50.onnx", lambda: _build("resnet50").SerializeToString()))


def imagenet_labels() -> str:
    def fetch() -> bytes:
        config = Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text()
        names = json.loads(config)["id2label"]
        return "".join(f"{names[str(index)]}\n" for index in range(1000)).encode()

    return _cached("imagenet-labels.txt", fetch).read_text()


def photograph(name: str) -> Tensor:
    """One of scikit-image's photographs, such as `chelsea` or `coffee`, as the model's input."""
    return as_input(getattr(skimage.data, name)())


def as_input(pixels: Tensor) -> Tensor:
    """The central square of an RGB picture, resized and normalised."""
    side = min(pixels.shape[:2])
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    square = pixels[top : top + side, left : left + side]
    square = skimage.transform.resize(square, (224, 224))  # type: ignore[no-untyped-call]
    normalised = (square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], np.float32)


def _cached(name: str, make: Callable[[], bytes]) -> Path:
    path = _CACHE / name
    if not path.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=_CACHE, delete=False) as staged:
            staged.write(make())
        Path(staged.name).rename(path)
    return path


def _build(name: str) -> onnx.ModelProto:
    """Writes the graph around timm's weights, with each batch norm folded into its convolution."""
    trained = safetensors.numpy.load_file(
        hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
    )
    weights = {"fc_weight": trained["fc.weight"], "fc_bias": trained["fc.bias"]}
    lines: list[str] = []

    def node(expression: str) -> str:
        lines.append(f"t{len(lines)} = {expression}")
        return f"t{len(lines) - 1}"

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        scale = trained[f"{norm}.weight"] / np.sqrt(trained[f"{norm}.running_var"] + 1e-5)
        kernel, bias = f"kernel{len(lines)}", f"bias{len(lines)}"
        weights[kernel] = trained[f"{conv}.weight"] * scale[:, None, None, None]
        weights[bias] = trained[f"{norm}.bias"] - trained[f"{norm}.running_mean"] * scale
        pads = [weights[kernel].shape[-1] // 2] * 4
        return node(f"Conv<strides = {[stride] * 2}, pads = {pads}>({x}, {kernel}, {bias})")

    x = node(f"Relu({convolve('image', 'conv1', 'bn1', 2)})")
    x = node(f"MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>({x})")
    for block in sorted(key.removesuffix(".conv1.weight") for key in trained if ".conv1." in key):
        halves = block.endswith(".0") and block != "layer1.0"
        # A bottleneck block has three convolutions, and strides in the middle one.
        depth = 3 if f"{block}.conv3.weight" in trained else 2
        y = x
        for step in range(1, depth + 1):
            stride = 2 if halves and step == depth - 1 else 1
            y = convolve(y, f"{block}.conv{step}", f"{block}.bn{step}", stride)
            y = node(f"Relu({y})") if step < depth else y
        if f"{block}.downsample.0.weight" in trained:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2 if halves else 1)
        x = node(f"Relu({node(f'Add({x}, {y})')})")
    x = node(f"Flatten({node(f'GlobalAveragePool({x})')})")
    lines.append(f"logits = Gemm<transB = 1>({x}, fc_weight, fc_bias)")
    signature = f"{name} (float[n, 3, 224, 224] image) => (float[n, 1000] logits)"
    return models.parse("\n".join([signature, "{", *lines, "}"]), **weights)


if __name__ == "__main__":
    resnet18()
    imagenet_labels()
