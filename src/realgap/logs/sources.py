"""The column that is each channel's source, and the lines of `[logs.columns]` that state it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from realgap.core.errors import InputError
from realgap.logs.names import split_element
from realgap.logs.settings import LogSettings
from realgap.logs.table import Table
from realgap.logs.units import Target, conversion


@dataclass(eq=False)
class Source:
    table: Table
    column: str
    target: Target
    rank: float = 0.0  # of rivals for one channel, the lowest wins; a stated source's is negative
    numbered: bool = False  # whether only its place among numbered columns gave it its channel
    reordered: bool = False  # whether those are in another order than the model's
    certain: bool = False  # whether this run's values rule out any other reading
    ambiguity: str | InputError = (
        ""  # a note on what was assumed, or the refusal, if no run decides
    )

    @property
    def stated(self) -> bool:
        return self.rank < 0

    @property
    def thing(self) -> str:
        return self.target.channel.rpartition(".")[0]

    @property
    def quantity(self) -> str:
        return self.target.channel.rpartition(".")[2]

    @property
    def raw(self) -> np.ndarray:
        return self.table.values(self.column)

    @property
    def values(self) -> np.ndarray:
        """In SI units."""
        zero, scale = conversion(self.target.unit or 1.0)
        scale *= self.target.factor
        return self.raw if (zero, scale) == (0, 1) else (self.raw - zero) * scale

    def key(self, shared: bool = True) -> str:
        """What names the column in `[logs.columns]`; `shared` if its run has other tables."""
        place = self.table.label or self.table.path.stem
        return f"{place}/{self.column}" if shared else self.column

    def set_unit(self, unit: str) -> None:
        self.target = replace(self.target, unit=unit)


def keys_of(table: Table, column: str) -> list[str]:
    """From "folder/file/topic/column" down to "column": whichever is longest in the file wins."""
    places = [table.path.absolute().parent.name, table.path.stem, *table.label.split("/")]
    places = [place for place in places if place]
    return ["/".join([*places[k:], column]) for k in range(len(places) + 1)]


def stated_sources(table: Table, settings: LogSettings) -> Iterator[Source]:
    """A line for a whole vector stands for its elements: "*.position", or "imu.quat_xyzw"."""
    lines = {key.casefold().lstrip("/"): text for key, text in settings.columns.items()}
    for column in [*table.columns, *table.constants] if lines else ():
        stem, element = split_element(column)
        former = table.former_names.get(column, column)
        names = dict.fromkeys([stem, column, split_element(former)[0], former])
        keys = [key.casefold().lstrip("/") for name in names for key in keys_of(table, name)]
        if not (found := sorted((key for key in keys if key in lines), key=len)):
            continue
        target = Target.parse(lines[found[-1]])
        if (axes := re.fullmatch(r"(.+_)([wxyz]{2,4})", target.channel)) and element.isdecimal():
            axis = axes[2][int(element) : int(element) + 1]
            target = replace(target, channel=axes[1] + axis if axis else "")
        yield Source(table, column, target, -len(found[-1].split("/")))


def winners(sources: Sequence[Source], shared: bool) -> list[Source]:
    """The best source for each channel. It is an error if two are as good, and differ."""
    best: dict[str, Source] = {}
    for source in sorted(sources, key=lambda source: source.rank):
        first = best.setdefault(source.target.channel, source)
        if first is source or first.rank < source.rank:
            continue
        if not np.array_equal(first.raw, source.raw, equal_nan=True):
            one, other = first.key(shared), source.key(shared)
            problem = f"{one!r} and {other!r} could each be {source.target.channel}"
            raise ask(
                source.table, problem, {one: str(first.target), other: ""}, " (or the reverse)"
            )
    return [source for source in sources if best[source.target.channel] is source]


def toml_lines(lines: dict[str, str]) -> str:
    quoted = [[json.dumps(text, ensure_ascii=False) for text in line] for line in lines.items()]
    return "\n".join(f"    {key} = {value}" for key, value in quoted)


def ask(table: Table, problem: str, lines: dict[str, str], remark: str = "") -> InputError:
    """The error for what cannot be guessed, with the lines that would settle it."""
    return InputError(
        f"{table.where()}: {problem}. Put under [logs.columns] in realgap.toml{remark}:\n"
        + toml_lines(lines)
    )
