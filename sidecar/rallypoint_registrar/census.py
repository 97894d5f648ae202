"""What the registrar has seen, and the roster made from it. No verdict depends on anything here."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, get_args

from rallypoint_contracts import roster, wire
from rallypoint_contracts.journal import RESOLVED, UNRESOLVED, ReportedWait
from rallypoint_contracts.roster import MAX_ITEMS
from rallypoint_contracts.sets import NodeIndexer, exact_rank_set, order_digest
from rallypoint_registrar import masks
from rallypoint_registrar.endings import EndingLog
from rallypoint_registrar.state import Group, Init, Ticket

_NEED_SEVERAL_HOSTS = ("loopback_hostname", "unresolvable_hostname", "loopback_address")
_SHORT_RANGES = 2000


class Census:
    def __init__(self) -> None:
        self.now = 0.0
        self.endings = EndingLog()
        self.waits: dict[str, list[ReportedWait]] = {}
        self._first_arrival_at: float | None = None
        self._first_sealed_at: float | None = None
        self._hosts: set[str] = set()
        self._sidecars: dict[str, float] = {}
        self._absent: dict[str, float] = {}
        self._hooks: dict[str, float] = {}
        self._facts: dict[str, dict[str, str]] = defaultdict(dict)
        self._unresolved_since = 0.0
        self._sealed: list[Init] = []
        self._errors: dict[str, roster.MembershipError] = {}
        self._deaths: dict[str, list[roster.Death]] = defaultdict(list)

    def sidecars_started(self, nodes: Sequence[str], hosts: Iterable[str], times: Iterable[float]) -> None:
        self._sidecars.update(zip(nodes, times, strict=True))
        self._hosts.update(hosts)
        outdated: list[dict[str, Any]] = [self._hooks, *self._facts.values()]
        for by_node in outdated:
            for node in by_node.keys() & nodes:
                del by_node[node]

    def sidecar_stopped(self, node: str) -> None:
        self._sidecars.pop(node, None)
        self._absent.pop(node, None)
        self.waits.pop(node, None)
        self._facts[UNRESOLVED].pop(node, None)

    def sidecar_absent(self, node: str) -> None:
        if node in self._sidecars:
            self._absent[node] = self._sidecars.pop(node)

    def sidecar_returned(self, node: str) -> None:
        self._sidecars[node] = self._absent.pop(node)

    def learn(self, node: str, kind: str, detail: str, at: float) -> None:
        if kind == "hook":
            self._hooks[node] = at
        elif kind == RESOLVED:
            self._facts[UNRESOLVED].pop(node, None)
        else:
            if kind == UNRESOLVED and not self._facts[kind]:
                self._unresolved_since = at
            self._facts[kind][node] = detail

    def learn_lasting(self, kind: str, nodes: list[str], details: list[str], times: list[float]) -> None:
        """Many nodes' facts of any kind but UNRESOLVED and RESOLVED."""
        if kind == "hook":
            self._hooks.update(zip(nodes, times, strict=True))
        else:
            self._facts[kind].update(zip(nodes, details, strict=True))

    def arrived(self, at: float) -> None:
        self.now = at
        if self._first_arrival_at is None:
            self._first_arrival_at = at

    def sealed(self, sealed: Init) -> None:
        others = [one for one in self._sealed if (one.function, one.port) != (sealed.function, sealed.port)]
        self._sealed = heapq.nlargest(MAX_ITEMS, [sealed, *others], key=lambda one: one.world)
        if sealed.world == 1 and self._has_several_nodes():
            return  # a process's own little group says nothing about the job
        if self._first_sealed_at is None:
            self._first_sealed_at = sealed.sealed_at
        self._errors.clear()
        self._deaths.clear()
        self.endings.clear()

    def _has_several_nodes(self) -> bool:
        return len({*islice(self._sidecars, 2), *islice(self._hooks, 2)}) > 1

    def replaced(self, rank: int) -> None:
        self.endings.forget(rank)
        for deaths in self._deaths.values():
            deaths[:] = [death for death in deaths if death["rank"] != rank]

    def refused(self, error: roster.MembershipError) -> None:
        self._errors.setdefault(error["kind"], error)["count"] += 1

    def died(self, tickets: Sequence[Ticket], at: float, how: Any, detail: str) -> None:
        if how and (len(deaths := self._deaths[how]) < MAX_ITEMS or at < deaths[-1]["at"]):
            self.ranks_died(how, [(at, one.rank, one.node, detail) for one in tickets if one.init])

    def ranks_died(self, how: Any, died: Iterable[tuple[float, int, str, str]]) -> None:
        deaths = self._deaths[how]
        deaths += [
            {"rank": rank, "node": node, "at": at, "how": how, "detail": detail}
            for at, rank, node, detail in died
        ]
        deaths[:] = heapq.nsmallest(MAX_ITEMS, deaths, key=lambda death: death["at"])

    @property
    def most_ranks(self) -> int:
        return self._sealed[0].world if self._sealed else 0

    def as_roster(self, generation: int, groups: Iterable[Group]) -> roster.Roster:
        groups, sets = list(groups), NodeIndexer()
        return {
            "version": wire.VERSION,
            "attempt": generation,
            "first_arrival_at": self._first_arrival_at,
            "first_sealed_at": self._first_sealed_at,
            "sidecars": _stage(self._sidecars, sets),
            "silent_sidecars": sets.node_set(self._absent),
            "hooks": _stage(self._hooks, sets),
            "launches": _launches(groups, sets),
            "joins": [_join(one, sets) for one in self._inits(groups)],
            "errors": [error.copy() for error in self._errors.values()],
            "findings": self._findings(sets),
            "deaths": sorted(
                (death for deaths in self._deaths.values() for death in deaths), key=lambda death: death["at"]
            ),
            "endings": self.endings.listed(self._sealed[0] if self._sealed else None),
            "waits": self._long_waits(sets),
            "node_index": sets.index(),
        }

    def _inits(self, groups: Iterable[Group]) -> list[Init]:
        pending = (one for group in groups for one in group.pending.values())
        largest = heapq.nlargest(MAX_ITEMS - bool(self._sealed), pending, key=lambda one: one.world)
        return (largest + self._sealed)[:MAX_ITEMS]

    def _findings(self, sets: NodeIndexer) -> list[roster.Finding]:
        facts = dict(self._facts)
        fewer, more = sorted(("ipv6", "ipv4"), key=lambda family: len(facts.get(family, ())))
        if facts.get(fewer):
            node, address = next(iter(facts[fewer].items()))
            other, other_address = next(iter(facts[more].items()))
            facts["mixed_ip_families"] = dict.fromkeys(
                facts[fewer],
                f"nodes mix IPv4 and IPv6, which Gloo refuses: {node} is {address} and {other} is "
                f"{other_address}. Give all pods one address family",
            )
        findings: list[roster.Finding] = [
            {"kind": kind, "detail": next(iter(facts[kind].values())), "nodes": sets.node_set(facts[kind])}
            for kind in get_args(roster.FindingKind)
            if facts.get(kind) and (len(self._hosts) > 1 or kind not in _NEED_SEVERAL_HOSTS)
        ]
        for finding in findings:
            if finding["kind"] == UNRESOLVED:
                finding["since"] = self._unresolved_since
        return findings

    def _long_waits(self, sets: NodeIndexer) -> list[roster.LongWait]:
        by_key: dict[str, list[ReportedWait]] = defaultdict(list)
        for wait in sorted(
            (wait for node, waits in self.waits.items() if node not in self._absent for wait in waits),
            key=lambda one: one.since,
        ):
            by_key[wait.key].append(wait)
        return [
            {
                "key": key,
                "since": waits[0].since,
                "ranks": exact_rank_set({rank for wait in waits for rank in wait.ranks}, _SHORT_RANGES),
                "nodes": sets.node_set({node for wait in waits for node in wait.nodes}, _SHORT_RANGES),
            }
            for key, waits in list(by_key.items())[:MAX_ITEMS]
        ]


