"""Turns logs into sightings: one for each thing that each process said, however often."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from io import BufferedIOBase

from rallypoint.explain import tracebacks
from rallypoint.explain.launcher_signatures import STOPPING
from rallypoint.explain.lines import lines_with, unwrapped
from rallypoint.explain.nccl_signatures import LAST_ERROR, UNKNOWN_LAST_ERROR
from rallypoint.explain.prefixes import Said, Speaker, split, time_in
from rallypoint.explain.sighting import Sighting
from rallypoint.explain.signature import Signature, Weight
from rallypoint.explain.signatures import ANY_RAISED, NEED_TRACEBACK, SIGNATURES
from rallypoint.explain.tracebacks import TRACEBACK, Traceback, Tracebacks
from rallypoint_operator.diagnosis.text import plain

_MOST_OF_A_KIND = 32_768
_MOST_SOURCES = 8192
_CONTINUES_FOR = 4  # lines
_FILE_HEADER = "==> "
_ANCHORS = tuple(dict.fromkeys([*tracebacks.ANCHORS, _FILE_HEADER, *(one.anchor for one in SIGNATURES)]))
_SEARCHED = [one for one in _ANCHORS if not any(other != one and other in one for other in _ANCHORS)]
_RANK_IN_NAME = re.compile(r"(?<!node.)(?<!local.)rank[-_.]?(\d{1,7})(?!.*/)")


def scan(log: BufferedIOBase) -> list[Sighting]:
    return scan_all([("", log)])


def scan_all(logs: Iterable[tuple[str, BufferedIOBase]]) -> list[Sighting]:
    """Each with its name, which is empty for a single log."""
    scanner = _Scanner()
    for name, log in logs:
        scanner.read(name, log)
    return list(scanner.sightings.values())


class _Scanner:
    def __init__(self) -> None:
        self.sightings: dict[Hashable, Sighting] = {}
        self._kept: Counter[Signature] = Counter()

    def read(self, name: str, log: BufferedIOBase) -> None:
        self._file, self._default = name, _speaker_of_file(name)
        self._tracebacks = Tracebacks()
        # For each source: its last sighting, and what its launcher has said so far of an exit.
        self._last: dict[str, Sighting] = {}
        self._notes: dict[str, dict[str, str]] = defaultdict(dict)
        self._stopped: dict[str, set[str]] = defaultdict(set)
        self._last_error: tuple[Speaker, int] | None = None
        self._announced: dict[Hashable, Sighting] = {}
        for line_number, raw in lines_with(_SEARCHED, log, self._tracebacks.reads_on):
            if raw.startswith(_FILE_HEADER) and raw.endswith(" <=="):  # from head or tail
                self._default = _speaker_of_file(raw[4:-4])
            for line in unwrapped(raw):
                self._read_line(line_number, raw, split(line, self._default))
            for context in self._last, self._notes, self._stopped, self._announced:
                if len(context) > _MOST_SOURCES:
                    context.clear()

    def _read_line(self, line_number: int, raw: str, said: Said) -> None:
        traceback = self._tracebacks.read(said.speaker, said.body, line_number)
        if traceback and traceback.is_source(said.body):
            return
        if not (found := _recognise(said, traceback) or self._as_last_error(said, line_number)):
            return
        signature, match = found
        ends_it = bool(traceback and traceback.open and signature.weight <= Weight.ECHO)
        if ends_it:
            self._tracebacks.ended(said.speaker, ours=signature.weight in (Weight.SYMPTOM, Weight.ECHO))
        if ends_it and traceback and traceback.harmless:
            return
        sighting = Sighting(
            signature,
            self._file,
            line_number,
            len(self.sightings),
            said.body[max(0, match.start() - (0 if signature.weight is Weight.EXIT else 250)) :][:700],
            {name: plain(value) for name, value in match.groupdict().items() if value is not None},
            time_in(raw),
            said.speaker,
            fatal=said.by_pytorch or signature.weight is Weight.EXIT or signature.ends_with != 1,
            place=traceback.place if traceback and (ends_it or signature.continues) else "",
        )
        self._in_context(sighting)

    def _as_last_error(self, said: Said, line_number: int) -> tuple[Signature, re.Match[str]] | None:
        if said.body.endswith(LAST_ERROR):
            self._last_error = said.speaker, line_number + 1
        elif self._last_error == (said.speaker, line_number) and TRACEBACK not in said.body:
            match = UNKNOWN_LAST_ERROR.regex.match(said.body)
            return match and (UNKNOWN_LAST_ERROR, match)
        return None

    def _in_context(self, sighting: Sighting) -> None:
        signature, source = sighting.signature, sighting.speaker.source
        last = self._last.get(source)
        self._last[source] = sighting
        if signature is STOPPING:
            if last and last.weight is Weight.EXIT:  # another launcher's, in logs that were joined
                self._stopped[source].clear()
            self._stopped[source].add(sighting.facts["pid"])
        elif signature.introduces:
            self._notes[source] |= sighting.facts
            return
        elif signature.weight is Weight.EXIT:
            self._complete_exit(sighting, self._notes.pop(source, {}))
            if self._repeats_an_exit(sighting):
                return
        elif signature.weight is Weight.CRASH and "local_rank" in self._notes.get(source, ()):
            sighting.speaker = sighting.speaker._replace(
                local_rank=int(self._notes.pop(source)["local_rank"])
            )
        elif signature.continues and last and sighting.line_number - last.line_number <= _CONTINUES_FOR:
            _continue(last, sighting)
        self._keep(sighting)

    def _complete_exit(self, sighting: Sighting, notes: dict[str, str]) -> None:
        """A launcher's table gives one exit on several lines."""
        facts = sighting.facts = notes | sighting.facts
        source = sighting.speaker.source
        if facts.get("pid") in self._stopped[source]:
            facts["stopped"] = "yes"
        rank, local_rank, task = (
            int(facts[n]) if n in facts else None for n in ("rank", "local_rank", "task")
        )
        if "worker" in facts:
            source = f"pid={facts['worker']}"
        sighting.speaker = Speaker(source if task is None else f"task {task}", rank, local_rank, task)
        if sighting.time is None:
            sighting.time = time_in(facts.get("time", ""))

    def _repeats_an_exit(self, exit: Sighting) -> bool:
        """torchrun's line has the exact time, and its table the rank."""
        key = exit.speaker.source, exit.facts.get("pid"), exit.facts.get("code")
        if exit.signature.name == "torchrun-exit":
            self._announced[key] = exit
        elif announced := self._announced.pop(key, None):
            announced.speaker = exit.speaker if exit.rank is not None else announced.speaker
            return True
        return False

    def _keep(self, sighting: Sighting) -> None:
        signature = sighting.signature
        by_facts = signature.weight in (Weight.EXIT, Weight.NOTE) and signature is not STOPPING
        variant = tuple(sighting.facts.values()) if by_facts else sighting.kind
        # Where several nodes' logs are joined without labels, even the pids are the same.
        apart = sighting.order if signature.name == "torchrun-exit" else None
        known = self.sightings.get(key := (signature, sighting.speaker, variant, apart))
        if known is None and self._kept[signature] < _MOST_OF_A_KIND:
            self._kept[signature] += 1
            self.sightings[key] = sighting
        elif known and sighting.time is not None and known.time is not None and sighting.time < known.time:
            sighting.count, self.sightings[key] = known.count + 1, sighting
        elif known:
            known.count += 1


