"""`baton status`."""

import json

from harness import baton, eventually, models
from harness.config import Config, wait_for_state


def status(server, *args):
    return baton("status", *args, "--url", server.admin)


def cells(result, count):
    return [line.split()[:count] for line in result.stdout.split("\n\n")[0].splitlines()]


def test_versions_traffic_and_labels(serve, repository):
    for version in (1, 2):
        repository.publish("m", version, models.times(version))
    split = [{"version": 1, "percent": 90}, {"version": 2, "percent": 10}]
    config = Config(repository).set(m={"traffic": split, "versions": {"labels": {"stable": 1}}})
    server = serve(config=config)
    server.wait_for_versions("m", 1, 2)
    result = status(server)
    assert (result.returncode, result.stderr) == (0, "")
    assert cells(result, 5) == [
        ["MODEL", "VERSION", "STATE", "TRAFFIC", "LABELS"],
        ["m", "2", "Serving", "10%", "-"],
        ["m", "1", "Serving", "90%", "stable"],
    ]


def test_a_failure_is_explained_and_sets_the_exit_status(serve, repository):
    repository.publish("fine", 1, models.times(1))
    repository.publish("m", 1, models.times(1))
    server = serve(repository)
    repository.publish("m", 2, b"\x08\x07 no model")
    wait_for_state(server, 2, "Failed")

    result = status(server)
    assert result.returncode == 1
    assert cells(result, 4)[2:] == [["m", "2", "Failed", "0%"], ["m", "1", "Serving", "100%"]]
    assert "not an ONNX model" in result.stdout
    [model] = json.loads(status(server, "m", "--json").stdout)["models"]
    assert [problem["reason"] for problem in model["problems"]] == ["InvalidModel"]
    assert status(server, "fine").returncode == 0
    assert "no model" in status(server, "absent").stderr


def test_an_empty_source(serve, repository):
    result = status(serve(repository))
    assert result.returncode == 1
    assert "<model>/<number>/model.onnx" in result.stdout


def test_a_pod(serve, repository, tmp_path):
    repository.publish("m", 1, models.times(1))
    repository.publish("m", 2, models.times(2))
    repository.publish("m", 3, b"\x08\x07 no model")
    plan = {"format": 1, "number": 1, "model": "m", "source": {"uri": str(repository.root / "m")}}
    path = repository.write("plan.json", json.dumps(plan))
    pod = serve(plan=path, ready=False, settle=None)
    assert "not ready" in status(pod).stderr

    entries = [
        {
            "id": str(listed["version"]),
            "version": listed["version"],
            "fingerprint": listed["fingerprint"],
            "runtime": {},
            "stage": {"name": "Loading" if listed["version"] == 3 else "Serving"},
        }
        for listed in pod.get_admin("/listing").json()["Ok"]["versions"]
    ]
    split = [{"version": 2, "percent": 25}, {"version": 1, "percent": 75}]
    plan |= {"number": 2, "entries": entries, "routes": {"default": split, "labels": {"old": 1}}}
    repository.write("plan.json", json.dumps(plan))
    expected = [
        ["m", "3", "Failed", "0%", "-"],
        ["m", "2", "Loaded", "25%", "-"],
        ["m", "1", "Loaded", "75%", "old"],
    ]
    eventually(lambda: cells(status(pod), 5)[1:] == expected, "the pod to apply the plan")
    assert "Version 3: model.onnx is truncated" in status(pod).stdout
