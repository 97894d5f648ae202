"""Injected workloads in the cluster, and the manifests that the tests make them from."""

import json

import yaml

from support.cluster import KUBECONFIG, RANK_LIBRARY, ROOT, WORKER_IMAGE, Job, eventually, run, with_torch
from support.processes import RALLYPOINT

INJECT = {"rallypoint.dev/inject": "true"}
COUNTS = "join(); print('count', add('count')); pause()"
CHILD_KINDS = ("Pod", "StatefulSet", "Service", "Secret", "ConfigMap", "NetworkPolicy", "PodDisruptionBudget")
# What torchrun would make of its variables, with one process on each node.
_AS_TORCHRUN = """import os
for ours, theirs in ("RANK", "NODE_RANK"), ("WORLD_SIZE", "NNODES"), ("MASTER_PORT", "MASTER_PORT"):
    os.environ.setdefault(ours, os.environ.get("PET_" + theirs, ""))
os.environ["ATTEMPT"] = "0"
"""


class Injected(Job):
    """One gang of another controller's workload."""

    def __init__(self, namespace, name, container="main"):
        super().__init__(namespace, name)
        self.container = container

    def status(self):
        records = self.children("ConfigMap")
        return json.loads(records[0]["data"]["status.json"]) if len(records) == 1 else {}

    def counts(self, other_than=(), pods=2):
        """What COUNTS printed, once this many pods that are not among these UIDs have printed it."""

        def printed():
            fresh = [
                self.namespace.logs(pod["metadata"]["name"], self.container)
                for pod in self.children("Pod", component="worker")
                if pod["metadata"]["uid"] not in other_than
            ]
            lines = sorted(line for log in fresh for line in log.splitlines() if line.startswith("count"))
            return lines if len(lines) == pods and not self.worker_uids() & set(other_than) else None

        return eventually(printed, lambda: f"{pods} counts:\n{self.describe()}")

    def worker_uids(self):
        return {pod["metadata"]["uid"] for pod in self.children("Pod", component="worker")}

    def wait_until_nothing_is_left(self):
        def left():
            return [(kind, one["metadata"]["name"]) for kind in CHILD_KINDS for one in self.children(kind)]

        eventually(lambda: not left(), lambda: f"these to go: {left()}")

    def event(self, reason, on=None):
        def posted():
            return [one for one in self.namespace.job(on or self.name).events() if one["reason"] == reason]

        return eventually(posted, lambda: f"a {reason} Event:\n{self.describe()}")[0]

    def shown(self, target):
        """What `rallypoint status` prints."""
        return run(RALLYPOINT, "status", target, "--kubeconfig", KUBECONFIG, "-n", self.namespace.name).stdout


def example(name):
    return list(yaml.safe_load_all((ROOT / f"manifests/examples/injection/{name}.yaml").read_text()))


def running(template, program):
    """Makes a template run `program` after programs/rank.py or, for None, its own command with PyTorch."""
    template["spec"]["terminationGracePeriodSeconds"] = 2
    if program is None:
        return with_torch(template)
    command = ["python", "-c", f"{_AS_TORCHRUN}{RANK_LIBRARY}\n{program}"]
    template["spec"]["containers"][0] |= {"image": WORKER_IMAGE, "command": command}
    return template


def indexed_job(name, program=COUNTS, annotations=None, pods=2, **spec):
    variables = {"RANK": "$(INDEX)", "WORLD_SIZE": str(pods), "MASTER_PORT": "29500"}
    env = [
        from_field("INDEX", "metadata.annotations['batch.kubernetes.io/job-completion-index']"),
        *as_env(variables),
    ]
    template = {
        "metadata": {"labels": dict(INJECT), "annotations": annotations or {}},
        "spec": {"restartPolicy": "Never", "containers": [{"name": "main", "env": env}]},
    }
    shape = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": 0}
    spec = shape | {"template": running(template, program)} | spec
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def as_env(variables):
    return [{"name": name, "value": str(value)} for name, value in variables.items()]


def from_field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
