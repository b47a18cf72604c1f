import os
import select
import signal
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime.toy import FAULTS, JOINTS, KD, LEAST, MOST, PERIOD, SETUP, Toy, inject

from realgap import InputError
from realgap.runtime import Controller, Fault, Setup, run_episode
from realgap.runtime.clock import VirtualClock, WallClock
from realgap.runtime.console import Console
from realgap.runtime.drivers.rescaled import Rescaled
from realgap.runtime.logbook import Logbook

FULL = Controller(lambda readings, goal: 9 * MOST, JOINTS)
ANY = st.floats() | st.floats(-4, 4)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_reaches_the_safe_stop_within_two_periods(fault):
    trials = [inject(fault, seed) for seed in range(100)]
    assert {(t.kind, t.out_of_limit, t.closed) for t in trials} == {(FAULTS[fault], 0, 1)}
    assert min(t.periods for t in trials) >= 0
    assert max(t.periods for t in trials) <= 2 + 1e-6


def test_the_judge_notices_a_slow_guard():
    assert inject("all channels stale", 0, setup=replace(SETUP, dropped_reads=3)).periods > 2.5


def test_a_controller_that_hangs_is_interrupted():
    plant, before = Toy(), signal.getsignal(signal.SIGALRM)

    def step(readings, goal):
        time.sleep(600 * bool(plant.sent))
        return MOST

    setup = replace(SETUP, max_late=1.0)
    episode = run_episode(plant, setup, Controller(step), 1, clock=WallClock())
    assert episode.fault.kind == "deadline"
    assert [command[2] for command in plant.sent] == [5, 0, 0, 0, 0, 0]
    assert signal.getsignal(signal.SIGALRM) == before


@pytest.mark.parametrize(("stalls", "kind"), [([1.5], None), ([1.2] * 9, "deadline")])
def test_one_late_step_is_borne_but_a_slow_controller_is_not(stalls, kind):
    clock, left = VirtualClock(), iter(stalls)

    def step(readings, goal):
        clock.time += PERIOD * next(left, 0)
        return MOST

    episode = run_episode(Toy(clock), SETUP, Controller(step), 0.2, clock=clock)
    assert (episode.fault and episode.fault.kind) == kind
    assert np.diff(episode.log.time).min() > 0.7 * PERIOD  # It never hurries to catch up.


@given(st.lists(st.tuples(st.sampled_from(Toy.channels), ANY, ANY), min_size=8, max_size=8))
def test_no_reading_and_no_wish_gives_a_command_outside_the_limits(rows):
    def spoil(reads, readings):
        readings.update([rows[reads % 8][:2]] if reads > 0 else [])

    plant = Toy(spoil=spoil)
    controller = Controller(lambda readings, goal: np.full(4, rows[plant.reads % 8][2]), JOINTS)
    setup = replace(SETUP, stop={"*": "hold", "rotor": "off"}, stop_kp={"arm": 5})
    with np.errstate(all="ignore"):
        episode = run_episode(plant, setup, controller, 0.2)
    assert all(((command >= LEAST) & (command <= MOST)).all() for command in plant.sent)
    assert (plant.closed, episode.trouble) == (1, ())


def test_a_dropped_read_repeats_the_command_and_leaves_no_kink():
    def spoil(reads, readings):
        readings.update(dict.fromkeys(readings if reads == 10 else (), np.nan))

    def run(plant):
        wheel = [0.0]

        def step(readings, goal):  # The servo is told the wheel's speed, by differences.
            wheel.append(readings[2])
            return [0.1 * len(wheel) % 1, (wheel[-1] - wheel[-2]) / PERIOD / 5, 2, 0]

        return run_episode(plant, SETUP, Controller(step, JOINTS), 0.3)

    episode = run(Toy(spoil=spoil))
    assert episode.fault is None
    assert (episode.commands[10] == episode.commands[9]).all()
    np.testing.assert_allclose(episode.commands[1:, 1], 0.4)
    assert np.isnan(episode.log.channels["wheel.position"][10])  # The log holds no guess.


def test_servos_go_home_slowly_and_then_the_commands_fade_in():
    plant = Toy(servo=0.6)
    episode = run_episode(plant, replace(SETUP, ramp=0.2, approach_speed=0.5), FULL, 0.3)
    approach = np.array(plant.sent[:60])
    np.testing.assert_allclose(approach[:, 1], 0.6 - 0.01 * np.arange(1, 61), atol=1e-9)
    assert not approach[:, [0, 2, 3]].any()
    shares = np.minimum(np.arange(1, 16) / 10, 1)
    np.testing.assert_allclose(episode.commands, shares[:, None] * MOST, atol=1e-9)
    assert episode.readings.shape == (16, 6)


