"""A teacher with privileged observations, and a student with a history of readings instead."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.program import Op, run
from realgap.core.progress import Progress, silent
from realgap.env.environment import Environment, World
from realgap.env.rollout import record_vectors
from realgap.learn.distill.dagger import ROUNDS, STREAM, dagger, labelled, of_actions
from realgap.learn.limits import require_memory
from realgap.learn.settings import TrainSettings
from realgap.learn.supervised import Data
from realgap.learn.train import TEST_VECTOR_STEPS
from realgap.sim.catalog import VISUAL

SHARE = 0.2  # of the teacher's steps
MOST_BYTES = 1e9  # of samples


def with_privileged(world: World) -> World:
    """The same, where the observation ends with the true state and each parameter that varies."""
    task, drawn = world.task, world.population.sample(np.random.default_rng(0), 512)
    varies = np.isfinite(drawn).all(axis=0) & (drawn != drawn[0]).any(axis=0)
    varies &= np.array([not name.startswith(VISUAL) for name in world.population.names], bool)
    middle, spread = drawn[:, varies].mean(axis=0), drawn[:, varies].std(axis=0)

    def observed(env: Environment) -> np.ndarray:
        state = task.privileged(env.state), env.sim.position, env.sim.velocity
        return np.column_stack([*state, (env.parameters[:, varies] - middle) / spread])

    # The critic sees the observation, so it needs nothing more.
    plain = replace(task, mirror=None, privileged=lambda state: np.zeros((len(state.step), 0)))
    return replace(world, task=plain, teacher_inputs=observed)


class StudentView:
    """A student's own observation and memory, in an environment that runs its teacher's."""

    def __init__(self, env: Environment, interface: Interface) -> None:
        self.env, self.interface = env, interface
        self.columns = [env.task.interface.readings.index(name) for name in interface.readings]
        self.memory = np.zeros((env.count, interface.memory_size), np.float32)

    def look(self, **given: np.ndarray) -> dict[str, np.ndarray]:
        readings, state = self.env.values["readings"][:, self.columns], self.env.state
        self.memory[state.step == 0] = 0
        given |= {"readings": readings, "goal": state.goal, "memory": self.memory}
        given = {name: x.astype(np.float32) for name, x in given.items()}
        self.values = run(self.interface.observe, given)
        return self.values

    def remember(self, action: np.ndarray) -> None:
        self.memory = run(self.interface.act, self.values | {"action": action})["next_memory"]


def samples(settings: TrainSettings, share: float, one: np.ndarray) -> int:
    """How many like `one` to learn from. `student_steps` overrides the share and the limit."""
    count = settings.student_steps or int(min(share * settings.steps, MOST_BYTES / one.nbytes))
    require_memory(count * one.nbytes, f"{count:,} samples", "Lower `student_steps` under [train].")
    return count


def episodes(steps: int, longest: float) -> tuple[int, int]:
    """How many robots run in a round, and for how long, to make `steps` in all."""
    length = max(min(round(longest), steps // ROUNDS), 1)
    return max(steps // (ROUNDS * length), 1), length


@threadpool_limits.wrap(limits=1)
def with_history(
    world: World,
    teacher: Policy,
    interface: Interface,
    settings: TrainSettings,
    folder: Path | None = None,
    progress: Progress = silent,
) -> Policy:
    """A policy that acts through `interface` as `teacher` does in its `with_privileged` world."""
    world, seed = world.through(teacher.interface), settings.seed
    one = Environment(replace(world, teacher_inputs=None).through(interface), 1, 0).observation
    steps = samples(settings, SHARE, one)
    robots, length = episodes(steps, settings.episode / interface.period)

    def collect(student: Sequence[Op] | None, done: int) -> Data:
        env = Environment(world, robots, [seed, STREAM, done], settings.episode)
        view = StudentView(env, interface)

        def label(step: int) -> tuple[np.ndarray, Data]:
            own, wanted = view.look(), run(teacher.network, dict(env.values))["action"]
            action = run(student, own)["action"] if student else wanted
            return action, {"observation": own["observation"], "wanted": wanted}

        return labelled(env, length, label, view.remember)

    begin = of_actions(settings.actor, seed)
    return Policy(interface, dagger(collect, begin, steps, seed, "student", progress, folder))


def recorded(world: World, network: tuple[Op, ...]) -> Policy:
    """The policy that acts through the world's interface, with its test vectors."""
    vectors = record_vectors(world, lambda x: run(network, x)["action"], TEST_VECTOR_STEPS)
    return Policy(world.task.interface, network, vectors)
