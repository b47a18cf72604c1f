"""What a camera sees, against MuJoCo's own rays and against geometry."""

import os
from dataclasses import replace

import numpy as np
import pytest
from filming import (
    HEIGHT,
    OVERHEAD,
    PIXEL,
    SIZE,
    each,
    exact,
    filmed,
    gantry,
    middle,
    redness,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from scipy import ndimage

from realgap.core.errors import InputError
from realgap.render.camera import opengl
from realgap.sim.camera import LOOKS, Camera
from realgap.sim.catalog import KINDS, VISUAL
from realgap.sim.population import Population
from realgap.sim.simulator import Simulator

MIDDLE = (0, 0, 0.015)
ERRORS = {"camera/shift_x": 0.01, "camera/shift_z": -0.02, "camera/tilt_x": 0.1}
ERRORS |= {"camera/tilt_y": -0.05, "camera/tilt_z": 0.3, "camera/zoom": 1.2, "camera/aspect": 0.9}
ERRORS |= {"camera/centre_x": 0.05, "camera/centre_y": -0.08, "camera/distortion": 0.2}


@pytest.fixture(scope="module")
def second():
    if reason := opengl.missing():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return opengl.OpenGLSimulator


def agreement(sim, within):
    depths = sim.image()[..., 3]
    return min(np.mean(np.abs(depths[k] - exact(sim, k)) < within) for k in sim.everyone)


@settings(max_examples=6)
@given(st.integers(0, 10**6))
def test_depths_are_those_of_mujocos_rays_for_every_shape_and_lens(seed):
    rng = np.random.default_rng(seed)
    cases = [
        {"object/shape": shape, "object/width": 0.05, "object/length": 1.5, "object/height": 2}
        | {n: np.interp(rng.random(), [0, 1], [KINDS[n].plain, far]) for n, far in ERRORS.items()}
        | {"body/wand/length": rng.uniform(0.98, 1.02)}
        for shape in range(5)
    ]
    poses = np.hstack([rng.uniform(-0.08, 0.08, (5, 3)) * [1, 1, 0.3], rng.normal(size=(5, 4))])
    poses[:, :3] += [0, -1, 0.07]
    sim = filmed(*cases, at=poses, head=(0, -1), speed=0.5)
    sim.apply(np.zeros((5, 3)))  # The picture is of the step's end, not of its last substep.
    assert agreement(sim, 2e-5) > 0.998


def test_a_camera_in_the_world_sees_the_horizon_and_the_object():
    rig = gantry(
        replace(OVERHEAD, body="world", position=(0.15, 0, 0.04), target=MIDDLE, up=(0, 0, 1))
    )
    sim = filmed(at=MIDDLE, rig=rig, look_table_size=1000, camera_depth_far=1000)
    picture = sim.image()[0]
    np.testing.assert_allclose(picture[..., 3], exact(sim, 0), rtol=1e-4)
    assert not picture[0, :, 3].any()
    np.testing.assert_allclose(middle(redness(picture) > 0.2), 0, atol=0.6)


def test_a_mesh_for_show_is_seen_with_its_notch():
    depth = filmed(head=(0, 1)).image()[0, ..., 3]
    areas = [np.sum(np.abs(depth - (HEIGHT - top)) < 1e-3) for top in (0.04, 0.02)]
    stated = [0.12 * 0.03 / (0.8 * PIXEL) ** 2, 0.03 * 0.07 / (0.9 * PIXEL) ** 2]
    np.testing.assert_allclose(areas, stated, rtol=0.15)
    assert depth[SIZE // 2 - 3, SIZE // 2 + 3] == pytest.approx(HEIGHT)  # its hull would hide this


def test_a_depth_camera_gives_the_last_channel():
    alone = filmed(at=MIDDLE, rig=gantry(replace(OVERHEAD, kind="depth"))).image()
    assert alone.dtype == np.float32
    np.testing.assert_allclose(alone, filmed(at=MIDDLE).image()[..., 3:], atol=1e-6)


def test_every_parameter_changes_the_picture_and_none_does_at_its_plain_value():
    kinds = [kind for kind in KINDS if kind.startswith(VISUAL)]
    plain = {kind: KINDS[kind].plain for kind in kinds}
    np.testing.assert_array_equal(filmed(plain, at=MIDDLE).image(), filmed(at=MIDDLE).image())
    # Some only shape an effect, which must then be on.
    base = {"look/table_texture": 1, "look/table_size": 0.09, "look/occluders": 1}
    base |= {"camera/auto_exposure": 0.5, "look/robot_saturation": 0.5}
    others = {"camera/depth_far": 0.1, "light/temperature": 4000, "look/distractors": 8}
    others |= {"look/occluders": 2, "camera/exposure_time": 1, "look/table_saturation": 0.5}
    base["look/table_saturation"] = 0.2
    start = plain | base
    cases = [start] + [
        start | {k: others.get(k, start[k] + (0.23 if start[k] + 0.23 <= KINDS[k].high else -0.2))}
        for k in kinds
    ]
    sim = filmed(*cases, at=(0.03, -0.95, 0.015), head=(0, -1), speed=1.0)
    sim.stage.dice[:] = sim.stage.dice[0]
    sim.image()
    sim.apply(np.zeros((sim.count, 3)))
    pictures = sim.image()
    assert [k for k, p in zip(kinds, pictures[1:], strict=True) if (p == pictures[0]).all()] == []


def test_looking_changes_no_episode_and_any_robots_may_look():
    population = Population(gantry().catalog, varied=LOOKS)
    rows = population.sample(np.random.default_rng(0), 40)
    quiet = {"camera/shot_noise": 0, "camera/read_noise": 0, "sensor/x.position/noise": 0.01}
    cases = [dict(zip(population.names, row, strict=True)) | quiet for row in rows]
    looking, blind = (filmed(*cases, at=MIDDLE, speed=0.1) for _ in range(2))
    everyone, ids = looking.image(), np.array([37, 3, 3, 20])
    np.testing.assert_allclose(looking.image(ids)[..., :3], everyone[ids, ..., :3], atol=0.005)
    assert looking.image(ids[:0]).shape == (0, SIZE, SIZE, 4)
    assert everyone.min() >= 0 and everyone[..., :3].max() <= 1
    for sim in (looking, blind):
        sim.apply(np.ones((40, 3)))
    np.testing.assert_array_equal(looking.read(), blind.read())
    looking.qpos[0] = np.nan
    assert np.isfinite(looking.image()).all()


def test_the_objects_colour_is_the_one_named():
    colours = np.random.default_rng(0).uniform([-0.5, 0.2, 0.3], 1, (8, 3))
    names = [f"look/object_{part}" for part in ("hue", "saturation", "brightness")]
    cases = [dict(zip(names, colour, strict=True)) for colour in colours]
    seen = filmed(*cases, at=MIDDLE, light_strength=0, light_ambient=1).image()
    np.testing.assert_allclose(seen[:, 16, 16, :3], hsv_to_rgb(colours % 1), atol=0.035)


def test_the_lamp_obeys_the_cosine_law_and_casts_a_shadow_away_from_itself():
    heights = np.array([0.3, 0.7, np.pi / 2])
    dark = {"camera_gamma": 1, "light_ambient": 0, "light_strength": 1, "look_table_brightness": 1}
    light = filmed(*each("light/elevation", *heights), **dark).image()[..., :3].mean(axis=(1, 2, 3))
    np.testing.assert_allclose(light, np.sin(heights), atol=0.004)
    turns = np.array([0, 1.0, -2.5])
    ball = {"at": (0, 0, 0.06), "object_shape": 2, "light_elevation": np.pi / 4}
    pictures = filmed(*each("light/azimuth", *turns), **ball, **dark).image()
    shadows = (pictures[..., 0] == 0) & (pictures[..., 3] > HEIGHT - 1e-4)
    expected = 0.06 / PIXEL * np.column_stack([-np.cos(turns), np.sin(turns)])
    np.testing.assert_allclose(middle(shadows), expected, atol=0.5)
    area = np.pi * 0.015**2 * np.sqrt(2) / PIXEL**2
    np.testing.assert_allclose(shadows.sum(axis=(1, 2)), area, rtol=0.2)


def test_a_highlight_lies_where_the_table_mirrors_the_lamp():
    lamp = {"light_azimuth": 0, "light_elevation": np.arctan2(HEIGHT, 0.04), "camera_gamma": 1}
    matt, *glossy = filmed(*each("look/highlights", 0, *[0.8] * 6), **lamp).image()[..., 0]
    for gleam in glossy - matt:
        np.testing.assert_allclose(middle(gleam == gleam.max()), [0.04 / PIXEL, 0], atol=0.6)
        assert gleam.max() == pytest.approx(0.8 * KINDS["light/strength"].plain, abs=0.01)


def test_light_has_the_colour_of_a_black_body():
    def planck(kelvin):
        length = np.array([610e-9, 550e-9, 465e-9])
        return length**-5 / (np.exp(6.626e-34 * 2.998e8 / (length * 1.381e-23 * kelvin)) - 1)

    kelvins = [3000, 6500, 12000]
    seen = filmed(*each("light/temperature", *kelvins), camera_gamma=1).image()[:, 0, 0, :3]
    expected = np.array([planck(kelvin) / planck(6500) for kelvin in kelvins])
    np.testing.assert_allclose(seen / seen[:, 1:2], expected / expected[:, 1:2], atol=0.015)


def test_uneven_light_is_smooth_and_loses_at_most_its_share():
    lamp = {"light_ambient": 0, "light_strength": 2, "camera_gamma": 1}
    even, *uneven = filmed(*each("light/unevenness", 0, *[0.6] * 31), **lamp).image()[..., 0]
    kept = uneven / even
    assert 0.39 < kept.min() < 0.45 and 0.98 < kept.max() <= 1
    assert np.abs(np.diff(kept)).max() < 0.1


def test_patterns_differ_between_episodes_and_stay_on_the_table():
    step = {"speed": 2 * PIXEL / gantry().robot.period, "look_table_texture": 1}
    sim = filmed(*[{}] * 64, **step)
    before = sim.image()[..., :3]
    sim.apply(np.zeros((64, 3)))
    assert np.mean(sim.image()[:, :, :-2, :3] == before[:, :, 2:]) > 0.99
    contrast = before.std(axis=(1, 2)).mean(axis=1)
    assert np.median(contrast) > 0.05
    fine = np.abs(np.diff(before, axis=1)).mean(axis=(1, 2, 3)) / (contrast + 1e-6)
    assert np.percentile(fine, 90) > 3 * np.percentile(fine, 10)  # coarse ones and fine ones
    sim.stage.redress(sim.everyone)
    assert np.abs(sim.image()[..., :3] - before).mean() > 0.1


def test_the_background_begins_at_the_tables_edge_and_has_no_depth():
    pictures = filmed(*each("look/background", 0, *[1] * 15), look_table_size=0.06).image()
    table = pictures[..., 3] > 0
    np.testing.assert_allclose(table.sum(axis=(1, 2)), (0.12 / PIXEL) ** 2, rtol=0.08)
    spread = [p[~on, :3].std(axis=0).mean() for p, on in zip(pictures, table, strict=True)]
    assert spread[0] < 1e-4 and np.median(spread[1:]) > 0.04


def test_distractors_are_as_many_as_asked_and_leave_the_object_its_hue_and_its_room():
    lit = {"light_strength": 0, "light_ambient": 1, "look_object_hue": 0.3}
    counts = [0, 0.9] + [1] * 30 + [4.5] * 32
    pictures = filmed(*each("look/distractors", *counts), at=MIDDLE, **lit).image()
    np.testing.assert_array_equal(pictures[:, 14:18, 14:18] - pictures[0, 14:18, 14:18], 0)
    added = pictures[..., 3] < pictures[0, ..., 3]
    found = np.array([ndimage.label(mask, np.ones((3, 3)))[1] for mask in added])
    assert np.all(found <= counts) and 1.5 < found[32:].mean() < 4
    hue, saturation, _ = rgb_to_hsv(pictures[added, :3]).T
    assert np.abs((hue[saturation > 0.3] - 0.3 + 0.5) % 1 - 0.5).min() > 0.12


def test_an_occluder_is_as_wide_as_asked_and_moves_with_the_camera():
    sim = filmed(*each("look/occluder_size", *[0.06] * 16, *[0.18] * 16), look_occluders=1, speed=1)
    hidden = sim.image()[..., 3] < 0.06
    # A line across a square is 0.6 to 1.4 sides long.
    np.testing.assert_allclose(hidden.reshape(2, -1).mean(axis=1), [0.06, 0.18], rtol=0.2)
    sim.apply(np.zeros((32, 3)))
    assert np.mean((sim.image()[..., 3] < 0.06) == hidden) > 0.999


def test_the_second_renderer_draws_the_same_state_through_the_same_lens(second):
    cases = [ERRORS | {"object/shape": shape, "object/width": 0.05} for shape in range(5)]
    sim = filmed(*cases, at=(0.02, -0.95, 0.04), head=(0, -1), simulator=second)
    assert agreement(sim, 0.003) > 0.93
    cases = [ERRORS | {"camera/latency": 0.03, "camera/depth_holes": 0.3}] * 8
    both = [filmed(*cases, at=MIDDLE, speed=0.5, simulator=kind) for kind in (second, Simulator)]
    for sim in both * 3:
        sim.apply(np.zeros((8, 3)))
    other, own = (sim.image() for sim in both)
    assert np.mean(other[..., 3] == 0) == pytest.approx(0.3, abs=0.06)
    top = redness(own) > 0.2
    assert top.sum() > 100 and np.mean(redness(other)[top] > 0.15) > 0.8
    assert np.all(other[:, :8, :, :3].std(axis=(1, 2)) > 0.01)  # its own tables, and no two alike
    assert len(np.unique(other[:, :8, :, :3].mean(axis=(1, 2, 3)))) == 8


def test_the_second_renderer_draws_true_meshes_and_distractors(second):
    other, own = (filmed(head=(0, 1), simulator=k).image()[0, ..., 3] for k in (second, Simulator))
    assert np.mean(np.abs(other - own) < 0.003) > 0.95
    depths = filmed(*each("look/distractors", 0, *[8] * 7), simulator=second).image()[..., 3]
    covered = np.mean(depths < HEIGHT - 0.003, axis=(1, 2))
    assert covered[0] == 0 and covered[1:].min() > 0.01


def test_without_opengl_the_error_names_the_packages(monkeypatch):
    def absent():
        raise AttributeError("'NoneType' object has no attribute 'eglQueryString'")

    monkeypatch.setattr(opengl, "_context", absent)
    with pytest.raises(InputError, match=r"OpenGL is not available.*apt install libegl1"):
        filmed(simulator=opengl.OpenGLSimulator).image()


def test_mistakes_name_their_setting():
    with pytest.raises(InputError, match="camera_target"):
        Camera("colour", "head", (0, 0, 1), (0, 0, 1))
    with pytest.raises(InputError, match="camera_up"):
        Camera("colour", "head", (0, 0, 1), (0, 0, 0))
    with pytest.raises(InputError, match=r"camera_body.*Did you mean 'head'"):
        gantry(replace(OVERHEAD, body="haed"))
    with pytest.raises(InputError, match="no camera"):
        filmed(rig=gantry(None)).image()
