"""The renderer for people: a scene from outside, on a tiled floor and with shadows."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from realgap.render import raster
from realgap.render.meshes import Mesh
from realgap.render.scenery import SIGHT, Part, Scenery, poses_of, shapes_of
from realgap.sim.physics import Physics

SIZE = 480, 360  # pixels across and down
FOCAL = 1.4  # the focal length, in heights of the picture
FINE = 2  # samples each way in a pixel
TINT = np.outer(np.arange(256), [0.95, 0.965, 0.985]).astype(np.uint8).tobytes()  # of the backdrop
SUN = np.array([-0.28, 0.25, -0.93])  # the way that light travels, with x right and y ahead


class Spectator(NamedTuple):
    """A `Renderer`, in bytes of red, green and blue."""

    painter: "Painter"
    sim: Physics
    goal: np.ndarray  # (simulations, goals)

    def image(self, ids: np.ndarray) -> np.ndarray:
        fields, pictures = {**shapes_of(self.sim), **poses_of(self.sim, self.goal)}, []
        for row in ids:
            self.painter.scenery.show(fields, row)
            pictures.append(np.asarray(self.painter.picture()))
        return np.array(pictures)


class Painter:
    """Draws a `Scenery` as it stands."""

    def __init__(self, scenery: Scenery, size: tuple[int, int] = SIZE) -> None:
        self.scenery, (width, height), view = scenery, size, scenery.viewpoint
        self.size, focal, (right, _, ahead) = size, FOCAL * height, view.axes
        lens = np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        self.unit = view.distance / 20  # m, of depth
        self.lens = lens @ view.axes / self.unit  # from the eye to a point, to `raster`'s form
        self.sun = SUN @ [right, np.cross([0, 0, 1], right), [0, 0, 1]]
        self.lamps = -np.array([self.sun, ahead])
        down, across = np.mgrid[:height, :width] + 0.5
        self._rays = np.tensordot(np.linalg.inv(self.lens), [across, down, 1 + 0 * down], 1)
        self._rays = self._rays.astype(np.float32)
        self._parts: list[Part] = []
        self._spot = np.full(3, np.inf)

    def picture(self) -> Image.Image:
        scenery, data, focus = self.scenery, self.scenery.data, self.scenery.focus
        eye = focus - scenery.viewpoint.distance * scenery.viewpoint.axes[2]
        self._gather(scenery.parts(), focus)
        points, lit = np.empty_like(self._points), np.empty((2, self._points.shape[1]))
        for body, own in self._bodies:
            turn = data.xmat[body].reshape(3, 3)
            points[:, own] = turn @ self._points[:, own] + (data.xpos[body] - eye)[:, None]
            lit[:, own] = self.lamps @ turn @ self._normals[:, own]
        light = 0.2 + 0.1 * lit[0] + 0.42 * lit[0].clip(0) + 0.32 * np.abs(lit[1])

        grey, backdrop = Image.new("L", self.size, 255), np.zeros(FINE * self.size[1])
        if scenery.floor is not None and (drop := scenery.floor - eye[2]) < 0:
            grey, rows = self._floor(eye, focus, drop, points), np.arange(len(backdrop)) + 0.5
            rises = np.polyval(np.linalg.inv(self.lens)[2, 1:], rows / FINE)
            backdrop = rises / (drop - self.unit / 50)  # A little low, so what lies on it shows.
        grey.putpalette(TINT)
        picture, seen = grey.convert("RGB"), self.lens @ points
        # Only the box around the parts is drawn finely.
        pixels = seen[:2] / seen[2] if seen[2].min() > 0 else np.array([(0, 0), self.size]).T
        low, high = (pixels.min(axis=1) - 1).clip(0), np.minimum(pixels.max(axis=1) + 1, self.size)
        (left, top), (right, bottom) = np.array([low, high], int).tolist()
        if left < right and top < bottom:
            seen[:2] = FINE * (seen[:2] - np.outer([left, top], seen[2]))
            box = backdrop[FINE * top : FINE * bottom], FINE * (right - left)
            shades = raster.shade(seen, self._faces, light, self._paints, *box)
            parts = Image.frombuffer("RGBa", shades.shape[::-1], self._palette.take(shades))
            picture.paste(small := parts.reduce(FINE), (left, top), small)
        return picture

    def _floor(
        self, eye: np.ndarray, focus: np.ndarray, drop: float, points: np.ndarray
    ) -> Image.Image:
        """In shades of grey."""
        distance, tile = self.scenery.viewpoint.distance, self.scenery.tile
        depth = np.float32(drop) / np.minimum(self._rays[2, :, :1], -1e-6 * self.unit)
        x, y = self._rays[:2] * depth + (eye - focus).astype(np.float32)[:2, None, None]
        near = np.clip(1 - (x * x + y * y) / float(SIGHT * distance) ** 2, 0, 1) ** 2
        # A wave that is cut off makes squares, whose edges are as soft as a pixel is wide.
        sharp = float(tile * FOCAL * self.size[1] / self.unit / 4) / depth
        across, along = (
            np.clip(np.sin((at + float(middle)) * float(np.pi / tile)) * sharp, -1, 1)
            for at, middle in ((x, focus[0]), (y, focus[1]))
        )
        cast = points - np.outer(self.sun / self.sun[2], np.maximum(points[2] - drop, 0))
        shadow = raster.silhouette(self.lens @ cast, self._casting, *self.size)
        soft = Image.fromarray(shadow * np.uint8(52)).filter(ImageFilter.BoxBlur(1.5))
        return Image.fromarray(np.uint8(255 - near * (24 + 7 * across * along + np.asarray(soft))))

    def _gather(self, parts: Sequence[Part], focus: np.ndarray) -> None:
        """Join the parts in sight into one mesh, unless that is done already."""
        scenery, distance = self.scenery, self.scenery.viewpoint.distance
        same = len(parts) == len(self._parts) and all(map(operator.is_, parts, self._parts))
        if same and np.linalg.norm(focus - self._spot) < distance / 2:
            return
        self._parts, self._spot = list(parts), focus
        parts = sorted(scenery.near(focus[None]), key=lambda part: part.body)
        counts = np.array([[len(part.mesh.vertices), len(part.mesh.faces)] for part in parts])
        starts, bodies = np.append(0, counts[:, 0].cumsum()), [part.body for part in parts]
        self._bodies = [
            (body, slice(*starts[np.searchsorted(bodies, [body, body + 1])])) for body in {*bodies}
        ]
        self._points = np.vstack([part.mesh.vertices for part in parts]).T.copy()
        faces = np.vstack([part.mesh.faces + at for part, at in zip(parts, starts, strict=False)])
        self._faces, self._normals = faces.T.copy(), Mesh(self._points.T, faces).normals().T.copy()
        ground = np.array([part.ground for part in parts])
        self._casting = self._faces[:, ~ground.repeat(counts[:, 1])].copy()
        # Terrain is only a tint, so that the floor's tiles and shadows show on it.
        rgba = [(*part.colour, 0.45 if part.ground else 1) for part in parts]
        colours, paints = np.unique(np.round(rgba, 2), axis=0, return_inverse=True)
        self._paints = 1 + (paints.ravel() % (2**raster.PAINT_BITS - 1)).repeat(counts[:, 1])
        level = np.linspace(0, 1, raster.LEVELS)[:, None] * [1, 1, 1, 0]
        shades = colours[:, None] * (level * 0.72 + [0.24, 0.24, 0.24, 1]) + 0.1 * level**2
        shades = np.vstack([0 * shades[:1], shades]).clip(0, 1)
        shades[..., :3] *= shades[..., 3:]
        self._palette = np.uint8(255 * shades).view(np.uint32).ravel()
