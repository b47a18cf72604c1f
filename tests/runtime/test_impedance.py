"""Commands with five parts, through the guard and into the log."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime.toy import SETUP as TOY
from runtime.toy import Toy
from runtime.wired import KD, KP, MOST, SETUP

from realgap import InputError
from realgap.runtime import Controller, DriverInfo, Setup, protocol, run_episode
from realgap.runtime.drivers.link import Link
from realgap.runtime.drivers.rescaled import Rescaled
from realgap.runtime.session import playing, read_commands

PARTS = ("servo.velocity_command", "servo.effort_command", "servo.kp", "servo.kd")
STEADY = Controller(lambda *_: [0.1, 1, 2])


class Drives:
    """Its joints stay where they are."""

    channels, lockstep = ("servo.position", "arm.position", "arm.velocity"), True
    commands = ("arm.kd", *PARTS, *SETUP.commands, "wheel.kd")

    def __init__(self, spoil=lambda reads: 0.0, **facts):
        self.sent, self.fallbacks, self.spoil, self.reads = [], [], spoil, 0
        self.info = DriverInfo(fallback=lambda c: self.fallbacks.append(self.named(c)), **facts)
        self.reset = self.close = int

    def named(self, command):
        return dict(zip(self.commands, command[0].tolist(), strict=True))

    def apply(self, command):
        self.sent.append(self.named(command))

    def read(self):
        self.reads += 1
        return np.array([[self.spoil(self.reads), 0.0, 1.0]])


def drive(sent, at=0.0):
    speed, torque, kp, kd = (sent[name] for name in PARTS)
    return kp * (sent["servo.command"] - at) + kd * speed + torque


@pytest.mark.parametrize(
    ("word", "gains"),
    [("hold", [KP, KD, 0.3, 0.2]), ("damp", [0, 2, 0.3, 0.2]), ("off", [0, 0, 0, 0])],
)
def test_the_stop_sets_the_gains_and_the_log_has_them(word, gains):
    plant, names = Drives(damping=2), ["servo.kp", "servo.kd", "arm.kd", "wheel.kd"]
    log = run_episode(plant, replace(SETUP, stop={"*": word}), STEADY, 0.1).log
    table = [[sent[name] for name in plant.commands] for sent in plant.sent]
    np.testing.assert_array_equal(log.table(plant.commands), table)
    running = log.channels["run.phase"] == 1
    assert log.table(names)[running].tolist() == [[KP, KD, 0, 0.2]] * 5
    assert np.unique(log.table(names)[~running], axis=0).tolist() == [gains]
    assert not log.channels["arm.command"][~running].any()  # The drive damps, and not we as well.
    blind = plant.fallbacks[0]
    assert [blind[name] for name in (*SETUP.commands, *names)] == [0, 0, 0, *gains]


@given(
    st.lists(st.floats(-50, 50) | st.floats(-1, 1), min_size=5, max_size=5),
    st.floats(0.1, 1),
    st.floats(-0.15, 0.15),
)
def test_the_three_terms_share_the_effort_whatever_one_reading_says(wish, effort, glitch):
    plant = Drives(lambda reads: glitch * (reads == 5), largest={"servo.effort": 18})
    setup = replace(SETUP, effort=effort, limits={"servo.kp": (0, 4 * KP)})
    wild = Controller(lambda *_: [wish[0], 0, 0, *wish[1:]], parts=PARTS)
    assert not run_episode(plant, setup, wild, 0.1).fault
    for sent in plant.sent:
        assert abs(drive(sent)) <= effort * MOST + 1e-9
        assert 0 <= sent["servo.kp"] <= 4 * KP and 0 <= sent["servo.kd"] <= KD


def test_parts_that_fit_pass_unchanged_fade_in_and_are_repeated_after_a_dropped_read():
    plant, wish = Drives(lambda reads: np.nan if reads == 6 else 0.0), [0.2, -0.3, 4, 0.1]
    gentle = Controller(lambda *_: [0.05, 0, 0, *wish], parts=PARTS)
    run_episode(plant, replace(SETUP, effort=0.5, ramp=0.1), gentle, 0.12)
    shares = np.c_[[0.2, 0.4, 0.6, 0.6, 1, 1]]
    parts = [[sent[name] for name in PARTS] for sent in plant.sent[:6]]
    np.testing.assert_allclose(parts, shares * wish + (1 - shares) * [0, 0, KP, KD])


def test_only_a_motor_that_is_stronger_than_its_model_gets_a_window_at_full_effort():
    for strongest, torque in [(MOST, KP), (6 * MOST, MOST)]:
        plant = Drives(largest={"servo.effort": strongest})
        run_episode(plant, SETUP, Controller(lambda *_: [1, 0, 0]), 0.1)
        assert drive(plant.sent[2]) == pytest.approx(torque)


def test_a_gear_scales_all_five_parts():
    plant, ratio = Drives(lambda reads: 0.1, largest={"servo.kp": 4}), -0.5
    setup = replace(SETUP, scales={"servo": ratio}, zeros={"servo": 0.05})
    controller = Controller(lambda *_: [0.1, 0, 0, 0.4, 0.3, 8, 0.4], parts=PARTS)
    run_episode(Rescaled(plant, setup), setup, controller, 0.02)
    at = ratio * 0.1 - 0.05
    assert drive(plant.sent[0], 0.1) / ratio == pytest.approx(8 * (0.1 - at) + 0.4 * 0.4 + 0.3)
    assert plant.fallbacks[0]["servo.kd"] == pytest.approx(KD * ratio**2)


@pytest.mark.parametrize(
    ("changes", "facts", "parts", "said"),
    [
        ({}, {"largest": {"servo.kp": 5}}, (), "servo.kp reaches 10 in the model"),
        ({}, {"largest": {"arm.command": 1}}, (), "arm.command reaches 2"),
        ({"limits": {"servo.kp": (0, 5)}}, {}, (), "allow 0 and 10"),
        ({"limits": {"servo.effort_command": (1, 2)}}, {}, (), "allow 0"),
        ({}, {}, ("arm.kp",), "does not take arm.kp"),
        ({}, {}, ("arm.command",), "cannot be among"),
    ],
)
def test_a_mistake_is_refused(changes, facts, parts, said):
    with pytest.raises(InputError, match=said):
        run_episode(Drives(**facts), replace(SETUP, **changes), replace(STEADY, parts=parts), 1)


def test_a_servo_that_the_model_damps_only_in_its_joint_needs_a_kd():
    servo, *others = SETUP.actuators
    setup = replace(SETUP, actuators=(replace(servo, kd=0), *others))
    with pytest.raises(InputError, match="`servo_kd`"):
        run_episode(Drives(), setup, STEADY, 1)
    run_episode(plant := Drives(), replace(setup, servo_kd={"servo": 0.7}), STEADY, 0.02)
    assert plant.sent[0]["servo.kd"] == 0.7


def test_a_file_of_commands_may_have_the_parts(tmp_path):
    def play(plant, column, value):
        header = ",".join(["time", *SETUP.commands, column])
        (file := tmp_path / "play.csv").write_text(f"{header}\n0,0,0,0,{value}\n")
        controller, seconds = playing(read_commands(file, SETUP, plant), SETUP, plant)
        return run_episode(plant, SETUP, controller, seconds).log

    assert play(Drives(), "servo.effort_command", 1.5).channels["servo.effort_command"][0] == 1.5
    with pytest.raises(InputError, match="kp is 99, outside"):
        play(Drives(), "servo.kp", 99)
    plain = Drives()
    plain.commands = SETUP.commands
    assert not play(plain, "servo.kp", 99).has("servo.kp")  # A bus servo's log has its own.
    assert not play(plain, "servo.effort_command", 0).has("servo.effort_command")
    with pytest.raises(InputError, match=r"does not take servo\.effort_command"):
        play(plain, "servo.effort_command", 1)


def test_firmware_may_list_the_parts_among_its_commands():
    class Board(Link):
        def connect(self):
            self.port = io.BytesIO()

        def send(self, line):
            self.heard = protocol.decode(line)

        def receive(self, wait):
            about = "version=1 period=0 readings=a.position kp=7"
            listed = "commands=a.kp,a.command:position,a.kd"
            return protocol.encode("robot", self.heard.number, [about, listed])

    board = Board(SETUP, "")
    assert board.commands == ("a.kp", "a.command", "a.kd")
    assert (board.info.modes, board.info.kp) == ({"a": "position"}, {"a": 7})


def test_servos_pause_at_the_start_pose():
    setup = replace(TOY, pause=0.1, approach_speed=5)
    log = run_episode(Toy(servo=0.2), setup, Controller(lambda *_: [0, 1, 0, 0]), 0.02).log
    assert log.channels["servo.command"][:8] == pytest.approx([0.1, 0, 0, 0, 0, 0, 0, 1])


def test_a_setup_of_format_4_opens_whole():
    setup = Setup.load(Path(__file__).parent / "stored" / "can" / "deploy.json")
    assert (setup.pause, setup.stream_rate, setup.servo_kd) == (2, 250, {"servo": 0.7})
    assert (setup.motor_models, setup.motor_ranges) == ({"*": "AK80-9"}, {"arm": [12.5, 25, 18]})
    assert (setup.controllers, setup.topics) == ({"/a/commands": ["arm"]}, {"imu": "/imu"})
