"""What drivers share."""

import contextlib
import importlib
import re
from collections.abc import Sequence
from typing import Any

from realgap.core.errors import InputError
from realgap.runtime.setup import WHERE, Setup

BITS = 10  # on the wire for each byte, with its start and stop


def library(module: str, package: str, extra: str = "servos") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'The driver needs {package}. Install that, or run `pip install ".[{extra}]"`.'
        ) from None


def plain(joint: str) -> str:
    """Its name, whatever the letter case, a namespace or a closing "_joint"."""
    return re.sub(r"^.*/|_joint$", "", joint.lower())


def tune_serial(port: Any) -> None:
    """`port` is an open `serial.Serial`."""
    port.timeout = 0.001  # s: waiting for a byte then sleeps instead of spinning
    port.exclusive = True
    # A USB adapter otherwise holds each answer back for up to 16 ms. Few ports have the switch.
    with contextlib.suppress(AttributeError, ValueError, NotImplementedError):
        port.set_low_latency_mode(True)


def too_slow(setup: Setup, what: str, size: int, pauses: float, rates: Sequence[int]) -> InputError:
    """For `size` bytes and `pauses` s that do not fit a period. `rates` are the device's bauds."""
    times = {baud: BITS * size / baud + pauses for baud in (setup.baud, *rates)}
    fix = f"Lower `rate` in realgap.toml to {max(int(0.8 / times[setup.baud]), 1)} Hz"
    if enough := [baud for baud in rates if times[baud] < setup.period / 2]:
        fix = f"Set the robot, and `baud` {WHERE}, to {enough[0]} or more. Or l{fix[1:]}"
    return InputError(
        f"{what} take {1000 * times[setup.baud]:.3g} ms each period at {setup.baud} baud, and the "
        f"period is {1000 * setup.period:g} ms. {fix}."
    )
