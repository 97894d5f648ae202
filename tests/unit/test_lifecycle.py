"""The decision and the mirror, on orders of events that a cluster gives only now and then."""

from dataclasses import replace

from rallypoint_operator.control.mirror import Mirror
from rallypoint_operator.diagnosis import Cause, Exit, Worker
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.gang.conditions import is_true
from rallypoint_operator.gang.observed import Observed, Pod, ShardSet, WorkerJob, record
from rallypoint_operator.gang.pacing import write_interval
from rallypoint_operator.gang.store_state import StoreReports, sysctl_refusal
from rallypoint_operator.lifecycle.decide import decide
from rallypoint_operator.lifecycle.endings import STOPS_AT_ONCE
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.spec.validation import parse_job
from support.specs import document, role

NOW = 1_000_000
LAUNCHED = {
    "phase": "Running",
    "attempt": 0,
    "launchTime": timestamp(NOW - 100),
    "startTime": timestamp(NOW - 100),
}
CRASH = Exit(NOW - 1, 1)
VICTIM = Exit(NOW - 1, 1, Cause.CRASHED, "RuntimeError: Connection closed by peer")


def indexed_job(attempt=0, **fields):
    fields = {"name": f"job-{attempt}", "uid": "job", "role": "worker", "pods": 2} | fields
    return WorkerJob(kind="Job", component="worker", attempt=attempt, **fields)


def pod(index, failure=None, **fields):
    name = f"job-0-{index}"
    state = Worker(name, "worker", index, "node", created=NOW - 90, started=NOW - 80, failure=failure)
    fields = {"component": "worker", "name": name, "running": not failure, "ended": bool(failure)} | fields
    return Pod(kind="Pod", uid=name, attempt=0, owner_uid="job", state=state, **fields)


def plan(workers=(), jobs=None, status=LAUNCHED, now=NOW, shards=(), reports=None, **spec):
    observed = Observed([indexed_job()] if jobs is None else jobs, list(workers), shards=list(shards))
    return decide(Facts(parse_job(document(**spec)), status, observed, now, reports or StoreReports()))


def test_a_job_keeps_the_shards_it_started_with_when_the_default_grows():
    size = {"nodes": 8192, "procsPerNode": 8}
    assert plan(jobs=[], status={}, **size).status["shards"] == 32
    stored = LAUNCHED | {"shards": 16}
    assert plan(status=stored, **size).status["shards"] == 16
    assert plan([pod(0, CRASH)], status=stored, **size).status["shards"] == 16


def test_one_failure_counts_once_however_often_it_is_seen():
    workers, status = [pod(0, CRASH), pod(1, CRASH)], LAUNCHED
    first = plan(workers)
    assert (first.delete, first.launch, first.patch) == ((), False, ())
    for _ in range(3):
        status = plan(workers, status=status).status
        assert (status["phase"], status["attempt"], status["restarts"]) == ("Restarting", 1, 1)


def test_next_attempt_waits_for_the_last_old_pod():
    restarting = plan([pod(0, CRASH)]).status
    assert not plan([pod(1, deleting=True)], jobs=[], status=restarting).launch
    assert plan([pod(1, gone=True)], jobs=[], status=restarting).launch


def test_next_attempt_does_not_wait_for_an_empty_job_to_be_collected():
    restarting, going = plan([pod(0, CRASH)]).status, [indexed_job(deleting=True)]
    assert not plan([pod(0, CRASH)], going, restarting).launch
    assert not plan([pod(0, CRASH, gone=True)], status=restarting).launch
    assert plan([pod(0, CRASH, gone=True)], going, restarting).launch


def test_a_worker_that_ends_while_its_sidecar_runs_was_not_evicted():
    for by_itself in False, True:
        assert plan([pod(0, CRASH, ended=False, ended_by_itself=by_itself)]).status["attempt"] == by_itself


def test_victim_that_is_seen_before_the_preempted_pod_uses_up_no_restart():
    waiting = plan([pod(0, VICTIM), pod(1)], maxRestarts=0).status
    assert waiting["attempt"] == 0
    preempted = pod(1, Exit(NOW - 2, None, Cause.DISRUPTED), removed_at=NOW - 2, disrupted=True)
    status = plan([pod(0, VICTIM), preempted], status=waiting, maxRestarts=0).status
    assert (status["attempt"], status["restarts"], status["firstFailure"]["pod"]) == (1, 0, "job-0-1")
    assert plan([pod(0, VICTIM), pod(1)], status=waiting, now=NOW + 10).status["restarts"] == 1


