"""The pictures that a controller sees: from OpenCV or from the driver, fitted and watched."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.plant import Plant
from realgap.core.vision import Shape
from realgap.runtime.drivers.ports import library
from realgap.runtime.guard import Fault
from realgap.runtime.setup import WHERE, Setup

NARROWER = 1.02  # of the camera's field: a picture that needs less than this is taken whole
FURTHEST = 30  # m: a typical depth beyond this is in mm
KINDS = {1: "depth", 3: "colour", 4: "colour and depth"}  # by the number of channels


def framed(picture: np.ndarray, size: int, share: float = 1.0) -> np.ndarray:
    """The middle square, `share` of the height, as float32 (size, size, channels).

    Channels are red, green and blue, as uint8 or from 0 to 1, then depth in m. Each new pixel is
    the mean of those that it covers. One that is mostly holes in depth is a hole, 0.
    """
    height, width, channels = picture.shape
    side = min(max(round(share * height), 1), height, width)
    top, left = (height - side) // 2, (width - side) // 2
    square = picture[top : top + side, left : left + side]
    if picture.dtype == np.uint8:
        return _resized(square, size).astype(np.float32) / 255
    square = np.nan_to_num(square.astype(np.float32), posinf=0, neginf=0).clip(0, 1e3)
    small = _resized(square, size)
    if channels != 3:
        known = _resized((square[..., -1:] > 0).astype(np.float32), size)
        small[..., -1:] *= (known >= 0.5) / np.maximum(known, 0.5)
    return small


def fitted(picture: np.ndarray, setup: Setup, shape: Shape) -> np.ndarray:
    """A camera's picture, `framed` to the field that the task's camera has, if there is one."""
    (height, width, _), own, trained = picture.shape, setup.camera_field, setup.view.get("field")
    if not trained or picture.shape == shape:  # The latter was made for it, as by a simulator.
        return framed(picture, shape[0])
    if not own:
        raise InputError(
            f"The camera's pictures are {width} by {height}, and must be cut to the view that the "
            f"policy learned. Set `camera_field` {WHERE} to the degrees from their top to their "
            "bottom: see docs/deploy.md."
        )
    share = math.tan(math.radians(trained) / 2) / math.tan(math.radians(own) / 2)
    if share * height > NARROWER * min(height, width):
        most = 2 * math.atan(math.tan(math.radians(own) / 2) * min(1, width / height))
        raise InputError(
            f"The policy learned a view of {trained:g}°, and the camera gives only "
            f"{math.degrees(most):.0f}°. Lower `camera_field` under [task], and train again."
        )
    return framed(picture, shape[0], share)


class Feed:
    """One episode's pictures. Entering it opens the camera, and takes a first picture."""

    def __init__(self, plant: Plant, setup: Setup, shape: Shape) -> None:
        self.plant, self.setup, self.shape = plant, setup, shape
        self.fitted = partial(fitted, setup=setup, shape=shape)
        self.capture: _Capture | None = None
        self.image, self.arrived, self.last = np.zeros(0), 0.0, np.zeros(0)
        kind = KINDS.get(shape[2], f"{shape[2]} channels")
        if setup.camera and shape[2] != 3:
            raise InputError(
                f"The policy sees {kind}, and OpenCV gives only colour. Leave out `camera` "
                f"{WHERE}, and give the driver an `image` method: see docs/drivers.md."
            )
        if not setup.camera and not getattr(plant, "image", None):
            other = f"Give --camera, or `camera` {WHERE}, or give" if shape[2] == 3 else "Give"
            raise InputError(
                f"The policy sees {kind}, and there is no camera. {other} the driver an `image` "
                "method: see docs/drivers.md."
            )

    def __enter__(self) -> None:
        if self.setup.camera:
            lockstep = getattr(self.plant, "lockstep", False)
            self.capture = _Capture(self.setup.camera, self.fitted, lockstep)
        with suppress(InputError):  # A driver's pictures may need it, and loading takes periods.
            _opencv()

    def look(self, now: float) -> bool:
        """Whether `image` is new. `now` is in s from the episode's start."""
        image = self.capture.newest(now) if self.capture else self._from_driver()
        if image is not None:  # Rounded as it is stored, so that a log replays exactly.
            self.image, self.arrived = image.astype(np.float16), now
        if now - self.arrived > self.setup.camera_timeout + 1e-9:
            gap = now - self.arrived
            raise Fault("camera", f"No new picture has come for {gap:.3g} s (`camera_timeout`).")
        return image is not None

    def __exit__(self, *_: object) -> None:
        if self.capture:
            self.capture.close()

    def _from_driver(self) -> np.ndarray | None:
        if (picture := self.plant.image()) is None:  # type: ignore[attr-defined]
            return None
        picture = np.array(picture)  # A copy, as drivers reuse their buffers.
        picture = picture[0] if picture.ndim == 4 and len(picture) == 1 else picture
        picture = picture[..., None] if picture.ndim == 2 else picture
        whole = picture.dtype == np.uint8 and self.shape[2] == 3
        if picture.shape[2:] != self.shape[2:] or not (whole or picture.dtype.kind == "f"):
            raise InputError(
                f"The driver's `image` gave {picture.dtype} of shape {picture.shape}. It must be "
                f"floats of (height, width, {self.shape[2]}), with any depth in m."
            )
        # A sensor has noise, so the same picture again is an old one.
        if np.array_equal(picture, self.last, True) and not getattr(self.plant, "lockstep", False):
            return None
        self.last, image = picture, self.fitted(picture)
        if self.shape[2] > 1 and image[..., :3].max() > 1.01:
            raise InputError("The driver's `image` has colours over 1. Give them from 0 to 1.")
        if self.shape[2] != 3 and np.median(image[..., -1]) > FURTHEST:
            raise InputError(f"The driver's `image` has depths over {FURTHEST}. Give them in m.")
        return image


