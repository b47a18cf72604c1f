"""An emulated arm whose Feetech servos LeRobot has calibrated. The calibration is made up."""

import json
import math
import re
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import pytest
from runtime import emulators
from runtime.test_deploy import PATIENT, logged, settings

import realgap
from realgap.project.hardware import robot_setup, setup_of, write_setup
from realgap.runtime import Controller, Setup, open_driver, run_episode
from realgap.runtime.clock import VirtualClock

ARM = """<mujoco><compiler angle="radian"/><default><position kp="18" forcerange="-3 3"/>
<joint damping=".5" armature=".03"/><geom size=".02" pos=".05 0 0" contype="0"/></default>
<worldbody>
<body><joint name="pan" range="-1 1"/><geom/><body pos=".1 0 0"><joint name="roll" range="-3 3"/>
<geom/><body pos=".1 0 0"><joint name="gripper" range="-.2 1.8"/><geom/></body></body></body>
</worldbody><actuator><position joint="pan"/><position joint="roll"/><position joint="gripper"/>
</actuator></mujoco>"""
FIELDS = ("id", "range_min", "range_max", "homing_offset")
MOTORS = {"pan": (1, 2000, 3500, -900), "roll": (2, 0, 4095, 700), "gripper": (3, 2000, 3000, 50)}


