"""Finds a slow rank: the one that is seldom found waiting while the others often are."""

import math

from msgspec.structs import replace

from rallypoint_contracts.motion import RankWaited, Waited, WorldMotion, sum_waited
from rallypoint_contracts.stalls import Straggler

# A rank that is 30% slower makes the others wait for 23% of the time, and one that is 10% slower for 9%.
_GAP, _GAP_TO_STAY, _GAP_IN_EACH_PART = 0.12, 0.08, 0.05
# The logarithm of the odds against chance, for one rank. Every rank is tested, and every second.
_CERTAINTY = 12.0


def find_straggler(world: WorldMotion, known: Straggler | None) -> Straggler | None:
    """`known` is the last answer, which stands on weaker evidence than a new one needs."""
    if world.size < 2 or world.sampled != world.size:
        return None
    recent = replace(
        world,
        waited=world.waited.recent,
        busiest=tuple(replace(one, waited=one.waited.recent) for one in world.busiest),
    )
    for one in recent.busiest:
        if known and one.rank == known.rank and _gap(recent, one) >= _GAP_TO_STAY:
            return _straggler(recent, one)
    # Where all ranks wait much, as on a slow network, half a minute has too few samples.
    return _slowest(recent) or _slowest(replace(world, busiest=_by_share(world.busiest)))


def _by_share(ranks: tuple[RankWaited, ...]) -> tuple[RankWaited, ...]:
    return tuple(sorted(ranks, key=lambda one: one.waited.share))


def _slowest(world: WorldMotion) -> Straggler | None:
    one = world.busiest[0]
    others = _others(world, one)
    steady = all(
        theirs - own >= _GAP_IN_EACH_PART
        for own, theirs in zip(_shares(one.waited), _shares(others), strict=True)
    )
    certain = _log_odds(one.waited, others) >= _CERTAINTY + math.log(world.size)
    return _straggler(world, one) if steady and certain and _gap(world, one) >= _GAP else None


def _straggler(world: WorldMotion, one: RankWaited) -> Straggler:
    return Straggler(one.rank, one.node, round(_others(world, one).share - one.waited.share, 2))


def _others(world: WorldMotion, one: RankWaited) -> Waited:
    own = one.waited
    return sum_waited([world.waited, Waited(tuple(-n for n in own.samples), tuple(-n for n in own.waits))])


def _gap(world: WorldMotion, one: RankWaited) -> float:
    """Where the median is known it must agree, or one idle rank would make the rest look slow."""
    share = _others(world, one).share
    if world.size // 2 < len(world.busiest):
        share = min(share, world.busiest[world.size // 2].waited.share)
    return share - one.waited.share


def _shares(waited: Waited) -> list[float]:
    return [waits / (samples or 1) for samples, waits in zip(waited.samples, waited.waits, strict=True)]


def _log_odds(own: Waited, others: Waited) -> float:
    """How much better two shares explain the samples than one does."""
    return _log_likelihood(own) + _log_likelihood(others) - _log_likelihood(sum_waited([own, others]))


def _log_likelihood(waited: Waited) -> float:
    samples, waits = sum(waited.samples), sum(waited.waits)
    return sum(count * math.log(count / samples) for count in (waits, samples - waits) if count)
