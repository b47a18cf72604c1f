"""False readings and reduced effort, as a user meets them: through `realgap record`."""

import struct
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from runtime import emulators
from runtime.test_deploy import PATIENT, logged, settings

import realgap
from realgap.demo import EXAMPLES, ROBOTS
from realgap.project.hardware import robot_setup, setup_of
from realgap.runtime import Controller, Setup, open_driver, run_episode
from realgap.runtime.clock import VirtualClock
from realgap.runtime.gravity import gravity_torques

SERVO = """<mujoco><worldbody><body name="link"><joint name="j" range="-170 170" axis="{axis}"
damping="0.3" armature="0.02"/><geom size="0.02" pos="0.2 0 0" mass="0.5"/></body></worldbody>
<actuator><position name="j" joint="j" kp="6" forcerange="-3 3"/></actuator></mujoco>"""
DRIVER = """
import numpy as np

class Servo:
    channels, commands, lockstep = ("j.position",), ("j.command",), True

    kp, info, modes = 6, "its own", 0  # These names are not the runtime's.

    def __init__(self, setup): self.x, self.v, self.reads, self.rows = {start}, 0.0, 0, []
    def reset(self): pass
    def close(self): np.save("truth.npy", np.reshape(self.rows, (-1, 2)))
    def read(self):
        self.reads += 1
        return np.array([[self.x + {false}.get(self.reads, 0)]])
    def apply(self, command):
        self.rows.append([self.x, 6 * (command[0, 0] - self.x) / 3])
        for _ in range(10):
            torque = np.clip(6 * (command[0, 0] - self.x), -3, 3)
            self.v = {push} or self.v + 0.002 * (torque - 0.3 * self.v) / 0.04
            self.x += 0.002 * self.v
"""


@pytest.fixture
def hold(tmp_path, monkeypatch, cli):
    """Holds 0 rad for 1 s. Gives the status, the words, the true positions and shares of torque."""
    monkeypatch.chdir(tmp_path)
    Path("hold.csv").write_text("time,j.command\n0,0\n1,0\n")

    def call(effort=1, false=(), push=0, start=0.0, axis="0 0 1", home=0):
        if not Path("p").exists():
            Path("servo.xml").write_text(SERVO.format(axis=axis))
            realgap.init("servo.xml", "p")
            settings("p", "robot", f"home = {{ j = {home} }}")
        Path("p/servo.py").write_text(DRIVER.format(false=dict(false), push=push, start=start))
        np.save("truth.npy", np.zeros((0, 2)))
        options = ["--driver", "servo.py:Servo", "--effort", effort, "--yes"]
        return *cli("record", "p", "hold.csv", *options), *np.load("truth.npy").T

    return call


@pytest.mark.parametrize("false", [{1: 1.5}, {1: 0.8}, {2: -0.8}, {3: 0.8}, {1: 9}, {1: 1, 2: 1}])
def test_a_false_first_reading_moves_nothing(hold, false):
    status, _, positions, _ = hold(false=false)
    assert status == 0 and len(positions) == 101 and np.abs(positions).max() < 1e-9


def test_readings_that_never_agree_power_nothing(hold):
    status, said, positions, _ = hold(false=dict.fromkeys(range(0, 99, 2), 0.5))
    assert (status, len(positions)) == (1, 0) and "No three readings of j.position" in said


def test_the_safe_stop_keeps_to_the_effort(hold):
    status, _, positions, shares = hold(0.3, push=0.4)
    assert status == 0 and positions[-1] > 0.75
    assert np.abs(shares).max() == pytest.approx(0.3) == -shares[-1]


@pytest.mark.parametrize("read", [30, 53, 54, 55, 70])  # The stop begins at 54.
def test_a_glitch_moves_neither_the_window_nor_the_stop(hold, read):
    for effort in (0.3, 1):
        assert np.abs(hold(effort, {read: 0.8})[3]).max() < 1e-9
    assert np.abs(hold(0.3, {read: 0.8}, push=0.4)[3]).max() < 0.32


def test_a_controller_is_not_shown_a_glitch():
    from runtime.toy import JOINTS, SETUP, Toy

    plant = Toy(
        spoil=lambda reads, readings: reads == 5 and readings.update({"servo.position": 0.35})
    )
    follow = Controller(lambda readings, goal: [0, readings[1], 0, 0], JOINTS)
    episode = run_episode(plant, SETUP, follow, 0.2)
    assert episode.fault is None and not episode.commands.any()
    assert episode.log.channels["servo.position"][5] == 0.35


def test_an_effort_too_low_for_the_weight_is_refused_with_one_that_serves(hold):
    # The link weighs 0.98 N m when level, at 0, and nothing when it hangs, at 1.57.
    status, said, positions, _ = hold(0.3, axis="0 1 0")
    assert (status, len(positions)) == (2, 0)
    assert "j needs 0.98 N m" in said and "--effort 0.4 or more" in said
    assert hold(0.4)[0] == 0
    settings("p", "deploy", "holding_torque = 0")
    assert hold(0.3)[0] == 0


def test_so_is_one_too_low_for_where_the_robot_is_or_is_sent(hold):
    assert "a pose of these commands" in hold(0.3, axis="0 1 0", home=1.57, start=1.57)[1]
    Path("hold.csv").write_text("time,j.command\n0,1.57\n1,1.57\n")
    status, said, positions, _ = hold(0.3, start=0.0)
    assert (status, len(positions), "where it is now" in said) == (2, 0, True)
    status, said, *_ = hold(0.3, start=1.5)
    assert status == 0 and "can sink in other poses" in said and "the model's kp" in said


