"""The sentences with which the registrar refuses a request."""

from rallypoint_contracts.ranges import rank_set
from rallypoint_registrar.state import Group, Init, Ticket

LAUNCH_CLOSED = "the torchrun launch that started this process is over, or a newer one has replaced it"
DISMISSED = "a newer sidecar has taken over this node: its pod was replaced, or two sidecars have one --node"
_RANGES_LENGTH = 200


def _listed(noun: str, numbers: set[int]) -> str:
    listed = rank_set(numbers, _RANGES_LENGTH)
    return f"{noun}{'s' * (len(numbers) > 1)} {listed['ranges']}{',...' * listed['truncated']}"


def duplicate(what: str, first: Ticket, second: Ticket) -> str:
    message = f"duplicate {what}: claimed by both {first} and {second}"
    if first.node == second.node:
        return message
    return (
        f"{message}. Each node must start ranks of its own; a bare `accelerate launch` does not, "
        "and needs --num_machines and --machine_rank"
    )


def out_of_range(ticket: Ticket, world: int) -> str:
    return f"rank {ticket.rank} ({ticket}) is out of range for a world size of {world}"


def world_size(ticket: Ticket, world: int, pending: Init) -> str:
    other = next(iter(pending.seats.values()))
    return (
        f"ranks disagree on the world size: rank {ticket.rank} ({ticket}) says {world}, "
        f"but rank {other.rank} ({other}) says {pending.world}"
    )


def join_timeout(pending: Init) -> str:
    missing = pending.missing()
    if not missing:
        return f"{pending.function} timed out: {_listed('rank', pending.expired)} timed out earlier"
    return (
        f"{pending.function} timed out waiting for {_listed('rank', missing)}: "
        f"{pending.world - len(missing)} of {pending.world} ranks joined"
    )


def attach_timeout(ticket: Ticket, group: Group) -> str:
    attach, space, port = ticket.attach, group.current, group.key.port
    if attach is None or space is None or ticket not in group.gathering:
        host = "the launcher of node 0" if group.key.of_launchers else "a process to host the store"
        return f"timed out waiting for {host} on port {port}"
    absent = set(range(attach.workers)).difference(space.node_ranks)
    if attach.node_rank is not None and absent:
        return f"timed out waiting for the launcher of {_listed('node', absent)} on port {port}"
    return f"timed out waiting for clients on port {port}: {space.arrivals} of {attach.workers} joined"
