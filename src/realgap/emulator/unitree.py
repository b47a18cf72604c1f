"""A Unitree robot's side of its low-level messages."""

import json
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import ACCEL, GYRO, IMU_QUAT
from realgap.emulator.body import Body
from realgap.runtime.drivers import dds
from realgap.runtime.drivers import unitree_messages as messages
from realgap.runtime.drivers.unitree import FIELDS, QUANTITIES, motor_numbers
from realgap.runtime.drivers.unitree_messages import COMMAND, DEFINITIONS, MODELS, STATE, layout
from realgap.runtime.setup import Setup

MACHINE = 5  # the `mode_machine` of a G1 with 29 joints
UPRIGHT = {IMU_QUAT[0]: 1.0, ACCEL[2]: 9.81}  # what the IMU of a robot on a stand reads


class UnitreeRobot:
    """It has no timeout: it keeps its last command, which is the worst that a real one could do."""

    def __init__(self, body: Body, setup: Setup, robot: str, interface: str, number: int) -> None:
        if robot not in MODELS:
            raise InputError(f"Name the robot, {' or '.join(MODELS)}, as in --as unitree:go2.")
        self.body, self.model, self.joints = body, MODELS[robot], motor_numbers(setup, robot)
        self.address = f"unitree:{robot}:{interface}:{number}"
        self.humanoid, family = self.model.family == "unitree_hg", self.model.family
        self.state, self.command = layout(f"{family}/LowState"), layout(f"{family}/LowCmd")
        self.port = dds.Publisher(interface, number, DEFINITIONS, {STATE: f"{family}/LowState"})
        self.port.connect()
        self.types, own = dds.message_types(DEFINITIONS), self.port.participant
        self.commands = own.reader(COMMAND, dds.verbatim(self.types[f"{family}/LowCmd"]))
        self.requests = own.reader(messages.REQUEST, self.types["unitree_api/Request"])
        self.responses = own.writer(messages.RESPONSE, self.types["unitree_api/Response"])
        self.service = ""  # the name of the motion service that is in control
        self.record, self.began = self.state.blank(), np.inf
        if self.humanoid:
            self.record["mode_machine"] = MACHINE

    def tick(self, now: float) -> None:
        for message, _ in dds.taken(self.commands):
            command = self.command.decode(message.content)
            if command is not None and self._valid(command):
                motors = command["motor_cmd"]
                parts, modes = motors[list(FIELDS)].tolist(), motors["mode"].tolist()
                for joint, k in self.joints.items():
                    self.body.command(joint, parts[k] if modes[k] == self.model.modes[k] else None)
        for request, _ in dds.taken(self.requests):
            self._answer(request.header.identity)
        self.body.advance(now)
        self.port.send([(STATE, self._state(now))])

    def _valid(self, command: Any) -> bool:
        if self.humanoid:
            fits = (command["mode_pr"], command["mode_machine"]) == (0, MACHINE)
        else:
            fits = (*command["head"], command["level_flag"]) == (0xFE, 0xEF, 0xFF)
        return fits and command["crc"] == self.command.crc(command)

    def _answer(self, identity: Any) -> None:
        self.service = "" if identity.api_id == messages.RELEASE_MODE else self.service
        status = self.types["unitree_api/ResponseStatus"](0)
        header = self.types["unitree_api/ResponseHeader"](identity, status)
        data = json.dumps({"form": "0", "name": self.service})
        self.responses.write(self.types["unitree_api/Response"](header, data, []))

    def _state(self, now: float) -> bytes:
        record, readings, numbers = self.record, self.body.readings, list(self.joints.values())
        self.began = min(self.began, now)
        record["tick"] = 1 + round(1000 * (now - self.began))
        for quantity, field in QUANTITIES.items():
            values = np.array([readings[f"{joint}.{quantity}"] for joint in self.joints])
            record["motor_state"][field].T[..., numbers] = values
        inertial = {"quaternion": IMU_QUAT, "gyroscope": GYRO, "accelerometer": ACCEL}
        for field, channels in inertial.items():
            record["imu_state"][field] = [readings.get(c, UPRIGHT.get(c, 0)) for c in channels]
        return self.state.encode(record)
