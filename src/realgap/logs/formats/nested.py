"""Files that are trees of named arrays or of records: JSON, NumPy, MATLAB and HDF5."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from realgap.core.errors import InputError
from realgap.logs.formats import open_text
from realgap.logs.formats.cells import number
from realgap.logs.formats.rows import NAME_LISTS, Rows, names_in
from realgap.logs.names import time_rank
from realgap.logs.settings import LogSettings
from realgap.logs.table import MAX_DEPTH, MAX_VALUES, MAX_VECTOR, Table, check_size, too_large

MAX_JSON = 2_000_000_000  # bytes of one document or line, which is held whole


def read_json(path: Path, settings: LogSettings) -> list[Table]:
    if path.stat().st_size > MAX_JSON:
        raise too_large(path, f"{MAX_JSON:,} bytes of JSON (JSON Lines has no such limit)")
    with open_text(path, settings) as file:
        text = file.read().rstrip("\0")
    if not text.strip():
        return []
    try:
        return tables_in(from_json(text), path)
    except ValueError as error:
        if str(error).startswith("trailing characters") and text.lstrip().startswith("{"):
            return read_json_lines(path, settings)
        if not str(error).startswith("EOF"):
            raise _not_json(path, error) from None
    # What follows the last comma or bracket may be half a number.
    text = text[: max(map(text.rfind, ",]}")) + 1]
    tables = tables_in(from_json(text, allow_partial=True) if text else {}, path, cut=True)
    for table in tables:
        table.notes.append(f"The file is cut short: {table.rows:,} rows were recovered.")
    return tables


def read_json_lines(path: Path, settings: LogSettings) -> list[Table]:
    rows = Rows(path)
    with open_text(path, settings) as file:
        for line, text in enumerate(file, 1):
            if not (content := text.strip("\0\ufeff \t\n,")):
                continue
            try:
                record = from_json(content)
            except ValueError as error:
                if text.endswith("\n") or not str(error).startswith("EOF"):
                    raise _not_json(path, error, line) from None
                rows.table.notes.append(f"The file is cut short: line {line} was left out.")
                break
            rows.add(_as_record(record), line)
    return [rows.finish()]


def _not_json(path: Path, error: ValueError, line: int = 0) -> InputError:
    if "recursion" in str(error):
        return too_large(path, f"{MAX_DEPTH} levels of nesting")
    problem, own_line, column = re.split(r" at line (\d+) column ", str(error), maxsplit=1)
    return InputError(
        f"{path}, line {line or own_line}, column {column}: {problem}. Correct the JSON: it "
        "takes double quotes, and no comments or trailing commas."
    )


def read_npz(path: Path, settings: LogSettings) -> list[Table]:
    tree, pickled = {}, []
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 8 * MAX_VALUES:
            raise too_large(path, f"{8 * MAX_VALUES:,} bytes unpacked")
    with np.load(path, allow_pickle=False) as archive:
        for name in archive:
            try:
                tree[name] = archive[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                pickled.append(name)
    tables = tables_in(tree, path)
    if pickled:
        problem = f"{', '.join(pickled)}: pickled objects can run code, and were not loaded."
        if not tables:
            raise InputError(f"{path}: {problem} Save plain arrays with numpy.savez.")
        tables[0].notes.append(problem)
    return tables


def read_npy(path: Path, settings: LogSettings) -> list[Table]:
    return tables_in({path.stem: np.load(path, mmap_mode="r", allow_pickle=False)}, path)


def read_matlab(path: Path, settings: LogSettings) -> list[Table]:
    from scipy.io import loadmat, matlab, whosmat

    if matlab.matfile_version(path)[0] == 2:  # version 7.3
        return read_hdf5(path, settings)
    check_size(path, sum(int(np.prod(shape)) for _, shape, _ in whosmat(path)), 1)
    tree = loadmat(path, simplify_cells=True)
    objects = [name for name, value in tree.items() if isinstance(value, matlab.MatlabOpaque)]
    tree = {name: tree[name] for name in tree if not name.startswith("__") and name not in objects}
    return _with_objects(tables_in(tree, path), objects, path)


def read_hdf5(path: Path, settings: LogSettings) -> list[Table]:
    import h5py

    objects: list[str] = []
    values = 0

    def load(item: Any, depth: int) -> Any:
        """MATLAB keeps text as 16-bit numbers, and cells and structure arrays as references."""
        nonlocal values
        kind = np.array(item.attrs.get("MATLAB_class", ""), str).item()
        values += 100 + (getattr(item, "size", 0) or 0) * (getattr(item, "ndim", 0) <= 2)
        check_size(path, values, 1)
        if depth > MAX_DEPTH:
            raise too_large(path, f"{MAX_DEPTH} levels of nesting")
        if isinstance(item, h5py.Group):
            own = [key for key in item if isinstance(item.get(key, getlink=True), h5py.HardLink)]
            return _listed_names(item) | {k: load(item[k], depth + 1) for k in own if k[0] != "#"}
        if "MATLAB_object_decode" in item.attrs:
            objects.append(item.name[1:])
        if (
            not isinstance(item, h5py.Dataset)
            or item.ndim > 2
            or {"MATLAB_empty", "MATLAB_object_decode"} & {*item.attrs}
        ):
            return None
        if kind == "char":
            rows = ["".join(map(chr, row)) for row in np.atleast_2d(item[()].T)]
            return rows if len(rows) > 1 else rows[0]
        if h5py.check_ref_dtype(item.dtype):
            return [load(item.file[target], depth + 1) for target in item[()].ravel()]
        return item.asstr()[()] if h5py.check_string_dtype(item.dtype) else item[()]

    with h5py.File(path) as file:
        return _with_objects(tables_in(load(file, 0), path), objects, path)


def _listed_names(group: Any) -> dict[str, list[str]]:
    """The names in attributes of an HDF5 group, or of its arrays if they agree."""
    items = [group, *filter(lambda item: hasattr(item, "dtype"), group.values())]
    lists = [
        item.attrs[key] for item in items for key in item.attrs if key.casefold() in NAME_LISTS
    ]
    names = {tuple(np.array(names).astype(str).ravel().tolist()) for names in lists}
    return {"joint_names": list(*names)} if len(names) == 1 else {}


def _with_objects(tables: list[Table], objects: list[str], path: Path) -> list[Table]:
    """MATLAB's strings and tables are in a closed format. A lost list of names must not pass."""
    problem = (
        f"MATLAB's strings, tables and other objects are not read: {', '.join(objects)}. Save "
        "names with cellstr(NAMES), and a table with table2struct(TABLE, ToScalar=true)."
    )
    named = any(name.rpartition("/")[2].casefold() in NAME_LISTS for name in objects)
    if objects and (named or not tables):
        raise InputError(f"{path}: {problem}")
    for table in tables[: bool(objects)]:
        table.notes.append(problem)
    return tables


