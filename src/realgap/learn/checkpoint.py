"""All that training needs in order to go on, and its file."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optree

from realgap.core.errors import InputError, brief
from realgap.core.files import intact, write_atomic
from realgap.core.interface import Interface
from realgap.env.mdp.symmetry import Mirror
from realgap.learn.curves import Record
from realgap.learn.ppo import Learner

FORMAT_VERSION = 2  # 1 had no interface, adversary or hard robots
MIRROR = ("observation_mirror", "action_mirror")


class Checkpoint(NamedTuple):
    learner: Learner
    best: Learner
    adversary: Learner | None
    hard: np.ndarray  # rows of parameters on which the policy does worst
    record: Record
    interface: Interface | None  # that the learner acts through; None if it was not stored
    mirror: Mirror = None  # of that interface; None if it has none, or it was not stored


def save(path: Path, state: Checkpoint) -> None:
    header = {"format_version": FORMAT_VERSION, **vars(state.record)}
    header["interface"] = state.interface and state.interface.to_dict()
    mirror = dict(zip(MIRROR, state.mirror or (), strict=False))
    record = json.dumps(header, default=np.ndarray.tolist)
    write_tree(path, state[:3], hard=state.hard, record=record, **mirror)


def load(path: Path, like: Checkpoint) -> Checkpoint:
    """`like` gives the shapes."""
    (learner, best, adversary), named = read_tree(path, like[:3])
    hard, header = named.get("hard", like.hard), _header(path, named)
    mirror = (named[MIRROR[0]], named[MIRROR[1]]) if named.keys() >= {*MIRROR} else None
    return Checkpoint(learner, best, adversary, hard, *header, mirror)


def interface_of(path: Path) -> Interface | None:
    """The stored one, which sets the networks' shapes."""
    return _header(path, read_tree(path, ())[1])[1]


def _header(path: Path, named: dict[str, np.ndarray]) -> tuple[Record, Interface | None]:
    with intact(path):
        header = json.loads(str(named["record"]))
        if header.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release. Upgrade realgap.")
        interface = Interface.from_dict(own) if (own := header.pop("interface", None)) else None
        return Record(**header), interface


def write_tree(path: Path, tree: Any, **named: Any) -> None:
    """Nested weights and moments, and other arrays by name, as one .npz file."""
    np.savez(content := io.BytesIO(), *optree.tree_leaves(tree), **named)
    write_atomic(path, content.getvalue())


def read_tree(path: Path, like: Any) -> tuple[Any, dict[str, np.ndarray]]:
    leaves, structure = optree.tree_flatten(like)
    try:
        with np.load(path, allow_pickle=False) as stored:
            named = dict(stored)
        arrays = [named.pop(f"arr_{k}").reshape(np.shape(leaf)) for k, leaf in enumerate(leaves)]
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("it holds numbers that are not finite")
    except Exception as error:  # A damaged zip archive raises nearly anything.
        cause = brief(str(error))
        raise InputError(f"{path} is damaged ({cause}). Delete it to train afresh.") from None
    return optree.tree_unflatten(structure, arrays), named
