"""Design the commands to record next: those that would narrow the parameters most."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter1d
from threadpoolctl import threadpool_limits

from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.core.parameters import Parameters
from realgap.core.progress import Progress, silent
from realgap.core.robot import Robot
from realgap.identify.effects import Priors
from realgap.identify.fit import Fit
from realgap.identify.jacobian import Jacobian
from realgap.identify.pose import Layout
from realgap.identify.replay import Replay
from realgap.identify.solver import SAMPLES_PER_HORIZON
from realgap.identify.windows import HORIZON, LEAD_IN, Windows, cut_at
from realgap.sim.physics import Physics
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.variation import scaled

PIECE = 2.0  # s, chosen at a time
CANDIDATES = 16  # for each piece
ROBOTS = 8  # on which each must stay inside the limits
ATTEMPTS = 10  # at making them gentle enough
FADE = 0.8  # s, in which the commands return to rest
MARGIN = 0.85  # the share of a limit that may be used
UNSTATED_SPEED = 10.0  # rad/s or m/s, where the model gives no limit
UNFITTED_ERROR = 0.01  # rad: the error that a first fit is expected to leave
ASSUMED = {"body/*/mass": scaled(0.3), "joint/*/friction": scaled(0.8), "motor/*/gain": scaled(0.2)}


@threadpool_limits.wrap(limits=1)
def excite(
    robot: Robot,
    fit: Fit | None = None,
    seconds: float = 20.0,
    amplitude: float = 0.3,
    seed: int = 0,
    progress: Progress = silent,
) -> tuple[Log, dict[str, float]]:
    """Commands that start from rest at home, and the share of each interval that should be left.

    `amplitude` is a share of each command's half range. The sequence grows piece by piece, each
    the candidate that most shrinks the volume of the parameters' distribution.
    """
    if robot.floating:
        raise InputError(
            "Open-loop commands would topple or crash a floating robot. Hang it up and set "
            'base = "fixed" in realgap.toml, or record it under its own controller.'
        )
    if not (0 < amplitude <= 1 and PIECE <= seconds <= 600):
        raise InputError(f"Give an amplitude from 0 to 1, and from {PIECE:g} to 600 seconds.")
    rig, rng = Rig(robot, fit.timestep if fit else None), np.random.default_rng(seed)
    bench = _Bench(rig, fit, amplitude, rng)
    rows, pieces = round(PIECE / robot.period), round(seconds / PIECE)
    played, jacobian = np.zeros((0, len(robot.actuators))), None
    for piece in range(pieces):
        progress("excite", piece / pieces, f"{piece * PIECE:g} s")
        signals, logs = bench.safe_continuations(played, rows, last=piece == pieces - 1)
        cuts = piece * PIECE + np.arange(LEAD_IN * (piece == 0), PIECE - HORIZON + 1e-6, HORIZON)
        windows = Windows.join([cut_at(rig, Layout.of(rig), log, cuts, HORIZON) for log in logs])
        if jacobian is None:
            prior = fit.prior if fit else Priors(rig, windows).rigid_body()
            known = fit.parameters if fit else prior
            replay = Replay(rig, prior.names, fit.residual if fit else ())
            jacobian = Jacobian.of(replay, prior, known.mean, windows.at_most(12))
            covariance = known.covariance
        errors = replay.errors(known.mean[None], windows)[0]
        jacobian.measure(known.mean, errors, windows)
        size = fit.errors["fit"] if fit else UNFITTED_ERROR
        tables = jacobian.table.reshape(len(logs), -1, len(jacobian.perturbations))
        # Errors grow where the motion is sensitive, so such a moment tells less than it seems to.
        sensitivity = np.linalg.norm(tables, axis=2, keepdims=True)
        tables = tables / np.hypot(1, sensitivity / (3 * np.median(sensitivity) + 1e-12)) / size
        gains = SAMPLES_PER_HORIZON / errors.shape[1] * tables.swapaxes(1, 2) @ tables
        across = covariance @ jacobian.coordinates.T
        shrinking = np.eye(gains.shape[1]) + gains @ jacobian.coordinates @ across
        best = int(np.argmax(np.linalg.slogdet(shrinking)[1]))
        covariance = covariance - across @ np.linalg.solve(shrinking[best], gains[best]) @ across.T
        played = signals[best]
    progress("excite", 1.0, f"{pieces * PIECE:g} s")
    commands = bench.commands(played)
    channels = {f"{a.name}.command": commands[:, robot.actuators.index(a)] for a in robot.driven}
    log = Log("excitation.csv", (robot.period * np.arange(len(played))).round(9), channels)
    return log, _shares_left(known, replace(known, covariance=np.abs(covariance)))


class _Bench:
    """Plays signals from -1 to 1 on robots that the fit, or else the model, allows."""

    def __init__(
        self, rig: Rig, fit: Fit | None, amplitude: float, rng: np.random.Generator
    ) -> None:
        robot, self.rng = rig.robot, rng
        population = (
            Population(rig.catalog, fit.training)
            if fit
            else Population(rig.catalog, assumed=ASSUMED)
        )
        robots = np.vstack([population.stated.mean, population.sample(rng, ROBOTS - 1)])
        self.physics = Physics(
            rig, population.names, CANDIDATES * ROBOTS, fit.residual if fit else ()
        )
        self.physics.drive.enabled[:] = driven = [not a.passive for a in robot.actuators]
        self.physics.set_parameters(np.tile(robots, (CANDIDATES, 1)))
        self.low, self.high = np.where(driven, np.array([a.limits for a in robot.actuators]).T, 0)
        if not np.isfinite([self.low, self.high]).all() or not any(driven):
            raise InputError("Every driven joint needs a limit. Set `max_effort` in realgap.toml.")
        self.rest = np.zeros(len(driven))
        self.rest[: len(rig.qpos)] = rig.home[rig.qpos]
        self.rest *= rig.mode("position")
        self.reach = amplitude * (self.high - self.low) / 2

    def commands(self, signal: np.ndarray) -> np.ndarray:
        inset = (1 - MARGIN) * (self.high - self.low) / 2 * self.physics.drive.servo
        low, high = (
            np.minimum(self.low + inset, self.rest),
            np.maximum(self.high - inset, self.rest),
        )
        return np.clip(self.rest + self.reach * signal, low, high)

    def safe_continuations(
        self, played: np.ndarray, rows: int, last: bool
    ) -> tuple[list[np.ndarray], list[Log]]:
        """Whole signals that keep inside the limits, and the log that each would give."""
        period, before = self.physics.rig.robot.period, played[-1] if len(played) else 0
        fresh = np.array([self._signal(rows, period) for _ in range(CANDIDATES)])
        scale = np.ones((CANDIDATES, 1, played.shape[1]))
        time = period * np.arange(rows)[:, None]
        fading = np.clip(1 - time / FADE, 0, 1)
        for attempt in range(1, ATTEMPTS + 1):
            ramp = np.clip(time / (FADE * attempt / ATTEMPTS), 0, 1)
            signals = before + ramp * (scale * fresh * (attempt < ATTEMPTS) - before)
            signals *= 1 - fading[::-1] if last and attempt < ATTEMPTS else 1  # End at rest.
            signals = np.concatenate([np.tile(played, (CANDIDATES, 1, 1)), signals], axis=1)
            # Each must also be safe to fade out from, so that the last attempt always works.
            faded = np.concatenate([signals, signals[:, -1:] * fading], axis=1)
            positions, past = self._play(self.commands(faded))
            unsafe = past.max(axis=1)
            safe = np.flatnonzero(~unsafe)
            if len(safe) >= CANDIDATES // 2 or (attempt > ATTEMPTS // 2 and len(safe)):
                logs = [self._log(signals[k], positions[k, :-rows]) for k in safe]
                return list(signals[safe]), logs
            # A passive joint is calmed only through the others.
            own = np.pad(past, [(0, 0), (0, played.shape[1] - past.shape[1])])
            scale *= np.where(own, 0.55, np.where(unsafe[:, None], 0.85, 1))[:, None]
        robot = self.physics.rig.robot
        raise InputError(
            f"Even at rest, {robot.joints[past.sum(axis=0).argmax()].name} goes past its "
            "limits. A joint that falls under torque control needs position control, or a `home` "
            "in which it hangs."
        )

    def _signal(self, rows: int, period: float) -> np.ndarray:
        """For each actuator, a sine or smoothed steps, slow or fast."""
        rng, time, columns = self.rng, period * np.arange(rows), []
        for _ in self.rest:
            hertz = np.exp(rng.uniform(np.log(0.2), np.log(min(6, 0.2 / period))))
            wave = np.sin(2 * np.pi * (hertz * time + rng.random()))
            if rng.random() < 0.6:
                flips = np.cumsum(rng.random(rows) < 2 * hertz * period) + rng.integers(2)
                wave = uniform_filter1d(2.0 * (flips % 2) - 1, rng.choice([1, 3, 9, 25]))
            columns.append(wave * rng.choice([0.5, 1, 1]))
        return np.array(columns).T

    def _play(self, commands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best-known robot's positions, and which joints pass a limit on any robot."""
        physics, rig = self.physics, self.physics.rig
        joints, count = rig.robot.joints, physics.count
        low, high = np.array([joint.range for joint in joints]).T
        inset = np.nan_to_num((1 - MARGIN) * (high - low) / 4, posinf=0)
        home = rig.home[rig.qpos]
        low, high = np.minimum(low + inset, home - 0.05), np.maximum(high - inset, home + 0.05)
        fastest = MARGIN * np.nan_to_num([j.max_speed for j in joints], posinf=UNSTATED_SPEED)
        strongest = np.array([a.max_effort for a in rig.robot.actuators[: len(joints)]])
        effort = physics.batch.bind("actuator_force")[:, : len(joints)]
        start = np.tile(rig.home, (count, 1)), np.zeros_like(physics.qvel)
        physics.place(physics.everyone, *start, np.tile(self.rest, (count, 1)))
        positions, past = [], np.zeros((count, len(joints)), bool)
        for command in np.repeat(commands, ROBOTS, axis=0).swapaxes(0, 1):
            positions.append(physics.position[::ROBOTS])
            physics.advance([command] * round(rig.robot.period / rig.timestep))
            past |= (physics.position < low) | (physics.position > high)
            past |= (np.abs(physics.velocity) > fastest) | (np.abs(effort) > 1.001 * strongest)
        past |= physics.diverged()[:, None]
        return np.stack(positions, axis=1), past.reshape(CANDIDATES, ROBOTS, -1).max(axis=1)

    def _log(self, signal: np.ndarray, positions: np.ndarray) -> Log:
        robot, commands = self.physics.rig.robot, self.commands(signal)
        channels = {f"{j.name}.position": p for j, p in zip(robot.joints, positions.T, strict=True)}
        channels |= {
            f"{a.name}.command": commands[:, robot.actuators.index(a)] for a in robot.driven
        }
        return Log("candidate", robot.period * np.arange(len(signal)), channels)


def _shares_left(before: Parameters, after: Parameters) -> dict[str, float]:
    pairs = zip(before.names, before.std, after.std, strict=True)
    return {name: float(b / a) for name, a, b in pairs if a > 0 and not name.startswith("observer")}
