"""Read a trainer's YAML as plain values. No tag in it is ever obeyed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict

from realgap.core.errors import InputError, brief

LARGEST = 4 << 20  # bytes
GOALS = {"lin_vel_x": "velocity_x", "lin_vel_y": "velocity_y", "ang_vel_z": "yaw_rate"}


class Foreign(BaseModel):
    """A part of another program's file, which may hold more than is needed here."""

    model_config = ConfigDict(frozen=True, extra="allow")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(keys)) < len(keys):
            twice = next(key for key in keys if keys.count(key) > 1)
            raise yaml.MarkedYAMLError(None, None, f"{twice} is given twice", node.start_mark)
        return super().construct_mapping(node, deep)


def _untagged(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    """Python's tuples become lists, and a slice becomes the list of its three arguments."""
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node)
    return loader.construct_mapping(node) if isinstance(node, yaml.MappingNode) else node.value


_Loader.add_multi_constructor("", _untagged)


def read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > LARGEST:
        raise InputError(f"{path} is over {LARGEST >> 20} MB, so it describes no policy.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path), _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path} is no valid YAML: {brief(str(error), 300)}") from None
    return content if isinstance(content, dict) else {}


def beside(file: Path, names: Sequence[str]) -> Path | None:
    """One of these, in the file's folder or the one above, where trainers leave them."""
    places = (folder / name for folder in file.absolute().parents[:2] for name in names)
    return next((place for place in places if place.is_file()), None)


def dig(content: Any, *keys: str) -> Any:
    """The value under these keys in turn, or None."""
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def goal_ranges(content: Any) -> dict[str, Any]:
    """Those of the velocity command in a file's `commands`. A curriculum ends at `limit_ranges`."""
    commands = dig(content, "commands")
    for command in commands.values() if isinstance(commands, dict) else ():
        ranges = dig(command, "limit_ranges") or dig(command, "ranges")
        if found := {ours: pair for key, ours in GOALS.items() if (pair := dig(ranges, key))}:
            return found
    return {}


def unknown_term(name: object, known: Sequence[str], source: object) -> InputError:
    return InputError(
        f"{source}: the policy observes `{brief(str(name))}`, which realgap cannot compute, so "
        f"nothing was adopted. It knows {', '.join(known)}. If that is one of these under another "
        "name, describe the policy in a TOML file: see docs/adopt.md."
    )