def tables_in(tree: Any, path: Path, cut: bool = False) -> list[Table]:
    """A table for each list of records, and for the arrays of one length beside each clock.

    If the file was `cut`, its last record is left out, and its last array may be short.
    """
    tree = tree if isinstance(tree, dict) else {"": tree}
    header = tree.get("columns")
    if isinstance(header, list) and isinstance(tree.get("data"), list):  # as pandas splits it
        tree = {"": [header, *tree["data"]]}
    tables: dict[tuple[str, int], Table] = {}
    constants = {}
    leaves = list(_leaves(tree, "", "", [], path, 0))
    lengths = {len(v) for _, n, v, _ in leaves if time_rank(n) and isinstance(v, np.ndarray | list)}
    if cut and leaves and not isinstance((last := leaves[-1])[2], int | float | str | None):
        leaves[-1] = (last[0], last[1], _mend(last[2], max(lengths, default=0)), last[3])
    for label, name, value, names in leaves:
        if isinstance(value, int | float):
            constants[name] = float(value) if abs(value) < 1e300 else np.nan
        elif isinstance(value, list):
            part = _records(value, path, label, name, names)
            if (key := (part.label, part.rows)) not in tables:
                tables[key] = part
            else:
                tables[key].columns |= part.columns
                tables[key].flaws |= part.flaws
                tables[key].clocks |= part.clocks
        elif columns := _columns(name, value, names, lengths):
            rows = len(next(iter(columns.values())))
            table = tables.setdefault((label, rows), Table(path, label))
            check_size(path, rows, len(table.columns) + len(columns))
            table.columns |= columns
            if value.dtype.kind in "mM":
                table.clocks.add(name)
    found = sorted(tables.values(), key=lambda table: -table.rows)
    for table in found[:1]:
        table.constants = {k: v for k, v in constants.items() if k not in table.columns}
    return found


