"""Reading MJCF into a model that needs no other file, and writing it without loss."""

import os
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from realgap.importers.assets import MAX_ASSET_BYTES, convert_mesh, find_file, store
from realgap.importers.document import Node, read_bytes
from realgap.importers.flatten import Source
from realgap.importers.notes import Notes
from realgap.sim.meshes import weighs

STAND_IN = 0.02  # m, the radius of the ball that keeps the mass of a missing mesh


def read_mjcf(root: Node, source: Source, notes: Notes) -> mujoco.MjSpec:
    spec = source.parse(root, notes)
    if len(spec.bodies) == 1:
        raise root.error("there is no <body>. If this file is only a part, name the main one.")
    spec.compiler.fusestatic = spec.compiler.discardvisual = False  # every part keeps its name
    name_everything(spec, notes)
    _gather_assets(spec, source.path.absolute().parent, notes)
    return spec


def write_mjcf(spec: mujoco.MjSpec) -> str:
    spec.compiler.savecompiled = False  # compiled values are rounded to six digits
    return str(spec.to_xml())


def add_site(body: mujoco.MjsBody, name: str, pos: np.ndarray, quat: np.ndarray) -> None:
    """A hidden site with exactly that pose, whatever the model's defaults say."""
    site = body.add_site(name=name, pos=pos, quat=quat, group=4)
    site.alt.type, site.fromto[0] = mujoco.mjtOrientation.mjORIENTATION_QUAT, np.nan


def name_everything(spec: mujoco.MjSpec, notes: Notes) -> None:
    """Parameters, logs and contacts refer to bodies, joints and geoms by name."""
    taken = {body.name for body in spec.bodies}
    for body in spec.bodies:
        body.name = body.name or unique("body", taken)
    taken = {geom.name for geom in spec.geoms}
    for geom in spec.geoms:
        geom.name = geom.name or unique(f"{geom.parent.name}_geom", taken)
    taken = {joint.name for joint in spec.joints}
    vertices = {name for flex in spec.flexes for name in (*flex.vertbody, *flex.nodebody)}
    for joint in spec.joints:
        if not joint.name:
            joint.name = unique(f"{joint.parent.name}_joint", taken)
            if joint.type != mujoco.mjtJoint.mjJNT_FREE and joint.parent.name not in vertices:
                notes.add("Joints with no name are named after their bodies", joint.name)


def unique(wish: str, taken: set[str]) -> str:
    """A name like `wish` that is not in `taken`, to which it is added."""
    name, copy = wish, 1
    while name in taken:
        copy += 1
        name = f"{wish}{copy}"
    taken.add(name)
    return name


def delete_geoms(spec: mujoco.MjSpec, geoms: list[mujoco.MjsGeom], notes: Notes) -> None:
    """Deletes the geoms, and the contact pairs and sensors that refer to them."""
    names, kind = {geom.name for geom in geoms}, mujoco.mjtObj.mjOBJ_GEOM
    for pair in spec.pairs:
        if names & {pair.geomname1, pair.geomname2}:
            spec.delete(pair)
            notes.add("Dropped the contact pairs of geoms that are gone")
    for sensor in spec.sensors:
        ends = (sensor.objtype, sensor.objname), (sensor.reftype, sensor.refname)
        if any(what == kind and name in names for what, name in ends):
            notes.add("Dropped the sensors of geoms that are gone", sensor.name or "unnamed")
            spec.delete(sensor)
    for geom in geoms:
        spec.delete(geom)


def _gather_assets(spec: mujoco.MjSpec, folder: Path, notes: Notes) -> None:
    """Moves every file into `spec.assets`, and drops what depends on a missing one."""
    assets: dict[str, bytes] = {}

    def fetch(asset: Any, file: str) -> str | None:
        asset.name = asset.name or Path(file).stem  # MuJoCo's default, before the file is renamed
        path, stated = find_file(file, folder)
        if path is None:
            return None
        if not stated:
            notes.add(
                "Files were not at their stated paths, but in", os.path.relpath(path.parent, folder)
            )
        content = read_bytes(path, MAX_ASSET_BYTES)
        if isinstance(asset, mujoco.MjsMesh) and not _native(path, content):
            try:
                return store(assets, *convert_mesh(path, hull=False))
            except ValueError as cause:
                notes.add(f"Dropped a mesh because {cause}", path.name)
                return None
        return store(assets, path.name, content)

    lost: dict[type, set[str]] = {}
    for asset in (*spec.meshes, *spec.hfields, *spec.skins, *spec.textures):
        texture = isinstance(asset, mujoco.MjsTexture)
        files = [asset.file, *(asset.cubefiles if texture else [])]
        keys = [file and fetch(asset, file) for file in files]
        if None in keys:
            notes.add("Dropped files that were not found", Path(files[keys.index(None)]).name)
            lost.setdefault(type(asset), set()).add(asset.name)
            spec.delete(asset)
            continue
        asset.file = keys[0]
        if texture:
            asset.cubefiles = keys[1:]
    spec.assets = assets

    for material in spec.materials:
        gone = lost.get(mujoco.MjsTexture, ())
        material.textures = ["" if name in gone else name for name in material.textures]
    meshes, fields = lost.get(mujoco.MjsMesh, ()), lost.get(mujoco.MjsHField, ())
    orphans = [geom for geom in spec.geoms if geom.meshname in meshes or geom.hfieldname in fields]
    _drop_shapes(spec, orphans, notes)


def _native(path: Path, content: bytes) -> bool:
    """Whether MuJoCo reads this mesh as it is: it does not read text STL, for one."""
    if path.suffix.lower() == ".stl":
        return len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")
    return path.suffix.lower() in (".obj", ".msh") and not content.startswith(b"version ")


def _drop_shapes(spec: mujoco.MjSpec, geoms: list[mujoco.MjsGeom], notes: Notes) -> None:
    gone = []
    for geom in geoms:
        body, heavy = geom.parent, weighs(spec, geom)
        if geom.contype or geom.conaffinity:
            notes.add("Collision shapes went with their meshes, on", body.name)
        if heavy and geom.mass > 0:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_SPHERE, np.array([STAND_IN, 0, 0])
            geom.meshname, geom.contype, geom.conaffinity = "", 0, 0
            notes.add(f"A ball of radius {STAND_IN} m keeps a missing mesh's mass, on", body.name)
            continue
        if heavy:
            notes.add(
                "Mass that came from a missing mesh is LOST; restore it or add an <inertial> to",
                body.name,
            )
        gone.append(geom)
    delete_geoms(spec, gone, notes)
