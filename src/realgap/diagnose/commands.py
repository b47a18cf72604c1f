"""Commands that the logs lack. A fit would explain the motion that they caused by wrong physics."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from realgap.core.log import BASE_POSITION, FEEDFORWARD, GYRO, Log
from realgap.diagnose.balance import Dynamics
from realgap.diagnose.finding import Finding, listing
from realgap.diagnose.limits import RADIANS, STILL
from realgap.diagnose.motion import Motion, observe
from realgap.diagnose.search import EXPLAINED, Case

TAKEN = {"position": FEEDFORWARD, "velocity": ("effort_command",), "torque": ()}
SAG = 0.15  # rad by which other joints may push a servo that holds still


def check_commands(dynamics: Dynamics, logs: Sequence[Log]) -> Iterator[Finding]:
    lacking = defaultdict(list)
    for log in logs:
        for lost in log.lost_commands:
            yield Finding(
                "command", "fault", lost.subject, f"In {log.name}: {lost.message}", lost.fix
            )
        yield from _unheeded(dynamics, log)
        for name in _uncommanded(dynamics, log):
            lacking[name].append(log.name)
    for name, names in lacking.items():
        message = (
            f"{name} is driven and the robot moves, but {listing(names)} has no {name}.command."
        )
        fix = (
            "Log the command, or name its column under [logs.columns] in realgap.toml. If the "
            f"motor was off, add a column {name}.enabled of zeros."
        )
        yield Finding("command", "fault", name, message, fix)


def _unheeded(dynamics: Dynamics, log: Log) -> Iterator[Finding]:
    for actuator in dynamics.robot.actuators:
        for quantity in set(FEEDFORWARD) - set(TAKEN.get(actuator.mode, FEEDFORWARD)):
            if log.has(channel := f"{actuator.name}.{quantity}") and log.samples(channel)[1].any():
                message = (
                    f"{log.name} has {channel}, which the model's {actuator.mode} control of "
                    f"{actuator.name} would leave out."
                )
                fix = (
                    "Make the project again with `--control position`, or add "
                    f'`"{channel}" = ""` under [logs.rename] if the drive does not use it.'
                )
                yield Finding("command", "fault", actuator.name, message, fix)


def _uncommanded(dynamics: Dynamics, log: Log) -> Iterator[str]:
    robot = dynamics.robot
    joints = {joint.name: joint for joint in robot.joints}

    def travel(channel: str) -> float:
        joint = joints.get(channel.rpartition(".")[0])
        spread = np.ptp(np.percentile(log.samples(channel)[1], [1, 99])) if log.has(channel) else 0
        return float(spread) * RADIANS[joint.unit if joint else "rad"]

    def is_off(name: str) -> bool:
        return log.has(f"{name}.enabled") and not log.samples(f"{name}.enabled")[1].any()

    silent = [a for a in robot.driven if not log.has(f"{a.name}.command") and not is_off(a.name)]
    none = not any(log.has(f"{actuator.name}.command") for actuator in robot.actuators)
    swinging = []
    for actuator in silent:
        name = actuator.name
        if name in joints or log.has(f"{name}.position"):
            moves = travel(f"{name}.position") > (STILL if none else SAG)
            moves |= not log.has(f"{name}.position") and travel(f"{name}.velocity") > 1
        elif actuator.mode == "rotor":  # a flight shows in the pose or in the gyro
            moves = max(map(travel, (*BASE_POSITION, *GYRO))) > 4 * STILL
        else:
            moves = none and any(travel(f"{joint}.position") > STILL for joint in joints)
        if moves and actuator.mode == "torque" and name in joints:
            swinging.append(name)
        elif moves:
            yield name
    if swinging and (motion := observe(robot, log, 2000)) and not _is_free(dynamics, motion, none):
        yield from swinging


def _is_free(dynamics: Dynamics, motion: Motion, alone: bool) -> bool:
    """Whether joints with no command could be swinging freely; `alone`, if no joint has one."""
    if not alone:
        fits = Case(dynamics, [motion.sample(400)]).fits
        return not any(
            fit and fit.misfit > EXPLAINED
            for j, fit in fits.items()
            if not motion.command[:, j].any()
        )
    # Then the robot never gains energy. The margins allow for a model with the wrong masses.
    model, data, energy = dynamics.model, mujoco.MjData(dynamics.model), []
    rows = np.isfinite(motion.velocity).any(axis=1)
    positions = np.where(np.isfinite(motion.position), motion.position, dynamics.home)
    for position, velocity in zip(positions[rows], motion.velocity[rows], strict=True):
        data.qpos[dynamics.addresses], data.qvel[dynamics.dofs] = position, np.nan_to_num(velocity)
        mujoco.mj_fwdPosition(model, data)
        mujoco.mj_energyPos(model, data)
        mujoco.mj_energyVel(model, data)
        energy.append(data.energy.sum())
    if len(energy) < 10 or dynamics.robot.floating:
        return True
    first, *later = (part.max() for part in np.array_split(np.subtract(energy, min(energy)), 4))
    return bool(max(later) < 1.2 * first and energy[0] - min(energy) > 0.3 * first)
