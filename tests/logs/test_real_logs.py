"""Published recordings, as their authors saved them."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from realgap.core.log import ACCEL, BASE_QUAT
from realgap.logs import read_logs

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/read_logs.py"))
read_set = BENCHMARK["read_set"]


@pytest.mark.parametrize(
    ("name", "runs"), [("double-pendulum", 8), ("xl330-servo", 16), ("so101-arm", 5)]
)
def test_originals_agree_with_the_tidy_files(data, name, runs):
    logs = read_set(data / "logs" / name)
    count, worst = BENCHMARK["agreement"](data / "logs" / name, logs)
    assert len({log.name for log in logs}) == count == runs
    assert worst < 1e-6


def test_crazyflie(data):
    for log in read_set(data / "logs/crazyflie"):
        assert np.linalg.norm(log.table(ACCEL)[0]) == pytest.approx(9.8, abs=0.1)
        assert log.table(BASE_QUAT)[0] == pytest.approx([1, 0, 0, 0], abs=0.03)
        assert 0.5 < np.median(log.table([f"rotor{k}.command" for k in range(4)])) < 1
        assert 4 < log.channels["battery.voltage"][0] < 4.3


def test_pushed_pendulum(data):
    folder = data / "logs/pushed-pendulum"
    for log, file in zip(read_set(folder), ("ddp/data_measured", "sac/data_desired"), strict=True):
        torque = np.loadtxt(folder / f"original/{file}.csv", delimiter=",", skiprows=1)[:, 3]
        np.testing.assert_equal(log.channels["Joint_1.command"], torque)


def test_lerobot(data):
    logs = read_set(data / "logs/g1-lerobot")
    assert [len(log.channels) for log in logs] == [52] * 3
    assert np.diff(logs[1].time) == pytest.approx(1 / 30, abs=1e-5)
    position, command = logs[1].table(["kLeftElbow.position", "kLeftElbow.command"]).T
    assert 0 < np.abs(position - command).mean() < 0.1


def test_ros_bag_whole_and_cut(data, tmp_path):
    (log,) = read_set(data / "logs/wx200-rosbag")
    time, position = log.samples("waist.position")
    assert len(time) == 10598
    assert np.corrcoef(position, np.interp(time, *log.samples("waist.command")))[0, 1] > 0.9
    bag = data / "logs/wx200-rosbag/original/waist_diagnostics.bag"
    (tmp_path / "cut.bag.active").write_bytes(bag.read_bytes()[:500_000])
    (cut,) = read_logs([tmp_path])
    _, start = cut.samples("waist.position")
    assert len(start) > 1000
    np.testing.assert_equal(start, position[: len(start)])
    assert "cut short" in cut.notes[0]
