"""The CAN frames of three makes of motor in MIT mode, and each model's scales."""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from realgap.core.errors import InputError
from realgap.runtime.setup import WHERE

TICKS = 20_000  # of a motor's timeout, in a second


class Frame(NamedTuple):
    id: int
    data: bytes
    extended: bool = False


class Ranges(NamedTuple):
    """The end of each scale. The first three reach as far below zero, and the gains start at it."""

    position: float
    velocity: float
    effort: float
    kp: float = 500.0
    kd: float = 5.0


class State(NamedTuple):
    position: float
    velocity: float
    effort: float
    temperature: float = math.nan
    enabled: bool | None = None  # None where the motor does not say
    error: str = ""


# Sends a frame until one comes that the function makes something of, and returns that.
Ask = Callable[[Frame, Callable[[Frame], Any]], Any]


def counts(value: float, low: float, high: float, bits: int) -> int:
    return round((min(max(value, low), high) - low) / (high - low) * (2**bits - 1))


def measure(count: int, end: float, bits: int) -> float:
    """Of a scale from -`end` to `end`."""
    return end * (2 * count / (2**bits - 1) - 1)


class Motor(ABC):
    MODELS: ClassVar[dict[str, Ranges]]
    IDS: range
    BITS = 135  # of a frame on the wire, at most
    QUANTITIES: tuple[str, ...] = State._fields[:4]

    def __init__(self, joint: str, id: int, model: str, ranges: Sequence[float] = ()) -> None:
        """`ranges` are the user's word against the model's."""
        self.joint, self.id, self.model, self.stated = joint, id, model, bool(ranges)
        self.ranges = Ranges(*ranges, *self.MODELS[model][len(ranges) :])
        self.usual_timeout = bytes(4)  # as the motor had it

    def __str__(self) -> str:
        return f"{self.joint}, motor {self.id}"

    @abstractmethod
    def command(
        self, position: float, velocity: float, torque: float, kp: float, kd: float
    ) -> Frame:
        """The motor answers it with its state."""

    @abstractmethod
    def poll(self) -> Frame:
        """Asks for the state, and powers nothing."""

    @abstractmethod
    def switch(self, on: bool) -> Frame: ...

    @abstractmethod
    def state(self, frame: Frame) -> State | None:
        """If the frame is this motor's answer."""

    @abstractmethod
    def obeys(self, frame: Frame) -> bool:
        """Whether the frame is a command to this motor."""

    def timeout(self, seconds: float | None) -> list[Frame]:
        """What sets its own timeout, if it has one: 0 is none, and None as it was."""
        return []

    def identify(self, ask: Ask) -> None:  # noqa: B027
        """Read its settings, and refuse another model. Nothing is written."""

    def configure(self, ask: Ask, timeout: float) -> None:  # noqa: B027
        """Put it in MIT mode, and try this timeout, unless that could drop what it holds."""

    def wrong_model(self, finding: str) -> InputError:
        return InputError(
            f"{self} is no {self.model}: {finding}. Its torques would be scaled wrongly. Correct "
            f"`motor_models` {WHERE}. Or, if its firmware has other scales than its model, state "
            f'them there: `motor_ranges = {{ "{self.joint}" = [RAD, RAD_PER_S, N_M] }}`.'
        )

    def _ticks(self, seconds: float | None) -> bytes:
        return self.usual_timeout if seconds is None else struct.pack("<I", round(TICKS * seconds))

    def _require(self, written: bytes, wanted: bytes, what: str) -> None:
        if written != wanted:
            raise InputError(f"{self} does not take {what}. Update its firmware.")


