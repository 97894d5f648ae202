"""The registrar under random jobs, with the promises of docs/key-spaces.md checked after every entry."""

import itertools
import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from rallypoint_contracts import roster, wire
from rallypoint_contracts.journal import Attach, Call, read_entry
from rallypoint_contracts.ranges import node_names, node_set, numbers_in, rank_set
from rallypoint_registrar.registrar import Registrar

SOAK = [pytest.mark.full, pytest.mark.timeout(1800)]
GROUP, RPC = "init_process_group", "init_rpc"


def apply(registrar, entries):
    """Takes and gives messages in the form in which they are stored, so that the tests pin that too."""
    told = registrar.apply(read_entry(wire.encode(entry), pytest.fail) for entry in entries)
    return json.loads(wire.encode(told))


@dataclass(eq=False)
class Request:
    number: int
    sidecar: str
    place: tuple  # the launch, the port, and whether it is a launcher's
    seat: tuple | None  # the function, the world and the rank
    space: str | None = None
    refusal: str | None = None
    released: bool = False
    ended: bool = False
    used: bool = False

    @property
    def held(self):
        return not (self.space or self.refusal or self.ended)


class World:
    """Plays sidecars and their processes, and checks each verdict against what it has seen itself."""

    def __init__(self, nodes):
        self.registrar, self.log, self.heard = Registrar(0), [], defaultdict(list)
        self.requests, self.sidecars, self.dropped = {}, {}, set()
        self._numbers = itertools.count()
        for node in range(nodes):
            self.start_sidecar(node)

    def send(self, sidecar, *events):
        self.log.append([sidecar, *events])
        verdicts = apply(self.registrar, self.log[-1:])
        granted = [request for told in verdicts.items() for request in self._hear(*told)]
        for request in granted:
            self._check_grant(request)
        assert not any(one.space in self.dropped and not one.released for one in self.requests.values())

    def start_sidecar(self, node):
        for request in self.requests.values():
            if request.sidecar == self.sidecars.get(node):
                request.ended = request.released = True
        self.sidecars[node] = f"s{next(self._numbers)}"
        self.send(self.sidecars[node], ["up", 0, f"node-{node}", "host"])

    def join(self, node, rank, world, function=GROUP, port=1, launch="", family=None):
        request = self._request(node, (launch, port, False), (function, world, rank))
        call = Call(f"node-{node}", launch, "", port, bool(launch) and port == 1, function, world)
        self.send(
            request.sidecar, ["join", 0, call, [[request.number, rank, family or str(request.number), 1]]]
        )
        return request

    def attach(self, node, host=False, port=1, launch="", workers=0, launchers=0, node_rank=None, scope=""):
        request = self._request(node, (launch, port, launchers > 0), None)
        place = launch, scope, port, bool(launch) and port == 1
        sender = str(request.number), 1
        attach = Attach(request.number, f"node-{node}", *place, *sender, host, workers, launchers, node_rank)
        self.send(request.sidecar, ["attach", 0, attach])
        return request

    def use(self, request):
        request.used = True
        self.send(request.sidecar, ["used", request.space])

    def release(self, request):
        request.released = True
        request.ended |= request.seat is None
        self.send(request.sidecar, ["released", [request.number]])

    def end(self, request, release=True):
        request.ended = True
        self.send(request.sidecar, ["ended", 0, "vanished", "", request.used, [request.number]])
        if not request.released and (release or not request.space):
            self.release(request)

    def _request(self, node, place, seat):
        number = next(self._numbers)
        self.requests[number] = Request(number, self.sidecars[node], place, seat)
        return self.requests[number]

    def _hear(self, sidecar, verdicts):
        self.heard[sidecar] += verdicts
        for kind, *rest in verdicts:
            if kind == "drop":
                assert rest[0] not in self.dropped
                self.dropped.add(rest[0])
            for request in (
                (self.requests[number] for number in rest[1]) if kind in ("grant", "refuse") else ()
            ):
                assert request.sidecar == sidecar
                assert not (request.space or request.refusal), "a second verdict"
                setattr(request, "space" if kind == "grant" else "refusal", rest[0])
                if kind == "grant":
                    yield request

    def _check_grant(self, request):
        sharers = [one for one in self.requests.values() if one.space == request.space]
        if request.seat is None:
            return
        assert {one.place for one in sharers if one.seat} == {request.place}, "two groups share a space"
        members = [one for one in sharers if one.seat and one.seat[0] == request.seat[0]]
        assert {one.seat[1:] for one in members} == {(request.seat[1], r) for r in range(request.seat[1])}
        earlier = [one for one in members if one.seat == request.seat and one is not request]
        assert all(one.ended and not one.used for one in earlier), "a rank can read its forerunner's keys"


