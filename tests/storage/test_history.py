"""`source.writeHistory`: the verdicts beside the versions."""

import json

import pytest

from harness import Repository, eventually
from harness.config import (
    Config,
    answer,
    call_until_state,
    status,
    wait_for_problem,
    wait_for_state,
)
from storage import proxy as faults
from storage.observe import wait_for_polls

HISTORY = "m/baton-history.json"
ROLLOUT = {"shadow": {"percent": 100, "minRequests": 10}}


@pytest.fixture
def start(serve, tmp_path):
    """Each server has a cache folder of its own, and so no record but the history."""

    def start(store, write_history=True, rollout=ROLLOUT, **flags):
        source = {"uri": f"{store.uri}/m", "writeHistory": write_history}
        config = Config(Repository(tmp_path / "unused")).set(
            m={"source": source, "rollout": rollout}
        )
        return serve(config=config, env=store.env, **flags)

    return start


def recorded(store, kind):
    try:
        return [verdict["version"] for verdict in json.loads(store.get(HISTORY))[kind]]
    except Exception:
        return None


def withdraw_version_2(start, store):
    store.publish(1)
    server = start(store)
    store.publish(2)
    call_until_state(server, 2, "Withdrawn")
    eventually(lambda: recorded(store, "withdrawals") == [2], "the withdrawal to be written")
    return server


def test_a_server_with_no_record_resumes_from_the_history(start, store):
    assert withdraw_version_2(start, store).stop() == 0
    server = start(store)
    wait_for_state(server, 2, "Withdrawn")
    assert (answer(server), server.metric("baton_loads_total")) == ((1, 1), 1)
    assert "ignoring" not in server.log()


def test_it_is_neither_read_nor_written_unless_asked_for(start, s3, proxy):
    assert withdraw_version_2(start, s3).stop() == 0
    proxy.requests.clear()
    wait_for_problem(start(s3, write_history=False, ready=False), "NoVersionPassed")
    assert not [request for request in proxy.requests if "history" in request.path]


def test_two_servers_come_to_rest_and_a_deleted_history_is_written_again(start, s3, proxy):
    first = withdraw_version_2(start, s3)
    wait_for_polls(start(s3))
    proxy.requests.clear()
    wait_for_polls(first, 6)
    assert all(request.is_listing for request in proxy.requests)
    s3.delete(HISTORY)
    eventually(lambda: recorded(s3, "passes") == [1], "the history to be written again")


def test_a_store_that_refuses_the_write_is_reported_and_stops_no_rollout(start, s3, proxy):
    refuse = faults.error(403, "AccessDenied")
    proxy.rule = lambda request: refuse(request) if request.method == "PUT" else None
    s3.publish(1)
    server = start(s3)
    assert "allow writing that file" in wait_for_problem(server, "HistoryUnavailable")
    s3.publish(2)
    call_until_state(server, 2, "Withdrawn")
    proxy.rule = lambda _: None
    eventually(lambda: len(status(server)["problems"]) == 1, "the write to succeed")
    assert recorded(s3, "withdrawals") == [2]


def test_a_damaged_history_is_left_alone_and_opens_no_gate(start, folder):
    folder.publish(1)
    folder.publish(2)
    folder.put(HISTORY, '{"format": 1, "passes": [{"vers')
    server = start(folder, ready=False)
    assert "Restore it" in wait_for_problem(server, "HistoryUnavailable")
    wait_for_problem(server, "NoVersionPassed")
    assert folder.get(HISTORY).endswith(b'"vers')


def test_a_number_in_the_spec_starts_nothing_until_a_damaged_history_is_dealt_with(start, folder):
    folder.publish(1)
    folder.put(HISTORY, "{")
    server = start(folder, rollout=ROLLOUT | {"approve": 1}, ready=False)
    assert "until the history can be read" in wait_for_problem(server, "NoVersionPassed")
    assert not server.is_ready()
    folder.delete(HISTORY)
    eventually(server.is_ready, "the named version to serve")


def test_static_mode_writes_it_too(start, folder):
    folder.publish(1)
    start(folder, poll_interval=0)
    eventually(lambda: recorded(folder, "passes") == [1], "the history to be written")
