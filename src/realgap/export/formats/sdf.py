"""The robot as SDFormat 1.11, for Gazebo Harmonic and later."""

import math
import re
from typing import Any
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
    in_ascii,
    stated,
    xml_text,
    xyz_rpy,
)
from realgap.export.formats.shapes import Mesh, Shape
from realgap.export.formats.tree import Drive, Joint, Link, Loop, Tree, pose_of, stand_in

TYPES = {"hinge": "revolute", "slide": "prismatic", "ball": "ball"}
CLOSED = 1e-4  # m or rad by which the ends of a loop may differ


def to_sdf(tree: Tree) -> Document:
    writer, joints = _Writer(tree), tree.joints
    lacks = tree.lacks | {
        "Gazebo has no armature, so there it turns with the link, and also loads the joints "
        "before it": [joint.name for joint in joints if joint.armature],
        "Gazebo's position controller applies kd to the target's speed too": [
            j.name for j in joints if j.drive and j.drive.mode == "position" and j.drive.kd
        ],
        "A ball joint has no limit, friction, damping or spring": [
            j.name
            for j in joints
            if j.kind == "ball" and (j.range != UNLIMITED or j.friction or j.damping or j.stiffness)
        ],
        "Of Gazebo's engines, only bullet-featherstone obeys a mimic joint": [
            j.name for j in joints if j.mimic
        ],
        "A loop is closed by a plugin that only Gazebo runs, with a link of next to no mass": [
            loop.name for loop in tree.loops if _closed(loop)
        ],
        "A loop that is not closed where all joints are zero is left open": [
            loop.name for loop in tree.loops if not _closed(loop)
        ],
    }
    return Document(xml_text(writer.root), lacks, writer.names.renamed, list(writer.meshes))


def _legal(name: str) -> str:
    """Joints' names are also parts of topics. Those like __model__ are the format's own."""
    word = re.sub(r"[^\w.-]", "_", in_ascii(name))
    return f"x{word}" if word.startswith("__") else word


def _closed(loop: Loop) -> bool:
    first, second = (link.pose @ pose for link, pose in loop.ends)
    return bool(np.abs(first - second)[:3, 0 if loop.rigid else 3 :].max() < CLOSED)


