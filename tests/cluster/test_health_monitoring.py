"""A real Prometheus, set up from the chart's PodMonitors, watches a healthy job and a stalled one."""

import json
import re

import pytest

from rallypoint_operator.names import SHARD_METRICS_PORT
from support.chart import ALL_MONITORING, rendered
from support.cluster import (
    ROOT,
    SYSTEM_NAMESPACE,
    Namespace,
    djob,
    eventually,
    template,
    with_torch,
)
from support.prometheus import assert_clean, prometheus


def scrape_config(monitor, namespace):
    """The targets that a PodMonitor selects. Debian builds Prometheus without Kubernetes discovery."""
    spec, [endpoint] = monitor["spec"], monitor["spec"]["podMetricsEndpoints"]
    home = namespace if spec.get("namespaceSelector", {}).get("any") else monitor["metadata"]["namespace"]
    selector = ",".join(f"{label}={value}" for label, value in spec["selector"]["matchLabels"].items())
    targets = []
    for pod in Namespace(home).call("GET", "Pod", labelSelector=selector)["items"]:
        containers, metadata = (
            pod["spec"]["containers"] + pod["spec"].get("initContainers", []),
            pod["metadata"],
        )
        ports = {port["name"]: port["containerPort"] for one in containers for port in one.get("ports", ())}
        copied = {
            re.sub(r"\W", "_", name): metadata["labels"][name] for name in spec.get("podTargetLabels", ())
        }
        labels = {"namespace": home, "pod": metadata["name"], **copied}
        targets.append({"targets": [f"{pod['status']['podIP']}:{ports[endpoint['port']]}"], "labels": labels})
    honor = endpoint.get("honorLabels", False)
    return {"job_name": monitor["metadata"]["name"], "honor_labels": honor, "static_configs": targets}


class Between:
    def __init__(self, low, high=float("inf")):
        self.low, self.high = low, high

    def __eq__(self, value):
        return self.low <= value <= self.high

    def __repr__(self):
        return f"Between({self.low}, {self.high})"


SOME, AGE = Between(1e-9), Between(0, 600)
CAUSES = ["WorkerFailed", "PodLost", "RendezvousFailed", "StoreLost", "Stalled", "Disruption"]
PROGRESS_PANELS = ["Stalled", "Slow ranks", "Time since progress", "Collectives", "Time lost to a slow rank"]
NO_ERRORS = dict.fromkeys(["store", "network", "backend", "protocol"], 0)

# The healthy job trains on through the store, so that there are rates to show.
HEALTHY = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
store = dist.distributed_c10d._get_default_store()
for step in range(10**6):
    if RANK == 0:
        time.sleep(0.3)
        store.set(f"step{step}", "done")
    store.get(f"step{step}")
    dist.all_reduce(torch.ones(1))
