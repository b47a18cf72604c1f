"""The metadata that mjlab writes into its ONNX files: lists with commas, to three decimals."""

from typing import Any

from realgap.core.errors import InputError, brief
from realgap.importers.policies.files import dig, unknown_term
from realgap.importers.policies.given import Given
from realgap.importers.policies.isaac import action_clip, environment, trained_goals
from realgap.importers.policies.joints import by_joint
from realgap.importers.policies.unitree import STANDING

# By the names that its velocity task gives them. Its velocities are the IMU's own sensors.
TERMS: dict[str, dict[str, Any]] = {
    "base_lin_vel": {"term": "velocity"},
    "base_ang_vel": {"term": "gyro"},
    "projected_gravity": {"term": "gravity", "frame": "base"},
    "command": {"term": "goal"},
    "joint_pos": {"term": "joint_offsets"},
    "joint_vel": {"term": "joint_velocities"},
    "actions": {"term": "last_action"},
    "phase": {"term": "clock", "standing": STANDING},  # unitree_rl_mjlab's
}
READ = {"action_scale", "observation_names", "observation_terms_flatten_history_dim"}
READ |= {f"observation_terms_{key}" for key in ("scale", "clip", "history_length")}
USUAL_RATE = 50.0  # Hz
USUAL_GOALS = {"velocity_x": (-1.0, 1.0), "velocity_y": (-1.0, 1.0), "yaw_rate": (-0.5, 0.5)}


def from_metadata(given: Given) -> dict[str, Any] | None:
    path, network, joints, notes = given.policy, given.network, given.joints, given.notes
    if given.config or "observation_names" not in network.metadata:
        return None

    def words(key: str) -> list[str]:
        if key not in network.metadata:
            raise InputError(f"{path}: its metadata lacks `{key}`. Give --config.")
        return [word.strip() for word in network.metadata[key].strip("[]").split(",")]

    def numbers(key: str) -> Any:
        """One number, or a list. An entry with semicolons is a list itself."""
        try:
            rows = [[float(part) for part in word.split(";")] for word in words(key)]
        except ValueError:
            shown = brief(network.metadata[key])
            raise InputError(f"{path}: `{key}` in its metadata is no list: {shown}.") from None
        values = [row[0] if len(row) == 1 else row for row in rows]
        return values[0] if len(values) == 1 else values

    for name in (order := words("observation_names")):
        if name not in TERMS:
            raise unknown_term(name, list(TERMS), path)
    names, (place, settings) = joints.named(words("joint_names"), path), environment(path)
    whole = len(names) == network.actions
    driven = names if whole else [name for name in names if name in joints.driven]
    found: dict[str, Any] = {"joints": driven}
    found["home"] = by_joint(names, numbers("default_joint_pos"), "default_joint_pos", path)
    for ours, key in {"kp": "joint_stiffness", "kd": "joint_damping"}.items():
        found[ours] = by_joint(driven, numbers(key), key, path)
    found["action_scale"] = by_joint(driven, numbers("action_scale"), "action_scale", path)
    if 1.0 in found["kp"].values() and not any(found["kd"].values()):  # a torque motor's gain
        found["kp"] = found["kd"] = None
    terms = [TERMS[name] | ({"joints": names} if "joint" in name else {}) for name in order]
    for ours, key in {"scale": "scale", "clip": "clip", "history": "history_length"}.items():
        if (key := f"observation_terms_{key}") in network.metadata:
            values = numbers(key) if len(order) > 1 else [numbers(key)]
            for term, value in zip(
                terms, by_joint(order, values, key, path).values(), strict=False
            ):
                term[ours] = value or 1 if ours == "history" else value
    if "phase" in order:
        groups = (dig(settings, "observations", group, "terms") for group in ("actor", "policy"))
        period = dig(next(filter(None, groups), None), "phase", "params", "period")
        if not isinstance(period, int | float) or period <= 0:
            raise InputError(
                f"{path}: the policy observes `phase`, a clock whose period its metadata does not "
                "state. Give its deploy.yaml as --config, or keep params/env.yaml beside it."
            )
        terms[order.index("phase")]["frequency"] = 1 / period
    step, decimation = dig(settings, "sim", "mujoco", "timestep"), dig(settings, "decimation")
    if isinstance(step, float) and isinstance(decimation, int) and step * decimation > 0:
        found["rate"] = 1 / (step * decimation)
        notes.append(f"The rate is that in {place}.")
    else:
        found["rate"] = USUAL_RATE
        notes.append(f"The metadata states no rate, so it is mjlab's usual {USUAL_RATE:g} Hz.")
    wiring = {key for key in network.metadata if key.startswith(("action_", "observation_"))}
    if unread := sorted(wiring - READ):
        notes.append(
            f"Warning: this metadata is not mjlab's own, so is unread: {', '.join(unread)}."
        )
    if "command" in order:
        found["goals"] = trained_goals(path, USUAL_GOALS, "mjlab", notes)
    return found | {"observation": terms} | action_clip(path, notes)
