"""An episode's reward and success, from the robot's readings alone.

The simulator is posed as the readings say, step by step, and the task's own terms are evaluated
on it. Nothing is simulated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core import rotation
from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT, Log
from realgap.core.policy import Policy
from realgap.core.program import run
from realgap.runtime.loop import RUN, Episode
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator
from realgap.tasks.environment import World
from realgap.tasks.task import State

OFFLINE = "`--route refit --seconds 0` with logs needs no judging."


@dataclass(frozen=True)
class Judgement:
    reward: float  # a step, on average. Steps that a fault or a failure cut off earn nothing.
    success: bool

    @property
    def score(self) -> float:
        return self.reward + self.success


class Judge:
    """Refuses a task that no readings can judge."""

    def __init__(self, world: World) -> None:
        self.world, task = world, world.task
        self.sim = Simulator(task.rig, (), 1, ())
        self.sim.batch.bind("site_xpos"), self.sim.batch.bind("actuator_force")
        self._begin(0)
        model = task.rig.model
        own = model.body_rootid[model.jnt_bodyid[task.rig.joint_ids]]
        own = own if len(own) else model.body_rootid[model.jnt_bodyid[:1]]
        loose = ~np.isin(model.body_rootid[model.jnt_bodyid], own)
        if self.sim.obstacles.size or loose.any():
            raise InputError(
                "This task's success depends on touching obstacles or objects, which no reading "
                f"shows. So its episodes on the robot cannot be judged. {OFFLINE}"
            )

    def require(self, channels: Sequence[str]) -> None:
        """Refuse a robot whose readings are too few."""
        if lacking := lacking_channels(self.world.task.rig, channels):
            raise InputError(
                f"To judge an episode, the driver must also read {', '.join(lacking)}. "
                f"Motion capture can give a base's position. {OFFLINE}"
            )

    def goal(self, seed: Sequence[int]) -> np.ndarray:
        """One of the task's own."""
        return self._begin(seed).goal[0]

    def __call__(self, policy: Policy, episode: Episode) -> Judgement:
        task, interface, log = self.world.task, policy.interface, episode.log
        rows = np.flatnonzero(log.channels["run.phase"] == RUN)[: len(episode.readings)]
        if len(rows) < 2:
            return Judgement(0.0, False)
        # A step is judged by the row after it. The last step's is the first of the safe stop.
        rows = np.append(rows, min(rows[-1] + 1, len(log.time) - 1))
        qpos, qvel = (values[rows] for values in states(self.world, task.rig, log))
        state, sim, reward = self._begin(0), self.sim, 0.0
        sim.start(sim.everyone, qpos[:1], qvel[:1])
        task.update(state)  # What the task remembers must be of this start, and not of its own.
        memory = np.zeros((1, interface.memory_size), np.float32)
        for step, (readings, goal) in enumerate(zip(episode.readings, episode.goals, strict=False)):
            values = interface.look(readings[None], goal[None], memory)
            memory = run((*policy.network, *interface.act), values)["next_memory"]
            state.last_action, state.action = state.action, values["applied"]
            sim.start(sim.everyone, qpos[None, step + 1], qvel[None, step + 1])
            state.step += 1
            state.goal[:] = goal
            task.update(state)
            state.goal[:] = goal  # A task may draw a new one, which the robot never got.
            state.good_for = (state.good_for + interface.period) * task.good(state)
            reward += sum(float(weight * term(state)[0]) for weight, term in task.terms.values())
            if failed := bool(task.failed(state)[0]):
                break
        held = bool(state.good_for[0] > max(task.hold - 1e-6, 0))
        steps = round(task.seconds / interface.period)
        return Judgement(reward / steps, held and not failed and not episode.fault)

    def _begin(self, seed: int | Sequence[int]) -> State:
        interface = self.world.task.interface
        goal, actions = (
            np.zeros((1, len(interface.goals))),
            np.zeros((2, 1, len(interface.commands))),
        )
        clocks = np.zeros(1, int), np.zeros(1)
        state = State(self.sim, np.random.default_rng(seed), False, *clocks, goal, *actions)
        self.world.task.start(state, self.sim.everyone)
        return state


def lacking_channels(rig: Rig, channels: Sequence[str]) -> list[str]:
    """What `states` needs beyond these."""
    needed = [f"{joint.name}.position" for joint in rig.robot.joints]
    if rig.robot.floating:
        needed += [*BASE_POSITION, *(BASE_QUAT if BASE_QUAT[0] in channels else IMU_QUAT)]
    return [channel for channel in needed if channel not in channels]


def states(world: World, rig: Rig, log: Log) -> tuple[np.ndarray, np.ndarray]:
    """MuJoCo's qpos and qvel at each row of a log, less the fitted zeros of the encoders."""

    def column(channel: str) -> np.ndarray:
        return np.interp(log.time, *log.samples(channel))

    def slope(values: np.ndarray) -> np.ndarray:
        return np.gradient(values, log.time, axis=0)

    fitted, rows = world.population.fitted, len(log.time)
    qpos, qvel = np.tile(rig.home, (rows, 1)), np.zeros((rows, rig.model.nv))
    for joint, at, dof in zip(rig.robot.joints, rig.qpos, rig.dofs, strict=True):
        zero, speed = f"sensor/{joint.name}.position/zero", f"{joint.name}.velocity"
        qpos[:, at] = column(f"{joint.name}.position")
        qpos[:, at] -= fitted[zero] if zero in fitted.names else 0
        qvel[:, dof] = column(speed) if log.has(speed) else slope(qpos[:, at])
    if rig.robot.floating:
        qpos[:, :3] = np.column_stack([column(channel) for channel in BASE_POSITION])
        qvel[:, :3] = slope(qpos[:, :3])
        quat = log.table(BASE_QUAT if log.has(BASE_QUAT[0]) else IMU_QUAT)
        # A gap takes the next sample: between q and -q, interpolation would pass through zero.
        whole = np.flatnonzero(np.isfinite(quat).all(axis=1))
        quat = quat[whole[np.minimum(np.searchsorted(whole, np.arange(rows)), len(whole) - 1)]]
        qpos[:, 3:7] = quat = quat / np.linalg.norm(quat, axis=1, keepdims=True)
        if all(map(log.has, GYRO)):
            qvel[:, 3:6] = np.column_stack([column(channel) for channel in GYRO])
        else:
            qvel[1:, 3:6] = rotation.between(quat[:-1], quat[1:]) / np.diff(log.time)[:, None]
    return qpos, qvel
