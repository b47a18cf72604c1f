import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import example_world
from toys import edit, pole_log, pole_project, pole_world, servo

from realgap import Policy
from realgap.core.program import op
from realgap.logs import write_log
from realgap.play.episodes import Show
from realgap.project.world import world
from realgap.render.spectator import Painter
from realgap.sim.variation import between
from realgap.validate import engines
from realgap.validate.bench import Bench
from realgap.validate.compare import compare
from realgap.validate.estimates import difference, estimate, paired_difference, paired_test
from realgap.validate.settings import ValidateSettings
from realgap.validate.study import study
from realgap.validate.verdict import validate


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 30))
def test_the_paired_test_counts_coin_tosses(wins, losses, ties):
    first = np.repeat([True, False, True], [wins, losses, ties])
    second = np.repeat([False, True, True], [wins, losses, ties])
    tail = sum(math.comb(wins + losses, k) for k in range(min(wins, losses) + 1))
    assert paired_test(first, second) == pytest.approx(
        min(1, Fraction(2 * tail, 2 ** (wins + losses)))
    )


def test_intervals_of_differences_cover_the_truth():
    rng, covered = np.random.default_rng(0), np.zeros(3)
    for _ in range(200):
        luck, other = rng.random((2, 40))
        first, second = luck < 0.9, (luck < 0.8) | (other < 0.1)  # Their rates differ by 0.08.
        found = [
            paired_difference(first, second),
            difference(estimate(first), estimate(other < 0.82)),
        ]
        found.append(difference(estimate(luck + 0.08), estimate(other[:5])))
        covered += [each.low <= 0.08 <= each.high for each in found]
    assert covered.min() >= 182 and covered.max() < 200


def test_paired_trials_tell_a_small_difference_and_invent_none():
    arena = pole_world(**{"motor/*/gain": between(0.3, 1), "sensor/*/noise": between(0, 0.001)})
    weak, strong = servo(arena), servo(arena, 4.6)
    found = compare(arena, (weak, strong), ("weak", "strong"), 150, 0)
    assert found.winner == "strong" and found.alone[0] == 0 and "B succeeds more" in str(found)
    assert found.differences["success"].value == pytest.approx(0.1, abs=0.05)
    same = compare(arena, (weak, weak), ("a", "b"), 150, 0)
    assert same.winner is None and same.alone == (0, 0) and same.p == 1


def test_pairs_share_their_goals_whatever_the_policies_read():
    arena, goals = example_world("walk"), []
    for readings in ((), ("imu.accel_x",)):
        interface = replace(arena.task.interface, readings=arena.task.interface.readings + readings)
        short = replace(arena, task=replace(arena.task, seconds=0.6, interface=interface))
        bench = Bench(short, idle(arena).network, 0)
        bench.run("a", bench.draw("a", 40), lambda env, _: goals.append(env.state.goal.copy()))
    np.testing.assert_array_equal(goals[:30], goals[30:])
    assert not np.array_equal(goals[0], goals[29])


def idle(arena):
    some = op("select", ["observation"], "some", columns=[0] * len(arena.task.interface.commands))
    return Policy(arena.task.interface, (some, op("affine", ["some"], "action", scale=0, offset=0)))


@pytest.mark.parametrize("name", ["swing-up", "reach", "walk", "fly", "navigate"])
def test_every_task_can_be_studied_and_seen(name, tmp_path):
    arena = example_world(name)
    brief = {"seconds": 3 * arena.task.interface.period, "hold": 0, "good": lambda s: s.step > 0}
    harder = {
        n: lambda make=make: replace(make(), **brief) for n, make in arena.task.harder.items()
    }
    arena = replace(arena, task=replace(arena.task, harder=harder, **brief))
    verdict, found, _ = study(arena, idle(arena), ValidateSettings(trials=8))
    found.save(tmp_path / "study.json")
    assert "NaN" not in (tmp_path / "study.json").read_text() and set(found.harder) == set(harder)
    assert verdict.metrics == validate(arena, idle(arena), ValidateSettings(trials=8)).metrics
    assert verdict.rate == 1 and len(found.margins) >= 8
    assert all(row["room"] is None for row in found.margins)
    show = Show(arena, idle(arena), 0)
    assert [moment.ending for moment in show.moments(1)] == ["", "", "success"]
    seen = np.asarray(Painter(show.scenery).picture(), int)
    assert 0.002 < np.mean(seen[..., 2] - seen[..., 0] > 20) < 0.5  # The robots are blue.


def test_the_verdict_stands_without_drake(tmp_path, cli, monkeypatch):
    def broken(*arguments):
        raise RuntimeError("no such joint")

    project = pole_project(
        tmp_path, {"# drake = true": "drake = true", "# trials = 500": "trials = 40"}
    )
    monkeypatch.setattr(engines, "find_spec", lambda name: None)
    assert cli("validate", project.path)[0] == 0
    assert "[drake]" in (project.path / "report.html").read_text()
    monkeypatch.setattr(engines, "find_spec", lambda name: True)
    monkeypatch.setattr(engines, "cross_check", broken)
    code, out, _ = cli("validate", project.path)
    assert code == 0 and "no such joint" in out and not (project.path / "history").exists()


def test_the_commands(tmp_path, cli):
    project = pole_project(tmp_path, {"# gate_only = false": "gate_only = true"})
    folder, arena = project.path / "validation", world(project)
    assert cli("validate", project.path)[0] == 0 and not (folder / "study.json").exists()
    assert "Only the gate was run" in (project.path / "report.html").read_text()
    for number, gain in enumerate([1, 0.3]):
        write_log(pole_log(servo(arena), gain=gain), tmp_path / "logs" / f"{number}.csv")
    code, out, _ = cli("validate", project.path, tmp_path / "logs")
    assert code == 0 and "success: predicted +0" in out and "real -0.5" in out
    made = (folder / "study.json").stat().st_mtime_ns
    assert cli("validate", project.path, tmp_path / "logs" / "0.csv")[0] == 0
    assert (folder / "study.json").stat().st_mtime_ns == made
    assert cli("validate", project.path, tmp_path / "absent.csv")[0] == 2

    servo(arena, 1.5).save(tmp_path / "soft" / "policy.json")
    code, out, _ = cli("compare", project.path, tmp_path / "soft", "--trials", 10)
    assert code == 0 and "only A succeeds in 10 and only B in 0" in out and "p = 0.002" in out
    assert "B succeeds" in cli("compare", project.path, tmp_path / "soft", project.path)[1]
    idle(example_world("reach")).save(tmp_path / "arm.json")
    for other, words in {
        "arm.json": "same robot",
        "absent": "no policy",
        "robot.xml": "no stored policy",
    }.items():
        code, _, error = cli("compare", project.path, tmp_path / other)
        assert code == 2 and words in error
    edit(project, {"# effort = 1.0": "effort = 0"})
    assert cli("validate", project.path)[0] == 2
