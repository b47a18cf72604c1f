"""A simulated robot that moves in real time, under motors that take five-part commands."""

from collections.abc import Callable, Sequence

import numpy as np

from realgap.emulator.robot import EmulatedRobot

RESTING = 1.5  # s without a command, after which the robot is put back at its start
CATCHING_UP = 0.1  # s: a simulator that is further behind than this skips the rest
BURST = 3  # steps at once, at most, so that its messages keep coming while it catches up
TEMPERATURE = 35.0  # °C that each motor reports


class Body:
    """It is held at its start until its first command, as by a gantry.

    The robot's period must be one time step, so that a command can arrive at any.
    """

    def __init__(self, robot: EmulatedRobot, say: Callable[[str], object]) -> None:
        self.robot, self.say, self.image = robot, say, robot.image
        self.actuators = robot.sim.rig.robot.actuators
        self.index = {actuator.name: k for k, actuator in enumerate(self.actuators)}
        self.parts = np.zeros((5, len(self.actuators)))  # position, velocity, torque, kp, kd
        self.on = np.zeros(len(self.actuators), bool)
        self.forces = robot.sim.batch.bind("actuator_force")
        self.moving = self.heard = False
        self.time = self.commanded = 0.0
        self._sense()

    def command(self, joint: str, parts: Sequence[float] | None) -> None:
        """None switches its motor off."""
        k = self.index[joint]
        self.on[k], self.parts[:, k] = parts is not None, parts or 0
        self.heard |= parts is not None

    def torque(self, joint: str) -> float:
        """What its motor is asked for now."""
        position, velocity, torque, kp, kd = self.parts[:, self.index[joint]].tolist()
        at, speed = self.readings[f"{joint}.position"], self.readings[f"{joint}.velocity"]
        return kp * (position - at) + kd * (velocity - speed) + torque

    def advance(self, now: float) -> None:
        if self.heard:
            if not self.moving:
                self.time, self.start = now - self.robot.period, self.robot.sim.qpos[0, :2].copy()
            self.heard, self.moving, self.commanded = False, True, now
        if self.moving and now - self.commanded > RESTING:
            self.moving, self.parts[:], self.on[:] = False, 0, False
            sim, end = self.robot.sim, self.robot.sim.qpos[0, :2].copy()
            self.robot.reset()
            self._sense()
            far = f", from {np.hypot(*(end - self.start)):.2f} m away" * sim.rig.robot.floating
            self.say(f"Commands have ended. The robot is put back at its start{far}.")
        if self.moving:
            self.time = max(self.time, now - CATCHING_UP)
            due = int((now - self.time) / self.robot.period + 1e-6)
            for _ in range(min(due, BURST)):
                self._step()
                self.time += self.robot.period

    def _step(self) -> None:
        sim, (position, velocity, torque, kp, kd) = self.robot.sim, self.parts
        drive, at = sim.drive, np.zeros(len(kp))
        at[drive.joints] = sim.position[0]
        gains, on = (kp * drive.servo, kd), self.on & sim.driven
        if not np.array_equal([drive.kp[0], drive.kd[0], drive.enabled[0]], [*gains, on]):
            drive.kp[0], drive.kd[0], drive.enabled[0] = *gains, on
            drive.tune()
        # The simulator's command is the part that the model's mode names. The rest are added to it.
        torque = torque + kp * (position - at) * ~drive.servo
        direct = ~drive.servo & ~drive.wheel
        drive.feed_forward(velocity * ~drive.wheel, torque * ~direct)
        target = np.where(kp > 0, position, at)
        command = np.where(drive.servo, target, np.where(drive.wheel, velocity, torque))
        self.robot.apply(command[None, sim.driven])
        self._sense()

    def _sense(self) -> None:
        self.readings = dict(zip(self.robot.channels, self.robot.read()[0].tolist(), strict=True))
        for joint, force in zip(
            self.robot.sim.rig.robot.joints, self.forces[0].tolist(), strict=False
        ):
            self.readings[f"{joint.name}.effort"] = force * self.moving
            self.readings[f"{joint.name}.temperature"] = TEMPERATURE
