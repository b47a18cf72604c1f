"""The control step around a foreign network, exactly as its description has it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from realgap.adopt.estimator import placeholder
from realgap.adopt.terms import home_pose, observation
from realgap.core.errors import InputError
from realgap.core.interface import Interface
from realgap.core.log import IMU_VELOCITY
from realgap.core.policy import Policy
from realgap.core.program import Op, op
from realgap.core.robot import Robot
from realgap.env.signals import ControlStep, Signal, concat
from realgap.importers.policies.description import Description
from realgap.importers.policies.network import Network, needed
from realgap.sim.scene import Scene

ACTION_LIMIT = 1e4  # Far past any that is meant. It keeps a command finite on any reading.


def wire(
    network: Network,
    description: Description,
    scene: Scene,
    goals: Sequence[str],
    estimated: bool = False,
) -> Policy:
    """`description` is resolved, and the scene's robot has its modes.

    With `estimated`, the base's velocity is not read, and an `estimator` must then supply it.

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
    last, order = step.action.past(), [names.index(name) for name in own]
    known = {"last_action": last[order] / unit}
    if any(term.term == "joint_errors" for term in description.observation):
        known["last_command"] = step.recall(len(own))
    if estimated:
        known["velocity"] = placeholder(step, last)
    observed = observation(step, description, known, network.inputs)
    observed, head = _with_state(step, network, observed)

    if description.action_clip:
        low, high = description.action_clip
        head.append(op("clip", [head[-1].output], "network/clipped", low=low, high=high))
    columns, driven = [own.index(n) if n in own else 0 for n in names], np.isin(names, own)
    head.append(op("select", [head[-1].output], "network/ordered", columns=columns))
    head.append(op("affine", [head[-1].output], "action", scale=unit * driven, offset=0))

    home = home_pose(step, description)
    rest = {a.name: home.get(a.name, 0) * (a.mode == "position") for a in scene.robot.driven}
    relative = description.action_offset == "position"
    offsets = rest | (dict.fromkeys(own, 0) if relative else tables["action_offset"] or {})
    scales = [tables["action_scale"][name] / unit if name in own else 1 for name in names]
    command = step.action * scales + [(offsets if name in own else rest)[name] for name in names]
    if relative:  # The command must stay finite when a reading is lost.
        command += step.read([f"{name}.position" for name in names]).held() * driven
    if clips := tables["command_clip"]:
        command = command.clip(*np.transpose([clips.get(name, (-1e30, 1e30)) for name in names]))
    if "last_command" in known:
        sent = command if description.overshoot else command.clip(*scene.limits)
        step.keep(known["last_command"], sent[order])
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
            "measures. Validation gives it the true one. A real robot must supply an estimate, "
            "or adopt it with --estimate-velocity to learn one."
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
