"""Drives the nominal plant and plain MuJoCo with the same commands, on many models.

    python benchmarks/differential.py [FOLDER] [--generated N]

It takes every URDF under the folder, by default that of the installed `example-robot-data`, and N
seeded MJCF models. `tests/model/differential.py` has the method. Each URDF is also read by MuJoCo's
own parser, whose inverse dynamics must be those of the imported model.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
from import_urdfs import installed_folder

from realgap.core.errors import InputError
from realgap.importers import open_model
from realgap.sim.rig import Rig

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from model.differential import TOLERANCE, compare, generated


def without(source: Path, tags: tuple[str, ...], copy: Path) -> Path:
    """Meshes that are only for show take nearly all of an import's time."""
    tree = ElementTree.parse(source)
    for link in tree.iterfind("link"):
        link[:] = [child for child in link if child.tag not in tags]
    tree.write(copy)
    return copy


def against_mujocos_parser(bare: Path) -> float | None:
    """The relative error of the inertia and of the torques of gravity and speed, if it reads it."""
    try:
        theirs = mujoco.MjModel.from_xml_path(str(bare))
    except ValueError:
        return None
    ours, found = Rig(open_model(bare, base="fixed")).model, []
    if ours.nv != theirs.nv or not ours.nv:
        return None
    names = [theirs.joint(j).name for j in range(theirs.njnt)]
    state = np.random.default_rng(0).uniform(-1, 1, (3, ours.nv))
    for model in (ours, theirs):
        data, order = mujoco.MjData(model), [model.joint(name).dofadr[0] for name in names]
        data.qpos[order], data.qvel[order] = state[:2]
        mujoco.mj_forward(model, data)
        data.qacc[order], torque = state[2], np.zeros(model.nv)
        mujoco.mj_rne(model, data, 1, torque)
        found.append(torque[order])
    return float(np.abs(found[0] - found[1]).max() / np.abs(found[1]).max())


def trial(source: Path | int, folder: Path) -> tuple[float, float | None]:
    if isinstance(source, int):
        (folder / "model.xml").write_text(generated(source))
        return max(compare(folder / "model.xml", folder / "p").values()), None
    errors = compare(without(source, ("visual",), folder / "robot.urdf"), folder / "p")
    bare = without(source, ("visual", "collision"), folder / "bare.urdf")
    return max(errors.values(), default=0), against_mujocos_parser(bare)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--generated", type=int, default=100, metavar="N")
    arguments = parser.parse_args()
    folder = arguments.folder or installed_folder()
    os.environ["ROS_PACKAGE_PATH"] = os.pathsep.join(map(str, [folder, folder / "share"]))
    failures = 0
    for source in [*sorted(folder.rglob("*.urdf")), *range(arguments.generated)]:
        name = source.name if isinstance(source, Path) else f"seed {source}"
        with tempfile.TemporaryDirectory() as scratch:
            try:
                motion, parsed = trial(source, Path(scratch))
            except InputError as error:
                print(f"--   {name:40} refused: {error}")
                continue
        failures += (failed := max(motion, parsed or 0) >= TOLERANCE)
        torques = "" if parsed is None else f", torques {parsed:.0e}"
        print(f"{'FAIL' if failed else 'ok  '} {name:40} motion {motion:.0e}{torques}", flush=True)
    print(f"{failures} differ by {TOLERANCE} or more.")
    sys.exit(int(failures > 0))


if __name__ == "__main__":
    main()
