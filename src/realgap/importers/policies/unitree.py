"""The deploy.yaml of unitree_rl_lab and unitree_rl_mjlab, and unitree_rl_gym's YAML."""

import re
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat

from realgap.core.errors import InputError
from realgap.importers.policies.description import Range, validated
from realgap.importers.policies.files import Foreign, dig, goal_ranges, unknown_term
from realgap.importers.policies.given import Given
from realgap.importers.policies.joints import by_joint
from realgap.importers.policies.network import Network

TERMS = {
    "base_lin_vel": "velocity",
    "base_ang_vel": "gyro",
    "projected_gravity": "gravity",
    "velocity_commands": "goal",
    "keyboard_velocity_commands": "goal",
    "joint_pos": "joint_positions",
    "joint_pos_rel": "joint_offsets",
    "joint_vel_rel": "joint_velocities",
    "last_action": "last_action",
    "gait_phase": "clock",
}
ACTIONS = {"JointPositionAction": "position", "JointVelocityAction": "velocity"}
STANDING = 0.1  # the norm of the goal under which unitree_rl_mjlab's clock reads zeros
GYM_PERIOD = 0.8  # s, of the clock: unitree_rl_gym has it in its code, for every humanoid
GYM_GOAL = 1.0  # m/s and rad/s, each way: legged_gym's ranges, which those robots leave alone
Indices = list[int | None] | str | None  # A slice has a null in it, or is written as text.


class Action(Foreign):
    scale: list[float] | float = 1.0
    offset: list[float] | float | None = None
    clip: list[Range] | None = None
    joint_ids: Indices = None
    joint_names: list[str] | str | None = None


class Observation(Foreign):
    params: dict[str, Any] | None = None
    clip: Range | None = None
    scale: list[float] | float | None = None
    history_length: NonNegativeInt | None = None


class Switches(Foreign):
    """They stand among the terms."""

    use_gym_history: bool = False
    scale_first: bool = False


class Deploy(Foreign):
    joint_ids_map: list[NonNegativeInt]
    step_dt: PositiveFloat
    stiffness: list[float]
    damping: list[float]
    default_joint_pos: list[float]
    actions: dict[str, Action]
    observations: dict[str, Any]


class Gym(Foreign):
    kps: list[float]
    kds: list[float]
    default_angles: list[float]
    lin_vel_scale: float = 2.0
    ang_vel_scale: float
    dof_pos_scale: float
    dof_vel_scale: float
    action_scale: float
    cmd_scale: list[float]
    num_actions: NonNegativeInt
    num_obs: int
    # deploy_mujoco's
    simulation_dt: PositiveFloat | None = None
    control_decimation: PositiveFloat | None = None
    # deploy_real's
    control_dt: PositiveFloat | None = None
    leg_joint2motor_idx: list[int] | None = None
    arm_waist_joint2motor_idx: list[int] | None = None
    arm_waist_kps: list[float] | None = None
    arm_waist_kds: list[float] | None = None
    arm_waist_target: list[float] | None = None
    max_cmd: tuple[float, float, float] | None = None


def from_deploy(given: Given) -> dict[str, Any] | None:
    if "joint_ids_map" not in (content := given.yaml):
        return None
    path, joints, notes = given.source, given.joints, given.notes
    network = given.network
    file = validated(Deploy, content, path)
    numbers = file.joint_ids_map
    names = [joints.find(name) or "" for name in network.metadata.get("joint_names", "").split(",")]
    if "" in names or len(names) != len(numbers):  # mjlab's network may name them itself.
        names = joints.numbered(numbers, "joint_ids_map", path)
    motors = joints.motors(numbers) | dict(zip(numbers, names, strict=True))

    def gains(key: str) -> dict[str, float]:
        """The list is in the motors' order, and may leave out those that the robot lacks."""
        values = getattr(file, key)
        if len(values) > max(numbers, default=0):
            return {name: values[k] for k, name in motors.items() if k < len(values)}
        return by_joint([motors[k] for k in sorted(numbers)], values, key, path)

    kp = {name: gain for name, gain in gains("stiffness").items() if gain}
    found: dict[str, Any] = {"rate": 1 / file.step_dt, "goals": goal_ranges(content), "kp": kp}
    found["kd"] = {name: x for name, x in gains("damping").items() if name in kp or name in names}
    found["home"] = by_joint(names, file.default_joint_pos, "default_joint_pos", path)
    found |= {"joints": [], "control": {}, "action_scale": {}, "action_offset": {}}
    for kind, action in file.actions.items():
        if kind not in ACTIONS:
            raise InputError(f"{path}: the action `{kind}` is not one of {', '.join(ACTIONS)}.")
        own = _chosen(names, action.joint_ids, action.joint_names, path)
        found["joints"] += own
        found["control"] |= dict.fromkeys(own, ACTIONS[kind])
        found["action_scale"] |= by_joint(own, action.scale, f"{kind}.scale", path)
        found["action_offset"] |= by_joint(own, action.offset or 0.0, f"{kind}.offset", path)
        if action.clip:
            clips = by_joint(own, action.clip, f"{kind}.clip", path)
            found["command_clip"] = found.get("command_clip", {}) | clips
    return found | _observations(file.observations, names, path, network, notes)


