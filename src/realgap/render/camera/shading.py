"""One picture, by rays against boxes, cylinders and ellipsoids. JAX compiles it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from realgap.render.camera.patterns import SIDE
from realgap.render.camera.sensor import Frame, stored

TEXELS = SIDE**2
LIFT = 2e-4  # m: a shadow's ray starts this far off its surface
Triple = list[Any]  # three arrays, or numbers. XLA is far quicker on these than on a stack.


def draw(frame: Frame, right: Any, up: Any, texels: Any) -> tuple[Triple, Any]:
    """The light and the depth of each ray. Vectors are in the camera's frame."""
    ray = [right, up, -1.0]
    spot, floor = table(frame, ray)
    depth, slope, mark = _nearest(frame, ray, floor)
    normal = [
        jnp.where(mark >= 0, s, level) for s, level in zip(slope, frame["axes"][2], strict=True)
    ]
    lights, paints = _lighting(frame, ray, depth, normal), frame["shapes"][:, 14:17]
    return painted(frame, ray, spot, depth, mark, lights, paints, texels), depth


def table(frame: Frame, ray: Triple) -> tuple[list[Any], Any]:
    """Where each ray meets the table's plane, and at what depth. Off the table it is infinite."""
    lens = frame["lens"]
    outward = _times(frame["axes"], ray)  # in the world's frame, about the middle of the first view
    drop = -lens[2] / outward[2]
    spot = [lens[k] + drop * outward[k] for k in (0, 1)]
    cos, sin = frame["heading"]
    edge = jnp.maximum(abs(cos * spot[0] + sin * spot[1]), abs(cos * spot[1] - sin * spot[0]))
    met = (lens[2] > 0) & (drop > 0) & (edge < frame["look/table_size"])
    return spot, jnp.where(met, drop, jnp.inf)


def painted(
    frame: Frame, ray: Triple, spot: Any, depth: Any, mark: Any, lights: Any, own: Any, texels: Any
) -> Triple:
    """The light of each ray. `own` is each thing's colour, and `mark` is -1 where there is none."""
    thing, void, (diffuse, gleam) = mark >= 0, depth == jnp.inf, stored(frame, *lights)
    sky, layers = _times(frame["axes"], _unit(ray)), frame["layers"]
    sky = [sky[0] + 0.7 * sky[2], sky[1] - 0.7 * sky[2]]
    covers = []
    for k in (0, 1):
        place = jnp.where(void, _texel(layers[2 + k], *sky), _texel(layers[k], *spot))
        if k == 0:
            place = jnp.where(
                thing, layers[4, 4].astype("int32") * TEXELS + (mark & TEXELS - 1), place
            )
        covers.append(_look_up(frame, texels, place) * np.float32(1 / 255))
    light, shape = [], jax.lax.div(jnp.maximum(mark, 0), np.int32(TEXELS))
    for channel in range(3):
        paints = frame["colours"][:, channel]
        colour = jnp.where(void, paints[3], paints[0])
        for k in (0, 1):
            cover = covers[k] * jnp.where(void, frame["covers"][2 + k], frame["covers"][k])
            colour += cover * (jnp.where(void, paints[4 + k], paints[1 + k]) - colour)
        plain = _look_up(frame, own[:, channel], shape)
        colour = jnp.where(thing, plain * (1 - frame["look/mottling"] * covers[0]), colour)
        light.append(frame["glow"][channel] * (_linear(colour) * diffuse + gleam))
    return light


def marked(frame: Frame, thing: Any, x: Any, y: Any) -> Any:
    """A thing's number, and the texel at this place of its surface, as one number."""
    return thing.astype("int32") * TEXELS + (_texel(frame["layers"][4], x, y) & TEXELS - 1)


def lamplight(frame: Frame, point: Triple) -> Any:
    """The lamp's strength at each point, if nothing shades it."""
    across = (frame["lens"][k] + _dot(frame["axes"][k], point) for k in (0, 1))
    waves = _placed(frame["layers"][5], *across)
    even = 1 - frame["light/unevenness"] * _wave(waves[0]) * (0.4 + 0.6 * _wave(waves[1]))
    return even * frame["light/strength"]


