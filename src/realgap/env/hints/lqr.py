"""A linear-quadratic regulator (LQR) for balance, and states from which it can be reached.

Balance on a passive joint hangs on one narrow combination of angles and speeds. PPO finds it late
or never, and settles for falling and swinging up again. A linear model of the fit gives it.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from realgap.env.change import Change, Event, reset
from realgap.env.environment import Environment, World
from realgap.env.mdp.observations import joint_positions, joint_velocities
from realgap.env.signals import ControlStep, Signal, concat, wired_once
from realgap.env.state import State
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.scene import Scene
from realgap.sim.simulator import Simulator

SMOOTH = ("/armature", "/damping", "/gain", "/kd_scale", "/delay", "/lag", "/zero")
EFFORT_COST = 10.0  # of a full action, against 1 rad of lean
FALL = 0.8  # s


def lqr_offset(step: ControlStep, pose: np.ndarray) -> np.ndarray:
    """What the encoders read past `pose` when the fitted robot is balanced there."""
    return _regulator(step, tuple(pose))[0]


def lqr_advice(step: ControlStep, pose: np.ndarray, recent: Signal) -> Signal:
    """An observation: what the LQR about `pose` would do, given the `recent` actions."""
    (offset, gain), count = _regulator(step, tuple(pose)), len(step.action)
    away = joint_positions(step) - offset - pose
    state = concat(away.sin(), joint_velocities(step), recent).named("balance")
    advice = state @ (np.zeros((len(state), count)) if gain is None else gain)
    near = ((away.cos() - 1) @ np.full((len(pose), count), 3) + 2.2).clip(0, 1)  # Else it misleads.
    return concat(near * (advice * 0.2).tanh(), near * advice.tanh())


def starts_in_funnel(scene: Scene, pose: np.ndarray, fastest: float) -> Event:
    """A reset for training: half of the episodes start on their way to `pose`, and 15% anywhere.

    Those are falls from the pose under random commands, played backward. Starting on them teaches
    the catch, which exploration from below seldom finds.
    """
    approaches, (low, high) = cache(partial(_falls, scene.rig, pose, fastest)), scene.robot.ranges

    def event(state: State) -> Change:
        if not state.training:
            return Change()
        xp, rng, usual = state.xp, state.rng, (state.joint_positions, state.joint_velocities)
        kind, turn = rng.random((state.count, 1)), np.clip([low, high], -np.pi, np.pi)
        anywhere = rng.uniform(turn[0], turn[1], usual[0].shape), 100 * usual[1]
        near = xp.asarray(approaches())[rng.integers(len(approaches()), size=state.count)]
        position, velocity = (
            xp.where(kind < 0.5, near[:, k], xp.where(kind < 0.65, anywhere[k], usual[k]))
            for k in range(2)
        )
        return Change(position.clip(low, high), velocity)

    return event


@wired_once
def _regulator(step: ControlStep, pose: tuple) -> tuple[np.ndarray, np.ndarray | None]:
    """The encoders' offset, and the gain from the value "balance" to the action, if one exists."""
    from scipy.linalg import solve_discrete_are

    if not step.world:
        return np.zeros(len(pose)), None
    motion, drive, drift = _linear_model(step.world, np.array(pose))
    rest = np.linalg.lstsq(np.eye(len(motion)) - motion, drift, rcond=1e-4)[0]
    offset, lean = rest[: len(pose)].clip(-0.3, 0.3), np.arange(len(motion)) < len(pose)
    effort = EFFORT_COST * np.eye(drive.shape[1])
    try:
        future = solve_discrete_are(motion, drive, np.diag(1.0 * lean), effort)
    except (np.linalg.LinAlgError, ValueError):  # No linear controller balances this robot.
        return offset, None
    return offset, -np.linalg.solve(effort + drive.T @ future @ drive, drive.T @ future @ motion).T


def _linear_model(world: World, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, B and c in x' = A x + B u + c, for the value "balance" of the typical robot.

    Dry friction, play and noise are left out: near rest they would be all that there is.
    """

    def near(state: State) -> Change:
        shape, zero = (state.count, len(pose)), state.parameter("sensor/zero")[:, : len(pose)]
        return Change(
            pose - zero + state.rng.normal(0, 0.01, shape), state.rng.normal(0, 0.03, shape)
        )

    rig, population, stated = world.task.rig, world.population, world.population.stated
    typical = np.median(population.sample(np.random.default_rng(0), 256), 0)
    names = [name for name in population.names if name.endswith(SMOOTH) or name.startswith("body/")]
    best = stated.around(np.where(stated.std > 0, stated.mean, typical)).only(names)
    smooth = rig.catalog.parameters([f"joint/{joint.name}/friction" for joint in rig.robot.joints])
    exact = replace(best, covariance=0 * best.covariance) + smooth.around(0 * smooth.mean)
    task = replace(world.task, start=partial(reset, [near]))
    env = Environment(World(task, Population(rig.catalog, exact)), 256, 0)
    for _ in range(5):  # The last step's inputs and outputs are the ones kept.
        before = env.values["balance"]
        env.step((action := env.state.rng.normal(0, 0.01, env.state.action.shape)).astype("f4"))
    inputs = np.column_stack([before, action, np.ones(len(before))])
    model = np.linalg.lstsq(inputs, env.values["balance"], rcond=None)[0].T
    return model[:, : before.shape[1]], model[:, before.shape[1] : -1], model[:, -1]


def _falls(rig: Rig, pose: np.ndarray, fastest: float, count: int = 256) -> np.ndarray:
    """(states, 2, joints): positions and velocities from which the pose can be reached."""
    rng, names = np.random.default_rng(0), [f"joint/{j.name}/friction" for j in rig.robot.joints]
    sim, (least, most) = Simulator(rig, names, count, ()), rig.robot.limits
    sim.set_parameters(np.zeros((count, len(names))))  # Friction does not run backward.
    qpos = np.tile(rig.home, (count, 1))
    qpos[:, rig.qpos] = pose + rng.normal(0, 0.03, (count, len(pose)))
    sim.start(sim.everyone, qpos, np.zeros_like(sim.qvel))
    action, period, states = np.zeros((count, len(least))), rig.robot.period, []
    for _ in range(round(FALL / period)):
        states.append(np.stack([sim.position, -sim.velocity], axis=1))
        action += -action * period / 0.2 + 0.6 * np.sqrt(period) * rng.standard_normal(action.shape)
        sim.apply(least + (most - least) * (1 + np.clip(action, -1, 1)) / 2)
    found = np.concatenate(states)
    return found[np.all(np.abs(found[:, 1]) < fastest, axis=1)]
