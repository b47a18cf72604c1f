import numpy as np
import pytest
from diagnose.bench import ARM, DOUBLE, PENDULUM, chain, drone, flight, said
from hypothesis import example, given, settings
from hypothesis import strategies as st

from realgap.core.log import Log
from realgap.diagnose import clean, diagnose

ROBOT = chain(PENDULUM)
TIME = np.arange(0, 6, 0.01)
TICK = 2 * np.pi / 4096


def encoded(position):
    return np.round(position / TICK) * TICK


def masked(position):
    log = Log("run", TIME, {"j0.position": position, "j0.command": 0 * TIME})
    return np.flatnonzero(np.isnan(clean(ROBOT, log).channels["j0.position"])).tolist()


@given(st.integers(0, 597), st.integers(1, 3), st.floats(0.3, 1e4), st.sampled_from([-1, 1]))
def test_a_glitch_is_masked_and_nothing_else(row, length, height, sign):
    position = encoded(np.sin(2 * TIME))
    length = length if 10 < row < 585 else 1
    position[row : row + length] += sign * height
    assert masked(position) == list(range(row, row + length))


@given(st.integers(10, 500), st.integers(1, 60))
def test_frozen_frames_are_masked_and_nothing_else(row, length):
    position = encoded(2 * TIME + 0.3 * np.sin(2 * TIME))
    position[row : row + length] = position[row - 1]
    assert masked(position) == list(range(row, row + length))


def test_a_sensor_slower_than_the_logger():
    assert len(masked(encoded(TIME[np.arange(600) // 4 * 4]))) > 440


@example(0.1016, 1.0, 5.0, 0.0)  # It stops dead on the log's third row.
@given(st.floats(0.1, 0.9), st.floats(0.05, 2), st.floats(1, 8), st.floats(0, 2))
def test_a_joint_stuck_in_friction_is_not_masked(stuck, size, rate, jitter):
    swing = size * np.clip(np.sin(rate * TIME), -stuck, stuck)
    noise = np.random.default_rng(0).normal(0, jitter * TICK, len(TIME))
    assert masked(encoded(swing + noise)) == []


@example(0.00645)  # It settles by four ticks and then two.
@example(0.00898)  # Each change is a third of the last.
@given(st.floats(0.005, 0.2))
def test_a_servo_that_rests_between_steps_is_not_masked(lag):
    assert masked(encoded(TIME // 1 - np.exp(-(TIME % 1) / lag))) == []


def test_frames_are_notes_and_the_log_is_left_as_it_was():
    position, kept = np.sin(2 * TIME), np.r_[:400, 420:600]
    position[100], position[300:310] = 3, position[299]
    log = Log("run", TIME[kept], {"j0.position": position[kept]})
    findings = diagnose(ROBOT, [log])
    assert "1.00 s" in said(findings, "glitch", "j0")
    assert "3.00 s" in said(findings, "dropout", "j0")
    assert "210 ms" in said(findings, "dropout", "j0")
    assert np.isfinite(log.channels["j0.position"]).all()


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([0, 1, 2, 13, 60, 250]), st.integers(0, 2))
def test_any_log_is_checked_without_a_crash(seed, rows, kind):
    rng = np.random.default_rng(seed)
    robot = [chain(DOUBLE), chain(ARM[:2], "position", limits=(-1, 1)), drone()][kind]
    quantities = ("position", "velocity", "command", "kp", "enabled")
    names = [f"{j.name}.{q}" for j in robot.joints for q in quantities] or flight().channels
    time = 1.7e9 * rng.integers(2) + np.cumsum(
        rng.choice([0.01, 0.02, 500], rows, p=[0.7, 0.29, 0.01])
    )
    channels = {}
    for name in names:
        shapes = [np.zeros(rows), np.ones(rows), rng.normal(size=rows), np.sin(3 * time)]
        values = shapes[rng.choice(4, p=[0.15, 0.15, 0.2, 0.5])] * rng.choice([1, 1, 1e-9, 1e9])
        if rng.random() < 0.9:
            channels[name] = np.where(
                rng.random(rows) < rng.choice([0, 0, 0, 0.5, 1]), np.nan, values
            )
    log = Log("odd", time, channels)
    for finding in diagnose(robot, [log]):
        assert "nan" not in finding.message
    for name, values in clean(robot, log).channels.items():
        kept = np.isfinite(values)
        assert (values[kept] == channels[name][kept]).all()