def _continue(last: Sighting, sighting: Sighting) -> None:
    """Only the first line of a message from C++ has its rank and time."""
    if sighting.rank is None and sighting.time is None and last.signature.error_class != "launcher":
        sighting.speaker, sighting.time, sighting.fatal = last.speaker, last.time, last.fatal


def _speaker_of_file(name: str) -> Speaker:
    rank = _RANK_IN_NAME.search(name)
    return Speaker(name, task=int(rank[1]) if rank else None)


def _recognise(said: Said, traceback: Traceback | None) -> tuple[Signature, re.Match[str]] | None:
    body = said.body
    for signature in _candidates(tuple([anchor for anchor in _ANCHORS if anchor in body])):
        match = signature.regex.search(body)
        if match and (signature not in NEED_TRACEBACK or _is_raised(match, said, traceback)):
            return signature, match
    if traceback and traceback.open and traceback.frames and (match := ANY_RAISED.regex.match(body.lstrip())):
        return ANY_RAISED, match
    return None


def _is_raised(match: re.Match[str], said: Said, traceback: Traceback | None) -> bool:
    """Not merely mentioned. The tracebacks of processes without a prefix may be mixed up with each other."""
    if traceback and traceback.open:
        return True
    begins_line = not any(map(str.isspace, said.body[: match.start()]))
    return begins_line and (said.by_pytorch or (traceback is not None and said.speaker.rank is None))


@lru_cache(maxsize=256)
def _candidates(anchors: tuple[str, ...]) -> tuple[Signature, ...]:
    return tuple(signature for signature in SIGNATURES if signature.anchor in anchors)
