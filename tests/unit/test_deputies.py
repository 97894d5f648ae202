"""Random histories through deputies, against a registrar that is given every event by itself."""

import itertools
import json
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from rallypoint_contracts import bundles, journal, wire
from rallypoint_registrar import state, summaries
from rallypoint_registrar.deputy.bundler import Bundler
from rallypoint_registrar.deputy.pod_watch import ANSWER_SECONDS, PodWatch
from rallypoint_registrar.registrar import Registrar
from support.deputies import GROUP, PaperDeputy, PaperJob, told_by
from support.line_counts import lines_run

SOAK = [pytest.mark.full, pytest.mark.timeout(1800)]


@dataclass(eq=False)
class Asked:
    sidecar: str
    number: int
    is_join: bool
    node: str = ""
    rank: int = 0
    of_launcher: bool = False
    space: str = ""
    released: bool = False


class History:
    """A job that starts, ends and starts again, with mishaps at the rate of `trouble`.

    `world` takes each entry, and calls `hear` with the verdicts whenever it has them.
    """

    def __init__(self, seed, make_world):
        chance = self.chance = random.Random(seed)
        self.pods, self.procs, self.homes = chance.randint(2, 6), chance.randint(1, 3), chance.randint(1, 3)
        self.trouble, self.direct_share = chance.choice([0, 0.02, 0.1, 0.3]), chance.choice([0, 0, 0.3])
        self.ids, self.asked, self.dead, self.launch = {}, {}, set(), ""
        self._serials, self._clock = itertools.count(), itertools.count(0.5)
        self.world = make_world(self)

    def play(self):
        for pod in range(self.pods):
            self.start(pod)
        for _ in range(5):
            if self.chance.random() < 0.25:
                self.launch_workers()
            self.join_all()
            self.world.settle()
            self.depart()
            if self.chance.random() < 0.6:
                self.world.settle()
        for sidecar in self.ids.values():
            self.world.say(sidecar, journal.Down(self.now()))
        self.world.settle()

    def now(self):
        return next(self._clock) // 3  # so that some times are equal

    def start(self, pod, node=None):
        sidecar, node = f"s{next(self._serials)}", node or f"node-{pod}"
        if self.chance.random() >= self.direct_share:
            sidecar = journal.relayed_id(sidecar, sum(node.encode()) % self.homes)
        self.ids[pod] = sidecar
        up, hook = journal.Up(self.now(), node, node), journal.Fact(self.now(), node, "hook", "")
        self.world.say(sidecar, up, journal.Speaks(1), hook)

    def launch_workers(self):
        for pod, sidecar in self.ids.items():
            one = self._ask(sidecar, is_join=False, of_launcher=True)
            place = one.number, f"node-{pod}", "", "", 1, False, f"l{one.number}", 1
            attach = journal.Attach(*place, pod == 0, self.pods, self.pods, pod)
            self.world.say(sidecar, journal.Attaching(self.now(), attach))
        self.world.settle()

    def join_all(self):
        chance, places = self.chance, list(range(self.pods))
        if chance.random() < 0.3:
            chance.shuffle(places)
        parts = []
        for pod, place in enumerate(places):
            ranks, cut = range(place * self.procs, (place + 1) * self.procs), chance.randrange(self.procs)
            parts += [(pod, part) for part in (ranks[:cut], ranks[cut:]) if part]
        shape = {"port": chance.choice([1, 1, 1, 2]), "function": chance.choice([GROUP] * 5 + ["init_rpc"])}
        for pod, ranks in chance.sample(parts, len(parts)):
            self.join(pod, ranks, **shape)
            self.maybe_mishap()

    def join(self, pod, ranks, port=1, function=GROUP, more=0):
        sidecar, size = self.ids[pod], self.pods * self.procs + more
        standing = bool(self.launch) and port == 1
        call = journal.Call(f"node-{pod}", self.launch, "", port, standing, function, size)
        numbers = [self._ask(sidecar, is_join=True, node=f"node-{pod}", rank=rank).number for rank in ranks]
        family = self.chance.choice(["kept", f"new-{numbers[0]}"])
        joiners = [journal.Joiner(pid, rank, family, pid) for pid, rank in zip(numbers, ranks, strict=True)]
        self.world.say(sidecar, journal.Joining(self.now(), call, joiners))

    def depart(self):
        chance = self.chance
        used, how = chance.random() < 0.85, chance.choice(["", "exited", "vanished"])
        for sidecar in chance.sample(list(self.ids.values()), self.pods):
            own = [one for one in self.asked.values() if one.sidecar == sidecar and one.is_join]
            spaces = dict.fromkeys(one.space for one in own if one.space and not one.released)
            events = [journal.Used(space) for space in spaces if used]
            if chance.random() < 0.3:
                events += self._release([one for one in own if one.space])
            elif chance.random() >= self.trouble:
                events += self._end(own, how, used)
            if events:
                self.world.say(sidecar, *events)
            self.maybe_mishap()

    def maybe_mishap(self):
        chance, pod = self.chance, self.chance.randrange(self.pods)
        if chance.random() >= self.trouble:
            return
        sidecar, node, step = self.ids[pod], f"node-{pod}", chance.randrange(9)
        own = [one for one in self.asked.values() if one.sidecar == sidecar]
        if step < 2:
            self.join(pod, [chance.randrange(self.pods * self.procs + 1)], more=step * chance.randrange(2))
        elif step < 4:
            self.dead.add(sidecar)
            self.start(pod, node if step == 2 else f"other-{next(self._serials)}")
        elif step == 4:
            one = self._ask(sidecar, is_join=False)
            place = one.number, node, self.launch, "", 1, bool(self.launch), "f", 1
            attach = journal.Attach(*place, pod == 0, chance.choice([0, self.pods]), 0, None)
            self.world.say(sidecar, journal.Attaching(self.now(), attach))
        elif step == 5:
            kind = chance.choice(["ipv4", "ipv6", journal.UNRESOLVED, journal.RESOLVED])
            self.world.say(sidecar, journal.Fact(self.now(), node, kind, chance.choice(["text", "\ud800"])))
        elif step == 6:
            self.world.say(sidecar, journal.Waiting([journal.ReportedWait("key", self.now(), [pod], [node])]))
        elif own and step == 7:
            self.world.say(sidecar, journal.Expired(chance.choice(own).number))
        elif own:
            self.world.say(sidecar, *self._end([chance.choice(own)], "raised", chance.random() < 0.5))

    def hear(self, sidecar, verdicts):
        for verdict in verdicts:
            for number in verdict.tickets if isinstance(verdict, journal.Grant) else ():
                if one := self.asked.get(number):
                    one.space = verdict.space
                    self.launch = verdict.space if one.of_launcher else self.launch

    def _ask(self, sidecar, **kind):
        one = Asked(sidecar, next(self._serials), **kind)
        return self.asked.setdefault(one.number, one)

    def _release(self, some):
        numbers = [one.number for one in some if not one.released]
        for one in some:
            one.released = True
        return [journal.Released(numbers)] if numbers else []

    def _end(self, some, how, used):
        numbers = [self.asked.pop(one.number).number for one in some]
        at = self.now()
        endings = [
            {"node": one.node, "pid": one.number, "rank": one.rank, "at": at, "how": how}
            for one in some
            if how
        ]
        ended = [journal.Parted(endings), journal.Ended(at, how, "why", used, numbers)]
        return [*ended, *self._release(some)] if some else []


