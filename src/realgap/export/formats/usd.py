"""The robot as USD text: UsdPhysics, with PhysX's schemas for what that lacks.

Angles are in degrees, and so gains and viscous friction are per degree. It is written directly,
since `mujoco-usd-converter` needs MuJoCo 3, and so that it takes no extra.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from realgap.core import inertia
from realgap.core.robot import UNLIMITED
from realgap.export.formats.document import Document, Names, in_ascii, spelled, stated
from realgap.export.formats.shapes import Mesh, Shape, rows
from realgap.export.formats.tree import Joint, Link, Tree, pose_of, within
from realgap.importers.mjcf import unique
from realgap.sim.rig import inertial_fields

HEADER = """#usda 1.0
(
    defaultPrim = "robot"
    kilogramsPerUnit = 1
    metersPerUnit = 1
    upAxis = "Z"
)
"""
TYPES = {"hinge": "Revolute", "slide": "Prismatic", "ball": "Spherical"}
ROOT = ["PhysicsArticulationRootAPI", "PhysxArticulationAPI"]
ALONE = "bool physxArticulation:enabledSelfCollisions = 0"
Lines = list[str]


def to_usd(tree: Tree) -> Document:
    writer, joints = _Writer(tree), tree.joints
    lacks = tree.lacks | {
        "A spring on a joint that has a servo is left out": [
            j.name for j in joints if j.stiffness and j.drive and j.drive.mode != "torque"
        ],
        "A ball joint has no spring, and its limit is a cone that leaves the twist free": [
            j.name for j in joints if j.kind == "ball" and (j.stiffness or j.range != UNLIMITED)
        ],
        "PhysX lets a hinge mimic or be mimicked only if it has limits": [
            end.name
            for j in joints
            for end in ((j, j.mimic[0]) if j.mimic else ())
            if end.kind == "hinge" and end.range == UNLIMITED
        ],
    }
    return Document("\n".join([HEADER, *writer.lines, ""]), lacks, writer.names.renamed)


def _legal(name: str) -> str:
    return re.sub(r"^(?=\d|$)|\W", "_", in_ascii(name))


class _Writer:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.names = tree, Names(tree, _legal, ["joints", "meshes", "materials"])
        self.meshes: dict[Mesh, None] = {}
        self.materials: dict[float, str] = {}  # by friction
        body = [*_placed(tree.origin), *(line for link in tree.links for line in self._link(link))]
        body += _prim('def Scope "joints"', self._joints())
        body += _prim(
            'def Scope "materials"', [x for m in self.materials.items() for x in _material(*m)]
        )
        body += _prim(
            'class Scope "meshes"', [line for mesh in self.meshes for line in _mesh(mesh)]
        )
        self.lines = _prim('def Xform "robot"', body, more='kind = "component"')

    def _path(self, link: Link) -> str:
        return f"</robot/{self.names.links[link.name]}>"

    def _link(self, link: Link) -> Lines:
        mass, centre, moments, axes = inertial_fields(*inertia.unpack(link.inertia)).values()
        schemas = ["PhysicsRigidBodyAPI", "PhysicsMassAPI", "PhysxRigidBodyAPI"]
        body = [
            *_placed(link.pose),
            _set("float physics:mass", mass),
            _set("point3f physics:centerOfMass", centre),
            _set("float3 physics:diagonalInertia", moments),
            _set("quatf physics:principalAxes", axes),
            "float physxRigidBody:angularDamping = 0",  # PhysX would add 0.05.
        ]
        if self.tree.floating and not link.parent:
            schemas, body = schemas + ROOT, [*body, ALONE]
        taken = {self.names.links[frame] for frame in link.frames}
        for frame, pose in link.frames.items():
            body += _prim(f'def Xform "{self.names.links[frame]}"', _placed(pose))
        for shape in link.shapes:
            if shape.colour is not None or shape.friction is not None:
                body += self._shape(unique(_legal(shape.name), taken), shape)
        return _prim(f'def Xform "{self.names.links[link.name]}"', body, schemas)

    def _shape(self, name: str, shape: Shape) -> Lines:
        radius, half, _ = shape.size
        kind, schemas, more = shape.kind.capitalize(), [], ""
        if mesh := shape.hull if shape.colour is None else shape.mesh:
            self.meshes[mesh], body = None, _placed(shape.pose)
            more = f"prepend references = </robot/meshes/{mesh.name}>"
        elif shape.kind == "box":
            kind, body = "Cube", [*_placed(shape.pose, shape.size), "double size = 2"]
        else:
            reach = {"sphere": radius, "cylinder": half, "capsule": half + radius}[shape.kind]
            corner = np.array([radius, radius, reach])
            body = [*_placed(shape.pose), _set("double radius", radius), _extent(-corner, corner)]
            body += [_set("double height", 2 * half)] * (shape.kind != "sphere")
        if shape.colour is None:
            body.append('uniform token purpose = "guide"')
        else:
            body.append(f"color3f[] primvars:displayColor = [({spelled(shape.colour[:3], ', ')})]")
            body.append(f"float[] primvars:displayOpacity = [{spelled(shape.colour[3])}]")
        if shape.friction is not None:
            material = self.materials.setdefault(shape.friction, f"surface{len(self.materials)}")
            schemas = ["PhysicsCollisionAPI", "MaterialBindingAPI"]
            body.append(f"rel material:binding:physics = </robot/materials/{material}>")
            if mesh:
                schemas.append("PhysicsMeshCollisionAPI")
                body.append('uniform token physics:approximation = "convexHull"')
        return _prim(f'def {kind} "{name}"', body, schemas, more)

    def _joints(self) -> Lines:
        lines, base = [], self.tree.links[0]
        if not self.tree.floating:
            ends = self._ends((None, base.pose), (base, np.eye(4)))
            name = self.names.new_joint("root_joint")
            lines += _prim(f'def PhysicsFixedJoint "{name}"', [*ends, ALONE], ROOT)
        for link in self.tree.links:
            if link.parent and link.joint:
                lines += self._joint(link.joint, link.parent, link)
        for loop in self.tree.loops:
            kind, name = "Fixed" if loop.rigid else "Spherical", self.names.new_joint(loop.name)
            body = [*self._ends(*loop.ends), "uniform bool physics:excludeFromArticulation = 1"]
            lines += _prim(f'def Physics{kind}Joint "{name}"', body)
        return lines

    def _ends(self, *ends: tuple[Link | None, np.ndarray]) -> Lines:
        lines = []
        for k, (link, pose) in enumerate(ends):
            lines += [f"rel physics:body{k} = {self._path(link)}"] if link else []
            lines.append(_set(f"point3f physics:localPos{k}", pose[:3, 3].round(12)))
            lines.append(_set(f"quatf physics:localRot{k}", _quat(pose)))
        return lines

    def _joint(self, joint: Joint, parent: Link, link: Link) -> Lines:
        along, quat = np.argmax(joint.axis), np.zeros(4)
        if joint.kind != "ball" and joint.axis[along] != 1:  # An axis can only be X, Y or Z.
            along = np.intp(2)
            mujoco.mju_quatZ2Vec(quat, joint.axis)
        frame = pose_of(joint.anchor, quat if quat.any() else None)
        body = self._ends((parent, within(parent, link.pose) @ frame), (link, frame))
        body.append(f'uniform token physics:axis = "{"XYZ"[along]}"')
        scale, axis = _scale(joint), "linear" if joint.kind == "slide" else "angular"
        if joint.range != UNLIMITED:
            limits = ("coneAngle0", "coneAngle1") if joint.kind == "ball" else ("lower", "upper")
            ends = joint.range[1:] * 2 if joint.kind == "ball" else joint.range
            body += [
                _set(f"float physics:{k}Limit", scale * x)
                for k, x in zip(limits, ends, strict=True)
            ]
        # Isaac Sim before 5.0 reads only the first.
        schemas, numbers = ["PhysxJointAPI"], {"physxJoint:armature": joint.armature}
        for each in ("rotX", "rotY", "rotZ") if joint.kind == "ball" else (axis,):
            schemas.append(f"PhysxJointAxisAPI:{each}")
            numbers[f"physxJointAxis:{each}:armature"] = joint.armature
            numbers[f"physxJointAxis:{each}:staticFrictionEffort"] = joint.friction
            numbers[f"physxJointAxis:{each}:dynamicFrictionEffort"] = joint.friction
            numbers[f"physxJointAxis:{each}:viscousFrictionCoefficient"] = joint.damping / scale
        if joint.drive or (joint.stiffness and joint.kind != "ball"):
            schemas.append(f"PhysicsDriveAPI:{axis}")
            numbers |= {f"drive:{axis}:physics:{key}": x for key, x in _drive(joint).items()}
        if joint.mimic:  # PhysX holds position + gearing * the leader's + offset at zero.
            leader, multiplier, offset = joint.mimic
            schemas.append("PhysxMimicJointAPI:rotX")
            numbers["physxMimicJoint:rotX:gearing"] = -multiplier * scale / _scale(leader)
            numbers["physxMimicJoint:rotX:offset"] = -offset * scale
            leading = f"</robot/joints/{self.names.joints[leader.name]}>"
            body.append(f"rel physxMimicJoint:rotX:referenceJoint = {leading}")
        body += [_set(f"float {key}", number) for key, number in numbers.items()]
        if joint.drive:
            own = stated(joint.drive)
            body.append(f'custom token realgap:mode = "{own.pop("mode")}"')
            body += [_set(f"custom double realgap:{key}", number) for key, number in own.items()]
        head = f'def Physics{TYPES[joint.kind]}Joint "{self.names.joints[joint.name]}"'
        return _prim(head, body, schemas)


def _scale(joint: Joint) -> float:
    """USD's units of position in one of ours."""
    return 1.0 if joint.kind == "slide" else math.degrees(1)


