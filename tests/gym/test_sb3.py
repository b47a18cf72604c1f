import numpy as np
import pytest

from realgap import InputError

gym = pytest.importorskip("gymnasium")
sb3 = pytest.importorskip("stable_baselines3")

from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize  # noqa: E402

from realgap.gym import transfer  # noqa: E402
from realgap.gym.sb3 import SB3VecEnv  # noqa: E402


@pytest.mark.parametrize(("name", "cut"), [("realgap/Reach-v0", True), ("realgap/Fly-v0", False)])
def test_a_batch_of_one_is_what_sb3_builds_from_the_env(name, cut):
    options = {"max_episode_steps": 4 if cut else 200}
    ours = SB3VecEnv(gym.make_vec(name, 1, **options))
    theirs = DummyVecEnv([lambda: sb3.common.monitor.Monitor(gym.make(name, **options))])
    ours.seed(3), theirs.seed(3)
    np.testing.assert_equal(ours.reset(), theirs.reset())
    action, endings = -np.ones((1, *ours.action_space.shape), np.float32), 0
    while endings < 2:
        (*found, [info]), (*wanted, [reference]) = ours.step(action), theirs.step(action)
        np.testing.assert_equal(found, wanted)
        if found[2][0]:
            endings += 1
            assert info["TimeLimit.truncated"] == reference["TimeLimit.truncated"] == cut
            assert (info["terminal_observation"] == reference["terminal_observation"]).all()
            assert info["episode"] == pytest.approx({k: reference["episode"][k] for k in "rl"})
    with pytest.raises(InputError, match="make_vec"):
        SB3VecEnv(gym.make(name))


def test_ppo_learns_to_reach():
    import torch

    torch.set_num_threads(1)
    envs = SB3VecEnv(gym.make_vec("realgap/Reach-v0", 128, training=True))
    envs = VecNormalize(envs, gamma=0.95)
    options = {
        "n_steps": 16,
        "batch_size": 512,
        "n_epochs": 4,
        "gamma": 0.95,
        "learning_rate": 1e-3,
    }
    model = sb3.PPO("MlpPolicy", envs, seed=0, policy_kwargs={"log_std_init": -1.5}, **options)
    tests = gym.make_vec("realgap/Reach-v0", 16)

    def reward():
        policy = lambda seen: model.predict(envs.normalize_obs(seen), deterministic=True)[0]  # noqa: E731
        return transfer(policy, tests, tests, 16).source.reward

    before = reward()
    model.learn(40_000)
    assert reward().low > before.high
