"""The renderer for training: rays against boxes, cylinders and ellipsoids, compiled by JAX."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from realgap.sim.camera import props
from realgap.sim.camera.patterns import SIDE, patterns
from realgap.sim.camera.sensor import Frame, Sensor
from realgap.sim.camera.shapes import CYLINDER, ELLIPSOID, Outline, Shapes, joined
from realgap.sim.camera.stage import Stage, View
from realgap.sim.catalog import WHITE

GAMMA = 2.2  # from a colour as a screen shows it to the share of light that it reflects
WAVELENGTHS = np.array([610e-9, 550e-9, 465e-9])  # m: red, green and blue
RADIATION = 0.014388  # m K, the second constant of Planck's law
LIFT = 2e-4  # m: a shadow's ray starts this far off its surface
Triple = list[Any]  # three arrays, or numbers. XLA is far quicker on these than on a stack.


class RayCaster:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.sensor, self.outline = stage, Sensor(stage), Outline(stage)

    def image(self, ids: np.ndarray) -> np.ndarray:
        stage, view = self.stage, self.stage.view(ids)
        azimuth, height = stage.get(ids, "light/azimuth", "light/elevation").T
        level = np.cos(height)
        lamp = np.column_stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(height)])
        parts = [self.outline.shapes(view, props.geom_colours(stage, ids))]
        if stage.values.has("look/distractors"):
            parts.append(props.distractors(stage, ids))
        if stage.values.has("look/occluders"):
            parts.append(props.occluders(stage, ids, view))
        scenes = self._listed(ids, view, joined(*parts), lamp) | self._dressing(ids, view)
        scenes["lamp"] = np.einsum("nij,ni->nj", view.axes, lamp)
        return self.sensor.pictures(ids, _draw, scenes, _texels())

    def _listed(self, ids: np.ndarray, view: View, shapes: Shapes, lamp: np.ndarray) -> dict:
        """The shapes in the camera's frame: those in view, then those whose shadows may be."""
        centres = (shapes.centres - view.lens[:, None]) @ view.axes
        turns = view.axes.mT[:, None] @ shapes.turns
        walls = np.zeros((len(ids), 3, 5))  # the outward normals of the view's pyramid
        walls[:, :2], walls[:, 2, 4] = [[1, -1, 0, 0, 0], [0, 0, 1, -1, 0]], 1
        walls[:, 2, :4] = self.sensor.widest(ids).repeat(2, axis=1)
        reach = (shapes.halves[..., None, :] @ np.abs(turns.mT @ walls[:, None]))[..., 0, :]
        outside = centres @ walls - reach
        top = shapes.centres[..., 2] + np.sum(np.abs(shapes.turns[..., 2, :]) * shapes.halves, -1)
        fall = (top - (-1.0 if self.stage.table is None else self.stage.table)) / lamp[:, 2:]
        fallen = outside - fall[..., None] * (lamp[:, None] @ view.axes @ walls)
        there = shapes.halves.min(axis=-1) > 0
        seen = there & (outside < 0).all(axis=-1)
        shading = there & (np.minimum(outside, fallen) < 0).all(axis=-1)
        # In its own units a shape fills the cube from -1 to 1, rounded off along some axes.
        inward = turns.mT / np.maximum(shapes.halves, 1e-6)[..., None]
        ball = shapes.types == ELLIPSOID
        columns = [inward.reshape(*seen.shape, 9), -(inward @ centres[..., None])[..., 0]]
        columns += [ball | (shapes.types == CYLINDER), ball, shapes.colours**GAMMA]
        order = np.argsort(-1 * seen - shading, axis=1, kind="stable")
        # Few lengths of list, since each compiles anew.
        listed = np.zeros(
            (len(ids), 64 ** (1 + (seen.shape[1] > 64)) // 8 ** (seen.shape[1] > 64), 17)
        )
        order = order[:, : listed.shape[1]]
        listed[:, : order.shape[1]] = np.take_along_axis(np.dstack(columns), order[..., None], 1)
        counts = np.minimum([seen.sum(axis=1), shading.sum(axis=1)], order.shape[1]).T
        return {"shapes": listed, "counts": counts}

    def _dressing(self, ids: np.ndarray, view: View) -> dict[str, np.ndarray]:
        """The lights, and the patterns and colours of the table and the background."""
        stage, count = self.stage, len(ids)
        dice = stage.dice[ids, props.SPARE]
        paints, layers = dice[:, :20].reshape(count, 5, 4), dice[:, 20:50].reshape(count, 6, 5)
        table = props.stated_colour(stage, ids, "table")[:, None]
        drawn = paints[..., :3] ** [1, 1.5, 0.7]
        # Most real surfaces are lighter and darker shades of one hue.
        shades = table * [1, 0, 0] + drawn * [0.08, 0, 1] + table * [0, 1, 0] * (0.5 + drawn)
        drawn[:, :2] = np.where(paints[..., 3:] < 0.5, np.minimum(shades, [2, 1, 1]), drawn)[:, :2]
        colours = props.rgb(np.hstack([table, drawn]))
        texture, backdrop, size = stage.get(
            ids, "look/table_texture", "look/background", "look/texture_size"
        ).T
        colours[:, 3] = 0.6 + (colours[:, 3] - 0.6) * backdrop[:, None]
        # Two layers for the table, two for the background, one for things, one for the lamp.
        stretch = np.column_stack(
            [1 / size, 1 / size, *np.full((4, count), [[0.7], [1], [0.4], [1]])]
        )
        stretch[:, 5] /= 4 * stage.reach[ids]
        stretch *= 2 ** ((layers[..., 0] - 0.5) * [0, 3, 2, 3, 2, 2])
        angle = 2 * np.pi * layers[..., 1]
        heat = np.expm1(RADIATION / WAVELENGTHS / WHITE) / np.expm1(
            RADIATION / WAVELENGTHS / stage.get(ids, "light/temperature")
        )
        named = ("light/strength", "light/ambient", "light/unevenness", "look/mottling")
        named += ("look/highlights", "look/table_size")  # type: ignore[assignment]
        lens = view.lens - stage.middle[ids]
        return {name: stage.values[name][ids, 0] for name in named} | {
            "axes": view.axes,
            "lens": lens if stage.table is not None else lens * [1, 1, 0],
            "heading": np.column_stack([np.cos(6.3 * dice[:, 50]), np.sin(6.3 * dice[:, 50])]),
            "glow": heat / heat[:, 1:2],
            "shine": 8 * 12 ** dice[:, 51],
            "colours": colours,
            "covers": np.column_stack([texture, texture * dice[:, 52], backdrop, backdrop]),
            "layers": np.dstack(
                [
                    stretch * np.cos(angle),
                    stretch * np.sin(angle),
                    layers[..., 2:4],
                    np.floor(layers[..., 4] * len(patterns())),
                ]
            ),
        }


@cache
def _texels() -> Any:
    return jnp.asarray(patterns().ravel())


def _draw(frame: Frame, right: Any, up: Any, texels: Any) -> tuple[Triple, Any]:
    ray, axes, lens = [right, up, -1.0], frame["axes"], frame["lens"]
    outward = _times(axes, ray)  # in the world's frame, about the middle of the first view
    drop = -lens[2] / outward[2]
    spot = [lens[k] + drop * outward[k] for k in (0, 1)]
    cos, sin = frame["heading"]
    edge = jnp.maximum(abs(cos * spot[0] + sin * spot[1]), abs(cos * spot[1] - sin * spot[0]))
    table = (lens[2] > 0) & (drop > 0) & (edge < frame["look/table_size"])

    def nearer(k: Any, found: Any) -> Any:
        shape = frame["shapes"][k]
        inward, start = shape[:9].reshape(3, 3), list(shape[9:12])
        way = _times(inward, ray)
        depth = jnp.minimum(found[0], _entry(start, way, shape[12], shape[13]))
        point = [s + depth * w for s, w in zip(start, way, strict=True)]
        normal = _times(inward.T, _slope(point, shape[12], shape[13]))
        new = *normal, point[0] + 0.6 * point[2], point[1] + 0.8 * point[2], *shape[14:]
        return depth, *(
            jnp.where(depth < found[0], *pair) for pair in zip(new, found[1:], strict=True)
        )

    floor = jnp.where(table, drop, jnp.inf)
    flat = [jnp.broadcast_to(part, floor.shape) for part in (*axes[2], *[jnp.float32(0)] * 5)]
    seen, shading = frame["counts"].astype(int)
    depth, *found = jax.lax.fori_loop(0, seen, nearer, (floor, *flat))
    thing, void, normal = depth < floor, jnp.isinf(depth), _unit(found[:3])
    point = [jnp.where(void, 0, depth) * r + LIFT * n for r, n in zip(ray, normal, strict=True)]
    lamp = list(frame["lamp"])

    def shade(k: Any, lit: Any) -> Any:
        shape = frame["shapes"][k]
        inward = shape[:9].reshape(3, 3)
        start = [p + s for p, s in zip(_times(inward, point), shape[9:12], strict=True)]
        return jnp.where(_entry(start, _times(inward, lamp), shape[12], shape[13]) < 1e9, 0, lit)

    layers, toward = frame["layers"], _unit(ray)
    waves = _placed(layers[5], *(lens[k] + _dot(axes[k], point) for k in (0, 1)))
    lit = 1 - frame["light/unevenness"] * _wave(waves[0]) * (0.4 + 0.6 * _wave(waves[1]))
    lit = jax.lax.fori_loop(0, shading, shade, lit * frame["light/strength"])
    facing = _dot(normal, lamp)
    around = 0.7 + 0.3 * _dot(normal, axes[2])  # more comes from above
    diffuse = jnp.where(void, frame["light/strength"] / 2, lit * jnp.maximum(facing, 0))
    diffuse += frame["light/ambient"] * around
    halfway = _unit([a - b for a, b in zip(lamp, toward, strict=True)])
    gleam = frame["look/highlights"] * lit * jnp.exp(frame["shine"] * (_dot(normal, halfway) - 1))
    gleam = jnp.where(void | (facing < 0), 0, gleam)

    sky = _times(axes, toward)
    sky = [sky[0] + 0.7 * sky[2], sky[1] - 0.7 * sky[2]]
    covers = []
    for k in (0, 1):
        choices = (layers[4], found[3:5]), (layers[2 + k], sky), (layers[k], spot)
        places = zip(*([*_placed(layer, *at), layer[4]] for layer, at in choices), strict=True)
        u, v, pattern = (jnp.where(thing, a, jnp.where(void, b, c)) for a, b, c in places)
        u, v = (jnp.floor(SIDE * x).astype("int32") & (SIDE - 1) for x in (u, v))
        texel = texels.at[(pattern.astype("int32") * SIDE + v) * SIDE + u]
        covers.append(texel.get(mode="promise_in_bounds", wrap_negative_indices=False) / 255)
    light, mottle = [], 1 - frame["look/mottling"] * covers[0]
    for channel in range(3):
        paint = [jnp.where(void, *frame["colours"][k : k + 4 : 3, channel][::-1]) for k in range(3)]
        colour = paint[0]
        for k in (0, 1):
            cover = covers[k] * jnp.where(void, frame["covers"][2 + k], frame["covers"][k])
            colour += cover * (paint[1 + k] - colour)
        colour = jnp.where(thing, found[5 + channel] * mottle, colour**2 * (0.8 + 0.2 * colour))
        light.append(frame["glow"][channel] * (colour * diffuse + gleam))
    return light, depth


def _entry(start: Triple, way: Triple, round_xy: Any, round_z: Any) -> Any:
    """How many of `way` lead from `start` into a shape. From inside it, nothing does."""
    near, far = -jnp.inf, jnp.inf
    for s, w in zip(start, way, strict=True):
        inverse = 1 / (w + 1e-12)
        near = jnp.maximum(near, -s * inverse - abs(inverse))
        far = jnp.minimum(far, -s * inverse + abs(inverse))

    def product(a: Triple, b: Triple) -> Any:
        return round_xy * (a[0] * b[0] + a[1] * b[1]) + round_z * a[2] * b[2]

    inverse = 1 / (product(way, way) + 1e-12)
    middle = -product(start, way) * inverse
    closest = [s + middle * w for s, w in zip(start, way, strict=True)]
    room = 1 - product(closest, closest)
    half = jnp.sqrt(jnp.maximum(room, 0) * inverse)
    near, far = jnp.maximum(near, middle - half), jnp.minimum(far, middle + half)
    return jnp.where((near < far) & (near > 0), near, jnp.inf)


def _slope(point: Triple, round_xy: Any, round_z: Any) -> Triple:
    """The outward direction of a shape's surface at this point of it."""
    squares = [p * p for p in point]
    end = jnp.maximum(squares[0], squares[1])
    side = jnp.where(round_xy > 0, squares[0] + squares[1], end)
    across = [((round_xy > 0) | (s >= end)) & (side >= squares[2]) for s in squares[:2]]
    faces = *across, side < squares[2]
    return [jnp.where(face | (round_z > 0), p, 0) for face, p in zip(faces, point, strict=True)]


def _placed(layer: Any, x: Any, y: Any) -> list[Any]:
    """Turned, scaled and shifted into a pattern's own units."""
    return [layer[0] * x + layer[1] * y + layer[2], layer[0] * y - layer[1] * x + layer[3]]


def _wave(phase: Any) -> Any:
    """Nearly a sine from 0 to 1, at a fraction of the cost."""
    ramp = 2 * abs(phase - jnp.round(phase))
    return ramp * ramp * (3 - 2 * ramp)


def _times(matrix: Any, vector: Triple) -> Triple:
    return [_dot(row, vector) for row in matrix]


def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _unit(vector: Triple) -> Triple:
    inverse = jax.lax.rsqrt(_dot(vector, vector) + 1e-20)
    return [part * inverse for part in vector]
