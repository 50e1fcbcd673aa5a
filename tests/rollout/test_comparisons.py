"""What counts as the same answer, and as the same speed."""

import json
import re
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from harness import eventually, models
from harness.config import ONES, Config, call_until_state, status

SHADOW = {"rollout": {"shadow": {"percent": 100, "minRequests": 10}}}


def giving(*logits):
    """A classifier that gives every row these logits."""
    return models.parse(
        f"g (float[n, 4] x) => (float[n, {len(logits)}] logits) {{ logits = MatMul(x, weights) }}",
        weights=np.tile(np.float32(logits) / 4, (4, 1)),
    )


def hugging_face(names, **more):
    config = {"id2label": dict(enumerate(names.split())), **more}
    return {"config.json": json.dumps(config)} if names else {}


@pytest.mark.parametrize(
    ("logits", "names", "state"),
    [
        ((3, 1), "POS NEG", "Withdrawn"),
        ((3, 1), "", "Withdrawn"),
        ((1, 3), "POS NEG", "Serving"),
    ],
    ids=["swapped", "lost", "reordered"],
)
def test_classes_are_compared_by_name(serve, repository, logits, names, state):
    repository.publish("m", 1, giving(3, 1), files=hugging_face("NEG POS"))
    server = serve(config=Config(repository).set(m=SHADOW))
    repository.publish("m", 2, giving(*logits), files=hugging_face(names))
    call_until_state(server, 2, state)
    top = server.client().infer("m", {"x": ONES}, outputs={"logits": {"classification": 1}})
    assert top["logits"].item().endswith(b":NEG")


@pytest.mark.parametrize(("logits", "state"), [((9, -2, 2), "Withdrawn"), ((2, 9, -5), "Serving")])
def test_a_multi_label_model_is_compared_tag_by_tag(serve, repository, logits, state):
    files = hugging_face("a b c", problem_type="multi_label_classification")
    repository.publish("m", 1, giving(9, 2, -2), files=files)
    server = serve(config=Config(repository).set(m=SHADOW))
    repository.publish("m", 2, giving(*logits), files=files)
    call_until_state(server, 2, state)
    assert f"tags agreed on {100 if state == 'Serving' else 0}%" in server.log()


@pytest.mark.parametrize(("needed", "state"), [(0.89, "Serving"), (0.91, "Withdrawn")])
def test_agreement_counts_rows_whatever_the_batch_size(serve, repository, needed, state):
    def scaled(factors):
        graph = "g (float[n, 4] x) => (float[n, 4] logits) { logits = Mul(x, factors) }"
        return models.parse(graph, factors=np.float32(factors))

    repository.publish("m", 1, scaled([1, 1, 1, 1]))
    shadow = SHADOW["rollout"]["shadow"] | {"minAgreement": needed}
    server = serve(config=Config(repository).set(m={"rollout": {"shadow": shadow}}))
    repository.publish("m", 2, scaled([1, 1, 1, -1]))
    two_in_twenty_differ = np.eye(4, dtype=np.float32)[[0, 1, 2] * 6 + [3, 3]]
    call_until_state(server, 2, state, two_in_twenty_differ)
    rows, requests = re.search(r"on 90% of (\d+) rows in (\d+) requests", server.log()).groups()
    assert int(rows) == 20 * int(requests)


def costing(rounds):
    """Each row costs `rounds` matrix products of its own, so a merged run takes longer."""
    work = "".join(f"a{n + 1} = MatMul(a{n}, unit)\n" for n in range(rounds))
    return models.parse(
        f"""g (float[n, 4] x) => (float[n, 4] y) {{
            peak = ReduceMax(x, one)
            column = Unsqueeze(peak, two)
            a0 = Mul(column, unit)
            {work}
            wide = ReduceMax<keepdims = 0>(a{rounds}, two)
            most = ReduceMax(wide, one)
            y = Mul(x, most)
        }}""",
        unit=np.eye(160, dtype=np.float32),
        one=np.array([1]),
        two=np.array([2]),
    )


@contextmanager
def crowd(server):
    done = threading.Event()

    def call(client):
        while not done.is_set():
            client.infer("m", {"x": ONES})

    threads = [threading.Thread(target=call, args=[server.client()]) for _ in range(24)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()


@pytest.mark.parametrize(
    ("slowdown", "steps", "state"), [(5, [10], "Withdrawn"), (1, [10, 50, 75], "Serving")]
)
def test_a_canarys_latency_does_not_depend_on_its_share(serve, repository, slowdown, steps, state):
    repository.publish("m", 1, costing(12))
    rollout = {"canary": {"steps": steps, "minRequests": 60}}
    server = serve(config=Config(repository).set(m={"rollout": rollout}), threads=1)
    repository.publish("m", 2, costing(12 * slowdown))

    def verdict():
        newest = status(server)["versions"][0]
        return newest["version"] == 2 and newest["state"] in ("Withdrawn", "Serving") and newest

    with crowd(server):
        eventually(lambda: server.metric("baton_batch_size_count") > 10, "some runs")
        merged = server.metric("baton_batch_size_sum") / server.metric("baton_batch_size_count")
        ended = eventually(verdict, "a verdict", timeout=120)
    assert merged > 1.5
    assert ended["state"] == state, ended
