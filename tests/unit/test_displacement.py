"""Who gives way to whom in the registrar, and at what cost."""

import pytest

from rallypoint_contracts import journal
from rallypoint_registrar.departures import KEPT_SPACES
from rallypoint_registrar.registrar import Registrar
from support.line_counts import lines_run


class Watched(Registrar):
    def __init__(self):
        super().__init__(0)
        self.told = []
        self.check_links()

    def say(self, sender, *events):
        self.told += [(to, one) for to, told in self.apply([(sender, list(events))]).items() for one in told]

    def start(self, name, event):
        self.say(name, journal.Up(1.0, name, name), event)

    def check_links(self, *doubted):
        self.say(journal.REGISTRAR, journal.RollCall(self.position, list(doubted), seals=True))

    def give_up_on(self, *names):
        self.say(journal.REGISTRAR, journal.Absent(self.position, list(names)))

    def got(self, kind):
        return [to for to, verdict in self.told if isinstance(verdict, kind)]


def join(name, rank, world):
    call = journal.Call(name, "", "", 1, False, "init_process_group", world)
    return journal.Joining(1.0, call, [journal.Joiner(0, rank, name, 1)])


def offer(name, least, most):
    return journal.Attaching(
        1.0, journal.Attach(0, name, "", "", 1, False, name, 1, False, most, least, None)
    )


SUCCESSIONS = {
    "halved": (lambda name, rank, n: join(name, rank, 2 * n), join),
    "unused": (join, join),
    "launchers with no host": (lambda name, _, n: offer(name, n, n),) * 2,
}


def lines_run_to_replace(pods, succession):
    registrar, (before, after) = Watched(), SUCCESSIONS[succession]
    old = [f"old-{rank}" for rank in range(pods)]
    for rank, name in enumerate(old):
        registrar.start(name, before(name, rank, pods))
    registrar.check_links()

    def replace_all():
        for rank in range(pods):
            if rank == pods // 2:
                registrar.give_up_on(*old)
            registrar.start(f"new-{rank}", after(f"new-{rank}", rank, pods))
        registrar.check_links()

    lines = lines_run(replace_all)
    assert sum(name.startswith("new") for name in registrar.got(journal.Grant)) == pods
    return lines


@pytest.mark.parametrize("succession", SUCCESSIONS)
def test_replacing_dead_pods_takes_work_in_step_with_their_number(succession):
    assert lines_run_to_replace(400, succession) < 4.4 * lines_run_to_replace(100, succession)


def test_one_more_launcher_is_no_rival_to_a_launch_that_is_cut_off():
    registrar = Watched()
    for name in "ab":
        registrar.start(name, offer(name, 2, 4))
    registrar.say("a", journal.Expired(0))
    registrar.give_up_on("a", "b")
    registrar.start("c", offer("c", 2, 4))
    registrar.say("a")
    assert len({verdict.space for _, verdict in registrar.told if isinstance(verdict, journal.Grant)}) == 1
    assert (registrar.got(journal.Grant), registrar.got(journal.Revoke)) == (["a", "b", "c"], [])


def test_only_the_latest_spaces_of_displaced_pods_are_kept():
    registrar = Watched()
    for number in range(KEPT_SPACES + 3):
        registrar.start(f"pod-{number}", join(f"pod-{number}", 0, 1))
        registrar.give_up_on(f"pod-{number}")
    assert len(registrar.got(journal.Drop)) == 2


def test_a_seal_that_had_to_wait_checks_the_links_again():
    registrar = Watched()
    for rank, name in enumerate(["dies-meanwhile", "slow"]):
        registrar.start(name, join(name, rank, 2))
    registrar.check_links("slow")
    registrar.say("slow")
    assert len(registrar.take_unchecked()) == 2
    registrar.check_links("dies-meanwhile")
    assert registrar.got(journal.Grant) == []
