import json
import subprocess
import sys
from dataclasses import replace

import pytest

from rallypoint_contracts.blame import with_words
from rallypoint_contracts.ranges import node_set, rank_set
from rallypoint_operator.diagnosis import STATUS_SCHEMA, Cause, Exit, Observation, diagnose, pod_record
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.worker_env import Role
from support.rosters import T0, death, join, nodes, observation, pod, roster, worker

NOW = T0 + 15
PEER_CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:25008."


def diagnosed(seen, previous=None, now=NOW):
    result = diagnose(seen, json.loads(json.dumps(previous.status)) if previous else {}, now)
    assert_in_schema(result.status, {"properties": STATUS_SCHEMA, "type": "object"})
    return result


def assert_in_schema(value, schema):
    """The API server would silently drop a field that the schema lacks."""
    types = {"object": dict, "array": list, "string": str, "integer": int, "number": (int, float)}
    assert isinstance(value, types[schema["type"]]), value
    if isinstance(value, dict):
        for name, item in value.items():
            assert_in_schema(item, schema["properties"][name])
    if isinstance(value, list):
        for item in value:
            assert_in_schema(item, schema["items"])


def lacking_rank_2(odd=(), hooked=range(4), **fields):
    return observation(4, roster(hooked, joins=[join(4, [2])]), odd=odd, **fields)


def container(name="main", **state):
    return {"name": name, "image": "llama:1", "ready": False, "state": state}


def ended(code, reason="Error", at=5, message=""):
    return {"exitCode": code, "reason": reason, "finishedAt": timestamp(T0 + at), "message": message}


UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/9 nodes are available: 9 Insufficient nvidia.com/gpu. preemption: 0/9 nodes are available",
}


def test_names_ranks_pod_and_cause():
    pending = pod_record(pod(17, {"phase": "Pending", "conditions": [UNSCHEDULABLE]}, host=None))
    others = set(range(64)) - {17}
    seen = observation(64, roster(others, joins=[join(512, range(136, 144), others)]), 8, [pending])
    status = diagnosed(seen).status
    assert status["ranks"] == {"joined": 504, "expected": 512, "missing": "136-143"}
    assert status["message"] == (
        "waiting for ranks 136-143: pod llama-0-17 is Unschedulable "
        "(0/9 nodes are available: 9 Insufficient nvidia.com/gpu)"
    )


@pytest.mark.parametrize(
    ("status", "cause", "words"),
    [
        ({"containerStatuses": [container(waiting={"reason": "ImagePullBackOff"})]}, "ImagePull", "llama:1"),
        (
            {
                "containerStatuses": [
                    container(waiting={"reason": "CreateContainerConfigError", "message": "no x"})
                ]
            },
            "CannotStart",
            "no x",
        ),
        ({"initContainerStatuses": [container("rallypoint", running={})]}, "StoreUnreachable", "every shard"),
        ({"initContainerStatuses": [container("fetch", running={})]}, "Starting", "init container fetch"),
        ({"containerStatuses": [container(terminated=ended(137, "OOMKilled"))]}, "OOMKilled", "137, SIGKILL"),
        (
            {
                "containerStatuses": [
                    container(terminated=ended(1, message="x\n\x1b[31mKeyError\x1b[0m: 'lr'\nbye"))
                ]
            },
            "Crashed",
            "exit code 1: KeyError: 'lr'",
        ),
        ({"phase": "Failed", "reason": "Evicted", "message": "low on disk"}, "Disrupted", "low on disk"),
        ({"phase": "Succeeded"}, "Exited", "without joining"),
    ],
)
def test_reads_the_cause_from_a_pod(status, cause, words):
    [group] = diagnosed(lacking_rank_2([pod_record(pod(2, status))])).status["missing"]
    assert (group["cause"], group["pods"]) == (cause, [{"pod": "llama-0-2", "node": "gpu-1"}])
    assert words in group["message"]


def test_a_sidecar_stopped_after_the_work_is_no_failure():
    status = {
        "initContainerStatuses": [container("rallypoint", terminated=ended(143))],
        "containerStatuses": [container(terminated=ended(0, "Completed"))],
    }
    assert pod_record(pod(0, status)).failure is None


