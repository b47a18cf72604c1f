"""The example robots and their hidden twins."""

from pathlib import Path

EXAMPLES = Path(__file__).parent / "examples"
ROBOTS: dict[str, tuple[str, dict]] = {
    "swing-up": ("pendulum.urdf", {"control": "torque", "passive": ["elbow"]}),
    "reach": ("arm.xml", {}),
    "walk": ("quadruped.xml", {}),
    "fly": ("drone.xml", {}),
    "navigate": ("rover.xml", {}),
    "lift": ("gripper_arm.xml", {}),
    "insert": ("gripper_arm.xml", {}),
    "push": ("arm.xml", {}),
    "balance": ("two_wheeler.xml", {"control": "velocity"}),
    "get-up": ("quadruped.xml", {}),
}
