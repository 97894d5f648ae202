"""The sentence for a refused join. The registrar knows only nodes, and the operator names their pods."""

from collections.abc import Callable, Sequence

from rallypoint_contracts.roster import Claim, ErrorKind


def sentence(kind: ErrorKind, claims: Sequence[Claim], place: Callable[[str], str] = "on {}".format) -> str:
    first, refused = claims[0], claims[-1]

    def who(claim: Claim) -> str:
        return f"pid {claim['pid']} {place(claim['node'])}"

    claimant = f"rank {refused['rank']} ({who(refused)})"
    if kind == "out_of_range":
        return f"{claimant} is out of range for a world size of {refused['world']}"
    if kind == "world_size":
        return (
            f"ranks disagree on the world size: {claimant} says {refused['world']}, "
            f"but rank {first['rank']} ({who(first)}) says {first['world']}"
        )
    unit = "node rank" if refused["launcher"] else "rank"
    message = f"duplicate {unit} {refused['rank']}: claimed by both {who(first)} and {who(refused)}"
    if first["node"] == refused["node"]:
        return message
    return (
        f"{message}. Each node must start ranks of its own; a bare `accelerate launch` does not, "
        "and needs --num_machines and --machine_rank"
    )
