"""The one reconcile loop: observe, decide, write the status, act. A policy supplies what differs by kind.

The status is written first, and only over the version that the plan was made from. So nothing is done on a
plan that a change has overtaken, and an operator that dies at any point carries on from the status. What a
reconciler remembers only saves requests.
"""

import asyncio
import logging
import math
import random
import time
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from rallypoint_contracts.stalls import ProgressReport
from rallypoint_contracts.status import JobStatus
from rallypoint_operator.control import stores
from rallypoint_operator.control.cluster import ChildRejected, Cluster
from rallypoint_operator.control.events import Events
from rallypoint_operator.control.loops import RESYNC_SECONDS
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.control.reports import StoreReader
from rallypoint_operator.control.retries import Retries
from rallypoint_operator.gang.observed import GangKey
from rallypoint_operator.gang.pacing import write_interval
from rallypoint_operator.gang.plan import Plan, Rejection
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.names import Gang, Json

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    """A plan, and what it was made from."""

    holder: Json | None
    """The object that holds the status, if there is one yet."""
    before: JobStatus
    plan: Plan
    attempt: int
    """The one that the plan's Events belong to."""


class Policy(Protocol):
    """One gang, as its kind of owner sees it."""

    @property
    def gang(self) -> Gang: ...

    @property
    def status(self) -> JobStatus:
        """The stored one, or empty."""

    @property
    def is_over(self) -> bool:
        """Nothing is left to reconcile."""

    async def reread(self) -> None:
        """Brings the holder of the status up to now."""

    def needs_lists(self) -> bool:
        """False if the gang can have no children that the mirror lacks, or none that matter."""

    async def decide(self, reports: StoreReports, rejection: Rejection | None) -> Decision: ...

    def lacks_children(self, plan: Plan) -> bool:
        """Whether `provide` would create something that must never be made on stale knowledge."""

    async def write_status(self, decision: Decision) -> bool:
        """False if the holder has changed or gone since the plan was made."""

    async def provide(self, plan: Plan) -> None:
        """Raises ChildRejected."""

    async def expire(self, decision: Decision) -> None: ...


class Reconciler:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._cluster, self._policy = cluster, policy
        self._reader, self._retries, self._events = StoreReader(cluster), Retries(), Events(cluster.api)
        self._written_at = -math.inf
        # The watches may not have listed its children yet.
        self._resync_at = -math.inf if policy.needs_lists() else time.monotonic() + RESYNC_SECONDS

    @property
    def progress(self) -> ProgressReport | None:
        return self._reader.progress

    async def reconcile(self) -> float | None:
        """One pass. Returns the longest wait before the next, or None when the gang is gone."""
        if (decision := await self._decide()) is None:
            return None
        try:
            wake_after = await self._apply(decision)
        except ChildRejected as error:
            self._retries.refused(error)
            # At once, to tell of it. But where the status itself was refused, that would be a busy loop.
            wake_after = 0 if self._policy.status == decision.plan.status else self._retries.delay
        if self._policy.is_over:
            return None
        retry = self._retries.delay if self._retries.rejection else math.inf
        return min(wake_after, retry, self._events.delay, self._resync_at - time.monotonic())

    async def _decide(self) -> Decision | None:
        fresh = time.monotonic() >= self._resync_at
        decision = await self._observe(fresh)
        if decision and not fresh and self._cannot_be_undone(decision):
            return await self._observe(afresh=True)
        return decision

    async def _observe(self, afresh: bool) -> Decision | None:
        policy = self._policy
        if afresh:
            await policy.reread()
            if policy.needs_lists():
                await self._cluster.refresh(policy.gang)
            self._resync_at = time.monotonic() + RESYNC_SECONDS * random.uniform(1, 2)
        reports = await self._reader.read(policy.gang)
        decision = await policy.decide(reports, self._retries.rejection)
        return None if policy.is_over else decision

    def _cannot_be_undone(self, decision: Decision) -> bool:
        """Watches of different kinds run apart, so such a step is first checked against fresh lists."""
        before, plan = decision.before, decision.plan
        if plan.expired or self._releases(plan):
            return True
        if not before:  # a gang without a status has no children, so there is nothing to be wrong about
            return False
        finishes = "completionTime" in plan.status and "completionTime" not in before
        creates = plan.creates and self._retries.due and self._policy.lacks_children(plan)
        return finishes or creates or plan.status.get("attempt") != before.get("attempt")

    def _releases(self, plan: Plan) -> bool:
        return plan.store == "release" and bool(stores.parts_left(self._cluster, self._policy.gang))

    async def _apply(self, decision: Decision) -> float:
        plan, wake_after = decision.plan, decision.plan.wake_after
        if plan.status == decision.before:
            await self._post_events(decision)
        elif (wait := self._wait_to_write(decision)) > 0:
            wake_after = min(wake_after, wait)
            await self._events.flush()
        else:
            # First, since the status records them as posted. Posting one twice is harmless.
            await self._post_events(decision)
            if not await self._write_status(decision):
                return 0
        await self._act(decision)
        return wake_after

    def _wait_to_write(self, decision: Decision) -> float:
        if self._releases(decision.plan):  # what only the shards know must be on record before they go
            return 0
        return self._written_at + write_interval(decision.before, decision.plan.status) - time.monotonic()

    async def _post_events(self, decision: Decision) -> None:
        for event in decision.plan.events:
            self._events.add(self._policy.gang, decision.attempt, event)
        await self._events.flush()

    async def _write_status(self, decision: Decision) -> bool:
        if not await self._policy.write_status(decision):
            self._resync_at = -math.inf
            return False
        self._written_at = time.monotonic()
        gang, status = self._policy.gang, decision.plan.status
        if status["phase"] != decision.before.get("phase"):
            logger.info("%s/%s: %s: %s", gang.namespace, gang.name, status["phase"], status.get("message"))
        return True

    async def _act(self, decision: Decision) -> None:
        cluster, gang, plan = self._cluster, self._policy.gang, decision.plan
        for child in plan.delete:
            await cluster.delete(gang, child)
        await asyncio.gather(*(cluster.patch(gang, child, patch) for child, patch in plan.patch))
        if plan.store == "release":
            await stores.release_store(cluster, gang)
        if plan.expired:
            await self._policy.expire(decision)
        if not plan.creates:
            self._retries.clear()
        elif self._retries.due:
            await self._policy.provide(plan)
            self._retries.clear()


P = TypeVar("P", bound=Policy)


class Gangs(Generic[P]):
    """The gangs of one kind, each with its loop and its metrics for as long as it lasts."""

    def __init__(self, cluster: Cluster, metrics: JobMetrics) -> None:
        self._cluster, self._metrics = cluster, metrics
        self._policies: dict[GangKey, P] = {}

    def wake(self, key: GangKey) -> P | None:
        self._cluster.loops.wake(key)
        return self._policies.get(key)

    def add(self, policy: P) -> P:
        gang, reconciler = policy.gang, Reconciler(self._cluster, policy)
        self._policies[gang.key] = policy

        async def one_pass() -> float | None:
            delay = await reconciler.reconcile()
            if delay is None:
                self._forget(gang)
            elif status := policy.status:
                self._metrics.record(gang.namespace, gang.name, status, reconciler.progress)
            return delay

        self._cluster.loops.start(gang.key, f"{gang.namespace}/{gang.name}", one_pass)
        return policy

    def _forget(self, gang: Gang) -> None:
        del self._policies[gang.key]
        others = (policy.gang for policy in self._policies.values())
        if not any((other.namespace, other.name) == (gang.namespace, gang.name) for other in others):
            self._metrics.forget(gang.namespace, gang.name)
