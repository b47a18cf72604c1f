"""The robot as URDF."""

import math
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from realgap.core import inertia
from realgap.core.robot import UNLIMITED
from realgap.export.formats.document import (
    NAMESPACES,
    TENSOR,
    Document,
    Names,
    add,
    stated,
    xml_text,
    xyz_rpy,
)
from realgap.export.formats.shapes import Mesh, Shape
from realgap.export.formats.tree import Joint, Link, Tree, pose_of, stand_in, within

NO_LIMIT = 1e6  # URDF wants a number


def to_urdf(tree: Tree) -> Document:
    writer, joints = _Writer(tree), tree.joints
    balls = [joint.name for joint in joints if joint.kind == "ball"]
    lacks = tree.lacks | {
        "Armature is in a tag that only Drake reads": [j.name for j in joints if j.armature],
        "A motor's gains are stated, but your controller must apply them": [
            j.name for j in joints if j.drive and j.drive.mode != "torque"
        ],
        "Springs are left out": [j.name for j in joints if j.stiffness],
        "A ball joint is three hinges with no limits, which lock at a pitch of 90°": balls,
        "Links of next to no mass are added at joints that are off their link's origin": [
            j.name for j in joints if j.anchor.any()
        ],
        "Loops are open, but to a reader of <constraint>": [loop.name for loop in tree.loops],
    }
    return Document(xml_text(writer.root), lacks, writer.names.renamed, list(writer.meshes))


