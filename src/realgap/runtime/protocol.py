"""The lines that pass between the runtime and a robot's firmware. docs/protocol.md is the rule."""

import base64
import binascii
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

VERSION = 1
LONGEST = 65_000  # bytes in a line, so that it fits a datagram
PART = 8_000  # characters of a picture in a line, which any system's datagram holds


class Message(NamedTuple):
    word: str
    number: int
    fields: list[str]


def encode(word: str, number: int, fields: Iterable[object] = ()) -> bytes:
    # Nine digits keep a float32 exact.
    parts = [f"{field:.9g}" if isinstance(field, float) else str(field) for field in fields]
    body = " ".join([word, str(number), *parts]).encode()
    return body + b"*%04X\n" % binascii.crc_hqx(body, 0xFFFF)


def decode(line: bytes) -> Message | None:
    """None for whatever is no whole message, such as noise or a boot banner."""
    body, _, checksum = line.strip().rpartition(b"*")
    try:
        word, number, *fields = body.decode().split()
        whole = int(checksum, 16) == binascii.crc_hqx(body, 0xFFFF)
        return Message(word, int(number), fields) if whole else None
    except ValueError:
        return None


def split_image(image: np.ndarray) -> list[str]:
    text = base64.b64encode(image.astype("<f2").tobytes()).decode()
    return [text[start : start + PART] for start in range(0, len(text), PART)]


def join_image(parts: Iterable[str], shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(base64.b64decode("".join(parts)), "<f2").reshape(shape)


def join_names(names: Iterable[str]) -> str:
    return ",".join(quote(name, safe=":/") for name in names)


def split_names(text: str) -> tuple[str, ...]:
    return tuple(unquote(name) for name in text.split(",") if name)
