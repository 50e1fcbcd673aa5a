"""A real `baton serve` process on ports that the system picks."""

import json
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import requests
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from harness.programs import BATON, environment
from harness.waiting import eventually
from harness.wires import Client


class Server:
    """`with Server(uri, max_queue=4, allow_model_control=True)` runs `baton serve` so flagged.

    A flag set to None is left at the product's default. Entering waits until the server is ready
    or, with `ready=False`, only until it listens. `prefix` is a command that execs the server.
    Leaving prints the log, which pytest shows if the test failed.
    """

    http: str
    grpc: str
    admin: str

    def __init__(
        self,
        *args: object,
        ready: bool = True,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[object] = (),
        **flags: object,
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="baton-test-"))
        self._ready = ready
        self._clients: list[Client] = []
        defaults = {
            "http_port": 0,
            "grpc_port": 0,
            "admin_port": 0,
            "address_file": self.folder / "addresses.json",
            "cache_dir": self.folder / "cache",
            "poll_interval": "100ms",
            "settle": "100ms",
        }
        command = [*prefix, BATON, "serve", *args]
        for name, value in (defaults | flags).items():
            flag = "--" + name.replace("_", "-")
            if value is not None and value is not False:
                command.append(flag if value is True else f"{flag}={value}")
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), env=environment(env), stdout=log, stderr=log
            )

    def __enter__(self) -> Self:
        try:
            addresses = eventually(self._addresses, "the server to listen", timeout=120)
            self.http, self.grpc, self.admin = (addresses[k] for k in ("http", "grpc", "admin"))
            if self._ready:
                eventually(self.is_ready, "the server to be ready", timeout=120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for client in self._clients:
            client.close()
        self.process.kill()
        self.process.wait()
        print(f"--- baton serve, pid {self.process.pid}\n{self.log()[-20_000:]}")
        shutil.rmtree(self.folder)

    def _addresses(self) -> Any:
        assert self.process.poll() is None, f"the server exited:\n{self.log()}"
        try:
            return json.loads((self.folder / "addresses.json").read_text())
        except (FileNotFoundError, json.JSONDecodeError):
            return None

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        self.process.terminate()
        return self.process.wait(timeout=60)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the process for the block, so that everything sent meanwhile arrives at once."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def peak_memory(self) -> int:
        """The most bytes that the process has had resident."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))

    def client(self, wire: str = "json") -> Client:
        """A new connection, closed with the server."""
        self._clients.append(Client(self.grpc if wire == "grpc" else self.http, wire))
        return self._clients[-1]

    def get(self, path: str, **options: Any) -> requests.Response:
        return requests.get(f"http://{self.http}{path}", timeout=60, **options)

    def post(self, path: str, **options: Any) -> requests.Response:
        return requests.post(f"http://{self.http}{path}", timeout=60, **options)

    def get_admin(self, path: str) -> requests.Response:
        assert self.process.poll() is None, f"the server exited:\n{self.log()}"
        return requests.get(f"http://{self.admin}{path}", timeout=60)

    def is_ready(self) -> bool:
        return self.get_admin("/readyz").ok

    def report(self) -> Any:
        return self.get_admin("/report").json()

    def metrics(self) -> list[Sample]:
        families = text_string_to_metric_families(self.get_admin("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the series of that name that have those labels."""
        matches = (s for s in self.metrics() if s.name == name)
        return sum(s.value for s in matches if labels.items() <= s.labels.items())

    def versions(self, model: str) -> list[int]:
        """The versions that the model's metadata lists; none if it is not served."""
        response = self.get(f"/v2/models/{model}")
        return sorted(map(int, response.json()["versions"])) if response.ok else []

    def wait_for_versions(self, model: str, *versions: int, timeout: float = 30) -> None:
        """Waits until exactly these versions are served."""
        wanted = sorted(versions)
        eventually(lambda: self.versions(model) == wanted, f"{model} to serve {wanted}", timeout)

    def wait_for_failure(self, model: str, timeout: float = 30) -> str:
        """Waits until the repository index says why the model is not served, and returns that."""

        def reason() -> Any:
            index = self.post("/v2/repository/index").json()
            failed = (e for e in index if e["name"] == model and e["state"] == "UNAVAILABLE")
            return next((entry.get("reason") for entry in failed), None)

        return str(eventually(reason, f"{model} to fail", timeout))

    def wait_for_queue(self, length: int) -> None:
        eventually(lambda: self.metric("baton_queued_requests") == length, f"a queue of {length}")
