"""Stable-Baselines3 on realgap/Reach-v0, judged on test episodes. A CPU minute a seed."""

import argparse
import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from common import kept, show
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from realgap.gym import transfer
from realgap.gym.sb3 import SB3VecEnv

TASK, EPISODES = "realgap/Reach-v0", 200
LATE = {"motor/*/delay": {"value": 0.1}}


def measure(seed: int, steps: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    envs = VecNormalize(SB3VecEnv(gymnasium.make_vec(TASK, 256, training=True)), gamma=0.95)
    options = {"n_steps": 16, "batch_size": 512, "n_epochs": 4, "gamma": 0.95}
    options |= {"learning_rate": 1e-3, "policy_kwargs": {"log_std_init": -1.5}}
    model = PPO("MlpPolicy", envs, seed=seed, **options)

    def policy(seen: np.ndarray) -> np.ndarray:
        return model.predict(envs.normalize_obs(seen), deterministic=True)[0]

    tests = [gymnasium.make_vec(TASK, EPISODES, vary=vary) for vary in (None, LATE)]
    before, started = transfer(policy, *tests, EPISODES, seed=1000), time.process_time()
    model.learn(steps)
    seconds, after = time.process_time() - started, transfer(policy, *tests, EPISODES, seed=1000)
    scores = {"before": before.source, "after": after.source, "100 ms late": after.target}
    return {
        **{f"reward {name}": score.reward.value for name, score in scores.items()},
        **{f"success {name}": score.success.value for name, score in scores.items()},
        "CPU s": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=300_000)
    given = parser.parse_args()
    results = {
        seed: kept(f"gym/reach_{given.steps}_{seed}", partial(measure, seed, given.steps))
        for seed in given.seeds
    }
    show(["seed", *results[given.seeds[0]]], [[s, *r.values()] for s, r in results.items()])


if __name__ == "__main__":
    main()
