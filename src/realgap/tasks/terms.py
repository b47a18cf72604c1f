"""Shaping terms that any task may use. Each is a cost, so its weight is negative."""

import numpy as np

from realgap.tasks.task import State


def effort(state: State) -> np.ndarray:
    """The mean square action."""
    return np.mean(state.action**2, axis=1)


def action_rate(state: State) -> np.ndarray:
    """The mean square change of the action in one step."""
    return np.mean((state.action - state.last_action) ** 2, axis=1)


def energy(state: State) -> np.ndarray:
    """The motors' mechanical power in W, whether they drive or brake."""
    sim = state.sim
    return np.sum(np.abs(sim.batch.actuator_force[:, sim.drive.joints] * sim.velocity), axis=1)


def joint_limits(state: State) -> np.ndarray:
    """How far joints are into the last 5% of their range, in rad or m."""
    low, high = np.array([joint.range for joint in state.sim.rig.robot.joints]).T
    margin = np.nan_to_num(0.05 * (high - low), posinf=0)
    position = state.sim.position
    return np.sum(np.maximum(np.maximum(low + margin - position, position - high + margin), 0), 1)


def overspeed(state: State) -> np.ndarray:
    """How far joints are past 90% of their speed limit, as a share of it."""
    most = np.array([joint.max_speed for joint in state.sim.rig.robot.joints])
    return np.sum(np.maximum(np.abs(state.sim.velocity) / most - 0.9, 0), axis=1)
