"""What an importer is given. An importer is an entry point of the group `realgap.policies`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from realgap.importers.policies.files import read_yaml
from realgap.importers.policies.joints import Joints
from realgap.importers.policies.network import Network


@dataclass(frozen=True, eq=False)
class Given:
    policy: Path
    config: Path | None  # --config, or else a trainer's usual file near the policy
    network: Network
    joints: Joints
    notes: list[str] = field(default_factory=list)  # An importer adds what it assumes.

    @property
    def source(self) -> Path:
        """The file to name in a message."""
        return self.config or self.policy

    @cached_property
    def yaml(self) -> dict[str, Any]:
        """The config as plain values. Empty if there is none."""
        return read_yaml(self.config) if self.config else {}


# The keys of realgap's TOML, or None if the policy is not of this importer's trainer.
Importer = Callable[[Given], dict[str, Any] | None]
