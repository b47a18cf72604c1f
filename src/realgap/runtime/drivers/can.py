"""Motors in MIT mode on one CAN bus, through python-can."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.runtime.clock import Clock
from realgap.runtime.drivers.can_motors import MAKES, CubeMars, Damiao, Frame, Motor, State
from realgap.runtime.drivers.ports import library
from realgap.runtime.drivers.streamed import LISTENING, Streamed
from realgap.runtime.setup import WHERE, Setup, look_up

BUSIEST = 0.8  # the share of the time for which the bus may be in use
TRIES, ANSWERING = 10, 0.1  # of a question before the run, and the s to wait for each
QUEUEING = 0.05  # s for which a full queue is waited for. Linux's holds only ten frames.
MOVING, PUSHED = 0.5, 0.03  # rad/s, and a share of a torque's scale: either must change a state
PROBE, PROBE_OFFSET = 0.03, 0.5  # the test's torque as such a share, and its spring's rad
PROBE_SWINGS, PROBE_SWING, PROBE_TOLERANCE = 24, 0.008, 0.1  # how many, their s, and as a share


def _can() -> Any:
    return library("can", "python-can", "can")


class CanBus:
    """A `Port`. The address is CHANNEL for SocketCAN, or else python-can's INTERFACE:CHANNEL."""

    exclusive = True

    def __init__(self, address: str, bitrate: int) -> None:
        self.address, self.bitrate = address, bitrate
        self.bus: Any = None
        _can()
        self.unacknowledged = 0

    def __reduce__(self) -> tuple:
        """Made anew in a watchdog, which so imports the library before it is needed."""
        return CanBus, (self.address, self.bitrate)

    def attach(self) -> None:
        interface, _, channel = self.address.partition(":")
        interface, channel = (interface, channel) if channel else ("socketcan", interface)
        if not channel:
            raise InputError("Name the CAN bus, as in can:can0 or can:slcan:/dev/ttyACM0.")
        self.slcan = interface == "slcan"
        options = {"sleep_after_open": 0, "timeout": 0} if self.slcan else {}
        try:
            self.bus = _can().Bus(channel, interface, bitrate=self.bitrate, **options)
        except (_can().CanError, OSError, ValueError) as error:
            raise InputError(
                f"can:{self.address} cannot be opened: {error}. Bring a SocketCAN bus up with "
                f"`ip link set can0 up type can bitrate {self.bitrate}`."
            ) from None

    def send(self, packets: Sequence[Frame]) -> None:
        for id, data, extended in packets:
            end = time.monotonic() + QUEUEING
            message = _can().Message(arbitration_id=id, data=data, is_extended_id=extended)
            while True:
                try:
                    self.bus.send(message, QUEUEING)
                    break
                except _can().CanOperationError:
                    if time.monotonic() > end:
                        raise
                    time.sleep(2e-4)
        self.unacknowledged += len(packets) * self.slcan

    def frames(self) -> Iterator[Frame]:
        """Those that have come. An SLCAN adapter's acknowledgement looks like there being none."""
        blanks, self.unacknowledged = min(self.unacknowledged, 64), 0
        for _ in range(1000):  # A flood must not keep us here.
            try:
                message = self.bus.recv(0)
            except (ValueError, IndexError):  # An adapter's line was garbled.
                continue
            if message is None and (blanks := blanks - 1) < -1:
                return
            if message and message.is_rx and not message.is_error_frame:
                yield Frame(message.arbitration_id, bytes(message.data), message.is_extended_id)

    def close(self) -> None:
        bus, self.bus = self.bus, None
        if bus:
            bus.shutdown()


