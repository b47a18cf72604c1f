"""A double pendulum that the rest of realgap meets only through logs and readings.

Its equations of motion are written out here, with no MuJoCo. It has effects that the fit cannot
express: friction with a Gaussian Stribeck curve and a square-law part, friction that differs by
direction, a motor that softens with torque, and a cable that pulls on the shoulder.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from realgap.core.log import Log

if TYPE_CHECKING:
    from realgap.export.onnx_step import Step

STEP = 0.0005  # s
GRAVITY = 9.81  # m/s²
Pair = tuple[float, float]  # at the shoulder and at the elbow


@dataclass(frozen=True)
class Machine:
    """The defaults are the machine that was "built" from examples/pendulum.urdf."""

    joints: tuple[str, str] = ("shoulder", "elbow")
    upper_length: float = 0.22  # m
    tip: float = 0.26  # m from the elbow
    mass: Pair = (0.78, 0.36)  # kg
    centre: Pair = (0.16, 0.235)  # m from each joint
    inertia: Pair = (0.006, 0.0065)  # kg m², about the centres
    rotor: Pair = (0.006, 0.003)  # kg m²
    friction: Pair = (0.11, 0.05)  # N m
    damping: Pair = (0.008, 0.004)  # N m s/rad
    stribeck: float = 0.3  # further friction at rest, as a share
    lopsided: float = 0.08  # further friction when turning forward, as a share
    air: float = 1e-4  # N m s²/rad²
    cable: float = 0.02  # N m, at most
    gain: Pair = (0.84, 0.9)
    softening: float = 0.001  # share of torque lost per (N m)²
    delay: float = 0.018  # s
    lag: float = 0.003  # s
    zero: Pair = (0.02, -0.015)  # rad
    resolution: float = 2 * np.pi / 16384  # rad
    noise: Pair = (0.0003, 0.05)  # of positions in rad, and of velocities in rad/s

    def changed(self, payload: float, strength: float) -> "Machine":
        """With `payload` kg at the tip, and that share of its motors' `strength` left."""
        mass = self.mass[1] + payload
        centre = (self.mass[1] * self.centre[1] + payload * self.tip) / mass
        added = self.mass[1] * (self.centre[1] - centre) ** 2 + payload * (self.tip - centre) ** 2
        return replace(
            self,
            mass=(self.mass[0], mass),
            centre=(self.centre[0], centre),
            inertia=(self.inertia[0], self.inertia[1] + added),
            gain=(strength * self.gain[0], strength * self.gain[1]),
        )


class HiddenPendulum:
    """A `Plant` of `count` copies of one machine, each with its own noise."""

    lockstep = True  # Its time passes only in `apply`, so the runtime need not wait.

    def __init__(self, machine: Machine, count: int, period: float, seed: int = 0) -> None:
        self.machine, self.count, self.period = machine, count, period
        self.channels = tuple(f"{j}.{q}" for q in ("position", "velocity") for j in machine.joints)
        self.commands = tuple(f"{joint}.command" for joint in machine.joints)
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        self._angle = self._rng.normal(0, 0.02, (2, self.count))
        self._speed, self._torque = np.zeros((2, 2, self.count))
        self._on_the_way: list[Any] = [(0.0, 0.0)] * round(self.machine.delay / STEP)

    def apply(self, command: np.ndarray) -> None:
        m = self.machine
        wanted = np.array(m.gain)[:, None] * command.T / (1 + m.softening * command.T**2)
        state: Any = np.array([self._angle, self._speed, self._torque, wanted])
        # For one copy, plain floats are ten times quicker than arrays.
        maths, state = (math, state[..., 0].tolist()) if self.count == 1 else (np, state)
        angle, speed, torque, wanted = map(list, state)
        for _ in range(round(self.period / STEP)):
            self._on_the_way.append(wanted)
            for k, arrived in enumerate(self._on_the_way.pop(0)):
                torque[k] += (arrived - torque[k]) * STEP / (STEP + m.lag)
                angle[k] += speed[k] * STEP / 2
            for k, acceleration in enumerate(_acceleration(m, angle, speed, torque, maths)):
                speed[k] += acceleration * STEP
                angle[k] += speed[k] * STEP / 2
        self._angle, self._speed, self._torque = np.reshape([angle, speed, torque], (3, 2, -1))

    def read(self) -> np.ndarray:
        m, noise = self.machine, self._rng.standard_normal((2, 2, self.count))
        angle = self._angle + np.array(m.zero)[:, None] + m.noise[0] * noise[0]
        angle = np.round(angle / m.resolution) * m.resolution
        return np.vstack([angle, self._speed + m.noise[1] * noise[1]]).T

    def close(self) -> None:
        """Nothing needs letting go."""

    def height(self) -> np.ndarray:
        """Of the tip over the pivot, as a share of its full height."""
        m, (shoulder, elbow) = self.machine, self._angle
        depth = m.upper_length * np.cos(shoulder) + m.tip * np.cos(shoulder + elbow)
        return -depth / (m.upper_length + m.tip)


