"""The exported robot.sdf in Gazebo: on a real pendulum's logs, and beside MuJoCo on other robots.

    micromamba create -p gz -c conda-forge gz-sim gz-math-python
    python benchmarks/gazebo.py gz/bin/python

Gazebo runs in a network namespace with nothing but loopback, which takes `unshare` and `ip`.
"""

import argparse
import json
import os
import re
import runpy
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mujoco
import numpy as np
from common import CONTINUOUS, DATA, PENDULUM, WORK, show
from scipy.signal import lfilter

from realgap.core.log import Log
from realgap.core.parameters import NOTHING
from realgap.core.robot import Robot
from realgap.demo import EXAMPLES
from realgap.diagnose import clean
from realgap.export.formats import write_formats
from realgap.identify.fit import Fit
from realgap.identify.identify import identify
from realgap.identify.predict import predict
from realgap.identify.settings import IdentifySettings
from realgap.importers import open_model
from realgap.logs import read_logs

STEP = 0.001  # s, Gazebo's default
HANDOVER = 0.01  # s into a window, where Gazebo takes the state that realgap has estimated
WORLD = """<sdf version="1.11"><world name="bench">
  <gravity>0 0 -9.81</gravity>
  <physics name="fast" type="ignored">
    <max_step_size>{step}</max_step_size><real_time_factor>0</real_time_factor>
  </physics>
  <plugin filename="gz-sim-physics-system" name="gz::sim::systems::Physics"/>
  <model name="floor"><static>true</static><pose>0 0 {floor} 0 0 0</pose><link name="floor">
    <collision name="floor"><geometry><plane><size>9 9</size></plane></geometry></collision>
  </link></model>
  <include><uri>{robot}</uri></include>
</world></sdf>"""


def in_gazebo(python: str, sdf: Path, floor: float = -9, **job: Any) -> dict[str, np.ndarray]:
    """Each joint's position after each step of each episode, and where the base ends."""
    with TemporaryDirectory() as scratch:
        folder, runner = Path(scratch), Path(__file__).with_name("gazebo_runner.py")
        world = WORLD.format(step=STEP, floor=floor, robot=sdf.resolve())
        (folder / "world.sdf").write_text(world, "utf-8")
        np.savez(folder / "job.npz", **job)
        alone = [
            "unshare",
            "--map-root-user",
            "--net",
            "sh",
            "-c",
            'ip link set lo up && exec "$@"',
        ]
        settings = {"PATH": os.environ["PATH"], "HOME": scratch, "GZ_IP": "127.0.0.1"}
        subprocess.run([*alone, "sh", python, runner, folder], env=settings, check=True)
        return dict(np.load(folder / "result.npz"))


def test_windows() -> list[tuple[Log, Log, float]]:
    """Those that score_prediction.py cuts: the truth, the question, and where it starts."""
    scorer, found = runpy.run_path(str(DATA / "tools" / "score_prediction.py")), []
    for file in sorted((PENDULUM.parent / "test").glob("*.csv")):
        for lead_in, future in scorer["windows"](scorer["read"](file)):
            table = {
                k: np.array([float(r[k] or "nan") for r in lead_in + future]) for k in future[0]
            }
            time, cut = table.pop("time"), float(lead_in[-1]["time"])
            hidden = {k: np.where(time > cut, np.nan, v) for k, v in table.items()}
            given = hidden | {k: v for k, v in table.items() if k.endswith(scorer["GIVEN"])}
            found.append((Log(file.name, time, table), Log(file.name, time, given), cut))
    return found


def torques(log: Log, joint: str, drive: dict[str, float], start: float, steps: int) -> np.ndarray:
    """What formats.json asks the user to apply: the command's delay, lag, gain and offset."""
    middles = start + STEP * (np.arange(-200, steps) + 0.5)
    rows = np.searchsorted(log.time, middles - drive["delay"], "right") - 1
    command, kept = (
        log.channels[f"{joint}.command"][rows.clip(0)],
        np.exp(-STEP / (drive["lag"] + 1e-9)),
    )
    return drive["gain"] * lfilter([1 - kept], [1, -kept], command)[200:] + drive["offset"]


