"""Draws the CPU table for the manual."""

import matplotlib
import matplotlib.pyplot as plt

SERIES = [
    ("stock_ms", "PyTorch's server", "#8a8a8a"),
    ("shard_ms", "Busiest shard", "#1f6fb2"),
    ("sidecar_ms", "Busiest sidecar", "#e08a1e"),
]


def draw(rows, path):
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rallypoint", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    for offset, (column, label, colour) in enumerate(SERIES):
        places = [index + (offset - 1) * 0.27 for index in range(len(rows))]
        bars = axes.barh(places, [row[column] for row in rows], height=0.25, label=label, color=colour)
        axes.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=7)
    axes.set_yticks(
        range(len(rows)), [f"{row['work']}\n{row['ranks']:,} ranks: {row['ratio']:.1f}x" for row in rows]
    )
    axes.set(xscale="log", xlabel="CPU time in ms (log scale; less is better)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})
