"""One guarded, logged episode at a fixed rate, which always ends in the safe stop."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.core.plant import Plant
from realgap.core.policy import Policy
from realgap.runtime.camera import Feed
from realgap.runtime.clock import Clock, Overdue, VirtualClock, WallClock
from realgap.runtime.console import Console
from realgap.runtime.controller import Controller, from_policy
from realgap.runtime.follower import Follower, require_stopping
from realgap.runtime.guard import Fault, Guard
from realgap.runtime.info import info_of
from realgap.runtime.logbook import Logbook
from realgap.runtime.setup import Setup
from realgap.runtime.start import approach, check_driver, start_pose
from realgap.runtime.stop import SafeStop

SETTLING = 25  # reads at the start, of which three in a row must agree
APPROACH, RUN, STOP = 0, 1, 2  # the log's `run.phase`
Goal = Sequence[float] | np.ndarray | Callable[[float], np.ndarray]  # or by the time in s


@dataclass(frozen=True, eq=False)
class Episode:
    """The arrays cover the controller's steps. A run with no set length keeps none of them."""

    readings: np.ndarray  # (steps + 1, the controller's): the last came after the last command
    goals: np.ndarray  # (steps, goals)
    commands: np.ndarray  # (steps, commands), as they were sent
    log: Log  # every channel, with the approach and the stop
    fault: Fault | None
    trouble: tuple[str, ...]  # what went wrong during the stop itself
    seconds: float  # of the robot's time, with the approach and the stop
    file: Path | None
    interrupted: bool  # by the key or a signal, even during the stop: no further episode is wanted


def run_episode(
    plant: Plant,
    setup: Setup,
    controller: Policy | Controller,
    seconds: float | None = None,
    goal: Goal = (),
    *,
    folder: Path | None = None,
    stem: str = "run",
    before: Callable[[], object] = lambda: None,
    clock: Clock | None = None,
    console: Console | None = None,
) -> Episode:
    """Check the names, call `before`, then reset, drive, stop and close the plant.

    A fault is returned, not raised. The clock is the wall's, unless `plant.lockstep` is true.
    """
    if isinstance(controller, Policy):
        controller = from_policy(controller, setup)
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"A run cannot last {seconds} s. Give a time above 0.")
    clock = clock or (VirtualClock() if getattr(plant, "lockstep", False) else WallClock())
    loop = _Loop(plant, setup, controller, clock, console or Console(), keep=seconds is not None)
    steps = math.inf if seconds is None else max(1, round(seconds / setup.period))
    goal_at = goal if callable(goal) else lambda time: np.array(goal, float)
    if np.shape(goal_at(0)) != (len(controller.goals),):
        raise InputError(f"Give a goal with one number for each of: {', '.join(controller.goals)}.")
    if isinstance(goal, Follower) and setup.effort:
        require_stopping(setup)
    fault = None
    with loop.feed or nullcontext():
        before()
        loop.book = Logbook(Path(folder), stem, loop.columns) if folder else None
        with loop.console.watching():
            try:
                plant.reset()
                loop.drive(steps, goal_at)
            except BaseException as error:
                fault = _as_fault(error, setup)
            loop.stop()
            interrupted = loop.interrupted() or (fault is not None and fault.kind == "key")
    if fault and isinstance(fault.__cause__, InputError) and not loop.powered:
        raise fault.__cause__
    return loop.episode(fault, interrupted)


