import subprocess
import sys

import numpy as np

import realgap
from realgap.identify.identify import identify
from realgap.importers import open_model
from realgap.logs import read_logs


def test_the_real_pendulum_scores_under_38_5(data, tmp_path):
    folder = data / "logs" / "double-pendulum"
    options = {"control": "torque", "max_effort": 5, "continuous": ["Joint1", "Joint2"]}
    project = realgap.init(folder / "model.urdf", tmp_path / "p", passive=["Joint2"], **options)
    file = project.path / "realgap.toml"
    file.write_text(
        file.read_text().replace("[identify]\n", '[identify]\neffects = ["zero_per_run"]\n')
    )
    fit = project.identify(folder / "fit")
    p = fit.parameters
    assert not fit.warnings
    scorer = [sys.executable, data / "tools" / "score_prediction.py", folder / "test", "--"]
    output = subprocess.check_output(
        [*scorer, sys.executable, "-m", "realgap", "predict", project.path]
    )
    assert float(output) < 38.5
    moments = [0.2 * p["body/Link2/mass"] - p["body/Link1/moment_z"], p["body/Link2/moment_z"]]
    np.testing.assert_allclose(moments, [0.208, 0.154], rtol=0.12)  # as published


def test_a_real_drone_is_fitted_from_one_flight(data):
    robot = open_model(data / "robots" / "crazyflie" / "cf2x.urdf")
    logs = read_logs([data / "logs" / "crazyflie" / "original" / "B2_circle_fast_rep1.csv"], robot)
    fit = identify(robot, logs)
    assert not fit.warnings
    assert fit.errors["fit"] < 0.2 * fit.errors["model"]
    late = [f"motor/rotor0/{quantity}" for quantity in ("delay", "lag")]
    seeming = sum(fit.observer[name] for name in late)  # Feedback makes it seem later.
    assert 0.03 < sum(fit.parameters[name] for name in late) < seeming
    assert 0.1 < fit.parameters["base/drag_x"] / fit.parameters["body/base_link/mass"] < 1
