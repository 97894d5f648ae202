"""The sentences with which the registrar refuses a request, and what the roster keeps of them."""

from rallypoint_contracts import disputes
from rallypoint_contracts.ranges import rank_set
from rallypoint_contracts.roster import Claim, ErrorKind, MembershipError
from rallypoint_registrar.state import Group, Init, Ticket

LAUNCH_CLOSED = "the torchrun launch that started this process is over, or a newer one has replaced it"
DISMISSED = "a newer sidecar has taken over this node: its pod was replaced, or two sidecars have one --node"
DISPLACED = "the registrar counts this pod as dead, and another pod has taken its place"
_RANGES_LENGTH = 200


def _listed(noun: str, numbers: set[int]) -> str:
    listed = rank_set(numbers, _RANGES_LENGTH)
    return f"{noun}{'s' * (len(numbers) > 1)} {listed['ranges']}{',...' * listed['truncated']}"


def error(kind: ErrorKind, message: str, ticket: Ticket) -> MembershipError:
    rank = _claim(ticket)["rank"]
    return {"kind": kind, "message": message, "rank": rank, "node": ticket.node, "at": ticket.at, "count": 0}


def _claim(ticket: Ticket, world: int = 0) -> Claim:
    rank, attach = ticket.rank, ticket.attach
    if attach and attach.node_rank is not None:
        rank, world = attach.node_rank, attach.launchers
    elif ticket.init:
        world = ticket.init.world
    return {"node": ticket.node, "pid": ticket.pid, "rank": rank, "world": world, "launcher": bool(attach)}


def _dispute(kind: ErrorKind, ticket: Ticket, world: int, *rivals: Ticket) -> MembershipError:
    claims = [*map(_claim, rivals), _claim(ticket, world)]
    return error(kind, disputes.sentence(kind, claims), ticket) | {"claims": claims}


def duplicate(ticket: Ticket, world: int, rival: Ticket) -> MembershipError:
    return _dispute("duplicate", ticket, world, rival)


def out_of_range(ticket: Ticket, world: int) -> MembershipError:
    return _dispute("out_of_range", ticket, world)


def world_size(ticket: Ticket, world: int, pending: Init) -> MembershipError:
    return _dispute("world_size", ticket, world, next(iter(pending.seats.values())))


def claim_timeout(rival: Ticket) -> str:
    return f"timed out waiting to hear whether {rival}, which has rank {rival.rank}, still runs"


def join_timeout(pending: Init, missing: set[int]) -> str:
    if not missing:
        return f"{pending.function} timed out: {_listed('rank', pending.expired)} timed out earlier"
    return (
        f"{pending.function} timed out waiting for {_listed('rank', missing)}: "
        f"{pending.world - len(missing)} of {pending.world} ranks joined"
    )


def attach_timeout(ticket: Ticket, group: Group) -> str:
    attach, space, port = ticket.attach, group.current, group.key.port
    if attach and attach.launchers and attach.node_rank is None and not group.hosts:
        return (
            f"timed out: no launcher hosts the c10d endpoint on port {port}, and {len(group.attaching)} of "
            f"at least {attach.launchers} wait for it. Either the host's node is late, or --rdzv-endpoint "
            "or is_host is wrong"
        )
    if attach is None or space is None or ticket not in group.gathering:
        if attach and attach.launchers and attach.node_rank is None:
            return f"timed out: the launcher that hosts the c10d endpoint on port {port} does not answer"
        host = "the launcher of node 0" if group.key.of_launchers else "a process to host the store"
        return f"timed out waiting for {host} on port {port}"
    absent = set(range(attach.workers)).difference(space.node_ranks)
    if attach.node_rank is not None and absent:
        return f"timed out waiting for the launcher of {_listed('node', absent)} on port {port}"
    return f"timed out waiting for clients on port {port}: {space.arrivals} of {attach.workers} joined"
