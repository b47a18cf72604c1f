"""Motion in 3D as plain values, which a stage can store and a page can play."""

import base64
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from realgap.core.files import write_json
from realgap.render.scenery import Fields, Part, Scenery, Viewpoint
from realgap.schema import load

FORMAT_VERSION = 1
UNIT = 5e-5  # m, and of a quaternion: to which they are rounded


@dataclass(frozen=True)
class Packed:
    """Rows of numbers: each less the one before, in `unit`s, as int32 through zlib and base64."""

    columns: int
    unit: float
    data: str

    @staticmethod
    def of(rows: np.ndarray, unit: float = UNIT) -> "Packed":
        whole = np.round(rows.reshape(len(rows), -1) / unit).clip(-1e9, 1e9)
        steps = np.diff(whole, axis=0, prepend=0).astype("<i4").tobytes()
        return Packed(whole.shape[1], unit, base64.b64encode(zlib.compress(steps, 4)).decode())


@dataclass(frozen=True)
class Layer:
    """A scene in motion. With a `colour`, all its parts have that one."""

    parts: list[tuple[int, int, tuple[float, float, float]]]  # a body, a mesh and a colour each
    poses: Packed  # a row a frame: each body's position and quaternion
    name: str = ""
    colour: str = ""
    opacity: float = 1.0


@dataclass(frozen=True)
class Clip:
    title: str
    caption: str
    period: float  # s between frames
    layers: list[Layer]
    focus: Packed  # a row a frame
    viewpoint: Viewpoint
    floor: float | None  # m
    speed: float = 1.0  # at which to play it


@dataclass(frozen=True)
class Film:
    """Clips, and the vertices and faces that they share."""

    meshes: list[tuple[Packed, Packed]] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)

    def layer(self, parts: Sequence[Part], poses: np.ndarray, *look: object) -> Layer:
        """`poses` is (frames, bodies, 7). `look` is a name, a colour and an opacity."""
        bodies, listed = sorted({part.body for part in parts}), []
        for body, (vertices, faces), colour, _ in parts:
            if (mesh := (Packed.of(vertices), Packed.of(faces, 1))) not in self.meshes:
                self.meshes.append(mesh)
            listed.append((bodies.index(body), self.meshes.index(mesh), colour))
        return Layer(listed, Packed.of(poses[:, bodies]), *look)  # type: ignore[arg-type]

    def save(self, path: Path) -> None:
        write_json(path, asdict(self), FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Film":
        return load(Film, path, FORMAT_VERSION)


def shoot(scenery: Scenery, frames: Iterable[Fields]) -> tuple[np.ndarray, np.ndarray]:
    """The scenery's `poses` and its `focus`, with a row for each frame."""
    poses, focus = [], []
    for frame in frames:
        scenery.show(frame)
        poses.append(scenery.poses)
        focus.append(scenery.focus)
    return np.array(poses), np.array(focus)
