"""A fit to measured torques, by weighted least squares on the inverse dynamics.

    τ = Y(q, q', q'') θ + damping q' + friction sign(q') + offset

Under a stiff servo the motion says little about the mechanics, and the torque says much. Both
sides pass through one low-pass filter, so that it biases neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np
from scipy.signal import butter, sosfiltfilt

from realgap.core.log import Log
from realgap.core.parameters import Parameters
from realgap.identify.fit import TorqueResidual
from realgap.identify.mechanism import Mechanism
from realgap.identify.pose import Layout
from realgap.identify.regressor import parameter_names, regressor
from realgap.identify.solver import constrained_step
from realgap.sim.rig import Rig

RATE = 200.0  # Hz, at most, at which the logs are resampled
MOTION_CUTOFF, CUTOFF = 20.0, 5.0  # Hz: for the derivatives, and then for both sides
MOST_SECONDS = 60.0  # of all the logs together
INDEPENDENT = 30  # samples of each joint: the errors of a model are no white noise
EXPLAINED = 0.3  # of a joint's torque, in RMS: the most that may be left if it is to be used
UNITS = 2.5  # times the model's torque, or that share of it, past which its unit is in doubt


@dataclass(frozen=True, eq=False)
class Torques:
    names: list[str]  # of the columns
    table: np.ndarray  # (samples, joints, columns)
    measured: np.ndarray  # (samples, joints), less what springs do; NaN where it cannot be used
    jumps: np.ndarray  # (joints,): of a servo's torque at each command, per unit of speed


def fit_torques(
    rig: Rig, layout: Layout, logs: Sequence[Log], prior: Parameters
) -> tuple[Parameters, tuple[TorqueResidual, ...]]:
    """The prior narrowed by the torques that it can explain, and each joint's residual."""
    channels = [f"{joint}.effort" for joint in layout.joints]
    logs = [log for log in logs if any(map(log.has, channels)) and log.duration > 2]
    if rig.robot.floating or not logs:
        return prior, ()
    share = min(MOST_SECONDS / sum(log.duration for log in logs), 1)
    parts = [_torques(rig, layout, log, max(share * log.duration, 2)) for log in logs]
    table, measured = (
        np.concatenate([getattr(p, k) for p in parts]) for k in ("table", "measured")
    )
    prior = prior + _aliasing(layout)
    torques = replace(parts[0], table=table, measured=measured)
    held_out = np.arange(len(measured)) * 16 // len(measured) % 4 == 2
    enough = np.isfinite(measured[held_out]).sum(axis=0) >= 5
    enough &= np.isfinite(measured[~held_out]).sum(axis=0) >= 15
    measured[:, ~enough] = np.nan
    size, drawn = _rms(measured), _predicted(rig, torques, prior)
    ratio = size / (_rms(np.where(np.isfinite(measured), drawn, np.nan)) + 1e-12)
    # Friction that the model lacks can outweigh a light wrist, so the strongest joint judges.
    used = enough & (size > 0) & (1 / UNITS < ratio[np.argmax(size)] < UNITS)
    for _ in range(2):
        trial = _posterior(rig, torques, prior, ~held_out[:, None] & used)
        left = _rms((measured - _predicted(rig, torques, trial))[held_out])
        used &= left < EXPLAINED * size
    columns = zip(layout.joints, size, _rms((measured - drawn)[held_out]), left, used, strict=True)
    residuals = [
        TorqueResidual(name, float(whole), float(before), float(after), bool(kept))
        for name, whole, before, after, kept in columns
    ]
    narrowed = _posterior(rig, torques, prior, np.tile(used, (len(measured), 1)))
    narrowed = narrowed.only(prior.names[: -len(layout.joints)])
    for joint, jump in zip(
        layout.joints, np.max([part.jumps for part in parts], axis=0), strict=True
    ):
        if (name := f"joint/{joint}/damping") in prior.names and prior.std[k := prior.index(name)]:
            narrowed.covariance[k, k] += (0.2 * jump) ** 2  # The aliasing is never exactly known.
    return narrowed, tuple(row for row, shown in zip(residuals, enough, strict=True) if shown)


