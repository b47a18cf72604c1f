"""A guess at how the logs are wired wrongly: how to undo it, and how to tell the user."""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from realgap.core.robot import Joint, Robot
from realgap.diagnose.finding import Finding, listing, setting
from realgap.diagnose.motion import DELAYS, STRIDE, Motion, modes

# The factor that gives SI, and the value for [logs.units].
UNITS = {
    "rad": {
        math.pi / 180: '"deg"',
        2 * math.pi / 4096: '"4096/turn"',
        1e-3: '"mrad"',
        2 * math.pi: '"turn"',
        180 / math.pi: "57.2958",  # converted from degrees twice
    },
    "m": {1e-3: '"mm"', 1e-2: '"cm"', 1e3: "1000"},
}


@dataclass(frozen=True)
class Miswiring:
    """`amount` is the factor that undoes a sign or a unit, or the offset or delay to take away.

    In a swap, the channels named after each joint really belong to the next one in `joints`.
    """

    kind: Literal["sign", "swap", "unit", "offset", "delay"]
    joints: tuple[int, ...]
    side: Literal["position", "command", "both"]
    amount: float = -1.0

    def undo(self, motion: Motion) -> Motion:
        names = ["position", "velocity", "acceleration", "moving"] * (self.side != "command")
        names += ["command", "gain"] * (self.side != "position")
        arrays = {name: getattr(motion, name).copy() for name in names}
        joints = list(self.joints)
        for name, array in arrays.items():
            if self.kind == "swap":
                array[:, np.roll(joints, -1)] = array[:, joints]
            elif self.kind == "offset" and name == "position":
                array[:, joints] -= self.amount
            elif self.kind == "delay" and name == "command":
                shift = round(self.amount / (DELAYS[1] - DELAYS[0]))
                array[:, joints] = np.roll(array[:, joints], -shift, axis=2)
            elif self.kind == "delay" and self.side == "position":
                later = motion.time + self.amount
                rows = np.searchsorted(motion.time, later - STRIDE / 2).clip(max=len(later) - 1)
                kept = np.abs(motion.time[rows] - later) < STRIDE
                array[:, joints] = np.where(
                    kept[:, None], array[rows][:, joints], np.nan if name != "moving" else 0
                )
            elif self.kind in ("sign", "unit") and name not in ("moving", "gain"):
                array[:, joints] *= self.amount
        return replace(motion, **arrays)

    def findings(
        self, robot: Robot, motions: Sequence[Motion], where: Collection[int], evidence: str
    ) -> Iterator[Finding]:
        """A finding for each joint. `where` indexes the motions that have it."""
        only = [motions[k].name for k in sorted(where)] if len(where) < len(motions) else []
        place = f" in {listing(only)}" if only else ""
        fix = self._fix(robot, [motions[k] for k in where], only)
        absorbed = self.kind == "delay" and 0 < self.amount <= 0.1
        for j in self.joints:
            message = f"{self._claim(robot, j)}{place}: {evidence}."
            yield Finding(
                self.kind, "note" if absorbed else "fault", robot.joints[j].name, message, fix
            )

    def _claim(self, robot: Robot, j: int) -> str:
        joint = robot.joints[j]
        what = joint.name if self.side == "both" else f"{joint.name}.{self.side}"
        if self.kind == "swap":
            return f"{what} really belongs to {robot.joints[self._next(j)].name}"
        return {
            "sign": f"{what} has the wrong sign",
            "unit": f"{what} is about {1 / self.amount:.3g} times what it should be",
            "offset": f"{what} reads about {self.amount:.2f} {joint.unit} at the model's zero",
            "delay": f"{what} is logged about {abs(self.amount):.2f} s "
            + ("too early" if (self.amount > 0) == (self.side == "command") else "too late"),
        }[self.kind]

    def _next(self, j: int) -> int:
        return self.joints[(self.joints.index(j) + 1) % len(self.joints)]

    def _fix(self, robot: Robot, motions: Sequence[Motion], only: Sequence[str]) -> str:
        if self.kind == "delay":
            return "Stamp commands and measurements with one clock, and shift the old logs to it."
        lines = []
        for j in self.joints:
            joint = robot.joints[j]
            for suffix in self._suffixes(motions, j):
                value = f"{self.amount:.3g}"
                if self.kind == "swap":
                    value = json.dumps(robot.joints[self._next(j)].name + suffix)
                elif self.kind == "unit" and (
                    suffix in ("", ".position")
                    or (suffix, modes(robot)[j]) == (".command", "position")
                ):
                    value = UNITS[joint.unit].get(self.amount, value)
                elif self.kind == "unit":
                    value = f"{self.amount:.6g}"
                lines.append(f"{json.dumps(joint.name + suffix)} = {value}")
        table = {"sign": "signs", "swap": "rename", "unit": "units", "offset": "zeros"}[self.kind]
        return setting(table, lines, only)

    def _suffixes(self, motions: Sequence[Motion], j: int) -> list[str]:
        """A velocity that agrees with a wrong position is wrong in the same way."""
        if self.side != "position":
            return [""] if self.side == "both" else [".command"]
        derived = np.concatenate([motion.velocity[:, j] for motion in motions])
        reported = np.concatenate([motion.reported[:, j] for motion in motions])
        agrees = np.nansum((derived - reported) ** 2) < 0.25 * np.nansum(derived * reported)
        return [".position", ".velocity"] if agrees and self.kind != "offset" else [".position"]


def nearest_unit(joint: Joint, factor: float) -> float:
    """The factor of a well-known unit, if one is near `factor`."""
    best = min(UNITS[joint.unit], key=lambda known: abs(math.log(known / factor)))
    return best if abs(math.log(best / factor)) < math.log(2) else factor
