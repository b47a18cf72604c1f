"""Videos by ray casting, which needs no display, no OpenGL and no graphics card."""

import importlib
import io
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from realgap.core.errors import InputError
from realgap.core.files import write_atomic
from realgap.core.progress import Progress
from realgap.validate.show import Show

WIDTH, HEIGHT, INSET = 480, 360, 128
FRAME = 0.04  # s, or the nearest whole number of control periods
FOCUS = 1.4  # the focal length, in heights of the picture
SKY, TILES = np.array([0.93, 0.95, 0.98]), np.array([[0.84, 0.85, 0.87], [0.76, 0.78, 0.81]])
SUN = np.array([0.3, -0.4, 0.87])
VISIBLE = np.array([1, 1, 1, 0, 0, 0], np.uint8)  # the groups of geoms that MuJoCo's viewer shows


def write_video(
    show: Show, episodes: int, path: Path, progress: Progress, say: Callable[[str], object]
) -> None:
    kind, period = path.suffix.lower(), show.policy.interface.period
    if kind not in (".gif", ".webp", ".mp4"):
        raise InputError(f"{path}: a video's name must end in .gif, .webp or .mp4.")
    every = max(1, round(FRAME / period))
    frames = _frames(show, episodes, every, progress, say)
    if kind == ".mp4":
        write_atomic(path, _mp4(_ffmpeg(path), frames, every * period))
        return
    if kind == ".gif":
        frames = (
            frame.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
            for frame in frames
        )
    content, options = io.BytesIO(), {"duration": round(1000 * every * period), "loop": 0}
    next(frames).save(content, kind[1:], save_all=True, append_images=list(frames), **options)
    write_atomic(path, content.getvalue())


def _frames(
    show: Show, episodes: int, every: int, progress: Progress, say: Callable[[str], object]
) -> Iterator[Image.Image]:
    camera, font, seconds = Camera(show), ImageFont.load_default(14), show.world.task.seconds
    for step, moment in enumerate(show.moments(episodes)):
        if step % every and not moment.ending:
            continue
        frame = Image.fromarray(camera.picture(fresh=moment.time < 1.5 * every * camera.period))
        if moment.image is not None:
            frame.paste(_inset(moment.image), (WIDTH - INSET - 8, 8))
        words = f"episode {moment.episode}   {moment.time:4.1f} s   {moment.ending}\n{moment.goal}"
        ImageDraw.Draw(frame).text((10, 8), words, (31, 41, 51), font)
        done = (moment.episode - 1 + min(moment.time / seconds, 0.999)) / episodes
        progress("play", done, f"episode {moment.episode}")
        yield from [frame] * (round(0.8 / (every * camera.period)) if moment.ending else 1)
        if moment.ending:
            say(f"Episode {moment.episode}: {moment.ending}.")
    progress("play", 1.0, f"{episodes} episodes")


def _inset(image: np.ndarray) -> Image.Image:
    """What the policy sees: its colours, or else its depth, lighter where nearer."""
    if image.shape[2] < 3:
        image = np.where(image > 0, 1 / (1 + image / 0.2), 0).repeat(3, axis=2)
    small = Image.fromarray(np.uint8(255 * image[..., :3].clip(0, 1)))
    return small.resize((INSET, INSET), Image.Resampling.NEAREST)