@pytest.mark.parametrize(
    ("error", "crashed_at", "blamed"),
    [
        ("torch.distributed.DistNetworkError: Failed to recv, got 0 bytes", 4, True),
        ("torch.distributed.DistNetworkError: Failed to recv, got 0 bytes", 9, False),
        ("KeyError: 'lr'", 4, False),
    ],
)
def test_a_crashed_sidecar_is_blamed_for_the_store_error_that_follows(error, crashed_at, blamed):
    crash = {"lastState": {"terminated": ended(137, "OOMKilled", at=crashed_at)}}
    status = {
        "initContainerStatuses": [container("rallypoint", running={}) | crash],
        "containerStatuses": [container(terminated=ended(1, message=error))],
    }
    seen = after_init([], [VICTIM, pod_record(pod(2, status))])
    # The rank may have told its new sidecar of the error.
    told = with_words(
        {"node": "worker-2", "at": seen.by_node["worker-2"].failure.at - 1, "how": "raised"}, error
    )
    for endings in [], [told], [told | {"rank": 2}]:
        message = diagnosed(replace(seen, roster=seen.roster | {"endings": endings})).failure["message"]
        assert ("llama-0-2" in message and "its sidecar had ended with OOMKilled" in message) == blamed


def test_tells_a_slow_program_from_one_without_the_hook():
    assert diagnosed(lacking_rank_2()).status["missing"][0]["cause"] == "NotInInit"
    result = diagnosed(lacking_rank_2(hooked=[0, 1, 3]))
    assert result.status["missing"][0]["cause"] == "HookNotLoaded"
    assert (result.hook.reason, result.verdict) == ("PartlyLoaded", None)


def test_proof_of_a_pod_on_the_stock_store_ends_the_attempt():
    found = [{"kind": "stock_client", "detail": "a stock client dialled", "nodes": nodes([0])}]
    verdict = diagnosed(observation(4, roster([0, 1, 3], joins=[join(4, [2])], findings=found))).verdict
    assert (verdict["reason"], verdict["pod"]) == ("HookNotLoaded", "llama-0-2")


def test_a_pod_may_have_the_hook_in_one_python_and_not_in_its_rank():
    found = [{"kind": "stock_client", "detail": "a stock client dialled", "nodes": nodes([0])}]
    seen = observation(4, roster(range(4), joins=[join(4, [2])], findings=found))
    assert diagnosed(seen, now=T0 + 15).verdict is None
    result = diagnosed(seen, now=T0 + 21)
    assert (result.verdict["pod"], result.hook.holds) == ("llama-0-2", False)


def test_a_job_without_any_hook_runs_as_on_stock_pytorch():
    result = diagnosed(observation(4, roster([]), rendezvous_timeout=1))
    assert (result.running, result.complete, result.verdict) == (True, False, None)
    assert (result.hook.holds, result.status["ranks"]) == (False, {"expected": 4})


def test_a_waiting_launcher_counts_for_its_ranks():
    launch = {
        "port": 1,
        "expected": 3,
        "joined": 2,
        "nodes": nodes([0, 2]),
        "first_at": T0,
        "complete_at": None,
    }
    status = diagnosed(observation(3, roster(range(3), launches=[launch]), procs=4)).status
    assert status["ranks"] == {"joined": 8, "expected": 12, "missing": "4-7"}
    assert "pod llama-0-1 on node gpu-1" in status["message"]


@pytest.mark.parametrize(
    "deaths",
    [
        [death(2, 12, "raised", "KeyError: 'lr'"), death(3, 13, "vanished")],
        [
            death(3, 12, "raised", "RuntimeError: Connection closed by peer [10.0.0.2]:80"),
            death(2, 12.1, "vanished"),
        ],
    ],
    ids=["in order", "noticed after its victim"],
)
def test_while_torchrun_restarts_only_the_first_to_die_is_said_to_have_crashed(deaths):
    result = diagnosed(observation(4, roster(range(4), joins=[join(4, [2, 3])], deaths=deaths)))
    causes = [(group["ranks"], group["cause"]) for group in result.status["missing"]]
    assert (causes, result.failure) == ([("2", "Crashed"), ("3", "NotInInit")], None)