@pytest.fixture
def arm(tmp_path, monkeypatch):
    """The working folder has its new project `p`, and LeRobot knows it as `mine`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_LEROBOT_CALIBRATION", str(tmp_path / "lerobot"))
    Path("arm.xml").write_text(ARM)
    Path("hold.csv").write_text(
        "time,pan.command,roll.command,gripper.command\n0,0,0,0\n0.04,0,0,0"
    )
    realgap.init("arm.xml", "p")
    (file := tmp_path / "lerobot/robots/so_follower/mine.json").parent.mkdir(parents=True)
    entries = {n: dict(zip(FIELDS, m, strict=True), drive_mode=0) for n, m in MOTORS.items()}
    file.write_text(json.dumps(entries))
    with emulators.Feetech([1, 2, 3]) as bus:
        for name, motor in MOTORS.items():
            bus.calibrate(*motor, gripper=name == "gripper")
        bus.turn_to(1, 2750 - 900), bus.turn_to(2, 2048 + 700), bus.turn_to(3, 2100 + 50)
        quick = f'driver = "feetech:{bus.device}"\nstop_time = 0\nramp = 0\napproach_speed = 0\n'
        settings("p", "deploy", PATIENT + quick)
        bus.file = file
        yield bus


def first(log):
    return [log.channels[f"{name}.position"][0] for name in MOTORS]


@pytest.mark.parametrize("option", [[], ["--calibration", "mine"], ["--calibration", "copy.json"]])
def test_a_new_project_has_lerobots_zero_and_gains(arm, cli, option):
    shutil.copy(arm.file, "copy.json")
    assert cli("record", "p", "hold.csv", "--yes", *option)[0] == 0
    log = logged("p/runs/record-001.csv", "p")
    assert first(log) == pytest.approx([0, 0, 0], abs=1e-3)
    assert [arm.get(id, 56, "H") for id in (1, 2, 3)] == [2750, 2048, 2100]
    assert [list(table[21:24]) for table in arm.tables.values()] == [[16, 32, 0]] * 3
    assert (log.table(["pan.servo_p", "pan.servo_d", "pan.kp"]) == [16, 32, 18]).all()
    assert arm.get(3, 48, "H") < 250 and arm.get(1, 48, "H") == 1000
    for file in Path("p/runs").iterdir():
        assert not re.search(rf"/dev/|/tmp|\b{socket.gethostname()}\b", file.read_text())


def test_an_older_project_keeps_count_2048_its_zeros_and_its_gains(arm, cli):
    file = Path("p/realgap.toml")
    file.write_text(file.read_text().replace('calibration = "auto"', "zeros = { pan = 0.5 }"))
    status, said = cli("record", "p", "hold.csv", "--yes")
    assert status == 0 and 'set calibration = "auto"' in said
    reading = first(logged("p/runs/record-001.csv", "p"))[0]
    assert reading == pytest.approx(702 * math.tau / 4096 - 0.5)
    assert arm.tables[1][21] == 32


def run(setup, command=(0, 0, 0)):
    controller = Controller(lambda *_: command)
    return run_episode(open_driver(setup), setup, controller, 0.1, clock=VirtualClock())


def test_angles_are_lerobots_degrees_and_the_gripper_spans_its_range(arm):
    episode = run(robot_setup(realgap.Project("p")), [math.radians(40), math.radians(-90), 1.8])
    assert [arm.get(id, 56, "H") for id in (1, 2, 3)] == [2750 + 455, 1024, 3000]
    assert episode.log.channels["pan.position"][-1] == pytest.approx(math.radians(40))


def test_an_arm_may_rest_on_stops_that_lie_past_the_models_range(arm):
    arm.set(1, 56, "H", 2000)  # -1.15 rad
    assert run(robot_setup(realgap.Project("p"))).fault is None


def test_an_export_carries_the_file_and_no_path_of_this_computer(arm, tmp_path):
    entries = json.loads(arm.file.read_text())
    entries["gripper"]["drive_mode"] = 1
    arm.file.write_text(json.dumps(entries))
    file = Path("p/realgap.toml")
    file.write_text(file.read_text().replace('= "auto"', f'= "{arm.file}"'))
    stored = write_setup(realgap.Project("p"), Path("p/export"))
    arm.file.unlink()
    assert str(tmp_path) not in stored.read_text()
    assert first(run(Setup.load(stored)).log) == pytest.approx([0, 0, 1.6], abs=1e-3)


def test_the_file_numbers_the_servos_and_another_arms_is_refused(arm):
    setup = robot_setup(realgap.Project("p"), calibration="mine")
    backwards = replace(setup, joints=setup.joints[::-1], actuators=setup.actuators[::-1])
    assert first(run(backwards).log) == pytest.approx([0, 0, 0], abs=1e-3)
    arm.calibrate(1, 2000, 3500, 400)
    with pytest.raises(realgap.InputError, match="may be another arm's"):
        open_driver(setup)


def test_a_dynamixels_limits_count_as_a_calibration_only_when_asked(arm):
    with emulators.Dynamixel([1, 2, 3]) as bus:
        bus.set(1, 52, "I", 1000), bus.set(1, 48, "I", 3500)
        setup = robot_setup(realgap.Project("p"), driver=f"dynamixel:{bus.device}")
        assert first(run(setup).log)[0] == 0
        reading = first(run(replace(setup, calibration="servos")).log)[0]
        assert reading == pytest.approx((2048 - 2250) * math.tau / 4095)


def test_the_gains_of_the_fits_logs_are_written_and_its_stiffness_is_used(arm):
    rows = "".join(
        f"{k / 50},{0.3 * math.sin(k / 9)},{0.3 * math.sin(k / 7)},0\n" for k in range(150)
    )
    project = realgap.Project("p")
    settings("p", "identify", "effects = []\nwindows = 4")
    setup, commands = robot_setup(project, servo_gains={"p": 24}), iter(rows.split())
    wave = Controller(lambda *_: [float(cell) for cell in next(commands).split(",")[1:]])
    run_episode(open_driver(setup), setup, wave, 9, folder=Path("logs"), clock=VirtualClock())
    fit = project.identify("logs", force=True)
    arm.tables[1][21] = 32
    run(setup := setup_of(project))
    assert arm.tables[1][21] == 24
    assert setup.servo_kp["pan"] == pytest.approx(18 * fit.parameters["motor/pan/gain"])
    with pytest.raises(realgap.InputError, match="The fit's logs had the gains"):
        setup_of(project, servo_gains={"p": 16})
