"""A policy's episodes on a model that is fit to be looked at, whatever shapes its file has."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import mujoco
import numpy as np

from realgap.core.policy import Policy
from realgap.env.environment import Environment, World
from realgap.env.rollout import rollout
from realgap.sim.rig import Rig

PLAYING = 21  # a stream of random numbers
BONE, GOAL = (0.15, 0.45, 0.8, 1), (0.1, 0.7, 0.3, 1)  # colours
POINT = ("position_x", "position_y", "position_z")  # goals that can be drawn


class Moment(NamedTuple):
    episode: int  # from 1
    time: float  # s
    goal: str  # in words, where it cannot be drawn
    ending: str  # "success" or "failure", at an episode's last step
    image: np.ndarray | None = None  # what the policy sees, if it has a camera


class Show:
    """`moments` poses `model` and `data`. They have no part in the simulation."""

    def __init__(self, world: World, policy: Policy, seed: int) -> None:
        self.world, self.policy, self.seed = world.through(policy.interface), policy, seed
        self.rig = rig = world.task.rig.with_gaps(world.population.names)
        data = mujoco.MjData(rig.model)
        data.qpos = rig.home
        mujoco.mj_kinematics(rig.model, data)
        solid = rig.model.body_weldid[rig.model.geom_bodyid]
        parts = np.vstack([data.xpos[rig.bodies], data.xipos[rig.bodies]])
        parts = np.vstack([parts, data.geom_xpos[np.isin(solid, rig.bodies)]])
        self.size = max(float(np.linalg.norm(np.ptp(parts, axis=0))), 0.1)  # m
        self.model = Rig(rig.robot, rig.timestep, partial(_dress, rig, self.size), rig.loose).model
        self.data, goals = mujoco.MjData(self.model), policy.interface.goals
        self.parts = np.isin(self.model.body_weldid[self.model.geom_bodyid], rig.bodies)  # by geom
        self.parts |= self.model.geom_bodyid == rig.object
        self.drawn = [goals.index(name) for name in POINT if name in goals]

    def moments(self, episodes: int | None) -> Iterator[Moment]:
        """Each episode is on a new robot. Without a number of them, they go on for ever."""
        env = Environment(self.world, 1, [self.seed, PLAYING])
        goals, drawn = self.policy.interface.goals, self.drawn
        for episode in itertools.islice(itertools.count(1), episodes):
            own, ending = env.sim.batch.get_model(0), ""
            self.model.body_pos[: own.nbody] = own.body_pos
            for geom in filter(None, (own.geom(k).name for k in range(own.ngeom))):
                if own.geom(geom).type[0] != mujoco.mjtGeom.mjGEOM_MESH:
                    shown, real = self.model.geom(geom), own.geom(geom)
                    shown.type, shown.size, shown.pos = real.type, real.size, real.pos
                    shown.rbound = max(real.rbound[0], 0)
                    self.model.geom_aabb[shown.id] = own.geom_aabb[real.id]
            for outcome in rollout(env, self.policy.network):
                if outcome.failed[0] or outcome.timed_out[0]:
                    ending = "success" if outcome.success[0] else "failure"
                goal, self.data.qpos = env.state.goal[0], env.sim.qpos[0]
                self.data.mocap_pos[:-1] = env.sim.batch.mocap_pos[0]
                self.data.mocap_pos[-1] = np.append(goal[drawn], 0)[:3] if len(drawn) > 1 else -1e3
                mujoco.mj_kinematics(self.model, self.data)
                words = (f"{name} {value:+.1f}" for name, value in zip(goals, goal, strict=True))
                shape, text = self.policy.interface.image, "" if drawn else "  ".join(words)
                image = env.values["image"].reshape(shape) if shape else None
                yield Moment(episode, env.state.time[0], text, ending, image)
                if ending:
                    break
            env.restart(env.sim.everyone)


def live(show: Show, episodes: int | None, say: Callable[[str], object]) -> None:
    """In MuJoCo's viewer and in real time, until its window is closed."""
    from mujoco import viewer

    earlier = set(threading.enumerate())
    window = viewer.launch_passive(show.model, show.data, show_left_ui=False, show_right_ui=False)
    with ExitStack() as closing:
        for thread in set(threading.enumerate()) - earlier:
            closing.callback(thread.join, 30)  # Python crashes if it exits while this still draws.
        closing.enter_context(window)
        window.cam.distance, window.cam.elevation = 4 * show.size, -15
        if show.rig.robot.floating:
            window.cam.type = mujoco.mjtCamera.mjCAMERA_TRACKING
            window.cam.trackbodyid = show.rig.bodies[0]
        else:
            window.cam.lookat = show.rig.model.body_pos[show.rig.bodies[0]]
        due = time.monotonic()
        for moment in show.moments(episodes):
            if not window.is_running():
                break
            mujoco.mj_comPos(show.model, show.data)  # The camera tracks a centre of mass.
            window.sync()
            if moment.ending:
                say(f"Episode {moment.episode}: {moment.ending}.")
            due = max(due + show.policy.interface.period, time.monotonic() - 0.1)
            time.sleep(max(due - time.monotonic(), 0))


def _dress(rig: Rig, size: float, spec: mujoco.MjSpec) -> None:
    """The task's scene with the true meshes. A link shows its collision shapes, or else bones."""
    drawn = {body.name: len(body.geoms) for body in spec.bodies if body.joints}
    if rig.scene:
        rig.scene(spec)
    spec.assets = dict(spec.assets) | dict(rig.robot.assets)
    inert = {"contype": 0, "conaffinity": 0, "density": 0, "group": 0, "material": ""}
    ball = inert | {"type": mujoco.mjtGeom.mjGEOM_SPHERE}
    rod = inert | {"type": mujoco.mjtGeom.mjGEOM_CAPSULE, "size": [size / 50, 0, 0]}
    for body in spec.bodies[1:]:
        own = body.geoms[: drawn.get(body.name)]
        if not any(geom.group <= 2 and geom.rgba[3] for geom in own):
            for geom in own:
                geom.group, geom.material, geom.rgba = 0, "", BONE
        if body.joints and not own:
            ends = [child.pos for child in body.bodies if np.linalg.norm(child.pos) > size / 20]
            for pad in body.geoms:  # The task added it. Stopping short leaves it in view.
                body.add_geom(fromto=[0, 0, 0, *(0.8 * pad.pos)], rgba=BONE, **rod)
            ends = ends or [np.nan_to_num(body.ipos)]
            body.add_geom(size=[size / 25, 0, 0], pos=ends[0], rgba=BONE, **ball)
            for end in filter(lambda end: np.linalg.norm(end) > 1e-4, ends):
                body.add_geom(fromto=[0, 0, 0, *end], rgba=BONE, **rod)
    marker = spec.worldbody.add_body(name="realgap/goal", mocap=True)
    radius = 0.002 if rig.object >= 0 else size / (10 if rig.robot.floating else 40)
    marker.add_geom(size=[radius, 0, 0], rgba=GOAL, **ball)
