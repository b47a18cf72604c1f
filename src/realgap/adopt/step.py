"""The control step around a foreign network, exactly as its description has it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from realgap.core.errors import InputError
from realgap.core.interface import Interface
from realgap.core.log import GYRO, IMU_QUAT, IMU_VELOCITY
from realgap.core.policy import Policy
from realgap.core.program import Op, op
from realgap.core.robot import Robot
from realgap.env import imu
from realgap.env.signals import ControlStep, Signal, concat
from realgap.importers.policies.description import Description, Term
from realgap.importers.policies.network import Network, needed
from realgap.sim.scene import Scene

ACTION_LIMIT = 1e4  # Far past any that is meant. It keeps a command finite on any reading.


def wire(network: Network, description: Description, scene: Scene, goals: Sequence[str]) -> Policy:
    """`description` is resolved, and the scene's robot has its modes.

    Distilling and fine-tuning expect an action to move its joint by about a radian, and to be in
    the robot's order. So ours is the network's, reordered and times a power of two, which is exact.
    """
    step, tables = ControlStep(scene, goals), dict(description)
    names, own = [actuator.name for actuator in scene.robot.driven], description.joints or []
    if len(own) != network.actions:
        raise InputError(
            f"The network has {network.actions} outputs, and its description {len(own)} joints. "
            "Check that the policy, its description and the model belong together."
        )
    largest = max(abs(tables["action_scale"][name]) for name in own) or 1.0
    unit = min(2.0 ** round(np.log2(largest)), 1.0)
    last = step.action.past()[[names.index(name) for name in own]] / unit
    observed = _observation(step, description, last, network.inputs)
    observed, head = _with_state(step, network, observed)

    if description.action_clip:
        low, high = description.action_clip
        head.append(op("clip", [head[-1].output], "network/clipped", low=low, high=high))
    columns, driven = [own.index(n) if n in own else 0 for n in names], np.isin(names, own)
    head.append(op("select", [head[-1].output], "network/ordered", columns=columns))
    head.append(op("affine", [head[-1].output], "action", scale=unit * driven, offset=0))

    home = _home(step, description)
    rest = {a.name: home.get(a.name, 0) * (a.mode == "position") for a in scene.robot.driven}
    offsets = rest | (tables["action_offset"] or {})
    scales = [tables["action_scale"][name] / unit if name in own else 1 for name in names]
    command = step.action * scales + [(offsets if name in own else rest)[name] for name in names]
    if clips := tables["command_clip"]:
        command = command.clip(*np.transpose([clips.get(name, (-1e30, 1e30)) for name in names]))
    return Policy(_unclipped(step.finish(observed, command)), tuple(head))


def cautions(description: Description, robot: Robot, interface: Interface) -> list[str]:
    """What the user should know of this step before it meets a robot."""
    own, gains, said = description.joints or [], dict(description)["kp"] or {}, []
    if held := [a.name for a in robot.driven if a.name not in own]:
        said.append(f"The policy does not drive these, which are held at home: {', '.join(held)}.")
    servos = [a for a in robot.driven if a.name in own and a.mode == "position"]
    if any(a.name not in gains for a in servos):
        said.append("The project's gains stand, as none are described. They must be training's.")
    if servos and not any(a.kd for a in servos):
        said.append("kd is 0, so only the model's joints damp. Give a real drive that as its kd.")
    if not description.overshoot:
        said.append("The step does not clip its targets: the drive clamps them, as in training.")
    if IMU_VELOCITY[0] in interface.readings:
        said.append(
            "The policy needs the base's velocity, imu.velocity_x, _y and _z, which no IMU "
            "measures. Validation gives it the true one. A real robot must supply an estimate."
        )
    return said


def _unclipped(interface: Interface) -> Interface:
    def loosened(step: Op) -> Op:
        if step.output == "applied":
            return op("clip", step.inputs, "applied", low=-ACTION_LIMIT, high=ACTION_LIMIT)
        return op("concat", step.inputs, "command") if step.output == "command" else step

    return replace(interface, act=tuple(map(loosened, interface.act)))


def _with_state(step: ControlStep, network: Network, observed: Signal) -> tuple[Signal, list[Op]]:
    """The observation, and the operations from that to the network's output.

    Recurrent layers join the interface, and what they give becomes the observation. A student or a
    correction, which is a plain network, then has the memory too.
    """
    signals, early = {"input": observed}, needed(network.ops, ["next_state"])
    if early:
        signals["state"] = step.recall(network.sizes["state"])
        for each in early:
            first, *others = (signals[name] for name in each.inputs)
            size = network.sizes[each.output]
            signals[each.output] = first.apply(each.kind, *others, size=size, **each.constants)
        step.keep(signals["state"], signals["next_state"])
    late = [each for each in needed(network.ops, ["output"]) if each.output not in signals]
    shared = list(dict.fromkeys(name for each in late for name in each.inputs if name in signals))
    ends = np.cumsum([0, *(len(signals[name]) for name in shared)])
    renamed = {name: f"network/part{k}" for k, name in enumerate(shared)}
    parts = [
        op("select", ["observation"], renamed[name], columns=range(*ends[k : k + 2]))
        for k, name in enumerate(shared)
    ]
    if len(shared) == 1:
        renamed, parts = {shared[0]: "observation"}, []
    late = [replace(o, inputs=tuple(renamed.get(name, name) for name in o.inputs)) for o in late]
    return concat(*(signals[name] for name in shared)), [*parts, *late]


def _observation(step: ControlStep, description: Description, last: Signal, size: int) -> Signal:
    terms, values = description.observation, []
    for term in terms:
        value = last if term.term == "last_action" else TERMS[term.term](step, term, description)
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


def _home(step: ControlStep, description: Description) -> dict[str, float]:
    stated: Any = description.home or {}
    return {joint.name: joint.home for joint in step.robot.joints} | stated


def _attitude(step: ControlStep, term: Term) -> Signal:
    return imu.base_attitude(step)[0] if term.frame == "base" else step.read(IMU_QUAT)


def _velocity(step: ControlStep, term: Term, description: Description) -> Signal:
    velocity = step.read(IMU_VELOCITY)
    if term.frame == "imu":
        return velocity
    in_world = velocity.in_frame(step.read(IMU_QUAT) * [1, -1, -1, -1])
    return in_world.in_frame(_attitude(step, term))


def _goal(step: ControlStep, term: Term, description: Description) -> Signal:
    if not len(step.goal):
        raise InputError("The policy observes a goal, and the project's task has none.")
    return step.goal


def _joints(step: ControlStep, term: Term, description: Description) -> Signal:
    names, home = term.joints or description.joints or [], _home(step, description)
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
    "velocity": _velocity,
    "gyro": lambda step, term, _: (
        imu.base_attitude(step)[1] if term.frame == "base" else step.read(GYRO)
    ),
    "gravity": lambda step, term, _: step.constant([0, 0, -1]).in_frame(_attitude(step, term)),
    "orientation": lambda step, term, _: _attitude(step, term)[list(map("wxyz".index, term.order))],
    "goal": _goal,
    "joint_offsets": _joints,
    "joint_positions": _joints,
    "joint_velocities": _joints,
    "clock": _clock,
    "constant": lambda step, term, _: step.constant(term.values or []),
}
