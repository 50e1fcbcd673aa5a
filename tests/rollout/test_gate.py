"""Only a version that has passed serves, whatever is edited, deleted or restarted."""

import hashlib
import json
import shutil

import pytest

from harness import Refused, eventually, models
from harness.config import (
    Config,
    answer,
    call_until_state,
    status,
    wait_for_problem,
    wait_for_state,
)

SHADOW = {"shadow": {"percent": 100, "minRequests": 10}}
APPROVAL = {"requireApproval": True}
RENAMED = models.identity(shape=("n", 4), names=("renamed", "y"))

# Settings that hold version 2 back, the bytes that they hold back, and the state that it ends in.
held_back = pytest.mark.parametrize(
    ("settings", "second", "state"),
    [
        ({"rollout": SHADOW}, models.times(2), "Withdrawn"),
        ({"rollout": APPROVAL}, models.times(2), "AwaitingApproval"),
        ({"rollout": {}}, RENAMED, "Blocked"),
    ],
    ids=["withdrawn", "unapproved", "blocked"],
)


@pytest.fixture
def config(repository):
    repository.publish("m", 1, models.times(1))
    return Config(repository)


@pytest.fixture
def start(serve, config, tmp_path):
    """Starts a server on the test's one cache folder."""
    return lambda **flags: serve(**{"config": config.path, "cache_dir": tmp_path / "cache"} | flags)


@pytest.fixture
def hold_back(start, config, repository):
    def hold(settings, second, state):
        config.set(m=settings)
        server = start()
        repository.publish("m", 2, second)
        call_until_state(server, 2, state)
        return server

    return hold


def test_deleting_the_newest_goes_back_to_a_version_that_passed(hold_back, config, repository):
    server = hold_back({"rollout": APPROVAL}, models.times(2), "AwaitingApproval")
    repository.publish("m", 3, models.times(3))
    wait_for_state(server, 3, "AwaitingApproval")
    config.set(m={"rollout": APPROVAL | {"approve": 3}})
    server.wait_for_versions("m", 3)
    repository.remove("m/3")
    wait_for_state(server, 2, "AwaitingApproval")
    assert answer(server) == (1, 1)


@pytest.mark.parametrize(
    ("rollout", "field", "state"),
    [(SHADOW, "promote", "Withdrawn"), (APPROVAL, "approve", "AwaitingApproval")],
)
def test_a_number_left_in_the_spec_lets_no_other_bytes_through(
    hold_back, start, config, repository, rollout, field, state
):
    server = hold_back({"rollout": rollout}, models.times(2), state)
    config.set(m={"rollout": rollout | {field: 2}})
    server.wait_for_versions("m", 2)
    assert server.stop() == 0

    repository.write("m/2/model.onnx", models.times(666))
    server = start()
    digest = call_until_state(server, 2, state)["digest"]
    assert answer(server) == (2, 2)

    config.set(m={"rollout": rollout | {field: 2}, "versions": {"digests": {"2": digest[:8]}}})
    eventually(lambda: answer(server) == (2, 666), "the named bytes to serve")


@pytest.mark.parametrize("swap", ["AvailabilityPreserving", "ResourcePreserving"])
def test_a_digest_keeps_other_bytes_from_loading(start, config, repository, swap):
    config.set(m={"swap": swap, "versions": {"digests": {"2": "0123abcd"}}})
    server = start()
    repository.publish("m", 2, models.times(2))
    blocked = wait_for_state(server, 2, "Blocked")
    assert blocked["reason"] == "DigestMismatch"
    assert (answer(server), server.metric("baton_loads_total")) == ((1, 1), 1)
    config.set(m={"swap": swap, "versions": {"digests": {"2": blocked["digest"]}}})
    server.wait_for_versions("m", 2)


