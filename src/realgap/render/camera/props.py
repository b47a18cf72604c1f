"""What is added to a scene only to be seen: colours, distractors and occluders."""

import numpy as np

from realgap.render.camera.shapes import BOX, CYLINDER, ELLIPSOID, Shapes
from realgap.sim.camera.stage import Stage, View
from realgap.sim.catalog import KINDS

DISTRACTORS, OCCLUDERS = (int(KINDS[f"look/{name}"].high) for name in ("distractors", "occluders"))
APART = 0.14  # turns of hue, at least, from the object's to a distractor's
CLEAR = 0.035  # m from the object's centre to a distractor's side, at least
# Which of an episode's dice decide what. A renderer has the rest.
PLACED, RODS, SPARE = slice(0, 72), slice(72, 96), slice(96, None)


def rgb(hsv: np.ndarray) -> np.ndarray:
    """Red, green and blue from hue, saturation and brightness, on the last axis."""
    sector = (6 * hsv[..., :1] + [5, 3, 1]) % 6
    return hsv[..., 2:] * (1 - hsv[..., 1:2] * np.clip(np.minimum(sector, 4 - sector), 0, 1))


def stated_colour(stage: Stage, ids: np.ndarray, thing: str) -> np.ndarray:
    """(robots, 3): hue, saturation and brightness."""
    return stage.get(ids, *(f"look/{thing}_{part}" for part in ("hue", "saturation", "brightness")))


def geom_colours(stage: Stage, ids: np.ndarray) -> np.ndarray:
    """(robots, geoms, 3). All but the object counts as robot."""
    robot, own = (rgb(stated_colour(stage, ids, thing))[:, None] for thing in ("robot", "object"))
    return np.where((stage.model.geom_bodyid == stage.rig.object)[:, None], own, robot)


def other_colours(stage: Stage, ids: np.ndarray, dice: np.ndarray) -> np.ndarray:
    """Colours that are clearly not the object's, from (robots, things, 3) dice."""
    hue = stage.get(ids, "look/object_hue") + APART + (1 - 2 * APART) * dice[..., 0]
    return rgb(np.stack([hue, np.sqrt(dice[..., 1]), 0.15 + 0.85 * dice[..., 2] ** 0.7], axis=-1))


def distractors(stage: Stage, ids: np.ndarray) -> Shapes:
    """Things of about the object's size, lying where the episode's first view is aimed."""
    dice = stage.dice[ids, PLACED].reshape(len(ids), DISTRACTORS, -1)
    halves = 0.007 + 0.018 * dice[..., :3] * [1.3, 1, 0.8]
    # Their places tell nothing of the object's, but for the room that they leave it.
    spots = stage.middle[ids, None, :2] + stage.reach[ids, None, None] * 2.6 * (
        dice[..., 3:5] - 0.5
    )
    gaps = np.linalg.norm(spots - stage.origin[ids, None, :2], axis=-1)
    there = np.arange(1, DISTRACTORS + 1) <= stage.get(ids, "look/distractors")
    there &= (gaps > CLEAR + halves.max(axis=-1)) & (stage.table is not None)
    # The last digits of a random number are random numbers too.
    heading, kind = np.pi * (1e3 * dice[..., 5] % 1), (4 * dice[..., 5]).astype(int)
    turns = about_z(heading)
    turns[kind == 3] = turns[kind == 3][..., [1, 2, 0]]  # a cylinder on its side
    height = np.where(kind == 3, halves[..., 1], halves[..., 2])
    return Shapes(
        np.dstack([spots, stage.middle[ids, 2:] + height]),
        turns,
        halves * there[..., None],
        np.array([BOX, ELLIPSOID, CYLINDER, CYLINDER])[kind],
        other_colours(stage, ids, dice[..., 6:]),
    )


def occluders(stage: Stage, ids: np.ndarray, view: View) -> Shapes:
    """Rods that move with the camera, a little in front of it, as cables do."""
    dice = stage.dice[ids, RODS].reshape(len(ids), OCCLUDERS, -1)
    distance = 0.03 + 0.02 * dice[..., 0]
    half = distance * np.tan(np.radians(stage.camera.field / 2))  # of the picture, there
    turns = about_z(2 * np.pi * dice[..., 1])[..., [1, 2, 0]]
    centres = turns[..., 0] * (0.9 * half * dice[..., 2])[..., None]
    centres[..., 2] = -distance
    radius = half * stage.get(ids, "look/occluder_size")
    there = np.arange(1, OCCLUDERS + 1) <= stage.get(ids, "look/occluders")
    return Shapes(
        view.lens[:, None] + centres @ view.axes.mT,
        view.axes[:, None] @ turns,
        np.dstack([radius, radius, 2 * half]) * there[..., None],
        np.full(there.shape, CYLINDER),
        other_colours(stage, ids, dice[..., 3:6]),
    )


def about_z(angle: np.ndarray) -> np.ndarray:
    cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros_like(angle)
    rows = [cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1]
    return np.stack(rows, axis=-1).reshape(*angle.shape, 3, 3)
