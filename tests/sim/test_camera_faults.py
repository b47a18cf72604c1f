"""The statistics of each of a camera's faults. With a gamma of 1, a value is the light."""

import numpy as np
import pytest
from filming import HEIGHT, PIXEL, SIZE, SLOPE, each, filmed, gantry, middle, redness
from scipy import stats

LEVEL = 1 / 255


def flat(*cases, **common):
    """A white table that fills the view, so that the light is `light/ambient`."""
    even = {"light_strength": 0, "light_ambient": 0.4, "look_table_brightness": 1}
    return filmed(*cases, **even | {"camera_gamma": 1} | common)


def grey(sim):
    return sim.image()[..., :3].mean(axis=(1, 2, 3))


def test_shot_noise_has_a_variance_in_proportion_to_the_light():
    lights = np.array([0.1, 0.3, 0.7])
    pictures = flat(*each("light/ambient", *lights), camera_shot_noise=0.08).image()[..., :3]
    np.testing.assert_allclose(pictures.mean(axis=(1, 2, 3)), lights, atol=LEVEL)
    np.testing.assert_allclose(pictures.var(axis=(1, 2, 3)), 0.08**2 * lights, rtol=0.1)


def test_read_noise_is_gaussian_white_and_the_same_at_any_light():
    sim = flat(*each("light/ambient", *[0.2, 0.7] * 4), camera_read_noise=0.04)
    first, then = (p - p.mean(axis=(1, 2), keepdims=True) for p in (sim.image(), sim.image()))
    noise = first[..., :3]
    np.testing.assert_allclose(noise.std(axis=(1, 2, 3)), 0.04, rtol=0.06)
    assert abs(stats.kurtosis(noise, axis=None)) < 0.2
    for other in (then[..., :3], *(np.roll(noise, 1, axis) for axis in range(4))):
        assert abs(np.corrcoef(noise.ravel(), other.ravel())[0, 1]) < 0.03


