"""Video files and mock cameras. No device is opened."""

import itertools
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from runtime.test_deploy import ALONE
from seeing import SHAPE, chaser, spot

from realgap.core.errors import InputError
from realgap.core.files import read_json
from realgap.core.policy import Policy
from realgap.core.robot import Actuator, Joint
from realgap.runtime import Controller, Setup, read_frames, run_episode
from realgap.runtime.camera import framed

# The policy learned the middle half of the camera's height.
SETUP = Setup(
    0.02,
    (Joint("pan", "rad", 0, (-1, 1)),),
    (Actuator("pan", "position", (-1, 1), 1, kp=1),),
    ramp=0,
    stop_time=0.04,
    camera_field=90,
    view={"field": np.degrees(2 * np.arctan(0.5)), "shape": SHAPE},
)
PATIENT = {"max_late": 30, "camera_timeout": 30}
PLACES = [-0.6, -0.3, 0.3, 0.6]  # in the policy's view, each for 0.1 s
DRIVER = """
import numpy as np

class Head:
    channels, commands, lockstep, resets = ("pan.position",), ("pan.command",), True, 0

    def __init__(self, setup=None, **parts): vars(self).update(parts)
    def reset(self): self.resets += 1
    def apply(self, command): pass
    def close(self): pass
    def read(self): return np.zeros((1, 1))
"""
exec(DRIVER, own := {})
Head = own["Head"]


def wide(x):
    """(96, 128, 3) bytes, with a brighter red than the spot's outside the policy's view."""
    picture = np.zeros((96, 128, 3))
    picture[:, :30, 0], picture[24:72, 40:88] = 1, 0.9 * spot(x, 48, 48)
    return np.uint8(255 * picture)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    file = tmp_path_factory.mktemp("video") / "clip.avi"
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 96))
    for x in PLACES:
        writer.write(wide(x)[..., ::-1])
    writer.release()
    return str(file)


def test_a_picture_is_cut_averaged_and_keeps_its_holes():
    picture = np.random.default_rng(0).uniform(0.1, 1, (12, 20, 4))
    picture[2, 6, 3], picture[2:4, 8, 3], picture[2, 9, 3] = np.nan, 0, np.inf
    blocks = picture[2:10, 6:14].reshape(4, 2, 4, 2, 4)
    wanted = np.nanmean(blocks, axis=(1, 3))
    wanted[0, 1, 3] = 0
    assert framed(picture, 4, 8 / 12) == pytest.approx(wanted, abs=1e-6)


def test_a_video_drives_a_policy_on_a_bare_computer_and_is_kept(tmp_path, clip):
    replace(SETUP, driver="head.py:Head").save(tmp_path / "deploy.json")
    chaser().save(tmp_path / "policy.json")
    (tmp_path / "head.py").write_text(DRIVER)
    command = [sys.executable, "-c", ALONE, "numpy,cv2", "--camera", clip, "--yes"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="")
    assert done.returncode == 1 and "(camera) after 0.42 s" in done.stdout, done
    assert "clip.avi has ended" in done.stdout
    rows = np.loadtxt(tmp_path / "runs/run-001.csv", delimiter=",", skiprows=1)
    assert rows[:20, 2] == pytest.approx(np.repeat(PLACES, 5), abs=0.03)
    assert rows[20:, 2:].tolist() == [[0, 2]] * 2  # the safe stop
    times, images = read_frames(tmp_path / "runs/run-001.csv")
    assert times.tolist() == [0, 0.1, 0.2, 0.3]
    again = chaser().step(np.zeros((4, 1)), np.zeros((4, 0)), np.zeros((4, 1)), images)[0]
    assert again[:, 0] == pytest.approx(rows[:20:5, 2], abs=1e-6)


def test_in_real_time_a_video_plays_from_a_thread_until_it_ends(clip):
    setup = replace(SETUP, camera=clip, **PATIENT)
    episode = run_episode(Head(lockstep=False), setup, chaser(), 100)
    assert "has ended" in str(episode.fault) and episode.seconds >= 0.4
    assert (np.diff(episode.commands[:, 0]) >= 0).all()


@pytest.mark.parametrize(
    ("then", "message"),
    [("hangs", "No new picture"), ("freezes", "No new picture"), ("fails", "0 was lost")],
)
def test_a_camera_that_goes_wrong_stops_the_robot(monkeypatch, then, message):
    started, ended, released = threading.Event(), threading.Event(), threading.Event()
    picture = wide(0.6)[..., ::-1]

    class Webcam:
        def __init__(self, number):
            assert number == 0
            self.reads = itertools.count()

        isOpened, release = (lambda self: True), (lambda self: released.set())

        def read(self):
            if next(self.reads):
                (ended if then == "hangs" else started).wait(60)
            return not (then == "fails" and started.is_set()), picture.copy()

    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    head = Head(lockstep=then != "fails", apply=lambda command: started.set(), close=ended.set)
    setup = replace(SETUP, camera="0", **(PATIENT if then == "fails" else {}))
    episode = run_episode(head, setup, chaser(), 100)
    assert episode.fault.kind == "camera" and message in str(episode.fault)
    assert episode.commands[:, 0] == pytest.approx(0.6, abs=0.03) and released.wait(60)
    assert len(episode.commands) == 13 or then == "fails"  # 0.25 s


