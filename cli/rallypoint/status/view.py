"""Lays a job's status out for a terminal. Every cell goes through `_text`, so users' text stays text."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from rallypoint_contracts.status import EndedAttempt, InjectedStatus
from rallypoint_operator.diagnosis.report import MESSAGE_LIMIT
from rallypoint_operator.diagnosis.text import plain

_BAR_WIDTH = 24
_PHASE_STYLES = {"Running": "green", "Succeeded": "green", "Failed": "red", "Restarting": "yellow"}
_NO_STATUS = "the operator has not written a status yet: is it running, and does it watch this namespace?"
# The conditions that are worth a line when they are false.
_SHOULD_HOLD = ("StoreReady", "StoreIntact", "HookActive", "RestartsInPlace")
_STORELESS = ("Succeeded", "Failed", "Suspended")


class ShownJob(InjectedStatus):
    """A gang's status, and whose it is."""

    kind: str
    namespace: str
    name: str


def overview(jobs: Sequence[ShownJob]) -> RenderableType:
    sections = [section for job in jobs for section in _sections(job)]
    return Group(*[part for section in sections for part in (Text(), section)][1:])


def one_line(job: ShownJob) -> str:
    parts = [_group(job), job.get("phase", "Unknown"), _progress(job), job.get("message", _NO_STATUS)]
    return "  ".join(plain(part, MESSAGE_LIMIT) for part in parts if part)


def _group(job: ShownJob) -> str:
    return f"group {job['group']}" if "group" in job else ""


def _text(value: object, style: str = "") -> Text:
    return Text(plain(str(value), MESSAGE_LIMIT), style)


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else _text(cell) for cell in row))
    return table


def _progress(job: ShownJob) -> str:
    ranks = job.get("ranks")
    if not ranks or "joined" not in ranks or not ranks["expected"]:
        return ""
    filled = _BAR_WIDTH * ranks["joined"] // ranks["expected"]
    return f"[{'#' * filled}{'.' * (_BAR_WIDTH - filled)}] {ranks['joined']}/{ranks['expected']} joined"


def _sections(job: ShownJob) -> Iterator[Table]:
    yield _table(["", ""], _summary(job))
    if groups := job.get("missing"):
        rows = [(group["ranks"] or "?", group["cause"], group["message"]) for group in groups]
        yield _table(["MISSING", "CAUSE", "DETAIL"], rows)
    if findings := job.get("findings"):
        yield _table(["FINDING", "DETAIL"], [(found["kind"], found["message"]) for found in findings])
    if waits := job.get("waits"):
        rows_of_waits = [(wait["key"], wait["waiting"], wait["since"], wait["writer"]) for wait in waits]
        yield _table(["AWAITED KEY", "WAITING", "SINCE", "WRITER"], rows_of_waits)
    if history := job.get("history"):
        yield _table(["ATTEMPT", "ENDED", "CAUSE", "RANK", "NODE", "LOST"], map(_ended_attempt, history))
    if stages := list(_stages(job)):
        yield _table(["ATTEMPT", "STAGE", "AFTER", "SLOWEST"], stages)


def _ended_attempt(entry: EndedAttempt) -> Sequence[object]:
    cause = f"{entry['cause']} ({entry['reason']})" if "reason" in entry else entry["cause"]
    lost = f"{entry['lostSeconds']} s" if "lostSeconds" in entry else ""
    return entry["attempt"], entry["time"], cause, entry.get("rank", ""), entry.get("node", ""), lost


def _summary(job: ShownJob) -> Iterator[tuple[str, object]]:
    phase = job.get("phase", "Unknown")
    yield "Job", f"{job['kind']} {job['namespace']}/{job['name']} {_group(job)}"
    yield "Phase", _text(f"{phase} (attempt {job.get('attempt', 0)})", _PHASE_STYLES.get(phase, ""))
    if progress := _progress(job):
        yield "Ranks", progress
    yield "Message", job.get("message", _NO_STATUS)
    yield from _verdicts(job)
    yield from _restarts(job)
    if failure := job.get("firstFailure"):
        when = f"attempt {failure['attempt']}, {failure['time']}"
        repeated = failure["message"] in job.get("message", "")
        words = failure["reason"] if repeated else f"{failure['reason']}: {failure['message']}"
        yield "First failure", _text(f"{words} ({when})", "red")
    for condition in job.get("conditions", ()):
        if condition["type"] in _SHOULD_HOLD and condition["status"] == "False" and phase not in _STORELESS:
            yield condition["type"], f"False: {condition.get('message') or condition.get('reason')}"


def _verdicts(job: ShownJob) -> Iterator[tuple[str, Text]]:
    message = job.get("message", "")
    if stall := job.get("stall"):
        words = "" if stall["message"] in message else f": {stall['message']}"
        yield "Stalled", _text(f"since {stall['since']}{words}", "yellow")
    if slow := job.get("straggler"):
        brief = f"rank {slow['rank']}, which costs the others {slow['waitPercent']}% of their time"
        yield "Slow", _text(brief if slow["message"] in message else slow["message"], "yellow")


def _restarts(job: ShownJob) -> Iterator[tuple[str, str]]:
    if causes := job.get("restartsByCause"):
        each = ", ".join(f"{count} {cause}" for cause, count in causes.items())
        yield "Restarts", f"{each} ({job.get('restarts', 0)} counted)"
    in_place = job.get("inPlace", {})
    if spares := in_place.get("spares"):
        yield "Spares", str(spares)
    if moved := in_place.get("moved"):
        yield "Moved ranks", ", ".join(f"{one['ranks']} in pod {one['pod']}" for one in moved)
    if avoided := in_place.get("avoidedNodes"):
        yield "Avoided nodes", ", ".join(avoided)


def _stages(job: ShownJob) -> Iterator[Sequence[object]]:
    in_summary = job["firstFailure"]["attempt"] if "firstFailure" in job else None
    for entry in job.get("timeline", ()):
        for stage in entry.get("stages", ()):
            slowest = ", ".join(f"{one['pod']} ({one['seconds']:g} s)" for one in stage.get("slowest", ()))
            yield entry["attempt"], stage["name"], f"{stage['seconds']:g} s", slowest
        if "failure" in entry and entry["attempt"] != in_summary:
            yield entry["attempt"], "Failed", "", entry["failure"]
