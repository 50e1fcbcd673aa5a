"""kubectl and helm, as a user runs them."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from harness import ROOT

CHART = ROOT / "charts/baton"
RELEASE = "baton"
OPERATOR_NAMESPACE = "baton-system"


class CommandFailed(Exception):
    """The message is what the command printed."""


def _run(*command: object, stdin: str | None = None) -> str:
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise CommandFailed(done.stderr + done.stdout)
    return done.stdout


def kubectl(*args: object, stdin: str | None = None) -> str:
    return _run("kubectl", *args, stdin=stdin)


def helm(*args: object) -> str:
    return _run("helm", "--namespace", OPERATOR_NAMESPACE, *args)


def install(values: Any, chart: object = CHART) -> None:
    """Installs or upgrades the sandbox's release to exactly these values."""
    arguments = [RELEASE, chart, "--namespace", OPERATOR_NAMESPACE, "--values", "-"]
    _run("helm", "upgrade", "--install", "--wait", *arguments, stdin=json.dumps(values))


@contextmanager
def upgraded(**changes: Any) -> Iterator[Any]:
    """Changes top-level chart values, yields all the values, and restores the release after."""
    values = json.loads(helm("get", "values", RELEASE, "--output=json"))
    try:
        if changes:
            install(values | changes)
        yield values | changes
    finally:
        install(values)


def is_ready(pod: Any) -> bool:
    return any(c["ready"] for c in pod["status"].get("containerStatuses", []))


@dataclass(frozen=True)
class Namespace:
    name: str

    def kubectl(self, *args: object, stdin: str | None = None) -> str:
        return kubectl("--namespace", self.name, *args, stdin=stdin)

    def apply(self, *manifests: Any) -> None:
        items = {"apiVersion": "v1", "kind": "List", "items": manifests}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(items))

    def get(self, kind: str, name: str) -> Any:
        """The object, or None if there is none."""
        found = self.kubectl("get", kind, name, "--ignore-not-found", "--output=json")
        return json.loads(found or "null")

    def items(self, kind: str, *options: str) -> Any:
        return json.loads(self.kubectl("get", kind, "--output=json", *options))["items"]

    def secret(self, name: str, **values: str) -> None:
        self.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}
        )


OPERATOR = Namespace(OPERATOR_NAMESPACE)
