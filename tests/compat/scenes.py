"""What the operator would see of the job in story.py: its Kubernetes objects, beside each state's roster.

The recordings in released/ were made from it, so a change here must leave what it returns as it is.
"""

from datetime import UTC, datetime

from rallypoint_operator.diagnosis import Observation, diagnose, pod_record
from rallypoint_operator.worker_env import Role

_CRASH = "ValueError: the loss is nan"
_TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "pytorch"}]}}

# Each state, and the one from which the operator's last pass dates. Under "lost", a shard has lost its data.
PASSES = {
    "linked": None,
    "launching": "linked",
    "launched": "launching",
    "pending": "launched",
    "findings": "pending",
    "timeout": "findings",
    "errors": "findings",
    "sealed": "findings",
    "waits": "sealed",
    "deaths": "sealed",
    "lost": "sealed",
}


class Scene:
    """`roster` and `statuses` are what the shards serve. Times count from the first sidecar's start."""

    def __init__(self, state, roster, statuses):
        self.roster, self._state = roster, state
        self.statuses = {f"llama-store-{index}": status for index, status in enumerate(statuses)}
        self._began = int(roster["sidecars"]["first_at"]) - 5
        self.now = self._began + 40 + list(PASSES).index(state)

    @classmethod
    def of(cls, state, rosters, statuses):
        """From the recordings."""
        if state == "lost":
            return cls(state, rosters["sealed"], [statuses["serving"], statuses["lost"]])
        return cls(state, rosters[state], [statuses["serving"]] * 2)

    def diagnosis(self, previous):
        """As JSON, through the public names only."""
        workers = [pod_record(pod) for pod in self.pods()]
        seen = Observation([Role("worker", 2, 2)], workers, self.roster, began=self._began)
        found = diagnose(seen, previous, self.now)
        fields = ("status", "complete", "running", "verdict", "failure")
        return {name: getattr(found, name) for name in fields} | {
            "hook": [found.hook.holds, found.hook.reason, found.hook.message],
            "events": [_as_posted(event) for event in found.events],
        }

    def distributed_job(self):
        spec = {"nodes": 2, "procsPerNode": 2, "store": {"shards": 2}, "template": _TEMPLATE}
        metadata = {"name": "llama", "namespace": "team", "uid": "gang", "generation": 1}
        return {
            "apiVersion": "rallypoint.dev/v1alpha1",
            "kind": "DistributedJob",
            "metadata": metadata,
            "spec": spec,
        }

    def indexed_job(self):
        spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": _TEMPLATE}
        return self._object("Job", "llama-0", "worker", spec=spec | {"backoffLimit": 9})

    def pods(self, injected=False):
        command = ["torchrun", "--nproc-per-node=2", "train.py"]
        for index in range(2):
            pod = self._pod(f"llama-0-{index}", "worker", "llama-0", self._state == "deaths" and index == 1)
            pod["spec"]["containers"][0]["command"] = command
            marks = pod["metadata"]["annotations"] = {"batch.kubernetes.io/job-completion-index": str(index)}
            if injected:
                marks |= {"rallypoint.dev/node": f"worker-{index}", "rallypoint.dev/shards": "2"}
            yield pod

    def store(self):
        spec = {"replicas": 2, "template": _TEMPLATE}
        yield self._object("StatefulSet", "llama-store", "shard", spec=spec)
        yield from (self._pod(name, "shard", "llama-store") for name in self.statuses)

    def _time(self, seconds):
        return datetime.fromtimestamp(self._began + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def _object(self, kind, name, component, **rest):
        labels = {"job": "llama", "gang": "gang", "component": component, "role": "worker", "attempt": "0"}
        metadata = {"name": name, "namespace": "team", "uid": name, "resourceVersion": "1"}
        metadata["labels"] = {f"rallypoint.dev/{key}": value for key, value in labels.items()}
        return {"kind": kind, "metadata": metadata | {"creationTimestamp": self._time(0)}, **rest}

    def _pod(self, name, component, owner, crashed=False):
        state = {"running": {"startedAt": self._time(2)}}
        if crashed:
            times = {"startedAt": self._time(2), "finishedAt": self._time(30)}
            state = {"terminated": {"exitCode": 1, "reason": "Error", "message": _CRASH, **times}}
        conditions = [
            {"type": kind, "status": str(holds), "lastTransitionTime": self._time(1)}
            for kind, holds in (("PodScheduled", True), ("Ready", not crashed))
        ]
        status = {"phase": "Failed" if crashed else "Running", "podIP": "127.0.0.1", "conditions": conditions}
        status["containerStatuses"] = [{"name": "main", "state": state}]
        spec = {"nodeName": "node", "containers": [{"name": "main", "image": "pytorch"}]}
        pod = self._object("Pod", name, component, spec=spec, status=status)
        pod["metadata"]["ownerReferences"] = [{"uid": owner, "controller": True}]
        return pod


def outcome(plan, stored):
    """What a pass would write and do, as JSON."""
    return {
        "stored": stored,
        "store": plan.store,
        "launch": plan.launch,
        "delete": [child.name for child in plan.delete],
        "events": [_as_posted(event) for event in plan.events],
    }


def _as_posted(event):
    return {"type": event.type, "reason": event.reason, "message": event.message}
