"""What drivers share."""

import contextlib
import importlib
from typing import Any

from realgap.core.errors import InputError


def library(module: str, package: str, extra: str = "servos") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'The driver needs {package}. Install that, or run `pip install ".[{extra}]"`.'
        ) from None


def tune_serial(port: Any) -> None:
    """`port` is an open `serial.Serial`."""
    port.timeout = 0.001  # s: waiting for a byte then sleeps instead of spinning
    port.exclusive = True
    # A USB adapter otherwise holds each answer back for up to 16 ms. Few ports have the switch.
    with contextlib.suppress(AttributeError, ValueError, NotImplementedError):
        port.set_low_latency_mode(True)
