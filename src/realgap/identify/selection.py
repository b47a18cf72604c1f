"""Grow a model one effect at a time, keeping only what helps on data set aside."""

import numpy as np

from realgap.core.parameters import NOTHING, Parameters
from realgap.core.program import Op
from realgap.identify import runs, start
from realgap.identify.fit import Trial
from realgap.identify.jacobian import GEAR_STEP, STEP, Jacobian
from realgap.identify.known import including, without
from realgap.identify.replay import Replay
from realgap.identify.settings import IdentifySettings
from realgap.identify.solver import Estimate, Solver, recentred
from realgap.identify.tying import tied
from realgap.identify.uncertainty import posterior
from realgap.identify.windows import Windows
from realgap.sim.rig import Rig

# Kept by chance, these would cap a torque motor at the gentle commands that it was logged with.
CAPS = ("saturation", "torque_speed_limit", "battery", "heating")
LEAST_SHARE = 0.15  # of an odd session's windows: enough to show how it differs, for training
SCALES = (0.3, 0.55, 1.0, 3.0)  # on an effect's starting values, since its slope may mislead


class Selection:
    """The best model so far. It sees `held_out` only to score."""

    def __init__(
        self,
        rig: Rig,
        prior: Parameters,
        fitted: Windows,
        held_out: Windows,
        settings: IdentifySettings,
        known: Parameters = NOTHING,
    ) -> None:
        self.rig, self.fitted, self.held_out, self.settings = rig, fitted, held_out, settings
        self.trials: list[Trial] = []
        self.alternatives: list[np.ndarray] = []  # how rejected effects moved the other parameters
        self.residual: tuple[Op, ...] = ()
        self.pooled: tuple[str, ...] = ()  # the values whose variation `pool` has measured
        self.known = known
        self.first, self._few = including(self._tied(prior), known), fitted.most_excited(14)
        self.start_at(
            start.search(Replay(rig, self.first.names), self.first, self._few, settings.seed)
        )

    def start_at(self, values: np.ndarray) -> None:
        """Begin with these values of the `first` prior, whose vague scales centre on them."""
        prior, scales = self.first, ("/gain", "/kd_scale", "/max_effort")
        self.estimate = recentred(Estimate(prior, values), scales, prior.std >= prior.mean / 2)
        self.jacobian = Jacobian.of(self.replay, self.estimate.prior, values, self._few)

    @property
    def replay(self) -> Replay:
        return Replay(self.rig, self.estimate.prior.names, self.residual)

    @property
    def typical(self) -> Parameters:
        """The estimate, whose shared values are those of a typical session, or the median run."""
        return runs.centred(self.estimate.parameters, weighted=bool(self.pooled))

    def refine(self, windows: Windows, rounds: int, enough: float = 0.004) -> Solver:
        self.jacobian.replay = self.replay
        solver = Solver(self.jacobian, windows, self.estimate.prior)
        values = solver.improve(self.estimate.values, rounds, enough=enough)
        self.estimate = Estimate(self.estimate.prior, values)
        self.error = mean_error(self.replay, values, self.held_out)
        return solver

    def conclude(self, windows: Windows) -> Solver:
        """The last fit, to all the data. Its slopes are fine enough to show what no log can."""
        if self.jacobian.step != GEAR_STEP:
            return self.refine(windows, rounds=3, enough=0.01)
        self.refine(windows, rounds=2)
        self.jacobian.step = STEP
        return self.refine(windows, rounds=1)

    def attempt(self, name: str, effect: Parameters, margin: float = 1.0) -> bool:
        """Fit the model with `effect` added, and keep it if it helps."""
        if not len(effect := without(effect, self.known)):
            return False
        known, trial = len(self.estimate.prior), self.estimate.plus(self._tied(effect))
        replay = Replay(self.rig, trial.prior.names, self.residual)
        jacobian = self.jacobian.extended(replay, trial.prior)
        solver, values = Solver(jacobian, self.fitted, trial.prior), trial.values
        if np.any(effect.mean * effect.std) and name != "cogging":
            rows = np.tile(values, (len(SCALES), 1))
            rows[:, known:] *= np.where(effect.std > 0, np.array(SCALES)[:, None], 1)
            values = solver.best(np.clip(rows, trial.prior.low, trial.prior.high))
        values = solver.improve(values, rounds=3, fresh_from=known, enough=0.01)
        error = mean_error(replay, values, self.held_out)
        if name == "backlash" and error < self.error:  # Every other value must make room for it.
            values = solver.improve(values, rounds=5)
            error = mean_error(replay, values, self.held_out)
        risky = name in CAPS and self.rig.mode("torque").any()
        soaks = name == "variation_per_run"  # It takes up some of whatever else the model lacks.
        if not self.judge(name, error, margin=5 if risky else 4 if soaks else margin):
            if error < 1.02 * self.error:
                self.alternatives.append(values[:known] - self.estimate.values)
            return False
        self.estimate, self.jacobian = Estimate(trial.prior, values), jacobian
        self.refine(self.fitted, rounds=4, enough=0.01)
        self.trials[-1] = Trial(name, self.trials[-1].before, self.error, True)
        return True

    def pool(self, session: np.ndarray) -> np.ndarray:
        """Replace the guess at how far runs and sessions differ by what the logs show.

        Returns the share of each log's windows that should count from now on. A session that is
        odd in what each run has of its own is likely to be odd in the rest too.
        """
        oddness = np.ones(len(session))
        if runs.poolable(self.estimate.prior, session):
            solver = self.refine(self.fitted, rounds=1)
            fit = posterior(solver, self.estimate.values, ())[1]
            self.pooled = runs.measured(fit, solver.prior)
            if self.pooled:
                prior, oddness = runs.pooled(solver.prior, fit, session)
                self.estimate = Estimate(prior, runs.centred(prior.around(fit.mean), True).mean)
                self.refine(self.fitted, rounds=2)
        return np.clip(1 / oddness, LEAST_SHARE, 1)

    def adopt(self, residual: tuple[Op, ...], scales: Parameters) -> None:
        self.residual = residual
        self.add(scales)
        self.refine(self.fitted, rounds=2, enough=0.02)

    def add(self, effect: Parameters) -> Solver:
        self.estimate = self.estimate.plus(self._tied(without(effect, self.known)))
        self.jacobian = self.jacobian.extended(self.replay, self.estimate.prior)
        return Solver(self.jacobian, self.fitted, self.estimate.prior)

    def chance(self, other: Replay) -> float:
        """The standard error of the gain from replaying so, as a share. A block counts once."""
        before, after = (
            np.nansum(np.abs(replay.errors(self.estimate.values[None], self.held_out)), (0, 2, 3))
            for replay in (self.replay, other)
        )
        blocks = np.unique(self.held_out.block)[:, None] == self.held_out.block
        left = blocks @ (after - before * after.sum() / before.sum())
        return float(np.sqrt(left @ left * len(left) / max(len(left) - 1, 1)) / before.sum())

    def judge(
        self, name: str, error: float, before: float = 0.0, margin: float = 1.0, chance: float = 0.0
    ) -> bool:
        """Record a trial. It must gain `margin` times the least, plus its standard error."""
        before = before or self.error
        kept = error < (1 - margin * self.settings.least_gain - chance) * before
        self.trials = [trial for trial in self.trials if trial.effect != name]
        self.trials.append(Trial(name, before, error, kept))
        return kept

    def _tied(self, prior: Parameters) -> Parameters:
        return tied(prior, self.settings.tie, [joint.name for joint in self.rig.robot.joints])


def mean_error(replay: Replay, values: np.ndarray, windows: Windows) -> float:
    """In short windows it is the geometric mean over the horizon, as the solver weighs them."""
    errors = np.abs(replay.errors(values[None], windows))
    if windows.short:
        return float(np.exp(np.log(np.nanmean(errors, axis=(0, 1, 3)) + 1e-12).mean()))
    return float(np.nanmean(errors))
