"""One server that watches one repository. Each test publishes under a name of its own."""

from itertools import count

import pytest

from harness import Repository, Server

_numbers = count()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return Repository(tmp_path_factory.mktemp("models") / "models")


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, ready=False, settle="0s") as server:
        yield server


@pytest.fixture
def served(repository, server):
    """Publishes a model as `Repository.publish` does, and returns its name once it is served."""

    def served(model, **files):
        name = f"model{next(_numbers)}"
        repository.publish(name, 1, model, **files)
        server.wait_for_versions(name, 1, timeout=120)
        return name

    return served


@pytest.fixture
def refused(repository, server):
    """Publishes a model, and returns the reason why it is not served."""

    def refused(model, **files):
        name = f"model{next(_numbers)}"
        repository.publish(name, 1, model, **files)
        reason = server.wait_for_failure(name)
        assert server.versions(name) == []
        return reason

    return refused
