"""Score logged episodes by the task's own terms. The simulator is only posed, never stepped."""

from collections.abc import Iterable, Sequence

import numpy as np

from realgap.core import rotation
from realgap.core.log import BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT, Log
from realgap.core.policy import Policy
from realgap.core.program import run
from realgap.env.environment import Environment, World
from realgap.env.rollout import Tally
from realgap.sim.imu import site_motion
from realgap.sim.rig import Rig


def replay(
    world: World,
    qpos: np.ndarray,
    qvel: np.ndarray,
    goals: np.ndarray,
    actions: np.ndarray,
    lengths: np.ndarray | float = np.inf,
) -> Tally:
    """Arrays are (steps, episodes, ...), and the states have one more step, the start.

    An episode that has fewer than all those steps, by `lengths`, fails.
    """
    env = Environment(world, qpos.shape[1], 0)
    qpos, qvel = _untwisted(qpos, env.sim.rig.gap_qpos), _untwisted(qvel, env.sim.rig.gap_dofs)
    env.restart(env.sim.everyone, np.tile(world.population.stated.mean, (env.count, 1)))
    env.sim.start(env.sim.everyone, qpos[0].copy(), qvel[0].copy())
    env.sim.obstacles[..., :2] = 1e3  # No log says where the real ones stood.
    env.deadline[:], tally = len(qpos) - 1, Tally(env)
    for step, row in enumerate(zip(qpos[1:], qvel[1:], goals, actions, strict=False), 1):
        tally.running &= step <= lengths
        tally.add(env.replay(*row))
    return tally


def _untwisted(states: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """With a zero for each gearbox's second hinge, which the task's own model and logs lack."""
    return np.insert(states, np.sort(gaps) - np.arange(len(gaps)), 0, axis=-1)


def lacking_channels(rig: Rig, channels: Sequence[str]) -> list[str]:
    """What a whole state needs beyond these."""
    needed = [f"{joint.name}.position" for joint in rig.robot.joints]
    if rig.robot.floating:
        needed += [*BASE_POSITION, *(BASE_QUAT if BASE_QUAT[0] in channels else IMU_QUAT)]
    return [channel for channel in needed if channel not in channels]


def states(world: World, rig: Rig, log: Log, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """MuJoCo's qpos and qvel at these times, less the fitted zeros of the encoders."""

    def columns(*channels: str) -> np.ndarray:
        return np.column_stack([np.interp(times, *log.samples(name)) for name in channels])

    fitted, rows = world.population.fitted, len(times)
    qpos, qvel = np.tile(rig.home, (rows, 1)), np.zeros((rows, rig.model.nv))
    for joint, at, dof in zip(rig.robot.joints, rig.qpos, rig.dofs, strict=True):
        if log.has(position := f"{joint.name}.position"):
            zero, speed = f"sensor/{position}/zero", f"{joint.name}.velocity"
            qpos[:, at] = columns(position)[:, 0] - (fitted[zero] if zero in fitted.names else 0)
            qvel[:, dof] = (
                columns(speed)[:, 0] if log.has(speed) else np.gradient(qpos[:, at], times)
            )
    if not rig.robot.floating:
        return qpos, qvel
    qpos[:, :3], qpos[:, 3:7] = columns(*BASE_POSITION), [1, 0, 0, 0]
    qvel[:, :3] = np.gradient(qpos[:, :3], times, axis=0)
    mount, own_spin, _ = site_motion(rig.model, rig.imu, qpos, qvel)  # relative to the base
    quat = log.table(BASE_QUAT if log.has(BASE_QUAT[0]) else IMU_QUAT)
    # The nearest sample: between q and -q, interpolation would pass through zero.
    whole = np.flatnonzero(np.isfinite(quat).all(axis=1))
    quat = quat[whole[np.interp(times, log.time[whole], range(len(whole))).round().astype(int)]]
    quat = quat if log.has(BASE_QUAT[0]) else rotation.multiply(quat, rotation.inverse(mount))
    qpos[:, 3:7] = quat = quat / np.linalg.norm(quat, axis=1, keepdims=True)
    if all(map(log.has, GYRO)):
        qvel[:, 3:6] = rotation.rotate(mount, columns(*GYRO) - own_spin)
    else:
        qvel[1:, 3:6] = rotation.between(quat[:-1], quat[1:]) / np.diff(times)[:, None]
    return qpos, qvel


def repeated(
    policy: Policy, readings: np.ndarray, goals: np.ndarray, images: Iterable
) -> np.ndarray:
    """The actions and the commands that the policy gives for these readings, step by step."""
    memory, rows = np.zeros((readings.shape[1], policy.interface.memory_size)), []
    for reading, goal, image in zip(readings, goals, images, strict=False):
        values = policy.interface.look(reading, goal, memory, image)
        memory = run((*policy.network, *policy.interface.act), values)["next_memory"]
        rows.append([values["applied"], values["command"]])
    return np.array(rows).swapaxes(0, 1)
