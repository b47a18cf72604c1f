import os
from dataclasses import replace

import numpy as np
import pytest
from robots import ROD

import realgap
from realgap.demo import EXAMPLES, ROBOTS
from realgap.project.emulation import emulated_robot
from realgap.project.hardware import setup_of
from realgap.project.stages import bringup
from realgap.runtime.console import Console
from realgap.runtime.drivers.rescaled import Rescaled


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("projects")
    return {
        task: realgap.init(EXAMPLES / ROBOTS[task][0], folder / task, task=task, **ROBOTS[task][1])
        for task in ("swing-up", "reach", "navigate", "fly")
    }


@pytest.fixture
def check(projects, monkeypatch):
    """The faults that are found on a simulated robot, wired as `scales` and `zeros` say."""

    def call(task, wire=lambda command: command, typed=b"\n\n", **wrong):
        project = projects.get(task, task)
        setup, robot = setup_of(project, stop="off"), emulated_robot(project, 3, stand=True)
        plant = Rescaled(robot, replace(setup, **wrong))
        plant.apply = lambda command: Rescaled.apply(plant, wire(command))
        monkeypatch.setattr(bringup, "connect", lambda *_: (plant, setup))
        keys, keyboard = os.pipe()
        answers, call.said = iter(typed.splitlines(keepends=True)), []

        def say(text):
            call.said.append(text)
            os.write(keyboard, next(answers) if "Enter" in text else b"")

        call.findings = bringup.bring_up(project, Console(say, keys))
        os.close(keys), os.close(keyboard)
        return {(f.kind, f.subject) for f in call.findings if f.severity == "fault"}

    return call


@pytest.mark.parametrize("task", ["swing-up", "reach", "navigate", "fly"])
def test_a_sound_robot_passes(check, task):
    assert check(task) == set()
    assert sum(" should " in text for text in check.said) == {"swing-up": 1, "navigate": 2}.get(
        task, 4
    )


@pytest.mark.parametrize(
    ("task", "scales", "found"),
    [
        ("reach", {"elbow.position": -1, "elbow.velocity": -1}, ("sign", "elbow")),
        ("reach", {"waist.position": 0.5, "waist.velocity": 0.5}, ("scale", "waist")),
        ("reach", {"wrist.velocity": -1}, ("sign", "wrist")),
        ("reach", {"waist.command": 1e3}, ("stuck", "waist")),
        ("navigate", {"left.command": -1}, ("sign", "left")),
        ("navigate", {"right.velocity": 60 / (2 * np.pi)}, ("scale", "right")),
        ("swing-up", {"shoulder.command": -1}, ("sign", "shoulder")),
        ("swing-up", {"elbow": -1}, ("sign", "elbow")),
    ],
)
def test_a_wrong_sign_or_scale_is_named(check, task, scales, found):
    assert check(task, scales=scales) == {found}


def test_swapped_commands_are_named(check):
    assert check("reach", lambda c: c[:, [3, 1, 2, 0]]) == {("swap", "waist"), ("swap", "wrist")}


def test_a_wrong_zero_is_named_with_its_fix_and_nothing_moves(check):
    assert check("reach", None, zeros={"waist": -0.5}) == {("zero", "waist")}
    assert float(check.findings[0].fix.split()[8]) == pytest.approx(0.5, abs=0.03)


def test_only_a_watcher_can_tell_a_mirrored_joint(check):
    assert check("reach", scales={"waist": -1}) == set()
    assert "waist should turn about 10 degrees anticlockwise, seen from the top." in check.said
    assert check("reach", scales={"waist": -1}, typed=b"\nwaist\n") == {("sign", "waist")}


def test_a_robot_that_would_fall_is_refused(check, tmp_path):
    (tmp_path / "rod.xml").write_text(ROD.replace("0 0 -0.2", "0.2 0 0"))
    with pytest.raises(realgap.InputError, match="pivot falls from home"):
        check(realgap.init(tmp_path / "rod.xml", tmp_path / "p"))
