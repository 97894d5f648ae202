"""Everything that the diagnosis is told about one attempt, and the look-ups that its parts share."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from rallypoint_contracts.blame import of_death
from rallypoint_contracts.endings import ProcessEnd
from rallypoint_contracts.roster import Death, Join, Launch, MembershipError, NodeSet, Roster
from rallypoint_contracts.sets import Membership, NodeReader, order_digest
from rallypoint_contracts.status import Whereabouts
from rallypoint_operator.diagnosis.text import plain, some
from rallypoint_operator.diagnosis.workers import Exit, Worker
from rallypoint_operator.worker_env import Role, node_name

NAMES_SHOWN = 3


@dataclass(frozen=True)
class Observation:
    roles: Sequence[Role]
    workers: Sequence[Worker]
    """Those of this attempt only."""
    roster: Roster | None
    """None while it cannot be read."""
    attempt: int = 0
    began: float | None = None
    """When the attempt began, if that was before its first diagnosis."""
    store_problem: str | None = None
    """Why the store is not ready."""
    pod_problem: str | None = None
    """Why pods are not being created."""
    rendezvous_timeout: float | None = None
    uses_hook: bool = True
    noun: str = "pod"
    """What a worker is called."""

    @cached_property
    def nodes(self) -> int:
        return sum(role.nodes for role in self.roles)

    @cached_property
    def ranks(self) -> int:
        return sum(role.nodes * role.procs_per_node for role in self.roles)

    def places(self, procs_per_node: int | None = None) -> dict[str, range]:
        """Each node's ranks, by its name in the roster."""
        places, first = {}, 0
        for role in self.roles:
            size = procs_per_node or role.procs_per_node
            for index in range(role.nodes):
                places[node_name(role.name, index)] = range(first, first + size)
                first += size
        return places

    @cached_property
    def declared_places(self) -> dict[str, range]:
        return self.places()

    @cached_property
    def keeps_declared_order(self) -> bool:
        """Whether a rank's number tells its node, as far as the roster shows."""
        join = self.sealed_join
        return join is None or join["expected"] != self.ranks or is_seated_as(join, self.declared_places)

    @cached_property
    def by_node(self) -> dict[str, Worker]:
        """Of a pod and its replacement, the replacement."""
        return {worker.roster_name: worker for worker in sorted(self.workers, key=lambda w: w.created or 0)}

    @property
    def some_failed(self) -> bool:
        return any(worker.failed for worker in self.workers)

    @property
    def deaths(self) -> list[Death]:
        return self.roster["deaths"] if self.roster else []

    @cached_property
    def endings(self) -> list[ProcessEnd]:
        """A 0.1.0 shard lists only deaths."""
        if self.roster and "endings" in self.roster:
            return self.roster["endings"]
        return [of_death(**death) for death in self.deaths]

    @cached_property
    def parted(self) -> set[str]:
        """The nodes with an ending on record."""
        return {one["node"] for one in self.endings}

    @property
    def errors(self) -> list[MembershipError]:
        return self.roster["errors"] if self.roster else []

    @cached_property
    def _reader(self) -> NodeReader:
        return NodeReader(self.roster, self.declared_places.keys() | self.by_node.keys())

    def members(self, written: NodeSet | None) -> Membership:
        return self._reader.read(written) if written else Membership()

    @cached_property
    def hooks(self) -> Membership:
        return self.members(self.roster["hooks"]["nodes"] if self.roster else None)

    @cached_property
    def stepped_aside(self) -> set[str]:
        return self.nodes_with("stepped_aside")

    @cached_property
    def hooked(self) -> set[str]:
        """Those known to use the hook."""
        return set(self.hooks.known) - self.stepped_aside

    @cached_property
    def silent_sidecars(self) -> Collection[str]:
        """While the store has a problem, that may be why they are not heard."""
        written = self.roster.get("silent_sidecars") if self.roster and not self.store_problem else None
        return self.members(written).known

    @property
    def has_no_news(self) -> bool:
        """The roster is absent, or as empty as that of a store which has lost its data."""
        roster = self.roster
        return not (
            roster
            and (roster["sidecars"]["first_at"] or roster["hooks"]["first_at"] or roster["first_arrival_at"])
        )

    @cached_property
    def awaiting_name(self) -> set[str]:
        return self.nodes_with("unresolved_master")

    def hooks_may_tell_of(self, node: str, ended: Exit) -> bool:
        """Of a rank they always do, and of any other Python if an exception ended it."""
        if self.roster is None or node in self.silent_sidecars or not self.uses_hook:
            return False
        return self.roster["first_arrival_at"] is not None or ended.code == 1

    def nodes_with(self, kind: str) -> set[str]:
        findings = self.roster["findings"] if self.roster else ()
        return {node for one in findings if one["kind"] == kind for node in self.members(one["nodes"]).known}

    @cached_property
    def held_join(self) -> Join | None:
        joins = self.roster["joins"] if self.roster else ()
        return next((join for join in joins if join["sealed_at"] is None and join["joined"]), None)

    @cached_property
    def held_launch(self) -> Launch | None:
        launches = self.roster["launches"] if self.roster else ()
        return next((one for one in launches if one["complete_at"] is None and one["joined"]), None)

    @cached_property
    def sealed_join(self) -> Join | None:
        """The largest. One process that inits a world of its own has not started a larger job."""
        joins = self.roster["joins"] if self.roster else ()
        sealed = [join for join in joins if join["sealed_at"] and join["expected"] >= min(2, self.ranks)]
        return max(sealed, key=lambda join: join["expected"], default=None)

    @property
    def held_since(self) -> float | None:
        held = self.held_join or self.held_launch
        times = [held["first_at"]] if held else []
        # One that waits for its master's name has arrived too, though it cannot ask for a store yet.
        findings = self.roster["findings"] if self.roster and not self.sealed_join else ()
        return min([*times, *(found["since"] for found in findings if "since" in found)], default=None)

    def name_of(self, node: str) -> str:
        return plain(self.by_node[node].name if node in self.by_node else node)

    def whereabouts(self, node: str) -> Whereabouts:
        host = self.by_node[node].host if node in self.by_node else None
        return {"pod": self.name_of(node), "node": host} if host else {"pod": self.name_of(node)}

    def introduce(self, nodes: Iterable[str], count: int = 0) -> str:
        """'pod a on node x', or '5 pods (a on x, b on y, c on z and 2 more)'. `count` may be larger."""
        nodes = list(nodes)
        count = max(count, len(nodes))
        link = " on node " if count == 1 else " on "
        shown = [link.join(map(str, self.whereabouts(node).values())) for node in nodes[:NAMES_SHOWN]]
        if count == len(shown) == 1:
            return f"{self.noun} {shown[0]}"
        return f"{count} {self.noun}s ({some(shown, count)})"


def is_seated_as(join: Join, nodes: Iterable[str]) -> bool:
    """Whether the join's ranks follow these nodes in order. A 0.1.0 shard is taken to agree."""
    return "order" not in join or join["order"] == order_digest(nodes)
