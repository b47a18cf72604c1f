"""A task as a Gymnasium `VectorEnv`, all simulated in one batch, and as a single `Env`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from realgap.core.errors import InputError
from realgap.env.environment import Environment, Outcome
from realgap.gym.worlds import Source, make_world
from realgap.render.scenery import Scenery
from realgap.render.spectator import Painter, Spectator

LARGEST = 1e6  # of an observation; only a phantom reading could pass it
PICTURE = 320, 320  # pixels
Info = dict[str, Any]


class TaskVectorEnv(VectorEnv):
    """`num_envs` episodes of a task, each on a newly drawn robot. docs/gym.md has the options."""

    metadata: ClassVar[Info] = {  # type: ignore[misc]
        "render_modes": ["rgb_array"],
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        num_envs: int = 1,
        *,
        task: str | None = None,
        project: Source | None = None,
        training: bool = False,
        vary: Mapping[str, Any] | None = None,
        raw: bool = False,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        camera: str | None = None,
    ) -> None:
        if num_envs < 1:
            raise InputError(f"`num_envs` cannot be {num_envs}. It must be at least 1.")
        self.num_envs, self.render_mode, self.raw = num_envs, render_mode, raw
        self._world = make_world(task, project, vary or {}, raw, camera)
        own = self._world.task
        self.interface, self.difficulty = own.interface, 1.0
        self._episode = own.learning.get("episode", own.seconds) if training else None
        self._longest = max_episode_steps
        self.metadata = self.metadata | {  # type: ignore[misc]
            "autoreset_mode": AutoresetMode(autoreset_mode),
            "render_fps": round(1 / own.interface.period),
        }
        self._env, self._ended = self._begin(), np.zeros(num_envs, bool)
        one = np.ones(len(own.interface.commands))
        low, high = own.rig.robot.limits if raw else (-one, one)
        self._middle, self._reach = np.float32((high + low) / 2), np.float32((high - low) / 2)
        self.single_action_space = Box(np.float32(low), np.float32(high))
        state = Box(-LARGEST, LARGEST, self._env.observation.shape[1:])
        seen = {
            key: Box(0, 255 if key == "image" else LARGEST, part.shape[1:], part.dtype.type)
            for key, part in self._pictures().items()
        }
        self.single_observation_space = Dict({"state": state, **seen}) if seen else state
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """`options["reset_mask"]` restarts only some episodes."""
        super().reset(seed=seed)
        which = np.array((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        if which.all() and self._env.state.rng is not self.np_random:
            self._env = self._begin()  # Nothing of earlier episodes survives a seed.
        self._restart(which)
        if self._episode and which.all() and self.num_envs > 1:
            # First episodes end at different times, so that a batch holds all stages of the task.
            tenths = self.np_random.integers(1, 11, self.num_envs)
            self._env.deadline[:] = np.ceil(self._env.deadline * tenths / 10)
        return self._observe(), _masked({"parameters": self._parameters()}, which)

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, Info]:
        mode, resting = self.metadata["autoreset_mode"], self._ended.copy()
        outcome = self._advance(actions)
        info = {"reward_terms": outcome.terms, "is_success": outcome.success}
        if mode == AutoresetMode.NEXT_STEP:
            for array in (outcome.reward, outcome.failed, outcome.timed_out, outcome.success):
                array[resting] = 0
            info, restarting = _masked(info, ~resting), resting
        else:
            info = _masked(info, np.ones(self.num_envs, bool))
            restarting = self._ended & (mode == AutoresetMode.SAME_STEP)
        if restarting.any():
            if mode == AutoresetMode.SAME_STEP:
                last = np.full(self.num_envs, None)
                for k, observation in zip(*self._last_seen(restarting), strict=True):
                    last[k] = observation
                final = {"final_obs": last, "final_info": {"is_success": outcome.success.copy()}}
                info |= _masked(final, restarting)
            self._restart(restarting)
            info |= _masked({"parameters": self._parameters()}, restarting)
        return self._observe(), outcome.reward, outcome.failed, outcome.timed_out, info

    def render(self) -> tuple[np.ndarray, ...] | None:
        if not self.render_mode:
            return None
        spectator = Spectator(self._painter, self._env.sim, self._env.state.goal)
        return tuple(spectator.image(self._env.sim.everyone))

    @cached_property
    def _painter(self) -> Painter:
        return Painter(Scenery(self._env.sim.rig, self.interface.goals), PICTURE)

    def _begin(self) -> Environment:
        seed: Any = self.np_random
        return Environment(self._world, self.num_envs, seed, self._episode)

    def _advance(self, actions: np.ndarray) -> Outcome:
        actions = np.asarray(actions, np.float32)
        if actions.shape != self.action_space.shape:
            raise InputError(
                f"The actions have the shape {actions.shape}, and not {self.action_space.shape}."
            )
        outcome = self._env.step((actions - self._middle) / self._reach)
        self._ended = outcome.failed | outcome.timed_out
        return outcome

    def _restart(self, which: np.ndarray) -> None:
        if len(ids := np.flatnonzero(which)):
            self._env.state.difficulty = self.difficulty
            self._env.restart(ids)
            self._env.deadline[ids] = self._longest or self._env.length
            self._ended[ids] = False

    def _observe(self, rows: Any = slice(None)) -> Any:
        state = np.clip(self._env.observation[rows], -LARGEST, LARGEST)
        return {"state": state, **self._pictures(rows)} if self.interface.image else state

    def _pictures(self, rows: Any = slice(None)) -> dict[str, np.ndarray]:
        """Colours are bytes, which is how trainers tell a picture."""
        if not (shape := self.interface.image):
            return {}
        image = self._env.values["image"].reshape(-1, *shape)[rows]
        found = {"image": np.rint(255 * image[..., :3]).astype(np.uint8)} if shape[2] > 1 else {}
        return found | ({"depth": image[..., -1:].copy()} if shape[2] != 3 else {})

    def _last_seen(self, which: np.ndarray) -> tuple[np.ndarray, list]:
        ids = np.flatnonzero(which)
        return ids, list(iterate(self.observation_space, self._observe(ids)))

    def _parameters(self) -> dict[str, np.ndarray]:
        return dict(zip(self._world.population.names, self._env.parameters.T.copy(), strict=True))


class TaskEnv(gymnasium.Env):
    """One episode at a time. It takes the options of `TaskVectorEnv`."""

    metadata: ClassVar[Info] = {"render_modes": ["rgb_array"]}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self._all = TaskVectorEnv(1, autoreset_mode="Disabled", render_mode=render_mode, **options)
        self.render_mode, self.raw, self.interface = render_mode, self._all.raw, self._all.interface
        self.difficulty = 1.0
        self.observation_space = self._all.single_observation_space
        self.action_space = self._all.single_action_space
        self.metadata = self.metadata | {"render_fps": self._all.metadata["render_fps"]}  # type: ignore[misc]

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        self._all.np_random, self._all.difficulty = self.np_random, self.difficulty
        observations, info = self._all.reset()
        return self._only(observations), _first(info)

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, Info]:
        observations, reward, failed, timed_out, info = self._all.step(np.asarray(action)[None])
        return (
            self._only(observations),
            reward.item(),
            failed.item(),
            timed_out.item(),
            _first(info),
        )

    def render(self) -> Any:
        return (self._all.render() or [None])[0]

    def _only(self, observations: Any) -> Any:
        return next(iterate(self._all.observation_space, observations))


def _masked(info: Info, which: np.ndarray) -> Info:
    """Beside each key of a vector's `info`, `_key` says for which episodes it holds."""
    values = {k: _masked(v, which) if isinstance(v, dict) else v for k, v in info.items()}
    return values | {f"_{key}": which for key in info}


def _first(info: Info) -> Info:
    return {
        key: _first(value) if isinstance(value, dict) else value.item()
        for key, value in info.items()
        if f"_{key}" in info
    }
