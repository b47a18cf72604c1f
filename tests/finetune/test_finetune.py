"""Whole runs, on a one-joint arm whose equations are written here."""

import runpy
import shutil
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import realgap
from realgap.core.policy import Policy
from realgap.demo import EXAMPLES
from realgap.project import refit
from realgap.project.fit import stored_fit
from realgap.project.stages.finetune import finetune
from realgap.project.world import world

MODEL = """<mujoco><compiler angle="radian"/><worldbody><body name="rod">
  <joint name="pivot" axis="0 1 0" range="-0.9 0.9" damping="0.4"/>
  <inertial pos="0.2 0 0" mass="0.2" diaginertia="0.001 0.004 0.004"/>
  <site name="tip" pos="0.3 0 0"/>
</body></worldbody><actuator><position joint="pivot" kp="12" ctrlrange="-1.4 1.4"/></actuator>
</mujoco>"""
OWN = '''
import math
import numpy as np


def aim(wires, robot):
    """For small angles, the one at which the tip is as high as the goal."""
    return wires.scale(wires.select("goal", [2]), -3.45)


class Arm:
    """As drawn, but with a payload at its tip and a weaker servo."""

    channels, commands, lockstep = ("pivot.position", "pivot.velocity"), ("pivot.command",), True
    payload, stiffness = 0.15, 7.0

    def __init__(self, *_):
        self.rng, self.seconds = np.random.default_rng(0), 0.0
        self.reset()

    def reset(self):
        self.angle = self.speed = 0.0

    def apply(self, command):
        self.seconds += 0.1
        for _ in range(50):
            torque = self.stiffness * (float(command[0, 0]) - self.angle) - 0.4 * self.speed
            torque += 9.81 * (0.04 + 0.3 * self.payload) * math.cos(self.angle)
            self.speed += 0.002 * torque / (0.012 + 0.09 * self.payload)
            self.angle += 0.002 * self.speed

    def read(self):
        return np.array([[self.angle, self.speed]]) + self.rng.normal(0, 1e-3, (1, 2))

    def close(self):
        pass


class Sound(Arm):
    payload, stiffness = 0.0, 30.0


class Failing(Arm):
    def read(self):
        return super().read() * (np.nan if self.seconds > 12 else 1)
'''
QUICK = """
[robot]
model = "model/robot.xml"
rate = 10
[task]
name = "reach"
[simulator]
timestep = 0.01
[identify]
effects = []
windows = 8
[train]
robots = 64
actor = [16]
critic = [16]
steps = 1024
[validate]
trials = 20
[deploy]
stop_time = 0.2
"""


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    (folder / "arm.xml").write_text(MODEL)
    realgap.init(folder / "arm.xml", folder / "p", task="reach")
    (folder / "p" / "realgap.toml").write_text(QUICK)
    (folder / "p" / "own.py").write_text(OWN)
    return folder / "p"


@pytest.fixture
def project(blank, tmp_path):
    return realgap.Project(shutil.copytree(blank, tmp_path / "p"))


@pytest.fixture
def cli(project, printed):
    return partial(printed, "finetune", project.path)


def arm(project):
    return runpy.run_path(str(project.path / "own.py"))["Arm"]()


def true_rate(project):
    """Of the project's policy, by the arm's own angle."""
    policy, plant = Policy.load(project.result("train", "policy.json")), arm(project)
    size, errors = policy.interface.memory_size, []
    for angle in np.linspace(-0.7, 0.7, 15):
        plant.reset()
        goal, memory = 0.3 * np.array([[np.cos(angle), 0, -np.sin(angle)]]), np.zeros((1, size))
        for _ in range(40):
            command, memory = policy.step(plant.read(), goal, memory)
            plant.apply(command)
        errors.append(0.3 * abs(plant.angle - angle))
    return np.mean(np.array(errors) < 0.02)