@dataclass
class Track:
    """What is known of one motor during a run."""

    motor: Motor
    columns: list[int]
    wraps: bool  # whether its position goes on past the end of its scale
    parts: Sequence[float] = (0.0,) * 5  # of its last command
    data: bytes = b""  # of its last answer
    asked: float = 0.0  # N m, when that first came
    position: float = math.nan
    enabled: bool = False  # whether it has been seen to be

    def torque(self, state: State) -> float:
        position, velocity, torque, kp, kd = self.parts
        return kp * (position - state.position) + kd * (velocity - state.velocity) + torque

    def readings(self, frame: Frame, state: State) -> Sequence[float] | None:
        """None for an answer that is only a repetition: CAN frames have no stamp to tell by."""
        ends, asked = self.motor.ranges, self.torque(state)
        if frame.data != self.data:
            self.data, self.asked = frame.data, asked
        elif abs(state.velocity) > MOVING or abs(asked - self.asked) > PUSHED * ends.effort:
            return None
        position = state.position
        if abs(position) >= ends.position:  # Some stay at the end of the scale.
            position = math.nan
        elif self.wraps and not math.isnan(self.position):
            position = self.position + math.remainder(position - self.position, 2 * ends.position)
        self.position = self.position if math.isnan(position) else position
        return (position, *state[1:4])[: len(self.columns)]


