"""Presets for MuJoCo Playground's tasks: as its sim2sim scripts run them, or else as it trains."""

from typing import Any

from realgap.importers.policies.given import Given

OUTPUT = "continuous_actions"  # what Playground's notebook names the output of its ONNX files
ON_THE_BASE = [{"term": "velocity"}, {"term": "gyro"}, {"term": "gravity"}]
GOAL, LAST = {"term": "goal"}, {"term": "last_action"}
JOINTS: list[dict[str, Any]] = [{"term": "joint_offsets"}, {"term": "joint_velocities"}]
CLOCK = {"term": "clock", "frequency": 1.5, "phases": [0.0, 0.5], "first": "cos"}
STANDING = {"standing": 0.01, "standing_values": [-1.0, -1.0, 0.0, 0.0]}  # both phases at π
# Playground's environments store an action only after they have made the next observation.
UP, LATE = {"term": "up"}, LAST | {"delay": 1}
GOALS = "velocity_x", "velocity_y", "yaw_rate"
USUAL = {"rate": 50, "home": "home", "action_scale": 0.5, "overshoot": False}
USUAL |= {"kp": "model", "kd": "model"}
NEWEST_FIRST = {"history_order": "newest first", "history_start": "zeros", "action_scale": 0.3}
GO1 = {"home": [0.1, 0.9, -1.8, -0.1, 0.9, -1.8] * 2, "kp": 35}  # Menagerie's has others.


def _joystick(goals: tuple[float, float, float], terms: list, **own: Any) -> dict[str, Any]:
    ranges = {name: (-most, most) for name, most in zip(GOALS, goals, strict=True)}
    return USUAL | {"goals": ranges, "observation": [*ON_THE_BASE, *terms]} | own


def _stacked(steps: int, gyro: dict, goal: dict, **own: Any) -> dict[str, Any]:
    """The OP3's and Barkour's, which see whole past steps."""
    terms = [{"term": "gyro"} | gyro, UP, GOAL | goal, JOINTS[0], LATE]
    ranges = dict(zip(GOALS, [(-0.6, 1.5), (-0.8, 0.8), (-0.7, 0.7)], strict=True))
    stacked = {"observation": [term | {"history": steps} for term in terms], "goals": ranges}
    return USUAL | NEWEST_FIRST | stacked | {"history_layout": "by step"} | own


def _humanoid(goals: Any, clock: Any = (), joints: Any = (), **own: Any) -> dict[str, Any]:
    terms = [GOAL, *(term | dict(joints) for term in JOINTS), LAST, CLOCK | dict(clock)]
    return _joystick(goals, terms, **own)


# By name: the network's numbers of inputs and outputs, and the description.
PRESETS: dict[str, tuple[tuple[int, int], dict[str, Any]]] = {
    "playground-go1": ((48, 12), _joystick((1.5, 0.8, 1.2), [*JOINTS, LAST, GOAL], **GO1)),
    "playground-go1-getup": (
        (42, 12),
        USUAL
        | GO1
        | {"task": "get-up", "action_offset": "position"}
        | {"observation": [*ON_THE_BASE[1:], *JOINTS, LATE]},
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
    "playground-op3": (
        (147, 20),
        _stacked(3, {}, {}, home="stand_bent_knees", kp=21.1, joint_damping=1.084),
    ),
    "playground-barkour": (
        (465, 12),
        _stacked(
            15,
            {"columns": [2], "scale": 0.25},
            {"scale": [2, 2, 0.25]},
            kp=35,
            joint_damping=0.5239,
            command_clip=[(-0.7, 0.52), (-1.0, 2.1), (0.05, 2.1)] * 4,
        ),
    ),
    "playground-spot": (
        (81, 12),
        _joystick((1, 0.8, 1), [], kp=300, joint_damping=1.0, **NEWEST_FIRST)
        | {
            "observation": [
                {"term": "gyro"},
                UP,
                JOINTS[0],
                {"term": "joint_errors", "history": 3},
                {"term": "site_positions", "sites": ["FL", "FR", "HL", "HR"]},
                LATE,
                GOAL,
            ]
        },
    ),
}


def from_sizes(given: Given) -> dict[str, Any] | None:
    sizes = given.network.inputs, given.network.actions
    name = next((name for name, (own, _) in PRESETS.items() if own == sizes), None)
    if given.config or not name or given.network.output != OUTPUT:
        return None
    given.notes.append(
        f"The network has the output and the sizes of {name}, so that preset stands in for a "
        "description. If the task was changed for its training, give --config."
    )
    return PRESETS[name][1]
