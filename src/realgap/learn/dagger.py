"""Learn from a teacher, in the states that the student itself reaches.

A student that only watched would never see its own mistakes. So after the first round it drives,
the teacher says what it would have done, and the student learns from all rounds so far (DAgger).
"""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from realgap.core.files import write_atomic
from realgap.core.program import Op
from realgap.core.progress import Progress, silent
from realgap.learn.descent import Data, Descent, settling
from realgap.learn.limits import require_sound
from realgap.tasks.environment import Environment

FORMAT_VERSION = 1
ROUNDS = 8
STREAM = 20  # of random numbers, which neither training nor validation uses
RATE = 4e-3
SHAKE = 0.15  # the most noise on an action, so that recoveries are seen too
REPORTS = 10  # of progress, in a round
# Given the student so far and the round's number, new samples. In round 0 the teacher drives.
Gather = Callable[[Sequence[Op], int], Data]


def dagger(
    descent: Descent,
    gather: Gather,
    updates: int,
    batch: int,
    seed: int,
    stage: str,
    progress: Progress = silent,
    folder: Path | None = None,
) -> tuple[Op, ...]:
    """The student after all rounds. Those that are kept in `folder` are not repeated."""
    rates = settling(RATE, ROUNDS * max(updates // ROUNDS, 1)).reshape(ROUNDS, -1)
    data: Data = {}
    for done in range(ROUNDS):
        status = f"round {done + 1} of {ROUNDS}"
        progress(stage, done / ROUNDS, status)
        file = folder and folder / f"{stage}-{done}.npz"
        stored = _restore(file, descent) if file else None
        new = stored or gather(descent.ops, done)
        data = {name: np.concatenate([data.get(name, x[:0]), x]) for name, x in new.items()}
        if stored:
            continue
        rng = np.random.default_rng([seed, STREAM, done, 1])
        parts = np.array_split(rates[done], min(REPORTS, rates.shape[1]))
        for k, part in enumerate(parts, 1):
            loss = descent.learn(data, part, batch, rng)
            progress(stage, (done + k / (len(parts) + 1)) / ROUNDS, f"{status}, loss {loss:.3f}")
        if file:
            _keep(file, descent, new)
    progress(stage, 1.0, f"{ROUNDS} rounds")
    return descent.ops


def advance(env: Environment, action: np.ndarray) -> np.ndarray:
    """One step, with more noise on later robots. Returns the action that was taken."""
    shake = SHAKE * np.linspace(0, 1, env.count)[:, None] ** 2
    action = (action + shake * env.state.rng.standard_normal(action.shape)).astype(np.float32)
    outcome = env.step(action)
    if len(ended := np.flatnonzero(outcome.failed | outcome.timed_out)):
        env.restart(ended)
    require_sound(env, env.observation)
    return action


def _keep(file: Path, descent: Descent, data: Data) -> None:
    content = io.BytesIO()
    named: dict[str, Any] = {f"data/{name}": x for name, x in data.items()}
    np.savez(content, *jax.tree.leaves(descent.state), format_version=FORMAT_VERSION, **named)
    write_atomic(file, content.getvalue())


def _restore(file: Path, descent: Descent) -> Data | None:
    """A round's samples, with `descent` as the round left it. None if it must be done again."""
    leaves, structure = jax.tree.flatten(descent.state)
    try:
        with np.load(file, allow_pickle=False) as stored:
            if stored["format_version"] != FORMAT_VERSION:
                return None
            arrays = [stored[f"arr_{k}"].reshape(np.shape(leaf)) for k, leaf in enumerate(leaves)]
            data = {key[5:]: stored[key] for key in stored if key.startswith("data/")}
    except Exception:  # It is missing, or damaged: such an archive raises nearly anything.
        return None
    if not all(np.isfinite(x).all() for x in (*arrays, *data.values())):
        return None
    descent.state = jax.tree.unflatten(structure, arrays)
    return data
