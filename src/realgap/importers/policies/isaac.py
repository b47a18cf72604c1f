"""Isaac Lab's IO descriptors."""

from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat

from realgap.core.errors import InputError
from realgap.importers.policies.description import Range, validated
from realgap.importers.policies.files import Foreign, beside, goal_ranges, read_yaml, unknown_term
from realgap.importers.policies.given import Given
from realgap.importers.policies.joints import by_joint

TERMS: dict[str, dict[str, Any]] = {
    "base_lin_vel": {"term": "velocity", "frame": "base"},
    "base_ang_vel": {"term": "gyro", "frame": "base"},
    "projected_gravity": {"term": "gravity", "frame": "base"},
    "imu_ang_vel": {"term": "gyro"},
    "imu_lin_acc": {"term": "accelerometer"},
    "imu_orientation": {"term": "orientation"},
    "imu_projected_gravity": {"term": "gravity"},
    "generated_commands": {"term": "goal"},
    "joint_pos": {"term": "joint_positions"},
    "joint_pos_rel": {"term": "joint_offsets"},
    "joint_vel": {"term": "joint_velocities"},
    "joint_vel_rel": {"term": "joint_velocities"},
    "last_action": {"term": "last_action"},
}
ACTIONS = {
    "JointPositionAction": "position",
    "JointVelocityAction": "velocity",
    "JointEffortAction": "torque",
}
USUAL_GOALS = dict.fromkeys(("velocity_x", "velocity_y", "yaw_rate"), (-1.0, 1.0))


class Action(Foreign):
    full_path: str
    joint_names: list[str] | None = None
    scale: list[list[float]] | list[float] | float = 1.0  # By joint, it has a row an environment.
    offset: list[float] | float = 0.0
    clip: list[Range] | None = None


class Overloads(Foreign):
    clip: Range | None = None
    scale: list[float] | float | None = None
    history_length: NonNegativeInt | None = None


class Observation(Foreign):
    name: str
    overloads: Overloads = Overloads()
    extras: dict[str, Any] | None = None
    joint_names: list[str] | None = None
    joint_pos_offsets: list[float] | None = None


class Articulation(Foreign):
    joint_names: list[str]
    default_joint_pos: list[float]
    default_joint_stiffness: list[float] | float = 0.0
    default_joint_damping: list[float] | float = 0.0


class Scene(Foreign):
    dt: PositiveFloat


class Descriptors(Foreign):
    actions: list[Action]
    observations: dict[str, list[Observation]]
    articulations: dict[str, Articulation]
    scene: Scene


def from_descriptors(given: Given) -> dict[str, Any] | None:
    if "articulations" not in (content := given.yaml):
        return None
    path, joints, notes = given.source, given.joints, given.notes
    file = validated(Descriptors, content, path)
    robot = _only(file.articulations, "robot", "articulations", path)

    def known(key: str) -> dict[str, float]:
        """The model may lack joints that the policy leaves alone, such as a hand's."""
        values = by_joint(robot.joint_names, getattr(robot, key), key, path)
        return {own: value for name, value in values.items() if (own := joints.find(name))}

    found: dict[str, Any] = {"rate": 1 / file.scene.dt, "home": known("default_joint_pos")}
    found |= {"joints": [], "control": {}, "action_scale": {}, "action_offset": {}}
    for action in file.actions:
        if (kind := action.full_path.rpartition(".")[2]) not in ACTIONS:
            raise InputError(f"{path}: the action `{kind}` is not one of {', '.join(ACTIONS)}.")
        own = joints.named(action.joint_names or robot.joint_names, path)
        scale: Any = action.scale
        if isinstance(scale, list) and scale and isinstance(scale[0], list):
            scale = scale[0]
        found["joints"] += own
        found["control"] |= dict.fromkeys(own, ACTIONS[kind])
        found["action_scale"] |= by_joint(own, scale, "scale", path)
        found["action_offset"] |= by_joint(own, action.offset, "offset", path)
        if action.clip:
            clips = by_joint(own, action.clip, "clip", path)
            found["command_clip"] = found.get("command_clip", {}) | clips
    # An actuator network, as on ANYmal, leaves the gains at zero.
    kp = {name: gain for name, gain in known("default_joint_stiffness").items() if gain}
    kd = {name: x for name, x in known("default_joint_damping").items() if x or name in kp}
    found |= {"kp": kp, "kd": kd, "observation": []} | action_clip(path, notes)
    for each in _only(file.observations, "policy", "observations", path):
        if each.name not in TERMS or (each.extras or {}).get("modifiers"):
            name = each.name + " with modifiers" * (each.name in TERMS)
            raise unknown_term(name, list(TERMS), path)
        own_scale, history = each.overloads.scale, each.overloads.history_length
        term = TERMS[each.name] | {"clip": each.overloads.clip, "history": history or 1}
        term["scale"] = 1.0 if own_scale is None else own_scale
        if each.name.startswith("joint_"):
            term["joints"] = seen = joints.named(each.joint_names or robot.joint_names, path)
            if each.joint_pos_offsets:
                found["home"] |= by_joint(seen, each.joint_pos_offsets, "joint_pos_offsets", path)
        found["observation"].append(term)
    if not any(term["term"] == "goal" for term in found["observation"]):
        return found
    return found | {"goals": trained_goals(path, USUAL_GOALS, "Isaac Lab", notes)}


def environment(file: Path) -> tuple[Path | None, dict[str, Any]]:
    """The settings that Isaac Lab and mjlab leave in a run's folder, if they are near."""
    path = beside(file, ["env.yaml", "params/env.yaml"])
    return path, read_yaml(path) if path else {}


def action_clip(file: Path, notes: list[str]) -> dict[str, Any]:
    """The bound that rsl_rl's wrapper put on the network's output, which no export holds."""
    path = beside(file, ["agent.yaml", "params/agent.yaml"])
    if type(most := path and read_yaml(path).get("clip_actions")) not in (int, float):
        return {}
    notes.append(f"Actions are clipped to ±{most:g}, as `clip_actions` in {path} says.")
    return {"action_clip": (-most, most)}  # type: ignore[operator]


def trained_goals(file: Path, usual: dict[str, Any], trainer: str, notes: list[str]) -> dict:
    path, content = environment(file)
    if goals := goal_ranges(content):
        notes.append(f"The goals of training are those in {path}.")
    else:
        notes.append(
            f"{file.name} states no goals of training, and no params/env.yaml near it does, so "
            f"they are the defaults of {trainer}'s velocity task."
        )
    return goals or usual


def _only(parts: dict[str, Any], usual: str, key: str, path: Path) -> Any:
    if usual not in parts and len(parts) != 1:
        raise InputError(f"{path}: `{key}` needs an entry `{usual}`, or else just one.")
    return parts[usual] if usual in parts else next(iter(parts.values()))