def test_reduced_effort_and_motors_off():
    plant = Toy()
    episode = run_episode(plant, replace(SETUP, effort=0.25), FULL, 0.2)
    np.testing.assert_allclose(episode.commands[:, [0, 2, 3]], [[0.5, 1.25, 0.25]] * 10)
    efforts = 10 * (episode.commands[:, 1] - plant.servos[:10])
    assert efforts.max() <= 0.25 * 3 + 1e-9 and np.allclose(efforts[2:], 0.25 * 3)

    plant = Toy()
    episode = run_episode(plant, replace(SETUP, effort=0, stop={}), FULL, 0.2)
    assert (plant.sent, episode.fault, plant.closed) == ([], None, 1)
    assert not episode.log.channels["arm.enabled"].any()


@pytest.mark.parametrize(("word", "kp", "kd"), [("hold", 4, KD), ("damp", 0, KD), ("off", 0, 0)])
def test_the_declared_stop_is_what_is_commanded(word, kp, kd):
    setup = replace(SETUP, stop={"*": word, "rotor": "off"}, stop_kp={"arm": 4})
    log = run_episode(Toy(), setup, FULL, 0.2).log
    stop = {name: values[log.channels["run.phase"] == 2] for name, values in log.channels.items()}
    assert len(stop["arm.command"]) == (1 if word == "off" else 5)
    pull = stop["arm.position"][0] - stop["arm.position"]
    np.testing.assert_allclose(stop["arm.command"][1:], (kp * pull - kd * stop["arm.velocity"])[1:])
    np.testing.assert_allclose(stop["servo.command"], stop["servo.position"][0])


@pytest.mark.parametrize(
    ("changes", "reads", "said"),
    [
        ({"stop": {"rotor": "off"}}, JOINTS, "Declare the safe stop of arm"),
        ({"stop": {"*": "hold"}}, JOINTS, 'safe stop of rotor.*as "off"'),
        ({"stop": {"ram": "off"}}, JOINTS, "Did you mean 'arm'"),
        ({"limits": {"arm.temprature": (0, 50)}}, JOINTS, "Did you mean 'arm.temperature'"),
        ({"limits": {"wheel.command": (1, 2)}}, JOINTS, "must allow 0"),
        ({"limits": {"arm.position": (1, -1)}}, JOINTS, "lowest, highest"),
        ({"stop_kd": {"arm": np.nan}}, JOINTS, "cannot be nan"),
        ({"effort": 30}, JOINTS, "share from 0 to 1"),
        ({"period": 0.01}, JOINTS, "period is 0.02 s"),
        ({"actuators": SETUP.actuators[:3], "stop": {"*": "off"}}, JOINTS, "takes rotor.command"),
        ({}, ["knee.position"], "does not read knee.position"),
    ],
)
def test_a_mistake_is_refused_before_the_robot_is_touched(changes, reads, said):
    plant = Toy()
    plant.period = PERIOD
    with pytest.raises(InputError, match=said):
        run_episode(plant, replace(SETUP, **changes), replace(FULL, readings=reads), 1)
    assert not hasattr(plant, "reads")


@pytest.mark.parametrize(
    ("changes", "servo", "kind"),
    [
        ({"limits": {"servo.command": (-0.2, 0.2)}}, 0.9, "position"),
        ({}, 1.2, "position"),
        ({"limits": {"imu.quat_w": (-1, 0.5)}}, 0, "limit"),
    ],
)
def test_a_robot_that_starts_wrong_is_never_powered(changes, servo, kind):
    plant = Toy(servo=servo)
    assert run_episode(plant, replace(SETUP, **changes), FULL, 1).fault.kind == kind
    assert (plant.sent, plant.closed) == ([], 1)


def test_frozen_readings_are_stale():
    plant = Toy(spoil=lambda reads, readings: readings.update(dict.fromkeys(JOINTS, 0.0)))
    episode = run_episode(plant, replace(SETUP, frozen_time=0.11), FULL, 1)
    assert (episode.fault.kind, len(episode.commands)) == ("stale", 7)


def test_the_stop_goes_on_past_a_full_disk_and_a_failing_driver(tmp_path, monkeypatch):
    def full(self, row):
        raise OSError("No space left")

    def apply(command):
        Toy.apply(plant, command)
        if len(plant.sent) == 2:
            raise OSError("unplugged")

    monkeypatch.setattr(Logbook, "write", full)
    plant = Toy()
    plant.apply = apply
    episode = run_episode(plant, SETUP, FULL, 1, folder=tmp_path)
    assert [command[2] for command in plant.sent] == [5, 0, 0, 0, 0, 0]
    assert (episode.fault.kind, len(episode.trouble), plant.closed) == ("exception", 2, 1)


