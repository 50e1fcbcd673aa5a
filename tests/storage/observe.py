"""What a server says about storage."""

import numpy as np
import onnx
from onnx.external_data_helper import set_external_data

from harness import Server, eventually, models

ONES = np.ones((1, 4), np.float32)


def wait_for_log(server: Server, text: str, start: int = 0) -> None:
    eventually(lambda: text in server.log()[start:], f"the log to say {text!r}")


def wait_for_failure(server: Server, reason: str) -> None:
    """Waits until a listing or a read has failed for `reason`."""
    counted = "baton_storage_operations_total"
    eventually(lambda: server.metric(counted, outcome=reason), f"storage to fail with {reason}")


def wait_for_polls(server: Server, count: int = 4) -> None:
    """Waits for more listings than the tests' settle time spans: the way to see nothing happen."""

    def polls() -> float:
        return server.metric("baton_storage_operations_total", operation="list")

    target = polls() + count
    eventually(lambda: polls() >= target, f"{count} more listings")


def factor(server: Server, model: str = "m") -> float:
    """What the serving `models.times` multiplies by."""
    return float(server.client().infer(model, {"x": ONES})["y"][0, 0])


def top_label(server: Server) -> str:
    answer = server.client().infer("m", {"x": ONES}, outputs={"y": {"classification": 1}})
    return "".join(answer["y"].item().decode().split(":", 2)[2:])


def with_external_data(version: int) -> dict[str, bytes]:
    """The files of `models.times(version)` with its weights in a file of their own."""
    model = models.times(version, megabytes=1)
    weights = model.graph.initializer[0]
    data = weights.raw_data
    set_external_data(weights, "weights.bin", 0, len(data))
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.ClearField("raw_data")
    return {"model.onnx": model.SerializeToString(), "weights.bin": data}
