"""The drivers that stream, each wired to its emulated robot through its real library.

The robot has a servo, an arm under torque and a wheel. It judges each command as it comes off the
wire, from its own true state and the numbers written out here. Time is simulated.
"""

import itertools
import math
import os
import random
import signal
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import can
import numpy as np

from realgap.core.log import ACCEL, GYRO, IMU_QUAT
from realgap.core.robot import Actuator, Joint
from realgap.emulator import body
from realgap.emulator.can import CanRobot
from realgap.emulator.ros2 import Ros2Robot
from realgap.emulator.unitree import UnitreeRobot
from realgap.runtime import Controller, Setup, run_episode
from realgap.runtime.clock import VirtualClock
from realgap.runtime.console import Console
from realgap.runtime.drivers import dds
from realgap.runtime.drivers.can import Can
from realgap.runtime.drivers.can_motors import Frame
from realgap.runtime.drivers.ros2 import Ros2
from realgap.runtime.drivers.ros2_messages import DEFINITIONS
from realgap.runtime.drivers.unitree import Unitree

PERIOD, TICK, HERE = 0.02, 0.01, "127.0.0.1"
KP, KD, MOST, TORQUE, SPIN = 10.0, 0.5, 3.0, 2.0, 5.0
ROUNDING = 0.03  # N m, rad or rad/s: what twelve bits may add
NAMES = ("servo", "arm", "wheel")
SETUP = Setup(
    PERIOD,
    (
        Joint("servo", "rad", 0, (-1, 1), 8),
        Joint("arm", "rad", 0, (-3, 3), 8),
        Joint("wheel", "rad"),
    ),
    (
        Actuator("servo", "position", (-1, 1), MOST, kp=KP, kd=KD),
        Actuator("arm", "torque", (-TORQUE, TORQUE), TORQUE),
        Actuator("wheel", "velocity", (-SPIN, SPIN), 4, kd=0.2),
    ),
    stop={"*": "damp"},
    stop_kd={"arm": 0.3},
    stop_time=3 * PERIOD,
    ramp=0.0,
    approach_speed=0.0,
    stream_rate=1 / TICK,
)
OTHERS = {"/effort_controller/commands": ["arm"], "/velocity_controller/commands": ["wheel"]}
MOTORS = {"ids": {"servo": 0, "arm": 4, "wheel": 11}}
IMU = {"topics": {"imu": "/imu"}}
# By driver, and then by robot: its settings.
VARIANTS = {
    "unitree": dict.fromkeys(("go2", "g1", "h1"), MOTORS),
    "ros2": {
        "forward": {"controllers": {"/position_controller/commands": ["servo"]} | OTHERS} | IMU,
        "trajectory": {"controllers": {"/arm/joint_trajectory": ["servo"]} | OTHERS} | IMU,
    },
    "can": {model: {"motor_models": {"*": model}} for model in ("AK80-9", "DM4310", "RS02")},
}
JOINT_STATE = dds.message_types(DEFINITIONS)["sensor_msgs/JointState"]
DOMAINS = itertools.count(1)  # Each robot has its own, so that no two hear each other.


class Body:
    """In place of the simulator."""

    image, moving = None, True

    def __init__(self):
        self.place(0.0, 0.0)

    def place(self, servo, now):
        self.x, self.v, self.time = [servo, 0.0, 0.0], [0.0] * 3, now
        self.parts, self.received, self.false = dict.fromkeys(NAMES), [], {}
        self.recent, self.noise = deque([(now, servo)]), random.Random(0)
        self.unread = math.inf  # when the runtime stopped reading, if it did
        self.advance(now)

    def command(self, joint, parts):
        self.parts[joint] = parts and tuple(parts)
        places = [at for _, at in self.recent]
        k = NAMES.index(joint)
        travel = max(places) - min(places)
        self.received.append(Received(self.time, joint, parts, self.x[k], self.v[k], travel))

    def torque(self, joint):
        k, (position, velocity, torque, kp, kd) = NAMES.index(joint), self.parts[joint] or [0] * 5
        own = kp * (position - self.x[k]) + kd * (velocity - self.v[k]) + torque
        most = (MOST, TORQUE, 4)[k]
        return self.false.get(f"{joint}.effort", min(max(own, -most), most))

    def advance(self, now):
        step, self.time, false, self.false = min(now - self.time, 0.02), now, self.false, {}
        self.readings = dict(zip((*IMU_QUAT, *GYRO, *ACCEL), [1.0, *[0.0] * 8, 9.8], strict=True))
        for k, name in enumerate(NAMES):
            self.v[k] += step * ((torque := self.torque(name)) - self.v[k]) / 0.2
            self.x[k] += step * self.v[k]
            speed = self.v[k] + self.noise.gauss(0, 0.02)
            own = {"position": self.x[k], "velocity": speed, "effort": torque, "temperature": 40}
            self.readings |= {f"{name}.{quantity}": value for quantity, value in own.items()}
        self.readings |= false
        self.false = false
        self.recent.append((now, self.x[0]))
        while self.recent[0][0] < min(now, self.unread) - 7 * PERIOD:
            self.recent.popleft()


