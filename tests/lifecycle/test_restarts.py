"""What a running server survives, its successor on the same cache survives too."""

import json
import shutil

import pytest

from harness import Load, eventually, models
from harness.config import Config, answer, status, wait_for_problem, wait_for_state


@pytest.fixture(params=["root", "config", "rollout"])
def start(request, serve, repository, tmp_path):
    """Starts a server for `m` on the test's one cache folder, in each way that there is."""
    settings = {"rollout": {}} if request.param == "rollout" else {}
    where = (
        [repository]
        if request.param == "root"
        else ["--config", Config(repository).set(m=settings)]
    )
    return lambda **flags: serve(*where, cache_dir=tmp_path / "cache", **flags)


def kill(server):
    server.process.kill()
    server.process.wait()


def unmount(repository):
    repository.remove("m")


@pytest.mark.parametrize("overlap", [False, True], ids=["after", "overlapping"])
@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda r: r.write("m/config.pbtxt", "max_batch_sise 8 {"), "InvalidConfig"),
        (lambda r: r.write("m/2/model.onnx", b"junk"), "InvalidModel"),
        (unmount, None),
    ],
    ids=["typo", "junk", "empty"],
)
def test_the_last_good_copy_serves_and_the_problem_is_reported(
    start, repository, damage, reason, overlap
):
    repository.publish("m", 1, models.times(1))
    server = start()
    repository.publish("m", 2, models.times(2))
    server.wait_for_versions("m", 2)
    eventually(lambda: not status(server)["progress"], "the swap to end")
    damage(repository)
    for _ in range(2):
        eventually(lambda s=server: status(s)["problems"], "the damage to be seen")
        if not overlap:
            kill(server)
        server = start()
        assert answer(server) == (2, 2)
        if reason:
            wait_for_problem(server, reason)

    shutil.rmtree(repository.root / "m", ignore_errors=True)
    repository.publish("m", 3, models.times(3))
    server.wait_for_versions("m", 3)
    eventually(lambda: not status(server)["problems"], "the problem to clear")


def test_junk_upon_junk_does_not_evict_the_last_good_copy(start, repository):
    repository.publish("m", 1, models.times(1))
    kill(start())
    for attempt in range(5):
        repository.write("m/1/model.onnx", b"junk %d" % attempt)
        server = start()
        wait_for_problem(server, "InvalidModel")
        assert answer(server) == (1, 1)
        kill(server)


def test_files_replaced_while_stopped_serve_as_soon_as_it_is_ready(start, repository):
    repository.publish("m", 1, models.times(1))
    kill(start())
    repository.write("m/1/model.onnx", models.times(5))
    assert answer(start(settle="1s")) == (1, 5)


def test_a_plain_restart_loads_only_the_newest_version(serve, repository, tmp_path):
    repository.publish("m", 1, models.times(1))
    kill(serve(repository, cache_dir=tmp_path / "cache"))
    repository.publish("m", 2, models.times(2))
    eventually(lambda: answer(serve(repository)) == (2, 2), "version 2 to settle")
    server = serve(repository, cache_dir=tmp_path / "cache")
    assert (answer(server), server.metric("baton_loads_total")) == ((2, 2), 1)


def publish_slow_to_load(repository):
    inputs = [
        {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]},
        {"name": "steps", "datatype": "INT64", "shape": [1], "data": [4000]},
    ]
    sample = {"warmup/slow.json": json.dumps({"inputs": inputs})}
    repository.publish("m", 1, models.slow(), files=sample)


def kill_while_loading(start, cache, times):
    for count in range(1, times + 1):
        server = start(ready=False)

        def is_marked(count=count):
            markers = cache.glob("0/loading/*.json")
            return any(json.loads(marker.read_text())["count"] == count for marker in markers)

        eventually(is_marked, "the load to begin")
        kill(server)


def test_two_kills_during_start_up_quarantine_no_version_that_has_served(
    start, repository, tmp_path
):
    publish_slow_to_load(repository)
    kill(start())
    kill_while_loading(start, tmp_path / "cache", times=2)
    assert start().versions("m") == [1]


@pytest.mark.full
def test_a_version_that_has_served_and_now_always_crashes_is_given_up(start, repository, tmp_path):
    publish_slow_to_load(repository)
    kill(start())
    kill_while_loading(start, tmp_path / "cache", times=5)
    wait_for_state(start(ready=False), 1, "Quarantined")


def test_swaps_go_on_after_the_cache_is_deleted_and_a_restart_resumes(start, repository, tmp_path):
    repository.publish("m", 1, models.times(1))
    server = start()
    with Load(server, "m") as load:
        shutil.rmtree(tmp_path / "cache")
        repository.publish("m", 2, models.times(2))
        load.wait_for_version(2)
        server.wait_for_versions("m", 2)
        repository.remove("m/2")
        server.wait_for_versions("m", 1)
    eventually(lambda: not status(server)["progress"], "the swap to end")
    kill(server)
    unmount(repository)
    assert answer(start()) == (1, 1)


def test_a_rollouts_record_is_written_again_when_the_cache_is_deleted(serve, repository, tmp_path):
    repository.publish("m", 1, models.times(1))
    config = Config(repository).set(m={"rollout": {"requireApproval": True}})
    server = serve(config=config, cache_dir=tmp_path / "cache")
    repository.publish("m", 2, models.times(2))
    wait_for_state(server, 2, "AwaitingApproval")
    shutil.rmtree(tmp_path / "cache")
    eventually(lambda: list(tmp_path.glob("cache/plans/*/*.json")), "the plan to be saved again")
    kill(server)
    assert answer(serve(config=config, cache_dir=tmp_path / "cache")) == (1, 1)


def serve_1_and_then_2(start, repository):
    repository.publish("m", 1, models.times(1))
    server = start()
    repository.publish("m", 2, models.times(2))
    server.wait_for_versions("m", 2)
    eventually(lambda: not status(server)["progress"], "the swap to end")
    assert server.stop() == 0


def test_a_version_that_was_deleted_while_stopped_is_not_loaded_again(start, repository):
    serve_1_and_then_2(start, repository)
    repository.remove("m/2")
    server = start()
    assert (answer(server), server.metric("baton_loads_total")) == ((1, 1), 1)


def test_a_deleted_version_comes_back_if_the_one_before_it_is_junk(start, repository):
    serve_1_and_then_2(start, repository)
    repository.remove("m/2")
    repository.write("m/1/model.onnx", b"junk")
    assert answer(start()) == (2, 2)


@pytest.mark.parametrize("older", ["missing", "junk"])
@pytest.mark.parametrize(
    "versions",
    [lambda it: {"labels": {"a": it}}, lambda it: {"specific": [it]}],
    ids=["label", "specific"],
)
def test_going_back_to_a_version_that_cannot_serve_keeps_the_last_good_copy(
    serve, repository, tmp_path, versions, older
):
    config = Config(repository)

    def start(version):
        path = config.set(m={"rollout": {}, "versions": versions(version)})
        return serve(config=path, cache_dir=tmp_path / "cache")

    repository.publish("m", 2, models.times(2))
    assert start(2).stop() == 0
    repository.write("m/2/model.onnx", b"junk")
    if older == "junk":
        repository.publish("m", 1, b"junk")
    assert answer(start(1)) == (2, 2)
