"""The registrar's side of its deputies: sends them its verdicts, and asks them about their pods' links."""

import asyncio
import itertools
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping

from rallypoint_contracts import bundles, journal, wire
from rallypoint_contracts.journal import JournalVerdict
from rallypoint_engines.interface import Journals
from rallypoint_registrar.state import Sidecar


def by_home(sidecars: Iterable[Sidecar]) -> tuple[list[Sidecar], dict[int, list[Sidecar]]]:
    """The direct ones, and those of each deputy."""
    direct, relayed = [], defaultdict(list)
    for sidecar in sidecars:
        if sidecar.post is None:
            direct.append(sidecar)
        else:
            relayed[sidecar.post.home].append(sidecar)
    return direct, relayed


class Deputies:
    def __init__(self, journals: Journals) -> None:
        self._journals = journals
        own = secrets.token_hex(4)  # a replay holds the answers to an earlier registrar's checks
        self._names = (f"{own}.{number}" for number in itertools.count())
        self._asked: dict[str, asyncio.Future[list[str]]] = {}

    def deliver(
        self, admits: Mapping[int, list[bundles.Admit]], verdicts: Mapping[str, list[JournalVerdict]]
    ) -> None:
        """A direct sidecar gets its verdicts itself."""
        orders = defaultdict(bundles.Orders, {home: bundles.Orders(some) for home, some in admits.items()})
        for sidecar, told in verdicts.items():
            if (home := journal.home_in(sidecar)) is None:
                self._journals.append(journal.verdict_journal(sidecar), wire.encode(told))
            else:
                orders[home].verdicts[sidecar] = wire.encode(told).decode()
        for home, some in orders.items():
            self._journals.append(bundles.orders_journal(home), wire.encode(some))

    def check(self, home: int, sidecars: Iterable[Sidecar], seals: bool) -> "asyncio.Future[list[str]]":
        """Those in doubt. A deputy that is away answers when it is back, and until then nobody is."""
        check = bundles.Check(next(self._names), [sidecar.id for sidecar in sidecars], seals)
        self._journals.append(bundles.orders_journal(home), wire.encode(bundles.Orders(checks=[check])))
        answer = self._asked[check.name] = asyncio.Future()
        return answer

    def heard(self, bundle: bundles.Bundle) -> None:
        for name, doubted in bundle.answers.items():
            if (answer := self._asked.pop(name, None)) and not answer.done():
                answer.set_result(doubted)
