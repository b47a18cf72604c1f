"""Clone a grasping arm from pictures, by working out afterwards where the object was.

A few demonstrations cannot teach actions from pixels. But they show where the object lay: where
the gripper then closed. So one network learns to find that place in each picture, and the clone
learns to act on it, as if a pose estimator had given it.
"""

from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.errors import InputError
from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.program import Op, run
from realgap.core.progress import Progress, silent
from realgap.env.arm import Gripper
from realgap.env.environment import World
from realgap.env.kinematics import site_id
from realgap.env.settings import TaskSettings
from realgap.env.task import Task
from realgap.learn.distill.camera import locator, with_locator
from realgap.learn.distill.history import recorded
from realgap.learn.distill.pretrained import Backbone
from realgap.learn.imitate.cloning import PICTURES, RATE, STREAM, clone
from realgap.learn.imitate.demonstrations import Demonstration
from realgap.learn.supervised import Data, decaying
from realgap.sim.camera import Camera
from realgap.sim.camera.mount import NAME
from realgap.sim.rig import TRACKED

CLOSING = 0.3  # s from the command until the fingers hold
SQUEEZE = 0.2  # of the gripper's stroke: a smaller move of its command is no grasp
SHIFT = 1 / 8  # of a picture's side: the most that it is moved, with the object's place
APPROACH = 0.75  # of the pictures learned from are of the way to the object


def clone_grasps(
    world: World,
    settings: TaskSettings,
    given: Sequence[Demonstration],
    hidden: Sequence[int],
    simulated: Sequence[Demonstration],
    share: float,
    updates: int,
    seed: int,
    progress: Progress = silent,
    backbone: Backbone | None = None,
) -> Policy:
    """As `clone`, for demonstrations with pictures that were read through the task's `sight`."""
    task, robot = world.task, world.task.rig.robot
    known = Hindsight(task, Gripper(robot, settings), [*given, *simulated])
    tracked, course = known.tracked(), (share, updates, seed, progress, task.rig)
    own, others = tracked[: len(given)], tracked[len(given) :]
    blind = clone(task.interface, robot, own, hidden, others, *course)
    interface = with_locator(known.seeing, known.learn(updates, seed, progress, backbone))
    return replace(recorded(world.through(interface), blind.network), provenance=blind.provenance)


class Hindsight:
    """Demonstrations through the task's `sight`, with the object's place at each step."""

    def __init__(self, task: Task, gripper: Gripper, demos: Sequence[Demonstration]) -> None:
        assert task.sight and task.rig.camera
        self.task, self.seeing, self.camera = task, task.sight.interface, task.rig.camera
        self.demos, self.places, self.seen, self.ahead = demos, [], [], []
        for demo in demos:
            (tip, lens, axes), held = self._poses(demo), _held(demo, gripper, self.seeing)
            steps, first = np.arange(len(held)), held.argmax()
            self.places.append(place := tip[np.maximum.accumulate(np.where(held, steps, first))])
            self.seen.append(np.einsum("ni,nij->nj", place - lens, axes))
            self.ahead.append(steps < first)

    def tracked(self) -> list[Demonstration]:
        """With the readings of the task's own interface, and no pictures."""
        names = [*self.seeing.readings, *TRACKED]
        columns = [names.index(name) for name in self.task.interface.readings]
        return [
            replace(d, readings=np.hstack([d.readings, at])[:, columns], pictures=None, frames=None)
            for d, at in zip(self.demos, self.places, strict=True)
        ]

    @threadpool_limits.wrap(limits=1)
    def learn(
        self, updates: int, seed: int, progress: Progress, backbone: Backbone | None
    ) -> tuple[Op, ...]:
        """The operations from "image" and "view" to "seen"."""
        rng, demos = np.random.default_rng([seed, STREAM, 1]), self.demos
        steps = [(demo, step) for demo in demos for step in range(len(demo.time))]
        truth, ahead = np.vstack(self.seen), np.concatenate(self.ahead)
        view = self._view(np.vstack([demo.readings for demo in demos]))
        chances = np.where(ahead, APPROACH / ahead.sum(), (1 - APPROACH) / (~ahead).sum())
        chances *= np.concatenate([demo.usable for demo in demos])
        learner = locator(self.camera, {"view": view, "truth": truth}, rng, backbone)
        batches = rng.choice(len(steps), (updates, PICTURES), p=chances / chances.sum())
        for done, (rows, rate) in enumerate(zip(batches, decaying(RATE, updates), strict=True), 1):
            images = np.stack([steps[row][0].picture(steps[row][1]) for row in rows])
            samples = _varied(self.camera, images, truth[rows], rng)
            loss = learner.step({**samples, "view": view[rows]}, rate)
            if done % 50 == 0 or done == updates:
                progress("locate", done / updates, f"loss {loss:.2f}")
        return learner.ops

    def _poses(self, demo: Demonstration) -> list[np.ndarray]:
        """The tip's and the lens's positions, and the camera's axes, at each step."""
        rig, readings = self.task.rig, self.seeing.readings
        columns = [readings.index(f"{joint.name}.position") for joint in rig.robot.joints]
        data, tip, rows = mujoco.MjData(rig.model), site_id(rig, "tip"), []
        for data.qpos[rig.qpos] in demo.readings[:, columns]:
            mujoco.mj_fwdKinematics(rig.model, data)
            lens = data.camera(NAME)
            rows.append(
                [x.copy() for x in (data.site_xpos[tip], lens.xpos, lens.xmat.reshape(3, 3))]
            )
        return [np.array(each) for each in zip(*rows, strict=True)]

    def _view(self, readings: np.ndarray) -> np.ndarray:
        own, outputs = self.seeing, [step.output for step in self.seeing.observe]
        given = {"goal": len(own.goals), "memory": own.memory_size}
        values = {name: np.zeros((len(readings), size), np.float32) for name, size in given.items()}
        ops = own.observe[: outputs.index("view") + 1]
        return run(ops, values | {"readings": readings.astype("f4")})["view"]


