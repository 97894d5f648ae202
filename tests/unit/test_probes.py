"""Which silent pods the coordinator takes for dead."""

import asyncio

from rallypoint_contracts.restarts import Holder
from rallypoint_coordinator.probes import AT_ONCE, Prober

HEARD = ["heard"]


def pods(count):
    return [Holder(f"w-{index}", f"p{index}", "", f"at-{index}") for index in range(count)]


class Network:
    def __init__(self, *answering):
        self.answering, self.asked = set(answering), []
        self.prober = Prober(self.answers)

    async def answers(self, address, port):
        self.asked.append(address)
        return address in self.answering

    def dead_after_probing(self, silent, heard=HEARD):
        asyncio.run(self.prober.probe(silent, heard, 1))
        return self.prober.unreachable


def test_every_silent_pod_gets_its_turn_and_earlier_answers_stand():
    network, silent = Network("heard", "at-1"), pods(3 * AT_ONCE)
    counts = [len(network.dead_after_probing(silent)) for _ in range(4)]
    assert counts == [AT_ONCE - 1, 2 * AT_ONCE - 1, 3 * AT_ONCE - 1, 3 * AT_ONCE - 1]


def test_a_pod_that_answers_again_or_is_heard_again_is_not_dead():
    network = Network("heard")
    assert network.dead_after_probing(pods(3)) == {"w-0", "w-1", "w-2"}
    network.answering.add("at-0")
    assert network.dead_after_probing(pods(2)) == {"w-1"}


def test_no_answer_means_nothing_where_a_live_pod_gives_none_either():
    assert not Network().dead_after_probing(pods(2))
    assert not Network().dead_after_probing(pods(2), heard=[])
    assert Network("b").dead_after_probing(pods(1), heard=["a", "b"]) == {"w-0"}


def test_nothing_is_probed_while_all_are_heard():
    network = Network("heard")
    assert not network.dead_after_probing([])
    assert not network.asked