def test_a_drivers_own_depth_reaches_the_controller_and_may_go_stale():
    depths, seen = iter([None, None, 0.3, None, 0.4]), []

    def image():
        return (depth := next(depths, None)) and np.full((96, 128), depth)

    def step(readings, goal, image):
        seen.append(image)
        return np.zeros(1)

    episode = run_episode(Head(image=image), SETUP, Controller(step, image=(8, 8, 1)), 9)
    assert episode.fault.kind == "camera" and np.shape(seen) == (15, 8, 8, 1)
    assert np.mean(seen, axis=(1, 2, 3)) == pytest.approx([0.3] * 2 + [0.4] * 13, abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "image", "message"),
    [
        ({}, None, "there is no camera"),
        ({"camera": __file__}, None, "gives no picture"),
        ({"camera": "clip", "camera_field": None}, None, "128 by 96.*Set `camera_field`"),
        ({"camera": "clip", "camera_field": 40}, None, "view of 53.1301°.*only 40°"),
        ({"view": {"shape": (32, 32, 3)}}, None, r"camera gives \(32, 32, 3\)"),
        ({}, np.float32(wide(0)), "colours over 1"),
        ({}, np.zeros((3, 16, 16)), r"\(height, width, 3\)"),
    ],
)
def test_a_camera_that_does_not_suit_is_refused_before_any_command(clip, changes, image, message):
    changes = {key: clip if value == "clip" else value for key, value in changes.items()}
    head = Head(apply=pytest.fail, **({} if image is None else {"image": lambda: image}))
    with pytest.raises(InputError, match=message):
        run_episode(head, replace(SETUP, **changes), chaser(), 1)


def test_what_a_driver_cannot_sense_is_named(clip):
    with pytest.raises(InputError, match="OpenCV gives only colour"):
        run_episode(Head(), replace(SETUP, camera=clip), Controller(print, image=(8, 8, 4)), 1)
    in_mm = Head(image=lambda: np.full((8, 8), 300.0))
    with pytest.raises(InputError, match="Give them in m"):
        run_episode(in_mm, SETUP, Controller(print, image=(8, 8, 1)), 1)
    with pytest.raises(InputError, match="from a pose estimator"):
        run_episode(Head(), SETUP, Controller(print, ["object.position_x"]), 1)


def test_a_named_camera_films_a_controller_that_does_not_look(tmp_path, clip):
    blind, setup = Controller(lambda readings, goal: np.zeros(1)), replace(SETUP, camera=clip)
    (tmp_path / "run-001.frames").write_text("of a log that was deleted")
    episode = run_episode(Head(), setup, blind, 0.15, folder=tmp_path)
    assert episode.file.name == "run-002.csv" and read_frames(episode.file)[1].shape == (2, *SHAPE)


def test_a_setup_needs_the_newer_format_only_for_what_is_new(tmp_path):
    replace(SETUP, camera_field=None, view={}).save(file := tmp_path / "deploy.json")
    assert not {"camera", "view", "ready", "grip"} & set(read_json(file, 1))
    replace(SETUP, camera_field=None, view={}, ready={"pan": 0.5}).save(file)
    with pytest.raises(InputError, match="format 2"):
        read_json(file, 1)
    episode = run_episode(Head(), Setup.load(file), Controller(lambda *_: np.zeros(1)), 0.02)
    approach = episode.log.channels["pan.command"][episode.log.channels["run.phase"] == 0]
    assert approach == pytest.approx(np.linspace(0.01, 0.5, 50))


def test_what_the_first_release_stored_still_runs_and_reads():
    stored = Path(__file__).parent / "stored" / "camera"
    setup, policy = Setup.load(stored / "deploy.json"), Policy.load(stored / "policy.json")
    assert (setup.calibration, setup.zeros, setup.camera_field) == ("none", {"pan": 0.25}, 90)
    times, images = read_frames(stored / "run-001.csv")
    assert times == pytest.approx(0.02 * np.arange(7))
    assert images == pytest.approx(np.array([spot(0.2 * k - 0.6) for k in range(7)]), abs=1e-3)
    log = run_episode(Head(image=iter(images).__next__), setup, policy, 0.08).log
    then = np.loadtxt(stored / "run-001.csv", delimiter=",", skiprows=1)
    assert np.c_[log.time, log.table(list(log.channels))] == pytest.approx(then, abs=1e-5)
