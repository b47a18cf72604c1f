"""`mujoco.sysid`'s optimiser on the real double pendulum, with a residual written for it.

This is its quickest and most accurate route: half-second windows, all stepped by `mujoco.batch`.
"""

import time
from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco import minimize
from mujoco.batch import Batch

from realgap.core import inertia
from realgap.core.log import Log
from realgap.core.robot import Robot

STEP, WINDOW, EVERY, ROUNDS = 0.005, 0.5, 4, 12  # s, s, steps between samples, iterations
SOFT = 0.01  # rad: where the soft-L1 loss bends
# For each joint and its link: the start, a typical change, and the bounds. Both turn about x.
START = {
    "mass": (1, 0.3, 0.2, 3),  # These three are factors.
    "distance": (1, 0.2, 0.3, 2),
    "inertia": (1, 0.5, 0.001, 3),
    "armature": (0.002, 0.005, 0, 0.05),
    "damping": (0.002, 0.01, 0, 0.1),
    "friction": (0.14, 0.1, 0.001, 0.5),
    "gain": (1, 0.1, 0.7, 1.3),
    "zero": (0, 0.03, -0.15, 0.15),
    "delay": (0.005, 0.01, 0, 0.04),
}


def fit(
    robot: Robot, logs: Sequence[Log], soft: bool, gains: bool = True
) -> list[tuple[float, dict[str, float]]]:
    """The CPU seconds spent, and the values under realgap's names, after each iteration.

    Without `gains`, each motor's is held at 1.
    """
    started, model = time.process_time(), mujoco.MjModel.from_xml_string(robot.mjcf)
    model.opt.timestep, model.opt.integrator = STEP, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    model.dof_solref[:], model.dof_solimp[:, :2], model.body_sameframe[:] = (2 * STEP, 1), 0.999, 0
    joints, bodies = [joint.name for joint in robot.joints], model.jnt_bodyid
    cuts = [(log, t) for log in logs for t in np.arange(*log.time[[0, -1]] + [0.06, -0.5], WINDOW)]

    def at(offsets: np.ndarray, quantity: str) -> np.ndarray:
        """(windows, offsets, joints)"""
        table = [
            [np.interp(t + offsets, *log.samples(f"{joint}.{quantity}")) for joint in joints]
            for log, t in cuts
        ]
        return np.swapaxes(table, 1, 2)

    times, past = np.arange(0, WINDOW, STEP), 10
    before, now, after = at(np.array([-0.0125, 0, 0.0075]), "position").swapaxes(0, 1)
    measured = at(times + STEP, "position")[:, EVERY - 1 :: EVERY]
    commands = at(STEP * np.arange(-past, len(times)), "command")

    def residual(x: np.ndarray) -> np.ndarray:
        values = dict(zip(START, x.reshape(len(START), 2, -1).swapaxes(1, 2), strict=True))
        batch = Batch(model, x.shape[1] * len(cuts), 1)
        each = {name: value.repeat(len(cuts), axis=0) for name, value in values.items()}
        batch.expand("body_mass")[:, bodies] *= each["mass"]
        batch.expand("body_ipos")[:, bodies] *= each["distance"][..., None]
        batch.expand("body_inertia")[:, bodies] *= each["inertia"][..., None]
        for field in ("armature", "damping", "friction"):
            batch.expand(f"dof_{field}{'loss' * (field == 'friction')}")[:] = each[field]
        batch.set_const()
        batch.qpos = np.tile(now, (x.shape[1], 1)) - each["zero"]
        batch.qvel = np.tile((after - before) / 0.02, (x.shape[1], 1))
        late = past + np.arange(len(times))[:, None] - values["delay"][:, None, None] / STEP
        older, share = np.floor(late - 1e-9).astype(int), (late - 1e-9) % 1
        old, new = (np.take_along_axis(commands[None], older + k, axis=2) for k in (0, 1))
        control = np.concatenate(old + share * (new - old)) * each["gain"][:, None]
        qpos = batch.rollout(len(times), control)["qpos"][:, EVERY - 1 :: EVERY]
        errors = (qpos + each["zero"][:, None]).reshape(x.shape[1], -1) - measured.ravel()
        return (errors * np.sqrt(2 / (1 + np.hypot(1, errors / SOFT))) if soft else errors).T

    def named(x: np.ndarray) -> dict[str, float]:
        found = {}
        for joint, body, own in zip(joints, bodies, x.reshape(len(START), 2).T, strict=True):
            mass, distance, turning, *rest = own
            axes = np.zeros(9)
            mujoco.mju_quat2Mat(axes, model.body_iquat[body])
            tensor = axes.reshape(3, 3) * model.body_inertia[body] @ axes.reshape(3, 3).T
            link = mass * model.body_mass[body], distance * model.body_ipos[body], turning * tensor
            names = [f"body/{model.body(body).name}/{name}" for name in inertia.QUANTITIES]
            names += [f"joint/{joint}/{name}" for name in ("armature", "damping", "friction")]
            names += [
                f"motor/{joint}/gain",
                f"sensor/{joint}.position/zero",
                f"motor/{joint}/delay",
            ]
            found |= zip(names, [*inertia.pack(*link), *rest], strict=True)
        return found

    ranges = START if gains else START | {"gain": (1, 0.1, 0.9999, 1.0001)}
    start, scale, low, high = np.array(list(ranges.values()), float).repeat(2, axis=0).T
    steps: list[tuple[float, np.ndarray]] = []
    minimize.least_squares(
        start,
        residual,
        [low, high],
        eps=1e-6,
        max_iter=ROUNDS,
        verbose=0,
        x_scale=scale,
        iter_callback=lambda log: steps.append((time.process_time() - started, log[-1].candidate)),
    )
    return [(seconds, named(x.ravel())) for seconds, x in steps]
