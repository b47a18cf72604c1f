"""Any kind of policy, as a function from what an environment shows to what it takes."""

import inspect
import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from realgap.core.errors import InputError
from realgap.core.policy import Policy

Act = Callable[[Any], Any]
NUMBERS = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}
NUMBERS |= {"tensor(uint8)": np.uint8, "tensor(int32)": np.int32}
PICTURES = {"image": 255, "depth": 1}  # the keys of an observation, and the unit of each


def starter(policy: Any, env: Any) -> Callable[[], Act]:
    """A function that starts an episode of `policy`, with no memory of the last."""
    if isinstance(policy, str | os.PathLike):
        return _onnx(Path(policy), env)
    if isinstance(policy, Policy):
        return _control_step(policy.step, policy.interface.to_dict(), env)
    if hasattr(policy, "predict"):
        return partial(_predictor, policy)
    if not callable(policy):
        raise InputError(
            f"{policy!r} is no policy. Give a function, an object with `predict` or an ONNX file."
        )
    return partial(_rewound, policy)


def _rewound(policy: Any) -> Any:
    if callable(getattr(policy, "reset", None)):
        policy.reset()
    return policy


def _predictor(policy: Any) -> Act:
    """`predict` returns an action, or as in Stable-Baselines3 an action and a state."""
    takes, state = inspect.signature(_rewound(policy).predict).parameters, None

    def act(observation: Any) -> Any:
        nonlocal state
        offered = {"state": state, "deterministic": True}
        action = policy.predict(observation, **{k: v for k, v in offered.items() if k in takes})
        if (
            isinstance(action, tuple)
            and len(action) == 2
            and ("state" in takes or action[1] is None)
        ):
            action, state = action
        return action

    return act


def _onnx(file: Path, env: Any) -> Callable[[], Act]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        runtime = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base.
        raise InputError(f"{file} cannot be read as ONNX ({error}). Check the path.") from None
    inputs = runtime.get_inputs()
    if {"readings", "memory"} <= {tensor.name for tensor in inputs}:
        return _exported(file, env)
    many = isinstance(env, VectorEnv)
    space = env.single_action_space if many else env.action_space

    def one(observation: Any) -> Any:
        parts = observation if isinstance(observation, Mapping) else {inputs[0].name: observation}
        try:
            feed = {t.name: np.asarray(parts[t.name], NUMBERS[t.type]) for t in inputs}
            feed = {t.name: np.array(feed[t.name], ndmin=len(t.shape)) for t in inputs}
            return _action(runtime.run(None, feed)[0], space)
        except Exception as error:
            wanted = ", ".join(f"{tensor.name} {tensor.shape}" for tensor in inputs)
            raise InputError(
                f"{file} does not suit {env} ({error!r}). It takes {wanted}, and its first "
                f"output must be an action of {space}."
            ) from None

    def each(observations: Any) -> Any:
        return np.array([one(row) for row in iterate(env.observation_space, observations)])

    return lambda: each if many else one


def _action(output: np.ndarray, space: spaces.Space) -> Any:
    if isinstance(space, spaces.Discrete) and output.dtype.kind == "f" and output.size == space.n:
        return space.start + output.argmax()  # a score for each action
    action = output.reshape(space.shape or ()).astype(space.dtype)[()]
    return np.clip(action, space.low, space.high) if isinstance(space, spaces.Box) else action


def _exported(file: Path, env: Any) -> Callable[[], Act]:
    from realgap.export.onnx_step import onnx_step

    try:
        about = json.loads(file.with_name("policy.json").read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{file} needs the policy.json of its export beside it.") from None
    return _control_step(onnx_step(file.read_bytes()), about.get("interface", about), env)


def _control_step(step: Callable, about: Mapping[str, Any], env: Any) -> Callable[[], Act]:
    """One of realgap's own policies, which takes raw readings and gives commands."""
    if not getattr(env.unwrapped, "raw", False):
        raise InputError(
            "This policy is a whole control step, from readings to commands. Make its "
            'environments with gymnasium.make("realgap/...", raw=True).'
        )
    offered = env.unwrapped.interface
    names, needed = [*offered.readings, *offered.goals], [*about["readings"], *about["goals"]]
    if lacking := set(needed).difference(names) | set(about["commands"]) ^ set(offered.commands):
        raise InputError(f"The policy is for another robot or task: {', '.join(sorted(lacking))}.")
    if not np.isclose(about["period"], offered.period):
        raise InputError(f"The policy steps every {about['period']} s, not {offered.period} s.")
    if (shape := tuple(about.get("image", ()))) and shape != offered.image:
        raise InputError(f"The policy sees pictures of {shape}, and is offered {offered.image}.")
    columns = [names.index(name) for name in needed]
    order = [list(about["commands"]).index(name) for name in offered.commands]

    def start() -> Act:
        memory = np.zeros((getattr(env, "num_envs", 1), about["memory_size"]), np.float32)

        def act(observation: Any) -> np.ndarray:
            nonlocal memory
            state = np.atleast_2d(observation["state"] if offered.image else observation)
            given = [*np.split(state[:, columns], [len(about["readings"])], 1), memory]
            if shape:
                parts = [observation[k] / unit for k, unit in PICTURES.items() if k in observation]
                given.append(np.concatenate(parts, axis=-1).reshape(-1, *shape))
            command, memory = step(*given)
            return command[:, order].reshape(env.action_space.shape)

        return act

    return start
