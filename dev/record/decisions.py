"""The release's side of tests/compat/internals.py: its decisions, under the names that they had."""

from rallypoint_operator.lifecycle.plan import Facts
from rallypoint_operator.store_state import StoreReports

from compat.scenes import outcome
from rallypoint_operator.control.mirror import Mirror
from rallypoint_operator.injection import record
from rallypoint_operator.injection.decide import decide as decide_for_injected
from rallypoint_operator.injection.placement import Owner
from rallypoint_operator.injection.scene import Member
from rallypoint_operator.injection.scene import Scene as InjectedScene
from rallypoint_operator.injection.workloads import READERS
from rallypoint_operator.lifecycle.decide import decide as decide_for_job
from rallypoint_operator.spec.validation import parse_job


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
    observed, status = _observed([*pods, *scene.store()]), record.recorded_status(config_map)
    plan = decide_for_injected(InjectedScene(workload, members, observed, status, scene.now, _reports(scene)))
    return outcome(plan, record.record_body(owner, "team", plan.status))


def _observed(bodies):
    mirror = Mirror()
    (key,) = {mirror.note(body) for body in bodies}
    return mirror.observed(key)


def _reports(scene):
    return StoreReports(scene.statuses, scene.roster)
