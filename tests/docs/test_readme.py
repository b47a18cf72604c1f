"""The README's three starts, each from a folder that holds only what its reader has.

The commands are as printed. To be quick, the new project's settings are cut down, unless
REALGAP_FULL is set.
"""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import mujoco
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from runtime import emulators

import realgap
from realgap.project.settings import with_values
from realgap.runtime.clock import VirtualClock

README = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
FULL = bool(os.environ.get("REALGAP_FULL"))
QUICK = {
    "identify": {"effects": [], "windows": 4},
    "train": {"steps": 512, "robots": 16},
    "validate": {"trials": 2, "gate": 0, "gate_only": True},
}
PATIENT = {"deploy": {"read_time": 20, "max_late": 20, "timeout": 2}}  # for a busy computer
TICKS = 4095 / (2 * np.pi)  # a rad
SO101 = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]


@pytest.fixture
def follow(tmp_path, monkeypatch, printed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("realgap.learn.train.TEST_ROBOTS", 128 if FULL else 2)

    def run(title, port=""):
        block = re.search(rf"(?s)## {title}\n.*?```sh\n(.*?)```", README)[1]
        for line in block.replace("/dev/ttyACM0", port).splitlines():
            program, *arguments = shlex.split(line)
            status, said = printed(*arguments, *["--yes"] * (arguments[0] == "deploy"))
            assert (program, status) == ("realgap", 0) and "\nNext, " in said, said
            if arguments[0] == "init":
                (file,) = Path().glob("*/realgap.toml")
                file.write_text(with_values(file, PATIENT | ({} if FULL else QUICK)), "utf-8")
        return realgap.Project(file.parent)

    return run


def as_lerobot_saves_it(logs, folder):
    """In degrees, with a shut gripper, since the real logs have none."""
    (folder / "data/chunk-000").mkdir(parents=True), (folder / "meta").mkdir()
    for episode, file in enumerate(sorted(logs.glob("*.csv"))[0 if FULL else 2 :]):
        log = np.genfromtxt(file, delimiter=",", skip_header=1)[: None if FULL else 600]
        columns = {"timestamp": np.float32(log[:, 0]), "episode_index": [episode] * len(log)}
        for name, first in (("observation.state", 1), ("action", 2)):
            columns[name] = np.pad(np.degrees(log[:, first::2]), [(0, 0), (0, 1)]).tolist()
        pq.write_table(pa.table(columns), folder / f"data/chunk-000/episode_{episode:06d}.parquet")
    names = {"names": [f"{joint}.pos" for joint in SO101]}
    info = {
        "robot_type": "so101_follower",
        "features": {"observation.state": names, "action": names},
    }
    (folder / "meta/info.json").write_text(json.dumps(info))


class Arm(emulators.Feetech):
    """Servos calibrated to the model's ranges, on the arm in plain MuJoCo."""

    def __init__(self, file):
        bare = re.sub(r"<(geom|mesh) [^>]*>", "", Path(file).read_text())  # It has no meshes.
        self.model = mujoco.MjModel.from_xml_string(bare)
        self.data, self.spans = mujoco.MjData(self.model), self.model.jnt_range[:6]
        self.zeros = 2048 - self.spans.mean(axis=1) * TICKS * [0, 0, 0, 0, 0, 1]
        super().__init__(range(1, 7))
        for servo, half in enumerate(np.ptp(self.spans, axis=1) * TICKS // 2, 1):
            self.calibrate(servo, 2048 - int(half), 2048 + int(half), gripper=servo == 6)
        self.advance()

    def write(self, *register):
        self.store(*register)

    def advance(self):
        for k in range(6):
            if self.get(k + 1, 40, "B"):  # Until its torque is on, the user holds it.
                self.data.ctrl[k] = (self.get(k + 1, 42, "H") - self.zeros[k]) / TICKS
        before = self.data.qpos.copy()
        mujoco.mj_step(self.model, self.data, round(self.PERIOD / self.model.opt.timestep))
        for k, speed in enumerate((self.data.qpos - before) / self.PERIOD * TICKS):
            self.set(k + 1, 56, "H", round(self.zeros[k] + self.data.qpos[k] * TICKS))
            self.set(k + 1, 58, "H", round(abs(speed)) | 0x8000 * int(speed < 0))


def test_i_have_an_so101(follow, data, monkeypatch):
    monkeypatch.setattr("realgap.runtime.loop.WallClock", VirtualClock)
    shutil.copy(data / "logs/so101-arm/model.xml", "so101_new_calib.xml")
    as_lerobot_saves_it(data / "logs/so101-arm/fit", Path("my_dataset"))
    with Arm("so101_new_calib.xml") as arm:
        project = follow("I have an SO-101", arm.device)
        assert len({goal for _, address, goal in arm.writes if address == 42}) > 10
    assert set(project.status().values()) == {"current"}


def test_i_have_a_policy_for_a_unitree(follow, data):
    for name in ("g1_29dof.xml", "policy.onnx", "deploy.yaml"):
        shutil.copy(data / "policies/rl-lab-g1" / name, ".")
    assert follow("I have a policy for a Unitree").validate().rate >= 0.5
    assert "policy_step" in Path("g1/export/policy.c").read_text()


def test_i_have_a_urdf_and_a_log(follow, data):
    shutil.copy(data / "logs/double-pendulum/model.urdf", "robot.urdf")
    shutil.copy(data / "logs/double-pendulum/fit/143339.csv", "log.csv")
    errors = follow("I have a URDF and a log").identify("log.csv").errors
    assert errors["fit"] < errors["model"] and Path("robot/report.html").is_file()
    assert Path("robot/fit/robot.xml").is_file()
