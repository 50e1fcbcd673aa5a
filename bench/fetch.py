"""Measures a 1 GiB fetch from MinIO and from a folder, and listings of 1,000 small models.

PYTHONPATH=tests "$(scripts/venv)/bin/python" bench/fetch.py
"""

import io
import os
import re
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import psutil

from harness import Server, eventually, models
from storage import services
from storage.stores import S3, Folder, Store

GIB = 2**30
MODELS = 1000


def status_mib(server: Server, field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


def fetch(store: Store, payload: bytes) -> str:
    """The large file is beside a small model, so that loading adds nothing to the figure."""
    store.publish(1)
    store.put("m/2/payload.bin", payload)
    with Server(f"{store.uri}/m", env=store.env, settle="0s") as server:
        before = status_mib(server, "VmRSS")
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Resets the peak.
        begun = time.monotonic()
        store.publish(2)
        server.wait_for_versions("m", 2, timeout=300)
        seconds, extra = time.monotonic() - begun, status_mib(server, "VmHWM") - before
        assert server.metric("baton_storage_read_bytes_total") > len(payload)
    for key in ("m/1/model.onnx", "m/2/model.onnx", "m/2/payload.bin"):
        store.delete(key)
    return f"{seconds:.1f} s | {extra:.0f} MiB"


def listing(store: Store) -> str:
    model = models.times(1).SerializeToString()
    for number in range(MODELS):
        store.put(f"m{number}/1/model.onnx", model)
    with Server(store.uri, env=store.env, settle="0s", poll_interval="500ms") as server:
        process = psutil.Process(server.process.pid)
        lists = "baton_storage_operations_total"
        first = server.metric(lists, operation="list")
        # A scrape of 1,000 models costs far more than a listing, so none falls within the window.
        cpu = sum(process.cpu_times()[:2])
        time.sleep(6)
        cpu = sum(process.cpu_times()[:2]) - cpu
        count = eventually(lambda: server.metric(lists, operation="list") - first)
    return f"{cpu / count * 1000:.0f} ms"


def main() -> None:
    payload = os.urandom(GIB)
    print(f"| Source | 1 GiB fetched in | Extra memory | CPU to poll {MODELS:,} models |")
    print("| --- | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as folder, services.minio(Path(folder)) as minio:
        stores = {"MinIO": S3(minio, minio.url), "Folder": Folder(Path(folder) / "models")}
        for name, store in stores.items():
            with redirect_stdout(io.StringIO()):  # A server prints its log as it stops.
                row = f"| {name} | {fetch(store, payload)} | {listing(store)} |"
            print(row)


if __name__ == "__main__":
    main()
