"""Judges a gang's store from its pods and from what its shards report."""

from dataclasses import dataclass, field

from rallypoint_contracts.roster import Roster
from rallypoint_contracts.shard_status import ShardStatus
from rallypoint_operator.children.store import UNSAFE_SYSCTLS
from rallypoint_operator.diagnosis.text import some
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.observed import Observed, Pod
from rallypoint_operator.gang.plan import Rejection
from rallypoint_operator.spec.model import Store

SHARD_EVICTED = "ShardEvicted"


@dataclass(frozen=True)
class StoreReports:
    statuses: dict[str, ShardStatus] = field(default_factory=dict)
    """Each shard's /status, by pod name."""
    roster: Roster | None = None
    unreadable: str = ""
    """Why an answer could not be used, if one could not."""

    def roster_of(self, attempt: int) -> Roster | None:
        return self.roster if self.roster and self.roster["attempt"] == attempt else None

    def lost(self, attempt: int) -> list[str]:
        """The shards that lack data which this attempt has asked for."""
        statuses = self.statuses.items()
        return sorted(name for name, status in statuses if status["lost"] and status["attempt"] == attempt)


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


def store_ready(observed: Observed, rejection: Rejection | None = None) -> Condition:
    ready = _shards_ready(observed)
    if rejection and not ready.holds:
        return Condition("StoreReady", False, rejection.reason, rejection.message)
    return ready


def shard_evicted(observed: Observed, began: float) -> Condition | None:
    """The pod is soon gone, and the job may miss its data only hours later, so the status keeps this."""
    evicted = sorted(
        {pod.name for pod in observed.shards if pod.disrupted and (pod.removed_at or 0) >= began}
    )
    if not evicted:
        return None
    message = f"shard {some(evicted[:3], len(evicted))} was evicted or preempted"
    return Condition(SHARD_EVICTED, True, "Evicted", message)


def _shards_ready(observed: Observed) -> Condition:
    shard_set = observed.shard_set
    if shard_set is None or shard_set.deleting:
        return Condition("StoreReady", False, "NoShards", "the store has no shards")
    pods = sorted(
        (pod for pod in _own_pods(observed) if not pod.gone and not pod.ended), key=lambda pod: pod.name
    )
    unready = [pod for pod in pods if not pod.ready or pod.deleting]
    if len(pods) < shard_set.replicas and (rejection := observed.pod_rejections.get(shard_set.uid)):
        return Condition("StoreReady", False, "Rejected", rejection)
    for pod in unready:
        if pod.state.detail:
            message = f"shard {pod.name} is not ready ({pod.state.obstacle}: {pod.state.detail})"
            return Condition("StoreReady", False, str(pod.state.obstacle), message)
    if unready or len(pods) < shard_set.replicas:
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
