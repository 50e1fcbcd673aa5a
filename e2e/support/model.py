"""An InferenceModel and what the operator makes of it."""

import json
import socket
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import requests

from harness import Client, eventually
from support.kubernetes import Namespace, is_ready

T = TypeVar("T")


class Model:
    """Has the `http` and `grpc` addresses of its Service, so `harness.Load` takes it."""

    def __init__(self, namespace: Namespace, name: str) -> None:
        self.namespace = namespace
        self.name = name

    def apply(self, **spec: Any) -> None:
        """Replaces the whole spec."""
        kind = {"apiVersion": "baton.dev/v1alpha1", "kind": "InferenceModel"}
        self.namespace.apply({**kind, "metadata": {"name": self.name}, "spec": spec})

    def patch(self, **spec: Any) -> None:
        """Merges into the spec; None removes a field."""
        patch = json.dumps({"spec": spec})
        self.namespace.kubectl("patch", "im", self.name, "--type=merge", "--patch", patch)

    def status(self) -> Any:
        return self.namespace.get("im", self.name).get("status", {})

    def condition(self, kind: str) -> Any:
        return next((c for c in self.status().get("conditions", []) if c["type"] == kind), {})

    def version(self, number: int) -> Any:
        """The version's entry in status, or an empty one."""
        return next((v for v in self.status().get("versions", []) if v["version"] == number), {})

    def plan(self) -> Any:
        """The plan of the current pod template."""
        return json.loads(self.namespace.get("configmap", self.plan_name())["data"]["plan.json"])

    def plan_name(self) -> str:
        pod = self.namespace.get("deployment", self.name)["spec"]["template"]["spec"]
        return str(pod["volumes"][0]["configMap"]["name"])

    def events(self) -> Any:
        about = f"involvedObject.kind=InferenceModel,involvedObject.name={self.name}"
        return self.namespace.items("events", f"--field-selector={about}")

    def pods(self) -> Any:
        """Its pods, without those that are shutting down."""
        pods = self.namespace.items("pods", f"--selector=baton.dev/model={self.name}")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def ready_pods(self) -> Any:
        return list(filter(is_ready, self.pods()))

    def restarts(self) -> dict[str, int]:
        """By pod name. Equal results mean that no pod was restarted or replaced in between."""
        return {
            pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["restartCount"]
            for pod in self.pods()
        }

    def report(self, pod: Any) -> Any:
        return requests.get(f"http://{pod['status']['podIP']}:8002/report", timeout=10).json()

    def refresh_volumes(self) -> None:
        """Has the kubelet show the pods their Secrets now, instead of in a minute or so."""
        selector, note = f"--selector=baton.dev/model={self.name}", f"refreshed={time.time_ns()}"
        self.namespace.kubectl("annotate", "pods", selector, "--overwrite", note)

    def loaded(self, pod: Any) -> list[int]:
        return sorted(e["version"] for e in self.report(pod)["entries"] if e["state"] == "Loaded")

    def wait(self, probe: Callable[[], T | None], what: str, timeout: float = 90) -> T:
        """`eventually`, slowed down for probes that run kubectl."""

        def slowly() -> T | None:
            if not (result := probe()):
                time.sleep(0.25)
            return result

        return eventually(slowly, f"{self.name}: {what}", timeout)

    def wait_for_reason(self, reason: str) -> str:
        """Waits for `Degraded` to give this reason, and returns its message."""

        def message() -> str | None:
            degraded = self.condition("Degraded")
            return degraded["message"] if degraded.get("reason") == reason else None

        return self.wait(message, f"the reason {reason}")

    def wait_for_state(self, version: int, state: str) -> Any:
        def entry() -> Any:
            found = self.version(version)
            return found if found.get("state") == state else None

        return self.wait(entry, f"version {version} to be {state}")

    def wait_for_event(self, reason: str, saying: str = "") -> Any:
        def event() -> Any:
            matches = (e for e in self.events() if e["reason"] == reason and saying in e["message"])
            return next(matches, None)

        return self.wait(event, f"an Event {reason}")

    def wait_until_serving(self, version: int, replicas: int | None = None) -> None:
        """Waits for the rollout to end on `version`, and for the Service to take connections."""

        def settled() -> bool:
            resource = self.namespace.get("im", self.name)
            status = resource.get("status", {})
            conditions = {c["type"]: c["status"] for c in status.get("conditions", [])}
            return (
                status.get("observedGeneration") == resource["metadata"]["generation"]
                and status.get("servingVersion") == version
                and (conditions["Ready"], conditions["Progressing"]) == ("True", "False")
                and (replicas is None or len(self.ready_pods()) == replicas)
            )

        self.wait(settled, f"version {version} to serve")
        self.wait(lambda: accepts_connections(self._service_ip, 8000), "its Service to route")

    def client(self, wire: str = "json") -> Client:
        return Client(self.grpc if wire == "grpc" else self.http, wire)

    @property
    def http(self) -> str:
        return f"{self._service_ip}:8000"

    @property
    def grpc(self) -> str:
        return f"{self._service_ip}:8001"

    @cached_property
    def _service_ip(self) -> str:
        service = self.wait(lambda: self.namespace.get("service", self.name), "its Service")
        return str(service["spec"]["clusterIP"])


def accepts_connections(host: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0