def gist(told):
    """How grants are split and where they stand says nothing, and nor does who is asked to drop a space."""
    each = {
        sidecar: (
            sorted((n, one.space) for one in some if isinstance(one, journal.Grant) for n in one.tickets),
            [one for one in some if not isinstance(one, journal.Grant | journal.Drop)],
        )
        for sidecar, some in told.items()
    }
    return {sidecar: heard for sidecar, heard in each.items() if any(heard)}


def atoms(events):
    """A deputy may split a departure by its tickets."""
    for event in events:
        if isinstance(event, journal.Released | journal.Ended):
            yield from ((number, replace(event, tickets=[])) for number in event.tickets)
        elif not isinstance(event, journal.Speaks):
            yield None, event


def by_ticket(events):
    """Each ticket's own departures in order, and between which of the other events they lie."""
    others, departures = [], defaultdict(list)
    for number, event in atoms(events):
        if number is None:
            others.append(event)
        else:
            departures[number].append((len(others), event))
    return others, departures


class Watch:
    """Plays the checks of the links, and the pods that answer a summons."""

    def __init__(self, history):
        self.history, self.summoned = history, []
        self.own(journal.RollCall(0, [], seals=True))

    def settle(self):
        dead = sorted(self.history.dead)
        for _ in range(4):
            self.flush()
            self.own(journal.Vouched(0, self.registrar.position, dead))
            self.own(journal.Absent(self.registrar.position, dead))
            while self.summoned:
                if (sidecar := self.summoned.pop(0)) not in dead:
                    self.send(sidecar, journal.Present())
                    self.flush()

    def note(self, told):
        for sidecar, verdicts in sorted(told.items()):
            self.summoned += [sidecar] * verdicts.count(journal.Summon())