def take_a_random_step(world, chance, size):
    living = [one for one in world.requests.values() if not (one.refusal or (one.ended and one.released))]
    launches = [one.space for one in world.requests.values() if one.place[2] and one.space]
    launch = chance.choice(["", "", "", *launches[-1:]])
    rank, port = chance.randrange(size), chance.choice([1, 1, 1, 2])
    node, step = rank % len(world.sidecars), chance.random()
    if step < 0.42 or not living:
        slip = chance.random() < 0.04
        family = chance.choice([None, None, f"family-{rank}"])
        function = chance.choice([GROUP] * 4 + [RPC])
        world.join(
            node,
            rank + slip * chance.randrange(3),
            size + slip * chance.randrange(2),
            function,
            port,
            launch,
            family,
        )
    elif step < 0.5:
        world.attach(node, rank == 0, port, launch, workers=chance.choice([0, size]))
    elif step < 0.52:
        world.attach(node, port=2, workers=len(world.sidecars), launchers=1)
    elif step < 0.58:
        nodes = len(world.sidecars)
        world.attach(node, node == 0, workers=nodes, launchers=nodes, node_rank=node)
    elif step < 0.62:
        world.start_sidecar(node)
    elif step < 0.64:
        world.send(world.sidecars[node])
    else:
        one = chance.choice(living)
        connected = one.space and not one.released
        if step < 0.74 and connected and not one.ended:
            world.use(one)
        elif connected and (step < 0.8 or one.ended):
            world.release(one)
        elif step < 0.78:
            world.send(one.sidecar, ["expired", one.number])
        else:
            world.end(one, release=chance.random() < 0.9)


def end_everything(world):
    for request in list(world.requests.values()):
        if not request.ended:
            world.end(request)
        elif not request.released:
            world.release(request)


