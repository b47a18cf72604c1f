"""The fitted robot as URDF, SDFormat and USD, each opened by a library that is not ours."""

import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from export.readers import differences, ends_of, opened
from hypothesis import given
from hypothesis import strategies as st
from pxr import Usd, UsdGeom, UsdPhysics, UsdValidation
from robots import ROD, example, from_text
from scipy.spatial.transform import Rotation

import realgap
from realgap.core.parameters import NOTHING
from realgap.export import formats
from realgap.export.formats.document import xyz_rpy
from realgap.export.formats.tree import pose_of
from realgap.importers import open_model
from realgap.sim.rig import Rig

FILES = ("robot.urdf", "robot.sdf", "robot.usda")
CASES = Path(__file__).parents[1] / "model" / "cases"
# One of everything, at odd angles, with names that one format or another forbids.
ODD = """<mujoco><compiler angle="radian"/>
<asset><mesh name="Aux" scale="1 -1 2" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .05 .1 .1 .05"/></asset>
<worldbody><geom name="floor" type="plane" size="3 3 1" friction="0.3"/>
<body name="joints" pos=".1 .2 1" euler=".1 .2 .3">BASE
  <geom type="box" size=".1 .08 .05" euler=".3 0 .2"/>
  <body name="1 &quot;arm&quot; &lt;&amp;&gt;" pos=".2 0 0" euler="0 1.5707963267949 .4">
    <joint name="1" axis="1 2 3" pos=".02 .03 0" ref=".3" range="-1 2" armature=".02"/>
    <geom type="capsule" fromto="0 0 0 .2 .1 0" size=".03" friction="0.7"/>
    <body name="welded::part" pos=".2 .1 0" euler="1 0 0">
      <geom type="ellipsoid" size=".05 .03 .02" pos="0 .03 0"/>
      <body name="__model__" pos="0 .1 0">
        <joint name="slide" type="slide" axis="0 -1 0" ref=".05" range="-.2 .3" armature=".3"/>
        <joint name="肩" axis="0 0 1" pos=".01 0 0" ref="-.4" stiffness="3" springref=".2"/>
        <joint name="肘" axis="1 0 0" pos="0 .02 0" range="-1 1" armature=".001"/>
        <geom type="cylinder" size=".03 .06" euler=".5 .5 0"/>
  </body></body></body>
  <body name="slide" pos="-.2 0 0"><joint name="ball" type="ball" pos="0 0 .05" range="0 1"/>
    <geom type="mesh" mesh="Aux" pos="-.1 0 0" euler="0 .3 0"/>
    <body name="finger" pos="-.2 0 0">
      <joint name="finger-1" type="slide" axis="1 0 0" ref=".01" range="-.5 .5"/>
      <geom size=".02"/><site name="finger" pos=".02 0 0"/>
  </body></body>
</body>
<body name="box" pos="1 1 .1"><freejoint/><geom type="box" size=".1 .1 .1"/></body></worldbody>
<equality><joint joint1="finger-1" joint2="1" polycoef=".02 -.1 0 0 0"/></equality>
<actuator><position joint="1" kp="20" kv="2" forcerange="-5 5"/>
  <velocity joint="slide" kv="7" ctrlrange="-1 1" forcerange="-9 9"/>
  <motor joint="肘" ctrlrange="-2 2"/></actuator></mujoco>"""
FITTED = {
    "joint/1/friction": 0.11,
    "joint/1/damping": 0.22,
    "joint/1/armature": 0.033,
    "joint/1/stiction": 0.01,
    "joint/slide/damping": 4.0,
    "motor/1/gain": 0.8,
    "motor/1/kd_scale": 1.5,
    "motor/1/delay": 0.012,
    "motor/肘/gain": 0.9,
    "body/finger/mass": 0.2,
}


def written(robot, folder, values={}):  # noqa: B006
    best = Rig(robot).catalog.parameters(list(values)) if values else NOTHING
    best = replace(best, mean=np.array([*values.values()], float))
    formats.write_formats(robot, best, best, None, folder)
    about = json.loads((folder / "formats.json").read_bytes())
    return about | {name: "\n".join(own.get("lacks", ())) for name, own in about["files"].items()}


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    return folder, written(from_text(ODD.replace("BASE", "")), folder, FITTED)


def assert_alike(file, mass=1e-3):
    found = differences(file)
    assert found["frames"] < 1e-5 and found["shapes"] < 5e-4, found
    assert found["mass"] < mass and found["gravity"] < mass, found


@pytest.mark.parametrize("name", FILES)
def test_kinematics_dynamics_and_shapes_are_mujocos(odd, name):
    assert_alike(odd[0] / name)


