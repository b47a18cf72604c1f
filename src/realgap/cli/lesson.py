"""`realgap lesson`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from realgap.cli.guide import say_next
from realgap.cli.screen import screen
from realgap.cli.shared import app
from realgap.core.errors import InputError
from realgap.lesson.options import Options

MAP_HELP = "Rows between slashes: S start, G goal, # wall, H hazard, . floor."


@app.command()
def lesson(
    episodes: Annotated[int, Option(help="To learn from.")] = Options.episodes,
    few_episodes: Annotated[int, Option(help="In experiment 2.")] = Options.few_episodes,
    alpha: Annotated[float, Option(help="How far one step shifts a value.")] = Options.alpha,
    gamma: Annotated[float, Option(help="The worth of reward a step later.")] = Options.gamma,
    epsilon: Annotated[float, Option(help="The chance of a random move.")] = Options.epsilon,
    goal_reward: Annotated[float, Option(help="For reaching G.")] = Options.goal_reward,
    step_cost: Annotated[float, Option(help="Of every other step.")] = Options.step_cost,
    other_step_cost: Annotated[float, Option(help="In experiment 3.")] = Options.other_step_cost,
    slip: Annotated[float, Option(help="The chance of a slip at test.")] = Options.slip,
    train_slip: Annotated[
        float | None, Option(help="In the training of 5 and 7; by default the same.")
    ] = None,
    hazard_cost: Annotated[float, Option(help="Of stepping on H.")] = Options.hazard_cost,
    map: Annotated[str, Option(help=MAP_HELP)] = Options.map,
    hazard_map: Annotated[str, Option(help="For experiments 6 and 7.")] = Options.hazard_map,
    seeds: Annotated[int, Option(help="How often each experiment is repeated.")] = Options.seeds,
    seed: Annotated[int, Option(help="The first of them.")] = Options.seed,
    out: Annotated[Path, Option(help="The figure: PNG, SVG or PDF.")] = Path("realgap-lesson.png"),
) -> None:
    """See the reality gap in ten seconds, on a grid of 4 by 4 cells."""
    options = Options(**{name: value for name, value in locals().items() if name != "out"})
    from realgap.core.files import write_atomic
    from realgap.lesson.experiments import run_experiments
    from realgap.lesson.picture import draw
    from realgap.lesson.telling import tell

    if (kind := out.suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise InputError(f"{out} is no name for a figure. End --out in .png, .svg or .pdf.")
    with screen() as shown:
        experiments = run_experiments(options, shown.progress)
        shown.say(tell(options, experiments))
        write_atomic(out, draw(experiments, kind))
        shown.say(f"\nWrote {out}.")
    say_next("to see the same on a robot", "demo")
