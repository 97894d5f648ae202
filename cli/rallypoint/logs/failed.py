"""Chooses the evidence of an attempt's first failure, and writes it for people to read."""

from collections.abc import Iterator, Sequence

from rallypoint_contracts.blame import first_failure
from rallypoint_contracts.evidence import RankEvidence
from rallypoint_contracts.status import JobStatus
from rallypoint_operator.diagnosis.text import without_colours


def failed_attempts(status: JobStatus) -> dict[int, str]:
    """Each with its first failure, in words."""
    told = {one["attempt"]: one["cause"] for one in status.get("history", ())}
    told |= {one["attempt"]: one["failure"] for one in status.get("timeline", ()) if "failure" in one}
    if first := status.get("firstFailure"):
        told[first["attempt"]] = first["message"]
    return told


def of_first_failure(kept: Sequence[RankEvidence], status: JobStatus, attempt: int) -> RankEvidence | None:
    """Where the status names a rank, no other rank's will do."""
    kept = sorted((one for one in kept if one.attempt == attempt), key=lambda one: not one.traceback)
    first = status.get("firstFailure")
    records = [*([first] if first else []), *status.get("history", ())]
    rank = next((one.get("rank") for one in records if one["attempt"] == attempt), None)
    if rank is not None:
        # Before its init, a process does not know itself to be a rank.
        fitting = (one for wanted in (rank, None) for one in kept if one.ending.get("rank") == wanted)
        return next(fitting, None)
    blame = first_failure(one.ending for one in kept)
    return next(
        (one for one in kept if one.ending == (blame.culprit or blame.witness)), next(iter(kept), None)
    )


def as_lines(evidence: RankEvidence) -> Iterator[str]:
    ending = evidence.ending
    who = f"rank {ending['rank']}" if "rank" in ending else f"a process on {ending['node']}"
    who += ", a victim" if ending.get("excuse", "stopped") != "stopped" else ""
    for title, text in ("Last output", evidence.output), ("Traceback", evidence.traceback):
        if text.strip():
            yield from ("", f"{title} of {printable(who)}:", printable(text.rstrip()))
    if not (evidence.output.strip() or evidence.traceback):
        yield from ("", f"Nothing was printed or raised by {printable(who)} after its init.")


def printable(text: str) -> str:
    """Lines and tabs stay, and other control characters are shown."""
    text = without_colours(text).replace("\r\n", "\n").replace("\r", "\n")
    return "".join(one if one.isprintable() or one in "\n\t" else ascii(one)[1:-1] for one in text)
