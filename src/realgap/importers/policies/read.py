"""Find what describes a network, by asking each importer in turn."""

import math
import tomllib
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple

from realgap.core.errors import InputError, unknown
from realgap.importers.policies.description import Description, described, to_toml
from realgap.importers.policies.files import beside, read_text
from realgap.importers.policies.given import Given
from realgap.importers.policies.joints import Joints, resolved
from realgap.importers.policies.network import Network
from realgap.importers.policies.playground import PRESETS

GROUP = "realgap.policies"
# As in pyproject.toml, for a copy of realgap that pip did not install.
BUILT_IN = {
    "toml": "read:from_toml",
    "unitree": "unitree:from_deploy",
    "unitree-rl-gym": "unitree:from_gym",
    "isaac-lab": "isaac:from_descriptors",
    "mjlab": "mjlab:from_metadata",
    "playground": "playground:from_sizes",
}
USUAL = ("deploy.yaml", "params/deploy.yaml", "io_descriptors/IO_descriptors.yaml")
LARGEST = 1e30  # stands for an infinite bound, which JSON lacks


class Found(NamedTuple):
    description: Description  # resolved
    source: str  # in words
    notes: list[str]  # what was assumed


def importers() -> list[EntryPoint]:
    """In the order in which they are asked. Other packages' come before ours."""
    ours = [EntryPoint(name, f"{__package__}.{own}", GROUP) for name, own in BUILT_IN.items()]
    return [*(point for point in entry_points(group=GROUP) if point not in ours), *ours]


def describe(policy: Path, config: Path | None, network: Network, joints: Joints) -> Found | None:
    """From `config`, or a file beside the policy, or its metadata, or a preset that it fits."""
    given = Given(policy, config or beside(policy, USUAL), network, joints)
    for point in importers():
        try:
            content = point.load()(given)
        except InputError:
            raise
        except Exception as error:
            problem = f"The importer {point.value} failed on {given.source} with {error!r}."
            raise InputError(problem) from error
        if content is not None:
            description = resolved(described(_bounded(content), given.source), joints, given.source)
            return Found(description, f"the importer {point.name} from {given.source}", given.notes)
    if given.config:
        raise InputError(
            f"{given.config} is none of these: Unitree's deploy.yaml, unitree_rl_gym's settings, "
            "Isaac Lab's IO descriptors, or realgap's own .toml file."
        )
    return None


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


def from_toml(given: Given) -> dict[str, Any] | None:
    if (path := given.source).suffix.lower() != ".toml":
        return None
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
