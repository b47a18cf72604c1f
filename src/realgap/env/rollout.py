"""The one loop that runs a policy in an environment, and what its episodes add up to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core.errors import InputError
from realgap.core.program import Op, run
from realgap.env import mistakes
from realgap.env.environment import Environment, Outcome, World
from realgap.env.task import Task
from realgap.sim.simulator import Simulator

FILMED = 4  # episodes whose poses are kept
RECORDED_IMAGES = 3  # the most steps in the test vectors of a policy with a camera
# From the control step's values so far, such as "observation", to the action; or a network.
Actor = Callable[[dict[str, np.ndarray]], np.ndarray] | Sequence[Op]
# Called after each step, with which episodes had not ended before it. It must change nothing.
Watch = Callable[[Environment, np.ndarray], object]


def rollout(
    env: Environment, actor: Actor, steps: int | None = None, restart: bool = False
) -> Iterator[Outcome]:
    """Each step's outcome, by default for the length of an episode.

    With `restart`, episodes that have ended begin anew once the caller has seen their outcome.
    """
    for _ in range(env.length if steps is None else steps):
        outcome = env.step(
            actor(env.values) if callable(actor) else run(actor, env.values)["action"]
        )
        yield outcome
        if restart and len(ended := np.flatnonzero(outcome.failed | outcome.timed_out)):
            env.restart(ended)


class Tally:
    """Sums over one test episode a robot. An episode counts until it fails."""

    def __init__(self, env: Environment) -> None:
        self.length, self.running = env.length, np.ones(env.count, bool)
        self.success = np.zeros(env.count, bool)
        self.steps, self.reward, self.good = np.zeros((3, env.count))  # The last two are a step's.
        self.terms: dict[str, np.ndarray] = {}
        self._metrics = {name: np.zeros(env.count) for name in env.task.metrics}
        self._final = {name for name, term in env.task.metrics.items() if hasattr(term, "final")}

    def add(self, outcome: Outcome) -> None:
        running = self.running
        self.steps += running
        self.reward += outcome.reward * running / self.length
        self.good += (outcome.good & running) / self.length
        for name, term in outcome.terms.items():
            self.terms[name] = self.terms.get(name, 0) + term * running / self.length
        for name, metric in outcome.metrics.items():
            total = metric * self.steps if name in self._final else self._metrics[name] + metric
            self._metrics[name] = np.where(running, total, self._metrics[name])
        self.success |= outcome.success & running
        running &= ~outcome.failed

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """The task's, averaged over the steps until the episode ended."""
        return {name: total / np.maximum(self.steps, 1) for name, total in self._metrics.items()}


@dataclass(frozen=True, eq=False)
class Trials:
    """Arrays with one row an episode."""

    success: np.ndarray
    failed: np.ndarray
    reward: np.ndarray  # a step, on average
    metrics: dict[str, np.ndarray]  # the task's, averaged over the steps until the episode ended
    parameters: np.ndarray
    diverged: int
    film: np.ndarray  # (steps, episodes, positions): the first few robots' `qpos`
    terms: dict[str, np.ndarray]  # they sum to `reward`
    good: np.ndarray  # the share of all steps at which the task's `good` held


def run_trials(
    world: World,
    network: Actor,
    count: int,
    seed: Sequence[int],
    robots: np.ndarray | None = None,
    watch: Watch | None = None,
    simulator: type[Simulator] | None = None,
) -> Trials:
    """Given `robots`, one row of parameters an episode, the trials can be paired.

    Two runs with one seed then meet the same starts, goals and pushes, whatever the policy reads.
    """
    env = Environment(world, count, seed, simulator=simulator)
    if robots is not None:
        env.state.rng, env.sim.rng = np.random.default_rng(seed).spawn(2)
        env.restart(env.sim.everyone, robots)
    tally, film = Tally(env), [env.sim.qpos[:FILMED].copy()]
    for outcome in rollout(env, network):
        film.append(env.sim.qpos[:FILMED].copy())
        if watch:
            watch(env, tally.running)
        tally.add(outcome)
    return Trials(
        tally.success,
        ~tally.running,
        tally.reward,
        tally.metrics,
        env.parameters,
        env.diverged,
        np.array(film[:-1]),
        tally.terms,
        tally.good,
    )


def record_vectors(
    world: World, decide: Callable[[dict[str, np.ndarray]], np.ndarray], steps: int
) -> dict[str, np.ndarray]:
    """An episode's start, as a policy's `test_vectors`. `decide` takes values to the action."""
    env, interface, rows = Environment(world, 1, 0), world.task.interface, []

    def recorded(values: dict[str, np.ndarray]) -> np.ndarray:
        rows.append(given := {name: values[name] for name in interface.inputs})
        if interface.image:  # as it will be stored
            given["image"] = given["image"].astype(np.float16).astype(np.float32)
            env.values = interface.look(**given)
        return decide(env.values)

    for _ in rollout(env, recorded, min(steps, RECORDED_IMAGES) if interface.image else steps):
        rows[-1]["command"] = env.command
    return {name: np.vstack([row[name] for row in rows]) for name in rows[0]}


def rehearse(task: Task) -> None:
    """A few steps, so that a mistake in any term shows before training starts."""
    env = Environment(World.assumed(task), 3, 0)
    for _ in rollout(env, lambda values: np.zeros_like(env.state.action), 2):
        truth = np.asarray(mistakes.call("the privileged terms", task.privileged, env.state))
        if truth.ndim != 2 or len(truth) != env.count or not np.isfinite(truth).all():
            message = "the privileged terms must give one row of finite numbers an episode."
            raise mistakes.blame(task.privileged, message)
        if not np.isfinite(env.observation).all():
            raise InputError("an observation is NaN or infinite. Look for a division by zero.")
