"""Sums up a run of like events as one section of a bundle."""

import heapq
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, TypeAlias

from msgspec.json import encode

from rallypoint_contracts import bundles, journal
from rallypoint_contracts.bundles import packed
from rallypoint_contracts.ranges import runs_of
from rallypoint_contracts.roster import MAX_ITEMS

Seat: TypeAlias = tuple[str, int, str]
"""The block in which a ticket is packed, its rank and its node."""


@dataclass(slots=True)
class Draft:
    kind: type[bundles.Section]
    place: int  # among the sections of its bundle
    block: str
    senders: list[str] = field(default_factory=list)
    rows: list[tuple[int, Any]] = field(default_factory=list)
    seats: list[list[Seat]] = field(default_factory=list)  # for each row of departures

    def section(self) -> bundles.Section:
        if self.kind is bundles.Verbatim:
            return bundles.Verbatim(self.rows)
        common, events = (self.senders, packed(self.rows)), [event for _, event in self.rows]
        match self.kind:
            case bundles.Started:
                nodes, hosts = [up.node for up in events], [up.host for up in events]
                return bundles.Started(*common, nodes, hosts, [up.at for up in events])
            case bundles.Learned:
                nodes, details = [fact.node for fact in events], [fact.detail for fact in events]
                return bundles.Learned(*common, events[0].kind, nodes, details, [fact.at for fact in events])
            case bundles.SpaceUsed:
                return bundles.SpaceUsed(*common, events[0].space)
            case bundles.Joined:
                return self._joined(bundles.Rows(*common), events)
            case bundles.BlockReleased:
                return bundles.BlockReleased(*common, *self._departed())
            case bundles.BlockEnded:
                how, used = events[0].how, events[0].used
                return bundles.BlockEnded(*common, *self._departed(), how, used, self._earliest(events))
        return (bundles.Farewells if self.kind is bundles.Farewells else bundles.Rows)(*common)

    def _joined(self, plain: bundles.Rows, joins: list[journal.Joining]) -> bundles.Rows:
        by_row = [[joiner.rank for joiner in join.joiners] for join in joins]
        ranks = [rank for row in by_row for rank in row]
        if len(set(ranks)) < len(ranks):
            return plain
        pods = [
            (join.call.node, join.at, min(row), len(row)) for join, row in zip(joins, by_row, strict=True)
        ]
        tickets = [[joiner.ticket for joiner in join.joiners] for join in joins]
        summary = self.block, joins[0].call, list(runs_of(ranks)), joins[0].at, joins[-1].at
        return bundles.Joined(plain.senders, plain.rows, *summary, packed(pods), encode(tickets))

    def _departed(self) -> tuple[str, bundles.Runs]:
        return self.seats[0][0][0], list(runs_of(rank for row in self.seats for _, rank, _ in row))

    def _earliest(self, ends: list[journal.Ended]) -> list[tuple[float, int, str, str]]:
        rows = zip(ends, self.seats, strict=True) if ends[0].how else ()
        deaths = ((end.at, rank, node, end.detail) for end, row in rows for _, rank, node in row)
        return heapq.nsmallest(MAX_ITEMS, deaths, key=itemgetter(0))
