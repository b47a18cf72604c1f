"""Wall time until a simulated Go1 tracks its goals to 0.25 m/s: realgap, rsl_rl and SB3.

All learn in the same environment, stepping pattern included. Each runs in a new process, whose
start-up counts, with nothing compiled beforehand. The clock stops while its policy is tested. A
peer is stopped once it has taken `PATIENCE` times as long as realgap did. Run it on an idle
machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from common import kept, show
from tasks import project

from realgap.env.environment import Environment, World
from realgap.learn.settings import TrainSettings
from realgap.project.world import world

AIM = 0.25  # m/s
FIRST_TEST = 40_000  # steps. No trainer is near the aim by then.
USUAL_SCALE = 0.25  # rad of joint target for a unit action, as legged set-ups give their learners
PATIENCE = {"SB3, defaults": 10.5, "rsl_rl, ours": 5.5, "SB3, ours": 5.5}
Actor = Callable[[np.ndarray], np.ndarray]


class Over(Exception):
    """The policy has arrived, or its time is up."""


class Race:
    def __init__(self, arena: World, started: float, limit: float) -> None:
        self.arena, self.started, self.limit = arena, started, limit
        self.due = 0.0
        self.result: dict[str, Any] = {}

    def look(self, steps: int, actor: Callable[[], Actor]) -> None:
        now = time.time()
        seconds = now - self.started
        if seconds < self.limit and (seconds < self.due or steps < FIRST_TEST):
            return
        error = self._error(actor())
        self.result = {"seconds": seconds, "steps": steps, "error": error, "arrived": error <= AIM}
        if error <= AIM or seconds > self.limit:
            raise Over
        self.due = seconds * (1.07 if error < 1.15 * AIM else 1.2)
        self.started += time.time() - now

    def _error(self, actor: Actor) -> float:
        """Over all steps of 48 test episodes. After a fall, the robot counts as standing still."""
        env, errors = Environment(self.arena, 48, 99), []
        fallen = np.zeros(env.count, bool)
        for _ in range(env.length):
            fallen |= env.step(actor(env.observation)).failed
            own = self.arena.task.metrics["velocity error, m/s"](env.state)
            errors.append(np.where(fallen, np.hypot(*env.state.goal[:, :2].T), own))
        return float(np.mean(errors))


def realgap(race: Race, settings: TrainSettings) -> None:
    from realgap.core.program import run
    from realgap.learn import ppo
    from realgap.learn.train import train

    def watch(steps: int, learner: ppo.Learner) -> None:
        ops = ppo.actor(learner)  # It waits for the update, so that this is on the clock.
        race.look(steps, lambda: lambda seen: run(ops, {"observation": seen})["action"])

    train(race.arena, settings, watch=watch)


def rsl_rl(race: Race, settings: TrainSettings) -> None:
    """With our settings. Its usual ones, 4,096 robots and wide networks, are meant for a GPU."""
    import torch
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    torch.manual_seed(settings.seed)
    count, horizon = settings.robots, settings.horizon
    env, scale = Environment(race.arena, count, settings.seed, settings.episode), USUAL_SCALE
    env.deadline[:] = np.ceil(env.state.rng.integers(1, 11, count) * env.length / 10)
    mirror = [torch.tensor(matrix) for matrix in env.task.mirror]

    class Robots:
        num_envs, num_actions, device, cfg = count, len(env.task.interface.commands), "cpu", None

        def get_observations(self) -> TensorDict:
            parts = {"seen": env.observation, "true": env.task.privileged(env.state)}
            return TensorDict({k: torch.tensor(np.float32(v)) for k, v in parts.items()}, [count])

        def step(self, actions: torch.Tensor) -> tuple:
            outcome = env.step(scale * actions.numpy())
            ended = outcome.failed | outcome.timed_out
            if ended.any():
                env.restart(np.flatnonzero(ended))
            reward = outcome.reward * (1 - settings.discount)
            extras = {"time_outs": torch.tensor(outcome.timed_out)}
            return self.get_observations(), torch.Tensor(reward), torch.tensor(ended), extras

    def mirrored(env: Any, obs: TensorDict | None, actions: torch.Tensor | None) -> tuple:
        if obs is not None:
            obs = torch.cat([obs, obs.clone().set("seen", obs["seen"] @ mirror[0])])
        return obs, None if actions is None else torch.cat([actions, actions @ mirror[1]])

    def model(layers: list[int]) -> dict[str, Any]:
        own = {"hidden_dims": layers, "activation": "tanh"}
        return {"class_name": "MLPModel", "obs_normalization": True, **own}

    deviation = settings.exploration / scale
    symmetry = {"data_augmentation_func": mirrored, "use_mirror_loss": True}
    algorithm = {
        "class_name": "PPO",
        "rnd_cfg": None,
        "num_learning_epochs": settings.epochs,
        "num_mini_batches": settings.minibatches,
        "gamma": settings.discount,
        "lam": settings.trace,
        "entropy_coef": settings.entropy,
        "desired_kl": settings.target_kl,
        "symmetry_cfg": symmetry | {"mirror_loss_coeff": 0.1 * len(mirror[1]) / deviation**2},
    }
    noise = {"class_name": "GaussianDistribution", "init_std": deviation}
    runner = OnPolicyRunner(
        Robots(),
        {
            "num_steps_per_env": horizon,
            "obs_groups": {"actor": ["seen"], "critic": ["seen", "true"]},
            "algorithm": algorithm,
            "actor": model(settings.actor) | {"distribution_cfg": noise},
            "critic": model(settings.critic),
        },
    )

    @torch.inference_mode()
    def act(seen: np.ndarray) -> np.ndarray:
        return scale * runner.alg.get_policy()(TensorDict({"seen": torch.tensor(seen)})).numpy()

    def watch(runner: Any, done: int, *_: Any) -> None:
        race.look((done + 1) * count * horizon, lambda: act)

    runner.iteration_callbacks.append(watch)
    runner.learn(10**6)


def sb3(race: Race, settings: TrainSettings, ours: bool) -> None:
    """It has no critic of its own inputs, no mirror loss and no steered learning rate."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import VecNormalize

    from realgap.gym import TaskVectorEnv
    from realgap.gym.sb3 import SB3VecEnv

    count = settings.robots if ours else 8
    envs = VecNormalize(SB3VecEnv(TaskVectorEnv(count, project=race.arena, training=True)))
    options: dict[str, Any] = {}
    if ours:
        layers = {"pi": settings.actor, "vf": settings.critic}
        options = {
            "n_steps": settings.horizon,
            "batch_size": count * settings.horizon // settings.minibatches,
            "n_epochs": settings.epochs,
            "gamma": settings.discount,
            "gae_lambda": settings.trace,
            "ent_coef": settings.entropy,
            "policy_kwargs": {"net_arch": layers, "log_std_init": np.log(settings.exploration)},
        }
    model = PPO("MlpPolicy", envs, seed=settings.seed, **options)

    def act(seen: np.ndarray) -> np.ndarray:
        return model.predict(envs.normalize_obs(seen), deterministic=True)[0]

    class Watch(BaseCallback):
        def _on_rollout_start(self) -> None:
            race.look(self.num_timesteps, lambda: act)

        def _on_step(self) -> bool:
            return True

    model.learn(10**9, Watch())


