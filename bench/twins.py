"""Measures TensorFlow Serving's Predict and :predict beside their v2 twins, on one server.

PYTHONPATH=bench:tests:e2e "$(scripts/venv)/bin/python" bench/twins.py
"""

import json
import os
import struct
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import grpc
import numpy as np
import requests
from google.protobuf.message_factory import GetMessageClass

from compare import peers
from compare.cases import Case
from compare.exchange import BadAnswer, Exchange
from compare.h2load import H2load
from compare.process import Process, started
from compare.workloads import IMAGE, Workload, echo, image_in, mlp
from tfserving.client import Rpc, tensor

ROUNDS = 9
SECONDS = 0.3

CASES = [
    replace(case, name=f"{case.name}, {'gRPC' if case.wire == 'grpc' else 'REST'}")
    for wire in ("grpc", "nested")
    for case in (
        Case("mlp, 1 client", mlp, wire),
        Case("mlp, 64 clients", mlp, wire, clients=64),
        Case("image", image_in, wire),
        Case("image-echo", partial(echo, "FP32", *IMAGE), wire),
    )
]


class Twin(Exchange):
    """The same inference, as TensorFlow Serving's clients ask for it."""

    def __init__(self, case: Case, workload: Workload, rpc: Rpc) -> None:
        super().__init__(case, workload)
        self._rpc, x = rpc, workload.inputs["x"]
        if self.is_grpc:
            self.path = "/tensorflow.serving.PredictionService/Predict"
            content = tensor("DT_FLOAT", list(x.shape), tensor_content=x.tobytes())
            self._fields = {"model_spec": {"name": "m"}, "inputs": {"x": content}}
            schema = rpc.pool.FindMessageTypeByName("tensorflow.serving.PredictRequest")
            message = GetMessageClass(schema)(**self._fields).SerializeToString()
            self.body = struct.pack(">?I", False, len(message)) + message
        else:
            self.path = "/v1/models/m:predict"
            self.body = json.dumps({"instances": x.tolist()}, separators=(",", ":")).encode()

    def check(self, address: str) -> int:
        if self.is_grpc:
            answer = self._rpc("Predict", **self._fields)
            y, size = answer.outputs["y"].float_val, 5 + answer.ByteSize()
        else:
            response = requests.post(f"http://{address}{self.path}", self.body, timeout=60)
            y, size = response.json()["predictions"], len(response.content)
        if not np.allclose(np.ravel(y), self._workload.expected["y"].ravel(), 1e-3, 1e-3):
            raise BadAnswer(f"{self.path} answered wrongly")
        return int(size)


def cpu_us(process: Process, load: H2load, case: Case, count: int) -> float:
    before = process.cpu_seconds()
    load.saturate(count, case.clients, 1)
    return (process.cpu_seconds() - before) / count * 1e6


def measure(case: Case, folder: Path, cores: list[int]) -> str:
    workload = case.workload()
    (folder / "root/m/1").mkdir(parents=True)
    (folder / "root/m/1/model.onnx").write_bytes(workload.model.SerializeToString())
    [setup] = peers.baton(lambda name: peers.Setup("baton", name, folder / "root", "127.0.0.1"))
    rpc_address = f"{setup.host}:{setup.grpc_port}"
    address = rpc_address if case.wire == "grpc" else f"{setup.host}:{setup.http_port}"
    with started(setup, cores[:1]) as process, grpc.insecure_channel(rpc_address) as channel:
        loads = []
        for exchange in (Exchange(case, workload), Twin(case, workload, Rpc(channel))):
            own = Path(tempfile.mkdtemp(dir=folder))
            loads.append(H2load(exchange, address, exchange.check(address), cores[-1], own))
        warm_up = [cpu_us(process, load, case, 20 * case.clients) for load in loads]
        count = round(SECONDS * 1e6 / warm_up[-1])
        rounds = [[cpu_us(process, load, case, count) for load in loads] for _ in range(ROUNDS)]
    v2, v1 = np.median(rounds, axis=0)
    ratio = median(second / first for first, second in rounds)
    return f"| {case.name} | {v2:,.1f} | {v1:,.1f} | {ratio:.2f} |"


def main() -> None:
    print("| Case | v2 µs | TensorFlow Serving's API µs | Ratio |\n| --- | --: | --: | --: |")
    for case in CASES:
        with tempfile.TemporaryDirectory(prefix="baton-bench-") as folder:
            print(measure(case, Path(folder), sorted(os.sched_getaffinity(0))), flush=True)


if __name__ == "__main__":
    main()
