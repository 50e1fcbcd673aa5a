"""Which threads do the work. Shares of CPU time are compared, so a slow machine does not matter."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from harness import eventually, models

OPENVINO = {"engine": "OpenVino"}
X = {"x": np.ones((1, 4), np.float32)}


def heavy():
    """Tens of milliseconds of matrix products, which the engine divides among its threads."""
    steps = " ".join(f"h{step + 1} = MatMul(h{step}, w)" for step in range(8))
    return models.parse(
        f"""g (float[1, 4] x) => (float[1, 1] y) {{
            mean = ReduceMean(x)
            h0 = Mul(w, mean)
            {steps}
            y = ReduceMean(h8)
        }}""",
        w=np.full((512, 512), 1 / 512, np.float32),
    )


def cpu_seconds(server):
    """By thread id."""
    threads = Path(f"/proc/{server.process.pid}/task").iterdir()
    return Counter(
        {int(t.name): int((t / "schedstat").read_text().split()[0]) / 1e9 for t in threads}
    )


def name(server, thread):
    return Path(f"/proc/{server.process.pid}/task/{thread}/comm").read_text().strip()


def shares(server, requests=20, clients=1):
    """Each thread's share of the CPU time that the requests take."""

    def send(client):
        for _ in range(requests):
            np.testing.assert_allclose(client.infer("m", X)["y"], 1 / 512, 0.05)

    before = cpu_seconds(server)
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, [server.client() for _ in range(clients)]))
    spent = cpu_seconds(server) - before
    return {thread: seconds / spent.total() for thread, seconds in spent.items()}


def helpers_share(server, **load):
    return sum(s for t, s in shares(server, **load).items() if name(server, t) != "worker")


def test_helpers_join_a_lone_run_and_rest_when_every_core_has_one(start):
    server = start({}, {"threads": 2, "poll_interval": 0}, m=heavy())
    assert helpers_share(server, clients=4) < 0.1
    eventually(lambda: helpers_share(server) > 0.2, "a helper to share a lone run")


@pytest.mark.parametrize("engine", [{}, OPENVINO], ids=["onnxruntime", "openvino"])
def test_under_half_a_core_one_thread_runs_and_none_spins(start, cpu_cgroup, engine):
    server = start(engine, {"prefix": cpu_cgroup(0.5), "poll_interval": 0}, m=heavy())
    busy = [thread for thread, share in shares(server, requests=10).items() if share > 0.05]
    # OpenVINO has a thread of its own. ONNX Runtime runs on the worker and its spare, in turns.
    assert len(busy) == 1 if engine else {name(server, thread) for thread in busy} == {"worker"}

    before = cpu_seconds(server)
    time.sleep(0.5)
    assert (cpu_seconds(server) - before).total() < 0.01


def test_an_engine_that_a_load_starts_answers_at_full_priority(serve, repository, config, runtime):
    repository.publish("m", 1, heavy())
    server = serve(config=config.set(), threads=2)
    config.set(m={"runtime": runtime})
    server.wait_for_versions("m", 1)
    own = os.getpriority(os.PRIO_PROCESS, server.process.pid)
    busy = [thread for thread, share in shares(server).items() if share > 0.05]
    assert {os.getpriority(os.PRIO_PROCESS, thread) for thread in busy} == {own}
