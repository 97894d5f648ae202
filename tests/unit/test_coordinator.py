"""The coordinator's decisions, by example and on seeded random gangs."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from msgspec.structs import replace as amended

from rallypoint_contracts import wire
from rallypoint_contracts.restart_policy import FailureAction, FailureRule, RestartPolicy
from rallypoint_contracts.restarts import RESTARTS, GangPlan, Ledger, Muster, RestartRules, SupervisorReport
from rallypoint_contracts.stalls import Culprit, ProgressReport, Stall
from rallypoint_coordinator import machine
from rallypoint_coordinator.service import Coordinator, read_ledger
from rallypoint_coordinator.sight import Sight
from rallypoint_sidecar.in_place.directives import directive_for

T0 = 1_000_000.0


class Play:
    """Pods that obey at once, except for the `deaf`. Pod `p3` has slot 3 and runs on `h3`."""

    def __init__(self, nodes=2, spares=0, policy=None, stall_timeout=None, **plan):
        rules = RestartRules(policy or RestartPolicy(100), stall_timeout)
        self.plan = GangPlan((("w", nodes, 1),), "m-{}", rules, **plan)
        self.ledger, self.now = machine.opened(self.plan, T0), T0
        self.reports, self.deaf, self.variables = {}, set(), {}
        for index in range(nodes + spares):
            self.add(index)

    def add(self, index, name=None):
        self.reports[f"w-{index}"] = SupervisorReport(f"w-{index}", name or f"p{index}", "idle", f"h{index}")

    def tell(self, index, **fields):
        self.reports[f"w-{index}"] = amended(self.reports[f"w-{index}"], **fields)

    def crash(self, index, code=1):
        self.tell(index, activity="idle", code=code, ended_at=self.now)

    def obey(self, slot):
        report = self.reports[slot]
        directive = directive_for(self.plan, machine.order_of(self.ledger), report)
        if report.activity == "gone" or directive.attempt <= report.attempt:
            return
        if directive.action == "prepare":
            self.reports[slot] = amended(report, activity="idle", ready=directive.attempt)
        elif directive.seat and report.left_at is None and report.activity == "idle":
            started = {"attempt": directive.attempt, "seat": directive.seat, "code": None}
            self.reports[slot] = amended(report, activity="running", **started)
            self.variables[report.pod] = directive.variables

    def decide(self, **sight):
        ledger = machine.advanced(self.ledger, Sight(self.now, self.reports, **{"alarmed_for": 10} | sight))
        self.ledger = wire.decode(wire.encode(ledger), Ledger, "the ledger")

    def settle(self, later=0, **sight):
        """The attempt, the step and the pods in their seats."""
        self.now += later
        for _ in range(4):
            self.decide(**sight)
            for slot in self.reports:
                if int(slot[2:]) not in self.deaf:
                    self.obey(slot)
        return self.ledger.attempt, self.ledger.step, [one.pod for one in self.ledger.holders.values()]


def begun(*shape, **options):
    play = Play(*shape, **options)
    assert play.settle()[:2] == (0, "run")
    play.now += 100
    return play


def test_the_first_start_waits_for_all_and_only_then_takes_a_spare_or_fewer():
    play = Play(3, spares=1, min_nodes=2)
    play.deaf = {1, 3}
    assert play.settle(machine.LATE_SECONDS) == (0, "prepare", [])
    assert play.settle(machine.SMALLER_SECONDS) == (0, "run", ["p0", "p2"])
    play = Play(3, spares=1)
    play.deaf = {1}
    assert play.settle() == (0, "prepare", [])
    assert play.settle(machine.LATE_SECONDS) == (0, "run", ["p0", "p3", "p2"])


def test_a_job_is_done_only_when_every_program_is():
    play = begun(2, 1)
    play.crash(0, code=0)
    assert play.settle()[1] == "run"
    play.crash(1, code=0)
    assert play.settle()[1] == "finish"


def test_a_pod_that_had_finished_runs_again_with_the_others():
    play = begun()
    play.crash(0, code=0)
    play.crash(1)
    assert play.settle() == (1, "run", ["p0", "p1"])
    assert [one.activity for one in play.reports.values()] == ["running", "running"]


def test_a_spare_takes_the_master_address_once_the_leaving_pod_has_stopped():
    play = begun(2, 1)
    play.tell(0, activity="stopping", left_at=play.now)
    play.deaf = {0}
    assert play.settle()[:2] == (1, "prepare")
    play.tell(0, activity="idle")
    assert play.settle() == (1, "run", ["p2", "p1"])
    assert [play.variables[pod]["MASTER_ADDR"] for pod in ("p2", "p1")] == ["m-2", "m-2"]
    assert (play.ledger.endings[0].mishap.cause, play.ledger.tally.restarts) == ("Disruption", 0)
    play.deaf = set()
    play.add(0, "new")
    assert play.settle() == (1, "run", ["p2", "p1"])
    assert "new" not in play.variables


def test_silence_restarts_nothing_and_a_silent_pod_that_answers_holds_a_restart_up():
    play, silent = begun(2, 1), {"w-0": T0}
    play.deaf = {0}
    assert play.settle(1000, silent=silent, unreachable={"w-0"})[:2] == (0, "run")
    play.crash(1)
    assert play.settle(silent=silent)[:2] == (1, "prepare")
    assert play.settle(100, silent=silent)[:2] == (1, "prepare")
    assert play.settle(silent=silent, unreachable={"w-0"}) == (1, "run", ["p2", "p1"])


@pytest.mark.parametrize(("shape", "without_it"), [({"spares": 1}, ["p0", "p2"]), ({"min_nodes": 1}, ["p0"])])
@pytest.mark.parametrize("heard_again", [True, False])
def test_a_ready_pod_keeps_its_seat_through_a_gap_in_the_reports(shape, without_it, heard_again):
    play = begun(2, **shape)
    play.deaf = {0}
    play.crash(1)
    assert play.settle()[:2] == (1, "prepare")
    play.deaf, silent = set(), {"w-1": play.now}
    assert play.settle(RESTARTS.freshness, silent=silent)[:2] == (1, "prepare")
    if heard_again:
        assert play.settle() == (1, "run", ["p0", "p1"])
    else:
        assert play.settle(RESTARTS.freshness, silent=silent) == (1, "run", without_it)


def shrunk_with_an_idle_pod():
    play = begun(2, min_nodes=1)
    play.tell(0, activity="gone", ended_at=play.now)
    assert play.settle() == (1, "run", ["p1"])
    play.add(0, "new")
    return play, 0, ["p1", "new"], ["p1"]


def with_a_host_blamed_once():
    play = begun(2, 1)
    play.crash(1)
    assert play.settle() == (1, "run", ["p0", "p1"])
    return play, 2, ["p0", "p2"], ["p0", "p1"]


@pytest.mark.parametrize("scene", [shrunk_with_an_idle_pod, with_a_host_blamed_once])
@pytest.mark.parametrize("answers", [True, False])
def test_an_idle_pod_that_is_needed_may_answer_last(scene, answers):
    play, idle, with_it, without_it = scene()
    play.settle(100)
    play.deaf = {idle}
    play.crash(1)
    assert play.settle()[:2] == play.settle(1)[:2] == (2, "prepare")
    if answers:
        play.deaf = set()
        assert play.settle() == (2, "run", with_it)
    else:
        assert play.settle(2 * RESTARTS.freshness) == (2, "run", without_it)


def test_no_restart_waits_for_an_idle_pod_that_is_not_needed_or_long_silent():
    play = begun(2, 2)
    play.deaf = {2}
    play.tell(0, activity="gone", ended_at=play.now)
    assert play.settle() == (1, "run", ["p3", "p1"])
    play, idle, _, without_it = shrunk_with_an_idle_pod()
    play.deaf = {idle}
    play.crash(1)
    assert play.settle(silent={f"w-{idle}": T0}) == (2, "run", without_it)


def stalled(seconds):
    return ProgressReport(2, 2, seconds, stall=Stall("Behind", seconds, 1, Culprit(1, "w-1")))


def test_a_dead_node_is_given_up_once_the_others_stand_still():
    play = begun(2, 1)
    play.deaf = {0}
    seen = {"silent": {"w-0": play.now}, "unreachable": {"w-0"}}
    assert play.settle(5, progress=stalled(5), **seen)[0] == 0
    play.decide(progress=stalled(machine.DEAD_NODE_SECONDS), **seen)
    assert play.settle(**seen) == (1, "run", ["p2", "p1"])
    assert play.ledger.endings[0].mishap.cause == "PodLost"


def test_a_stall_restarts_only_on_request():
    assert begun().settle(progress=stalled(1e6))[0] == 0
    play = begun(stall_timeout=60)
    assert play.settle(progress=stalled(59))[0] == 0
    play.decide(progress=stalled(60))
    assert play.settle()[:2] == (1, "run")
    assert {"reason": "Stalled", "rank": 1, "node": "h1"}.items() <= play.ledger.endings[0].failure.items()


def test_a_host_that_failed_first_twice_gives_way_to_a_spare_but_not_to_nobody():
    play = begun(2, 1)
    for attempt, pods in (1, ["p0", "p1"]), (2, ["p0", "p2"]):
        play.crash(1)
        assert play.settle(100) == (attempt, "run", pods)
    assert play.ledger.avoided == ["h1"]
    play.tell(2, activity="gone", ended_at=play.now)
    assert play.settle(100) == (3, "run", ["p0", "p1"])


def test_the_rules_decide_on_the_first_failures_code_and_set_the_back_off():
    policy = RestartPolicy(5, (FailureRule(FailureAction.FAIL_JOB, (42,)),), backoff_seconds=10)
    play = begun(policy=policy)
    play.crash(0)
    assert play.settle()[:2] == (1, "prepare")
    assert play.settle(10)[:2] == (1, "run")
    play.crash(1, code=42)
    assert play.settle()[:2] == (1, "quit")
    assert play.ledger.last.failure["exitCode"] == 42


def test_quick_failures_ask_for_new_pods_and_go_on_if_nobody_makes_them():
    play = Play()
    for attempt in range(machine.QUICK_FAILURES):
        assert play.settle()[:2] == (attempt, "run")
        play.crash(0)
    assert play.settle()[1] == "prepare"
    assert "3 attempts in a row" in play.ledger.fallback
    assert play.settle(machine.OPERATOR_SECONDS)[1] == "run"
    assert not play.ledger.fallback


@pytest.mark.parametrize(
    ("state", "later", "why"),
    [("stuck", 0, "p1 does not die"), ("gone", machine.PREPARE_SECONDS + 31, "1 of 2 are ready")],
)
def test_a_restart_that_cannot_be_made_is_handed_over(state, later, why):
    play = begun()
    play.crash(0)
    play.deaf = {1}
    play.settle()
    play.tell(1, activity=state)
    assert play.settle(later)[1] == "quit"
    assert why in play.ledger.fallback


@pytest.mark.parametrize("seed", range(60))
def test_two_attempts_never_run_at_once_and_no_seat_is_held_twice(seed):
    dice = random.Random(seed)
    nodes, spares = dice.randint(1, 5), dice.randint(0, 2)
    play = Play(nodes, spares, RestartPolicy(1000), min_nodes=dice.randint(1, nodes), recreates=False)
    for turn in range(300):
        index = dice.randrange(nodes + spares)
        report, roll = play.reports[f"w-{index}"], dice.random()
        if roll < 0.03 and report.activity == "running":
            play.crash(index)
        elif roll < 0.05:
            play.tell(index, activity="gone", ended_at=play.now)
        elif roll < 0.3 and report.activity == "gone":
            play.add(index, f"p{index}-{turn}")
        elif roll < 0.8:
            play.obey(report.slot)
        else:
            play.now += 1
            play.decide()
        running = [one for one in play.reports.values() if one.activity == "running"]
        assert len({one.attempt for one in running}) <= 1
        assert len({one.seat for one in running}) == len(running)
    for index in range(nodes + spares):
        if play.reports[f"w-{index}"].activity == "gone":
            play.add(index, f"p{index}-last")
    play.settle(machine.SMALLER_SECONDS)
    _, step, pods = play.settle()
    world = [play.variables[pod]["RANK"] for pod in pods], {play.variables[pod]["WORLD_SIZE"] for pod in pods}
    assert (step, *world) == ("run", [str(rank) for rank in range(len(pods))], {str(len(pods))})


def test_the_order_does_not_grow_with_the_gang():
    small, large = (wire.encode(machine.order_of(begun(nodes).ledger)) for nodes in (2, 2048))
    assert len(large) - len(small) == len("2048") - len("2")


def test_pods_that_were_recreated_are_told_to_quit():
    play = begun()
    order = replace(machine.order_of(play.ledger), first_attempt=5, attempt=5)
    assert directive_for(play.plan, order, play.reports["w-0"]).action == "quit"


def test_losing_a_pod_that_has_finished_ends_nothing():
    play = begun()
    play.crash(1, code=0)
    play.settle()
    dead = {"silent": {"w-1": play.now}, "unreachable": {"w-1"}, "progress": stalled(100)}
    assert play.settle(**dead)[:2] == (0, "run")
    play.add(1, "new")
    assert play.settle()[:2] == (0, "run")
    play.crash(0, code=0)
    assert play.settle()[:2] == (0, "finish")


def test_a_lost_pod_that_had_finished_is_not_blamed_and_its_seat_runs_again():
    play = begun()
    play.crash(1, code=0)
    play.settle()
    play.add(1, "new")
    play.crash(0)
    assert play.settle() == (1, "run", ["p0", "new"])
    assert [(one.mishap.cause, one.failure["pod"]) for one in play.ledger.endings] == [("WorkerFailed", "p0")]
    play.crash(0, code=0)
    assert play.settle()[:2] == (1, "run")


def test_a_coordinator_that_starts_again_knows_who_had_finished(tmp_path):
    play = begun()
    play.crash(1, code=0)
    coordinator = Coordinator(tmp_path, 0, lambda order: None, lambda: None)
    coordinator.ledger = play.ledger
    coordinator.hear(SimpleNamespace(state=Muster(0, list(play.reports.values()))))
    coordinator._step()
    assert read_ledger(tmp_path).finished == ("w-1",)


def terminate(play, index, after=100):
    """The cause that is recorded for a SIGTERM to this slot's pod, which is then replaced."""
    play.now += after
    play.tell(index, activity="idle", left_at=play.now)
    play.settle()
    play.add(index, f"p{index}-{play.now}")
    play.settle()
    return (play.ledger.last or play.ledger.endings[-1]).mishap.cause


def test_a_slot_whose_pods_are_terminated_again_and_again_uses_up_the_restarts():
    play = begun(policy=RestartPolicy(1))
    assert [terminate(play, 0) for _ in range(4)] == ["Disruption", "Disruption", "PodLost", "PodLost"]
    assert play.ledger.step == "quit"
    assert "liveness probe" in play.ledger.last.failure["message"]


def test_a_drain_is_not_counted_even_if_it_follows_one_seat_through_the_spares():
    play = begun(4, 3, RestartPolicy(0))
    assert {terminate(play, index, after=1) for index in (0, 1, 2, 3, 4, 5, 6)} == {"Disruption"}
    assert (play.ledger.step, play.ledger.tally.restarts) == ("run", 0)


def test_disruptions_are_not_counted_with_a_healthy_stretch_or_another_failure_between_them():
    play = begun()
    assert {terminate(play, 0, after=machine.SETTLED_SECONDS) for _ in range(5)} == {"Disruption"}
    for _ in range(3):
        play.crash(1)
        play.settle(100)
        assert [terminate(play, 0), terminate(play, 0)] == ["Disruption"] * 2
