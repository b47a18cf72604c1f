"""Cloth, cables and other soft bodies in a user's own file, against plain MuJoCo."""

import json
import re

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from robots import from_text
from soft_models import JOINTS, arm, soft_model

import realgap
from realgap.core.errors import InputError
from realgap.env import Scene, anatomy
from realgap.export.mjcf import write_robot
from realgap.importers import import_model, open_model
from realgap.render.scenery import Scenery
from realgap.sim.physics import Physics
from realgap.sim.plant import plain_rig
from realgap.sim.rig import Rig
from realgap.sim.soft import rigid

FLEXES = ["rod", "string", "cloth", "sponge", "band"]
COMMAND = [0.3, -0.2, 0.1, 0.4]


def project(tmp_path, text, said=None):
    (tmp_path / "mine.xml").write_text(text)
    return realgap.init(
        tmp_path / "mine.xml", tmp_path / "it", say=([] if said is None else said).append
    )


def stepped(mjcf, steps):
    """A command takes effect over one step."""
    model = mujoco.MjModel.from_xml_string(mjcf)
    data = mujoco.MjData(model)
    for share in np.minimum(np.arange(steps) + 0.5, 1):
        data.ctrl = share * np.array(COMMAND)
        mujoco.mj_step(model, data)
    return data


@pytest.mark.parametrize("name", FLEXES)
def test_the_plant_moves_as_the_file_does_and_measures_only_the_arm(name, tmp_path):
    plant = project(tmp_path, soft_model(name), said := []).plant(nominal=True)
    assert plant.channels == tuple(f"{j}.{q}" for q in ("position", "velocity") for j in JOINTS)
    assert plant.commands == tuple(f"{joint}.command" for joint in JOINTS)
    assert any("Soft bodies" in line and name in line for line in said)
    assert not any(f"{name}_" in line for line in said)
    for _ in range(10):
        plant.apply(COMMAND)
    truth = stepped(soft_model(name), 100).qpos
    assert np.abs(np.delete(truth, plant._sim.rig.qpos)).max() > 0.005
    np.testing.assert_allclose(plant._sim.qpos[0], truth, atol=1e-7)


@pytest.mark.parametrize("name", [*FLEXES, "lead"])
def test_each_parameter_acts_as_the_same_change_to_the_file(name, tmp_path):
    def text(*changes):  # A clamped segment would be part of the hand.
        return soft_model(name, *changes).replace('initial="none"', "")

    rig = plain_rig(from_text(text()), 0.002)
    names = [f"soft/{name}/{q}" for q in ("stiffness", "damping", "mass", "friction")]
    factors = np.vstack([np.ones(4), 1 + np.diag([0.7, 1.0, -0.4, -0.6])])
    physics = Physics(rig, names, len(factors))
    physics.set_parameters(factors * [rig.catalog.value(each) for each in names])
    physics.place(physics.everyone, np.tile(rig.home, (5, 1)), 0 * physics.qvel, np.zeros((5, 4)))
    physics.advance([np.tile(COMMAND, (5, 1))] * 100)
    changes = np.abs(physics.qpos[1:] - physics.qpos[0]).max(axis=1)
    assert np.all(changes[: 4 if name == "sponge" else 3] > 1e-5)
    for (k, c, m, mu), qpos in zip(factors, physics.qpos, strict=True):
        (file := tmp_path / "edited.xml").write_text(text(k, c, m, 0.4 * mu))
        edited = import_model(file).mjcf
        np.testing.assert_allclose(qpos, stepped(edited, 100).qpos, atol=2e-6)


def test_a_project_randomises_them_by_name_and_says_which_formats_lack_them(tmp_path):
    it = project(tmp_path, soft_model("cloth"))
    file, line = (
        it.path / "realgap.toml",
        '"soft/*/stiffness" = { uniform = [2, 3], how = "scale" }',
    )
    file.write_text(file.read_text().replace("[randomization]", f"[randomization]\n{line}"))
    drawn = it.plant(count=20).parameters["soft/cloth/stiffness"]
    assert 1e4 <= drawn.min() < 1.2e4 < drawn.max() <= 1.5e4
    assert it.check() == []
    out = it.export(robot_only=True)
    assert mujoco.MjModel.from_xml_path(str(out / "robot.xml")).nflexvert == 9
    for name, about in json.loads((out / "formats.json").read_text())["files"].items():
        if name != "robot.xml" and "error" not in about:
            assert "Soft bodies are left out: cloth" in about["lacks"]
            assert "cloth" not in (out / name).read_text()


@pytest.mark.parametrize("name", ["rod", "string", "lead"])
def test_without_its_soft_body_the_robot_is_the_bare_arm(name):
    robot = from_text(
        re.sub("<actuator>.*</actuator>", "", soft_model(name), flags=re.S), max_effort=1
    )
    assert [motor.name for motor in robot.actuators] == JOINTS and robot.soft == (name,)
    assert anatomy.last_link(robot)[0] == "hand"
    rig, whole = Rig(rigid(robot)), Rig(robot)
    assert (rig.model.nq, rig.model.neq, rig.model.nflex) == (4, 0, 0)
    assert rig.catalog.members["body"] == whole.catalog.members["body"]
    assert whole.carrier == 3 and not whole.slack.any()


def test_a_soft_body_rests_on_a_tasks_table():
    sponge = """<flexcomp name="sponge" dim="3" count="2 2 2" spacing="0.04 0.04 0.04"
      pos="0 0.3 0.03" radius="0.002" mass="0.1"><edge equality="true"/></flexcomp>"""
    model = Scene(from_text(arm(sponge))).with_table().rig.model
    mujoco.mj_step(model, data := mujoco.MjData(model), 200)
    assert abs(data.flexvert_xpos[:, 2].min()) < 0.005