def test_eviction_by_the_kubelet_uses_up_no_restart_although_it_is_reported_last():
    labels = {"rallypoint.dev/component": "worker", "rallypoint.dev/role": "worker"}
    metadata = {"name": "job-0-0", "uid": "0", "labels": labels, "creationTimestamp": timestamp(NOW - 90)}
    exited = {"terminated": {"exitCode": 143, "finishedAt": timestamp(NOW - 2)}}
    stopping = {"phase": "Running", "containerStatuses": [{"name": "main", "state": exited}]}
    body = {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "node"}, "status": stopping}
    waiting = plan([record(body)], maxRestarts=0).status
    assert "completionTime" not in waiting

    condition = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    evicted = stopping | {
        "phase": "Failed",
        "conditions": [condition | {"lastTransitionTime": timestamp(NOW)}],
    }
    status = plan([record(body | {"status": evicted})], status=waiting, maxRestarts=0).status
    assert status["restartsByCause"] == {"Disruption": 1}


def test_name_of_a_pod_is_not_mistaken_for_a_refusal_of_sysctls():
    child = {"kind": "StatefulSet", "name": "sysctl-store", "uid": "set", "component": "shard", "attempt": 0}
    shard_set = ShardSet(**child, replicas=1, image="image", tuned=True)

    def refusal(why):
        message = f'pods "sysctl-store-0" is forbidden: {why}'
        return sysctl_refusal(Observed(shard_set=shard_set, pod_rejections={"set": message}))

    assert not refusal("exceeded quota")
    assert refusal("violates PodSecurity: forbidden sysctls")


def test_pod_that_is_drained_after_it_finished_ends_nothing():
    done = pod(
        0, Exit(NOW - 1, None, Cause.DISRUPTED), finished_at=NOW - 30, removed_at=NOW - 1, disrupted=True
    )
    done = replace(done, state=replace(done.state, succeeded=True))
    status = plan([done, pod(1)]).status
    assert status["attempt"] == 0
    assert "firstFailure" not in status


def test_preempted_shard_uses_up_no_restart():
    lost = StoreReports({"job-store-0": {"attempt": 0, "lost": True, "backlog": 1}})
    shard = pod(0, name="job-store-0", component="shard", gone=True, disrupted=True, removed_at=NOW - 50)
    assert plan([pod(0, CRASH)], reports=lost).status["restartsByCause"] == {"StoreLost": 1}
    assert plan([pod(0, CRASH)], reports=lost, shards=[shard]).status["restartsByCause"] == {"Disruption": 1}


def test_preemption_of_a_shard_is_remembered_in_the_status_for_its_attempt_only():
    lost = StoreReports({"job-store-0": {"attempt": 0, "lost": True, "backlog": 1}})
    shard = pod(0, name="job-store-0", component="shard", gone=True, disrupted=True, removed_at=NOW - 50)
    training = plan([pod(0), pod(1)], shards=[shard]).status
    # A new operator has never seen the shard's old pod.
    restarted = plan([pod(0, CRASH)], status=training, reports=lost, now=NOW + 7200, maxRestarts=0).status
    assert (restarted["restarts"], restarted["restartsByCause"]) == (0, {"Disruption": 1})
    assert not is_true(restarted, "ShardEvicted")


def test_job_with_roles_succeeds_only_when_all_have():
    jobs = [indexed_job(role="a", complete=True), indexed_job(role="b", uid="b")]
    roles = [role("a"), role("b")]
    assert plan(jobs=jobs, roles=roles).status["phase"] != "Succeeded"
    assert (
        plan(jobs=[replace(job, complete=True) for job in jobs], roles=roles).status["phase"] == "Succeeded"
    )


def test_time_in_a_queue_does_not_count_against_the_deadline():
    queued = plan(jobs=[indexed_job(held=True)], activeDeadlineSeconds=10).status
    assert plan(status=queued, now=NOW + 500, activeDeadlineSeconds=10).status["phase"] == "Pending"
    assert plan(activeDeadlineSeconds=10).status["reason"] == "DeadlineExceeded"


def test_job_that_a_queue_holds_from_its_creation_gets_shards_once_admitted():
    queued = plan(jobs=[indexed_job(held=True)], status={"phase": "Pending"})
    assert (queued.status["reason"], queued.store, queued.patch) == ("Queued", "release", ())
    admitted = plan(jobs=[indexed_job(resumed_at=NOW)], status=queued.status)
    assert (admitted.status["attempt"], admitted.store, admitted.launch) == (0, "provide", False)


def test_suspension_before_the_launch_was_recorded_still_gives_a_new_attempt():
    suspended = plan(status={"phase": "Pending"}, suspend=True).status
    assert plan(jobs=[], status=suspended).status["attempt"] == 1


def test_resumed_workers_never_meet_shards_that_are_being_released():
    child = {"kind": "StatefulSet", "name": "job-store", "uid": "set", "component": "shard", "attempt": 0}
    going = Observed(shard_set=ShardSet(**child, deleting=True, replicas=1, image="image", tuned=False))
    facts = Facts(parse_job(document()), {"phase": "Pending", "attempt": 1}, going, NOW)
    assert not decide(facts).launch
    assert decide(replace(facts, observed=Observed())).launch


