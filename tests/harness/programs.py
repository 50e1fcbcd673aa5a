"""Where the programs under test and their helpers are, and the environment they run in."""

import os
import subprocess
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BATON = ROOT / os.environ.get("BATON_BIN_DIR", "target/release") / "baton"


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The developer's environment without their settings and credentials, plus `extra`."""
    private = ("BATON_", "AWS_", "AZURE_", "GOOGLE_", "OTEL_", "RUST_LOG")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(private)}
    return {**inherited, "ORT_DYLIB_PATH": str(runtime_library()), **(extra or {})}


@cache
def runtime_library() -> Path:
    """The ONNX Runtime in Python's own wheel, so that reference answers come from the same one."""
    folder = Path(str(distribution("onnxruntime").locate_file("onnxruntime/capi")))
    return next(folder.glob("libonnxruntime.so.*"))


def baton(*args: object, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Runs a `baton` command to its end."""
    command = [str(BATON), *map(str, args)]
    return subprocess.run(command, env=environment(env), capture_output=True, text=True)


def program(name: str) -> str:
    """The path of a program listed in scripts/program, installed on first use."""
    return _installed_by("scripts/program", name)


def perf_analyzer() -> str:
    return _installed_by("bench/peers/install-perf-analyzer")


def python_in(requirements: str) -> str:
    """The interpreter of the environment for tests/requirements/NAME.txt, made on first use."""
    return _installed_by("scripts/venv", requirements) + "/bin/python"


@cache
def _installed_by(script: str, *args: str) -> str:
    return subprocess.check_output([ROOT / script, *args], text=True).strip()
