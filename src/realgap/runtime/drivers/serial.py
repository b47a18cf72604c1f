"""The protocol over a serial line."""

import time

from realgap.core.errors import InputError
from realgap.runtime import protocol
from realgap.runtime.drivers.link import RETRY, Link
from realgap.runtime.drivers.ports import BITS, library, too_slow, tune_serial

RATES = (57_600, 115_200, 230_400, 460_800, 921_600, 2_000_000)


class Serial(Link):
    def connect(self) -> None:
        device, baud = self.address, self.setup.baud
        serial, self.pending = library("serial", "pyserial"), b""
        try:
            self.port = serial.Serial(device, baud, write_timeout=RETRY)
            tune_serial(self.port)
        except (OSError, ValueError) as error:
            raise InputError(f"{device} cannot be opened: {error}. Check it is free.") from None

    def check_line(self) -> None:
        """A board with USB of its own ignores the baud rate, so the line is timed as well."""
        setup, times = self.setup, []
        if self.lockstep:
            return
        for _ in range(3):
            began = time.monotonic()
            fields = self._insist("read", [], self.patience)
            times.append(time.monotonic() - began)
        lines = {"read": [], "state": fields, "command": ["-0.333333333"] * len(self.commands)}
        sizes = [len(protocol.encode(word, 10_000, fields)) for word, fields in lines.items()]
        question, answer, command = (BITS * size / setup.baud for size in sizes)
        if min(times) < 0.9 * answer:
            return
        self.wire_time = question + answer
        if self.wire_time + command > setup.period:
            raise too_slow(setup, "The robot's lines", sum(sizes), 0.0, RATES)

    def send(self, line: bytes) -> None:
        self.port.write(line)

    def receive(self, wait: float) -> bytes | None:
        end = time.monotonic() + wait
        while b"\n" not in self.pending:
            more = self.port.read(max(self.port.in_waiting, 1))
            self.pending = self.pending[-protocol.LONGEST :] + more
            if b"\n" not in more and time.monotonic() > end:
                return None
        line, _, self.pending = self.pending.partition(b"\n")
        return line