def test_practice_alone_mends_a_hand_written_controller(project):
    plant = arm(project)
    options = {"controller": "own.py:aim", "rehearse": False, "seconds": 250}
    summary = finetune(project, driver=plant, **options)
    assert summary.tests[0]["successes"] < summary.tests[0]["episodes"] / 2
    assert true_rate(project) >= 0.9
    logs = list((project.path / "finetune" / "001" / "episodes").iterdir())
    assert len(logs) == len(summary.episodes)
    assert plant.seconds == pytest.approx(summary.seconds, abs=0.11 * len(logs))
    assert summary.seconds <= 250
    assert "<svg" in (project.path / "finetune" / "001" / "success.svg").read_text()
    assert project.validate().trials == 20
    with pytest.raises(realgap.InputError, match="hand-written"):
        finetune(project, route="refit", driver=plant)


def test_both_routes_learn_in_a_refitted_model_and_lose_nothing(project):
    untrained = project.train()
    before = (project.path / "train" / "policy.json").read_bytes()
    assert true_rate(project) < 0.5
    summary = finetune(project, driver=arm(project), seconds=50, steps=20_000, bound=1)
    assert [test["policy"] for test in summary.tests] == ["base", "correction, rehearsed"]
    assert true_rate(project) >= 0.9
    assert (project.path / "history" / "train-001" / "policy.json").read_bytes() == before
    corrected = Policy.load(project.result("train", "policy.json"))
    for frozen, original in zip(corrected.network, untrained.network, strict=False):
        np.testing.assert_equal(dict(frozen.constants), dict(original.constants))
    # Logs show the load only in relation to the servo's stiffness.
    found = stored_fit(project).parameters
    sag = found["body/rod/moment_x"] / found["motor/pivot/gain"] / 12
    assert sag == pytest.approx(0.085 / 7, rel=0.1)
    assert project.status()["train"] == "current"

    (project.path / "train" / "policy.json").write_bytes(before)
    logs = project.path / "finetune" / "001" / "episodes"
    summary = finetune(project, logs, route="refit", seconds=0, steps=40_000)
    assert (summary.improved, summary.seconds) == (True, 0)
    assert true_rate(project) >= 0.9
    assert (project.path / "history" / "fit-001" / "fit.json").exists()


def test_a_base_that_works_is_kept(project, cli):
    options = "--controller", "own.py:aim", "--seconds", "60", "--yes", "--goal", "0.3,0,0"
    status, said = cli("--driver", "own.py:Sound", *options)
    assert (status, "5 of 5" in said, "unchanged" in said) == (0, True, True)
    assert not project.record("train")


def test_a_failing_sensor_ends_the_work_and_keeps_its_record(project, cli):
    status, said = cli("--driver", "own.py:Failing", "--controller", "own.py:aim", "--yes")
    assert (status, "guard stopped the robot. pivot.position" in said) == (1, True)
    assert len(list((project.path / "finetune" / "001" / "episodes").iterdir())) == 3
    assert not project.record("train")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--route refti", "'refit'"),
        ("--seconds nan", "--seconds"),
        ("--seconds 20", "--seconds 42"),
        ("--seconds 0", "--route refit"),
        ("--bound -1", "--bound"),
        ("--goal 1,2", "position_z"),
        ("--goal up", "--goal"),
        ("--route refit", "--controller"),
        ("--controller own.py:missing", "aim"),
    ],
)
def test_bad_options_are_named_before_the_robot_moves(project, cli, arguments, named):
    given = "--driver own.py:Arm --controller own.py:aim --yes"
    status, said = cli(*given.split(), *arguments.split())
    assert (status, named in said) == (2, True)
    assert not (project.path / "finetune").exists()


def test_a_refit_makes_the_same_world_as_training_would(tmp_path, monkeypatch):
    """For a walking robot, that leaves out the backlash."""
    walker = realgap.init(EXAMPLES / "quadruped.xml", tmp_path / "q", task="walk")
    model = refit.Model(walker, world(walker), 0, None, reach=1.0)
    names = [f"joint/front_left_knee/{kind}" for kind in ("backlash", "armature")]
    found = model.world.task.rig.catalog.parameters(names)
    fit = SimpleNamespace(plausible=found, residual=(), errors={"fit": 0.001})
    monkeypatch.setattr(refit, "fit_logs", lambda *_: fit)
    model.files = [tmp_path / "stand.csv"]
    assert model.refit()[0].population.fitted.names == (names[1],)
