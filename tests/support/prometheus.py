"""Debian's Prometheus and promtool, and the chart's dashboards and rules."""

import json
import math
import subprocess
import urllib.parse
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from support.processes import free_port, http_get, wait_until

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/rallypoint"
RULES = CHART / "alerts/rules.yaml"


@cache
def _tools():
    return Path(subprocess.check_output([ROOT / "dev/prometheus.sh"], text=True).strip())


def promtool(*arguments, stdin=""):
    done = subprocess.run([_tools() / "promtool", *arguments], input=stdin, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_clean(metrics, *names):
    assert all(f"\nrallypoint_{name}" in metrics for name in names), metrics
    promtool("check", "metrics", stdin=metrics)


def dashboard(name):
    return json.loads((CHART / f"dashboards/rallypoint-{name}.json").read_text())


def panels(name):
    return {panel["title"]: panel["targets"] for panel in dashboard(name)["panels"] if "targets" in panel}


class Prometheus:
    def __init__(self, port):
        self.port = port

    def api(self, path, **parameters):
        status, body = http_get(self.port, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def query(self, expression):
        """(labels, value) for each series."""
        return [
            (one["metric"], float(one["value"][1])) for one in self.api("query", query=expression)["result"]
        ]

    def draw(self, name, **variables):
        """What each panel of a dashboard would show now: {title: {legend: value}}."""
        drawn = {}
        for title, targets in panels(name).items():
            drawn[title] = {}
            for target in targets:
                expression = target["expr"]
                for variable, value in {"__rate_interval": "5m", **variables}.items():
                    expression = expression.replace(f"${variable}", value)
                for labels, value in self.query(expression):
                    legend = target["legendFormat"].replace("{{", "{").replace("}}", "}").format_map(labels)
                    if not math.isnan(value):  # Grafana leaves a gap
                        drawn[title][legend] = value
        return drawn


@contextmanager
def prometheus(folder, scrape_configs):
    settings = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [str(RULES)]}
    (folder / "prometheus.yaml").write_text(json.dumps(settings | {"scrape_configs": scrape_configs}))
    port = free_port()
    flags = [f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/data"]
    with subprocess.Popen(
        [_tools() / "prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"]
    ) as server:
        try:
            wait_until(lambda: server.poll() or http_get(port, "/-/ready")[0] == 200, "Prometheus")
            assert server.poll() is None
            yield Prometheus(port)
        finally:
            server.kill()
