"""Match a policy's joints, given by name or by motor number, with the model's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import mujoco

from realgap.core.errors import InputError, unknown
from realgap.core.robot import Robot
from realgap.importers.document import read_xml
from realgap.importers.drives import on_joint, read_drive
from realgap.importers.flatten import Source
from realgap.importers.inertia import repair_inertias
from realgap.importers.mjcf import read_mjcf
from realgap.importers.notes import Notes
from realgap.importers.policies.description import Description
from realgap.sim.meshes import lighten

# The motors of Unitree's SDK, for robots whose models often list them in another order.
LEGS = [f"{leg}_{part}" for leg in ("fr", "fl", "rr", "rl") for part in ("hip", "thigh", "calf")]
ARM = ("shoulder_pitch", "shoulder_roll", "shoulder_yaw", "elbow")
H1 = [f"{side}_{part}" for side in ("right", "left") for part in ("hip_roll", "hip_pitch", "knee")]
H1 += ["torso", "left_hip_yaw", "right_hip_yaw", "not_use", "left_ankle", "right_ankle"]
H1 += [f"{side}_{part}" for side in ("right", "left") for part in ARM]
WHEELS = [f"{leg}_wheel" for leg in ("fr", "fl", "rr", "rl")]
APPENDAGE = re.compile(r"(?i)hand|finger|thumb|index|middle|_ring|pinky|little|head|neck")


@dataclass(frozen=True, eq=False)
class Joints:
    """The project's robot, and its model file as the user wrote it."""

    robot: Robot
    model: mujoco.MjModel
    passive: Sequence[str] = ()  # those that the user keeps from any policy

    @staticmethod
    def of(robot: Robot, file: Path, passive: Sequence[str] = ()) -> "Joints":
        source, notes = Source(file), Notes()
        with source.blamed(notes):
            lighten(spec := read_mjcf(read_xml(file), source, notes))
            repair_inertias(spec, notes)
            return Joints(robot, spec.compile(), passive)

    @property
    def names(self) -> list[str]:
        return [joint.name for joint in self.robot.joints]

    @property
    def driven(self) -> list[str]:
        """In the order of the model's joints."""
        return [a.name for a in self.robot.driven if a.name in self.names]

    @property
    def actuated(self) -> list[str]:
        """In the order of the model file's actuators, passive ones included."""
        model = self.model
        joints = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]
        return list(dict.fromkeys([*(model.joint(j).name for j in joints), *self.driven]))

    def find(self, name: str) -> str | None:
        """The joint of this name, give or take its letter case, a namespace and "_joint"."""
        alike = [own for own in self.names if _plain(own) == _plain(name)]
        return name if name in alike else alike[0] if len(alike) == 1 else None

    def named(self, names: Sequence[str], source: object) -> list[str]:
        found = [self.find(name) or "" for name in names]
        if "" in found:
            raise unknown("joint", names[found.index("")], self.names, str(source))
        if twice := [name for name in found if found.count(name) > 1]:
            raise InputError(f"{source} lists the joint {twice[0]} twice. Keep one.")
        return found

    def motors(self, numbers: Sequence[int]) -> dict[int, str]:
        """The joint at each of Unitree's motor numbers, as far as the model has them.

        A robot that lacks some of its family's motors, such as a G1 with 23, leaves gaps.
        """
        if all(map(self.find, LEGS)):
            wheels = [self.find(name) or self.find(name[:3] + "foot") for name in WHEELS]
            order = [*map(self.find, LEGS), *wheels]
        elif all(map(self.find, [*H1[:6], *H1[7:9], *H1[10:12]])):
            order = list(map(self.find, H1))
        else:
            # Hands have a bus of their own, and a head's motors come last.
            body = [name for name in self.actuated if not APPENDAGE.search(name)]
            for names in (self.actuated, body):
                if len(numbers) == len(names):
                    return dict(zip(sorted(numbers), names, strict=True))
            order = [*body, *(name for name in self.actuated if name not in body)]
        return {number: name for number, name in enumerate(order) if name}

    def numbered(self, numbers: Sequence[int], key: str, source: object) -> list[str]:
        motors = self.motors(numbers)
        if len(set(numbers)) < len(numbers):
            raise InputError(f"{source}: `{key}` lists a motor twice. Give each once.")
        if lacking := [number for number in numbers if number not in motors]:
            raise InputError(
                f"{source}: `{key}` has {len(numbers)} motors, among them number {lacking[0]}, and "
                f"the model has only {len(motors)}. Make the project from the policy's own robot."
            )
        return [motors[number] for number in numbers]

    def gains(self, key: str) -> dict[str, float]:
        """`kp` or `kd` of the model file's position servos, before the project's options."""
        model = self.model
        own = (read_drive(model, on_joint(model, model.joint(n).id), n) for n in self.driven)
        return {d.name: getattr(d, key) for d in own if d and d.mode == "position"}

    def keyframe(self, name: str, source: object) -> dict[str, float]:
        model = self.model
        if name not in (keys := [model.key(k).name for k in range(model.nkey)]):
            raise unknown("keyframe", name, keys, f"{source}, `home`")
        pose = model.key(name).qpos
        return {joint: float(pose[model.joint(joint).qposadr[0]]) for joint in self.names}


