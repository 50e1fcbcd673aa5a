"""The alerts and the dashboard, against promtool and a real Prometheus that scrapes a server."""

import json
import math
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import requests
import yaml

from harness import ROOT, Load, eventually, models, program

FILES = ROOT / "charts/baton/files"


def test_alerts_fire_when_they_should():
    here = Path(__file__).parent
    promtool = subprocess.check_output([here / "install-promtool"], text=True).strip()
    command = [promtool, "test", "rules", here / "alerts_test.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def prometheus(target, folder):
    """Yields a function that gives the finite values of a query."""
    scraped = {"targets": [target], "labels": {"namespace": "default", "pod": "m-0"}}
    job = {"job_name": "baton", "scrape_interval": "1s", "static_configs": [scraped]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    process = subprocess.Popen(
        [program("prometheus"), "--web.listen-address=127.0.0.1:0"], cwd=folder
    )

    def values(query):
        response = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": query})
        assert response.status_code in (200, 503), f"{query}: {response.text}"
        found = response.json()["data"]["result"] if response.ok else []
        return [value for series in found if math.isfinite(value := float(series["value"][1]))]

    try:
        sockets = psutil.Process(process.pid).connections
        port = eventually(
            lambda: [c.laddr.port for c in sockets() if c.status == "LISTEN"],
            "Prometheus to listen",
        )[0]
        yield values
    finally:
        process.kill()
        process.wait()


def dashboard_queries():
    dashboard = json.loads((FILES / "dashboard.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$__rate_interval", "1m")
            yield re.sub(r"\$(namespace|model)", ".*", query)


def server_series_in_alerts():
    (group,) = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    return set(re.findall(r"baton_(?!operator)\w+(?:\{.*?\})?", expressions))


def test_every_query_finds_data_from_a_real_server(serve, repository, tmp_path):
    repository.publish("m", 1, models.times(1))
    server = serve(repository, memory_limit="4GiB")

    def finds_data(query):
        for model in ("m", "absent"):
            assert not server.post(f"/v2/models/{model}/infer", json={"inputs": []}).ok
        return values(query)

    with prometheus(server.admin, tmp_path) as values, Load(server, "m") as load:
        for query in [*dashboard_queries(), *server_series_in_alerts()]:
            eventually(lambda query=query: finds_data(query), f"data for {query}", timeout=60)

        answered = load.answers.total()
        eventually(lambda: values('baton_requests_total{outcome="ok"}')[0] >= answered)
