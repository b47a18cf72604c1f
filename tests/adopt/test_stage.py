"""`realgap adopt`, and the stages that follow it."""

import json
import shutil
import tomllib
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from adopt.networks import mlp, recurrent

import realgap
from realgap.core.errors import InputError
from realgap.core.files import read_json
from realgap.core.policy import Policy
from realgap.export.compiler import HostStep, host_compiler
from realgap.export.matching import inputs
from realgap.export.onnx_step import onnx_step
from realgap.finetune.correction import Correction
from realgap.project.settings import with_values

QUADRUPED = files("realgap.demo") / "examples" / "quadruped.xml"
STORED = Path(__file__).parents[1] / "project" / "stored"
STANDS = """rate = 100
kp = { "*" = 40, "*_knee" = 50 }
home = { "*_roll" = 0.05 }
action_scale = 0.02
goals = { velocity_x = [0.1, 0.2], velocity_y = [0, 0], yaw_rate = [0, 0] }
observation = [{ term = "gyro" }, { term = "goal" }, { term = "joint_offsets", history = 2 }]
"""


@pytest.fixture(scope="module")
def adopted(tmp_path_factory):
    folder, said = tmp_path_factory.mktemp("adopt"), []
    project = realgap.init(QUADRUPED, folder / "p", say=said.append)
    (folder / "p.toml").write_text(STANDS)
    policy = project.adopt(recurrent(folder / "p.onnx", "LSTM", 30), folder / "p.toml")
    return project, policy, "\n".join(said)


def test_the_policys_needs_replace_the_projects_and_that_is_said(adopted):
    project, policy, said = adopted
    robot, goals = project.robot, policy.test_vectors["goal"]
    assert [a.kp for a in robot.driven] == [40, 40, 50] * 4
    assert (robot.period, robot.joints[0].home, project.settings.task.name) == (0.01, 0.05, "walk")
    assert all(word in said for word in ("gains kp", "home pose", "rate (100"))
    assert ((goals[:, 0] >= 0.1) & (goals[:, 0] <= 0.2) & ~goals[:, 1:].any(axis=1)).all()
    text = (project.path / "realgap.toml").read_text()
    assert "\nrate = 100" in text and "# rate =" not in text


def test_a_target_past_a_stop_adds_torque(adopted):
    plant, joint = adopted[0].plant(count=2, nominal=True), adopted[0].robot.joints[0]
    command = np.tile([j.home for j in adopted[0].robot.joints], (2, 1))
    command[:, 0] = joint.range[1], joint.range[1] + 0.5
    plant._sim.rig.home[[2, 7]] = 2, joint.range[1] - 0.1
    plant.reset()
    plant.apply(command)
    at_stop, past = plant.read()[:, plant.channels.index(f"{joint.name}.velocity")]
    assert past > 2 * at_stop > 0


def test_the_export_keeps_the_state_and_an_earlier_release_refuses_it(adopted):
    project, policy, _ = adopted
    out, vectors = project.export(), policy.test_vectors
    stated = json.loads((out / "policy.json").read_text(), parse_constant=pytest.fail)
    assert stated["home"] == {joint.name: joint.home for joint in project.robot.joints}
    sources = {name: (out / name).read_text() for name in ("policy.c", "policy.h")}
    for step in (
        onnx_step((out / "policy.onnx").read_bytes()),
        HostStep(sources, 12, host_compiler()),
    ):
        command, memory = step(*inputs(policy))
        np.testing.assert_allclose(command, vectors["command"], atol=1e-5)
        np.testing.assert_allclose(memory[:-1], vectors["memory"][1:], atol=1e-5)
    with pytest.raises(InputError, match="format 3, newer than 2"):
        read_json(out / "policy.json", 2)


def test_the_stored_sample_of_format_3_still_gives_its_commands():
    policy = Policy.load(Path(__file__).parent / "stored" / "policy.json")
    assert policy.format_version == 3
    np.testing.assert_allclose(
        policy.step(*inputs(policy))[0], policy.test_vectors["command"], atol=1e-6
    )


