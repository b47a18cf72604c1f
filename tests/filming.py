"""A camera that slides over a table and looks straight down, for tests of pictures."""

import tempfile
from functools import cache
from pathlib import Path

import mujoco
import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from realgap.importers import open_model
from realgap.sim.camera import Camera
from realgap.sim.objects import add_table
from realgap.sim.scene import Scene
from realgap.sim.simulator import Simulator

SIZE, HEIGHT, FIELD = 32, 0.2, 60.0  # Every test uses this size, so that JAX compiles once.
SLOPE = np.tan(np.radians(FIELD / 2))
PIXEL = 2 * HEIGHT * SLOPE / SIZE  # m on the table
AWAY = (2.0, 2.0, 0.015)  # where the object is out of sight
GANTRY = """<mujoco><asset><mesh name="bracket" file="bracket.stl"/></asset><worldbody>
  <geom type="mesh" mesh="bracket" pos="0 1 0.02" euler="0 0 20" contype="0" conaffinity="0"/>
  <geom type="box" size="0.1 0.1 0.01" pos="0 0 0.1" group="3" contype="0" conaffinity="0"/>
  <body name="head" pos="0 0 0.2" gravcomp="1">
    <joint name="x" type="slide" axis="1 0 0"/><joint name="y" type="slide" axis="0 1 0"/>
    <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
  </body>
  <body name="wand" pos="-0.05 -1 0.06" gravcomp="1">
    <joint name="turn"/><geom type="capsule" fromto="0 0 0 0.08 0 0.03" size="0.015" group="3"/>
  </body>
</worldbody><actuator>
  <motor joint="x" ctrlrange="-1 1"/><motor joint="y" ctrlrange="-1 1"/>
  <motor joint="turn" ctrlrange="-1 1"/>
</actuator></mujoco>"""
OVERHEAD = Camera("both", "head", (0, 0, 0), (0, 0, -1), (0, 1, 0), FIELD, SIZE)


@cache
def gantry(camera=OVERHEAD):
    """An L-shaped mesh lies at y = 1, and a wand turns at y = -1."""
    bars = [[-0.05, -0.05, -0.02], [0.07, -0.02, 0.02]], [[-0.05, -0.02, -0.02], [-0.02, 0.05, 0]]
    with tempfile.TemporaryDirectory() as folder:
        bracket = trimesh.util.concatenate([trimesh.creation.box(bounds=bar) for bar in bars])
        bracket.export(Path(folder, "bracket.stl"))
        Path(folder, "robot.xml").write_text(GANTRY)
        robot = open_model(Path(folder, "robot.xml"))
    return Scene(robot, camera=camera, ground=add_table).with_object().rig


def filmed(*cases, at=AWAY, head=(0, 0), speed=0.0, simulator=Simulator, rig=None, **common):
    """A simulation for each dictionary of parameters. `camera_blur=1` sets one for all."""
    rig = rig or gantry()
    common = {name.replace("_", "/", 1): value for name, value in common.items()}
    cases = [common | case for case in cases or [{}]]
    names = sorted({name for case in cases for name in case})
    sim = simulator(rig, names, len(cases), ["x.position"])
    sim.set_parameters(np.array([[c.get(n, rig.catalog.value(n)) for n in names] for c in cases]))
    qpos, qvel = np.tile(rig.home, (len(cases), 1)), np.zeros_like(sim.qvel)
    qpos[:, :2], qpos[:, rig.object_qpos[: np.shape(at)[-1]]], qvel[:, 0] = head, at, speed
    sim.start(sim.everyone, qpos, qvel)
    return sim


def each(name, *values):
    return [{name: value} for value in values]


def exact(sim, k):
    """The depths of MuJoCo's own rays through the camera that the documentation describes."""
    model, data = sim.batch.get_model(k), sim.batch.get_data(k)
    mujoco.mj_forward(model, data)
    model.geom("wand_geom").group = 0  # It is all that its link has.

    def value(*names):
        return np.array([sim.values[f"camera/{name}"][k, 0] for name in names])

    axes, edge = data.cam_xmat[0].reshape(3, 3), np.linspace(-1, 1, 2 * SIZE + 1)[1::2]
    lens = data.cam_xpos[0] + axes @ value("shift_x", "shift_y", "shift_z")
    axes = axes @ Rotation.from_rotvec(value("tilt_x", "tilt_y", "tilt_z")).as_matrix()
    flat = np.dstack(np.meshgrid(edge, -edge)).reshape(-1, 2) - 2 * value("centre_x", "centre_y")
    flat *= 1 + value("distortion") * np.sum(flat**2, axis=1, keepdims=True)
    flat *= SLOPE / value("zoom") / [*value("aspect"), 1]
    rays = np.column_stack([flat, -np.ones(len(flat))]) @ axes.T
    groups, geom = np.array([1, 1, 1, 0, 0, 0], np.uint8), np.zeros(1, np.int32)
    depths = [mujoco.mj_ray(model, data, lens, ray, groups, True, -1, geom) for ray in rays]
    return np.maximum(depths, 0).reshape(SIZE, SIZE)


def redness(pictures):
    return pictures[..., 0] - pictures[..., 1:3].max(axis=-1)


def middle(weights):
    """The column and the row of each picture's centroid, from the picture's centre."""
    place = np.arange(SIZE) - (SIZE - 1) / 2
    sums = np.stack([weights.sum(axis=-2) @ place, weights.sum(axis=-1) @ place], axis=-1)
    return sums / weights.sum(axis=(-1, -2))[..., None]