def _observations(
    group: Any, names: list[str], path: Path, network: Network, notes: list[str]
) -> dict[str, Any]:
    if len(group) == 1 and next(iter(group)) not in TERMS:  # Terms may stand under an input's name.
        inner = next(iter(group.values()))
        group = inner if isinstance(inner, dict) and "params" not in inner else group
    terms, order = [], [name for name in group if name not in Switches.model_fields]
    for name in order:
        if name not in TERMS:
            raise unknown_term(name, list(TERMS), path)
        given = validated(Observation, group[name], f"{path}, {name}")
        term = {"term": TERMS[name], "history": given.history_length or 1, "clip": given.clip}
        term["scale"] = 1.0 if given.scale is None else given.scale
        if TERMS[name] in ("velocity", "gyro", "gravity"):
            term["frame"] = "base"
        elif name.startswith("joint_"):
            asset = validated(Action, dig(given.params, "asset_cfg") or {}, f"{path}, {name}")
            term["joints"] = _chosen(names, asset.joint_ids, asset.joint_names, path)
        elif name == "gait_phase":
            if not isinstance(period := dig(given.params, "period"), int | float) or period <= 0:
                raise InputError(f"{path}: gait_phase needs a `period` in s among its `params`.")
            # Both write the same file. Only mjlab's has metadata, or its clock before the joints.
            early = any(later.startswith("joint_") for later in order[order.index(name) :])
            mjlab = early or "observation_names" in network.metadata
            term |= {"frequency": 1 / period, "standing": STANDING * mjlab}
            notes.append(
                f"The clock reads zeros under a goal of {STANDING}, as in unitree_rl_mjlab."
                if mjlab
                else "The clock runs at any goal, as in unitree_rl_lab."
            )
        terms.append(term)
    switches = validated(Switches, group, path)
    layout, first = "by step" if switches.use_gym_history else "by term", switches.scale_first
    return {"observation": terms, "history_layout": layout, "scale_first": first}


def _chosen(names: list[str], ids: Indices, patterns: Any, path: Path) -> list[str]:
    """By the policy's numbers, or else by Isaac Lab's patterns."""
    patterns = [patterns] if isinstance(patterns, str) else patterns or [".*"]
    try:
        if isinstance(ids, str):
            ids = [None if n == "None" else int(n) for n in re.findall(r"None|-?\d+", ids)]
        if ids and None not in ids:
            return [names[k] for k in ids if k is not None]
        chosen = names[slice(*ids)] if ids else names
        return [n for n in chosen if any(re.fullmatch(p, n) for p in patterns)]
    except (IndexError, TypeError, ValueError, re.error):
        raise InputError(f"{path}: `joint_ids` {ids} are not among {len(names)} joints.") from None


def from_gym(given: Given) -> dict[str, Any] | None:
    if "default_angles" not in (content := given.yaml):
        return None
    path, joints, notes = given.source, given.joints, given.notes
    file = validated(Gym, content, path)
    count = file.num_actions
    if not (
        period := file.control_dt or (file.simulation_dt or 0) * (file.control_decimation or 0)
    ):
        raise InputError(f"{path} needs `control_dt`, or `simulation_dt` and `control_decimation`.")
    if file.leg_joint2motor_idx:
        names = joints.numbered(file.leg_joint2motor_idx, "leg_joint2motor_idx", path)
    elif len(names := joints.driven) != count:
        names = [name for name in names if re.search("hip|knee|ankle|thigh|calf", name.lower())]
    if len(names) != count:
        raise InputError(
            f"{path} has {count} actions, and the model has {len(names)} joints in its legs. Make "
            "the project from the policy's own robot."
        )
    found: dict[str, Any] = {"rate": 1 / period, "joints": names, "action_scale": file.action_scale}
    held, motors = file.arm_waist_joint2motor_idx or [], joints.motors(())
    for ours, key, other in (
        ("kp", "kps", "arm_waist_kps"),
        ("kd", "kds", "arm_waist_kds"),
        ("home", "default_angles", "arm_waist_target"),
    ):
        upper = by_joint([motors.get(k, "") for k in held], getattr(file, other) or [], other, path)
        found[ours] = {name: value for name, value in upper.items() if name}
        found[ours] |= by_joint(names, getattr(file, key), key, path)
    found["observation"] = [
        {"term": "gyro", "frame": "base", "scale": file.ang_vel_scale},
        {"term": "gravity", "frame": "base"},
        {"term": "goal", "scale": file.cmd_scale},
        {"term": "joint_offsets", "scale": file.dof_pos_scale},
        {"term": "joint_velocities", "scale": file.dof_vel_scale},
        {"term": "last_action"},
    ]
    if file.num_obs == 11 + 3 * count:  # Its scripts count the first step as one.
        clock = {"term": "clock", "frequency": 1 / GYM_PERIOD, "phases": [period / GYM_PERIOD]}
        found["observation"].append(clock)
        notes.append(
            f"The file states no clock, so it has unitree_rl_gym's period, {GYM_PERIOD} s."
        )
    elif file.num_obs == 12 + 3 * count:
        velocity = {"term": "velocity", "frame": "base", "scale": file.lin_vel_scale}
        found["observation"].insert(0, velocity)
        notes.append(
            f"By `num_obs` the base's velocity comes first, as in legged_gym, times "
            f"{file.lin_vel_scale:g}."
        )
    elif file.num_obs != 9 + 3 * count:
        raise InputError(
            f"{path}: `num_obs` is {file.num_obs}, where unitree_rl_gym's own terms make "
            f"{9 + 3 * count}, 2 more with the clock, or 3 more with the base's velocity. "
            "Describe the policy in a TOML file: see docs/adopt.md."
        )
    tops = [min(abs(most), GYM_GOAL) for most in file.max_cmd or [GYM_GOAL] * 3]
    goals = zip(("velocity_x", "velocity_y", "yaw_rate"), tops, strict=True)
    notes.append(
        f"The file states no goals of training, so they are legged_gym's ±{GYM_GOAL:g}"
        f"{', within `max_cmd`' * bool(file.max_cmd)}."
    )
    return found | {"goals": {name: (-most, most) for name, most in goals}}
