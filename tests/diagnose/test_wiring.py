"""Faults put into the logs of simulated robots, which differ from their models."""

import tomllib
from dataclasses import replace
from functools import cache

import mujoco
import numpy as np
import pytest
from diagnose.bench import ARM, DOUBLE, PENDULUM, chain, edit, faults, record, rename, said
from hypothesis import given, settings
from hypothesis import strategies as st

from realgap.diagnose import diagnose
from realgap.diagnose.balance import Dynamics
from realgap.diagnose.motion import observe
from realgap.logs import read_logs
from realgap.logs.settings import LogSettings
from realgap.logs.tidy import write_log

ROBOTS = {"pendulum": chain(PENDULUM), "double": chain(DOUBLE), "arm": chain(ARM, "position")}


@cache
def logs_of(name):
    return record(ROBOTS[name], seed=3, seconds=5)


def check(name, change):
    return diagnose(ROBOTS[name], [change(log) for log in logs_of(name)])


def test_the_torques_of_the_clouds_centres_are_mujocos_inverse_dynamics():
    dynamics, motion = Dynamics(ROBOTS["arm"]), observe(ROBOTS["arm"], logs_of("arm")[0], 1000)
    torques = dynamics.torques(motion)
    data, expected = mujoco.MjData(dynamics.model), np.zeros(3)
    for row in (20, 90, 150):
        data.qpos, data.qvel = motion.position[row], motion.velocity[row]
        mujoco.mj_forward(dynamics.model, data)
        data.qacc = motion.acceleration[row]
        mujoco.mj_rne(dynamics.model, data, 1, expected)
        np.testing.assert_allclose(torques[row][..., [0, -1]].sum(axis=(1, 2)), expected, atol=1e-9)


@settings(max_examples=10)
@given(
    robot=st.sampled_from([*ROBOTS.values(), chain(PENDULUM, "position", kp=4)]),
    seed=st.integers(0, 10**6),
    size=st.sampled_from([0.3, 1.0, 2.5]),
    shape=st.sampled_from(["sine", "chirp", "steps"]),
    delay=st.floats(0, 0.09),
)
def test_a_wrong_model_is_no_fault(robot, seed, size, shape, delay):
    assert not faults(diagnose(robot, record(robot, seed, size, [shape], 5, delay=delay)))


@pytest.mark.parametrize("name", ["double", "arm"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (edit(np.negative, "j1.position", "j1.velocity"), {("sign", "j1")}),
        (edit(np.negative, "j0.velocity"), {("sign", "j0")}),
        (edit(np.degrees, "j0.position", "j0.velocity"), {("unit", "j0")}),
        (edit(lambda q: q + 1.5, "j1.position"), {("offset", "j1")}),
        (rename("j0", "j1", "position", "velocity"), {("swap", "j0"), ("swap", "j1")}),
        (lambda log: replace(log, time=log.time * 1000), {("unit", "time")}),
    ],
)
def test_a_fault_is_named_alone_and_its_fix_removes_it(name, change, expected, tmp_path):
    findings = check(name, change)
    assert faults(findings) == expected

    lines, _, table = findings[0].fix.partition(" under [logs.")
    fix = {table.rstrip("]."): tomllib.loads("\n".join(lines.split("`")[1::2]))}
    for log in logs_of(name):
        write_log(change(log), tmp_path / f"{log.name}.csv")
    fixed = read_logs(sorted(tmp_path.iterdir()), ROBOTS[name], LogSettings(**fix))
    for log, original in zip(fixed, logs_of(name), strict=True):
        np.testing.assert_allclose(log.time, original.time, atol=1e-6)
        for channel, values in original.channels.items():
            np.testing.assert_allclose(log.channels[channel], values, atol=0.15)


@pytest.mark.parametrize("name", ["double", "arm"])
def test_a_fault_in_one_log_names_that_log(name):
    first, second = logs_of(name)
    flipped = edit(np.negative, "j1.position", "j1.velocity")(second)
    findings = diagnose(ROBOTS[name], [first, flipped])
    assert faults(findings) == {("sign", "j1")}
    assert "in steps" in findings[0].message


