"""Measures what version management and rollouts cost. Needs h2load, and two cores.

PYTHONPATH=tests "$(scripts/venv)/bin/python" bench/lifecycle.py [FIGURE ...]
"""

import argparse
import contextlib
import io
import json
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import psutil

from harness import Repository, Server, eventually, models
from harness.config import Config, status, wait_for_state
from storage.services import minio

MIB = 2**20
SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
ONE_CORE = ["taskset", "--cpu-list", SERVER_CORE]


@contextlib.contextmanager
def serving(*args: object, **flags: Any) -> Iterator[Server]:
    """Like `Server`, without its log at the end."""
    server = Server(*args, cache_size="3GiB", **flags).__enter__()
    try:
        yield server
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            server.__exit__()


def dense(width: int) -> onnx.ModelProto:
    """Every request reads all of its `width` squared weights."""
    random = np.random.default_rng(0)
    return models.parse(
        """dense (float[n, 4] x) => (float[n, 4] y) {
            a = MatMul(x, first)
            b = Relu(a)
            c = MatMul(b, middle)
            d = Relu(c)
            y = MatMul(d, last)
        }""",
        first=random.random((4, width), np.float32),
        middle=random.random((width, width), np.float32),
        last=random.random((width, 4), np.float32),
    )


def resident_mib(server: Server) -> float:
    return float(psutil.Process(server.process.pid).memory_info().rss / MIB)


def cpu_seconds(server: Server) -> float:
    """From the scheduler's nanoseconds, over the threads that are alive."""
    tasks = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def h2load(server: Server, count: int, *options: str, model: str = "m") -> tuple[float, list[int]]:
    """The requests a second, and each one's microseconds. Any failed request ends the run."""
    body, log = server.folder / "body", server.folder / "latencies"
    x = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}
    body.write_text(json.dumps({"inputs": [x]}))
    log.unlink(missing_ok=True)
    command = ["taskset", "--cpu-list", str(LOAD_CORE), "h2load", "--h1", f"--requests={count}"]
    command += [f"--data={body}", f"--log-file={log}", *options]
    url = f"http://{server.http}/v2/models/{model}/infer"
    output = subprocess.run([*command, url], capture_output=True, text=True, check=True).stdout
    rate = re.search(r"([\d.]+) req/s", output)
    if not rate or f"status codes: {count} 2xx" not in output:
        raise RuntimeError(f"requests failed:\n{output}")
    return float(rate[1]), [int(line.split()[2]) for line in log.read_text().splitlines()]


def microseconds_a_request(server: Server, count: int, model: str = "m") -> float:
    before = cpu_seconds(server)
    h2load(server, count, model=model)
    return (cpu_seconds(server) - before) / count * 1e6


class Swapper:
    """Publishes one file again and again as the next version, by a hard link."""

    def __init__(self, repository: Repository, model: onnx.ModelProto) -> None:
        self._repository, self.version = repository, 1
        self._file = repository.publish("m", 1, model) / "model.onnx"

    def swap(self, server: Server) -> None:
        self.version += 1
        staged = self._repository.root.parent / "staged"
        staged.mkdir()
        os.link(self._file, staged / "model.onnx")
        self._file = staged.rename(self._repository.root / f"m/{self.version}") / "model.onnx"
        self._repository.remove(f"m/{self.version - 1}")
        eventually(lambda: server.log().count("version unloaded") >= self.version - 1, timeout=300)


def swap_memory(repository: Repository) -> None:
    swapper = Swapper(repository, dense(5120))
    with serving(repository, settle="0s", allow_model_control=True) as server:
        resident = {}
        for swaps in range(1, 201):
            swapper.swap(server)
            h2load(server, 2)
            resident[swaps] = resident_mib(server)
        print(f"memory after 5 swaps of 100 MiB: {resident[5]:.0f} MiB;", end=" ")
        print(f"after 200: {resident[200]:.0f} MiB ({resident[200] / resident[5] - 1:+.1%})")


def unload_memory(repository: Repository) -> None:
    repository.publish("small", 1, dense(8))
    with serving(repository, allow_model_control=True) as server:
        before = resident_mib(server)
        repository.publish("m", 1, dense(5120))
        server.wait_for_versions("m", 1)
        h2load(server, 20)
        loaded = resident_mib(server)
        server.post("/v2/repository/models/m/unload").raise_for_status()
        time.sleep(1)
        returned = (loaded - resident_mib(server)) / (loaded - before)
        print(
            f"a load added {loaded - before:.0f} MiB; {returned:.1%} was back 1 s after its unload"
        )


def swap_latency(repository: Repository) -> None:
    for name, width in (("small", 64), ("100 MiB", 5120)):
        folder = Repository(repository.root / str(width) / "models")
        swapper = Swapper(folder, dense(width))
        with serving(folder, settle="0s", prefix=ONE_CORE) as server:
            capacity, _ = h2load(server, 20_000 if width < 1000 else 100)
            rounds = [latency_round(server, swapper, capacity / 3) for _ in range(3)]
        steady, swapping = (median(column) for column in zip(*rounds, strict=True))
        print(f"p99 of a {name} model at {capacity / 3:.0f}/s: {steady:.0f} us steady,", end=" ")
        print(f"{swapping:.0f} us during {swapper.version - 1} swaps ({swapping / steady:.2f}x)")


