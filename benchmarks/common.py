"""What the benchmarks share."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.files import write_atomic
from realgap.demo.hidden_pendulum import Machine

# A job is sent its data, since its worker may share no disk with us.
DATA = Path("data" if Path("data").is_dir() else os.environ.get("REALGAP_DATA", "../shared"))
WORK = Path(__file__).parent / "work"
PENDULUM = DATA / "logs" / "double-pendulum" / "model.urdf"
CONTINUOUS: dict[str, Any] = {"control": "torque", "continuous": ["Joint1", "Joint2"]}


def kept(name: str, measure: Callable[[], Any]) -> Any:
    """The result of `measure`, stored so that a benchmark that was stopped can go on."""
    file = WORK / f"{name}.json"
    if not file.exists():
        write_atomic(file, json.dumps(measure()))
    return json.loads(file.read_text())


def show(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|", flush=True)
    print()


def hidden_machine(seed: int) -> Machine:
    """A machine that the nominal model `PENDULUM` describes badly."""
    rng = np.random.default_rng([seed, 7])

    def pair(stated: tuple[float, float], low: float, high: float) -> Any:
        return tuple((np.array(stated) * rng.uniform(low, high, 2)).tolist())

    return Machine(
        joints=("Joint1", "Joint2"),
        upper_length=0.2,
        tip=0.2557,
        mass=pair((0.5235, 0.6256), 0.6, 1.4),
        centre=pair((0.2, 0.2557), 0.85, 1.1),
        inertia=pair((0.0319, 0.0509), 0.1, 1.0),
        rotor=pair((0.005, 0.005), 0.2, 1.5),
        friction=pair((0.16, 0.12), 0.3, 1.3),
        damping=pair((0.01, 0.01), 0.1, 1.5),
        gain=pair((1, 1), 0.8, 1.0),
        delay=0.0005 * int(rng.integers(10, 51)),
        lag=rng.uniform(0.001, 0.004),
        zero=pair((0.03, 0.03), -1, 1),
    )
