"""Seals a world that is full, once its sidecars' links are checked and the summoned ones have answered."""

from operator import attrgetter

from rallypoint_registrar.census import Census
from rallypoint_registrar.spaces import Spaces
from rallypoint_registrar.state import Group, Init, Sidecar

# Others may die while one member is waited for, but in a large job somebody is always due to be asked again.
_MOST_CHECKS = 3


class Seals:
    def __init__(self, spaces: Spaces, census: Census) -> None:
        self._spaces, self._census, self._liveness = spaces, census, spaces.liveness
        self._unchecked: dict[Init, Group] = {}

    def complete(self, group: Group, pending: Init, last: Sidecar) -> None:
        """Its last rank has arrived."""
        if not self._liveness.checks_links or all(one is last for one in pending.seats.sidecars()):
            self.seal(group, pending, last)
        else:
            pending.checks = 0
            self._ask_for_check(group, pending)

    def _ask_for_check(self, group: Group, pending: Init) -> None:
        pending.full_since, pending.unheard = self._liveness.position, []
        pending.checks += 1
        self._unchecked[pending] = group

    def unchecked(self, since: int) -> set[Sidecar]:
        """The sidecars of the worlds that have become full after this position."""
        full = [pending for pending in self._unchecked if pending.full_since > since]
        return set[Sidecar]().union(*(pending.seats.sidecars() for pending in full))

    def links_checked(self, since: int, position: int) -> None:
        """For the worlds that became full between these positions."""
        for pending, group in list(self._unchecked.items()):
            if since < pending.full_since <= position:
                del self._unchecked[pending]
                self.seal_if_heard(group)

    def seal_if_heard(self, group: Group) -> None:
        """It waits for one sidecar at a time, so that thousands of answers cost few passes over the world."""
        for pending in list(group.pending.values()):
            if len(pending.seats) < pending.world or pending in self._unchecked:
                continue
            waited = bool(pending.unheard)
            while pending.unheard and not pending.unheard[-1].summoned:
                pending.unheard.pop()
            if not pending.unheard:
                pending.unheard = list(filter(attrgetter("summoned"), pending.seats.sidecars()))
            if pending.unheard:
                pending.unheard[-1].callers[group] = None
            elif waited and pending.checks < _MOST_CHECKS:
                self._ask_for_check(group, pending)
            else:
                self.seal(group, pending, list(pending.seats.sidecars())[-1])

    def seal(self, group: Group, pending: Init, last: Sidecar) -> None:
        space = group.current
        if space is None or pending.function in space.sealed_by:
            space = self._spaces.open(group, last)
        space.sealed_by.add(pending.function)
        pending.space, pending.sealed_at, pending.present = space, self._census.now, pending.seats.copy()
        group.sealed[pending.function] = group.pending.pop(pending.function)
        self._spaces.grant(pending.seats.loose(), space)
        self._spaces.admit(pending.seats.blocks(), space)
        self._census.sealed(pending)
        self._unchecked.pop(pending, None)
