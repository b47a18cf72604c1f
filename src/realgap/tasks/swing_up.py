"""From hanging, swing up and balance."""

from functools import cache, partial
from typing import Any

import mujoco
import numpy as np
from scipy.optimize import minimize

from realgap.core.errors import InputError
from realgap.core.interface import Interface
from realgap.core.robot import Robot
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator
from realgap.tasks import anatomy, terms
from realgap.tasks.balance import Regulator, regulator_for
from realgap.tasks.settings import TaskSettings
from realgap.tasks.symmetry import observation_mirror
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

HIGH_ENOUGH = 0.9  # of the tip's full height over the pivot
FALL = 0.8  # s
WILD = 45.0  # rad/s: a training episode that spins this fast teaches nothing more
LEARNING: dict[str, Any] = {
    "steps": 4_500_000,
    "episode": 6.0,
    "robots": 256,
    "critic": [64, 64],
    "entropy": 0.03,
}


def guess(robot: Robot) -> dict[str, Any]:
    body, centre = anatomy.last_link(robot)
    return {"tip_body": body, "tip": centre}


def swing_up(
    robot: Robot, settings: TaskSettings, timestep: float | None = None, scatter: float = 0.02
) -> Task:
    if robot.floating:
        raise InputError('swing-up needs a fixed base. Set base = "fixed" in realgap.toml.')
    rig = Rig(robot, timestep, anatomy.tip_site(robot, settings))
    tip, count = rig.model.site("realgap/tip").id, len(robot.joints)
    pivot, reach, upright, hanging = _extremes(rig, tip)
    low, high = np.array([joint.range for joint in robot.joints]).T

    approaches = cache(lambda: _approaches(rig, upright))

    def height(state: State) -> np.ndarray:
        """1 upright, and -1 hanging."""
        return (state.sim.batch.site_xpos[:, tip, 2] - pivot) / reach

    def balance(state: State) -> np.ndarray:
        speed = np.mean(state.sim.velocity**2, axis=1)
        return np.exp(-(1 - height(state)) / 0.1) / (1 + speed / 16)

    def streak(state: State) -> np.ndarray:
        """Without it a fall costs only the moment that it takes to swing up again."""
        return np.minimum(state.good_for / 1.5, 1)

    def start(state: State, ids: np.ndarray) -> None:
        rng, shape = state.rng, (len(ids), count)
        position, velocity = rng.normal(hanging, scatter, shape), rng.normal(0, scatter, shape)
        if state.training:
            kind = rng.random((len(ids), 1))
            anywhere = rng.uniform(np.maximum(low, -np.pi), np.minimum(high, np.pi), shape)
            arriving = approaches()[rng.integers(len(approaches()), size=len(ids))]
            position = np.where(
                kind < 0.5, arriving[:, 0], np.where(kind < 0.65, anywhere, position)
            )
            velocity = np.where(
                kind < 0.5, arriving[:, 1], velocity * np.where(kind < 0.65, 100, 1)
            )
        qpos, qvel = state.poses(ids)
        qpos[:, state.sim.rig.qpos] = np.clip(position, low, high)
        qvel[:, state.sim.rig.dofs] = velocity
        state.sim.start(ids, qpos, qvel)

    def privileged(state: State) -> np.ndarray:
        position, velocity = state.sim.position, state.sim.velocity
        return np.column_stack(
            [np.sin(position), np.cos(position), velocity, height(state), streak(state)]
        )

    build = partial(_interface, rig, settings, upright)
    interface, (least, most) = build(Regulator(np.zeros(count))), limits(robot)
    reverse = [-np.eye(len(names)) for names in (interface.readings, (), interface.commands)]
    return Task(
        rig,
        interface,
        start,
        terms={
            "height": (0.5, lambda state: (1 + height(state)) / 2),
            "balance": (1.0, balance),
            "streak": (1.5, streak),
            "effort": (-0.05, terms.effort),
            "action_rate": (-0.05, terms.action_rate),
            "overspeed": (-0.5, terms.overspeed),
            "joint_limits": (-1.0, terms.joint_limits),
        },
        good=lambda state: height(state) > HIGH_ENOUGH,
        failed=lambda state: state.training & np.any(np.abs(state.sim.velocity) > WILD, axis=1),
        privileged=privileged,
        assumed=ASSUMED,
        varied=VARIED,
        learning=LEARNING | {"discount": round(0.985 ** (robot.period / 0.02), 4)},
        mirror=observation_mirror(interface, *reverse)
        if np.allclose([*low, *least], [*-high, *-most]) and np.all(np.abs(np.sin(hanging)) < 0.05)
        else None,
        harder={"starts far from hanging": partial(swing_up, robot, settings, timestep, 2.0)},
        tailor=lambda world: build(regulator_for(world, upright)),
        ready={j.name: float(x) for j, x in zip(robot.joints, hanging, strict=True) if x},
        criterion=f"the tip stays above {HIGH_ENOUGH} of its full height for the last 2 s of 10",
    )


