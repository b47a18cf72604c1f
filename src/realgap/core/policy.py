"""A trained controller, stored as plain JSON."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.files import intact, read_json, write_json
from realgap.core.interface import Interface
from realgap.core.operations import KINDS
from realgap.core.program import Op, run

FORMAT_VERSION = 3  # A policy is written in the earliest format that holds it. 2 brought images.


@dataclass(frozen=True, eq=False)
class Policy:
    """The whole control step, from raw readings to commands."""

    interface: Interface
    network: tuple[Op, ...]  # from "observation" to "action", with the normaliser
    # One episode as the learner ran it: (steps, size) "readings", "goal", "memory", "command",
    # and with a camera "image", which is stored as float16.
    test_vectors: Mapping[str, np.ndarray] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ops(self) -> tuple[Op, ...]:
        return (*self.interface.observe, *self.network, *self.interface.act)

    @property
    def format_version(self) -> int:
        return max(2 if self.interface.image else 1, *(KINDS[o.kind].since for o in self.ops))

    @property
    def finite(self) -> bool:
        """Whether all its numbers are. Only a bound may be infinite."""
        constants = [item for step in self.ops for item in step.constants.items()]
        return all(
            not np.isnan(x).any() if name in ("low", "high") else np.isfinite(x).all()
            for name, x in (*constants, *self.test_vectors.items())
        )

    def step(
        self,
        readings: np.ndarray,
        goal: np.ndarray,
        memory: np.ndarray,
        image: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The commands and the next memory. All arrays but the image are (batch, size)."""
        values = self.interface.look(readings, goal, memory, image)
        run((*self.network, *self.interface.act), values)
        return values["command"], values["next_memory"]

    def to_dict(self) -> dict[str, Any]:
        return {
            "interface": self.interface.to_dict(),
            "network": [step.to_dict() for step in self.network],
            "test_vectors": {
                name: _packed(rows) if name == "image" else rows
                for name, rows in self.test_vectors.items()
            },
            "provenance": dict(self.provenance),
        }

    def save(self, path: Path) -> None:
        write_json(path, self.to_dict(), self.format_version)

    @staticmethod
    def load(path: str | Path) -> "Policy":
        path = Path(path)
        try:
            content = read_json(path, FORMAT_VERSION)
        except InputError:
            if path.suffix.lower() == ".json" or not path.is_file():
                raise
            raise InputError(f"{path} is no stored policy. Give a policy.json.") from None
        exported = {"drives": content["drives"]} if "drives" in content else {}
        with intact(path):
            policy = Policy(
                Interface.from_dict(content["interface"]),
                tuple(map(Op.from_dict, content["network"])),
                {
                    name: np.array(_unpacked(rows) if name == "image" else rows, np.float32)
                    for name, rows in content["test_vectors"].items()
                },
                {**content["provenance"], **exported},
            )
            if vectors := policy.test_vectors:  # Its parts must fit together.
                with np.errstate(all="ignore"):
                    given = (vectors[name][:1] for name in policy.interface.inputs)
                    policy.step(*given)[0].reshape(vectors["command"][:1].shape)
        return policy


def _packed(images: np.ndarray) -> list[str]:
    """As numbers, a few pictures would take more room than the network."""
    return [base64.b64encode(image.astype("<f2").tobytes()).decode() for image in images]


def _unpacked(lines: list[str]) -> list[np.ndarray]:
    return [np.frombuffer(base64.b64decode(line, validate=True), "<f2") for line in lines]
