"""One local job from start to end: the store, the nodes, the watch, and the clearing up."""

import contextlib
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import click

from rallypoint.local import restarts
from rallypoint.local.children import Children, LocalProcess
from rallypoint.local.store import LOOPBACK, LocalStore, Service
from rallypoint.local.watch import Watch
from rallypoint_contracts import wire
from rallypoint_operator.worker_env import (
    ATTEMPT,
    JobShape,
    Role,
    node_name,
    process_environment,
    worker_variables,
)

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class JobSettings:
    command: Sequence[str]
    nodes: int
    procs_per_node: int
    shards: int
    rendezvous_timeout: float
    connect: Literal["Hook", "Environment"]
    stall_timeout: float | None = None


def run_job(settings: JobSettings, max_restarts: int | None = None) -> int:
    """The exit code."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rallypoint-")))
        children = stack.enter_context(Children())
        store = LocalStore(children, folder, stack)
        role = Role("node", settings.nodes, settings.procs_per_node)
        shape = JobShape([role], LOOPBACK, store.reserve_port(), settings.connect)
        plan = None if max_restarts is None else restarts.plan_of(shape, max_restarts, settings.stall_timeout)
        flags = ["--in-place", wire.encode(plan).decode()] if plan else []
        store.start([node_name(role.name, index) for index in range(role.nodes)], settings.shards, *flags)
        command = [*restarts.SUPERVISOR, *settings.command] if plan else settings.command
        nodes: list[LocalProcess] = []
        stack.callback(children.stop, nodes)
        while len(nodes) < role.nodes and not children.signals:
            environment = _environment(shape, len(nodes), store.sidecar_of(len(nodes)), folder)
            if plan:
                environment |= restarts.supervisor_variables(plan, len(nodes), store.sidecar_of(len(nodes)))
            nodes.append(children.start_node(command, environment, f"[node {len(nodes)}] "))
        if plan:
            return restarts.follow(children, store, nodes, shape, settings.rendezvous_timeout)
        watch = Watch(shape, nodes, settings.rendezvous_timeout, settings.stall_timeout)
        return _supervise(children, store, nodes, watch)


def _environment(shape: JobShape, index: int, sidecar: Service, folder: Path) -> dict[str, str]:
    if shape.connect == "Environment":
        shape = replace(shape, master_port=sidecar.port)
    # Into a pipe, Python would hold its output back. And torchrun would leave a folder behind in /tmp.
    defaults = {"PYTHONUNBUFFERED": "1", "PET_LOG_DIR": str(folder / f"torchrun-{index}")}
    variables = worker_variables(shape, shape.roles[0], index, str(sidecar.folder)) | {ATTEMPT: "0"}
    return process_environment({**defaults, **os.environ}, variables)


def _supervise(children: Children, store: LocalStore, nodes: list[LocalProcess], watch: Watch) -> int:
    next_poll, ended = 0.0, 0
    while not children.signals:
        store.check()
        now_ended = sum(node.code is not None for node in nodes)
        if now_ended > ended or time.monotonic() >= next_poll:
            next_poll, ended = time.monotonic() + _POLL_SECONDS, now_ended
            roster = store.roster()
            progress = store.progress() if roster else None
            step = watch.step(roster, time.time(), store.registrar_host.name, progress)
            if step.lines:
                children.wait(0)  # what the nodes said first comes first
            for line in step.lines:
                click.echo(f"rallypoint: {line}", err=True)
            if step.exit_code is not None:
                return step.exit_code
        children.wait(max(next_poll - time.monotonic(), 0))
    return 128 + children.signals[0]