class Cheetah(Motor):
    """The frames of the MIT Mini Cheetah's motors, which two makers have kept."""

    def command(
        self, position: float, velocity: float, torque: float, kp: float, kd: float
    ) -> Frame:
        ends = self.ranges
        word = counts(position, -ends.position, ends.position, 16)
        word = word << 12 | counts(velocity, -ends.velocity, ends.velocity, 12)
        word = word << 12 | counts(kp, 0, ends.kp, 12)
        word = word << 12 | counts(kd, 0, ends.kd, 12)
        word = word << 12 | counts(torque, -ends.effort, ends.effort, 12)
        # With all at their ends, it would be taken for a switch.
        return Frame(self.id, min(word, 2**64 - 257).to_bytes(8, "big"))

    def switch(self, on: bool) -> Frame:
        return Frame(self.id, b"\xff" * 7 + (b"\xfc" if on else b"\xfd"))

    def obeys(self, frame: Frame) -> bool:
        return not frame.extended and frame.id == self.id and len(frame.data) == 8

    def _motion(self, data: bytes) -> tuple[float, float, float]:
        word, ends = int.from_bytes(data[1:6], "big"), self.ranges
        return (
            measure(word >> 24, ends.position, 16),
            measure(word >> 12 & 0xFFF, ends.velocity, 12),
            measure(word & 0xFFF, ends.effort, 12),
        )


class CubeMars(Cheetah):
    """It tells nothing of itself, so the driver measures the scale of its torque."""

    MODELS: ClassVar = {
        "AK10-9": Ranges(12.5, 50, 65),
        "AK60-6": Ranges(12.5, 45, 15),
        "AK70-10": Ranges(12.5, 50, 25),
        "AK80-6": Ranges(12.5, 76, 12),
        "AK80-8": Ranges(12.5, 37.5, 32),
        "AK80-9": Ranges(12.5, 50, 18),
        "AK80-64": Ranges(12.5, 8, 144),
    }
    IDS = range(1, 64)  # An answer starts with the id, and a command near 0 rad with about 128.
    QUANTITIES = State._fields[:3]  # Firmwares differ in whether and how they give a temperature.

    def poll(self) -> Frame:
        return self.switch(False)

    def state(self, frame: Frame) -> State | None:
        data = frame.data
        if frame.extended or frame.id not in (0, self.id) or len(data) not in (6, 8):
            return None
        if data[0] != self.id:
            return None
        error = f"error code {data[7]}" if len(data) == 8 and data[7] else ""
        return State(*self._motion(data), error=error)


