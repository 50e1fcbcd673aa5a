"""Twenty minutes of requests, mistakes, new connections and swaps leave nothing behind."""

import os
import time
from contextlib import closing
from statistics import median

import numpy as np
import psutil
import pytest

from harness import WIRES, Client, Load, Refused, models

MINUTES = 20
SECONDS_A_SWAP = 3
MIB = 2**20


def holdings(server):
    process = psutil.Process(server.process.pid)
    return {
        "MiB": process.memory_info().rss / MIB,
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
        "files": sum(len(files) for *_, files in os.walk(server.folder / "cache")),
        "series": len(server.metrics()),
    }


@pytest.mark.full
@pytest.mark.timeout(MINUTES * 60 + 600)
def test_soak(serve, repository):
    repository.publish("m", 1, models.times(1, megabytes=10))
    server = serve(repository, max_connection_age="20s", cache_size="50MiB", poll_interval="500ms")
    samples, version, end = [], 1, time.monotonic() + MINUTES * 60

    with Load(server, "m", pause=0.03) as load:
        while time.monotonic() < end:
            version += 1
            repository.publish("m", version, models.times(version, megabytes=10))
            load.wait_for_version(version)
            repository.remove(f"m/{version - 1}")
            for wire in WIRES:
                address = server.grpc if wire == "grpc" else server.http
                with closing(Client(address, wire)) as client, pytest.raises(Refused, match="400"):
                    client.infer("m", {"x": np.float32([1])})
            time.sleep(SECONDS_A_SWAP)
            samples.append(holdings(server))

    tenth = len(samples) // 10
    early, late = (
        {name: median(sample[name] for sample in window) for name in samples[0]}
        for window in (samples[tenth : 2 * tenth], samples[-tenth:])
    )
    print(f"{version - 1} swaps, {load.answers.total()} answers\nearly {early}\nlate {late}")
    assert late.pop("MiB") < early["MiB"] * 1.1
    assert all(late[name] <= early[name] for name in late)
