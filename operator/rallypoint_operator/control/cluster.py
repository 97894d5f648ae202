"""What every controller in the operator works with: the API, the mirror of it, and the loops."""

import asyncio
import logging
from dataclasses import dataclass, field

import aiohttp

from rallypoint_operator import names
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.control.api import Api, ApiError
from rallypoint_operator.control.loops import Loops
from rallypoint_operator.control.mirror import Mirror
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.gang.observed import Child, Observed
from rallypoint_operator.gang.plan import Rejection
from rallypoint_operator.names import Gang, Json

MIRRORED_KINDS = ("Job", "StatefulSet", "Service", "NetworkPolicy", "PodDisruptionBudget", "Pod")

logger = logging.getLogger(__name__)


class ChildRejected(Exception):
    """The cluster refuses an object that a gang needs."""

    def __init__(self, reason: str, message: str, final: bool = False) -> None:
        super().__init__(message)
        self.rejection = Rejection(reason, plain(message, 1000), final)


@dataclass
class Cluster:
    api: Api
    http: aiohttp.ClientSession
    """For the shards' metrics ports. It carries no credentials."""
    installation: Installation
    mirror: Mirror = field(default_factory=Mirror)
    loops: Loops = field(default_factory=Loops)
    # Bounds the memory that lists take when every gang refreshes at start-up.
    _listing: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))

    def observed(self, gang: Gang) -> Observed:
        return self.mirror.observed(gang.key)

    async def refresh(self, gang: Gang) -> None:
        """Brings the gang's mirror up to now. Do this before a step that cannot be taken back."""
        async with self._listing:
            for kind in MIRRORED_KINDS:
                uids, version = set(), 0
                async for page in self.api.pages(kind, gang.namespace, f"{names.GANG_LABEL}={gang.id}"):
                    version = int(page["metadata"]["resourceVersion"])
                    for item in page["items"]:
                        uids.add(item["metadata"]["uid"])
                        self.mirror.note(item)
                self.mirror.note_listed(gang.key, kind, uids, version)

    async def create(self, gang: Gang, body: Json) -> Json | None:
        """Creates a child unless the gang has it. Never takes over another's object. Raises ChildRejected.

        Returns the child, or None for a Secret that exists, since the operator may read none.
        """
        kind, name = body["kind"], body["metadata"]["name"]
        try:
            created: Json | None = await self.api.create(body)
            logger.info("%s/%s: created %s %s", gang.namespace, gang.name, kind, name)
        except ApiError as error:
            if not error.already_exists:
                if error.code in (409, 429):
                    raise
                final = error.code == 422 and error.names_a_field
                reason = "InvalidSpec" if final else "Rejected"
                raise ChildRejected(reason, f"cannot create {kind} {name}: {error}", final) from None
            if kind == "Secret":
                return None
            created = await self.api.get(kind, gang.namespace, name)
        if created is None or created["metadata"].get("labels", {}).get(names.GANG_LABEL) != gang.id:
            raise ChildRejected(
                "NameTaken", f"waiting for {kind} {name}, which is not this job's, to be deleted"
            )
        if kind in MIRRORED_KINDS:
            self.mirror.note(created)
        return created

    async def patch(self, gang: Gang, child: Child, patch: Json) -> None:
        # With the UID in it, the patch cannot apply to a later object of the same name.
        patch = patch | {"metadata": patch.get("metadata", {}) | {"uid": child.uid}}
        if patched := await self.api.patch(child.kind, gang.namespace, child.name, patch):
            self.mirror.note(patched)

    async def delete(self, gang: Gang, child: Child) -> None:
        if child.deleting:
            return
        has_pods = child.kind in ("Job", "StatefulSet")
        await self.api.delete(child.kind, gang.namespace, child.name, child.uid, foreground=has_pods)
        self.mirror.note_deleting(gang.key, child.uid)
        logger.info("%s/%s: deleted %s %s", gang.namespace, gang.name, child.kind, child.name)
