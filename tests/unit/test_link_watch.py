from rallypoint_contracts.journal import Absent
from rallypoint_registrar.link_watch import LinkWatch
from rallypoint_registrar.state import Sidecar


def sidecars(*names, **fields):
    return [Sidecar(name, name, 0, 0, **fields) for name in names]


def test_before_a_seal_only_a_linked_sidecar_that_spoke_lately_goes_unsummoned():
    watch = LinkWatch()
    for name, at in ("fresh", 99), ("unlinked", 99), ("quiet", 90):
        watch.heard(name, at)
    seated = sidecars("fresh", "unlinked", "quiet")
    assert watch.before_seal(seated, {"fresh", "quiet"}, 100) == ["unlinked", "quiet"]


def test_a_silent_link_gets_longer_than_a_closed_one_and_an_answer_starts_the_clock_again():
    watch, everyone = LinkWatch(), sidecars("closed", "silent", "answers", summoned=True)
    assert watch.sweep(1, everyone, {"silent"}, 100) == []
    everyone[2].heard = 2
    assert watch.sweep(2, everyone, {"silent"}, 105) == [Absent(2, ["closed"])]
    assert watch.sweep(2, everyone[1:2], {"silent"}, 115) == [Absent(2, ["silent"])]


def test_those_who_are_waited_for_are_asked_ever_more_rarely():
    watch, awaited = LinkWatch(), sidecars("late")
    asked = [now for now in range(1000) if watch.while_held_up(1, awaited, now)]
    assert asked == [5, 15, 35, 75, 155, 315, 615, 915]
    assert watch.while_held_up(1, [], 1000) == []
    assert [now for now in range(1001, 1010) if watch.while_held_up(1, awaited, now)] == [1006]


def test_a_crowd_that_is_waited_for_is_not_asked():
    watch, crowd = LinkWatch(), sidecars(*map(str, range(33)))
    assert not any(watch.while_held_up(1, crowd, now) for now in range(1000))
