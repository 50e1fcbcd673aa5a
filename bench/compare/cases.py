"""What is measured. Main cases have a goal; in the wide ones Baton only must not trail."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from compare import workloads
from compare.workloads import IMAGE, Workload, echo, image_in, many_inputs, mlp, scores
from harness.tensors import DTYPES

# `nested` is JSON with nested arrays, `typed` is gRPC with typed contents, and `stream` is
# gRPC's ModelStreamInfer.
Wire = Literal["json", "nested", "binary", "grpc", "typed", "stream"]


@dataclass(frozen=True)
class Case:
    name: str
    workload: Callable[[], Workload]
    wire: Wire
    clients: int = 1
    # Requests in flight on each client's connection; gRPC only.
    streams: int = 1
    # Asks for this many classes.
    top: int = 0
    gzip: bool = False
    cores: int = 1
    # Triton's CPU per request, with its Python backend, over Baton's.
    goal: float = 1

    @property
    def is_concurrent(self) -> bool:
        return self.clients * self.streams > 1 or self.wire == "stream"


MAIN = [
    Case("mlp-json-1", mlp, "json", goal=4.4),
    Case("mlp-json-64", mlp, "json", clients=64, goal=5.8),
    Case("mlp-grpc-1", mlp, "grpc", goal=4.4),
    Case("mlp-grpc-64", mlp, "grpc", clients=64, goal=3.4),
    Case("forest-json-16", workloads.forest, "json", clients=16, goal=5),
    Case("image-json", image_in, "json", goal=4),
    Case("image-echo-json", partial(echo, "FP32", *IMAGE), "json", goal=4.8),
    Case("image-binary", image_in, "binary", goal=2.9),
    Case("image-grpc", image_in, "grpc", goal=2.8),
    Case("top5-of-1000-json-16", partial(scores, 1000), "json", clients=16, top=5, goal=8),
    Case("top5-of-100000-json", partial(scores, 100_000), "json", top=5, goal=85),
    Case("minilm-grpc-16", workloads.minilm, "grpc", clients=16),
    Case("resnet18-grpc", workloads.resnet18, "grpc"),
]


def _wide() -> Iterator[Case]:
    for datatype in DTYPES:
        # Triton takes 16-bit floats only as binary tensors.
        wire: Wire = "binary" if datatype in ("FP16", "BF16") else "json"
        for size in (16, 10_000):
            yield Case(f"{datatype.lower()}-{size}-{wire}", partial(echo, datatype, size), wire)
    yield Case("bytes-10000-grpc", partial(echo, "BYTES", 10_000), "grpc")
    yield Case("bytes-100000-grpc", partial(echo, "BYTES", 100_000), "grpc")
    yield Case("mlp-nested", mlp, "nested")
    yield Case("image-nested", image_in, "nested")
    yield Case("mlp-typed", mlp, "typed")
    yield Case("image-typed", image_in, "typed")
    yield Case("int64-10000-typed", partial(echo, "INT64", 10_000), "typed")
    yield Case("mlp-stream", mlp, "stream")
    yield Case("image-stream", image_in, "stream")
    yield Case("mlp-grpc-4x16", mlp, "grpc", clients=4, streams=16)
    yield Case("mlp-json-1000", mlp, "json", clients=1000)
    yield Case("mlp-grpc-1000", mlp, "grpc", clients=1000)
    for wire in ("json", "grpc"):
        yield Case(f"mlp-{wire}-gzip", mlp, wire, gzip=True)
        yield Case(f"image-{wire}-gzip", image_in, wire, gzip=True)
    # Each of these has a twin of a tenth its size, to show whether cost is linear.
    for wire in ("json", "binary", "grpc"):
        yield Case(f"ten-images-{wire}", partial(image_in, 10), wire)
    for count in (20, 200):
        yield Case(f"inputs-{count}-json", partial(many_inputs, count), "json")
    for rows in (100, 1000):
        yield Case(f"batch-{rows}-json", partial(mlp, rows), "json")
    for top in (1000, 10_000):
        yield Case(f"top{top}-of-100000-json", partial(scores, 100_000), "json", top=top)
    yield Case("resnet18-grpc-2-cores", workloads.resnet18, "grpc", cores=2)
    yield Case("resnet18-grpc-4-2-cores", workloads.resnet18, "grpc", clients=4, cores=2)
    yield Case("minilm-grpc-16-2-cores", workloads.minilm, "grpc", clients=16, cores=2)


WIDE = list(_wide())
