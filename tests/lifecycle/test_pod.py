"""`baton serve --plan`, with the test writing the plans that an operator would."""

import json
import os

import numpy as np
import pytest

from harness import Load, eventually, models

SERVING = {"name": "Serving"}
FIRST_LOAD = {"name": "FirstLoad", "replica": "pod-0", "since": 0, "failed": False}


class Pod:
    def __init__(self, serve, repository, folder):
        self._serve, self._folder, self._number = serve, folder, 0
        self._source = {"uri": str(repository.root / "m"), "settle": "0s"}
        self.write()

    def start(self, **flags):
        self.server = self._serve(
            plan=self._folder / "plan.json",
            cache_dir=self._folder / "cache",
            env={"BATON_REPLICA": "pod-0"},
            ready=False,
            **flags,
        )
        return self.server

    def write(self, *entries, default=None):
        self._number += 1
        routes = {"default": [{"version": default, "percent": 100}] if default else []}
        plan = {"format": 1, "number": self._number, "model": "m", "source": self._source}
        (self._folder / "new").write_text(json.dumps(plan | {"entries": entries, "routes": routes}))
        os.replace(self._folder / "new", self._folder / "plan.json")
        return self._number

    def entry(self, version, stage, **fields):
        def listed():
            versions = self.server.get_admin("/listing").json()["Ok"]["versions"]
            return next((v for v in versions if v["version"] == version), None)

        fingerprint = eventually(listed, f"version {version} to be listed")["fingerprint"]
        identity = {"id": f"{version}-id", "version": version, "fingerprint": fingerprint}
        return identity | {"runtime": {}, "stage": stage, **fields}

    def wait_for(self, version, state):
        def reached():
            entries = self.server.report()["entries"]
            return next(
                (e for e in entries if (e["version"], e["state"]) == (version, state)), None
            )

        return eventually(reached, f"version {version} to be {state}")

    def serve_first_version(self):
        self.write(self.entry(1, FIRST_LOAD))
        serving = self.entry(1, SERVING, digest=self.wait_for(1, "Loaded")["digest"])
        assert not self.server.is_ready()
        self.write(serving, default=1)
        eventually(self.server.is_ready, "the pod to be ready")
        return serving


@pytest.fixture
def pod(serve, repository, tmp_path):
    repository.publish("m", 1, models.times(1))
    return Pod(serve, repository, tmp_path)


def test_a_pod_never_substitutes_other_bytes_and_keeps_its_old_routes(pod, repository):
    server = pod.start(allow_model_control=True)
    pod.serve_first_version()
    applied = server.report()["applied"]
    with Load(server, "m") as load:
        repository.publish("m", 2, models.times(99))
        number = pod.write(pod.entry(2, SERVING, digest="0" * 64), default=2)
        assert pod.wait_for(2, "Failed")["failure"]["reason"] == "SourceChanged"
        report = server.report()
        assert (report["plan"], report["applied"], report["ready"]) == (number, applied, True)
        assert "InferenceModel" in server.post("/v2/repository/models/m/unload").json()["error"]
        load.wait_for_answers()


def test_a_plan_that_cannot_be_read_changes_nothing(pod, tmp_path):
    server = pod.start()
    pod.serve_first_version()
    with Load(server, "m") as load:
        (tmp_path / "plan.json").write_text('{"format": 2}')
        eventually(lambda: "use a newer image" in server.log(), "the plan to be refused")
        load.wait_for_answers()


def test_listings_are_rate_limited(pod):
    server = pod.start()
    for _ in range(100):
        assert "Ok" in server.get_admin("/listing").json()
    assert server.metric("baton_storage_operations_total", operation="list") < 50


def test_after_a_crash_the_pod_serves_the_incumbent_and_reports_the_candidate(
    pod, repository, memory_cgroup
):
    outgrows_its_file = models.parse(
        """g (float[n, 4] x) => (float[n, 4] y) {
            table = ConstantOfShape<value = float[1] {2}>(size)
            index = Cast<to = 7>(x)
            y = Gather(table, index)
        }""",
        size=np.array([2**27]),
    )
    prefix = memory_cgroup(200 * 2**20)
    server = pod.start(prefix=prefix)
    serving = pod.serve_first_version()
    repository.publish("m", 2, outgrows_its_file)
    pod.write(serving, pod.entry(2, FIRST_LOAD), default=1)
    for count in (1, 2):
        assert server.process.wait(timeout=60) == -9
        server = pod.start(prefix=prefix)
        assert pod.wait_for(2, "Failed")["failure"]["reason"] == "LoadCrashed"
        eventually(server.is_ready, "the incumbent to serve")
        assert [(c["id"], c["count"]) for c in server.report()["crashes"]] == [("2-id", count)]
