"""How each server is set up for a model. A peer has several setups where its best is not known."""

import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

import onnx

from compare.cases import Case
from harness import ROOT, tensors
from harness.programs import BATON

_PEERS = ROOT / "bench/peers"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Setup:
    """`folder` is a model repository that holds only `m/1/model.onnx`, and is this setup's own."""

    peer: str
    settings: str
    folder: Path
    host: str
    command: list[object] = field(default_factory=list)
    http_port: int = field(default_factory=_free_port)
    grpc_port: int = field(default_factory=_free_port)

    @classmethod
    def holding(
        cls, model: onnx.ModelProto, peer: str, settings: str, root: Path, host: str
    ) -> Self:
        """Writes `model` into a new folder under `root`."""
        folder = Path(tempfile.mkdtemp(dir=root))
        (folder / "m/1").mkdir(parents=True)
        (folder / "m/1/model.onnx").write_bytes(model.SerializeToString())
        return cls(peer, settings, folder, host)


NewSetup = Callable[[str], Setup]


def baton(new: NewSetup) -> Iterator[Setup]:
    setup = new("defaults")
    setup.command = [
        *(BATON, "serve", setup.folder, f"--host={setup.host}", "--admin-port=0"),
        *(f"--http-port={setup.http_port}", f"--grpc-port={setup.grpc_port}"),
        f"--cache-dir={setup.folder}-cache",
        "--settle=0s",  # The model was only just written, and is known to be whole.
    ]
    yield setup


def kserve(new: NewSetup, case: Case) -> Iterator[Setup]:
    if case.top:
        return  # It has no classification extension.
    setup = new("no logs")
    setup.command = [
        *(sys.executable, _PEERS / "kserve_server.py", setup.folder / "m/1/model.onnx", case.cores),
        *(f"--http_port={setup.http_port}", f"--grpc_port={setup.grpc_port}"),
        "--configure_logging=false",
    ]
    yield setup


def triton(new: NewSetup, case: Case, model: onnx.ModelProto, full: Path | None) -> Iterator[Setup]:
    """`full` is a tritonserver that has the native ONNX Runtime backend."""
    instances = case.cores if case.is_concurrent else 1
    for batching in (False, True) if case.is_concurrent else (False,):
        setup = new("batching" if batching else "no batching")
        config = [
            f'backend: "{"onnxruntime" if full else "python"}"',
            f"max_batch_size: {64 if batching else 1024}",
            *(_declare("input", tensor) for tensor in model.graph.input),
            *(_declare("output", tensor) for tensor in model.graph.output),
            f"instance_group {{ count: {instances} kind: KIND_CPU }}",
            'parameters { key: "intra_op_thread_count"',
            f'  value {{ string_value: "{case.cores // instances}" }} }}',
            "dynamic_batching {}" if batching else "",
        ]
        (setup.folder / "m/config.pbtxt").write_text("\n".join(config))
        shutil.copy(_PEERS / "triton_model.py", setup.folder / "m/1/model.py")
        setup.command = [
            *(full or _installed_triton(), f"--model-repository={setup.folder}"),
            *(f"--{port}-address={setup.host}" for port in ("http", "grpc", "metrics")),
            *(f"--http-port={setup.http_port}", f"--grpc-port={setup.grpc_port}"),
            *(f"--metrics-port={_free_port()}", f"--http-thread-count={case.cores}"),
            *("--disable-auto-complete-config", "--exit-timeout-secs=0"),
        ]
        yield setup


@cache
def _installed_triton() -> str:
    return subprocess.check_output([_PEERS / "install-triton"], text=True).strip()


def _declare(kind: str, tensor: onnx.ValueInfoProto) -> str:
    declared = tensor.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
    datatype = next(name for name, known in tensors.DTYPES.items() if known == dtype)
    dims = [dim.dim_value or -1 for dim in declared.shape.dim[1:]]
    name = "STRING" if datatype == "BYTES" else datatype
    return f'{kind} {{ name: "{tensor.name}" data_type: TYPE_{name} dims: {dims} }}'