def test_a_signal_during_the_stop_does_not_cut_it_short_and_is_not_lost():
    plant = Toy(spoil=lambda reads, _: reads == 7 and signal.raise_signal(signal.SIGTERM))
    episode = run_episode(plant, SETUP, FULL, 0.1)
    assert (len(plant.sent), episode.fault, episode.interrupted) == (10, None, True)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_it_waits_for_enter_takes_typed_goals_and_stops_when_their_source_ends():
    keys, keyboard = os.pipe()
    console, typed = Console(lambda text: None, keys), {2: b"0.5,", 3: b" -1\n"}

    def spoil(reads, readings):
        os.close(keyboard) if reads == 5 else os.write(keyboard, typed.get(reads, b""))

    def run(plant):
        controller = replace(FULL, goals=("x", "y"))
        return run_episode(
            plant, SETUP, controller, 1, [0, 0], console=console, before=lambda: console.ask("")
        )

    os.write(keyboard, b"\n")
    episode = run(Toy(spoil=spoil))
    assert episode.goals.tolist() == [[0, 0]] * 3 + [[0.5, -1]] * 2
    assert episode.interrupted
    with pytest.raises(InputError, match="--yes"):
        run(plant := Toy())
    assert not hasattr(plant, "reads")
    os.close(keys)


def test_scales_and_zeros_act_both_ways():
    scales = {"arm": -0.5, "servo": -1, "imu.quat_w": -1, "wheel.command": 2}
    plant = Toy(servo=0.3)
    seen = Rescaled(plant, replace(SETUP, scales=scales, zeros={"servo": 0.1}))
    seen.reset()
    assert seen.read()[0, [1, 8]] == pytest.approx([-0.4, -1])
    seen.apply(np.array([[1.0, -0.4, 2, 0.5]]))
    assert plant.sent[0] == pytest.approx([-0.5, 0.3, 1, 0.5])
    # Power is the same on both sides of a gear.
    assert np.prod(seen.read()[0, [3, 6]]) == pytest.approx(np.prod(plant.read()[0, [3, 6]]))


def test_a_setup_is_stored_as_strict_json(tmp_path):
    setup = replace(SETUP, limits={"*.temperature": (-np.inf, 50.0)})
    setup.save(file := tmp_path / "deploy.json")
    assert "Infinity" not in file.read_text()
    assert vars(Setup.load(file)) == vars(setup)
    file.write_text(file.read_text().replace('"ramp"', '"rampe"'))
    with pytest.raises(InputError, match=r"deploy\.json is missing or damaged"):
        Setup.load(file)


def test_enter_starts_and_stops_a_run_where_select_takes_only_sockets(monkeypatch):
    def only_sockets(*_):
        raise OSError(10038, "not a socket")

    keyboard, keys = os.openpty()
    monkeypatch.setattr(select, "select", only_sockets)
    console = Console(lambda text: os.write(keyboard, b"go\n"), keys)
    assert console.ask("Press Enter.") == "go"
    console.check(0)
    typed = list("1 2\r")
    windows = SimpleNamespace(kbhit=lambda: bool(typed), getwche=lambda: typed.pop(0))
    monkeypatch.setitem(sys.modules, "msvcrt", windows)
    console.check(2)
    assert console.goal.tolist() == [1, 2]
    typed.append("\r")
    with pytest.raises(Fault, match="stop key"):
        console.check(2)
    typed += "\r\r"  # Hit again and again, it must not start the next run.
    assert console.ask("Press Enter.") == "go"
    os.close(keys), os.close(keyboard)


@pytest.mark.parametrize(("at", "target"), [(0.0, 1.0), (0.9, 1.2), (1.0, 1.3)])
def test_a_target_passes_a_stop_only_as_far_as_full_effort_needs(at, target):
    arm, servo, *others = SETUP.actuators  # The servo saturates at 3 / 10 rad, and stops at 1.
    setup = replace(SETUP, actuators=(arm, replace(servo, limits=(-2, 2)), *others))
    plant = Toy(spoil=lambda _, readings: readings.update({"servo.position": at}))
    episode = run_episode(plant, setup, FULL, 0.1)
    assert episode.fault is None and episode.commands[:, 1] == pytest.approx(target)