def _aliasing(layout: Layout) -> Parameters:
    """A servo's torque jumps at each new command, by kp times the command's change.

    Samples that are taken in step with the commands miss its mean by up to half of that jump,
    which would pass for friction and inertia. So that share is fitted too, and then dropped.
    """
    count = len(layout.joints)
    names, half = tuple(f"aliasing/{joint}" for joint in layout.joints), np.full(count, 0.6)
    return Parameters(names, ("1",) * count, np.zeros(count), np.diag(half**2), -half, half)


def _torques(rig: Rig, layout: Layout, log: Log, seconds: float) -> Torques:
    """From the middle `seconds` of the log."""
    model, mechanism = rig.model, Mechanism(rig, layout, log)
    rate = min(RATE, (len(log.time) - 1) / log.duration)
    time = log.time[0] + (log.duration - seconds) / 2 + np.arange(int(seconds * rate)) / rate
    sound = (time > time[0] + 0.3) & (time < time[-1] - 0.3)

    def smooth(values: np.ndarray, cutoff: float) -> np.ndarray:
        sections = butter(4, min(cutoff, 0.4 * rate), fs=rate, output="sos")
        return sosfiltfilt(sections, values, axis=0, padlen=min(15, len(values) - 1))

    def resampled(channel: str) -> tuple[np.ndarray, np.ndarray]:
        """Its values, and whether each is well clear of any gap."""
        if not log.has(channel):
            return np.zeros(len(time)), np.zeros(len(time), bool)
        at, values = log.samples(channel)
        edges = np.concatenate([[-np.inf], at, [np.inf]])
        gaps = np.cumsum(np.append(0, np.diff(edges) > max(5 / rate, 0.05)))
        before, after = (np.searchsorted(at, time + side) for side in (-0.3, 0.3))
        return np.interp(time, at, values), gaps[after + 1] == gaps[before]

    poses = np.tile(rig.home[layout.addresses(rig)[0]], (len(time), 1))
    poses = np.pad(poses, [(0, 0), (0, len(layout.transmissions))])
    for k, channel in enumerate(layout.encoders, 7 * len(layout.bodies)):
        if log.has(channel):
            poses[:, k], clear = resampled(channel)
            sound &= clear
    qpos = np.tile(rig.home, (len(time), 1))
    qpos[:, rig.qpos] = layout.of_joints(poses)
    if mechanism.coupled:
        qpos = np.array([mechanism.solve(pose)[0] for pose in poses])
    qvel, qacc = np.zeros((2, len(time), model.nv))
    qpos[:, rig.qpos] = smooth(qpos[:, rig.qpos], MOTION_CUTOFF)
    qvel[:, rig.dofs] = speed = np.gradient(qpos[:, rig.qpos], 1 / rate, axis=0)
    qacc[:, rig.dofs] = np.gradient(speed, 1 / rate, axis=0)

    own = np.eye(len(rig.dofs))
    friction = [speed[..., None] * own, np.sign(speed)[..., None] * own]
    jumps, slopes = np.zeros(len(own)), np.zeros(speed.shape)
    for k in np.flatnonzero(rig.mode("position")).tolist():
        if np.isfinite(log.table([channel := f"{layout.joints[k]}.command"])).sum() > 1:
            jumps[k] = rig.robot.actuators[k].kp * np.diff(log.samples(channel)[0]).mean()
            slopes[:, k] = np.gradient(resampled(channel)[0], 1 / rate)
    inertial = np.empty((*speed.shape, len(parameter_names(rig))))
    for start in range(0, len(time), 500):  # While it is made, the regressor takes thrice its room.
        some = slice(start, start + 500)
        inertial[some] = regressor(rig, qpos[some], qvel[some], qacc[some])
    columns = [inertial, *friction, (jumps * slopes)[..., None] * own]
    names = [f"joint/{joint}/{q}" for q in ("damping", "friction") for joint in layout.joints]
    effort, usable = np.transpose([resampled(f"{j}.effort") for j in layout.joints], (1, 2, 0))
    measured = smooth(effort + _spring_forces(rig, qpos), CUTOFF)
    # At rest dry friction takes any value, and at a stop or in a loop a constraint's force acts.
    moving = np.abs(speed) > 0.02 * np.abs(speed).max(axis=0) + 1e-4
    low, high = np.transpose([joint.range for joint in rig.robot.joints])
    clear = moving & (np.minimum(qpos[:, rig.qpos] - low, high - qpos[:, rig.qpos]) > 1e-3)
    usable = (usable > 0) & sound[:, None] & (smooth(1.0 * clear, CUTOFF) > 0.7) & ~mechanism.linked
    every = max(int(rate / CUTOFF / 4), 1)
    measured = np.where(usable, measured, np.nan)[::every]
    names = [*parameter_names(rig), *names, *_aliasing(layout).names]
    table = np.zeros((*measured.shape, len(names)))
    for k in range(len(own)):  # A joint feels only the links beyond it.
        row = np.hstack([part[:, k] for part in columns])
        felt = row.any(axis=0)
        table[:, k, felt] = smooth(row[:, felt], CUTOFF)[::every]
    return Torques(names, table, measured, jumps)


