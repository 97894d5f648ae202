"""Applies a whole section of a deputy's bundle from its summary, where its rows would hold no surprise.

The outcome is always that of the rows. Wherever that is not plain to see, the summary is declined.
"""

from itertools import count, repeat

from rallypoint_contracts import bundles
from rallypoint_contracts.journal import RESOLVED, UNRESOLVED, Call
from rallypoint_registrar import masks
from rallypoint_registrar.census import Census
from rallypoint_registrar.seals import Seals
from rallypoint_registrar.spaces import Spaces
from rallypoint_registrar.state import Block, Group, GroupKey, Init, Post, Register, Sidecar


def _holds_attaches(group: Group) -> bool:
    return bool(group.attaching or group.gathering)


def _has_vacancy(sealed: Init | None) -> bool:
    return bool(sealed and sealed.vacant and sealed.takes_replacements)


class Summaries:
    def __init__(self, register: Register, spaces: Spaces, seals: Seals, census: Census) -> None:
        self._register, self._spaces, self._seals, self._census = register, spaces, seals, census
        self._liveness = spaces.liveness

    def apply(self, post: Post, section: bundles.Rows) -> bool:
        """Whether it was applied."""
        match section:
            case bundles.Started():
                return self._start(post, section)
            case bundles.BlockReleased() | bundles.BlockEnded():
                return self._depart(post, section)
            case _ if not self._are_there(section.senders):
                return False
            case bundles.Joined():
                return self._join(post, section)
            case bundles.Learned(kind=kind) if kind not in (UNRESOLVED, RESOLVED):
                self._census.learn_lasting(kind, section.nodes, section.details, section.times)
            case bundles.SpaceUsed():
                self._spaces.used(section.space, section.senders)
            case bundles.Farewells():
                self._census.endings.add_unread(section.rows)
            case _:
                return False
        self._count_rows(section)
        return True

    def _are_there(self, senders: list[str]) -> bool:
        register = self._register
        return all(map(register.sidecars.__contains__, senders)) and register.absent.isdisjoint(senders)

    def _count_rows(self, section: bundles.Rows) -> int:
        """The position of the first."""
        first = self._liveness.position + 1
        self._liveness.position += len(section.senders)
        return first

    def _start(self, post: Post, started: bundles.Started) -> bool:
        register, nodes = self._register, started.nodes
        if len(set(nodes)) < len(nodes) or not register.by_node.keys().isdisjoint(nodes):
            return False
        first = self._count_rows(started)
        sidecars = list(map(Sidecar, started.senders, nodes, count(first), count(first), repeat(post)))
        register.sidecars.update(zip(started.senders, sidecars, strict=True))
        register.by_node.update(zip(nodes, sidecars, strict=True))
        self._census.sidecars_started(nodes, started.hosts, started.times)
        return True

    def _join(self, post: Post, joined: bundles.Joined) -> bool:
        call, ranks = joined.call, masks.of_runs(joined.ranks)
        group = self._spaces.group(GroupKey(call.launch, call.scope, call.port), call.standing)
        if group is None or not self._has_room(group, call, ranks):
            return False
        self._census.arrived(joined.first_at)
        self._census.arrived(joined.last_at)
        pending = group.pending.get(call.function)
        if pending is None:
            pending = group.pending[call.function] = Init(
                call.function, call.port, call.world, joined.first_at
            )
        sidecars = list(map(self._register.sidecars.__getitem__, joined.senders))
        unread = joined.rows, joined.pods, joined.tickets
        block = Block(joined.block, post, group, pending, self._count_rows(joined), sidecars, ranks, *unread)
        post.blocks[block.name], pending.timeout_message = block, None
        pending.seats.add_block(block)
        if group.current is not None:
            group.current.arrivals += ranks.bit_count()
        if len(pending.seats) == pending.world:
            self._seals.complete(group, pending, sidecars[-1])
        self._spaces.tidy(group)
        return True

    def _has_room(self, group: Group, call: Call, ranks: int) -> bool:
        """Whether these ranks have no rival, replace nobody, and end no wait but that for their world."""
        pending, sealed = group.pending.get(call.function), group.sealed.get(call.function)
        launch = self._spaces.launches.get(call.launch)
        return not (
            _holds_attaches(group)
            or (launch and _holds_attaches(launch.launchers))
            or (pending and (pending.world != call.world or pending.expired or pending.seats.overlaps(ranks)))
            or (sealed and (_has_vacancy(sealed) or sealed.present.overlaps(ranks)))
        )

    def _depart(self, post: Post, left: bundles.BlockReleased | bundles.BlockEnded) -> bool:
        block, ranks = post.blocks.get(left.block), masks.of_runs(left.ranks)
        if block is None or (space := block.init.space) is None:
            return False
        group, unused = block.group, isinstance(left, bundles.BlockEnded) and not left.used
        if any(unused or _has_vacancy(group.sealed.get(function)) for function in group.pending):
            return False
        self._count_rows(left)
        block.init.present.leave(block, ranks)
        if isinstance(left, bundles.BlockEnded):
            self._end(block, ranks, left)
        else:
            block.released |= ranks
            if block.released == block.ranks:
                self._spaces.release(block, space)
        if block.released & block.ended == block.ranks:
            del post.blocks[block.name]
        self._spaces.tidy(group)
        return True

    def _end(self, block: Block, ranks: int, ended: bundles.BlockEnded) -> None:
        block.ended |= ranks
        if ended.how:
            self._census.ranks_died(ended.how, ended.earliest)
        if not ended.used:
            block.init.vacant.update(masks.ranks_in(ranks))
