"""The example robots and their hidden twins."""

from pathlib import Path

from realgap.core.errors import unknown

EXAMPLES = Path(__file__).parent / "examples"
ROBOTS: dict[str, tuple[str, dict]] = {
    "swing-up": ("pendulum.urdf", {"control": "torque", "passive": ["elbow"]}),
    "reach": ("arm.xml", {}),
    "walk": ("quadruped.xml", {}),
    "fly": ("drone.xml", {}),
    "navigate": ("rover.xml", {}),
    "drive": ("car.xml", {}),
    "lift": ("gripper_arm.xml", {}),
    "pick-place": ("gripper_arm.xml", {}),
    "insert": ("gripper_arm.xml", {}),
    "push": ("arm.xml", {}),
    "rope": ("arm.xml", {}),
    "balance": ("two_wheeler.xml", {"control": "velocity"}),
    "get-up": ("quadruped.xml", {}),
    "rotate": ("hand.xml", {}),
}
# Further robots for a task, each named as a demo and a Gymnasium id are.
OTHERS = {"walk-biped": ("walk", "biped.xml"), "walk-hexapod": ("walk", "hexapod.xml")}


def example(name: str) -> tuple[str, Path, dict]:
    """The task, the model and the [robot] settings of one of `ROBOTS` or `OTHERS`."""
    if name in OTHERS:
        return OTHERS[name][0], EXAMPLES / OTHERS[name][1], {}
    if name not in ROBOTS:
        raise unknown("task", name, [*ROBOTS, *OTHERS])
    return name, EXAMPLES / ROBOTS[name][0], ROBOTS[name][1]