def _mend(values: Any, rows: int) -> Any:
    """A list without its last item, which may be partial; a column is filled up to `rows`."""
    items = list(values)[:-1]
    return (
        items if any(isinstance(v, dict) for v in items) else items + [None] * (rows - len(items))
    )


def _leaves(
    tree: dict[str, Any], label: str, prefix: str, names: list[str], path: Path, depth: int
) -> Iterator[tuple[str, str, Any, list[str]]]:
    """(table's label, name, number or array or list, element names). A clock starts a table."""
    if depth > MAX_DEPTH:
        raise too_large(path, f"{MAX_DEPTH} levels of nesting")
    tree = {key.strip(): _plain(value) for key, value in tree.items()}
    own_names = names_in(tree)
    for key, header in list(tree.items()):  # a matrix, beside the names of all its columns
        texts = isinstance(header, list) and all(isinstance(name, str) for name in header)
        if texts and len(header) > 1 and any(map(time_rank, header)):
            for name, matrix in list(tree.items()):
                if (
                    isinstance(matrix, np.ndarray)
                    and matrix.ndim == 2
                    and len(header) in matrix.shape
                ):
                    columns = matrix.T if matrix.shape[1] == len(header) else matrix
                    tree = {k: v for k, v in tree.items() if k not in (key, name)}
                    tree |= dict(zip(map(str.strip, header), columns, strict=True))
                    break
    if prefix and any(time_rank(k) and isinstance(v, list | np.ndarray) for k, v in tree.items()):
        label, prefix = f"{label}/{prefix[:-1]}".strip("/"), ""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, label, f"{prefix}{key}.", own_names or names, path, depth + 1)
        elif isinstance(value, np.ndarray) or value != own_names:
            yield label, prefix + key, value, own_names or names


def _plain(value: Any) -> Any:
    """A number, a numeric array, a list or a dict, whichever library made the value."""
    if isinstance(value, dict) and len(value) > 50 and all(key.isdigit() for key in value):
        value = list(value.values())  # pandas keys a column by row
    if isinstance(value, list):
        return np.array(value) if value and all(type(v) is float for v in value) else value
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.names:
        fields: Any = value
        return {name: fields[name] for name in value.dtype.names}
    value = value.squeeze()
    return value if value.ndim and value.dtype.kind in "biufmM" else value.tolist()


def _columns(name: str, values: Any, names: list[str], lengths: set[Any]) -> dict[str, np.ndarray]:
    if not isinstance(values, np.ndarray) or values.ndim > 2 or not values.size:
        return {}
    if values.dtype.kind in "mM":
        origin = np.datetime64(0, "s") if values.dtype.kind == "M" else np.timedelta64(0, "s")
        values = (values - origin) / np.timedelta64(1, "s")
    if values.ndim == 1:
        return {name: np.array(values, float)}
    rows, width = values.shape
    if rows not in lengths and (width in lengths or width > rows):
        values, width = values.T, rows
    labels = names if len(names) == width else range(width if width <= MAX_VECTOR else 0)
    return {f"{name}[{label}]": np.array(values[:, k], float) for k, label in enumerate(labels)}


def _records(items: list[Any], path: Path, label: str, name: str, names: list[str]) -> Table:
    """A list of records is a table of its own; any other list is a column, or a vector's."""
    first = items[0] if items else None
    if (
        isinstance(first, list)
        and all(isinstance(cell, str) and number(cell) is None for cell in first)
        and all(isinstance(row, list) and len(row) == len(first) for row in items)
    ):
        items = [dict(zip(first, row, strict=True)) for row in items[1:]]
    if not name or any(isinstance(item, dict) for item in items):
        rows = Rows(path, f"{label}/{name}".strip("/"))
        items = [_as_record(item) for item in items]
    else:
        rows = Rows(path, label)
        items = [{name: item} for item in items]
    for item in items:
        rows.add(item, names=names)
    return rows.finish()


def _as_record(item: Any) -> dict[str, Any]:
    if isinstance(item, list):
        return {f"column{k + 1}": cell for k, cell in enumerate(item)}
    return item if isinstance(item, dict) else {}
