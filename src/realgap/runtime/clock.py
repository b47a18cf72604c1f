"""The loop's time: the wall's for a robot, or one that never waits for a simulator."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Overdue(BaseException):
    """Interrupts work that has passed its deadline. `except Exception` must not swallow it."""


class VirtualClock:
    """Time passes only by waiting, and waiting takes none."""

    def __init__(self) -> None:
        self.time = 0.0

    def now(self) -> float:
        return self.time

    def wait_until(self, moment: float) -> None:
        self.time = max(self.time, moment)

    @contextmanager
    def deadline(self, moment: float) -> Iterator[None]:
        yield


class WallClock:
    def now(self) -> float:
        return time.perf_counter()  # On Windows, `monotonic` moves in steps of 16 ms.

    def wait_until(self, moment: float) -> None:
        time.sleep(max(moment - self.now(), 0))

    @contextmanager
    def deadline(self, moment: float) -> Iterator[None]:
        """Raises `Overdue` inside a block that is still running then, where signals allow."""
        if not hasattr(signal, "setitimer") or not in_main_thread():
            yield
            return

        def ring(*_: object) -> None:
            raise Overdue

        before = signal.signal(signal.SIGALRM, ring)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, max(moment - self.now(), 1e-6))
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        finally:  # Reached even if the alarm rings while it is being cancelled.
            signal.signal(signal.SIGALRM, before or signal.SIG_DFL)


Clock = WallClock | VirtualClock


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
