import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import realgap

gym = pytest.importorskip("gymnasium")

from realgap.gym import ImperfectActions, transfer  # noqa: E402
from realgap.gym.evaluation import _paired_rates  # noqa: E402

STORED = Path(__file__).parent.parent / "project" / "stored" / "format_1"
LEAN = np.array([0.1, 0.5, 10, 1.5], np.float32)  # gains that balance CartPole


class Coin(gym.Env):
    """Earns 1 a step for 2 steps, or with the given chance succeeds after 10."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, chance):
        self.chance = chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.won = self.np_random.random() < self.chance
        self.left = 10 if self.won else 2
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 1.0, self.left == 0, False, {"is_success": self.won and self.left == 0}


def dense(file, weight, batch):
    shapes = {"x": [batch, len(weight)], "y": [batch, weight.shape[1]]}
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items())
    node, weights = (
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        numpy_helper.from_array(weight, "w"),
    )
    graph = helper.make_graph([node], "policy", [x], [y], [weights])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), file
    )
    return file


def test_intervals_cover_the_truth_about_as_often_as_they_say():
    covered = []
    for seed in range(0, 2400, 40):
        result = transfer(lambda _: 0, Coin(0.8), Coin(0.5), episodes=40, seed=seed)
        pairs = [(result.source.success, 0.8), (result.target.reward, 6)]
        pairs += [(result.gap.success, 0.3), (result.gap.reward, 2.4)]
        covered.append([found.low <= truth <= found.high for found, truth in pairs])
    assert np.mean(covered, axis=0).min() >= 0.88
    assert result.gap.success.high - result.gap.success.low < 0.35


def test_paired_rates_are_never_certain_and_gain_from_agreement():
    wins = np.arange(50) < 30
    same, shuffled = _paired_rates(wins, wins), _paired_rates(wins, np.roll(wins, 12))
    assert shuffled.low < same.low < same.value == 0 < same.high < shuffled.high
    everyone = _paired_rates(np.ones(50, bool), np.ones(50, bool))
    assert everyone.high == pytest.approx(1.96**2 / (50 + 1.96**2), rel=1e-3)


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_vector_counts_short_episodes_no_more_often(mode):
    many = gym.vector.SyncVectorEnv([lambda: Coin(0.5)] * 7, autoreset_mode=mode)
    result = transfer(np.zeros_like, Coin(0.5), many, episodes=30)
    assert result.source == result.target and 0 < result.source.success.value < 1


def test_every_kind_of_policy_finds_the_same_gap(tmp_path):
    class Counting:
        def predict(self, observation, state=None, deterministic=False):
            assert deterministic and (state or 0) < 60
            return int(observation @ LEAN > 0), (state or 0) + 1

    class Plain:
        def predict(self, observation):
            return int(observation @ LEAN > 0)

    file = dense(tmp_path / "policy.onnx", np.column_stack([0 * LEAN, LEAN]), 1)
    late = ImperfectActions(gym.make("CartPole-v1"), delay=6)
    options = {"episodes": 6, "max_steps": 60, "success": lambda info: not info["terminated"]}
    policies = [Plain().predict, Plain(), Counting(), file, str(file)]
    first, *others = (transfer(policy, "CartPole-v1", late, **options) for policy in policies)
    assert all(other == first for other in others)
    assert first.source.reward == (60, 60, 60) and first.gap.reward.low > 0
    assert first.gap.success.low > 0 and "source  reward 60 (60 to 60)" in str(first)
    vector = gym.make_vec("CartPole-v1", 3, "sync")
    assert transfer(file, vector, late, **options) == first
    assert transfer(file, vector, late, 2, max_steps=5).gap.success is None


def test_an_export_runs_as_the_policy_that_it_came_from(tmp_path):
    project = realgap.Project(shutil.copytree(STORED, tmp_path / "p"), say=len)
    options = {"project": project, "raw": True, "max_episode_steps": 20}
    source = gym.make_vec("realgap/Project-v0", 4, **options)
    target = gym.make("realgap/Project-v0", vary={"motor/*/gain": {"value": 0.1}}, **options)
    file = project.path / "export" / "policy.onnx"
    exported = transfer(file, source, target, 4)
    own = transfer(realgap.Policy.load(project.path / "train" / "policy.json"), source, target, 4)
    assert np.allclose(exported.gap.reward, own.gap.reward, atol=1e-4) and own.gap.reward.value
    assert own.source.success.value == 0
    for env, message in [({}, "raw=True"), ({"raw": True}, "another robot")]:
        with pytest.raises(realgap.InputError, match=message):
            transfer(file, source, gym.make("realgap/Reach-v0", **env))


def test_mistakes_are_named(tmp_path):
    (tmp_path / "text.onnx").write_text("text")
    for policy, message in [
        (3, "no policy"),
        (tmp_path / "text.onnx", "cannot be read as ONNX"),
        (dense(tmp_path / "wide.onnx", np.ones((5, 2), np.float32), "batch"), "It takes x"),
    ]:
        with pytest.raises(realgap.InputError, match=message):
            transfer(policy, "CartPole-v1", "CartPole-v1")