class _Loop:
    def __init__(
        self,
        plant: Plant,
        setup: Setup,
        controller: Controller,
        clock: Clock,
        console: Console,
        keep: bool,
    ) -> None:
        check_driver(plant, setup, controller)
        self.plant, self.setup, self.controller = plant, setup, controller
        self.clock, self.console, self.keep = clock, console, keep
        self.guard = Guard(setup, plant, controller.readings)
        self.guard.effort.require_holding(start_pose(setup)[None], "its start pose")
        self.safe_stop = SafeStop(setup, plant.channels, plant.commands) if setup.effort else None
        self.impedance, self.info = self.guard.impedance, info_of(plant)
        self.parts = self.impedance.nominal
        self.stop_parts = self.impedance.stopping() if setup.effort else self.parts
        places = dict(zip(self.impedance.names, np.flatnonzero(self.impedance.taken), strict=True))
        self.chosen = [places[name] for name in controller.parts]  # among the parts, flattened
        # A named camera is filmed even for a controller that does not look, to learn from later.
        shape = controller.image or (setup.camera and tuple(setup.view.get("shape", ())))
        self.feed = Feed(plant, setup, shape) if shape else None
        self.unsaved = False  # whether the feed has a picture that the log lacks
        self.inputs = [plant.channels.index(name) for name in controller.readings]
        sent = [*setup.commands, *self.impedance.names]
        self.outputs = [plant.commands.index(name) for name in sent]
        off = [a.name for a in setup.actuators if a.passive or not setup.effort]
        self.columns = ["time", *plant.channels, *sent]
        self.columns += [*(f"goal.{name}" for name in controller.goals), "run.phase"]
        constants = {f"{name}.enabled": 0.0 for name in off} | dict(self.info.constants)
        self.columns += constants
        self.constants = np.array(list(constants.values()), float)
        self.goal = np.full(len(controller.goals), np.nan)
        self.nothing = self.raw = self.refused = np.full(len(plant.channels), np.nan)
        self.began = self.due = self.read_at = self.behind = 0.0
        self.waited = 0.0  # s of settling, which the log's time leaves out
        self.command, self.powered, self.logged_at = np.zeros(len(setup.commands)), False, -1.0
        self.book: Logbook | None = None
        self.file: Path | None = None
        self.rows: list[np.ndarray] = []
        self.seen: list[np.ndarray] = []
        self.trouble: list[str] = []
        self.asked_to_stop = False  # by the robot's own button, during the stop

    def drive(self, steps: float, goal_at: Callable[[float], np.ndarray]) -> None:
        setup, feed, readings = self.setup, self.feed, self._settle()
        if power_on := self.info.power_on:
            approach(setup, self.guard)  # A start that would be refused is never powered.
            power_on()
            self.guard = Guard(setup, self.plant, self.controller.readings)
            readings = self._settle()
        guard, nominal = self.guard, self.impedance.nominal
        self._look()
        while not guard.complete or (feed and not feed.image.size):  # Both bound this wait.
            self._next_tick()
            readings = self._sense()
        start = self.command = guard.idle()
        for target in approach(setup, guard):
            self._act(start := target, nominal, APPROACH)
            readings = self._sense()
        for step in itertools.count():
            time, inputs = step * setup.period, readings[self.inputs]
            if self.keep:
                self.seen.append(inputs)
            if step >= steps:
                return
            if isinstance(goal_at, Follower):
                goal_at.locate(dict(zip(self.controller.readings, inputs, strict=True)))
            self.goal = self._goal(goal_at(time))
            image = [feed.image.astype(np.float32)] if feed and self.controller.image else []
            with self.clock.deadline(self._deadline):
                try:
                    wanted = self.controller.step(inputs.copy(), self.goal, *image)
                except StopIteration:
                    return
            wanted, parts = guard.check(wanted, self.controller.parts), nominal.copy()
            wanted, parts.flat[self.chosen] = wanted[: len(start)], wanted[len(start) :]
            share = min(1, (time + setup.period) / max(setup.ramp, setup.period))
            wanted = start + share * (np.clip(wanted, guard.least, guard.most) - start)
            parts = parts.clip(self.impedance.least, self.impedance.most)
            self._act(wanted, nominal + share * (parts - nominal), RUN)
            readings = self._sense()

    def stop(self) -> None:
        """No failure may keep the rest of this from being tried."""
        if self.powered and self.safe_stop:
            ticks = 0 if self.safe_stop.all_off else round(self.setup.stop_time / self.setup.period)
            self.safe_stop.begin(self.guard.positions, self.command)
            for tick in range(max(ticks, 1)):
                if tick:
                    self._next_tick()
                    with self._noting():
                        self._read(self.due + self.setup.max_late)
                with self._noting():
                    self._send(self.safe_stop.command(self.raw), self.stop_parts)
                with self._noting():
                    self._log(STOP)
        elif not self.setup.effort:
            with self._noting():
                self._log(STOP)
        with self._noting():
            self.plant.close()
        with self._noting():
            self.file = self.book.close() if self.book else None

    def interrupted(self) -> bool:
        try:
            self.console.check(len(self.goal))
        except Fault:
            return True
        return self.asked_to_stop

    def episode(self, fault: Fault | None, interrupted: bool) -> Episode:
        table = np.reshape(self.rows, (-1, len(self.columns)))
        channels = dict(zip(self.columns[1:], table.T[1:], strict=True))
        log = Log(self.file.name if self.file else "run", table[:, 0], channels)
        run = channels["run.phase"] == RUN
        goals = log.table([f"goal.{name}" for name in self.controller.goals])[run]
        if self.keep and len(self.seen) == len(goals):  # The guard refused the last read.
            last = np.where(np.isfinite(self.refused), self.refused, self.guard.trusted)
            self.seen.append(last[self.inputs])
        readings = np.reshape(self.seen, (len(self.seen), len(self.inputs)))
        commands, trouble = log.table(self.setup.commands)[run], tuple(dict.fromkeys(self.trouble))
        seconds = max(self.logged_at, 0)
        return Episode(
            readings, goals, commands, log, fault, trouble, seconds, self.file, interrupted
        )

    @property
    def _deadline(self) -> float:
        return self.due + self.setup.max_late - self.behind

    def _settle(self) -> np.ndarray:
        """The first readings that others bear out. The run's time starts with them."""
        self.began = self.due = self.clock.now()
        self.waited = self.behind = 0.0
        for reads in itertools.count(1):
            self._read(self._deadline)
            self.console.check(len(self.goal))
            if self.guard.settled(self.raw, self.read_at, patient=reads < SETTLING):
                break
            self._next_tick()
        self.began, self.waited, self.read_at = self.began + self.read_at, self.read_at, 0.0
        self.refused = self.raw
        return self.guard.watch(self.raw, self.waited)

    def _sense(self) -> np.ndarray:
        self.refused = self.nothing
        self._read(self._deadline)
        self.refused = self.raw
        self.console.check(len(self.goal))
        readings = self.guard.watch(self.raw, self.read_at + self.waited)
        self._look()
        return readings

    def _goal(self, planned: np.ndarray) -> np.ndarray:
        goal = planned if self.console.goal is None else self.console.goal
        if not (given := self.info.goal() if self.info.goal else {}):
            return goal
        return np.array(
            [given.get(*pair) for pair in zip(self.controller.goals, goal, strict=True)]
        )

    def _look(self) -> None:
        if self.feed:
            with self.clock.deadline(self._deadline):
                self.unsaved |= self.feed.look(self.read_at)

    def _read(self, deadline: float) -> None:
        self.raw = self.nothing
        self.clock.wait_until(self.due)
        self.read_at = self.clock.now() - self.began
        try:
            with self.clock.deadline(deadline):
                self.raw = np.array(self.plant.read(), float).reshape(len(self.nothing))
        finally:
            self.guard.positions.update(self.raw, self.read_at + self.waited)

    def _act(self, wanted: np.ndarray, parts: np.ndarray, phase: int) -> None:
        if self.clock.now() > self._deadline:
            raise Overdue
        self._send(*((wanted, parts) if self.guard.complete else (self.command, self.parts)))
        self._log(phase)
        self._next_tick()

    def _send(self, wanted: np.ndarray, parts: np.ndarray) -> None:
        """The only way to the robot."""
        self.command = self.guard.limit(self.guard.check(wanted))
        if self.impedance.names:
            self.parts = self.guard.limit_parts(parts, self.command)
        if self.safe_stop:
            if self.info.fallback:
                blind = self.safe_stop.blind(self.guard.positions, self.command)
                self.info.fallback(self._whole(self.guard.limit(blind), self.stop_parts))
            self.powered = True
            self.plant.apply(self._whole(self.command, self.parts))

    def _whole(self, command: np.ndarray, parts: np.ndarray) -> np.ndarray:
        whole = np.zeros((1, len(self.plant.commands)))
        whole[0, self.outputs] = np.concatenate([command, parts[self.impedance.taken]])
        return whole

    def _log(self, phase: int) -> None:
        if self.read_at > self.logged_at + 1e-6:
            self.logged_at = self.read_at
            sent = self.command, self.parts[self.impedance.taken]
            row = np.concatenate(
                [[self.read_at], self.raw, *sent, self.goal, [phase], self.constants]
            )
            if self.keep:
                self.rows.append(row)
            if self.book:
                self.book.write(row)
            if self.book and self.feed and self.unsaved:
                self.unsaved = False
                self.book.show(self.read_at, self.feed.image)

    def _next_tick(self) -> None:
        """Ticks that were missed are skipped, and count against `max_late` until one is made."""
        period = self.setup.period
        missed = period * max(0, math.floor((self.clock.now() - self.due) / period))
        self.behind = self.behind + missed if missed else 0.0
        self.due += missed + period

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if (fault := _as_fault(error, self.setup)).kind == "key":
                self.asked_to_stop = True
            else:
                self.trouble.append(str(fault))


def _as_fault(error: BaseException, setup: Setup) -> Fault:
    if isinstance(error, Fault):
        return error
    if isinstance(error, Overdue):
        return Fault("deadline", f"The loop fell over {setup.max_late:g} s behind (`max_late`).")
    fault = Fault("exception", f"{type(error).__name__}: {error}")
    fault.__cause__ = error
    return fault
