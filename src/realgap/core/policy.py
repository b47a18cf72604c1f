"""A trained controller, stored as plain JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.files import intact, read_json, write_json
from realgap.core.interface import Interface
from realgap.core.program import Op, run

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Policy:
    """The whole control step, from raw readings to limited commands."""

    interface: Interface
    network: tuple[Op, ...]  # from "observation" to "action", with the normaliser
    # One episode as the learner ran it: (steps, size) "readings", "goal", "memory", "command".
    test_vectors: Mapping[str, np.ndarray] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ops(self) -> tuple[Op, ...]:
        return (*self.interface.observe, *self.network, *self.interface.act)

    def step(
        self, readings: np.ndarray, goal: np.ndarray, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The commands and the next memory. All arrays are (batch, size)."""
        values = self.interface.look(readings, goal, memory)
        run((*self.network, *self.interface.act), values)
        return values["command"], values["next_memory"]

    def to_dict(self) -> dict[str, Any]:
        return {
            "interface": self.interface.to_dict(),
            "network": [step.to_dict() for step in self.network],
            "test_vectors": dict(self.test_vectors),
            "provenance": dict(self.provenance),
        }

    def save(self, path: Path) -> None:
        write_json(path, self.to_dict(), FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Policy":
        content = read_json(Path(path), FORMAT_VERSION)
        with intact(path):
            return Policy(
                Interface.from_dict(content["interface"]),
                tuple(map(Op.from_dict, content["network"])),
                {
                    name: np.array(rows, np.float32)
                    for name, rows in content["test_vectors"].items()
                },
                content["provenance"],
            )
