"""Each table's time, and one clock for all the tables of a run."""

from collections.abc import Sequence

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import SENT
from realgap.logs.names import split_unit, time_rank
from realgap.logs.settings import LogSettings
from realgap.logs.sources import Source, ask, winners
from realgap.logs.table import Table, check_size
from realgap.logs.units import TIME_UNITS, Target

HELD = tuple(f".{quantity}" for quantity in SENT)


def time_source(
    table: Table, stated: Sequence[Source], settings: LogSettings, shared: bool, notes: list[str]
) -> Source | None:
    """The table's time column, with its unit."""
    taken = {source.column for source in stated if source.table is table}
    sources = [
        source for source in stated if source.table is table and source.target.channel == "time"
    ]
    sources += [
        Source(table, column, Target("time"), 5 - rank - 0.5 * (column in table.clocks))
        for column in table.columns
        if column not in taken and (rank := time_rank(column) or int(column in table.clocks))
    ]
    if not sources:
        return None
    (source,) = winners(sources, shared)
    if source.column in table.clocks:
        source.set_unit("")
    elif source.stated:
        step = _step(source.values)
        if step and not 2.5e-5 < step < 0.9 and "time" not in settings.units:
            raise InputError(
                f"{table.where()}: by its line under [logs.columns] in realgap.toml, "
                f"{source.column!r} steps by {step:g} s. Correct the unit there (a key for this "
                f'file alone is "{source.key()}"); or, if that is right, add time = 1 under '
                "[logs.units]."
            )
    elif (unit := split_unit(source.column)[1]) in TIME_UNITS:
        source.set_unit("" if unit == "s" else unit)
    elif settings.units.get("time", 1) == 1 and (unit := _unit_by_size(source, shared)):
        source.set_unit(unit)
        notes.append(
            f"Time is taken to be in {unit}, so {1 / _step(source.values):.4g} rows a second."
        )
    return source


def _step(time: np.ndarray) -> float:
    steps = np.diff(time[np.isfinite(time)][:10_000])
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def _unit_by_size(source: Source, shared: bool) -> str:
    """Robots log at 5 Hz to 1 kHz or a little more, and units are a thousandfold apart."""
    step, start = _step(source.raw), np.nanmax(source.raw, initial=0)
    units = {"": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
    for unit, size in units.items():
        if 1e9 < start * size < 4e9 and 2.5e-5 < step * size < 0.9:  # Unix time
            return unit
    for unit, size in units.items():
        if (9e-4 if unit else 0) <= step * size <= 0.21:
            return unit
    unit = min(units, key=lambda unit: abs(np.log(step * units[unit] / 5e-4)))
    problem = f"{source.column!r} steps by {step:g}, which could be in s, ms, us or ns"
    raise ask(
        source.table, problem, {source.key(shared): f"time in {unit or 's'}"}, ", with its unit"
    )


def check_time(table: Table, time: np.ndarray) -> None:
    for row in np.flatnonzero(np.isnan(time))[:1]:
        raise InputError(f"{table.where(row)}: the time is missing. Fill it in, or delete the row.")
    for row in np.flatnonzero(time[1:] < time[:-1])[:1]:
        raise InputError(
            f"{table.where(row + 1)}: time runs backwards, from {time[row]:.12g} to "
            f"{time[row + 1]:.12g}. Sort the rows or, if a new run starts there, split the file."
        )


def times_of(
    clocks: dict[Table, Source | None], settings: LogSettings, notes: list[str]
) -> dict[Table, np.ndarray]:
    """Seconds for every row of every table."""
    times = {table: source.values for table, source in clocks.items() if source}
    for table, time in times.items():
        check_time(table, time)
    for table in [table for table in clocks if table not in times]:
        if twin := next((other for other in times if other.rows == table.rows), None):
            times[table] = times[twin]
        elif settings.rate:
            times[table] = np.arange(table.rows) / settings.rate
        else:
            raise InputError(
                f"{table.where()}: no column is named as time. Add under [logs] in realgap.toml "
                'the rows a second, as in rate = 100; or under [logs.columns]: COLUMN = "time".'
            )
    if len(times) > 1 and settings.align != "time":
        _align_rows(times, settings.align == "row", notes)
    if max(time[0] for time in times.values()) > min(time[-1] for time in times.values()):
        spans = [f"{table.where()} ({t[0]:.3f} to {t[-1]:.3f} s)" for table, t in times.items()]
        if max(t[0] for t in times.values()) > sorted(t[-1] for t in times.values())[-2]:
            raise InputError(
                f"The times of {' and '.join(spans)} do not overlap. Check their units under "
                '[logs.columns] in realgap.toml; if their rows belong together, set align = "row".'
            )
    return times


def _align_rows(times: dict[Table, np.ndarray], forced: bool, notes: list[str]) -> None:
    """A clock with no jitter, beside a real one with as many rows, is only the loop's plan."""
    if len({len(time) for time in times.values()}) > 1:
        if forced:
            counts = ", ".join(f"{table.where()} has {table.rows}" for table in times)
            raise InputError(f'align = "row" needs as many rows in each file: {counts}. Remove it.')
        return
    jitter = {table: float(np.diff(t).std()) if len(t) > 1 else 0.0 for table, t in times.items()}
    real = max(jitter, key=jitter.__getitem__)
    for table, time in times.items():
        near = np.abs(time - times[real]).max() < 0.01 * np.ptp(times[real])
        if table is not real and (forced or (near and jitter[table] < 1e-3 * jitter[real])):
            times[table] = times[real]
            notes.append(
                f"{table.label or table.path.name} is matched to {real.label or real.path.name} "
                'row by row; align = "time" keeps its own times.'
            )


def merge(
    sources: Sequence[Source], times: dict[Table, np.ndarray], notes: list[str]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A row for every instant in any table. Commands are held; nothing is interpolated."""
    first = next(iter(times.values()))
    if all(np.array_equal(time, first) for time in times.values()) and np.diff(first).all():
        return first, {source.target.channel: source.values for source in sources}
    clock = np.unique(np.concatenate(list(times.values())))
    clock = clock[np.diff(clock, prepend=-np.inf) > 1e-6]  # Unix times round by 0.2 µs
    check_size(sources[0].table.path, len(clock), len(sources))
    places = {table: np.searchsorted(clock, time, "right") - 1 for table, time in times.items()}
    channels, lost = {}, 0
    for source in sources:
        values = source.values
        present = np.isfinite(values)
        rows = places[source.table][present]
        repeats = int((np.diff(rows) == 0).sum())
        if repeats > len(rows) / 4:
            problem = "many rows share their time, so the clock is too coarse"
            raise ask(source.table, problem, {"TIME_COLUMN": ""}, ", and rate = HZ under [logs]")
        lost = max(lost, repeats)
        merged = np.full(len(clock), np.nan)
        merged[rows] = values[present]
        if len(times) > 1 and source.target.channel.endswith(HELD):
            latest = np.where(np.isfinite(merged), np.arange(len(clock)), 0)
            merged = merged[np.maximum.accumulate(latest)]
        channels[source.target.channel] = merged
    if lost:
        notes.append(f"{lost} rows repeat the time of the row above, and replace it.")
    return clock, channels
