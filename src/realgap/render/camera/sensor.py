"""A real camera's lens and sensor: from the light of a scene to a picture with faults."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ive

from realgap.render.camera import patterns
from realgap.sim.camera.mount import CHANNELS
from realgap.sim.camera.stage import Stage

CHUNK = 32  # robots a compiled call, so that no number of them compiles anew
TAPS = 4  # pixels each way that a blur reaches
GREY = 0.18  # the mean light that auto-exposure aims for, over white
LUMINANCE = (0.21, 0.72, 0.07)
EDGE = 1.06  # a step in depth by this ratio between neighbours is an edge
FAULTS = ("vignette", "exposure", "auto_exposure", "black_level", "gamma", "saturation")
DEPTH_FAULTS = tuple(f"depth_{fault}" for fault in ("noise", "holes", "edges", "near", "far"))
Frame = Mapping[str, Any]  # the numbers that describe one picture
# From a frame, the slopes of its rays to the right and up, and whatever all frames share:
# three (size, size) arrays of light, and one of depth, which is infinite where nothing is.
Draw = Callable[[Frame, Any, Any, Any], tuple[list[Any], Any]]


class Sensor:
    """Whichever renderer draws a scene, the lens and the faults are these."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.camera = stage, stage.camera
        self._stops = np.zeros(len(stage.dice))  # what auto-exposure adds at present

    def slopes(self, ids: np.ndarray) -> np.ndarray:
        """(robots, 2): a ray's slope to the right and up, one half picture from the axis."""
        zoom, aspect = self.stage.get(ids, "camera/zoom", "camera/aspect").T
        return np.tan(np.radians(self.camera.field / 2)) / np.column_stack([zoom * aspect, zoom])

    def widest(self, ids: np.ndarray) -> np.ndarray:
        """(robots, 2): no ray of the picture has a greater slope."""
        far = 1 + 2 * np.abs(self.stage.get(ids, "camera/centre_x", "camera/centre_y"))
        barrel = np.maximum(self.stage.get(ids, "camera/distortion"), 0)
        return self.slopes(ids) * far * (1 + barrel * np.sum(far**2, axis=1, keepdims=True))

    def pictures(self, ids: np.ndarray, draw: Draw, scenes: Frame, shared: Any = ()) -> np.ndarray:
        """Each array of `scenes` has one row a robot."""
        frames = {**scenes, **self._faults(ids)}
        layout = tuple((name, array.shape[1:]) for name, array in frames.items())
        columns = [array.reshape(len(ids), -1) for array in frames.values()]
        rows = np.zeros((len(ids) + -len(ids) % CHUNK, sum(c.shape[1] for c in columns)), "f")
        np.concatenate(columns, axis=1, out=rows[: len(ids)])
        size, kind = self.camera.size, self.camera.kind
        take = partial(_take, draw, layout, kind, size, _noises(size), shared)
        starts = range(0, len(ids), CHUNK)
        taken = [take(rows[k : k + CHUNK], min(CHUNK, len(ids) - k)) for k in starts]
        pictures = np.empty((len(ids), *self.camera.shape), np.float32)
        for k, (planes, stops) in zip(starts, taken, strict=True):
            own = ids[k : k + CHUNK]
            channels = list(np.asarray(planes)[: len(own)].swapaxes(0, 1))
            np.stack(channels, axis=-1, out=pictures[k : k + CHUNK])
            self._stops[own] = np.asarray(stops)[: len(own)]
        self.stage.unseen[ids] = 0
        return pictures

    def _faults(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        stage = self.stage
        named = (*FAULTS, *DEPTH_FAULTS, "distortion", "shot_noise", "read_noise")
        faults = {name: stage.values[f"camera/{name}"][ids, 0] for name in named}
        warm, green, time, blur = stage.get(
            ids, "camera/white_balance", "camera/tint", "camera/exposure_time", "camera/blur"
        ).T
        spot = ive(np.arange(-TAPS, TAPS + 1), blur[:, None] ** 2)  # the Gaussian of a grid
        return faults | {
            "slopes": self.slopes(ids),
            "centre": 2 * stage.get(ids, "camera/centre_x", "camera/centre_y"),
            "gains": 2 ** np.column_stack([warm / 2, green, -warm / 2]),
            "spot": spot / spot.sum(axis=1, keepdims=True),
            "stops": self._stops[ids],
            "kept": np.exp(-np.maximum(stage.unseen[ids], 1e-6) / np.maximum(time, 1e-9)),
            "chance": stage.rng.random((len(ids), 6, 2)),
        }


def stored(frame: Frame, *arrays: Any) -> Any:
    """The arrays, each worked out once and in a loop of its own.

    XLA fuses all that it can, and one look-up or shift then keeps a whole formula from being
    vectorised. It drops its own barriers before fusing, but cannot fuse through a branch.
    """
    return jax.lax.cond(frame["gamma"] > 0, lambda: arrays, lambda: tuple(0 * a for a in arrays))


@partial(
    jax.jit, static_argnums=(0, 1, 2, 3), compiler_options={"xla_cpu_enable_fast_min_max": True}
)
def _take(
    draw: Draw, layout: Any, kind: str, size: int, noises: Any, shared: Any, rows: Any, count: Any
) -> Any:
    """One picture after another: each stays in the processor's cache, and skips its own work."""
    ends = np.cumsum([int(np.prod(shape)) for _, shape in layout])[:-1]
    edge = (2 * np.arange(size, dtype=np.float32) + 1) / size - 1
    corner = (edge[None, :] ** 2 + edge[:, None] ** 2) / 2

    def one(k: Any, taken: Any) -> Any:
        parts = zip(layout, jnp.split(rows[k], ends), strict=True)
        frame = {name: part.reshape(shape) for (name, shape), part in parts}
        across, up = edge[None, :] - frame["centre"][0], -edge[:, None] - frame["centre"][1]
        bend = 1 + frame["distortion"] * (across**2 + up**2)
        slopes = across * bend * frame["slopes"][0], up * bend * frame["slopes"][1]
        light, depth = draw(frame, *slopes, shared)
        chance = [
            jax.lax.dynamic_slice(field, (place * size * 3).astype(int), (size, size))
            for field, place in zip(noises, frame["chance"], strict=True)
        ]
        planes: list[Any] = []
        stops = 0
        if kind != "depth":
            light = [plane * (1 - frame["vignette"] * corner) for plane in light]
            planes, stops = _colours(_blurred(light, frame), frame, stored(frame, *chance[:3]))
        if kind != "colour":
            planes.append(_depth(depth, frame, *stored(frame, *chance[3:])))
        picture = jnp.stack(stored(frame, *planes))
        return taken[0].at[k].set(picture), taken[1].at[k].set(stops)

    channels = len(range(4)[CHANNELS[kind]])
    empty = jnp.zeros((CHUNK, channels, size, size), "f"), jnp.zeros(CHUNK, "f")
    return jax.lax.fori_loop(0, count, one, empty)


def _blurred(light: list[Any], frame: Frame) -> Any:
    size = len(light[0])
    planes = jnp.stack(stored(frame, *light))
    for axis in (1, 2):
        ends = [
            jax.lax.slice_in_dim(planes, k, k + 1, axis=axis).repeat(TAPS, axis)
            for k in (0, size - 1)
        ]
        (wide,) = stored(frame, jnp.concatenate([ends[0], planes, ends[1]], axis))
        shifted = (jax.lax.slice_in_dim(wide, k, k + size, axis=axis) for k in range(2 * TAPS + 1))
        (planes,) = stored(
            frame, sum(w * part for w, part in zip(frame["spot"], shifted, strict=True))
        )
    return planes


def _colours(light: Any, frame: Frame, normals: list[Any]) -> tuple[list[Any], Any]:
    metered = jnp.mean(light, axis=(1, 2)) @ np.array(LUMINANCE, "f")
    wanted = frame["auto_exposure"] * jnp.clip(jnp.log2(GREY / (metered + 1e-9)), -5, 5)
    stops = wanted + frame["kept"] * (frame["stops"] - wanted)
    gains = frame["gains"] * 2 ** (frame["exposure"] + stops)
    black, values = frame["black_level"], []
    for channel, normal in enumerate(normals):
        signal = light[channel] * gains[channel]
        signal += normal * jnp.sqrt(frame["shot_noise"] ** 2 * signal + frame["read_noise"] ** 2)
        signal = jnp.clip((signal - black) * (1 / (1 - black)), 1e-20, 1)
        values.append(jnp.exp(jnp.log(signal) * (1 / frame["gamma"])))
    grey = sum(weight * value for weight, value in zip(LUMINANCE, values, strict=True))
    values = [jnp.clip(grey + frame["saturation"] * (value - grey), 0, 1) for value in values]
    return [jnp.floor(255 * value + 0.5) / 255 for value in values], stops


def _depth(depth: Any, frame: Frame, normal: Any, even: Any, patches: Any) -> Any:
    (around,) = stored(frame, jnp.pad(depth, 1, constant_values=jnp.inf))
    nearest = jnp.minimum(
        jnp.minimum(around[:-2, 1:-1], around[2:, 1:-1]),
        jnp.minimum(around[1:-1, :-2], around[1:-1, 2:]),
    )
    lost = (depth > EDGE * nearest) & (even < frame["depth_edges"])
    lost |= (patches < frame["depth_holes"]) | (depth < frame["depth_near"])
    read = jnp.maximum(depth + frame["depth_noise"] * depth**2 * normal, 0)
    return jnp.where((depth < frame["depth_far"]) & ~lost, read, 0)


@cache
def _noises(size: int) -> list[Any]:
    """Fields from which each picture cuts its own: quicker by far than drawing anew."""
    rng, shape = np.random.default_rng(0), (4 * size, 4 * size)
    # Patches keep their share of the picture at any size.
    texels = np.arange(4 * size) * patterns.SIDE // (4 * size)
    patches = patterns.noise(rng, 0, 30)[np.ix_(texels, texels)]
    fields = [*rng.standard_normal((4, *shape)), rng.random(shape), patches]
    # The work follows its data. A GPU would be slow at one small picture after another.
    return jax.device_put([field.astype("f") for field in fields], jax.devices("cpu")[0])
