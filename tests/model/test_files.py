"""Meshes, includes and the stored folder."""

import io
import shutil

import mujoco
import numpy as np
import pytest
import trimesh
from model.samples import at_home, compiled, install, link, load, pendulum, save
from PIL import Image

from realgap.importers import RobotOptions, load_robot

BRICK = trimesh.creation.box((0.2, 0.4, 0.6))
STL = BRICK.export(file_type="stl")
# In millimetres, moved by its node, and with a material that refers to nothing.
COLLADA = f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
  <asset><unit meter="0.001"/><up_axis>Y_UP</up_axis></asset>
  <library_geometries><geometry id="g"><mesh><source id="p">
    <float_array id="a" count="24">
    {" ".join(map(str, 1000 * BRICK.vertices.ravel() - 50))}</float_array>
    <technique_common><accessor source="#a" count="8" stride="3"><param name="X" type="float"/>
    <param name="Y" type="float"/><param name="Z" type="float"/></accessor></technique_common>
    </source><vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
    <triangles count="12" material="m"><input semantic="VERTEX" source="#v" offset="0"/>
    <p>{" ".join(map(str, BRICK.faces.ravel()))}</p></triangles></mesh></geometry>
  </library_geometries>
  <library_visual_scenes><visual_scene id="s"><node><translate>50 50 50</translate>
    <instance_geometry url="#g"><bind_material><technique_common>
    <instance_material symbol="m" target="#gone"/></technique_common></bind_material>
    </instance_geometry></node></visual_scene></library_visual_scenes>
  <scene><instance_visual_scene url="#s"/></scene></COLLADA>"""


def meshed(address, scale="1 1 1"):
    shape = f'<geometry><mesh filename="{address}" scale="{scale}"/></geometry>'
    return pendulum(link("arm", extra=f"<collision>{shape}</collision><visual>{shape}</visual>"))


def corner(model, geom):
    """The largest x, y and z of a mesh in the world."""
    mesh, data = model.mesh(model.geom_dataid[geom]), at_home(model)
    vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
    return (vertices @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]).max(axis=0)


@pytest.mark.parametrize(
    "name, content",
    [
        ("brick.STL", STL),
        ("brick.stl", BRICK.export(file_type="stl_ascii")),
        ("brick.obj", BRICK.export(file_type="obj")),
        ("brick.dae", COLLADA),
    ],
    ids=["binary", "text", "obj", "collada"],
)
def test_a_mesh_keeps_its_size_and_place(tmp_path, name, content):
    save(tmp_path, content, name)
    _, model, notes = load(tmp_path, meshed(name, "1 -1 2"))
    assert list(model.geom_contype) == [1, 0] and "Dropped" not in notes
    for geom in (0, 1):
        assert corner(model, geom) == pytest.approx([0.1, 0.2, 0.6], abs=1e-6)


@pytest.mark.parametrize(
    "address, stated",
    [
        ("package://bot/meshes/brick.stl", True),
        ("package://declared/meshes/brick.stl", True),
        ("file://{root}/bot/meshes/brick.stl", True),
        ("file://$(find bot)/meshes/brick.stl", True),
        ("..\\Meshes\\BRICK.stl", True),
        ("package://renamed/meshes/brick.stl", False),
        ("file:///home/someone/ws/bot/meshes/brick.stl", False),
    ],
)
def test_meshes_are_found_and_the_project_can_be_moved(tmp_path, address, stated):
    save(tmp_path, STL, "ws/bot/meshes/brick.stl")
    save(tmp_path, "<package><name>declared</name></package>", "ws/bot/package.xml")
    source = save(tmp_path, meshed(address.format(root=tmp_path / "ws")), "ws/bot/urdf/bot.urdf")
    _, notes = install(source, tmp_path / "project")
    assert any("not at their stated paths" in note for note in notes) != stated
    shutil.rmtree(tmp_path / "ws")
    moved = (tmp_path / "project").rename(tmp_path / "moved") / "robot.xml"
    assert mujoco.MjModel.from_xml_path(str(moved)).nmesh == 2
    robot, _ = load_robot(moved, RobotOptions())
    assert corner(compiled(robot), 1) == pytest.approx([0.1, 0.2, 0.3])


def test_meshes_with_one_name_stay_apart(tmp_path):
    save(tmp_path, STL, "a/part.stl")
    save(tmp_path, trimesh.creation.box((1, 1, 1)).export(file_type="stl"), "b/part.stl")
    shapes = "".join(
        f'<visual><geometry><mesh filename="{d}/part.stl"/></geometry></visual>' for d in "ab"
    )
    _, model, _ = load(tmp_path, pendulum(link("arm", extra=shapes)))
    assert (corner(model, 0)[0], corner(model, 1)[0]) == pytest.approx((0.1, 0.5))


@pytest.mark.parametrize(
    "content, cause",
    [
        (None, "not found"),
        (b"", "damaged or empty"),
        (STL[:200], "damaged or empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (BRICK.submesh([[0]], append=True).export(file_type="stl"), "flat"),
    ],
    ids=["missing", "empty", "cut", "pointer", "flat"],
)
def test_a_useless_mesh_is_dropped_with_its_cause(tmp_path, content, cause):
    if content is not None:
        save(tmp_path, content, "brick.stl")
    _, model, notes = load(tmp_path, meshed("brick.stl"))
    assert (model.ngeom, model.body_mass.sum()) == (0, 3)
    assert cause in notes and "touch nothing: arm" in notes


def test_a_missing_mesh_keeps_a_stated_mass_and_reports_a_lost_one(tmp_path):
    source = """<mujoco><asset><mesh file="gone.stl"/><texture name="t" type="2d" file="gone.png"/>
      <material name="m" texture="t"/></asset><worldbody>
      <body name="kept"><joint/><geom name="g" type="mesh" mesh="gone" mass="3" material="m"/>
      <body name="lost"><joint/><geom name="h" type="mesh" mesh="gone"/></body></body></worldbody>
      <contact><pair geom1="g" geom2="h"/></contact></mujoco>"""
    robot, model, notes = load(tmp_path, source)
    assert model.body("kept").mass == 3
    assert "LOST; restore it or add an <inertial> to: lost" in notes
    assert [joint.name for joint in robot.joints] == ["kept_joint", "lost_joint"]


@pytest.mark.parametrize("name", ["scene.xml", "scene.mjcf", "SCENE.XML"])
def test_mjcf_in_many_files_becomes_one_with_the_same_physics(tmp_path, name):
    picture = io.BytesIO()
    Image.new("RGB", (2, 2), "red").save(picture, "png")
    files = {
        "art/red.png": picture.getvalue(),
        "shapes/brick.stl": STL,
        "tool/parts/brick.stl": trimesh.creation.box((0.1, 0.1, 0.3)).export(file_type="stl"),
        "tool/tool.xml": """<mujoco><compiler meshdir="parts"/>
          <asset><mesh file="brick.stl"/></asset>
          <worldbody><body name="tip" euler="0 30 0"><joint name="j" range="-45 45"/>
          <geom type="mesh" mesh="brick"/></body></worldbody></mujoco>""",
        "extra/near.stl": STL,
        "extra/assets.xml": """<mujocoinclude><asset>
          <mesh file="brick.stl"/><mesh file="near.stl"/>
          <texture type="2d" file="red.png"/><material name="m" texture="red"/>
          </asset></mujocoinclude>""",
        name: """<mujoco>
          <compiler angle="radian" meshdir="shapes" texturedir="art" fusestatic="true"/>
          <include file="extra/assets.xml"/><asset><model name="tool" file="tool/tool.xml"/></asset>
          <worldbody><body pos="0.123456789012345 0 1"><joint axis="0 1 0"/>
          <geom type="mesh" mesh="brick" material="m" contype="0" conaffinity="0"/>
          <body name="plate" pos="1 0 0"><geom type="mesh" mesh="near"/>
          <attach model="tool" body="tip" prefix="t_"/></body></body></worldbody></mujoco>""",
    }
    for path, content in files.items():
        save(tmp_path / "in", content, path)
    unfused = files[name].replace('fusestatic="true"', "")
    original = mujoco.MjModel.from_xml_path(str(save(tmp_path / "in", unfused, "reference.xml")))
    stored, _ = install(tmp_path / "in" / name, tmp_path / "project")
    shutil.rmtree(tmp_path / "in")
    robot, notes = load_robot(stored, RobotOptions())
    model = compiled(robot)
    assert str(tmp_path) not in stored.read_text() and not any("Dropped" in n for n in notes)
    for field in ("body_mass", "body_pos", "body_quat", "body_inertia", "jnt_range", "tex_data"):
        np.testing.assert_allclose(getattr(model, field), getattr(original, field), 1e-13, 1e-15)


@pytest.mark.filterwarnings("error")
def test_a_total_mass_is_kept_and_its_warning_becomes_a_note(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo also logs its warnings to a file there
    source = """<mujoco><compiler settotalmass="14"/>
      <worldbody><body><joint/><geom size=".1"/></body></worldbody></mujoco>"""
    _, model, notes = load(tmp_path, source)
    assert model.body_mass.sum() == pytest.approx(14) and "'settotalmass' is deprecated" in notes