@dataclass
class Received:
    time: float
    joint: str
    parts: tuple | None  # None while the motor is off
    position: float
    velocity: float
    travel: float  # of the servo, over the readings that a target may rest on


class Bench(VirtualClock):
    """A driver, its robot and their clock. `spoil` stands between the robot and the wire."""

    def __init__(self, kind, variant, real=None, **changes):
        """`real` are the settings that the robot has, where they are not the driver's."""
        super().__init__()
        self.kind, self.body, self.driver, self.due = kind, Body(), None, TICK
        self.setup = replace(SETUP, driver=kind, **VARIANTS[kind].get(variant, {}) | changes)
        self.spoil, self.each_tick, self.number = lambda packets: packets, int, next(DOMAINS)
        own = replace(self.setup, **real or {})
        if kind == "can":
            self.address, self.robot = f"virtual:{self.number}", CanRobot(self.body, own)
            self.bus = can.Bus(str(self.number), "virtual")
            return
        if kind == "unitree":
            self.robot = UnitreeRobot(self.body, own, variant, HERE, self.number)
        else:
            self.robot = Ros2Robot(self.body, own, HERE, self.number)
        self.address, send = self.robot.address.partition(":")[2], self.robot.port.send
        self.robot.port.send = lambda packets: send(self.spoil(packets))

    def __del__(self):
        if self.kind == "can":
            self.bus.shutdown()

    def connect(self):
        make = {"unitree": Unitree, "ros2": Ros2, "can": Can}[self.kind]
        self.driver = make(self.setup, self.address, self)
        return self.driver

    def run(self, step, seconds, parts=(), goals=(), **options):
        plant = self.driver or self.connect()
        controller = Controller(step, [f"{name}.position" for name in NAMES], goals, None, parts)
        goal = np.zeros(len(goals))
        return run_episode(plant, self.setup, controller, seconds, goal, clock=self, **options)

    def wait_until(self, moment):
        if not (self.driver and self.driver.listening) and moment > self.time:  # To save time.
            self.due = moment = max(moment, self.time + PERIOD)
        while self.due <= moment + 1e-9:
            self.time, self.due = self.due, self.due + TICK
            self.each_tick()
            if self.kind == "can":
                heard = iter(lambda: self.bus.recv(0), None)
                frames = [Frame(m.arbitration_id, bytes(m.data), m.is_extended_id) for m in heard]
                self.put(self.spoil(self.robot.tick(self.time, frames)))
            else:
                self.robot.tick(self.time)
            if self.driver and not self.driver.lock._is_owned():  # Its thread would wait.
                self.driver.tick()
        super().wait_until(moment)

    def put(self, frames):
        for id, data, extended in frames:
            self.bus.send(can.Message(arbitration_id=id, data=data, is_extended_id=extended))

    def rival(self):
        """Another program sends one harmless command."""
        if self.kind == "can":
            return self.put([self.driver.driven[0].command(0, 0, 0, 0, 0)])
        if not hasattr(self, "other"):
            self.other = dds.Publisher(*self.driver.port.plan)
            self.other.connect()
        content = b"\0\1\0\0" + bytes(1004)  # The robot ignores it: no CRC, or no numbers.
        return self.other.send([(list(self.other.writers)[-1], content)])

    def flag(self, code):
        """The arm's motor reports an error."""
        if self.kind == "can":
            self.robot.motors[1].error = code and 8
        elif self.kind == "unitree" and self.robot.humanoid:
            self.robot.record["motor_state"]["motorstate"][4] = code
        elif self.kind == "unitree":
            self.robot.record["motor_state"]["reserve"][4, 0] = code


class Walker(Bench):
    """A project's emulated robot in place of the toy, as a Unitree."""

    def __init__(self, setup, robot, variant):
        VirtualClock.__init__(self)
        self.kind, self.driver, self.due, self.each_tick = "unitree", None, TICK, int
        self.setup = replace(setup, stream_rate=1 / TICK)
        self.robot = UnitreeRobot(body.Body(robot, print), self.setup, variant, HERE, next(DOMAINS))
        self.address = self.robot.address.partition(":")[2]


bench = cache(Bench)


def _past(rng, limit):
    return rng.choice([-1, 1]) * (limit + 0.05 + 3 * rng.random())


def _tilted(rng):
    half = rng.uniform(1.01, math.pi) / 2
    return dict(zip(IMU_QUAT, [math.cos(half), math.sin(half), 0, 0], strict=True))


