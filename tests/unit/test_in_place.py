"""The operator's part in restarts in place, on what a cluster gives only now and then."""

from dataclasses import replace

import pytest

from rallypoint_contracts import wire
from rallypoint_contracts.restart_policy import Mishap, Tally
from rallypoint_contracts.restarts import Ending, GangPlan, Holder, Ledger
from rallypoint_operator.children import supervised, workers
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.diagnosis import Exit, Worker
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.gang.conditions import find
from rallypoint_operator.gang.observed import Observed, Pod, WorkerJob
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.lifecycle.attempts import _stall_timeout
from rallypoint_operator.lifecycle.decide import decide
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.lifecycle.in_place import inheritance
from rallypoint_operator.lifecycle.seats import COORDINATOR_SECONDS
from rallypoint_operator.spec.validation import parse_job
from support.specs import CONTAINER, NO_COMMAND, document, template

NOW = 1_000_000
LAUNCHED = {"phase": "Running", "attempt": 0, "restarts": 0}
LAUNCHED |= dict.fromkeys(("launchTime", "startTime"), timestamp(NOW - 100))
JOB = WorkerJob(kind="Job", name="job-0", uid="job", component="worker", attempt=0, role="worker", pods=3)
JOB = replace(JOB, supervised=True, keeps_pods=True)


def job_of(**spec):
    return parse_job(document(**{"restartStrategy": "InPlace", "spares": 1} | spec))


def pod(index, failure=None, **fields):
    state = Worker(f"p{index}", "worker", index, "host", NOW - 90, NOW - 90, NOW - 80, failure=failure)
    fields = {"name": state.name, "uid": state.name, "running": not failure, "ended": bool(failure)} | fields
    return Pod(kind="Pod", component="worker", attempt=0, owner_uid="job", state=state, **fields)


def ledger_at(attempt, step="run", seats=(0, 1), **fields):
    def ending(number):
        failure = {
            "attempt": number,
            "time": timestamp(NOW - 9),
            "reason": "Crashed",
            "message": f"#{number}",
        }
        return Ending(number, Mishap("WorkerFailed"), failure, NOW - 50, None, NOW - 9, Tally(number + 1))

    plan = supervised.plan_of(job_of().spec, 0, supervised.Inheritance(), "", 0)
    holders = {
        f"worker-{seat}": Holder(f"worker-{at}", f"p{at}", "host", "") for seat, at in enumerate(seats)
    }
    last, endings = ending(attempt) if step == "quit" else None, tuple(map(ending, range(attempt)))
    ledger = Ledger(plan, attempt, step, NOW - 5, Tally(attempt), holders=holders, endings=endings, last=last)
    return replace(ledger, **fields)


def settled(ledger, pods=None, status=LAUNCHED, now=NOW, jobs=(JOB,), statuses=None, **spec):
    """The plan once the status no longer changes, and every Event on the way there."""
    observed = Observed(list(jobs), [pod(0), pod(1), pod(2)] if pods is None else pods)
    reports, events = StoreReports(statuses or {}, ledger=ledger), []
    for _ in range(30):
        plan = decide(Facts(job_of(**spec), status, observed, now, reports))
        events += plan.events
        if plan.status == status:
            return plan, events
        status = plan.status
    raise AssertionError(f"the status keeps changing: {status}")


def test_an_operator_that_was_away_records_each_restart_and_touches_no_pod():
    plan, events = settled(ledger_at(3))
    assert (plan.status["attempt"], plan.status["restarts"]) == (3, 3)
    assert [one["attempt"] for one in plan.status["history"]] == [0, 1, 2]
    assert [one.message[-2:] for one in events if one.reason == "Restarting"] == ["#0", "#1", "#2"]
    assert not (plan.delete or plan.launch or plan.patch)


def test_a_missing_rank_is_looked_for_in_the_pod_that_has_it_now():
    plan, _ = settled(ledger_at(1, seats=(2, 1)), [pod(0, Exit(NOW - 500, 143)), pod(1), pod(2)])
    assert plan.status["attempt"] == 1
    assert [one["pod"] for group in plan.status["missing"] for one in group["pods"]] == ["p2", "p1"]


