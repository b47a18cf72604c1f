"""Carries a firmware's lines over UDP or a pseudo-terminal, or runs a maker's robot."""

import gc
import os
import select
import socket
import sys
import time
from typing import Any

from realgap.core.errors import InputError
from realgap.emulator.body import Body
from realgap.emulator.firmware import Firmware
from realgap.runtime import protocol
from realgap.runtime.setup import Setup

TICK = 0.002  # s between the states of a robot that streams them
KINDS = "unitree:go2, unitree:g1, unitree:h1, ros2 or can"


def listen(firmware: Firmware, host: str, port: int | None) -> None:
    """Until interrupted. With no `port`, on a pseudo-terminal. First it says the address."""
    line = _Terminal() if port is None else _Socket(host, port)
    try:
        firmware.say(line.address)
        while True:
            due = firmware.advance(time.monotonic())
            if select.select([line.file], [], [], max(due - time.monotonic(), 0))[0]:
                for message, peer in line.receive():
                    if answer := firmware.handle(message, peer, time.monotonic()):
                        line.send(answer, peer)
    finally:
        line.file.close()


def emulate(kind: str, body: Body, setup: Setup, host: str) -> None:
    """One of `KINDS`, until interrupted. A DDS domain may follow it. First it says the address."""
    gc.freeze()  # A full collection would take many ticks.
    name, _, rest = kind.lower().partition(":")
    if kind.lower() == "can":
        return _motors(body, setup)
    if name not in ("unitree", "ros2"):
        raise InputError(f"No {kind!r} can be emulated. Give --as {KINDS}.")
    from realgap.emulator.ros2 import Ros2Robot
    from realgap.emulator.unitree import UnitreeRobot
    from realgap.runtime.drivers.dds import network

    robot: Ros2Robot | UnitreeRobot
    if name == "ros2":
        robot = Ros2Robot(body, setup, *network(f"{host}:{rest}"))
    else:
        model, _, number = rest.partition(":")
        robot = UnitreeRobot(body, setup, model, *network(f"{host}:{number}"))
    body.say(robot.address)
    while True:
        robot.tick(time.time())
        time.sleep(TICK - time.time() % TICK)


def _motors(body: Body, setup: Setup) -> None:
    from realgap.emulator.can import CanRobot, from_slcan, to_slcan

    robot, line = CanRobot(body, setup), _Terminal(b"\r")
    with line.file:
        body.say(line.address.replace("serial:", "can:slcan:"))
        while True:
            ready = select.select([line.file], [], [], TICK)[0]
            frames = [from_slcan(text) for text, _ in line.receive()] if ready else []
            answers = robot.tick(time.monotonic(), filter(None, frames))
            line.send(b"".join(map(to_slcan, answers)), None)


class _Socket:
    def __init__(self, host: str, port: int) -> None:
        self.file = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self.file.bind((host, port))
        except OSError as error:
            self.file.close()
            raise InputError(f"{host}:{port} cannot be used ({error}). Try --port 0.") from None
        self.address = "udp:{}:{}".format(*self.file.getsockname())

    def receive(self) -> list[tuple[bytes, Any]]:
        try:
            return [self.file.recvfrom(protocol.LONGEST)]
        except ConnectionResetError:  # Windows' way to say that the last answer found nobody.
            return []

    def send(self, line: bytes, peer: Any) -> None:
        self.file.sendto(line, peer)


class _Terminal:
    def __init__(self, ending: bytes = b"\n") -> None:
        if sys.platform == "win32":
            raise InputError("Windows has no pseudo-terminals. Serve the protocol over UDP.")
        import tty

        own, theirs = os.openpty()  # Theirs stays open, so that runtimes may come and go.
        tty.setraw(theirs)
        os.set_blocking(own, False)  # Answers that nobody reads must not hold up the timeout.
        self.file, self.pending = os.fdopen(own, "r+b", buffering=0), b""
        self.address, self.ending = f"serial:{os.ttyname(theirs)}", ending

    def receive(self) -> list[tuple[bytes, Any]]:
        more = self.file.read(protocol.LONGEST) or b""
        *lines, self.pending = (self.pending[-protocol.LONGEST :] + more).split(self.ending)
        return [(line, None) for line in lines]

    def send(self, line: bytes, peer: Any) -> None:
        while line and select.select([], [self.file], [], 0.01)[1]:
            line = line[self.file.write(line) or 0 :]
