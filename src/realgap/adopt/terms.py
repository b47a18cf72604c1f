"""What a foreign network observes, as signals of the control step."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.log import ACCEL, GYRO, IMU_QUAT, IMU_VELOCITY
from realgap.env import imu, kinematics
from realgap.env.signals import ControlStep, Signal, concat
from realgap.importers.policies.description import Description, Term


def observation(
    step: ControlStep, description: Description, known: Mapping[str, Signal], size: int
) -> Signal:
    """`known` has "last_action", "last_command" if that is observed, and any "velocity"."""
    terms, values = description.observation, []
    for term in terms:
        value = _value(step, term, description, known)
        if np.size(term.scale) not in (1, len(value)):
            raise InputError(
                f"The term {term.term} has {len(value)} numbers, and its `scale` has "
                f"{np.size(term.scale)}. Check that the description and the model belong together."
            )
        value = value * term.scale if description.scale_first else value
        value = value.clip(*term.clip) if term.clip else value
        values.append(value if description.scale_first else value * term.scale)
    if (total := sum(len(x) * term.history for x, term in zip(values, terms, strict=True))) != size:
        each = [
            f"{term.term} {len(x)}" + f" × {term.history}" * (term.history > 1)
            for x, term in zip(values, terms, strict=True)
        ]
        hint = f"A `history` of {size // total} on each would fit. " * (size % total == 0)
        raise InputError(
            f"The network has {size} inputs, and its description makes {total}: {', '.join(each)}. "
            f"{hint}Check that the policy, its description and the model belong together."
        )
    histories = [term.history for term in terms]
    if description.history_layout == "by step":
        if len(set(histories)) > 1:
            raise InputError('With history_layout = "by step", all terms need one `history`.')
        values, histories = [concat(*values)], histories[:1]
    filled = max(histories) > 1 and description.history_start == "first reading"
    fresh = 1 - step.constant([1]).past() if filled else None
    newest_first = description.history_order == "newest first"
    pairs = zip(values, histories, strict=True)
    return concat(*(_history(x, length, fresh, newest_first) for x, length in pairs))


def _value(
    step: ControlStep, term: Term, description: Description, known: Mapping[str, Signal]
) -> Signal:
    if term.term == "last_action":
        value = known["last_action"]
    elif term.term == "joint_errors":
        value = _joints(step, term, description) - known["last_command"]
    elif term.term == "velocity":
        value = _velocity(step, term, known.get("velocity") or step.read(IMU_VELOCITY))
    else:
        value = TERMS[term.term](step, term, description)
    if term.columns:
        if max(term.columns) >= len(value):
            raise InputError(f"The `columns` of {term.term} must lie from 0 to {len(value) - 1}.")
        value = value[term.columns]
    return value.past(term.delay)[-len(value) :] if term.delay else value


def _history(value: Signal, length: int, fresh: Signal | None, newest_first: bool) -> Signal:
    """`fresh` is 1 in the first step, if the first value is to fill the history."""
    if length == 1:
        return value
    size = len(value)
    past = kept = value.step.recall(size * (length - 1))
    if fresh is not None:
        past = kept + fresh * value[np.tile(np.arange(size), length - 1)]
    window = concat(value, past) if newest_first else concat(past, value)
    value.step.keep(kept, window[:-size] if newest_first else window[size:])
    return window


def home_pose(step: ControlStep, description: Description) -> dict[str, float]:
    stated: Any = description.home or {}
    return {joint.name: joint.home for joint in step.robot.joints} | stated


def _attitude(step: ControlStep, term: Term) -> Signal:
    return imu.base_attitude(step)[0] if term.frame == "base" else step.read(IMU_QUAT)


def _velocity(step: ControlStep, term: Term, velocity: Signal) -> Signal:
    if term.frame == "imu":
        return velocity
    in_world = velocity.in_frame(step.read(IMU_QUAT) * [1, -1, -1, -1])
    return in_world.in_frame(_attitude(step, term))


def _up(step: ControlStep, term: Term, description: Description) -> Signal:
    """The frame's z axis, in the world."""
    return step.constant([0, 0, 1]).in_frame(_attitude(step, term) * [1, -1, -1, -1])


def _sites(step: ControlStep, term: Term, description: Description) -> Signal:
    """In the IMU's frame, by forward kinematics."""
    rig, places = step.scene.rig, []
    if kinematics.chain(rig, rig.imu):
        raise InputError("site_positions needs an IMU on the base, and the model's is on a link.")
    position = step.read([f"{joint.name}.position" for joint in step.robot.joints])
    zero = kinematics.at_zero(rig)
    for site in term.sites or []:
        point = kinematics.Tool(step, site, position).point - zero.site_xpos[rig.imu]
        places.append(point @ zero.site_xmat[rig.imu].reshape(3, 3))
    return concat(*places)


def _goal(step: ControlStep, term: Term, description: Description) -> Signal:
    if not len(step.goal):
        raise InputError("The policy observes a goal, and the project's task has none.")
    return step.goal


def _joints(step: ControlStep, term: Term, description: Description) -> Signal:
    names, home = term.joints or description.joints or [], home_pose(step, description)
    quantity = "velocity" if term.term == "joint_velocities" else "position"
    value = step.read([f"{name}.{quantity}" for name in names])
    if term.term == "joint_offsets":
        value = value - [home[name] for name in names]
    return value * ~np.isin(names, term.zeroed)


def _clock(step: ControlStep, term: Term, description: Description) -> Signal:
    slowest, fastest = np.broadcast_to(term.frequency or 0, 2) / description.rate  # turns a step
    turns = step.recall(1)
    advanced = turns + slowest
    if term.standing or fastest != slowest:
        goal = _goal(step, term, description)
        norm = ((goal * goal) @ np.ones((len(goal), 1))).apply("sqrt")
    if fastest != slowest:
        advanced = advanced + (norm / term.top_goal).clip(0, 1) * (fastest - slowest)
    step.keep(turns, advanced.apply("fraction"))
    angles = (turns[[0] * len(term.phases)] + term.phases) * (2 * np.pi)
    value = angles.circle() if term.first == "sin" else concat(angles.cos(), angles.sin())
    if not term.standing:
        return value
    still = (norm - term.standing).apply("negative")
    return value * (1 - still) + still[[0] * len(value)] * term.standing_values


TERMS: dict[str, Callable[[ControlStep, Term, Description], Signal]] = {
    "gyro": lambda step, term, _: (
        imu.base_attitude(step)[1] if term.frame == "base" else step.read(GYRO)
    ),
    "gravity": lambda step, term, _: step.constant([0, 0, -1]).in_frame(_attitude(step, term)),
    "orientation": lambda step, term, _: _attitude(step, term)[list(map("wxyz".index, term.order))],
    "up": _up,
    "accelerometer": lambda step, term, _: step.read(ACCEL),
    "site_positions": _sites,
    "goal": _goal,
    "joint_offsets": _joints,
    "joint_positions": _joints,
    "joint_velocities": _joints,
    "clock": _clock,
    "constant": lambda step, term, _: step.constant(term.values or []),
}
