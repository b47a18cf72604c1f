"""Faults of single frames: glitches, frozen readings and gaps. These need no model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, minimum_filter1d

from realgap.core.log import Log
from realgap.diagnose.finding import Finding, listing

# How far a real signal can spike, as a share of its usual span. Impacts are sharp in the rates.
SPIKE = {"position": 0.02, "quat": 0.1, "velocity": 1.0, "gyro": 2.0, "effort": 10, "accel": 50}
COARSEST = 0.02  # a larger least step is a jump, not the rounding of an encoder
SHORTEST = 12  # samples; fewer cannot show what is usual


def noise(values: np.ndarray) -> float:
    """The deviation of white noise on a smooth signal, or of its rounding to whole steps."""
    if len(values) < SHORTEST or not np.ptp(values):
        return 0.0
    steps, bends = np.abs(np.diff(values)), np.abs(np.diff(values, 2))
    step = steps[steps > 0].min(initial=max(COARSEST, np.ptp(values) / 200))
    step = bends[bends > step / 50].min(initial=step)  # for a signal that never slows down
    return float(max(np.median(np.abs(np.diff(values, 3))) / 3, step / 2))


def glitches(values: np.ndarray, share: float) -> np.ndarray:
    """Which samples leave the signal and come back within three frames."""
    usual = median_filter(values, 7, mode="mirror")
    pace = median_filter(np.abs(np.diff(values, append=values[-2])), 15, mode="mirror")
    span = np.ptp(np.percentile(usual, [1, 99]))
    margin = 10 * noise(values) + 6 * pace + share * span
    # A servo's overshoot is as brief in a slow log, but it neither starts nor ends so abruptly.
    away = np.abs(values - usual) > margin
    for start, end in runs(away):
        before, after = values[max(start - 1, 0)], values[min(end, len(values) - 1)]
        height = np.abs(values[start:end] - usual[start:end]).min()
        if start > 0 and end < len(values):
            edges = min(abs(values[start] - before), abs(values[end - 1] - after))
            away[start:end] = edges > 0.7 * height and abs(after - before) < height
        else:
            inward = (
                values[end - 1 : end + 2] if start == 0 else values[start - 2 : start + 1][::-1]
            )
            jump, tallest = abs(inward[1] - inward[0]), np.abs(values - usual)[start:end].max()
            away[start:end] = abs(inward[2] - inward[1]) < 0.1 * jump and jump > 0.7 * tallest
    return away


def _commanded(values: np.ndarray, command: np.ndarray) -> np.ndarray:
    """Which samples a servo may have reached by following its last few targets."""
    low, high = (edge(command, 7, origin=3) for edge in (minimum_filter1d, maximum_filter1d))
    usual = median_filter(values, 7, mode="mirror")
    near_target = np.minimum(np.abs(usual - low), np.abs(usual - high)) < 0.35 * (high - low)
    return (low <= values) & (values <= high) & near_target


def frozen(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Which samples repeat a reading while the joint moves on.

    A joint at rest starts again gently. A frozen reading catches up in one jump.
    """
    fresh = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    stale = np.zeros(len(values), bool)
    if len(fresh) < 4:
        return stale
    jitter = min(noise(values), noise(values[fresh]) or np.inf)
    step = max(2 * jitter, 1e-4 * np.ptp(values))  # the least change that means anything
    jump, wait = np.diff(values[fresh]), np.diff(time[fresh])
    size, speed, repeats = np.abs(jump), jump / wait, np.diff(fresh) - 1

    def near(series: np.ndarray, by: int) -> np.ndarray:
        return np.pad(series, 2)[2 + by : 2 + by + len(series)]

    def under_way(side: int) -> np.ndarray:
        """Whether the two frames on that side show steady motion."""
        first, second = near(jump, side), near(jump, 2 * side)
        fresh_frames = (near(repeats, side) == 0) & (near(repeats, 2 * side) == 0)
        # Neither a servo's quick decay nor its last tick or two is steady.
        alike = np.abs(first - second) < 0.47 * np.abs(first + second)
        alike &= np.abs(first) > (2.5 if side < 0 else 1) * step
        return fresh_frames & alike

    catches_up = size > np.maximum(3 * np.maximum(near(size, -1), near(size, 1)), 8 * step)
    catches_up &= under_way(-1) | under_way(1)
    # A short freeze, or a sensor slower than the logger, keeps the speed on both sides of it.
    around = (near(speed, -1) + near(speed, 1)) / 2
    keeps_pace = (np.abs(speed - around) < 0.35 * np.abs(around)) & (wait < 0.25)
    keeps_pace &= np.abs(near(speed, -1) - near(speed, 1)) < np.abs(around)
    keeps_pace &= np.minimum(near(size, -1), near(size, 1)) > 2.5 * step
    for k in np.flatnonzero((repeats > 0) & (catches_up | keeps_pace)):
        stale[fresh[k] + 1 : fresh[k + 1]] = True
    return stale


