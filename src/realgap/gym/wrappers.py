"""What a real robot does to signals, for any Gymnasium environment."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from realgap.core.errors import InputError
from realgap.gym.environments import Info, TaskEnv
from realgap.gym.link import Link, each, nearest_zero

Range = float | tuple[float, float]  # one value, or the ends of a uniform draw for each episode


class Drawing(gymnasium.Wrapper):
    """Draws values for each episode, and shows them under `info["parameters"]`."""

    def __init__(self, env: gymnasium.Env, **ranges: Range) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{env} is no single gymnasium.Env. Wrap each one of a vector.")
        super().__init__(env)
        self.ranges = {name: _ends(name, given) for name, given in ranges.items()}
        self.difficulty = 1.0  # 0 leaves the environment as it was
        self.drawn: dict[str, Any] = {}
        self.rng = np.random.default_rng()

    def reseed(self, seed: int | None) -> None:
        # A stream of its own, so that a seed starts the same episode with or without wrappers.
        if seed is not None:
            self.rng = np.random.default_rng([seed, len(list(_layers(self)))])

    def draw(self, name: str, harmless: float = 0.0) -> float:
        return harmless + (self.rng.uniform(*self.ranges[name]) - harmless) * self.difficulty

    def tell(self, info: Info) -> Info:
        return _with(info, self.drawn)


class _Linked(Drawing):
    def connect(self, space: gymnasium.Space, scale: Any) -> None:
        self.link = Link(space, scale)
        for name in {"noise", "bias", "gain"}.intersection(self.ranges):
            if not self.link.has_numbers and set(self.ranges[name]) != {name == "gain"}:
                raise InputError(f"`{name}` needs a Box, and {space} has none. Leave it out.")

    def begin(self, group: str, before: Any) -> None:
        values = {name: self.draw(name, harmless=name == "gain") for name in self.ranges}
        self.drawn = {f"{group}/{name}": value for name, value in values.items()}
        self.link.begin(values, self.rng, before)


class ImperfectActions(_Linked, RecordConstructorArgs):
    """Actions arrive `delay` steps late, scaled by `gain`, with `noise`, or not at all.

    `noise` is a standard deviation, times `scale`. With the chance `dropout` the last action
    repeats. Until the first one arrives `rest` acts, which by default is the nearest to zero.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        delay: Range = 0,
        noise: Range = 0,
        dropout: Range = 0,
        gain: Range = 1,
        scale: Any = 1.0,
        rest: Any = None,
    ) -> None:
        ranges: Info = {"delay": delay, "noise": noise, "dropout": dropout, "gain": gain}
        RecordConstructorArgs.__init__(self, scale=scale, rest=rest, **ranges)
        _Linked.__init__(self, env, **ranges)
        self.connect(env.action_space, scale)
        self._rest = each(env.action_space, nearest_zero) if rest is None else rest

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self.reseed(seed)
        self.begin("action", self._rest)
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self.tell(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        observation, reward, failed, timed_out, info = self.env.step(self.link.carry(action))
        return observation, reward, failed, timed_out, self.tell(info)


class ImperfectSensors(_Linked, RecordConstructorArgs):
    """Observations arrive `delay` steps late, with `noise` and a `bias`, or not at all.

    Both are standard deviations, times `scale`; a bias lasts an episode. With the chance
    `dropout` the last observation repeats.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        delay: Range = 0,
        noise: Range = 0,
        dropout: Range = 0,
        bias: Range = 0,
        scale: Any = 1.0,
    ) -> None:
        ranges: Info = {"delay": delay, "noise": noise, "dropout": dropout, "bias": bias}
        RecordConstructorArgs.__init__(self, scale=scale, **ranges)
        _Linked.__init__(self, env, **ranges)
        self.connect(env.observation_space, scale)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self.reseed(seed)
        observation, info = self.env.reset(seed=seed, options=options)
        self.begin("sensor", observation)
        return self.link.carry(observation, surely=True), self.tell(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        observation, reward, failed, timed_out, info = self.env.step(action)
        return self.link.carry(observation), reward, failed, timed_out, self.tell(info)


class Curriculum(gymnasium.Wrapper, RecordConstructorArgs):
    """Grows the ranges of the wrappers inside it from `start` of their size to all, over `steps`.

    Given `reward`, only the steps of episodes that earn at least that much count.
    """

    def __init__(
        self, env: gymnasium.Env, steps: int, start: float = 0.0, reward: float | None = None
    ) -> None:
        RecordConstructorArgs.__init__(self, steps=steps, start=start, reward=reward)
        gymnasium.Wrapper.__init__(self, env)
        self._pupils = [layer for layer in _layers(env) if isinstance(layer, Drawing | TaskEnv)]
        if not self._pupils:
            raise InputError("Nothing here can grow. Put Curriculum outside the other wrappers.")
        if steps < 1 or not 0 <= start <= 1:
            raise InputError("A curriculum takes at least one step, and starts between 0 and 1.")
        self._steps, self._start, self._bar = steps, start, -math.inf if reward is None else reward
        self._counted, self._length, self._earned = 0, 0, 0.0
        self.difficulty = start

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._length, self._earned = 0, 0.0
        self.difficulty = min(self._start + (1 - self._start) * self._counted / self._steps, 1.0)
        for pupil in self._pupils:
            pupil.difficulty = self.difficulty
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, _with(info, {"difficulty": self.difficulty})

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        observation, reward, failed, timed_out, info = self.env.step(action)
        self._length, self._earned = self._length + 1, self._earned + float(reward)
        if (failed or timed_out) and self._earned >= self._bar:
            self._counted += self._length
        return observation, reward, failed, timed_out, _with(info, {"difficulty": self.difficulty})


def _ends(name: str, given: Range) -> tuple[float, float]:
    most = 1 if name == "dropout" else 1e6
    try:
        low, high = np.broadcast_to(np.asarray(given, float), 2).tolist()
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 <= low <= high <= most:
        raise InputError(
            f"`{name}` cannot be {given!r}. Give a number or (low, high), from 0 to {most:g}."
        )
    return low, high


def _layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _with(info: Info, drawn: Info) -> Info:
    return {**info, "parameters": {**info.get("parameters", {}), **drawn}}
