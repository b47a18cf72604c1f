"""The units of a LeRobot data set of bus servos, which the set does not state.

Joints are in degrees, or from -100 to 100 over their calibrated range. The gripper is 0 to 100.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.files import read_json
from realgap.core.lerobot import (
    GRIPPER,
    HOMED,
    TICK,
    UNITS_FILE,
    MotorCalibration,
    find_calibration,
    read_calibration,
)
from realgap.core.robot import UNLIMITED
from realgap.logs.ambiguities import DECISIVE, misfit
from realgap.logs.corrections import commanded, line_for, renamed
from realgap.logs.formats.parquet import lerobot_info
from realgap.logs.names import split_element
from realgap.logs.sources import Source, toml_lines

if TYPE_CHECKING:
    from realgap.logs.mapping import Mapping

NEAR = 0.02  # rad
Stroke = tuple[float, float]  # rad at the lowest normalised value, and at 100


def set_units(mappings: Sequence["Mapping"]) -> None:
    """Decides for each data set, from all of its episodes."""
    sets = defaultdict(list)
    for mapping in mappings:
        if info := lerobot_info(mapping.run.path):
            sets[info].append(mapping)
    for info, episodes in sets.items():
        data_set = _DataSet(info, episodes)
        if any(np.abs(data_set.values(motor)).max() > 1.1 * math.tau for motor in data_set.sources):
            data_set.set_units()
        _check_action(episodes)


def _check_action(episodes: Sequence["Mapping"]) -> None:
    """An action that the joints do not follow is something else: a tool's pose, steps or speeds."""
    astray = []
    for episode in episodes[:3]:
        signals = episode.signals()
        for source in episode.guessed:
            pair = signals.get(f"{source.thing}.position", f"{source.thing}.command")
            servo = commanded(source.thing, episode.robot) == "position"
            if source.quantity == "command" and servo and pair is not None:
                spread, distance = np.nanstd(pair[:, 0]), np.sqrt(np.nanmean(np.diff(pair) ** 2))
                astray += [distance > max(0.8 * spread, 0.1)] * bool(spread > 0.05)
    for episode in episodes if 2 * sum(astray) > len(astray) else ():
        episode.sources = [source for source in episode.sources if source.quantity != "command"]
        episode.notes.append(
            "The joints do not follow the action, so it is not their targets. It may be a pose of "
            "the tool, or steps or speeds."
        )


