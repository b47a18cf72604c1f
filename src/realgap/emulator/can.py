"""CAN motors' side of their frames, behind an SLCAN adapter."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from realgap.core.errors import InputError
from realgap.emulator.body import Body
from realgap.runtime.drivers.can import motors_of
from realgap.runtime.drivers.can_motors import (
    TICKS,
    CubeMars,
    Damiao,
    Frame,
    Motor,
    RobStride,
    counts,
    measure,
)
from realgap.runtime.setup import WHERE, Setup


class Firmware(ABC):
    """One motor. It keeps its last command while it is off, as real ones have been found to."""

    def __init__(self, body: Body, motor: Motor) -> None:
        self.body, self.joint, self.id, self.ranges = body, motor.joint, motor.id, motor.ranges
        self.on, self.error, self.heard, self.parts = False, 0, 0.0, [0.0] * 5
        self.registers: dict[int, bytes] = {}
        self.timeout_register = -1

    @abstractmethod
    def handle(self, frame: Frame, now: float) -> Frame | None:
        """Its answer, if the frame is for it."""

    def advance(self, now: float) -> None:
        ticks = int.from_bytes(self.registers.get(self.timeout_register, b""), "little")
        if self.on and (self.error or 0 < ticks < TICKS * (now - self.heard)):
            self.time_out()

    def time_out(self) -> None:
        self.drive(False, self.heard)

    def drive(self, on: bool, now: float, parts: Sequence[float] = ()) -> None:
        self.on, self.heard, self.parts = on and not self.error, now, list(parts or self.parts)
        self.body.command(self.joint, self.parts if self.on else None)

    def motion(self, *bits: int) -> list[int]:
        """Its position, which wraps, its velocity and its torque, in counts."""
        position, velocity = (
            self.body.readings[f"{self.joint}.{q}"] for q in ("position", "velocity")
        )
        position = (position + self.ranges[0]) % (2 * self.ranges[0]) - self.ranges[0]
        values = position, velocity, self.body.torque(self.joint)
        return [
            counts(x, -end, end, n) for x, end, n in zip(values, self.ranges, bits, strict=False)
        ]

    def temperature(self) -> float:
        return self.body.readings[f"{self.joint}.temperature"]


class CubeMarsFirmware(Firmware):
    def handle(self, frame: Frame, now: float) -> Frame | None:
        if frame.extended or frame.id != self.id or len(frame.data) != 8:
            return None
        answer = self.state()  # It comes before the command has had any effect.
        if frame.data[:7] == b"\xff" * 7 and frame.data[7] >= 0xFB:
            self.error *= frame.data[7] != 0xFB
            self.drive({0xFC: True, 0xFD: False}.get(frame.data[7], self.on), now)
            return self.state()
        word, ends = int.from_bytes(frame.data, "big"), self.ranges
        velocity, kp, kd, torque = (word >> shift & 0xFFF for shift in (36, 24, 12, 0))
        motion = map(measure, (word >> 48, velocity, torque), ends, (16, 12, 12))
        self.drive(self.on, now, [*motion, kp * ends.kp / 4095, kd * ends.kd / 4095])
        return answer

    def state(self) -> Frame:
        tail = [round(self.temperature()) + 40, self.error]
        return Frame(self.id, bytes([self.id, *self.packed(), *tail]))

    def packed(self) -> bytes:
        position, velocity, torque = self.motion(16, 12, 12)
        return (position << 24 | velocity << 12 | torque).to_bytes(5, "big")


class DamiaoFirmware(CubeMarsFirmware):
    def __init__(self, body: Body, motor: Motor) -> None:
        super().__init__(body, motor)
        if not self.ranges.effort:
            raise InputError(f"To emulate {motor}, name its model in `motor_models` {WHERE}.")
        self.answer_id, self.timeout_register = 0x10 + self.id, Damiao.TIMEOUT
        self.registers = {Damiao.MODE: Damiao.MIT, Damiao.TIMEOUT: bytes(4)}
        self.registers[Damiao.ANSWER_ID] = struct.pack("<I", self.answer_id)
        for register, end in zip(Damiao.SCALES, self.ranges, strict=False):
            self.registers[register] = struct.pack("<f", end)

    def handle(self, frame: Frame, now: float) -> Frame | None:
        if frame.id != Damiao.SERVICE or frame.data[:2] != struct.pack("<H", self.id):
            taken = self.registers[Damiao.MODE] == Damiao.MIT or frame.data[:7] == b"\xff" * 7
            return super().handle(frame, now) if taken else None
        verb, register = frame.data[2:4]
        if verb == Damiao.REFRESH:
            return self.state()
        if verb == Damiao.WRITE:
            self.registers[register] = frame.data[4:]
        return Frame(self.answer_id, frame.data[:4] + self.registers.get(register, bytes(4)))

    def time_out(self) -> None:
        self.error = self.error or Damiao.LOST
        super().time_out()

    def state(self) -> Frame:
        first, heat = (self.error or self.on) << 4 | self.id, round(self.temperature())
        return Frame(self.answer_id, bytes([first, *self.packed(), heat, heat]))


class RobStrideFirmware(Firmware):
    def __init__(self, body: Body, motor: Motor) -> None:
        super().__init__(body, motor)
        self.host, self.timeout_register = 0, RobStride.TIMEOUT
        self.registers = {RobStride.MODE: bytes(4), RobStride.TIMEOUT: bytes(4)}
        self.registers[RobStride.TORQUE_LIMIT] = struct.pack("<f", self.ranges.effort)

    def handle(self, frame: Frame, now: float) -> Frame | None:
        if not frame.extended or frame.id & 0xFF != self.id or len(frame.data) != 8:
            return None
        kind, middle, ends = frame.id >> 24, frame.id >> 8 & 0xFFFF, self.ranges
        index = int.from_bytes(frame.data[:2], "little")
        if kind == RobStride.CONTROL:
            answer, (position, velocity, kp, kd) = self.state(), struct.unpack(">4H", frame.data)
            motion = map(measure, (position, velocity, middle), ends, [16] * 3)
            if not self.registers[RobStride.MODE][0]:
                self.drive(self.on, now, [*motion, kp * ends.kp / 65535, kd * ends.kd / 65535])
            return answer
        self.host = middle & 0xFF
        if kind == RobStride.READ:
            head = kind << 24 | (index not in self.registers) << 16 | self.id << 8 | self.host
            return Frame(head, frame.data[:4] + self.registers.get(index, bytes(4)), True)
        if kind == RobStride.WRITE and index in self.registers:
            self.registers[index] = frame.data[4:]
        elif kind in (RobStride.ENABLE, RobStride.DISABLE):
            self.drive(kind == RobStride.ENABLE, now)
        return self.state()

    def state(self) -> Frame:
        head = RobStride.STATUS << 24 | 2 * self.on << 22 | self.error << 16 | self.id << 8
        data = struct.pack(">4H", *self.motion(16, 16, 16), round(10 * self.temperature()))
        return Frame(head | self.host, data, True)


FIRMWARES = {CubeMars: CubeMarsFirmware, Damiao: DamiaoFirmware, RobStride: RobStrideFirmware}


class CanRobot:
    """The motors that the settings name."""

    def __init__(self, body: Body, setup: Setup) -> None:
        self.body = body
        self.motors = [FIRMWARES[type(motor)](body, motor) for motor in motors_of(setup).values()]

    def tick(self, now: float, frames: Iterable[Frame]) -> list[Frame]:
        """Their answers."""
        self.body.advance(now)
        answers = [own for frame in frames for m in self.motors if (own := m.handle(frame, now))]
        for motor in self.motors:
            motor.advance(now)
        return answers


def from_slcan(line: bytes) -> Frame | None:
    """None for the adapter's own commands, such as to open the bus."""
    digits = {b"t": 3, b"T": 8}.get(line[:1], 0)
    try:
        id, data = int(line[1 : 1 + digits], 16), bytes.fromhex(line[2 + digits :].decode())
    except ValueError:
        return None
    return Frame(id, data, digits == 8)


def to_slcan(frame: Frame) -> bytes:
    head = f"T{frame.id:08X}" if frame.extended else f"t{frame.id:03X}"
    return f"{head}{len(frame.data)}{frame.data.hex().upper()}\r".encode()