class Shadowed(Watch):
    """Deputies that lag and restart, and a registrar that is restored at times. Its shadow gets the rows."""

    def __init__(self, history):
        self.chance, self.deputies = history.chance, [PaperDeputy(home) for home in range(history.homes)]
        self.registrar, self.shadow = Registrar(0, pytest.fail), Registrar(0, pytest.fail)
        self.said, self.arrived, self.cursors = defaultdict(list), defaultdict(list), Counter()
        self.lag = self.chance.choice([0.5, 0.9, 1])
        super().__init__(history)

    def send(self, sidecar, *events):
        self.said[sidecar] += events
        if (home := journal.home_in(sidecar)) is None:
            self.compare([(sidecar, list(events))], [(sidecar, list(events))])
        else:
            self.deputies[home].journal.append(journal.encode_entry(sidecar, events))

    def say(self, sidecar, *events):
        self.send(sidecar, *events)
        deputy = self.chance.choice(self.deputies)
        if self.chance.random() < self.history.trouble / 4:
            deputy.restart(self.chance.randint(max(deputy.forwarded - 4, 0), deputy.forwarded))
        if self.chance.random() > self.lag:
            self.forward(deputy.bundle(self.chance.randint(1, 6)))
        if self.chance.random() < self.history.trouble / 8:
            self.own(journal.Absent(self.registrar.position, [sidecar]))  # it was only cut off
        if self.chance.random() < 0.05:
            snapshot, self.registrar = self.registrar.snapshot(), Registrar(0, pytest.fail)
            self.registrar.restore(snapshot)

    def own(self, event):
        self.compare(*[[(journal.REGISTRAR, [event])]] * 2)

    def flush(self):
        for deputy in self.deputies:
            if deputy.forwarded < len(deputy.journal):
                self.forward(deputy.bundle())

    def forward(self, stored):
        bundle = bundles.read_bundle(stored)
        start = self.cursors[bundle.home]
        self.cursors[bundle.home] = max(start, bundle.end)
        rows = [row for section in bundle.sections for row in bundles.entries_of(section, start, pytest.fail)]
        self.compare([bundle], rows)

    def compare(self, entries, rows):
        for sender, events in rows:
            self.arrived[sender] += events
        before = {*self.shadow._spaces._by_name, *self.registrar._spaces.unused}
        told, expected = told_by(self.registrar, entries), told_by(self.shadow, rows)
        # A sidecar that has gone is told nothing, but its deputy hands on a block's grant all the same.
        there = {one.id for one in self.shadow._sidecars.values()}
        assert gist({one: told[one] for one in there}) == gist({one: expected[one] for one in there})
        live = self.shadow._spaces._by_name.keys()
        assert self.registrar._spaces._by_name.keys() == live
        dropped = {one.space for sidecar in there for one in told[sidecar] if isinstance(one, journal.Drop)}
        assert before - live <= {*dropped, *self.registrar._spaces.unused} and dropped.isdisjoint(live)
        assert self.registrar.roster() == self.shadow.roster()
        assert [one.id for one in self.registrar.awaited()] == [one.id for one in self.shadow.awaited()]
        self.note(told)
        for heard in told.items():
            self.history.hear(*heard)


@pytest.fixture
def seen(monkeypatch):
    counts, apply, unpack = Counter(), summaries.Summaries.apply, state.Block.unpack

    def counted_apply(self, post, section):
        counts[type(section).__name__, applied := apply(self, post, section)] += 1
        return applied

    def counted_unpack(block):
        counts["unpacked", bool(block.init.space)] += 1
        return unpack(block)

    monkeypatch.setattr(summaries.Summaries, "apply", counted_apply)
    monkeypatch.setattr(state.Block, "unpack", counted_unpack)
    return counts


@pytest.mark.parametrize("seeds", [[*range(60), 577], pytest.param(range(60, 8000), marks=SOAK)])
def test_summaries_and_snapshots_change_no_verdict_and_no_roster_and_each_event_arrives_once(seeds, seen):
    for seed in seeds:
        print("seed", seed)
        history = History(seed, Shadowed)
        history.play()
        for sidecar, events in history.world.said.items():
            assert by_ticket(history.world.arrived[sidecar]) == by_ticket(events)
    kinds = (
        "Started",
        "Learned",
        "Joined",
        "SpaceUsed",
        "Farewells",
        "BlockReleased",
        "BlockEnded",
        "unpacked",
    )
    assert all(seen[kind, outcome] for kind in kinds for outcome in (True, False)), seen


