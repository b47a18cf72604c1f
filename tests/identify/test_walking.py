"""Legged robots are fitted on the ground, from their joints and IMU alone."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from identify.gaits import changed, record, squat, trot
from identify.plain import hidden_after

import realgap
from realgap.demo import EXAMPLES
from realgap.identify.regressor import parameter_names, regressor
from realgap.identify.settings import IdentifySettings
from realgap.identify.walking.identify import identify
from realgap.identify.walking.support import on_feet
from realgap.logs import write_log
from realgap.project.settings import with_values
from realgap.project.world import validation_world
from realgap.sim.rig import Rig


def made(name, folder):
    project = realgap.init(EXAMPLES / f"{name}.xml", folder / name)
    file = project.path / "realgap.toml"
    file.write_text(with_values(file, {"identify": {"windows": 4}}))
    return project.reload()


def payload(project, fit):
    """Its best value and standard deviation."""
    own, stated = fit.parameters.bodies[:, 0], Rig(project.robot).model.body_mass.sum()
    variance = fit.parameters.covariance[np.ix_(own, own)].sum()
    return fit.parameters.mean[own].sum() - stated, np.sqrt(variance)


@pytest.fixture(scope="module")
def walk():
    return record(changed("quadruped", payload=1.2, friction=0.35), trot, 8)


@pytest.fixture(scope="module")
def stand():
    return replace(record(changed("quadruped", hung=True), trot, 3), name="stand.csv")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, walk, stand):
    project = made("quadruped", folder := tmp_path_factory.mktemp("walking"))
    for log in (walk, stand):
        write_log(log, folder / "logs" / log.name)
    return project, project.identify(folder / "logs")


def test_a_walk_shows_the_payload_and_a_slippery_floor(fitted):
    project, fit = fitted
    load, std = payload(project, fit)
    assert load == pytest.approx(1.2, rel=0.15)
    assert std > 0.8  # No log says that the gains are as stated.
    assert 0.8 * fit.parameters["floor/friction"] == pytest.approx(0.35, rel=0.15)  # as a pyramid
    assert fit.errors["fit"] < 0.6 * fit.errors["model"]
    robots = validation_world_of(project).population
    frictions = robots.sample(np.random.default_rng(0), 200)[
        :, robots.names.index("floor/friction")
    ]
    assert 0.35 < np.median(frictions) < 0.5 and 0.02 < frictions.std() < 0.12


def validation_world_of(project):
    file = project.path / "realgap.toml"
    feet = [f"{end}_{side}_shin" for end in ("front", "back") for side in ("left", "right")]
    task = {"name": "walk", "feet": feet, "top_speed": [1, 0.5, 1], "cadence": 3}
    file.write_text(with_values(file, {"task": task}))
    return validation_world(project.reload())


def test_a_walk_and_a_stand_are_predicted_together(fitted, walk, stand, tmp_path):
    project, cases = fitted[0], {"walk": walk.between(5, 5.7), "stand": stand.between(2, 2.7)}
    for name, log in cases.items():
        write_log(hidden_after(log, log.time[0] + 0.25), tmp_path / "in" / f"{name}.csv")
    project.predict(tmp_path / "in", tmp_path / "out", bands=True)
    for name, log in cases.items():
        filled = np.genfromtxt(tmp_path / "out" / f"{name}.csv", delimiter=",", names=True)
        assert not any(column.startswith("base") for column in filled.dtype.names)
        knee = log.channels["back_left_knee.position"]
        assert np.abs(filled["back_left_kneeposition"] - knee).mean() < 0.05 * np.ptp(knee)
        assert np.isfinite(filled["back_left_kneeposition_high"][-1])
    assert "weighs" in project.report().read_text()


def test_a_biped_that_never_slips_bounds_the_friction_and_torques_weigh_it(tmp_path):
    spec = changed("biped", payload=2.0, gain=3.0)
    log = record(spec, squat, 5, keep=("position", "command", "effort", "gyro", "accel", "quat"))
    project = made("biped", tmp_path)
    stiff = [replace(a, kp=2.5 * a.kp, kd=2.5 * a.kd) for a in project.robot.actuators]
    robot = replace(project.robot, actuators=tuple(stiff))
    assert on_feet(robot, [log]) == [True]
    fit = identify(robot, [log], [True], IdentifySettings(windows=4))
    load, std = payload(project, fit)
    assert load == pytest.approx(2.0, rel=0.15) and std < 0.6
    assert fit.parameters["motor/left_knee/gain"] == pytest.approx(1.2, rel=0.03)
    (low,), (high,) = fit.parameters.only(["floor/friction"]).interval()
    assert low < 0.3 and high > 1 and "only bounded from below" in str(fit)


def test_a_walk_needs_its_imu_and_a_few_seconds(fitted, walk, tmp_path):
    project = fitted[0]
    blind = {name: values for name, values in walk.channels.items() if "accel" not in name}
    write_log(walk, tmp_path / "blind" / "whole.csv")
    write_log(replace(walk, channels=blind), tmp_path / "blind" / "part.csv")
    with pytest.raises(realgap.InputError, match=r"part\.csv: the legs carry the robot, but imu"):
        project.identify(tmp_path / "blind")
    with pytest.raises(realgap.InputError, match="at least 3 s of walking"):
        identify(project.robot, [walk.between(2, 4)], [True])


def test_a_floating_regressor_is_mujocos_inverse_dynamics(fitted):
    rig, rng = Rig(fitted[0].robot), np.random.default_rng(0)
    qpos, (qvel, qacc) = rng.normal(size=(5, rig.model.nq)), rng.normal(size=(2, 5, rig.model.nv))
    qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    found = regressor(rig, qpos, qvel, qacc, base=True) @ [
        *map(rig.catalog.value, parameter_names(rig))
    ]
    data, wanted = mujoco.MjData(rig.model), np.zeros(rig.model.nv)
    for *state, forces in zip(qpos, qvel, qacc, found, strict=True):
        data.qpos, data.qvel, data.qacc = state
        mujoco.mj_inverse(rig.model, data)
        mujoco.mj_mulM(rig.model, data, wanted, data.qacc)
        np.testing.assert_allclose(forces, wanted + data.qfrc_bias, atol=1e-8)
