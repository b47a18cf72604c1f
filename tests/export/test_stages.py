"""`export` and `distill` as a user meets them, on a rod whose teacher is a known controller."""

import importlib.util
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from export.policies import RESET, episode
from robots import ROD
from toys import edit

import realgap
from realgap.core.policy import Policy
from realgap.core.program import network, op
from realgap.env.environment import Environment
from realgap.learn.distill import smaller as learner
from realgap.learn.networks import student
from realgap.project.world import world


def teach(project, gain=3.0):
    """Store as trained a wide network that computes `gain * sin(angle) - 0.3 * speed`."""
    arena = world(project)
    first = np.zeros((Environment(arena, 1, 0).observation.shape[1], 48))
    first[0], first[2] = gain, -0.3
    spread = np.random.default_rng(0).uniform(0.05, 0.15, 48)
    layers = [(first * spread, np.zeros(48)), (np.eye(48), np.zeros(48))]
    layers.append((1 / (48 * spread[:, None]), np.zeros(1)))
    bounded = op("clip", ["observation"], "bounded", low=-20, high=20)
    ops = (bounded, *network(layers, "bounded", "action"))
    with project.producing("train", {}) as folder:
        vectors = {name: rows[:RESET] for name, rows in episode(arena, ops).items()}
        Policy(arena.task.interface, ops, vectors).save(folder / "policy.json")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "rod.xml").write_text(ROD)
    project = realgap.init(folder / "rod.xml", folder / "p", task="swing-up")
    edit(project, {"# trials = 500": "trials = 16"})
    teach(project.reload())
    return project.path


@pytest.fixture
def cli(trained, tmp_path, monkeypatch, printed):
    """Runs a command on a copy of the project."""
    shutil.copytree(trained, tmp_path / "p")
    monkeypatch.chdir(tmp_path)
    return lambda command, *options: printed(command, "p", *options)


def stored(name):
    return json.loads(Path("p", name).read_text())


def test_export_writes_c_with_no_compiler_and_no_extra(cli, monkeypatch):
    find = importlib.util.find_spec
    extra = ("ziglang", "unicorn")
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *p: None if n in extra else find(n, *p)
    )
    monkeypatch.setenv("PATH", "")
    code, said = cli("export")
    assert code == 0 and "no C compiler" in said
    assert "void policy_step(const float *readings" in Path("p/export/policy.h").read_text()
    assert list(stored("export/cost.json")["host"]) == ["NumPy", "ONNX"]
    assert all(Path("p/export", name).exists() for name in ("robot.usda", "realgap.service"))
    code, said = cli("export", "--clock", 80)
    assert code == 2 and 'pip install ".[microcontroller]"' in said


def test_a_policy_that_cannot_make_its_period_is_refused_and_the_last_export_stays(cli):
    assert cli("export", "--clock", 80)[0] == 0
    cost = stored("export/cost.json")
    assert cost["chip"]["seconds"] == 2 * cost["chip"]["instructions"] / 80e6
    assert cost["chip"]["flash"] > 4 * 48 * 48 and "C" in cost["host"]
    edit("p", {"# clock = ...": "clock = 1"})
    code, said = cli("export")
    assert (
        code == 2 and "at 1 MHz, of 20 allowed" in said and "`realgap distill p --clock 1`" in said
    )
    assert stored("export/cost.json") == cost and not list(Path("p").glob("*.partial/policy.*"))


