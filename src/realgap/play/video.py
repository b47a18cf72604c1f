"""A policy's episodes as a video."""

import importlib
import io
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from realgap.core.errors import InputError
from realgap.core.files import write_atomic
from realgap.core.progress import Progress
from realgap.play.episodes import Show
from realgap.render.spectator import SIZE, Painter

INSET = 128  # pixels a side
FRAME = 0.04  # s, or the nearest whole number of control periods


def write_video(
    show: Show, episodes: int, path: Path, progress: Progress, say: Callable[[str], object]
) -> None:
    kind, every = path.suffix.lower(), max(1, round(FRAME / show.period))
    if kind not in (".gif", ".webp", ".mp4"):
        raise InputError(f"{path}: a video's name must end in .gif, .webp or .mp4.")
    frames, seconds = _frames(show, episodes, every, progress, say), every * show.period
    if kind == ".mp4":
        write_atomic(path, _mp4(_ffmpeg(path), frames, seconds))
        return
    content, options = io.BytesIO(), {"duration": round(1000 * seconds), "loop": 0}
    options["optimize"] = False  # It would double the time that a GIF's encoding takes.
    frames = _in_few_colours(frames) if kind == ".gif" else frames
    next(frames).save(content, kind[1:], save_all=True, append_images=frames, **options)
    write_atomic(path, content.getvalue())


def _frames(
    show: Show, episodes: int, every: int, progress: Progress, say: Callable[[str], object]
) -> Iterator[Image.Image]:
    painter, font = Painter(show.scenery), ImageFont.load_default(14)
    for step, moment in enumerate(show.moments(episodes)):
        if step % every and not moment.ending:
            continue
        frame = painter.picture()
        if moment.image is not None:
            frame.paste(_inset(moment.image), (SIZE[0] - INSET - 8, 8))
        words = f"episode {moment.episode}   {moment.time:4.1f} s   {moment.ending}\n{moment.goal}"
        ImageDraw.Draw(frame).text((10, 8), words, (31, 41, 51), font)
        done = (moment.episode - 1 + min(moment.time / show.env.task.seconds, 0.999)) / episodes
        progress("play", done, f"episode {moment.episode}")
        yield from [frame] * (round(0.8 / (every * show.period)) if moment.ending else 1)
        if moment.ending:
            say(f"Episode {moment.episode}: {moment.ending}.")
    progress("play", 1.0, f"{episodes} episodes")


def _in_few_colours(frames: Iterator[Image.Image]) -> Iterator[Image.Image]:
    """Choosing a palette costs more than drawing a frame, so many frames share one."""
    for number, frame in enumerate(frames):
        if number % 25 == 0:
            palette = frame.quantize(255, Image.Quantize.MAXCOVERAGE)
        yield frame.quantize(palette=palette, dither=Image.Dither.NONE)


def _inset(image: np.ndarray) -> Image.Image:
    """What the policy sees: its colours, or else its depth, lighter where nearer."""
    if image.shape[2] < 3:
        image = np.where(image > 0, 1 / (1 + image / 0.2), 0).repeat(3, axis=2)
    small = Image.fromarray(np.uint8(255 * image[..., :3].clip(0, 1)))
    return small.resize((INSET, INSET), Image.Resampling.NEAREST)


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
        given = f"-f rawvideo -pix_fmt rgb24 -s {SIZE[0]}x{SIZE[1]} -r {1 / seconds:g}".split()
        quick = ["-pix_fmt", "yuv420p", "-preset", "veryfast"]
        command = [ffmpeg, "-v", "error", *given, "-i", str(raw), *quick, str(film)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise InputError(f"{ffmpeg} failed: {said} End the name in .gif instead.")
        return film.read_bytes()