def latency_round(server: Server, swapper: Swapper, rate: float) -> tuple[float, float]:
    """The p99 with nothing else going on, and with one swap straight after another."""

    def p99() -> float:
        return float(np.percentile(h2load(server, int(rate * 5), f"--rps={rate}")[1], 99))

    def keep_swapping() -> None:
        while not done.is_set():
            swapper.swap(server)

    steady, done = p99(), threading.Event()
    thread = threading.Thread(target=keep_swapping)
    thread.start()
    try:
        return steady, p99()
    finally:
        done.set()
        thread.join()


def fetch_memory(repository: Repository) -> None:
    """A large file beside a tiny graph, so that the peak is the fetch's and not the engine's."""
    large = repository.root / "weights.bin"
    with large.open("wb") as file:
        file.truncate(1024 * MIB)
    with minio(repository.root) as service:
        client = service.aws_client()
        client.create_bucket(Bucket="models")
        graph = models.times(1).SerializeToString()
        client.put_object(Bucket="models", Key="m/1/model.onnx", Body=graph)
        keys = {"AWS_ACCESS_KEY_ID": service.account, "AWS_SECRET_ACCESS_KEY": service.key}
        with serving("s3://models", endpoint=service.url, insecure=True, env=keys) as server:
            before = resident_mib(server)
            client.upload_file(str(large), "models", "m/2/weights.bin")
            client.put_object(Bucket="models", Key="m/2/model.onnx", Body=graph)
            server.wait_for_versions("m", 2, timeout=300)
            fetched = server.metric("baton_storage_read_bytes_total") / MIB
            text = Path(f"/proc/{server.process.pid}/status").read_text()
            peak = int(text.split("VmHWM:")[1].split()[0]) / 1024
    print(f"fetching {fetched:.0f} MiB from MinIO took {peak - before:.0f} MiB of extra memory")


def many_models(repository: Repository) -> None:
    for index in range(1000):
        repository.publish(f"m{index}", 1, models.times(index))
    begun = time.monotonic()
    with serving(repository, poll_interval="0") as many:
        ready = time.monotonic() - begun
        loaded = many.metric("baton_loads_total", outcome="ok")
        time.sleep(11)  # Threads that helped with the start end after ten idle seconds.
        before = cpu_seconds(many)
        time.sleep(5)
        idle = (cpu_seconds(many) - before) / 5
        print(
            f"{loaded:.0f} models: ready in {ready:.1f} s, {resident_mib(many):.0f} MiB,", end=" "
        )
        print(f"idle at {idle:.2%} of a core")
    with (
        serving(repository, poll_interval="0", prefix=ONE_CORE) as many,
        serving(repository.root / "m500", poll_interval="0", prefix=ONE_CORE) as one,
    ):
        time.sleep(11)
        compare({"one model": one, "1,000 models": many}, 10_000, "m500")


def rollout_cost(repository: Repository) -> None:
    shadow = {"rollout": {"shadow": {"percent": 10, "minRequests": 4_000_000_000}}}
    for name, width, count in (("small", 64, 10_000), ("4 MiB", 1024, 2000)):
        with contextlib.ExitStack() as stack:
            servers = {}
            for index, (case, fields) in enumerate(
                {"no rollout": {}, "rollout, idle": shadow, "10% shadow": shadow}.items()
            ):
                folder = Repository(repository.root / f"{width}-{index}" / "models")
                folder.publish("m", 1, dense(width))
                config = Config(folder).set(m=fields)
                server = serving(config=config, poll_interval="5s", prefix=ONE_CORE)
                servers[case] = stack.enter_context(server)
            folder.publish("m", 2, dense(width))
            wait_for_state(servers["10% shadow"], 2, "Shadow")
            print(f"a {name} model:")
            compare(servers, count, "m")
            print(f"  {status(servers['10% shadow'])['versions'][0]['evidence']}")


def compare(servers: dict[str, Server], count: int, model: str) -> None:
    """Prints the median CPU a request over alternating rounds, against the first server's."""
    rounds = [[microseconds_a_request(s, count, model) for s in servers.values()] for _ in range(9)]
    medians = [median(column) for column in zip(*rounds, strict=True)]
    for name, cost in zip(servers, medians, strict=True):
        print(f"  {name}: {cost:.1f} us of CPU a request ({cost / medians[0]:.3f}x)")


FIGURES: list[Callable[[Repository], None]] = [
    swap_memory,
    unload_memory,
    fetch_memory,
    swap_latency,
    many_models,
    rollout_cost,
]


def main() -> None:
    by_name = {figure.__name__: figure for figure in FIGURES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", help=f"any of {', '.join(by_name)} [default: all]")
    names = parser.parse_args().figures or by_name
    if unknown := set(names) - set(by_name):
        parser.error(f"no figure is named {unknown.pop()}")
    os.sched_setaffinity(0, {SERVER_CORE, LOAD_CORE})
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            by_name[name](Repository(Path(folder) / "models"))


if __name__ == "__main__":
    main()
