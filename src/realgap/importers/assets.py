"""Finding the files that a model names, and turning meshes into ones that MuJoCo reads."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np

from realgap.core.errors import InputError
from realgap.importers.document import read_bytes, read_xml

MAX_ASSET_BYTES = 256 * 2**20
MAX_STL_FACES = 200_000  # MuJoCo's limit
MESH_FORMATS = ("stl", "obj", "dae", "ply", "off", "glb")
DECORATION = r"(library|instance|bind)_(material|effect|image|light|camera|animation)"
NEARBY = 3  # folders above the model in which a misplaced file is sought


def find_package(name: str, start: Path) -> Path | None:
    """A ROS package's folder: above `start`, beside a folder above it, or where ROS would look."""
    roots = [Path(p) for p in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if p]
    prefixes = [p for p in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if p]
    for folder in (start, *start.parents, *roots, *(Path(p, "share") for p in prefixes)):
        if _package_name(folder) == name:
            return folder
        if (inside := _existing(folder, name)) and inside.is_dir():
            return inside
    return None


def _package_name(folder: Path) -> str | None:
    try:
        return read_xml(folder / "package.xml").findtext("name")
    except InputError:
        return folder.name


def find_file(address: str, folder: Path) -> tuple[Path | None, bool]:
    """The file that a model in `folder` means, and whether it was where the address says."""
    for base, relative, stated in _places(address.strip().replace("\\", "/"), folder):
        if (path := _existing(base, relative)) and path.is_file():
            return path, stated
    return None, False


def _places(address: str, folder: Path) -> Iterator[tuple[Path, str, bool]]:
    address = address.removeprefix("file://")
    if match := re.fullmatch(r"(?:(?:package|model)://|\$\(find )([^/)]*)\)?/(.*)", address):
        name, address = match.groups()
        if name and (package := find_package(name, folder)):
            yield package, address, True
    else:
        yield folder, address, True
        yield folder, unquote(address), True
    # A package that was renamed, or a path on its author's machine: try ever shorter endings.
    # A bare file name is too common to be sought above the model's own folder.
    parts = [part for part in address.split("/") if part not in ("", ".", "..")][-8:]
    for first in range(len(parts)):
        above = folder.parents[:NEARBY] if first < len(parts) - 1 else ()
        for base in (folder, *above):
            yield base, "/".join(parts[first:]), False


def _existing(base: Path, relative: str) -> Path | None:
    """`base / relative` in any letter case, since models made on Windows often get it wrong."""
    try:
        for part in Path(relative).parts:
            if (base / part).exists():
                base = base / part
            else:
                base = next(p for p in sorted(base.iterdir()) if p.name.lower() == part.lower())
    except (OSError, ValueError, StopIteration):
        return None
    return base


def store(assets: dict[str, bytes], name: str, content: bytes) -> str:
    """Adds a file under a key that is safe and distinct on any file system, and returns the key."""
    safe = Path(re.sub(r"[^a-z0-9_.-]", "_", name.lower()))
    key, copy = f"assets/{safe}", 1
    while assets.setdefault(key, content) != content:
        copy += 1
        key = f"assets/{safe.stem}_{copy}{safe.suffix}"
    return key


def convert_mesh(path: Path, hull: bool) -> tuple[str, bytes]:
    """A file name and content for MuJoCo. Raises ValueError, with the cause, if there is none.

    With `hull`, only the convex hull is kept: that is all that MuJoCo collides with.
    """
    import trimesh  # slow to import, and only needed here

    kind = path.suffix.lower().lstrip(".")
    if kind not in MESH_FORMATS:
        raise ValueError(f"its format is none of {', '.join(MESH_FORMATS)}")
    content = read_bytes(path, MAX_ASSET_BYTES)
    if content.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer: run `git lfs pull`")
    try:
        # Read from memory, so that a mesh cannot pull in other files.
        vertices, faces = _collada(content) if kind == "dae" else _triangles(content, kind)
        mesh = trimesh.Trimesh(vertices, faces)
        spread = np.linalg.svd(mesh.vertices - mesh.vertices[0], compute_uv=False)
        flat = len(mesh.vertices) < 4 or spread[2] < 1e-6 * spread[0]
    except Exception as error:  # each format's parser has errors of its own
        raise ValueError("it is damaged or empty") from error
    if flat:
        raise ValueError("it is flat")
    if hull:
        mesh = mesh.convex_hull
    name = path.stem + ("_hull" if hull else "")
    if len(mesh.faces) > MAX_STL_FACES:
        return f"{name}.obj", trimesh.exchange.obj.export_obj(mesh, include_normals=False).encode()
    return f"{name}.stl", trimesh.exchange.stl.export_stl(mesh)


def _triangles(content: bytes, kind: str) -> tuple[np.ndarray, np.ndarray]:
    import trimesh

    mesh = trimesh.load_mesh(io.BytesIO(content), file_type=kind, skip_materials=True)
    return mesh.vertices, mesh.faces


def _collada(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """As ROS shows COLLADA: the file's unit is applied, and its up axis is not."""
    import collada

    # Only shapes are wanted, and pycollada drops a shape whose material is broken.
    root = ElementTree.fromstring(content)
    for node in list(root.iter()):
        node[:] = [child for child in node if not re.search(DECORATION, child.tag)]
    stripped = io.BytesIO(ElementTree.tostring(root))
    document = collada.Collada(stripped, ignore=[collada.common.DaeUnsupportedError])
    corners = []
    for geometry in document.scene.objects("geometry"):
        for part in geometry.primitives():
            triangles = part.triangleset() if hasattr(part, "triangleset") else part
            if isinstance(triangles, collada.triangleset.BoundTriangleSet) and len(triangles):
                corners.append(triangles.vertex[triangles.vertex_index].reshape(-1, 3))
    vertices = np.concatenate(corners) * (document.assetInfo.unitmeter or 1.0)
    return vertices, np.arange(len(vertices)).reshape(-1, 3)
