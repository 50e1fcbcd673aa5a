"""A `--config` file, and what the server then says about its models."""

import json
import os
from pathlib import Path
from typing import Any

from harness.repository import Repository
from harness.server import Server
from harness.waiting import eventually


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

    def reached() -> Any:
        versions = status(server, model)["versions"]
        return next((v for v in versions if (v["version"], v["state"]) == (version, state)), None)

    return eventually(reached, f"version {version} of {model} to be {state}", timeout=60)
