"""Unitree's Go2, G1 and H1, by their low-level messages over DDS.

`python -m realgap.runtime.drivers.unitree ROBOT:INTERFACE` releases the robot's motion service.
"""

import json
import sys
import time
from typing import Any

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.log import ACCEL, GYRO, IMU_QUAT, VOLTAGE
from realgap.runtime.clock import Clock, WallClock
from realgap.runtime.drivers import dds
from realgap.runtime.drivers import unitree_messages as messages
from realgap.runtime.drivers.ports import plain
from realgap.runtime.drivers.streamed import GREETING, LISTENING, Stamps, Streamed
from realgap.runtime.drivers.unitree_messages import COMMAND, DEFINITIONS, MODELS, STATE, layout
from realgap.runtime.setup import WHERE, Setup, look_up

DAMPING = 3.0  # N m s/rad, as in the passive state of Unitree's own controller
FOLDED = 0.1  # rad by which the calves of a lying Go2 read past the range in Unitree's model
ANSWERING = 2.0  # s for the motion service
QUANTITIES = {"position": "q", "velocity": "dq", "effort": "tau_est", "temperature": "temperature"}
FIELDS = ("q", "dq", "tau", "kp", "kd")  # of a motor's command, in the order of `five_parts`


class Unitree(Streamed):
    """The address is ROBOT:INTERFACE, or ROBOT:INTERFACE:DOMAIN."""

    def __init__(self, setup: Setup, address: str, clock: Clock | None = None) -> None:
        super().__init__(setup, clock)
        self.address, (robot, interface, number) = address, _parsed(address)
        self.model, self.joints = MODELS[robot], motor_numbers(setup, robot)
        self.humanoid = self.model.family == "unitree_hg"
        self.take_five_parts()
        self.driven = [self.joints[actuator.name] for actuator in setup.driven]
        self.numbers = list(self.joints.values())
        if setup.effort and not all(look_up(setup.stop, a.name, "") for a in setup.driven):
            raise InputError(
                'Declare the safe stop. With "damp" the robot sinks, as under Unitree\'s own '
                f'controller; with "hold" it stays stiff. Give --stop, or set `stop` {WHERE}.'
            )
        self.offer(
            [f"{name}.{quantity}" for quantity in QUANTITIES for name in self.joints]
            + [*IMU_QUAT, *GYRO, *ACCEL, *[VOLTAGE] * (not self.humanoid)]
        )
        self.state, self.command = (layout(f"{self.model.family}/Low{x}") for x in ("State", "Cmd"))
        kinds = {COMMAND: f"{self.model.family}/LowCmd"}
        self.port = port = dds.Publisher(interface, number, DEFINITIONS, kinds)
        port.connect()
        types = dds.message_types(DEFINITIONS)
        self.states = port.participant.reader(
            STATE, dds.verbatim(types[f"{self.model.family}/LowState"])
        )
        self.rivals = port.participant.reader(COMMAND, port.types[COMMAND], 1)
        self.service, self.notes = MotionService(port.participant, self.clock), list[str]()
        self.prepare()
        if self.fault and self.fault.kind != "key":
            raise InputError(str(self.fault))
        others = [n for k, n in enumerate(self.model.motors) if n and k not in self.numbers]
        if others and setup.effort:
            self.notes.append(
                f"The model lacks {', '.join(others)}. Such motors are only damped, not held."
            )
        calves = {name: FOLDED for name in self.joints if plain(name).endswith("_calf")}
        self.tell(damping=DAMPING, overtravel=calves, notes=list(dict.fromkeys(self.notes)))

    def prepare(self) -> None:
        self.stamps, self.source = Stamps(self.setup.max_late), 0
        for reader in (self.states, self.rivals):
            list(dds.taken(reader))  # These came before this run.
        first = self._greet()
        self.checked = any(self.state.crc(state) == state["crc"] for state in first)
        self.ticking = any(state["tick"] for state in first)
        if not self.checked:
            self.notes.append("The robot's state has no valid CRC, so none is checked.")
        self.record = self._blank(first[-1])
        if self.setup.effort:
            self._require_release()
        for now in self.during(LISTENING):
            self.receive(now)

    def receive(self, now: float) -> None:
        if self.setup.effort and any(dds.taken(self.rivals)):
            self.fail("device", f"Another program publishes {COMMAND}. End it. {self._advice()}")
        newest = None
        for message, source in dds.taken(self.states):
            state = self.state.decode(message.content)
            if state is None or (self.checked and self.state.crc(state) != state["crc"]):
                continue
            if source != (self.source or source):
                self.fail("device", f"Two programs publish {STATE}. Is a simulator running?")
                continue
            self.source = source
            self._check(state)
            if not self.ticking or self.stamps.fresh(int(state["tick"]) / 1000, now):
                newest = state
        if newest is not None:
            self.store(slice(None), self._readings(newest), now)

    def encode(self, command: np.ndarray) -> list[Any]:
        for field, values in zip(FIELDS, self.five_parts(command), strict=True):
            self.record["motor_cmd"][field][self.driven] = values
        return [(COMMAND, self.command.encode(self.record))]

    def _greet(self) -> list[Any]:
        states: list[Any] = []
        for _ in self.during(GREETING):
            decoded = (self.state.decode(message.content) for message, _ in dds.taken(self.states))
            states += [state for state in decoded if state is not None]
            if len(states) >= 3:
                return states
        raise InputError(
            f"No {self.model.family} state came on {STATE} in {GREETING:g} s. Check the robot's "
            f"name and the interface in unitree:{self.address}, the cable, and that the interface "
            "has an address in the robot's network, 192.168.123.x."
        )

    def _require_release(self) -> None:
        answer = self.service.ask(messages.CHECK_MODE)
        if answer is None:
            self.notes.append(f"No motion service answers, and nothing else publishes {COMMAND}.")
        elif name := answer.get("name"):
            raise InputError(f"The robot's motion service {name!r} is in control. {self._advice()}")

    def _advice(self) -> str:
        return (
            "To release the robot's own service, lay the robot down or hang it up, since it will "
            f"go limp, and run `python -m realgap.runtime.drivers.unitree {self.address}`."
        )

    def _blank(self, state: Any) -> Any:
        """The command in which each motor that the model lacks is damped, and the rest are limp."""
        record = self.command.blank()
        if self.humanoid:  # `mode_pr` stays 0: ankles and waist are commanded by pitch and roll.
            record["mode_machine"] = state["mode_machine"]
        else:
            record["head"], record["level_flag"] = (0xFE, 0xEF), 0xFF
        record["motor_cmd"]["mode"] = self.model.modes
        others = [k for k, name in enumerate(self.model.motors) if name and k not in self.numbers]
        record["motor_cmd"]["kd"][others] = DAMPING
        return record

    def _check(self, state: Any) -> None:
        if not self.setup.effort:  # The robot is only watched, and may be driven by its remote.
            return
        if state["wireless_remote"][2:4].any():
            self.fail("key", "A button of the remote was pressed.")
        motors = state["motor_state"]
        errors = (motors["motorstate"] if self.humanoid else motors["reserve"][:, 0])[self.numbers]
        if errors.any():
            k = int(errors.astype(bool).argmax())
            self.fail("device", f"{list(self.joints)[k]} reports the error {errors[k]:#x}.")

    def _readings(self, state: Any) -> np.ndarray:
        motors, imu = state["motor_state"], state["imu_state"]
        own = [motors[field][self.numbers] for field in QUANTITIES.values()]
        own[-1] = own[-1][:, 0] if self.humanoid else own[-1].view(np.int8)  # of the casing
        volts = [] if self.humanoid else [state["power_v"] or np.nan]
        inertial = imu["quaternion"], imu["gyroscope"], imu["accelerometer"]
        return np.concatenate([*own, *inertial, volts])


