"""What comes before a controller's first step."""

import math
from collections.abc import Sequence

import numpy as np

from realgap.core.errors import InputError
from realgap.core.plant import Plant
from realgap.runtime.controller import Controller
from realgap.runtime.guard import MARGIN, Fault, Guard
from realgap.runtime.setup import Setup


def approach(setup: Setup, guard: Guard, start: np.ndarray) -> np.ndarray:
    """The commands that take position servos to where controllers start: `ready`, or else home.

    A gripper has its command from the first, or it would drop what it holds.
    """
    start = np.array([setup.grip.get(a.name, x) for a, x in zip(setup.driven, start, strict=True)])
    joints, home, gap = {joint.name: joint for joint in setup.joints}, start.copy(), 0.0
    for k, column in zip(np.flatnonzero(guard.servo), guard.positions, strict=True):
        if setup.driven[k].name in setup.grip:
            continue
        joint, at = joints[setup.driven[k].name], guard.trusted[column]
        if abs(at - start[k]) > MARGIN[joint.unit] and setup.effort:
            raise Fault(
                "position",
                f"{joint.name} is at {at:.3g}, but can be commanded no nearer than "
                f"{start[k]:.3g}, so it would jump. Move it there first.",
            )
        home[k] = np.clip(setup.ready.get(joint.name, joint.home), guard.least[k], guard.most[k])
        gap = max(gap, abs(home[k] - start[k]) * (10 if joint.unit == "m" else 1))
    moving = setup.approach_speed and setup.effort
    ticks = math.ceil(gap / setup.approach_speed / setup.period) if moving else 0
    return np.linspace(start, home, ticks + 1)[1:] if ticks or not setup.grip else start[None]


def check_names(plant: Plant, setup: Setup, controller: Controller) -> None:
    if any(c.startswith("object.") and c not in plant.channels for c in controller.readings):
        raise InputError(
            "The policy reads the object's position from a tracker, as object.position_x, _y and "
            "_z, and this driver has none. Add them in your firmware or in a driver of your own: "
            "see docs/deploy.md. Or set `camera` under [task] in realgap.toml, and train again."
        )
    wanted = {
        "read": (controller.readings, plant.channels),
        "take": (setup.commands, plant.commands),
    }
    for verb, (needed, offered) in wanted.items():
        if lacking := [name for name in needed if name not in offered]:
            raise InputError(
                f"The robot does not {verb} {_some(lacking)}. It has {_some(offered)}. "
                "Correct the names in the driver, or train with only the channels that it has."
            )
    # A passive motor can be given zero. Zero would fling a servo, and means nothing to the rest.
    limp = [f"{a.name}.command" for a in setup.actuators if a.passive and a.mode == "torque"]
    if extra := [name for name in plant.commands if name not in (*setup.commands, *limp)]:
        raise InputError(f"The robot takes {_some(extra)}, which nothing here commands.")
    if abs((period := getattr(plant, "period", 0) or setup.period) - setup.period) > 1e-6:
        raise InputError(
            f"The robot's period is {period:g} s, and the controller's {setup.period:g} s. "
            "Change the robot's, or `rate` in realgap.toml."
        )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:24]) + (f" and {len(names) - 24} more" if len(names) > 24 else "")