def test_blur_spreads_an_edge_by_its_standard_deviation():
    blurs = np.array([0, 0.4, 0.8, 1.4])
    slab = {"at": (0, 0, 0.015), "object_width": 0.1, "object_height": 0.3, "light_ambient": 1}
    green = flat(*each("camera/blur", *blurs), **slab).image()[..., 1]
    for line in (green[:, SIZE // 2, SIZE // 2 :], green[:, SIZE // 2 :, SIZE // 2]):
        spread, place = np.diff(line) / np.ptp(line, axis=1, keepdims=True), np.arange(15)
        variance = spread @ place**2 - (spread @ place) ** 2
        np.testing.assert_allclose(np.sqrt(np.abs(variance)), blurs, atol=0.08)
    np.testing.assert_allclose(green.mean(axis=(1, 2)), green[0].mean(), atol=LEVEL)


def test_exposure_doubles_the_light_until_it_clips():
    seen = grey(flat(*each("camera/exposure", -2, -1, 0, 1, 2, 3)))
    np.testing.assert_allclose(seen, [0.1, 0.2, 0.4, 0.8, 1, 1], atol=LEVEL)


def test_the_black_level_cuts_the_bottom_of_the_range():
    seen = grey(flat(*each("light/ambient", 0.02, 0.1, 0.55, 1), camera_black_level=0.1))
    np.testing.assert_allclose(seen, [0, 0, 0.5, 1], atol=LEVEL)


def test_auto_exposure_makes_up_for_its_share_of_the_stops():
    lights = np.array([0.02, 0.18, 1.5])
    for share in (0.5, 1):
        seen = grey(flat(*each("light/ambient", *lights), camera_auto_exposure=share))
        np.testing.assert_allclose(seen, lights * (0.18 / lights) ** share, atol=LEVEL)


def test_auto_exposure_settles_with_its_time_constant():
    sim = flat(camera_auto_exposure=1, camera_exposure_time=0.1)
    assert grey(sim) == pytest.approx(0.18, abs=LEVEL)
    sim.values["light/ambient"][:] *= 4
    time = 0
    for steps in (1, 3, 1, 8):  # However seldom anyone looks.
        for _ in range(steps):
            sim.apply(np.zeros((1, 3)))
        time += steps * sim.rig.robot.period
        assert grey(sim) == pytest.approx(0.18 * 4 ** np.exp(-time / 0.1), abs=LEVEL)


def test_white_balance_and_tint_scale_the_channels():
    seen = flat({"camera/white_balance": 1}, {"camera/tint": -1}).image()[:, 0, 0, :3]
    np.testing.assert_allclose(seen, 0.4 * 2 ** np.array([[0.5, 0, -0.5], [0, -1, 0]]), atol=LEVEL)


def test_values_are_bytes_after_gamma_and_saturation():
    gammas = np.array([1.5, 2.2, 3])
    seen = grey(flat(*each("camera/gamma", *gammas)))
    np.testing.assert_allclose(255 * seen, np.round(255 * 0.4 ** (1 / gammas)), atol=0.01)
    dull, usual, vivid = flat(
        *each("camera/saturation", 0, 1, 1.5), look_table_saturation=0.3
    ).image()[:, 0, 0, :3]
    np.testing.assert_allclose(dull, usual @ [0.2126, 0.7152, 0.0722], atol=LEVEL)
    np.testing.assert_allclose(vivid - dull, 1.5 * (usual - dull), atol=2 * LEVEL)


def test_vignetting_grows_with_the_square_of_the_radius():
    picture = flat(camera_vignette=0.5).image()[0, ..., 1]
    radius = np.linspace(-1, 1, 2 * SIZE + 1)[1::2]  # along a diagonal, with 1 at the corner
    np.testing.assert_allclose(np.diag(picture), 0.4 * (1 - 0.5 * radius**2), atol=LEVEL)


def test_distortion_moves_a_point_along_its_radius():
    bends, spot = np.array([-0.15, 0, 0.4]), np.array([0.07, 0.05])
    disc = {"object_shape": 1, "object_width": 0.025, "object_height": 0.3}
    pictures = filmed(*each("camera/distortion", *bends), at=(*spot, 0), **disc).image()
    seen = middle(redness(pictures) > 0.2) * [2, -2] / SIZE
    rays = seen * (1 + bends[:, None] * np.sum(seen**2, axis=1, keepdims=True))
    np.testing.assert_allclose(rays * SLOPE * HEIGHT, [spot] * 3, atol=0.6 * PIXEL)
    assert seen[0, 0] - seen[2, 0] > 3 / SIZE


def test_a_picture_is_as_old_as_the_latency_even_between_steps():
    latencies, period = np.array([0, 0.013, 0.06, 0.29]), gantry().robot.period
    # From a sideways camera, a wall's depth is a ruler.
    wall = {"at": (0.5, 0, 0.25), "object_width": 0.5, "camera_tilt_y": -np.pi / 2}
    sim = filmed(*each("camera/latency", *latencies), speed=0.4, **wall)
    for step in range(1, round(0.36 / period)):
        sim.apply(np.zeros((4, 3)))
        travel = 0.4 * np.maximum(step * period - latencies, 0)
        np.testing.assert_allclose(sim.image()[:, 16, 16, 3], 0.25 - travel, atol=2e-4)


def test_depth_noise_grows_with_the_square_of_the_depth():
    heights = np.array([0.2, 0.5, 1.0])
    lifted = each("camera/shift_z", *(heights - HEIGHT))
    depths = filmed(*lifted, camera_depth_noise=0.02).image()[..., 3]
    np.testing.assert_allclose(depths.mean(axis=(1, 2)), heights, rtol=0.003)
    np.testing.assert_allclose(depths.std(axis=(1, 2)), 0.02 * heights**2, rtol=0.1)


def test_holes_take_their_share_in_patches():
    holes = filmed(*each("camera/depth_holes", *[0.05] * 32, *[0.4] * 32)).image()[..., 3] == 0
    np.testing.assert_allclose(holes.reshape(2, -1).mean(axis=1), [0.05, 0.4], rtol=0.15)
    assert holes[:32, :, 1:][holes[:32, :, :-1]].mean() > 0.25  # Scattered ones would give 0.05.


def test_depth_is_lost_behind_edges_and_out_of_range():
    cases = [{}, {"camera/depth_near": 0.18}, {"camera/depth_far": 0.18}]
    whole, far, near, *edged = filmed(
        *cases, *each("camera/depth_edges", *[0.6] * 29), at=(0, 0, 0.015)
    ).image()[..., 3]
    top = whole < 0.18
    np.testing.assert_array_equal([far == 0, near == 0], [top, ~top])
    behind = ~top & np.any([np.roll(top, way, axis) for way in (-1, 1) for axis in (0, 1)], axis=0)
    lost = np.array(edged) == 0
    assert not lost[:, ~behind].any()
    assert lost[:, behind].mean() == pytest.approx(0.6, abs=0.07)
