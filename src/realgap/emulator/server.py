"""Carries a firmware's lines over UDP or a pseudo-terminal."""

import os
import select
import socket
import sys
import time
from typing import Any

from realgap.core.errors import InputError
from realgap.emulator.firmware import Firmware
from realgap.runtime import protocol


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
    def __init__(self) -> None:
        if sys.platform == "win32":
            raise InputError("Windows has no pseudo-terminals. Leave out --serial, to use UDP.")
        import tty

        own, theirs = os.openpty()  # Theirs stays open, so that runtimes may come and go.
        tty.setraw(theirs)
        os.set_blocking(own, False)  # Answers that nobody reads must not hold up the timeout.
        self.file, self.pending = os.fdopen(own, "r+b", buffering=0), b""
        self.address = f"serial:{os.ttyname(theirs)}"

    def receive(self) -> list[tuple[bytes, Any]]:
        more = self.file.read(protocol.LONGEST) or b""
        *lines, self.pending = (self.pending[-protocol.LONGEST :] + more).split(b"\n")
        return [(line, None) for line in lines]

    def send(self, line: bytes, peer: Any) -> None:
        while line and select.select([], [self.file], [], 0.01)[1]:
            line = line[self.file.write(line) or 0 :]
