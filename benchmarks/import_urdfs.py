"""Imports every URDF under a folder, checks its mass, and steps it for a second.

    python benchmarks/import_urdfs.py [FOLDER] [--notes]

Without a folder, it uses the installed `example-robot-data`. Each model takes the road that a
project's does: it is imported, written to a folder of its own and loaded from there.
"""

import argparse
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import Robot
from realgap.importers import RobotOptions, import_model, load_robot

TARGET = 0.95
MASS_TOLERANCE = 1e-5  # relative; massless moving links get a token 0.1 mg each
TOO_FAST = 200.0  # rad/s or m/s, for a robot that only falls or holds still


def stated_mass(path: Path) -> float:
    """Summed straight from the XML, without the importer."""
    masses = ElementTree.parse(path).iterfind("link/inertial/mass")
    return sum(float(mass.attrib["value"]) for mass in masses)


def step(robot: Robot) -> tuple[float, float]:
    """The mass, and the top speed in one second from home, on a floor if the robot floats."""
    spec = mujoco.MjSpec.from_string(robot.mjcf, assets=dict(robot.assets))
    if robot.floating:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    speed = 0.0
    for _ in range(round(1 / model.opt.timestep)):
        mujoco.mj_step(model, data)
        speed = max(speed, np.abs(data.qvel).max(initial=0))
    # MuJoCo resets a simulation that diverges, leaving only a warning.
    return model.body_mass.sum(), np.inf if data.warning.number.any() else speed


def trial(path: Path, show_notes: bool) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as folder:
        imported, stored = import_model(path), Path(folder, "robot.xml")
        for name, content in {stored.name: imported.mjcf.encode(), **imported.assets}.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        start = time.process_time()
        limp, notes = load_robot(stored, RobotOptions())
        seconds = time.process_time() - start
        held, _ = load_robot(stored, RobotOptions(control="position"))
    (mass, falling), (_, holding), stated = step(limp), step(held), stated_mass(path)
    passed = abs(mass - stated) <= MASS_TOLERANCE * stated and max(falling, holding) < TOO_FAST
    line = (
        f"{'floating' if limp.floating else 'fixed':8} {len(limp.joints):2} joints, "
        f"{mass:8.3f} of {stated:8.3f} kg, top speed {falling:5.1f} limp and {holding:5.1f} held, "
        f"loads in {seconds:.2f} CPU s"
    )
    return passed, "\n    ".join([line, *(imported.notes + notes if show_notes else ())])


def installed_folder() -> Path:
    try:
        return Path(str(metadata.distribution("example-robot-data").locate_file("cmeel.prefix")))
    except metadata.PackageNotFoundError:
        sys.exit("Name a folder of URDFs, or run `pip install example-robot-data`.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--notes", action="store_true", help="print what was repaired or assumed")
    arguments = parser.parse_args()
    folder = arguments.folder or installed_folder()
    if not (paths := sorted(folder.rglob("*.urdf"))):
        sys.exit(f"There is no URDF under {folder}.")
    mujoco.set_mju_user_warning(lambda _: None)  # `step` counts them
    passes = 0
    for path in paths:
        try:
            passed, line = trial(path, arguments.notes)
        except InputError as error:
            passed, line = False, f"refused: {error}"
        passes += passed
        print(f"{'ok  ' if passed else 'FAIL'} {path.name:36} {line}", flush=True)
    print(f"{passes} of {len(paths)} import, keep their mass and step for a second.")
    sys.exit(int(passes < TARGET * len(paths)))


if __name__ == "__main__":
    main()
