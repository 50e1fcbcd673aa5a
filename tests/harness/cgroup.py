"""A real memory limit for a server under test."""

import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.waiting import eventually


class NoCgroup(Exception):
    pass


@contextmanager
def memory_cgroup(limit: int) -> Iterator[list[str]]:
    """Yields a command prefix that runs its arguments under `limit` bytes, with no swap."""
    folder = _own_v1_folder()
    if folder is None:
        yield _systemd_scope(limit)
        return
    # A child of this process's cgroup, so that the limits already on the tests still hold.
    folder /= f"baton-test-{secrets.token_hex(4)}"
    try:
        folder.mkdir()
    except OSError as error:
        raise NoCgroup(f"cannot make a memory cgroup: {error}") from error
    try:
        (folder / "memory.limit_in_bytes").write_text(str(limit))
        (folder / "memory.swappiness").write_text("0")
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(folder / "cgroup.procs")]
    finally:
        eventually(lambda: _removed(folder), "the cgroup to empty")


def _own_v1_folder() -> Path | None:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            return Path("/sys/fs/cgroup/memory", path.lstrip("/"))
    return None


def _systemd_scope(limit: int) -> list[str]:
    """Under cgroup v2 a cgroup that holds processes cannot limit its children, so systemd does."""
    properties = [f"--property=MemoryMax={limit}", "--property=MemorySwapMax=0"]
    for manager in ("--user", "--system") if shutil.which("systemd-run") else ():
        prefix = ["systemd-run", manager, "--scope", "--quiet", "--no-ask-password", *properties]
        if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
            return prefix
    raise NoCgroup("a memory cgroup needs root under cgroup v1, or systemd-run under v2")


def _removed(folder: Path) -> bool:
    with suppress(OSError):
        folder.rmdir()
    return not folder.exists()
