"""How stacks are merged and printed."""

import random

import click
import pytest

from rallypoint.commands.stacks import command
from rallypoint.stacks.view import as_text, document, shown
from rallypoint_contracts import stacks, wire
from rallypoint_contracts.ranges import numbers_in
from rallypoint_contracts.stacks import JobStacks, StackGroup, merge_stacks

WAITING = (("train.py", 40, "<module>"), ("distributed_c10d.py", 2900, "all_reduce"))
LOADING = (("train.py", 38, "<module>"), ("data.py", 7, "next_batch"))


def one(rank, frames=WAITING, silence="", world=64):
    return JobStacks(world, (StackGroup(str(rank), (f"worker-{rank // 8}",), frames, silence),))


def test_like_stacks_are_grouped_and_the_odd_ones_come_first_however_they_are_merged():
    odd = {17: one(17, LOADING), 40: one(40, (), "stopped")}
    ranks = [odd.get(rank) or one(rank) for rank in range(56)]
    whole = merge_stacks(ranks)
    random.Random(0).shuffle(ranks)
    parts = [wire.decode(wire.encode(merge_stacks(ranks[at::5])), JobStacks, "a part") for at in range(5)]
    assert [one.ranks for one in merge_stacks(parts).groups] == [one.ranks for one in whole.groups]
    assert as_text(shown(document(whole), "llama", {"worker-2": ("llama-0-2-x7k2p", "gpu-114")})) == (
        "llama: a world of 64\n\n"
        "ranks 56-63: silent. No sidecar answered for them: they have ended, are cut off, "
        "or run without the watcher.\n\n"
        "rank 40 (pod worker-5): silent, stopped\n\n"
        "rank 17 (pod llama-0-2-x7k2p on gpu-114):\n"
        "    train.py:38 in <module>\n"
        "    data.py:7 in next_batch\n\n"
        "ranks 0-16,18-39,41-55 (54 ranks, in worker-0, worker-1, llama-0-2-x7k2p on gpu-114, ...):\n"
        "    train.py:40 in <module>\n"
        "    distributed_c10d.py:2900 in all_reduce"
    )


def test_a_merged_state_is_bounded_and_says_whose_stacks_it_lacks():
    deep = [one(rank, (("x" * 200, rank, "f"),) * 100, world=500) for rank in range(500)]
    whole = merge_stacks([merge_stacks(deep[:250]), merge_stacks(deep[250:])])
    assert len(wire.encode(whole)) < 1.1 * stacks.MAX_CHARACTERS
    assert len(whole.groups) + len(list(numbers_in(whole.left_out))) == 500
    assert not whole.unheard
    assert f"ranks {whole.left_out}: left out" in as_text(document(whole))


def test_a_programs_names_stay_text():
    text = as_text(document(one(0, (("a\x1b[2J\nb.py", 1, "f\udc80"),), world=1)))
    assert text == "rank 0 (pod worker-0):\n    a\\x1b[2J b.py:1 in f\\udc80"


@pytest.mark.parametrize("words", [[], ["llama", "--shard", "127.0.0.1:1"], ["ml/job/llama"]])
def test_it_takes_one_job_or_one_shard(words):
    with pytest.raises(click.UsageError, match=r"JOB or --shard|KIND/NAME"):
        command.main(words, standalone_mode=False)
