"""A second renderer, for tests of transfer: MuJoCo's own OpenGL, which needs no display.

It shares the camera, its faults, and the colours of the robot and the object with training. Its
tables, backgrounds, lights, finishes and distractors' shapes are its own.
"""

import os
import sys
import threading
from functools import cache, lru_cache
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np
from jax.scipy.ndimage import map_coordinates

from realgap.core.errors import InputError
from realgap.render import Renderer
from realgap.render.camera import studio
from realgap.render.camera.sensor import CHUNK, Frame, Sensor, stored
from realgap.render.camera.studio import FAR, NEAR
from realgap.sim.camera.mount import NAME
from realgap.sim.camera.stage import Stage
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator

FINE = 2  # pixels drawn each way for one of the camera's
_busy = threading.Lock()  # One thread at a time may use the context.


class OpenGLSimulator(Simulator):
    """The same plant, with pictures of scenes that training never draws."""

    def _new_renderer(self, stage: Stage) -> Renderer:
        if reason := missing():
            raise InputError(reason)
        return Rasteriser(stage)


def missing() -> str:
    """Why this renderer cannot run here, and the fix. It is empty if it can."""
    try:
        _context()
    except Exception as cause:  # Each platform's loader fails in a way of its own.
        return (
            f"OpenGL is not available ({type(cause).__name__}: {cause}). On Debian or Ubuntu, "
            "`apt install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri` gives one that needs no "
            "display. Elsewhere, name one that you have in MUJOCO_GL."
        )
    return ""


class Rasteriser:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.sensor, self.side = stage, Sensor(stage), FINE * stage.camera.size
        with _busy, _context().as_current():
            self.model, self.data, self.scene, self.uploaded = _upload(stage.rig, self.side)
        self.options, self.eye = mujoco.MjvOption(), mujoco.MjvCamera()
        self.eye.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self.eye.fixedcamid = self.model.camera(NAME).id
        self.options.sitegroup[:] = self.options.tendongroup[:] = self.options.flexgroup[:] = 0

    def image(self, ids: np.ndarray) -> np.ndarray:
        return np.concatenate([self._few(ids[k : k + CHUNK]) for k in range(0, len(ids), CHUNK)])

    def _few(self, ids: np.ndarray) -> np.ndarray:
        stage, side, widest = self.stage, self.side, self.sensor.widest(ids).max(axis=1)
        view = stage.view(ids)
        fields = studio.geoms(stage, ids, view, self.model) | studio.lights(stage, ids)
        fields |= {"cam_xpos": view.lens, "cam_xmat": view.axes}
        fields["cam_fovy"] = np.degrees(2 * np.arctan(widest))
        live = [getattr(self.data if hasattr(self.data, f) else self.model, f) for f in fields]
        colours = np.zeros((len(ids), side, side, 3), np.uint8)
        nearness = np.zeros((len(ids), side, side), np.float32)
        window, every = mujoco.MjrRect(0, 0, side, side), mujoco.mjtCatBit.mjCAT_ALL
        shown = self.model, self.data, self.options, None, self.eye, every
        with _busy, _context().as_current():
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.uploaded)
            for k in range(len(ids)):
                for array, rows in zip(live, fields.values(), strict=True):
                    array.flat = rows[k]  # A row is repeated, so all cameras become this one.
                mujoco.mjv_updateScene(*shown, self.scene)
                mujoco.mjr_render(window, self.scene, self.uploaded)
                mujoco.mjr_readPixels(colours[k], nearness[k], window, self.uploaded)
        colours = np.where(nearness[..., None] > 0, colours, studio.backgrounds(stage, ids, side))
        scenes = {"colours": np.moveaxis(colours, 3, 1), "nearness": nearness, "widest": widest}
        return self.sensor.pictures(ids, _resample, scenes)


def _resample(frame: Frame, right: Any, up: Any, _: Any) -> tuple[list[Any], Any]:
    """The light and depth of each of the camera's rays, from a wider and finer pinhole's."""
    side = len(frame["nearness"])
    # OpenGL's rows run from the bottom.
    at = [jnp.clip((1 + s / frame["widest"]) * side / 2 - 0.5, 0, side - 1) for s in (up, right)]
    at = stored(frame, *at)
    light = [(map_coordinates(plane, at, 1, "nearest") / 255) ** 2.2 for plane in frame["colours"]]
    nearness = map_coordinates(frame["nearness"], at, 0, "nearest")
    depth = NEAR * FAR / (NEAR + nearness * (FAR - NEAR))
    return light, jnp.where(nearness > 0, depth, jnp.inf)


@cache
def _context() -> Any:
    if sys.platform == "linux" and not os.environ.get("MUJOCO_GL"):
        from mujoco.egl import GLContext  # MuJoCo's default would need a display.

        return GLContext(1, 1)
    return mujoco.GLContext(1, 1)


@lru_cache(maxsize=2)
def _upload(rig: Rig, side: int) -> tuple[Any, Any, Any, Any]:
    model = studio.build(rig, side)
    scene = mujoco.MjvScene(model, 2 * model.ngeom)
    scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = scene.flags[mujoco.mjtRndFlag.mjRND_HAZE] = 0
    uploaded = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    uploaded.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
    return model, mujoco.MjData(model), scene, uploaded
