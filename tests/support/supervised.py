"""A gang that restarts in place, as plain processes. The test plays the kubelet and the Job controller."""

import contextlib
import itertools
import os
import tempfile
from pathlib import Path

from rallypoint.local.restarts import SUPERVISOR
from rallypoint_contracts import wire
from rallypoint_contracts.restart_policy import RestartPolicy
from rallypoint_contracts.restarts import GangPlan, RestartRules
from rallypoint_coordinator.service import read_ledger
from rallypoint_operator import worker_env
from rallypoint_supervisor import names
from support.jobs import PATIENCE, Node, base_environment
from support.processes import Services, free_port, wait_until


class SupervisedGang:
    def __init__(self, command, nodes=2, spares=0, shards=1, stall_timeout=None, relayed=False, **plan):
        self._relayed = relayed
        self._command, self._slots, self._shard_count = command, range(nodes + spares), shards
        rules = RestartRules(RestartPolicy(100), stall_timeout)
        self.plan = GangPlan((("node", nodes, 1),), "127.0.0.1", rules, **{"recreates": False} | plan)
        self._shape = worker_env.JobShape([worker_env.Role("node", nodes, 1)], "127.0.0.1", free_port())
        self.pods, self.sidecars, self._numbers = {}, {}, itertools.count()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # Not pytest's folder: the path of a Unix socket must be short.
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gang-")))
            self._services = stack.enter_context(Services(self._folder))
            stack.callback(self._end)
            self.shards = self._services.tier(self._shard_count)
            for slot in self._slots:
                self.start(slot)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _end(self):
        print(self.ledger(), self.shards[0].log()[-3000:])
        for name, pod in self.pods.items():
            pod.kill()
            print(f"--- pod {name}, exit code {pod.code}\n{pod.output[-3000:]}")
            print(self.sidecars[name].log()[-2000:])

    def start(self, slot):
        """A pod is named `<slot>.<a number of its own>`."""
        name = f"{slot}.{next(self._numbers)}"
        hook_dir = self._folder / name
        flags = [
            "--hook-dir",
            hook_dir,
            "--node",
            f"node-{slot}",
            "--in-place",
            wire.encode(self.plan).decode(),
        ]
        sidecar = self._services.relayed if self._relayed else self._services.sidecar
        self.sidecars[name] = sidecar(self.shards, *flags)
        variables = worker_env.worker_variables(self._shape, self._shape.roles[0], 0, str(hook_dir)) | {
            names.SOCKET: str(hook_dir / names.SOCKET_FILE),
            names.SLOT: f"node-{slot}",
            names.POD: name,
            names.ADDRESS: f"127.0.0.{slot + 1}",
            names.GRACE: str(self.plan.grace),
            "POD": name,
            "TMPDIR": str(self._folder),
        }
        environment = worker_env.process_environment(base_environment(), variables)
        argv = [*SUPERVISOR, *map(os.fspath, self._command)]
        self.pods[name] = Node(argv, environment, self._folder / f"{name}.log")
        return name

    def ledger(self):
        return read_ledger(self.shards[0].data)

    def running(self, attempt):
        """The pods that hold this attempt's seats, once it has been ordered."""
        wait_until(
            lambda: (now := self.ledger()) and (now.attempt, now.step) == (attempt, "run"), "the attempt"
        )
        return [holder.pod for holder in self.ledger().holders.values()]

    def check(self):
        ledger = self.ledger()
        assert ledger is None or ledger.step != "quit"

    def finish(self):
        """All that the pods have said."""
        wait_until(
            lambda: self.check() or all(pod.code is not None for pod in self.pods.values()), "", PATIENCE
        )
        assert self.ledger().step == "finish"
        return "".join(pod.output for pod in self.pods.values())

    def delete(self, name, replace=True):
        self.pods[name].process.terminate()
        self.pods[name].wait()
        self._remove(name, replace)

    def kill(self, name, replace=True):
        """With its sidecar first, so that it goes without a word."""
        self.sidecars[name].kill()
        self.pods[name].kill()
        self._remove(name, replace)

    def _remove(self, name, replace):
        self.sidecars[name].process.terminate()
        self.sidecars[name].process.wait()
        if replace:
            self.start(int(name.partition(".")[0]))

    def kill_sidecar(self, name):
        self.sidecars[name].kill()
        self.sidecars[name].start().ready()

    def kill_shard(self, index):
        shard = self.shards[index % len(self.shards)]
        shard.kill()
        shard.start().ready()

    def without_operator(self):
        return contextlib.nullcontext()
