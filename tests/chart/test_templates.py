"""What the chart renders. e2e/test_chart.py installs it."""

import json
import subprocess

import pytest
import yaml

from harness import ROOT, program


def helm_template(values):
    command = [program("helm"), "template", "baton", ROOT / "charts/baton", "-n=ops", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(kind, **values):
    done = helm_template(values)
    assert done.returncode == 0, done.stderr
    return [found for found in yaml.safe_load_all(done.stdout) if found and found["kind"] == kind]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"operator": {"replica": 2}}, "replica"),
        ({"operator": {"maxConcurrentUpgrades": 0}}, "maxConcurrentUpgrades"),
        ({"server": {"image": {"tag": 1.10}}}, "tag"),
        ({"namespaces": ["Team A"]}, "namespaces"),
        ({"namespaces": "a,b"}, "namespaces"),
        ({"networkPolicy": {"enabled": True}}, "networkPolicy.namespaces"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    done = helm_template(values)
    assert done.returncode != 0
    assert named in done.stderr


def test_the_definition_is_the_generated_one_and_outlives_the_release():
    (rendered,) = render("CustomResourceDefinition")
    (generated,) = (yaml.safe_load(path.read_text()) for path in (ROOT / "crds").glob("*.yaml"))
    assert rendered["spec"] == generated["spec"]
    assert rendered["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert render("CustomResourceDefinition", crds={"install": False}) == []


def test_listed_namespaces_get_roles_and_the_cluster_gets_none():
    namespaces = ["a", "2024"]
    assert render("ClusterRole", namespaces=namespaces) == []
    bindings = render("RoleBinding", namespaces=namespaces)
    assert sorted(b["metadata"]["namespace"] for b in bindings) == ["2024", "a", "ops"]


def test_pod_labels_cannot_break_the_selector():
    labels = {"team": "ml", "app.kubernetes.io/name": "other"}
    (deployment,) = render("Deployment", operator={"podLabels": labels})
    given = deployment["spec"]["template"]["metadata"]["labels"]
    assert given["team"] == "ml"
    assert deployment["spec"]["selector"]["matchLabels"].items() <= given.items()


def admitted(**policy):
    """For the operator's policy and then the models': the peers admitted to each port."""
    policies = render(
        "NetworkPolicy", networkPolicy={"enabled": True, "namespaces": ["a"], **policy}
    )
    assert [p["metadata"]["namespace"] for p in policies] == ["ops", "a"]
    rules = [p["spec"].get("ingress", []) for p in policies]
    return [{port["port"]: r["from"] for r in ingress for port in r["ports"]} for ingress in rules]


def test_network_policy_keeps_clients_from_the_admin_port():
    prometheus = {"podSelector": {"matchLabels": {"app": "prometheus"}}}
    operator, servers = admitted(monitors=[prometheus])
    assert operator == {"admin": [prometheus]}
    assert servers["http"] == servers["grpc"] == [{"podSelector": {}}]
    from_operator, from_prometheus = servers["admin"]
    assert from_prometheus == prometheus
    (deployment,) = render("Deployment")
    assert from_operator == {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ops"}},
        "podSelector": deployment["spec"]["selector"],
    }


def test_an_empty_list_of_peers_admits_nobody():
    operator, servers = admitted(clients=[])
    assert operator == {}
    assert list(servers) == ["admin"]


def test_monitoring_objects_carry_the_files_and_the_selectors():
    on = {"enabled": True}
    monitoring = {"labels": {"release": "prom"}, "podMonitor": on, "alerts": on, "dashboard": on}
    files = ROOT / "charts/baton/files"

    (rule,) = render("PrometheusRule", monitoring=monitoring)
    assert rule["spec"] == yaml.safe_load((files / "alerts.yaml").read_text())
    assert rule["metadata"]["labels"]["release"] == "prom"
    (dashboard,) = render("ConfigMap", monitoring=monitoring)
    assert dashboard["data"] == {"dashboard.json": (files / "dashboard.json").read_text()}

    operator, servers = (m["spec"] for m in render("PodMonitor", monitoring=monitoring))
    assert operator["selector"] == render("Deployment")[0]["spec"]["selector"]
    assert servers["namespaceSelector"] == {"any": True}
    assert render("PodMonitor") == render("PrometheusRule") == render("ConfigMap") == []