def _drive(joint: Joint) -> dict[str, float]:
    """Its servo, or else its spring. A torque is applied beside the drive."""
    scale, drive = _scale(joint), joint.drive
    if not drive or (joint.stiffness and drive.mode == "torque"):
        return {"stiffness": joint.stiffness / scale, "targetPosition": joint.spring_rest * scale}
    gains = {"stiffness": drive.kp / scale, "damping": drive.kd / scale}
    return gains | {"targetPosition": joint.home * scale, "maxForce": drive.max_effort}


def _material(friction: float, name: str) -> Lines:
    body = [_set(f"float physics:{kind}Friction", friction) for kind in ("static", "dynamic")]
    return _prim(f'def Material "{name}"', body, ["PhysicsMaterialAPI"])


def _mesh(mesh: Mesh) -> Lines:
    body = [
        _extent(mesh.points.min(axis=0), mesh.points.max(axis=0)),
        f"int[] faceVertexCounts = [{('3, ' * len(mesh.faces))[:-2]}]",
        f"int[] faceVertexIndices = [{rows('%d, %d, %d, ', mesh.faces)[:-2]}]",
        f"point3f[] points = [{rows('(%.7g, %.7g, %.7g), ', mesh.points)[:-2]}]",
        'uniform token subdivisionScheme = "none"',
    ]
    return _prim(f'def Mesh "{mesh.name}"', body)


