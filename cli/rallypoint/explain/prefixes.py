"""What launchers, log collectors and PyTorch put in front of a line: who said it, and when."""

import re
from typing import NamedTuple

_ISO = (
    r"\d{4}[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T _](?P<clock>\d\d:\d\d:\d\d)(?P<part>[.,]\d+)?"
    r"(?:Z|(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d))?"
)
_TIMES = (
    re.compile(_ISO),
    # In the lines of PyTorch's C++, the part of a second comes from another clock.
    re.compile(r"\b[IWEF](?P<month>\d\d?)(?P<day>\d\d) (?P<clock>\d\d:\d\d:\d\d)(?P<part>\.\d{6}(?= \d))?"),
)
_DAYS_BEFORE = (0, 0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335)
_PREFIX = re.compile(
    "|".join(
        [
            r"\[rank(?P<rank>\d{1,7})\]:?",
            r"\[\d+,(?P<mpi>\d{1,7})\]<std\w+>:|\[[\w.@-]+,(?P<prte>\d{1,7})\]<std\w+>:",
            r"\[(?:default|trainer|worker)(?P<local>\d{1,3})\]:",  # torchrun --tee
            r"\((?:[\w.]+(?:\[[^\]]*\])? )?(?P<ray>pid=\d+)(?:, ip=[\w.:]+)?\)",
            r"\[(?P<pod>pod/[^\]\s]+|node \d+)\]",
            r" {0,4}(?P<task>\d{1,7}):(?= |$)|\[(?P<hydra>\d{1,7})\](?= )",  # srun --label, mpiexec -l
            r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-][\d:]{4,5})?\]?(?: std(?:out|err) [FP])?",
            r"\[[IWEF]\d{0,4}(?: [\d:.]+)? \w+\.\w+:\d+\]|[IWEF]\d{4} [\d:.]+ \d+ \S+:\d+\]",
            # pdsh, and Docker Compose. An exception's name has a capital, and a host's hardly ever.
            r"(?P<host>[a-z\d][a-z\d.]{0,60}[\d-][a-z\d.-]{0,60}|localhost|master|head)(?::| +\|)(?= |$)",
        ]
    )
)
_RANK_ANYWHERE = re.compile(r"\[rank(\d{1,7})\]:? ?")
# That of the process group, which is the job's only in the default one.
_RANK_IN_GROUP = re.compile(r"\[(?:PG (?:ID )?0\b[^\]]{0,60} )?[Rr]ank (\d{1,7})\]:? *")


class Speaker(NamedTuple):
    source: str = ""
    """A file, pod, host, task or Ray worker. It may hold many ranks."""
    rank: int | None = None
    local_rank: int | None = None
    task: int | None = None
    """A rank, unless each task is a launcher."""


class Said(NamedTuple):
    speaker: Speaker
    body: str
    by_pytorch: bool
    """PyTorch puts its prefix before an exception only if that ends the rank."""


def split(line: str, default: Speaker) -> Said:
    found: dict[str, str] = {}
    while prefix := _PREFIX.match(line):
        if prefix.lastgroup:
            found.setdefault(prefix.lastgroup, prefix[prefix.lastgroup])
        line = line[prefix.end() :].removeprefix(" ")
    if "rank" not in found and (glued := _RANK_ANYWHERE.search(line)):  # as to a progress bar
        found["rank"], line = glued[1], line[glued.end() :]
        if header := _PREFIX.match(line):
            line = line[header.end() :].removeprefix(" ")
    if in_group := _RANK_IN_GROUP.search(line, 0, 400):
        found["in_group"] = in_group[1]
        line = line[in_group.end() :] if in_group.start() == 0 else line
    return Said(_speaker(found, default) if found else default, line, "rank" in found)


def _speaker(found: dict[str, str], default: Speaker) -> Speaker:
    def number(*names: str) -> int | None:
        return next((int(found[name]) for name in names if name in found), None)

    task = number("task", "hydra", "mpi", "prte")
    source = found.get("ray") or found.get("pod") or found.get("host")
    if task is None:
        return Speaker(source or default.source, number("rank", "in_group"), number("local"), default.task)
    return Speaker(f"task {task}", number("rank", "in_group"), number("local"), task)


def time_in(line: str) -> float | None:
    """Seconds since the year began, as PyTorch's own stamps have no year. A collector's stamp comes first."""
    stamp = next(filter(None, (pattern.search(line) for pattern in _TIMES)), None)
    if stamp is None or not 1 <= int(stamp["month"]) <= 12:
        return None
    hours, minutes, seconds = map(int, stamp["clock"].split(":"))
    if zone := stamp.groupdict().get("zone"):
        hours, minutes = hours - int(zone), minutes - int(zone[0] + stamp["zone_minutes"])
    days = _DAYS_BEFORE[int(stamp["month"])] + int(stamp["day"])
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds + float("0." + (stamp["part"] or ".0")[1:])
