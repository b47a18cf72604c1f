"""Dynamixel X servos, by protocol 2.0. Addresses and units are those of the ROBOTIS e-Manual."""

import inspect
import math
from typing import ClassVar

from realgap.core.errors import InputError
from realgap.core.lerobot import MotorCalibration
from realgap.core.robot import Actuator
from realgap.runtime.drivers.bus import Bus
from realgap.runtime.drivers.ports import library
from realgap.runtime.drivers.servo import RPM, Register, Servo
from realgap.runtime.setup import WHERE, Setup, look_up

SETTINGS, MODEL, FIRMWARE = Register(0, 56), Register(0, 2), Register(6)
PWM_LIMIT, CURRENT_LIMIT, VELOCITY_LIMIT = Register(36, 2), Register(38, 2), Register(44, 4)
HIGHEST, LOWEST, HOMING_OFFSET = Register(48, 4), Register(52, 4), Register(20, 4)
RETURN_DELAY = Register(9)  # 2 µs
SUSTAINED = (
    350  # of 885 PWM, for a gripper. It is a guess: the overload threshold is not published.
)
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
    GAINS: ClassVar = {"p": Register(84, 2), "i": Register(82, 2), "d": Register(80, 2)}
    FULL_OUTPUT, FRAMING, REVERSES_ITSELF = 885, (14, 11), True
    BAUDS = (57_600, 115_200, 1_000_000, 2_000_000, 3_000_000, 4_000_000)

    def __init__(self, setup: Setup, device: str) -> None:
        sdk = library("dynamixel_sdk", "dynamixel-sdk")
        if setup.patience > 127 * WATCHDOG_STEP:
            raise InputError(f"A Dynamixel's `timeout` {WHERE} can be at most 2.54 s.")
        handler, self.limp = sdk.PacketHandler(2.0), set[int]()
        # Newer SDKs ask whether to read the fast way, in which one silent servo loses them all.
        self.not_fast = [False] * (len(inspect.signature(handler.syncReadTx).parameters) > 5)
        super().__init__(setup, device, sdk, handler)

    def ask_all(self, ids: list[int]) -> None:
        self.handler.syncReadTx(self.port, *self.STATE, ids, len(ids), *self.not_fast)

    def describe(self, id: int, actuator: Actuator) -> Servo:
        settings = self.get(id, SETTINGS)
        model, mode = MODEL.of(settings), self.MODE.of(settings)
        if model not in X_SERIES or FIRMWARE.of(settings) < 38:  # Before 38 there is no watchdog.
            raise InputError(
                f"Servo {id} (model {model}) is no X series with firmware 38 or later."
            )
        effort = AMPERES.get(model, 0) * look_up(self.setup.torque_constant, actuator.name, 0)
        kind = "position" if actuator.passive else actuator.mode
        ends = LOWEST.of(settings), HIGHEST.of(settings)
        if kind == "position":
            mode = mode if mode in MANY_TURNS else ONE_TURN
            low, high = ends if mode == ONE_TURN else (-FURTHEST, FURTHEST)
            goal, step = (mode, GOAL_POSITION, low, high), 0.0
        elif kind == "velocity":
            most = VELOCITY_LIMIT.of(settings)
            goal, step = (BY_VELOCITY, GOAL_VELOCITY, -most, most), SPEED_STEP
        elif kind == "torque" and effort:
            most = CURRENT_LIMIT.of(settings)
            goal, step = (BY_CURRENT, GOAL_CURRENT, -most, most), effort
        else:
            raise InputError(
                f"{actuator.name}, servo {id} (model {model}), cannot be driven by {kind}. Torque "
                f"needs `torque_constant` {WHERE}, and an XL330, XM or XH servo."
            )
        return Servo(
            id,
            actuator,
            *goal,
            stored=MotorCalibration(id, 0, HOMING_OFFSET.of(settings), *ends),
            return_delay=2e-6 * RETURN_DELAY.of(settings),
            strongest=PWM_LIMIT.of(settings),
            sustained=SUSTAINED if kind == "position" else self.FULL_OUTPUT,
            units={"effort": effort},
            step=step,
        )

    def readings(self, servo: Servo, state: bytes) -> dict[str, float]:
        start, effort = self.STATE.address, servo.units["effort"]
        at = self.POSITION.of(state, start)
        # With the torque off, turns are counted in any mode. They are forgotten as it comes on.
        forgotten = servo.by_position and servo.mode == ONE_TURN and servo.id in self.limp
        return {
            "position": at % 4096 if forgotten else at,
            "velocity": VELOCITY.of(state, start) * SPEED_STEP,
            **({"effort": CURRENT.of(state, start) * effort} if effort else {}),
            "temperature": HEAT.of(state, start),
            "voltage": VOLTS.of(state, start) / 10,
        }

    def complaint(self, state: bytes, error: int) -> str:
        if WATCHDOG.of(state, self.STATE.address) == TRIPPED:
            return "it stopped at its own timeout"
        return "it reports a hardware error, such as overload or heat" if error & ALERT else ""

    def reset(self) -> None:
        super().reset()
        servos = self.driven if self.setup.effort else []
        self.limp = {servo.id for servo in servos if not self.value(servo.id, self.TORQUE)}

    def power_on(self) -> None:
        super().power_on()
        self.limp = set()

    def arm_timeout(self, seconds: float | None) -> None:
        """Writing 0 also clears a timeout that has tripped."""
        servos = self.driven if self.setup.effort or not seconds else []
        for servo in servos:  # Confirmed with the longest time, lest the first trip meanwhile.
            self.put(servo.id, WATCHDOG, 127 if seconds else 0)
        if seconds:
            steps = math.ceil(seconds / WATCHDOG_STEP - 1e-9)
            self.put_all(WATCHDOG, {servo.id: steps for servo in servos})