class Prompt(Watch):
    """Each entry takes effect, and each summons is answered, before the next."""

    def __init__(self, history, relayed):
        self.registrar, self.relayed, self.story = Registrar(0, pytest.fail), relayed, []
        self.deputies, self.told = [PaperDeputy(home) for home in range(history.homes)], []
        self.spaces = {}
        history.direct_share = history.direct_share if relayed else 1
        super().__init__(history)

    def send(self, sidecar, *events):
        if (home := journal.home_in(sidecar)) is None:
            self.apply((sidecar, list(events)))
        else:
            self.deputies[home].journal.append(journal.encode_entry(sidecar, events))
            self.apply(bundles.read_bundle(self.deputies[home].bundle()))

    def say(self, sidecar, *events):
        self.send(sidecar, *events)
        self.settle()
        fates = sorted(
            (number, wire.encode(replace(verdict, tickets=[])).decode())
            for verdict in self.told
            for number in getattr(verdict, "tickets", ())
        )
        roster = self.registrar.roster()
        # The ranks of a lost pod die at once, and are listed in the order in which their disputes ended.
        lost = sorted(death["at"] for death in roster["deaths"] if not death["detail"])
        roster["deaths"] = [death for death in roster["deaths"] if death["detail"]]
        told = re.sub(r"@\d", "", json.dumps([fates, roster, lost]))
        self.story.append(re.sub(r"(s\d+)\.\d+", self._renumbered, told))
        self.told.clear()

    def _renumbered(self, space):
        """A relayed rank 0 that replaces another waits for a summons, and opens a space that nobody gets."""
        return f"{space[1]}.{self.spaces.setdefault(space[0], len(self.spaces))}"

    def own(self, event):
        self.apply((journal.REGISTRAR, [event]))

    def flush(self):
        pass

    def apply(self, entry):
        self.note(told := told_by(self.registrar, [entry]))
        for sidecar, verdicts in told.items():
            self.told += verdicts
            self.history.hear(sidecar, verdicts)


@pytest.mark.parametrize("seeds", [[*range(30), 234, 598], pytest.param(range(30, 4000), marks=SOAK)])
def test_a_history_goes_through_deputies_as_it_does_directly(seeds):
    for seed in seeds:
        relayed, direct = (History(seed, lambda one, way=way: Prompt(one, way)) for way in (True, False))
        relayed.play()
        direct.play()
        for through_deputies, directly in zip(relayed.world.story, direct.world.story, strict=True):
            assert json.loads(through_deputies) == json.loads(directly), seed


@pytest.mark.parametrize("detail", ["text", "\ud800"])
def test_a_deputy_keeps_back_only_the_answers_to_its_own_summonses(detail):
    bundler, sender = Bundler(0, "deputy"), journal.relayed_id("pod", 0)
    bundler.keep_answers_of([sender])
    bundler.add(journal.encode_entry(sender, [journal.Fact(0.0, "node", "kind", detail), journal.Present()]))
    bundler.take([], {})
    bundler.add(journal.encode_entry(sender, [journal.Present()]))
    [section] = bundler.take([], {}).sections
    assert list(bundles.entries_of(section, 0, pytest.fail)) == [(sender, [journal.Present()])]


def test_before_a_seal_a_deputy_doubts_the_unlinked_and_the_quiet_that_do_not_answer():
    watch, seated = PodWatch(), ["fresh", "unlinked", "answers", "frozen"]
    for name, at in zip([*seated, "no member"], (99, 99, 90, 90, 90), strict=True):
        watch.hear((name, []), at)
    linked = {"fresh", "answers", "frozen", "no member"}
    assert watch.begin(bundles.Check("check", seated, seals=True), linked, 100) == {"answers", "frozen"}
    watch.hear(("answers", [journal.Present()]), 101)
    assert watch.take_answers(101) == {}
    assert watch.take_answers(100 + ANSWER_SECONDS) == {"check": ["unlinked", "frozen"]}


def test_a_closed_link_is_reported_once_until_its_pod_speaks_again():
    watch, reports = PodWatch(), []
    for speaks in True, False, True:
        if speaks:
            watch.hear(("pod", []), 0)
        watch.sweep(list(watch.heard), linked=())
        reports.append(watch.take_unlinked())
    assert reports == [["pod"], [], ["pod"]]


def lines_for_an_init(pods, homes, ranks):
    job = PaperJob(pods, homes, ranks)
    job.hear(job.each_says(job.hello))
    joins, leaves = job.each_says(job.join), job.each_says(job.leave)

    def work():
        job.hear(joins)
        assert len(job.seal()) == homes
        job.hear(leaves)

    lines = lines_run(work)
    assert not job.registrar._spaces.groups
    return lines


def test_the_registrars_work_for_an_init_goes_by_deputies():
    """Only the pod of rank 0 is handled rank by rank."""
    base, host_alone = lines_for_an_init(64, 4, 8), lines_for_an_init(16, 4, 64) - lines_for_an_init(16, 4, 8)
    assert lines_for_an_init(64, 4, 64) == base + host_alone
    assert lines_for_an_init(1024, 4, 8) == base
    assert lines_for_an_init(1024, 256, 8) < 4 * lines_for_an_init(256, 64, 8)
