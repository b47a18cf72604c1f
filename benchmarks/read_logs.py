"""Read every published recording as it is, and time long logs.

REALGAP_DATA=FOLDER python benchmarks/read_logs.py originals
python benchmarks/read_logs.py long --minutes 6 60 --formats csv parquet
"""

import argparse
import json
import multiprocessing
import os
import re
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.log import Log
from realgap.logs import LogSettings, read_logs

# Each set's model and its options, and the lines of [logs] that say what its files do not.
SETS: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "double-pendulum": (
        "model.urdf",
        {"control": "torque", "continuous": ["Joint1", "Joint2"]},
        [],
    ),
    "xl330-servo": (
        "model.xml",
        {"control": "position"},
        ['columns.kp = "servo.kp * 0.002050253"'],  # firmware units to N m/rad
    ),
    "so101-arm": ("model.xml", {}, ['rename.Jaw = ""']),  # a fraction, not an angle
    "pushed-pendulum": (
        "model.urdf",
        {"control": "torque"},
        ['columns."ddp/data_measured/torque" = "Joint_1.command"'],  # it was position-tracked
    ),
    "crazyflie": ("../../robots/crazyflie/cf2x.urdf", {}, []),
    "wx200-rosbag": ("", {}, ['columns.effort = ""']),  # mA
    "g1-lerobot": ("", {}, []),
}
JOINTS, RATE = 12, 1000


def read_set(folder: Path, lines: bool = True) -> list[Log]:
    from realgap.importers import open_model

    model, options, needed = SETS[folder.name]
    settings = LogSettings(**tomllib.loads("\n".join(needed if lines else [])))
    robot = open_model(folder / model, **options) if model else None
    return read_logs([folder / "original"], robot, settings)


def difference(log: Log, tidy: Log) -> float:
    """The largest over the tidy log's cells, relative above 1. Tidy files have 7 digits."""
    if len(log.time) != len(tidy.time):
        return np.inf
    ours, theirs = (np.c_[x.time, x.table(list(tidy.channels))] for x in (log, tidy))
    return float(np.nan_to_num(abs(ours - theirs) / np.maximum(abs(theirs), 1), nan=np.inf).max())


def agreement(folder: Path, logs: list[Log]) -> tuple[int, float]:
    """How many tidy files there are, and the worst difference of one from its original."""
    tidy = read_logs([path for part in ("fit", "test") for path in folder.glob(f"{part}/*.csv")])
    worst = max((min(difference(log, one) for log in logs) for one in tidy), default=0.0)
    return len(tidy), worst


def originals() -> None:
    print("| set | runs | rows | channels | lines | tidy files | largest difference |")
    print("|---|---|---|---|---|---|---|")
    for name, (_, _, lines) in SETS.items():
        folder = Path(os.environ["REALGAP_DATA"], "logs", name)
        read_set(folder, lines=False)  # the lines refine a reading, which must not need them
        logs = read_set(folder)
        count, worst = agreement(folder, logs)
        rows, channels = sum(len(log.time) for log in logs), len(logs[0].channels)
        shown = "; ".join(f"`{line}`" for line in lines) or "none"
        compared = f"{count} | {worst:.0e}" if count else "none | "
        print(f"| {name} | {len(logs)} | {rows:,} | {channels} | {shown} | {compared} |")


def blocks(minutes: float) -> Iterator[dict[str, np.ndarray]]:
    """Time, and each joint's position, velocity and command, six seconds at a time."""
    for start in range(0, int(minutes * 60 * RATE), 6 * RATE):
        seconds = (start + np.arange(6 * RATE)) / RATE
        phase = seconds[:, None] * np.linspace(1, 3, JOINTS)
        waves = {"q": np.sin(phase), "dq": np.cos(phase), "q_cmd": np.sin(phase + 0.1)}
        yield {"t": seconds} | {name: wave.round(6) for name, wave in waves.items()}


def write_long(path: Path, minutes: float) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet
    from mcap.writer import Writer

    if path.suffix in (".csv", ".parquet"):
        names = ["t", *(f"{name}{k}" for name in ("q", "dq", "q_cmd") for k in range(JOINTS))]
        kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
        with kind(path, pa.schema(dict.fromkeys(names, pa.float64()))) as writer:
            for block in blocks(minutes):
                writer.write_table(pa.table(list(np.column_stack([*block.values()]).T), names))
        return
    records = (
        (row[0], json.dumps(dict(zip(block, row, strict=True))).encode())
        for block in blocks(minutes)
        for row in zip(*(values.tolist() for values in block.values()), strict=True)
    )
    with path.open("wb") as file:
        if path.suffix == ".jsonl":
            file.writelines(record + b"\n" for _, record in records)
            return
        bag = Writer(file)
        bag.start()
        channel = bag.register_channel("joints", "json", 0)
        for seconds, record in records:
            bag.add_message(channel, round(seconds * 1e9), record, 0)
        bag.finish()


def measure(path: Path) -> tuple[int, int, float, float]:
    """Rows, channels, CPU seconds and peak GB, in a process that has done nothing else."""
    start = time.process_time()
    (log,) = read_logs([path])
    seconds = time.process_time() - start
    peak = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]  # KiB
    return len(log.time), len(log.channels), seconds, int(peak) * 1024 / 1e9


def long(minutes: list[float], formats: list[str]) -> None:
    print("| format | minutes | rows | file GB | CPU s | peak GB |\n|---|---|---|---|---|---|")
    for suffix, length in ((suffix, length) for suffix in formats for length in minutes):
        with tempfile.TemporaryDirectory() as folder:
            write_long(path := Path(folder, f"run.{suffix}"), length)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                rows, channels, seconds, peak = pool.apply(measure, [path])
            assert channels == 3 * JOINTS
            size = path.stat().st_size / 1e9
        print(f"| {suffix} | {length:g} | {rows:,} | {size:.2f} | {seconds:.1f} | {peak:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Read published recordings, or time long logs.")
    parser.add_argument("part", choices=["originals", "long"])
    parser.add_argument("--minutes", type=float, nargs="+", default=[6, 60])
    formats = ["csv", "parquet", "jsonl", "mcap"]
    parser.add_argument("--formats", nargs="+", choices=formats, default=formats[:2])
    options = parser.parse_args()
    originals() if options.part == "originals" else long(options.minutes, options.formats)