class _DataSet:
    def __init__(self, info: Path, episodes: Sequence["Mapping"]) -> None:
        self.folder, self.episodes, self.settings = info.parents[1], episodes, episodes[0].settings
        robot = episodes[0].robot
        joints = {joint.name: joint for joint in robot.joints} if robot else {}
        self.sources: dict[str, list[Source]] = defaultdict(list)  # by motor, if its unit is open
        self.ranges: dict[str, Stroke] = {}
        for source in (source for episode in episodes for source in episode.sources):
            channel = renamed(source.target.channel, self.settings)
            joint = joints.get(thing := channel.rpartition(".")[0])
            sent = source.quantity == "command" and commanded(thing, robot) in ("position", "")
            guessed = source.target.unit in ("deg", "%") or not (
                source.stated or source.target.unit
            )
            if (
                (sent or source.quantity == "position")
                and guessed
                and source.target.factor == 1
                and not line_for(channel, "units", self.settings, robot)
                and not (joint and joint.unit == "m" and GRIPPER not in source.column)
                and np.isfinite(source.raw).any()
            ):
                motor = split_element(source.column)[1].removesuffix(".pos")
                motor = source.thing if motor.isdecimal() or not motor else motor
                self.sources[motor].append(source)
                self.ranges[motor] = joint.range if joint else UNLIMITED
        self.grippers = [motor for motor in self.sources if GRIPPER in motor.casefold()]
        self.arm = [motor for motor in self.sources if motor not in self.grippers]
        marker, file = info.with_name(UNITS_FILE), info.with_name("calibration.json")
        self.written = read_json(marker, 1).get("units") if marker.is_file() else None
        self.file = (
            find_calibration(self.settings.calibration) if self.settings.calibration else file
        )

    def values(self, motor: str, quantity: str = "") -> np.ndarray:
        own = [source.raw for source in self.sources[motor] if quantity in ("", source.quantity)]
        values = np.concatenate([[], *own])
        return values[np.isfinite(values)]

    def tick(self, motor: str) -> float:
        """The step between readings, if they are whole ticks of a servo and not rounded; else 0."""
        steps = np.diff(np.unique(self.values(motor, "position").round(4)))
        steps = steps[steps > 1e-3]
        if len(steps) < 10:
            return 0.0
        steps = steps[steps < 20 * steps.min()]
        counts = np.round(steps / steps.min())
        tick = float(steps.sum() / counts.sum())
        whole = len(steps) >= 10 and np.abs(steps / tick - counts).max() < 0.05
        return tick if whole and tick > 0.02 and abs(20 * tick - round(20 * tick)) > 2e-3 else 0.0

    def in_degrees(self, motor: str) -> bool | None:
        """What the motor's own values show; None if they allow both."""
        values, tick = self.values(motor), self.tick(motor)
        if tick and abs(tick / math.degrees(TICK) - 1) < 1e-3:
            return True
        # A simulated servo overshoots, where a real reading is clipped.
        if (
            np.abs(values).max() > 110
            or np.abs(self.values(motor, "command")).max(initial=0) > 100.5
        ):
            return True
        if motor in self.grippers and values.min() < -5:
            return True
        clipped = np.sum(np.abs(values) == 100) > 1
        ticks = (100 if motor in self.grippers else 200) / tick if tick else math.inf
        return False if clipped or ticks < 4100 else None

    def set_units(self) -> None:
        calibration = read_calibration(self.file) if self.file.is_file() else {}
        sources = [source for motor in self.arm for source in self.sources[motor]]
        stated = {source.target.unit for source in sources if source.stated}
        stated |= {"deg" if self.written == "degrees" else "%"} if self.written else set()
        shown = {self.in_degrees(motor) for motor in self.arm}
        if "%" in stated or (False in shown and True not in shown):
            normalised = True
        elif True in shown or "deg" in stated or not self.arm:
            normalised = False
        else:
            normalised = self._by_physics(calibration)
        if normalised and not calibration:
            raise self._needs_calibration("the joints are normalised, from -100 to 100")
        strokes = self._strokes(calibration) if normalised else {}
        for motor in self.grippers:
            unit = {source.target.unit for source in self.sources[motor] if source.stated}
            known = calibration or self._passes(motor) or any(map(self.tick, self.arm))
            known = bool(known or self.written)
            degrees = self.in_degrees(motor)
            percent = "%" in unit or degrees is False or (degrees is None and known and not unit)
            if motor not in strokes and (normalised or percent):
                if math.isfinite(sum(self.ranges[motor])):
                    strokes[motor] = self.ranges[motor]
                elif motor in calibration:
                    own = calibration[motor]
                    strokes[motor] = (0, (own.range_max - own.range_min) * TICK)
                else:
                    self._note(f"{motor} is 0 to 100, and is read as degrees for want of a range.")
        self._apply(strokes)
        if normalised:
            self._note(f"Values are normalised, and were turned into rad by {self.file}.")
        elif strokes:
            self._note("Joints are in degrees. The gripper's 0 to 100 is spread over its range.")
        elif True not in shown and not stated:
            self._note(
                "Joints are taken to be in degrees. If they are normalised, from -100 to 100, name "
                "LeRobot's file as `calibration` under [logs], and write % for deg in their lines."
            )

    def _note(self, note: str) -> None:
        for episode in self.episodes:
            episode.notes[:] = [
                n for n in episode.notes if "angles are" not in n and "in rad, so" not in n
            ]
            episode.notes.append(note)

    def _apply(self, strokes: dict[str, Stroke], final: bool = True) -> None:
        for motor, sources in self.sources.items():
            unit = "deg"
            if motor in strokes:
                (low, high), lowest = strokes[motor], 0 if motor in self.grippers else -100
                per_rad = (100 - lowest) / (high - low)
                zero = lowest - low * per_rad
                unit = f"{float(zero)!r}..{float(zero + per_rad)!r}"
            for source in sources:
                source.target, source.ambiguity = replace(source.target, unit=unit), ""
                if motor in strokes and final:
                    source.rank = -1  # The calibration states it, for this data set alone.

    def _passes(self, motor: str) -> bool:
        """Whether, read as degrees, it passes the model's range."""
        angles, (low, high) = np.radians(self.values(motor)), self.ranges[motor]
        return bool(angles.min() < low - 0.1 or angles.max() > high + 0.1)

    def _by_physics(self, calibration: dict[str, MotorCalibration]) -> bool:
        """Whether values that fit within ±100 are normalised."""
        if not calibration:
            if any(map(self._passes, self.sources)):
                raise self._needs_calibration(
                    "as degrees, its values pass the model's ranges, so they may be normalised"
                )
            return False
        for motor in self.arm:  # Degrees cannot leave the calibrated range.
            own = self._motor(calibration, motor)
            if np.abs(self.values(motor)).max() > 1.05 * (own.range_max - own.middle) * 360 / 4095:
                return True
        misfits = []
        strokes = self._strokes(calibration)
        for reading in (
            {motor: strokes[motor] for motor in strokes if motor in self.grippers},
            strokes,
        ):
            self._apply(reading, final=False)
            misfits.append(sum(misfit(episode) for episode in self.episodes[:3]))
        if abs(misfits[0] - misfits[1]) < DECISIVE:
            raise InputError(
                f"{self.folder}: the joints could be in degrees, or normalised from -100 to 100 by "
                f"the calibration {self.file}. If normalised, put under [logs.columns] in "
                f'realgap.toml (and if not, the same with "in deg"):\n{self._lines("%")}'
            )
        return misfits[1] < misfits[0]

    def _lines(self, unit: str) -> str:
        sources = [source for motor in self.arm for source in self.sources[motor]]
        return toml_lines(
            {split_element(k.column)[0]: f"*.{k.quantity} in {unit}" for k in sources}
        )

    def _needs_calibration(self, problem: str) -> InputError:
        sizes = {self.sources[m][0].thing: self.tick(m) for m in self.arm}
        other = f"If they are degrees after all, put under [logs.columns]:\n{self._lines('deg')}"
        if all(sizes.values()):
            lines = "\n".join(f'    "{joint}" = {TICK / tick:.6g}' for joint, tick in sizes.items())
            other = (
                "Without it, the readings' steps give these sizes, if no motor has a drive_mode; "
                f"put them under [logs.units]:\n{lines}"
            )
        return InputError(
            f"{self.folder}: {problem}, and only the robot's calibration says what that is in rad. "
            'Add under [logs] in realgap.toml: calibration = "FILE", or the ID of the robot that '
            f"LeRobot recorded with. {other}"
        )

    def _motor(self, calibration: dict[str, MotorCalibration], name: str) -> MotorCalibration:
        if name not in calibration:
            raise unknown(
                "motor", name, calibration, f"{self.file}, the calibration of {self.folder}"
            )
        return calibration[name]

    def _strokes(self, calibration: dict[str, MotorCalibration]) -> dict[str, Stroke]:
        """The model's zero is the middle of each range, as LeRobot's 0° is, or `HOMED`."""
        homed, middle = {}, {}
        for name in self.sources:
            motor, gripper = self._motor(calibration, name), name in self.grippers
            ticks = motor.to_ticks([0 if gripper else -100, 100], "0-100" if gripper else "±100")
            homed[name] = (ticks - HOMED) * TICK
            if not gripper:
                middle[name] = (ticks - motor.middle) * TICK
        zero = self.settings.calibration_zero
        apart = [name for name in middle if abs(middle[name][0] - homed[name][0]) > NEAR]
        if zero == "auto" and apart:
            # A model whose joints have about the calibrated travel shows where its zero is.
            alike = [n for n in apart if abs(np.ptp(self.ranges[n]) / np.ptp(middle[n]) - 1) < 0.12]
            off = [
                sum(abs(sum(self.ranges[n]) - sum(way[n])) for n in alike)
                for way in (middle, homed)
            ]
            if self.episodes[0].robot and (2 * len(alike) <= len(apart) or max(off) < 2 * min(off)):
                raise InputError(
                    f"{self.file}: the calibration of these normalised values has ranges that are "
                    f"not centred on {HOMED}, for {', '.join(apart)}. Say where the model's "
                    'zero is, under [logs] in realgap.toml: "middle" of each range, as with '
                    f'LeRobot\'s degrees, or "{HOMED}", the pose that calibration began in.\n'
                    '    calibration_zero = "middle"'
                )
            zero = "middle" if off[0] <= off[1] else "2047"
        elif zero == "auto":
            for name in self.grippers:
                if (
                    homed[name].min() > self.ranges[name][0] - 0.1
                    and homed[name].max() < self.ranges[name][1] + 0.1
                ):
                    middle[name] = homed[name]
        return {
            name: (low, high) for name, (low, high) in (homed if zero == "2047" else middle).items()
        }
