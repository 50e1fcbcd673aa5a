"""Puts a Kubernetes Service in front of a server that runs on the sandbox's node."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import eventually
from support import Namespace, kubectl
from support.model import accepts_connections

_NAMESPACE = Namespace("default")


def node_address() -> str:
    internal = '{.items[0].status.addresses[?(@.type=="InternalIP")].address}'
    return kubectl("get", "nodes", f"--output=jsonpath={internal}")


@contextmanager
def service_for(host: str, port: int) -> Iterator[str]:
    """Yields the Service's address."""
    name = f"bench-{port}"
    metadata = {"name": name, "labels": {"kubernetes.io/service-name": name}}
    ports = [{"port": port}]
    _NAMESPACE.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}},
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata,
            "addressType": "IPv4",
            "endpoints": [{"addresses": [host]}],
            "ports": ports,
        },
    )
    try:
        address = _NAMESPACE.get("service", name)["spec"]["clusterIP"]
        eventually(lambda: accepts_connections(address, port), "the Service to route")
        yield f"{address}:{port}"
    finally:
        _NAMESPACE.kubectl("delete", "service,endpointslice", name, "--ignore-not-found")
