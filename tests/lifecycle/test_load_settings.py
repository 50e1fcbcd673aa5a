"""How many loads run at once."""

import json

from harness import eventually, models


def test_a_slow_load_holds_no_other_back_when_two_may_run(serve, repository):
    repository.publish("m", 1, models.times(1))
    server = serve(repository, load_concurrency=2, unload_concurrency=2)
    x = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
    steps = {"name": "steps", "datatype": "INT64", "shape": [1], "data": [10**12]}
    endless = {"warmup/endless.json": json.dumps({"inputs": [x, steps]})}
    repository.publish("stuck", 1, models.slow(), files=endless)

    def is_stuck():
        return server.metric("baton_version_state", model="stuck", state="Loading") == 1

    eventually(is_stuck, "the endless warm-up to start")
    repository.publish("m", 2, models.times(2))
    server.wait_for_versions("m", 2)
    eventually(lambda: server.metric("baton_unloads_total") == 1, "version 1 to be freed")
    assert is_stuck()
