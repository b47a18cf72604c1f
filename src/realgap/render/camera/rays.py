"""The renderer for training. This half lists each robot's scene, and `shading` draws it."""

from functools import cache, cached_property
from typing import Any

import jax
import numpy as np

from realgap.render.camera import props
from realgap.render.camera.patterns import patterns
from realgap.render.camera.sensor import Sensor
from realgap.render.camera.shading import draw
from realgap.render.camera.shapes import CYLINDER, ELLIPSOID, Outline, Shapes, joined
from realgap.sim.camera.stage import Stage, View
from realgap.sim.catalog import WHITE

WAVELENGTHS = np.array([610e-9, 550e-9, 465e-9])  # m: red, green and blue
RADIATION = 0.014388  # m K, the second constant of Planck's law
AS_STATED = ["light/strength", "light/ambient", "light/unevenness"]
AS_STATED += ["look/mottling", "look/highlights", "look/table_size"]


class RayCaster:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.sensor = stage, Sensor(stage)
        self._room = 32  # for shapes in a list. It only grows, since each length compiles anew.

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.stage)

    def image(self, ids: np.ndarray) -> np.ndarray:
        stage, view = self.stage, self.stage.view(ids)
        scenes, lamp = self.surroundings(ids, view)
        parts = [self.outline.shapes(view, props.geom_colours(stage, ids))]
        if stage.values.has("look/distractors"):
            parts.append(props.distractors(stage, ids))
        if stage.values.has("look/occluders"):
            parts.append(props.occluders(stage, ids, view))
        scenes |= self._listed(ids, view, joined(*parts), lamp)
        return self.sensor.pictures(ids, draw, scenes, texels())

    def surroundings(self, ids: np.ndarray, view: View) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """All of each scene but its things, and the way to its lamp in the world's frame."""
        stage = self.stage
        azimuth, height = stage.get(ids, "light/azimuth", "light/elevation").T
        level = np.cos(height)
        lamp = np.column_stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(height)])
        lens = view.lens - stage.middle[ids]
        scenes = {
            "axes": view.axes,
            "lens": lens * [1, 1, stage.table is not None],  # From its level, no table shows.
            "lamp": np.einsum("nij,ni->nj", view.axes, lamp),
            "glow": _glow(stage.get(ids, "light/temperature")),
            **{name: stage.values[name][ids, 0] for name in AS_STATED},
            **self._dressing(ids),
        }
        return scenes, lamp

    def _listed(self, ids: np.ndarray, view: View, shapes: Shapes, lamp: np.ndarray) -> dict:
        """The shapes in the camera's frame: those in view, then those whose shadows may be.

        A shape's row holds the matrix into its own units (9), the lens in those units (3), whether
        it is round in x and y, and in z (2), its colour (3) and a scale for its normals (3).
        """
        centres = (shapes.centres - view.lens[:, None]) @ view.axes
        across = shapes.turns.mT @ view.axes[:, None]  # from the camera's frame to each shape's
        walls = np.zeros((len(ids), 3, 5))  # the outward normals of the view's pyramid
        walls[:, :2], walls[:, 2, 4] = [[1, -1, 0, 0, 0], [0, 0, 1, -1, 0]], 1
        walls[:, 2, :4] = self.sensor.widest(ids).repeat(2, axis=1)
        reach = (shapes.halves[..., None, :] @ np.abs(across @ walls[:, None]))[..., 0, :]
        outside = centres @ walls - reach
        top = shapes.centres[..., 2] + np.sum(np.abs(shapes.turns[..., 2, :]) * shapes.halves, -1)
        fall = (top - (-1.0 if self.stage.table is None else self.stage.table)) / lamp[:, 2:]
        fallen = outside - fall[..., None] * (lamp[:, None] @ view.axes @ walls)
        there = shapes.halves.min(axis=-1) > 0
        seen = there & (outside < 0).all(axis=-1)
        shading = there & (np.minimum(outside, fallen) < 0).all(axis=-1)
        counts = np.column_stack([seen.sum(axis=1), shading.sum(axis=1)])
        while self._room < counts.max():
            self._room *= 4
        # In its own units a shape fills the cube from -1 to 1, rounded off along some axes.
        inward = across / np.maximum(shapes.halves, 1e-6)[..., None]
        ball = shapes.types == ELLIPSOID
        columns = [inward.reshape(*seen.shape, 9), -(inward @ centres[..., None])[..., 0]]
        rounded = np.dstack([*[ball | (shapes.types == CYLINDER)] * 2, ball])
        thinnest = np.where(rounded, shapes.halves, np.inf).min(axis=-1, keepdims=True)
        columns += [rounded[..., 1:], shapes.colours, np.where(rounded, thinnest, shapes.halves)]
        order = np.argsort(-1 * seen - shading, axis=1, kind="stable")[:, : counts.max()]
        listed = np.zeros((len(ids), self._room, 20), np.float32)
        listed[:, : counts.max()] = np.dstack(columns)[np.arange(len(ids))[:, None], order]
        return {"shapes": listed, "counts": counts}

    def _dressing(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """The table and the background: each a colour, under two more in patterns."""
        stage, count = self.stage, len(ids)
        dice = stage.dice[ids, props.SPARE]
        paints, layers = dice[:, :20].reshape(count, 5, 4), dice[:, 20:50].reshape(count, 6, 5)
        heading, shine, second = dice[:, 50:53].T
        texture, backdrop, size = stage.get(
            ids, "look/table_texture", "look/background", "look/texture_size"
        ).T
        table = props.stated_colour(stage, ids, "table")[:, None]
        drawn = paints[..., :3] ** [1, 1.5, 0.7]
        drawn[:, 0, 2] = (table[:, 0, 2] + 0.2 + 0.6 * paints[:, 0, 2]) % 1  # so that it shows
        # Most real surfaces are lighter and darker shades of one hue.
        shades = drawn * [0.08, 0, 1] + table * ([1, 0.5, 0] + drawn * [0, 1, 0])
        drawn[:, :2] = np.where(paints[..., 3:] < 0.5, np.minimum(shades, [2, 1, 1]), drawn)[:, :2]
        colours = props.rgb(np.hstack([table, drawn]))
        colours[:, 3] = 0.6 + (colours[:, 3] - 0.6) * backdrop[:, None]
        # Two layers for the table, two for the background, one for things, one for the lamp.
        repeats = np.tile([1, 1, 0.7, 1, 0.4, 0.25], (count, 1))
        repeats[:, :2] /= size[:, None]
        repeats[:, 5] /= stage.reach[ids]
        repeats *= 2 ** ((layers[..., 0] - 0.5) * [0, 3, 2, 3, 2, 2])
        turn = repeats * np.exp(2j * np.pi * layers[..., 1])
        which = np.floor(layers[..., 4] * len(patterns()))
        return {
            "heading": np.column_stack([np.cos(np.pi * heading), np.sin(np.pi * heading)]),
            "shine": 8 * 12**shine,
            "colours": colours,
            "covers": np.column_stack([texture, texture * second, backdrop, backdrop]),
            "layers": np.dstack([turn.real, turn.imag, layers[..., 2:4], which]),
        }


def _glow(temperature: np.ndarray) -> np.ndarray:
    """The red, green and blue of a black body's light at (..., 1) K, with green at 1."""
    heat = RADIATION / WAVELENGTHS
    light = np.expm1(heat / WHITE) / np.expm1(heat / temperature)
    return light / light[..., 1:2]


@cache
def texels() -> Any:
    return jax.device_put(patterns().ravel(), jax.devices("cpu")[0])
