"""What a linear controller would do near the top, as a hint to the policy.

Balance on a passive joint hangs on one narrow combination of angles and speeds. PPO finds it late
or never, and settles for falling and swinging up again. A linear model of the fit gives it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_discrete_are

from realgap.sim.population import Population
from realgap.tasks.environment import Environment, World
from realgap.tasks.task import State, Task

SMOOTH = ("/armature", "/damping", "/gain", "/kd_scale", "/delay", "/lag", "/zero")
EFFORT_COST = 10.0  # of a full action, against 1 rad of lean


@dataclass(frozen=True, eq=False)
class Regulator:
    offset: np.ndarray  # what the encoders read past upright when the robot is balanced
    gain: np.ndarray | None = None  # from the interface's value "balance" to the action


def regulator_for(world: World, upright: np.ndarray) -> Regulator:
    motion, drive, drift = _linear_model(world, upright)
    rest = np.linalg.lstsq(np.eye(len(motion)) - motion, drift, rcond=1e-4)[0]
    offset = np.clip(rest[: len(upright)], -0.3, 0.3)
    lean, effort = (
        np.diag(1.0 * (np.arange(len(motion)) < len(upright))),
        EFFORT_COST * np.eye(drive.shape[1]),
    )
    try:
        future = solve_discrete_are(motion, drive, lean, effort)
    except (np.linalg.LinAlgError, ValueError):  # No linear controller balances this robot.
        return Regulator(offset)
    return Regulator(
        offset, -np.linalg.solve(effort + drive.T @ future @ drive, drive.T @ future @ motion).T
    )


def _linear_model(world: World, upright: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, B and c in x' = A x + B u + c, for the value "balance" of the typical robot.

    Dry friction, play and noise are left out: near rest they would be all that there is.
    """
    rig, population = world.task.rig, world.population
    typical = population.stated.around(
        np.median(population.sample(np.random.default_rng(0), 256), 0)
    )
    names = [name for name in population.names if name.endswith(SMOOTH) or name.startswith("body/")]
    best = population.stated.around(
        np.where(population.stated.std > 0, population.stated.mean, typical.mean)
    ).only(names)
    smooth = rig.catalog.parameters([f"joint/{joint.name}/friction" for joint in rig.robot.joints])
    exact = replace(best, covariance=0 * best.covariance) + smooth.around(0 * smooth.mean)
    env = Environment(World(_near(world.task, upright), Population(rig.catalog, exact)), 256, 0)
    for _ in range(5):  # The last step's inputs and outputs are the ones kept.
        before, action = (
            env.values["balance"],
            env.state.rng.normal(0, 0.01, env.state.action.shape),
        )
        env.step(action.astype(np.float32))
    inputs = np.column_stack([before, action, np.ones(len(before))])
    model = np.linalg.lstsq(inputs, env.values["balance"], rcond=None)[0].T
    return model[:, : before.shape[1]], model[:, before.shape[1] : -1], model[:, -1]


def _near(task: Task, upright: np.ndarray) -> Task:
    """The task, starting where the encoders read about `upright`."""

    def start(state: State, ids: np.ndarray) -> None:
        (qpos, qvel), rig, shape = state.poses(ids), state.sim.rig, (len(ids), len(upright))
        zero = state.sim.values["sensor/zero"][ids, : len(upright)]
        qpos[:, rig.qpos] = upright - zero + state.rng.normal(0, 0.01, shape)
        qvel[:, rig.dofs] = state.rng.normal(0, 0.03, shape)
        state.sim.start(ids, qpos, qvel)

    return replace(task, start=start)