def test_ranks_of_later_roles_follow_those_of_earlier_ones():
    held = join(5, [3, 4]) | {"nodes": node_set(["ps-0", "worker-0"])}
    seen = Observation(
        [Role("ps", 1, 1), Role("worker", 2, 2)], [worker(0), worker(1)], roster([0, 1], joins=[held])
    )
    assert diagnosed(seen).status["missing"][0]["pods"][0]["pod"] == "llama-0-1"


def test_goes_by_the_absent_pod_when_ranks_are_dealt_in_another_order():
    seen = observation(3, roster(range(3), joins=[join(6, [0, 1], present=[0, 1])]), procs=2)
    assert "ranks 0-1: pod llama-0-2 " in diagnosed(seen).status["message"]


def test_a_program_may_spawn_more_ranks_than_the_job_declares():
    seen = observation(2, roster(range(2), joins=[join(8, [5], present=[0, 1])]))
    assert "rank 5: pod llama-0-1 " in diagnosed(seen).status["message"]


@pytest.mark.parametrize("world", [5, 8, 2_000_000_000])
def test_a_world_larger_than_the_job(world):
    held = join(4) | {"expected": world, "missing": {"count": world - 4, "ranges": f"4-{world - 1}"}}
    [group] = diagnosed(observation(4, roster(range(4), joins=[held]))).status["missing"]
    assert (group["cause"], group["rankCount"]) == ("NoSuchRank", world - 4)


def test_stays_small_and_printable_with_thousands_missing_for_many_reasons():
    hostile = "\x1b]0;title\x07\u202e[red]\n" * 500
    odd = [
        worker(i, obstacle=list(Cause)[i % 7 + 3], detail=hostile) for i in range(1, 4000, 2) if i % 7 != 6
    ]
    held = join(4000, range(1, 4000, 2))
    status = diagnosed(observation(4000, roster(range(4000), joins=[held]), odd=odd)).status
    assert sum(group["rankCount"] for group in status["missing"]) == 2000
    assert status["message"].isprintable()
    assert status["message"].endswith("more ranks for other reasons")
    assert status["ranks"]["missing"].endswith(",...")
    assert len(json.dumps(status)) < 10_000


def test_the_timeout_counts_from_the_first_arrival_and_blames_the_absent_rank():
    seen = lacking_rank_2(rendezvous_timeout=30)
    assert diagnosed(seen, now=T0 + 39).verdict is None
    verdict = diagnosed(seen, now=T0 + 40).verdict
    assert (
        verdict["message"]
        == "waiting for rank 2: pod llama-0-2 on node gpu-2 started but has not reached init"
    )
    assert (verdict["reason"], verdict["rank"], verdict["pod"]) == ("RendezvousTimeout", 2, "llama-0-2")


def test_no_timeout_on_a_later_init_or_without_a_roster():
    started = diagnosed(observation(4, roster(range(4), joins=[join(4, sealed_at=T0 + 11)])))
    again = diagnosed(lacking_rank_2(rendezvous_timeout=1), started)
    assert (again.verdict, again.complete, again.status["ranks"]["missing"]) == (None, True, "2")
    assert diagnosed(observation(4, None, rendezvous_timeout=1), diagnosed(lacking_rank_2())).verdict is None


def test_ranks_that_gave_up_waiting_are_not_blamed():
    error = {
        "kind": "timeout",
        "message": "timed out",
        "rank": 0,
        "node": "worker-0",
        "at": T0 + 20,
        "count": 3,
    }
    quitter = worker(0, failure=Exit(T0 + 21, 1))
    after = observation(4, roster(range(4), errors=[error]), odd=[quitter])
    leaving = observation(4, roster(range(4), errors=[error], joins=[join(4, [0, 1, 2])]))
    result = diagnosed(after, diagnosed(leaving, diagnosed(lacking_rank_2())), T0 + 22)
    failure = result.failure
    assert result.status["ranks"]["missing"] == "2"
    assert (failure["reason"], failure["pod"]) == ("RendezvousTimeout", "llama-0-2")


