"""Shadows and canaries on live requests to a classifier of handwritten digits."""

import threading
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from harness import Refused, eventually, models
from harness.config import Config, status, wait_for_state

DIGITS = load_digits()
IMAGES = DIGITS.data.astype(np.float32)
SHADOW = {"percent": 50, "minRequests": 100, "minAgreement": 0.9}
# The latency limit is loose wherever it is not the subject: these runs take microseconds.
CANARY = {"steps": [20, 50], "minRequests": 50, "maxLatencyRatio": 50}


@pytest.fixture(scope="module")
def weights():
    """The first is trained on most of the images, and the second on them all."""

    def train(count):
        classifier = LogisticRegression(C=0.01, max_iter=500, fit_intercept=False)
        return classifier.fit(IMAGES[:count], DIGITS.target[:count]).coef_.T.astype(np.float32)

    return train(1500), train(len(IMAGES))


def classifier(weights, *, rounds=0, brightest=16):
    """Each of `rounds` adds busy work. A pixel over `brightest` makes the run fail."""
    busy = "".join(f"b{n + 1} = MatMul(b{n}, unit)\n" for n in range(rounds))
    return models.parse(
        f"""g (float[n, 64] x) => (float[n, 10] y) {{
            levels = Cast<to = 7>(x)
            pixels = Gather(table, levels)
            logits = MatMul(pixels, weights)
            peak = ReduceMax(x)
            b0 = Mul(unit, peak)
            {busy}
            most = ReduceMax(b{rounds})
            zero = Sub(most, most)
            same = Add(logits, zero)
            y = Softmax(same)
        }}""",
        weights=weights,
        table=np.arange(brightest + 1, dtype=np.float32),
        unit=np.eye(128 if rounds else 1, dtype=np.float32),
    )


@contextmanager
def callers(server, mistakes=False):
    """Yields the answers counted by version, and the failed requests under "failed"."""
    seen, done = Counter(), threading.Event()

    def call(client):
        for image in np.random.default_rng(0).choice(IMAGES, 100_000):
            if done.is_set():
                return
            try:
                seen[client.infer("m", {"x": image[None]}).version] += 1
            except Exception:
                seen["failed"] += 1
            if mistakes:
                for wrong in (image[None, :8], image[None] + 99):
                    try:
                        client.infer("m", {"x": wrong})
                    except Refused:
                        seen["mistakes"] += 1

    thread = threading.Thread(target=call, args=[server.client("grpc")])
    thread.start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()


@pytest.fixture
def config(repository, weights):
    repository.publish("m", 1, classifier(weights[0]))
    return Config(repository)


def test_a_retrained_model_is_promoted_whatever_mistakes_callers_make(
    serve, config, repository, weights
):
    server = serve(config=config.set(m={"rollout": {"shadow": SHADOW, "canary": CANARY}}))
    repository.publish("m", 2, classifier(weights[1]))
    waiting = wait_for_state(server, 2, "Shadow")
    assert waiting["message"] == "waiting for 100 shadowed requests"
    with pytest.raises(Refused, match="404"):
        server.client().infer("m", {"x": IMAGES[:1]}, version=2)
    with callers(server, mistakes=True) as seen:
        wait_for_state(server, 2, "Serving")
    assert set(seen) == {1, 2, "mistakes"}
    assert "takes 20% of requests: top class agreed on" in server.log()
    assert server.metric("baton_rollouts_total", verdict="promoted") == 1


@pytest.mark.parametrize(
    ("spoil", "evidence"),
    [
        (lambda w: classifier(np.roll(w, 1, axis=1)), "top class agreed on 0% of"),
        (lambda w: classifier(w * np.nan), "answers held NaN or infinity"),
        (lambda w: classifier(w, brightest=15), "failed), 90% needed"),
    ],
    ids=["shuffled", "nan", "failing"],
)
def test_a_wrong_model_is_withdrawn_unseen(serve, config, repository, weights, spoil, evidence):
    server = serve(config=config.set(m={"rollout": {"shadow": SHADOW, "canary": CANARY}}))
    repository.publish("m", 2, spoil(weights[0]))
    with callers(server) as seen:
        assert evidence in wait_for_state(server, 2, "Withdrawn")["message"]
    assert set(seen) == {1}
    assert server.metric("baton_rollouts_total", verdict="withdrawn") == 1
    eventually(lambda: server.metric("baton_unloads_total") == 1, "version 2 to be freed")


