"""A whole batch of episodes as one Stable-Baselines3 `VecEnv`."""

from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.gym.environments import TaskVectorEnv

try:
    from stable_baselines3.common.vec_env import VecEnv
except ImportError as error:
    raise ImportError("This needs `pip install stable-baselines3`.") from error

__all__ = ["SB3VecEnv"]


class SB3VecEnv(VecEnv):
    """Takes what `gymnasium.make_vec` returns for one of realgap's tasks."""

    def __init__(self, envs: TaskVectorEnv) -> None:
        if not isinstance(envs, TaskVectorEnv):
            raise InputError(
                f'{envs} is not what gymnasium.make_vec("realgap/...") returns. Give it that, '
                "unwrapped, and put the wrappers of Stable-Baselines3 around the result."
            )
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self._returns, self._lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, int)

    def reset(self) -> Any:
        observations, _ = self.envs.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._returns[:] = self._lengths[:] = 0
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        envs = self.envs
        outcome = envs._advance(self._actions)
        ended = outcome.failed | outcome.timed_out
        self._returns += outcome.reward
        self._lengths += 1
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for k, observation in zip(*envs._last_seen(ended), strict=True):
            infos[k] = {
                "terminal_observation": observation,
                "TimeLimit.truncated": bool(outcome.timed_out[k]),
                "is_success": bool(outcome.success[k]),
                "episode": {"r": float(self._returns[k]), "l": int(self._lengths[k])},
            }
        self._returns[ended] = self._lengths[ended] = 0
        envs._restart(ended)
        return envs._observe(), outcome.reward.astype(np.float32), ended, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> list[np.ndarray]:
        return list(self.envs.render() or ())

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._whole(indices), attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list:
        return [getattr(self._whole(indices), method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        # Episodes are summed here as a `Monitor` would.
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]

    def _whole(self, indices: Any) -> TaskVectorEnv:
        if len(set(self._get_indices(indices))) != self.num_envs:
            raise InputError("The episodes are one batch, so leave out `indices`.")
        return self.envs
