"""How readings and goals become a network's input, and its output becomes commands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from realgap.core.errors import InputError
from realgap.core.program import Op, op, run
from realgap.core.vision import Shape


@dataclass(frozen=True, eq=False)
class Interface:
    """The control step, but for its network.

    `observe` takes "readings", "goal" and "memory" to "observation". `act` takes those and
    "action" to "command" and "next_memory". Memory is zero at the start of an episode.
    With a camera, `observe` also takes "image", flattened.
    """

    readings: tuple[str, ...]
    goals: tuple[str, ...]
    commands: tuple[str, ...]
    period: float  # s
    memory_size: int
    observe: tuple[Op, ...]
    act: tuple[Op, ...]
    image: Shape | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the arguments of `look`, in order."""
        return ("readings", "goal", "memory", *(["image"] if self.image else []))

    @property
    def action_limit(self) -> float:
        """Where an action saturates: at 1, unless the policy was trained elsewhere."""
        clips = [o.constants for o in self.act if (o.kind, o.output) == ("clip", "applied")]
        return float(clips[0]["high"].max()) if clips else 1.0

    def look(
        self,
        readings: np.ndarray,
        goal: np.ndarray,
        memory: np.ndarray,
        image: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Every value up to "observation". `image` is (batch, height, width, channels), or flat."""
        given = {"readings": readings, "goal": goal, "memory": memory}
        if self.image:
            size = math.prod(self.image)
            if image is None or np.shape(image)[1:] not in (self.image, (size,)):
                found = "none" if image is None else np.shape(image)
                wanted = ", ".join(map(str, self.image))
                raise InputError(f"This policy needs an image of (batch, {wanted}), not {found}.")
            given["image"] = np.reshape(image, (len(image), size))
        return run(self.observe, {name: np.asarray(x, np.float32) for name, x in given.items()})

    def to_dict(self) -> dict[str, Any]:
        ops = {part: [o.to_dict() for o in getattr(self, part)] for part in ("observe", "act")}
        return {name: value for name, value in (vars(self) | ops).items() if value is not None}

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Interface":
        return Interface(
            tuple(content["readings"]),
            tuple(content["goals"]),
            tuple(content["commands"]),
            float(content["period"]),
            int(content["memory_size"]),
            tuple(map(Op.from_dict, content["observe"])),
            tuple(map(Op.from_dict, content["act"])),
            tuple(content["image"]) if "image" in content else None,
        )


class Wiring:
    """Builds an `Interface`. Methods take and return the names of values."""

    def __init__(
        self,
        channels: Sequence[str],
        goals: Sequence[str],
        commands: Sequence[str],
        period: float,
        image: Shape | None = None,
    ) -> None:
        self.channels = tuple(channels)  # what the robot can measure
        self.goals, self.commands, self.period = tuple(goals), tuple(commands), period
        self.sizes = {"goal": len(goals), "action": len(commands), "applied": len(commands)}
        self.image = image
        if image:
            self.sizes["image"] = math.prod(image)
        self._readings: list[str] = []
        self._observe: list[Op] = []
        self._act = [
            op("replace_nan", ["action"], "number", value=0),  # Clipping alone lets NaN through.
            op("clip", ["number"], "applied", low=-1, high=1),
        ]
        self._next_memory: list[str] = []

    def apply(self, kind: str, *inputs: str, size: int = 0, **constants: Any) -> str:
        """Any operation of `core.program`. Its size is that of its last input, unless given."""
        name = f"{kind}{len(self.sizes)}"
        self.sizes[name] = size or self.sizes[inputs[-1]]
        late = {"action", *(step.output for step in self._act)}.intersection(inputs)
        (self._act if late else self._observe).append(op(kind, inputs, name, **constants))
        return name

    def name(self, value: str, name: str) -> str:
        """A copy under a name by which later stages can find it."""
        self.sizes[name] = self.sizes[value]
        self._observe.append(op("concat", [value], name))
        return name

    def read(self, channels: Sequence[str]) -> str:
        for channel in channels:
            if channel not in self.channels:
                raise InputError(
                    f"The task needs {channel!r}, which the robot does not measure. "
                    "If it does, add it to `channels` under [task] in realgap.toml."
                )
            if channel not in self._readings:
                self._readings.append(channel)
        return self.select("readings", [self._readings.index(channel) for channel in channels])

    def select(self, value: str, columns: Sequence[int] | np.ndarray) -> str:
        return self.apply("select", value, size=len(columns), columns=list(columns))

    def scale(self, value: str, scale: ArrayLike, offset: ArrayLike = 0.0) -> str:
        return self.apply("affine", value, scale=scale, offset=offset)

    def concat(self, *values: str) -> str:
        return self.apply("concat", *values, size=sum(self.sizes[value] for value in values))

    def constant(self, numbers: Sequence[float]) -> str:
        return self.scale(self.select("memory", [0] * len(numbers)), 0, numbers)

    def past(self, value: str, steps: int = 1) -> str:
        """The last `steps` values before this one, newest first. "applied" is the action."""
        size = self.sizes[value]
        recalled = self._recall(size * steps)
        kept = [self.select(recalled, range(size * (steps - 1)))] if steps > 1 else []
        self._next_memory.append(self.concat(value, *kept))
        return recalled

    def recall(self, size: int) -> str:
        """What `keep` was given in the step before."""
        self._next_memory.append(self._recall(size))
        return self._next_memory[-1]

    def keep(self, recalled: str, value: str) -> None:
        self._next_memory[self._next_memory.index(recalled)] = value

    def held(self, value: str) -> str:
        """The value, or where it is NaN the last one that was not."""
        last = self._recall(self.sizes[value])
        bounded = self.apply("clip", value, low=-1e3, high=1e3)
        change = self.apply(
            "replace_nan", self.apply("add", bounded, self.scale(last, -1)), value=0
        )
        self._next_memory.append(self.apply("add", last, change))
        return self._next_memory[-1]

    def rate(self, value: str) -> str:
        """The change per second since the last step, and zero at the first."""
        started = self.past(self.constant([1 / self.period]))
        change = self.apply("add", value, self.scale(self.past(value), -1))
        return self.apply("multiply", started, change)

    def low_pass(self, value: str, time: float) -> str:
        """The past values' average, forgotten with a time constant in s."""
        share, average = self.period / (self.period + time), self._recall(self.sizes[value])
        mixed = self.apply("add", self.scale(average, 1 - share), self.scale(value, share))
        self._next_memory.append(mixed)
        return average

    def clock(self, frequency: float) -> str:
        """The sine and cosine of a phase that starts at zero. `frequency` is in Hz."""
        turns = self._recall(1)
        advanced = self.scale(turns, 1, frequency * self.period)
        self._next_memory.append(self.apply("fraction", advanced))
        return self.circle(self.scale(turns, 2 * np.pi))

    def circle(self, angles: str) -> str:
        return self.concat(self.apply("sin", angles), self.apply("cos", angles))

    def finish(
        self, observed: Sequence[str], command: str, low: ArrayLike, high: ArrayLike
    ) -> Interface:
        """`command` is limited to `low` and `high`."""
        if not self._next_memory:
            self.past("applied")
        ending = [
            op("concat", self._next_memory, "kept"),
            op("replace_nan", ["kept"], "next_memory", value=0),
            op("clip", [command], "command", low=low, high=high),
        ]
        return Interface(
            tuple(self._readings),
            self.goals,
            self.commands,
            self.period,
            self._memory_size,
            (*self._observe, op("concat", observed, "observation")),
            (*self._act, *ending),
            self.image,
        )

    @property
    def _memory_size(self) -> int:
        return sum(self.sizes[name] for name in self._next_memory)

    def _recall(self, size: int) -> str:
        return self.select("memory", range(self._memory_size, self._memory_size + size))
