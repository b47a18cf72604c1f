"""Write the control step as arithmetic. Each operation is recorded, so that it can be exported."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from realgap.core.errors import InputError, unknown
from realgap.core.interface import Interface, Wiring
from realgap.core.program import op
from realgap.core.vision import Shape
from realgap.env.environment import World
from realgap.sim import lidar
from realgap.sim.scene import Scene

# The order of a policy's readings, whatever the order in which its terms ask for them.
ORDER = ("*.position", "*.velocity", "imu.quat_?", "base.*", "imu.*", "*")


class ControlStep:
    """What observation and action terms are given. It offers only what the robot measures.

    `goal` and `action` are signals, and `scene` and `robot` say what it is wired for.
    """

    def __init__(
        self,
        scene: Scene,
        goals: Sequence[str] = (),
        image: Shape | None = None,
        world: World | None = None,
    ) -> None:
        self.scene, self.robot, self.image = scene, scene.robot, image
        self._world, self.adapts = world, False
        if not self.robot.driven:
            raise InputError("No joint is driven. Check `passive` and `control` in realgap.toml.")
        commands = [f"{actuator.name}.command" for actuator in self.robot.driven]
        self.wires = Wiring(scene.measured, goals, commands, self.robot.period, image)
        self.goal = Signal(self, "goal")
        self.action = Signal(self, "applied")  # from -1 to 1: one number a driven actuator
        self.memo: dict[Any, Any] = {}

    @property
    def world(self) -> World | None:
        """The robots that it will train on. A term that asks is wired again once they are known."""
        self.adapts = True
        return self._world

    def read(self, channels: Sequence[str]) -> "Signal":
        """Measured channels, named as a log's columns are."""
        channels = [channels] if isinstance(channels, str) else channels
        for channel in set(channels).difference(self.scene.rig.channels, lidar.CHANNELS):
            raise unknown("channel", channel, self.scene.rig.channels)
        if not set(channels).isdisjoint(lidar.CHANNELS):  # A lidar gives all of its beams.
            self.wires.read(lidar.CHANNELS)
        return Signal(self, self.wires.read(channels))

    def measures(self, channels: Sequence[str]) -> bool:
        """Whether the robot has all of these."""
        return set(channels) <= set(self.wires.channels)

    def constant(self, numbers: ArrayLike) -> "Signal":
        """Fixed numbers."""
        return Signal(self, self.wires.constant(np.ravel(numbers).tolist()))

    def clock(self, frequency: float) -> "Signal":
        """The sine and cosine of a phase that starts at zero. `frequency` is in Hz."""
        return Signal(self, self.wires.clock(frequency))

    def recall(self, size: int) -> "Signal":
        """What `keep` was given in the step before, and zeros in the first."""
        return Signal(self, self.wires.recall(size))

    def keep(self, recalled: "Signal", value: "Signal") -> None:
        """What that `recall` is to give in the next step."""
        self.wires.keep(recalled.name, value.name)

    def uses(self, source: "Signal", results: Sequence["Signal"]) -> bool:
        """Whether any of these results, or anything before them, was made from `source`."""
        names = {signal.name for signal in results}
        return source.name in names.union(*(o.inputs for o in self.wires._observe))

    def finish(self, observed: "Signal", command: "Signal") -> Interface:
        """Commands are limited to what the actuators allow."""
        whole = self.wires.finish([observed.name], command.name, *self.scene.limits)
        used = whole.readings
        rank = [next(k for k, p in enumerate(ORDER) if fnmatchcase(name, p)) for name in used]
        known = [*self.scene.rig.channels, *lidar.CHANNELS]
        order = np.lexsort([[known.index(name) for name in used], rank])
        place = np.argsort(order)
        observe = [
            op("select", o.inputs, o.output, columns=place[o.constants["columns"]])
            if o.inputs == ("readings",)
            else o
            for o in whole.observe
        ]
        return replace(whole, readings=tuple(used[k] for k in order), observe=tuple(observe))


