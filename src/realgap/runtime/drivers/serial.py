"""The protocol over a serial line."""

import time

from realgap.core.errors import InputError
from realgap.runtime import protocol
from realgap.runtime.drivers.link import RETRY, Link
from realgap.runtime.drivers.ports import library, tune_serial


class Serial(Link):
    def connect(self) -> None:
        device, baud = self.address, self.setup.baud
        serial, self.pending = library("serial", "pyserial"), b""
        try:
            self.port = serial.Serial(device, baud, write_timeout=RETRY)
            tune_serial(self.port)
        except (OSError, ValueError) as error:
            raise InputError(f"{device} cannot be opened: {error}. Check it is free.") from None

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
