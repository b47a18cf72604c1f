"""What is learned around an adopted policy: a velocity estimator, and a correction."""

import numpy as np
import pytest
from adopt.networks import mlp, recurrent
from adopt.test_stage import QUADRUPED

import realgap
from realgap.adopt import estimator
from realgap.core.errors import InputError
from realgap.core.log import IMU_VELOCITY
from realgap.core.policy import Policy
from realgap.core.program import run
from realgap.export.matching import inputs
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.finetune.correction import uncorrected
from realgap.project import improve

ROD = """<mujoco><compiler angle="radian"/><worldbody><body>
  <joint name="pivot" axis="0 1 0" range="-0.9 0.9" damping="0.4"/>
  <inertial pos="0.2 0 0" mass="0.2" diaginertia="0.001 0.004 0.004"/>
  <site name="tip" pos="0.3 0 0"/>
</body></worldbody><actuator><position joint="pivot" kp="12"/></actuator></mujoco>"""
QUICK = """robot = { model = "model/robot.xml", rate = 10 }
task = { name = "reach" }
simulator = { timestep = 0.02 }
train = { num_envs = 64, actor = [16], critic = [16], episode = 2 }
"""


def test_the_estimate_stands_in_for_the_velocity_and_follows_it(tmp_path, monkeypatch):
    monkeypatch.setattr(estimator, "STEPS", 4000)
    monkeypatch.setattr(estimator, "ROBOTS", 32)
    project = realgap.init(QUADRUPED, tmp_path / "p", say=print)
    text = 'rate = 50\naction_scale = 0.02\nobservation = [{term = "velocity"}]'
    (config := tmp_path / "p.toml").write_text(text)
    policy = project.adopt(mlp(tmp_path / "p.onnx", 3), config, estimate_velocity=True)
    assert set(policy.interface.readings).isdisjoint(IMU_VELOCITY)
    command = onnx_step(to_onnx(policy))(*inputs(policy))[0]
    np.testing.assert_allclose(command, policy.test_vectors["command"], atol=1e-5)

    plant, own, pairs = project.plant(count=8, nominal=True), policy.interface, []
    memory, rng = np.zeros((8, own.memory_size)), np.random.default_rng(0)
    for _ in range(40):  # It is shaken, as in its training.
        read = dict(zip(plant.channels, plant.read().T, strict=True))
        values = own.look(np.transpose([read[c] for c in own.readings]), np.zeros((8, 3)), memory)
        pairs.append([values["observation"], np.transpose([read[c] for c in IMU_VELOCITY])])
        values["action"] = np.float32(rng.normal(0, 0.15, (8, 12)))
        memory = run(own.act, values)["next_memory"]
        plant.apply(values["command"])
    estimate, truth = np.swapaxes(pairs, 0, 1)
    assert np.corrcoef(estimate.ravel(), truth.ravel())[0, 1] > 0.5


def test_training_goes_on_from_a_recurrent_policy(tmp_path, monkeypatch):
    monkeypatch.setattr(improve, "TRIALS", 32)
    (tmp_path / "rod.xml").write_text(ROD)
    project = realgap.init(tmp_path / "rod.xml", tmp_path / "p", task="reach", say=print)
    (project.path / "realgap.toml").write_text(QUICK)
    (config := tmp_path / "p.toml").write_text(
        'rate = 10\naction_scale = 1\nobservation = [{term = "goal"}, {term = "joint_offsets"}]'
    )
    with pytest.raises(InputError, match="needs no velocity"):
        project.adopt(path := recurrent(tmp_path / "p.onnx", "GRU", 4, 1), config, True)
    adopted = project.adopt(path, config)
    trained = project.train(steps=12_288)
    found = project.compare(project.path / "train" / "adopted.json", trials=32)
    after, before = found.means["distance, m"]
    assert after < 0.8 * before
    assert trained.provenance["adopted"] == adopted.provenance["adopted"]
    assert len(uncorrected(trained).network) == len(trained.network)  # `finetune` keeps it.
    kept = Policy.load(project.path / "train" / "adopted.json")
    assert np.array_equal(kept.test_vectors["command"], adopted.test_vectors["command"])