class Can(Streamed):
    port: CanBus

    def __init__(self, setup: Setup, address: str, clock: Clock | None = None) -> None:
        super().__init__(setup, clock)
        self.take_five_parts()
        self.motors, self.port = motors_of(setup), CanBus(address, setup.baud)
        self.driven = [self.motors[actuator.name] for actuator in setup.driven]
        self.offer([f"{m.joint}.{q}" for m in self.motors.values() for q in m.QUANTITIES])
        self.unmeasured = [m for m in self.driven if isinstance(m, CubeMars) and not m.stated]
        notes = self._pace()
        try:
            self._listen()
            for motor in self.motors.values():
                motor.identify(partial(self._ask, motor))
        finally:
            self.port.close()
        ids = [motor.id for motor in self.motors.values()]
        if taken := [m for m in self.motors.values() if getattr(m, "answer_id", 0) in ids]:
            raise InputError(
                f"{taken[0]} answers with the id of a motor, which would take that for a command. "
                "Give it another master id with Damiao's own tool."
            )
        if any(isinstance(motor, CubeMars) for motor in self.driven):
            buzz = ", and then buzz for 0.2 s while their torque is measured" * bool(
                self.unmeasured
            )
            notes.append(f"CubeMars motors go limp as the run starts{buzz * bool(setup.effort)}.")
        self.tell(largest=self._largest(), notes=notes)

    def prepare(self) -> None:
        self._listen()
        for motor in self.motors.values():
            if self.setup.effort and motor in self.driven:
                motor.configure(partial(self._ask, motor), self.setup.patience)
            if not self._holds(motor):  # An arm that is held up stays so.
                self._ask(motor, motor.switch(False), motor.state)
            self._ask(motor, motor.poll(), motor.state)
        servos = [a.name for a in self.setup.driven if a.mode == "position"]
        self.tracks = {
            m.joint: Track(
                m,
                [self.channels.index(f"{m.joint}.{q}") for q in m.QUANTITIES],
                m.joint not in servos,
            )
            for m in self.motors.values()
        }

    def power_on(self) -> None:
        super().power_on()
        with self.lock:
            if self.setup.effort and self.unmeasured and not self.fault:
                self._measure_torques(self.unmeasured)
                self.unmeasured = []

    def receive(self, now: float) -> None:
        for frame in self.port.frames():
            for track in self.tracks.values():
                if state := track.motor.state(frame):
                    self._check(track, state, now)
                    if readings := track.readings(frame, state):
                        self.store(track.columns, readings, now)
                    break
            else:
                self._check_rival(frame)

    def apply(self, command: np.ndarray) -> None:
        with self.lock:
            super().apply(command)
            if self.powered and not self.unreported:
                for motor, parts in zip(self.driven, self.five_parts(command[0]).T, strict=True):
                    self.tracks[motor.joint].parts = parts.tolist()

    def encode(self, command: np.ndarray) -> list[Any]:
        pairs = zip(self.driven, self.five_parts(command).T.tolist(), strict=True)
        others = [motor.poll() for motor in self.motors.values() if motor not in self.driven]
        return [motor.command(*parts) for motor, parts in pairs] + others

    def waiting(self) -> list[Any]:
        return [motor.poll() for motor in self.motors.values()]

    def enabling(self) -> list[Any]:
        timeouts = [frame for motor in self.driven for frame in motor.timeout(self.setup.patience)]
        return timeouts + [motor.switch(True) for motor in self.driven] * 2

    def parting(self) -> list[Any]:
        """A servo that holds is left on, with no timeout. The rest are left limp, and off."""
        frames = []
        for motor in self.driven:
            if self.powered and self._holds(motor):
                frames += motor.timeout(0)
            elif self.powered or isinstance(motor, CubeMars):
                frames += [motor.command(0, 0, 0, 0, 0), motor.switch(False), *motor.timeout(None)]
        return frames

    def _holds(self, motor: Motor) -> bool:
        actuator = next(a for a in self.setup.actuators if a.name == motor.joint)
        servo = bool(self.setup.effort) and actuator.mode == "position" and not actuator.passive
        return servo and self.setup.stop_of(actuator) == "hold"

    def _check(self, track: Track, state: State, now: float) -> None:
        if state.error:
            self.fail("device", f"{track.motor} reports {state.error}.")
        elif self.powered and state.enabled is not None and track.motor in self.driven:
            if not state.enabled and (track.enabled or now > self.powered_at + self.setup.patience):
                what = "has switched itself off" if track.enabled else "does not switch on"
                self.fail("device", f"{track.motor} {what}.")
            track.enabled |= state.enabled and now > self.powered_at + self.setup.period

    def _check_rival(self, frame: Frame) -> None:
        for motor in self.motors.values():
            if motor.obeys(frame) and not motor.state(frame):
                self.fail("device", f"Another program commands {motor}. End it.")

    def _listen(self) -> None:
        """Open the bus, and send nothing until it is known to be free."""
        self.port.close()
        self.port.attach()
        for _ in self.during(LISTENING):
            for frame in self.port.frames():
                self._check_rival(frame)
        if self.fault:
            raise InputError(str(self.fault))

    def _ask(self, motor: Motor, question: Frame, answer: Callable[[Frame], Any]) -> Any:
        for _ in range(TRIES):
            try:
                self.port.send([question])
            except _can().CanError:  # With no motor to acknowledge them, frames pile up.
                break
            for _ in self.during(ANSWERING):
                if found := [own for frame in self.port.frames() if (own := answer(frame))]:
                    return found[-1]
        raise InputError(
            f"{motor} does not answer as a {motor.model} at {self.setup.baud} bit/s. Check its "
            f"power, the wiring and terminators, and `ids`, `motor_models` and `baud` {WHERE}."
        )

    def _pace(self) -> list[str]:
        """Repeat commands only as often as the bus can carry them, with their answers."""
        setup, bits = self.setup, sum(2 * motor.BITS for motor in self.motors.values())
        most, rate = BUSIEST * setup.baud / bits, 1 / setup.period
        if most < 2 * rate:
            raise InputError(
                f"At {setup.baud} bit/s, the bus carries {len(self.motors)} motors at a rate of "
                f"{most / 2:.0f} Hz at most. Lower `rate` in realgap.toml."
            )
        if most - rate >= 1 / self.interval:
            return []
        self.interval = 1 / (most - rate)
        return [f"The bus has room to repeat commands at {most - rate:.0f} Hz only."]

    def _largest(self) -> dict[str, float]:
        largest: dict[str, float] = {}
        for actuator, motor in zip(self.setup.driven, self.driven, strict=True):
            ends = motor.ranges
            own = {"position": ends.position, "velocity": ends.velocity, "torque": ends.effort}
            sizes = {"command": own[actuator.mode], "velocity_command": ends.velocity}
            sizes |= {"effort": ends.effort, "effort_command": ends.effort}
            sizes |= {"kp": ends.kp, "kd": ends.kd}
            largest |= {f"{actuator.name}.{part}": size for part, size in sizes.items()}
        return largest

    def _measure_torques(self, motors: Sequence[Motor]) -> None:
        """Every model has the same scales of kp and position, so a spring's torque is known.

        A soft spring pulls each way in turn, too briefly to move the joint. The torque that the
        motor reports is in its own scale, and shows whether that is the one assumed.
        """
        ask, springs = self._ask, {}
        for motor in motors:
            actuator = next(a for a in self.setup.driven if a.name == motor.joint)
            gear = abs(look_up(self.setup.scales, motor.joint, 1.0))
            allowed = self.setup.effort * actuator.max_effort * gear
            step = motor.ranges.kp / 4095
            steps = min(PROBE * motor.ranges.effort, allowed / 2) / PROBE_OFFSET // step
            if steps < 2:
                raise InputError(
                    f"The effort is too low to check that {motor} is a {motor.model}. Raise it, or "
                    f"state its scales as `motor_ranges` {WHERE}."
                )
            centre = median(ask(motor, motor.poll(), motor.state).position for _ in range(3))
            springs[motor] = centre, steps * step
        limp = [motor.command(0, 0, 0, 0, 0) for motor in motors]
        off = [motor.switch(False) for motor in motors]
        pairs: dict[Motor, list[tuple[float, float]]] = {motor: [] for motor in motors}
        try:
            self.feed(limp)
            self.port.send(limp + [motor.switch(True) for motor in motors] * 2)
            for swing in range(PROBE_SWINGS):
                self.feed(limp)
                self._swing(springs, (-1) ** swing * PROBE_OFFSET, pairs)
        finally:
            self.port.send(limp + off * 2)
            self.feed([])
        for motor, own in pairs.items():
            asked, reported = np.transpose(own)
            ratio = np.median(np.diff(reported) / np.diff(asked))
            if not abs(ratio - 1) < PROBE_TOLERANCE:
                end = motor.ranges.effort / max(ratio, 1e-3)
                finding = f"its scale seems to end at {end:.3g}, not {motor.ranges.effort:g} N m"
                raise motor.wrong_model(finding)

    def _swing(
        self,
        springs: dict[Motor, tuple[float, float]],
        offset: float,
        pairs: dict[Motor, list[tuple[float, float]]],
    ) -> None:
        frames = {m: m.command(centre + offset, 0, 0, kp, 0) for m, (centre, kp) in springs.items()}
        self.port.send(list(frames.values()))
        for _ in self.during(PROBE_SWING / 2):
            list(self.port.frames())  # These answers are from before the torque rose.
        for motor, (centre, kp) in springs.items():
            state = self._ask(motor, frames[motor], motor.state)
            if state.error or abs(state.position - centre) > PROBE_OFFSET / 2:
                what = f"reports {state.error}" if state.error else "moves. Let it come to rest"
                raise InputError(f"While its torque is measured, {motor} {what}.")
            pairs[motor].append((kp * (centre + offset - state.position), state.effort))
        self.clock.wait_until(self.clock.now() + PROBE_SWING / 2)


