"""From a car's logs to a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION, BASE_QUAT, BASE_YAW, Log
from realgap.core.parameters import Parameters
from realgap.core.progress import Progress
from realgap.core.robot import Robot
from realgap.identify import uncertainty
from realgap.identify.car.priors import Prior, beliefs
from realgap.identify.car.replay import Replay
from realgap.identify.car.windows import HORIZON, MARKS, Run, Windows, on_floor, starts
from realgap.identify.examples import quartiles
from realgap.identify.fit import Fit, Trial
from realgap.identify.known import known_values
from realgap.identify.settings import IdentifySettings
from realgap.identify.solver import constrained_step
from realgap.sim.car import Car
from realgap.sim.rig import LONGEST_STEP, Rig
from realgap.sim.tyres import QUICKEST

FEWEST, MOST = 8, 320  # windows
GAINS = np.geomspace(1 / 16, 16, 9)  # of the motors, since a throttle's unit is seldom the model's
EVIDENCE = 3.0  # independent samples in a window
NUDGE = 1e-3  # of a prior's spread, for finite differences
CHANNELS = (*BASE_POSITION[:2], BASE_YAW)


@dataclass(eq=False)
class Solver:
    """Gauss-Newton on the log of the mean distance between poses, plus the prior's penalty."""

    replay: Replay
    prior: Prior
    windows: Windows

    def errors(self, z: np.ndarray) -> np.ndarray:
        """Yaw counts as the way by which it moves a point a wheelbase and a half ahead."""
        scale = [1, 1, 1.5 * self.replay.car.wheelbase]
        return self.replay.errors(self.prior.values(z), self.windows) * scale

    def cost(self, z: np.ndarray, errors: np.ndarray) -> np.ndarray:
        size = np.linalg.norm(errors, axis=-1).mean(axis=(1, 2)) + 1e-4
        return EVIDENCE * len(self.windows) * np.log(size) + (z**2).sum(axis=1) / 2

    def slopes(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The errors, and their Jacobian with z along its first axis."""
        errors = self.errors(z + NUDGE * np.eye(len(z) + 1, len(z), -1))
        return errors[0], (errors[1:] - errors[0]) / NUDGE

    def linear(self, errors: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cost's Hessian, and each window's share of its gradient, without the prior."""
        length = np.linalg.norm(errors, axis=-1, keepdims=True)
        size = length.mean() + 1e-4
        weighted = slopes * EVIDENCE / (len(MARKS) * size * np.hypot(length, size / 5))
        hessian = weighted.reshape(len(slopes), -1) @ slopes.reshape(len(slopes), -1).T
        return hessian, np.einsum("zwmk,wmk->wz", weighted, errors)

    def step(self, z: np.ndarray, errors: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The best of a few steps of different damping, or `z`."""
        standard, guess = self.prior.standard, z
        for _ in range(4):  # Reweighting on the linear model is cheap beside simulating.
            hessian, pulls = self.linear(errors + np.tensordot(guess - z, slopes, 1), slopes)
            gradient = pulls.sum(axis=0) - hessian @ (guess - z) + z
            hessian += np.eye(len(z))
            guess = constrained_step(standard, z, hessian, gradient)
        damped = constrained_step(standard, z, hessian + np.diag(np.diag(hessian)) / 50, gradient)
        rows = np.array([guess, (z + guess) / 2, damped, (3 * z + damped) / 4])
        costs = self.cost(rows, self.errors(rows))
        return rows[np.argmin(costs)] if costs.min() < self.cost(z[None], errors[None])[0] else z

    def improve(self, z: np.ndarray, rounds: int) -> np.ndarray:
        for _ in range(rounds):
            z, before = self.step(z, *self.slopes(z)), z
            if np.abs(z - before).max() < 0.02:
                break
        return z

    def posterior(self, z: np.ndarray, errors: np.ndarray, slopes: np.ndarray) -> Parameters:
        """A sandwich estimate: the pull of each block of time, and of each log, counts once."""
        hessian, pulls = self.linear(errors, slopes)
        meat = hessian = hessian + np.eye(len(z))
        for groups in (self.windows.block, self.windows.run):
            sums = (np.unique(groups)[:, None] == groups) @ pulls
            sums -= sums.mean(axis=0)
            meat = meat + sums.T @ sums * len(sums) / max(len(sums) - 1, 1) / 2
        bread, standard = np.linalg.inv(hessian), self.prior.standard
        fit = replace(standard, mean=z, covariance=bread @ meat @ bread)
        return uncertainty.widened(fit, standard, 1.0)


def fit_car(
    robot: Robot,
    logs: Sequence[Log],
    settings: IdentifySettings,
    timestep: float | None,
    progress: Progress,
    start: Fit | None = None,
) -> Fit:
    """A quarter of the logs is set aside to judge and to calibrate, and is fitted last."""
    rig, most = on_floor(robot, timestep), settings.windows or MOST
    # Slopes come from a longer step, unless the model needs a short one. The last errors do not.
    coarse = on_floor(robot, QUICKEST) if rig.timestep > LONGEST_STEP / 2 else rig
    car, known = Replay(rig, ()).car, known_values(rig.catalog, settings.known)
    if not car.per_turn.any():
        raise InputError('A car needs a steering servo. Under [robot], set control = "position".')
    runs = [Run.of(robot, car, log) for log in logs]
    cuts = [starts(run, 4 * most) for run in runs]
    if sum(map(len, cuts)) < FEWEST:
        raise InputError(
            f"The car moves for under {FEWEST * HORIZON:g} s in these logs, or its pose is seldom "
            "measured. Record a minute or more, with turns to both sides and changes of speed."
        )
    whole, fine = (Windows.at(runs, cuts, each.timestep) for each in (coarse, rig))
    aside = whole.block % 4 == 2
    rest, judged = whole[~aside], fine[aside].at_most(most // 3)
    earlier = dict(zip(start.parameters.names, start.parameters.mean, strict=True)) if start else {}

    progress("identify", 0.0, "motor")
    priors = [Prior.of(rig, beliefs(rig, car, rest, gain, earlier), known) for gain in GAINS]
    names, few = priors[0].stated.names, rest.at_most(max(most // 8, 2 * FEWEST))
    replay, full = Replay(coarse, names), Replay(rig, names)
    scan = replay.errors(np.array([prior.stated.mean for prior in priors]), few)
    prior = priors[int(np.argmin(np.abs(scan[..., 0]).mean(axis=(1, 2))))]
    progress("identify", 0.1, "steering and tyres")
    z = Solver(replay, prior, few).improve(np.zeros(len(prior.ways)), rounds=5)
    progress("identify", 0.4, "steering and tyres")
    z = unseen = Solver(replay, prior, rest.at_most(most // 3)).improve(z, rounds=2)
    errors = full.errors(prior.values(z[None]), judged)[0]
    unfitted = Replay(rig, ()).errors(np.zeros((1, 0)), judged)[0]

    progress("identify", 0.65, "all the data")
    solver = Solver(replay, prior, whole.at_most(most))
    misses, slopes = solver.slopes(z)
    z = solver.step(z, misses, slopes)
    last = Solver(full, prior, fine.at_most(most))
    z = last.step(z, last.errors(z[None])[0], slopes)
    narrow, standard = last.posterior(z, last.errors(z[None])[0], slopes), prior.standard

    progress("identify", 0.9, "uncertainty")
    rng, sample = np.random.default_rng(settings.seed), whole[aside].at_most(40)

    def errors_of_draws(widening: float) -> np.ndarray:
        wide = uncertainty.widened(narrow, standard, widening).around(unseen)
        return replay.errors(prior.values(wide.sample(rng, uncertainty.DRAWS)), sample)

    central = replay.errors(prior.values(unseen[None]), sample)[0]
    widening, coverage, band_scale, band_floor = uncertainty.calibrate(errors_of_draws, central)
    parameters, (before, after) = prior.distribution(narrow), map(_mean_size, (unfitted, errors))
    progress("identify", 1.0, f"{1000 * after:.1f} mm")
    return Fit(
        parameters=parameters,
        prior=prior.distribution(standard),
        training=prior.distribution(uncertainty.widened(narrow, standard, widening)),
        widening=widening,
        coverage=coverage,
        residual=(),
        observer={},
        timestep=rig.timestep,
        channels=tuple(c for c in (*rig.channels, BASE_YAW) if any(log.has(c) for log in logs)),
        errors={"model": before, "fit": after, "black_box": _black_box(fine[~aside], judged)},
        trials=(Trial("a tyre model in place of the contacts' friction", before, after, True),),
        band_scale=band_scale,
        band_floor=band_floor,
        at_bound=uncertainty.at_bound(parameters),
        inseparable=(),
        unwidened=parameters,
        logged=_ranges(rig, car, whole),
        examples=_examples(car, logs, judged, unfitted, errors),
        excluded=(),
        warnings=tuple(_warnings(parameters, whole, before < after)),
    )


def _mean_size(errors: np.ndarray) -> float:
    return float(np.abs(errors).mean())


def _ranges(rig: Rig, car: Car, windows: Windows) -> dict[str, list[float]]:
    """Of the wheels' speeds as they roll, and of the servos' targets."""
    found = {}
    for k, (joint, dof) in enumerate(zip(rig.robot.joints, rig.dofs, strict=True)):
        if dof in car.wheels:
            found[f"{joint.name}.velocity"] = windows.velocity[:, 0] / car.radii[car.wheels == dof]
        elif car.steering[k]:
            found[f"{joint.name}.position"] = windows.commands[..., k]
    return {name: [float(x.min()), float(x.max())] for name, x in found.items()}


def _black_box(fitted: Windows, judged: Windows) -> float:
    """The error of a ridge regression on the velocity, the commands, and those times the speed."""

    def features(windows: Windows) -> np.ndarray:
        parts = np.array_split(windows.commands, 9, axis=1)
        sent = np.hstack([part.mean(axis=1) for part in parts])
        return np.hstack([windows.velocity, sent, sent * windows.velocity[:, :1]])

    seen, wanted = features(fitted), fitted.future.reshape(len(fitted), -1)
    scale = np.sqrt(np.mean(seen**2, axis=0)) + 1e-9
    seen = seen / scale
    weights = np.linalg.solve(seen.T @ seen + 0.3 * np.eye(len(scale)), seen.T @ wanted)
    return _mean_size(features(judged) / scale @ weights - judged.future.reshape(len(judged), -1))


def _warnings(fit: Parameters, windows: Windows, worse: bool) -> list[str]:
    said, sideways = [], np.abs(windows.velocity[:, 0] * windows.velocity[:, 2]).max() / 9.81
    if sideways < 0.6 * fit["floor/friction"]:
        said.append(
            f"The logs reach only {sideways:.2f} g in turns, so the tyres' grip is mostly a guess. "
            "Record turns in which the car slides."
        )
    if abs(yaw := fit["tracker/yaw"]) > 0.2:
        said.append(f"The logged heading is {yaw:.2f} rad left of the way that the car faces.")
    if worse:
        said.append("The model as it is predicts these logs better than the fit. Train without it.")
    return said


def _examples(
    car: Car, logs: Sequence[Log], windows: Windows, before: np.ndarray, after: np.ndarray
) -> dict[str, Any]:
    """Windows with a typical, a large and the largest error, each in the frame of its start."""
    picks = quartiles(after)
    offsets = {"measured": 0 * after, "model": before, "fit": after}
    paths = {name: (windows.future + offset)[picks] for name, offset in offsets.items()}
    poses = {n: np.dstack([path[..., :2], car.level(path[..., 2])]) for n, path in paths.items()}
    return {
        "titles": [f"{logs[windows.run[w]].name}, {windows.cut[w]:.1f} s" for w in picks],
        "channels": list(CHANNELS),
        "spacing": float(MARKS[0]),
        **{name: path.round(5).tolist() for name, path in paths.items()},
        "poses": {"channels": [*CHANNELS[:2], *BASE_QUAT]}
        | {name: pose.round(4).tolist() for name, pose in poses.items()},
    }