def _slowest(arrivals: Mapping[str, float]) -> list[roster.Arrival]:
    latest = sorted(arrivals, key=arrivals.__getitem__, reverse=True)[:MAX_ITEMS]  # nearly sorted as it is
    return [{"node": node, "at": arrivals[node]} for node in latest]


def _stage(arrivals: Mapping[str, float], sets: NodeIndexer) -> roster.Stage:
    first_at = min(arrivals.values(), default=None)
    return {"nodes": sets.node_set(arrivals), "first_at": first_at, "slowest": _slowest(arrivals)}


def _join(one: Init, sets: NodeIndexer) -> roster.Join:
    seated = list(one.seats.pod_rows(absent_too=one.space is not None))
    by_rank = dict.fromkeys(map(itemgetter(0), sorted(seated, key=itemgetter(2))))
    arrivals = dict(map(itemgetter(0, 1), seated))
    sizes = dict.fromkeys(arrivals, 0)
    for node, _, _, ranks in seated:
        sizes[node] += ranks
    fullest = max(sizes.values(), default=0)
    missing = one.missing() if one.sealed_at is None else 0
    return {
        "function": one.function,
        "port": one.port,
        "expected": one.world,
        "joined": one.world - missing.bit_count(),
        "missing": masks.as_rank_set(missing),
        "nodes": sets.node_set(arrivals),
        "short_nodes": sets.node_set([node for node, size in sizes.items() if size < fullest], _SHORT_RANGES),
        "order": order_digest(by_rank),
        "first_at": one.first_at,
        "sealed_at": one.sealed_at,
        "slowest": _slowest(arrivals),
    }


def _launches(groups: Iterable[Group], sets: NodeIndexer) -> list[roster.Launch]:
    launchers = {group: _launchers(group) for group in groups if group.key.of_launchers}
    listed = heapq.nsmallest(MAX_ITEMS, filter(launchers.get, launchers), key=_is_launched)
    return [_launch(group, launchers[group], sets) for group in listed]


def _is_launched(group: Group) -> bool:
    return bool(group.current and group.current.complete_at)


def _launchers(group: Group) -> list[Ticket]:
    tickets = [*group.attaching, *group.gathering, *(group.current.tickets if group.current else ())]
    return tickets if _is_launched(group) else [ticket for ticket in tickets if not ticket.sidecar.absent]


def _launch(group: Group, tickets: Sequence[Ticket], sets: NodeIndexer) -> roster.Launch:
    space = group.current
    return {
        "port": group.key.port,
        "expected": max(ticket.attach.launchers for ticket in tickets if ticket.attach),
        "joined": len(tickets),
        "nodes": sets.node_set({ticket.node for ticket in tickets}),
        "first_at": min(ticket.at for ticket in tickets),
        "complete_at": space.complete_at if space else None,
    }
