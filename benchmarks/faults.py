"""Inject each kind of fault into each joint of the real `fit/` logs, and see what is named.

    python benchmarks/faults.py [--only TEXT] [--all-pairs] [--misses]

The logs are read from $REALGAP_DATA, by default ../shared.
"""

import argparse
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.log import Log
from realgap.core.robot import Robot
from realgap.diagnose import Finding, diagnose
from realgap.importers import open_model
from realgap.logs import read_logs

SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "double-pendulum": (
        "model.urdf",
        {"control": "torque", "max_effort": 10, "continuous": ["Joint1", "Joint2"]},
    ),
    "xl330-servo": ("model.xml", {"control": "position"}),
    "so101-arm": ("model.xml", {}),
    "go2-legs": ("model.xml", {"control": "position", "kp": 20, "kd": 1.5, "base": "fixed"}),
}
MEASURED = ("position", "velocity")
EVERYTHING = (*MEASURED, "command")
Edit = Callable[[Log], Log]


@dataclass(frozen=True)
class Fault:
    row: str  # of the table
    kind: str
    subjects: tuple[str, ...]
    edit: Edit
    one_log: bool = False  # the one in which the first subject moves most
    severity: str = "fault"  # the least that counts as named


def change(joint: str, quantities: Sequence[str], how: Callable[[np.ndarray], np.ndarray]) -> Edit:
    def edit(log: Log) -> Log:
        channels = {f"{joint}.{quantity}" for quantity in quantities} & set(log.channels)
        return replace(
            log, channels={**log.channels, **{c: how(log.channels[c]) for c in channels}}
        )

    return edit


def swap(pair: Sequence[str], quantities: Sequence[str]) -> Edit:
    names = {f"{a}.{q}": f"{b}.{q}" for a, b in (pair, pair[::-1]) for q in quantities}
    return lambda log: replace(log, channels={names.get(c, c): v for c, v in log.channels.items()})


def late(joint: str, quantities: Sequence[str], seconds: float) -> Edit:
    def edit(log: Log) -> Log:
        return change(joint, quantities, lambda v: np.interp(log.time - seconds, log.time, v))(log)

    return edit


def busiest(values: np.ndarray, rows: int) -> slice:
    """The rows over which a signal goes furthest."""
    start = 20 + int(np.argmax(np.abs(values[rows:] - values[:-rows])[20:-20]))
    return slice(start, start + rows)


def freeze(values: np.ndarray) -> np.ndarray:
    values, rows = values.copy(), busiest(values, 15)
    values[rows] = values[rows.start]
    return values


def drop(values: np.ndarray) -> np.ndarray:
    values = values.copy()
    values[busiest(values, 15)] = np.nan
    return values


