"""The `[robot]` table of realgap.toml."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from realgap.schema import Table

Control = Literal["torque", "position", "velocity"]


class RobotOptions(Table):
    """What overrides the model file. Each description is the comment above that setting."""

    model: str = Field(
        default="model/robot.xml",
        description="The robot's MJCF file, relative to this one. You may edit it.",
    )
    control: Control | dict[str, Control] | None = Field(
        default=None,
        description='What a joint\'s command is: "torque", "position" or "velocity", or a '
        "table of those by joint name. Without it, the model's own actuators stand.",
    )
    kp: PositiveFloat | dict[str, PositiveFloat] | None = Field(
        default=None,
        description="Position gain in N m/rad or N/m: one number, or a table by joint name.",
    )
    kd: NonNegativeFloat | dict[str, NonNegativeFloat] | None = Field(
        default=None,
        description="Velocity gain in N m s/rad or N s/m: one number, or a table by joint name.",
    )
    max_effort: PositiveFloat | dict[str, PositiveFloat] | None = Field(
        default=None,
        description="The most torque (N m) or force (N) that a policy may use: "
        "one number, or a table by joint name.",
    )
    limits: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = Field(
        default={},
        description="The lowest and the highest command of a policy, by actuator, in place of the "
        "model's.",
    )
    overshoot: bool = Field(
        default=False,
        description="Let position targets pass a joint's range, to get torque near a stop. "
        "`max_effort` then bounds them.",
    )
    rate: float = Field(default=50.0, gt=0, description="How often the policy runs, in Hz.")
    base: Literal["fixed", "floating"] | None = Field(
        default=None,
        description='Whether the base is "fixed" to the world or "floating". '
        "Without it, the model decides.",
    )
    continuous: list[str] = Field(
        default=[], description="Joints that turn without end, whatever range the model gives."
    )
    passive: list[str] = Field(
        default=[], description="Joints that a policy may not drive. A log still may."
    )
    home: dict[str, float] = Field(
        default={}, description="The resting pose in rad or m, where it differs from the model's."
    )
    rotors: list[Annotated[list[float], Field(min_length=3, max_length=3)]] | None = Field(
        default=None,
        min_length=2,
        description="For a model that has none: each rotor's [x, y, z] on the base, in m.",
    )
    max_thrust: PositiveFloat | None = Field(
        default=None, description="Each rotor's thrust at full throttle, in N."
    )
    torque_per_thrust: list[float] | None = Field(
        default=None,
        description="Each rotor's torque on the body per thrust, in m: "
        "negative where it spins anticlockwise, seen from above.",
    )

    def for_joint(self, key: str, joint: str) -> Any:
        """A setting that is one value for all joints, or a table by joint name."""
        value = getattr(self, key)
        return value.get(joint) if isinstance(value, dict) else value
