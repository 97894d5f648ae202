"""Puts together what a process, its launcher and its socket say of its end, and tells the registrar."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from rallypoint_contracts import journal
from rallypoint_contracts.endings import KILLED, MAX_NAME, MAX_TEXT, ProcessEnd, is_clean, is_own_failure
from rallypoint_contracts.lines import ExitLine, LifeLine, ReapedLine
from rallypoint_contracts.victim_errors import excuse_in
from rallypoint_sidecar.gateway.outbox import LINGER, Outbox, linger_for
from rallypoint_sidecar.gateway.tickets import Process

_MAX_RECORDS = 1024
# A process that outlives its call of sys.exit by this long has caught it.
_EXIT_SECONDS = 30.0
_FAULTS = {128 + one for one in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)}


@dataclass(slots=True, eq=False)
class Parting:
    """One process."""

    token: str
    node: str
    pid: int
    """Two containers of a pod may each have a process with this one."""
    rank: int | None = None
    world: int = 0
    watchdog: bool = False
    said: ExitLine | None = None
    intends: ExitLine | None = None
    """A call of sys.exit, which counts only if the process then ends."""
    at: float | None = None
    stopped_at: float | None = None
    gone: bool = False
    code: int | None = None
    oom: bool = False
    sent: ProcessEnd | None = None

    def ending(self) -> ProcessEnd | None:
        if self.at is None:
            return None
        ending = ProcessEnd(node=self.node, pid=self.pid, at=self.at, how="vanished")
        if self.rank is not None:
            ending["rank"] = self.rank
        if self.watchdog:
            ending["watchdog"] = True
        if self.oom:
            ending["oom"] = True
        if self.said:
            _add_words(ending, self.said)
        self._add_fate(ending)
        return ending

    def _add_fate(self, ending: ProcessEnd) -> None:
        code, own, stopped = self.code, self.oom or self.code in _FAULTS, self.stopped_at is not None
        if code is not None and (own or not stopped):
            ending["code"] = code
        elif stopped and not self.said:
            ending["excuse"] = "stopped"
        elif stopped and ending["how"] == "raised":
            ending.setdefault("code", 1)  # it was on its way out
        if self.gone and ending["how"] == "left":
            ending["how"] = "exited"


def _add_words(ending: ProcessEnd, said: ExitLine) -> None:
    ending["how"] = "raised" if said.detail else "left" if said.stage == "leaving" else "exited"
    if said.code is not None:
        ending["code"] = said.code
    if said.detail:
        ending["exception"] = (said.exception or said.detail.partition(":")[0])[:MAX_NAME]
        ending["text"] = said.detail[:MAX_TEXT]
    if said.place:
        ending["place"] = said.place[-MAX_NAME:]
    if excuse := next(filter(None, map(excuse_in, said.errors or [said.detail])), None):
        ending["excuse"] = excuse


class Partings:
    """`on_ending` hears all that the registrar does."""

    def __init__(self, outbox: Outbox) -> None:
        self.on_ending: Callable[[Parting, ProcessEnd], None] = lambda *_: None
        self._outbox = outbox
        self._records: dict[str, Parting] = {}
        self._first_clean: Parting | None = None

    def joins(self, process: Process, rank: int, world: int) -> None:
        """A process counts as its rank in its largest group. A rank's helper does not count."""
        known = self._records.pop(process.token, None)
        if process.family != process.token:
            return
        if known and not known.gone and known.rank is not None and known.world > world:
            rank, world = known.rank, known.world
        self._keep(Parting(process.token, process.node, process.pid, rank, world))
        self._first_clean = None

    def hear(self, process: Process, line: LifeLine) -> None:
        if isinstance(line, ExitLine):
            self._says(process, line)
        elif isinstance(line, ReapedLine):
            self._reaped(process.node, line)
        elif line.nccl and (record := self._records.get(process.token)):
            record.watchdog = True

    def _says(self, process: Process, line: ExitLine) -> None:
        if line.stage == "ending":
            process.last_words = line.at or time.time(), "raised" if line.detail else "exited", line.detail
        record = self._records.get(process.token)
        if record is None:
            if not line.detail or process.family != process.token:
                return
            record = self._keep(Parting(process.token, process.node, process.pid))
        if line.stage == "exiting":
            record.intends = line
        else:
            self._note(record, line)
            self._publish(record)

    def ended(self, process: Process) -> None:
        if (record := self._records.get(process.token)) is None:
            return
        intends, record.gone = record.intends, True
        if intends and time.time() - intends.at < _EXIT_SECONDS:
            self._note(record, intends)
        record.at = record.at or time.time()
        self._publish(record)

    def _reaped(self, node: str, line: ReapedLine) -> None:
        record = self._child(node, line) or self._keep(
            Parting(f"{line.process}/{line.child}", node, line.child)
        )
        record.rank = line.rank if record.rank is None else record.rank
        if line.code is None:
            record.stopped_at = line.at or time.time()
        else:
            record.code, record.oom = line.code, line.oom and line.code == KILLED
        record.at = record.at or line.at or time.time()
        self._publish(record)

    def _child(self, node: str, line: ReapedLine) -> Parting | None:
        """The launcher's child may be a shell, and the rank that one's child."""
        unreaped = [one for one in reversed(self._records.values()) if one.node == node and one.code is None]
        same_rank = [one for one in unreaped if line.rank is not None and one.rank == line.rank]
        same_pid = [one for one in unreaped if one.pid == line.child]
        return next(iter([*(one for one in same_pid if one in same_rank), *same_pid, *same_rank]), None)

    def _note(self, record: Parting, line: ExitLine) -> None:
        """The first exception is the cause of any that a clean-up raises, and a victim stays one."""
        record.intends, earlier = None, record.said
        if record.stopped_at is not None and line.at >= record.stopped_at:
            return
        if earlier and earlier.detail and (line.detail or excuse_in("\n".join(earlier.errors))):
            earlier.code = line.code
            if line.detail == earlier.detail:
                record.said = line
            return
        if not earlier or line.detail or line.code:
            record.at = line.at or time.time()
        line.place = line.place or (earlier.place if earlier else "")
        record.said = line

    def _keep(self, record: Parting) -> Parting:
        self._records[record.token] = record
        if len(self._records) > _MAX_RECORDS:
            del self._records[next(iter(self._records))]
        return record

    def _publish(self, record: Parting) -> None:
        ending = record.ending()
        if ending is None or ending == record.sent:
            return
        if is_clean(ending) and record.sent is None:
            # Only the first can be the one that left too soon, and a healthy job's end should cost little.
            if self._first_clean is not None and self._first_clean.node == record.node:
                return
            self._first_clean = record
        record.sent, event = ending, journal.Parted([ending])
        linger = LINGER if is_own_failure(ending) else linger_for(record.world)
        self._outbox.send_merged("parted", event, event.endings, linger)
        self.on_ending(record, ending)
