"""Write episodes as a LeRobot data set of version 3, with pictures inside its Parquet files."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from realgap.core.files import write_json
from realgap.core.lerobot import ACTION, STATE, UNITS_FILE, Units

FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
CHUNK = 1000  # files in a folder. Each episode has its own.
QUANTILES = (1, 10, 50, 90, 99)
# By feature: (steps, joints) in LeRobot's units, or (steps, height, width, 3) of uint8.
Episode = Mapping[str, np.ndarray]


def write_data_set(
    folder: Path, episodes: Sequence[Episode], units: Units, fps: int, task: str
) -> None:
    """`task` is the instruction, in words."""
    rows, whole, start = [], [], 0
    for number, episode in enumerate(episodes):
        steps, (chunk, file) = np.arange(len(episode[ACTION])), divmod(number, CHUNK)
        own = {**episode, **{name: episode[name].astype("f4") for name in (STATE, ACTION)}}
        own |= {"timestamp": (steps / fps).astype("f4"), "frame_index": steps}
        own |= {
            "episode_index": 0 * steps + number,
            "index": start + steps,
            "task_index": 0 * steps,
        }
        table = pa.table({name: _column(values) for name, values in own.items()})
        _write(table, folder / "data" / FILE.format(chunk_index=chunk, file_index=file))
        row: dict[str, Any] = {"episode_index": number, "tasks": [task], "length": len(steps)}
        row |= {"data/chunk_index": chunk, "data/file_index": file}
        row |= {"dataset_from_index": start, "dataset_to_index": (start := start + len(steps))}
        row |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        row |= {f"stats/{n}/{k}": x for n in own for k, x in _statistics(own[n]).items()}
        rows.append(row)
        whole.append(own)
    meta = folder / "meta"
    _write(pa.Table.from_pylist(rows), meta / "episodes" / FILE.format(chunk_index=0, file_index=0))
    index = {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object"}
    frame = {
        "index_columns": ["task"],
        "column_indexes": [],
        "columns": [index | {"metadata": None}],
    }
    tasks = pa.table({"task_index": [0], "task": [task]}, metadata={"pandas": json.dumps(frame)})
    _write(tasks, meta / "tasks.parquet")  # LeRobot reads the words as the index of a data frame.
    stats = {name: _statistics(np.concatenate([each[name] for each in whole])) for name in own}
    write_json(meta / UNITS_FILE, {"units": units.kind}, 1)
    (meta / "stats.json").write_text(json.dumps(stats, indent=1), "utf-8")
    info: dict[str, Any] = {"codebase_version": "v3.0", "robot_type": None, "fps": fps}
    info |= {"total_episodes": len(rows), "total_frames": start, "total_tasks": 1}
    info |= {"chunks_size": CHUNK, "data_files_size_in_mb": 100, "video_files_size_in_mb": 200}
    info |= {"splits": {"train": f"0:{len(rows)}"}, "data_path": f"data/{FILE}", "video_path": None}
    info["features"] = {name: _feature(values, units.joints) for name, values in own.items()}
    (meta / "info.json").write_text(json.dumps(info, indent=1), "utf-8")


def _column(values: np.ndarray) -> pa.Array:
    if values.ndim == 4:
        kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        return pa.array([{"bytes": _png(picture)} for picture in values], kind)
    if values.ndim == 2 and values.shape[1] > 1:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.array(values.ravel())


def _png(picture: np.ndarray) -> bytes:
    Image.fromarray(picture).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _feature(values: np.ndarray, joints: Sequence[str]) -> dict[str, Any]:
    if values.ndim == 4:
        return {
            "dtype": "image",
            "shape": values.shape[1:],
            "names": ["height", "width", "channels"],
        }
    names = [f"{joint}.pos" for joint in joints] if values.ndim == 2 else None
    return {"dtype": values.dtype.name, "shape": values.shape[1:] or [1], "names": names}


def _statistics(values: np.ndarray) -> dict[str, list]:
    """A picture's are by channel, from 0 to 1, of a sample of its pixels."""
    pictures = values.ndim == 4
    flat = (
        values[::5, ::4, ::4].reshape(-1, 3) / 255 if pictures else values.reshape(len(values), -1)
    )
    found = {name: getattr(np, name)(flat, axis=0) for name in ("min", "max", "mean", "std")}
    found |= zip(
        (f"q{q:02d}" for q in QUANTILES), np.percentile(flat, QUANTILES, axis=0), strict=True
    )
    shaped = {name: x.reshape(3, 1, 1) if pictures else x for name, x in found.items()}
    return {name: x.astype(float).tolist() for name, x in shaped.items()} | {"count": [len(values)]}


def _write(table: pa.Table, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file)