@pytest.mark.parametrize("case", ["floating", "quadruped", "two trees", "real"])
def test_so_are_those_of_other_robots(case, tmp_path, request):
    if case == "real":
        robot = open_model(request.getfixturevalue("data") / "robots" / "upkie" / "upkie.urdf")
    elif case == "two trees":
        robot = open_model(CASES / "closed-chain" / "five-bar.xml")
    else:
        robot = (
            from_text(ODD.replace("BASE", "<freejoint/>"))
            if case == "floating"
            else example("walk")
        )
    written(robot, tmp_path)
    for name in FILES:
        assert_alike(tmp_path / name, 2e-5 if case in ("quadruped", "real") else 1e-3)


def test_the_comparison_notices_a_small_error(odd, tmp_path):
    for name in ("robot.xml", "formats.json"):
        (tmp_path / name).write_bytes((odd[0] / name).read_bytes())
    text = (odd[0] / "robot.usda").read_text().replace("armature = 0.033", "armature = 0.03")
    (tmp_path / "robot.usda").write_text(text.replace("radius = 0.02", "radius = 0.021"))
    found = differences(tmp_path / "robot.usda")
    assert found["mass"] > 0.01 and found["shapes"] > 9e-4


@pytest.mark.parametrize("name", FILES[:2])
def test_drake_reads_the_fitted_joints(odd, name):
    plant = opened(odd[0] / name).plant()
    hinge, slide = plant.GetJointByName("1"), plant.GetJointByName("slide")
    assert [*hinge.position_lower_limits(), *hinge.position_upper_limits()] == [-1, 2]
    assert (hinge.default_damping(), slide.default_damping()) == (0.22, 4)
    assert plant.GetJointActuatorByName("1").effort_limit() == 5


def test_friction_gains_delay_and_mimic_joints_are_in_the_xml_files(odd):
    folder, about = odd
    urdf, sdf = (ElementTree.parse(folder / name) for name in FILES[:2])
    assert urdf.find("joint[@name='1']/dynamics").get("friction") == "0.11"
    assert sdf.findtext("model/joint[@name='1']/axis/dynamics/friction") == "0.11"
    for document in (urdf, sdf):
        drive = document.find(".//joint[@name='1']/{urn:realgap}drive").attrib
        assert (drive["kp"], drive["kd"], drive["delay"]) == ("16", "3", "0.012")
    servo = sdf.find("model/plugin[joint_name='1']")
    assert [servo.findtext(key) for key in ("p_gain", "d_gain", "cmd_max")] == ["16", "3", "5"]
    assert about["drives"]["肘"]["gain"] == 0.9 and about["drives"]["slide"]["kd"] == 7
    # The follower is at 0.01 + 0.02 - 0.1 (leader - 0.3).
    mimic = urdf.find("joint[@name='finger-1']/mimic").attrib
    assert mimic == {"joint": "1", "multiplier": "-0.1", "offset": "0.06"}
    assert [part.text for part in sdf.find(".//mimic[@joint='1']")] == ["-0.1", "0.06", "0"]
    assert {mu.text for mu in sdf.iter("mu")} == {"0.7", "1"}


def test_the_mjcf_has_nothing_that_mujoco_3_refuses(tmp_path):
    servo = '<mujoco><default><position kp="9"/></default>'
    written(from_text(ODD.replace("BASE", "").replace("<mujoco>", servo)), tmp_path)
    root = ElementTree.parse(tmp_path / "robot.xml")
    assert root.find(".//*[@input]") is None and "floor" in root.find("custom/text").get("data")
    assert root.find("actuator/general[@name='肘']").get("biastype", "none") == "none"


def test_usd_is_valid_and_in_degrees(odd):
    stage, degree = Usd.Stage.Open(str(odd[0] / "robot.usda")), np.pi / 180
    registry = UsdValidation.ValidationRegistry()
    found = UsdValidation.ValidationContext(registry.GetOrLoadAllValidators()).Validate(stage)
    assert [error.GetMessage() for error in found] == []
    assert (UsdGeom.GetStageMetersPerUnit(stage), UsdGeom.GetStageUpAxis(stage)) == (1, "Z")
    parsed = UsdPhysics.UsdPhysicsLoadStageFromPrimRange(stage, ["/robot"])
    (articulation,) = parsed[UsdPhysics.ObjectType.Articulation][1]
    assert len(articulation.articulatedJoints) == 7
    wanted = {
        "_1.physics:upperLimit": 2 / degree,
        "_1.drive:angular:physics:stiffness": 16 * degree,
        "_1.drive:angular:physics:damping": 3 * degree,
        "_1.drive:angular:physics:maxForce": 5,
        "_1.physxJointAxis:angular:dynamicFrictionEffort": 0.11,
        "_1.physxJointAxis:angular:viscousFrictionCoefficient": 0.22 * degree,
        "_1.realgap:delay": 0.012,
        "u80a9.drive:angular:physics:targetPosition": 0.2 / degree,
        "slide.physics:upperLimit": 0.3,
        "slide.drive:linear:physics:damping": 7,
        "slide.physxJointAxis:linear:viscousFrictionCoefficient": 4,
        "finger_1.physxMimicJoint:rotX:gearing": 0.1 * degree,
        "finger_1.physxMimicJoint:rotX:offset": -0.06,
        "ball.physics:coneAngle0Limit": 1 / degree,
    }
    values = {path: stage.GetAttributeAtPath(f"/robot/joints/{path}").Get() for path in wanted}
    assert values == pytest.approx(wanted)


