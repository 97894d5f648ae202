"""Whose a line is, and which pods `logs` reads."""

from rallypoint.logs.seats import LineLabeller, LogFilter, LoggedPod, Seating, followed
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.worker_env import Role

EVERYTHING = LogFilter()


def pod(index, role="worker"):
    return LoggedPod(f"pod-{index}", f"{role}{index}", (role, index), 0, ("main",), started=True, ended=False)


def labels(of, seating, lines, wanted=EVERYTHING, from_the_start=True):
    labeller = LineLabeller(of, seating, wanted, from_the_start)
    return [labeller.label(line, time) for time, line in enumerate(lines)]


def test_a_line_has_one_rank_only_if_it_says_so_and_that_rank_is_in_the_pod():
    seating = Seating([Role("server", 1, 1), Role("worker", 2, 4)])
    lines = ["loss", "[default1]:loss", "[rank7]: Traceback", "[rank2]: relayed"]
    assert labels(pod(1), seating, lines) == ["ranks 5-8", "rank 6", "rank 7", "ranks 5-8"]
    assert labels(pod(1), seating, lines, LogFilter([6])) == ["ranks 5-8", "rank 6", None, "ranks 5-8"]
    assert labels(pod(0, "server"), seating, lines[:1]) == ["rank 0"]
    assert labels(pod(3), Seating(), lines[:1]) == ["worker-3"]


def test_a_rank_is_followed_to_its_spare_and_earlier_lines_are_not_given_to_it():
    in_place = {"nodes": 2, "moved": [{"ranks": "0", "pod": "pod-2"}]}
    seating = Seating([Role("worker", 2, 1)], {"attempt": 2, "launchTime": timestamp(1), "inPlace": in_place})
    assert [LogFilter([0]).may_be_in(pod(index), seating) for index in range(4)] == [True, False, True, False]
    takes = "rallypoint: attempt {} starts here, as node {} of 2".format
    lines = [takes(1, 1), "a", takes(2, 0), "b"]
    assert labels(pod(2), seating, lines, LogFilter([0])) == [None, None, "rank 0", "rank 0"]
    assert labels(pod(2), seating, lines[1:], from_the_start=False) == ["pod-2", "rank 0", "rank 0"]


def test_of_2000_pods_the_first_and_the_last_are_followed():
    pods, seating = [pod(index) for index in range(2002)], Seating([Role("worker", 2000, 8)])
    assert [one.slot[1] for one in followed(pods, seating, 4)] == [0, 1, 2, 1999]
    assert [one.slot[1] for one in pods if LogFilter([15_999]).may_be_in(one, seating)] == [1999]


def test_no_rank_is_named_where_the_world_is_not_that_of_the_spec():
    def declared(expected, **status):
        return Seating(
            [Role("worker", 4, 2)], {"ranks": {"expected": expected}, **status}
        ).ranks_are_as_declared

    assert [declared(8), declared(32), declared(6), declared(6, inPlace={"nodes": 3})] == [
        True,
        False,
        False,
        True,
    ]
    labeller = LineLabeller(pod(1), Seating([Role("worker", 4, 2)]), EVERYTHING, True)
    assert labeller.label("loss", 0, by_rank=False) == "worker-1"
