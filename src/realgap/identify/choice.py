"""Which effects are tried on top of rigid bodies, and in what order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.core.progress import Progress
from realgap.identify import residual, runs
from realgap.identify.effects import EFFECTS, Priors
from realgap.identify.jacobian import Jacobian
from realgap.identify.replay import OBSERVER
from realgap.identify.selection import Selection, mean_error
from realgap.identify.solver import Solver
from realgap.identify.windows import Windows


def choose_effects(
    selection: Selection, priors: Priors, wanted: Sequence[str], balancing: bool, progress: Progress
) -> None:
    """Grow `selection` by each of the `wanted` effects that helps on the data set aside."""
    # Variation would soak up a missing effect, so it comes last.
    last = [] if balancing else ["variation_per_run"]
    names = [name for name in EFFECTS if name in wanted and name not in last]
    if balancing:  # But there, what differs between runs hides every other effect.
        names.sort(key=lambda name: not name.endswith("_per_run"))
    _try_in_turn(selection, priors, names, progress)
    _try_forces(selection, priors, wanted, progress)
    for name in set(last).intersection(wanted):
        selection.attempt(name, EFFECTS[name](priors, selection.estimate.parameters))


def keep_hidden_effects(selection: Selection, priors: Priors, wanted: Sequence[str]) -> None:
    """Each session's own gain and friction can stand in for these on the data set aside.

    For a new session they cannot, so these are kept unless they clearly do harm.
    """
    kept = [trial.effect for trial in selection.trials if trial.kept]
    for name in ("load_friction", "asymmetry", "bearing_friction"):
        if name in wanted and name not in kept:
            effect = EFFECTS[name](priors, selection.estimate.parameters)
            selection.attempt(name, effect, margin=-5)


def choose_observer(
    selection: Selection, priors: Priors, slow_force: bool, fitted: Windows, judged: Windows
) -> dict[str, float]:
    """The observer's rates for a new run, whose own zeros are not known."""
    found = selection.estimate.parameters
    usual = found.only([name for name in found.names if name in OBSERVER])
    rates = dict(zip(usual.names, usual.mean.tolist(), strict=True))
    if not slow_force or "observer/force" in rates:
        return rates
    physical = runs.shared(selection.typical)
    frozen = replace(physical, covariance=0 * physical.covariance) + usual
    before = mean_error(replace(selection.replay, names=frozen.names), frozen.mean, judged)
    prior = frozen + priors.slow_force(found)
    replay = replace(selection.replay, names=prior.names)
    solver = Solver(Jacobian.plain(replay, prior), fitted, prior)
    values = solver.improve(prior.mean, rounds=5)
    if selection.judge("slow_force", mean_error(replay, values, judged), before):
        return dict(
            zip(prior.names[len(physical) :], values[len(physical) :].tolist(), strict=True)
        )
    return rates


def _try_in_turn(
    selection: Selection, priors: Priors, names: Sequence[str], progress: Progress
) -> None:
    rejected: dict[str, float] = {}  # the error of the model to which each was added
    for k, newest in enumerate(names):
        progress("identify", 0.2 + 0.4 * k / len(names), newest.replace("_", " "))
        # A large error can hide a small effect, so once it has gone that effect is tried again.
        again = [name for name, error in rejected.items() if selection.error < 0.7 * error]
        for name in (*again, newest):
            rejected.pop(name, None)
            if not selection.attempt(name, EFFECTS[name](priors, selection.estimate.parameters)):
                rejected[name] = selection.error
    # One that nearly helped enough may do so beside the effects that were kept after it.
    for trial in [trial for trial in selection.trials if trial.effect in rejected]:
        near = trial.after < (1 - selection.settings.least_gain / 2) * trial.before
        if near and selection.error < trial.before:
            selection.attempt(
                trial.effect, EFFECTS[trial.effect](priors, selection.estimate.parameters)
            )


def _try_forces(
    selection: Selection, priors: Priors, wanted: Sequence[str], progress: Progress
) -> None:
    if not priors.seen.any() or not {"cogging", "residual_network"}.intersection(wanted):
        return
    progress("identify", 0.6, "cogging and residual network")

    def respond() -> residual.Response:
        values = selection.estimate.values
        return residual.Response.of(selection.replay, values, selection.fitted, priors.torque)

    response, robot = respond(), selection.rig.robot
    hinges = priors.seen & [joint.unit == "rad" for joint in robot.joints]
    if "cogging" in wanted:
        cycles = residual.cogging_cycles(response, hinges)
        if selection.attempt("cogging", priors.cogging(cycles)):
            response = respond()
    if "residual_network" in wanted:
        servo = selection.rig.mode("position")[: len(hinges)]
        torque = priors.torque * priors.seen
        networks = residual.learn_forces(response, torque, servo, selection.settings.seed)
        replays = [replace(selection.replay, residual=network) for network in networks]
        scores = [mean_error(r, selection.estimate.values, selection.held_out) for r in replays]
        # A network carries over worse than physics does, so it must buy more, and beyond chance.
        best = replays[int(np.argmin(scores))]
        if selection.judge(
            "residual_network", min(scores), margin=3, chance=selection.chance(best)
        ):
            selection.adopt(tuple(best.residual), priors.residual_scale())
