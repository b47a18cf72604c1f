"""From a file to tables, by the reader of its suffix: an entry point of `realgap.readers`."""

import json
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TextIO

import numpy as np

from realgap.core.errors import InputError
from realgap.logs.settings import LogSettings
from realgap.logs.table import Table

GROUP = "realgap.readers"
# As in pyproject.toml, for a copy of realgap that pip did not install.
BUILT_IN = {
    "csv tsv txt dat log": "delimited:read_delimited",
    "json": "nested:read_json",
    "jsonl ndjson": "nested:read_json_lines",
    "npz": "nested:read_npz",
    "npy": "nested:read_npy",
    "mat": "nested:read_matlab",
    "h5 hdf5": "nested:read_hdf5",
    "parquet": "parquet:read_parquet",
    "bag db3 mcap": "bags:read_bag",
}


@cache
def readers() -> dict[str, EntryPoint]:
    """By suffix. Another package's reader takes the place of ours."""
    points = [
        EntryPoint(name, f"{__name__}.{reader}", GROUP)
        for names, reader in BUILT_IN.items()
        for name in names.split()
    ]
    points += sorted(entry_points(group=GROUP), key=lambda p: not p.module.startswith(__name__))
    return {f".{point.name.lower().lstrip('.')}": point for point in points}


def suffix(path: Path) -> str:
    """Without the `.active` of a ROS 1 bag that was not closed, or the `.zstd` of a ROS 2 bag."""
    name = Path(path.name.lower())
    further = name.suffixes[-2:] in ([".bag", ".active"], [".db3", ".zstd"], [".mcap", ".zstd"])
    return Path(name.stem).suffix if further else name.suffix


def open_text(path: Path, settings: LogSettings) -> TextIO:
    """A byte-order mark goes before the setting."""
    with path.open("rb") as file:
        marked = json.detect_encoding(file.read(4))
    return path.open(encoding=settings.encoding if marked == "utf-8" else marked)


def read_tables(path: Path, settings: LogSettings, *later_parts: Path) -> list[Table]:
    if not (reader := readers().get(suffix(path))):
        raise InputError(
            f"{path}: this kind of file is not read. Unpack it, or save it as one of "
            f"{', '.join(readers())}. Pickles (.pkl, .pt) can run code, and are never loaded."
        )
    try:
        found = reader.load()(path, settings, *later_parts) if path.stat().st_size else []
        tables = [_checked(table) for table in found]
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {settings.encoding} text ({error}). Save it as UTF-8, or add under "
            '[logs] in realgap.toml: encoding = "cp1252" (Windows) or "utf-16" (Unicode text).'
        ) from error
    except Exception as error:  # each library has its own errors for a damaged file
        by = "" if reader.module.startswith(__name__) else f" by {reader.value}"
        raise InputError(
            f"{path} cannot be read{by} ({type(error).__name__}: {error}). If it was cut short, "
            "copy or record it again."
        ) from error
    return [table for table in tables if table.rows]


def _checked(table: Table) -> Table:
    table.columns = {name: np.asarray(values, float) for name, values in table.columns.items()}
    for name, values in table.columns.items():
        if values.shape != (table.rows,):
            raise ValueError(f"column {name!r} has the shape {values.shape}, not ({table.rows},)")
        if (infinite := np.isinf(values)).any():
            where = f"{table.where(int(infinite.argmax()))}, column {name!r}"
            table.flaws.setdefault(name, f"{where}: the value is infinite. Empty the cell.")
    table.join_stamps()
    table.name_elements()
    table.drop_unmeasured()
    return table
