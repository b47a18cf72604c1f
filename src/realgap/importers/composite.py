"""MuJoCo 3's <composite type="cable">, which MuJoCo 4 has dropped, as the bodies that it made.

They keep their names, so whatever refers to them still does.
"""

from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from realgap.importers.document import Node
from realgap.importers.notes import Notes
from realgap.sim.soft import CABLE

PLUGIN = "mujoco.elasticity.cable"
MOST = 200  # vertices
FLEXCOMP = "Write it as a <flexcomp>."
# A composite's parts ignore the model's defaults.
JOINT = dict.fromkeys(("damping", "stiffness", "armature", "frictionloss", "margin"), "0")
JOINT |= {"class": "main", "pos": "0 0 0", "range": "0 0", "limited": "auto", "group": "3"}
GEOM = dict.fromkeys(("margin", "gap", "group", "priority"), "0")
GEOM |= {"class": "main", "contype": "1", "conaffinity": "1", "condim": "3"}
GEOM |= {"friction": "1 0.005 0.0001", "solref": "0.02 1", "solimp": "0.9 0.95 0.001"}


def expand_composites(root: Node, notes: Notes) -> None:
    for parent in root.all(".//composite/.."):
        for composite in parent.all("composite"):
            parent[list(parent).index(composite)] = _cable(root, composite, notes)
    for extension in root.all("extension"):
        extension[:] = [plugin for plugin in extension if plugin.get("plugin") != PLUGIN]


def _cable(root: Node, composite: Node, notes: Notes) -> Node:
    """The first body, which holds the rest."""
    if (kind := composite.word("type")) != "cable":
        raise composite.error(f'MuJoCo no longer has <composite type="{kind}">. {FLEXCOMP}')
    prefix, initial = composite.get("prefix", ""), composite.get("initial", "ball")
    if initial not in ("none", "ball", "free"):
        raise composite.error(f'initial="{initial}" must be none, ball or free.')
    points, name = _points(composite), prefix.strip("_/:") or "cable"
    lengths, frames = np.linalg.norm(np.diff(points, axis=0), axis=1), _frames(points)
    rigidity = _rigidity(root, composite, curved=not frames.approx_equal(frames[0]).all())
    joint = JOINT | composite.child("joint").attrib
    joint.pop("kind", None)

    def add(parent: Node, tag: str, **attributes: object) -> Node:
        parent.append(node := Node(tag, {key: _text(value) for key, value in attributes.items()}))
        node.place = composite.place
        return node

    body, contact = (holder := Node("holder")), add(root, "contact")
    for k, length in enumerate(lengths):
        label = "first" if k == 0 else "last" if k == len(lengths) - 1 else k
        turn = frames[k - 1].inv() * frames[k] if k else frames[0]
        pose = {"pos": [lengths[k - 1], 0, 0] if k else points[0]}
        pose["quat"] = turn.as_quat(scalar_first=True)
        parent, body = body, add(body, "body", name=f"{prefix}B_{label}", **pose)
        if k or initial == "ball":
            spring = float(joint["stiffness"]) + (rigidity / lengths[k - 1] if k else 0)
            own = joint | {"stiffness": spring, "type": "ball"}
            add(body, "joint", name=f"{prefix}J_{label}", **own)
        elif initial == "free":
            add(body, "freejoint", name=f"{prefix}J_{label}")
        add(body, "geom", name=f"{prefix}G{k}", **_shape(composite.child("geom"), length))
        site = {"class": "main", "group": 3} | composite.child("site").attrib
        if isinstance(label, str):
            add(body, "site", name=f"{prefix}S_{label}", pos=[length * bool(k), 0, 0], **site)
        if k == (initial == "none"):
            add(body, "site", name=CABLE + name, group=5)
        if k:
            add(contact, "exclude", body1=parent.word("name"), body2=body.word("name"))
    notes.add("MuJoCo 4 has no <composite>, so it becomes the chain that MuJoCo 3 made of it", name)
    if rigidity:
        notes.add("Springs replace the cable plugin, and resist twist as they do bending, in", name)
    if composite.all("skin"):
        notes.add("A composite's skin is left out", name)
    return holder.all("body")[0]


