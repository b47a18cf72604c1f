"""All that training needs in order to go on, and its file."""

import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from realgap.core.errors import InputError
from realgap.core.files import write_atomic
from realgap.core.interface import Interface
from realgap.learn.ppo import Learner

FORMAT_VERSION = 2  # 1 had no interface, adversary or hard robots


@dataclass
class Record:
    """How training has gone."""

    steps: int = 0
    diverged: int = 0  # simulations that blew up, and were restarted
    converged: bool = False
    best_score: float = -1e9
    best_steps: int = 0
    widths: dict[str, float] = field(default_factory=dict)  # of the ranges, if automatic
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)


class Checkpoint(NamedTuple):
    learner: Learner
    best: Learner
    adversary: Learner | None
    hard: np.ndarray  # rows of parameters on which the policy does worst
    record: Record
    interface: Interface | None  # that the learner acts through; None if it was not stored


def save(path: Path, state: Checkpoint) -> None:
    content, header = io.BytesIO(), {"format_version": FORMAT_VERSION, **vars(state.record)}
    header["interface"] = state.interface and state.interface.to_dict()
    record = json.dumps(header, default=np.ndarray.tolist)
    np.savez(content, *jax.tree.leaves(state[:3]), hard=state.hard, record=record)
    write_atomic(path, content.getvalue())


def load(path: Path, like: Checkpoint) -> Checkpoint:
    """`like` gives the shapes."""
    leaves, structure = jax.tree.flatten(like[:3])
    try:
        with np.load(path, allow_pickle=False) as stored:
            header: dict[str, Any] = json.loads(str(stored["record"]))
            arrays = [stored[f"arr_{k}"].reshape(np.shape(leaf)) for k, leaf in enumerate(leaves)]
            hard = stored.get("hard", like.hard)
    except Exception as error:  # A damaged zip archive raises nearly anything.
        raise InputError(f"{path} is damaged ({error}). Delete it to train afresh.") from None
    if header.pop("format_version") > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release. Upgrade realgap.")
    learner, best, adversary = jax.tree.unflatten(structure, arrays)
    wiring = header.pop("interface", None)
    interface = Interface.from_dict(wiring) if wiring else None
    return Checkpoint(learner, best, adversary, hard, Record(**header), interface)
