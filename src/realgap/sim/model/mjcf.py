"""Reading MJCF into a model that needs no other file, and writing it without loss."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.sim.model.assets import MAX_ASSET_BYTES, convert_mesh, find_file, store
from realgap.sim.model.document import Node, read_bytes, read_xml
from realgap.sim.model.notes import Notes

MAX_INCLUDES = 1000
MAX_COPIES = 10_000  # of any one element, through nested <replicate>
STAND_IN = 0.02  # m, the radius of the ball that keeps the mass of a missing mesh


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Reports MuJoCo's refusals as faults of that file."""
    try:
        yield
    except (ValueError, mujoco.FatalError) as error:
        cause = "; ".join(re.sub(r"(XML )?Error: ", "", str(error)).strip().splitlines())
        raise InputError(f"{path}: MuJoCo refuses the model: {cause}. Correct that.") from None


def read_mjcf(root: Node, path: Path, notes: Notes) -> mujoco.MjSpec:
    _check(root, path.parent, path.parent, (path.resolve(),), [])
    spec = mujoco.MjSpec.from_file(str(path))
    if len(spec.bodies) == 1:
        raise root.error("there is no <body>. If this file is only a part, name the main one.")
    name_everything(spec, notes)
    _gather_assets(spec, path.parent.absolute(), notes)
    return spec


def write_mjcf(spec: mujoco.MjSpec) -> str:
    spec.compiler.savecompiled = False  # compiled values are rounded to six digits
    return str(spec.to_xml())


def name_everything(spec: mujoco.MjSpec, notes: Notes) -> None:
    """Parameters, logs and contacts refer to bodies, joints and geoms by name."""
    taken = {body.name for body in spec.bodies}
    for body in spec.bodies:
        body.name = body.name or unique("body", taken)
    taken = {geom.name for geom in spec.geoms}
    for geom in spec.geoms:
        geom.name = geom.name or unique(f"{geom.parent.name}_geom", taken)
    taken = {joint.name for joint in spec.joints}
    for joint in spec.joints:
        if not joint.name:
            joint.name = unique(f"{joint.parent.name}_joint", taken)
            if joint.type != mujoco.mjtJoint.mjJNT_FREE:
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


def _check(
    node: Node, main: Path, here: Path, chain: tuple[Path, ...], seen: list[Path], copies: float = 1
) -> None:
    """Refuses what MuJoCo would accept with only a warning, or take for ever over."""
    for key, value in node.attrib.items():
        words = value.lower().split()
        numeric = all(re.fullmatch(r"[-+]?(nan|inf(inity)?|[\d.]+(e[-+]?\d+)?)", w) for w in words)
        if numeric and key != "name" and (bad := re.search("nan|inf", value.lower())):
            if bad[0] == "nan" or not key.endswith("range"):
                raise node.error(f'<{node.tag} {key}="{value[:80]}"> is not finite. Correct it.')
    if node.tag == "replicate" and (copies := copies * node.number("count", "1")) > MAX_COPIES:
        raise node.error(f"this makes more than {MAX_COPIES} copies. Simplify the model.")
    if node.tag in ("include", "model") and node.get("file", "").endswith((".xml", ".mjcf")):
        options = [(folder / node.word("file")).resolve() for folder in (main, here)]
        path = next((option for option in options if option.is_file()), None)
        if path is None:
            raise node.error(f"{options[-1]} does not exist. Restore it, or remove this line.")
        if path in chain:
            raise node.error(f"{path.name} includes itself. Remove this line.")
        if len(chain) > 20 or len(seen) > MAX_INCLUDES:
            raise node.error("files include too many others. Flatten the model.")
        seen.append(path)
        main = main if node.tag == "include" else path.parent
        _check(read_xml(path), main, path.parent, (*chain, path), seen, copies)
    for child in node.all("*"):
        _check(child, main, here, chain, seen, copies)


def _gather_assets(spec: mujoco.MjSpec, folder: Path, notes: Notes) -> None:
    """Moves every file into `spec.assets`, and drops what depends on a missing one."""
    assets: dict[str, bytes] = {}

    def fetch(asset: Any, file: str, directory: str) -> str | None:
        asset.name = asset.name or Path(file).stem  # MuJoCo's default, before the file is renamed
        address = Path(file).name if spec.strippath else file
        path, stated = find_file(str(Path(directory, address)), folder)
        if path is None:
            return None
        if not stated:
            notes.add("Files were not at their stated paths, but in", str(path.parent))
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
        compiler = getattr(asset, "compiler", spec.compiler)  # an attached model has its own
        directory = compiler.texturedir if texture else compiler.meshdir
        files = [asset.file, *(asset.cubefiles if texture else [])]
        keys = [file and fetch(asset, file, directory) for file in files]
        if None in keys:
            notes.add("Dropped files that were not found", Path(files[keys.index(None)]).name)
            lost.setdefault(type(asset), set()).add(asset.name)
            spec.delete(asset)
            continue
        asset.file = keys[0]
        if texture:
            asset.cubefiles = keys[1:]
    for asset in (spec, *spec.meshes, *spec.hfields, *spec.skins, *spec.textures):
        compiler = getattr(asset, "compiler", spec.compiler)
        compiler.meshdir = compiler.texturedir = ""
    spec.strippath, spec.assets = False, assets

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
    forced = spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    for geom in geoms:
        body = geom.parent
        weighs = body.name != "world" and (forced or not body.explicitinertial)
        if geom.contype or geom.conaffinity:
            notes.add("Collision shapes went with their meshes, on", body.name)
        if weighs and geom.mass > 0:
            geom.type, geom.size = mujoco.mjtGeom.mjGEOM_SPHERE, np.array([STAND_IN, 0, 0])
            geom.meshname, geom.contype, geom.conaffinity = "", 0, 0
            notes.add(f"A ball of radius {STAND_IN} m keeps a missing mesh's mass, on", body.name)
            continue
        if weighs and math.isnan(geom.mass) and geom.density > 0:
            notes.add(
                "Mass that came from a missing mesh is LOST; restore it or add an <inertial> to",
                body.name,
            )
        gone.append(geom)
    delete_geoms(spec, gone, notes)
