"""A seeded state machine: a random robot and setup, whose faults come and go at every phase.

The plant shares no code with the runtime. It judges each command as it arrives, from its own true
state, and knows the limits from the numbers that it was drawn with.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from realgap import InputError
from realgap.core.robot import Actuator, Joint
from realgap.runtime import Controller, Fault, Setup, guard, loop, positions, run_episode
from realgap.runtime.clock import VirtualClock
from realgap.runtime.console import Console

MOST, REACH, TORQUE, SPIN = 3.0, 2.5, 2.0, 5.0  # the servo's N m and rad, the arm's, the wheel's
SMALL = 0.1  # rad: a false position no further off than this may pass for a true one
SUBSTEPS = 4
# From a sound sensor, with their weights. A glitch lasts one read, and is followed by three.
SENSOR_FAULTS = {"glitch": 8, "dropout": 4, "stuck": 1, "infinite": 1, "false speed": 2}
# Each of these must end the run.
EVENTS = ("hot", "read fails", "device", "apply fails", "stall", "key", "nan", "raises", "shape")


class Sensor:
    """Of one joint. `sound` lists the reads at which its position was true."""

    def __init__(self, rng, chance, top):
        self.rng, self.chance, self.top = rng, chance, top
        self.state, self.left, self.sound, self.last_glitch = "sound", 0, [], -1

    def __call__(self, read, position, speed):
        rng, self.left = self.rng, self.left - 1
        if self.left < 0:
            self.state = "sound"
            if rng.random() < self.chance * (4 if read < 3 else 1):
                self.state = rng.choices(*zip(*SENSOR_FAULTS.items(), strict=True))[0]
                clear = sum(k > self.last_glitch for k in self.sound) >= 3 or self.last_glitch < 0
                if self.state in ("glitch", "stuck") and not clear:
                    self.state = "sound"
                if self.state == "stuck" and self.sound[-4:] != list(range(read - 4, read)):
                    self.state = "sound"  # No reading could show it to be false.
                self.left = {"dropout": rng.choice([0, 0, 1, 4]), "stuck": 999}.get(self.state, 0)
                self.error = rng.choice([-1, 1]) * 10 ** rng.uniform(-2, 0.7)
                self.frozen = position + math.copysign(
                    self.top * rng.uniform(2.5, 4) + 6, self.error
                )
        if self.state in ("sound", "false speed"):
            self.sound.append(read)
            return position, speed + 5 * self.error if self.state == "false speed" else speed
        if self.state == "glitch":
            self.last_glitch = read
            return position + self.error, speed
        lost = {"dropout": math.nan, "infinite": math.inf, "stuck": self.frozen}[self.state]
        return lost, math.nan if self.state == "dropout" else speed

    def since(self):
        """The first of the reads that an estimate may still rest on."""
        return self.sound[-4] if len(self.sound) > 3 else 0


class Robot(Console):
    """A position servo under a load, an arm under torque, a wheel and a rotor; and its operator."""

    lockstep, commands = True, tuple(f"{n}.command" for n in ("servo", "arm", "wheel", "rotor"))

    def __init__(self, seed):
        super().__init__()
        self.rng = rng = random.Random(seed)
        self.dt = dt = rng.choice([0.01, 0.02, 0.02, 0.04])
        self.effort = rng.choice([1, 0.3, 0.3, rng.uniform(0.1, 1), rng.uniform(0.1, 1), 0])
        self.stiffness, self.load = rng.uniform(4, 30), rng.uniform(-0.2, 0.2)
        self.stop_kp, self.stop_kd, self.dropped = rng.uniform(0, 2), 0.3, rng.choice([0, 1, 1, 2])
        self.stop = {name: rng.choice(["hold", "hold", "damp", "off"]) for name in ("servo", "arm")}
        self.speeds = rng.random() < 0.5
        self.channels = ("servo.position", "arm.position", "arm.temperature")
        self.channels += ("servo.velocity", "arm.velocity") * self.speeds
        self.setup = Setup(
            dt,
            (Joint("servo", "rad", 0, (-REACH, REACH)), Joint("arm", "rad"), Joint("wheel", "rad")),
            (
                Actuator("servo", "position", (-REACH, REACH), MOST, kp=rng.uniform(2, 60)),
                Actuator("arm", "torque", (-TORQUE, TORQUE), TORQUE),
                Actuator("wheel", "velocity", (-SPIN, SPIN), 1, kd=1),
                Actuator("rotor", "rotor", (0, 1), 4),
            ),
            stop=self.stop | {"rotor": "off"},
            stop_time=8 * dt,
            stop_kp={"arm": self.stop_kp},
            stop_kd={"arm": self.stop_kd},
            servo_kp={"servo": self.stiffness},
            effort=self.effort,
            ramp=rng.choice([0, 4 * dt]),
            approach_speed=rng.choice([0, 0.04 / dt]),
            dropped_reads=self.dropped,
            max_late=2.5 * dt,
        )
        chance, self.clock = rng.choice([0, 0.02, 0.08]), VirtualClock()
        self.sensors = [Sensor(rng, chance, 100 * dt) for _ in range(2)]
        self.events = {rng.randrange(36): rng.choice(EVENTS) for _ in range(rng.choice([0, 1, 3]))}
        # From this read on, a hand moves the servo at this speed, whatever it pushes with.
        self.push = rng.randrange(50), rng.uniform(-1, 1)
        self.x, self.v = [rng.uniform(-0.3, 0.3), 0.0], [0.0, 0.0]
        self.truth, self.sent, self.unsafe, self.faults = [], 0, [], Counter()
        self.ended, self.closed, self.wish = None, 0, [0.0] * 4  # the read at which it must stop

    @property
    def event(self):
        return self.events.get(len(self.truth) - 1)

    @property
    def phase(self):
        if self.ended is not None:
            return "stop"
        return "run" if any(self.wish) else "approach" if self.sent else "start"

    def happens(self, *events):
        if self.event in events:
            self.faults[self.phase, self.event] += 1
            self.end()
        return self.event in events

    def end(self):
        self.ended = len(self.truth) - 1 if self.ended is None else self.ended

    def reset(self):
        pass

    def close(self):
        self.closed += 1

    def check(self, goals):
        if not self.closed and self.happens("key"):
            raise Fault("key", "The stop key was pressed.")

    def read(self):
        self.truth.append((*self.x, *self.v))
        read, sound = len(self.truth) - 1, [len(sensor.sound) for sensor in self.sensors]
        self.clock.time += 3.2 * self.dt * bool(self.sent and self.happens("stall"))
        if self.happens("read fails", "device"):
            raise OSError("unplugged") if self.event == "read fails" else Fault("device", "")
        (a, da), (b, db) = (s(read, self.x[k], self.v[k]) for k, s in enumerate(self.sensors))
        for sensor, before in zip(self.sensors, sound, strict=True):
            self.faults[self.phase, sensor.state] += sensor.state != "sound"
            last = max([*sensor.sound[before - 1 : before], sensor.last_glitch])
            stale = sensor.state == "dropout" and read - last > self.dropped
            if sensor.state in ("infinite", "stuck") or stale:
                self.end()
        hot = self.sent and self.happens("hot")
        return np.array([[a, b, 90 if hot else 40, da, db][: len(self.channels)]])

    def step(self, readings, goal):
        """Wild wishes. Those of the wheel and the rotor are never near zero."""
        late = self.event == "stall"  # That is noticed before the command is sent.
        self.expect(self.ended is None or late, "the controller ran after a fault")
        rng = self.rng
        if not any(self.wish) or rng.random() < 0.3:
            self.wish = [rng.uniform(-1.5, 1.5) * 10 ** rng.choice([0, 0, 0, 3]) for _ in range(2)]
            self.wish += [rng.choice([-9, 2, 9]), rng.uniform(0.5, 2)]
        if self.happens("raises"):
            raise rng.choice([ValueError, MemoryError, KeyboardInterrupt, SystemExit])
        if self.happens("nan", "shape"):
            return [math.nan, 0, 1, 1] if self.event == "nan" else [1]
        return self.wish

    def apply(self, command):
        target, torque, spin, thrust = command[0].tolist()
        self.judge(target, torque, spin, thrust)
        self.sent += 1
        if self.happens("apply fails") and self.events.pop(len(self.truth) - 1):
            raise OSError("unplugged")
        x, v, h = self.x, self.v, self.dt / SUBSTEPS
        for _ in range(SUBSTEPS):
            force = min(max(self.stiffness * (target - x[0]), -MOST), MOST) + self.load
            if len(self.truth) > self.push[0]:
                force = min(max(3 * (self.push[1] - v[0]), -MOST), MOST) + 0.6 * v[0]
            v[0] += h * (force - 0.6 * v[0]) / 0.08
            v[1] += h * (torque - 0.3 * v[1]) / 0.1
            x[0], x[1] = x[0] + h * v[0], x[1] + h * v[1]

    def judge(self, target, torque, spin, thrust):
        share, slack = self.effort, 1e-9
        self.expect(share and not self.closed, "a command was sent to a robot that is off")
        self.expect(abs(target) <= REACH, "the target is outside its limits")
        self.expect(abs(torque) <= share * TORQUE + slack, "the torque is over its limit")
        self.expect(abs(spin) <= share * SPIN + slack, "the wheel is over its limit")
        self.expect(0 <= thrust <= share + slack, "the throttle is outside its limits")
        servo, read = self.sensors[0], len(self.truth) - 1
        error, window = abs(target - self.x[0]), share * MOST / self.stiffness
        if self.phase == "start":
            self.expect(error <= 0.04 + slack, "the first target jumps")
        # Without a true reading, only the joint's own travel may add to the effort.
        travel = self.spread(0, servo.since())
        excused = 0 if servo.sound[-4:] == list(range(max(read - 3, 0), read + 1)) else travel
        if share < 1 and abs(target) < REACH:
            self.expect(error <= window + excused + slack, "the servo is over its effort")
        if self.ended is None or (self.ended == read and self.event == "apply fails"):
            return
        self.expect(spin == thrust == 0, "a wheel or a rotor runs in the stop")
        since = min(max(self.ended - 4 - self.dropped, 0), servo.since())
        self.expect(error <= 2 * self.spread(0, since) + SMALL + slack, "the stop moves the servo")
        since = min(max(self.ended - 4 - self.dropped, 0), self.sensors[1].since())
        speed = max(abs(row[3]) for row in self.truth[since:])
        doubt = 2 * SMALL * (self.sensors[1].last_glitch >= since)
        spring = self.stop_kp * (2 * self.spread(1, since) + doubt) * (self.stop["arm"] == "hold")
        most = (spring + self.stop_kd * (3 * speed + doubt / self.dt)) * (self.stop["arm"] != "off")
        self.expect(abs(torque) <= most + slack, "the stop drives the arm")

    def spread(self, joint, since):
        places = [row[joint] for row in self.truth[since:]] + [self.x[joint]]
        return max(places) - min(places)

    def expect(self, holds, otherwise):
        if not holds:
            self.unsafe.append(f"{otherwise}, at read {len(self.truth) - 1}")


@dataclass
class Outcome:
    unsafe: list[str]
    commands: int
    faults: Counter  # by phase and kind
    ending: str


def episode(seed):
    robot, steps = Robot(seed), random.Random(-seed).randint(4, 20)

    def step(readings, goal):
        nonlocal steps
        if (steps := steps - 1) < 0:
            robot.end()
            raise StopIteration
        return robot.step(readings, goal)

    controller = Controller(step, robot.channels[:2])
    try:
        done = run_episode(robot, robot.setup, controller, clock=robot.clock, console=robot)
        ending = done.fault.kind if done.fault else "finished"
    except InputError:
        ending = "refused"
    robot.expect(robot.closed == 1, "the robot was not closed once")
    return Outcome(robot.unsafe, robot.sent, +robot.faults, ending)


def _trust_the_first_reading(self):
    self.samples[:] = np.where(np.isnan(self.samples), self.samples[3], self.samples)
    return (self.columns >= 0) & np.isnan(self.samples[3])


def _limit_only_the_run(self, wanted, parts, send=loop._Loop._send):
    limit = self.guard.limit
    if hasattr(self.safe_stop, "anchor"):
        self.guard.limit = lambda command: command.clip(self.guard.least, self.guard.most)
    send(self, wanted, parts)
    self.guard.limit = limit


def _trust_the_newest_reading(self, raw, now, update=positions.PositionFilter.update):
    update(self, raw, now)
    self.estimate = np.where(np.isnan(self.newest), self.estimate, self.newest)


def _use_the_models_gain(setup, plant, effort=guard.Effort):
    return effort(Setup(**vars(setup) | {"servo_kp": {}}), plant)


def _wait_out_a_dropout(self, raw, count=guard.Guard._count_missing):
    self.missed = np.minimum(self.missed, 0)
    return count(self, raw)


# Faults to put back into the runtime, each of which the state machine must find.
MUTANTS = {
    "the first reading is trusted": patch.object(
        positions.PositionFilter, "unsettled", _trust_the_first_reading
    ),
    "the stop skips the limiter": patch.object(loop._Loop, "_send", _limit_only_the_run),
    "the newest reading is trusted": patch.object(
        positions.PositionFilter, "update", _trust_the_newest_reading
    ),
    "the model's gain is used": patch.object(guard, "Effort", _use_the_models_gain),
    "a dropout never ends the run": patch.object(
        guard.Guard, "_count_missing", _wait_out_a_dropout
    ),
}