class Signal:
    """A vector inside the control step. It takes +, -, *, /, @ with a matrix, and indexing."""

    __array_ufunc__ = None  # NumPy then leaves `array * signal` to the signal.

    def __init__(
        self, step: ControlStep, source: str, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0
    ) -> None:
        self.step, self._source = step, source
        self._scale, self._offset = np.asarray(scale, float), np.asarray(offset, float)
        for constant in (self._scale, self._offset):
            if constant.shape not in ((), (1,), (len(self),)):
                raise InputError(f"A signal of {len(self)} numbers met {constant.size} constants.")

    @cached_property
    def name(self) -> str:
        """Sums and products with constants wait until here, and become one operation."""
        if np.all(self._scale == 1) and not self._offset.any():
            return self._source
        return self.step.wires.scale(self._source, self._scale, self._offset)

    def __len__(self) -> int:
        return self.step.wires.sizes[self._source]

    def __getitem__(self, index: Any) -> "Signal":
        return self._via("select", np.atleast_1d(np.arange(len(self))[index]))

    def __add__(self, other: "Signal | ArrayLike") -> "Signal":
        if isinstance(other, Signal):
            return self._with("add", other)
        return Signal(self.step, self._source, self._scale, self._offset + np.asarray(other))

    def __mul__(self, other: "Signal | ArrayLike") -> "Signal":
        if isinstance(other, Signal):
            return self._with("multiply", other)
        factor = np.asarray(other)
        return Signal(self.step, self._source, self._scale * factor, self._offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Signal":
        return self * -1

    def __sub__(self, other: "Signal | ArrayLike") -> "Signal":
        return self + (-other if isinstance(other, Signal) else -np.asarray(other, float))

    def __rsub__(self, other: ArrayLike) -> "Signal":
        return -self + other

    def __truediv__(self, other: "Signal | ArrayLike") -> "Signal":
        inverse = other.apply("reciprocal") if isinstance(other, Signal) else 1 / np.asarray(other)
        return self * inverse

    def __matmul__(self, matrix: ArrayLike) -> "Signal":
        return self.linear(lambda vector: vector @ np.asarray(matrix))

    def apply(self, kind: str, *others: "Signal", size: int = 0, **constants: Any) -> "Signal":
        """Any operation of the control step. Its size is that of its last input, unless given."""
        names = [signal.name for signal in (self, *others)]
        return Signal(self.step, self.step.wires.apply(kind, *names, size=size, **constants))

    def linear(self, function: Callable[[np.ndarray], ArrayLike]) -> "Signal":
        """Any NumPy function of one vector that is linear, or linear plus a constant."""
        bias = np.ravel(function(np.zeros(len(self))))
        weight = np.array([np.ravel(function(unit)) - bias for unit in np.eye(len(self))])
        return self.apply("dense", size=len(bias), weight=weight, bias=bias)

    def bilinear(self, other: "Signal", function: Callable[..., ArrayLike]) -> "Signal":
        """Any function that is linear in each of two vectors, such as a product of matrices."""
        units = np.eye(len(self)), np.eye(len(other))
        table = np.array([[np.ravel(function(x, y)) for y in units[1]] for x in units[0]])
        left, right = np.nonzero(np.abs(table).max(axis=2) > 1e-9)
        return (self[left] * other[right]) @ table[left, right]

    def clip(self, low: ArrayLike, high: ArrayLike) -> "Signal":
        """Within these bounds. `tanh()`, `sin()` and `cos()` work likewise, on each number."""
        return self.apply("clip", low=low, high=high)

    def tanh(self) -> "Signal":
        return self.apply("tanh")

    def sin(self) -> "Signal":
        return self.apply("sin")

    def cos(self) -> "Signal":
        return self.apply("cos")

    def circle(self) -> "Signal":
        """The sines, then the cosines."""
        return self._via("circle")

    def in_frame(self, quat: "Signal") -> "Signal":
        """A vector of the world, in the frame that has this orientation."""
        return quat.apply("unrotate", self)

    def past(self, steps: int = 1) -> "Signal":
        """The last `steps` values before this one, newest first. They start as zeros."""
        return self._via("past", steps)

    def rate(self) -> "Signal":
        """The change per second since the last step, and zero at the first."""
        return self._via("rate")

    def low_pass(self, time: float) -> "Signal":
        """The past values' average, forgotten with a time constant in s."""
        return self._via("low_pass", time)

    def held(self) -> "Signal":
        """The value, or where it is NaN the last one that was not."""
        return self._via("held")

    def named(self, name: str) -> "Signal":
        """A copy under a name by which later stages can find it."""
        return self._via("name", name)

    def _via(self, method: str, *arguments: Any) -> "Signal":
        return Signal(self.step, getattr(self.step.wires, method)(self.name, *arguments))

    def _with(self, kind: str, other: "Signal") -> "Signal":
        size = max(len(self), len(other))
        if min(len(self), len(other)) not in (1, size):
            raise InputError(f"Cannot {kind} signals of {len(self)} and {len(other)} numbers.")
        first, second = (x if len(x) == size else x[[0] * size] for x in (self, other))
        return first.apply(kind, second)


def concat(*signals: Signal) -> Signal:
    """Signals joined end to end."""
    step = signals[0].step
    return Signal(step, step.wires.concat(*(signal.name for signal in signals)))


Wired = Callable[[ControlStep], Signal]  # an observation term, or an action space


def wired_once(term: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function of the control step that several terms use, so that they share it."""

    @wraps(term)
    def once(step: ControlStep, *arguments: Any) -> Any:
        if (key := (term, *arguments)) not in step.memo:
            step.memo[key] = term(step, *arguments)
        return step.memo[key]

    return once