def test_a_detour_through_traffic_and_a_restart_erase_no_withdrawal(hold_back, start, config):
    server = hold_back({"rollout": SHADOW}, models.times(2), "Withdrawn")
    config.set(m={"traffic": [{"version": 2, "percent": 100}]})
    server.wait_for_versions("m", 2)
    assert server.stop() == 0
    config.set(m={"rollout": SHADOW})
    server = start()
    wait_for_state(server, 2, "Withdrawn")
    assert (answer(server), server.metric("baton_loads_total")) == ((1, 1), 1)


@pytest.mark.parametrize("swap", ["AvailabilityPreserving", "ResourcePreserving"])
def test_a_blocked_version_stays_blocked_after_a_restart(hold_back, start, swap):
    assert hold_back({"swap": swap}, RENAMED, "Blocked").stop() == 0
    server = start()
    wait_for_state(server, 2, "Blocked")
    assert answer(server) == (1, 1)


@held_back
def test_a_process_that_overlaps_its_predecessor_knows_what_it_knew(
    hold_back, start, settings, second, state
):
    hold_back(settings, second, state)
    successor = start()
    wait_for_state(successor, 2, state)
    assert answer(successor) == (1, 1)


@held_back
def test_the_same_files_at_another_address_promote_nothing(
    hold_back, start, config, repository, settings, second, state
):
    assert hold_back(settings, second, state).stop() == 0
    moved = shutil.copytree(repository.root / "m", repository.root / "moved")
    config.set(m=settings | {"source": {"uri": str(moved)}})
    server = start()
    wait_for_state(server, 2, state)
    assert answer(server) == (1, 1)


def test_a_server_that_checks_nothing_vouches_for_nothing(
    hold_back, start, serve, repository, tmp_path
):
    assert hold_back({"rollout": APPROVAL}, models.times(2), "AwaitingApproval").stop() == 0
    assert answer(serve(repository.root / "m", cache_dir=tmp_path / "cache")) == (2, 2)
    assert answer(start()) == (1, 1)


@held_back
def test_with_a_new_cache_nothing_serves_until_a_version_is_named(
    hold_back, start, config, tmp_path, settings, second, state
):
    hold_back(settings, second, state)
    server = start(cache_dir=tmp_path / "new", ready=False)
    assert "add `promote: 1` under `rollout`" in wait_for_problem(server, "NoVersionPassed")
    assert not server.is_ready()
    with pytest.raises(Refused, match=r"503.*promote: 1"):
        answer(server)

    config.set(m={"rollout": settings["rollout"] | {"promote": 1}})
    eventually(server.is_ready, "the named version to serve")
    call_until_state(server, 2, state)
    assert answer(server) == (1, 1)


def test_a_rollback_while_stopped_never_loads_the_version_that_it_left(start, config, repository):
    config.set(m={"rollout": {}})
    server = start()
    repository.publish("m", 2, models.times(2))
    server.wait_for_versions("m", 2)
    assert server.stop() == 0
    config.set(m={"rollout": {}, "versions": {"specific": [1]}})
    server = start()
    assert (answer(server), server.metric("baton_loads_total")) == ((1, 1), 1)


def test_looser_checks_give_a_withdrawn_version_a_new_trial(hold_back, config):
    server = hold_back({"rollout": SHADOW}, models.times(1.1), "Withdrawn")
    looser = SHADOW["shadow"] | {"outputs": [{"name": "y", "tolerance": 0.2}]}
    config.set(m={"rollout": {"shadow": looser}})
    call_until_state(server, 2, "Serving")


def test_a_rollout_past_its_deadline_says_what_it_waits_for(hold_back, config):
    rollout = APPROVAL | {"deadline": "1s"}
    server = hold_back({"rollout": rollout}, models.times(2), "AwaitingApproval")
    assert "waiting for rollout.approve" in wait_for_problem(server, "RolloutOverdue")
    assert server.metric("baton_model_problem", reason="RolloutOverdue") == 1
    config.set(m={"rollout": rollout | {"approve": 2}})
    server.wait_for_versions("m", 2)
    eventually(lambda: not status(server)["problems"], "the problem to clear")


