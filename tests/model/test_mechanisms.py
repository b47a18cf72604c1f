"""Loops, transmissions, force limits and URDF's extensions, against logs of plain MuJoCo."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from model.samples import joint, link, load, run, urdf
from model.test_contacts import CASES, made
from robots import from_text

from realgap.core.errors import InputError
from realgap.export.mjcf import write_robot
from realgap.sim.loops import Linkage
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator

LOOP = {"control": "torque", "max_effort": 1, "passive": ["coupler", "rocker"]}


def table(path):
    return np.genfromtxt(path, delimiter=",", names=True, deletechars="")


def played(project, truth):
    """The mean error of each measured position, with the log's commands given to the plant."""
    rate = 1 / np.median(np.diff(truth["time"]))
    plant, rows = project.plant(rate=rate, nominal=True), []
    for row in truth:
        rows.append(plant.read()[0])
        plant.apply([row[name] for name in plant.commands])
    found = dict(zip(plant.channels, np.transpose(rows), strict=True))
    measured = [name for name in found if name in truth.dtype.names and "position" in name]
    assert measured
    return {name: np.abs(found[name] - truth[name]).mean() for name in measured}


@pytest.mark.parametrize(
    ("model", "truth", "options"),
    [
        ("closed-chain/five-bar.xml", "five-bar-truth.csv", {}),
        ("closed-chain/four-bar.xml", "four-bar-truth.csv", {}),
        ("motor-side/model.xml", "truth.csv", {}),
        ("urdf-loop/constraint.urdf", "truth.csv", LOOP),
        ("urdf-loop/loop-joint.urdf", "truth.csv", LOOP),
        ("urdf-loop/gazebo.urdf", "truth.csv", LOOP),
    ],
)
def test_the_plant_and_predict_follow_the_truth(tmp_path, model, truth, options):
    project, folder = made(tmp_path, model, **options)[0], (CASES / model).parent
    expected = table(folder / truth)
    assert max(played(project, expected).values()) < 0.02
    log = truth.replace("-truth", "").replace("truth", "log")
    predicted = table(project.predict([folder / log], tmp_path / "out")[0])
    for name in [name for name in predicted.dtype.names if name.endswith(".position")]:
        assert np.abs(predicted[name] - expected[name]).mean() < 0.02


@pytest.mark.parametrize(
    ("model", "log", "options", "channels", "last"),
    [
        ("force-limits/gravcomp.xml", "gravcomp.csv", {}, ["shoulder.position"], [0.82]),
        ("force-limits/asymmetric.xml", "asymmetric.csv", {}, ["shoulder.position"], [-0.35]),
        ("urdf-tags/quat-origin.urdf", "log.csv", {}, ["pivot.position"], [-1.57]),
        ("own-object/model.xml", "log.csv", {}, ["waist.position"], [0.25]),
        ("imu-site/turned.xml", "turned.csv", {}, "xyz", [1.41, -1.69, 0.23]),
        ("imu-site/on-head.xml", "on-head.csv", {}, "xyz", [1.35, 0.18, -0.23]),
    ],
)
def test_a_prediction_ends_where_mujoco_does(tmp_path, model, log, options, channels, last):
    project, _ = made(tmp_path, model, **options)
    row = table(project.predict([(CASES / model).parent / log], tmp_path / "out")[0])[-1]
    names = [f"imu.gyro_{axis}" for axis in channels] if channels == "xyz" else channels
    assert [row[name] for name in names] == pytest.approx(last, abs=0.025)


def test_max_effort_scales_a_one_sided_limit(tmp_path):
    project, _ = made(tmp_path, "force-limits/asymmetric.xml", max_effort=12)
    plant = project.plant(nominal=True)
    for _ in range(200):
        plant.apply([-1.5])
    assert plant.read()[0, 0] == pytest.approx(-np.arcsin(2 / (1.5 * 9.81 * 0.2)), abs=0.01)


def test_home_and_every_start_close_the_loop():
    robot = from_text((CASES / "closed-chain/four-bar.xml").read_text(), home={"drive": 0.4})
    sim = Simulator(rig := Rig(robot), [], 2, rig.channels)
    sim.start(sim.everyone, rig.home + np.array([[0, 0, 0], [-0.6, 0, 0]]), np.zeros((2, 3)))
    assert sim.qpos[:, 0] == pytest.approx([0.4, -0.2])
    linkage = Linkage(rig.model)
    for linkage.data.qpos in (rig.home, *sim.qpos):
        assert np.abs(linkage.linearised()[0]).max() < 1e-5


def test_a_servo_on_a_tendon_holds_home_after_a_reset():
    text = (CASES / "motor-side/model.xml").read_text()
    sim = Simulator(
        rig := Rig(from_text(text, home={"pitch": 0.3, "roll": 0.1})), [], 1, rig.channels
    )
    sim.reset()
    assert sim._command[0, 2:] == pytest.approx([0.4, 0.2])
    assert sim.read()[0, sim.channels.index("motor_b.position")] == pytest.approx(0.2)


def test_soft_limits_bound_a_policys_commands_and_not_the_joint(tmp_path):
    project, said = made(tmp_path, "urdf-tags/soft-limits.urdf", "reach", kp=20, kd=1)
    assert project.robot.actuators[0].limits == (-0.5, 0.8)
    assert project.robot.joints[0].range == (-3, 3)
    assert "soft limits" in said


