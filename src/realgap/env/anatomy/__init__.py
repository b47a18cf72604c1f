"""Find a robot's tip, feet, wheels and symmetry from its model."""

from realgap.env.anatomy.body import (
    base_height,
    compiled,
    fallen_pose,
    footprint,
    joint_mirror,
    require_base,
    require_solid_base,
    sole,
    solid_geoms,
    twins,
)
from realgap.env.anatomy.car import Vehicle, car_drives
from realgap.env.anatomy.fingers import Hand, fingertips
from realgap.env.anatomy.legs import (
    Legs,
    feet,
    joints_above,
    limb_ends,
    sole_centres,
    standing_geoms,
)
from realgap.env.anatomy.tips import (
    last_link,
    named_tip,
    reachable,
    swing_extremes,
    tip_link,
    tip_of,
    tool_tip,
)
from realgap.env.anatomy.wheeled import Axle, wheels

__all__ = [
    "Axle",
    "Hand",
    "Legs",
    "Vehicle",
    "base_height",
    "car_drives",
    "compiled",
    "fallen_pose",
    "feet",
    "fingertips",
    "footprint",
    "joint_mirror",
    "joints_above",
    "last_link",
    "limb_ends",
    "named_tip",
    "reachable",
    "require_base",
    "require_solid_base",
    "sole",
    "sole_centres",
    "solid_geoms",
    "standing_geoms",
    "swing_extremes",
    "tip_link",
    "tip_of",
    "tool_tip",
    "twins",
    "wheels",
]
