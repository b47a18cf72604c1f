"""LeRobot's units, data sets and checkpoints. Its own library is in benchmarks/."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from realgap.core.errors import InputError
from realgap.core.lerobot import ACTION, STATE, MotorCalibration, Units
from realgap.importers import open_model
from realgap.importers.policies.lerobot import PROCESSORS, checkpoint_folder, controllers, cropped
from realgap.logs import read_logs
from realgap.logs.lerobot_writer import write_data_set
from realgap.logs.pictures import VideoReader, find_video

RANGES = {"elbow": (-1.5, 1.5), "gripper": (-0.2, 1.8)}
ARM = """<mujoco><compiler angle="radian"/><worldbody><body><joint name="elbow" range="-1.5 1.5"/>
<geom size=".1"/><body><joint name="gripper" range="-0.2 1.8"/><geom size=".1"/></body></body>
</worldbody><actuator><position joint="elbow" kp="9"/><position joint="gripper" kp="9"/></actuator>
</mujoco>"""
CAMERA = "observation.images.wrist"


def test_joints_are_in_degrees_and_the_gripper_is_a_share_of_its_range():
    values = np.array([math.pi / 4, 0.3])
    np.testing.assert_allclose(Units.of(RANGES, "degrees").theirs(values), [45, 25])
    np.testing.assert_allclose(Units.of(RANGES, "radians").theirs(values), values)


@given(st.integers(0, 1), st.integers(500, 1500), st.integers(2500, 3500), st.floats(0, 1))
def test_normalised_values_are_those_that_a_servo_would_report(mode, low, high, share):
    motor, ticks = MotorCalibration(1, mode, 0, low, high), low + share * (high - low)
    units = Units.of(RANGES, "normalised", {"elbow": motor})
    angle = (ticks - (low + high) / 2) * 2 * math.pi / 4095
    found = units.theirs(np.array([angle, 1.8]))
    np.testing.assert_allclose(found, [(200 * share - 100) * (1 - 2 * mode), 100], atol=1e-6)
    np.testing.assert_allclose(units.ours(found), [angle, 1.8], atol=1e-9)


def test_a_written_data_set_is_read_back(tmp_path):
    (tmp_path / "arm.xml").write_text(ARM)
    units, rng = Units.of(RANGES, "degrees"), np.random.default_rng(0)
    paths = [0.5 + 0.4 * np.sin(np.arange(n)[:, None] / [5, 7]) for n in (30, 20)]
    episodes = [{ACTION: units.theirs(p + 0.01), STATE: units.theirs(p)} for p in paths]
    for episode in episodes:
        episode[CAMERA] = rng.integers(256, size=(len(episode[STATE]), 8, 8, 3), dtype=np.uint8)
    write_data_set(tmp_path / "set", episodes, units, 25, "lift it")
    logs = read_logs([tmp_path / "set"], open_model(tmp_path / "arm.xml"))
    for log, path, episode in zip(logs, paths, episodes, strict=True):
        np.testing.assert_allclose(log.time, np.arange(len(path)) / 25, atol=1e-6)
        for quantity, wanted in {"position": path, "command": path + 0.01}.items():
            found = log.table([f"{joint}.{quantity}" for joint in RANGES])
            np.testing.assert_allclose(found, wanted, atol=1e-5)
        assert np.array_equal(VideoReader(np.array).read(find_video(log), log)[1], episode[CAMERA])
    stats = json.loads((tmp_path / "set/meta/stats.json").read_text())
    np.testing.assert_allclose(stats[STATE]["std"], units.theirs(np.vstack(paths)).std(0), 1e-5)


def test_a_wide_picture_is_the_middle_of_the_square():
    images = np.arange(64.0).reshape(1, 8, 8, 1)
    assert np.array_equal(cropped(images, (480, 640)), images[:, 1:7])


@pytest.fixture
def checkpoint(tmp_path):
    (folder := tmp_path / "checkpoints/last/pretrained_model").mkdir(parents=True)
    seen = {STATE: {"type": "STATE", "shape": [2]}, CAMERA: {"type": "VISUAL", "shape": [3, 8, 8]}}
    config = {"input_features": seen, "output_features": {ACTION: {"type": "ACTION", "shape": [2]}}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").touch()
    for name in PROCESSORS:
        (folder / name).write_text('{"steps": [{"registry_name": "device_processor"}]}')
    assert checkpoint_folder(tmp_path) == folder
    return folder


def test_nothing_that_could_run_code_is_loaded(checkpoint):
    (checkpoint / PROCESSORS[1]).write_text('{"steps": [{"class": "pathlib.Path"}]}')
    with pytest.raises(InputError, match="no `registry_name`"):
        checkpoint_folder(checkpoint)
    (checkpoint / "model.safetensors").rename(checkpoint / "pytorch_model.bin")
    with pytest.raises(InputError, match="never loaded"):
        checkpoint_folder(checkpoint)


def test_a_checkpoint_for_another_arm_is_refused(checkpoint):
    with pytest.raises(InputError, match=r"2 numbers in observation.state, and the robot has 1"):
        controllers(checkpoint, Units.of({"elbow": (0, 1)}, "degrees"), (8, 8, 3), "")
    with pytest.raises(InputError, match='camera = "colour"'):
        controllers(checkpoint, Units.of(RANGES, "degrees"), None, "")
