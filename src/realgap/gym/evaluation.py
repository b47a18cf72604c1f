"""How much of a policy's skill survives the move from one environment to another."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from scipy import stats

from realgap.core.errors import InputError
from realgap.core.progress import Progress, silent
from realgap.gym.policies import Act, starter

Judge = Callable[[dict[str, Any]], bool]


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Score:
    reward: Estimate  # an episode's sum
    success: Estimate | None  # None where nothing says what success is


@dataclass(frozen=True)
class Transfer:
    source: Score
    target: Score
    gap: Score  # the source's less the target's: above zero, the move costs something
    episodes: int

    def __str__(self) -> str:
        lines = [f"{self.episodes} episodes each, with 95% intervals."]
        for name in ("source", "target", "gap"):
            score = getattr(self, name)
            line = f"{name:7} reward {'{:.4g} ({:.4g} to {:.4g})'.format(*score.reward):32}"
            line += (
                "success {:.0%} ({:.0%} to {:.0%})".format(*score.success) if score.success else ""
            )
            lines.append(line.rstrip())
        return "\n".join(lines)


def transfer(
    policy: Any,
    source: gymnasium.Env | VectorEnv | str,
    target: gymnasium.Env | VectorEnv | str,
    episodes: int = 100,
    seed: int = 0,
    success: Judge | None = None,
    max_steps: int = 10_000,
    progress: Progress = silent,
) -> Transfer:
    """Run a callable, an object with `predict` or an ONNX file in both, on the same seeds.

    `success` judges an episode from its last `info`, to which "return", "length" and "terminated"
    are added. By default it reads "is_success" or "success" there.
    """
    if episodes < 2 or max_steps < 1:
        raise InputError("An interval needs at least 2 episodes, each of at least one step.")
    with ExitStack() as made:
        given = (source, target)
        envs = [made.enter_context(gymnasium.make(e)) if isinstance(e, str) else e for e in given]
        endings: list[list[dict[str, Any]]] = [[], []]
        for env, start, ended in zip(
            envs, [starter(policy, e) for e in envs], endings, strict=True
        ):
            while len(ended) < episodes:
                progress("transfer", sum(map(len, endings)) / (2 * episodes), str(env))
                # Whole episodes from a reset, or short ones would be counted more often.
                ended += _play(env, start(), seed + len(ended), max_steps)
                del ended[episodes:]
    progress("transfer", 1.0, "")
    rewards = [np.array([info["return"] for info in ended]) for ended in endings]
    near, far = (_successes(ended, success) for ended in endings)
    apart = None if near is None or far is None else _paired_rates(near, far)
    return Transfer(
        Score(_mean(rewards[0]), None if near is None else _rate(near)),
        Score(_mean(rewards[1]), None if far is None else _rate(far)),
        Score(_mean(rewards[0] - rewards[1]), apart),
        episodes,
    )


def _play(env: Any, act: Act, seed: int, max_steps: int) -> list[dict[str, Any]]:
    """The last `info` of one episode in each of the environment's copies."""
    many = isinstance(env, VectorEnv)
    observation, _ = env.reset(seed=seed)
    earned = np.zeros(env.num_envs if many else 1)
    endings: dict[int, dict[str, Any]] = {}
    for length in range(1, max_steps + 1):
        observation, reward, failed, timed_out, info = env.step(act(observation))
        earned += reward
        failed, ended = np.atleast_1d(failed), np.atleast_1d(np.logical_or(failed, timed_out))
        for k in set(np.flatnonzero(ended | (length == max_steps)).tolist()).difference(endings):
            last = _own(info, k) if many else info
            endings[k] = {**last, **last.get("final_info", {}), "return": float(earned[k])}
            endings[k] |= {"length": length, "terminated": bool(failed[k])}
        if len(endings) == len(earned):
            break
        if many and ended.any() and env.metadata.get("autoreset_mode") == AutoresetMode.DISABLED:
            observation, _ = env.reset(options={"reset_mask": ended})
    return [endings[k] for k in sorted(endings)]


def _own(info: dict[str, Any], k: int) -> dict[str, Any]:
    return {
        key: _own(value, k) if isinstance(value, dict) else value[k]
        for key, value in info.items()
        if f"_{key}" in info and info[f"_{key}"][k]
    }


def _successes(endings: list[dict[str, Any]], judge: Judge | None) -> np.ndarray | None:
    said = [judge(e) if judge else e.get("is_success", e.get("success")) for e in endings]
    return None if all(word is None for word in said) else np.array([bool(word) for word in said])


def _mean(values: np.ndarray) -> Estimate:
    reach = stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))
    return Estimate(*(values.mean() + reach * np.array([0, -1, 1])).tolist())


def _rate(wins: np.ndarray) -> Estimate:
    low, high = stats.binomtest(int(wins.sum()), len(wins)).proportion_ci(0.95, "wilson")
    return Estimate(float(wins.mean()), float(low), float(high))


def _paired_rates(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Newcombe's interval: the two Wilson intervals, combined with their correlation."""
    a, b, count = _rate(first), _rate(second), len(first)
    shared = np.mean(first & second) - a.value * b.value
    shared -= np.clip(shared, 0, 0.5 / count)  # so that full agreement leaves some uncertainty
    spread = np.sqrt(a.value * (1 - a.value) * b.value * (1 - b.value))
    correlation = shared / spread if spread else 0.0

    def reach(one: float, other: float) -> float:
        return float(np.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0)))

    gap = a.value - b.value
    below, above = (
        reach(a.value - a.low, b.high - b.value),
        reach(a.high - a.value, b.value - b.low),
    )
    return Estimate(gap, gap - below, gap + above)
