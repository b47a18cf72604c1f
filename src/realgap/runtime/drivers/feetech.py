"""Feetech STS servos. Addresses and units are those of the maker's STS memory table."""

from realgap.core.errors import InputError
from realgap.core.robot import Actuator
from realgap.runtime.drivers.bus import CENTRE, TICK, Bus, Register, Servo
from realgap.runtime.drivers.ports import library
from realgap.runtime.setup import Setup

SETTINGS = Register(0, 40)
BYTE_ORDER, PHASE, RESOLUTION = Register(2), Register(18), Register(30)
LOWEST, HIGHEST, MAX_TORQUE = Register(9, 2), Register(11, 2), Register(16, 2)
GOAL = Register(42, 2)
SPEED, LOAD = Register(58, 2), Register(60, 2)  # The load is the duty cycle, in 0.1%.
VOLTS, HEAT, STATUS = Register(62), Register(63), Register(65)  # 0.1 V, and °C
FINE_SPEED = 0b100  # in PHASE: a speed counts ticks a second, not fifties of them
ERRORS = {0: "voltage", 1: "encoder", 2: "temperature", 3: "current", 5: "load"}  # by bit


class Feetech(Bus):
    MODE, TORQUE, OUTPUT_LIMIT = Register(33), Register(40), Register(48, 2)
    POSITION, STATE = Register(56, 2), Register(56, 10)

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
        units = {"velocity": TICK * (1 if PHASE.of(settings) & FINE_SPEED else 50)}
        return Servo(id, actuator, GOAL, TICK, CENTRE, low, high, 0, MAX_TORQUE.of(settings), units)

    def readings(self, servo: Servo, state: bytes) -> dict[str, float]:
        start = self.STATE.address
        return {
            "position": (_signed(self.POSITION.of(state, start)) - CENTRE) * TICK,
            "velocity": _signed(SPEED.of(state, start)) * servo.units["velocity"],
            "duty": (LOAD.of(state, start) & 0x3FF) / 1000,
            "temperature": HEAT.of(state, start),
            "voltage": VOLTS.of(state, start) / 10,
        }

    def complaint(self, state: bytes, error: int) -> str:
        status = STATUS.of(state, self.STATE.address) | error
        named = [name for bit, name in ERRORS.items() if status >> bit & 1]
        return f"it reports an error of {' and '.join(named)}" if named else ""

    def resting_position(self, servo: Servo) -> int:
        return _signed(self.POSITION.of(self.get(servo.id, self.POSITION), self.POSITION.address))


def _signed(word: int) -> int:
    """Bit 15 is a direction. It is no two's complement."""
    return -(word & 0x7FFF) if word & 0x8000 else word
