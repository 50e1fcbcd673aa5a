"""Real storage servers on loopback, with keys made up for the run."""

import base64
import os
import re
import secrets
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import pytest
import requests

from harness import eventually, program

AZURITE_VERSION = "3.35.0"


@dataclass
class Service:
    address: str
    account: str
    key: str

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def aws_client(self, service: str = "s3") -> Any:
        return boto3.client(
            service,
            endpoint_url=self.url,
            aws_access_key_id=self.account,
            aws_secret_access_key=self.key,
            region_name="us-east-1",
        )


@contextmanager
def _running(command: Sequence[object], env: dict[str, str], log: Path) -> Iterator[None]:
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | env, stdout=output, stderr=output
        )
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def minio(folder: Path) -> Iterator[Service]:
    # MinIO cannot report a port that it picked. It sets SO_REUSEPORT, so one can be held for it.
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        held.bind(("127.0.0.1", 0))
        service = Service(f"127.0.0.1:{held.getsockname()[1]}", "tester", secrets.token_hex(16))
        command = [program("minio"), "server", folder / "data", "--address", service.address]
        env = {
            "HOME": str(folder),
            "MINIO_ROOT_USER": service.account,
            "MINIO_ROOT_PASSWORD": service.key,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }

        def is_up() -> bool:
            try:
                return requests.get(f"{service.url}/minio/health/cluster", timeout=10).ok
            except requests.ConnectionError:
                return False

        with _running(command, env, folder / "log"):
            eventually(is_up, "MinIO to start", timeout=120)
            yield service


@contextmanager
def azurite(folder: Path) -> Iterator[Service]:
    account, key = "tester", base64.b64encode(secrets.token_bytes(32)).decode()
    command = [_install_azurite(), "--blobHost", "127.0.0.1", "--blobPort", 0, "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    command += ["--disableProductStyleUrl"]
    log = folder / "log"
    with _running(command, {"AZURITE_ACCOUNTS": f"{account}:{key}"}, log):
        listening = eventually(
            lambda: re.search(r"listens on http://(\S+)\n", log.read_text()), "Azurite", timeout=120
        )
        yield Service(listening[1], account, key)


def _install_azurite() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = cache / f"baton-dev/programs/azurite-{AZURITE_VERSION}"
    if not (prefix / ".installed").exists():
        if not shutil.which("npm"):
            pytest.skip("Azurite needs Node.js and npm")
        quiet = ["--loglevel=error", "--no-audit", "--no-fund", "--ignore-scripts"]
        package = f"azurite@{AZURITE_VERSION}"
        subprocess.run(["npm", "install", *quiet, "--prefix", prefix, package], check=True)
        (prefix / ".installed").touch()
    return prefix / "node_modules/.bin/azurite-blob"