class Damiao(Cheetah):
    """Its scales are registers, so the model "Damiao" takes whichever it has."""

    MODELS: ClassVar = {
        "Damiao": Ranges(0, 0, 0),
        "DM3507": Ranges(12.566, 50, 5),
        "DM4310": Ranges(12.5, 30, 10),
        "DM4310-48V": Ranges(12.5, 50, 10),
        "DM4340": Ranges(12.5, 10, 28),
        "DM4340-48V": Ranges(12.5, 20, 28),
        "DM6006": Ranges(12.5, 45, 12),
        "DM6248P": Ranges(12.566, 20, 120),
        "DM8006": Ranges(12.5, 45, 20),
        "DM8009": Ranges(12.5, 45, 54),
        "DM10010": Ranges(12.5, 20, 200),
        "DM10010L": Ranges(12.5, 25, 200),
    }
    IDS = range(1, 16)  # An answer has four bits for it.
    SERVICE, READ, WRITE, REFRESH = 0x7FF, 0x33, 0x55, 0xCC
    ANSWER_ID, TIMEOUT, MODE, SCALES = 7, 9, 10, (21, 22, 23)  # registers
    MIT, LOST = b"\1\0\0\0", 0xD
    ERRORS: ClassVar = {
        0x8: "overvoltage",
        0x9: "undervoltage",
        0xA: "overcurrent",
        0xB: "its transistors are too hot",
        0xC: "its windings are too hot",
        LOST: "its own timeout",
        0xE: "overload",
    }
    answer_id = 0

    def poll(self) -> Frame:
        return self._service(self.REFRESH, 0)

    def timeout(self, seconds: float | None) -> list[Frame]:
        return [self._service(self.WRITE, self.TIMEOUT, self._ticks(seconds))]

    def state(self, frame: Frame) -> State | None:
        data = frame.data
        if frame.extended or frame.id != self.answer_id or len(data) != 8:
            return None
        if data[0] & 0xF != self.id or (data[1] == 0 and data[2] in (self.READ, self.WRITE)):
            return None
        status = data[0] >> 4
        error = self.ERRORS.get(status, f"error code {status}") if status > 1 else ""
        return State(*self._motion(data), max(data[6:]), status == 1, error)

    def identify(self, ask: Ask) -> None:
        own = struct.unpack("<3f", b"".join(self._read(ask, scale) for scale in self.SCALES))
        named = self.ranges.effort > 0
        if not all(0 < end < math.inf for end in own):
            raise InputError(f"{self} has the scales {own}. Set them with Damiao's own tool.")
        if named and not math.isclose(own[2], self.ranges.effort, rel_tol=0.01):
            raise self.wrong_model(f"its scale ends at {own[2]:g}, not {self.ranges[2]:g} N m")
        self.ranges, self.usual_timeout = Ranges(*own), self._read(ask, self.TIMEOUT)
        self.answer_id = int.from_bytes(self._read(ask, self.ANSWER_ID), "little")

    def configure(self, ask: Ask, timeout: float) -> None:
        state = ask(self.poll(), self.state)
        if state.error == self.ERRORS[self.LOST]:  # An earlier run was cut off.
            ask(Frame(self.id, b"\xff" * 7 + b"\xfb"), self.state)
        if self._read(ask, self.MODE) != self.MIT:
            state = ask(self.switch(False), self.state)
            self._require(self._write(ask, self.MODE, self.MIT), self.MIT, "MIT mode")
        for ticks in () if state.enabled else (self._ticks(timeout), self.usual_timeout):
            self._require(self._write(ask, self.TIMEOUT, ticks), ticks, "a timeout")

    def _service(self, verb: int, register: int, value: bytes = bytes(4)) -> Frame:
        return Frame(self.SERVICE, struct.pack("<HBB", self.id, verb, register) + value)

    def _read(self, ask: Ask, register: int) -> bytes:
        return self._echoed(ask, self._service(self.READ, register))

    def _write(self, ask: Ask, register: int, value: bytes) -> bytes:
        self._echoed(ask, self._service(self.WRITE, register, value))
        return self._read(ask, register)

    def _echoed(self, ask: Ask, question: Frame) -> bytes:
        def answer(frame: Frame) -> bytes | None:
            fits = frame.id != self.SERVICE and len(frame.data) == 8 and not frame.extended
            return frame.data[4:] if fits and frame.data[:4] == question.data[:4] else None

        return ask(question, answer)


