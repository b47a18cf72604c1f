"""Operations on pictures, and the files that hold pictures."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate2d
from scipy.special import softmax
from seeing import chaser, spot

from realgap.core import frames, vision
from realgap.core.errors import InputError
from realgap.core.files import read_json
from realgap.core.interface import Wiring
from realgap.core.policy import Policy
from realgap.core.program import op, run

SIDES = st.tuples(st.integers(4, 9), st.integers(4, 9), st.integers(1, 3))


@given(SIDES, st.tuples(st.integers(1, 4), st.integers(1, 4)), st.integers(1, 3), st.integers(0, 9))
def test_a_convolution_is_scipys(shape, kernel, stride, count):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(count, *shape)), rng.normal(size=(*kernel, shape[2], 2))
    layer = op("convolve", ["x"], "y", weight=weight, bias=[1, -1], shape=shape, stride=stride)
    found = run([layer], {"x": np.float32(x).reshape(count, np.prod(shape))})["y"]
    found = found.reshape(count, *vision.convolved(shape, weight, stride))
    for k, out in np.ndindex(count, 2):
        planes = (np.pad(p, [[(n - 1) // 2] for n in kernel]) for p in x[k].transpose(2, 0, 1))
        sums = sum(correlate2d(p, weight[..., c, out], "valid") for c, p in enumerate(planes))
        assert found[k, ..., out] == pytest.approx(sums[::stride, ::stride] + 1 - 2 * out, abs=1e-4)


def test_a_keypoint_is_the_softmaxs_mean_with_y_up():
    maps = np.zeros((4, 8, 2), np.float32)
    maps[0, 7, 0], maps[..., 1] = 500, np.random.default_rng(0).normal(size=(4, 8))
    share = softmax(maps[..., 1])
    x, y = share.sum(0) @ np.linspace(-7, 7, 8) / 8, share.sum(1) @ [0.75, 0.25, -0.25, -0.75]
    found = vision.keypoints(maps.reshape(1, -1), np.array(maps.shape))[0]
    assert found == pytest.approx([7 / 8, x, 3 / 4, y, 500, maps[..., 1].max()], abs=1e-6)


def test_only_a_policy_with_an_image_needs_the_newer_format(tmp_path):
    wires, file = Wiring(["a"], [], ["a.command"], 0.02), tmp_path / "policy.json"
    Policy(wires.finish([wires.read(["a"])], "applied", -1, 1), ()).save(file)
    assert "image" not in read_json(file, 1)["interface"]
    chaser().save(file)
    with pytest.raises(InputError, match="format 2, newer than 1"):
        read_json(file, 1)
    again = Policy.load(file)
    assert again.interface.image == chaser().interface.image
    for name, rows in chaser().test_vectors.items():
        np.testing.assert_array_equal(again.test_vectors[name], rows)
    content = json.loads(file.read_text())
    content["test_vectors"]["image"][1] = "?"
    file.write_text(json.dumps(content))
    with pytest.raises(InputError, match="damaged"):
        Policy.load(file)


@pytest.mark.parametrize("image", [None, np.zeros((1, 3, 16, 16)), np.zeros((16, 16, 3))])
def test_a_missing_or_transposed_image_is_refused(image):
    with pytest.raises(InputError, match=r"\(batch, 16, 16, 3\)"):
        chaser().step(np.zeros((1, 1)), np.zeros((1, 0)), np.zeros((1, 1)), image)


def test_frames_survive_a_kill_and_refuse_damage(tmp_path):
    log, file, shown = tmp_path / "a.csv", tmp_path / "a.frames", [spot(-0.5), spot(0.5)]
    first, second = frames.frame(0, shown[0]), frames.frame(0.1, shown[1])
    head = frames.header((16, 16, 3))
    file.write_bytes(head + first + second + first[:99])
    times, images = frames.read_frames(log)
    assert times.tolist() == [0, 0.1] and np.array_equal(images, np.float16(shown))
    for content in (b"", first, head + second + first, head.replace(b"16", b"-1") + first):
        file.write_bytes(content)
        with pytest.raises(InputError, match=r"a\.frames is missing or damaged"):
            frames.read_frames(log)
    file.write_bytes(head.replace(b": 1", b": 2"))
    with pytest.raises(InputError, match="Upgrade"):
        frames.read_frames(log)