class Camera:
    """It follows a robot that travels, and faces the first hinge of one that does not.

    Where there is an object to handle, it looks at that from nearby.
    """

    def __init__(self, show: Show) -> None:
        self.show, self.period, rig = show, show.policy.interface.period, show.rig
        self.target = np.zeros(3)
        self.distance = show.size * (2.6 if rig.robot.floating else 3.4)
        heading, pitch = 2.1, -0.35
        if show.drawn and rig.robot.floating:  # From further off, to show where it is going.
            self.distance, pitch = 4 * self.distance, -0.9 if len(show.drawn) == 2 else pitch
        mujoco.mj_kinematics(show.model, show.data)
        if not rig.robot.floating and abs((axis := show.data.xaxis[rig.joint_ids[0]])[2]) < 0.5:
            heading, pitch = np.arctan2(axis[1], axis[0]) + np.pi + 0.3, -0.1
        if rig.object >= 0:
            self.distance, heading, pitch = 1.6 * show.size, 2.1, -0.35
        self.ahead = np.append(
            np.cos(pitch) * np.array([np.cos(heading), np.sin(heading)]), np.sin(pitch)
        )
        right = np.array([np.sin(heading), -np.cos(heading), 0])
        down, across = np.mgrid[:HEIGHT, :WIDTH].reshape(2, -1, 1) + 0.5
        rays = FOCUS * HEIGHT * self.ahead + (across - WIDTH / 2) * right
        rays += (down - HEIGHT / 2) * np.cross(self.ahead, right)
        self.rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)
        model = show.model
        self.colours = model.geom_rgba[:, :3].copy()
        coated = model.geom_matid >= 0
        self.colours[coated] = model.mat_rgba[model.geom_matid[coated], :3]
        self.ground = np.isin(
            model.geom_type, [mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD]
        )

    def picture(self, fresh: bool) -> np.ndarray:
        """(height, width, 3) bytes. With `fresh`, the camera jumps to the robot."""
        base = self.show.data.xpos[self.show.rig.bodies[0]]
        if (loose := self.show.rig.object) >= 0:
            base = (
                np.append(self.show.data.xpos[loose, :2], 0.3 * self.show.size)
                if fresh
                else self.target
            )
        self.target = base.copy() if fresh else self.target + 0.3 * (base - self.target)
        eye = self.target - self.distance * self.ahead
        geoms, far, normals = self._cast(eye, self.rays)
        hit = np.flatnonzero(geoms >= 0)
        geoms, far, normals = geoms[hit], far[hit, None], normals[hit]
        points, colours, ground = (
            eye + far * self.rays[hit],
            self.colours[geoms],
            self.ground[geoms],
        )
        tile = 10.0 ** np.round(np.log10(self.distance / 3)) / 2
        colours[ground] = TILES[np.floor(points[ground, :2] / tile).sum(axis=1).astype(int) % 2]
        light = 0.5 + 0.35 * np.maximum(normals @ SUN, 0) + 0.25 * np.abs(normals @ self.ahead)
        under = self.target - SUN * self.target[2] / SUN[2]
        shady = np.flatnonzero(
            ground & (np.linalg.norm(points - under, axis=1) < 1.2 * self.show.size)
        )
        if len(shady):  # A shadow shows whether a foot is on the ground.
            lamp = self.target + 20 * self.distance * SUN
            blocker = self._cast(lamp, points[shady] - lamp)[0]
            light[shady[(blocker >= 0) & self.show.parts[blocker]]] *= 0.65
        haze = np.clip(far / self.distance / 4 - 0.3, 0, 1)
        picture = np.tile(SKY, (len(self.rays), 1))
        picture[hit] = colours * light[:, None] * (1 - haze) + SKY * haze
        return (255 * np.minimum(picture, 1)).astype(np.uint8).reshape(HEIGHT, WIDTH, 3)

    def _cast(self, start: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, ...]:
        count, show = len(rays), self.show
        geoms, far, normals = np.zeros(count, np.int32), np.zeros(count), np.zeros(3 * count)
        seen = start, rays.ravel(), VISIBLE, True, -1
        mujoco.mj_multiRay(show.model, show.data, *seen, geoms, far, normals, count, 1e4)
        return geoms, far, normals.reshape(-1, 3)


def _ffmpeg(path: Path) -> str:
    try:
        return shutil.which("ffmpeg") or importlib.import_module("imageio_ffmpeg").get_ffmpeg_exe()
    except (ImportError, RuntimeError):
        raise InputError(
            f"{path}: MP4 needs ffmpeg. Install it, or `pip install imageio-ffmpeg`, or end the "
            "name in .gif or .webp."
        ) from None


def _mp4(ffmpeg: str, frames: Iterator[Image.Image], seconds: float) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        raw, film = Path(folder, "frames"), Path(folder, "film.mp4")
        with raw.open("wb") as file:
            file.writelines(frame.tobytes() for frame in frames)
        given = f"-f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r {1 / seconds:g}".split()
        command = [ffmpeg, "-v", "error", *given, "-i", str(raw), "-pix_fmt", "yuv420p", str(film)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise InputError(f"{ffmpeg} failed: {said} End the name in .gif instead.")
        return film.read_bytes()
