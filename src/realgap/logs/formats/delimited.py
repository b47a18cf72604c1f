"""CSV and its kin, as programs, spreadsheets and people write them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np

from realgap.core.errors import InputError
from realgap.logs.formats import open_text
from realgap.logs.formats.autopilots import read_dataflash
from realgap.logs.formats.cells import Calendar, number, vector
from realgap.logs.formats.rows import Rows
from realgap.logs.names import time_rank
from realgap.logs.settings import LogSettings
from realgap.logs.table import Table, check_size, holds_words, too_large
from realgap.logs.units import unit_name

MAX_LINE = 1 << 20  # characters
HEAD_LINES = 200  # the header is among these
BLOCK = 1 << 22  # characters read at once
BULK = 1 << 17  # characters, above which PyArrow is worth its import
_COMMENT = re.compile(r"(?!#[A-Z/0]+[!?]|#N/A)(#|//|%)")  # but not a spreadsheet's #DIV/0!
# A serial monitor's stamp: "12:00:01.123 -> ", "12:00:01.123 > " or "[12:00:01.123] "
_MONITOR = re.compile(r"(?m)^\[?(?:[\d-]{10} )?(\d\d?:\d\d:\d\d[.,:]\d+)(?: ?-?>|\]) ?")
_STAMPS = re.compile(f"{_MONITOR.pattern}.*|^.*")  # one a line; "" if it has none


@dataclass(frozen=True)
class Layout:
    delimiter: str  # " " is any run of white space
    names: list[str]  # one a cell; "" for a column that has none
    header: int  # its line; 0 if there is none
    first: int  # the first line of data
    decimal: str


def read_delimited(path: Path, settings: LogSettings) -> list[Table]:
    with open_text(path, settings) as file:
        head = [line for _ in range(HEAD_LINES) if (line := _line(file, path))]
        if head and head[0].startswith("FMT,"):
            return read_dataflash(chain(head, iter(lambda: _line(file, path), "")), path)
        stamped = 2 * sum(bool(_MONITOR.match(line)) for line in head) > len(head)
        stamps: list[str] = []
        layout = _layout(
            [_MONITOR.sub("", line) for line in head] if stamped else head, path, settings
        )
        if layout is None:
            return []
        body = _Body(path, layout)
        block = "".join(head[layout.first - 1 :])
        while True:
            more = file.read(BLOCK) + _line(file, path)
            block += more
            if block.count('"') % 2:  # a quoted cell goes on over the end of the line
                block += _rest_of_quote(file, path)
            if not block:
                break
            if stamped:
                stamps += _STAMPS.findall(block.removesuffix("\n"))
                block = _MONITOR.sub("", block)
            body.add(block)
            block = ""
    table = body.finish()
    if (
        stamps
        and table.lines is not None
        and not settings.rate
        and not any(map(time_rank, table.columns))
    ):
        _add_monitor_clock(table, [stamps[line - layout.first] for line in table.lines])
    return [table]


def _add_monitor_clock(table: Table, stamps: list[str]) -> None:
    """A serial monitor stamps lines as they arrive, often in bursts, from a board's even loop."""
    seconds = [Calendar().seconds(re.sub(r":(?=\d{3}$)", ".", stamp)) for stamp in stamps]
    time, rows = np.array(seconds, float), np.arange(len(stamps))
    if np.isfinite(time).all() and len(time) > 2:
        time = np.unwrap(time, period=86_400)
        even = np.polyval(np.polyfit(rows, time, 1), rows)
        if not np.diff(time).all() and np.abs(even - time).max() < 0.1:
            time = even
            table.notes.append("The monitor's stamps come in bursts, and were spread evenly.")
    table.columns = {"time": time, **table.columns}
    table.clocks.add("time")


def _line(file: TextIO, path: Path) -> str:
    if len(line := file.readline(MAX_LINE)) == MAX_LINE and line.strip("\0"):
        raise too_large(path, f"{MAX_LINE:,} characters a line")
    return line


def _rest_of_quote(file: TextIO, path: Path) -> str:
    lines: list[str] = []
    while len(lines) < HEAD_LINES and (not lines or lines[-1].count('"') % 2 == 0):
        lines.append(_line(file, path))
    return "".join(lines)


