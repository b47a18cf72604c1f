"""Presets for MuJoCo Playground's joystick tasks, as its sim2sim scripts run them."""

from typing import Any

OUTPUT = "continuous_actions"  # what Playground's notebook names the output of its ONNX files
ON_THE_BASE = [{"term": "velocity"}, {"term": "gyro"}, {"term": "gravity"}]
GOAL, LAST = {"term": "goal"}, {"term": "last_action"}
JOINTS: list[dict[str, Any]] = [{"term": "joint_offsets"}, {"term": "joint_velocities"}]
CLOCK = {"term": "clock", "frequency": 1.5, "phases": [0.0, 0.5], "first": "cos"}
STANDING = {"standing": 0.01, "standing_values": [-1.0, -1.0, 0.0, 0.0]}  # both phases at π


def _joystick(goals: tuple[float, float, float], terms: list, **own: Any) -> dict[str, Any]:
    names = "velocity_x", "velocity_y", "yaw_rate"
    usual = {"rate": 50, "home": "home", "action_scale": 0.5, "overshoot": False}
    usual |= {"kp": "model", "kd": "model"}
    ranges = {name: (-most, most) for name, most in zip(names, goals, strict=True)}
    return usual | {"goals": ranges, "observation": [*ON_THE_BASE, *terms]} | own


def _humanoid(goals: Any, clock: Any = (), joints: Any = (), **own: Any) -> dict[str, Any]:
    terms = [GOAL, *(term | dict(joints) for term in JOINTS), LAST, CLOCK | dict(clock)]
    return _joystick(goals, terms, **own)


# By name: the network's numbers of inputs and outputs, and the description.
PRESETS: dict[str, tuple[tuple[int, int], dict[str, Any]]] = {
    "playground-go1": (
        (48, 12),
        _joystick(
            (1.5, 0.8, 1.2),
            [*JOINTS, LAST, GOAL],
            home=[0.1, 0.9, -1.8, -0.1, 0.9, -1.8] * 2,  # Menagerie's Go1 has another, and kp 100.
            kp=35,
        ),
    ),
    "playground-berkeley-humanoid": ((52, 12), _humanoid((1, 1, 1))),
    "playground-g1": ((103, 29), _humanoid((1, 0.5, 1), home="knees_bent")),
    "playground-t1": (
        (85, 23),
        _humanoid((1, 0.8, 1), STANDING, {"zeroed": ["AAHead_yaw", "Head_pitch"]}, action_scale=1),
    ),
    "playground-apollo": (
        (112, 32),
        _humanoid(
            (1.5, 0.8, 1.5),
            STANDING | {"frequency": (1.25, 1.75), "top_goal": 1.5},
            home="knees_bent",
        ),
    ),
}
