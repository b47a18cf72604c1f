"""A picture of a robot that needs no OpenGL."""

import mujoco
import numpy as np

from realgap.sim.rig import Rig

SIDE = 320  # pixels
VIEW = np.array([[0.87, -0.5, 0], [0.17, 0.3, 0.94]])  # right and up, in the world
INK, JOINT, PAPER = (40, 70, 120), (220, 120, 30), 255


def stick_figure(rig: Rig, qpos: np.ndarray) -> np.ndarray:
    """(SIDE, SIDE, 3): the robot and any loose object, followed by the view."""
    (starts, ends), along = _lines(rig, qpos), np.linspace(0, 1, SIDE)[:, None, None]
    size = max(np.linalg.norm(_lines(rig, rig.home)[1], axis=1).max(), 1e-3)
    lines = (starts + along * (ends - starts)).reshape(-1, 3)
    picture = np.full((SIDE, SIDE, 3), PAPER, np.uint8)
    for points, colour, radius in ((lines, INK, 1), (starts, JOINT, 3)):
        right, up = VIEW @ points.T * SIDE / (2.6 * size)
        pen = np.arange(-radius, radius + 1)
        rows = (SIDE / 2 - up).astype(int)[:, None, None] + pen[:, None]
        columns = (SIDE / 2 + right).astype(int)[:, None, None] + pen
        picture[rows.clip(0, SIDE - 1), columns.clip(0, SIDE - 1)] = colour
    return picture


def _lines(rig: Rig, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each link to its children, centre of mass and sites, with the first link at zero."""
    model, data = rig.model, mujoco.MjData(rig.model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    links = np.flatnonzero(np.isin(model.body_weldid, rig.bodies))
    carried = links[np.isin(model.body_parentid[links], links)]
    sites = np.flatnonzero(np.isin(model.site_bodyid, links))
    starts = data.xpos[np.r_[model.body_parentid[carried], links, model.site_bodyid[sites]]]
    ends = np.vstack([data.xpos[carried], data.xipos[links], data.site_xpos[sites]])
    if rig.object >= 0:  # a line of no length, which shows as a dot
        starts, ends = (np.vstack([points, data.xpos[rig.object]]) for points in (starts, ends))
    return starts - data.xpos[links[0]], ends - data.xpos[links[0]]
