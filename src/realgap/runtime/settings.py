"""The `[deploy]` table of realgap.toml. The runtime itself never imports this."""

from os import PathLike
from typing import Annotated, Any, Literal

from pydantic import AllowInfNan, Field, field_validator

from realgap.runtime.setup import Setup
from realgap.schema import Table

Bound = Annotated[float, AllowInfNan()]
Gain = Annotated[float, Field(ge=0)]
Size = Annotated[float, Field(gt=0)]
Ranges = Annotated[list[Size], Field(min_length=3, max_length=3)]
Topic = Literal["joint_states", "goal", "imu", "odometry", "image", "depth"]
Registers = dict[Literal["p", "i", "d"], Annotated[int, Field(ge=0)]]


class DeploySettings(Table):
    driver: str | None = Field(
        default=None,
        description="How to reach the robot. "
        '"udp:HOST:PORT", "serial:DEVICE", "feetech:DEVICE", "dynamixel:DEVICE", '
        '"unitree:ROBOT:INTERFACE", "ros2", "can:CHANNEL", "file.py:Class", or an installed '
        'driver\'s "NAME:ADDRESS".',
    )
    stop: dict[str, Literal["hold", "damp", "off"]] | None = Field(
        default=None,
        description='The safe stop: "hold", "damp" or "off", or a table of them by joint. Servos '
        "hold by default. Torque motors and rotors have no default.",
    )
    stop_time: float = Field(
        default=Setup.stop_time,
        ge=0,
        le=600,
        description="s for which the stop is commanded, before the device is left to its own.",
    )
    stop_kp: dict[str, Gain] | None = Field(
        default=None,
        description="N m/rad with which a torque motor holds: a number, or a table by joint. "
        "Without it, a soft one that is stable for the model's inertia.",
    )
    stop_kd: dict[str, Gain] | None = Field(
        default=None,
        description="N m s/rad with which it holds or damps, likewise; and with which a servo that "
        "takes gains damps.",
    )
    effort: float = Field(
        default=Setup.effort, ge=0, le=1, description="The share of each motor's effort to use."
    )
    ramp: float = Field(
        default=Setup.ramp, ge=0, le=60, description="s in which the commands fade in."
    )
    approach_speed: float = Field(
        default=Setup.approach_speed,
        ge=0,
        description="rad/s (a tenth of it in m/s) at which position servos first go home. At 0 "
        "they start where they are.",
    )
    pause: float = Field(
        default=Setup.pause,
        ge=0,
        le=600,
        description="s for which they then stay there, as while a humanoid is set down.",
    )
    read_time: float | None = Field(
        default=None, gt=0, description="s to wait for the readings. Without it, half a period."
    )
    dropped_reads: int = Field(
        default=Setup.dropped_reads,
        ge=0,
        description="Reads in a row that may lack a sample. The last command is repeated.",
    )
    frozen_time: float | None = Field(
        default=None,
        gt=0,
        description="s for which all readings may stay exactly the same. Set it for noisy sensors.",
    )
    max_late: float = Field(
        default=Setup.max_late, gt=0, description="s by which the loop may fall behind."
    )
    timeout: float | None = Field(
        default=None,
        gt=0,
        description="s without a command after which the device stops by itself. Without it, two "
        "periods more than `max_late`, and at least 0.1.",
    )
    max_tilt: float | None = Field(
        default=None, gt=0, description="rad from upright. Without it 1, or 2 for a flyer."
    )
    camera: str | None = Field(
        default=None,
        description="For a policy that sees: OpenCV's number or device for the camera, or a video "
        "file. Without it, the driver gives the pictures.",
    )
    camera_field: float | None = Field(
        default=None,
        gt=0,
        lt=180,
        description="The angle from top to bottom of that camera's whole picture, in °.",
    )
    camera_timeout: float = Field(
        default=Setup.camera_timeout, gt=0, description="s for which a picture may stand."
    )
    baud: int = Field(default=Setup.baud, gt=0, description="Of a serial device or a CAN bus.")
    calibration: str = Field(
        default=Setup.calibration,
        description='LeRobot\'s calibration of bus servos. "auto" takes it from Feetech servos '
        'that hold one, and "servos" from any; or give LeRobot\'s id of the robot, or its file. '
        'With "none", count 2048 is 0 rad.',
    )
    servo_gains: dict[str, Registers] | None = Field(
        default=None,
        description="The gain registers of bus servos, as { p = 16, i = 0, d = 32 } or a table of "
        "those by joint. Without it, those of the fit's logs; or else LeRobot's on Feetech servos "
        "that it calibrated; or else their own.",
    )
    servo_kp: dict[str, Annotated[float, Field(gt=0)]] | None = Field(
        default=None,
        description="N m/rad that position servos really have, by which `effort` is limited: a "
        "number, or a table by joint. Without it, the fit's or else the model's.",
    )
    servo_kd: dict[str, Annotated[float, Field(gt=0)]] | None = Field(
        default=None,
        description="N m s/rad for a drive that takes gains, where the model damps only in the "
        "joint: a number, or a table by joint.",
    )
    holding_torque: dict[str, Gain] | None = Field(
        default=None,
        description="N m that `effort` must leave a position servo, likewise. Without it, what "
        "the robot's weight needs.",
    )
    torque_constant: dict[str, Annotated[float, Field(gt=0)]] | None = Field(
        default=None,
        description="N m/A of Dynamixel servos: a number, or a table by joint. Torque control and "
        "the reading of efforts need it.",
    )
    ids: dict[str, Annotated[int, Field(ge=0, le=252)]] = Field(
        default={}, description="Each joint's servo. Without it 1, 2, ... in the model's order."
    )
    stream_rate: float = Field(
        default=Setup.stream_rate,
        gt=0,
        le=2000,
        description="Hz at which `unitree` and `can` repeat each command, and at which they and "
        "`ros2` listen.",
    )
    motor_models: dict[str, str] | None = Field(
        default=None,
        description='Of CAN motors, such as "AK80-9", "DM4310" or "RS02": a name, or a table '
        "by joint.",
    )
    motor_ranges: dict[str, Ranges] | None = Field(
        default=None,
        description="A table by joint of [rad, rad/s, N m], the ends of a CAN motor's scales, "
        "where its firmware's are not its model's.",
    )
    controllers: dict[str, list[str]] | None = Field(
        default=None,
        description="For `ros2`: by each controller's topic, its joints in its own order. Without "
        'it, "/joint_trajectory_controller/joint_trajectory" has all.',
    )
    topics: dict[Topic, str] | None = Field(
        default=None,
        description='For `ros2`: the topics to read. `joint_states` is "/joint_states" and `goal` '
        '"/cmd_vel" unless named; `imu`, `odometry`, `image` and `depth` are read only if named.',
    )
    limits: dict[str, tuple[Bound, Bound]] = Field(
        default={},
        description='The guard\'s limits by channel, as in "*.velocity" = [-8, 8]. They replace '
        "the model's. Those of a command can only narrow it.",
    )
    scales: dict[str, float] = Field(
        default={},
        description="The model's units in one of the device's, for a joint or a channel. -1 "
        "reverses it.",
    )
    zeros: dict[str, float] = Field(
        default={}, description="What a joint reads at the model's zero, once scaled."
    )

    @field_validator("camera", "calibration", mode="before")
    @classmethod
    def _numbered(cls, given: Any) -> Any:
        if type(given) is int or isinstance(given, PathLike):
            return str(given)
        return given

    @field_validator(
        *("stop", "stop_kp", "stop_kd", "torque_constant", "servo_kp", "servo_kd"),
        *("holding_torque", "motor_models", "motor_ranges"),
        mode="before",
    )
    @classmethod
    def _by_joint(cls, given: Any) -> Any:
        table = given if isinstance(given, dict) else {"*": given}
        return {k: v.strip().lower() if isinstance(v, str) else v for k, v in table.items()}

    @field_validator("servo_gains", mode="before")
    @classmethod
    def _for_all(cls, given: Any) -> Any:
        by_joint = isinstance(given, dict) and all(isinstance(v, dict) for v in given.values())
        tables = given if by_joint else {"*": given}
        return {
            joint: {k.lower(): v for k, v in own.items()} if isinstance(own, dict) else own
            for joint, own in tables.items()
        }
