"""A second process, which stops the robot if the runtime's is killed or freezes."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from realgap.core.errors import InputError
from realgap.runtime.setup import Setup

STARTING = 30.0  # s: a small computer may take long to start Python


class Port(Protocol):
    """Where a driver's packets go. Pickled, it is another to the same robot, not yet open."""

    exclusive: bool  # whether only one process can have it open

    def attach(self) -> None: ...

    def send(self, packets: Sequence[Any]) -> None: ...

    def close(self) -> None: ...


class Watchdog:
    """It knows no robot: it is fed the very packets to send, and needs no readings."""

    def __init__(self, port: Port, setup: Setup) -> None:
        self.process = process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import watch; watch()"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C and a kill of the process group pass it by.
        )
        assert process.stdin and process.stdout
        self.pipe, giving_up = process.stdin, threading.Timer(STARTING, process.kill)
        giving_up.start()
        try:
            self._write((port, setup.patience, setup.period, setup.stop_time))
            with process.stdout:
                ready = process.stdout.readline().strip() == b"ready"
        finally:
            giving_up.cancel()
        if not ready:
            self.dismiss(True)
            raise InputError("The watchdog's process did not start, so nothing was powered.")
        if hasattr(os, "set_blocking"):  # If it stalls, the stream must not.
            os.set_blocking(self.pipe.fileno(), False)

    def feed(self, stop: list[Any], parting: list[Any]) -> bool:
        """Whether it took them. It will repeat `stop` for `stop_time`, and then send `parting`."""
        return self._write((stop, parting))

    def dismiss(self, stopped: bool) -> None:
        """Unless the robot has been `stopped`, the watchdog now tries to stop it."""
        if stopped:
            self.process.kill()
            self.process.wait()
        self.pipe.close()

    def _write(self, news: object) -> bool:
        content = pickle.dumps(news)
        with suppress(OSError):
            return self.pipe.write(content) == len(content)
        return False


def watch() -> None:
    """The watchdog's own side. All that it unpickles comes from its parent, through a pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service's manager sends it to both.
    port, patience, period, stop_time = pickle.load(sys.stdin.buffer)
    if not port.exclusive:
        port.attach()  # Finding the robot takes a while.
    print("ready", flush=True)
    news: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[news], daemon=True).start()
    last = news.get()
    if last:
        with suppress(queue.Empty):
            while newer := news.get(timeout=patience):
                last = newer
        stop, parting = last
        _stop(port, stop, parting, period, max(round(stop_time / period), 3))
    os._exit(0)  # The listener still holds the standard input.


def _listen(news: queue.SimpleQueue) -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            news.put(pickle.load(sys.stdin.buffer))
    news.put(None)


def _stop(port: Port, stop: list[Any], parting: list[Any], period: float, ticks: int) -> None:
    opened = not port.exclusive
    for tick in range(ticks):
        with suppress(Exception):  # A port may be slow to come free, and the next try may work.
            if not opened:
                port.attach()
                opened = True
            port.send(stop + parting * (tick >= ticks - 3))
        time.sleep(period)
    with suppress(Exception):
        port.close()
