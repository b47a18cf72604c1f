"""The two engines under the same commands, with no policy to hide or to amplify a difference."""

import mujoco
import numpy as np

from realgap.core.robot import Robot
from realgap.env.environment import World
from realgap.validate.controller import Candidate
from realgap.validate.engines.episodes import Episodes, begin, play
from realgap.validate.engines.simulator import DrakeSimulator

REPLAYED = 0.5  # s


def accelerations(world: World, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """MuJoCo's and Drake's, (robots, degrees of freedom), in random states under random commands.

    This is free flight: gravity, inertia, rotors, motors and damping act. Contacts, stops, ties
    and dry friction do not, since each engine solves those in its own way.
    """
    rng, population = np.random.default_rng(seed), world.population
    sim = DrakeSimulator(world.task.rig, population.names, count, (), rng, world.residual)
    sim.set_parameters(population.sample(rng, count))
    qpos = np.tile(sim.rig.home, (count, 1))
    for row in qpos:
        mujoco.mj_integratePos(sim.rig.model, row, rng.normal(0, 0.7, sim.rig.model.nv), 1)
    low, high = np.reshape([joint.range for joint in sim.rig.robot.joints], (-1, 2)).T
    qpos[:, sim.rig.qpos] = np.clip(qpos[:, sim.rig.qpos], low, high)
    qpos[:, sim.rig.gap_qpos] *= 1e-3
    commands = rng.uniform(*command_range(sim.rig.robot), (count, len(sim.commands)))
    sim.batch.bind("qacc_smooth")
    instants = sim.hold(qpos, rng.normal(0, 2, sim.qvel.shape), commands)
    drake = np.array([sim.twin(k, 0).acceleration(now) for k, now in enumerate(instants)])
    return sim.batch.qacc_smooth.copy(), sim.layout.mujoco_vectors(qpos, drake)


def command_range(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    limits = np.reshape([actuator.limits for actuator in robot.driven], (-1, 2))
    low, high = np.nan_to_num(limits, posinf=1, neginf=-1).T
    return low, high


def replay(
    world: World, policy: Candidate, recorded: Episodes, seed: int
) -> dict[str, list[float]]:
    """Give Drake the first commands that MuJoCo got, and follow how far the robots part.

    Distances are root mean squares over all coordinates, and medians over the robots.
    """
    period, commands = policy.interface.period, iter(recorded.commands)
    steps = min(round(REPLAYED / period) + 1, len(recorded.commands))
    env = begin(world, DrakeSimulator, len(recorded.success), seed)
    qpos = play(
        env, policy, lambda readings, goal, memory, *_: (next(commands), memory), steps
    ).qpos

    def distance(a: np.ndarray, b: np.ndarray) -> list[float]:
        return np.median(np.sqrt(np.mean((a - b) ** 2, axis=-1)), axis=1).tolist()

    theirs = recorded.qpos[: len(qpos)]
    return {
        "time": np.round(period * np.arange(len(qpos)), 9).tolist(),
        "gap": distance(qpos, theirs),
        "motion": distance(theirs, theirs[0]),
    }