def test_a_failed_pod_is_left_to_the_coordinator_for_a_while_and_a_failed_spare_for_good():
    failed, late = Exit(NOW - 1, 137), NOW + COORDINATOR_SECONDS
    assert not settled(ledger_at(0), [pod(0, failed), pod(1), pod(2)])[0].delete
    assert not settled(ledger_at(0), [pod(0), pod(1), pod(2, failed)], now=late)[0].delete
    plan, _ = settled(ledger_at(0), [pod(0, failed), pod(1), pod(2)], now=late)
    assert (plan.delete, plan.status["restarts"]) == ([JOB], 1)


def test_new_pods_get_the_number_of_the_attempt_that_did_not_begin_and_it_counts_once():
    plan, events = settled(ledger_at(2, "prepare", fallback="of this"))
    assert (plan.delete, plan.status["attempt"], plan.status["restarts"]) == ([JOB], 2, 2)
    assert "recreating the pods, since of this" in [one.message for one in events]


def test_new_pods_never_get_a_generation_that_the_old_ones_went_on_to():
    status = {"phase": "Restarting", "attempt": 2, "restarts": 2}
    used = {"job-store-0": {"backlog": 1, "attempt": 2, "lost": False}}
    plan, _ = settled(None, [], status, jobs=(), statuses=used)
    assert (plan.launch, plan.status["attempt"]) == (True, 3)


@pytest.mark.parametrize(("allowed", "phase"), [(1, "Failed"), (2, "Restarting")])
def test_the_last_failure_is_judged_by_the_spec_as_it_is_now(allowed, phase):
    plan, _ = settled(ledger_at(1, "quit"), maxRestarts=allowed)
    assert (plan.status["phase"], plan.status["firstFailure"]["message"]) == (phase, "#1")


def test_a_job_succeeds_although_its_spare_never_got_a_node():
    pods = [pod(0, ended=True), pod(1, ended=True), pod(2, running=False)]
    assert settled(ledger_at(0, "finish"), pods)[0].status["phase"] == "Succeeded"


def test_a_job_that_is_queued_again_does_not_go_back_to_an_earlier_attempt():
    status = LAUNCHED | {"attempt": 1}
    plan, _ = settled(ledger_at(1), status=status, jobs=[replace(JOB, held=True)])
    assert ([one.name for one in plan.delete], plan.status["attempt"]) == (["job-0"], 2)


def built(status=LAUNCHED, **spec):
    settings = workers.AttemptSettings(4, 1, Installation("image"), inheritance=inheritance(status))
    (body,) = workers.worker_jobs(job_of(**spec), settings)
    return body["spec"], body["spec"]["template"]["spec"]


def test_kubernetes_learns_no_variable_of_a_seat_but_the_users_own():
    spec, pod_spec = built(template=template({"env": [{"name": "WORLD_SIZE", "value": "9"}]}))
    env = {entry["name"]: entry.get("value") for entry in pod_spec["containers"][0]["env"]}
    assert not env.keys() & {"RANK", "NODE_RANK", "MASTER_ADDR", "PET_NNODES", "RALLYPOINT_ATTEMPT"}
    assert (env["WORLD_SIZE"], env["RALLYPOINT_SUPERVISOR_KEPT"]) == ("9", "WORLD_SIZE")
    assert (spec["completions"], pod_spec["containers"][0]["command"][3:]) == (3, CONTAINER["command"])


