"""Move one joint at a time, gently and open loop, and compare the robot with its simulator."""

import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.plant import Plant
from realgap.runtime.console import Console
from realgap.runtime.controller import Controller
from realgap.runtime.limits import command_limits
from realgap.runtime.loop import Episode, run_episode
from realgap.runtime.setup import Setup

TRAVEL = {"rad": 0.2, "m": 0.02}  # that each joint is asked to make
OFF_ZERO = 0.75  # of that: more than placing a robot by hand explains
PUSH = (0.005, 0.5, 6.0)  # A torque grows from this share of its limit to this one, in these s.
THROTTLE = 0.1
SETTLE, LONGEST_SETTLE = 1.5, 6.0  # s of stillness, which also let a person read; and at most
Script = Generator[np.ndarray, np.ndarray, None]  # gives commands, and is sent readings


@dataclass(frozen=True)
class Move:
    """One joint's test, as far as it got."""

    drive: float  # the command's change: for a velocity, summed over time
    travel: np.ndarray  # of every joint, as a share of `TRAVEL`
    by_velocity: np.ndarray  # the same, summed from the velocities; NaN where none is read


def first_readings(plant: Plant) -> dict[str, float]:
    """With no guard, which would refuse a wrong zero before it could be named."""
    try:
        plant.reset()
        reads = np.vstack([plant.read() for _ in range(5)])
    finally:
        plant.close()
    samples = [read[np.isfinite(read)] for read in reads.T]
    medians = [float(np.median(own)) if len(own) else math.nan for own in samples]
    return dict(zip(plant.channels, medians, strict=True))


def exercise(
    plant: Plant,
    setup: Setup,
    announce: Callable[[str, int], object] = lambda name, direction: None,
    console: Console | None = None,
    folder: Path | None = None,
) -> tuple[dict[str, Move], Episode]:
    """`announce` is told each actuator's name as its turn comes, and which way it will go."""
    # Until the signs are known, feedback could as well speed a joint up as stop it.
    setup = replace(setup, ramp=0.0, stop_kp={}, stop_kd={})
    names = [f"{j.name}.{q}" for q in ("position", "velocity") for j in setup.joints]
    read = [name for name in names if name in plant.channels] or plant.channels[:1]
    columns, moves = [read.index(n) if n in read else -1 for n in names], dict[str, Move]()
    script = _script(setup, moves, announce)
    next(script)

    def step(readings: np.ndarray, goal: np.ndarray) -> np.ndarray:
        return script.send(np.append(readings, np.nan)[columns].reshape(2, -1))

    episode = run_episode(
        plant, setup, Controller(step, read), folder=folder, stem="check", console=console
    )
    return moves, episode


def _script(setup: Setup, moves: dict[str, Move], announce: Callable[[str, int], object]) -> Script:
    (least, most), period = command_limits(setup), setup.period
    joints = {joint.name: joint for joint in setup.joints}
    size = np.array([TRAVEL[joint.unit] for joint in setup.joints])
    home = [joints[a.name].home if a.mode == "position" else 0 for a in setup.driven]
    rest = np.clip(home, least, most)
    state = yield rest
    for k, actuator in enumerate(setup.driven):
        if actuator.mode == "native":
            continue
        joint = joints.get(actuator.name)
        room = (joint.home - joint.range[0], joint.range[1] - joint.home) if joint else (0, 1)
        reach = TRAVEL[joint.unit] if joint else 0
        direction = 1 if room[1] >= min(room[0], 2 * reach) else -1
        announce(actuator.name, direction)
        recent = [state[0]]
        for _ in range(round(LONGEST_SETTLE / period)):
            state = yield rest
            recent = [*recent[-round(SETTLE / period) :], state[0]]
            if len(recent) > SETTLE / period and not (np.ptp(recent, axis=0) > size / 10).any():
                break
        limit = abs(most[k] if direction > 0 else least[k])
        start, summed, drive, command = state[0], np.zeros(len(size)), 0.0, rest.copy()
        for change in direction * _profile(actuator.mode, reach, limit, period):
            command[k] = np.clip(rest[k] + change, least[k], most[k])
            before, state = state, (yield command.copy())
            summed = summed + (before[1] + state[1]) / 2 * period
            given = command[k] - rest[k]
            drive = drive + given * period if actuator.mode == "velocity" else given
            moves[actuator.name] = move = Move(drive, (state[0] - start) / size, summed / size)
            # Any joint counts, as the wires may be swapped.
            if (np.abs(move.travel) > (1 if actuator.mode == "torque" else 3)).any():
                break
        if actuator.mode in ("position", "torque"):
            for share in np.linspace(1, 0, round(1 / period)):
                state = yield rest + share * (command - rest)


def _profile(mode: str, reach: float, limit: float, period: float) -> np.ndarray:
    """The change of the command, step by step."""
    first, last, seconds = PUSH
    if mode == "torque":
        return limit * np.geomspace(first, last, round(seconds / period))
    time = np.arange(period, 1.5 + period / 2, period)
    return {
        "position": reach * np.minimum(time, 1),
        "velocity": 0 * time + 1.5 * reach,
        "rotor": THROTTLE * np.minimum(2 * time, 1),
    }[mode]


def wrong_zeros(setup: Setup, readings: Mapping[str, float]) -> dict[str, float]:
    """How far from home each joint reads, where that is too far. A wheel has no zero."""
    wheels = [a.name for a in setup.actuators if a.mode == "velocity"]
    errors = {}
    for joint in setup.joints:
        reading = readings.get(f"{joint.name}.position", joint.home)
        if math.isnan(reading):
            raise InputError(f"{joint.name}.position has no sample. Check the robot's wiring.")
        if abs(reading - joint.home) > OFF_ZERO * TRAVEL[joint.unit] and joint.name not in wheels:
            errors[joint.name] = reading - joint.home
    return errors
