"""The pytest side of the harness: `--full`, the rule on skips, and the common fixtures."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import pytest

from harness import cgroup
from harness.repository import Repository
from harness.server import Server
from harness.wires import WIRES


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure under CI=true: {report.longrepr}"
    return report


@pytest.fixture
def repository(tmp_path: Path) -> Repository:
    return Repository(tmp_path / "models")


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    """One stack for servers and their cgroups, so that they end in the right order."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup: ExitStack) -> Callable[..., Server]:
    """Starts servers, with the arguments of `Server`, and stops them after the test."""
    return lambda *args, **flags: cleanup.enter_context(Server(*args, **flags))


@pytest.fixture
def memory_cgroup(cleanup: ExitStack) -> Callable[[int], list[str]]:
    """`serve(prefix=memory_cgroup(limit))` runs a server under a real limit, in bytes."""
    return lambda limit: _entered(cleanup, cgroup.memory(limit))


@pytest.fixture
def cpu_cgroup(cleanup: ExitStack) -> Callable[[float], list[str]]:
    """`serve(prefix=cpu_cgroup(0.5))` runs a server under a real CPU limit."""
    return lambda cores: _entered(cleanup, cgroup.cpu(cores))


def _entered(cleanup: ExitStack, limit: AbstractContextManager[list[str]]) -> list[str]:
    try:
        return cleanup.enter_context(limit)
    except cgroup.NoCgroup as error:
        pytest.skip(str(error))


@pytest.fixture(params=WIRES)
def wire(request: pytest.FixtureRequest) -> Any:
    """Runs the test once for each wire."""
    return request.param