TREE = """<mujoco><option gravity="1 0 -9"/><worldbody>
<body pos="0 0 1" euler="10 20 30"><joint name="a" axis="1 2 0" pos="0 .1 0" ref="20"/>
 <joint name="b" axis="0 0 1"/><geom size=".1" pos=".2 0 0"/>
 <body pos=".3 0 .1"><geom size=".05"/><body euler="40 0 0">
  <joint name="c" type="slide" axis="0 1 1" range="-1 1"/><geom size=".07" pos="0 .1 0"/>
  <body pos="0 .2 0" gravcomp=".5">
   <joint name="d" axis="1 0 0"/><geom size=".06" pos="0 .3 0"/></body>
 </body></body>
 <body pos="0 -.3 0"><joint name="e" axis="0 1 0"/><geom size=".04" pos=".2 0 0"/></body>
</body></worldbody></mujoco>"""


def test_gravity_torques_are_mujocos(tmp_path):
    (tmp_path / "tree.xml").write_text(TREE)
    project = realgap.init(tmp_path / "tree.xml", tmp_path / "p", control="position", kp=50)
    robot_setup(project).save(tmp_path / "deploy.json")
    setup, model = Setup.load(tmp_path / "deploy.json"), mujoco.MjModel.from_xml_string(TREE)
    data, poses = mujoco.MjData(model), np.random.default_rng(0).uniform(-1, 1, (9, 5))
    for pose, torques in zip(
        poses, gravity_torques(setup.bodies, setup.joints, poses), strict=True
    ):
        data.qpos = pose
        mujoco.mj_forward(model, data)
        np.testing.assert_allclose(torques, data.qfrc_bias - data.qfrc_gravcomp, atol=1e-3)


def test_a_walker_needs_the_effort_to_stand(tmp_path):
    from realgap.project.emulation import emulated_robot

    file, options = ROBOTS["walk"]
    project = realgap.init(EXAMPLES / file, tmp_path / "p", task="walk", **options)
    setup, robot = setup_of(project), emulated_robot(project, None)
    home = np.array([[joint.home for joint in setup.joints]])
    robot.sim.reset()
    for _ in range(100):
        robot.apply(home)
    efforts = np.abs([a.kp for a in setup.driven] * (home - robot.sim.position))
    assert max(setup.stance.values()) == pytest.approx(efforts.max(), rel=0.35)
    low = 0.7 * efforts.max() / max(actuator.max_effort for actuator in setup.driven)
    with pytest.raises(realgap.InputError, match="would fall from its start pose"):
        run_episode(robot, replace(setup, effort=low), Controller(lambda *_: home[0]), 1)


@pytest.fixture
def so101(data, tmp_path):
    project = realgap.init(data / "logs/so101-arm/model.xml", tmp_path / "p")
    names = ",".join(robot_setup(project).commands)
    (tmp_path / "hold.csv").write_text(f"time,{names}\n0{',0' * 6}\n4{',0' * 6}\n")
    return project


def furthest(log):
    return np.abs(log.table([name for name in log.channels if name.endswith(".position")])).max()


def test_a_served_so101_holds_at_low_effort_or_is_refused(so101, tmp_path, serve, cli):
    record = ["record", so101.path, tmp_path / "hold.csv", "--effort", 0.3, "--yes", "--driver"]
    server, address = serve(so101.path, "--stand", "--lockstep")
    status, said = cli(*record, address)
    assert status == 2 and "finer than a servo resolves" in said
    server.kill()
    assert server.stdout.read() == ""  # It was never started.
    soft = ["--set", "motor/*/gain=0.018", "--set", "motor/*/kd_scale=0.1"]
    status, said = cli(*record, serve(so101.path, "--stand", "--lockstep", *soft)[1])
    assert status == 0 and "elbow_flex has kp 18, and the simulator 998" in said
    assert furthest(logged(so101.path / "runs/record-001.csv", so101.path)) < 0.07


class SO101(emulators.Feetech):
    """Servos of kp 18 on the arm's own model, in plain MuJoCo."""

    def __init__(self, mjcf):
        self.model = model = mujoco.MjModel.from_xml_string(mjcf)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
        model.opt.timestep, self.data = 0.002, mujoco.MjData(model)
        super().__init__(range(1, 7))

    def write(self, id, address, data):
        self.store(id, address, data)

    def advance(self):
        rows = [struct.unpack_from("<BxH4xH", table, 40) for table in self.tables.values()]
        on, goal, most = np.transpose(rows) * np.c_[[1, np.pi / 2048, 3.35e-3]]
        for _ in range(10 * int(on.any())):  # Until then a hand holds it.
            self.data.qfrc_applied = on * np.clip(18 * (goal - np.pi - self.data.qpos), -most, most)
            mujoco.mj_step(self.model, self.data)
        for id, position in zip(self.tables, self.data.qpos, strict=True):
            self.set(id, 56, "H", round(2048 + position * 2048 / np.pi))


def test_an_so101_on_a_bus_holds_at_low_effort_or_gets_no_torque(so101):
    settings(so101.path, "deploy", PATIENT)
    still = Controller(lambda *_: np.zeros(6))
    with SO101(so101.robot.mjcf) as bus:
        setup = robot_setup(so101.reload(), driver=f"feetech:{bus.device}", effort=0.1)
        with pytest.raises(realgap.InputError, match=r"shoulder_lift needs 0\.5"):
            run_episode(open_driver(setup), setup, still, 4)
        assert bus.writes == []
        setup = replace(setup, effort=0.3)
        episode = run_episode(open_driver(setup), setup, still, 4, clock=VirtualClock())
    assert episode.fault is None and 0.01 < furthest(episode.log) < 0.07
