"""Follows torchrun, and tells its workers which launch they belong to."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from typing import Any

from . import gateway, internals, names, workers

UNCAPTURED = "uncaptured"
_lacking: str | None = f"{internals.LAUNCHER}.api"


class Launcher:
    """One call of launch_agent. `launch` is the name of its key space, once its store is captured."""

    running: Launcher | None = None

    def __init__(self, config: Any) -> None:
        self.min_nodes: int = config.min_nodes
        self.max_nodes: int = config.max_nodes
        rank = config.rdzv_configs.get("rank") if config.rdzv_backend == "static" else None
        self.node_rank = None if rank is None else int(rank)
        self.is_c10d = config.rdzv_backend == "c10d"
        self.run_id = str(config.run_id)
        # Where the user has said who hosts the c10d store, nobody else does.
        self.may_host = self.is_c10d and "is_host" not in config.rdzv_configs
        self.lacking = internals.lacking_for_backend(config.rdzv_backend)
        self.launch = UNCAPTURED
        self.exports: dict[str, str] = {}

    def captured(self, space: str) -> None:
        self.launch = space
        # Otherwise c10d would host its workers' store itself, on a random port.
        os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        self.exports["TORCHELASTIC_USE_AGENT_STORE"] = "False"

    def tell(self, worker: dict[str, str]) -> None:
        worker.update(self.exports)
        worker[names.LAUNCH] = self.launch
        worker[names.LAUNCH_ADDRESS] = f"{worker['MASTER_ADDR']}:{worker['MASTER_PORT']}"


def lacking() -> str | None:
    """The name without which the hook cannot follow this process's launcher."""
    return Launcher.running.lacking if Launcher.running else _lacking


def install(api: Any) -> None:
    """Patch torch.distributed.launcher.api, if it is as we know it."""
    global _lacking
    _lacking = internals.lacking_for_launchers()
    if _lacking:
        return
    agent: Any = sys.modules[internals.AGENT]
    launch_agent, start_processes = api.launch_agent, agent.start_processes
    signature = inspect.signature(start_processes)

    @functools.wraps(launch_agent)
    def launch(config: Any, *args: Any, **kwargs: Any) -> Any:
        _refuse_hopeless(config)
        _tell_of_foreign_backend(config)
        Launcher.running = Launcher(config)
        try:
            return launch_agent(config, *args, **kwargs)
        finally:
            Launcher.running = None

    @functools.wraps(start_processes)
    def start(*args: Any, **kwargs: Any) -> Any:
        if Launcher.running is None:
            return start_processes(*args, **kwargs)
        environments = signature.bind(*args, **kwargs).arguments["envs"]
        for worker in environments.values():
            Launcher.running.tell(worker)
        context = start_processes(*args, **kwargs)
        with contextlib.suppress(AttributeError, KeyError, ValueError):
            workers.follow(context, environments)
        return context

    api.launch_agent, agent.start_processes = launch, start


def _tell_of_foreign_backend(config: Any) -> None:
    """Such a rendezvous may take in nodes from outside the job, which only a stock store can serve."""
    if config.rdzv_backend not in internals.BACKENDS:
        gateway.bypass(f"torchrun meets through the back end {config.rdzv_backend}, not static or c10d")
    elif str(config.rdzv_configs.get("store_type")).strip().lower() == "file" and config.max_nodes > 1:
        gateway.bypass("torchrun meets through a file (store_type=file)")


def _refuse_hopeless(config: Any) -> None:
    # --standalone means localhost:0, or in older releases localhost:29400, with a random run id.
    if config.min_nodes > 1 and (config.rdzv_endpoint == "localhost:0" or "--standalone" in sys.argv[1:2]):
        message = (
            f"torchrun --standalone would wait for {config.min_nodes} nodes that cannot find it (the "
            "number comes from PET_NNODES). Drop --standalone to train on all nodes, or add --nnodes 1"
        )
        gateway.report("standalone", message)
        raise SystemExit(f"rallypoint: {message}")
