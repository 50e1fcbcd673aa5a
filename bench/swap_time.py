"""Times a small model's hand-over on two replicas, from the end of its upload to the last pod.

PYTHONPATH=tests:e2e e2e/sandbox exec "$(scripts/venv)/bin/python" bench/swap_time.py
"""

import secrets
import time
from contextlib import closing
from statistics import median

import numpy as np

from harness import Client, eventually, models
from support import Bucket, Model, Namespace

SWAPS = 10
SETTLE_SECONDS = 2


def seconds_until_answered(addresses: list[str], model: str, version: int) -> float:
    begun, x = time.monotonic(), {"x": np.ones((1, 4), np.float32)}

    def wait_for(client: Client) -> None:
        eventually(lambda: client.infer(model, x).version == version, f"version {version}")

    for address in addresses:
        with closing(Client(address, "json")) as client:
            wait_for(client)
    return time.monotonic() - begun


def main() -> None:
    name = f"swap-{secrets.token_hex(4)}"
    bucket, model = Bucket("bench"), Model(Namespace("default"), name)
    bucket.publish(name, 1, models.times(1))
    model.apply(source=bucket.source(name, settle=f"{SETTLE_SECONDS}s"), replicas=2)
    try:
        model.wait_until_serving(1, replicas=2)
        pods = [f"{pod['status']['podIP']}:8000" for pod in model.pods()]
        times = []
        for version in range(2, 2 + SWAPS):
            time.sleep(version / SWAPS)  # Uploads fall all over the operator's polling interval.
            bucket.publish(name, version, models.times(version))
            times.append(seconds_until_answered(pods, name, version) - SETTLE_SECONDS)
            model.wait_until_serving(version)
    finally:
        model.namespace.kubectl("delete", "im", name)
    print(f"From the end of source.settle to every pod answering, over {SWAPS} swaps:")
    print(f"least {min(times):.2f} s, median {median(times):.2f} s, most {max(times):.2f} s")


if __name__ == "__main__":
    main()
