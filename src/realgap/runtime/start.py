"""What comes before a controller's first step."""

import math
from collections.abc import Sequence

import numpy as np

from realgap.core.errors import InputError
from realgap.core.plant import Plant
from realgap.runtime.controller import Controller
from realgap.runtime.guard import Fault, Guard
from realgap.runtime.impedance import part_names
from realgap.runtime.info import info_of
from realgap.runtime.setup import Setup


def start_pose(setup: Setup) -> np.ndarray:
    """Of every joint, where controllers start: `ready`, or else home."""
    return np.array([setup.ready.get(joint.name, joint.home) for joint in setup.joints])


def approach(setup: Setup, guard: Guard) -> np.ndarray:
    """The commands that take position servos from where they are to the start pose.

    A gripper has its command from the first, or it would drop what it holds.
    """
    at, pose = guard.positions.estimate, start_pose(setup)
    way = np.linspace(np.where(np.isnan(at), pose, at), pose, 20)
    guard.effort.require_holding(way, "where it is now, or on its way to the start pose")
    pairs = zip(setup.driven, guard.idle(), strict=True)
    start = np.array([setup.grip.get(actuator.name, idle) for actuator, idle in pairs])
    end, gap = start.copy(), 0.0
    for k, j in zip(np.flatnonzero(guard.servo), guard.effort.joints, strict=True):
        if (joint := setup.joints[j]).name in setup.grip:
            continue
        slack = guard.positions.margin[j] + guard.overtravel.get(joint.name, 0)
        if abs(at[j] - start[k]) > slack and setup.effort:
            raise Fault(
                "position",
                f"{joint.name} is at {at[j]:.3g}, but can be commanded no nearer than "
                f"{start[k]:.3g}, so it would jump. Move it there first.",
            )
        end[k] = np.clip(pose[j], guard.least[k], guard.most[k])
        gap = max(gap, abs(end[k] - start[k]) * (10 if joint.unit == "m" else 1))
    moving = setup.approach_speed and setup.effort
    ticks = math.ceil(gap / setup.approach_speed / setup.period) if moving else 0
    way = np.linspace(start, end, ticks + 1)[1:] if ticks or not setup.grip else start[None]
    pause = round(setup.pause / setup.period) * bool(setup.effort)
    return np.vstack([way, np.tile(end if ticks else start, (pause, 1))])


def check_driver(plant: Plant, setup: Setup, controller: Controller) -> None:
    if any(c.startswith("object.") and c not in plant.channels for c in controller.readings):
        raise InputError(
            "The policy reads the object from a pose estimator, as object.position_x, _y and "
            "_z, and this driver has none. Add them in your firmware or in a driver of your own: "
            "see docs/drivers.md. Or set `camera` under [task] in realgap.toml, and train again."
        )
    wanted = {
        "read": (controller.readings, plant.channels),
        "take": ((*setup.commands, *controller.parts), plant.commands),
    }
    for verb, (needed, offered) in wanted.items():
        if lacking := [name for name in needed if name not in offered]:
            raise InputError(
                f"The robot does not {verb} {_some(lacking)}. It has {_some(offered)}. "
                "Correct the names in the driver, or train with only the channels that it has."
            )
    # A passive motor can be given zero. Zero would fling a servo, and means nothing to the rest.
    limp = [f"{a.name}.command" for a in setup.actuators if a.passive and a.mode == "torque"]
    known = {*setup.commands, *limp, *part_names(setup)}
    if extra := [name for name in plant.commands if name not in known]:
        raise InputError(f"The robot takes {_some(extra)}, which nothing here commands.")
    if wrong := [name for name in controller.parts if name not in part_names(setup)]:
        raise InputError(f"{_some(wrong)} cannot be among a controller's `parts`. Leave it out.")
    modes = info_of(plant).modes
    for actuator in setup.actuators:
        if (mode := modes.get(actuator.name, actuator.mode)) != actuator.mode:
            raise InputError(
                f"The robot takes {actuator.name}.command as a {mode}, but the model gives a "
                f"{actuator.mode}. Change the robot's, or `control` in realgap.toml."
            )
    if abs((period := getattr(plant, "period", 0) or setup.period) - setup.period) > 1e-6:
        raise InputError(
            f"The robot's period is {period:g} s, and the controller's {setup.period:g} s. "
            "Change the robot's, or `rate` in realgap.toml."
        )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:24]) + (f" and {len(names) - 24} more" if len(names) > 24 else "")