def motors_of(setup: Setup) -> dict[str, Motor]:
    """By joint. A passive one has a motor, which is only read, if `ids` says so or is not set."""
    models = {_spelling(model): model for model in MAKES}
    numbered = {actuator.name: k + 1 for k, actuator in enumerate(setup.actuators)}
    motors = {}
    for actuator in setup.actuators:
        name = actuator.name
        id, model = (
            look_up(setup.ids or numbered, name, None),
            look_up(setup.motor_models, name, ""),
        )
        if actuator.passive and (id is None or not model):
            continue
        if not model:
            raise InputError(
                f"Name the motor of {name} as `motor_models` {WHERE}, since each has its own scale "
                f"of torque. Choose from: {', '.join(MAKES)}."
            )
        if _spelling(model) not in models:
            raise unknown("motor", model, MAKES, f"`motor_models` {WHERE}")
        make = MAKES[model := models[_spelling(model)]]
        if id not in make.IDS:
            raise InputError(f"Give {name} an id from 1 to {make.IDS[-1]}, as `ids` {WHERE}.")
        ranges = look_up(setup.motor_ranges, name, ())
        if len(ranges) not in (0, 3) or not all(0 < end < math.inf for end in ranges):
            raise InputError(f"`motor_ranges` of {name} {WHERE} must be [rad, rad/s, N m].")
        motors[name] = make(name, id, model, ranges)
    span = 16 if any(isinstance(motor, Damiao) for motor in motors.values()) else 256
    if len({motor.id % span for motor in motors.values()}) < len(motors):
        raise InputError(f"Give each motor an id of its own below {span}, as `ids` {WHERE}.")
    return motors


def _spelling(model: str) -> str:
    return re.sub(r"[-_ ]", "", model.lower())
