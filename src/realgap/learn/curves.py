"""How training has gone: as a stored record, and as events for TensorBoard."""

import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from realgap.core.files import write_json
from realgap.schema import load

FORMAT_VERSION = 1


@dataclass
class Record:
    steps: int = 0
    diverged: int = 0  # simulations that blew up, and were restarted
    converged: bool = False
    best_score: float = -1e9
    best_steps: int = 0
    widths: dict[str, float] = field(default_factory=dict)  # of the ranges, if automatic
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    @property
    def success(self) -> float:
        """In the test of the policy that was kept."""
        return dict(self.curves["test/success"])[self.best_steps]

    def save(self, folder: Path) -> None:
        write_json(folder / "curves.json", vars(self), FORMAT_VERSION)

    @staticmethod
    def load(folder: Path) -> "Record":
        return load(Record, folder / "curves.json", FORMAT_VERSION)


@contextmanager
def tensorboard(folder: Path, first_step: int) -> Iterator[Callable[[str, float, int], None]]:
    """Gives a function of a curve's name, a value and the step. Later events than these are void.

    The usual writers import PyTorch wherever it is installed, which takes seconds.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"events.out.tfevents.{time.time():.6f}").open("wb") as file:
        flushed = 0.0

        def write(step: int, field: int, content: bytes) -> None:
            """An `Event` of TensorBoard's event.proto, as a TFRecord."""
            nonlocal flushed
            event = struct.pack("<BdB", 9, time.time(), 16) + _varint(step) + _field(field, content)
            file.write(_checked(struct.pack("<Q", len(event))) + _checked(event))
            if time.time() > flushed + 5:
                file.flush()
                flushed = time.time()

        write(0, 3, b"brain.Event:2")  # the file's version
        write(first_step, 7, b"\x08\x01")  # a session's start
        yield lambda name, value, step: write(
            step, 5, _field(1, _field(1, name.encode()) + struct.pack("<Bf", 21, value))
        )


def _varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + _varint(number >> 7) if number > 127 else bytes([number])


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _checked(content: bytes) -> bytes:
    """With its masked CRC-32C."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc = crc >> 8 ^ _remainder(crc & 255 ^ byte)
    crc ^= 0xFFFFFFFF
    return content + struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)


@cache
def _remainder(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ 0x82F63B78 * (byte & 1)
    return byte
