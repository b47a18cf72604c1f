"""Learn from a teacher, in the states that the student itself reaches.

A student that only watched would never see its own mistakes. So after the first round it drives,
the teacher says what it would have done, and the student learns from all rounds so far (DAgger).
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError
from realgap.core.program import Op
from realgap.core.progress import Progress, silent
from realgap.env.environment import Environment
from realgap.env.rollout import rollout
from realgap.learn.checkpoint import read_tree, write_tree
from realgap.learn.limits import require_sound
from realgap.learn.networks import student
from realgap.learn.supervised import Data, Supervised, action_error, decaying

FORMAT_VERSION = 1
ROUNDS = 8
STREAM = 20  # of random numbers, which neither training nor validation uses
RATE = 4e-3
NOISE = 0.15  # the most noise on an action, so that recoveries are seen too
REPORTS = 10  # of progress, in a round
# Given the student so far and the round's number, new samples. In round 0 there is no student yet.
Collect = Callable[[Sequence[Op] | None, int], Data]
# Given the step's number: the action, and what to learn from that step, if anything.
Label = Callable[[int], tuple[np.ndarray, Data]]


def dagger(
    collect: Collect,
    begin: Callable[[Data], Supervised],
    samples: int,
    seed: int,
    stage: str,
    progress: Progress = silent,
    folder: Path | None = None,
    batch: int = 256,
    reuse: int = 30,
) -> tuple[Op, ...]:
    """The student after all rounds. Those that are kept in `folder` are not repeated.

    `begin` makes the untrained one from the first round. Each of the `samples` of all rounds is
    learned from `reuse` times, on average.
    """
    progress(stage, 0.0, "watching the teacher")
    learner, updates = begin(first := collect(None, 0)), reuse * samples // batch
    rates = decaying(RATE, ROUNDS * max(updates // ROUNDS, 1)).reshape(ROUNDS, -1)
    data: Data = {}
    for done in range(ROUNDS):
        status = f"round {done + 1} of {ROUNDS}"
        progress(stage, done / ROUNDS, status)
        file = folder and folder / f"{stage}-{done}.npz"
        stored = _restore(file, learner) if file else None
        new = stored or (collect(learner.ops, done) if done else first)
        data = {name: np.concatenate([data.get(name, x[:0]), x]) for name, x in new.items()}
        if stored:
            continue
        rng = np.random.default_rng([seed, STREAM, done, 1])
        parts = np.array_split(rates[done], min(REPORTS, rates.shape[1]))
        for k, part in enumerate(parts, 1):
            loss = learner.learn(data, part, batch, rng)
            progress(stage, (done + k / (len(parts) + 1)) / ROUNDS, f"{status}, loss {loss:.3f}")
        if file:
            named = {f"data/{name}": x for name, x in new.items()}
            write_tree(file, learner.state, format_version=FORMAT_VERSION, **named)
    progress(stage, 1.0, f"{ROUNDS} rounds")
    return learner.ops


def labelled(
    env: Environment,
    steps: int,
    label: Label,
    taken: Callable[[np.ndarray], object] = lambda action: None,
) -> Data:
    """The samples of one rollout. Later robots get more noise, and `taken` is told the action."""
    deviation = NOISE * np.linspace(0, 1, env.count)[:, None] ** 2
    rows: list[Data] = []

    def act(values: dict[str, np.ndarray]) -> np.ndarray:
        require_sound(env, values["observation"])
        action, sample = label(len(rows))
        rows.append(sample)
        action = (action + deviation * env.state.rng.standard_normal(action.shape)).astype("f4")
        taken(action)
        return action

    for _ in rollout(env, act, steps, restart=True):
        pass
    rows = [row for row in rows if row]
    return {name: np.vstack([row[name] for row in rows]) for name in rows[0]}


def of_actions(
    hidden: Sequence[int], seed: int, limit: float = 1.0
) -> Callable[[Data], Supervised]:
    """The `begin` of a student that learns the action that is "wanted" from its "observation"."""

    def begin(data: Data) -> Supervised:
        actions, rng = data["wanted"].shape[1], np.random.default_rng(seed)
        error = partial(action_error, limit=limit)
        return Supervised(student(data["observation"], hidden, actions, rng), error)

    return begin


def _restore(file: Path, learner: Supervised) -> Data | None:
    """A round's samples, with `learner` as the round left it. None if it must be done again."""
    try:
        state, named = read_tree(file, learner.state)
    except InputError:
        return None
    if named.pop("format_version", None) != FORMAT_VERSION:
        return None
    learner.state = state
    return {name.removeprefix("data/"): x for name, x in named.items()}
