"""The operator's cost: many models, storage calls by replicas, and how soon a mistake is explained.

PYTHONPATH=tests:e2e e2e/sandbox exec "$(scripts/venv)/bin/python" bench/operator_scale.py
"""

import argparse
import json
import re
import secrets
import time
from pathlib import Path

from harness import eventually, models
from support import Bucket, Model, Namespace, node, operator
from support.mistakes import MISTAKES

WINDOW_SECONDS = 15


def many_models(namespace: Namespace, bucket: Bucket, count: int) -> None:
    kind = {"apiVersion": "baton.dev/v1alpha1", "kind": "InferenceModel"}
    spec = {"source": bucket.source("m"), "replicas": 0}
    items = [{**kind, "metadata": {"name": f"m{n}"}, "spec": spec} for n in range(count)]
    with operator.replicas(0):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        namespace.kubectl("create", "--filename=-", stdin=listed)
        begun = time.monotonic()
    leader = operator.leader()

    def all_have_status() -> bool:
        time.sleep(0.5)
        return operator.metric(leader, "writes_total", kind="InferenceModel") >= count

    eventually(all_have_status, "every status", timeout=600)
    seconds, writes = time.monotonic() - begun, operator.metric(leader, "writes_total")
    time.sleep(WINDOW_SECONDS)
    later = operator.metric(leader, "writes_total") - writes
    assert all("status" in model for model in namespace.items("im"))
    status = Path(f"/proc/{node.process(leader).pid}/status").read_text()
    peak = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024
    print(f"{count} models: {seconds:.1f} s, {writes:.0f} writes, peak memory {peak:.0f} MiB")
    print(f"writes in the next {WINDOW_SECONDS} s: {later:.0f}")


def storage_calls(namespace: Namespace, bucket: Bucket) -> None:
    bucket.push("m", 1, models.times(1))
    with node.proxy(bucket) as proxy:
        model = bucket.deploy(namespace, "m", source=bucket.source("m", endpoint=proxy.url))
        for replicas in (1, 8):
            model.patch(replicas=replicas)
            model.wait_until_serving(1, replicas=replicas)
            proxy.requests.clear()
            time.sleep(WINDOW_SECONDS)
            print(f"{replicas} replicas: {len(proxy.requests)} storage calls in {WINDOW_SECONDS} s")


def time_to_reasons(namespace: Namespace, bucket: Bucket) -> None:
    def report(model: Model, reason: str) -> None:
        begun = time.monotonic()
        model.wait_for_reason(reason)
        print(f"{reason}: {time.monotonic() - begun:.1f} s")

    for mistake in MISTAKES:
        model = mistake.make(namespace, bucket)
        report(model, mistake.reason)
        namespace.kubectl("delete", "im", model.name)
    bucket.push("m", 1, models.times(1))
    model = bucket.deploy(namespace, "m")
    model.wait_until_serving(1)
    time.sleep(WINDOW_SECONDS)  # A model at rest is polled least often.
    with node.hung(model.pods()[0]):
        report(model, "PodUnreachable")


def main() -> None:
    parts = ["reasons", "storage", "models"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--models", type=int, default=1000)
    options = parser.parse_args()
    for part in [options.only] if options.only else parts:
        bucket = Bucket(f"bench-{secrets.token_hex(4)}")
        with bucket.namespace() as namespace:
            if part == "reasons":
                time_to_reasons(namespace, bucket)
            elif part == "storage":
                storage_calls(namespace, bucket)
            else:
                many_models(namespace, bucket, options.models)


if __name__ == "__main__":
    main()
