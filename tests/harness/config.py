"""A `--config` file, and what the server then says about its models."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from harness.repository import Repository
from harness.server import Server
from harness.tensors import Tensor
from harness.waiting import eventually

ONES = np.ones((1, 4), np.float32)


class Config:
    """`config.set(m={"versions": {"latest": 2}})` lists the repository's `m` and no other."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.path = repository.root.parent / "models.yaml"

    def set(self, **models: dict[str, Any]) -> Path:
        entries = [
            {"name": name, "source": {"uri": str(self._repository.root / name)}, **fields}
            for name, fields in models.items()
        ]
        return self.write(json.dumps({"models": entries}).encode())

    def write(self, content: bytes) -> Path:
        staged = self.path.with_suffix(".new")
        staged.write_bytes(content)
        os.replace(staged, self.path)
        return self.path


def status(server: Server, model: str = "m") -> Any:
    return server.report()["models"][model]["status"]


def wait_for_state(server: Server, version: int, state: str, model: str = "m") -> Any:
    """Returns the version's status once it is in `state`."""
    what = f"version {version} of {model} to be {state}"
    return eventually(lambda: _in_state(server, version, state, model), what, timeout=60)


def _in_state(server: Server, version: int, state: str, model: str) -> Any:
    versions = status(server, model)["versions"] if model in server.report()["models"] else []
    return next((v for v in versions if (v["version"], v["state"]) == (version, state)), None)


def wait_for_problem(server: Server, reason: str, model: str = "m") -> str:
    """Returns the message of the model's problem once it has one for `reason`."""

    def message() -> Any:
        problems = status(server, model)["problems"] if model in server.report()["models"] else []
        return next((p["message"] for p in problems if p["reason"] == reason), None)

    return str(eventually(message, f"{model} to report {reason}", timeout=60))


def call_until_state(server: Server, version: int, state: str, x: Tensor = ONES) -> Any:
    """As `wait_for_state`, sending default requests for `m` meanwhile."""
    client = server.client()

    def reached() -> Any:
        for _ in range(10):
            client.infer("m", {"x": x})
        return _in_state(server, version, state, "m")

    return eventually(reached, f"version {version} to be {state}", timeout=60)


def answer(server: Server) -> tuple[int, float]:
    """The version that answers a default request for `m`, and its `models.times` factor."""
    answered = server.client().infer("m", {"x": ONES})
    return answered.version, float(answered["y"][0, 0])
