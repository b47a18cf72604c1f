"""Dynamixel X servos, by protocol 2.0. Addresses and units are those of the ROBOTIS e-Manual."""

import math

from realgap.core.errors import InputError
from realgap.core.robot import Actuator
from realgap.runtime.drivers.bus import CENTRE, RPM, TICK, Bus, Register, Servo
from realgap.runtime.drivers.ports import library
from realgap.runtime.setup import WHERE, Setup, look_up

SETTINGS, MODEL, FIRMWARE = Register(0, 56), Register(0, 2), Register(6)
PWM_LIMIT, CURRENT_LIMIT, VELOCITY_LIMIT = Register(36, 2), Register(38, 2), Register(44, 4)
HIGHEST, LOWEST = Register(48, 4), Register(52, 4)
WATCHDOG, WATCHDOG_STEP, TRIPPED = Register(98), 0.02, 255  # It counts 20 ms, up to 127.
GOAL_CURRENT, GOAL_VELOCITY, GOAL_POSITION = Register(102, 2), Register(104, 4), Register(116, 4)
CURRENT, VELOCITY = Register(126, 2), Register(128, 4)
VOLTS, HEAT = Register(144, 2), Register(146)  # 0.1 V, and °C
BY_CURRENT, BY_VELOCITY, ONE_TURN, MANY_TURNS = 0, 1, 3, (4, 5)  # operating modes
FURTHEST = 256 * 4096 - 1  # counts, over many turns
SPEED_STEP = 0.229 * RPM
ALERT = 0x80  # in an answer's error byte: the hardware has an error
X_SERIES = range(1000, 2000)  # model numbers
AMPERES = {  # a count of current, by model number. The XL430 and XC430 measure none.
    **dict.fromkeys((1000, 1010, 1020, 1030), 0.00269),  # XH430-W, XM430
    **dict.fromkeys((1100, 1110, 1120, 1130, 1140, 1150), 0.00269),  # XH540, XM540
    **dict.fromkeys((1040, 1050), 0.00134),  # XH430-V
    **dict.fromkeys((1190, 1200), 0.001),  # XL330
}


class Dynamixel(Bus):
    MODE, TORQUE, OUTPUT_LIMIT = Register(11), Register(64), Register(100, 2)
    POSITION, STATE = Register(132, 4), Register(98, 49)
    SYNC_READ_EXTRA = (False,)  # not the fast kind, in which one silent servo loses them all

    def __init__(self, setup: Setup, device: str) -> None:
        sdk = library("dynamixel_sdk", "dynamixel-sdk")
        if setup.patience > 127 * WATCHDOG_STEP:
            raise InputError(f"A Dynamixel's `timeout` {WHERE} can be at most 2.54 s.")
        super().__init__(setup, device, sdk, sdk.PacketHandler(2.0))

    def describe(self, id: int, actuator: Actuator) -> Servo:
        settings = self.get(id, SETTINGS)
        model, mode = MODEL.of(settings), self.MODE.of(settings)
        if model not in X_SERIES or FIRMWARE.of(settings) < 38:  # Before 38 there is no watchdog.
            raise InputError(
                f"Servo {id} (model {model}) is no X series with firmware 38 or later."
            )
        effort = AMPERES.get(model, 0) * look_up(self.setup.torque_constant, actuator.name, 0)
        kind = "position" if actuator.passive else actuator.mode
        if kind == "position":
            mode = mode if mode in MANY_TURNS else ONE_TURN
            ends = LOWEST.of(settings), HIGHEST.of(settings)
            low, high = ends if mode == ONE_TURN else (-FURTHEST, FURTHEST)
            goal = (GOAL_POSITION, TICK, CENTRE, low, high, mode)
        elif kind == "velocity":
            most = VELOCITY_LIMIT.of(settings)
            goal = (GOAL_VELOCITY, SPEED_STEP, 0, -most, most, BY_VELOCITY)
        elif kind == "torque" and effort:
            most = CURRENT_LIMIT.of(settings)
            goal = (GOAL_CURRENT, effort, 0, -most, most, BY_CURRENT)
        else:
            raise InputError(
                f"{actuator.name}, servo {id} (model {model}), cannot be driven by {kind}. Torque "
                f"needs `torque_constant` {WHERE}, and an XL330, XM or XH servo."
            )
        return Servo(id, actuator, *goal, PWM_LIMIT.of(settings), {"effort": effort})

    def readings(self, servo: Servo, state: bytes) -> dict[str, float]:
        start, effort = self.STATE.address, servo.units["effort"]
        return {
            "position": (self.POSITION.of(state, start) - CENTRE) * TICK,
            "velocity": VELOCITY.of(state, start) * SPEED_STEP,
            **({"effort": CURRENT.of(state, start) * effort} if effort else {}),
            "temperature": HEAT.of(state, start),
            "voltage": VOLTS.of(state, start) / 10,
        }

    def complaint(self, state: bytes, error: int) -> str:
        if WATCHDOG.of(state, self.STATE.address) == TRIPPED:
            return "it stopped at its own timeout"
        return "it reports a hardware error, such as overload or heat" if error & ALERT else ""

    def resting_position(self, servo: Servo) -> int:
        at = self.POSITION.of(self.get(servo.id, self.POSITION), self.POSITION.address)
        # With the torque off, turns are counted in any mode. They are forgotten as it comes on.
        forgotten = servo.mode == ONE_TURN and not self.get(servo.id, self.TORQUE)[0]
        return at % 4096 if forgotten else at

    def arm_timeout(self, seconds: float | None) -> None:
        """Writing 0 also clears a timeout that has tripped."""
        servos = self.driven if self.setup.effort or not seconds else []
        for servo in servos:  # Confirmed with the longest time, lest the first trip meanwhile.
            self.put(servo.id, WATCHDOG, 127 if seconds else 0)
        if seconds:
            steps = math.ceil(seconds / WATCHDOG_STEP - 1e-9)
            self.put_all(WATCHDOG, {servo.id: steps for servo in servos})
