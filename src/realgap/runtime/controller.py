"""What the loop runs: a policy, or any function from readings to commands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from realgap.core.drives import drives
from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.core.program import run
from realgap.core.vision import Shape
from realgap.runtime.setup import Setup

TOLERANCE = 1e-3  # of a command's range: another machine's float32 rounds differently


@dataclass(frozen=True)
class Controller:
    """`step(readings, goal)` is called once a period, and returns `Setup.commands`. All are 1-D.

    It may raise `StopIteration` to finish. With `image`, a picture of that shape is its third
    argument. It returns any `parts`, such as "knee.kp", after the commands.
    """

    step: Callable[..., np.ndarray]
    readings: Sequence[str] = ()
    goals: Sequence[str] = ()
    image: Shape | None = None
    parts: Sequence[str] = ()


def from_policy(policy: Policy, setup: Setup) -> Controller:
    """For one episode, once the policy is shown to suit this robot and this computer."""
    interface = policy.interface
    if interface.commands != setup.commands or abs(interface.period - setup.period) > 1e-9:
        raise InputError(
            f"The policy gives {', '.join(interface.commands)} every {interface.period:g} s, but "
            f"the robot takes {', '.join(setup.commands)} every {setup.period:g} s. "
            "Use the policy that was trained for this robot."
        )
    _check_drives(policy, setup)
    if interface.image and tuple(setup.view.get("shape", interface.image)) != interface.image:
        raise InputError(
            f"The policy sees pictures of {interface.image}, and the task's camera gives "
            f"{tuple(setup.view['shape'])}. Use the policy that was trained for this camera."
        )
    if policy.test_vectors:
        _replay(policy, setup)
    memory = np.zeros((1, interface.memory_size), np.float32)

    def step(readings: np.ndarray, goal: np.ndarray, *image: np.ndarray) -> np.ndarray:
        nonlocal memory
        values = interface.look(readings[None], goal[None], memory, *(one[None] for one in image))
        run((*policy.network, *interface.act), values)
        memory = values["next_memory"]
        # The step turns a NaN action into a harmless-looking command. The guard must see it.
        broken = not np.isfinite(values["action"]).all()
        return values["command"][0] * (np.nan if broken else 1)

    return Controller(step, interface.readings, interface.goals, interface.image)


def _check_drives(policy: Policy, setup: Setup) -> None:
    """The same number is a torque to one drive and an angle to another."""
    stated, own = policy.provenance.get("drives"), drives(setup)
    if stated is None and ":" not in str(policy.provenance.get("task", ":")):
        # The first release stored no drives in train/, but a built-in task has its robot's limits.
        clip = policy.interface.act[-1].constants
        ends = np.broadcast_arrays(clip.get("low", 0), clip.get("high", 0), np.zeros(len(own)))
        stated = {name: {"ends": pair} for name, *pair in zip(own, *ends[:2], strict=True)}
    for name, drive in own.items():
        trained = (stated or {}).get(name, {})
        for key in ("mode", "unit", "kp", "kd"):
            given, taken = trained.get(key, drive[key]), drive[key]
            numbers = isinstance(given, int | float) and isinstance(taken, int | float)
            if not (math.isclose(given, taken, rel_tol=0.01) if numbers else given == taken):
                raise InputError(
                    f"The policy was trained for {key} = {given} on {name}, and this robot has "
                    f"{taken}. Use the policy that was trained for this robot, or set [robot] in "
                    "realgap.toml as it was for this one."
                )
        if not np.allclose(trained.get("ends", drive["limits"]), drive["limits"], 1e-3):
            raise InputError(
                f"The policy does not say what {name} means, and its limits are not this "
                "robot's. Give the policy.json that `realgap export` makes of it, which does."
            )


def _replay(policy: Policy, setup: Setup) -> None:
    vectors, ranges = policy.test_vectors, [np.ptp(a.limits) for a in setup.driven]
    try:
        command, _ = policy.step(*(vectors[name] for name in policy.interface.inputs))
        worst = np.max(np.abs(command - vectors["command"]) / np.minimum(ranges, 10))
    except (InputError, KeyError, ValueError, IndexError, TypeError):
        worst = np.inf
    if not worst <= TOLERANCE:
        raise InputError(
            f"The policy misses its own test vectors by {worst:.2g} of a command's range, so it "
            "was not run. Copy it again, and use the release of realgap that exported it."
        )
