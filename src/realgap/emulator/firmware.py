"""The robot's side of the protocol."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from realgap.emulator.robot import EmulatedRobot
from realgap.runtime import protocol
from realgap.runtime.limits import command_limits
from realgap.runtime.positions import PositionFilter
from realgap.runtime.setup import Setup, look_up
from realgap.runtime.stop import SafeStop

GRACE = 1.5  # periods after a command, at which the robot moves on without the next
COASTING = 5.0  # s for which a stopped robot is still simulated


class Firmware:
    """Times are in s, on any clock.

    A command moves the robot on by a period at once, so a punctual runtime meets no added delay.
    """

    def __init__(
        self, robot: EmulatedRobot, setup: Setup, lockstep: bool, say: Callable[[str], object]
    ) -> None:
        undeclared = [a for a in setup.driven if a.mode not in ("position", "velocity")]
        stops = {a.name: look_up(setup.stop, a.name, "off") for a in undeclared}
        self.setup = replace(setup, stop={**setup.stop, **stops}, effort=1.0, limits={})
        self.robot, self.lockstep, self.say = robot, lockstep, say
        self.safe_stop = SafeStop(self.setup, robot.channels)
        self.limits = command_limits(self.setup)
        self.status, self.peer, self.number = "stopped", None, 0  # the last command's
        self.newest: dict[Any, int] = {}  # by peer: the highest number of any line but `hello`
        self.command = np.zeros(len(robot.commands))
        self.timeout = self.heard = self.stepped = 0.0
        self.coast_until = -np.inf
        self.picture: list[str] = []  # in parts

    def handle(self, line: bytes, peer: Any, now: float) -> bytes | None:
        """The answer, if there is one."""
        self.advance(now)
        if not (message := protocol.decode(line)):
            return None
        word, number, fields = message
        try:
            values = np.array(fields, float)
        except ValueError:
            return None
        newest = self.newest.get(peer, 0)
        if word == "hello":
            if peer is None:  # A serial line keeps its order, so this is a new runtime.
                self.newest.pop(peer, None)
            return protocol.encode("robot", number, [*self._about(), f"last={newest * bool(peer)}"])
        self.newest[peer] = max(newest, number)
        if word == "image" and self.robot.image and len(values) == 1:
            if values[0] == 0:
                self.picture = protocol.split_image(self.robot.image()[0])
            if values[0] in range(count := len(self.picture)):
                return protocol.encode("pixels", number, [count, self.picture[int(values[0])]])
        if word == "command":
            usable = values.shape == self.command.shape and np.isfinite(values).all()
            if usable and self.status != "stopped" and peer == self.peer and number > self.number:
                self.status, self.number, self.heard = "running", number, now
                self.command = np.clip(values, *self.limits)
                self._step(now)
            return None
        if word == "start" and self.status != "running" and len(values) == 1:
            if 0 < values[0] < np.inf and number > newest:  # A late one must not end a stop.
                self._start(values[0], number, peer)
        elif word == "stop":
            self._stop(now, "as asked")
        elif word not in ("start", "read"):
            return None
        return protocol.encode("state", number, [self.status, *self.robot.read()[0].tolist()])

    def advance(self, now: float) -> float:
        """Do what is due. Returns when to be called again."""
        period = self.setup.period
        if self.status == "running" and now - self.heard > self.timeout:
            self._stop(now, f"by its own timeout, {now - self.heard:.3f} s after the last command")
        if self.status == "running" and self.lockstep:
            return self.heard + self.timeout
        if self.status != "running" and now > self.coast_until:
            return now + 1
        if now >= self.stepped + GRACE * period:
            if self.status == "stopped":
                self._brake()
            self._step(max(self.stepped + period, now - 10 * period))
        due = self.stepped + GRACE * period
        return min(due, self.heard + self.timeout) if self.status == "running" else due

    def _about(self) -> list[str]:
        modes = [f"{actuator.name}.command:{actuator.mode}" for actuator in self.setup.driven]
        camera, gains = self.robot.sim.rig.camera, self.robot.info.kp
        return [
            f"version={protocol.VERSION} period={self.setup.period} lockstep={self.lockstep:d}",
            f"readings={protocol.join_names(self.robot.channels)}",
            f"commands={protocol.join_names(modes)}",
            "kp="
            + ",".join(f"{gains.get(actuator.name, 0):.6g}" for actuator in self.setup.driven),
            *(["image={},{},{}".format(*camera.shape)] if camera else []),
        ]

    def _start(self, timeout: float, number: int, peer: Any) -> None:
        if (self.status, self.peer) != ("ready", peer):  # A repeated `start` changes nothing.
            self.robot.reset()
            goal = ",".join(f"{value:.3g}" for value in self.robot.goal)
            self.say(f"Ready.{f' The task would set the goal {goal}.' if goal else ''}")
        self.status, self.timeout, self.number, self.peer = "ready", timeout, number, peer
        self.coast_until = -np.inf

    def _stop(self, now: float, why: str) -> None:
        if self.status == "running":
            setup, positions = self.setup, PositionFilter(self.setup, self.robot.channels)
            self.robot.switch_off([a.name for a in setup.driven if setup.stop_of(a) == "off"])
            self.stepped = max(self.stepped, now - setup.period)
            for _ in range(3):
                positions.update(self.robot.read()[0], self.stepped)
            positions.start(self.stepped - setup.period)
            self.safe_stop.begin(positions, self.command)
            self._brake()
            self.coast_until = now + COASTING
            self.say(f"Stopped {why}.")
        self.status = "stopped"

    def _brake(self) -> None:
        self.safe_stop.positions.update(readings := self.robot.read()[0], self.stepped)
        self.command = np.nan_to_num(self.safe_stop.command(readings)).clip(*self.limits)

    def _step(self, now: float) -> None:
        self.robot.apply(self.command[None])
        self.stepped = now
