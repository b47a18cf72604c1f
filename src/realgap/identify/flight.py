"""How strongly and how late a drone answers its commands, by instrumental variables.

In flight the commands oppose gusts that no log holds. Whatever predicts best therefore takes the
rotors to be weaker and later than they are. But if a gust is a first-order Gauss-Markov process,

    (d/dt + r) (dω/dt - torque / inertia)

is white noise, and so unrelated to everything that was logged before. This finds the values for
which that holds about the roll and pitch axes: the generalised method of moments.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np
from scipy.linalg import orth
from scipy.optimize import least_squares
from scipy.signal import lfilter

from realgap.core import inertia, rotation
from realgap.core.log import Log
from realgap.core.parameters import NOTHING, Parameters
from realgap.identify.windows import HORIZON, Windows, cut_at, stride
from realgap.sim.actuators import battery_strength, thrust_curve
from realgap.sim.rig import Rig

SMOOTHING = np.array([1, 3, 4, 3, 1]) / 12  # over samples, against the pose estimator's noise
LAGS = len(SMOOTHING) + 2 + np.array([0, 1, 2, 4, 6, 9, 13])  # samples, all before those smoothed
LONGEST = 120.0  # s of each log
BIAS = 0.35  # how far the fit to the windows may be off, as a share
GUST_RATE = 5.0  # 1/s: the first guess at r, and half of how far off that may be
SPIN_RATE = 2.0  # 1/s: how quickly the air alone might stop a roll


@dataclass(frozen=True, eq=False)
class Flight:
    """One log. `command` has a row for each time step, and the others for each `stride` of them."""

    command: np.ndarray
    spin: np.ndarray  # rad/s about the base's x and y
    airspeed: np.ndarray  # m/s along its y and -x, which is how flapping turns it
    past: np.ndarray  # (rows, axes, instruments), NaN where a row cannot be used

    @staticmethod
    def of(rig: Rig, log: Log, windows: Windows, arms: np.ndarray) -> "Flight":
        first, spacing = windows.cut[:1], stride(rig) * rig.timestep
        seconds = min(float(np.ptp(windows.cut)) + HORIZON, LONGEST)
        whole = cut_at(rig, windows.layout, log, log.time[0] + first, seconds)
        pose = np.vstack([whole.lead_in[0, -1:], whole.future[0]])
        speed = windows.layout.difference(pose[1:], pose[:-1]) / spacing
        spin = speed[:, 3:5]
        airspeed = rotation.unrotate(pose[1:, 3:7], speed[:, :3])[:, [1, 0]] * [1, -1]
        command = whole.command[0, -len(speed) * stride(rig) :, rig.mode("rotor")].T
        asked = command.reshape(len(speed), stride(rig), -1).mean(axis=1) @ arms
        # The windows say when it was in the air, with no gap in the log.
        since = (first + spacing * np.arange(len(speed)))[:, None] - windows.cut
        asked[~np.any((since >= 0) & (since < 2 * HORIZON), axis=1)] = np.nan
        past = np.stack(
            [_earlier(asked, lag) for lag in LAGS]
            + [_earlier(x, lag + 1) for x in (spin, airspeed) for lag in LAGS[::3]],
            axis=-1,
        )
        smoothed = sum(_earlier(asked + spin, lag) for lag in range(LAGS[0]))
        past[np.isnan(smoothed).any(axis=1)] = np.nan
        return Flight(command, np.nan_to_num(spin), np.nan_to_num(airspeed), past)


def correction(rig: Rig, logs: Sequence[Log], windows: Windows, fit: Parameters) -> Parameters:
    """What to add to the values of `fit` and to their covariance, to remove that bias.

    It is nothing for a robot that is no plain multirotor, or that flew too little.
    """
    motors = [motor.name for motor in rig.robot.actuators if motor.mode == "rotor"]
    if not motors or rig.robot.joints or not {f"motor/{m}/lag" for m in motors} <= {*fit.names}:
        return NOTHING
    gain, curve, delay, lag = (
        np.array([fit.index(f"motor/{motor}/{quantity}") for motor in motors])
        for quantity in ("gain", "curve", "delay", "lag")
    )
    body, spin_drag, flapping = fit.bodies[0], *map(fit.index, ("base/spin_drag", "base/flapping"))
    _, centre, tensor = inertia.unpack(fit.mean[body])
    arms, turning = _arms(rig, centre), np.diag(tensor)[:2]
    late, every, dt = np.mean(fit.mean[delay] + fit.mean[lag]), stride(rig), rig.timestep
    sag = fit["battery/sag"] if "battery/sag" in fit.names else 0.0
    # Each unknown moves these values together, by so much for one standard deviation.
    unknowns = [(body[4:5], BIAS * turning[0]), (body[5:6], BIAS * turning[1])]
    unknowns += [(delay, 0.2 * late), (lag, 2 * BIAS * late), ([flapping], 20 * turning.mean())]
    unknowns += [([spin_drag], SPIN_RATE * turning.mean())]
    moves, start = np.zeros((len(unknowns) + 1, len(fit))), fit.mean.copy()
    for move, (columns, size) in zip(moves, unknowns, strict=False):
        move[columns] = size * (fit.std[columns] > 0)
    # Dead time and drag are the easiest ways to seem feeble, so the search trusts neither.
    start[delay], start[lag], start[spin_drag] = 0.2 * late, 0.8 * late, 0.0
    start = np.where(fit.std > 0, start, fit.mean)

    flights = [
        Flight.of(rig, logs[run], windows[windows.run == run], arms)
        for run in np.unique(windows.run)
    ]
    past = np.concatenate([flight.past for flight in flights])
    usable = np.isfinite(past).all(axis=(1, 2))
    if usable.sum() < 10 * past.shape[2]:
        return NOTHING
    instruments = [orth(each - each.mean(axis=0)) for each in past[usable].swapaxes(0, 1)]

    def values_at(x: np.ndarray) -> np.ndarray:
        return np.clip(start + x @ moves, fit.low, fit.high)

    def noise(x: np.ndarray, flight: Flight) -> np.ndarray:
        values, steps = values_at(x), np.arange(len(flight.command))
        supply = battery_strength(0, 0, flight.command.sum(axis=1, keepdims=True), sag)
        throttle = [
            lfilter([dt], [dt + tau, -tau], np.interp(steps - dead / dt, steps, u - u[0])) + u[0]
            for u, dead, tau in zip(flight.command.T, values[delay], values[lag], strict=True)
        ]
        thrust = thrust_curve(np.transpose(throttle) * supply, values[curve]) * values[gain]
        # A difference of two mean speeds weighs the steps between them by a triangle.
        triangle = every - np.abs(np.arange(2 * every) + 0.5 - every)
        torque = lfilter(triangle / every**2, 1, thrust @ arms, axis=0)[every - 1 :: every]
        air = values[flapping] * flight.airspeed - values[spin_drag] * flight.spin
        torque += lfilter([0.5, 0.5], 1, air, axis=0)
        change = np.diff(flight.spin, axis=0, prepend=0) / (every * dt)
        gust = change - torque / (turning + (values - fit.mean)[body[4:6]])
        kept = np.exp(-GUST_RATE * (1 + 2 * x[-1]) * every * dt)
        return lfilter(np.convolve(SMOOTHING, [1, -kept]), 1, gust, axis=0)

    def noises(x: np.ndarray) -> np.ndarray:
        return np.concatenate([noise(x, flight) for flight in flights])[usable].T

    def moments(x: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        each = zip(noises(x) / sizes[:, None], instruments, strict=True)
        return np.concatenate([*(errors @ basis for errors, basis in each), x])

    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.where(moves > 0, (fit.low - start) / moves, -np.inf).max(axis=1)
    lowest = np.maximum(room - 1e-6, [-2, -2, *[-np.inf] * (len(moves) - 3), -0.5])
    x, misfit = np.maximum(lowest + 0.01, 0), 1.0
    for _ in range(2):  # The second pass knows the noise's size, and how well the model holds.
        sizes = (noises(x).std(axis=1) + 1e-6) / np.linalg.norm(SMOOTHING) * misfit
        found = least_squares(moments, x, bounds=(lowest, np.inf), args=(sizes,), max_nfev=20)
        x, left = found.x, found.fun[: -len(x)]
        misfit = max(np.sqrt(left @ left / max(len(left) - len(x), 1)), 1.0)
    covariance = moves.T @ np.linalg.solve(found.jac.T @ found.jac, moves)
    return replace(fit, mean=values_at(x) - fit.mean, covariance=covariance)


def corrected(fit: Parameters, change: Parameters) -> Parameters:
    mean = np.clip(fit.mean + change.mean, fit.low, fit.high)
    mean[fit.bodies] = inertia.made_valid(mean[fit.bodies])
    mean = np.where(fit.std > 0, mean, fit.mean)
    return replace(fit, mean=mean, covariance=fit.covariance + change.covariance)


def uncorrected(fit: Parameters, change: Parameters) -> dict[str, float]:
    """The values that `change` moves. They predict best from logged commands, which hold gusts."""
    moved = sorted({*np.flatnonzero(change.mean), *fit.bodies[0]})
    return {fit.names[k]: float(fit.mean[k]) for k in moved}


def _arms(rig: Rig, centre: np.ndarray) -> np.ndarray:
    """(rotors, 2): each one's roll and pitch torque about `centre`, at its stated full thrust."""
    model, data, rotors = rig.model, mujoco.MjData(rig.model), rig.mode("rotor")
    mujoco.mj_kinematics(model, data)
    sites, base = model.actuator_trnid[rotors, 0], rig.bodies[0]
    frame = data.xmat[base].reshape(3, 3)
    axes = data.site_xmat[sites].reshape(-1, 3, 3)[..., 2] @ frame
    places = (data.site_xpos[sites] - data.xpos[base]) @ frame - centre
    return np.cross(places, axes)[:, :2] * model.actuator_gainprm[rotors, :1]


def _earlier(rows: np.ndarray, lag: int) -> np.ndarray:
    return np.pad(rows, [(lag, 0), (0, 0)], constant_values=np.nan)[: len(rows)]