@pytest.mark.parametrize("weights", [(), ("--int8",)], ids=["float32", "int8"])
def test_a_student_fits_its_budget_and_is_used_until_undone(cli, weights):
    teacher = Path("p/train/policy.json").read_bytes()
    assert cli("distill", "--flash", 5, "--steps", 30_000, *weights)[0] == 0
    comparison = stored("distill/comparison.json")
    assert comparison["student"]["success"] >= comparison["teacher"]["success"] > 0.7
    code, said = cli("export", "--flash", 5)
    assert code == 0 and "Using the distilled policy" in said
    assert 0.9 * 5120 < stored("export/cost.json")["chip"]["flash"] <= 5120
    assert stored("export/policy.json")["network"] == stored("distill/policy.json")["network"]
    assert cli("distill", "--flash", 5, "--steps", 30_000, *weights)[0] == 0
    assert not Path("p/history").exists()  # It was up to date.
    assert cli("distill", "--undo")[0] == 0 and Path("p/history/distill-001/policy.json").exists()
    assert realgap.Project("p").status()["export"].startswith("stale")
    assert cli("export")[0] == 0 and Path("p/train/policy.json").read_bytes() == teacher
    assert stored("export/policy.json")["network"] == json.loads(teacher)["network"]


def test_a_student_that_does_worse_or_is_outdated_is_not_used(cli, monkeypatch):
    assert cli("distill", "--int8")[0] == cli("export")[0] == 0
    exported = Policy.load("p/export/policy.json")
    assert exported.provenance["distilled"] == "48x48, int8"
    assert exported.network[-1].constants["levels"].dtype == np.int8

    def unteachable(arena, teacher, hidden, *_):
        ops = student(exported.test_vectors["observation"], hidden, 1, np.random.default_rng(0))
        return (
            *ops[:-1],
            replace(ops[-1], constants={k: 0 * v for k, v in ops[-1].constants.items()}),
        )

    monkeypatch.setattr(learner, "distill", unteachable)
    monkeypatch.setattr("realgap.project.stages.distill._widest", lambda *_: (4, 4))
    code, said = cli("distill", "--flash", 5)
    assert code == 1 and "nothing was changed" in said and not Path("p/distill.partial").exists()
    assert stored("distill/policy.json")["provenance"].items() <= exported.provenance.items()
    teach(realgap.Project("p"), gain=2.5)
    assert "earlier training" in cli("export")[1]
    assert "distilled" not in stored("export/policy.json")["provenance"]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ((), 2, "Give a budget"),
        (("--flash", 1), 2, "Even with 4 units"),
        (("--latency", 1e-9), 2, "on this computer"),
        (("--flash", -1), 2, "`flash`"),
        (("--clock", "nan"), 2, "`clock`"),
        (("--int8", "--steps", 0), 2, "steps from 1"),
        (("--flash", 500), 0, "as it is"),
    ],
)
def test_a_budget_that_needs_no_student_or_allows_none_says_so(cli, options, status, words):
    code, said = cli("distill", *options)
    assert code == status and words in said and not Path("p/distill").exists()


def test_the_student_drives_after_the_first_round(trained, monkeypatch):
    project, taught, labelled = realgap.Project(trained), [], learner.labelled
    teacher = Policy.load(trained / "train" / "policy.json").network

    def watched(env, steps, label):
        action, sample = label(0)
        taught.append(np.array_equal(action, sample["wanted"]))
        return labelled(env, steps, label)

    monkeypatch.setattr(learner, "labelled", watched)
    first, again = (learner.distill(world(project), teacher, (4,), 1024) for _ in range(2))
    assert taught[:8] == [True] + [False] * 7
    np.testing.assert_array_equal(first[-1].constants["weight"], again[-1].constants["weight"])


def test_a_task_that_lets_nan_reach_the_commands_is_exported_with_a_warning(cli):
    assert "NaN" not in cli("export")[1]
    file = Path("p/train/policy.json")
    policy = Policy.load(file)
    *before, limit = policy.interface.act
    leak = [op("dense", ["readings"], "leak", weight=np.zeros((2, 1)), bias=0)]
    leak += [op("add", [*limit.inputs, "leak"], "leaky"), replace(limit, inputs=("leaky",))]
    replace(policy, interface=replace(policy.interface, act=(*before, *leak))).save(file)
    code, said = cli("export")
    assert code == 0 and "can make a command NaN" in said