def test_coupling_reveals_a_joint_flipped_in_all_its_channels():
    findings = check("double", edit(np.negative, "j1.position", "j1.velocity", "j1.command"))
    # The mirror image of the whole pendulum obeys the same physics, so either joint may be meant.
    assert {kind for kind, _ in faults(findings)} == {"sign"}
    assert said(findings, "sign", "j0")
    assert said(findings, "sign", "j1")


def test_the_sign_of_a_lone_pendulum_is_undecidable():
    assert "undecidable" in said(check("pendulum", lambda log: log), "sign", "j0").lower()


def test_joints_that_share_a_command_cannot_be_told_apart():
    log = logs_of("arm")[0]
    twin = {c.replace("j1", "j2"): v for c, v in log.channels.items() if c.startswith("j1")}
    findings = diagnose(ROBOTS["arm"], [replace(log, channels={**log.channels, **twin})])
    assert "j2" in said(findings, "swap", "j1")


def test_three_joints_in_the_wrong_order():
    def rotate(log):
        return rename("j1", "j2", "position", "velocity")(
            rename("j0", "j1", "position", "velocity")(log)
        )

    assert faults(check("arm", rotate)) == {("swap", f"j{k}") for k in range(3)}


@pytest.mark.parametrize(("name", "factor"), [("pendulum", 1000), ("arm", 180 / np.pi)])
def test_a_command_in_the_wrong_unit(name, factor):
    findings = check(name, edit(lambda command: command * factor, "j0.command"))
    assert faults(findings) == {("unit", "j0")}
    assert "j0.command" in findings[0].fix


@pytest.mark.parametrize("name", ["pendulum", "arm"])
@pytest.mark.parametrize(("delay", "severity"), [(0.06, "note"), (0.3, "fault")])
def test_only_a_long_delay_is_a_fault(name, delay, severity):
    findings = diagnose(ROBOTS[name], record(ROBOTS[name], 3, shapes=["steps"], delay=delay))
    assert next(f.severity for f in findings if f.kind == "delay") == severity
    assert {kind for kind, _ in faults(findings)} <= {"delay"}


@pytest.mark.parametrize("name", ["pendulum", "arm"])
def test_a_small_offset_is_a_note(name):
    findings = check(name, edit(lambda q: q + 0.12, "j0.position"))
    assert said(findings, "offset", "j0")
    assert not faults(findings)


def test_motion_past_the_range():
    findings = diagnose(chain(DOUBLE, limits=(-0.1, 0.1)), logs_of("double"))
    assert faults(findings) == {("limit", "j0"), ("limit", "j1")}


def test_wrapped_angles():
    (log,) = record(ROBOTS["pendulum"], size=2.5, shapes=["steps"])
    wrapped = edit(lambda q: (q + np.pi) % (2 * np.pi) - np.pi, "j0.position")(log)
    assert faults(diagnose(ROBOTS["pendulum"], [wrapped])) == {("wrap", "j0")}


def test_a_push_is_found_at_its_time():
    findings = diagnose(ROBOTS["pendulum"], record(ROBOTS["pendulum"], shapes=["chirp"], push=4.05))
    assert "start at 4.0 s" in said(findings, "push", "j0")
    assert not said(check("pendulum", lambda log: log), "push", "j0")


def test_still_and_absent_joints():
    (log,) = record(ROBOTS["arm"], size=0.005, shapes=["sine"], seconds=3)
    log = replace(log, channels={c: v for c, v in log.channels.items() if "j2" not in c})
    findings = diagnose(ROBOTS["arm"], [log])
    assert "moves by only" in said(findings, "unexcited", "j0")
    assert "No log measures" in said(findings, "unexcited", "j2")


def test_a_model_drawn_in_millimetres_and_degrees():
    findings = diagnose(chain([("0 1 0", (0, 0, -300))], limits=(-90, 90)), [])
    assert "millimetres" in said(findings, "unit", "")
    assert "degrees" in said(findings, "unit", "j0")
    assert diagnose(ROBOTS["arm"], []) == []