def test_shards_outlast_workers_that_are_still_saving():
    assert plan([pod(0, deleting=True)], suspend=True).store == "leave"
    assert plan([pod(0, gone=True)], suspend=True).store == "release"


def test_failed_job_keeps_the_log_of_every_pod_that_has_a_node():
    failed = LAUNCHED | {"phase": "Failed", "completionTime": timestamp(NOW)}
    jobs, told = [indexed_job(keeps_pods=True)], []
    unscheduled = replace(pod(200, running=False), state=Worker("job-0-200", role="worker", index=200))
    workers = [*map(pod, range(200)), unscheduled]
    while patches := plan(workers, jobs, failed, now=NOW + 100).patch:
        assert len(patches) <= STOPS_AT_ONCE
        told += [child.name for child, _ in patches]
        workers = [replace(one, stopped=one.name in told) for one in workers]
    assert sorted(told) == sorted(one.name for one in workers[:200])
    workers = [replace(one, ended=one.stopped) for one in workers]
    assert [child.kind for child, _ in plan(workers, jobs, failed).patch] == ["Job"]


def test_status_stands_still_while_pods_only_appear_and_tells_a_new_cause():
    def status(*obstacles, now=NOW):
        states = [
            Worker(f"job-0-{index}", role="worker", index=index, created=NOW - 1, obstacle=obstacle)
            for index, obstacle in enumerate(obstacles)
        ]
        waiting = [replace(pod(state.index), state=state) for state in states]
        return plan(waiting, status=before, nodes=500, now=now).status

    before, full = LAUNCHED, [Cause.UNSCHEDULABLE]
    before = status(*full * 10)
    assert "at least 5 pods" in before["message"]
    assert sum(group["rankCount"] for group in before["missing"]) == 500
    assert status(*full * 400, *[Cause.NOT_SCHEDULED] * 20) == before
    assert "pod job-0-400 cannot pull the image" in status(*full * 400, Cause.IMAGE_PULL)["message"]
    assert "500 pods" in status(*full * 500)["message"]
    assert "400 pods" in status(*full * 400, now=NOW + 60)["message"], "creation has stalled"
    assert write_interval(before, status(*full * 500)) == 3
    assert write_interval(before, plan([pod(0, CRASH)], status=before, nodes=500).status) == 0


def service(uid, version):
    labels = {"rallypoint.dev/gang": "g"}
    metadata = {"name": uid, "namespace": "n", "uid": uid, "resourceVersion": str(version), "labels": labels}
    return {"kind": "Service", "metadata": metadata}


def test_mirror_survives_late_events_and_missed_deletions():
    mirror = Mirror()
    key = mirror.note(service("deleted", 5), deleted=True)
    for body in (service("deleted", 4), service("missed", 6), service("listed", 7), service("newer", 12)):
        mirror.note(body)
    mirror.note_listed(key, "Service", {"listed"}, version=10)
    mirror.note(service("missed", 8))
    assert [child.name for child in mirror.observed(key).others] == ["listed", "newer"]


def test_a_sidecars_crash_is_remembered_after_the_kubelet_has_forgotten_it():
    def ended(code, ago, **fields):
        return {"terminated": {"exitCode": code, "finishedAt": timestamp(NOW - ago), **fields}}

    def note(version, sidecar, main):
        metadata = service("job-0-0", version)["metadata"] | {"creationTimestamp": timestamp(NOW - 90)}
        metadata["labels"]["rallypoint.dev/component"] = "worker"
        spec = {"nodeName": "node", "initContainers": [{"name": "rallypoint", "restartPolicy": "Always"}]}
        status = {
            "initContainerStatuses": [{"name": "rallypoint", **sidecar}],
            "containerStatuses": [{"name": "main", "state": main}],
        }
        return mirror.note({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status})

    mirror = Mirror()
    note(1, {"lastState": ended(137, 50, reason="OOMKilled")}, {"running": {}})
    key = note(
        2, {"state": ended(0, 1)}, ended(1, 2, message="DistNetworkError: Failed to recv, got 0 bytes")
    )
    (worker,) = mirror.observed(key).workers
    assert worker.state.failure.sidecar_crash.reason == "OOMKilled"


def test_a_job_that_restarts_in_place_lets_its_namespace_be_deleted():
    jobs, held = [indexed_job(supervised=True)], [pod(index, CRASH, deleting=True) for index in (0, 1)]
    status = plan(held, jobs, restartStrategy="InPlace").status
    assert (status["reason"], status["restarts"]) == ("Recreating", 0)
    assert plan(held, jobs, status, restartStrategy="InPlace").delete == jobs
