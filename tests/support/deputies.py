"""Deputies and a registrar with no I/O between them, and the entries that gateways would write."""

import hashlib
import itertools
import json
from collections import defaultdict

import pytest

from rallypoint_contracts import bundles, journal
from rallypoint_registrar.deputy.bundler import Bundler
from rallypoint_registrar.registrar import Registrar

GROUP = "init_process_group"


def _family(rank):
    return hashlib.blake2b(b"%d" % rank, digest_size=8).hexdigest()  # as random as a hook's


def told_by(registrar, entries):
    """Each sidecar's verdicts, with grants to blocks as its deputy would hand them on."""
    verdicts, told = registrar.apply(entries), defaultdict(list)
    for admit in itertools.chain(*registrar.take_admits().values()):
        for sender, numbers in zip(admit.senders, json.loads(admit.tickets), strict=True):
            told[sender].append(journal.Grant(admit.space, numbers))
    for sender, some in verdicts.items():
        told[sender] += some
    return told


class PaperDeputy:
    """It can be restarted, and then reads its journal again from any entry that the registrar has."""

    def __init__(self, home):
        self.home, self.journal, self.forwarded, self._starts = home, [], 0, itertools.count()
        self.restart(0)

    def restart(self, at):
        self._bundler = Bundler(self.home, f"d{next(self._starts)}")
        self._bundler.next = at

    def bundle(self, entries=None):
        """As it is stored."""
        for data in self.journal[self._bundler.next :][:entries]:
            self._bundler.add(data)
        self.forwarded = max(self.forwarded, self._bundler.next)
        return bundles.encode_bundle(self._bundler.take([], {}))


class PaperJob:
    """Pods whose ranks all do the same, behind deputies of neighbouring pods."""

    def __init__(self, pods, homes, ranks=8):
        self.registrar, self.deputies = (
            Registrar(0, pytest.fail),
            [PaperDeputy(home) for home in range(homes)],
        )
        self.ids = [journal.relayed_id(f"{pod:012x}", pod * homes // pods) for pod in range(pods)]
        self.ranks, self.world = ranks, pods * ranks
        self.registrar.apply([(journal.REGISTRAR, [journal.RollCall(0, [], seals=True)])])

    def each_says(self, events_of, pods=None):
        """The bundles that it brings."""
        for pod in range(len(self.ids)) if pods is None else pods:
            sender = self.ids[pod]
            self.deputies[journal.home_in(sender)].journal.append(
                journal.encode_entry(sender, events_of(pod))
            )
        return [deputy.bundle() for deputy in self.deputies]

    def hear(self, stored):
        self.registrar.apply(map(bundles.read_bundle, stored))

    def seal(self):
        position = self.registrar.position
        self.registrar.apply([(journal.REGISTRAR, [journal.Vouched(0, position, [])])])
        return self.registrar.take_admits()

    def hello(self, pod):
        node = f"worker-{pod}"
        facts = (journal.Fact(2.0, node, *fact) for fact in (("hook", ""), ("ipv4", f"10.0.0.{pod}")))
        return [journal.Up(1.0, node, f"host-{pod}"), journal.Speaks(1), *facts]

    def join(self, pod):
        call = journal.Call(f"worker-{pod}", "", "", 29500, False, GROUP, self.world)
        ranks = enumerate(range(pod * self.ranks, (pod + 1) * self.ranks))
        joiners = [journal.Joiner(local, rank, _family(rank), 100 + local) for local, rank in ranks]
        return [journal.Joining(3.0 + pod / 1e4, call, joiners)]

    def leave(self, pod):
        numbers = list(range(self.ranks))
        first = {"node": f"worker-{pod}", "pid": 100, "rank": pod * self.ranks, "at": 4.0, "how": "exited"}
        ended = journal.Ended(4.0, "exited", "", True, numbers)
        return [journal.Parted([first]), ended, journal.Released(numbers)]
