"""Whether a sidecar may be relied on. A killed pod says no goodbye, so a verdict waits for a sign of life.

A sidecar is *summoned* when it is asked for one, and *absent* once it has long left that unanswered. That
costs it nothing by itself, since it may only be cut off. It gives way when another pod claims its place.
"""

from collections.abc import Iterable, Mapping

from rallypoint_contracts.journal import JournalVerdict, Summon
from rallypoint_registrar.state import Group, Sidecar, Ticket


class Liveness:
    def __init__(self, verdicts: Mapping[str, list[JournalVerdict]]) -> None:
        self.position = 0
        self.checked: int | None = None  # the position up to which links have been checked
        self.displaced: dict[Sidecar, None] = {}
        self._verdicts = verdicts

    @property
    def checks_links(self) -> bool:
        """False while it replays what the first release wrote, whose rules then hold."""
        return self.checked is not None

    def summon(self, sidecar: Sidecar) -> None:
        if not sidecar.summoned:
            sidecar.summoned = True
            self._verdicts[sidecar.id].append(Summon())

    def has_spoken(self, witness: Sidecar, since: int, waiting: Group) -> bool:
        """If not, it is summoned, and `waiting` is looked at again when it answers or turns out absent."""
        if witness.heard >= since and not witness.absent:
            return True
        self.summon(witness)
        witness.callers[waiting] = None
        return False

    def arrival_of(self, ticket: Ticket, unchecked: int) -> int:
        """The position since which a witness must have spoken, for a verdict on this ticket."""
        return ticket.position if self.checks_links else unchecked

    def keeps_place(
        self, rival: Sidecar, claim: Ticket, fellows: Iterable[Ticket] = (), unchecked: int = 0
    ) -> bool:
        """Whether `rival` has shown that it lives.

        If it is absent, it is displaced after this entry, and so are those `fellows` that are absent too.
        """
        if rival.absent and rival not in self.displaced:
            self.displaced |= dict.fromkeys([rival, *(one.sidecar for one in fellows if one.sidecar.absent)])
        return self.has_spoken(rival, self.arrival_of(claim, unchecked), claim.group)
