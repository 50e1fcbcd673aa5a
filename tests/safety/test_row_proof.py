"""Requests share a run only where the graph proves that no row can affect another."""

import json

import numpy as np
import pytest

from harness import baton, models
from safety.random_graphs import random_model, run
from safety.row_mixers import MIXERS, WEIGHTS, graph


def why_not_merged(repository, published):
    """By name: None for a model that is merged."""
    for name, model in published.items():
        repository.publish(name, 1, model)
    checked = json.loads(baton("check", repository, "--json", "--threads=1").stdout)["models"]
    return {it["name"]: it["batching"]["whyNot"] for it in checked if it["servable"]}


def mixes_rows(model):
    """Runs rows together, in two parts, alone, and beside NaN."""
    x = np.random.default_rng(0).normal(0, 3, (12, 4, 6)).astype(np.float32)
    spoilt = np.where(np.arange(12)[:, None, None] % 2, np.float32("nan"), x)
    whole, beside_nan, front, back, *alone = run(model, [x, spoilt, x[:5], x[5:], *x[:, None]])
    pairs = [(np.concatenate(it), whole) for it in (alone, [front, back])]
    return not all(
        found.shape == wanted.shape and np.allclose(found, wanted, 1e-3, 1e-3, equal_nan=True)
        for found, wanted in [*pairs, (beside_nan[::2], whole[::2])]
    )


@pytest.mark.parametrize(
    "seeds",
    [
        range(400),
        pytest.param(range(400, 6000), marks=[pytest.mark.full, pytest.mark.timeout(1800)]),
    ],
    ids=["quick", "long"],
)
def test_whatever_the_proof_accepts_gives_each_row_its_lone_answer(repository, seeds):
    graphs = {str(seed): model for seed in seeds if (model := random_model(seed))}
    reasons = why_not_merged(repository, graphs)
    proved = {name for name, reason in reasons.items() if reason is None or "probe" in reason}
    mixing = set()
    for name in reasons:
        try:
            mixing |= {name} if mixes_rows(graphs[name]) else set()
        except Exception:
            # As for an index out of range. The requests of a merged run that fails are run apart.
            proved.discard(name)
    print(f"{len(reasons)} graphs: {len(mixing)} mix rows, and {len(proved)} are proved not to")
    assert proved & mixing == set()
    assert min(len(proved), len(mixing)) > len(reasons) / 8


def test_check_names_the_operator_that_stops_a_model(repository):
    noise = "noise = RandomUniform<shape = [4]>() y = Add(x, noise)"
    mixers = MIXERS | {"shared-noise": ("RandomUniform", noise)}
    reasons = why_not_merged(repository, {name: graph(it[1]) for name, it in mixers.items()})
    for name, (operator, _) in mixers.items():
        assert f"its {operator} operator" in reasons[name]


def test_a_rows_own_index_selects_its_own_row(repository):
    numbered = "shape = Shape(x) n = Gather(shape, zero) places = Range(zero, n, one) "
    bodies = {
        "gather": "y = Gather(x, places)",
        "gather-nd": """column = Unsqueeze(places, second) own = Concat<axis = 1>(column)
            y = GatherND(x, own)""",
        "flattened": """flat = Reshape(x, last) column = Unsqueeze(places, second)
            starts = Mul(column, four) within = Range(zero, four, one) all = Add(starts, within)
            y = Gather(flat, all)""",
    }
    published = {name: graph(numbered + body) for name, body in bodies.items()}
    assert why_not_merged(repository, published) == dict.fromkeys(bodies)


def test_the_batch_may_leave_the_first_axis_and_come_back(repository):
    model = models.parse(
        """g (float[n, t, 4] x) => (float[n, t, 4] y) {
            by_time = Transpose<perm = [1, 0, 2]>(x)
            states = LSTM<hidden_size = 4>(by_time, gates, gates)
            flat = Flatten<axis = 3>(states)
            scores = Softmax(flat)
            shape = Shape(by_time)
            again = Reshape(scores, shape)
            y = Transpose<perm = [1, 0, 2]>(again)
        }""",
        **WEIGHTS,
    )
    assert why_not_merged(repository, {"m": model}) == {"m": None}


def test_batches_may_be_joined_along_their_own_axis_and_parted_again(repository):
    body = """less = Neg(x) both = Concat<axis = 0>(x, less)
        pair = Constant<value = int64[3] {2, -1, 4}>() parted = Reshape(both, pair)
        y = ReduceMax<keepdims = 0>(parted, first)"""
    assert why_not_merged(repository, {"m": graph(body)}) == {"m": None}


def test_open_image_dimensions_are_made_up_to_fit(repository):
    graph = """g (float[n, c, h, w] x) => (float[n, 2, 1, 1] y) {
        maps = Conv(x, k) y = GlobalMaxPool(maps)
    }"""
    repository.publish("m", 1, models.parse(graph, k=np.ones((2, 3, 3, 3), np.float32)))
    [checked] = json.loads(baton("check", repository, "--json").stdout)["models"]
    assert checked["batching"]["enabled"]
    assert checked["speed"]
