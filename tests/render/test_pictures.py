"""The renderer for people, against MuJoCo's own rays and closed forms."""

import mujoco
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from robots import from_text
from toys import POLE

from realgap.importers import open_model
from realgap.render import raster, scenery
from realgap.render.meshes import Mesh
from realgap.render.scenery import Scenery
from realgap.render.spectator import FOCAL, Painter
from realgap.sim.ground import add_floor
from realgap.sim.rig import Rig

SHAPES = """<mujoco><asset>
  <hfield name="hill" nrow="3" ncol="4" size="0.2 0.1 0.15 0.001"
          elevation="0 0 0 0  0 1 0.4 0  0 0 0 0"/>
  <material name="green" rgba="0 1 0 1"/>
</asset><worldbody>
  <geom type="plane" size="0 0 1"/>
  <geom type="hfield" hfield="hill" pos="0.25 0.2 0.001" rgba="1 0 1 1"/>
  <geom type="box" size="0.02 5 0.1" pos="-0.4 0 0.1" rgba="0 1 1 1"/>
  <geom type="box" size="1 1 1" group="3" contype="0" conaffinity="0"/>
  <body pos="0 0 0.1"><joint name="turn"/>
    <geom type="capsule" size="0.04 0.2" euler="20 50 0" pos="0 0 0.1" rgba="1 0 0 1"/>
    <geom type="cylinder" size="0.1 0.03" euler="70 10 0" pos="0 0 0.1" material="green"/>
    <body pos="0.1 -0.1 0"><geom type="ellipsoid" size="0.05 0.1 0.2" rgba="0 0 1 1"/></body>
    <geom type="sphere" size="0.06" pos="-0.2 0.1 0.2" rgba="1 1 0 1"/>
  </body></worldbody><actuator><motor joint="turn" ctrlrange="-1 1"/></actuator></mujoco>"""
WIDTH, HEIGHT = 160, 120


def cast(shown):
    """The geom that MuJoCo's ray meets at each pixel, or -1."""
    view, count = shown.viewpoint, WIDTH * HEIGHT
    down, across = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    rays = np.dstack([across - WIDTH / 2, down - HEIGHT / 2, 0 * down + FOCAL * HEIGHT]) @ view.axes
    eye, geoms = shown.focus - view.distance * view.axes[2], np.zeros(count, np.int32)
    seen = eye, rays.ravel(), np.uint8([1, 1, 1, 0, 0, 0]), True, -1
    mujoco.mj_multiRay(shown.model, shown.data, *seen, geoms, np.zeros(count), None, count, 1e4)
    return geoms.reshape(HEIGHT, WIDTH)


@pytest.mark.parametrize("angle", [0, 2, 4])
def test_each_pixel_shows_the_geom_that_a_ray_meets(angle):
    shown = Scenery(Rig(from_text(SHAPES)))
    shown.show({"qpos": np.array([angle])})
    picture, geoms = np.asarray(Painter(shown, (WIDTH, HEIGHT)).picture(), int), cast(shown)
    # Which of red, green and blue stand out. On the floor and the sky none does.
    hue = picture > picture.min(axis=2, keepdims=True) + 30
    rgba = np.where(shown.model.geom_matid[:, None] < 0, shown.model.geom_rgba, [0, 1, 0, 1])
    inside = np.all([np.roll(geoms, k, axis) == geoms for k in (-1, 1) for axis in (0, 1)], axis=0)
    expected = (rgba[geoms, :3] > 0.9) & (geoms >= 0)[..., None]
    assert len(np.unique(expected.reshape(-1, 3), axis=0)) == 7
    assert np.all(hue == expected, axis=2)[inside].mean() > 0.998


