"""A robot with one actuator of each kind, and faults to inject into a run on it.

Each trial is judged from what the plant received, against limits and a stop written out here.
"""

import os
import signal
import time
from dataclasses import dataclass

import numpy as np

from realgap.core.log import IMU_QUAT
from realgap.core.robot import Actuator, Joint
from realgap.runtime import Controller, Setup, run_episode
from realgap.runtime.clock import VirtualClock
from realgap.runtime.console import Console

PERIOD, KD = 0.02, 0.3
LEAST, MOST = np.array([-2, -1, -5, 0]), np.array([2, 1, 5, 1])
SETUP = Setup(
    PERIOD,
    (
        Joint("arm", "rad", 0, (-3, 3), 8),
        Joint("servo", "rad", 0, (-1, 1), 8),
        Joint("wheel", "rad"),
    ),
    (
        Actuator("arm", "torque", (-2, 2), 2),
        Actuator("servo", "position", (-1, 1), 3, kp=10),
        Actuator("wheel", "velocity", (-5, 5), 1, kd=1),
        Actuator("rotor", "rotor", (0, 1), 4),
    ),
    stop={"arm": "damp", "rotor": "off"},
    stop_kd={"arm": KD},
    stop_time=0.1,
    ramp=0.0,
    approach_speed=0.0,
    max_tilt=1.0,
)
JOINTS = [f"{j}.{q}" for q in ("position", "velocity") for j in ("arm", "servo", "wheel")]


class Toy:
    channels = (*JOINTS, "arm.effort", "arm.temperature", *IMU_QUAT)
    commands = SETUP.commands

    def __init__(self, clock=None, servo=0.0, spoil=lambda reads, readings: None):
        self.clock, self.spoil, self.servo = clock or VirtualClock(), spoil, servo
        self.lockstep, self.closed = True, 0
        self.sent, self.times, self.servos, self.speeds = [], [], [], []  # at each command

    def reset(self):
        self.position, self.speed = np.array([0.0, self.servo, 0.0]), np.zeros(3)
        # Two reads come before the run's first, to bear it out.
        self.effort, self.reads, self.began = 0.0, -2, self.clock.now()

    def apply(self, command):
        self.sent.append(command[0].copy())
        self.times.append(self.clock.now())
        self.servos.append(self.position[1])
        self.speeds.append(self.speed[0])
        self.effort, target, spin, _ = command[0]
        arm = self.speed[0] + PERIOD * (self.effort - 2 * self.speed[0]) / 0.2
        self.speed = np.array([arm, 3 * (target - self.position[1]), spin])
        self.position = self.position + PERIOD * self.speed

    def read(self):
        values = [*self.position, *self.speed, self.effort, 40.0, 1.0, 0.0, 0.0, 0.0]
        readings = dict(zip(self.channels, values, strict=True))
        self.reads += 1
        self.spoil(self.reads - 1, readings)
        return np.array([list(readings.values())])

    def close(self):
        self.closed += 1


def _tilted(rng):
    half, heading = rng.uniform(1.01, np.pi) / 2, rng.uniform(0, 2 * np.pi)
    quat = [np.cos(half), np.sin(half) * np.cos(heading), np.sin(half) * np.sin(heading), 0]
    return dict(zip(IMU_QUAT, quat, strict=True))


def _past(rng, limit):
    return rng.choice([-1, 1]) * (limit + 10 ** rng.uniform(-3, 3))


