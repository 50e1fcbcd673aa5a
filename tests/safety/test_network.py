"""Where the server listens, and that it calls no one unasked."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness import ROOT, models

OWN_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]


def test_the_server_listens_on_loopback_only(serve, repository):
    repository.publish("m", 1, models.times(1))
    sockets = psutil.Process(serve(repository).process.pid).connections("inet")
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"] * 3


def test_the_server_opens_no_connection(tmp_path):
    probe = subprocess.run([*OWN_NETWORK, "true"], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"this user cannot make a network namespace: {probe.stderr.strip()}")

    script = Path(__file__).with_name("routeless.py")
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    output = subprocess.check_output(
        [*OWN_NETWORK, sys.executable, script, tmp_path], env=environment
    )
    counters = json.loads(output.splitlines()[-1])

    assert counters["Ip.OutNoRoutes"] == counters.get("Ip6OutNoRoutes", 0) == 0
    assert counters["Udp.OutDatagrams"] == counters.get("Udp6OutDatagrams", 0) == 0
    assert counters["Tcp.AttemptFails"] == 0
    assert counters["Tcp.ActiveOpens"] == counters["Tcp.PassiveOpens"] > 0
