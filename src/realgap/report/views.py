"""Sheets of what a project's camera sees."""

import base64
import io
from typing import Any

import matplotlib as mpl
import numpy as np
from PIL import Image

from realgap.env.environment import Environment, World
from realgap.sim.catalog import VISUAL
from realgap.sim.simulator import Simulator

COLUMNS = 8
LARGEST = 128  # pixels a side, to keep the file small


def views(own: World, second: bool) -> dict[str, Any]:
    """Views as training draws them, and with `second` as the other renderer does."""
    if not (camera := own.task.rig.camera):
        return {"error": "The task has no camera."}
    page = {"error": "", "camera": camera, "trained": _sheets(own, Simulator, 4), "tested": []}
    page["varied"] = sum(name.startswith(VISUAL) for name in own.population.names)
    if second:
        from realgap.render.camera import opengl

        page["tested"] = [] if opengl.missing() else _sheets(own, opengl.OpenGLSimulator, 2)
    return page


def _sheets(own: World, simulator: type[Simulator], rows: int) -> list[dict[str, str]]:
    pictures = Environment(own, rows * COLUMNS, 0, simulator=simulator).sim.image()
    sheets = []
    if pictures.shape[-1] >= 3:
        sheets.append({"what": "Colour", "source": _png(pictures[..., :3])})
    if pictures.shape[-1] != 3:
        depth = pictures[: COLUMNS if sheets else None, ..., -1]
        near, far = np.percentile(depth[depth > 0], [1, 99]) if depth.any() else (0, 1)
        shades = mpl.colormaps["viridis_r"]((depth - near) / max(far - near, 1e-6))[..., :3]
        what = f"Depth, from yellow at {near:.2f} m to purple at {far:.2f} m, with holes in black"
        sheets.append({"what": what, "source": _png(shades * (depth > 0)[..., None])})
    return sheets


def _png(pictures: np.ndarray) -> str:
    """The pictures side by side, as a data URL."""
    every = -(-pictures.shape[1] // LARGEST)
    framed = np.pad(pictures[:, ::every, ::every], [(0,), (1,), (1,), (0,)], constant_values=1)
    side, content = framed.shape[1], io.BytesIO()
    sheet = framed.reshape(-1, COLUMNS, side, side, 3).swapaxes(1, 2).reshape(-1, COLUMNS * side, 3)
    Image.fromarray(np.round(255 * sheet).astype(np.uint8)).save(content, "png")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
