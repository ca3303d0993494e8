"""Draws the races as one chart."""

import matplotlib.pyplot as plt

MARKERS = "osD^v<>"


def draw(races, path):
    """`races` has, for the title of each race, the best peer's time over ours on each workload."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fusewright", "font.size": 9})
    names = list(dict.fromkeys(name for ratios in races.values() for name in ratios))
    figure, axes = plt.subplots(figsize=(7.5, 1.4 + 0.22 * len(names)), layout="constrained")
    for at, (title, ratios) in enumerate(races.items()):
        rows = [names.index(name) for name in ratios]
        axes.scatter(ratios.values(), rows, 28, marker=MARKERS[at % len(MARKERS)], label=title)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("The fastest peer's time over fusewright's. Right of the line, we are faster.")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None})
