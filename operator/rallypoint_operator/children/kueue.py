"""Keeps shards out of Kueue's queues, where they would wait behind jobs that wait for their workers' quota.

Kueue takes every StatefulSet and pod in a namespace that has a LocalQueue named `default`, or everywhere with
manageJobsWithoutQueueName, and has no label to opt out. It does leave alone a StatefulSet whose template
names another controller as its pods' parent. Such pods are still gated, and the parent lifts the gate.
"""

from collections.abc import Sequence

from rallypoint_operator.names import GROUP, Json

_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
OWN_PARENT = {_PARENT: GROUP}
_GATES = ("kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology")


def gates(pod: Json) -> tuple[str, ...]:
    return tuple(gate["name"] for gate in pod["spec"].get("schedulingGates", ()))


def would_queue(admitted_trial_pod: Json) -> bool:
    return _GATES[0] in gates(admitted_trial_pod)


def would_queue_set(admitted_trial_set: Json) -> bool:
    return _PARENT in admitted_trial_set["spec"]["template"]["metadata"].get("annotations", {})


def awaits_us(pod: Json) -> bool:
    return would_queue(pod) and OWN_PARENT.items() <= pod["metadata"].get("annotations", {}).items()


def lifting_patch(present: Sequence[str]) -> Json:
    """A merge patch that keeps the gates of others."""
    return {"spec": {"schedulingGates": [{"name": name} for name in present if name not in _GATES]}}