class _Writer:
    def __init__(self, tree: Tree) -> None:
        self.root = Element("robot", {"name": "robot", **NAMESPACES})
        self.names = names = Names(tree, lambda name: name.replace("::", "_"), ["world"])
        self.meshes: dict[Mesh, None] = {}
        self.colours: dict[bytes, str] = {}
        for link in tree.links:
            self._link(link)
        if not tree.floating:
            add(self.root, "link", name="world")
            self._fixed("world", names.links[tree.links[0].name], tree.links[0].pose)
        for loop in tree.loops:
            kind = "fixed" if loop.rigid else "spherical"
            element = add(self.root, "constraint", name=names.new_joint(loop.name), type=kind)
            for side, (link, pose) in zip(("parent", "child"), loop.ends, strict=True):
                add(element, side, link=names.links[link.name])
                _origin(element, pose, f"{side}_origin")

    def _link(self, link: Link) -> None:
        name = self.names.links[link.name]
        element = self._body(name, link.inertia)
        for shape in link.shapes:
            if shape.colour is not None:
                for part in self._shape(element, "visual", shape, shape.mesh):
                    colour = self.colours.setdefault(
                        shape.colour.tobytes(), f"colour{len(self.colours)}"
                    )
                    add(add(part, "material", name=colour), "color", rgba=shape.colour.round(4))
            if shape.friction is not None:
                self._shape(element, "collision", shape, shape.hull)
        if frictions := [shape.friction for shape in link.shapes if shape.friction is not None]:
            surface = add(self.root, "gazebo", reference=name)
            for direction in ("mu1", "mu2"):
                add(surface, direction, max(frictions))
        if link.parent and link.joint:
            self._attach(link, link.joint, link.parent)
        for frame, pose in link.frames.items():
            self._body(self.names.links[frame], None)
            self._fixed(name, self.names.links[frame], pose)

    def _body(self, name: str, values: np.ndarray | None) -> Element:
        """Even a frame states its mass, or PyBullet would give it a kilogram."""
        mass, centre, tensor = (
            (0, np.zeros(3), np.zeros((3, 3))) if values is None else inertia.unpack(values)
        )
        inertial = add(element := add(self.root, "link", name=name), "inertial")
        _origin(inertial, pose_of(centre))
        add(inertial, "mass", value=mass)
        add(inertial, "inertia", **{key: tensor[place] for key, place in TENSOR.items()})
        return element

    def _shape(self, link: Element, role: str, shape: Shape, mesh: Mesh | None) -> list[Element]:
        radius, half, _ = shape.size
        pieces: list[tuple[str, dict, float]] = [("sphere", {"radius": radius}, 0.0)]
        if mesh:
            self.meshes[mesh], pieces = None, [("mesh", {"filename": mesh.file}, 0.0)]
        elif shape.kind == "box":
            pieces = [("box", {"size": 2 * shape.size}, 0.0)]
        elif shape.kind != "sphere":  # URDF has no capsule, so that is a cylinder and two balls.
            caps = [("sphere", {"radius": radius}, end) for end in (-half, half)]
            pieces = [("cylinder", {"radius": radius, "length": 2 * half}, 0.0)]
            pieces += caps * (shape.kind == "capsule")
        parts = [add(link, role) for _ in pieces]
        for part, (kind, sizes, height) in zip(parts, pieces, strict=True):
            _origin(part, shape.pose @ pose_of(np.array([0, 0, height])))
            add(part, f"geometry/{kind}", **sizes)
        return parts

    def _attach(self, link: Link, joint: Joint, parent: Link) -> None:
        """A joint must be at its child's origin, and turn about one axis or slide along it."""
        names, chain = self.names, {self.names.joints[joint.name]: joint}
        if joint.kind == "ball":
            hinge = replace(joint, kind="hinge", range=UNLIMITED)
            axes = zip("xyz", np.eye(3), strict=True)
            chain = {names.new_joint(f"{joint.name}_{a}"): replace(hinge, axis=v) for a, v in axes}
        above, own = names.links[parent.name], names.links[link.name]
        pose = within(parent, link.pose) @ pose_of(joint.anchor)
        for count, (name, each) in enumerate(chain.items(), 1):
            below = own
            if count < len(chain) or joint.anchor.any():
                self._body(below := names.new_link(f"{name}_pivot"), stand_in(link))
            self._moving(name, each, above, below, pose)
            above, pose = below, np.eye(4)
        if above != own:
            self._fixed(above, own, pose_of(-joint.anchor))

    def _joint(self, name: str, kind: str, parent: str, child: str, pose: np.ndarray) -> Element:
        element = add(self.root, "joint", name=name, type=kind)
        add(element, "parent", link=parent)
        add(element, "child", link=child)
        _origin(element, pose)
        return element

    def _fixed(self, parent: str, child: str, pose: np.ndarray) -> None:
        self._joint(self.names.new_joint(f"{child}_fixed"), "fixed", parent, child, pose)

    def _moving(self, name: str, joint: Joint, parent: str, child: str, pose: np.ndarray) -> None:
        turning = "continuous" if joint.range == UNLIMITED else "revolute"
        kind = "prismatic" if joint.kind == "slide" else turning
        element = self._joint(name, kind, parent, child, pose)
        add(element, "axis", xyz=joint.axis)
        limits = {"effort": joint.drive.max_effort if joint.drive else math.inf}
        limits["velocity"] = joint.max_speed
        if kind != "continuous":
            limits["lower"], limits["upper"] = joint.range
        add(element, "limit", **{key: np.clip(x, -NO_LIMIT, NO_LIMIT) for key, x in limits.items()})
        add(element, "dynamics", damping=joint.damping, friction=joint.friction)
        if joint.mimic:
            leader, multiplier, offset = joint.mimic
            leading = self.names.joints[leader.name]
            add(element, "mimic", joint=leading, multiplier=multiplier, offset=offset)
        if joint.drive:
            add(element, "realgap:drive", **stated(joint.drive))
        if joint.drive or joint.armature:
            gear = add(self.root, "transmission", name=f"{name}_transmission")
            add(gear, "type", "transmission_interface/SimpleTransmission")
            mode = joint.drive.mode.replace("torque", "effort") if joint.drive else "effort"
            interface = f"hardware_interface/{mode.capitalize()}JointInterface"
            add(add(gear, "joint", name=name), "hardwareInterface", interface)
            motor = add(gear, "actuator", name=name)
            add(motor, "mechanicalReduction", 1)
            add(motor, "drake:rotor_inertia", value=joint.armature)


def _origin(parent: Element, pose: np.ndarray, tag: str = "origin") -> None:
    xyz, rpy = xyz_rpy(pose)
    add(parent, tag, xyz=xyz, rpy=rpy)
