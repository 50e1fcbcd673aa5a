"""The operator's pods."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import eventually
from support.kubernetes import OPERATOR, is_ready

DEPLOYMENT = "deployment/baton-operator"


def pods() -> Any:
    return OPERATOR.items("pods", "--selector=app.kubernetes.io/name=baton")


def leader() -> Any:
    """Waits for a pod to hold the Lease, and returns it."""

    def holder() -> Any:
        name = OPERATOR.get("lease", "baton-operator")["spec"].get("holderIdentity")
        running = (pod for pod in pods() if "deletionTimestamp" not in pod["metadata"])
        return next((p for p in running if p["metadata"]["name"] == name and is_ready(p)), None)

    return eventually(holder, "a leader", timeout=90)


def metric(pod: Any, name: str, **labels: str) -> float:
    return sum(series(pod, name, **labels))


def series(pod: Any, name: str, **labels: str) -> list[float]:
    """The values of the series of `baton_operator_<name>` that have these labels."""
    text = requests.get(f"http://{pod['status']['podIP']}:8080/metrics", timeout=10).text
    return [
        float(sample.value)
        for family in text_string_to_metric_families(text)  # type: ignore[no-untyped-call]
        for sample in family.samples
        if sample.name == f"baton_operator_{name}" and labels.items() <= sample.labels.items()
    ]


@contextmanager
def replicas(count: int) -> Iterator[None]:
    """Runs this many operators inside the block, and one after it."""
    _scale(count)
    try:
        yield
    finally:
        _scale(1)


def _scale(count: int) -> None:
    OPERATOR.kubectl("scale", DEPLOYMENT, f"--replicas={count}")
    OPERATOR.kubectl("rollout", "status", DEPLOYMENT, "--timeout=90s")
    eventually(lambda: len(pods()) == count, f"{count} operators", timeout=90)