def replay(python: str, robot: Robot, fit: Fit, sdf: Path) -> list[float]:
    """In mrad: realgap's score, Gazebo's, and how far the two predictions lie apart."""
    windows, joints = test_windows(), [joint.name for joint in robot.joints]
    ours = predict(robot, [question for _, question, _ in windows], fit)
    drives = json.loads((sdf.parent / "formats.json").read_bytes())["drives"]
    zeros = np.array([fit.parameters[f"sensor/{joint}.position/zero"] for joint in joints])
    steps, starts = round(0.5 / STEP), [cut + HANDOVER for *_, cut in windows]
    pairs = list(zip(ours, starts, strict=True))
    state = {
        q: np.array([[np.interp(t, *log.samples(f"{j}.{q}")) for j in joints] for log, t in pairs])
        for q in ("position", "velocity")
    }
    state["position"] -= zeros
    sent = [[torques(log, j, drives[j], t, steps) for j in joints] for log, t in pairs]
    found = in_gazebo(python, sdf, joints=joints, torques=np.swapaxes(sent, 1, 2), **state)
    errors = []
    for (truth, _, cut), (log, start), theirs in zip(
        windows, pairs, found["positions"], strict=True
    ):
        time = truth.time[ahead := truth.time > cut]
        for joint, curve in zip(joints, (theirs + zeros).T, strict=True):
            real, own = (each.channels[f"{joint}.position"][ahead] for each in (truth, log))
            ticks = start + STEP * np.arange(1, steps + 1)
            gazebo = np.where(time < ticks[0], own, np.interp(time, ticks, curve))
            errors.append([own - real, gazebo - real, gazebo - own])
    return (1000 * np.abs(np.hstack(errors)).mean(axis=1)).tolist()


def pendulum(python: str) -> None:
    robot, rows = open_model(PENDULUM, **CONTINUOUS, max_effort=10), []
    logs = [clean(robot, log) for log in read_logs([PENDULUM.parent / "fit"], robot)]
    for name, known in {"fitted": {}, "zero": {"joint/*/armature": 0.0}}.items():
        if not (stored := WORK / f"gazebo-{name}" / "fit.json").exists():
            identify(robot, logs, IdentifySettings(effects=[], known=known)).save(stored)
        fit, sdf = Fit.load(stored), stored.with_name("robot.sdf")
        write_formats(robot, fit.parameters, fit.plausible, fit.timestep, sdf.parent)
        rows.append([name, *replay(python, robot, fit, sdf)])
        if not known:
            text = re.sub(
                "(?s)<fluid_added_mass>.*?</fluid_added_mass>", "", sdf.read_text("utf-8")
            )
            sdf.write_text(text, "utf-8")
            rows.append(["fitted, but left out of robot.sdf", *replay(python, robot, fit, sdf)])
    show(["armature", "realgap, mrad", "Gazebo", "between the two"], rows)


def servos(python: str) -> None:
    """Each robot starts at home, with Gazebo's own controllers holding it there against gravity."""
    cases = Path(__file__).parents[1] / "tests" / "model" / "cases" / "closed-chain"
    files = [EXAMPLES / "arm.xml", EXAMPLES / "quadruped.xml", cases / "four-bar.xml"]
    rows = []
    for file in [*files, cases / "five-bar.xml", DATA / "logs" / "so101-arm" / "model.xml"]:
        robot, folder = open_model(file), WORK / "gazebo-robot"
        write_formats(robot, NOTHING, NOTHING, STEP, folder)
        spec = mujoco.MjSpec.from_file(str(folder / "robot.xml"))
        floor = robot.ground if robot.floating else -9
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[9, 9, 1], pos=[0, 0, floor])
        model, joints = spec.compile(), [joint.name for joint in robot.joints]
        mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), model.key("home").id)
        mujoco.mj_step(model, data, 2000)
        home, idle = (
            [[joint.home for joint in robot.joints]],
            np.full((1, 2000, len(joints)), np.nan),
        )
        start = {"position": home, "velocity": np.zeros_like(home)}
        found = in_gazebo(python, folder / "robot.sdf", floor, joints=joints, torques=idle, **start)
        ours, theirs = (
            np.ravel([data.joint(name).qpos for name in joints]),
            found["positions"][0, -1],
        )
        heights = f"{data.qpos[2]:.3f}, {found['base'][2]:.3f}" * robot.floating
        sags = (
            1000 * float(np.abs(gap).max()) for gap in (ours - home, theirs - home, ours - theirs)
        )
        rows.append([f"{file.parent.name}/{file.name}", *sags, heights])
    show(
        ["robot", "most sag in MuJoCo, mrad", "in Gazebo", "most between", "base heights, m"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="The Python that has Gazebo's bindings.")
    parser.add_argument("--only", choices=["pendulum", "servos"])
    options = parser.parse_args()
    for part in (servos, pendulum):
        if options.only in (None, part.__name__):
            part(options.python)
