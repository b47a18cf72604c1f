"""What the report plays in 3D, and the library that plays it."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from realgap.core import rotation
from realgap.core.robot import Robot
from realgap.render.film import Clip, Film, Layer, Packed, shoot
from realgap.render.meshes import Geom, primitive
from realgap.render.scenery import PAINTS, Part, Scenery, Viewpoint
from realgap.report.plots import CURVES
from realgap.sim.loops import close_loops
from realgap.sim.rig import POSE, Rig

WINDOWS = "Small error", "Median error", "Large error", "Largest error"
SLOW = 0.25  # of real time
GHOST = 0.55  # the opacity of a simulated robot


@cache
def library() -> str:
    """three.js. It comes with trimesh, in a page whose own program is started by its last line."""
    import trimesh
    from trimesh.viewer.notebook import scene_to_html

    page = scene_to_html(trimesh.creation.box().scene())
    return page.partition("<script>")[2].rpartition("init();")[0]


def replayed(robot: Robot, examples: Mapping[str, Any]) -> Film:
    """A fit's held-out windows: the log, and over it the nominal and the identified model."""
    film, scenery = Film(), Scenery(rig := Rig(robot))
    curves, parts = examples.get("poses", examples), scenery.parts()  # Early fits had fewer.
    moving = [part for part in parts if scenery.model.body_treeid[part.body] >= 0]
    still = [part for part in parts if scenery.model.body_treeid[part.body] < 0]
    for k, (title, where) in enumerate(zip(WINDOWS, examples["titles"], strict=True)):
        layers: list[Layer] = []
        for key, name, colour in reversed(CURVES):  # The camera follows the last: the log.
            qpos = _configurations(rig, curves["channels"], np.array(curves[key][k], float))
            poses, focus = shoot(scenery, ({"qpos": row} for row in qpos))
            look = (name, "#9aa5b1", 1) if key == "measured" else (name, colour, GHOST)
            layers.insert(0, film.layer(moving, poses, *look))
        layers += [film.layer(still, poses)] if still else []
        seen = Packed.of(focus), scenery.viewpoint, scenery.floor, SLOW
        film.clips.append(Clip(title, f"From {where}.", examples["spacing"], layers, *seen))
    return film


def _configurations(rig: Rig, channels: list[str], values: np.ndarray) -> np.ndarray:
    """(samples, nq). What the log lacks stays at home, unless the mechanism moves it."""
    places = {f"{j.name}.position": at for j, at in zip(rig.robot.joints, rig.qpos, strict=True)}
    for body, start in (rig.tracked | ({"base": 0} if rig.robot.floating else {})).items():
        places |= {f"{body}.{quantity}": start + k for k, quantity in enumerate(POSE)}
    qpos, samples = np.tile(rig.home, (len(values), 1)), np.arange(len(values))
    for channel, column in zip(channels, values.T, strict=True):
        if channel in places and (known := np.isfinite(column)).any():
            qpos[:, places[channel]] = np.interp(samples, samples[known], column[known])
    rig.follow(qpos, qvel := np.zeros((len(qpos), rig.model.nv)))
    if rig.slack.any():
        close_loops(rig.model, qpos, qvel, rig.slack)
    return qpos


def from_lines(stored: Mapping[str, Any]) -> Film:
    """Early verdicts hold their first trials as lines: (trials, frames, lines, 2 ends, 3) in m."""
    film = Film()
    for k, ends in enumerate(np.array(stored["points"], float)):
        size, spans = max(np.ptp(ends, axis=(1, 2)).max(), 0.1), np.diff(ends, axis=2)[:, :, 0]
        turns = rotation.cross(np.array([0, 0, 1.0]), spans) + 1e-9
        tilts = np.arctan2(np.hypot(spans[..., :1], spans[..., 1:2]), spans[..., 2:])
        quats = rotation.from_vector(turns * tilts / np.linalg.norm(turns, axis=2, keepdims=True))
        rods = [
            Part(body, primitive(Geom.mjGEOM_CAPSULE, np.array([size / 40, half])), PAINTS[0][:3])
            for body, half in enumerate(np.linalg.norm(spans[0], axis=1) / 2)
        ]
        layers = [film.layer(rods, np.dstack([ends.mean(axis=2), quats]))]
        seen = Packed.of(ends[:, 0, 0]), Viewpoint(2.1, -0.2, 3.5 * size), None
        caption = f"It {'succeeded' if stored['success'][k] else 'failed'}."
        film.clips.append(Clip(f"Trial {k + 1}", caption, float(stored["period"]), layers, *seen))
    return film
