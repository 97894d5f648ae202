"""Judges a gang's store from its pods and from what its shards report."""

from dataclasses import dataclass, field, replace

from rallypoint_contracts.restarts import Ledger
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.shard_status import ShardStatus
from rallypoint_contracts.stalls import ProgressReport
from rallypoint_operator.children.store import UNSAFE_SYSCTLS
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.observed import Observed, Pod
from rallypoint_operator.gang.plan import Rejection
from rallypoint_operator.gang.shard_troubles import first_trouble
from rallypoint_operator.spec.model import Store


@dataclass(frozen=True)
class StoreReports:
    statuses: dict[str, ShardStatus] = field(default_factory=dict)
    """Each shard's /status, by pod name."""
    roster: Roster | None = None
    unreadable: str = ""
    """Why an answer could not be used, if one could not."""
    complaints: dict[str, str] = field(default_factory=dict)
    """What /readyz says on each shard that is not ready."""
    renewed_at: float | None = None
    """When the generation was seen to rise. An injected gang's sidecars raise it only after a loss."""
    progress: ProgressReport | None = None
    progress_is_old: bool = False
    """Shard 0 has not answered just now, so the report may be shown but not acted on."""
    ledger: Ledger | None = None
    """The last that was read, of a gang that restarts in place."""

    def of_attempt(self, attempt: int) -> "StoreReports":
        """For a gang whose attempts are the store's generations. A shard keeps its backlog through them."""
        statuses = {
            name: status if status["attempt"] == attempt else _between_generations(status)
            for name, status in self.statuses.items()
        }
        roster = self.roster if self.roster and self.roster["attempt"] == attempt else None
        progress = self.progress if roster else None
        return replace(self, statuses=statuses, roster=roster, renewed_at=None, progress=progress)

    @property
    def needed(self) -> list[str]:
        """The shards that lack data which a rank has asked for."""
        return sorted(name for name, status in self.statuses.items() if status["lost"])

    @property
    def emptied(self) -> list[str]:
        """The shards that lack data, asked for or not."""
        return sorted(
            name for name, status in self.statuses.items() if status["lost"] or status.get("data_lost")
        )


def _between_generations(status: ShardStatus) -> ShardStatus:
    return {"backlog": status["backlog"], "attempt": None, "lost": False}


def _own_pods(observed: Observed) -> list[Pod]:
    return [pod for pod in observed.shards if observed.shard_set and pod.owner_uid == observed.shard_set.uid]


def sysctl_refusal(observed: Observed) -> str:
    """Why the shard set's pods were turned away for their sysctls, if they were."""
    for pod in _own_pods(observed):
        if pod.sysctl_refusal:
            return f"the kubelet of node {pod.state.host} refuses the sysctls: {pod.sysctl_refusal}"
    rejection = observed.pod_rejections.get(observed.shard_set.uid, "") if observed.shard_set else ""
    why = rejection.rpartition(" is forbidden: ")[2]
    return f"admission refuses the sysctls: {why}" if "sysctl" in why.lower() else ""


def tuning_advice() -> str:
    return (
        f"An administrator can start the kubelets with --allowed-unsafe-sysctls={','.join(UNSAFE_SYSCTLS)}, "
        "and exempt the namespace from Pod Security's baseline and restricted levels"
    )


def store_ready(
    observed: Observed,
    rejection: Rejection | None = None,
    reports: StoreReports | None = None,
    now: float = 0,
) -> Condition:
    """Without `now`, no shard counts as late."""
    ready = _shards_ready(observed, reports or StoreReports(), now)
    if rejection and not ready.holds:
        return Condition("StoreReady", False, rejection.reason, rejection.message)
    return ready


def _shards_ready(observed: Observed, reports: StoreReports, now: float) -> Condition:
    shard_set = observed.shard_set
    if shard_set is None or shard_set.deleting:
        return Condition("StoreReady", False, "NoShards", "the store has no shards")
    pods = sorted((pod for pod in _own_pods(observed) if not pod.gone), key=lambda pod: pod.name)
    too_few = sum(not pod.ended for pod in pods) < shard_set.replicas
    if too_few and (rejection := observed.pod_rejections.get(shard_set.uid)):
        return Condition("StoreReady", False, "Rejected", rejection)
    unready = [pod for pod in pods if not pod.ready or pod.deleting or pod.ended]
    if trouble := first_trouble(unready, reports.complaints, now):
        return Condition("StoreReady", False, trouble.reason, trouble.message)
    if unready or too_few:
        return Condition("StoreReady", False, "ShardsNotReady", "the shards are not ready yet")
    return Condition("StoreReady", True, "ShardsReady", "every shard is ready")


def store_tuned(options: Store, observed: Observed, reports: StoreReports) -> Condition | None:
    """None until every shard has said what the kernel granted."""
    granted = [status["backlog"] for status in reports.statuses.values()]
    if observed.shard_set is None or len(granted) < max(observed.shard_set.replicas, 1):
        return None
    if min(granted) >= options.backlog:
        return Condition(
            "StoreTuned", True, "BacklogGranted", f"the kernel granted a backlog of {min(granted)}"
        )
    shortfall = f"the kernel granted a backlog of {min(granted)}, not {options.backlog}"
    if options.tuning == "Off":
        message = f"{shortfall}, since store.tuning is Off. To raise it, use Auto. {tuning_advice()}"
        return Condition("StoreTuned", False, "TuningOff", message)
    if because := observed.shard_set.untuned_because:
        return Condition(
            "StoreTuned", False, "SysctlForbidden", f"{shortfall}, since {because}. {tuning_advice()}"
        )
    return Condition("StoreTuned", False, "BacklogLimited", f"{shortfall}, although the sysctls were set")
