"""The sandbox's node, which shares this machine's kernel: its processes, files and address."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from harness.repository import Content, to_bytes
from storage.proxy import Proxy
from support import operator
from support.bucket import Bucket
from support.kubernetes import kubectl


def process(pod: Any) -> psutil.Process:
    """The process of the pod's container."""
    container = pod["status"]["containerStatuses"][0]["containerID"].split("://")[1]
    for candidate in psutil.process_iter(["name"]):
        with suppress(OSError):
            groups = Path(f"/proc/{candidate.pid}/cgroup").read_text()
            if container in groups and candidate.info["name"].startswith("baton"):
                return candidate
    raise LookupError(f"pod {pod['metadata']['name']} has no process")


def signal(pod: Any, name: str) -> None:
    _as_root("bash", "-c", f"kill -{name} {process(pod).pid}")


def write(path: str, content: Content) -> None:
    """Writes a file where the node's hostPath volumes see it."""
    shim = process(operator.leader()).parent()
    assert shim
    _as_root(
        "install",
        "-D",
        "--mode=644",
        "/dev/stdin",
        f"/proc/{shim.pid}/root{path}",
        stdin=to_bytes(content),
    )


def _as_root(*command: str, stdin: bytes | None = None) -> None:
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    subprocess.run([*sudo, *command], input=stdin, check=True)


@contextmanager
def hung(pod: Any) -> Iterator[None]:
    signal(pod, "STOP")
    try:
        yield
    finally:
        # The liveness probe may have ended it.
        with suppress(LookupError):
            signal(pod, "CONT")


def proxy(bucket: Bucket) -> Proxy:
    """Listens on the node's address, so it sees which pod makes each request."""
    minio = urlsplit(bucket.endpoint)
    where = "--output=jsonpath={.items[0].status.hostIP}"
    node = kubectl("get", "pods", "--namespace=default", "--selector=app=minio", where)
    return Proxy(f"{socket.gethostbyname(minio.hostname or '')}:{minio.port}", host=node)