class MotionService:
    """The client of Unitree's `motion_switcher`."""

    def __init__(self, participant: dds.Participant, clock: Clock) -> None:
        self.types, self.clock = dds.message_types(DEFINITIONS), clock
        self.writer = participant.writer(messages.REQUEST, self.types["unitree_api/Request"])
        self.reader = participant.reader(messages.RESPONSE, self.types["unitree_api/Response"])

    def ask(self, api: int) -> dict[str, Any] | None:
        """The answer, or None if none comes, or one of failure."""
        identity, lease, policy, header, request = (
            self.types[f"unitree_api/Request{part}"]
            for part in ("Identity", "Lease", "Policy", "Header", "")
        )
        own, end = identity(time.monotonic_ns(), api), self.clock.now() + ANSWERING
        while self.clock.now() < end:
            self.writer.write(request(header(own, lease(0), policy(0, False)), "{}", []))
            again = self.clock.now() + ANSWERING / 8
            while self.clock.now() < again:
                self.clock.wait_until(self.clock.now() + 0.005)
                for answer, _ in dds.taken(self.reader):
                    if answer.header.identity == own:
                        return (
                            None if answer.header.status.code else json.loads(answer.data or "{}")
                        )
        return None


def motor_numbers(setup: Setup, robot: str) -> dict[str, int]:
    """By joint: as `ids` says, or else by its name."""
    motors, numbers = MODELS[robot].motors, {}
    known = [name for name in motors if name]
    for joint in setup.joints:
        named = motors.index(plain(joint.name)) if plain(joint.name) in known else None
        number = look_up(setup.ids, joint.name, named)
        if number is None or number >= len(motors) or not motors[number]:
            where = f"A {robot.title()} has no such motor. Check the robot, or set `ids` {WHERE}"
            raise unknown("joint", joint.name, known, where)
        numbers[joint.name] = number
    if len(set(numbers.values())) < len(numbers):
        raise InputError(f"Give each joint a motor of its own, as `ids` {WHERE}.")
    return numbers


def _parsed(address: str) -> tuple[str, str, int]:
    robot, _, rest = address.partition(":")
    interface, number = dds.network(rest)
    if robot.lower() not in MODELS or not interface:
        raise InputError(
            f"unitree:{address} is no address. Name the robot, {' or '.join(MODELS)}, and the "
            "network interface that leads to it, as in unitree:go2:eth0."
        )
    return robot.lower(), interface, number


def _release(address: str) -> None:
    service = MotionService(dds.Participant(*_parsed(address)[1:]), WallClock())
    input("The robot will go limp. Lay it down or hang it up, and press Enter.")
    for _ in range(10):
        if (mode := service.ask(messages.CHECK_MODE)) is None:
            raise InputError("No motion service answers. Check the interface and the cable.")
        if not mode.get("name"):
            print("No motion service is in control.")
            return
        service.ask(messages.RELEASE_MODE)
        time.sleep(1)
    raise InputError("The motion service is still in control. Release it with Unitree's app.")


if __name__ == "__main__":
    try:
        _release("".join(sys.argv[1:]))
    except (InputError, EOFError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
