"""Draws the wins and the losses at 8 ranks a pod."""

import matplotlib
import matplotlib.pyplot as plt

from bench.startup.targets import TARGETS

WIN, LOSS = "#1f6fb2", "#d9722b"
_SHOWN = {
    "init": "Init with link set-up, CPU",
    "queued init": "The same, requests queued",
    "init again": "Init once linked, CPU",
    "barrier": "One store barrier, CPU",
    "queued barrier": "A barrier, requests queued",
    "descriptors": "Descriptors",
    "gloo": "Gloo's default init, CPU",
    "get": "One get, time",
    "add": "One add, time",
    "cluster": "Apply to init on a cluster, time",
}


def _gains(results):
    """Stock's cost over ours, with a label."""
    for name, label in _SHOWN.items():
        if figure := results["figures"].get(name):
            value = figure["value"]
            yield f"{label}\n{figure['shape']}", 1 / value if TARGETS[name].at_most else value
    for row in results["tables"].get("Real init", ()):
        if row["ranks"] == 16:
            yield "A small job's init, time\n2 pods of 8 real ranks", 1 / row["ratio"]


def draw(results, path):
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rallypoint", "font.size": 9})
    labels, gains = zip(*_gains(results), strict=True)
    figure, axes = plt.subplots(figsize=(8, 1 + 0.42 * len(gains)), layout="constrained")
    colours = [WIN if gain >= 1 else LOSS for gain in gains]
    axes.barh(labels, [gain - 1 for gain in gains], left=1, height=0.6, color=colours)
    for place, gain in enumerate(gains):
        words, side = (f" {gain:.1f}x less", "left") if gain >= 1 else (f"{1 / gain:.1f}x more ", "right")
        axes.text(gain, place, words, ha=side, va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*gains, 1) / 4, max(*gains, 1) * 4))
    axes.set_xticks([1], ["stock PyTorch"])
    axes.minorticks_off()
    axes.set_title("What Rallypoint costs, at 8 ranks a pod (log scale)")
    axes.set_xlabel("CPU and descriptors: our busiest server against PyTorch's")
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
