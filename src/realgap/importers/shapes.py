"""A URDF's collision and visual shapes as MuJoCo geoms."""

import os
from pathlib import Path

import mujoco
import numpy as np

from realgap.core.errors import unknown
from realgap.importers.assets import convert_mesh, find_file, store
from realgap.importers.document import Node
from realgap.importers.notes import Notes

VISUAL, COLLISION = 2, 3  # geom groups, as in MuJoCo Menagerie; viewers hide group 3
SHAPES = ("box", "sphere", "cylinder", "capsule", "mesh")


def pose(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """The position and quaternion of the node's <origin>."""
    return frame(node.child("origin"))


def frame(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """From `xyz`, and from `rpy` or URDF 1.1's `quat_xyzw`."""
    quat = np.empty(4)
    mujoco.mju_euler2Quat(quat, node.numbers("rpy", 3, "0 0 0"), "XYZ")
    if "quat_xyzw" in node.attrib:
        stated = np.roll(node.numbers("quat_xyzw", 4), 1)
        if abs((length := np.linalg.norm(stated)) - 1) > 0.05:
            raise node.error(f"quat_xyzw has the length {length:.3g}, not 1. Correct it.")
        if quat[1:].any() and abs(quat @ stated / length) < 1 - 1e-6:
            raise node.error("rpy and quat_xyzw give different rotations. Keep one.")
        quat = stated / length
    return node.numbers("xyz", 3, "0 0 0"), quat


class Shapes:
    """Adds geoms to one model, converting each mesh once."""

    def __init__(self, spec: mujoco.MjSpec, robot: Node, folder: Path, notes: Notes) -> None:
        self.spec, self.folder, self.notes = spec, folder, notes
        self.weighed = any(mass.number("value") for mass in robot.all("link/inertial/mass"))
        self.colours = {m.get("name"): m for m in robot.all(".//material[color]") if m.get("name")}
        self.assets: dict[str, bytes] = {}
        self.files: dict[tuple[str, bool], str | None] = {}
        self.meshes: dict[tuple[str, tuple[float, ...]], str] = {}

    def add(self, body: mujoco.MjsBody, link: Node) -> None:
        """Unless the file states masses, they come from solid shapes, or else visual ones."""
        solid = [geom for node in link.all("collision") if (geom := self._geom(body, node))]
        seen = [geom for node in link.all("visual") if (geom := self._geom(body, node))]
        if link.all("collision") and not solid:
            self.notes.add("No collision shape is left, so these links touch nothing", body.name)
        for geom in solid:
            geom.group = COLLISION if seen else 0
        for geom in seen:
            geom.group, geom.contype, geom.conaffinity = VISUAL, 0, 0
            if solid or self.weighed:
                geom.density = 0

    def _geom(self, body: mujoco.MjsBody, node: Node) -> mujoco.MjsGeom | None:
        shape = next(iter(node.all("geometry/*")), None)
        if shape is None or shape.tag not in SHAPES:
            if shape is not None and shape.tag.lower() in SHAPES:
                raise unknown("shape", shape.tag, SHAPES, shape.place)
            self.notes.add("Dropped a shape that is empty or not part of URDF, on", body.name)
            return None
        mesh, size = "", np.zeros(3)
        if shape.tag == "mesh":
            if not (mesh := self._mesh(shape, hull=node.tag == "collision")):
                return None
        else:
            stated = _size(shape)
            if min(stated) <= 0:
                self.notes.add("Dropped a shape with no size, on", body.name)
                return None
            size[: len(stated)] = stated
        kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.tag.upper()}")
        geom = body.add_geom(type=kind, size=size, meshname=mesh)
        geom.pos, geom.quat = pose(node)
        material = node.child("material")
        if not material.all("color"):
            material = self.colours.get(material.get("name"), material)
        if len(material.child("color").get("rgba", "").split()) == 4:
            geom.rgba = material.child("color").numbers("rgba", 4).clip(0, 1)
        return geom

    def _mesh(self, shape: Node, hull: bool) -> str:
        """The name of the mesh, or nothing if it cannot be had."""
        address = shape.word("filename")
        if (address, hull) not in self.files:
            self.files[address, hull] = self._convert(address, hull)
        uniform = len(shape.get("scale", "").split()) == 1
        scale = tuple(shape.numbers("scale", 1 if uniform else 3, "1 1 1") * np.ones(3))
        if not (key := self.files[address, hull]):
            return ""
        if 0 in scale:
            self.notes.add("Dropped meshes whose scale is zero", address)
            return ""
        if (key, scale) not in self.meshes:
            name = self.meshes[key, scale] = f"{Path(key).stem}_{len(self.meshes)}"
            mesh = self.spec.add_mesh(name=name, file=key, scale=scale)
            if not hull:  # seldom closed, so it may have no volume of its own
                kinds = mujoco.mjtMeshInertia
                mesh.inertia = (
                    kinds.mjMESH_INERTIA_SHELL if self.weighed else kinds.mjMESH_INERTIA_CONVEX
                )
        return self.meshes[key, scale]

    def _convert(self, address: str, hull: bool) -> str | None:
        path, stated = find_file(address, self.folder)
        name = address.replace("\\", "/").rpartition("/")[2]
        if path is None:
            self.notes.add("Dropped meshes that were not found; stated inertias are kept", name)
            return None
        if not stated:
            found = os.path.relpath(path.parent, self.folder)
            self.notes.add("Meshes were not at their stated paths, but in", found)
        try:
            return store(self.assets, *convert_mesh(path, hull))
        except ValueError as cause:
            self.notes.add(f"Dropped a mesh because {cause}", name)
            return None


def _size(shape: Node) -> list[float]:
    """MuJoCo's sizes are radii and half lengths."""
    if shape.tag == "box":
        return list(shape.numbers("size", 3) / 2)
    if shape.tag == "sphere":
        return [shape.number("radius")]
    return [shape.number("radius"), shape.number("length") / 2]