def test_each_file_lists_what_it_lacks_of_this_robot(odd, tmp_path):
    about = odd[1]
    assert about["robot.xml"] == "joint/1/stiction"
    for name in FILES:
        for words in ("are left out: box", "are left out: floor", "delay is stated", "it: 肘"):
            assert words in about[name]
    assert "Springs are left out: 肩" in about["robot.urdf"]
    assert "Springs" not in about["robot.sdf"] + about["robot.usda"]
    assert about["files"]["robot.urdf"]["renamed"]["joints"] == {}
    assert about["files"]["robot.sdf"]["renamed"]["links"]["slide"] == "slide_link"
    assert written(from_text(ROD), tmp_path)["robot.usda"] == ""
    belts = written(open_model(CASES / "motor-side" / "model.xml"), tmp_path)["robot.sdf"]
    assert "Tendons are left out: belt_a" in belts and "are left out: motor_a" in belts
    curved = from_text(ODD.replace("BASE", "").replace("-.1 0 0 0", "-.1 .1 0 0"))
    assert "linear mimic joints are left out" in written(curved, tmp_path)["robot.urdf"]


@pytest.mark.parametrize("tie", ["connect", "weld"])
def test_a_closed_chain_stays_closed(tie, tmp_path):
    bodies = f'<{tie} name="pin" body1="coupler_link" body2="rocker_link" anchor="0.15 0 0"'
    text = (CASES / "closed-chain" / "four-bar.xml").read_text()
    text = text.replace('<connect site1="coupler_end" site2="rocker_end"', bodies)
    assert "only Gazebo runs" in written(from_text(text), tmp_path)["robot.sdf"]
    stage = Usd.Stage.Open(str(tmp_path / "robot.usda"))
    pin = UsdPhysics.Joint(stage.GetPrimAtPath("/robot/joints/pin"))
    assert pin.GetPrim().IsA(UsdPhysics.FixedJoint) == (tie == "weld")
    first, second = ends_of(pin)
    apart = first.translation() - second.translation()
    assert apart == pytest.approx([0.18, 0, 0.15])  # from one link's origin to the other's
    back = mujoco.MjModel.from_xml_string(open_model(tmp_path / "robot.urdf").mjcf)
    assert back.site_pos[back.eq_obj1id[0]] == pytest.approx(first.translation())
    turned = from_text(text.replace('name="rocker" ', 'name="rocker" ref="0.5" '))
    assert "is left open: pin" in written(turned, tmp_path)["robot.sdf"]


@given(st.floats(-4, 4), st.sampled_from([0.3, -2, np.pi / 2, 1e-9 - np.pi / 2]), st.floats(-4, 4))
def test_angles_are_exact_even_at_gimbal_lock(roll, pitch, yaw):
    turn = Rotation.from_euler("xyz", [roll, pitch, yaw]).as_matrix()
    angles = xyz_rpy(pose_of(np.zeros(3), turn))[1]
    assert Rotation.from_euler("xyz", angles).as_matrix() == pytest.approx(turn, abs=1e-10)


def test_a_format_that_fails_is_named_and_the_rest_are_written(tmp_path, printed, monkeypatch):
    (tmp_path / "rod.xml").write_text(ROD)
    project = realgap.init(tmp_path / "rod.xml", tmp_path / "p")
    assert sorted(f.suffix for f in project.export(robot_only=True).glob("robot.*")) == [
        ".sdf",
        ".urdf",
        ".usda",
        ".xml",
    ]
    monkeypatch.setitem(formats.WRITERS, "robot.sdf", lambda tree: 1 / 0)
    status, said = printed("export", project.path, "--robot-only")
    assert status == 0 and "could not be written as robot.sdf" in said and "no fit" in said
    assert len(list(project.path.glob("export-robot/robot.*"))) == 3
