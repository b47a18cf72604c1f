"""The protocol over UDP."""

import contextlib
import socket
import time

from realgap.core.errors import InputError
from realgap.runtime import protocol
from realgap.runtime.drivers.link import Link


class Udp(Link):
    def connect(self) -> None:
        place = self.address
        host, _, number = place.removeprefix("//").rpartition(":")
        if not (host and number.isdecimal() and 0 < int(number) < 65536):
            raise InputError(f"udp:{place} is no address. Write it as udp:127.0.0.1:9870.")
        try:
            family, *_, address = socket.getaddrinfo(host.strip("[]"), number)[0]
            self.port = socket.socket(family, socket.SOCK_DGRAM)
            self.port.connect(address)
        except (OSError, UnicodeError) as error:
            raise InputError(f"udp:{place} cannot be reached ({error}). Check it.") from None

    def send(self, line: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # Nobody listens: as good as a lost datagram.
            self.port.send(line)

    def receive(self, wait: float) -> bytes | None:
        self.port.settimeout(max(wait, 1e-4))
        try:
            return self.port.recv(protocol.LONGEST)
        except ConnectionError:
            time.sleep(max(wait, 0))
            return None
        except TimeoutError:
            return None
