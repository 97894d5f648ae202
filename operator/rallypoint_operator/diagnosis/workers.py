"""What is known about a worker from outside: a pod's state, or a local node's under `rallypoint run`."""

from dataclasses import dataclass, replace

from rallypoint_contracts.status import Cause
from rallypoint_contracts.victim_errors import marks_lost_store
from rallypoint_operator.worker_env import node_name


@dataclass(frozen=True, slots=True)
class SidecarCrash:
    reason: str
    code: int
    at: float


@dataclass(frozen=True, slots=True)
class Exit:
    """How a worker ended. As in a shell, signal N is code 128 + N. A pod that was taken away has no code."""

    at: float
    code: int | None
    cause: Cause = Cause.CRASHED
    last_words: str = ""
    deleted: bool = False
    """It was taken away by a plain deletion, not by eviction or preemption."""
    sidecar_crash: SidecarCrash | None = None
    """Why it lost the store, if its own sidecar is to blame."""


@dataclass(frozen=True, slots=True)
class Worker:
    name: str
    """The name that users know it by."""
    role: str
    index: int
    host: str | None = None
    created: float | None = None
    scheduled: float | None = None
    started: float | None = None
    obstacle: Cause | None = None
    """What keeps its program from running or from reaching the store right now."""
    detail: str = ""
    failure: Exit | None = None
    """Its earliest failure that is still on record, even if the container has restarted since."""
    restarted: bool = False
    succeeded: bool = False
    sidecar_crash: SidecarCrash | None = None
    """The latest."""

    @property
    def roster_name(self) -> str:
        return node_name(self.role, self.index)

    @property
    def failed(self) -> bool:
        return self.failure is not None and not self.restarted

    def after(self, crash: SidecarCrash | None) -> "Worker":
        """A rank may outlive its sidecar for hours, and fails only when it next uses the store."""
        ended = self.failure
        if crash and ended and crash.at <= ended.at and marks_lost_store(ended.last_words):
            ended = replace(ended, sidecar_crash=crash)
        return replace(self, sidecar_crash=crash, failure=ended)