def _interface(
    rig: Rig, settings: TaskSettings, upright: np.ndarray, regulator: Regulator
) -> Interface:
    robot, wires = rig.robot, wiring(rig, settings)
    position, velocity = joint_state(wires, robot)
    position = wires.scale(position, 1, -regulator.offset)
    hinges = [k for k, joint in enumerate(robot.joints) if joint.unit == "rad"]
    bounded = [k for k, j in enumerate(robot.joints) if j.unit == "m" or np.isfinite(j.range).any()]
    sensed = [wires.circle(wires.select(position, hinges)), velocity]
    sensed += [wires.select(position, bounded)] if bounded else []
    observed = with_history(wires, wires.concat(*sensed), settings.history or 0)
    # Commands still on their way through the delay are part of the state.
    recent = wires.past("applied", max(3, round(0.06 / robot.period)))
    # Balance needs fine detail near the top, and a slow memory to sense an encoder's zero. A
    # position's change comes later than a measured velocity, but is often far less noisy.
    away = wires.scale(position, 1, -upright)
    lean = wires.apply("sin", away)
    fine = ((lean, 4), (velocity, 0.5), (wires.rate(position), 0.5))
    observed += [wires.apply("tanh", wires.scale(value, scale)) for value, scale in fine]
    observed += [recent, wires.low_pass("applied", 0.3)]
    state, actions = wires.name(wires.concat(lean, velocity, recent), "balance"), len(robot.driven)
    gain = np.zeros((wires.sizes[state], actions)) if regulator.gain is None else regulator.gain
    advice = wires.apply("dense", state, size=actions, weight=gain, bias=np.zeros(actions))
    near = np.full((len(upright), actions), 3), np.full(actions, 2.2 - 3 * len(upright))
    gate = wires.apply(
        "dense", wires.apply("cos", away), size=actions, weight=near[0], bias=near[1]
    )
    gate = wires.apply("clip", gate, low=0, high=1)  # The hint means something only near the top.
    hints = [wires.apply("tanh", wires.scale(advice, scale)) for scale in (0.2, 1)]
    observed += [wires.apply("multiply", gate, hint) for hint in hints]
    least, most = limits(robot)
    command = wires.scale("applied", (most - least) / 2, (most + least) / 2)
    return wires.finish(observed, command, least, most)


def _extremes(rig: Rig, tip: int) -> tuple[float, float, np.ndarray, np.ndarray]:
    """The pivot's height, the tip's full height over it, and the positions upright and hanging."""
    model, data = rig.model, mujoco.MjData(rig.model)

    def depth(position: np.ndarray) -> float:
        data.qpos[rig.qpos] = position
        mujoco.mj_kinematics(model, data)
        return -float(data.site_xpos[tip, 2])

    depth(np.zeros(len(rig.qpos)))
    hinge = model.jnt_type[rig.joint_ids] == mujoco.mjtJoint.mjJNT_HINGE
    swings = np.flatnonzero(hinge & (np.abs(data.xaxis[rig.joint_ids, 2]) < 0.9))
    if not len(swings):
        raise InputError("swing-up needs a hinge that gravity turns, and the model has none.")
    pivot = float(data.xanchor[rig.joint_ids[swings[0]], 2])
    first = 3.0 * (np.arange(len(hinge)) == swings[0])
    bounds, hanging = [joint.range for joint in rig.robot.joints], np.zeros(len(hinge))
    top = minimize(depth, first, bounds=bounds, tol=1e-12)
    if -top.fun - pivot < 1e-3:
        raise InputError(
            "The tip cannot rise above the pivot. Check `tip` in realgap.toml, and list joints "
            "that turn all the way round under `continuous`."
        )
    reach = -top.fun - pivot
    if depth(hanging) + pivot < reach / 2:  # It was drawn standing, or lying.
        starts = np.outer([0.5, -0.5], first)
        ways = [minimize(lambda x: -depth(x), x, bounds=bounds, tol=1e-12) for x in starts]
        nearest = min(ways, key=lambda way: (round(way.fun, 4), round(np.abs(way.x).sum(), 2)))
        hanging = np.trunc(1e3 * nearest.x) / 1e3
    return pivot, reach, top.x, hanging


def _approaches(rig: Rig, upright: np.ndarray, count: int = 256) -> np.ndarray:
    """(states, 2, joints): positions and velocities from which the top can be reached.

    They are falls from the top under random commands, played backward. Starting on them teaches
    the catch, which exploration from below seldom finds.
    """
    rng, names = np.random.default_rng(0), [f"joint/{j.name}/friction" for j in rig.robot.joints]
    sim, (least, most) = Simulator(rig, names, count, ()), limits(rig.robot)
    sim.set_parameters(np.zeros((count, len(names))))  # Friction does not run backward.
    qpos = np.tile(rig.home, (count, 1))
    qpos[:, rig.qpos] = upright + rng.normal(0, 0.03, (count, len(upright)))
    sim.start(sim.everyone, qpos, np.zeros_like(sim.qvel))
    action, period, states = np.zeros((count, len(least))), rig.robot.period, []
    for _ in range(round(FALL / period)):
        states.append(np.stack([sim.position, -sim.velocity], axis=1))
        action += -action * period / 0.2 + 0.6 * np.sqrt(period) * rng.standard_normal(action.shape)
        sim.apply(least + (most - least) * (1 + np.clip(action, -1, 1)) / 2)
    found = np.concatenate(states)
    return found[np.all(np.abs(found[:, 1]) < WILD / 3, axis=1)]