def after_init(deaths, odd, procs=1):
    sealed = join(4 * procs, present=range(4), sealed_at=T0 + 11)
    return observation(4, roster(range(4), joins=[sealed], deaths=deaths), procs, odd)


VICTIM = worker(0, failure=Exit(T0 + 12, 1, last_words=PEER_CLOSED))


@pytest.mark.parametrize(
    ("culprit", "odd", "words"),
    [
        (death(2, 12.6, "raised", "KeyError: 'lr'"), [], "crashed (KeyError: 'lr')"),
        (
            death(2, 12.6, "vanished"),
            [worker(2, failure=Exit(T0 + 13, 137, Cause.OOM_KILLED))],
            "was OOMKilled",
        ),
        (death(2, 12.4, "exited"), [worker(2, failure=Exit(T0 + 13, 3))], "crashed (exit code 3)"),
        (death(2, 12.4, "exited"), [worker(2, succeeded=True)], "exited while other ranks still needed it"),
    ],
)
def test_the_first_failure_is_not_the_victim_that_ended_sooner(culprit, odd, words):
    failure = diagnosed(after_init([death(0, 12.5, "raised", PEER_CLOSED), culprit], [VICTIM, *odd])).failure
    assert (failure["rank"], failure["pod"], failure["node"]) == (2, "llama-0-2", "gpu-2")
    assert words in failure["message"]


@pytest.mark.parametrize("words", ["EOF: end of file", "eof"])
def test_an_rpc_end_of_file_marks_a_victim(words):
    error = f"RuntimeError: {words} (this error originated at tensorpipe/transport/uv/connection_impl.cc:132)"
    victim, culprit = (
        worker(0, failure=Exit(T0 + 12, 1, last_words=error)),
        worker(2, failure=Exit(T0 + 13, 137)),
    )
    assert diagnosed(after_init([], [victim, culprit])).failure["pod"] == "llama-0-2"


def test_an_eviction_outranks_the_exits_that_it_caused():
    evicted = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": timestamp(T0 + 12)}
    status = {"conditions": [evicted], "containerStatuses": [container(terminated=ended(143, at=12))]}
    deaths = [death(2, 12.2, "vanished"), death(0, 12.3, "vanished")]
    failure = diagnosed(after_init(deaths, [VICTIM, pod_record(pod(2, status))])).failure
    assert (failure["reason"], failure["pod"]) == ("Disrupted", "llama-0-2")


def deleted(index, at):
    return pod_record(pod(index, {}, deletionTimestamp=timestamp(T0 + at)))


@pytest.mark.parametrize("error", ["KeyError: 'lr'", "DistStoreError: wait timeout"])
@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("with_deaths", [True, False])
def test_pods_that_are_deleted_after_a_failure_are_not_blamed(error, delay, with_deaths):
    crashed = pod_record(
        pod(2, {"containerStatuses": [container(terminated=ended(1, at=12, message=error))]})
    )
    deaths = [death(2, 12.1, "raised", error), death(0, 12.9 + delay, "vanished"), death(1, 16, "vanished")]
    seen = after_init(deaths if with_deaths else [], [deleted(0, 12 + delay), crashed])
    failure = diagnosed(seen).failure
    blamed = ("Crashed", "llama-0-2") if error.startswith("KeyError") else ("LostPeer", None)
    assert (failure["reason"], failure.get("pod")) == blamed


def test_a_deletion_is_blamed_if_its_victim_ends_within_the_same_second():
    victim = pod_record(pod(0, {"containerStatuses": [container(terminated=ended(1, at=12))]}))
    deaths = [death(2, 12.1, "vanished"), death(0, 12.2, "raised", PEER_CLOSED)]
    failure = diagnosed(after_init(deaths, [victim, deleted(2, 12)])).failure
    assert (failure["reason"], failure["pod"]) == ("Disrupted", "llama-0-2")