@given(st.integers(0, 1000))
def test_two_triangles_cover_a_quad_once_even_from_behind_the_camera(seed):
    rng = np.random.default_rng(seed)
    corner, first, second = rng.normal([[8], [0], [0]] * np.array([1, 1, 0.1]), [20, 20, 1])
    points = np.array([corner, corner + first, corner + first + second, corner + second]).T
    faces = np.array([[0, 1, 2], [0, 2, 3], [2, 1, 0], [3, 2, 0]]).T
    spans = raster.scan(points, faces, 16, 12)[2]
    down, across = np.mgrid[:12, :16] + 0.5
    mix = np.linalg.solve(
        np.array([corner, first, second]).T, [across.ravel(), down.ravel(), [1] * 192]
    )
    hit = (mix[0] > 0) & np.all((mix[1:] > 0) & (mix[1:] < mix[0]), axis=0)
    assert np.array_equal(raster.silhouette(points, faces, 16, 12).ravel(), hit)
    assert spans.length.sum() == hit.sum()


def test_a_shadow_lies_where_the_sun_is_hidden():
    ball = POLE.replace("</body>", '<geom size="0.06" pos="0 0 0.2" rgba="1 0 0 1"/></body>')
    shown = Scenery(Rig(from_text(ball), scene=add_floor))
    shown.viewpoint = view = shown.viewpoint._replace(pitch=-0.7)
    painter = Painter(shown, (WIDTH, HEIGHT))
    red, green, _ = np.moveaxis(np.asarray(painter.picture(), int), 2, 0)
    spot = [0, 0, 0.2] - 0.2 * painter.sun / painter.sun[2]
    right, down, ahead = view.axes @ (spot - shown.focus) + [0, 0, view.distance]
    expected = np.array([HEIGHT, WIDTH]) / 2 + FOCAL * HEIGHT * np.array([down, right]) / ahead
    dark = np.argwhere((green < 190) & (red < green))
    np.testing.assert_allclose(dark.mean(axis=0) + 0.5, expected, atol=1.5)


def test_a_fine_mesh_that_is_only_for_show_keeps_its_outline(tmp_path, monkeypatch):
    monkeypatch.setattr(scenery, "TRIANGLES", 1500)
    trimesh.creation.torus(0.1, 0.04, 96, 48).export(tmp_path / "ring.stl")
    model = POLE.replace("<worldbody>", '<asset><mesh file="ring.stl"/></asset><worldbody>')
    geom = (
        '<geom type="mesh" mesh="ring" euler="60 0 0" contype="0" conaffinity="0" rgba="1 0 0 1"/>'
    )
    (tmp_path / "robot.xml").write_text(model.replace("</body>", f"{geom}</body>"))
    shown = Scenery(Rig(open_model(tmp_path / "robot.xml")))
    assert 500 < sum(len(part.mesh.faces) for part in shown.parts()) <= 1500
    drawn, true = (
        np.asarray(Painter(shown, (WIDTH, HEIGHT)).picture())[..., 1] < 130,
        cast(shown) >= 0,
    )
    assert np.sum(drawn != true) < 0.06 * true.sum()


def test_a_simplified_box_keeps_its_corners_and_its_flat_faces():
    box = trimesh.creation.box([2, 2, 2]).subdivide().subdivide().subdivide().subdivide()
    mesh = Mesh(box.vertices, box.faces).simplified(0.45).creased()
    assert len(mesh.faces) < len(box.faces) / 10
    assert trimesh.Trimesh(*mesh).volume == pytest.approx(8, rel=0.02)
    assert np.abs(mesh.normals()).max(axis=1).min() > 0.99


def test_rods_and_the_goal_ignore_the_models_defaults():
    default = '<default><geom type="capsule" size="0.3" fromto="0 0 0 1 0 0"/></default>'
    odd = from_text(POLE.replace("<worldbody>", f"{default}<worldbody>"))
    goals = scenery.POINT
    for own, usual in zip(
        *(Scenery(Rig(r), goals).parts() for r in (odd, from_text(POLE))), strict=True
    ):
        for end in (np.min, np.max):
            ends = end(own.mesh.vertices, axis=0), end(usual.mesh.vertices, axis=0)
            np.testing.assert_allclose(*ends, atol=1e-3)
