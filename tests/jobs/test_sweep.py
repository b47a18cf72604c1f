import csv
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from robots import rod_log

import realgap
from realgap.jobs import Done
from realgap.logs import write_log
from realgap.project.settings import checked
from realgap.project.stages.sweep import sweep
from realgap.project.sweep_table import Run, summary, write_table

STORED = Path(__file__).parent.parent / "project" / "stored" / "format_1"
TINY = {"train.steps": [256], "train.horizon": [8], "validate.trials": [4]}


@pytest.fixture
def project(tmp_path):
    return realgap.Project(shutil.copytree(STORED, tmp_path / "p"), say=len)


@pytest.fixture
def cli(project, cli):
    return partial(cli, "sweep", project.path)


def test_a_run_trains_in_a_copy_that_comes_back_as_a_project(project):
    before = (project.path / "train" / "policy.json").read_text()
    [run] = sweep(project, TINY, seeds=1)
    assert run.results["steps"] == 256 and not run.results["passed"]
    assert (project.path / "train" / "policy.json").read_text() == before
    assert (run.path / "train" / "policy.json").read_text() != before
    status = realgap.Project(run.path).status()
    assert status["identify"] == status["train"] == status["validate"] == "current"


def test_the_command_sets_what_it_says(project, cli, monkeypatch):
    def at_once(jobs, folder, **options):
        given.update(options, contents=[job.arguments["content"] for job in jobs.values()])
        return {name: Done({"success": 1}, folder / name / "out", True) for name in jobs}

    given = {}
    monkeypatch.setattr("realgap.project.stages.sweep.run_jobs", at_once)
    status, shown, _ = cli(
        *["--seeds", "2", "--workers", "3", "--set", "Train.Actor = [8,8],[4]"],
        *["--set", "vary.sensor/*.position/noise=0.5,{uniform=[0,1]}"],
        *["--set", "train.residual=off", "--set", "task.weights.effort=-1"],
    )
    assert status == 0 and "8 of 8 runs were already finished" in shown and given["workers"] == 3
    runs = [checked(content, "") for content in given["contents"]]
    noises = [run.vary["sensor/*.position/noise"] for run in runs]
    assert [noise.value or noise.uniform for noise in noises] == [0.5, 0.5, (0, 1), (0, 1)] * 2
    assert [(run.train.actor, run.train.seed) for run in runs[2:6]] == [
        ([8, 8], 0),
        ([8, 8], 1),
        ([4], 0),
        ([4], 1),
    ]
    assert all(run.train.residual == "off" and run.task.weights == {"effort": -1} for run in runs)
    assert all(run.train.critic == [4] for run in runs)  # as the project has it


def test_a_refit_gets_its_logs_and_finds_the_truth(project, tmp_path):
    write_log(rod_log(seconds=5), tmp_path / "logs" / "rod.csv")
    [run] = sweep(project, {"identify.windows": [12]}, tmp_path / "logs", stage="identify", seeds=1)
    assert run.results["motor/pivot/delay"] == pytest.approx(0.015, abs=0.004)
    assert "fit error" in summary([run]) and "delay" not in summary([run])


def test_the_table_gives_the_spread_over_seeds(tmp_path):
    rates = {"a": [0.5, 0.7, 0.9], "=b": [1.0]}
    runs = [
        Run(
            {"task.name": name},
            seed,
            {"success": rate, "passed": rate > 0.8, "=x, m/s": 2},
            tmp_path,
        )
        for name in rates
        for seed, rate in enumerate(rates[name])
    ]
    lines = [" ".join(line.split()) for line in summary(runs).splitlines()]
    assert lines[1] == '"a" 3 70.0% ± 20.0% (50% to 90%) 1 of 3 2 ± 0'
    assert lines[2] == '"=b" 1 100.0% 1 of 1 2'
    cells = np.array(list(csv.reader(write_table(runs, tmp_path, "train").open())))
    assert cells.shape == (5, 6) and not any(cell.startswith("=") for cell in cells.ravel())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set train.entropi=0,1", "Did you mean 'entropy'"),
        ("--set entropy=0,1", "Did you mean 'train.entropy'"),
        ("--set train.discount=0.9,2", "train.discount=2: `discount` under [train] cannot be 2"),
        ("--set train.residual=off,maybe", "cannot be 'maybe'"),
        ("--set train.actor=[64,", "cannot be read"),
        ("--set train.steps", "cannot be read"),
        ("--set train.steps.x=1", "steps"),
        ("--set train.steps=2026-01-01", "steps"),
        ("--set train.seed=1,2", "--seeds"),
        ("--set train.epochs=1 --set Train.Epochs=2", "twice"),
        ("--set vary.body/*/weight=1", "unknown parameter"),
        ("--set task.weights.efort=0", "Did you mean 'effort'"),
        ("--set task.terms.own=../own.py:f", "outside"),
        ("--set simulator.timestep=0.002", "Give the logs"),
        ("--set identify.windows=8", "Give the logs"),
        ("--set train.epochs=2 --stage validate", "no bearing"),
        ("--stage identify", "the logs to fit"),
        ("absent.csv", "absent.csv: no such file"),
        ("--stage export", "unknown stage"),
        ("--seeds 0", "at least one seed"),
    ],
)
def test_a_mistake_is_named_before_any_run_starts(project, cli, arguments, message):
    status, _, error = cli(*arguments.split())
    assert status == 2 and message in error
    assert not list(project.path.glob("sweeps/runs/*"))
