"""Which of a relay's receipts one shard must keep, and which of its slots the shard must refuse. No I/O.

A sidecar that loses its connection cannot know whether its last round was applied. So a flight's results stay
on the shard until each sidecar in it has shown, by sending another round, that it has had its answer.
"""

from dataclasses import dataclass

from rallypoint_relay.flight import Housekeeping


@dataclass
class _Receipt:
    who: bytes
    unconfirmed: int


class Receipts:
    def __init__(self) -> None:
        self._owed: dict[bytes, _Receipt] = {}
        self._spent: list[bytes] = []
        self._fenced: set[bytes] = set()
        self._unsent_fences: list[bytes] = []

    @property
    def urgent(self) -> bool:
        return bool(self._unsent_fences)

    def issued(self, who: bytes, slots: list[bytes]) -> None:
        self._owed.update(dict.fromkeys(slots, _Receipt(who, len(slots))))

    def confirmed(self, slot: bytes) -> None:
        if receipt := self._owed.pop(slot, None):
            receipt.unconfirmed -= 1
            if not receipt.unconfirmed:
                self._spent.append(receipt.who)

    def departed(self, slot: bytes) -> None:
        """Its last receipt stays for good, and a push passes its tokens over."""
        self._owed.pop(slot, None)
        if slot not in self._fenced:
            self._fenced.add(slot)
            self._unsent_fences.append(slot)

    def learn_fences(self, slots: list[bytes]) -> set[bytes]:
        """Returns those that are news."""
        news = set(slots) - self._fenced
        self._fenced |= news
        return news

    def housekeeping(self) -> Housekeeping:
        return Housekeeping(len(self._fenced), self._unsent_fences[:], self._spent[:])

    def done(self, housekeeping: Housekeeping) -> None:
        del self._unsent_fences[: len(housekeeping.new_fences)]
        del self._spent[: len(housekeeping.spent_receipts)]