def test_people_see_each_edge_where_it_is():
    rig = Rig(from_text(soft_model("rod")))
    data, scenery = stepped(soft_model("rod"), 100), Scenery(rig)
    scenery.show({"qpos": data.qpos})
    mujoco.mj_fwdKinematics(data.model, data)
    drawn = scenery.poses[[part.body for part in scenery.parts()], :3]
    middles = (data.flexvert_xpos[1:] + data.flexvert_xpos[:-1]) / 2
    assert np.linalg.norm(middles[:, None] - drawn, axis=2).min(axis=1).max() < 1e-6


PLUGIN = '<plugin plugin="mujoco.elasticity.cable"><config key="bend" value="1e6"/></plugin>'
CAPSULE = '<joint kind="main" damping=".0003"/><geom type="capsule" size=".005"/>'
# Each with the place of its last site after 0.3 s in MuJoCo 3.3.7, which still had composites.
COMPOSITES = {
    f'curve="s" count="7 1 1" size="0.24" offset="0.1 0 0.6" initial="none">{PLUGIN}{CAPSULE}': (
        [0.070964, 0, 0.42761]
    ),
    'curve="cos(s) sin(s) s" count="5 1 1" size="0.3 .1 1.5" offset="0 0 1" quat="1 0 1 0">'
    '<joint kind="main" stiffness=".01" armature="0.0001"/><geom type="box" size=".1 .005 .01"/>': (
        [0.253642, -0.127118, 0.600699]
    ),
    'vertex="0 0 0 .1 .1 0 0 .3 0 0 .4 .1"><geom type="cylinder" size=".005"/>': (
        [0.031233, 0.118398, -0.461108]
    ),
}


def composite(text):
    return f"""<mujoco><option timestep="0.0005"/>
      <default><joint frictionloss="3"/><geom density="33"/></default>
      <worldbody><composite type="cable" {text}</composite>
      <body pos="2 0 0"><joint name="hinge"/><geom size=".1"/></body></worldbody></mujoco>"""


@pytest.mark.parametrize("text", COMPOSITES)
def test_a_composite_cable_moves_as_it_did_in_mujoco_3(text):
    robot = from_text(composite(text), max_effort=1)
    model = mujoco.MjModel.from_xml_string(robot.mjcf)
    mujoco.mj_step(model, data := mujoco.MjData(model), 600)
    np.testing.assert_allclose(data.site("S_last").xpos, COMPOSITES[text], atol=1e-5)
    assert robot.soft == ("cable",)


@settings(max_examples=10)
@given(st.lists(st.tuples(*[st.integers(-3, 3)] * 3).filter(any), min_size=2, max_size=5))
def test_a_composite_passes_through_its_vertices(steps):
    points = np.cumsum([(0, 0, 0), *steps], axis=0) / 10
    text = composite(f'vertex="{" ".join(map(str, points.ravel()))}">{CAPSULE}')
    model = mujoco.MjModel.from_xml_string(from_text(text, max_effort=1).mjcf)
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    found = [*data.xpos[1 : len(points)], data.site("S_last").xpos]
    np.testing.assert_allclose(found, points, atol=1e-6)


@pytest.mark.parametrize("name", ["rod", "lead"])
def test_a_fitted_cable_is_written_to_the_exported_model(name, tmp_path):
    robot, names = from_text(soft_model(name)), [f"soft/{name}/stiffness", f"soft/{name}/damping"]
    stated = Rig(robot).catalog.parameters(names)
    fitted = stated.around(stated.mean * [2, 3])
    assert write_robot(robot, fitted, fitted, None, tmp_path, False) == []
    again = Rig(open_model(tmp_path / "robot.xml")).catalog.parameters(names)
    np.testing.assert_allclose(again.mean, fitted.mean, rtol=1e-5)


def test_a_weightless_chain_rests_in_its_curl():
    rig = Rig(from_text(soft_model("lead")))
    physics = Physics(rig, ["soft/lead/curl_2", "world/gravity", "soft/lead/damping"], 1)
    physics.set_parameters(np.array([[0.8, 0, 2e5]]))
    physics.place(physics.everyone, rig.home[None].copy(), 0 * physics.qvel, np.zeros((1, 4)))
    physics.advance([np.zeros((1, 4))] * 1000)
    np.testing.assert_allclose(
        physics.qpos[0, 4:], [np.cos(0.08), 0, 0, np.sin(0.08)] * 5, atol=1e-3
    )


def test_a_loose_composite_is_no_tracked_object():
    robot = from_text(composite(f'curve="s" count="4" initial="free">{CAPSULE}'), max_effort=1)
    assert Rig(robot).channels == ("hinge.position", "hinge.velocity") and not robot.floating


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (composite(f'curve="s" count="1e8">{CAPSULE}'), "line 3: a cable needs 3 to 200 vertices"),
        (composite(f'count="4">{CAPSULE}'), "each apart from the last"),
        (composite(f'curve="t" count="4">{CAPSULE}'), "`curve` must be one of"),
        (composite(f'curve="s" count="4">{PLUGIN}<geom type="box" size="1 1 1"/>'), "ribbon"),
        (composite(">").replace("cable", "grid"), "Write it as a <flexcomp>"),
        (soft_model("cloth").replace("3 3 1", "900 900 1"), "more than 5000 vertices"),
        (soft_model("cloth").replace("<contact ", '<contact ipc="true" '), "Remove `ipc`"),
    ],
    ids=lambda value: value[-20:],
)
def test_what_cannot_be_simulated_is_refused_with_the_reason(text, message):
    with pytest.raises(InputError, match=message):
        from_text(text)
