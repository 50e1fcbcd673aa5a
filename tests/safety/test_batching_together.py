"""Merging and splitting, together with the other features that choose or stop a run."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import WIRES, Load, Refused, eventually, models
from harness.config import Config, wait_for_state
from harness.wires import HEADER_LENGTH, read_http_answer

WIDTH = 8192
# Far more rows than one run of `wide` takes.
MANY = 4000
HALVES = {
    "versions": {"specific": [1, 2]},
    "traffic": [{"version": 1, "percent": 50}, {"version": 2, "percent": 50}],
}
PATIENT = {"runtime": {"maxBatchDelay": "3ms"}}


def wide(factor):
    """y = x * factor, by way of 32 KiB of scratch memory for each row."""
    spread = np.tile(np.eye(4, dtype=np.float32), WIDTH // 4)
    return models.parse(
        """g (float[n, 4] x) => (float[n, 4] y) {
            copies = MatMul(x, spread) kept = Abs(copies) y = MatMul(kept, gather)
        }""",
        spread=spread,
        gather=spread.T * np.float32(factor * 4 / WIDTH),
    )


def few_or_many(random):
    return random.integers(1, 1000, (random.choice([1, 1, 1, 3, MANY]), 4)).astype(np.float32)


def mixed_load(server, **options):
    return Load(server, "m", draw=few_or_many, wires=WIRES * 3, **options)


def assert_merged_and_split(server, version):
    def count(le):
        return server.metric("baton_batch_size_bucket", model="m", version=str(version), le=le)

    assert count("256.0") > count("4.0") or count("2.0") > count("1.0"), "nothing was merged"
    assert count("+Inf") > count("256.0"), "nothing was split"


def test_with_a_swap(serve, repository):
    repository.publish("m", 1, wide(1))
    server = serve(config=Config(repository).set(m=PATIENT))
    with mixed_load(server) as load:
        for version in (2, 3):
            repository.publish("m", version, wide(version))
            load.wait_for_version(version)
        load.wait_for_answers(150)
    assert_merged_and_split(server, 3)
    server.wait_for_queue(0)


def test_with_a_traffic_split(serve, repository):
    for version in (1, 2):
        repository.publish("m", version, wide(version))
    server = serve(config=Config(repository).set(m=PATIENT | HALVES))
    server.wait_for_versions("m", 1, 2)
    with mixed_load(server) as load:
        load.wait_for_answers(250)
    for version in (1, 2):
        assert_merged_and_split(server, version)


def test_with_a_canary(serve, repository):
    repository.publish("m", 1, wide(1))
    rollout = {"canary": {"steps": [50], "minRequests": 10**6}}
    server = serve(config=Config(repository).set(m=PATIENT | {"rollout": rollout}))
    repository.publish("m", 2, wide(2))
    wait_for_state(server, 2, "Canary")
    with mixed_load(server) as load:
        load.wait_for_answers(250)
    for version in (1, 2):
        assert_merged_and_split(server, version)
    assert server.metric("baton_trial_errors") == 0


def test_with_deadlines(serve, repository):
    """Callers that give up take nothing from those that share their runs."""
    repository.publish("m", 1, wide(1))
    server = serve(config=Config(repository).set(m=PATIENT), threads=1)

    def impatient(seed):
        client, random, late = server.client(WIRES[seed % 3]), np.random.default_rng(seed), 0
        for _ in range(40):
            x, timeout = few_or_many(random), int(random.choice([500, 4000, 30_000, 10**7]))
            try:
                answer = client.infer("m", {"x": x}, parameters={"timeout": timeout})
                assert np.array_equal(answer["y"], x)
            except Refused as refused:
                assert (refused.status, timeout < 10**7) == (504, True)  # noqa: PT017
                late += 1
        return late

    with mixed_load(server), ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(impatient, range(4))) > 0
    server.wait_for_queue(0)
    eventually(lambda: server.metric("baton_in_flight_bytes") == 0, "the bytes to be returned")


def test_a_request_that_is_split_is_classified_whole_and_fails_whole(serve, repository):
    graph = """g (int64[n] x) => (float[n, 4] y, string[n] name) {
        copies = Gather(table, x) y = MatMul(copies, gather) name = Gather(names, x)
    }"""
    spread = np.tile(np.eye(4, dtype=np.float32), WIDTH)
    names = np.array(["a", "bb", "", "dddd"], object)
    model = models.parse(graph, table=spread, gather=spread.T / WIDTH, names=names)
    repository.publish("m", 1, model, labels="a\nb\nc\nd")
    server, x = serve(repository), np.random.default_rng(0).integers(0, 4, MANY)
    answer = server.client().infer("m", {"x": x}, outputs={"y": {"classification": 1}, "name": {}})
    assert answer["y"][:, 0].tolist() == [f"1:{it}:{'abcd'[it]}".encode() for it in x]
    assert answer["name"].tolist() == [it.encode() for it in names[x]]
    assert server.metric("baton_batch_size_count") > 1
    with pytest.raises(Refused, match="idx=9"):
        server.client().infer("m", {"x": np.append(x, 9)})


def test_small_requests_take_turns_with_one_that_is_split(serve, repository):
    repository.publish("m", 1, wide(1))
    server = serve(repository, threads=1)
    with ThreadPoolExecutor() as pool:
        x = np.ones((100_000, 4), np.float32)
        large = pool.submit(server.client("binary").infer, "m", {"x": x})
        eventually(lambda: server.metric("baton_batch_size_count"), "its first run")
        assert server.client().infer("m", {"x": x[:200]})["y"].all()
        assert server.metric("baton_batch_size_sum") < len(x)
        assert large.result()["y"].all()


def test_a_job_that_times_out_while_it_waits_for_company_leaves_no_place_taken(serve, repository):
    repository.publish("m", 1, models.times(1))
    server = serve(config=Config(repository).set(m={"runtime": {"maxBatchDelay": "10s"}}))
    with pytest.raises(Refused, match="504"):
        server.client().infer("m", {"x": np.ones((1, 4), np.float32)}, parameters={"timeout": 1000})
    repository.publish("m", 2, models.times(2))
    eventually(lambda: server.metric("baton_unloads_total"), "version 1 to unload")
    assert server.metric("baton_queued_requests") == 0


def test_a_raw_request_is_read_for_the_version_that_answers_it(serve, repository):
    for version, name in enumerate(["old", "new"], 1):
        repository.publish("m", version, models.identity(np.uint8, names=(name, "y")))
    server = serve(config=Config(repository).set(m=HALVES))
    server.wait_for_versions("m", 1, 2)
    versions = set()
    for _ in range(40):
        response = server.post("/v2/models/m/infer", data=b"abc", headers={HEADER_LENGTH: "0"})
        assert response.ok, json.loads(response.text)
        versions.add(
            read_http_answer(response.content, int(response.headers[HEADER_LENGTH])).version
        )
    assert versions == {1, 2}


def test_request_counts_never_fall_when_a_candidate_of_the_same_number_goes(serve, repository):
    repository.publish("m", 1, models.times(1))
    config, canary = Config(repository), {"canary": {"steps": [50], "minRequests": 10**6}}
    server = serve(config=config.set(m={"rollout": canary}))
    repository.write("m/1/model.onnx", models.times(1, megabytes=1))
    wait_for_state(server, 1, "Canary")
    with Load(server, "m") as load:
        load.wait_for_answers(100)
    repository.write("m/1/model.onnx", models.times(1))
    eventually(lambda: server.metric("baton_unloads_total"), "the candidate to unload")
    assert server.metric("baton_requests_total", outcome="ok") == load.answers.total()