# By name: the kind that the run must end with, and the readings that the robot falsifies.
SPOILED = {
    "infinite reading": ("non-finite", lambda rng: {"arm.position": math.inf}),
    "one channel stale": ("stale", lambda rng: {f"{rng.choice(NAMES)}.position": math.nan}),
    "position": ("position", lambda rng: {"servo.position": _past(rng, 1.1)}),
    "speed": ("speed", lambda rng: {"arm.velocity": _past(rng, 10)}),
    "position glitch": ("speed", lambda rng: {"servo.position": rng.uniform(-1.05, -0.8)}),
    "effort": ("effort", lambda rng: {"arm.effort": _past(rng, 2.5)}),
    "tilt": ("tilt", _tilted),
    "temperature": ("temperature", lambda rng: {"arm.temperature": abs(_past(rng, 71))}),
}
FAULTS = {name: kind for name, (kind, _) in SPOILED.items()} | {
    "non-finite command": "non-finite",
    "missed deadline": "deadline",
    "hung controller": "deadline",
    "stop key": "key",
    "signal": "signal",
    "exception in the controller": "exception",
    "exception in the driver": "exception",
    "lost messages": "stale",
    "late messages": "stale",
    "repeated messages": "stale",
    "corrupt messages": "stale",
    "a motor's error flag": "device",
    "a second publisher": "device",
    "the remote's button": "key",
}
# What the wire cannot carry.
IMPOSSIBLE = {
    "unitree": (),
    "ros2": ("temperature", "a motor's error flag", "the remote's button"),
    "can": ("infinite reading", "tilt", "the remote's button"),
}


def faults(kind):
    return [fault for fault in FAULTS if fault not in IMPOSSIBLE[kind]]


@dataclass
class Trial:
    kind: str
    periods: float  # from the fault's onset to the robot's receiving the first command of the stop
    unsafe: list[str]
    commands: int


def inject(kind, fault, seed):
    """A controller gives wild commands, in all five parts, until the fault comes."""
    rng = random.Random(f"{fault} {seed}")
    variants = [v for v in VARIANTS[kind] if (v, fault) != ("AK80-9", "temperature")]
    rig = bench(kind, variants[seed % len(variants)])
    driver, body = rig.driver or rig.connect(), rig.body
    stop = {"*": "damp", "servo": rng.choice(["hold", "damp", "off"])}
    rig.setup = driver.setup = replace(rig.setup, effort=rng.choice([1, 0.3]), stop=stop)
    parts = [name for name in driver.commands if name.startswith("servo.")][1:]
    keys, keyboard = os.pipe()
    steps, at, onset, backlog = itertools.count(), rng.randint(2, 5), [math.inf], deque()
    wait, brief = rng.uniform(0, PERIOD), rng.random() < 0.5 and "stale" not in fault
    false = SPOILED[fault][1](rng) if fault in SPOILED else {}

    def step(readings, goal):
        wild = [rng.choice([-1, 1]) * rng.uniform(0.5, 3) * most for most in (1, TORQUE, SPIN)]
        wild += [rng.uniform(-30, 30) for _ in parts]
        if next(steps) != at:
            return wild
        onset[0] = rig.time
        if fault == "non-finite command":
            wild[rng.randrange(len(wild))] = rng.choice([math.nan, math.inf])
        elif fault == "stop key":
            os.write(keyboard, b"\n")
        elif fault == "signal":
            signal.raise_signal(rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGHUP]))
        elif fault == "missed deadline":
            onset[0] += rig.setup.max_late
            rig.wait_until(onset[0] + 0.001 + wait)
        elif fault == "hung controller":  # as in C, where nothing can interrupt it
            body.unread, onset[0] = rig.time, rig.time + rig.setup.patience - PERIOD
            rig.wait_until(onset[0] + 4 * PERIOD)
        elif fault == "exception in the controller":
            raise rng.choice([ValueError, MemoryError, KeyboardInterrupt, SystemExit])
        else:
            onset[0] += wait
        return wild

    def each_tick():
        if rig.time < onset[0]:
            return
        first, over = rig.time < onset[0] + TICK, brief and rig.time >= onset[0] + PERIOD
        body.false = {} if over or (kind, fault) == ("can", "one channel stale") else false
        if fault == "a motor's error flag" and first:
            rig.flag(rng.randint(1, 255))
        elif fault == "a second publisher" and first:
            rig.rival()
        elif fault == "the remote's button":  # for one message only
            rig.robot.record["wireless_remote"][rng.choice([2, 3])] = 1 << rng.randrange(8)
            rig.robot.record["wireless_remote"] *= first
        elif fault == "exception in the driver" and first:
            driver.receive = lambda now: (vars(driver).pop("receive"), open(""))  # noqa: PTH123, SIM115

    def spoil(packets):
        backlog.append(packets)
        if rig.time < onset[0]:
            while len(backlog) > 30:
                backlog.popleft()
            # Any wire repeats a message now and then. Only a stream has enough to spare one.
            return packets * rng.choice([1] * 8 + [2, int(kind == "can")])
        if fault == "repeated messages":
            backlog.pop()
            return backlog[-1]
        if fault == "late messages":  # by 0.1 s, with a gap at first
            backlog.pop() if kind == "can" else None
            return [] if kind == "can" else backlog[-min(11, len(backlog))]
        if fault == "corrupt messages":
            return [_corrupt(packet, kind, rng) for packet in packets]
        if (kind, fault) == ("can", "one channel stale"):
            return [packet for k, packet in enumerate(packets) if k % 3 != seed % 3]
        return [] if fault == "lost messages" else packets

    body.place(rng.uniform(0, 0.5), rig.time)
    if kind == "ros2":
        rig.robot.moves.clear(), rig.robot.targets.clear()
    rig.spoil, rig.each_tick = spoil, each_tick
    try:
        episode = rig.run(step, 1.0, parts, console=Console(keys=keys))
        rig.wait_until(rig.time + TICK)
    finally:
        os.close(keys), os.close(keyboard)
        rig.spoil, rig.each_tick, body.false = lambda packets: packets, int, {}
        rig.flag(0)
        with suppress(AttributeError):
            rig.robot.record["wireless_remote"] = 0
    unsafe, stopped = judge(body, rig.setup, five_parts=bool(parts))
    unsafe += [f"trouble: {text}" for text in episode.trouble if "No command came" not in text]
    ending = episode.fault.kind if episode.fault else ""
    return Trial(ending, (stopped - onset[0]) / PERIOD, unsafe, len(body.received))


