"""What the writers share: their result, legal names, and numbers and XML as text."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from realgap.export.formats.shapes import Mesh
from realgap.export.formats.tree import Drive, Lacks, Tree
from realgap.importers.mjcf import unique

NAMESPACES = {"xmlns:drake": "http://drake.mit.edu", "xmlns:realgap": "urn:realgap"}
TENSOR = {"ixx": (0, 0), "ixy": (0, 1), "ixz": (0, 2), "iyy": (1, 1), "iyz": (1, 2), "izz": (2, 2)}


@dataclass(frozen=True)
class Document:
    text: str
    lacks: Lacks
    renamed: dict[str, dict[str, str]]
    meshes: list[Mesh] = field(default_factory=list)  # the files that it names


class Names:
    """What a format calls each joint, and each link or frame. A legal name stays if it is free.

    With `shared`, no link may have a joint's name. The joint keeps it, since policies use that.
    """

    def __init__(
        self, tree: Tree, legal: Callable[[str], str], reserved: Iterable[str], shared: bool = False
    ) -> None:
        self.legal, self.links_taken = legal, set(reserved)
        self.joints_taken = self.links_taken if shared else set()
        self.joints = self._given([joint.name for joint in tree.joints], self.joints_taken, "joint")
        links = [name for link in tree.links for name in (link.name, *link.frames)]
        self.links = self._given(links, self.links_taken, "link")

    def new_link(self, wish: str) -> str:
        return unique(self.legal(wish), self.links_taken)

    def new_joint(self, wish: str) -> str:
        return unique(self.legal(wish), self.joints_taken)

    @property
    def renamed(self) -> dict[str, dict[str, str]]:
        groups = {"joints": self.joints, "links": self.links}
        return {key: {a: b for a, b in own.items() if a != b} for key, own in groups.items()}

    def _given(self, wishes: list[str], taken: set[str], kind: str) -> dict[str, str]:
        given = {wish: wish for wish in wishes if wish == self.legal(wish) and wish not in taken}
        taken.update(given)
        for wish in (wish for wish in wishes if wish not in given):
            word = self.legal(wish)
            given[wish] = unique(f"{word}_{kind}" if word in taken else word, taken)
        return given


def in_ascii(name: str) -> str:
    """Letters of other scripts by their numbers, so that their names stay apart."""
    return "".join(letter if letter.isascii() else f"u{ord(letter):04x}" for letter in name)


def spelled(value: Any, between: str = " ") -> str:
    if isinstance(value, str):
        return value
    return between.join(f"{number + 0.0:.12g}" for number in np.ravel(value).tolist())


def stated(drive: Drive) -> dict[str, Any]:
    """The drive's values, which no format has a standard place for."""
    return {key: value for key, value in asdict(drive).items() if value != math.inf}


def add(parent: Element, path: str, text: Any = None, /, **attributes: Any) -> Element:
    """New elements, each inside the one before it in `path`. The last is filled and returned."""
    for tag in path.split("/"):
        parent = ElementTree.SubElement(parent, tag)
    parent.attrib |= {key: spelled(value) for key, value in attributes.items()}
    parent.text = None if text is None else spelled(text)
    return parent


def xml_text(root: Element) -> str:
    ElementTree.indent(root)
    return f'<?xml version="1.0"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def xyz_rpy(pose: np.ndarray) -> np.ndarray:
    """(2, 3). The roll is found after the yaw is undone, so it is exact at any pitch."""
    turn = pose[:3, :3].round(14) + 0.0
    yaw = math.atan2(turn[1, 0], turn[0, 0])
    cos, sin = math.cos(yaw), math.sin(yaw)
    ahead, across = cos * turn[0] + sin * turn[1], cos * turn[1] - sin * turn[0]
    angles = math.atan2(-across[2], across[1]), math.atan2(-turn[2, 0], ahead[0]), yaw
    return np.array([pose[:3, 3], angles]).round(12)
