"""All that training needs in order to go on, and its file."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from realgap.core.errors import InputError, brief
from realgap.core.files import intact, write_atomic
from realgap.core.interface import Interface
from realgap.learn.curves import Record
from realgap.learn.ppo import Learner

FORMAT_VERSION = 2  # 1 had no interface, adversary or hard robots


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
            hard, version = stored.get("hard", like.hard), int(header.pop("format_version"))
            wiring = header.pop("interface", None)
            if not all(np.isfinite(array).all() for array in arrays) or np.isnan(hard).any():
                raise ValueError("it holds numbers that are not finite")
    except Exception as error:  # A damaged zip archive raises nearly anything.
        cause = brief(str(error))
        raise InputError(f"{path} is damaged ({cause}). Delete it to train afresh.") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release. Upgrade realgap.")
    learner, best, adversary = jax.tree.unflatten(structure, arrays)
    with intact(path):
        interface = Interface.from_dict(wiring) if wiring else None
        return Checkpoint(learner, best, adversary, hard, Record(**header), interface)
