"""An arm with a gripper at a table, for manipulation tasks."""

from realgap.env.arm.arm import Arm, firm_gains
from realgap.env.arm.gripper import Gripper, find_gripper
from realgap.env.arm.steering import Steering
from realgap.env.arm.workspace import along

__all__ = ["Arm", "Gripper", "Steering", "along", "find_gripper", "firm_gains"]
