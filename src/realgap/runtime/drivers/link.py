"""A robot whose firmware speaks the protocol, over UDP or a serial line."""

import time
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.runtime import protocol
from realgap.runtime.guard import Fault
from realgap.runtime.impedance import PARTS
from realgap.runtime.info import DriverInfo
from realgap.runtime.setup import Setup

GREETING = 5.0  # s: a board may restart when its port is opened
RETRY = 0.1  # s between tries of a message that must arrive
LOCKSTEP_WAIT = 30.0  # s: a simulator that waits for us may be slow, but is never late
ANSWERS = {"hello": "robot", "image": "pixels"}
ENDINGS = tuple(f".{part}" for part in PARTS)  # of the commands that state no mode


class Link(ABC):
    """A `Plant`. The firmware names its own channels and commands."""

    def __init__(self, setup: Setup, address: str) -> None:
        self.setup, self.address = setup, address
        self.number, self.lockstep, self.running, self.patience = 0, False, False, GREETING
        self.sent = 0  # commands
        self.wire_time = 0.0  # s that a question and its answer spend on a slow line
        self.port: Any = None
        self.about = self._greet()
        self._hang_up()
        try:
            version, self.period = int(self.about["version"]), float(self.about["period"])
            self.channels = protocol.split_names(self.about["readings"])
            listed = protocol.split_names(self.about["commands"])
            modes = [name.rpartition(":") for name in listed if not name.endswith(ENDINGS)]
            self.shape = tuple(map(int, protocol.split_names(self.about.get("image", ""))))
            gains = list(map(float, protocol.split_names(self.about.get("kp", ""))))
            if len(gains) not in (0, len(modes)) or not all(0 <= kp < np.inf for kp in gains):
                raise KeyError("kp")
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{setup.driver}: the `robot` line is wrong at {error}. See docs/protocol.md."
            ) from None
        if version != protocol.VERSION:
            raise InputError(f"{setup.driver} speaks version {version}, not {protocol.VERSION}.")
        self.commands = tuple(n if n.endswith(ENDINGS) else n.rpartition(":")[0] for n in listed)
        self.image = self._image if self.shape else None
        self.lockstep = self.about.get("lockstep") == "1"
        self.patience = LOCKSTEP_WAIT if self.lockstep else GREETING
        names = [name.removesuffix(".command") for name, _, _ in modes]
        self.info = DriverInfo(
            modes={name: mode for name, (_, _, mode) in zip(names, modes, strict=True)},
            kp=dict(zip(names, gains, strict=False)),
        )

    @abstractmethod
    def connect(self) -> None:
        """Open `port`."""

    @abstractmethod
    def send(self, line: bytes) -> None: ...

    @abstractmethod
    def receive(self, wait: float) -> bytes | None:
        """The next line, if one comes within `wait` s."""

    def check_line(self) -> None:  # noqa: B027
        """Refuse one that is too slow for the period."""

    def reset(self) -> None:
        if self._greet() != self.about:
            raise InputError(f"{self.setup.driver} is no longer the robot that it was.")
        self.check_line()
        timeout = LOCKSTEP_WAIT if self.lockstep else self.setup.patience
        if self._insist("start", [float(timeout)], self.patience)[:1] != ["ready"]:
            raise InputError(f"{self.setup.driver} will not start. Is another program driving it?")
        self.running, self.sent = True, 0

    def apply(self, command: np.ndarray) -> None:
        self._send("command", command[0].tolist())
        self.sent += 1

    def read(self) -> np.ndarray:
        if (fields := self._fetch("read", [])) is None:
            return np.full((1, len(self.channels)), np.nan)
        if len(fields) != 1 + len(self.channels):
            raise Fault("device", f"It sent {len(fields) - 1} of {len(self.channels)} readings.")
        if fields[0] == "ready" and self.sent > self.setup.dropped_reads:
            self.sent = 0
            raise Fault("device", "The robot answers, but has taken none of the commands.")
        if fields[0] == "stopped" and self.running:
            self.running = False
            raise Fault(
                "device", "The robot stopped by itself, at its timeout or for its own cause."
            )
        return np.array([fields[1:]], float)

    def close(self) -> None:
        try:
            if self.running:
                self._insist("stop", [], self.patience)
        finally:
            self.running = False
            self._hang_up()

    def _image(self) -> np.ndarray | None:
        """The robot takes a picture when asked for its first part."""
        parts: list[str] = []
        while fields := self._fetch("image", [len(parts)]):
            count, text = fields
            parts.append(text)
            if len(parts) >= int(count):
                return protocol.join_image(parts, self.shape)
        return None

    def _fetch(self, word: str, fields: list[Any]) -> list[str] | None:
        if self.lockstep:
            return self._insist(word, fields, LOCKSTEP_WAIT)
        return self._ask(word, fields, self.setup.read_wait + self.wire_time)

    def _greet(self) -> dict[str, str]:
        self._hang_up()
        self.connect()
        try:
            fields = self._insist("hello", [protocol.VERSION], self.patience)
        except InputError:
            self._hang_up()
            raise
        about = dict(field.partition("=")[::2] for field in fields)
        if (
            last := about.pop("last", "")
        ).isdecimal():  # A lower number would pass for a late line.
            self.number = max(self.number, int(last))
        return about

    def _hang_up(self) -> None:
        if self.port:
            self.port.close()
        self.port = None

    def _send(self, word: str, fields: list[Any]) -> None:
        assert self.port, "reset() comes first"
        self.number += 1
        self.send(protocol.encode(word, self.number, fields))

    def _ask(self, word: str, fields: list[Any], wait: float, oldest: int = 0) -> list[str] | None:
        """The answer's fields. One to an earlier question is out of date, and is passed over."""
        self._send(word, fields)
        end, answer = time.monotonic() + wait, ANSWERS.get(word, "state")
        while (line := self.receive(end - time.monotonic())) is not None:
            got = protocol.decode(line)
            if got and got.word == answer and (oldest or self.number) <= got.number <= self.number:
                return got.fields
            if time.monotonic() > end + wait:  # A flood of other lines must not keep us here.
                break
        return None

    def _insist(self, word: str, fields: list[Any], wait: float) -> list[str]:
        end, first = time.monotonic() + wait, self.number + 1
        while time.monotonic() < end:
            if (answer := self._ask(word, fields, RETRY, first)) is not None:
                return answer
        raise InputError(
            f"{self.setup.driver} did not answer `{word}` in {wait:g} s. Check the address, the "
            "power and `baud`, and that the firmware or `realgap serve` is running."
        )
