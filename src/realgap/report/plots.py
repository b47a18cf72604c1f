"""The report's figures, as SVG text."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

INK, BEFORE, AFTER = "#1f2933", "#d97706", "#0b6bcb"
TRAINED, FITTED, FAILS = "#dcebfb", "#8fbef0", "#b91c1c"
CURVES = (
    ("measured", "log", INK),
    ("model", "nominal model", BEFORE),
    ("fit", "identified model", AFTER),
)
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "realgap",
    "text.parse_math": False,  # Users' names stay text.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "legend.frameon": False,
}


@mpl.rc_context(STYLE)
def motion(examples: Mapping[str, Any]) -> str:
    """Measured against simulated motion, in held-out windows."""
    titles, channels = examples["titles"], examples["channels"]
    figure = Figure(figsize=(10, 0.7 + 1.7 * len(channels)), layout="constrained")
    axes = figure.subplots(len(channels), len(titles), squeeze=False, sharex=True)
    for (key, _, colour), width in zip(CURVES, (2.6, 1.3, 1.3), strict=True):
        curves = np.array(examples[key], float)
        time = examples["spacing"] * (1 + np.arange(curves.shape[1]))
        for (row, column), plot in np.ndenumerate(axes):
            plot.plot(time, curves[column, :, row], color=colour, linewidth=width)
    for plot, title in zip(axes[0], titles, strict=True):
        plot.set_title(title[-34:])
    for plot, channel in zip(axes[:, 0], channels, strict=True):
        plot.set_ylabel(channel.removesuffix(".position")[-22:])
    for plot in axes[-1]:
        plot.set_xlabel("seconds ahead")
    labels = [name for _, name, _ in CURVES]
    figure.legend(axes[0, 0].lines, labels, loc="outside upper center", ncols=3)
    return _svg(figure)


@mpl.rc_context(STYLE)
def learning(curves: Mapping[str, Sequence[Sequence[float]]]) -> str:
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    success, reward, terms = figure.subplots(1, 3)

    def draw(plot: Any, name: str, label: str, **style: Any) -> None:
        if curves.get(name):
            # Single updates are noisy, so neighbours are averaged.
            parts = np.array_split(np.array(curves[name]), min(len(curves[name]), 40))
            steps, values = np.array([part.mean(axis=0) for part in parts]).T
            plot.plot(steps / 1e6, values, label=label, **style)

    for plot, name in ((success, "success"), (reward, "reward")):
        draw(plot, f"train/{name}", "training, with exploration", color="#9aa5b1", linewidth=1)
        draw(plot, f"test/{name}", "tests on fresh robots", color=AFTER, marker="o", markersize=4)
    for name in curves:
        if name.startswith("train/reward/"):
            draw(terms, name, name.removeprefix("train/reward/"), linewidth=1)
    for plot, title in ((success, "Success rate"), (reward, "Reward a step"), (terms, "Its terms")):
        plot.set(title=title, xlabel="million control steps")
        plot.locator_params(axis="x", nbins=4)
    success.set_ylim(-0.03, 1.03)
    if reward.lines:
        reward.legend(fontsize=8)
    if terms.lines:
        terms.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    return _svg(figure)


@mpl.rc_context(STYLE)
def margins(rows: Sequence[Mapping[str, Any]]) -> str:
    """Success along each axis, with the ranges that the fit and training cover."""
    lines = -(-len(rows) // 3)
    height = 0.45 + 1.85 * lines
    figure = Figure(figsize=(10, height))
    figure.subplots_adjust(0.05, 0.42 / height, 0.985, 1 - 0.65 / height, 0.22, 0.7)
    for number, row in enumerate(rows, 1):
        plot = figure.add_subplot(lines, 3, number)
        value, curve, wins, trials = np.array(row["points"]).T
        edges = [row[side] for side in ("below", "above") if row[side]]
        reach = 1.5 * max(row["error"], *(abs(edge[0] - row["centre"]) for edge in edges))
        ends = np.clip([row["centre"] - reach, row["centre"] + reach], *row["swept"])
        ends = np.array([min(ends[0], row["trained"][0]), max(ends[1], row["trained"][1])])
        for key, colour in (("trained", TRAINED), ("fitted", FITTED)):
            if row[key]:  # The outline keeps a narrow band visible.
                plot.axvspan(*row[key], color=colour, linewidth=1.5)
        for likely, low, high in edges:
            plot.axvspan(low, high, color=FAILS, alpha=0.15, linewidth=0)
            plot.axvline(likely, color=FAILS, linewidth=1.2)
        within = (value >= ends[0] - 0.1 * reach) & (value >= row["swept"][0] - 0.05 * row["error"])
        within &= value <= row["swept"][1] + 0.05 * reach
        plot.plot(value[within], curve[within], color=INK, linewidth=1.2)
        seen = trials > 0
        sizes = 7 * np.minimum(trials[seen], 40) ** 0.5
        plot.scatter(value[seen], wins[seen] / trials[seen], sizes, INK, alpha=0.4, linewidths=0)
        unit = "times the nominal value" if row["unit"] == "×" else row["unit"]
        plot.set(xlim=ends + np.ptp(ends) * np.array([-0.03, 0.03]), ylim=(-0.07, 1.07))
        plot.set(title=f"{number}. {row['pattern']}", xlabel=unit)
        plot.set_yticks([0, 0.5, 1], ["0", "50%", "100%"])
        plot.locator_params(axis="x", nbins=5)
    keys = {"fitted, 90%": Patch(color=FITTED)} if any(row["fitted"] for row in rows) else {}
    keys |= {"validated over": Patch(color=TRAINED), "where half fail": Patch(color=FAILS)}
    trial = Line2D([], [], color=INK, marker="o", markersize=4, linewidth=1.2)
    figure.legend([*keys.values(), trial], [*keys, "success"], loc="upper center", ncols=4)
    return _svg(figure)


@mpl.rc_context(STYLE)
def engines(open_loop: Mapping[str, Sequence[float]]) -> str:
    figure = Figure(figsize=(10, 2.1), layout="constrained")
    plot = figure.subplots()
    plot.plot(open_loop["time"], open_loop["motion"], color=INK, label="distance from the start")
    plot.plot(open_loop["time"], open_loop["gap"], color=BEFORE, label="between the engines")
    plot.set(xlabel="seconds of the same commands, with no feedback", ylabel="rad or m")
    plot.legend()
    return _svg(figure)


@mpl.rc_context(STYLE)
def tuning(summary: Mapping[str, Any]) -> str:
    figure = Figure(figsize=(10, 2.4), layout="constrained")
    plot = figure.subplots()
    for k, test in enumerate(summary["tests"]):
        kept, time = k == summary["kept"], test["seconds"]
        colour, label = (AFTER, "the policy that was kept") if kept else ("#9aa5b1", None)
        plot.plot([time, time], test["interval"], color=colour)
        plot.plot(time, test["successes"] / test["episodes"], "o", color=colour, label=label)
    plot.set(title="Success in each test, with its 95% interval", ylim=(-0.05, 1.05))
    plot.set(xlabel="seconds of the robot's time", xlim=(0, 1.05 * summary["seconds"]))
    if plot.lines:
        plot.legend(loc="lower right")
    return _svg(figure)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