def _held(demo: Demonstration, gripper: Gripper, interface: Interface) -> np.ndarray:
    """The steps of the longest grasp. A gripper that is shut from the start holds nothing."""
    names = [f"{gripper.robot.actuators[k].name}.command" for k in gripper.motors]
    commands = demo.commands[:, [interface.commands.index(name) for name in names]]
    share = np.mean((commands - gripper.open) / (gripper.closed - gripper.open), axis=1)
    share[: np.argmax(share < share.min() + SQUEEZE / 2)] = share.min()
    edges = np.flatnonzero(np.diff(np.r_[0, share > (share.min() + share.max()) / 2, 0]))
    runs, held = edges.reshape(-1, 2), np.zeros(len(share), bool)
    if np.ptp(share) > SQUEEZE:
        start, end = runs[np.ptp(runs, axis=1).argmax()]
        held[min(start + round(CLOSING / interface.period), end - 1) : end] = True
    if not held.any():
        raise InputError(
            f"In {demo.name} the gripper never closes, so nothing shows where the object was. "
            "Leave that log out, or remove `name` under [task] to clone with no task."
        )
    return held


def _varied(
    camera: Camera, images: np.ndarray, truth: np.ndarray, rng: np.random.Generator
) -> Data:
    """Under other light, and with the object elsewhere in the picture."""
    count, side, images = len(images), camera.size, images.reshape(-1, *camera.shape)
    if camera.kind != "depth":
        gains = rng.uniform(0.6, 1.4, (count, 1, 1, 1)) * rng.uniform(0.87, 1.15, (count, 1, 1, 3))
        images[..., :3] = np.minimum(images[..., :3] * np.float32(gains), 1)
    shifts = np.round(SHIFT * side * rng.triangular(-1, 0, 1, (count, 2))).astype(int)
    lines = np.clip(np.arange(side) + shifts[..., None], 0, side - 1)
    moved = [image[down][:, across] for image, (down, across) in zip(images, lines, strict=True)]
    pixel = -truth[:, 2:] * 2 * np.tan(np.radians(camera.field / 2)) / side  # m, at the object
    offset = np.column_stack([-shifts[:, 1], shifts[:, 0], np.zeros(count)]) * pixel
    return {"image": np.reshape(moved, (count, -1)), "truth": truth + offset}
