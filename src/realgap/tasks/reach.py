"""Bring an arm's tip to a target, and hold it there."""

from functools import cache, partial
from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import Robot
from realgap.sim.contacts import overlaps
from realgap.sim.rig import Rig
from realgap.sim.variation import between
from realgap.tasks import anatomy, terms
from realgap.tasks.kinematics import chain, tip_and_pulls
from realgap.tasks.settings import TaskSettings
from realgap.tasks.task import (
    ASSUMED,
    VARIED,
    State,
    Task,
    joint_state,
    limits,
    wiring,
    with_history,
)

ROBOT = {"control": "position"}  # what `init` uses, unless told otherwise
GOALS = ("position_x", "position_y", "position_z")  # m, in the model's world frame
CLOSE = 0.02  # m
# rad. Logs barely show a servo's zero, and no policy can sense it, so the arm must be calibrated.
CALIBRATED = 0.01
SPAN = 1.0  # rad: starts and targets come from poses this far from home, and inside the ranges
STRIDE = 0.35  # rad from the measured position at a full action
LEARNING: dict[str, Any] = {
    "steps": 1_500_000,
    "robots": 256,
    "horizon": 16,
    "minibatches": 4,
    "episode": 2.5,
    "critic": [64, 64],
    "discount": 0.95,
    "exploration": 0.4,
}


def guess(robot: Robot) -> dict[str, Any]:
    body, point = anatomy.tool_tip(robot)
    return {"tip_body": body, "tip": point}


def reach(
    robot: Robot, settings: TaskSettings, timestep: float | None = None, span: float = SPAN
) -> Task:
    if robot.floating:
        raise InputError('reach needs a fixed base. Set base = "fixed" in realgap.toml.')
    rig = Rig(robot, timestep, anatomy.tip_site(robot, settings))
    tip = rig.model.site("realgap/tip").id
    joints, home = chain(rig, tip), rig.home[rig.qpos]
    if not joints:
        raise InputError(f"No joint moves {settings.tip_body}. Change `tip_body` in realgap.toml.")
    poses = cache(lambda: _poses(rig, tip, joints, span))

    def start(state: State, ids: np.ndarray) -> None:
        (positions, points), (qpos, qvel) = poses(), state.poses(ids)
        first, second = state.rng.integers(len(points), size=(2, len(ids)))
        qpos[:, state.sim.rig.qpos], state.goal[ids] = positions[first], points[second]
        state.sim.start(ids, qpos, qvel)

    def error(state: State) -> np.ndarray:
        return state.goal - state.sim.batch.site_xpos[:, tip]

    def distance(state: State) -> np.ndarray:
        return np.linalg.norm(error(state), axis=1)

    wires = wiring(rig, settings, GOALS)
    position, velocity = joint_state(wires, robot)
    found, pulls = tip_and_pulls(wires, rig, tip, position, "goal")
    away = wires.apply("add", "goal", wires.scale(found, -1))
    sensed = wires.concat(wires.select(position, joints), wires.select(velocity, joints))
    observed = [*with_history(wires, sensed, settings.history or 0), wires.past("applied")]
    observed += [away, pulls, wires.apply("tanh", wires.scale(pulls, 15))]
    observed += [wires.apply("tanh", wires.scale(away, 30)), wires.low_pass("applied", 0.2)]
    least, most = limits(robot)
    driven = [robot.actuators.index(actuator) for actuator in robot.driven]
    # A servo in the chain moves from where it is. One outside it, such as a gripper, stays home.
    servo, own = rig.mode("position")[driven], np.isin(driven, joints)
    following = np.eye(len(home), len(robot.actuators))[:, driven] * (servo & own)
    resting = np.resize(home, len(robot.actuators))[driven] * (servo & ~own)
    stride = np.where(servo, np.minimum(STRIDE, (most - least) / 8), most) * own
    base = wires.apply(
        "dense", wires.held(position), size=len(driven), weight=following, bias=resting
    )
    command = wires.apply("add", base, wires.scale("applied", stride))
    centre = poses()[0].mean(axis=0)  # Spare joints would drift from it into their stops.
    size = float(np.linalg.norm(np.ptp(poses()[1], axis=0)) / 3)
    return Task(
        rig,
        wires.finish(observed, command, least, most),
        start,
        terms={
            "approach": (1.0, lambda state: np.exp(-distance(state) / size)),
            "hold": (1.0, lambda state: np.exp(-distance(state) / (1.5 * CLOSE))),
            "effort": (-0.05, terms.effort),
            "action_rate": (-0.2, terms.action_rate),
            "overspeed": (-0.5, terms.overspeed),
            "wandering": (-0.1, lambda state: np.mean((state.sim.position - centre) ** 2, axis=1)),
            "joint_limits": (-3.0, terms.joint_limits),
        },
        good=lambda state: distance(state) < CLOSE,
        hold=1.0,
        seconds=4.0,
        privileged=lambda state: np.column_stack([error(state), np.log(distance(state) + 0.005)]),
        metrics={"distance, m": distance},
        assumed=ASSUMED,
        varied=VARIED | {"sensor/*.position/zero": between(-CALIBRATED, CALIBRATED)},
        learning=LEARNING,
        harder={"targets further from home": partial(reach, robot, settings, timestep, 1.4 * span)},
        criterion="the tip stays within 2 cm of its target for the last 1 s of 4, given encoders "
        f"calibrated to {CALIBRATED} rad",
    )


def _poses(
    rig: Rig, tip: int, joints: list[int], span: float, count: int = 8192
) -> tuple[np.ndarray, np.ndarray]:
    """Poses near home, and where each puts the tip. None collides or is below the base."""
    rng, model, data = np.random.default_rng(0), rig.model, mujoco.MjData(rig.model)
    low, high = np.array([joint.range for joint in rig.robot.joints]).T
    inset, home = np.nan_to_num(0.1 * (high - low), posinf=0), rig.home[rig.qpos]
    centre = np.clip(home, low + inset, high - inset)
    low, high = np.maximum(low + inset, centre - span), np.minimum(high - inset, centre + span)
    positions, points = np.tile(home, (count, 1)), np.zeros((count, 3))
    positions[1:, joints] = rng.uniform(low, high, (count - 1, len(home)))[:, joints]
    clear, data.qpos = np.ones(count, bool), rig.home
    for k, position in enumerate(positions):
        data.qpos[rig.qpos] = position
        mujoco.mj_kinematics(model, data)
        points[k] = data.site_xpos[tip]
        if k and rig.robot.surroundings:
            touching = model.body_treeid[model.geom_bodyid[overlaps(model, data)]]
            clear[k] = model.body_treeid[model.site_bodyid[tip]] not in touching
    above = points[:, 2] > min(data.xanchor[rig.joint_ids[joints[0]], 2] - 0.03, points[0, 2] - 0.1)
    return positions[above & clear], points[above & clear]
