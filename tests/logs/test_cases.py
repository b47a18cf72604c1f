"""Logs that were once misread without a word, each against its true values from plain MuJoCo."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from realgap.core.log import ACCEL, GYRO, IMU_QUAT
from realgap.diagnose import diagnose
from realgap.importers import open_model
from realgap.logs import LogSettings, read_and_guess, read_logs

CASES = Path(__file__).parent / "cases"


@cache
def robot_of(case, model="model.xml"):
    return open_model(CASES / case / model)


def faults(robot, logs):
    return [finding for finding in diagnose(robot, logs) if finding.severity == "fault"]


def errors(log, truth):
    """The mean absolute error of each true channel, from the first row of each."""
    found = {}
    for channel, true in truth.channels.items():
        time, values = log.samples(channel)
        read = np.interp(truth.time, time - log.time[0], values)
        measured = truth.time < time[-1] - log.time[0] + 0.01  # a log to predict ends early
        found[channel] = np.abs(read - true)[measured].mean()
    return found


@pytest.mark.parametrize(
    ("case", "file", "truth", "said"),
    [
        ("rostopic-csv", "joint_states.csv", "truth.csv", ""),
        ("mit-commands", "log.csv", "truth.csv", ""),
        ("mit-commands", "driver.csv", "truth.csv", ""),
        ("lerobot-normalised", "dataset", "truth.csv", "calibration.json"),
        ("mixed-units", "log.csv", "truth.csv", "shoulder in degrees"),
        ("drone-z-down", "log.csv", "truth.csv", "z is down"),
        ("bags", "clean.bag", "truth.csv", ""),
        ("bags", "two-clocks.bag", "truth.csv", "80 ms ahead"),
        ("bags", "bad-topic.bag", "truth.csv", "/board/temperature was skipped"),
        ("bags", "trajectory.bag", "trajectory-truth.csv", ""),
        ("bags", "trajectory-one-point.bag", "trajectory-truth.csv", ""),
        ("bags", "imu-no-orientation.bag", "truth.csv", "no orientation"),
        ("numbered-motors", "lowstate.csv", "truth.csv", "Unitree's order"),
        ("numbered-motors", "heading-172.csv", "heading-172-truth.csv", "agrees with the gyro"),
        ("text-logs", "utf-16.csv", "truth.csv", ""),
        ("text-logs", "serial-monitor.txt", "truth.csv", ""),
        ("text-logs", "serial-monitor-no-clock.txt", "truth.csv", ""),
    ],
)
def test_a_log_reads_as_its_truth_and_again_with_the_kept_lines(case, file, truth, said):
    robot = robot_of(case, "drone.xml" if "heading" in file else "model.xml")
    logs, lines = read_and_guess([CASES / case / file], robot)
    assert said in " ".join(logs[0].notes)
    assert not faults(robot, logs)
    logs += read_logs([CASES / case / file], robot, LogSettings(columns=lines))
    for log in logs:
        assert max(errors(log, *read_logs([CASES / case / truth], robot)).values()) < 1e-3


def test_an_imu_with_no_orientation():
    (log,) = read_logs([CASES / "bags/imu-no-orientation.bag"], robot_of("bags"))
    assert all(map(log.has, (*GYRO, *ACCEL)))
    assert not set(IMU_QUAT) & set(log.channels)


def test_a_tool_s_pose_is_no_joint_command(tmp_path, printed):
    case = CASES / "lerobot-tool-pose"
    printed("init", case / "model.xml", "--out", tmp_path / "p")
    status, said = printed("convert", tmp_path / "p", case / "dataset", "--out", tmp_path / "a")
    assert (status, "pose of the tool" in " ".join(said.split())) == (0, True)
    assert "command" not in next((tmp_path / "a").iterdir()).read_text()
    found = faults(robot_of(case.name), read_logs([case / "dataset"], robot_of(case.name)))
    assert {finding.kind for finding in found} == {"command"}


def test_a_log_with_no_commands_is_not_fitted(tmp_path, call):
    call("init", CASES / "text-logs/model.xml", "--out", tmp_path)
    status, out, _ = call("check", tmp_path, CASES / "text-logs/no-commands.csv", "--json")
    first = json.loads(out)["findings"][0]
    assert (status, first["severity"], first["subject"]) == (1, "fault", "pan")
    assert call("identify", tmp_path, CASES / "text-logs/no-commands.csv")[0] == 1


def test_a_calibration_is_named_in_the_project_file(tmp_path, printed):
    case, project = shutil.copytree(CASES / "lerobot-normalised", tmp_path / "case"), tmp_path / "p"
    printed("init", case / "model.xml", "--out", project)
    (case / "dataset/meta/calibration.json").rename(project / "arm.json")
    convert = ("convert", project, case / "dataset", "--out", tmp_path / "a")
    status, said = printed(*convert)
    assert (status, "normalised" in said, "calibration" in said) == (2, True, True)
    file = project / "realgap.toml"
    file.write_text(file.read_text().replace("[logs]\n", '[logs]\ncalibration = "arm.json"\n'))
    assert printed(*convert)[0] == 0
    assert max(errors(*read_logs([tmp_path / "a", case / "truth.csv"])).values()) < 1e-3