def spike(values: np.ndarray) -> np.ndarray:
    return values + 0.3 * (np.arange(len(values)) == len(values) // 2)


def faults(robot: Robot, channels: Collection[str], all_pairs: bool) -> Iterator[Fault]:
    joints = [joint.name for joint in robot.joints if f"{joint.name}.position" in channels]
    servos = {actuator.name for actuator in robot.actuators if actuator.mode == "position"}
    for joint in joints:
        one, angles = (joint,), EVERYTHING if joint in servos else MEASURED
        yield Fault("flip, measurement", "sign", one, change(joint, MEASURED, np.negative))
        yield Fault("flip, one log", "sign", one, change(joint, MEASURED, np.negative), True)
        yield Fault("flip, both", "sign", one, change(joint, EVERYTHING, np.negative))
        yield Fault("degrees, measurement", "unit", one, change(joint, MEASURED, np.degrees))
        yield Fault("degrees, one log", "unit", one, change(joint, MEASURED, np.degrees), True)
        both = change(joint, EVERYTHING, np.degrees)
        yield Fault("degrees, both", "unit", one, both)
        turns = change(joint, MEASURED, lambda values: values / math.tau)
        yield Fault("turns, measurement", "unit", one, turns)
        yield Fault("turns, both", "unit", one, change(joint, angles, lambda v: v / math.tau))
        for size, severity in ((0.1, "note"), (0.5, "fault")):
            shift = change(joint, ["position"], partial(np.add, size))
            yield Fault(f"offset of {size} rad", "offset", one, shift, severity=severity)
        for size in (0.06, 0.3):
            edit = late(joint, MEASURED, size)
            yield Fault(f"delay of {size} s", "delay", one, edit, severity="note")
        halved = change(joint, ["velocity"], partial(np.multiply, 0.5))
        if f"{joint}.velocity" in channels:
            yield Fault("velocity halved", "unit", one, halved)
        for row, kind, how in (
            ("15 frozen frames", "dropout", freeze),
            ("15 dropped frames", "dropout", drop),
            ("glitch of 0.3 rad", "glitch", spike),
        ):
            yield Fault(row, kind, one, change(joint, ["position"], how), True, "note")
    # Each joint is swapped with the next one, and the last with the first.
    neighbours = {
        tuple(sorted(pair)) for pair in zip(joints, [*joints[1:], joints[0]], strict=True)
    }
    for pair in combinations(sorted(joints), 2):
        if all_pairs or pair in neighbours:
            yield Fault("swap, measurement", "swap", pair, swap(pair, MEASURED))
            yield Fault("swap, both", "swap", pair, swap(pair, EVERYTHING))
        if pair in neighbours:
            yield Fault("swap, one log", "swap", pair, swap(pair, MEASURED), True)
    yield Fault("time in ms", "unit", ("time",), lambda log: replace(log, time=1000 * log.time))


def outcome(fault: Fault, findings: Sequence[Finding], clean: Sequence[Finding]) -> str:
    """A note that the clean logs get as well does not count as naming anything."""
    own = [f for f in findings if f.kind == fault.kind and f.subject in fault.subjects]
    named = [f for f in own if f.severity in ("fault", fault.severity) and f not in clean]
    if {finding.subject for finding in named} == set(fault.subjects):
        return "named"
    if {f.subject for f in own if f in named or "undecidable" in f.message.lower()} == set(
        fault.subjects
    ):
        return "undecidable"
    return "misnamed" if any(finding.severity == "fault" for finding in findings) else "missed"


def inject(fault: Fault, logs: Sequence[Log]) -> list[Log]:
    if not fault.one_log:
        return [fault.edit(log) for log in logs]
    target = max(logs, key=lambda log: np.nanstd(log.channels[f"{fault.subjects[0]}.position"]))
    return [fault.edit(log) if log is target else log for log in logs]


def cell(counts: Counter[str]) -> str:
    rest = [f"{counts[k]} {k}" for k in ("undecidable", "misnamed", "missed") if counts[k]]
    return ", ".join([f"{counts['named']}/{counts.total()}", *rest]) if counts else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the rows whose name has this text")
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--all-pairs", action="store_true", help="swap every two joints")
    parser.add_argument("--misses", action="store_true", help="print each fault that is not named")
    options = parser.parse_args()
    data = Path(os.environ.get("REALGAP_DATA", "../shared")) / "logs"
    table: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for name in options.sets:
        robot = open_model(data / name / SETS[name][0], **SETS[name][1])
        logs = read_logs(sorted((data / name / "fit").glob("*.csv")), robot)
        start = time.process_time()
        clean = diagnose(robot, logs)
        false = sum(finding.severity == "fault" for finding in clean)
        seconds = time.process_time() - start
        print(f"{name}, clean: {false} faults, {len(clean) - false} notes, {seconds:.1f} CPU s")
        for fault in faults(robot, logs[0].channels, options.all_pairs):
            if options.only in fault.row:
                findings = diagnose(robot, inject(fault, logs))
                result = outcome(fault, findings, clean)
                for column in (name, "all"):
                    table[fault.row][column][result] += 1
                if options.misses and result.startswith("mis"):
                    new = [f.message for f in findings if f.severity == "fault"]
                    print(f"  {result}: {fault.row}, {fault.subjects}: {new}", flush=True)
    columns = [*options.sets, "all"]
    print("\n| fault | " + " | ".join(columns) + " |\n|" + "---|" * (len(columns) + 1))
    for row, cells in table.items():
        print(f"| {row} | " + " | ".join(cell(cells[column]) for column in columns) + " |")


if __name__ == "__main__":
    main()
