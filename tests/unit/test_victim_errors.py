"""`rallypoint run`, the operator and `rallypoint explain` agree on which errors mark a victim."""

import io
from pathlib import Path

import pytest

from rallypoint.explain.scan import scan
from rallypoint.explain.signature import Weight
from rallypoint.explain.signatures import SIGNATURES, TRACEBACK
from rallypoint.local.children import LocalProcess
from rallypoint.local.watch import Watch
from rallypoint_contracts.victim_errors import VictimError, marks_lost_store
from rallypoint_operator.diagnosis import diagnose, pod_record
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.worker_env import JobShape, Role
from support.rosters import T0, death, join, observation, pod, roster

ROWS = (Path(__file__).parent / "data/pytorch-errors.tsv").read_text().splitlines()
RECORDED = [row.split("\t")[2] for row in ROWS]
MESSAGES = [
    *(text if "Error: " in text else f"RuntimeError: {text}" for text in RECORDED),
    "DistBackendError: NCCL error: ncclRemoteError: A call failed possibly due to a network error",
    "torch.distributed.elastic.rendezvous.api.RendezvousClosedError: closed",
    "torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection has failed.",
    "DistBackendError: socketProgress: Connection closed by remote peer gpu-3<51200>",
    "ConnectionResetError: [Errno 104] Connection reset by peer",
    "KeyError: 'lr'",
    "BrokenPipeError: [Errno 32] Broken pipe",
]


def signature_of(message):
    [sighting] = scan(io.BytesIO(f"{TRACEBACK}\n{message}\n".encode()))
    return sighting.signature


def operator_takes_for_a_victim(message):
    """Pod 0 ends with the message, and pod 1 is killed later."""

    def ended(index, code, words):
        state = {"terminated": {"exitCode": code, "finishedAt": timestamp(T0 + 12 + index), "message": words}}
        return pod_record(pod(index, {"containerStatuses": [{"name": "main", "state": state}]}))

    seen = observation(2, None, odd=[ended(0, 1, message), ended(1, 137, "")])
    return diagnose(seen, {}, T0 + 15).failure["pod"] == "llama-0-1"


def run_takes_for_a_victim(message):
    nodes = [LocalProcess(None, T0, T0 + 12, 1), LocalProcess(None, T0, T0 + 13, 137)]
    deaths = [death(0, 11.5, "raised", message), death(1, 12.5, "vanished")]
    watch = Watch(JobShape([Role("worker", 2, 1)], "127.0.0.1"), nodes, 600)
    step = watch.step(roster(range(2), joins=[join(2, sealed_at=T0 + 11)], deaths=deaths), T0 + 15)
    return step.exit_code == 137


@pytest.mark.parametrize("message", MESSAGES, ids=lambda message: signature_of(message).name)
def test_all_three_agree(message):
    weight, victim = signature_of(message).weight, operator_takes_for_a_victim(message)
    assert run_takes_for_a_victim(message) == victim
    if weight in (Weight.ECHO, Weight.CRASH):
        assert victim == (weight is Weight.ECHO)


def test_every_echo_comes_from_the_table_and_has_an_example():
    echoes = {signature for signature in SIGNATURES if signature.weight is Weight.ECHO}
    assert {echo.pattern for echo in echoes} <= {error.pattern for error in VictimError}
    assert echoes <= set(map(signature_of, MESSAGES))


def test_a_taken_port_is_the_ranks_own_failure():
    assert not operator_takes_for_a_victim(next(text for text in MESSAGES if "EADDRINUSE" in text))


def test_a_lost_peer_is_not_a_lost_store():
    assert not any(marks_lost_store(text) for text in MESSAGES if "gloo/" in text or "tensorpipe/" in text)
    assert marks_lost_store("RuntimeError: Broken pipe")