def _acceleration(m: Machine, angle: list, speed: list, motor: list, maths: Any) -> tuple:
    shoulder, elbow = angle
    coupling = m.mass[1] * m.upper_length * m.centre[1]
    lower = m.inertia[1] + m.mass[1] * m.centre[1] ** 2
    upper = m.inertia[0] + m.mass[0] * m.centre[0] ** 2 + m.mass[1] * m.upper_length**2
    cosine, sine = coupling * maths.cos(elbow), coupling * maths.sin(elbow)
    a, b, d = upper + lower + 2 * cosine + m.rotor[0], lower + cosine, lower + m.rotor[1]

    torque = []
    for k, spin in enumerate(speed):
        dry = 1 + m.stribeck * maths.exp(-((spin / 0.3) ** 2))
        dry += m.lopsided * maths.copysign(1, spin)
        left = motor[k] - m.friction[k] * dry * maths.tanh(spin / 0.02)
        torque.append(left - (m.damping[k] + m.air * abs(spin)) * spin)
    weight = GRAVITY * m.mass[1] * m.centre[1] * maths.sin(shoulder + elbow)
    moment = m.mass[0] * m.centre[0] + m.mass[1] * m.upper_length
    first = torque[0] - weight - GRAVITY * moment * maths.sin(shoulder)
    first += sine * speed[1] * (2 * speed[0] + speed[1]) - m.cable * maths.sin(shoulder / 2)
    second = torque[1] - weight - sine * speed[0] ** 2
    determinant = a * d - b * b
    return (d * first - b * second) / determinant, (a * second - b * first) / determinant


def record(machine: Machine, commands: np.ndarray, period: float, seed: int = 0) -> list[Log]:
    """One log for each run of `commands`, which is (runs, rows, 2) in N m."""
    plant, rows = HiddenPendulum(machine, len(commands), period, seed), []
    for command in commands.swapaxes(0, 1):
        rows.append(np.hstack([plant.read(), command]))
        plant.apply(command)
    names, time = plant.channels + plant.commands, period * np.arange(len(rows))
    tables = np.array(rows).transpose(1, 2, 0)
    return [
        Log(f"run_{k + 1}.csv", time, dict(zip(names, t, strict=True)))
        for k, t in enumerate(tables)
    ]


def sines(runs: int, seconds: float, period: float, reach: Pair, seed: int = 0) -> np.ndarray:
    """What someone might play on a bench: at each joint, three sines from 0.3 to 4 Hz."""
    rng, time = np.random.default_rng(seed), np.arange(0, seconds, period)
    hertz = rng.uniform([0.3, 0.8, 2], [0.8, 2, 4], (runs, 1, 2, 3))
    waves = np.sin(2 * np.pi * (hertz * time[:, None, None] + rng.random(hertz.shape)))
    return waves.mean(axis=-1) * reach


def swing_up_successes(
    machine: Machine, step: "Step", description: dict, trials: int = 100, seed: int = 0
) -> int:
    """In how many trials an exported step swings the machine up. `description` is policy.json."""
    plant = HiddenPendulum(machine, trials, description["period"], seed)
    readings, driven = (
        _columns(description[key], have)
        for key, have in (("readings", plant.channels), ("commands", plant.commands))
    )
    memory, torque = np.zeros((trials, description["memory_size"])), np.zeros((trials, 2))
    heights = []
    for _ in range(round(10 / plant.period)):
        torque[:, driven], memory = step(plant.read()[:, readings], np.zeros((trials, 0)), memory)
        plant.apply(torque)
        heights.append(plant.height())
    return int(np.sum(np.min(heights[-round(2 / plant.period) :], axis=0) > 0.9))


def _columns(names: Sequence[str], among: Sequence[str]) -> list[int]:
    return [among.index(name) for name in names]