def _points(composite: Node) -> np.ndarray:
    """(vertices, 3) in the parent's frame."""
    if given := len(composite.get("vertex", "").split()):
        points = composite.numbers("vertex", 3 * (given // 3) or 3).reshape(-1, 3)
    else:
        count = int(np.clip(_padded(composite, "count", [1, 1, 1])[0], 0, MOST + 1))
        length, radius, turns = _padded(composite, "size", [1, 0, 0])
        s = np.linspace(0, 1, count)
        shapes = {"s": length * s, "0": 0 * s, "cos(s)": radius * np.cos(np.pi * turns * s)}
        shapes["sin(s)"] = radius * np.sin(np.pi * turns * s)
        curve = [*composite.get("curve", "").split(), "0", "0", "0"][:3]
        if not set(curve) <= set(shapes):
            raise composite.error(f"each part of `curve` must be one of {', '.join(shapes)}.")
        points = np.column_stack([shapes[word] for word in curve])
    if not 3 <= len(points) <= MOST or not np.diff(points, axis=0).any(axis=1).all():
        raise composite.error(f"a cable needs 3 to {MOST} vertices, each apart from the last.")
    turn = Rotation.from_quat(composite.numbers("quat", 4, "1 0 0 0"), scalar_first=True)
    return turn.apply(points) + composite.numbers("offset", 3, "0 0 0")


def _frames(points: np.ndarray) -> Rotation:
    """Of each segment: x runs along it, and the first's y points into its bend. None is twisted."""
    along = np.diff(points, axis=0)
    if np.linalg.norm(np.cross(*along[:2])) > 1e-9 * along[0] @ along[0]:
        frames = [Rotation.align_vectors(along[:2], np.eye(2, 3), [np.inf, 1])[0]]
    else:
        frames = [Rotation.align_vectors(along[0], [1, 0, 0])[0]]
    for before, after in pairwise(along):
        frames.append(Rotation.align_vectors(after, before)[0] * frames[-1])
    return Rotation.concatenate(frames)


def _shape(geom: Node, length: float) -> dict[str, object]:
    kind, (radius, wide, thick) = geom.get("type"), _padded(geom, "size", [0.005, 0, 0])
    if kind not in ("capsule", "cylinder", "box"):
        raise geom.error("a cable's <geom> must be a capsule, a cylinder or a box.")
    own: dict[str, object] = {"fromto": [0, 0, 0, length, 0, 0], "size": radius}
    volume = np.pi * radius**2 * (length + (kind == "capsule") * 4 / 3 * radius)
    if kind == "box":
        own = {"pos": [length / 2, 0, 0], "size": [length / 2, wide, thick]}
        volume = 4 * length * wide * thick
    return {**GEOM, "mass": geom.number("density", "1000") * volume, **geom.attrib, **own}


def _rigidity(root: Node, composite: Node, curved: bool) -> float:
    """E I in N m², or zero without the plugin."""
    if not composite.all("plugin"):
        return 0.0
    plugin, geom = composite.child("plugin"), composite.child("geom")
    shared = [
        i for i in root.all("extension/plugin/instance") if i.get("name") == plugin.get("instance")
    ]
    config = {c.get("key"): c for holder in (*shared, plugin) for c in holder.all("config")}
    if geom.get("type") == "box":
        raise plugin.error(f"a ball joint cannot bend as an elastic ribbon does. {FLEXCOMP}")
    if curved and "flat" in config and config["flat"].get("value") == "true":
        raise plugin.error(f"a curved cable can only be at rest as it is drawn. {FLEXCOMP}")
    modulus = config["bend"].number("value") if "bend" in config else 0.0
    return modulus * np.pi * _padded(geom, "size", [0.005, 0, 0])[0] ** 4 / 4


def _padded(node: Node, attribute: str, defaults: list[float]) -> np.ndarray:
    given = min(len(node.get(attribute, "").split()), len(defaults))
    return np.array([*(node.numbers(attribute, given) if given else ()), *defaults[given:]])


def _text(value: object) -> str:
    return value if isinstance(value, str) else " ".join(map(repr, np.ravel(value).tolist()))  # type: ignore[call-overload]
