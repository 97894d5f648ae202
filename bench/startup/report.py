"""Collects the figures, prints them as tables, and remembers which targets were missed."""

from collections import defaultdict

from rich.console import Console
from rich.table import Table

from bench.startup.targets import TARGETS


class Report:
    def __init__(self):
        self.tables = defaultdict(list)
        self.figures = {}  # by the names in TARGETS
        self.missed = []

    def row(self, table, **cells):
        self.tables[table].append(cells)
        print(f"{table}: " + ", ".join(f"{name} {cell(value)}" for name, value in cells.items()), flush=True)

    def figure(self, name, value, shape, stock="", ours="", judged=True):
        """A target is `judged` only at the shape for which it is set."""
        verdict = TARGETS[name].verdict(value) if judged else "other shape"
        self.figures[name] = {
            "value": value,
            "shape": shape,
            "stock": stock,
            "ours": ours,
            "verdict": verdict,
        }
        self.hold(verdict != "MISSED", TARGETS[name].work)

    def hold(self, holds, target):
        if not holds:
            self.missed.append(target)

    def show(self):
        console = Console(width=200)
        for title, rows in {**self.tables, "Targets": target_rows(self.figures)}.items():
            table = Table(*(name.replace("_", " ") for name in rows[0]), title=title)
            for row in rows:
                table.add_row(*map(cell, row.values()))
            console.print(table)
        for target in self.missed:
            console.print(f"MISSED: {target}", markup=False)


def target_rows(figures):
    def row(target, value=None, shape="", stock="", ours="", verdict="not run"):
        def bar(number):
            return "" if number is None else f"{'at most ' * target.at_most}{number:g}{target.unit}"

        figure = "" if value is None else cell(float(value)) + target.unit
        cells = {"work": target.work, "shape": shape, "stock": stock, "ours": ours, "figure": figure}
        return cells | {"floor": bar(target.floor), "goal": bar(target.goal), "verdict": verdict}

    return [row(target, **figures.get(name, {})) for name, target in TARGETS.items()]


def cell(value):
    return (
        str(value) if not isinstance(value, float) else f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"
    )


def ms(seconds):
    return f"{cell(1000 * seconds)} ms"
