"""Collects the figures, prints them as tables, and remembers which targets were missed."""

from collections import defaultdict

from rich.console import Console
from rich.table import Table


class Report:
    def __init__(self):
        self.tables = defaultdict(list)
        self.missed = []

    def row(self, table, **cells):
        self.tables[table].append(cells)
        print(f"{table}: " + ", ".join(f"{name} {_cell(value)}" for name, value in cells.items()), flush=True)

    def hold(self, holds, target):
        if not holds:
            self.missed.append(target)

    def show(self):
        console = Console(width=190)
        for title, rows in self.tables.items():
            table = Table(*(name.replace("_", " ") for name in rows[0]), title=title)
            for row in rows:
                table.add_row(*map(_cell, row.values()))
            console.print(table)
        for target in self.missed:
            console.print(f"MISSED: {target}", markup=False)


def _cell(value):
    return str(value) if not isinstance(value, float) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
