import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from realgap.core.errors import InputError
from realgap.core.lerobot import MotorCalibration, find_calibration, read_calibration

ENTRY = {"id": 1, "drive_mode": 0, "homing_offset": -900, "range_min": 2000, "range_max": 3500}
PLACES = ("XDG_CACHE_HOME", "HF_HOME", "HF_LEROBOT_HOME", "HF_LEROBOT_CALIBRATION")


@settings(derandomize=True, max_examples=60)
@given(st.integers(0, 3000), st.integers(1, 1095), st.integers(0, 4095), st.booleans())
def test_the_units_are_lerobots(low, span, ticks, reverse):
    motor = MotorCalibration(1, int(reverse), 700, low, low + span)
    inside = min(max(ticks, low), low + span)
    share = 1 - (inside - low) / span if reverse else (inside - low) / span
    degrees = (ticks - low - span / 2) * 360 / 4095
    for unit, value in {
        "degrees": degrees,
        "±100": 200 * share - 100,
        "0-100": 100 * share,
    }.items():
        assert motor.from_ticks(ticks, unit) == pytest.approx(value, abs=1e-9)
        assert motor.to_ticks(value, unit) == pytest.approx(ticks if unit == "degrees" else inside)
    assert motor.to_radians(degrees, "degrees") == pytest.approx(math.radians(degrees), abs=1e-9)
    opened = motor.to_radians(100 * share, "0-100", (-0.17, 1.83))
    assert opened == pytest.approx(-0.17 + 2 * share, abs=1e-9)


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HOME", ".cache/huggingface/lerobot/calibration"),
        ("XDG_CACHE_HOME", "huggingface/lerobot/calibration"),
        ("HF_HOME", "lerobot/calibration"),
        ("HF_LEROBOT_HOME", "calibration"),
        ("HF_LEROBOT_CALIBRATION", ""),
    ],
)
def test_a_robot_is_found_by_its_id(tmp_path, monkeypatch, variable, below):
    for name in PLACES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    files = [
        tmp_path / below / "robots" / k / "arm.json" for k in ("so_follower", "so101_follower")
    ]
    files[0].parent.mkdir(parents=True)
    files[0].write_text(json.dumps({"elbow": ENTRY}), "utf-8-sig")
    assert read_calibration(find_calibration("arm")) == {"elbow": MotorCalibration(**ENTRY)}
    assert find_calibration("arm.json", files[0].parent) == files[0]
    with pytest.raises(InputError, match="which has so_follower/arm"):
        find_calibration("leg")
    files[1].parent.mkdir()
    files[1].touch()
    with pytest.raises(InputError, match="so101_follower/arm or so_follower/arm"):
        find_calibration("arm")
    assert find_calibration("so101_follower/arm") == files[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"elbow": {"id": 1', "JSON"),
        ("[]", "no motors"),
        ('{"homing_offset": [1, 2]}', "Older files"),
        (json.dumps({"elbow": ENTRY | {"range_min": "2000"}}), "elbow: a motor needs"),
        (json.dumps({"elbow": ENTRY | {"range_max": 2000}}), "elbow: range_min"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, text, cause):
    (tmp_path / "arm.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_calibration(tmp_path / "arm.json")
