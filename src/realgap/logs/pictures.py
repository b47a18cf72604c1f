"""The pictures that go with a log: a LeRobot data set's, or those in a file beside it."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core import frames
from realgap.core.errors import InputError, unknown
from realgap.core.log import Log
from realgap.logs.formats.parquet import lerobot_info

BESIDE = (frames.SUFFIX, ".mp4", ".mkv", ".mov", ".avi")
SHORT = 0.25  # s by which a video may end before its log


@dataclass(frozen=True)
class VideoFile:
    """Where a log's pictures are."""

    path: Path
    start: float = 0.0  # s into a video at which the log's clock reads zero
    column: str = ""  # of a Parquet file that holds a picture in each row


def find_video(log: Log, camera: str | None = None) -> VideoFile:
    """`camera` picks among a data set's, by its name or the end of that."""
    source = log.source or Path(log.name)
    if not (info := lerobot_info(source)):
        for path in filter(Path.is_file, map(source.with_suffix, BESIDE)):
            return VideoFile(path, -float(log.time[0]))
        raise InputError(
            f"{log.name} has no pictures, which `camera` under [task] in realgap.toml asks for. "
            f"Put its video beside it as {source.with_suffix('.mp4').name}, or give a LeRobot data "
            "set or the logs of `realgap deploy`."
        )
    try:
        file = _in_data_set(info, source, log.episode, camera)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{info.parent} does not say where the pictures of {log.name} are ({error!r}). Copy "
            "the whole data set again. LeRobot's versions 2 and 3 are read."
        ) from None
    if not file.path.is_file():
        raise InputError(f"{file.path}: no such file. Copy the data set with its videos.")
    return file


def _in_data_set(info: Path, source: Path, episode: int | None, camera: str | None) -> VideoFile:
    import pyarrow.parquet as pq
    from pydantic_core import from_json

    about = from_json(info.read_text("utf-8-sig"))
    features = {k: f for k, f in about["features"].items() if f.get("dtype") in ("video", "image")}
    names = [key for key in features if camera in (None, key) or key.endswith(f".{camera}")]
    if camera and not names:
        raise unknown("camera", camera, features, str(info))
    if len(names) != 1:
        fix = f"Choose one with --video: {', '.join(names)}"
        fix = fix if names else "Remove `camera` under [task] in realgap.toml"
        raise InputError(f"{info} lists {len(names)} cameras, and a policy sees one. {fix}.")
    (key,) = names
    details = features[key].get("info") or features[key].get("video_info") or {}
    if any(value for name, value in details.items() if name.endswith("is_depth_map")):
        raise InputError(f"{info}: {key} holds depth, which is not read. Choose a colour --video.")
    if features[key]["dtype"] == "image":
        return VideoFile(source, column=key)
    fields: dict[str, Any] = {"episode_index": episode}
    if "{file_index" in about["video_path"]:  # Version 3 joins many episodes in one video.
        own = {f"videos/{key}/{n}": n for n in ("chunk_index", "file_index", "from_timestamp")}
        chosen = [("episode_index", "=", episode)]
        (row,) = pq.read_table(info.parent / "episodes", columns=[*own], filters=chosen).to_pylist()
        fields |= {own[column]: value for column, value in row.items()}
    else:
        fields["episode_chunk"] = fields["episode_index"] // about["chunks_size"]
    path = info.parents[1] / about["video_path"].format(video_key=key, **fields)
    return VideoFile(path, float(fields.get("from_timestamp", 0)))


class VideoReader:
    """Reads videos. `fitted` makes a policy's picture of a video's: uint8, with red first.

    A video is decoded in order, since seeking can land on the wrong frame, and stays open for the
    next episode.
    """

    def __init__(self, fitted: Callable[[np.ndarray], np.ndarray]) -> None:
        self.fitted = fitted
        self._video: Any = None
        self._path, self._next = Path(), 0

    def read(self, file: VideoFile, log: Log) -> tuple[np.ndarray, np.ndarray]:
        """Times on the log's clock, and float16 pictures. Each stands until the next."""
        if file.path.suffix == frames.SUFFIX:
            return frames.read_frames(file.path)
        found = _stills(file, log) if file.column else self._decoded(file, log)
        pairs = [(time, self.fitted(picture).astype(np.float16)) for time, picture in found]
        if not pairs or pairs[-1][0] < log.time[-1] - SHORT:
            reached = pairs[-1][0] - log.time[0] if pairs else 0
            raise InputError(
                f"{file.path} has pictures for {reached:.1f} s of the {log.duration:.1f} s of "
                f"{log.name}. Copy it again. If it is whole, this OpenCV cannot decode it: upgrade "
                "opencv-python-headless, or convert it to H.264."
            )
        times, pictures = zip(*pairs, strict=True)
        return np.array(times), np.array(pictures)

    def _decoded(self, file: VideoFile, log: Log) -> Iterator[tuple[float, np.ndarray]]:
        try:
            import cv2
        except ImportError:
            raise InputError('Videos need OpenCV. Run `pip install ".[camera]"`.') from None

        def frames_of(video: Any) -> tuple[float, int, int]:
            rate = max(video.get(cv2.CAP_PROP_FPS), 1e-3)
            first, last = np.round((file.start + log.time[[0, -1]]) * rate)
            return rate, int(first), int(last)

        if file.path != self._path or frames_of(self._video)[1] < self._next:
            self._video, self._path = cv2.VideoCapture(str(file.path.absolute())), file.path
            self._next = 0
        rate, first, last = frames_of(self._video)
        while self._next <= last and self._video.grab():
            self._next += 1
            if self._next > first:
                yield (self._next - 1) / rate - file.start, self._video.retrieve()[1][..., ::-1]


def _stills(file: VideoFile, log: Log) -> Iterator[tuple[float, np.ndarray]]:
    import pyarrow.parquet as pq
    from PIL import Image

    chosen, columns = [("episode_index", "=", log.episode)], ["timestamp", file.column]
    try:
        for row in pq.read_table(file.path, columns=columns, filters=chosen).to_pylist():
            with Image.open(
                io.BytesIO(row[file.column]["bytes"]), formats=["PNG", "JPEG"]
            ) as image:
                picture = np.asarray(image.convert("RGB"))
            yield row["timestamp"], picture
    except (OSError, ValueError, LookupError, TypeError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{file.path}, column {file.column!r}: a picture of {log.name} cannot be read "
            f"({error}). Copy the data set again."
        ) from None
