"""Parquet files, alone or as the episodes of a LeRobot data set."""

from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.logs.formats.rows import Rows
from realgap.logs.settings import LogSettings
from realgap.logs.table import MAX_VECTOR, Table, check_size


def lerobot_info(path: Path) -> Path | None:
    """The `meta/info.json` of the data set that a file under its `data/` belongs to."""
    roots = [folder.parent for folder in path.absolute().parents[:2] if folder.name == "data"]
    return next((info for root in roots if (info := root / "meta/info.json").is_file()), None)


def read_parquet(path: Path, settings: LogSettings) -> list[Table]:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    names = _element_names(path)
    with pq.ParquetFile(path) as file:
        check_size(path, file.metadata.num_rows, file.metadata.num_columns)
        wanted = [field.name for field in file.schema_arrow if "binary" not in str(field.type)]
        data = file.read(wanted, use_threads=False)
    while any(pa.types.is_struct(field.type) for field in data.schema):
        data = data.flatten()
    table, rest = Table(path), []
    for name, column in zip(data.column_names, data.columns, strict=True):
        kind = column.type
        if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
            table.columns[name] = column.cast(pa.int64()).to_numpy() / per_second
            table.clocks.add(name)
        elif _is_number(kind):
            table.columns[name] = column.cast(pa.float64(), safe=False).to_numpy().copy()
        elif "list" in str(kind) and _is_number(kind.value_type) and not column.null_count:
            widths = pc.unique(pc.list_value_length(column)).to_pylist()
            if len(widths) != 1 or any(key in data.column_names for key in ("name", "names")):
                rest.append(name)
            elif widths[0] <= MAX_VECTOR:
                check_size(path, len(data), len(table.columns) + widths[0])
                values = pc.list_flatten(column).to_numpy().reshape(len(data), widths[0])
                given = names.get(name, [])
                for k, label in enumerate(given if len(given) == widths[0] else range(widths[0])):
                    table.columns[f"{name}[{label}]"] = np.array(values[:, k], float)
        else:
            rest.append(name)
    if rest:  # text, and lists that differ from row to row
        rows = Rows(path)
        for batch in data.select(rest).to_batches(10_000):
            for record in batch.to_pylist():
                rows.add(record)
        slow = rows.finish()
        slow.columns |= table.columns
        slow.clocks |= table.clocks
        table = slow
    return [table]


def _is_number(kind: Any) -> bool:
    from pyarrow import types

    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal)
    return any(test(kind) for test in tests)


def _element_names(path: Path) -> dict[str, list[str]]:
    """LeRobot's versions give a feature's names as [...], [[...]] or {"motors": [...]}."""
    from pydantic_core import from_json

    info = lerobot_info(path)
    try:
        features = from_json(info.read_text("utf-8-sig")).get("features", {}) if info else {}
    except (ValueError, AttributeError) as error:
        raise InputError(f"{info} is damaged ({error}). Copy the data set again.") from None
    found = {}
    for feature, about in features.items():
        names = about.get("names") or []
        parts = list(names.values()) if isinstance(names, dict) else names
        found[feature] = [n for part in parts for n in (part if isinstance(part, list) else [part])]
    return found