class _Writer:
    def __init__(self, tree: Tree) -> None:
        self.root = Element("sdf", {"version": "1.11", **NAMESPACES})
        self.model = add(self.root, "model", name="robot")
        self.names = names = Names(tree, _legal, ["world"], shared=True)
        self.meshes: dict[Mesh, None] = {}
        add(self.model, "pose", xyz_rpy(tree.origin))
        for link in tree.links:
            element = self._link(link)
            if tree.imu and tree.imu[0] is link:
                sensor = add(element, "sensor", name="imu", type="imu")
                add(sensor, "pose", xyz_rpy(tree.imu[1]))
        if not tree.floating:
            self._joint(names.new_joint("mount"), "fixed", "world", names.links[tree.links[0].name])
        for loop in filter(_closed, tree.loops):
            self._loop(loop)

    def _link(self, link: Link) -> Element:
        name, joint = self.names.links[link.name], link.joint
        element, inertial = self._body(name, link.pose, link.inertia)
        if joint and joint.armature:  # As added mass, it leaves the link's own inertia as fitted.
            added, axes = (
                add(inertial, "fluid_added_mass"),
                "xyz" if joint.kind == "slide" else "pqr",
            )
            matrix = np.eye(3) if joint.kind == "ball" else np.outer(joint.axis, joint.axis)
            for row, column in TENSOR.values():
                add(added, axes[row] + axes[column], joint.armature * matrix[row, column])
        for k, shape in enumerate(link.shapes):
            word = f"{_legal(shape.name)}_{k}"
            if shape.colour is not None:
                visual = self._shape(
                    add(element, "visual", name=f"{word}_visual"), shape, shape.mesh
                )
                colour = shape.colour.round(4)
                _fill(add(visual, "material"), ambient=colour, diffuse=colour)
            if shape.friction is not None:
                solid = self._shape(add(element, "collision", name=word), shape, shape.hull)
                _fill(add(solid, "surface/friction/ode"), mu=shape.friction, mu2=shape.friction)
        for frame, pose in link.frames.items():
            held = add(self.model, "frame", name=self.names.links[frame], attached_to=name)
            add(held, "pose", xyz_rpy(pose))
        if link.parent and joint:
            self._moving(joint, self.names.links[link.parent.name], name)
        return element

    def _body(self, name: str, pose: np.ndarray, values: np.ndarray) -> tuple[Element, Element]:
        mass, centre, tensor = inertia.unpack(values)
        element = _fill(add(self.model, "link", name=name), pose=xyz_rpy(pose))
        inertial = _fill(add(element, "inertial"), pose=xyz_rpy(pose_of(centre)), mass=mass)
        _fill(add(inertial, "inertia"), **{key: tensor[place] for key, place in TENSOR.items()})
        return element, inertial

    def _shape(self, element: Element, shape: Shape, mesh: Mesh | None) -> Element:
        add(element, "pose", xyz_rpy(shape.pose))
        geometry = add(element, f"geometry/{shape.kind}")
        if mesh:
            self.meshes[mesh] = None
            add(geometry, "uri", mesh.file)
        elif shape.kind == "box":
            add(geometry, "size", 2 * shape.size)
        else:
            add(geometry, "radius", shape.size[0])
            if shape.kind != "sphere":
                add(geometry, "length", 2 * shape.size[1])
        return element

    def _joint(self, name: str, kind: str, parent: str, child: str) -> Element:
        return _fill(add(self.model, "joint", name=name, type=kind), parent=parent, child=child)

    def _moving(self, joint: Joint, parent: str, child: str) -> None:
        name = self.names.joints[joint.name]
        element = self._joint(name, TYPES[joint.kind], parent, child)
        add(element, "pose", xyz_rpy(pose_of(joint.anchor)))
        if joint.kind == "ball":
            return
        axis = _fill(add(element, "axis"), xyz=joint.axis)
        dynamics = _fill(add(axis, "dynamics"), damping=joint.damping, friction=joint.friction)
        if joint.stiffness:
            _fill(dynamics, spring_stiffness=joint.stiffness, spring_reference=joint.spring_rest)
        # No top speed is written: Gazebo would enforce it, and the fitted simulator does not.
        limits = dict(zip(("lower", "upper"), joint.range, strict=True))
        limits["effort"] = joint.drive.max_effort if joint.drive else math.inf
        _fill(add(axis, "limit"), **{key: x for key, x in limits.items() if math.isfinite(x)})
        if joint.mimic:
            leader, multiplier, offset = joint.mimic
            mimic = add(axis, "mimic", joint=self.names.joints[leader.name])
            _fill(mimic, multiplier=multiplier, offset=offset, reference=0)
        if joint.armature:
            add(element, "drake:rotor_inertia", joint.armature)
        if joint.drive:
            add(element, "realgap:drive", **stated(joint.drive))
            self._controller(name, joint.drive, joint.home)

    def _controller(self, joint: str, drive: Drive, home: float) -> None:
        most = min(drive.max_effort, 1e9)  # Gazebo's default of 1,000 would clip a strong one.
        common = {"joint_name": joint, "i_gain": 0, "cmd_max": most, "cmd_min": -most}
        if drive.mode == "position":
            gains = {"p_gain": drive.kp, "d_gain": drive.kd, "initial_position": home}
            self._plugin("JointPositionController", **common, **gains)
        elif drive.mode == "velocity":
            self._plugin("JointController", **common, p_gain=drive.kd, use_force_commands="true")
        else:
            self._plugin("ApplyJointForce", joint_name=joint)

    def _loop(self, loop: Loop) -> None:
        """Gazebo refuses a loop of joints, but its plugin can weld two branches together."""
        (first, pose), (second, _) = sorted(loop.ends, key=lambda end: end[0].parent is not None)
        names, end = self.names, self.names.links[first.name]
        if not loop.rigid:
            self._body(
                pin := names.new_link(f"{loop.name}_pin"), first.pose @ pose, stand_in(second)
            )
            self._joint(names.new_joint(loop.name), "ball", end, pin)
            end = pin
        child = names.links[second.name]
        self._plugin("DetachableJoint", parent_link=end, child_model="__model__", child_link=child)

    def _plugin(self, system: str, **settings: Any) -> None:
        file = "gz-sim" + re.sub("(?=[A-Z])", "-", system).lower() + "-system"
        _fill(
            add(self.model, "plugin", filename=file, name=f"gz::sim::systems::{system}"), **settings
        )


def _fill(element: Element, /, **children: Any) -> Element:
    for tag, value in children.items():
        add(element, tag, value)
    return element
