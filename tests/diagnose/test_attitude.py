from dataclasses import replace

import numpy as np
import pytest
from diagnose.bench import drone, edit, faults, flight, said
from hypothesis import given, settings
from hypothesis import strategies as st

from realgap.core.log import ACCEL, BASE_QUAT, GYRO, IMU_QUAT
from realgap.diagnose import clean, diagnose


def relabel(log, groups, order, signs=(1, 1, 1, 1)):
    channels = dict(log.channels)
    for group in groups:
        for name, k, sign in zip(group, order, signs, strict=False):
            channels[name] = sign * log.channels[group[k]]
    return replace(log, channels=channels)


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_a_sound_flight_has_no_findings_even_if_its_quaternion_changes_sign(seed):
    signs = np.random.default_rng(seed).choice([1, -1], 1000, p=[0.95, 0.05])
    log = edit(lambda values: values * signs, *IMU_QUAT)(flight(seed))
    assert diagnose(drone(), [log]) == []
    assert np.isfinite(clean(drone(), log).table(IMU_QUAT)).all()


@pytest.mark.parametrize(("thing", "group"), [("imu", IMU_QUAT), ("base", BASE_QUAT)])
def test_a_quaternion_with_the_scalar_last(thing, group):
    (finding,) = diagnose(drone(), [relabel(flight(), [group], [1, 2, 3, 0])])
    assert (finding.kind, finding.severity) == ("quaternion", "fault")
    assert f'{thing} = "xyzw"' in finding.fix


@pytest.mark.parametrize(
    ("groups", "order", "signs", "really"),
    [
        ([GYRO, ACCEL], [0, 1, 2], [1, -1, -1], "x, -y, -z"),
        ([GYRO, ACCEL], [1, 0, 2], [-1, 1, 1], "-y, x, z"),
        ([GYRO], [0, 1, 2], [1, -1, 1], "x, -y, z"),
    ],
)
def test_an_imu_in_another_frame(groups, order, signs, really):
    findings = diagnose(drone(), [relabel(flight(), groups, order, signs)])
    assert faults(findings) == {("frame", "imu")}
    assert f"imu.gyro are really {really}" in findings[0].message


@pytest.mark.parametrize(
    ("change", "subject"),
    [
        (edit(np.degrees, *GYRO), "imu"),
        (edit(lambda accel: accel / 9.81, *ACCEL), "imu"),
        (edit(lambda throttle: throttle * 65535, "rotor1.command"), "rotor1"),
    ],
)
def test_units(change, subject):
    assert faults(diagnose(drone(), [change(flight())])) == {("unit", subject)}


def test_a_quaternion_alone_is_undecidable():
    log = flight()
    log = replace(log, channels={name: log.channels[name] for name in IMU_QUAT})
    findings = diagnose(replace(drone(), actuators=()), [log])
    assert "Undecidable" in said(findings, "quaternion", "imu")