def runs(mask: np.ndarray) -> np.ndarray:
    """(runs, 2): where each stretch of True starts, and the index after its end."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def bad_frames(log: Log) -> Iterator[tuple[str, str, np.ndarray]]:
    """The kind, the channel and the rows of each fault in a measured channel."""
    for channel, column in log.channels.items():
        thing, _, quantity = channel.rpartition(".")
        quantity = quantity.partition("_")[0]
        rows = np.flatnonzero(np.isfinite(column))
        if quantity not in SPIKE or len(rows) < SHORTEST:
            continue
        # A quaternion may change its sign at any frame.
        values = np.abs(column[rows]) if quantity == "quat" else column[rows]
        spikes = glitches(values, SPIKE[quantity])
        if quantity == "quat":
            spikes &= np.abs(values - median_filter(values, 7)) > SPIKE["quat"]
        if quantity == "position" and spikes.any() and log.has(f"{thing}.command"):
            spikes &= ~_commanded(
                values, np.interp(log.time[rows], *log.samples(f"{thing}.command"))
            )
        yield "glitch", channel, rows[spikes]
        if quantity == "position" and (~spikes).sum() >= SHORTEST:
            rows = rows[~spikes]
            stale = rows[frozen(log.time[rows], column[rows])]
            yield "dropout", channel, stale
            for other in (f"{thing}.velocity", f"{thing}.effort"):
                if other in log.channels:
                    repeated = log.channels[other][stale] == log.channels[other][stale - 1]
                    yield "dropout", other, stale[repeated]


def mask_frames(logs: Sequence[Log]) -> tuple[list[Log], list[Finding]]:
    """The logs with NaN at glitches and frozen frames, and a note for each thing affected."""
    places: dict[tuple[str, str], list[str]] = defaultdict(list)
    masked = []
    for log in logs:
        channels = dict(log.channels)
        for kind, channel, rows in bad_frames(log):
            if len(rows):
                channels[channel] = channels[channel].astype(float)
                channels[channel][rows] = np.nan
                place = f"{len(rows)} of {channel} in {log.name} from {log.time[rows[0]]:.2f} s"
                places[kind, channel.rpartition(".")[0]].append(place)
        masked.append(replace(log, channels=channels))
    what = {"glitch": "Samples jump away and back", "dropout": "Readings freeze, then catch up"}
    fix = "The fit skips these samples. If there are many, check the cable and the bus load."
    return masked, [
        Finding(kind, "note", thing, f"{what[kind]}: {listing(found, 2)}.", fix)
        for (kind, thing), found in places.items()
    ]


def check_gaps(logs: Sequence[Log]) -> Iterator[Finding]:
    """Frames that are missing from all positions, or from one thing's alone."""
    places: dict[str, list[str]] = defaultdict(list)
    for log in logs:
        gaps = {
            channel.rpartition(".")[0]: _gaps(log.samples(channel)[0])
            for channel in log.channels
            if channel.endswith((".position", ".position_x", ".gyro_x"))
        }
        if len(gaps) > 1 and len(set(gaps.values())) == 1:
            gaps = {"": gaps.popitem()[1]}
        for thing, text in gaps.items():
            if text:
                places[thing].append(f"{text} in {log.name}")
    for thing, found in places.items():
        message = f"Frames{thing and f' of {thing}'} are missing: {listing(found, 2)}."
        fix = "The fit skips gaps. If there are many, log at a rate that the computer can keep."
        yield Finding("dropout", "note", thing, message, fix)


def _gaps(time: np.ndarray) -> str:
    if len(time) < SHORTEST:
        return ""
    steps = np.diff(time)
    usual = median_filter(steps, 21, mode="mirror")
    jitter = np.median(np.abs(steps - usual))
    late = steps > 1.9 * usual + 6 * jitter
    if not late.any():
        return ""
    worst = np.argmax(steps * late)
    count = f"{late.sum()} gaps of up to" if late.sum() > 1 else "a gap of"
    return f"{count} {1000 * steps[worst]:.0f} ms (at {time[worst]:.2f} s)"
