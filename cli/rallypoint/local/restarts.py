"""`run --max-restarts`: each node runs under a supervisor, and the coordinator decides, as on a cluster."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from rallypoint.local.children import GRACE_SECONDS, Children, LocalProcess
from rallypoint.local.store import LocalStore, Service
from rallypoint.local.watch import Watch
from rallypoint_common.errors import SetupError
from rallypoint_contracts.restart_policy import RestartPolicy
from rallypoint_contracts.restarts import GangPlan, Ledger, RestartRules
from rallypoint_coordinator.service import read_ledger
from rallypoint_operator.worker_env import JobShape, node_name
from rallypoint_supervisor import names

SUPERVISOR = (sys.executable, "-I", "-S", str(Path(names.__file__).with_name("__main__.py")))
_LEDGER_SECONDS, _WATCH_SECONDS = 0.1, 0.5


def plan_of(shape: JobShape, max_restarts: int, stall_timeout: float | None) -> GangPlan:
    return GangPlan(
        tuple((role.name, role.nodes, role.procs_per_node) for role in shape.roles),
        shape.master_addr,
        RestartRules(RestartPolicy(max_restarts), stall_timeout),
        grace=GRACE_SECONDS,
        connect=shape.connect,
        recreates=False,
    )


def supervisor_variables(plan: GangPlan, index: int, sidecar: Service) -> dict[str, str]:
    return {
        names.SOCKET: str(sidecar.folder / names.SOCKET_FILE),
        names.SLOT: node_name(plan.roles[0][0], index),
        names.POD: str(index),
        names.GRACE: str(plan.grace),
    }


def follow(
    children: Children, store: LocalStore, nodes: Sequence[LocalProcess], shape: JobShape, timeout: float
) -> int:
    """The job's exit code. `timeout` is that of each rendezvous."""
    told, watches, next_look = -1, {}, 0.0
    while not children.signals:
        store.check()
        # Before the ledger is read, which is final by the time that a supervisor ends by its order.
        ended = [index for index, node in enumerate(nodes) if node.code is not None]
        ledger = read_ledger(store.registrar_host.folder)
        told = _tell_restarts(children, ledger, told)
        if ledger and ledger.step in ("finish", "quit"):
            if len(ended) == len(nodes):
                return _outcome(children, ledger)
        elif ended:
            raise SetupError(f"the supervisor of node {ended[0]} ended with code {nodes[ended[0]].code}")
        elif ledger and ledger.step == "run" and time.monotonic() >= next_look:
            next_look = time.monotonic() + _WATCH_SECONDS
            if ledger.attempt not in watches:
                started = [LocalProcess(node.process, ledger.since) for node in nodes]
                watches = {ledger.attempt: Watch(shape, started, timeout)}
            if (code := _look(children, store, watches[ledger.attempt], ledger.attempt)) is not None:
                return code
        children.wait(_LEDGER_SECONDS)
    return 128 + children.signals[0]


def _look(children: Children, store: LocalStore, watch: Watch, attempt: int) -> int | None:
    """To its watch, each attempt is a job of its own. It ends only one whose ranks cannot meet."""
    roster = store.roster()
    roster = {**roster, "attempt": 0} if roster and roster["attempt"] == attempt else None
    step = watch.step(roster, time.time(), store.registrar_host.name, store.progress() if roster else None)
    _say(children, *step.lines)
    return step.exit_code


def _tell_restarts(children: Children, ledger: Ledger | None, told: int) -> int:
    """Returns the last attempt whose end has been told."""
    for ending in ledger.endings if ledger else ():
        if ending.attempt > told:
            told = ending.attempt
            _say(children, f"{ending.failure['message']}; restarting as attempt {told + 1}")
    return told


def _outcome(children: Children, ledger: Ledger) -> int:
    if ledger.step == "finish":
        return 0
    if (last := ledger.last) is None:
        _say(children, f"cannot restart: {ledger.fallback}")
        return 1
    _say(children, last.failure["message"] + (f" ({last.why})" if last.why else ""))
    return last.failure.get("exitCode") or 1


def _say(children: Children, *lines: str) -> None:
    if lines:
        children.wait(0)  # what the nodes said first comes first
    for line in lines:
        click.echo(f"rallypoint: {line}", err=True)
