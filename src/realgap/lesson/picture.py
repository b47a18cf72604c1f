"""The experiments as one figure."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from realgap.lesson.experiments import Experiment

COLOURS = {"#": "#444b55", "H": "#e8887c", "G": "#9bd3a4"}
FLOOR, ROUTE, PROMISE = "#f3f3ef", "#1f5fa8", "#d9822b"


def draw(experiments: Sequence[Experiment], kind: str = "png") -> bytes:
    figure = Figure(figsize=(13, 10))
    layout = figure.add_gridspec(
        3, 4, left=0.05, right=0.98, top=0.9, bottom=0.05, hspace=0.36, height_ratios=[1, 1, 0.9]
    )
    figure.suptitle(
        "The reality gap on a grid\nEach faint line is one seed's route. A cell shows the value "
        "that a typical seed learned."
    )
    for k, experiment in enumerate(experiments):
        _floor(figure.add_subplot(layout[divmod(k + (k > 2), 4)]), experiment)
    _learning(figure.add_subplot(layout[0, 3]), experiments[0], experiments[2])
    _rewards(figure.add_subplot(layout[2, :]), experiments)
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=100)
    return content.getvalue()


def _floor(axes: Axes, e: Experiment) -> None:
    cells, width, rng = e.world.cells, e.world.width, np.random.default_rng(0)
    colours = np.array([to_rgb(COLOURS.get(kind, FLOOR)) for kind in cells])
    axes.pcolormesh(colours.reshape(-1, width, 3), edgecolors="white", linewidth=2)
    for cell, kind in enumerate(cells):
        row, column = divmod(cell, width)
        if kind in "SGH":
            axes.text(column + 0.08, row + 0.08, kind, va="top", weight="bold")
        if kind in "S." and width <= 8:
            value = f"{e.values[e.typical, cell].max():.1f}"
            axes.text(column + 0.94, row + 0.94, value, ha="right", size=8, color="#555555")
    lines = [
        np.column_stack(np.divmod(route, width)[::-1]) + rng.uniform(0.38, 0.62, 2)
        for route in e.routes[:100]
    ]
    faint = min(1, 0.05 + 6 / len(lines))
    axes.add_collection(LineCollection(lines, colors=ROUTE, alpha=faint, linewidths=1.5))
    axes.set(aspect="equal", ylim=(len(cells) // width, 0))
    axes.set_title(e.title, size=11)
    axes.set_axis_off()


def _learning(axes: Axes, *compared: Experiment) -> None:
    for e, colour in zip(compared, (ROUTE, PROMISE), strict=True):
        episodes = np.arange(1, e.lengths.shape[1] + 1)
        axes.fill_between(
            episodes, *np.percentile(e.lengths, [25, 75], 0), color=colour, alpha=0.15
        )
        axes.plot(episodes, e.lengths.mean(axis=0), color=colour, label=e.title, linewidth=1)
    axes.set(xscale="log", xlabel="episode", ylabel="steps: mean and quartiles", ylim=(0, None))
    axes.legend(frameon=False, fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)


def _rewards(axes: Axes, experiments: Sequence[Experiment]) -> None:
    rng, places = np.random.default_rng(0), np.arange(1, len(experiments) + 1)
    earned = np.array([e.tests[:, 1] for e in experiments])
    beside = places[:, None] + rng.uniform(-0.15, 0.15, earned.shape)
    axes.scatter(beside, earned, s=10, color=ROUTE, alpha=0.35, lw=0, label="one seed, at test")
    axes.hlines(earned.mean(axis=1), places - 0.3, places + 0.3, color=ROUTE, label="their mean")
    promised = [e.promised for e in experiments]
    axes.plot(
        places + 0.35, promised, "<", color=PROMISE, ms=8, label="what its simulator promised"
    )
    axes.set_yscale("symlog", linthresh=10, linscale=2)
    low, high = axes.get_ylim()
    ticks = [t for t in (-1000, -100, -30, -10, -5, 0, 5, 10, 30, 100, 1000) if low <= t <= high]
    axes.set_yticks(ticks, list(map(str, ticks)))
    axes.set(xticks=places, xlabel="experiment", ylabel="reward an episode")
    axes.legend(frameon=False, fontsize=9, loc="lower center")
    axes.spines[["top", "right"]].set_visible(False)
