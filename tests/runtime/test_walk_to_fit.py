"""The log of a run over Unitree's protocol goes straight into `identify`."""

import itertools

import numpy as np
import pytest
from identify.gaits import trot
from runtime import wired

import realgap
from realgap.demo import EXAMPLES
from realgap.project.emulation import emulated_robot
from realgap.project.hardware import robot_setup
from realgap.project.settings import with_values
from realgap.runtime import Controller, run_episode


def test_a_trot_over_dds_shows_the_payload_and_the_floor(loopback_only, tmp_path):
    project = realgap.init(EXAMPLES / "quadruped.xml", tmp_path / "p", task="walk")
    ids = {joint.name: k for k, joint in enumerate(project.robot.joints)}
    deploy = {"ids": ids, "stop": "damp"}
    file = project.path / "realgap.toml"
    file.write_text(with_values(file, {"deploy": deploy, "identify": {"windows": 4}}))
    robot = emulated_robot(project, None, {"base/payload": 1.5, "floor/friction": 0.4}, fine=True)
    bench = wired.Walker(robot_setup(project.reload()), robot, "go2")
    steps = itertools.count()
    controller = Controller(lambda *_: trot(0.02 * next(steps)))
    episode = run_episode(bench.connect(), bench.setup, controller, 5, clock=bench, folder=tmp_path)
    assert not episode.fault
    fit = project.identify(episode.file)
    mass = fit.parameters.mean[fit.parameters.bodies[:, 0]].sum()
    assert mass - np.sum(robot.sim.rig.model.body_mass) == pytest.approx(1.5, rel=0.15)
    assert fit.parameters["floor/friction"] == pytest.approx(0.4, rel=0.25)
