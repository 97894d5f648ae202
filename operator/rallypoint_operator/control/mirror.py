"""The records of every gang's objects, kept current by watch events, our own writes and fresh lists.

Those three arrive in any order, so the higher resource version wins, and a deleted object leaves a
tombstone for a while. Each kind's versions are compared only with each other.
"""

import time
from collections import defaultdict
from dataclasses import dataclass, replace

from rallypoint_operator import names
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.gang.observed import Child, GangKey, Observed, Pod, ShardSet, WorkerJob, record
from rallypoint_operator.names import Json

TOMBSTONE_SECONDS = 120
# Longer than the controllers' longest back-off, after which they report a lasting refusal again.
REJECTION_SECONDS = 3600


@dataclass(slots=True)
class _Entry:
    version: int
    child: Child
    seen: float


def _remembering(child: Child, earlier: Child) -> Child:
    """The kubelet forgets a sidecar's crash when that container next ends, which is just after the worker."""
    if isinstance(child, Pod) and isinstance(earlier, Pod) and not child.state.sidecar_crash:
        return replace(child, state=child.state.after(earlier.state.sidecar_crash))
    return child


class Mirror:
    def __init__(self) -> None:
        self._gangs: defaultdict[GangKey, dict[str, _Entry]] = defaultdict(dict)
        self._rejections: dict[str, tuple[str, str, float]] = {}

    def note(self, body: Json, deleted: bool = False) -> GangKey:
        metadata = body["metadata"]
        key = metadata["namespace"], metadata.get("labels", {}).get(names.GANG_LABEL, "")
        version, known = int(metadata["resourceVersion"]), self._gangs[key].get(metadata["uid"])
        if known is None or deleted or known.version < version:
            child = replace(record(body), gone=True) if deleted else record(body)
            child = _remembering(child, known.child) if known else child
            self._gangs[key][child.uid] = _Entry(
                max(version, known.version if known else 0), child, time.monotonic()
            )
        return key

    def note_listed(self, key: GangKey, kind: str, uids: set[str], version: int) -> None:
        """What a whole list lacks is gone, unless it is newer than the list. A watch can miss a deletion."""
        for uid, entry in self._gangs[key].items():
            if (
                entry.child.kind == kind
                and not entry.child.gone
                and uid not in uids
                and entry.version <= version
            ):
                self._gangs[key][uid] = _Entry(version, replace(entry.child, gone=True), time.monotonic())

    def note_deleting(self, key: GangKey, uid: str) -> None:
        if entry := self._gangs[key].get(uid):
            entry.child = replace(entry.child, deleting=True)

    def note_rejection(self, event: Json) -> list[GangKey]:
        """Takes a FailedCreate event, and returns the gang that it concerns, if any."""
        uid, when = event["involvedObject"].get("uid", ""), event.get("lastTimestamp") or ""
        # A StatefulSet also reports its own races with a pod that is going.
        if when >= self._rejections.get(uid, ("",))[0] and "already exists" not in event.get("message", ""):
            self._rejections[uid] = when, plain(event.get("message", "")), time.monotonic()
        return [key for key, entries in self._gangs.items() if uid in entries]

    def observed(self, key: GangKey) -> Observed:
        children = [entry.child for entry in self._gangs.get(key, {}).values()]
        pods = [child for child in children if isinstance(child, Pod)]
        present = [child for child in children if not child.gone and not isinstance(child, Pod)]
        owners = {child.uid for child in present} | {pod.owner_uid for pod in pods}
        return Observed(
            jobs=[child for child in present if isinstance(child, WorkerJob)],
            workers=[pod for pod in pods if pod.component == names.WORKER],
            shard_set=next((child for child in present if isinstance(child, ShardSet)), None),
            shards=[pod for pod in pods if pod.component == names.SHARD],
            others=[child for child in present if type(child) is Child],
            pod_rejections={uid: self._rejections[uid][1] for uid in owners if uid in self._rejections},
        )

    def sweep(self) -> None:
        now = time.monotonic()
        for key, entries in list(self._gangs.items()):
            for uid, entry in list(entries.items()):
                if entry.child.gone and now - entry.seen > TOMBSTONE_SECONDS:
                    del entries[uid]
            if not entries:
                del self._gangs[key]
        self._rejections = {
            uid: one for uid, one in self._rejections.items() if now - one[2] < REJECTION_SECONDS
        }
