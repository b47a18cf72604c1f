"""From a file to tables, by its suffix. A reader is imported when it is first needed."""

from importlib import import_module
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.logs.settings import LogSettings
from realgap.logs.table import Table

READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".log"), "delimited.read_delimited"),
    ".json": "nested.read_json",
    **dict.fromkeys((".jsonl", ".ndjson"), "nested.read_json_lines"),
    ".npz": "nested.read_npz",
    ".npy": "nested.read_npy",
    ".mat": "nested.read_matlab",
    **dict.fromkeys((".h5", ".hdf5"), "nested.read_hdf5"),
    ".parquet": "parquet.read_parquet",
    **dict.fromkeys((".bag", ".db3", ".mcap"), "bags.read_bag"),
}


def suffix(path: Path) -> str:
    """A ROS 1 bag keeps the further suffix `.active` if its recorder is killed."""
    return Path(path.name.lower().removesuffix(".active")).suffix


def read_tables(path: Path, settings: LogSettings, *later_parts: Path) -> list[Table]:
    if suffix(path) not in READERS:
        raise InputError(
            f"{path}: this kind of file is not read. Unpack it, or save it as one of "
            f"{', '.join(READERS)}. Pickles (.pkl, .pt) can run code, and are never loaded."
        )
    module, _, reader = READERS[suffix(path)].partition(".")
    read = getattr(import_module(f"{__name__}.{module}"), reader)
    try:
        tables: list[Table] = read(path, settings, *later_parts) if path.stat().st_size else []
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {settings.encoding} text ({error}). Save it as UTF-8, or add under "
            '[logs] in realgap.toml: encoding = "cp1252" (Windows) or "utf-16" (Unicode text).'
        ) from error
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(
            f"{path} cannot be read ({type(error).__name__}: {error}). If it was cut short, "
            "copy or record it again."
        ) from error
    for table in tables:
        table.join_stamps()
        for name, values in table.columns.items():
            if (infinite := np.isinf(values)).any():
                where = f"{table.where(int(infinite.argmax()))}, column {name!r}"
                table.flaws.setdefault(name, f"{where}: the value is infinite. Empty the cell.")
    return [table for table in tables if table.rows]
