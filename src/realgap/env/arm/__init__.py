"""An arm at a table, for manipulation tasks."""

from realgap.env.arm.arm import Arm, firm_gains
from realgap.env.arm.compliance import Compliance
from realgap.env.arm.grasping import Grasp
from realgap.env.arm.gripper import Gripper, find_gripper
from realgap.env.arm.hand import BareHand, find_hand, hand_of
from realgap.env.arm.placing import Destination
from realgap.env.arm.steering import Steering, holding
from realgap.env.arm.workspace import along

__all__ = [
    "Arm",
    "BareHand",
    "Compliance",
    "Destination",
    "Grasp",
    "Gripper",
    "Steering",
    "along",
    "find_gripper",
    "find_hand",
    "firm_gains",
    "hand_of",
    "holding",
]