class _Capture:
    """OpenCV, in a thread that keeps only the newest picture. A file plays at its own rate.

    Beside a simulator in lockstep, a file follows the robot's time, and needs no thread.
    """

    def __init__(self, source: str, fitted: Callable, lockstep: bool) -> None:
        cv2, self.source, self.fitted = _opencv(), source, fitted
        filmed = Path(source).is_file()
        self.video = cv2.VideoCapture(int(source) if source.isdecimal() else source)
        self.closed, self.thread = threading.Event(), None
        self.pictures: list[np.ndarray] = []  # the newest, until it is taken
        self.lost, self.count, self.last = "", 0, np.zeros(0)
        try:
            if not self.video.isOpened() or not self._grab(False):
                raise InputError(
                    f"The camera {source} gives no picture. Name a free camera, by its number or "
                    "device, or a video file."
                )
            self.rate = (self.video.get(cv2.CAP_PROP_FPS) or 30.0) if filmed else 0.0  # Hz
        except BaseException:
            self.video.release()
            raise
        self.began = math.inf  # A file waits for the episode.
        if not (filmed and lockstep):
            self.thread = threading.Thread(target=self._run, daemon=True)
            self.thread.start()

    def newest(self, now: float) -> np.ndarray | None:
        self.began = min(self.began, time.monotonic() - now)
        if not self.thread:
            self._catch_up(now)
        if self.lost:
            raise Fault("camera", self.lost)
        return self.pictures.pop() if self.pictures else None

    def close(self) -> None:
        self.closed.set()
        if self.thread:
            self.thread.join(1)  # A read that hangs must not hold up the rest.
        else:
            self.video.release()

    def _run(self) -> None:
        try:
            while not self.lost and not self.closed.wait(0.002):
                if self.rate:
                    self._catch_up(time.monotonic() - self.began)
                elif not self._grab(True):
                    self.lost = f"The camera {self.source} was lost."
        except Exception as error:
            self.lost = f"The camera {self.source} failed: {error}"
        finally:
            self.video.release()

    def _catch_up(self, now: float) -> None:
        while not self.lost and not self.closed.is_set() and self.count <= now * self.rate + 1e-6:
            if not self._grab(False):
                self.lost = f"{Path(self.source).name} has ended."

    def _grab(self, live: bool) -> bool:
        got, picture = self.video.read()
        # A sensor has noise, so the same picture again is an old one.
        if got and not (live and np.array_equal(picture, self.last)):
            self.pictures[:] = [self.fitted(picture)[..., ::-1]]  # OpenCV has blue first.
        self.count, self.last = self.count + 1, picture
        return got


def _resized(square: np.ndarray, size: int) -> np.ndarray:
    if len(square) == size:
        return square
    cv2 = _opencv()
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA).reshape(size, size, -1)


def _opencv() -> Any:
    return library("cv2", "opencv-python-headless", "camera")