def test_a_correction_of_zero_changes_nothing_however_large_the_action(adopted):
    policy = adopted[1]
    *layers, last = policy.network
    large = type(last)(last.kind, last.inputs, "action", last.constants | {"offset": np.float32(3)})
    base = Policy(policy.interface, (*layers, large))
    corrected = Correction.of(base, 0.5).policy()
    assert np.array_equal(corrected.step(*inputs(policy))[0], base.step(*inputs(policy))[0])


def test_only_the_robot_makes_it_stale(adopted, tmp_path):
    project = realgap.Project(shutil.copytree(adopted[0].path, tmp_path / "p"), say=print)
    file = project.path / "realgap.toml"
    file.write_text(with_values(file, {"task": {"cadence": 2}, "train": {"steps": 9}}))
    assert project.status()["train"] == "current"
    assert "adopted from" in project.report().read_text()
    file.write_text(with_values(file, {"robot": {"kp": 9}}))
    with pytest.raises(InputError, match="realgap adopt"):
        project.export()


def test_a_fit_stays_valid(tmp_path):
    project = realgap.Project(shutil.copytree(STORED / "format_1", tmp_path / "p"), say=print)
    assert project.status()["identify"] == "current"
    (config := tmp_path / "p.toml").write_text(
        'rate = 50\nkp = 0.2\nkd = 0.01\naction_scale = 1\nobservation = [{term = "last_action"}]'
    )
    project.adopt(mlp(tmp_path / "p.onnx", 1, 1), config)
    assert project.robot.driven[0].kp == 0.2
    assert [project.status()[stage] for stage in ("identify", "train")] == ["current"] * 2


def test_without_a_description_a_draft_is_written_and_nothing_changes(adopted, tmp_path, printed):
    project, path = adopted[0], mlp(tmp_path / "p.onnx", 45)
    before, draft = (project.path / "realgap.toml").read_text(), project.path / "policy.toml"
    status, text = printed("adopt", project.path, path)
    assert status == 2 and str(draft) in text
    assert len(tomllib.loads(draft.read_text())["joints"]) == 12
    status, text = printed("adopt", project.path, path, "--config", draft)
    assert status == 2 and "`rate` is missing" in text
    assert (project.path / "realgap.toml").read_text() == before


def test_settings_are_replaced_however_they_were_typed(tmp_path):
    (file := tmp_path / "realgap.toml").write_bytes(
        b"\xef\xbb\xbf[Robot]\r\nRATE = 20  # mine\r\n[Robot.kp]\r\na = 1\r\n[train]\r\nseed=3"
    )
    text = with_values(file, {"robot": {"rate": 50, "kp": {"b": 2}}, "task": {"name": "walk"}})
    wanted = {"Robot": {"RATE": 50, "kp": {"b": 2}}, "train": {"seed": 3}, "task": {"name": "walk"}}
    assert tomllib.loads(text) == wanted
    assert "# mine\r\n" in text


def test_the_mistake_that_makes_a_policy_fall_is_named(data, tmp_path):
    folder, said = data / "policies" / "playground-berkeley-humanoid", []
    project = realgap.init(next(folder.glob("scene*")), tmp_path / "p", kp=3, say=said.append)
    names = [joint.name for joint in project.robot.joints]
    wrong = [name for pair in zip(names[:6], names[6:], strict=True) for name in pair]
    (config := tmp_path / "p.toml").write_text(f'preset = "{folder.name}"\njoints = {wrong}')
    project.adopt(folder / "bh_policy.onnx", config)
    assert project.robot.driven[0].kp != 3  # A preset has the model's own gains.
    assert "The likely cause is the joint order" in said[-1]
    assert tomllib.loads((project.path / "mended-001.toml").read_text())["joints"] == names
