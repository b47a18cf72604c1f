"""What a newcomer meets: help, the next step, the project file and `doctor`."""

import os
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import typer
from toys import edit

import realgap
from realgap import doctor
from realgap.cli.app import TASKS, app
from realgap.cli.guide import EXAMPLES
from realgap.demo import EXAMPLES as MODELS
from realgap.demo import ROBOTS
from realgap.project.settings import read_settings, with_values
from realgap.tasks.catalog import BUILT_IN


def parse(line):
    """As the command line would, with nothing run."""
    _, name, *arguments = shlex.split(line)
    typer.main.get_command(app).commands[name].make_context(name, arguments)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_command_shows_an_example_that_parses(name, cli):
    assert EXAMPLES[name] in cli(name, "--help")[1]
    parse(EXAMPLES[name])


def test_help_names_every_task_and_loads_no_large_library():
    assert set(TASKS.split(", ")) == set(BUILT_IN)
    line = [sys.executable, "-X", "importtime", "-m", "realgap", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    loaded = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"numpy", "pydantic", "rich", "mujoco", "jax"}
    assert done.stdout.index("Start:") < done.stdout.index("Get a policy:")


def test_the_next_step_is_the_first_stage_that_is_due(here, cli):
    def following(*arguments):
        _, out, error = cli(*arguments)
        said = (error if "Next, " in error else out).splitlines()[-1]
        parse(line := said[said.rindex(": realgap") + 2 :])
        return line.split()[1]

    assert following("status", "p") == "play"  # It fails its gate.
    assert following("check", "p", "log.csv") == "identify"
    assert following("convert", "p", "log.csv", "--out", "tidy") == "check"
    edit("p", {"# gate = 0.9": "gate = 0"})
    assert following("parameters", "p") == "validate"
    assert following("validate", "p") == "deploy"
    shutil.rmtree("p/export")
    assert following("settings", "p") == "export"
    shutil.rmtree("p/train")
    assert following("report", "p") == "train"
    edit("p", {"windows = 16": "windows = 17"})
    assert following("status", "p") == "identify"


@pytest.mark.parametrize("task", ["swing-up", "walk", "lift", "balance", None])
def test_a_new_project_file_is_short_and_the_full_one_means_the_same(task, tmp_path, cli):
    model, options = ROBOTS[task or "reach"]
    project = realgap.init(MODELS / model, tmp_path / "p", task=task, say=str, **options)
    text = (project.path / "realgap.toml").read_text("utf-8")
    assert len(text.splitlines()) <= 60 and ("terrain" in text) == (task == "walk")
    (tmp_path / "full.toml").write_text(full := cli("settings", project.path)[1], "utf-8")
    assert "# gae_lambda" in full and read_settings(tmp_path / "full.toml") == project.settings


def test_the_usual_words_and_the_first_ones_mean_the_same(tmp_path):
    def read(text):
        (file := tmp_path / "realgap.toml").write_text(text)
        return read_settings(file)

    mass, delay = '"body/*/mass" = { value = 1 }\n', '"motor/*/delay" = { value = 0 }\n'
    first = read(f"[vary]\n{mass}{delay}[train]\nrobots = 32\ntrace = 0.5")
    usual = "[train]\nnum_envs = 32\ngae_lambda = 0.5\n"
    assert first.train.robots == 32 and first == read(f"[randomization]\n{mass}{delay}{usual}")
    assert first == read(f"[Randomisation]\n{mass}{usual}[vary]\n{delay}")
    assert "num_envs = 64\n" in with_values(tmp_path / "realgap.toml", {"train": {"robots": 64}})
    assert read("").chosen("train", {"num_envs": 24}).robots == 24
    for text, words in {
        f"{usual}robots = 8": "`robots` is given twice",
        f"[randomization]\n{mass}[vary]\n{mass}": "two ranges",
        "[train]\n\nnum_envs = 2": r"line 3: `num_envs` under \[train\] cannot be 2",
        "[train]\nnum_env = 8": "Did you mean 'num_envs'",
    }.items():
        with pytest.raises(realgap.InputError, match=words):
            read(text)


def test_a_result_stays_current_when_its_settings_are_spelled_otherwise(here):
    file = Path("p/realgap.toml")
    file.write_text(file.read_text().replace("num_envs", "robots").replace("[randomization]", ""))
    assert set(realgap.Project("p").status().values()) == {"current"}


def test_doctor_fails_only_if_the_base_install_is_broken(cli, monkeypatch):
    def without(*absent):
        def version(name, has=metadata.version):
            return has("nothing-of-the-kind" if name in absent else name)

        with monkeypatch.context() as patch:
            patch.setattr(metadata, "version", version)
            return cli("doctor")[:2]

    assert doctor._tried("physics", "broken", doctor._physics).detail.startswith("MuJoCo 4")
    assert doctor._tried("physics", "broken", os.abort).state == "broken"
    monkeypatch.setattr(doctor, "_tried", lambda name, *_: doctor.Finding("missing", name, ""))
    code, out = without("dask")
    assert code == 0 and 'dask is not installed. In the clone, run: pip install ".[cluster]"' in out
    code, out = without("scipy")
    assert code == 1 and "scipy is not installed" in out