def contest(name: str, seed: int, started: float, limit: float) -> dict[str, Any]:
    arena = world(project("go1"))
    race, settings = Race(arena, started, limit), TrainSettings(**arena.task.learning, seed=seed)
    trainers = {"realgap": realgap, "rsl_rl, ours": rsl_rl}
    trainers |= {"SB3, ours": partial(sb3, ours=True), "SB3, defaults": partial(sb3, ours=False)}
    with suppress(Over):
        trainers[name](race, settings)
    return race.result


def in_a_new_process(name: str, seed: int, limit: float) -> dict[str, Any]:
    call = [sys.executable, __file__, "--contest", json.dumps([name, seed, time.time(), limit])]
    with tempfile.TemporaryDirectory() as empty:
        place = os.environ | {"XDG_CACHE_HOME": empty}
        printed = subprocess.run(call, check=True, stdout=subprocess.PIPE, env=place).stdout
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--peer-seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--peers", nargs="+", choices=PATIENCE, default=PATIENCE)
    parser.add_argument("--contest", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contest:
        return print(json.dumps(contest(*json.loads(arguments.contest))))

    def run(name: str, seed: int, limit: float) -> dict[str, Any]:
        file = f"trainers/{name.replace(', ', '_')}_{seed}"
        return {"name": name, "seed": seed} | kept(
            file, partial(in_a_new_process, name, seed, limit)
        )

    results = [run("realgap", seed, 600) for seed in arguments.seeds]
    own = np.mean([result["seconds"] for result in results])
    for seed in arguments.peer_seeds:
        results += [run(name, seed, PATIENCE[name] * own) for name in arguments.peers]
    rows = [
        [
            r["name"],
            r["seed"],
            r["arrived"],
            r["seconds"],
            r["seconds"] / own,
            r["steps"],
            r["error"],
        ]
        for r in results
    ]
    show(["trainer", "seed", "arrived", "wall s", "times realgap's", "steps", "error, m/s"], rows)


if __name__ == "__main__":
    main()
