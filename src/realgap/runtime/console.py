"""The person beside the robot: the start, the stop key, signals and typed goals."""

import math
import os
import select
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

import numpy as np

from realgap.core.errors import InputError
from realgap.runtime.clock import in_main_thread
from realgap.runtime.guard import Fault

# Ctrl-Z would otherwise freeze the loop with the motors on.
SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGBREAK")


class Console:
    """Lines come from the file descriptor `keys`. With `unattended`, nothing waits for one."""

    def __init__(
        self,
        say: Callable[[str], object] = print,
        keys: int | None = None,
        unattended: bool = False,
    ) -> None:
        self.say, self.keys, self.unattended = say, keys, unattended
        self.goal: np.ndarray | None = None  # the last that was typed
        self._typed, self._signal = b"", ""

    def ask(self, prompt: str) -> str:
        """Wait for a line."""
        if self.unattended:
            return ""
        while self.keys is not None and os.isatty(self.keys) and self._line(wait=False) is not None:
            pass  # Enter, hit again and again to stop one run, must not start the next.
        self.say(prompt)
        if (line := self._line(wait=True)) is None:
            raise InputError("Nothing was started, as no key could be read. Give --yes to start.")
        return line

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Meanwhile a signal ends nothing by itself, so that it cannot cut the safe stop short."""

        def note(number: int, _: object) -> None:
            self._signal = signal.Signals(number).name

        self._signal, self.goal = "", None
        numbers = [getattr(signal, name) for name in SIGNALS if hasattr(signal, name)]
        before = {number: signal.signal(number, note) for number in numbers if in_main_thread()}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def check(self, goals: int) -> None:
        """A line of `goals` numbers is a new goal. Any other line is the stop key."""
        if self._signal:
            raise Fault("signal", f"The runtime received {self._signal}.")
        while (line := self._line(wait=False)) is not None:
            if not (numbers := finite_numbers(line)) or len(numbers) != goals:
                raise Fault("key", "The stop key was pressed.")
            self.goal = np.array(numbers)
        if self.keys is None and self.goal is not None:
            raise Fault("key", "Whatever was sending goals has ended.")

    def _line(self, wait: bool) -> str | None:
        while b"\n" not in self._typed and self.keys is not None:
            try:
                more = os.read(self.keys, 4096) if wait else _waiting(self.keys)
            except OSError:  # as under nohup
                more = b""
            if more is None:
                break
            self._typed, self.keys = self._typed + more, self.keys if more else None
            if len(self._typed) > 1 << 16:
                self._typed = b"\n"
        if b"\n" not in self._typed:
            return None
        line, _, self._typed = self._typed.partition(b"\n")
        return line.decode(errors="replace").strip()


def _waiting(keys: int) -> bytes | None:
    """What can be read at once, if anything. At the end of the input, that is no bytes."""
    try:
        ready = select.select([keys], [], [], 0)[0]
    except OSError:  # On Windows it takes only sockets, and a console has calls of its own.
        with suppress(ImportError):
            console = import_module("msvcrt")
            if os.isatty(keys) and console.kbhit():
                return console.getwche().replace("\r", "\n").encode(errors="replace")
        return None
    return os.read(keys, 4096) if ready else None


def finite_numbers(text: str) -> list[float]:
    """Those between commas or spaces, or none if there is anything else."""
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []
