"""What the cluster's answers mean for a job, and the cure for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rallypoint_operator import names
from rallypoint_operator.diagnosis.text import epoch
from rallypoint_operator.names import Json

# Far more than a Lease lasts, since this machine's clock may be off.
_STALE_LEASE_SECONDS = 120


@dataclass(frozen=True)
class Checkup:
    check: str
    result: Literal["ok", "warning", "problem", "unknown"]
    message: str
    cure: str = ""


def flag_of(deployment: Json, flag: str) -> str | None:
    args = deployment["spec"]["template"]["spec"]["containers"][0].get("args", ())
    return next((arg.partition("=")[2] for arg in args if arg.startswith(f"{flag}=")), None)


def serving(deployments: Sequence[Json], namespace: str) -> Json | None:
    return next((one for one in deployments if flag_of(one, "--namespace") in (None, namespace)), None)


def of_operator(deployment: Json | None, lease: Json | None, namespace: str, now: float) -> Checkup:
    if deployment is None:
        cure = "install the chart, with watchNamespace empty or set to this namespace"
        return Checkup("operator", "problem", f"no operator serves namespace {namespace}", cure)
    home, name = deployment["metadata"]["namespace"], deployment["metadata"]["name"]
    ready, wanted = deployment.get("status", {}).get("readyReplicas", 0), deployment["spec"]["replicas"]
    message = f"{ready} of {wanted} replicas of {home}/{name} are ready"
    cure = (
        f"see `kubectl -n {home} describe deployment {name}` and `kubectl -n {home} logs deployment/{name}`"
    )
    if not ready:
        return Checkup("operator", "problem", message, cure)
    renewed = (lease or {}).get("spec", {}).get("renewTime")
    if renewed and now - epoch(renewed) > _STALE_LEASE_SECONDS:
        return Checkup("operator", "problem", f"{message}, but none has held the Lease since {renewed}", cure)
    return (
        Checkup("operator", "warning", message, cure)
        if ready < wanted
        else Checkup("operator", "ok", message)
    )


def of_webhook(refusal: str | None) -> Checkup:
    """The webhook refuses a labelled pod that has no controller, and so shows that it is there."""
    if refusal and f"is labelled {names.INJECT_LABEL}" in refusal:
        return Checkup("webhook", "ok", "it answers")
    if refusal and "failed calling webhook" in refusal:
        cure = "labelled pods are refused until it answers: look at its pods, and at firewalls on their port"
        return Checkup("webhook", "problem", refusal, cure)
    if refusal and _is_for_want_of_rights(refusal):
        return _no_right_to_try("webhook")
    cure = "DistributedJobs need none. For injection, install the chart with webhook.enabled=true"
    return Checkup("webhook", "warning", "none serves this namespace, so the inject label does nothing", cure)


def of_pod(what: str, refusal: str | None) -> Checkup:
    if refusal is None:
        return Checkup("admission", "ok", f"{what} is admitted")
    if _is_for_want_of_rights(refusal):
        return _no_right_to_try("admission")
    if "violates PodSecurity" in refusal:
        cure = "give the template the securityContext that this names. `submit --run-as UID` does"
    elif "must specify" in refusal:
        cure = "give each container those requests and limits, or the namespace a LimitRange with defaults"
    elif "quota" in refusal:
        cure = "ask for less, end other jobs, or have the quota raised"
    else:
        cure = "change the job as this says, or ask whoever runs the cluster for an exception"
    why = refusal.partition(" is forbidden: ")[2] or refusal
    return Checkup("admission", "problem", f"{what} is refused: {why}", cure)


def of_queue(wanted: str | None, queues: Sequence[Json] | None) -> Checkup:
    """`queues` are the namespace's LocalQueues, or None without Kueue."""
    by_name = {queue["metadata"]["name"]: queue for queue in queues or ()}
    if wanted is None and by_name and names.DEFAULT_QUEUE not in by_name:
        cure = f"if jobs here are meant to queue, give --queue, or the label {names.QUEUE_LABEL}"
        return Checkup("queue", "warning", f"the job names none of the queues {', '.join(by_name)}", cure)
    if wanted is None and not by_name:
        return Checkup("queue", "ok", "this namespace has none")
    if queues is None:
        cure = "install Kueue, or name no queue"
        return Checkup("queue", "warning", "there is no Kueue, so the job would start at once", cure)
    if (queue := by_name.get(wanted or names.DEFAULT_QUEUE)) is None:
        cure = f"use one of: {', '.join(by_name)}" if by_name else "have a LocalQueue made in this namespace"
        return Checkup("queue", "problem", f"there is no LocalQueue {wanted}, so the job would wait", cure)
    name, status = queue["metadata"]["name"], queue.get("status", {})
    active: Json = next((one for one in status.get("conditions", ()) if one["type"] == "Active"), {})
    if active.get("status") != "True":
        cure = f"see `kubectl describe clusterqueue {queue['spec'].get('clusterQueue')}`"
        return Checkup(
            "queue", "problem", f"{name} is not active: {active.get('message', 'no status')}", cure
        )
    return Checkup("queue", "ok", f"{name} is active, with {status.get('pendingWorkloads', 0)} waiting")


def _is_for_want_of_rights(refusal: str) -> bool:
    return "cannot create resource" in refusal


def _no_right_to_try(check: str) -> Checkup:
    cure = "have someone who may create pods here run this. Jobs do not need that right"
    return Checkup(check, "unknown", "you may not create pods, even as a dry run", cure)
