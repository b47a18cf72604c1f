"""What holds for each of the Unitree, ROS 2 and CAN drivers."""

import signal
import sys
from dataclasses import replace

import numpy as np
import pytest
from robots import ROD
from runtime import live, wired
from runtime.test_deploy import ALONE, PATIENT, logged, settings

import realgap
from realgap.runtime.drivers.streamed import Stamps, Streamed
from realgap.runtime.impedance import Impedance

pytestmark = pytest.mark.usefixtures("loopback_only")
DDS = "numpy,cyclonedds,typing_extensions"
LIBRARIES = {
    "unitree": DDS,
    "ros2": DDS,
    "can": "numpy,can,serial,wrapt,packaging,typing_extensions",
}


@pytest.mark.parametrize("kind", wired.VARIANTS)
def test_each_fault_ends_in_the_safe_stop_with_no_unsafe_command(kind):
    for k, fault in enumerate(wired.faults(kind)):
        for seed in (k, k + 1):
            trial = wired.inject(kind, fault, seed)
            assert (trial.kind, trial.unsafe) == (wired.FAULTS[fault], []), (fault, seed)
            assert -1e-6 <= trial.periods <= (6 if "messages" in fault else 3.5), (fault, seed)


@pytest.mark.parametrize(
    ("owner", "name", "mutant"),
    [
        (Impedance, "limit", lambda self, parts, *_: parts.clip(self.least, self.most)),
        (Impedance, "stopping", lambda self: self.nominal),
        (Streamed, "_check_timeout", lambda *_: None),
    ],
)
def test_the_judge_finds_a_fault_that_is_put_in(monkeypatch, owner, name, mutant):
    monkeypatch.setattr(owner, name, mutant)
    trials = (wired.inject("unitree", "hung controller", 3 * seed) for seed in range(20))
    assert any(trial.unsafe or trial.periods > 2 for trial in trials)


@pytest.mark.parametrize(
    ("kind", "variant", "how"),
    [("unitree", "g1", "SIGKILL"), ("ros2", "forward", "SIGKILL"), ("can", "AK80-9", "SIGSTOP")],
)
def test_the_watchdog_stops_the_robot_of_a_runtime_that_needs_only_its_library(
    kind, variant, how, spawn
):
    def start(arguments):
        return spawn(sys.executable, "-c", ALONE, LIBRARIES[kind], *arguments).pid

    changes = {"timeout": 1.5, "motor_ranges": {"*": (12.5, 50, 18)}} if how == "SIGSTOP" else {}
    assert live.kill(kind, variant, 0, start, signal.Signals[how], **changes)["unsafe"] == []


def test_a_watchdog_that_has_died_ends_the_run():
    rig = wired.Bench("can", "RS02")
    rig.connect().watchdog = dead = type("Dead", (), {"dismiss": lambda *_: None})()
    dead.feed = lambda *_: len(rig.body.received) < 30
    assert "watchdog" in str(rig.run(lambda *_: [0, 0, 2], 1).fault)
    assert not any(rig.body.parts.values())


@pytest.mark.parametrize("kind", wired.VARIANTS)
def test_with_its_motors_off_a_robot_is_read_and_never_commanded(kind):
    rig = wired.bench(kind, next(iter(wired.VARIANTS[kind])))
    usual = rig.setup
    rig.setup = (rig.driver or rig.connect()).setup = replace(usual, effort=0)
    rig.body.place(0.3, rig.time)
    getattr(rig.robot, "moves", {}).clear()
    episode = rig.run(lambda *_: [1, 1, 1], 0.1)
    rig.setup = rig.driver.setup = replace(usual, effort=1)
    assert not episode.fault and not any(got.parts for got in rig.body.received)
    np.testing.assert_allclose(episode.readings[:, 0], 0.3, atol=1e-3)


def test_stamps_allow_an_offset_and_drift_but_no_repetition_or_lag():
    stamps = Stamps(0.05)
    assert all(stamps.fresh(500 + 0.999 * time, time) for time in np.arange(0, 200, 0.1))
    assert not stamps.fresh(stamps.last, 200)
    assert not any(stamps.fresh(499.7 + time, time) for time in np.arange(200.2, 300, 0.1))


def test_a_served_can_motor_takes_a_files_feed_forward(tmp_path, monkeypatch, cli, serve):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rod.xml").write_text(ROD)
    realgap.init("rod.xml", "p", control="position", kp=4, kd=0.3, max_effort=3)
    settings("p", "deploy", f'motor_models = "dm 4310"\nstop = "damp"\nstop_time = 0.2\n{PATIENT}')
    rows = "time,pivot.command,pivot.effort_command\n0,0,1\n0.6,0,1\n"
    (tmp_path / "push.csv").write_text(rows)
    _, address = serve("p", "--as", "can")
    assert cli("record", "p", "push.csv", "--driver", address, "--yes")[0] == 0
    log = logged("p/runs/record-001.csv", "p")
    assert log.channels["pivot.kp"][[0, -1]].tolist() == [4, 0] and not log.lost_commands
    assert np.nanmax(log.channels["pivot.position"]) > 0.03  # Only the feed-forward moves it.
