"""The way of a tool that picks an object up, carries it over a rim, and leaves it."""

from dataclasses import dataclass
from typing import Any

from realgap.env.hints.funnel import Funnel

Part = Any  # one coordinate: a `Signal` of one number, or an array with one number an episode
EDGE = 0.006  # m over which the object comes to count as arrived
RISING = 0.015  # m of its rise over which the tool takes up its way across


@dataclass(frozen=True)
class CarryPath:
    """Down to an object, up, across to a goal, down, and up again. Heights are the tool's, in m.

    One formula serves the control step and the reward, so its vectors are indexed by axis first.
    """

    funnel: Funnel  # the way down to the object
    within: float  # m from the goal along x and y, at which the object has arrived
    carry: float  # the height at which it crosses
    release: float  # that at which it lets go
    leave: float  # that to which it then rises

    def __call__(self, tool: Any, thing: Any, goal: Any, holding: Part) -> list[Part]:
        """The x, y and z of where the tool should go from here. `holding` is from 0 to 1."""
        x, y, z = (thing[k] - tool[k] for k in range(3))
        down = z + _over(self.funnel, x, y)
        empty = x, y, down + self.arrived(thing, goal) * (self.leave - tool[2] - down)
        x, y = (goal[k] - thing[k] for k in range(2))
        lowering = Funnel(self.within / 2, 2.0, self.carry - self.release)
        up = self.release + _over(lowering, x, y) - tool[2]
        clear = (2 - up / RISING).clip(0, 1)
        laden = x * clear, y * clear, up
        return [a + holding * (b - a) for a, b in zip(empty, laden, strict=True)]

    def arrived(self, thing: Any, goal: Any) -> Part:
        """From 0 to 1."""
        x, y = (((self.within - _size(goal[k] - thing[k])) / EDGE).clip(0, 1) for k in range(2))
        return x * y


def _over(funnel: Funnel, x: Part, y: Part) -> Part:
    return (funnel.slope * (_size(x) + _size(y) - funnel.throat)).clip(0, funnel.height)


def _size(x: Part) -> Part:
    return x.clip(0, 1) - x.clip(-1, 0)
