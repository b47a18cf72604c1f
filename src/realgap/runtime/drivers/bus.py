"""What Feetech's and Dynamixel's buses share. Their makers' SDKs have the same shape."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import VOLTAGE
from realgap.core.robot import Actuator
from realgap.runtime.drivers.ports import tune_serial
from realgap.runtime.guard import Fault
from realgap.runtime.setup import WHERE, Setup, look_up

TICK, CENTRE = 2 * math.pi / 4096, 2048  # rad a count of position, and the count that is 0 rad
RPM = 2 * math.pi / 60  # rad/s
SLACK = 64  # counts by which a servo may be past its own limits when its torque is turned on
SETTING_UP = 0.1  # s to wait for an answer, outside the loop
TRIES = 3


class Register(NamedTuple):
    address: int
    size: int = 1

    def of(self, block: bytes, start: int = 0) -> int:
        """Its value in a block that was read from `start`. One of several bytes has a sign."""
        own = block[self.address - start :][: self.size]
        return int.from_bytes(own, "little", signed=self.size > 1)


@dataclass
class Servo:
    """How one servo's command becomes counts: `centre + command / step`, from `low` to `high`."""

    id: int
    actuator: Actuator
    goal: Register
    step: float
    centre: int
    low: int
    high: int
    mode: int  # the operating mode that it needs
    strongest: int  # its own limit on its output, in counts
    units: Mapping[str, float]  # of the readings that differ between servos


class Bus(ABC):
    """A `Plant`. A subclass gives the registers, and what the readings in `STATE` mean."""

    MODE: Register
    TORQUE: Register
    POSITION: Register
    OUTPUT_LIMIT: Register
    STATE: Register  # the block that is read every period
    SYNC_READ_EXTRA: tuple[bool, ...] = ()

    def __init__(self, setup: Setup, device: str, sdk: Any, handler: Any) -> None:
        self.setup, self.device, self.handler = setup, device, handler
        self.port, self.wait, self.faulted = sdk.PortHandler(device), SETTING_UP, False
        # The SDK would wait 34 ms for a servo that is silent, which is longer than a period.
        self.port.setPacketTimeout = lambda _: self.port.setPacketTimeoutMillis(1000 * self.wait)
        numbered = {a.name: k + 1 for k, a in enumerate(setup.actuators)} if not setup.ids else {}
        ids = {a: look_up(setup.ids or numbered, a.name, None) for a in setup.actuators}
        ids = {a: id for a, id in ids.items() if id is not None or not a.passive}
        if None in ids.values() or len(set(ids.values())) < len(ids):
            raise InputError(f"Give each driven joint a servo of its own, as `ids` {WHERE}.")
        self._open()
        try:
            self.servos = [self.describe(id, actuator) for actuator, id in ids.items()]
        finally:
            self.port.closePort()
        self.driven = [servo for servo in self.servos if not servo.actuator.passive]
        self.commands = setup.commands
        blank = bytes(self.STATE.size)
        named = (f"{s.actuator.name}.{q}" for s in self.servos for q in self.readings(s, blank))
        self.channels = (*(name for name in named if not name.endswith(".voltage")), VOLTAGE)

    @abstractmethod
    def describe(self, id: int, actuator: Actuator) -> Servo:
        """Read a servo's settings, and refuse one that cannot be driven so."""

    @abstractmethod
    def readings(self, servo: Servo, state: bytes) -> dict[str, float]:
        """By quantity, in SI units."""

    @abstractmethod
    def complaint(self, state: bytes, error: int) -> str:
        """What a servo says is wrong with it, if anything."""

    @abstractmethod
    def resting_position(self, servo: Servo) -> int:
        """The goal that would hold a servo where it is."""

    def reset(self) -> None:
        """Turn on the torque, with each goal where its servo already is."""
        self._open()
        self.faulted = False
        powered = self.driven if self.setup.effort else []
        for servo in self.servos:  # An arm that is being held up must not be let go meanwhile.
            holds = servo in powered and servo.actuator.mode == "position"
            if not holds or self.get(servo.id, self.MODE)[0] != servo.mode:
                self.put(servo.id, self.TORQUE, 0)
        self.arm_timeout(None)
        for servo in powered:
            if self.get(servo.id, self.MODE)[0] != servo.mode:
                self.put(servo.id, self.MODE, servo.mode)
            self.put(servo.id, servo.goal, self._neutral(servo))
            self.put(servo.id, self.OUTPUT_LIMIT, round(self.setup.effort * servo.strongest))
            self.put(servo.id, self.TORQUE, 1)
        self.arm_timeout(self.setup.patience)

    def arm_timeout(self, seconds: float | None) -> None:  # noqa: B027
        """Where the servos have one."""

    def apply(self, command: np.ndarray) -> None:
        counts = {
            servo.id: min(max(servo.centre + round(value / servo.step), servo.low), servo.high)
            for servo, value in zip(self.driven, command[0].tolist(), strict=True)
        }
        for goal in dict.fromkeys(servo.goal for servo in self.driven):
            self.put_all(goal, {s.id: counts[s.id] for s in self.driven if s.goal == goal})

    def read(self) -> np.ndarray:
        values: dict[str, float] = {}
        ids, volts = [servo.id for servo in self.servos], []
        self._clear(self.setup.read_wait)
        self.handler.syncReadTx(self.port, *self.STATE, ids, len(ids), *self.SYNC_READ_EXTRA)
        for servo in self.servos:
            state, result, error = self.handler.readRx(self.port, servo.id, self.STATE.size)
            if result or len(state) != self.STATE.size:
                continue  # The SDK's own getter would now give 0, which is a position.
            if (complaint := self.complaint(bytes(state), error)) and not self.faulted:
                self.faulted = True  # Once only: the safe stop needs the readings of the others.
                raise Fault("device", f"{servo.actuator.name}, servo {servo.id}: {complaint}.")
            own = self.readings(servo, bytes(state))
            volts.append(own["voltage"])
            values |= {f"{servo.actuator.name}.{q}": value for q, value in own.items()}
        values[VOLTAGE] = sum(volts) / len(volts) if volts else math.nan
        return np.array([[values.get(channel, math.nan) for channel in self.channels]])

    def close(self) -> None:
        """A position is still held afterwards, unless the safe stop is "off"."""
        if not self.port.is_open:
            return
        powered, failures = self.driven if self.setup.effort else [], []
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
            self._clear(max(SETTING_UP, self.setup.read_wait))
            data, result, _ = self.handler.readTxRx(self.port, id, *register)
            if not result and len(data) == register.size:
                return bytes(data)
        raise InputError(
            f"Servo {id} on {self.device} does not answer at {self.setup.baud} baud. Check its "
            f"power and cable, and `ids` and `baud` {WHERE}."
        )

    def put(self, id: int, register: Register, value: int) -> None:
        """Read back, since a servo may be set to acknowledge nothing."""
        for _ in range(TRIES):
            self.put_all(register, {id: value})
            if register.of(self.get(id, register), register.address) == value:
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

    def _neutral(self, servo: Servo) -> int:
        if servo.actuator.mode != "position":
            return 0
        at = self.resting_position(servo)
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
