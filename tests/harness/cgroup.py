"""Real memory and CPU limits for a server under test."""

import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from harness.waiting import eventually


class NoCgroup(Exception):
    pass


def memory(limit: int) -> AbstractContextManager[list[str]]:
    """Yields a command prefix that runs its arguments under `limit` bytes, with no swap."""
    files = {"memory.limit_in_bytes": limit, "memory.swappiness": 0}
    return _limited("memory", files, [f"MemoryMax={limit}", "MemorySwapMax=0"])


def cpu(cores: float) -> AbstractContextManager[list[str]]:
    """Yields a command prefix that runs its arguments under a quota of that many cores."""
    files = {"cpu.cfs_period_us": 100_000, "cpu.cfs_quota_us": round(cores * 100_000)}
    return _limited("cpu", files, [f"CPUQuota={cores:.0%}"])


@contextmanager
def _limited(controller: str, v1: dict[str, int], systemd: list[str]) -> Iterator[list[str]]:
    folder = _own_v1_folder(controller)
    if folder is None:
        yield _systemd_scope(systemd)
        return
    # A child of this process's cgroup, so that the limits already on the tests still hold.
    folder /= f"baton-test-{secrets.token_hex(4)}"
    try:
        folder.mkdir()
    except OSError as error:
        raise NoCgroup(f"cannot make a {controller} cgroup: {error}") from error
    try:
        for name, value in v1.items():
            (folder / name).write_text(str(value))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(folder / "cgroup.procs")]
    finally:
        eventually(lambda: _removed(folder), "the cgroup to empty")


def _own_v1_folder(controller: str) -> Path | None:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return Path("/sys/fs/cgroup", controller, path.lstrip("/"))
    return None


def _systemd_scope(limits: list[str]) -> list[str]:
    """Under cgroup v2 a cgroup that holds processes cannot limit its children, so systemd does."""
    properties = [f"--property={limit}" for limit in limits]
    for manager in ("--user", "--system") if shutil.which("systemd-run") else ():
        prefix = ["systemd-run", manager, "--scope", "--quiet", "--no-ask-password", *properties]
        if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
            return prefix
    raise NoCgroup("a cgroup needs root under cgroup v1, or systemd-run under v2")


def _removed(folder: Path) -> bool:
    with suppress(OSError):
        folder.rmdir()
    return not folder.exists()
