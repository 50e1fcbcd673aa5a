"""Version policies, labels and edits through `--config`."""

import numpy as np
import pytest

from harness import Load, Refused, baton, eventually, models
from harness.config import Config, wait_for_state

ONES = {"x": np.ones((1, 4), np.float32)}


@pytest.fixture
def config(repository):
    for version in (1, 2, 3):
        repository.publish("m", version, models.times(version))
    return Config(repository)


def test_the_policy_changes_under_load(serve, config):
    server = serve(config=config.set(m={}))
    assert server.versions("m") == [3]
    with Load(server, "m") as load:
        for policy, versions in [
            ({"latest": 2}, [2, 3]),
            ({"all": True}, [1, 2, 3]),
            ({"specific": [1, 2]}, [1, 2]),
            ({"specific": [3]}, [3]),
        ]:
            config.set(m={"versions": policy})
            server.wait_for_versions("m", *versions)
            load.wait_for_version(versions[-1])
            assert [
                server.client().infer("m", ONES, version=v)["y"][0, 0] for v in versions
            ] == versions
    with pytest.raises(Refused, match=r"404.*it serves \[3\]"):
        server.client().infer("m", ONES, version=1)


@pytest.mark.parametrize("swap", ["AvailabilityPreserving", "ResourcePreserving"])
def test_one_edit_adds_a_version_and_moves_a_label_to_it(serve, config, repository, swap):
    def point_at(version):
        policy = {"specific": [version], "labels": {"stable": version}}
        return config.set(m={"versions": policy, "swap": swap})

    server = serve(config=point_at(1))
    with Load(server, "m", version="stable") as load:
        repository.publish("m", 4, b"not a model")
        point_at(4)
        wait_for_state(server, 4, "Failed")
        load.wait_for_version(1)
        point_at(2)
        load.wait_for_version(2)
    server.wait_for_versions("m", 2)


def test_models_are_added_moved_and_removed(serve, config, repository):
    repository.publish("other", 7, models.times(7))
    server = serve(config=config.set(m={}))
    with Load(server, "m") as load:
        config.set(m={}, other={})
        server.wait_for_versions("other", 7)
        config.set(m={"source": {"uri": "models/other"}})
        load.wait_for_version(7)
        server.wait_for_versions("other")
    eventually(lambda: server.metric("baton_unloads_total") == 1, "version 3 to be freed")


def test_a_broken_edit_keeps_the_last_good_config_and_names_the_line(serve, config):
    good = "models:\n  - name: m\n    source: {uri: models/m}\n"
    server = serve(config=config.write(good.encode()))
    with Load(server, "m") as load:
        config.write(f"{good}    versions: {{lastest: 2}}\n".encode())
        (problem,) = eventually(lambda: server.report()["problems"], "the mistake to be reported")
        assert "line 4" in problem["message"]
        assert "lastest" in server.log()
        load.wait_for_answers()
        from_windows = f"{good}    versions: {{latest: 2}}".replace("\n", "\r\n").encode("utf-16")
        config.write(from_windows)
        server.wait_for_versions("m", 2, 3)
    assert server.report()["problems"] == []


def test_a_broken_config_at_the_start_ends_the_server(config, tmp_path):
    path = config.set(m={"traffic": [{"version": 1, "percent": 90}]})
    ports = [f"--{port}-port=0" for port in ("http", "grpc", "admin")]
    result = baton("serve", f"--config={path}", f"--cache-dir={tmp_path / 'cache'}", *ports)
    assert result.returncode != 0
    assert "traffic must have percentages that add up to 100" in result.stderr


@pytest.mark.parametrize("swap", ["AvailabilityPreserving", "ResourcePreserving"])
def test_a_breaking_signature_waits_until_the_version_is_named(serve, config, repository, swap):
    server = serve(config=config.set(m={"swap": swap}))
    with Load(server, "m") as load:
        repository.publish("m", 4, models.identity(names=("renamed", "y")))
        assert 'input "x" is gone' in wait_for_state(server, 4, "Blocked")["message"]
        load.wait_for_version(3)
    config.set(m={"swap": swap, "versions": {"specific": [4]}})
    server.wait_for_versions("m", 4)


def test_a_runtime_change_reloads_the_version_with_no_failed_request(serve, config):
    server = serve(config=config.set(m={}))
    with Load(server, "m") as load:
        config.set(m={"runtime": {"batching": "Never"}})
        eventually(lambda: server.metric("baton_unloads_total") == 1, "the old copy to be freed")
        load.wait_for_version(3)
    assert server.metric("baton_loads_total", outcome="ok") == 2
