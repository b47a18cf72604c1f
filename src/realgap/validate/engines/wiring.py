"""Faults that no change of physics could cause: a name that reaches the wrong part, or backward.

Each probe is blind to masses, friction and contact, so those cannot pass for a wiring fault.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import mujoco
import numpy as np

from realgap.core.policy import Policy
from realgap.sim import lidar
from realgap.sim.rig import Rig
from realgap.validate.engines.episodes import Episodes, Step
from realgap.validate.engines.open_loop import command_range
from realgap.validate.engines.simulator import DrakeSimulator

Fault = dict[str, str]
NUDGE = 0.1  # rad or m
ROUNDING = 1e-3  # of a command's range: far more than float32 arithmetic explains


def model_faults(rig: Rig) -> list[Fault]:
    """Move each joint and give each command in turn, in both engines."""
    robot, count = rig.robot, len(rig.robot.driven) + 1
    sim = DrakeSimulator(rig, (), count, ())
    twin, model, data = sim.twin(0, 0), rig.model, mujoco.MjData(rig.model)

    def poses(qpos: np.ndarray) -> np.ndarray:
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        return np.concatenate([data.xmat.reshape(-1, 3, 3), data.xpos[..., None]], axis=-1)

    # In the model's own pose, the links lie alike in both engines whichever way their joints count.
    nudges = NUDGE * np.eye(model.nq)[rig.qpos]
    moves = [
        np.array([(f(model.qpos0 + nudge) - f(model.qpos0 - nudge)).ravel() for nudge in nudges])
        for f in (poses, twin.poses)
    ]
    faults = list(_mismatches("joint", [joint.name for joint in robot.joints], *moves))

    low, high = command_range(robot)
    rest = np.zeros(len(robot.actuators))
    rest[: len(rig.qpos)] = model.qpos0[rig.qpos] * rig.mode("position")[: len(rig.qpos)]
    commands = rest[sim.driven] + 0.1 * (high - low) * np.eye(count, count - 1, -1)
    qpos = np.tile(model.qpos0, (count, 1))
    net = np.array([twin.net_force(now) for now in sim.hold(qpos, 0 * sim.qvel, commands)])
    forces = sim.batch.qfrc_actuator, sim.layout.mujoco_vectors(qpos, net)
    names = [actuator.name for actuator in robot.driven]
    return [*faults, *_mismatches("command", names, *(force[1:] - force[0] for force in forces))]


def step_faults(policy: Policy, step: Step, recorded: Episodes, rig: Rig) -> list[Fault]:
    """Where `step` answers otherwise than the policy, find the rewiring that explains it."""
    interface, rows = policy.interface, recorded.commands[..., 0].size
    picks = np.linspace(0, rows - 1, 32).astype(int)
    readings, *others = (x.reshape(rows, x.shape[-1])[picks] for x in recorded.given)
    got, (low, high) = step(readings, *others)[0], command_range(rig.robot)

    def error(where: Sequence[str], subjects: Sequence[str]) -> float:
        given = _rewired(readings, interface.readings, subjects if "readings" in where else ())
        command = policy.step(given, *others)[0]
        command = _rewired(command, interface.commands, subjects if "commands" in where else ())
        return float(np.nan_to_num(np.abs(command - got) / (high - low), nan=1).max())

    if (plain := error((), ())) < ROUNDING:
        return []
    parts = [actuator.name for actuator in rig.robot.actuators]
    channels = [(name,) for name in interface.readings if name not in lidar.CHANNELS]
    places = [("readings",), ("commands",), ("readings", "commands")]
    guesses = [*product(places, [*combinations(parts, 1), *combinations(parts, 2)])]
    where, subjects = min([*guesses, *product(places[:1], channels)], key=lambda g: error(*g))
    if error(where, subjects) >= ROUNDING:
        message = (
            f"The step's commands differ from the policy's by up to {plain:.1%} of their range"
        )
        return [_fault("mismatch", "step", "", message)]
    kind, verb = ("sign", "reverses") if len(subjects) == 1 else ("swap", "swaps")
    message = f"The step {verb} {' and '.join(subjects)} in its {' and '.join(where)}"
    return [_fault(kind, "step", subjects[0], message)]


def _rewired(table: np.ndarray, names: Sequence[str], subjects: Sequence[str]) -> np.ndarray:
    """With the columns of one subject negated, or those of two exchanged."""
    columns = [
        [k for k, name in enumerate(names) if subject in (name, name.rpartition(".")[0])]
        for subject in subjects
    ]
    table = table.copy()
    if len(columns) == 1:
        table[:, columns[0]] *= -1
    elif columns and len(columns[0]) == len(columns[1]):
        table[:, columns[0] + columns[1]] = table[:, columns[1] + columns[0]]
    return table


def _mismatches(
    where: str, names: Sequence[str], expected: np.ndarray, found: np.ndarray
) -> Iterator[Fault]:
    """The rows, one a name, that are far more like another's or their own reverse."""
    for k, name in enumerate(names):
        apart = np.linalg.norm(found[k] - np.array([expected, -expected]), axis=-1)
        backward, other = divmod(int(np.argmin(apart)), len(names))
        if apart[0, k] > 1e-3 * np.linalg.norm(expected[k]) + 1e-9 + 4 * apart[backward, other]:
            if other == k:
                yield _fault("sign", where, name, f"In Drake, the {where} {name} acts in reverse")
            else:
                yield _fault(
                    "swap", where, name, f"In Drake, the {where} {name} acts as {names[other]}"
                )


def _fault(kind: str, where: str, subject: str, message: str) -> Fault:
    return {"kind": kind, "where": where, "subject": subject, "message": f"{message}."}
