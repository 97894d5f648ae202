"""The internal names that these tests need. When one moves or changes its form, only this file follows."""

from prometheus_client import CollectorRegistry, generate_latest

from compat.scenes import outcome
from rallypoint.main import rallypoint as command_group
from rallypoint_operator import names
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.control.mirror import Mirror
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.injection import record
from rallypoint_operator.injection.decide import decide as decide_for_injected
from rallypoint_operator.injection.placement import Owner
from rallypoint_operator.injection.scene import Member
from rallypoint_operator.injection.scene import Scene as InjectedScene
from rallypoint_operator.injection.workloads import READERS
from rallypoint_operator.lifecycle.decide import decide as decide_for_job
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.spec.validation import parse_job

__all__ = ["command_group", "injected_pass", "job_pass", "mark_names", "operator_metrics"]


def mark_names():
    """The labels and annotations that the operator knows by name."""
    marks = [value for name, value in vars(names).items() if name.endswith(("_LABEL", "_ANNOTATION"))]
    return {mark for mark in marks if isinstance(mark, str)}


def operator_metrics(status):
    """What the operator's /metrics says about one job with this status."""
    metrics, registry = JobMetrics(), CollectorRegistry()
    metrics.record("team", "job", status)
    registry.register(metrics)
    return generate_latest(registry).decode()


def job_pass(scene, status):
    """One pass over a DistributedJob that has this status."""
    observed = _observed([scene.indexed_job(), *scene.pods(), *scene.store()])
    facts = Facts(parse_job(scene.distributed_job()), status or {}, observed, scene.now, _reports(scene))
    plan = decide_for_job(facts)
    return outcome(plan, plan.status)


def injected_pass(scene, config_map):
    """One pass over an injected Job whose status is in this ConfigMap."""
    owner = (
        record.recorded_owner(config_map) if config_map else Owner("batch/v1", "Job", "llama-0", "llama-0")
    )
    pods = list(scene.pods(injected=True))
    members = {pod["metadata"]["uid"]: Member.of(pod) for pod in pods}
    workload = READERS[owner.type][1](scene.indexed_job(), owner)
    observed, status = _observed([*pods, *scene.store()]), record.resumable_status(config_map)
    plan = decide_for_injected(InjectedScene(workload, members, observed, status, scene.now, _reports(scene)))
    return outcome(plan, record.record_body(owner, "team", plan.status))


def _observed(bodies):
    mirror = Mirror()
    (key,) = {mirror.note(body) for body in bodies}
    return mirror.observed(key)


def _reports(scene):
    return StoreReports(scene.statuses, scene.roster)
