import re
import subprocess
import sys
from pathlib import Path

import yaml

from support.processes import http_get
from support.prometheus import ROOT, RULES, assert_clean, panels, promtool

CASES = Path(__file__).with_name("alerts.yaml")


def test_the_alerts_fire_when_they_should_and_only_then():
    promtool("test", "rules", CASES)


def test_every_alert_has_a_case_and_a_runbook_entry():
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    firing = {case["alertname"] for case in cases if case.get("exp_alerts")}
    for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]:
        page, _, anchor = rule["annotations"]["runbook"].partition("#")
        assert rule["alert"] in firing
        assert anchor == rule["alert"].lower()
        assert f"### {rule['alert']}\n" in (ROOT / page).read_text()


def test_the_dashboards_are_those_that_the_generator_writes():
    subprocess.run([sys.executable, ROOT / "dev/dashboards.py", "--check"], check=True)


def test_the_fleet_dashboard_needs_no_sidecar():
    queries = [target["expr"] for targets in panels("fleet").values() for target in targets]
    assert queries
    assert not [query for query in queries if "sidecar" in query]


def test_shard_and_sidecar_metrics_are_clean_and_documented(services):
    [shard] = services.shards(1)
    sidecar = services.sidecar([shard]).ready()
    of_shard, of_sidecar = (http_get(one.metrics_port, "/metrics")[1] for one in (shard, sidecar))
    assert_clean(of_shard, "shard_open_connections", "shard_listen_backlog", "shard_listen_overflows_total")
    assert_clean(
        of_sidecar,
        "sidecar_open_connections",
        "sidecar_connections_total",
        "sidecar_requests_total",
        "sidecar_wait_seconds",
        "sidecar_errors_total",
    )
    reference = (ROOT / "docs/metrics.md").read_text()
    exported = re.findall(r"# TYPE rallypoint_(\w+)", of_shard + of_sidecar)
    assert [name for name in exported if f"`{name}" not in reference] == []
