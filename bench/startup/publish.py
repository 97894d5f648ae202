"""Puts a run's figures into the manual: the results file, the tables of performance.md, and the plot."""

import json
import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from bench.startup.report import cell, target_rows

_PLACE = re.compile(r"(<!-- bench: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    valkey = re.search(r"v=(\S+)", subprocess.check_output(["valkey-server", "--version"], text=True))
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "Python": platform.python_version(),
        "PyTorch": version("torch"),
        "Valkey": valkey[1],
    }


def _markdown(rows):
    heads = [name[0].upper() + name[1:].replace("_", " ") for name in rows[0]]
    lines = [f"| {' | '.join(cells)} |" for cells in (heads, *(map(cell, row.values()) for row in rows))]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:], ""])


def with_tables(page, results):
    tables = results["tables"] | {"Targets": target_rows(results["figures"])}

    def fill(place):
        return place[1] + _markdown(tables[place[2]]) + place[3] if place[2] in tables else place[0]

    return _PLACE.sub(fill, page)


def publish(results, docs):
    """What this run has not measured stays as it was."""
    from bench.startup.plot import draw  # matplotlib is needed for nothing else

    stored, page = docs / "startup.json", docs / "performance.md"
    before = json.loads(stored.read_text()) if stored.exists() else {}
    results = {kind: before.get(kind, {}) | fresh for kind, fresh in results.items()}
    results["tables"]["Machine"] = [machine()]
    stored.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    page.write_text(with_tables(page.read_text(), results))
    draw(results, docs / "startup.svg")