@pytest.mark.parametrize("seeds", [range(80), pytest.param(range(80, 10_000), marks=SOAK)])
def test_random_jobs_keep_the_promises(seeds):
    seen = Counter()
    for seed in seeds:
        chance = random.Random(seed)
        size = chance.randint(1, 4)
        world = World(chance.randint((size + 1) // 2, size))
        for step in range(150):
            take_a_random_step(world, chance, size)
            if step % 10 == 0:
                json.dumps(world.registrar.roster())
        seats = Counter((one.space, one.seat) for one in world.requests.values() if one.space and one.seat)
        seen.update(replacements=sum(count > 1 for count in seats.values()), seats=len(seats))
        seen.update(verdict[0] for told in world.heard.values() for verdict in told)

        end_everything(world)
        assert {one.space for one in world.requests.values() if one.space} <= world.dropped, seed
        assert not world.registrar._spaces.groups, seed
        fresh = [
            world.join(rank % len(world.sidecars), rank, size) for rank in chance.sample(range(size), size)
        ]
        assert len({one.space for one in fresh}) == 1 and fresh[0].space, seed

        replayed, successor, entries = defaultdict(list), Registrar(0), iter(world.log)
        while batch := list(itertools.islice(entries, chance.randint(1, 60))):
            for sidecar, told in apply(successor, batch).items():
                replayed[sidecar] += told
        assert all(replayed[sidecar] == world.heard[sidecar] for sidecar in world.sidecars.values()), seed
        assert successor.roster() == world.registrar.roster(), seed
    assert all(seen[what] >= 5 for what in ("replacements", "seats", "refuse", "call", "drop", "dismiss")), (
        seen
    )


class WatchedWorld(World):
    """Its pods also die silently, and come back under other names. It plays the watch on their links."""

    def __init__(self, nodes):
        self.dead, self.buried, self._renamed = set(), set(), itertools.count()
        super().__init__(nodes)
        self.send("registrar", ["roll", 0, [], True])

    def start_sidecar(self, node):
        self.dead.update(filter(None, [self.sidecars.get(node)]))
        super().start_sidecar(node)

    def replace_silently(self, node):
        self.dead.add(self.sidecars[node])
        for request in self.requests.values():
            if request.sidecar == self.sidecars[node]:
                request.ended = request.released = True
        self.sidecars[node] = f"s{next(self._numbers)}"
        self.send(self.sidecars[node], ["up", 0, f"other-{next(self._renamed)}", "host"])

    def check_links(self):
        self.buried = set(self.dead)
        self.send("registrar", ["roll", len(self.log), sorted(self.dead), True])

    def give_up_on_the_dead(self):
        self.send("registrar", ["absent", len(self.log), sorted(self.dead)])

    def let_time_pass(self):
        for _ in range(8):
            self.check_links()
            self.give_up_on_the_dead()
            for sidecar in self.sidecars.values():
                self.send(sidecar)

    def _check_grant(self, request):
        super()._check_grant(request)
        if request.seat and request.seat[1] > 1:
            assert request.sidecar not in self.buried, "a world was sealed with a pod known to be dead"


@pytest.mark.parametrize("seeds", [range(80), pytest.param(range(80, 5_000), marks=SOAK)])
def test_silent_deaths_leave_no_ghost_and_block_nobody(seeds):
    displaced = 0
    for seed in seeds:
        chance = random.Random(seed)
        size = chance.randint(2, 4)
        world = WatchedWorld(chance.randint((size + 1) // 2, size))
        for _ in range(150):
            take_a_random_step(world, chance, size)
            if chance.random() < 0.05:
                world.replace_silently(chance.choice(list(world.sidecars)))
            if chance.random() < 0.3:
                chance.choice([world.check_links, world.give_up_on_the_dead, world.let_time_pass])()
        json.dumps(world.registrar.roster())
        displaced += sum("taken its place" in (one.refusal or "") for one in world.requests.values())

        end_everything(world)
        fresh = [world.join(rank % len(world.sidecars), rank, size) for rank in range(size)]
        world.let_time_pass()
        assert len({one.space for one in fresh}) == 1 and fresh[0].space, seed

        successor = Registrar(0)
        replayed = apply(successor, world.log)
        assert all(replayed.get(one, []) == world.heard[one] for one in world.sidecars.values()), seed
        assert successor.roster() == world.registrar.roster(), seed
    assert displaced >= 5


def test_a_seat_is_not_taken_on_the_word_of_a_killed_pod():
    world = World(2)
    old = [world.join(rank, rank, 2) for rank in range(2)]
    world.use(old[0])
    world.start_sidecar(1)
    first = world.join(1, 1, 2)
    assert first.held
    world.start_sidecar(0)
    assert world.join(0, 0, 2).space == first.space != old[0].space


def test_a_seat_is_taken_once_a_member_shows_that_it_lives():
    world = World(2)
    old = [world.join(rank, rank, 2) for rank in range(2)]
    world.start_sidecar(1)
    replacement = world.join(1, 1, 2)
    assert world.heard[world.sidecars[0]][-1] == ["call"]
    world.send(world.sidecars[0])
    assert replacement.space == old[0].space


def test_a_new_launch_fails_the_held_joins_of_the_last():
    world = World(2)
    host = world.attach(0, host=True, launchers=1)
    other = world.attach(1, launchers=1)
    held = world.join(1, 1, 2, launch=other.space)
    world.end(host)
    assert held.held
    assert world.attach(0, host=True, launchers=1).space != other.space
    assert "newer one has replaced it" in held.refusal
    assert "newer one has replaced it" in world.join(1, 1, 2, launch=other.space).refusal


def test_a_nodes_second_static_launcher_gets_in_once_the_others_restart():
    world = World(2)
    shape = {"workers": 2, "launchers": 2}
    launchers = [world.attach(node, node == 0, node_rank=node, **shape) for node in range(2)]
    launch = launchers[0].space
    ranks = [world.join(rank, rank, 2, launch=launch) for rank in range(2)]
    world.use(ranks[1])
    world.end(ranks[1])
    world.end(launchers[1])
    second = world.attach(1, node_rank=1, **shape)
    assert second.held
    world.end(ranks[0])
    world.join(0, 0, 2, launch=launch)
    assert second.space == launch


def test_a_seal_costs_one_verdict_for_each_sidecar():
    registrar = Registrar(0)
    entries = [
        [
            f"s{node}",
            ["up", 0, f"n{node}", "host"],
            ["join", 0, Call(f"n{node}", "", "", 1, False, GROUP, 1024), members],
        ]
        for node in range(128)
        for members in [[[local, node * 8 + local, "family", 1] for local in range(8)]]
    ]
    assert apply(registrar, entries[:-1]) == {}
    assert [len(told) for told in apply(registrar, entries[-1:]).values()] == [1] * 128


def test_the_roster_of_a_huge_and_patchy_job_stays_small_and_counts_exactly():
    registrar, world, text = Registrar(0), 131_072, "\N{PILE OF POO}" * 500
    for node in range(0, 16_384, 2):
        name = f"worker-{node}"
        members = [[rank, rank, "family", 1] for rank in range(node * 8, node * 8 + 8, 2)]
        facts = [
            ["fact", node, name, kind, text] for kind in ("hook", "unknown_interface", "descriptor_limit")
        ]
        join = ["join", node, Call(name, "", "", 1, False, GROUP, world), members]
        waits = ["waits", [[f"{node % 50}{text}", node, [node], [name]]]]
        apply(registrar, [[name, ["up", node, name, name], *facts, join, waits]])
    found = registrar.roster()
    assert len(json.dumps(found)) < roster.MAX_BYTES / 8
    join = found["joins"][0]
    assert (join["joined"], join["missing"]["count"], join["missing"]["truncated"]) == (32_768, 98_304, True)
    assert join["missing"]["ranges"].startswith("1,3,5,7-15,17,")
    assert join["slowest"][0] == {"node": "worker-16382", "at": 16_382}


def test_ranges_read_back():
    ranks, nodes = {0, 1, 2, 5, 7, 8}, {"a-0", "a-1", "a-10", "head", "b007", "7"}
    assert rank_set(ranks)["ranges"] == "0-2,5,7-8"
    assert set(numbers_in(rank_set(ranks)["ranges"])) == ranks
    assert rank_set(ranks, limit=7) == {"count": 6, "ranges": "0-2,5", "truncated": True}
    assert set(node_names(node_set(nodes))) == nodes
    cut = node_set(nodes, limit=25)
    assert cut["truncated"] and set() < set(node_names(cut)) < nodes


def test_c10d_launchers_do_without_a_host_once_all_are_there_and_outlive_any_one():
    world = World(3)
    launchers = [world.attach(node, launchers=2, workers=3) for node in range(2)]
    assert all(one.held for one in launchers)
    launchers.append(world.attach(2, launchers=2, workers=3))
    [launch] = {one.space for one in launchers}
    assert launch
    for node in range(3):
        world.end(launchers[node])
        launchers[node] = world.attach(node, launchers=2, workers=3)
        assert launchers[node].space == launch
    for one in launchers:
        world.end(one)
    assert launch in world.dropped
    assert world.attach(0, launchers=2, workers=3).held


def test_an_elastic_launch_does_without_a_host_when_its_time_is_up_and_a_late_host_joins_it():
    world = World(3)
    alone = world.attach(1, launchers=2, workers=3)
    world.send(alone.sidecar, ["expired", alone.number])
    assert "no launcher hosts the c10d endpoint on port 1, and 1 of at least 2 wait" in alone.refusal
    first, second = (world.attach(node, launchers=2, workers=3) for node in (1, 2))
    world.send(first.sidecar, ["expired", first.number])
    host = world.attach(0, host=True, launchers=2)
    assert first.space and first.space == second.space == host.space


def test_launchers_do_not_stand_in_for_a_host_that_the_user_chose_or_that_has_another_address():
    world = World(2)
    told = [world.attach(node, launchers=2, port=2) for node in range(2)]
    world.send(told[0].sidecar, ["expired", told[0].number])
    assert "is_host" in told[0].refusal and told[1].held
    assert [error["message"] for error in world.registrar.roster()["errors"]] == [told[0].refusal]

    world.attach(0, host=True, launchers=1)
    apart = world.attach(1, launchers=1, workers=2, scope="10.0.0.9")
    world.send(apart.sidecar, ["expired", apart.number])
    assert "no launcher hosts" in apart.refusal


def test_the_end_of_a_real_host_does_not_pass_its_launch_on():
    world = World(2)
    host, other = world.attach(0, host=True, launchers=2), world.attach(1, launchers=2, workers=2)
    assert other.space == host.space
    world.end(host)
    assert world.attach(0, host=True, launchers=2).space != other.space


def test_launchers_without_a_host_wait_for_no_dead_pod_and_count_none():
    def absent(*nodes):
        world.send("registrar", ["absent", len(world.log), [world.sidecars[node] for node in nodes]])

    def launcher(node):
        world.start_sidecar(node)
        return world.attach(node, launchers=2, workers=2)

    world = World(0)
    launcher(0), launcher(1)
    launch = world.requests[max(world.requests)].space
    absent(1)
    newcomer = launcher(2)
    world.send(world.sidecars[0])
    assert newcomer.space == launch

    absent(0, 2)
    for earlier in world.requests.values():
        earlier.ended = earlier.released = True
    ghost = launcher(3)
    absent(3)
    first = launcher(4)
    assert ghost.held and first.held
    assert launcher(5).space == first.space not in (None, launch)
