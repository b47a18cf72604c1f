"""What a step costs in time, flash and RAM, and whether that is too much."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.files import write_json
from realgap.core.policy import Policy
from realgap.core.robot import Robot
from realgap.export.c_step import to_c
from realgap.export.compiler import CompilerError, HostStep
from realgap.export.cortex_m4 import CortexM4
from realgap.export.matching import inputs, verified
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.export.settings import ExportSettings
from realgap.schema import load

FORMAT_VERSION = 1
KB = 1024
CALLS, FEWEST_CALLS, SECONDS = 1000, 20, 0.2  # of one round of timing
ROUNDS = 3  # a step is late only if it is so in each


@dataclass(frozen=True)
class Timing:
    """Of single steps, in s."""

    median: float
    percentile_99: float
    worst: float
    calls: int


@dataclass(frozen=True)
class Chip:
    flash: int  # bytes, with the self-test
    ram: int  # bytes of stack, and the step's four arrays
    instructions: int  # in the longest step seen
    seconds: float | None  # estimated from those, if the clock is known


@dataclass(frozen=True)
class Cost:
    allowed: float  # s a step
    host: dict[str, Timing]  # by the form of the step
    chip: Chip | None = None
    note: str = ""

    def overruns(self, budget: ExportSettings) -> list[str]:
        found, chip = [], self.chip
        if chip:
            sizes = {"flash": (chip.flash, budget.flash), "RAM": (chip.ram, budget.ram)}
            found = [
                f"it needs {used:,} bytes of {what}, and may have {int(most * KB):,}"
                for what, (used, most) in sizes.items()
                if most and used > most * KB
            ]
        if chip and chip.seconds:
            taken, where = chip.seconds, f"a Cortex-M4 at {budget.clock:g} MHz"
        else:  # A busy computer stretches single steps, so only the median is held against it.
            taken, where = min((t.median for t in self.host.values()), default=0), "this computer"
        if taken > self.allowed:
            found.append(f"a step takes {_ms(taken)} ms on {where}, of {_ms(self.allowed)} allowed")
        return found

    def __str__(self) -> str:
        lines = [f"A step may take {_ms(self.allowed)} ms. On this computer it takes, in ms:"]
        lines.append(f"  {'':6}{'median':>10}{'99%':>10}{'worst':>10}")
        for form, t in self.host.items():
            times = "".join(f"{_ms(x):>10}" for x in (t.median, t.percentile_99, t.worst))
            late = "  too slow" if t.median > self.allowed else "  late at times"
            lines.append(f"  {form:6}{times}{late if t.percentile_99 > self.allowed else ''}")
        if chip := self.chip:
            about = f", or about {_ms(chip.seconds)} ms" if chip.seconds else ""
            lines.append(
                f"On an emulated Cortex-M4: {chip.flash:,} bytes of flash, {chip.ram:,} of RAM, "
                f"and {chip.instructions:,} instructions a step{about}."
            )
        return "\n".join([*lines, self.note]).rstrip()

    def save(self, path: Path) -> None:
        write_json(path, asdict(self), FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Cost":
        return load(Cost, path, FORMAT_VERSION)


def measure(policy: Policy, robot: Robot, budget: ExportSettings) -> Cost:
    """Each compiled form must also match training and pass its self-test."""
    if budget.on_chip and policy.interface.image:
        raise InputError(
            "A policy with a camera is not built for a Cortex-M4, which lacks the memory and the "
            "speed for its convolutions. Leave out `flash`, `ram` and `clock`."
        )
    sources, allowed = to_c(policy, robot), budget.time_allowed(policy.interface.period)
    chip, commands, note = None, len(policy.interface.commands), ""
    if budget.on_chip:
        emulator = CortexM4(sources, commands)
        chip = _on_chip(emulator, policy, budget)
        _check(policy, robot, emulator, "Cortex-M4")
    vectors = inputs(policy)
    rows = [[rows[k : k + 1] for rows in vectors] for k in range(len(vectors[0]))]
    host = {
        "NumPy": timing(policy.step, rows, allowed),
        "ONNX": timing(onnx_step(to_onnx(policy)), rows, allowed),
    }
    try:
        compiled = HostStep(sources, commands)
    except CompilerError as error:
        note = f"policy.c was not run on this computer. {error}"
    else:
        _check(policy, robot, compiled, "C")
        arrays = compiled.arrays(*vectors)
        host["C"] = timing(compiled.function, compiled.pointers(arrays), allowed)
    return Cost(allowed, host, chip, note)


def overruns(policy: Policy, robot: Robot, budget: ExportSettings) -> list[str]:
    """The same as `measure` finds, with only the work that this budget needs."""
    if budget.latency and not budget.clock:
        return measure(policy, robot, budget).overruns(budget)
    if not budget.on_chip:
        return []
    emulator = CortexM4(to_c(policy, robot), len(policy.interface.commands))
    allowed = budget.time_allowed(policy.interface.period)
    return Cost(allowed, {}, _on_chip(emulator, policy, budget)).overruns(budget)


def timing(
    step: Callable,
    arguments: Sequence[Sequence],
    allowed: float,
    clock: Callable[[], float] = time.perf_counter,
) -> Timing:
    """A round whose median is late is tried again, in case the computer was only busy."""
    step(*arguments[0])  # The first call loads code and fills caches.
    rounds = []
    for _ in range(ROUNDS):
        times: list[float] = []
        deadline = clock() + SECONDS
        for given in itertools.islice(itertools.cycle(arguments), CALLS):
            started = clock()
            step(*given)
            times.append(clock() - started)
            if started > deadline and len(times) >= FEWEST_CALLS:
                break
        median, high, worst = np.percentile(times, [50, 99, 100]).tolist()
        rounds.append(Timing(median, high, worst, len(times)))
        if median <= allowed:
            break
    return min(rounds, key=lambda each: each.median)


def _on_chip(emulator: CortexM4, policy: Policy, budget: ExportSettings) -> Chip:
    """Loops are of fixed length, so a few steps, some of them wild, find the longest closely."""
    readings, goal, memory = (rows[:: -(-len(rows) // 4)] for rows in inputs(policy))
    emulator(readings, goal, memory)
    emulator(np.random.default_rng(0).normal(0, 30, readings.shape), goal, memory)
    emulator.stop_counting()
    emulator.self_test()  # It may need more stack than a step.
    cycles = emulator.instructions * budget.cycles_per_instruction
    seconds = cycles / (budget.clock * 1e6) if budget.clock else None
    return Chip(emulator.flash, emulator.ram, emulator.instructions, seconds)


def _check(policy: Policy, robot: Robot, step: HostStep | CortexM4, form: str) -> None:
    verified(policy, robot, step, form)
    if failed := step.self_test():
        raise InputError(
            f"The {form} step fails its self-test {failed}, so nothing was exported. Report this."
        )


def _ms(seconds: float) -> str:
    return np.format_float_positional(1000 * seconds, 3, fractional=False, trim="-")
