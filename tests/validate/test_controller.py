import json

import numpy as np
import pytest
from robots import from_text
from toys import POLE, TORQUE, WEIGHT, edit, pole_log, pole_project, pole_world, servo
from typer.testing import CliRunner

from realgap import InputError
from realgap.cli.app import app
from realgap.env.rollout import run_trials
from realgap.logs import write_log
from realgap.runtime import Controller
from realgap.sim.variation import between
from realgap.validate import engines
from realgap.validate.controller import PythonPolicy

READINGS = ["pivot.position", "pivot.velocity"]
PERIOD = from_text(POLE).period
WORLD = pole_world(**{"motor/*/gain": between(0.3, 1.0)})


def pd(readings, goal):
    return -(readings @ [[4.0], [0.4]])


class Differencing:
    """It reads no velocity, so it balances only if each episode has a memory of its own."""

    last = None

    def __call__(self, readings, goal):
        last, self.last = readings if self.last is None else self.last, readings
        return -4 * readings - 0.4 * (readings - last) / PERIOD


def trials(source, count=16):
    policy = PythonPolicy(source, WORLD.task)
    return run_trials(WORLD.through(policy.interface), policy.network, count, [0])


@pytest.mark.parametrize(
    "source",
    [
        Controller(pd, READINGS),
        lambda: Controller(lambda readings, goal: pd(readings[::-1], goal), READINGS[::-1]),
        lambda count: Controller(pd, READINGS),
    ],
    ids=["itself", "one for each episode", "one for a batch"],
)
def test_a_controller_moves_the_robots_as_the_same_law_does_in_a_policy(source):
    ours, theirs = trials(source), run_trials(WORLD, servo(WORLD).network, 16, [0])
    assert 0 < theirs.success.sum() < 16
    np.testing.assert_array_equal(ours.success, theirs.success)
    np.testing.assert_allclose(ours.film[:40], theirs.film[:40], atol=1e-5)


def test_each_episode_has_its_own_state_and_each_batch_starts_afresh():
    policy = PythonPolicy(Controller(Differencing(), READINGS[:1]), WORLD.task)
    world = WORLD.through(policy.interface)
    first, again = (run_trials(world, policy.network, 16, [0]) for _ in range(2))
    assert first.success[first.parameters[:, 0] > 0.7].all()
    np.testing.assert_array_equal(first.film, again.film)


def test_commands_are_limited_and_a_finished_controller_idles():
    def make():
        commands = iter([[100.0]] * 3)
        return Controller(lambda readings, goal: next(commands))

    policy, seen = PythonPolicy(make, WORLD.task), []
    world = WORLD.through(policy.interface)
    run_trials(world, policy.network, 2, [0], watch=lambda env, _: seen.append(env.command[0, 0]))
    assert seen[:5] == [TORQUE] * 3 + [0, 0]


def remembering(readings, goal, seen=[]):  # noqa: B006
    seen.append(readings)
    return np.sum(seen, axis=0)[:1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Controller(remembering, READINGS), "has state.*returns a new `Controller`"),
        (Controller(lambda r, g: r, READINGS), r"shape \(2,\).*shape \(1,\), for pivot.command"),
        (Controller(lambda r, g: None, READINGS), "no numbers"),
        (Controller(lambda r, g: [np.nan], READINGS), "NaN or infinity for the readings"),
        (lambda: Controller(lambda r, g: r[5], READINGS), r"controller\.py, line \d+.*IndexError"),
        (Controller(pd, ["pivot.angle"]), "unknown reading 'pivot.angle'"),
        (Controller(pd, "pivot.position"), "must be a list"),
        (Controller(pd, READINGS, ["height"]), "unknown goal 'height'"),
        (Controller(pd, READINGS, image=(8, 8, 3)), "no camera"),
        (pd, "returns one"),
        (lambda: 3, "is of the type int"),
    ],
)
def test_a_mistake_is_named(source, message):
    with pytest.raises(InputError, match=message):
        trials(source, 2)


def test_the_command_gives_a_verdict_margins_and_a_report_with_no_training(tmp_path):
    project = pole_project(tmp_path)
    (project.path / "train").rename(tmp_path / "train")
    (project.path / "law.py").write_text(
        "from realgap.runtime import Controller\n"
        "def make(count):\n"
        f"    return Controller(lambda r, goal: -(r @ [[4.0], [0.4]]), {READINGS})\n"
    )
    write_log(pole_log(servo(WORLD)), log := tmp_path / "run.csv")
    words = ["validate", str(project.path), str(log), "--controller"]
    assert CliRunner().invoke(app, [*words, "law.py:make"]).exit_code == 0
    results = {f.stem: json.loads(f.read_text()) for f in project.path.glob("validation/*.json")}
    rows = {row["pattern"]: row for row in results["study"]["margins"]}
    assert rows["motor/*/gain"]["below"][0] == pytest.approx(WEIGHT / 4, rel=0.3)
    assert results["real"]["measures"]["success"][0] == 1
    page = (project.path / "report.html").read_text()
    assert "law.py:make" in page and "Or train with this" not in page
    with pytest.raises(InputError, match="Did you mean 'make'"):
        project.validate(controller="law.py:mak")

    edit(project, {"# gate_only = false": "gate_only = true"})
    assert not project.validate(controller=Controller(lambda r, goal: [0.0])).passed
    (tmp_path / "train").rename(project.path / "train")
    verdict = project.validate()
    assert verdict.passed and not verdict.controller


@pytest.mark.skipif(not engines.available(), reason="needs Drake")
def test_drake_runs_a_controller_too():
    world = pole_world()
    policy = PythonPolicy(Controller(Differencing(), READINGS[:1]), world.task)
    assert engines.cross_check(world, policy, 2)["successes"] == {"mujoco": 2, "drake": 2}
