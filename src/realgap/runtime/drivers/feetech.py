"""Feetech STS servos. Addresses and units are those of the maker's STS memory table."""

from typing import ClassVar

from realgap.core.errors import InputError
from realgap.core.lerobot import MotorCalibration
from realgap.core.robot import Actuator
from realgap.runtime.drivers.bus import Bus
from realgap.runtime.drivers.ports import library
from realgap.runtime.drivers.servo import TICK, Register, Servo
from realgap.runtime.setup import Setup

SETTINGS = Register(0, 40)
BYTE_ORDER, PHASE, RESOLUTION = Register(2), Register(18), Register(30)
LOWEST, HIGHEST, MAX_TORQUE = Register(9, 2), Register(11, 2), Register(16, 2)
RETURN_DELAY, HOMING_OFFSET, GOAL = Register(7), Register(31, 2), Register(42, 2)  # 2 µs
OVERLOAD, OVERLOAD_TIME = Register(36), Register(35)  # % of full output, for so many 10 ms
OVERCURRENT, OVERCURRENT_TIME = Register(28, 2), Register(38)  # 6.5 mA, likewise
STALL_CURRENT = 2.7  # A, of an STS3215 at full output
SPEED, LOAD = Register(58, 2), Register(60, 2)  # The load is the duty cycle, in 0.1%.
VOLTS, HEAT, STATUS = Register(62), Register(63), Register(65)  # 0.1 V, and °C
FINE_SPEED = 0b100  # in PHASE: a speed counts ticks a second, not fifties of them
ERRORS = {0: "voltage", 1: "encoder", 2: "temperature", 3: "current", 5: "load"}  # by bit


class Feetech(Bus):
    MODE, TORQUE, OUTPUT_LIMIT = Register(33), Register(40), Register(48, 2)
    POSITION, STATE = Register(56, 2), Register(56, 10)
    GAINS: ClassVar = {"p": Register(21), "i": Register(23), "d": Register(22)}
    LEROBOT_GAINS: ClassVar = {"p": 16, "i": 0, "d": 32}
    FULL_OUTPUT, FRAMING, BAUDS = 1000, (8, 6), (57_600, 115_200, 250_000, 500_000, 1_000_000)

    def __init__(self, setup: Setup, device: str) -> None:
        sdk = library("scservo_sdk", "feetech-servo-sdk")
        super().__init__(setup, device, sdk, sdk.PacketHandler(0))

    def describe(self, id: int, actuator: Actuator) -> Servo:
        if actuator.mode != "position" and not actuator.passive:
            raise InputError(
                f"{actuator.name} is under {actuator.mode} control, but an STS servo is driven "
                "only by position: it has no timeout, so nothing would stop it after a crash."
            )
        settings = self.get(id, SETTINGS)
        if BYTE_ORDER.of(settings) or RESOLUTION.of(settings) != 1:
            raise InputError(f"Servo {id} is not of the STS series, at 4096 counts a turn.")
        low, high = LOWEST.of(settings), HIGHEST.of(settings) or 4095  # 0 lifts the limits.
        # The shares of full output that start each protection's timer. At 0 there is none.
        shares = OVERLOAD.of(settings) / 100, OVERCURRENT.of(settings) * 0.0065 / STALL_CURRENT
        times = OVERLOAD_TIME.of(settings), OVERCURRENT_TIME.of(settings)
        return Servo(
            id,
            actuator,
            mode=0,
            goal=GOAL,
            low=low,
            high=high,
            stored=MotorCalibration(id, 0, _signed(HOMING_OFFSET.of(settings), 11), low, high),
            return_delay=2e-6 * RETURN_DELAY.of(settings),
            strongest=MAX_TORQUE.of(settings),
            sustained=min((int(950 * share) for share in shares if share), default=1000),
            endurance=0.01 * min(filter(None, times), default=200) / 4,
            units={"velocity": TICK * (1 if PHASE.of(settings) & FINE_SPEED else 50)},
        )

    def readings(self, servo: Servo, state: bytes) -> dict[str, float]:
        start = self.STATE.address
        return {
            "position": _signed(self.POSITION.of(state, start)),
            "velocity": _signed(SPEED.of(state, start)) * servo.units["velocity"],
            "duty": (LOAD.of(state, start) & 0x3FF) / 1000,
            "temperature": HEAT.of(state, start),
            "voltage": VOLTS.of(state, start) / 10,
        }

    def complaint(self, state: bytes, error: int) -> str:
        status = STATUS.of(state, self.STATE.address) | error
        named = [name for bit, name in ERRORS.items() if status >> bit & 1]
        return f"it reports an error of {' and '.join(named)}" if named else ""


def _signed(word: int, bit: int = 15) -> int:
    """That bit is a direction. It is no two's complement."""
    return -(word & (1 << bit) - 1) if word >> bit & 1 else word
