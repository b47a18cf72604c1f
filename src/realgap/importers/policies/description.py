"""What a network sees and does. It is realgap's TOML, and each trainer's file is read into it."""

import reprlib
import textwrap
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import tomlkit
from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, ValidationError

from realgap.core.errors import InputError, unknown
from realgap.importers.options import Control
from realgap.schema import Table

FORMAT_VERSION = 1
Range = tuple[float, float]
Value = TypeVar("Value")
Model = TypeVar("Model", bound=BaseModel)
PerJoint: TypeAlias = dict[str, Value] | list[Value] | Value
# Each term, and the keys that it takes beside the common ones.
COMMON = ("term", "columns", "delay", "scale", "clip", "history")
TERMS = {
    "velocity": ("frame",),
    "gyro": ("frame",),
    "gravity": ("frame",),
    "up": ("frame",),
    "accelerometer": (),
    "orientation": ("frame", "order"),
    "goal": (),
    "joint_offsets": ("joints", "zeroed"),
    "joint_positions": ("joints", "zeroed"),
    "joint_velocities": ("joints", "zeroed"),
    "joint_errors": (),
    "site_positions": ("sites",),
    "last_action": (),
    "clock": ("frequency", "top_goal", "phases", "first", "standing", "standing_values"),
    "constant": ("values",),
}


class Term(Table):
    term: str
    columns: list[NonNegativeInt] | None = Field(default=None, min_length=1)  # those that are kept
    delay: int = Field(default=0, ge=0, le=100)  # steps
    scale: float | list[float] = 1.0
    clip: Range | None = None
    history: int = Field(default=1, ge=1, le=100)  # values, the present one included
    frame: Literal["imu", "base"] = "imu"
    order: Literal["wxyz", "xyzw"] = "wxyz"
    joints: list[str] | None = Field(default=None, min_length=1)
    zeroed: list[str] = Field(default=[])  # joints that read as zero
    sites: list[str] | None = Field(default=None, min_length=1)
    # In Hz. A pair goes from a goal of zero to one whose norm is `top_goal`.
    frequency: PositiveFloat | tuple[PositiveFloat, PositiveFloat] | None = None
    top_goal: PositiveFloat = 1.0
    phases: list[float] = Field(default=[0.0], min_length=1)  # at the first step, in turns
    first: Literal["sin", "cos"] = "sin"
    standing: float = 0.0  # Under this norm of the goal, a clock reads `standing_values`.
    standing_values: float | list[float] = 0.0
    values: list[float] | None = Field(default=None, min_length=1)


class Description(Table):
    """Each field's description is the comment above it in the TOML."""

    format_version: int = Field(default=FORMAT_VERSION, le=FORMAT_VERSION)
    rate: float = Field(gt=0, le=10_000, description="How often the policy runs, in Hz.")
    joints: list[str] | None = Field(
        default=None,
        min_length=1,
        description="The joints that the network drives, in the order of its outputs. By default "
        "the model's. Any other is held at home. A setting by joint, below, is one value, a list "
        "in this order, or a table by name or pattern.",
    )
    home: PerJoint[float] | str | None = Field(
        default=None,
        description="The default pose, by joint or a keyframe's name. Without it, the project's.",
    )
    control: PerJoint[Control] = Field(
        default="position", description='By joint: "position", "velocity" or "torque".'
    )
    kp: PerJoint[Annotated[float, Field(gt=0)]] | Literal["model"] | None = Field(
        default=None,
        description='By joint, in N m/rad, or "model" for those of the model file\'s servos. '
        "Without it, the project's.",
    )
    kd: PerJoint[Annotated[float, Field(ge=0)]] | Literal["model"] | None = Field(
        default=None, description="Likewise, in N m s/rad."
    )
    joint_damping: PerJoint[Annotated[float, Field(ge=0)]] | None = Field(
        default=None,
        description="By joint: the damping that training gave the joints themselves. What the "
        "model's lack of it is added to `kd`.",
    )
    action_scale: PerJoint[float] = Field(
        description="By joint. A command is the offset plus this times the network's output."
    )
    action_offset: PerJoint[float] | Literal["position"] | None = Field(
        default=None,
        description='By joint, or "position" for the measured one. Without it, home for a '
        "position and otherwise zero.",
    )
    action_clip: Range | None = Field(
        default=None, description="Bounds on the network's output, which `last_action` reads too."
    )
    command_clip: PerJoint[Range] | None = Field(
        default=None, description="By joint: bounds on the command, if training had any."
    )
    overshoot: bool = Field(
        default=True,
        description="Whether a target past a joint's range adds torque, as in Isaac Lab, mjlab and "
        "legged_gym. Otherwise the drive clamps it to the model's ctrlrange, as in Playground.",
    )
    task: str | None = Field(
        default=None,
        description='The task that judges it. Without it, "walk" if it has `goals`, and otherwise '
        "the project's.",
    )
    goals: dict[Literal["velocity_x", "velocity_y", "yaw_rate"], Range] = Field(
        default={},
        description="The ranges of velocity_x, velocity_y and yaw_rate in training, over which it "
        "is validated. Without them, the project's.",
    )
    history_layout: Literal["by term", "by step"] = Field(
        default="by term",
        description="\"by term\" gives one term's whole history and then the next term's. "
        '"by step" gives all terms at one step and then at the next.',
    )
    history_order: Literal["oldest first", "newest first"] = Field(
        default="oldest first", description='Or "newest first".'
    )
    history_start: Literal["first reading", "zeros"] = Field(
        default="first reading", description='What fills the history at first. Or "zeros".'
    )
    scale_first: bool = Field(
        default=False, description="Whether a term's `scale` comes before its `clip`."
    )
    observation: list[Term] = Field(
        min_length=1,
        max_length=100,
        description=f"The network's input, in order. The terms are {', '.join(TERMS)}. Each may "
        "have a `scale`, a `clip` and a `history`; docs/adopt.md has their other keys.",
    )

    def but(self, **changes: Any) -> "Description":
        return self.model_copy(update=changes)


