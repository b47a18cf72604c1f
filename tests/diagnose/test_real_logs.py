"""`benchmarks/faults.py` does this for every fault and joint."""

import numpy as np
import pytest
from diagnose.bench import edit, faults, said

from realgap.diagnose import clean, diagnose
from realgap.importers import open_model
from realgap.logs import read_logs

SETS = {
    "double-pendulum": ("urdf", {"control": "torque", "continuous": ["Joint1", "Joint2"]}),
    "xl330-servo": ("xml", {"control": "position"}),
    "so101-arm": ("xml", {}),
    "go2-legs": ("xml", {"control": "position", "kp": 20, "kd": 1.5, "base": "fixed"}),
}


@pytest.mark.parametrize("name", SETS)
def test_clean_logs_have_no_fault_until_one_is_flipped(data, name):
    folder, (suffix, options) = data / "logs" / name, SETS[name]
    robot = open_model(folder / f"model.{suffix}", **options)
    logs = read_logs(sorted(folder.glob("fit/*.csv")), robot)
    assert not faults(diagnose(robot, logs))

    joint = robot.joints[0].name
    for log in logs:
        assert np.isnan(clean(robot, log).channels[f"{joint}.position"]).mean() < 0.002
    flipped = [edit(np.negative, f"{joint}.position")(logs[0]), *logs[1:]]
    assert faults(diagnose(robot, flipped)) == {("sign", joint)}


def test_the_pushes_on_the_pendulum_are_found(data):
    folder = data / "logs" / "pushed-pendulum"
    robot = open_model(folder / "model.urdf", control="torque")
    findings = diagnose(robot, read_logs([folder / "original" / "sac"], robot))
    assert "18.0 and 22.0 s" in said(findings, "push", "Joint_1")
    assert not faults(findings)