def test_new_pods_inherit_the_count_and_the_nodes_to_avoid():
    _, pod_spec = built(LAUNCHED | {"restarts": 2, "inPlace": {"avoidedNodes": ["bad"]}})
    plan = wire.decode(pod_spec["initContainers"][-1]["args"][-1], GangPlan, "the plan")
    assert (plan.first_attempt, plan.tally.restarts, plan.avoided) == (4, 2, ("bad",))
    (preferred,) = pod_spec["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert preferred["preference"]["matchFields"][0]["values"] == ["bad"]


TWO = {"template": {"spec": {"containers": [CONTAINER, CONTAINER | {"name": "b"}]}}}


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"template": NO_COMMAND}, "NoCommand"),
        (TWO | {"workerContainers": ["main", "b"]}, "SeveralWorkerContainers"),
    ],
)
def test_a_command_that_cannot_be_wrapped_is_recreated_and_the_status_says_why(spec, reason):
    plan, events = settled(None, [], {}, jobs=(), **spec)
    assert find(plan.status, "RestartsInPlace")["reason"] == reason
    assert reason in [one.reason for one in events]
    assert built(**spec)[0] == built(**spec, restartStrategy="Recreate", spares=0)[0]


def test_a_supervised_job_that_is_still_being_deleted_is_not_taken_for_its_unsupervised_successor():
    jobs = [replace(JOB, deleting=True), replace(JOB, name="job-1", uid="new", attempt=1, supervised=False)]
    pods = [replace(pod(index), attempt=1, owner_uid="new") for index in range(2)]
    plan, _ = settled(None, pods, LAUNCHED | {"attempt": 1}, jobs=jobs)
    assert [one["pod"] for group in plan.status["missing"] for one in group["pods"]] == ["p0", "p1"]


def test_a_command_that_was_added_later_is_supervised():
    before, _ = settled(None, [], {}, jobs=(), template=NO_COMMAND, suspend=True)
    after, _ = settled(None, [], before.status, jobs=())
    assert find(after.status, "RestartsInPlace")["status"] == "True"


def test_the_loss_of_a_pod_that_had_finished_is_no_failure():
    drained = pod(1, Exit(NOW - 1, 143), removed_at=NOW - 1, disrupted=True)
    ledger = ledger_at(0, finished=("worker-1",))
    for pods in [pod(0), drained, pod(2)], [pod(0), pod(2)]:
        plan, _ = settled(ledger, pods, now=NOW + COORDINATOR_SECONDS)
        assert (list(plan.delete), plan.status["attempt"]) == ([], 0)


def test_a_restart_that_shard_0_never_finishes_gets_new_pods():
    ledger = ledger_at(1, "prepare", not_before=NOW + 100)
    coordinators_limit = NOW + 100 + 300 + ledger.plan.grace
    assert not settled(ledger, now=coordinators_limit + 1)[0].delete
    plan, _ = settled(ledger, now=coordinators_limit + 61)
    assert (plan.delete, plan.status["attempt"], plan.status["restarts"]) == ([JOB], 1, 1)


@pytest.mark.parametrize(("seats", "finished"), [((2, 1), (1, 2)), ((1,), (1,)), ((0,), (0,))])
def test_without_a_ledger_the_status_says_whose_end_is_the_jobs(seats, finished):
    status = settled(ledger_at(1, seats=seats), minNodes=1)[0].status
    assert settled(None, status=status, minNodes=1)[0].status["phase"] != "Succeeded"
    pods = [pod(index) for index in range(3)]
    for index in finished:
        pods[index] = replace(
            pods[index], running=False, ended=True, state=replace(pods[index].state, succeeded=True)
        )
    assert settled(None, pods, status, minNodes=1)[0].status["phase"] == "Succeeded"


def test_the_seats_of_pods_that_a_queue_took_back_are_forgotten():
    status = settled(ledger_at(0, seats=(2,)), minNodes=1)[0].status
    plan, _ = settled(None, [], status, jobs=[replace(JOB, held=True)], minNodes=1)
    assert not plan.status["inPlace"].keys() & {"moved", "nodes"}


@pytest.mark.parametrize(("is_supervised", "timeout"), [(True, 90), (False, 60)])
def test_only_a_coordinator_gets_a_head_start_on_a_stall(is_supervised, timeout):
    observed = Observed([replace(JOB, supervised=is_supervised)], [])
    assert _stall_timeout(Facts(job_of(stallTimeoutSeconds=60), LAUNCHED, observed, NOW)) == timeout