def _extent(low: np.ndarray, high: np.ndarray) -> str:
    return f"float3[] extent = [({spelled(low, ', ')}), ({spelled(high, ', ')})]"


def _placed(pose: np.ndarray, scale: Any = (1, 1, 1)) -> Lines:
    """The three operations that Isaac Lab expects, in its order."""
    return [
        _set("double3 xformOp:translate", pose[:3, 3].round(12)),
        _set("quatd xformOp:orient", _quat(pose)),
        _set("double3 xformOp:scale", scale),
        'uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:orient", "xformOp:scale"]',
    ]


def _quat(pose: np.ndarray) -> np.ndarray:
    mujoco.mju_mat2Quat(quat := np.zeros(4), pose[:3, :3].ravel())
    return quat.round(12)


def _set(attribute: str, value: Any) -> str:
    text = spelled(value, ", ")
    return f"{attribute} = ({text})" if np.ndim(value) else f"{attribute} = {text}"


def _prim(head: str, body: Lines, schemas: Sequence[str] = (), more: str = "") -> Lines:
    applied = ", ".join(f'"{schema}"' for schema in schemas)
    about = [
        f"    {line}" for line in (applied and f"prepend apiSchemas = [{applied}]", more) if line
    ]
    opening = [f"{head} (", *about, ")"] if about else [head]
    return ["", *opening, "{", *(line and f"    {line}" for line in body), "}"]
