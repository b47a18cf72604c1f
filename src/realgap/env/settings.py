"""The `[task]` table of realgap.toml."""

from typing import Literal

from pydantic import Field, PositiveFloat

from realgap.schema import Table

Goal = Literal["velocity_x", "velocity_y", "yaw_rate"]


class TaskSettings(Table):
    name: str | None = Field(
        default=None,
        description='What to learn: a built-in task, or your own as "file.py:function". '
        "Without it, the project can still check, identify and predict.",
    )
    tip_body: str | None = Field(
        default=None,
        description="The link that carries the tip, or for an arm at a table any fingers.",
    )
    tip: tuple[float, float, float] | None = Field(
        default=None,
        description="The tip, or where the fingertips meet, in that link's frame, in m.",
    )
    feet: list[str] | None = Field(
        default=None, description="For walk and get-up: the links that are feet."
    )
    terrain: Literal["flat", "rough"] = Field(
        default="flat", description='For walk: "flat" or "rough".'
    )
    top_speed: tuple[PositiveFloat, ...] | None = Field(
        default=None,
        min_length=2,
        max_length=3,
        description="The fastest goals. For walk: forward and sideways in m/s, and turning in "
        "rad/s. For balance: forward and turning.",
    )
    goal_ranges: dict[Goal, tuple[float, float]] | None = Field(
        default=None,
        description="For walk: the lowest and highest of velocity_x, velocity_y or yaw_rate, in "
        "place of ±`top_speed`.",
    )
    cadence: PositiveFloat | None = Field(
        default=None, description="For walk and rotate: strides, or strokes, a second."
    )
    arms: Literal["held", "free"] = Field(
        default="held",
        description="For walk on two legs: whether servos hold the arms and head at `home`, or the "
        "policy may move them.",
    )
    twins: dict[str, str] | None = Field(
        default=None,
        description="For walk, balance and get-up: each left joint's right twin. Empty turns "
        "symmetry off.",
    )
    stepping_pattern: bool = Field(
        default=True,
        description="A hint for walk: actions correct a stepping pattern made from the legs' "
        "kinematics. Without it they move the joints about `home`.",
    )
    lqr_funnel: bool = Field(
        default=True,
        description="A hint for swing-up: the policy sees what an LQR would do near the top, and "
        "half of its training episodes start on their way there.",
    )
    approach_funnel: bool = Field(
        default=True,
        description="A hint for lift, pick-place, insert and push: the policy is shown, and "
        "rewarded for, a way that leads over its target and then down. In the first two, some "
        "episodes start at the object.",
    )
    carry_path: bool = Field(
        default=True,
        description="A hint for pick-place: the policy is shown a way to the object, up, across "
        "and down. Its actions are rewarded for following that, and for shutting and opening the "
        "fingers at its ends.",
    )
    push_line: bool = Field(
        default=True,
        description="A hint for push: the tool's target is behind the box, and it sees and moves "
        "along and across the line from the box to the goal. Without it, its target is the box, "
        "and it uses the world's axes.",
    )
    homing_pattern: bool = Field(
        default=True,
        description="A hint for get-up: once the trunk is the right way up, actions correct a "
        "motion that leads the legs into a crouch, and from there to `home`.",
    )
    finger_gait: bool = Field(
        default=True,
        description="A hint for rotate: actions correct a periodic gait made from the fingers' "
        "kinematics. Without it they move the joints about `home`.",
    )
    fingertips: list[str] | None = Field(
        default=None, description="For rotate: the last link of each finger."
    )
    held: str | None = Field(
        default=None,
        description="For rotate: the loose body to turn. By default the one over the palm, or "
        "else a cube is added.",
    )
    wheels: list[str] | None = Field(
        default=None, description="For navigate and balance: the wheels' joints."
    )
    track_width: PositiveFloat | None = Field(
        default=None, description="For drive: the width within which the car's middle stays, in m."
    )
    speed_limit: PositiveFloat | None = Field(
        default=None, description="For drive: the speed at which the throttle fades out, in m/s."
    )
    pure_pursuit: bool = Field(
        default=True,
        description="A hint for drive: actions correct a cautious pure-pursuit controller. Without "
        "it they are the steering and the throttle.",
    )
    commands: Literal["tool", "joint"] = Field(
        default="tool",
        description="For an arm at a table: whether actions move the tool through space, while it "
        "points down, or each joint. Either way the exported step commands the joints.",
    )
    pads: bool = Field(
        default=True,
        description="For an arm at a table: use two plain pads, not the fingers' own shapes.",
    )
    cable: str | None = Field(
        default=None,
        description="For rope: the name of the model file's own cable, if the arm holds one.",
    )
    cable_length: float | None = Field(
        default=None,
        ge=0.05,
        le=3,
        description="For rope: without a `cable`, the length of the one that is clamped at `tip`, "
        "in m.",
    )
    cable_mass: PositiveFloat | None = Field(
        default=None, description="For rope: that cable's mass in kg. By default 0.06 a metre."
    )
    force_limit: PositiveFloat = Field(
        default=10.0, description="For insert: the most that the peg may press on anything, in N."
    )
    place_in: Literal["bin", "target"] = Field(
        default="bin",
        description="For pick-place: whether the object goes into a bin, or onto a target on the "
        "table.",
    )
    bin_size: tuple[PositiveFloat, PositiveFloat] | None = Field(
        default=None,
        description="For pick-place: the square bin's inner width and its height, in m. By default "
        "1.25 and 0.4 times the fingers' opening.",
    )
    camera: Literal["colour", "depth", "both"] | None = Field(
        default=None,
        description="For lift and pick-place: find the object with a camera of this kind, not a "
        "pose estimator.",
    )
    camera_body: str | None = Field(
        default=None,
        description='The link that carries the camera, or "world". By default the hand.',
    )
    camera_position: tuple[float, float, float] | None = Field(
        default=None, description="The lens in that link's frame, in m."
    )
    camera_target: tuple[float, float, float] | None = Field(
        default=None, description="A point at the middle of the picture, in that link's frame."
    )
    camera_up: tuple[float, float, float] | None = Field(
        default=None, description="A direction that points up in the picture, in that link's frame."
    )
    camera_field: float = Field(
        default=70.0,
        ge=20,
        le=120,
        description="The angle from top to bottom of the picture, in °.",
    )
    camera_size: int = Field(
        default=64, ge=16, le=256, description="The side of the square picture that a policy sees."
    )
    channels: list[str] | None = Field(
        default=None,
        description="What the robot can measure while a policy runs, as patterns of log columns: "
        '["*.position", "imu.*"]. By default velocities too, unless the fitted logs lack them.',
    )
    history: int | None = Field(
        default=None,
        ge=0,
        le=100,
        description="How many past readings the policy sees, so that it can adapt to its robot.",
    )
    weights: dict[str, float] = Field(
        default={}, description="Reward terms whose weight differs from the task's own."
    )
    terms: dict[str, str] = Field(
        default={},
        description='Reward terms of your own, as name = "file.py:function". Weight 1 by default.',
    )
