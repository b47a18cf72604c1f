"""The experiments in words and text pictures."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from realgap.lesson.experiments import Experiment
from realgap.lesson.options import Options

ARROWS = "^>v<"
# What each experiment shows. They hold for the usual options, and are told only with those.
ANSWERS = (
    "It can. Reward seeps back from the goal, until the values are those of value iteration, "
    "which was given the map.",
    "More than this. The goal's reward has not seeped back to the start, so it goes in circles.",
    "In the end it is, since gamma also favours haste. But nothing pushes it off ground that it "
    "has covered, so its first episodes are longer.",
    "It shrinks. The policy still arrives, because it looks where it is before each move.",
    "Only the promise. The best route is the same, and luck now shakes the values, so a few seeds "
    "end up worse. A lower alpha calms that.",
    "The short one. It never slipped, so it has no reason to fear the edge.",
    "The long one. It gives up reward in the simulator, and keeps far more of it in the world.",
)


def tell(options: Options, experiments: Sequence[Experiment]) -> str:
    o = options
    opening = (
        f"A robot starts at S and looks for G. It earns {o.goal_reward:+g} there, "
        f"{-o.hazard_cost:+g} at a hazard H, and {-o.step_cost:+g} for any other step. "
        "It learns a value for each "
        f"move from each cell by Q-learning (alpha {o.alpha:g}, gamma {o.gamma:g}, epsilon "
        f"{o.epsilon:g}, {o.episodes} episodes). A slip sends it to one side. Each experiment is "
        f"repeated with {o.seeds} seeds; arrows show a typical one's route, and +- is the "
        "deviation over seeds."
    )
    parts = list(map(_section, experiments))
    parts[0] += f"\n{_values(experiments[0])}"
    if o == Options():
        parts = [f"{part}\n{_wrapped(why, 3)}" for part, why in zip(parts, ANSWERS, strict=True)]
    return "\n\n".join([_wrapped(opening), *parts, _wrapped(_moral(*experiments[-2:]))])


def _section(experiment: Experiment) -> str:
    e, count = experiment, len(experiment.values)
    (arrives, reward), best = e.tests.T, e.world.test(e.truth)[1]
    common = Counter(e.steps).most_common(3)
    routes = [f"{n} take {steps} steps" if steps else f"{n} lead nowhere" for steps, n in common]
    routes += [f"{other} others"] if (other := count - sum(n for _, n in common)) else []
    facts = [
        f"Routes that {count} seeds intend: {', '.join(routes)}.",
        f"At test it reaches the goal {arrives.mean():.0%} of the time.",
        f"Reward {reward.mean():.1f} +- {reward.std():.1f}. Value iteration earns {best:.1f}.",
    ]
    if e.school.slip or e.world.slip:
        facts.append(f"Its simulator promised {e.promised:.1f}: a gap of {_gap(e):.1f}.")
    else:
        facts.append(f"Learning took {e.lengths.sum(axis=1).mean():,.0f} steps.")
    rows = zip_longest(_picture(e), facts, fillvalue="")
    lines = [f"    {row:{2 * e.world.width + 2}} {fact}".rstrip() for row, fact in rows]
    return "\n".join([e.title, f"   {e.question}", *lines])


def _picture(e: Experiment) -> list[str]:
    cells, width = list(e.world.cells), e.world.width
    for cell in e.routes[e.typical]:
        if cells[cell] == ".":
            cells[cell] = ARROWS[e.values[e.typical, cell].argmax()]
    return [" ".join(cells[k : k + width]) for k in range(0, len(cells), width)]


def _values(e: Experiment) -> str:
    cells = list(e.routes[e.typical][:-1])
    rows = {
        "row,column": ["{},{}".format(*divmod(cell, e.world.width)) for cell in cells],
        "value learned": [f"{value:.3f}" for value in e.values[e.typical, cells].max(axis=1)],
        "value iteration": [f"{value:.3f}" for value in e.truth[cells].max(axis=1)],
    }
    return "\n".join(f"    {k:16}{''.join(f'{x:>8}' for x in row)}" for k, row in rows.items())


def _moral(naive: Experiment, wary: Experiment) -> str:
    changed = sum(bool(b) and a != b for a, b in zip(naive.steps, wary.steps, strict=True))
    return (
        "The reality gap is what a simulator promises less what the world gives: "
        f"{_gap(naive):.1f} beside the hazard. "
        f"Training with slips led to another route for {changed} of "
        f"{len(wary.steps)} seeds, and left a gap of {_gap(wary):.1f}. On a robot, `realgap "
        "identify` measures the slips, and `realgap train` learns with them. To see when a "
        "simulator is true enough, try --train-slip 0.01, --hazard-cost 5 or --alpha 0.1."
    )


def _gap(e: Experiment) -> float:
    return round(e.promised - float(e.tests[:, 1].mean()), 1) + 0.0  # never -0.0


def _wrapped(text: str, indent: int = 0) -> str:
    return textwrap.indent(textwrap.fill(text, 92 - indent, break_on_hyphens=False), " " * indent)
