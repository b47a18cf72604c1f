"""What the drivers share whose robots stream their state and keep their last command."""

import gc
import math
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.runtime.clock import Clock, WallClock
from realgap.runtime.drivers.watchdog import Port, Watchdog
from realgap.runtime.guard import Fault
from realgap.runtime.impedance import PARTS, part_names
from realgap.runtime.info import DriverInfo
from realgap.runtime.setup import Setup

GREETING = 5.0  # s to wait for a robot's first message
LISTENING = 0.2  # s for which another program's commands are listened for, before a run
POLL = 0.001  # s between looks for a message that is waited for
SWITCH = 2e-4  # s for which the policy may keep the interpreter from the stream
DRIFT = 0.01  # by which a robot's clock may run slow
ROWS = {"position": 0, "velocity": 1, "torque": 2}  # of `five_parts`, by a command's mode


class Streamed(ABC):
    """A `Plant`. From `reset` to `close`, a thread listens and repeats the last command.

    It changes to the fallback command at its first fault, and when commands stop coming. If this
    whole process dies or freezes, a `Watchdog` sends that command. With a `clock` of its own, as
    in a simulation, there is neither, and the caller calls `tick`.
    """

    channels: tuple[str, ...]
    commands: tuple[str, ...]
    port: Port
    fault: Fault | None  # the run's first
    unreported: bool  # whether `read` has yet to raise it
    listening: bool
    powered: bool
    packets: list[Any]  # of the command in force
    safe: list[Any]  # of the one to fall back on
    repeats = True
    watched = True  # whether a watchdog is needed

    def __init__(self, setup: Setup, clock: Clock | None) -> None:
        self.setup, self.clock, self.simulated = setup, clock or WallClock(), clock is not None
        self.interval = 1 / max(setup.stream_rate, 1 / setup.period)
        self.lock, self.closing = threading.RLock(), threading.Event()
        self.thread: threading.Thread | None = None
        self.watchdog: Watchdog | None = None
        self.offer(())
        self._forget()

    @abstractmethod
    def prepare(self) -> None:
        """Open the port, and refuse a robot that is not ours to drive. Power nothing."""

    @abstractmethod
    def receive(self, now: float) -> None:
        """Take all messages that have come, and `store` their readings or `fail`."""

    @abstractmethod
    def encode(self, command: np.ndarray) -> list[Any]:
        """As packets for the port."""

    def waiting(self) -> list[Any]:
        """The packets that are repeated before the first command."""
        return []

    def enabling(self) -> list[Any]:
        """Those that follow the first command."""
        return []

    def parting(self) -> list[Any]:
        """Those that follow the last."""
        return []

    def offer(self, channels: Sequence[str]) -> None:
        self.channels = tuple(channels)
        self.values = np.full(len(channels), np.nan)
        self.heard, self.new = np.full(len(channels), -np.inf), np.zeros(len(channels), bool)
        self.lifetime = np.full(len(channels), -np.inf)  # s for which a slow sensor's sample stands

    def tell(self, **facts: Any) -> None:
        self.info = DriverInfo(power_on=self.power_on, fallback=self.fall_back_on, **facts)

    def take_five_parts(self) -> None:
        driven = self.setup.driven
        if odd := [a for a in driven if a.mode not in ROWS]:
            raise InputError(f"{self.setup.driver} cannot drive {odd[0].name}, a {odd[0].mode}.")
        self.commands = (*self.setup.commands, *part_names(self.setup))
        places = {f"{a.name}.command": (ROWS[a.mode], k) for k, a in enumerate(driven)}
        for row, part in enumerate(PARTS, 1):
            places |= {f"{a.name}.{part}": (row, k) for k, a in enumerate(driven)}
        self.places = tuple(np.transpose([places[name] for name in self.commands]))

    def five_parts(self, command: np.ndarray) -> np.ndarray:
        """(5, driven): position, velocity, torque, kp and kd."""
        parts = np.zeros((5, len(self.setup.driven)))
        parts[self.places] = command
        return parts

    def store(self, columns: Any, values: Any, now: float) -> None:
        self.values[columns], self.heard[columns], self.new[columns] = values, now, True

    def fail(self, kind: str, message: str) -> None:
        """Only the first fault counts: the safe stop needs the readings that follow it."""
        if not self.fault:
            self.fault, self.unreported, self.packets = Fault(kind, message), True, self.safe

    def during(self, seconds: float) -> Iterator[float]:
        """The time, again and again, with a pause between."""
        end = self.clock.now() + seconds
        while True:
            yield (now := self.clock.now())
            if now >= end:
                return
            self.clock.wait_until(min(now + POLL, end))

    def reset(self) -> None:
        if self.listening:
            self.close()
        self._forget()
        self.prepare()
        if self.fault and self.fault.kind != "key":
            raise InputError(str(self.fault))
        self.listening = True
        if not self.simulated:
            self.switch = sys.getswitchinterval()
            sys.setswitchinterval(SWITCH)
            gc.freeze()  # A full collection would take many ticks.
            self.closing.clear()
            self.thread = threading.Thread(target=self._stream, daemon=True)
            self.thread.start()

    def power_on(self) -> None:
        if self.setup.effort and self.watched and not (self.simulated or self.watchdog):
            self.watchdog = Watchdog(self.port, self.setup)

    def fall_back_on(self, command: np.ndarray) -> None:
        with self.lock:
            if not self.unreported:
                self.safe = self.encode(command[0])

    def apply(self, command: np.ndarray) -> None:
        with self.lock:
            self._check_timeout(now := self.clock.now())
            if self.unreported or (self.fault and not self.powered):
                return
            first = [] if self.powered else self.enabling()
            self.packets, self.commanded = self.encode(command[0]), now
            if not self.powered:
                self.powered, self.powered_at = True, now
                self.feed(self.safe)
            # A motor may remember an old command, so it gets the new one before it is enabled.
            self.port.send([*self.packets, *first, *self.packets] if first else self.packets)

    def read(self) -> np.ndarray:
        oldest = self.clock.now() - self.setup.read_wait
        for now in self.during(self.setup.read_wait):
            with self.lock:
                self.receive(now)
                if self.fault and self.unreported:
                    self.unreported = False
                    raise self.fault
                fresh = (self.new & (self.heard >= oldest)) | (now - self.heard <= self.lifetime)
                readings = np.where(fresh, self.values, np.nan)
                if fresh.all():
                    break
        with self.lock:
            self.new[fresh] = False
        return readings[None]

    def tick(self) -> None:
        if not self.listening:
            return
        with self.lock:
            self._check_timeout(now := self.clock.now())
            for step in (self.receive, self._repeat):  # Each goes on if the other fails.
                try:
                    step(now)
                except Exception as error:
                    self.fail("exception", f"{type(error).__name__}: {error}")

    def feed(self, stop: list[Any]) -> None:
        """Tell the watchdog that all is well, and what to send when it no longer is."""
        self.fed = self.clock.now()
        if self.watchdog and not self.watchdog.feed(stop, self.parting()):
            self.fail("device", "The watchdog's process has ended, or does not listen.")

    def close(self) -> None:
        self.listening, done = False, False
        if self.thread:
            self.closing.set()
            self.thread.join()
            sys.setswitchinterval(self.switch)
            gc.unfreeze()
        try:
            for _ in range(3 * self.powered):  # Nothing confirms that they arrive.
                self.port.send([*self.safe, *self.parting()])
                self.clock.wait_until(self.clock.now() + self.interval)
            done = True
        finally:
            watchdog, self.thread, self.watchdog, self.powered = self.watchdog, None, None, False
            try:
                self.port.close()
            finally:
                if watchdog:
                    watchdog.dismiss(done)

    def _forget(self) -> None:
        self.fault, self.packets, self.safe = None, [], []
        self.listening = self.powered = self.unreported = False
        self.commanded = self.powered_at = self.fed = 0.0
        self.heard[:], self.new[:] = -np.inf, False

    def _check_timeout(self, now: float) -> None:
        if self.powered and (silence := now - self.commanded) > self.setup.patience:
            self.fail("device", f"No command came for {silence:.3g} s, so the driver stopped.")
            self.packets = self.safe

    def _repeat(self, now: float) -> None:
        if now - self.fed >= self.setup.period / 2:
            self.feed(self.safe if self.powered else [])
        if not self.powered:
            self.port.send(self.waiting())
        elif self.repeats or (self.fault and self.packets is self.safe):
            self.port.send(self.packets)

    def _stream(self) -> None:
        due = self.clock.now()
        while not self.closing.is_set():
            self.tick()
            due += self.interval * max(1, math.ceil((self.clock.now() - due) / self.interval))
            self.clock.wait_until(due)


class Stamps:
    """Which messages are new and on time, by a clock that need not agree with ours.

    One is late if it took `allowed` s longer than the quickest before it.
    """

    def __init__(self, allowed: float) -> None:
        self.allowed, self.last, self.quickest, self.heard = allowed, -math.inf, math.inf, 0.0

    def fresh(self, stamp: float, now: float) -> bool:
        if stamp <= self.last or now - stamp > self.quickest + self.allowed:
            return False
        self.quickest = min(self.quickest + DRIFT * (now - self.heard), now - stamp)
        self.last, self.heard = stamp, now
        return True
