"""What Feetech's and Dynamixel's buses share. Their makers' SDKs have the same shape."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from statistics import median_low
from typing import Any, ClassVar

import numpy as np

from realgap.core.errors import InputError
from realgap.core.lerobot import GRIPPER
from realgap.core.log import VOLTAGE
from realgap.core.robot import Actuator
from realgap.runtime.drivers import calibration
from realgap.runtime.drivers.ports import BITS, too_slow, tune_serial
from realgap.runtime.drivers.servo import Register, Servo
from realgap.runtime.guard import Fault
from realgap.runtime.info import DriverInfo
from realgap.runtime.setup import WHERE, Setup, look_up

SLACK = 64  # counts by which a servo may be past its own limits when its torque is turned on
SETTING_UP = 0.1  # s to wait for an answer, outside the loop
TRIES = 3
BUSIEST = 0.9  # the share of a period for which the bus may be in use


class Bus(ABC):
    """A `Plant`. A subclass gives the registers, and what the readings in `STATE` mean."""

    MODE: Register
    TORQUE: Register
    POSITION: Register
    OUTPUT_LIMIT: Register
    STATE: Register  # the block that is read every period
    GAINS: ClassVar[Mapping[str, Register]]
    FULL_OUTPUT: int
    BAUDS: tuple[int, ...]
    FRAMING: tuple[int, int]  # bytes around the data of a question to all, and of an answer
    # Those that LeRobot writes, for a make whose limits are taken for its calibration unasked.
    LEROBOT_GAINS: ClassVar[Mapping[str, int]] = {}
    REVERSES_ITSELF = False  # If so, LeRobot ignores `drive_mode`.

    def __init__(self, setup: Setup, device: str, sdk: Any, handler: Any) -> None:
        self.setup, self.device, self.handler = setup, device, handler
        self.port, self.wait = sdk.PortHandler(device), SETTING_UP
        self.powered = self.faulted = False
        # The SDK would wait 34 ms for a servo that is silent, which is longer than a period.
        self.port.setPacketTimeout = lambda _: self.port.setPacketTimeoutMillis(1000 * self.wait)
        self.notes: list[str] = []
        self.overtravel: dict[str, float] = {}
        ids = _ids(setup)
        self._open()
        try:
            self.servos = [self.describe(id, actuator) for actuator, id in ids.items()]
            self.wire_time = self._wire_time()
            for servo in self.servos:
                self._configure(servo)
        finally:
            self.port.closePort()
        self.driven = [servo for servo in self.servos if not servo.actuator.passive]
        self.commands = setup.commands
        blank = bytes(self.STATE.size)
        named = (f"{s.actuator.name}.{q}" for s in self.servos for q in self.readings(s, blank))
        self.channels = (*(name for name in named if not name.endswith(".voltage")), VOLTAGE)
        self.info = DriverInfo(
            effort_limits={s.actuator.name: s.allowed / self.FULL_OUTPUT for s in self.driven},
            overtravel=self.overtravel,
            constants={
                name: x for servo in self.driven for name, x in servo.logged_gains().items()
            },
            notes=list(dict.fromkeys(self.notes)),
            power_on=self.power_on,
        )

    @abstractmethod
    def describe(self, id: int, actuator: Actuator) -> Servo:
        """Read a servo's settings, and refuse one that cannot be driven so."""

    @abstractmethod
    def readings(self, servo: Servo, state: bytes) -> dict[str, float]:
        """By quantity: the position in counts, and the others in SI units."""

    @abstractmethod
    def complaint(self, state: bytes, error: int) -> str:
        """What a servo says is wrong with it, if anything."""

    def reset(self) -> None:
        """Turn off whatever is not to hold a position. An arm that is held up stays so."""
        self._open()
        self.powered = self.faulted = False
        for servo in self.servos:
            holds = self.setup.effort and servo.by_position
            if not holds or self.get(servo.id, self.MODE)[0] != servo.mode:
                self.put(servo.id, self.TORQUE, 0)
        self.arm_timeout(None)

    def power_on(self) -> None:
        """Turn on the torque, with each goal where its servo already is."""
        servos = self.driven if self.setup.effort else []
        for servo in servos:  # Whatever may be refused comes before any torque.
            self._neutral(servo)
            if self.get(servo.id, self.MODE)[0] != servo.mode:
                self.put(servo.id, self.MODE, servo.mode)
        self.powered = bool(servos)
        for servo in servos:
            self.put(servo.id, servo.goal, self._neutral(servo))
            for term, gain in servo.gains.items():
                if self.value(servo.id, self.GAINS[term]) != gain:  # Some keep them in EEPROM.
                    self.put(servo.id, self.GAINS[term], gain)
            self.put(servo.id, self.OUTPUT_LIMIT, servo.allowed)
            self.put(servo.id, self.TORQUE, 1)
            servo.strained = 0.0
        self.arm_timeout(self.setup.patience)

    def arm_timeout(self, seconds: float | None) -> None:  # noqa: B027
        """Where the servos have one."""

    def apply(self, command: np.ndarray) -> None:
        if not self.powered:
            self.power_on()
        pairs = list(zip(self.driven, command[0].tolist(), strict=True))
        for goal in dict.fromkeys(servo.goal for servo in self.driven):
            self.put_all(goal, {s.id: s.counts(value) for s, value in pairs if s.goal == goal})

    def ask_all(self, ids: list[int]) -> None:
        self.handler.syncReadTx(self.port, *self.STATE, ids, len(ids))

    def read(self) -> np.ndarray:
        values: dict[str, float] = {}
        volts = []
        self._clear(self.setup.read_wait + self.wire_time)
        self.ask_all([servo.id for servo in self.servos])
        for servo in self.servos:
            state, result, error = self.handler.readRx(self.port, servo.id, self.STATE.size)
            if result or len(state) != self.STATE.size:
                continue  # The SDK's own getter would now give 0, which is a position.
            if (complaint := self.complaint(bytes(state), error)) and not self.faulted:
                self.faulted = True  # Once only: the safe stop needs the readings of the others.
                raise Fault("device", f"{servo.actuator.name}, servo {servo.id}: {complaint}.")
            own = self.readings(servo, bytes(state))
            own["position"] = (own["position"] - servo.zero) * servo.tick
            volts.append(own["voltage"])
            values |= {f"{servo.actuator.name}.{q}": value for q, value in own.items()}
        values[VOLTAGE] = sum(volts) / len(volts) if volts else math.nan
        if self.powered:
            self._prevent_overload(values)
        return np.array([[values.get(channel, math.nan) for channel in self.channels]])

    def close(self) -> None:
        """A position is still held afterwards, unless the safe stop is "off"."""
        if not self.port.is_open:
            return
        powered, failures, self.powered = self.driven if self.powered else [], [], False
        off = [s for s in powered if self.setup.stop_of(s.actuator) == "off"]
        off += [s for s in powered if s.actuator.mode == "torque" and s not in off]
        try:
            self.put_all(self.TORQUE, {servo.id: 0 for servo in off})  # at once, then one by one
            for servo in powered:
                try:
                    if servo in off or not self._rests(servo):
                        self.put(servo.id, self.TORQUE, 0)
                except InputError as failure:
                    failures.append(failure)
            if failures:  # The timeout stays armed, to stop whatever was missed.
                raise failures[0]
            self.arm_timeout(None)
        finally:
            self.port.closePort()

    def get(self, id: int, register: Register) -> bytes:
        for _ in range(TRIES):
            wire = BITS * (sum(self.FRAMING) + register.size) / self.setup.baud
            self._clear(max(SETTING_UP, self.setup.read_wait) + 2 * wire)
            data, result, _ = self.handler.readTxRx(self.port, id, *register)
            if not result and len(data) == register.size:
                return bytes(data)
        raise InputError(
            f"Servo {id} on {self.device} does not answer at {self.setup.baud} baud. Check its "
            f"power and cable, and `ids` and `baud` {WHERE}."
        )

    def value(self, id: int, register: Register) -> int:
        return register.of(self.get(id, register), register.address)

    def put(self, id: int, register: Register, value: int) -> None:
        """Read back, since a servo may be set to acknowledge nothing."""
        for _ in range(TRIES):
            self.put_all(register, {id: value})
            if self.value(id, register) == value:
                return
        raise InputError(
            f"Servo {id} on {self.device} refuses {value} at address {register.address}. If it "
            "has shut itself down, let it cool, and switch it off and on."
        )

    def put_all(self, register: Register, values: Mapping[int, int]) -> None:
        data: list[int] = []
        for id, value in values.items():
            data += [id, *value.to_bytes(register.size, "little", signed=value < 0)]
        self.port.is_using = False
        if data and self.handler.syncWriteTxOnly(self.port, *register, data, len(data)):
            raise OSError(f"{self.device} could not be written to")

    def _configure(self, servo: Servo) -> None:
        """Choose its zero, its gains and the limit of its output. Nothing is written yet."""
        setup, name, motor = self.setup, servo.actuator.name, servo.stored
        how, known = setup.calibration, calibration.is_calibrated(motor)
        if how == "file":
            name, motor = calibration.from_file(servo, setup.motors)
        if how == "file" or (known and (how == "servos" or (how == "auto" and self.LEROBOT_GAINS))):
            joint = next(joint for joint in setup.joints if joint.name == servo.actuator.name)
            motor = replace(motor, drive_mode=0) if self.REVERSES_ITSELF else motor
            self.overtravel[joint.name] = calibration.calibrate(servo, name, motor, joint)
            servo.gains = dict(self.LEROBOT_GAINS)
            self.notes.append("Zero is the middle of each servo's calibrated range, as in LeRobot.")
        elif known and self.LEROBOT_GAINS:
            self.notes.append(
                "The servos seem calibrated by LeRobot, but count 2048 is taken as zero. For "
                f'LeRobot\'s zero, set calibration = "auto" {WHERE}, and remove any `zeros`.'
            )
        own = {term: self.value(servo.id, register) for term, register in self.GAINS.items()}
        chosen = own | servo.gains | dict(look_up(setup.servo_gains, servo.actuator.name, {}))
        for term, register in self.GAINS.items():
            if not 0 <= chosen[term] <= (most := 255 if register.size == 1 else 16383):
                raise InputError(f"`servo_gains` {WHERE}: {term} must be from 0 to {most}.")
        servo.gains = (chosen if setup.effort else own) if servo.by_position else {}
        servo.allowed = round(setup.effort * servo.strongest)
        if (
            name == GRIPPER or servo.actuator.name in setup.grip
        ):  # It stalls for as long as it grips.
            servo.allowed = min(servo.allowed, servo.sustained)

    def _wire_time(self) -> float:
        """s of each period for which the bus is in use. A bus that is too slow is refused."""
        (question, answer), count = self.FRAMING, len(self.servos)
        goals = [servo.goal for servo in self.servos if not servo.actuator.passive]
        size = question + count * (1 + answer + self.STATE.size)
        size += question * len(set(goals)) + sum(1 + goal.size for goal in goals)
        pauses = sum(servo.return_delay for servo in self.servos)
        if (time := BITS * size / self.setup.baud + pauses) > BUSIEST * self.setup.period:
            what = f"The messages of {count} servo{'s' * (count > 1)}"
            raise too_slow(self.setup, what, size, pauses, self.BAUDS)
        return time

    def _prevent_overload(self, values: Mapping[str, float]) -> None:
        """A servo that strains for long is held to what it can sustain, until its load eases."""
        limits = {}
        for servo in self.driven:
            output = self.FULL_OUTPUT * values.get(f"{servo.actuator.name}.duty", math.nan)
            if output < 0.8 * servo.sustained:
                if servo.strained >= servo.endurance:
                    limits[servo.id] = servo.allowed
                servo.strained = 0.0
            elif output > servo.sustained + 0.5:
                servo.strained += self.setup.period
                if servo.strained >= servo.endurance:
                    limits[servo.id] = min(servo.allowed, servo.sustained)
        self.put_all(self.OUTPUT_LIMIT, limits)

    def _neutral(self, servo: Servo) -> int:
        if not servo.by_position:
            return 0
        states = [self.get(servo.id, self.STATE) for _ in range(3)]  # One reading may be false.
        at = median_low(round(self.readings(servo, state)["position"]) for state in states)
        if not servo.low - SLACK <= at <= servo.high + SLACK:
            raise InputError(
                f"{servo.actuator.name} is at count {at}, outside the servo's own limits of "
                f"{servo.low} to {servo.high}, so it would jump. Move it inside them."
            )
        return min(max(at, servo.low), servo.high)

    def _rests(self, servo: Servo) -> bool:
        """A wheel that has timed out keeps its last goal, and takes no other."""
        if servo.actuator.mode != "velocity":
            return True
        self.put_all(servo.goal, {servo.id: 0})
        return not any(self.get(servo.id, servo.goal))

    def _clear(self, wait: float) -> None:
        """Drop late answers, which would pass for new ones, and forget an interrupted call."""
        self.wait, self.port.is_using = wait, False
        self.port.ser.reset_input_buffer()

    def _open(self) -> None:
        try:
            if not self.port.setBaudRate(self.setup.baud):
                raise ValueError(f"the SDK has no rate of {self.setup.baud} baud")
            tune_serial(self.port.ser)
        except (OSError, ValueError) as error:
            raise InputError(f"{self.device} cannot be opened: {error}. Check it.") from None


def _ids(setup: Setup) -> dict[Actuator, int]:
    """As `ids` says, or else the calibration by name, or else the model's order."""
    named = {name: motor.id for name, motor in setup.motors.items()}
    if setup.calibration != "file" or any(a.name not in named for a in setup.driven):
        named = {actuator.name: k + 1 for k, actuator in enumerate(setup.actuators)}
    ids = {a: look_up(setup.ids or named, a.name, None) for a in setup.actuators}
    ids = {a: id for a, id in ids.items() if id is not None or not a.passive}
    if None in ids.values() or len(set(ids.values())) < len(ids):
        raise InputError(f"Give each driven joint a servo of its own, as `ids` {WHERE}.")
    return ids