def test_a_cache_of_the_first_release_opens_with_its_withdrawals(hold_back, start, tmp_path):
    """That release kept the plan and the listings in a slot, and recorded no passes."""
    server = hold_back({"rollout": SHADOW}, models.times(2), "Withdrawn")
    assert server.stop() == 0
    cache = tmp_path / "cache"
    [saved] = cache.glob("plans/*/*.json")
    plan = json.loads(saved.read_text())
    fields = ("format", "number", "model", "source", "swap", "entries", "routes")
    kept = ("version", "fingerprint", "digest", "failure")
    withdrawals = [{name: it[name] for name in kept} for it in plan["withdrawals"]]
    old = {name: plan[name] for name in fields} | {"withdrawals": withdrawals}
    shutil.rmtree(cache / "plans")
    (cache / "listings").rename(cache / "0/listings")
    (cache / "0/plans").mkdir()
    (cache / f"0/plans/{hashlib.sha256(b'm').hexdigest()[:32]}.json").write_text(json.dumps(old))

    server = start()
    wait_for_state(server, 2, "Withdrawn")
    assert (answer(server), server.metric("baton_loads_total")) == ((1, 1), 1)
    assert server.metric("baton_storage_read_bytes_total") == 0


@pytest.mark.parametrize("address", ["m", "copy"])
@pytest.mark.parametrize("rollout", [{}, {"rollout": {}}], ids=["plain", "rollout"])
def test_another_config_file_on_the_cache_vouches_for_nothing(
    start, config, repository, tmp_path, address, rollout
):
    config.set(m=rollout)
    staging = start(config=shutil.copy(config.path, tmp_path / "staging.yaml"))
    repository.publish("m", 2, models.times(2))
    staging.wait_for_versions("m", 2)
    assert staging.stop() == 0

    shutil.copytree(repository.root / "m", repository.root / "copy")
    config.set(m={"rollout": APPROVAL, "source": {"uri": str(repository.root / address)}})
    server = start(ready=False)
    wait_for_problem(server, "NoVersionPassed")
    assert not server.is_ready()


def test_a_namesake_in_another_config_file_begins_on_its_own(
    hold_back, start, config, repository, tmp_path
):
    assert hold_back({"rollout": SHADOW}, models.times(2), "Withdrawn").stop() == 0
    repository.publish("other", 1, models.times(5))
    config.set(m={"rollout": SHADOW, "source": {"uri": str(repository.root / "other")}})
    assert answer(start(config=shutil.copy(config.path, tmp_path / "other.yaml"))) == (1, 5)


def test_pruning_and_a_restart_do_not_start_a_model_whose_record_is_lost(start, config, repository):
    repository.publish("m", 2, models.times(2))
    config.set(m={"rollout": SHADOW})
    server = start(ready=False)
    wait_for_problem(server, "NoVersionPassed")
    assert server.stop() == 0
    repository.remove("m/1")
    assert "add `promote: 2`" in wait_for_problem(start(ready=False), "NoVersionPassed")


def test_a_broken_first_upload_gives_way_to_the_next_after_a_restart(start, config, repository):
    repository.write("m/1/model.onnx", b"junk")
    config.set(m={"rollout": SHADOW})
    server = start(ready=False)
    wait_for_state(server, 1, "Failed")
    assert server.stop() == 0
    repository.publish("m", 2, models.times(2))
    assert answer(start()) == (2, 2)


def test_status_says_what_answers_after_a_move_to_other_bytes(start, config, repository):
    config.set(m={"rollout": SHADOW})
    server = start()
    repository.publish("other", 1, models.times(5))
    config.set(m={"rollout": SHADOW, "source": {"uri": str(repository.root / "other")}})
    assert "what was loaded before goes on serving" in wait_for_problem(server, "NoVersionPassed")
    assert answer(server) == (1, 1)