def mixed(frame: Frame, depth: Any, direct: Any, around: Any, gleam: Any) -> tuple[Any, Any]:
    """The light that a white surface scatters, and the lamp's reflection in it."""
    void = depth == jnp.inf
    around = frame["light/ambient"] * jnp.where(void, 1, around)
    diffuse = around + jnp.where(void, frame["light/strength"] / 2, direct)
    return diffuse, jnp.where(void, 0, frame["look/highlights"] * gleam)


def _linear(colour: Any) -> Any:
    """The light of a colour as a screen shows it: its power 2.2, to within 0.01."""
    return colour * colour * (0.75 + 0.25 * colour)


def _nearest(frame: Frame, ray: Triple, floor: Any) -> tuple[Any, Triple, Any]:
    """The depth, the normal, and which shape and texel each ray meets, or else -1."""

    def nearer(k: Any, found: Any) -> Any:
        shape = frame["shapes"][k]
        inward, start = shape[:9].reshape(3, 3), list(shape[9:12])
        way = _times(inward, ray)
        depth = jnp.minimum(found[0], _entry(start, way, shape[12], shape[13]))
        point = [s + depth * w for s, w in zip(start, way, strict=True)]
        # Every array that the loop carries costs a pass, so three numbers share one.
        normal = _times(inward.T * shape[17:], _slope(point, shape[12], shape[13]))
        packed = sum((500 * n + 512.5).astype("int32") << 10 * i for i, n in enumerate(normal))
        face = point[0] + 0.6 * point[2], point[1] + 0.8 * point[2]
        mark = marked(frame, k, *face)
        hit = depth < found[0]
        return depth, jnp.where(hit, packed, found[1]), jnp.where(hit, mark, found[2])

    none, count = jnp.full(floor.shape, -1, "int32"), frame["counts"][0].astype("int32")
    depth, packed, mark = jax.lax.fori_loop(0, count, nearer, (floor, none, none))
    return depth, _unit([(packed >> 10 * i & 1023) - 512.0 for i in range(3)]), mark


def _lighting(frame: Frame, ray: Triple, depth: Any, normal: Triple) -> tuple[Any, Any]:
    void, axes, lamp = depth == jnp.inf, frame["axes"], list(frame["lamp"])
    point = [jnp.where(void, 0, depth) * r + LIFT * n for r, n in zip(ray, normal, strict=True)]

    def shade(k: Any, lit: Any) -> Any:
        shape = frame["shapes"][k]
        inward = shape[:9].reshape(3, 3)
        start = [p + s for p, s in zip(_times(inward, point), shape[9:12], strict=True)]
        return jnp.where(_entry(start, _times(inward, lamp), shape[12], shape[13]) < 1e9, 0, lit)

    count, facing = frame["counts"][1].astype("int32"), _dot(normal, lamp)
    lit = jnp.where(facing < 0, 0, jax.lax.fori_loop(0, count, shade, lamplight(frame, point)))
    around = 0.7 + 0.3 * _dot(normal, axes[2])  # most from above
    halfway = _unit([a - b for a, b in zip(lamp, _unit(ray), strict=True)])
    gleam = lit * jnp.exp(frame["shine"] * (_dot(normal, halfway) - 1))
    return mixed(frame, depth, lit * facing, around, gleam)


def _entry(start: Triple, way: Triple, round_xy: Any, round_z: Any) -> Any:
    """How many of `way` lead from `start` into a shape. From inside it, nothing does."""
    near, far = jnp.float32(-jnp.inf), jnp.float32(jnp.inf)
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


def _texel(layer: Any, x: Any, y: Any) -> Any:
    u, v = (jnp.floor(SIDE * z).astype("int32") & SIDE - 1 for z in _placed(layer, x, y))
    return (layer[4].astype("int32") * SIDE + v) * SIDE + u


def _look_up(frame: Frame, table: Any, places: Any) -> Any:
    cells = table.at[stored(frame, places)[0]]
    return stored(frame, cells.get(mode="promise_in_bounds", wrap_negative_indices=False))[0]


def _wave(phase: Any) -> Any:
    """Nearly a sine from 0 to 1, at a fraction of the cost."""
    ramp = 2 * abs(phase - jnp.floor(phase + 0.5))
    return ramp * ramp * (3 - 2 * ramp)


def _times(matrix: Any, vector: Triple) -> Triple:
    return [_dot(row, vector) for row in matrix]


def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _unit(vector: Triple) -> Triple:
    inverse = jax.lax.rsqrt(_dot(vector, vector) + 1e-20)
    return [part * inverse for part in vector]