def validated(kind: type[Model], content: Any, source: object) -> Model:
    """`content` as that model, or an error that says where in `source` it is wrong."""
    try:
        return kind.model_validate(content)
    except ValidationError as errors:
        # Of a union's complaints, that which got furthest is about what the user meant.
        first = errors.errors()[0]["loc"][:1]
        error = max(
            (e for e in errors.errors() if e["loc"][:1] == first), key=lambda e: len(e["loc"])
        )
    keys = [str(key) for key in error["loc"] if "[" not in str(key)]
    place = ".".join(key for key in keys if key not in ("float", "str", "constrained-float"))
    if error["type"] == "extra_forbidden":
        fields = Term.model_fields if len(keys) > 1 else ["preset", *kind.model_fields]
        raise unknown("key", keys[-1], fields, str(source))
    if error["type"] == "missing":
        raise InputError(f"{source}: `{place}` is missing. Add it.")
    raise InputError(
        f"{source}: `{place}` cannot be {reprlib.repr(error['input'])}. {error['msg']}."
    )


def described(content: Mapping[str, Any], source: object) -> Description:
    if isinstance(found := content.get("format_version"), int) and found > FORMAT_VERSION:
        raise InputError(f"{source} has format {found}, from a later release. Upgrade realgap.")
    description = validated(Description, content, source)
    for number, term in enumerate(description.observation, 1):
        where = f"{source}, observation {number}"
        if term.term not in TERMS:
            raise unknown("term", term.term, TERMS, where)
        keys = (*COMMON, *TERMS[term.term])
        for key in term.model_fields_set.difference(keys):
            raise unknown(f"key of {term.term}", key, keys, where)
        for key in {"frequency", "values", "sites"}.intersection(keys):
            if getattr(term, key) is None:
                raise InputError(f"{where}: {term.term} needs its `{key}`. Add it.")
        if term.clip and term.clip[0] > term.clip[1]:
            raise InputError(f"{where}: `clip` must give the lowest value first.")
    return description


def to_toml(content: Mapping[str, Any], heading: str) -> str:
    """A file that sets `content`, and shows every other key as a comment."""
    lines = _comment(heading)
    for key, field in Description.model_fields.items():
        lines += ["", *_comment(field.description or "")]
        if key == "format_version":
            lines.append(f"{key} = {FORMAT_VERSION}")
        elif key == "observation" and key in content:
            lines += [f"{key} = [", *(f"    {_inline(term)}," for term in content[key]), "]"]
        elif key in content:
            lines.append(f"{key} = {_inline(content[key])}")
        else:
            shown = (
                "..." if field.is_required() or field.default is None else _inline(field.default)
            )
            lines.append(f"# {key} = {shown}")
    return "\n".join(lines) + "\n"


def compact(description: Description) -> dict[str, Any]:
    """For `to_toml`. Tables by joint become lists, or one value where that says it all."""
    content = description.model_dump(mode="json", exclude_defaults=True)
    for key, value in content.items():
        if isinstance(value, dict) and set(value) == set(description.joints or ()):
            each = [value[name] for name in description.joints or ()]
            content[key] = each[0] if each.count(each[0]) == len(each) else each
    return content


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="## ", subsequent_indent="## ")


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{tomlkit.key(key).as_string()} = {_inline(x)}" for key, x in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return tomlkit.item(value).as_string()