"""
STALLED = """
if RANK: pause()
os.environ["GLOO_SOCKET_IFNAME"] = "nowhere0"
import torch.distributed as dist
dist.init_process_group("gloo")
"""


def expected_fleet(namespace):
    healthy, stalled = f"{namespace}/healthy", f"{namespace}/stalled"
    return {
        "Jobs by phase": {"Running": 1, "Rendezvous": 1},
        "Ranks joined": {"": 3},
        "Ranks missing": {"": 2},
        "Stores not ready": {"": 0},
        "Jobs with missing ranks": {stalled: 2},
        "Longest in start-up": {stalled: AGE},
        "Slowest completed start-ups": {healthy: AGE},
        "Missing ranks by cause": {"NotInInit": 2},
        "Pods with findings": {"UnknownInterface": 1},
        "Restarts in the last hour": dict.fromkeys(CAUSES, 0),
        "Stalled jobs": {},
        "Time lost to slow ranks": {},
        "Shard connections": {healthy: 2, stalled: 3},
        "Shard memory": {healthy: SOME, stalled: SOME},
        "Listen overflows": {healthy: 0, stalled: 0},
    }


def expected_of_any_job(name, pods):
    shard = f"{name}-store-0"
    return {
        "Restarts": {"": 0},
        "Time lost to restarts": {"": 0},
        "Long waits": {"": 0},
        "Shards up": {"": 1},
        "Shards that lost data": {"": 0},
        "Listen backlog": {"": Between(4096, 65535)},
        "Listen overflows": {"": 0},
        "Shard connections": {shard: pods},
        "Shard CPU": {shard: Between(1e-9, 1)},
        "Errors": NO_ERRORS,
        "Links to shards": {"up": pods, "down": 0},
        "Reconnects": {"links": 0},
    }


def expected_healthy():
    return expected_of_any_job("healthy", 2) | {
        "Phase": {"Running": AGE},
        "Share of time spent training": {"job": Between(1e-9, 1)},
        "Time by activity": {"Starting": AGE, "Training": Between(1), "Restarting": 0},
        "Joined": {"": 1},
        "Ranks": {"expected": 2, "joined": 2, "missing": 0},
        "Missing ranks by cause": {},
        "Time to each stage": dict.fromkeys(
            ["StoreReady", "Scheduled", "Started", "Joined", "Complete"], AGE
        ),
        "Stalled": {"": 0},
        "Slow ranks": {"": 0},
        "Time since progress": {"job": Between(0, 10)},
        "Collectives": {"for each rank": Between(0.1, 10)},
        "Time lost to a slow rank": {"job": 0},
        "Shard keys": {"healthy-store-0": Between(3)},
        "Clients": {"connected": 2, "waiting": 1},
        "Wait time": {"median": Between(0, 1), "p99": Between(0.1, 30)},
    }


def expected_stalled():
    return expected_of_any_job("stalled", 3) | {
        "Phase": {"Rendezvous": AGE},
        "Share of time spent training": {"job": 0},
        "Time by activity": {"Starting": Between(1), "Training": 0, "Restarting": 0},
        "Joined": {"": pytest.approx(1 / 3)},
        "Ranks": {"expected": 3, "joined": 1, "missing": 2},
        "Missing ranks by cause": {"NotInInit": 2},
        "Time to each stage": dict.fromkeys(["StoreReady", "Scheduled", "Started"], AGE),
        **{title: {} for title in PROGRESS_PANELS},
        "Shard keys": {"stalled-store-0": 0},
        "Clients": {"connected": 0, "waiting": 0},
        "Requests": {},
        "Wait time": {},
    }


def await_panels(draw, expected):
    def differing():
        drawn = draw()
        return {
            title: drawn.get(title)
            for title in {*drawn, *expected}
            if drawn.get(title) != expected.get(title)
        }

    eventually(lambda: not differing(), lambda: f"these panels to be as expected: {differing()}", 60)


class Including(dict):
    def __eq__(self, shown):
        return all(shown.get(legend, -1) == value for legend, value in self.items())

    def __ne__(self, shown):
        return not self == shown


@pytest.mark.starts(
    djob("healthy", nodes=2, template=with_torch(template(HEALTHY))),
    djob("stalled", nodes=3, template=with_torch(template(STALLED))),
)
def test_every_panel_shows_what_is_so(job, namespace, own_cluster, tmp_path):
    monitors = [one for one in rendered(ALL_MONITORING) if one["kind"] == "PodMonitor"]
    namespace.job("healthy").wait(lambda status: status["ranks"].get("joined") == 2)
    job.wait(
        lambda status: status["ranks"].get("joined") == 1 and status["missing"][0]["cause"] == "NotInInit"
    )
    with prometheus(tmp_path, [scrape_config(monitor, namespace.name) for monitor in monitors]) as server:
        await_panels(lambda: server.draw("fleet", namespace=namespace.name), expected_fleet(namespace.name))
        requests = {"Requests": Including(set=SOME, get=SOME, wait=SOME)}
        for name, expected in (("healthy", expected_healthy() | requests), ("stalled", expected_stalled())):
            await_panels(lambda name=name: server.draw("job", namespace=namespace.name, job=name), expected)

        def alerts():
            found = server.query(f'ALERTS{{namespace="{namespace.name}"}}')
            return [(labels["alertname"], labels["rallypoint_dev_job"]) for labels, _ in found]

        eventually(lambda: alerts() == [("RallypointRendezvousStalled", "stalled")], alerts)

        [(operator, _)] = server.query("rallypoint_operator_active == 1")
        metrics = Namespace(SYSTEM_NAMESPACE).http(operator["pod"], 8080, "/metrics")
        assert_clean(metrics, "job_ranks", "job_phase_seconds", "job_restarts_total")
        reference = (ROOT / "docs/metrics.md").read_text()
        assert [
            name for name in re.findall(r"# TYPE rallypoint_(\w+)", metrics) if f"`{name}" not in reference
        ] == []

        [policy] = job.children("NetworkPolicy")
        opened = [rule["ports"] for rule in policy["spec"]["ingress"] if "prometheus" in json.dumps(rule)]
        assert opened == [[{"port": SHARD_METRICS_PORT, "protocol": "TCP"}]]

        namespace.delete("DistributedJob", "stalled")
        series = f'{{__name__=~"rallypoint_.*", namespace="{namespace.name}", rallypoint_dev_job="stalled"}}'
        eventually(lambda: not server.query(series), "the job's series to go")
        assert server.query(series.replace("stalled", "healthy"))