def _split(text: str, delimiter: str, first: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with the number of its first line."""
    lines = io.StringIO(text.replace("\0", "").replace("\x1a", ""))  # what a power cut leaves
    if delimiter == " ":
        lines = io.StringIO(re.sub(r"(?m)^ +| +$", "", lines.read().replace("\t", " ")))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    vectors = "[" in text and delimiter in ", "
    line = first
    for cells in reader:
        if vectors:
            cells = _rejoin_vectors(cells, delimiter)
        if any(cell.strip() for cell in cells):
            yield line, cells
        line = first + reader.line_num


def _rejoin_vectors(cells: list[str], delimiter: str) -> list[str]:
    """A printed list is often left unquoted."""
    joined: list[str] = []
    for cell in cells:
        if joined and joined[-1].startswith("[") and "]" not in joined[-1]:
            joined[-1] += delimiter + cell
        else:
            joined.append(cell)
    return joined


def _is_value(cell: str) -> bool:
    readings = (number(cell), number(cell, ","), vector(cell), Calendar().seconds(cell))
    return bool(re.search(r"\d", cell)) and any(reading is not None for reading in readings)


def _layout(head: list[str], path: Path, settings: LogSettings) -> Layout | None:
    """The delimiter under which a header is followed by rows of numbers as wide as itself."""
    text = "".join(head).removeprefix("\ufeff")
    best: tuple[tuple[bool, bool, bool], str, list[tuple[int, list[str]]], int] | None = None
    for delimiter in "\t;|, ":
        if delimiter not in text and delimiter != " ":
            continue
        rows = list(_split(text, delimiter))
        check_size(path, 0, max((len(cells) for _, cells in rows), default=0))
        if (start := _first_data_row(rows)) is None:
            continue
        cells = rows[start][1]
        score = (len(cells) > 1, start > 0, start > 0 and len(rows[start - 1][1]) == len(cells))
        if best is None or score > best[0]:
            best = (score, delimiter, rows, start)
        if all(score):
            break
    if best is None:
        return None
    _, delimiter, rows, start = best
    names = _header([cells for _, cells in rows[:start]], len(rows[start][1]))
    decimal: str = settings.decimal
    if decimal == "auto":
        decimal = _decimal_mark(rows[start:], path)
    return Layout(delimiter, names, rows[start - 1][0] if start else 0, rows[start][0], decimal)


def _first_data_row(rows: list[tuple[int, list[str]]]) -> int | None:
    """The first row with a number. Settings above a header have numbers too, but are few."""
    start, widest = None, 0
    for k, (_, cells) in enumerate(rows):
        filled = [cell for cell in cells if cell.strip()]
        if start is not None and k > start + 30:
            break
        if any(map(_is_value, filled)):
            if not _COMMENT.match(filled[0].lstrip()):
                start, widest = k if start is None else start, max(widest, len(filled))
        elif (
            len(filled) >= max(widest, 2)
            and all(map(_is_label, filled))
            and not any(cells == earlier for _, earlier in rows[:k])
            and any(_is_value(cell) for _, later in rows[k + 1 : k + 3] for cell in later)
        ):
            start, widest = None, 0
    return start


def _is_label(cell: str) -> bool:
    return not _is_value(cell) and number(cell) is None


def _header(above: list[list[str]], width: int) -> list[str]:
    """The names in the rows above the data. A row of units under them joins them."""
    rows = [
        [re.sub(r"^'(?=[-=+@])", "", cell.strip("\u200b\ufeff \t")) for cell in cells]
        for cells in above
    ]
    rows = [cells[1:] if _COMMENT.fullmatch(cells[0]) else cells for cells in rows]
    rows = [cells for cells in rows if any(re.search(r"\w", cell) for cell in cells)]
    rows = [cells for cells in rows if sum(map(bool, cells)) > 1 or width == 1]
    if not rows:
        return [f"column{k + 1}" for k in range(width)]
    names = rows[-1]
    units = [cell.strip("[]()") for cell in names]
    if len(rows) > 1 and 2 * sum(map(bool, map(unit_name, units))) > sum(map(bool, units)):
        units += [""] * len(rows[-2])
        names = [f"{n} ({u})" if u.strip("-") else n for n, u in zip(rows[-2], units, strict=False)]
    return [" ".join(name.split()) for name in (names[0].lstrip("#% "), *names[1:])]


def _decimal_mark(rows: list[tuple[int, list[str]]], path: Path) -> str:
    votes: Counter[str] = Counter()
    doubtful = None
    for line, cells in rows:
        for cell in cells:
            if mark := re.fullmatch(r"[-+−]?[\d .,]*?\d*([.,])\d+(?:[eE][-+]?\d+)?", cell.strip()):
                if not re.fullmatch(r"[-+−]?[1-9]\d{0,2}(?:[.,]\d{3})+", cell.strip()):
                    votes[mark[1]] += 1
                elif cell.count(",") == 1 and "." not in cell:
                    doubtful = doubtful or (line, cell)
        if votes.total() > 20:
            break
    if doubtful and not votes:
        raise InputError(
            f"{path}, line {doubtful[0]}: the comma in {doubtful[1]!r} could mark decimals or "
            'thousands. If decimals, add under [logs] in realgap.toml: decimal = ",". '
            "If thousands, save the file without them."
        )
    return "," if votes[","] > votes["."] else "."


class _Body:
    """The rows under the header, a block of whole lines at a time."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout, self.line = path, layout, layout.first
        self.rows = Rows(path, decimal=layout.decimal)
        self.names = [name or f"column{k + 1}" for k, name in enumerate(layout.names)]
        for k, name in enumerate(self.names):
            if name in self.names[:k]:
                self.names[k] = f"{name} (column {k + 1})"
                self.rows.table.flaws[name] = f"{path}: two columns are named {name!r}. Rename one."
        self.rows.declare(self.names)
        self.rows.table.header = layout.header
        self.words_first = False  # whether the first column holds text
        self.stray: tuple[int, str] | None = None  # a line that is allowed only below the data

    def add(self, block: str) -> None:
        whole, end, last = block.rpartition("\n")
        if whole.count('"') % 2:
            whole, end, last = "", "", block
        if len(whole) < BULK or not self._add_bulk(whole + end):
            for line, cells in _split(whole + end, self.layout.delimiter, self.line):
                self._add_row(line, cells)
        self.line += whole.count("\n") + len(end)
        rows = list(_split(last, self.layout.delimiter, self.line))
        for line, cells in rows[:-1]:
            self._add_row(line, cells)
        if rows:
            self._add_unended(*rows[-1], block)

    def finish(self) -> Table:
        table = self.rows.finish()
        if self.stray:
            table.notes.append(f"Line {self.stray[0]} and the text below it are not data.")
        for given, name in zip(self.layout.names, self.names, strict=True):
            if not given and name in table.columns and np.isnan(table.columns[name]).all():
                del table.columns[name]
        return table

    def _add_bulk(self, text: str) -> bool:
        """The quick way, for a block whose every line is a row and whose numbers are plain."""
        import pyarrow
        import pyarrow.csv as bulk

        delimiter, decimal = self.layout.delimiter, self.layout.decimal
        first = next(csv.reader([text[: text.index("\n")]], delimiter=delimiter), [])
        texts = [
            name
            for name, cell in zip(self.names, first, strict=False)
            if holds_words(name) or not re.fullmatch(r"[-+\d.,eE ]*|nan", cell)
        ]
        numbers = [name for name in self.names if name not in texts]
        if self.stray or not numbers or _COMMENT.match(text) or (texts and "\n#" in text):
            return False
        types = dict.fromkeys(numbers, pyarrow.float64()) | dict.fromkeys(texts, pyarrow.string())
        try:
            block = bulk.read_csv(
                pyarrow.BufferReader(text.encode()),
                bulk.ReadOptions(column_names=self.names, use_threads=False, block_size=BLOCK * 8),
                bulk.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                bulk.ConvertOptions(column_types=types, null_values=[""], decimal_point=decimal),
            )
        except pyarrow.ArrowInvalid:
            return False
        filled = np.any([block[name].is_valid().to_numpy() for name in numbers], axis=0)
        if len(block) != text.count("\n") or (texts and not filled.all()):
            return False
        self.words_first |= not self.rows.count and _is_label(first[0]) if first else False
        self.rows.extend(
            {name: block[name].to_numpy()[filled] for name in numbers},
            self.line + np.flatnonzero(filled),
            block.select(texts).to_pylist() if texts else [],
        )
        return True

    def _add_row(self, line: int, cells: list[str]) -> None:
        lead, width = cells[0].strip(), len(self.names)
        label = lead[:1] not in "0123456789" and _is_label(lead)
        if label and (_COMMENT.match(lead) or _header([cells], width) == self.layout.names):
            return
        self.words_first |= label and not self.rows.count
        if label and not (self.words_first and any(map(_is_value, cells))):
            self.stray = self.stray or (line, lead)
            return
        if self.stray:
            raise InputError(
                f"{self.path}, line {self.stray[0]}: {self.stray[1][:40]!r} is not a number. "
                "Correct the line, or start it with # to make it a comment."
            )
        if any(self.layout.names[len(cells) :]) or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{self.path}, line {line}: there are {len(cells)} cells under a header of "
                f"{width}. Correct or delete the line; an empty cell keeps its delimiter."
            )
        self.rows.add(dict(zip(self.names, cells, strict=False)), line)

    def _add_unended(self, line: int, cells: list[str], block: str) -> None:
        """A last line with no line end: typed so, or cut off as it was being written."""
        tail = block[-20_000:].rstrip("\0").split("\n")
        lengths = [len(text.rpartition(self.layout.delimiter)[2].lstrip("-")) for text in tail[1:]]
        if (
            any(self.layout.names[len(cells) :])
            or block.count('"') % 2
            or re.fullmatch(r"[-+]|[-+]?[\d.,]+[eE][-+]?|\[[^\]]*", cells[-1].strip())
            or (len(lengths) > 10 and len(set(lengths[:-1])) == 1 and lengths[-1] < lengths[0])
        ):
            self.rows.table.notes.append(f"The file is cut short: line {line} was left out.")
        else:
            self._add_row(line, cells)
            self.rows.table.notes.append(
                f"Line {line} has no line end. If the file was cut short, delete that line."
            )
