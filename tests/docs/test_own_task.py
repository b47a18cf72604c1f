"""docs/own-task.md, followed as it is written."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import realgap
from realgap.cli.app import app
from realgap.demo import EXAMPLES
from realgap.env.rollout import run_trials
from realgap.project.world import world

PAGE = (Path(__file__).parents[2] / "docs" / "own-task.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE)


def test_the_page_makes_a_task_that_trains_and_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("realgap.learn.train.TEST_ROBOTS", 2)
    Path("mine.py").write_text("\n\n".join(blocks("python")))
    shutil.copy(EXAMPLES / "two_wheeler.xml", ".")
    init, run = (shlex.split(line)[1:] for line in blocks("sh")[0].splitlines())
    result = CliRunner().invoke(app, init)
    assert result.exit_code == 0, result.output
    assert run == ["run", "mine"] and Path("mine/mine.py").exists()

    project = realgap.Project("mine")
    idle = run_trials(world(project), lambda values: np.zeros((4, 2), np.float32), 4, [0])
    assert idle.failed.all() and not idle.success.any()
    project.train(steps=4096)
    project.export()
    assert json.loads(Path("mine/export/policy.json").read_text())["goals"] == [
        "velocity_x",
        "yaw_rate",
    ]
    assert Path("mine/export/policy.onnx").exists() and Path("mine/export/policy.c").exists()