def test_the_kubelet_reports_its_eviction_only_after_the_exit_that_it_caused():
    evicted = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    status = {
        "conditions": [evicted | {"lastTransitionTime": timestamp(T0 + 14)}],
        "containerStatuses": [container(terminated=ended(137, at=12))],
    }
    deaths = [death(2, 11.8, "vanished"), death(0, 11.9, "raised", PEER_CLOSED)]
    failure = diagnosed(after_init(deaths, [VICTIM, pod_record(pod(2, status))])).failure
    assert (failure["reason"], failure["pod"]) == ("Disrupted", "llama-0-2")


def test_a_rank_that_finished_well_is_not_blamed_for_its_sibling():
    deaths = [death(4, 12, "exited", index=2), death(5, 13, "raised", "OSError: full", index=2)]
    assert diagnosed(after_init(deaths, [worker(2, failure=Exit(T0 + 14, 1))], procs=2)).failure["rank"] == 5


def test_the_first_failure_outlives_pods_store_and_attempt():
    seen = after_init([death(2, 12, "raised", "KeyError: 'lr'")], [worker(2, failure=Exit(T0 + 13, 1))])
    result = first = diagnosed(seen)
    for later in (
        replace(seen, roster=None, workers=[worker(1, failure=Exit(T0 + 11, 143))]),
        replace(seen, roster=None, workers=[]),
        replace(seen, workers=[], attempt=1),
    ):
        result = diagnosed(later, result)
        assert result.status["firstFailure"] == first.failure
    assert (result.failure, result.complete) == (None, False)
    assert result.status["timeline"][0]["failure"] == first.failure["message"]


@pytest.mark.parametrize(
    ("key", "waiting", "writer"),
    [
        ("/default_pg/0//cpu//0/3", [0], "rank 3 in pod llama-0-3 on node gpu-3"),
        ("/rpc_prefix_0/names/1", [0], "rank 1 in pod llama-0-1 on node gpu-1"),
        ("/default_pg/0//2//cpu//0/1", [0], "member 1 of process group 2"),
        ("/default_pg/0//cuda//0", [1], "rank 0 in pod llama-0-0 on node gpu-0"),
        ("/vocabulary", [0, 1, 3], "rank 2 in pod llama-0-2 on node gpu-2"),
        ("/vocabulary", [0], "one of ranks 1-3"),
    ],
)
def test_a_long_wait_names_its_writer(key, waiting, writer):
    seen = after_init([], [])
    seen.roster["waits"] = [{"key": key, "since": T0, "ranks": rank_set(waiting), "nodes": nodes(waiting)}]
    assert f"for key {key}, which {writer} should write" in diagnosed(seen).status["message"]


def test_the_timeline_names_the_slowest_pods_and_keeps_five_attempts():
    sealed = join(4, sealed_at=T0 + 12, slowest=[(3, 11.5), (0, 10)])
    seen = observation(4, roster(range(4), joins=[sealed]), odd=[worker(1, scheduled=T0 + 6, started=T0 + 8)])
    result = diagnosed(seen)
    stages = [
        (stage["name"], stage["seconds"], stage.get("slowest", [{}])[0].get("pod"))
        for stage in result.status["timeline"][0]["stages"]
    ]
    assert stages == [
        ("StoreReady", 2, None),
        ("Scheduled", 6, "llama-0-1"),
        ("Started", 8, "llama-0-1"),
        ("Joined", 11.5, "llama-0-3"),
        ("Complete", 12, None),
    ]
    for attempt in range(1, 9):
        result = diagnosed(replace(seen, attempt=attempt), result)
    assert [entry["attempt"] for entry in result.status["timeline"]] == [4, 5, 6, 7, 8]


def test_a_lasting_stall_changes_nothing_and_is_told_once():
    seen = lacking_rank_2([worker(2, obstacle=Cause.IMAGE_PULL)])
    first = diagnosed(seen, now=T0 + 30)
    assert [event.reason for event in first.events] == ["ImagePull", "RendezvousStalled"]
    later = diagnosed(seen, first, now=T0 + 3000)
    assert (later.events, later.status) == ([], first.status)


def test_needs_only_the_standard_library():
    code = "import sys; sys.path[:0] = sys.argv[1:]; import rallypoint_operator.diagnosis"
    subprocess.run(
        [sys.executable, "-S", "-c", code, *(p for p in sys.path if "site-packages" not in p)], check=True
    )