class RobStride(Motor):
    """In the protocol that it has from the factory, whose "operation control" is MIT mode."""

    MODELS: ClassVar = {
        "RS00": Ranges(4 * math.pi, 33, 14),
        "RS01": Ranges(4 * math.pi, 44, 17),
        "RS02": Ranges(4 * math.pi, 44, 17),
        "RS03": Ranges(4 * math.pi, 20, 60, 5000, 100),
        "RS04": Ranges(4 * math.pi, 15, 120, 5000, 100),
        "RS05": Ranges(4 * math.pi, 50, 5.5),
        "RS06": Ranges(4 * math.pi, 50, 36, 5000, 100),
        "EL05": Ranges(4 * math.pi, 50, 6),
    }
    IDS, BITS, HOST = range(1, 128), 160, 0xFD
    CONTROL, STATUS, ENABLE, DISABLE, ZERO, READ, WRITE, FAULT, REPORT = (
        1,
        2,
        3,
        4,
        6,
        17,
        18,
        21,
        24,
    )
    MODE, TORQUE_LIMIT, TIMEOUT = 0x7005, 0x700B, 0x7028  # parameters
    ERRORS = (
        "undervoltage",
        "overcurrent",
        "overheating",
        "encoder fault",
        "stall",
        "uncalibrated",
    )
    present_timeout = bytes(4)

    def command(
        self, position: float, velocity: float, torque: float, kp: float, kd: float
    ) -> Frame:
        ends = self.ranges
        data = struct.pack(
            ">4H",
            counts(position, -ends.position, ends.position, 16),
            counts(velocity, -ends.velocity, ends.velocity, 16),
            counts(kp, 0, ends.kp, 16),
            counts(kd, 0, ends.kd, 16),
        )
        return self._frame(self.CONTROL, data, counts(torque, -ends.effort, ends.effort, 16))

    def poll(self) -> Frame:
        return self._writing(self.TIMEOUT, self.present_timeout)  # Any write gets its state.

    def switch(self, on: bool) -> Frame:
        return self._frame(self.ENABLE if on else self.DISABLE)

    def timeout(self, seconds: float | None) -> list[Frame]:
        return [self._writing(self.TIMEOUT, self._ticks(seconds))]

    def state(self, frame: Frame) -> State | None:
        if not frame.extended or frame.id >> 8 & 0xFF != self.id or len(frame.data) != 8:
            return None
        if frame.id >> 24 == self.FAULT and (code := int.from_bytes(frame.data[:4], "little")):
            return State(math.nan, math.nan, math.nan, error=f"fault code {code:#x}")
        if frame.id >> 24 not in (self.STATUS, self.REPORT):
            return None
        *motion, tenths = struct.unpack(">3Hh", frame.data)
        position, velocity, effort = map(measure, motion, self.ranges, [16] * 3)
        error = ", ".join(text for k, text in enumerate(self.ERRORS) if frame.id >> 16 + k & 1)
        return State(position, velocity, effort, tenths / 10, frame.id >> 22 & 3 == 2, error)

    def obeys(self, frame: Frame) -> bool:
        moving = frame.id >> 24 in (self.CONTROL, self.ENABLE, self.DISABLE, self.ZERO, self.WRITE)
        return frame.extended and moving and frame.id & 0xFF == self.id

    def identify(self, ask: Ask) -> None:
        (limit,) = struct.unpack("<f", self._read(ask, self.TORQUE_LIMIT))
        if not self.stated and not math.isclose(limit, self.ranges.effort, rel_tol=0.02):
            finding = f"its torque limit is {limit:g}, not {self.ranges.effort:g} N m"
            raise self.wrong_model(finding)
        self.usual_timeout = self.present_timeout = self._read(ask, self.TIMEOUT)

    def configure(self, ask: Ask, timeout: float) -> None:
        self.present_timeout = self._read(ask, self.TIMEOUT)
        state = ask(self.poll(), self.state)
        if self._read(ask, self.MODE)[0]:
            state = ask(self.switch(False), self.state)
            ask(self._writing(self.MODE, bytes(4)), self.state)
            self._require(self._read(ask, self.MODE)[:1], b"\0", "MIT mode")
        for ticks in () if state.enabled else (self._ticks(timeout), self.present_timeout):
            ask(self._writing(self.TIMEOUT, ticks), self.state)
            self._require(self._read(ask, self.TIMEOUT), ticks, "a timeout")

    def _frame(self, kind: int, data: bytes = bytes(8), middle: int = HOST) -> Frame:
        return Frame(kind << 24 | middle << 8 | self.id, data, True)

    def _writing(self, parameter: int, value: bytes) -> Frame:
        return self._frame(self.WRITE, struct.pack("<I", parameter) + value)

    def _read(self, ask: Ask, parameter: int) -> bytes:
        index = struct.pack("<I", parameter)

        def answer(frame: Frame) -> bytes | None:
            fits = frame.extended and frame.id >> 8 == self.READ << 16 | self.id
            return frame.data[4:] if fits and frame.data[:2] == index[:2] else None

        return ask(self._frame(self.READ, index + bytes(4)), answer)


MAKES: dict[str, type[Motor]] = {
    model: make for make in (CubeMars, Damiao, RobStride) for model in make.MODELS
}
