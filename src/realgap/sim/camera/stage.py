"""The moment that each robot's camera shows, and where the camera really is."""

import contextlib
import copy
import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from realgap.core import rotation
from realgap.sim.camera.mount import NAME, Camera
from realgap.sim.catalog import LONGEST_LATENCY
from realgap.sim.delay import Delay
from realgap.sim.physics import THREADS, Physics
from realgap.sim.rig import Rig

# The fields of a model that move or reshape what is seen, and may differ between simulations.
SEEN = ("body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size", "geom_type")
DICE = 160  # random numbers an episode, for what no parameter says: which pattern, and where


class View(NamedTuple):
    """Some robots' scenes, one row each, in the world's frame."""

    lens: np.ndarray  # (3,)
    axes: np.ndarray  # (3, 3): the camera's right, up and back, as columns
    centres: np.ndarray  # (geoms, 3)
    turns: np.ndarray  # (geoms, 3, 3)
    sizes: np.ndarray  # (geoms, 3), as MuJoCo has them
    types: np.ndarray  # (geoms,)


class Stage:
    """Follows a batch at almost no cost, until a `view` is asked for."""

    def __init__(self, physics: Physics, camera: Camera, rng: np.random.Generator) -> None:
        self.rig, self.values, self.camera, self.rng = physics.rig, physics.values, camera, rng
        self._live, count = physics.batch, physics.count
        self._late = self.values.has("camera/latency")
        steps = math.ceil(LONGEST_LATENCY / self.rig.robot.period) if self._late else 0
        self._delay = Delay(physics.qpos.shape, steps)
        self._qpos = np.tile(self.rig.home, (count, 1))  # as it was, one latency ago
        self.dice = np.zeros((count, DICE))
        self.unseen = np.full(count, np.inf)  # s since the episode's last picture
        self.middle = np.zeros((count, 3))  # the spot on the table where the first view is aimed
        self.reach = np.ones(count)  # m: about half of that view's width there
        self.origin = np.zeros((count, 3))  # where the object lay in that view

    def reset(self, ids: np.ndarray) -> None:
        """New episodes, as if they had always looked as they do now."""
        self.redress(ids)
        if self._late:
            self._qpos[ids] = self._live.qpos[ids]
            self._delay.fill(self._qpos[ids], ids)

    def redress(self, ids: np.ndarray) -> None:
        """Other patterns and distractors. The next picture counts as an episode's first."""
        self.dice[ids], self.unseen[ids] = self.rng.random((len(ids), DICE)), np.inf
        self._delay.set(self.values["camera/latency"][ids] / self.rig.robot.period, ids)

    def update(self) -> None:
        """After each control step."""
        self.unseen += self.rig.robot.period
        if self._late:
            self._qpos = self._delay(self._live.qpos)

    def get(self, ids: np.ndarray, *kinds: str) -> np.ndarray:
        """(robots, kinds) of parameters."""
        return np.hstack([self.values[kind][ids] for kind in kinds])

    def view(self, ids: np.ndarray) -> View:
        ghost, own = self._ghost, np.unique(ids)
        qpos = (self._qpos if self._late else self._live.qpos)[own]
        ghost.qpos[own] = np.where(np.abs(qpos) < 1e6, qpos, self.rig.home)  # if it diverged
        if self.model.nmocap:
            ghost.mocap_pos[own] = self._live.mocap_pos[own]
            ghost.mocap_quat[own] = self._live.mocap_quat[own]
        for name in SEEN:
            if (live := self._live.expanded(name)) is not None:
                # A true mesh has another centre than the stand-in that was simulated.
                further = getattr(self.model, name) - getattr(self.rig.model, name)
                ghost.expand(name)[own] = live[own] + further
        with contextlib.suppress(SimulationError):
            ghost.forward(own, stage=mujoco.mjtStage.mjSTAGE_POS)
        camera = self.model.camera(NAME).id
        axes = ghost.cam_xmat[ids, camera].reshape(-1, 3, 3)
        shift = self.get(ids, *(f"camera/shift_{a}" for a in "xyz"))
        tilt = rotation.from_vector(self.get(ids, *(f"camera/tilt_{a}" for a in "xyz")))
        view = View(
            ghost.cam_xpos[ids, camera] + np.einsum("nij,nj->ni", axes, shift),
            rotation.unrotate(tilt[:, None], axes),  # row by row: the axes times the tilt
            ghost.geom_xpos[ids],
            ghost.geom_xmat[ids].reshape(len(ids), -1, 3, 3),
            ghost.expand("geom_size")[ids],
            ghost.expand("geom_type")[ids],
        )
        first = np.isinf(self.unseen[ids])
        self._open(ids[first], View(*(part[first] for part in view)))
        return view

    @cached_property
    def model(self) -> mujoco.MjModel:
        """The scene with its true meshes."""
        return _with_meshes(self.rig)

    @cached_property
    def table(self) -> float | None:
        """The height of the floor, if there is one."""
        planes = self.model.geom_pos[self.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE]
        return float(planes[:, 2].max()) if len(planes) else None

    @cached_property
    def shown(self) -> np.ndarray:
        """The geoms that MuJoCo's viewer shows, and those of links that show nothing else."""
        model, kinds = self.model, mujoco.mjtGeom
        plain = (model.geom_group <= 2) & (model.geom_rgba[:, 3] > 0)
        bare = ~np.isin(model.geom_bodyid, [0, *model.geom_bodyid[plain]])
        ground = np.isin(model.geom_type, [kinds.mjGEOM_PLANE, kinds.mjGEOM_HFIELD])
        return np.flatnonzero((plain | bare) & ~ground)

    @cached_property
    def _ghost(self) -> Batch:
        """Copies that only work out poses, so that looking never disturbs the physics."""
        ghost = Batch(self.model, len(self.dice), THREADS)
        for name in ("geom_xpos", "geom_xmat", "cam_xpos", "cam_xmat"):
            ghost.bind(name)
        return ghost

    def _open(self, ids: np.ndarray, view: View) -> None:
        """Note where episodes' first views are aimed: the table and the distractors go there."""
        table = self.table or 0.0
        height = np.maximum(view.lens[:, 2] - table, 0.02)
        distance = height / np.maximum(view.axes[:, 2, 2], 0.3)  # if it looks up, just ahead
        self.origin[ids] = np.inf
        if self.rig.object >= 0:
            self.origin[ids] = view.centres[:, self.model.body_geomadr[self.rig.object]]
        # A level view meets the floor far past the work.
        distance = np.minimum(distance, 1.4 * np.linalg.norm(self.origin[ids] - view.lens, axis=1))
        self.middle[ids] = view.lens - distance[:, None] * view.axes[:, :, 2]
        self.middle[ids, 2] = table
        self.reach[ids] = np.maximum(distance * np.tan(np.radians(self.camera.field / 2)), 0.06)


def true_spec(rig: Rig) -> mujoco.MjSpec:
    """A copy of the scene, with the meshes that a rig leaves out."""
    spec = rig.spec.copy()
    spec.assets = dict(spec.assets) | dict(rig.robot.assets)
    return spec


@lru_cache(maxsize=4)
def _with_meshes(rig: Rig) -> mujoco.MjModel:
    model = copy.copy(rig.model)
    if model.nmesh:
        model = true_spec(rig).compile()
        for frames in (model.body_sameframe, model.geom_sameframe):
            frames[:] = 0
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT  # and so collisions
    return model
