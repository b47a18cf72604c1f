"""Find what describes a network, whichever trainer made it."""

import math
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from realgap.core.errors import InputError, unknown
from realgap.importers.policies import isaac, mjlab, playground, unitree
from realgap.importers.policies.description import Description, described, to_toml
from realgap.importers.policies.files import beside, read_text, read_yaml
from realgap.importers.policies.joints import Joints, resolved
from realgap.importers.policies.network import Network
from realgap.importers.policies.playground import PRESETS

# By a key that only that trainer's YAML has: what it is, and its reader.
READERS = {
    "joint_ids_map": ("Unitree's deployment settings", unitree.from_deploy),
    "articulations": ("Isaac Lab's IO descriptors", isaac.from_descriptors),
    "default_angles": ("unitree_rl_gym's settings", unitree.from_gym),
}
USUAL = ("deploy.yaml", "params/deploy.yaml", "io_descriptors/IO_descriptors.yaml")
LARGEST = 1e30  # stands for an infinite bound, which JSON lacks


class Found(NamedTuple):
    description: Description  # resolved
    source: str  # in words
    notes: list[str]  # what was assumed


def describe(policy: Path, config: Path | None, network: Network, joints: Joints) -> Found | None:
    """From `config`, or a file beside the policy, or its metadata, or a preset that it fits."""
    notes: list[str] = []
    sizes, config = (network.inputs, network.actions), config or beside(policy, USUAL)
    fitting = [name for name, (own, _) in PRESETS.items() if own == sizes]
    if config and config.suffix.lower() == ".toml":
        content, source = _from_toml(config), str(config)
    elif config:
        content = read_yaml(config)
        if not (key := next((key for key in READERS if key in content), None)):
            kinds = ", ".join(kind for kind, _ in READERS.values())
            raise InputError(f"{config} is none of these: {kinds}, or realgap's own .toml file.")
        kind, reader = READERS[key]
        content, source = reader(content, config, network, joints, notes), f"{kind} in {config}"
    elif "observation_names" in network.metadata:
        content, source = mjlab.from_metadata(policy, network, joints, notes), "mjlab's metadata"
    elif fitting and network.output == playground.OUTPUT:
        content, source = PRESETS[fitting[0]][1], f"the preset {fitting[0]}"
        notes.append(
            f"The network has the output and the sizes of {fitting[0]}, so that preset stands in "
            "for a description. If the task was changed for its training, give --config."
        )
    else:
        return None
    where = config or policy
    return Found(resolved(described(_bounded(content), where), joints, where), source, notes)


def draft(network: Network, joints: Joints) -> str:
    """A TOML file for the user to complete. It is refused until then, as it has no `rate`."""
    terms = ["gyro", "gravity", "goal"] * joints.robot.floating
    terms += ["joint_offsets", "joint_velocities", "last_action"]
    content = {"joints": joints.driven, "observation": [{"term": term} for term in terms]}
    fitting = [name for name, (own, _) in PRESETS.items() if own[0] == network.inputs]
    heading = (
        f"What the network sees and does. It has {network.inputs} inputs and {network.actions} "
        "outputs. Set `rate` and `action_scale`, and correct `joints` and `observation`, which are "
        "only examples. For MuJoCo Playground, delete those two and name a preset instead, whose "
        f"values any other line replaces: {', '.join(PRESETS)}."
    )
    head, rest = to_toml(content, heading).split("\n\n", 1)
    return f'{head}\n# preset = "{fitting[0] if fitting else "..."}"\n\n{rest}'


def _from_toml(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}. Correct it.") from None
    if "preset" not in content:
        return content
    if (name := str(content.pop("preset"))) not in PRESETS:
        raise unknown("preset", name, PRESETS, str(path))
    return PRESETS[name][1] | content


def _bounded(content: Any, is_bound: bool = False) -> Any:
    """Trainers write a clip that does nothing as infinite."""
    if isinstance(content, dict):
        return {k: _bounded(x, is_bound or k.endswith("clip")) for k, x in content.items()}
    if isinstance(content, list | tuple):
        return [_bounded(each, is_bound) for each in content]
    infinite = is_bound and isinstance(content, float) and abs(content) > LARGEST
    return math.copysign(LARGEST, content) if infinite else content