def _spring_forces(rig: Rig, qpos: np.ndarray) -> np.ndarray:
    data, forces = mujoco.MjData(rig.model), []
    for configuration in qpos:
        data.qpos = configuration
        mujoco.mj_fwdKinematics(rig.model, data)
        mujoco.mj_passive(rig.model, data)
        forces.append(data.qfrc_passive[rig.dofs])
    return np.array(forces)


def _predicted(rig: Rig, torques: Torques, parameters: Parameters) -> np.ndarray:
    """With the constant offset that suits each joint, since a torque sensor's zero drifts."""
    values = [
        parameters[n] if n in parameters.names else rig.catalog.value(n) for n in torques.names
    ]
    predicted = torques.table @ values
    return predicted + _mean(torques.measured - predicted)


def _posterior(rig: Rig, torques: Torques, prior: Parameters, chosen: np.ndarray) -> Parameters:
    """Given the `chosen` samples. Each joint is weighted by the size of its own residual."""
    chosen = chosen & np.isfinite(torques.measured)
    if not chosen.any():
        return prior
    free = np.flatnonzero(prior.std > 0)
    std, fitted = prior.std[free], prior
    precision = np.linalg.inv(prior.covariance[np.ix_(free, free)] / std / std[:, None])
    same = np.array(torques.names)[:, None] == np.array(prior.names)[free]
    table = np.where(chosen[..., None], torques.table, np.nan)
    table = np.nan_to_num(table - _mean(table)).swapaxes(0, 1)  # (joints, samples, columns)
    squares, scaled = np.array([rows.T @ rows for rows in table]), same * std

    def residuals(parameters: Parameters) -> np.ndarray:
        errors = np.where(chosen, _predicted(rig, torques, parameters) - torques.measured, np.nan)
        return errors - _mean(errors)

    for _ in range(4):
        noise = _rms(residuals(fitted)) + 0.005 * _rms(torques.measured) + 1e-9
        weight = INDEPENDENT / np.maximum(chosen.sum(axis=0), INDEPENDENT) / noise**2
        hessian = scaled.T @ np.tensordot(weight, squares, 1) @ scaled + precision
        gradient = np.einsum("sj,jsc->c", weight * np.nan_to_num(residuals(prior)), table) @ scaled
        fitted = prior.around(constrained_step(prior, prior.mean, hessian, gradient))
    covariance = np.zeros_like(prior.covariance)
    covariance[np.ix_(free, free)] = np.linalg.inv(hessian) * std * std[:, None]
    return replace(fitted, covariance=(covariance + covariance.T) / 2)


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the first axis, and 0 where there are no samples."""
    return np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(_mean(values**2))