def _corrupt(packet, kind, rng):
    """Only Unitree's messages have a check of their own. UDP's and CAN's drop a flipped bit."""
    if kind == "can":
        return packet._replace(data=packet.data[: rng.randrange(6)])
    topic, content = packet
    if kind == "ros2":
        if topic == "rt/joint_states":
            message = JOINT_STATE.deserialize(content)
            message.position = message.position[: rng.randrange(3)]
            content = message.serialize()
        return topic, content
    k = rng.randrange(4 * 8, len(content) - 4) // 4 * 4
    return topic, content[:k] + bytes([content[k] ^ 1 << rng.randrange(8)]) + content[k + 1 :]


def judge(body, setup, five_parts):
    """What was unsafe, and when the stop began: the wheel is told to turn until then."""
    unsafe, share, hold = [], setup.effort, setup.stop.get("servo") == "hold"
    wheel = [got for got in body.received if got.joint == "wheel"]
    turning = [got.time for got in wheel if got.parts and abs(got.parts[1]) > ROUNDING]
    began = turning[0] if turning else math.inf
    rest = (got for got in wheel if not got.parts or abs(got.parts[1]) <= ROUNDING)
    stopped = next((got.time for got in rest if got.time > began), math.inf)

    def expect(holds, otherwise):
        if not holds:
            unsafe.append(f"{otherwise}: {got}")

    for got in (got for got in body.received if got.parts):
        position, velocity, torque, kp, kd = got.parts
        stopping = got.time > stopped + 1.01 * PERIOD * (not five_parts)
        expect(0 <= kp <= KP + 0.1 and 0 <= kd <= 3.01, "a gain is outside its limits")
        if got.joint == "servo":
            expect(abs(position) <= 1 + ROUNDING or got.time < began, "the target is out of range")
            drive = kp * (position - got.position) + kd * velocity + torque
            allowed = share * MOST + kp * got.travel + 2 * ROUNDING
            expect(abs(drive) <= allowed or (share == 1 and setup.driver != "can"), "over effort")
            expect(abs(torque) <= share * MOST + ROUNDING, "the feed-forward is over its limit")
            if stopping:
                expect(max(abs(velocity), abs(torque)) <= ROUNDING, "the stop feeds forward")
                expect(hold or not (kp and five_parts), "a servo that should not hold has a kp")
        elif got.joint == "arm":
            expect(abs(torque) <= share * TORQUE + ROUNDING, "the torque is over its limit")
            brakes = not five_parts and (torque * got.velocity <= 0 or abs(got.velocity) < 0.5)
            expect(not stopping or abs(torque) <= ROUNDING or brakes, "the stop drives the arm")
        else:
            most = 0 if stopping else share * SPIN
            expect(abs(velocity) <= most + ROUNDING, "the wheel is over its limit")
    if setup.driver == "can" and [name for name in NAMES if body.parts[name]] != ["servo"] * hold:
        unsafe.append(f"the wrong motors were left on: {body.parts}")
    return unsafe, stopped
