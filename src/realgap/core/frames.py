"""The pictures of a run, in a file beside its log.

A line of JSON comes first. Each frame is then its time as a float64 and its pixels as float16,
little-endian, so that the file can grow frame by frame.
"""

import json
import math
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.vision import Shape

FORMAT_VERSION = 1
SUFFIX = ".frames"


def header(shape: Shape) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, "shape": shape}).encode() + b"\n"


def frame(time: float, image: np.ndarray) -> bytes:
    return np.array((time, image), _layout(image.shape)).tobytes()


def read_frames(log: str | Path) -> tuple[np.ndarray, np.ndarray]:
    """The times and the float16 pictures beside a log. Each stood until the next one's time.

    A last frame that a kill cut short is left out.
    """
    path = Path(log).with_suffix(SUFFIX)
    try:
        with path.open("rb") as file:
            about = json.loads(file.readline(1000))
            if (found := about["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {found}, newer than {FORMAT_VERSION}. Upgrade realgap."
                )
            height, width, channels = about["shape"]
            layout, room = _layout((height, width, channels)), path.stat().st_size - file.tell()
            frames = np.fromfile(file, layout, room // layout.itemsize)
        times, images = frames["time"], frames["image"]
        if not (math.prod(images.shape[1:]) and np.isfinite(images).all()):
            raise ValueError("a picture is empty or not finite")
        if not (np.isfinite(times).all() and (np.diff(times) > 0).all()):
            raise ValueError("its times do not rise")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is missing or damaged ({error}). Copy it with its log, from where `realgap "
            "deploy` wrote them."
        ) from None
    return times, images


def _layout(shape: tuple[int, ...]) -> np.dtype:
    return np.dtype([("time", "<f8"), ("image", "<f2", shape)])
