"""Logs hold commands. These are the actions that would have given them, and what a policy saw.

A policy that is shown only the demonstrations meets two traps. It can predict an action from its
last one or from its speed, and so learns to go on and not where to go (causal confusion). And once
it drifts, it is somewhere that it has never been (covariate shift). So each demonstration is also
replayed perturbed: with a false past, and, on an arm of servos, from beside its path, with the
action that leads back.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from realgap.core.interface import Interface
from realgap.core.program import run
from realgap.core.robot import Robot
from realgap.learn.imitate.demonstrations import Demonstration, followed, servo_arm, spans
from realgap.sim.rig import Rig

PROBE = 0.1  # of an action, to find a command's slope
IDLE = 1e-4  # a slope that is only rounding, of an action that does nothing
ROUNDS = 5  # of Gauss-Newton. One is exact unless something clips.
TIP = 0.05  # m of error at the tip that count as much as a command's whole range
ASIDE = 0.03  # of a joint's range: the largest deviation of a perturbed path
RETURN = 0.25  # s in which a target that adds up is led back. Much less, and the arm overshoots.


@dataclass(frozen=True, eq=False)
class Examples:
    """One row a step."""

    observation: np.ndarray
    action: np.ndarray
    missed: np.ndarray  # the logged command less what the action gives, as a share of its range
    excess: np.ndarray  # how much of that a larger action would have made up
    source: np.ndarray  # which demonstration
    step: np.ndarray  # and which of its steps


def recover(
    interface: Interface, values: dict[str, np.ndarray], command: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The actions from -1 to 1 that come nearest to `command`, and the errors due to those bounds.

    `weights` are (rows, commands, errors): what a miss in each command counts as.
    """
    *unlimited, limit = interface.act  # A command at its limit would have no slope.
    wanted = np.clip(command, limit.constants["low"], limit.constants["high"])[:, None] @ weights
    (count, size), needed = command.shape, {name for step in unlimited for name in step.inputs}

    def commands(rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """For several actions a row."""
        each = np.repeat(rows, actions.shape[1])
        given = {name: values[name][each] for name in needed & values.keys()}
        given["action"] = actions.reshape(-1, size).astype(np.float32)
        return run(unlimited, given)[limit.inputs[0]].reshape(actions.shape) @ weights[rows]

    action, excess, rows = np.zeros((count, size)), np.zeros(count), np.arange(count)
    gives = commands(rows, action[:, None])
    for _ in range(ROUNDS):
        now, miss = action[rows], (wanted[rows] - gives)[:, 0]
        # Where something clips on one side, the slope is on the other.
        up, down = (
            (commands(rows, now[:, None] + probe * np.eye(size)) - gives) / probe
            for probe in (PROBE, -PROBE)
        )
        steepness = np.linalg.norm([up, down], axis=3)
        slope = np.where((steepness[0] > steepness[1])[..., None], up, down)
        slope *= (steepness.max(axis=0) > IDLE)[..., None]
        pull = np.einsum("nac,nc->na", slope, miss)
        free = (abs(now) < 1) | (pull * now < 0)  # The rest press against their bounds.
        excess[rows] = np.max(~free * abs(pull) / (steepness.max(axis=0) + 1e-12), axis=1)
        slope *= free[..., None]
        normal = slope @ slope.transpose(0, 2, 1) + 1e-10 * np.eye(size)
        change = np.linalg.solve(normal, (pull * free)[..., None])[..., 0]
        action[rows], expected = np.clip(now + change, -1, 1), gives + change[:, None] @ slope
        gives = commands(rows, action[rows, None])
        again = abs(gives - expected).max(axis=(1, 2)) > 1e-4  # Something clipped.
        again |= ~free.all(axis=1) & (abs(change).max(axis=1) > 1e-3)  # A bound may now let go.
        rows, gives = rows[again], gives[again]
        if not len(rows):
            break
    return action.astype(np.float32), excess


def replay(
    interface: Interface,
    robot: Robot,
    demos: Sequence[Demonstration],
    copies: int = 1,
    rng: np.random.Generator | None = None,
    rig: Rig | None = None,
) -> Examples:
    """Step the interface along each demonstration `copies` times; with `rng`, perturbed.

    If `rig` has a tip, then where no action gives a command, the tip's motion is matched first.
    """
    readings, goal, commands, usable = (
        np.concatenate([getattr(each, name) for each in demos])
        for name in ("readings", "goal", "commands", "usable")
    )
    lengths, scale = np.array([len(each.time) for each in demos]), spans(robot)
    source, starts = np.repeat(np.arange(len(demos)), copies), np.cumsum(lengths) - lengths
    memory = np.zeros((len(source), interface.memory_size), np.float32)
    targets, positions = _recalled(interface, readings, goal)
    levers = _levers(rig, interface, readings) if rig else np.zeros((len(goal), len(scale), 0))
    rows, perturbation = [], None
    if rng and servo_arm(robot):
        perturbation = _Perturbation(interface, robot, demos, copies, (targets, positions), rng)
    for step in range(lengths.max()):
        going = np.flatnonzero(lengths[source] > step)
        now = starts[source[going]] + step
        read, recalled, wanted = readings[now], memory[going], commands[now]
        if perturbation:
            read, recalled, wanted = perturbation(going, step, read, recalled, wanted)
        values = run(interface.observe, _floats(readings=read, goal=goal[now], memory=recalled))
        weights = np.dstack([np.tile(np.diag(1 / scale), (len(now), 1, 1)), levers[now] / TIP])
        action, excess = recover(interface, values, wanted, weights)
        missed = (wanted - run(interface.act, values | {"action": action})["command"]) / scale
        row = values["observation"], action, missed, excess, source[going], np.full(len(now), step)
        rows.append([part[usable[now]] for part in row])
        if rng:
            action = action + rng.standard_normal(action.shape, np.float32)
        kept = run(interface.act, values | {"action": action})["next_memory"]
        # A target that adds up must follow the log, or each miss would be added to the next.
        memory[going] = np.where(targets.any(axis=0), commands[now] @ targets, kept)
    return Examples(*map(np.concatenate, zip(*rows, strict=True)))


class _Perturbation:
    """Puts an arm beside its path, with the speeds and the targets' leads of other moments."""

    def __init__(
        self,
        interface: Interface,
        robot: Robot,
        demos: Sequence[Demonstration],
        copies: int,
        recalled: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self.rng, (self.targets, self.positions) = rng, recalled
        self.moves = followed(robot, interface).T
        self.speeds = np.array([name.endswith(".velocity") for name in interface.readings])
        self.readings = np.concatenate([each.readings for each in demos])
        self.changes = np.concatenate([np.diff(each.readings, axis=0) for each in demos])
        leads = np.concatenate([each.commands for each in demos]) - self.readings @ self.moves.T
        self.leads = (leads - leads.mean(axis=0)) * self.targets.any(axis=1)
        shares = np.tile(np.arange(1, copies + 1) / copies, len(demos))
        self.width = ASIDE * np.outer(shares, spans(robot))
        self.aside = self.width * rng.standard_normal(self.width.shape)
        self.lasting = np.exp(-interface.period / RETURN)
        # How much of this a command keeps. A picture shows the true path, so with one, perturbed
        # joints are only noise that no action should answer.
        self.kept = np.where(self.targets.any(axis=1), self.lasting, bool(interface.image))

    def __call__(
        self, rows: np.ndarray, step: int, read: np.ndarray, memory: np.ndarray, wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        def other(table: np.ndarray) -> np.ndarray:
            return table[self.rng.integers(len(table), size=len(rows))]

        noise = self.width * self.rng.standard_normal(self.width.shape)
        self.aside = self.lasting * self.aside + np.sqrt(1 - self.lasting**2) * noise
        aside, lead = self.aside[rows], other(self.leads) * bool(step)
        read = np.where(self.speeds, other(self.readings), read + aside @ self.moves)
        if step:  # Memory starts as zeros.
            memory = memory + (aside + lead) @ self.targets
            memory += 2 * other(self.changes) @ self.positions
        return read, memory, wanted + self.kept * (aside + lead)


def _levers(rig: Rig, interface: Interface, readings: np.ndarray) -> np.ndarray:
    """(steps, commands, 3): how far each servo's target moves the tip, in m/rad."""
    model, data, joints = rig.model, mujoco.MjData(rig.model), rig.robot.joints
    levers = np.zeros((len(readings), 3, model.nv))
    read = np.equal.outer(interface.readings, [f"{joint.name}.position" for joint in joints])
    if (tip := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, "realgap/tip")) >= 0:
        for position, lever in zip(readings @ read, levers, strict=True):
            data.qpos[rig.qpos] = position
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_jacSite(model, data, lever, None, tip)
    return (levers[..., rig.dofs] @ read.T @ followed(rig.robot, interface)).swapaxes(1, 2)


def _floats(**arrays: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.asarray(array, np.float32) for name, array in arrays.items()}


def _recalled(
    interface: Interface, readings: np.ndarray, goal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which places of memory keep each command, and each joint's position: matrices of 0 and 1."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(readings), size=32)
    read = readings[rows] + rng.normal(0, 0.01, readings[rows].shape)
    memory = np.zeros((len(rows), interface.memory_size))
    action = rng.uniform(-1, 1, (len(rows), len(interface.commands)))
    given = _floats(readings=read, goal=goal[rows], memory=memory, action=action)
    values = run((*interface.observe, *interface.act), given)

    def kept(value: np.ndarray) -> np.ndarray:
        same = np.isclose(value[..., None], values["next_memory"][:, None], 0, 1e-5).all(axis=0)
        return 1.0 * same * (np.ptp(value, axis=0) > 1e-4)[:, None]

    joints = np.array([channel.endswith(".position") for channel in interface.readings])
    return kept(values["command"]), kept(values["readings"]) * joints[:, None]
