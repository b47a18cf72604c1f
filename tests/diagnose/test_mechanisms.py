"""Sound logs of loops, transmissions, obstacles, force limits and turned IMUs raise no alarm."""

from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from diagnose.bench import DOUBLE, chain, edit, faults, rename, said

from realgap.core.log import Log
from realgap.diagnose import diagnose
from realgap.importers import open_model
from realgap.logs import read_logs

CASES = Path(__file__).parents[1] / "model/cases"


def case(model, log):
    robot = open_model(CASES / model)
    return robot, read_logs([(CASES / model).with_name(log)], robot)[0]


@pytest.mark.parametrize(
    ("model", "log"),
    [
        ("imu-site/turned.xml", "turned-truth.csv"),
        ("imu-site/on-head.xml", "on-head-truth.csv"),
        ("closed-chain/five-bar.xml", "five-bar-truth.csv"),
        ("closed-chain/four-bar.xml", "four-bar-truth.csv"),
        ("urdf-loop/closed.xml", "truth.csv"),
        ("motor-side/model.xml", "truth.csv"),
        ("force-limits/gravcomp.xml", "gravcomp-truth.csv"),
        ("force-limits/asymmetric.xml", "asymmetric-truth.csv"),
        ("own-object/model.xml", "truth.csv"),
    ],
)
def test_a_sound_log(model, log):
    robot, log = case(model, log)
    findings = diagnose(robot, [log])
    assert not faults(findings)
    assert not [f for f in findings if f.kind == "frame" or "No log measures" in f.message]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (edit(np.negative, "motor_a.position"), {("sign", "motor_a")}),
        (edit(np.degrees, "motor_b.position"), {("unit", "motor_b")}),
        (rename("motor_a", "motor_b", "position"), {("swap", "motor_a"), ("swap", "motor_b")}),
        (edit(lambda values: values * np.nan, "motor_b.command"), {("command", "motor_b")}),
    ],
)
def test_faults_on_the_motors_side(change, expected):
    robot, log = case("motor-side/model.xml", "truth.csv")
    assert faults(diagnose(robot, [change(log)])) == expected


def simulate(robot, control, seconds=5):
    """`control(time, data)` acts on the robot, and gives what is logged beside the positions."""
    model = mujoco.MjModel.from_xml_string(robot.mjcf)
    data, rows, time = mujoco.MjData(model), [], np.arange(0, seconds, 0.01)
    for now in time:
        logged = {"position": data.qpos.copy(), **control(now, data)}
        rows.append({f"j{j}.{name}": v[j] for name, v in logged.items() for j in range(model.nv)})
        mujoco.mj_step(model, data, 5)
    return Log("run", time, {name: np.array([row[name] for row in rows]) for name in rows[0]})


def test_a_feedforward_torque_is_no_offset_or_sign():
    def control(time, data):
        target = 0.2 * np.sin([2 * time, 3 * time])
        data.ctrl, data.qfrc_applied = target, [14, 0] - 40 * target
        return {"command": target, "effort_command": data.qfrc_applied.copy()}

    robot = chain(DOUBLE, "position")
    log = simulate(robot, control)
    assert not faults(diagnose(robot, [log]))
    channels = {name: v for name, v in log.channels.items() if "effort" not in name}
    assert faults(diagnose(robot, [replace(log, channels=channels)]))


def test_gravity_compensation_is_part_of_the_balance():
    def control(time, data):
        data.ctrl = 2 * (np.sin([1.3 * time, 2.1 * time]) - data.qpos) - [0.2, 0.1] * data.qvel
        return {"command": data.ctrl.copy()}

    plain = chain(DOUBLE)
    robot = replace(plain, mjcf=plain.mjcf.replace("<body ", '<body gravcomp="1" '))
    log = simulate(robot, control)
    findings = diagnose(robot, [log])
    assert not faults(findings)
    assert not said(findings, "unexplained", "j0")
