"""A running server, and what it costs together with its child processes."""

import ctypes
import http.client
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import psutil

from compare.exchange import BadAnswer
from compare.peers import Setup
from harness.programs import environment

_LIBC = ctypes.CDLL(None)


@dataclass
class Process:
    members: list[psutil.Process]
    seconds_to_ready: float

    def cpu_seconds(self) -> float:
        """From the kernel's CPU clocks, which count nanoseconds where /proc counts 10 ms ticks."""
        total, clock = 0.0, ctypes.c_int()
        for member in self.members:
            if _LIBC.clock_getcpuclockid(member.pid, ctypes.byref(clock)):
                raise BadAnswer("the server exited")
            total += time.clock_gettime(clock.value)
        return total

    def resident_mib(self) -> float:
        return float(sum(member.memory_info().rss for member in self.members) / 2**20)


@contextmanager
def started(setup: Setup, cores: Sequence[int]) -> Iterator[Process]:
    command = ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, setup.command)]
    env, log = environment(), setup.folder.with_suffix(".log")
    with log.open("wb") as output:
        begun = time.monotonic()
        child = subprocess.Popen(command, env=env, stdout=output, stderr=output, process_group=0)
    try:
        while not _is_ready(setup):
            if child.poll() is not None or time.monotonic() > begun + 120:
                raise BadAnswer(f"it did not start: {log.read_text()[-1000:]}")
            time.sleep(0.001)
        elapsed, parent = time.monotonic() - begun, psutil.Process(child.pid)
        yield Process([parent, *parent.children(recursive=True)], elapsed)
    finally:
        child.terminate()  # Triton frees its shared memory only on a clean exit.
        with suppress(subprocess.TimeoutExpired):
            child.wait(3)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _is_ready(setup: Setup) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(setup.host, setup.http_port)) as c:
        c.request("GET", "/v2/models/m/ready")
        return c.getresponse().status == 200
    return False
