"""Measured torques against the commands. They give the gains, and so the scale of all forces."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from realgap.core.parameters import Parameters
from realgap.identify.fit import TorqueResidual
from realgap.identify.inverse_dynamics import EXPLAINED, UNITS
from realgap.identify.walking import dynamics
from realgap.identify.walking.estimate import INDEPENDENT, SMOOTHING
from realgap.identify.walking.gait import Gait
from realgap.sim.rig import Rig


def fit_efforts(
    rig: Rig, gaits: Sequence[Gait], prior: Parameters, values: Parameters
) -> tuple[Parameters, tuple[TorqueResidual, ...]]:
    """The prior narrowed by the torques that the commands explain, and each joint's residual.

    The `values` give the delay. Samples taken in step with the commands seem early or late, so a
    shift in time is fitted too, and a sensor's zero.
    """
    gaits = [gait for gait in gaits if np.isfinite(gait.stretch.effort).any()]
    tables, residuals, mean, covariance = [], [], prior.mean, prior.covariance
    for gait in gaits:
        _, slopes, unknown = dynamics.motor_terms(stretch := gait.stretch, values)
        table = np.array([stretch.mean(stretch.effort), *slopes, np.ones(unknown.shape)]).T
        valid = (~unknown & gait.inside[:, None]).T[..., None] & np.isfinite(table[..., :1])
        table = gaussian_filter1d(np.where(valid, table, 0), SMOOTHING / stretch.spacing, axis=1)
        tables.append(np.where(valid, table, np.nan))
    for joint, table in zip(rig.robot.joints, np.hstack(tables) if tables else [], strict=False):
        if len(table := table[np.isfinite(table[:, 0])]) < 50:
            continue
        columns = [prior.index(kind.format(joint.name)) for kind in dynamics.MOTOR]
        size, asked = _rms(table[:, 0]), table[:, 1:4].sum(axis=1)
        before = _rms(table[:, 0] - asked)
        table = table[:, :5] - table[:, 5:] @ np.linalg.lstsq(table[:, 5:], table[:, :5])[0]
        measured, slopes = table[:, 0], table[:, 1:]
        gain = np.linalg.lstsq(slopes[:, :3].sum(axis=1, keepdims=True), measured)[0][0]
        left = _rms(measured - slopes @ np.linalg.lstsq(slopes, measured)[0])
        used = 1 / UNITS < gain < UNITS and left < EXPLAINED * _rms(measured)
        residuals.append(TorqueResidual(joint.name, size, before, left, bool(used)))
        if used:  # A Kalman update, in the few directions that these rows have.
            axes, root = np.linalg.qr(slopes)
            noise = (left**2 + (0.01 * size) ** 2) * (1 + len(table) / INDEPENDENT) * np.eye(4)
            reach = covariance[:, columns] @ root.T
            update = reach @ np.linalg.inv(root @ reach[columns] + noise)
            mean = mean + update @ (axes.T @ measured - root @ mean[columns])
            covariance = covariance - update @ reach.T
    narrowed = replace(prior, mean=mean, covariance=(covariance + covariance.T) / 2)
    return narrowed, tuple(residuals)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