def test_a_hinge_that_closes_a_loop_also_holds_its_axis(tmp_path):
    pin = """<constraint name="pin" type="revolute"><parent link="base"/><child link="arm"/>
      <parent_origin rpy="1.5707963 0 0"/><child_origin rpy="1.5707963 0 0"/><axis xyz="0 1 0"/>
      </constraint>"""
    parts = link("base"), link("arm"), joint("ball", "base", "arm", "spherical"), pin
    free = np.linalg.svd(Linkage(load(tmp_path, urdf(*parts))[1]).linearised()[1])
    assert free.S[1] > 0.01 > 1e-6 > free.S[2]
    assert np.abs(free.Vh[2]) == pytest.approx([0, 0, 1], abs=1e-6)


def test_a_loops_motors_are_those_that_its_transmissions_name(tmp_path):
    text = (CASES / "urdf-loop/constraint.urdf").read_text()
    text = text.replace("</robot>", '<transmission><joint name="drive"/></transmission></robot>')
    assert [a.name for a in load(tmp_path, text, control="position")[0].driven] == ["drive"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('name="pin" type="revolute"', 'name="pin" type="prismatic"', "<constraint> 'pin'"),
        ('<child link="rocker_link"/>\n    <child_o', '<child link="rockr"/><child_o', "rockr"),
        ("constraint", "drake:ball_constraint", "drake:ball_constraint"),
        ('<parent_origin xyz="0.2 0 0"', '<parent_origin quat_xyzw="0 0 0 0"', "length 0"),
        ("<parent_origin", '<parent_origin rpy="1 0 0" quat_xyzw="0 0 0 1"', "Keep one"),
    ],
)
def test_a_loop_that_cannot_be_read_is_refused_by_name(tmp_path, old, new, words):
    with pytest.raises(InputError, match=words):
        load(tmp_path, (CASES / "urdf-loop/constraint.urdf").read_text().replace(old, new))


def test_unknown_tags_that_could_change_the_mechanics_are_named(tmp_path):
    spring = '<dynamics damping="0.1" stiffness="3"/><drake:rotor_inertia value="1"/>'
    gazebo = '<gazebo reference="arm"><mu1>0</mu1><material>Red</material></gazebo>'
    parts = link("base"), link("arm"), joint("j", "base", "arm", extra=spring), gazebo
    said = load(tmp_path, urdf(*parts))[2]
    assert all(word in said for word in ("stiffness in", "<drake:rotor_inertia>", "<mu1>"))
    assert "material" not in said


def test_the_imu_is_where_the_models_own_gyro_is(tmp_path):
    text = (CASES / "imu-site/on-head.xml").read_text().replace('"imu"', '"chip"')
    text = text.replace("</sensor>", '<rangefinder name="sonar" site="chip"/></sensor>')
    _, model, said = load(tmp_path, text)
    assert model.site("imu").bodyid == model.body("head").id
    assert "not these sensors: sonar." in said


def test_actuators_of_a_disabled_group_are_left_out(tmp_path):
    text = (CASES / "force-limits/asymmetric.xml").read_text()
    text = text.replace("<actuator>", '<actuator><motor joint="shoulder" group="2"/>')
    robot = load(tmp_path, text.replace("<option", '<option actuatorgroupdisable="2"'))[0]
    assert [a.mode for a in robot.actuators] == ["position"]


def test_a_model_too_stiff_for_the_usual_step_gets_a_shorter_one(tmp_path):
    def stiff(text):
        return text.replace('damping="0.5"', 'stiffness="4e4" springref="0.01"')

    project, said = made(tmp_path, "force-limits/asymmetric.xml", None, stiff)
    plant = project.plant(nominal=True)
    for _ in range(50):
        plant.apply([0])
    assert plant.read()[0, 0] == pytest.approx(0.01, abs=0.01) and "too stiff" in said


@pytest.mark.parametrize(
    ("model", "changes", "command"),
    [
        ("force-limits/asymmetric.xml", {"motor/shoulder/max_effort": 9}, [-1.5]),
        ("floor-masks/model.xml", {"floor/friction": 0.05, "body/cart/size": 1.1}, [15, 15]),
        ("feet/pairs.xml", {"floor/softness": 0.08, "world/gravity": 15}, [0] * 8),
        ("force-limits/gravcomp.xml", {"motor/shoulder/max_effort": 2.5}, [0]),
        (
            "motor-side/model.xml",
            {"motor/motor_a/gain": 0.1, "tendon/belt_b/damping": 1},
            [1, -0.5],
        ),
    ],
)
def test_the_exported_model_moves_as_the_fitted_one(tmp_path, model, changes, command):
    rig = Rig(from_text((CASES / model).read_text()))
    best = replace(rig.catalog.parameters(list(changes)), mean=np.array([*changes.values()], float))
    assert write_robot(rig.robot, best, best, rig.timestep, tmp_path, False) == []
    sim = Simulator(rig, best.names, 1, rig.channels)
    sim.set_parameters(best.mean[None])
    sim.reset()
    for _ in range(50):
        sim.apply(np.array([command]))
    exported = run(mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml")), 1, sim._command[0])
    assert exported.qpos == pytest.approx(sim.qpos[0], abs=0.003, rel=0.01)