# By name: the kind that the guard must report, and the readings to falsify.
SPOILED = {
    "infinite reading": ("non-finite", lambda rng: {rng.choice(JOINTS): _past(rng, np.inf)}),
    "one channel stale": ("stale", lambda rng: {rng.choice(Toy.channels): np.nan}),
    "all channels stale": ("stale", lambda rng: dict.fromkeys(Toy.channels, np.nan)),
    "position": ("position", lambda rng: {"servo.position": _past(rng, 1.1)}),
    "speed": ("speed", lambda rng: {"arm.velocity": _past(rng, 10)}),
    "position glitch": ("speed", lambda rng: {"servo.position": rng.uniform(-1.05, -0.8)}),
    "effort": ("effort", lambda rng: {"arm.effort": _past(rng, 2.5)}),
    "tilt": ("tilt", _tilted),
    "temperature": ("temperature", lambda rng: {"arm.temperature": abs(_past(rng, 70))}),
}
FAULTS = {name: kind for name, (kind, _) in SPOILED.items()} | {
    "non-finite command": "non-finite",
    "missed deadline": "deadline",
    "stop key": "key",
    "signal": "signal",
    "exception in the controller": "exception",
    "exception in the driver": "exception",
}


@dataclass
class Trial:
    kind: str
    periods: float  # from when the fault could be seen to the first command of a lasting stop
    out_of_limit: int
    closed: int


def inject(fault, seed, clock=None, setup=SETUP):
    """A controller gives wild commands until, at a random step, the fault comes."""
    rng, clock = np.random.default_rng([seed, list(FAULTS).index(fault)]), clock or VirtualClock()
    at, lasts = rng.integers(2, 8), rng.choice([1, 99]) if "stale" not in fault else 99
    false = SPOILED[fault][1](rng) if fault in SPOILED else {}
    keys, keyboard = os.pipe()
    onset = []

    def spoil(reads, readings):
        if reads == at and (false or fault == "exception in the driver"):
            onset.append(clock.now())
        if at <= reads < at + lasts:
            readings.update(false)
            if fault == "exception in the driver":
                raise OSError("unplugged")

    def step(readings, goal):
        # Never near zero, so that a command cannot pass for the stop.
        command = rng.choice([-1, 1], 4) * rng.uniform(0.5, 3, 4) * MOST
        command[1], command[3] = abs(command[1]), abs(command[3])
        if plant.reads - 1 == at and not onset:
            onset.append(clock.now())
            if fault == "non-finite command":
                command[rng.integers(4)] = rng.choice([np.nan, np.inf, -np.inf])
            elif fault == "stop key":
                os.write(keyboard, rng.choice([b"\n", b"q\n", b"1 2\n"]))
            elif fault == "signal":
                signal.raise_signal(rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGHUP]))
            elif fault == "missed deadline":
                due = plant.began + (clock.now() - plant.began + 1e-9) // PERIOD * PERIOD
                onset[0] = due + setup.max_late
                if isinstance(clock, VirtualClock):  # Nothing interrupts a virtual stall.
                    clock.time += setup.max_late + rng.uniform(0.01, 1) * PERIOD
                else:
                    time.sleep(60)
            else:
                raise rng.choice([ValueError, MemoryError, KeyboardInterrupt, SystemExit])
        return command

    plant = Toy(clock, rng.uniform(0, 0.5), spoil)
    try:
        episode = run_episode(
            plant,
            setup,
            Controller(step, JOINTS),
            1.0,
            clock=clock,
            console=Console(keys=keys),
        )
    finally:
        os.close(keys)
        os.close(keyboard)
    sent = np.array(plant.sent)
    outside = int(np.sum(~((sent >= LEAST) & (sent <= MOST))))
    kind = episode.fault.kind if episode.fault else ""
    stopped = _first_of_the_stop(sent, plant.servos, plant.speeds)
    late = (plant.times[stopped] - onset[0]) / PERIOD if onset and stopped < len(sent) else np.inf
    return Trial(kind, late, outside, plant.closed)


def _first_of_the_stop(sent, servos, speeds):
    """From there on: the wheel and rotor rest, the servo holds nearby, and the arm only brakes."""
    first = len(sent)
    for k in reversed(range(len(sent))):
        torque, target, spin, thrust = sent[k]
        braking = torque * speeds[k] <= 0
        holding = target == sent[-1, 1] and abs(target - servos[k]) < 0.2
        if spin or thrust or not braking or not holding:
            break
        first = k
    return first
