"""Keeping the guessed mapping in the project file, and `realgap convert`."""

import tomllib

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from realgap.cli.convert import convert as command
from realgap.core.errors import InputError
from realgap.logs import LogSettings, read_logs
from realgap.project.recordings import load_logs
from realgap.project.stages.convert import convert

FILES = {
    "no table": "# mine\n[train]\nsteps = 5  # few\n",
    "empty table": "[logs]\n# mine\n\n[train]\nsteps = 5  # few\n",
    "inline": "[logs]\ncolumns = {}  # mine\n\n[train]\nsteps = 5  # few\n",
    "dotted": '[logs]\ncolumns.x = ""  # mine\n\n[train]\nsteps = 5  # few\n',
    "scattered": "[logs]\n# mine\n[train]\nsteps = 5  # few\n[logs.signs]\n[logs.columns]\n",
    "windows": "\ufeff[logs]\r\n# mine\r\n[train]\r\nsteps = 5  # few\r\n",
}


class Project:
    """As much of a project folder as logs need."""

    def __init__(self, path, robot, text="[logs]\n"):
        self.path, self.robot, self.settings, self.said = path, robot, self, []
        self.say, self.file = self.said.append, path / "realgap.toml"
        self.file.write_bytes(text.encode())
        self.reload()

    def reload(self):
        self.logs = LogSettings(**tomllib.loads(self.file.read_text("utf-8-sig")).get("logs", {}))


@pytest.fixture
def raw(write, motion):
    time, position, target = motion
    names = ["millis", "hip_angle", "knee_angle", "hip_goal", "knee_goal"]
    columns = [time * 1e3, *np.degrees(position).T, *np.degrees(target).T]
    return write("raw/run.csv", dict(zip(names, columns, strict=True)))


@pytest.mark.parametrize("form", FILES)
def test_a_guess_is_shown_kept_and_open_to_correction(tmp_path, arm, raw, assert_motion, form):
    project = Project(tmp_path, arm, FILES[form])
    assert_motion(*load_logs(project, [raw]))
    assert '"hip_angle" = "hip.position in deg"' in project.said[0]
    assert project.logs.columns["millis"] == "time in ms"
    kept = project.file.read_text("utf-8")
    assert "# mine" in kept
    assert "[train]\nsteps = 5  # few" in kept

    kept = kept.replace("hip.position in deg", "hip.position in deg * -1")
    project = Project(tmp_path, arm, kept)
    (log,) = load_logs(project, [raw])
    assert log.channels["hip.position"][1] < 0
    assert (project.said, project.file.read_text("utf-8")) == ([], kept)


def test_converted_logs_are_not_converted_again(tmp_path, arm, raw, assert_motion):
    project = Project(tmp_path, arm)
    assert convert(project, [raw], tmp_path / "tidy") == [tmp_path / "tidy/run.csv"]
    before = project.file.stat().st_mtime_ns
    assert_motion(*load_logs(project, [tmp_path / "tidy"]))
    assert project.file.stat().st_mtime_ns == before


def test_an_input_is_never_overwritten(tmp_path, arm, raw):
    before = raw.read_bytes()
    with pytest.raises(InputError, match="one of the logs given"):
        convert(Project(tmp_path, arm), [raw.parent], raw.parent / "../raw")
    assert raw.read_bytes() == before


def test_the_command_needs_no_model(tmp_path, raw, motion):
    app = typer.Typer()
    app.command()(command)
    (tmp_path / "logs.toml").write_text("[logs.signs]\nknee = -1\n")
    options = ["--out", str(tmp_path / "tidy"), "--settings", str(tmp_path / "logs.toml")]
    result = CliRunner().invoke(app, [str(raw), *options], catch_exceptions=False)
    assert '"knee_goal" = "knee.command in deg"' in result.output
    assert "corrected twice" in result.output
    (log,) = read_logs([tmp_path / "tidy/run.csv"])
    assert log.table(["hip.position", "knee.position"]) == pytest.approx(motion[1] * [1, -1])