@pytest.mark.parametrize(
    ("spoil", "evidence"),
    [
        (lambda w: classifier(w * np.nan), "gave NaN or infinity"),
        (lambda w: classifier(w, brightest=15), "requests failed"),
    ],
    ids=["nan", "failing"],
)
def test_a_canary_alone_catches_errors(serve, config, repository, weights, spoil, evidence):
    server = serve(config=config.set(m={"rollout": {"canary": CANARY}}))
    repository.publish("m", 2, spoil(weights[0]))
    with callers(server):
        assert evidence in wait_for_state(server, 2, "Withdrawn")["message"]


def test_a_slower_model_is_withdrawn(serve, repository, weights):
    repository.publish("m", 1, classifier(weights[0], rounds=2))
    rollout = {"shadow": SHADOW, "canary": CANARY | {"maxLatencyRatio": 2}}
    server = serve(config=Config(repository).set(m={"rollout": rollout}), threads=1)
    repository.publish("m", 2, classifier(weights[0], rounds=20))
    with callers(server) as seen:
        assert "times as long" in wait_for_state(server, 2, "Withdrawn")["message"]
    assert "failed" not in seen


def test_a_restart_neither_skips_the_checks_nor_forgets_a_verdict(
    serve, config, repository, weights, tmp_path
):
    def start():
        return serve(config=config.path, cache_dir=tmp_path / "cache")

    config.set(m={"rollout": {"shadow": SHADOW}})
    assert start().stop() == 0
    repository.publish("m", 2, classifier(np.roll(weights[0], 1, axis=1)))
    server = start()
    with callers(server) as seen:
        wait_for_state(server, 2, "Withdrawn")
    assert set(seen) == {1}
    assert server.stop() == 0
    server = start()
    wait_for_state(server, 2, "Withdrawn")
    assert (server.versions("m"), server.metric("baton_loads_total")) == ([1], 1)


def test_a_mistyped_source_lets_no_version_past_the_checks(serve, config, repository, weights):
    checked = {"rollout": {"shadow": SHADOW}}
    server = serve(config=config.set(m=checked))
    repository.publish("m", 2, classifier(np.roll(weights[0], 1, axis=1)))
    wait_for_state(server, 2, "Shadow")
    config.set(m=checked | {"source": {"uri": "models/typo"}})
    eventually(lambda: status(server)["problems"], "the missing folder to be reported")
    with callers(server) as seen:
        eventually(lambda: seen[1], "an answer")
        config.set(m=checked)
        wait_for_state(server, 2, "Withdrawn")
    assert set(seen) == {1}


def test_approval_forced_promotion_and_going_back(serve, config, repository, weights):
    rollout = {"shadow": SHADOW, "requireApproval": True}
    server = serve(config=config.set(m={"rollout": rollout}))
    with callers(server) as seen:
        repository.publish("m", 2, classifier(weights[1]))
        wait_for_state(server, 2, "AwaitingApproval")
        assert server.client().infer("m", {"x": IMAGES[:1]}, version=2).version == 2
        assert (status(server)["servingVersion"], set(seen)) == (1, {1})
        config.set(m={"rollout": rollout | {"approve": 2}})
        server.wait_for_versions("m", 2)

        repository.publish("m", 3, classifier(np.roll(weights[0], 1, axis=1)))
        wait_for_state(server, 3, "Withdrawn")
        config.set(m={"rollout": rollout | {"promote": 3}})
        server.wait_for_versions("m", 3)

        config.set(m={"rollout": rollout, "versions": {"specific": [2]}})
        server.wait_for_versions("m", 2)
    assert "failed" not in seen


def test_a_rule_says_how_an_output_is_compared(serve, config, repository, weights):
    shadow = SHADOW | {"outputs": [{"name": "y", "tolerance": 1e-7}]}
    server = serve(config=config.set(m={"rollout": {"shadow": shadow}}))
    repository.publish("m", 2, classifier(weights[1]))
    with callers(server):
        assert "outputs agreed on" in wait_for_state(server, 2, "Withdrawn")["message"]
