"""The diagnosis of rosters whose text is cut, from a real registrar."""

import random
from dataclasses import replace
from itertools import product

import pytest

from rallypoint_contracts import endings, journal, roster, sets, wire
from rallypoint_contracts.lines import MAX_TEXT
from rallypoint_contracts.ranges import node_names, node_set
from rallypoint_operator.diagnosis import Cause, Exit, diagnose
from rallypoint_operator.diagnosis.attendance import attendance
from rallypoint_operator.diagnosis.text import ranges
from support.gangs import NAMINGS, Gang
from support.rosters import T0

NOW = T0 + 60
LARGEST = 16_384
PEER_CLOSED = "RuntimeError: Connection closed by peer [10.0.0.2]:25008"
MISSING = {"one": lambda n: 1, "few": lambda n: 5, "half": lambda n: n // 2, "most": lambda n: n - 3}
STAGES = ("declared", "dealt", "launchers")
_ALWAYS_AT_FULL_SIZE = {("longest", 8, "dealt", "half"), ("numbered", 8, "declared", "half")}


def every_gang():
    for case in product(NAMINGS, (1, 8), STAGES, MISSING):
        yield pytest.param(LARGEST, *case, marks=() if case in _ALWAYS_AT_FULL_SIZE else pytest.mark.full)
    yield from ((800, "longest", *case) for case in product((1, 8), STAGES, MISSING))


def names_nobody_else(status, gang, pods):
    named = {one["pod"] for group in status.get("missing", ()) for one in group.get("pods", ())}
    return named <= {gang.workers[pod].name for pod in pods}


@pytest.mark.parametrize(("pods", "naming", "procs", "stage", "missing"), list(every_gang()))
def test_only_the_missing_pods_are_blamed(pods, naming, procs, stage, missing):
    gang = Gang(naming, pods, procs, dealt=stage == "dealt")
    away = random.Random(1).sample(range(pods), MISSING[missing](pods))
    (gang.launch if stage == "launchers" else gang.join)(gang.all_but(away))
    seen, nodes = gang.seen(), {gang.nodes[pod] for pod in away}

    result = diagnose(seen, {}, NOW)
    [group] = result.status["missing"]
    assert (group["cause"], group["podCount"], group["rankCount"]) == (
        "NotInInit",
        len(away),
        len(away) * procs,
    )
    assert group["ranks"] == ranges([rank for pod in away for rank in gang.ranks_of(pod)])
    assert attendance(seen).absent.keys() == nodes
    assert (result.hook.reason, result.verdict) == ("Loaded", None)

    old = gang.seen(old_shard=True)
    result = diagnose(old, {}, NOW)
    assert attendance(old).absent.keys() <= nodes
    assert result.status["ranks"]["joined"] == (pods - len(away)) * procs
    assert {group["cause"] for group in result.status.get("missing", ())} <= {"NotInInit"}
    assert (attendance(old).absent.keys() == nodes) != ("cut short" in result.status["message"])
    assert (result.hook.reason, result.verdict) == ("Loaded", None)


@pytest.mark.parametrize("old_shard", [False, True])
@pytest.mark.parametrize("dealt", [False, True])
@pytest.mark.parametrize("count", [1, 400])
def test_pods_that_lack_one_of_their_ranks(count, dealt, old_shard):
    gang, short = Gang("longest", 800, 8, dealt), random.Random(2).sample(range(800), count)
    gang.join(gang.all_but(short))
    gang.join(short, slice(7))
    seen = gang.seen(old_shard)
    blamed, nodes = attendance(seen).absent.keys(), {gang.nodes[pod] for pod in short}
    assert blamed <= nodes if old_shard and count > 1 else blamed == nodes
    assert names_nobody_else(diagnose(seen, {}, NOW).status, gang, short)


def test_a_small_job_in_dealt_order_blames_the_short_pod_and_not_the_declared_one():
    gang = Gang("numbered", 4, 2, dealt=True)
    short = next(pod for pod in range(4) if gang.ranks_of(pod)[0] != 2 * pod)
    gang.join(gang.all_but([short]))
    gang.join([short], slice(1))
    for old_shard in False, True:
        verdict = diagnose(gang.seen(old_shard, rendezvous_timeout=1), {}, NOW).verdict
        assert (verdict["pod"], verdict["rank"]) == (gang.workers[short].name, gang.ranks_of(short)[1])


def test_ranks_in_an_unknown_order_are_not_shared_out_by_guess():
    gang = Gang("deployment", 20, 8, dealt=True)
    gang.join(range(2, 20))
    assert "rank" not in diagnose(gang.seen(rendezvous_timeout=1), {}, NOW).verdict
    gang.workers[0] = replace(gang.workers[0], obstacle=Cause.IMAGE_PULL)
    result = diagnose(gang.seen(rendezvous_timeout=1), {}, NOW)
    assert [(group["ranks"], group["rankCount"]) for group in result.status["missing"]] == [("", 8), ("", 8)]
    assert "cannot pull the image [8 ranks]" in result.status["message"]
    assert (result.verdict["pod"], "rank" in result.verdict) == (gang.workers[0].name, False)


def test_an_old_shards_cut_roster_says_what_it_knows():
    gang = Gang("longest", 800)
    stuck, pending = sorted(range(800), key=gang.nodes.__getitem__)[-2:]
    gang.workers[pending] = replace(gang.workers[pending], started=None, obstacle=Cause.UNSCHEDULABLE)
    gang.join(gang.all_but([stuck, pending]))
    assert diagnose(gang.seen(old_shard=True), {}, NOW).status["message"] == (
        f"waiting for ranks {ranges([stuck, pending])}: pod {gang.workers[pending].name} on node host is "
        "Unschedulable [1 rank]; the store's roster is cut short, and does not show the pods of 1 more rank"
    )


def test_a_pod_without_the_hook_is_found_among_many():
    gang = Gang("longest", 800, unhooked=[700])
    gang.join(gang.all_but([700]))
    gang.report(0, "stock_client")
    verdict = diagnose(gang.seen(), {}, NOW).verdict
    assert (verdict["reason"], verdict["pod"]) == ("HookNotLoaded", gang.workers[700].name)
    assert names_nobody_else(diagnose(gang.seen(old_shard=True), {}, NOW).status, gang, [700])


@pytest.mark.parametrize("old_shard", [False, True])
def test_a_finding_counts_all_its_pods(old_shard):
    gang = Gang("longest", 800)
    for pod in range(700):
        gang.report(pod, "stepped_aside")
    result = diagnose(gang.seen(old_shard), {}, NOW)
    [finding] = result.status["findings"]
    assert finding["message"].startswith("700 pods (") and "and 697 more" in finding["message"]
    assert result.hook.reason != "NotLoaded"


@pytest.mark.parametrize("old_shard", [False, True])
def test_a_rank_that_waits_is_never_said_to_be_the_writer(old_shard):
    gang = Gang("numbered", 4000)
    gang.join(range(4000))
    gang.wait([*range(0, 2000, 2), *range(2000, 3999)], "/vocabulary")
    [wait] = diagnose(gang.seen(old_shard), {}, NOW).status["waits"]
    assert wait["writer"].startswith("a rank that is not waiting" if old_shard else "one of ranks 1,3,5,")


def test_a_ranks_pod_is_named_only_where_the_order_is_the_declared_one():
    for dealt, writer in (False, "rank 3 in pod pod-worker-3 on node host"), (True, "rank 3"):
        gang = Gang("numbered", 8, dealt=dealt)
        gang.join(range(8))
        gang.wait([0], "/default_pg/0//cpu//0/3")
        gang.workers[5] = replace(gang.workers[5], failure=Exit(T0 + 20, 1))
        result = diagnose(gang.seen(), {}, NOW)
        assert result.status["waits"][0]["writer"] == writer
        assert result.failure.get("rank") == (None if dealt else 5)


def test_a_victim_is_not_blamed_because_its_exception_was_cut():
    gang = Gang("numbered", 20)
    gang.join(range(20))
    gang.send(19, journal.Ended(T0 + 20, "exited", "", True, [gang.ticket(19)]))
    gang.workers[19] = replace(gang.workers[19], succeeded=True)
    for pod in range(19):
        gang.send(pod, journal.Ended(T0 + 21 + pod / 100, "raised", PEER_CLOSED, True, [gang.ticket(pod)]))
        gang.workers[pod] = replace(gang.workers[pod], failure=Exit(T0 + 22, 1))
    assert diagnose(gang.seen(), {}, NOW).failure["rank"] == 19
    gang.workers[19] = replace(gang.workers[19], succeeded=False)
    gang.workers[15] = replace(gang.workers[15], failure=Exit(T0 + 22, 1, last_words="KeyError: 'lr'"))
    assert diagnose(gang.seen(), {}, NOW).failure["rank"] == 15


def test_pending_inits_do_not_hide_the_sealed_one():
    gang = Gang("numbered", 2)
    gang.join(range(2))
    for port in range(2, 3 + roster.MAX_ITEMS):
        gang.join([0], port=port)
    seen = gang.seen(rendezvous_timeout=1)
    assert diagnose(seen, {}, NOW).complete
    seen.roster["joins"][-1] = seen.roster["joins"][0]  # as the first release lists them
    assert diagnose(replace(seen), {}, NOW).verdict is None


def test_a_set_beyond_the_limits_is_partly_unknown_and_never_wrong(monkeypatch):
    monkeypatch.setattr(sets, "MAX_INDEXED_NODES", 500)
    gang = Gang("longest", 800)
    gang.join(range(400, 800))
    gang.join(range(300))
    seen = gang.seen()
    assert not seen.roster["node_index"]
    assert set() < attendance(seen).absent.keys() < set(gang.nodes[300:400])


def test_the_largest_possible_roster_is_within_its_bound():
    """Every list is full, every text as long as it can be, and every set as long as its writer allows."""
    text = "\N{PILE OF POO}" * MAX_TEXT
    gang, indexer = Gang("numbered", 2), sets.NodeIndexer()
    gang.join([0])
    gang.launch([0])
    found = gang.registrar.roster()
    names = [f"{index}x" for index in range(sets.MAX_INDEXED_NODES)]
    nodes, ranks = indexer.node_set(names), sets.exact_rank_set(range(1, sets.MAX_MAPPED_RANKS, 2))
    few_nodes, few_ranks = nodes | {"names": node_set(names, 2000)["names"]}, ranks | {"ranges": "1" * 2000}
    many, claim = roster.MAX_ITEMS, {"node": text, "pid": 1, "rank": 1, "world": 1, "launcher": False}
    name = text[: endings.MAX_NAME]
    ending = {"node": text, "text": text[: endings.MAX_TEXT], "exception": name, "place": name}
    stage = {"nodes": nodes, "slowest": [{"node": text, "at": 0.1}] * many}
    found |= {
        "node_index": indexer.index(),
        "sidecars": stage,
        "silent_sidecars": nodes,
        "hooks": stage,
        "launches": [found["launches"][0] | {"nodes": nodes}] * many,
        "joins": [found["joins"][0] | stage | {"missing": ranks, "short_nodes": few_nodes}] * many,
        "errors": [{"message": text * 3, "node": text, "claims": [claim] * 2}] * 4,
        "findings": [{"detail": text, "nodes": nodes}] * len(roster.FindingKind.__args__),
        "deaths": [{"node": text, "detail": text}] * 3 * many,
        "endings": [ending] * endings.MAX_ENDINGS,
        "waits": [{"key": text, "ranks": few_ranks, "nodes": few_nodes}] * many,
    }
    assert "bitmap" in nodes and "bitmap" in ranks
    assert len(wire.encode(found)) < roster.MAX_BYTES


def test_any_names_read_back_whole_or_as_unknown():
    chance = random.Random(3)
    for _ in range(300):
        names = {
            "".join(chance.choices("ab-0019", k=chance.randint(0, 12))) + chance.choice("019")
            for _ in range(30)
        }
        members = set(chance.sample(sorted(names), len(names) // 2))
        assert set(node_names(node_set(members))) == members
        indexer = sets.NodeIndexer()
        written = indexer.node_set(members, chance.randint(0, 200))
        reader = sets.NodeReader({"node_index": indexer.index()}, names)
        assert reader.read(written) == sets.Membership(members)
        written.pop("bitmap", None)
        partly = reader.read(written)
        assert partly.known <= members and not any(map(partly.lacks, members))