def resolved(description: Description, joints: Joints, source: object) -> Description:
    """With the model's own names, and each setting by joint as a table of those."""
    driven = joints.named(description.joints or joints.driven, f"{source}, `joints`")
    if idle := [name for name in driven if name in joints.passive]:
        raise InputError(
            f"The policy drives {idle[0]}, which is `passive` under [robot] in realgap.toml. "
            "Remove it from there."
        )

    def table(key: str) -> Any:
        value = getattr(description, key)
        if value is None or (key == "home" and isinstance(value, str)):
            return joints.keyframe(value, source) if value else {}
        if (key, value) == ("action_offset", "position"):
            return value
        if value == "model":
            return joints.gains(key)
        if not isinstance(value, dict):
            return by_joint(driven, value, key, source)
        found: dict[str, Any] = {}
        for pattern, each in value.items():
            exact = joints.find(pattern)
            matches = [exact] if exact else [n for n in joints.names if fnmatchcase(n, pattern)]
            if not matches:
                raise unknown("joint", pattern, joints.names, f"{source}, `{key}`")
            found |= dict.fromkeys(matches, each)
        return found

    keys = "home", "control", "kp", "kd", "action_scale", "action_offset", "command_clip"
    tables: dict[str, Any] = {key: table(key) or None for key in keys}
    for name, damping in table("joint_damping").items():
        more = max(damping - joints.model.joint(name).damping[0], 0.0)
        tables["kd"] = (kd := tables["kd"] or {}) | {name: kd.get(name, 0.0) + float(more)}
    tables["control"] = dict.fromkeys(driven, "position") | (tables["control"] or {})
    if lacking := [name for name in driven if name not in (tables["action_scale"] or {})]:
        raise InputError(f"{source}: `action_scale` has no value for {lacking[0]}. Add one.")
    bounds = [*(tables["command_clip"] or {}).values(), description.action_clip or (0, 0)]
    if any(low > high for low, high in (*bounds, *description.goals.values())):
        raise InputError(f"{source}: a clip or a goal's range must give its lowest value first.")
    terms = [
        term.model_copy(
            update={
                key: joints.named(names, f"{source}, {term.term}")
                for key in ("joints", "zeroed")
                if (names := getattr(term, key))
            }
        )
        for term in description.observation
    ]
    return description.but(joints=driven, observation=terms, joint_damping=None, **tables)


def by_joint(names: Sequence[str], values: Any, key: str, source: object) -> dict[str, Any]:
    """A list, or one value for all, as a table."""
    values = values if isinstance(values, list) else [values] * len(names)
    if len(values) != len(names):
        raise InputError(f"{source}: `{key}` has {len(values)} values, for {len(names)} joints.")
    return dict(zip(names, values, strict=True))


def _plain(name: str) -> str:
    return re.sub(r"^.*/|_joint$", "", name.strip().lower())
