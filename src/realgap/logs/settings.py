"""The `[logs]` table of a project file."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from realgap.logs.units import Target, conversion
from realgap.schema import Table


class LogSettings(Table):
    """How files become channels (`columns`), and corrections to the channels of every log.

    Corrections apply in the order rename, quaternion_order, units, signs, zeros.
    """

    encoding: str = Field(
        default="utf-8-sig", description='Of text logs with no byte-order mark, as in "cp1252".'
    )
    decimal: Literal["auto", ".", ","] = Field(
        default="auto", description="The decimal mark of text logs."
    )
    rate: float = Field(
        default=0.0, ge=0, description="Rows a second, for logs that have no time column."
    )
    joints: tuple[str, ...] = Field(
        default=(),
        description='The joints in vectors and numbered columns, in order; "" skips one.',
    )
    topics: tuple[str, ...] = Field(
        default=(), description="The topics to read from bags; [] is all."
    )
    messages: tuple[str, ...] = Field(
        default=(), description="Folders of .msg files, for types that a bag does not define."
    )
    calibration: str = Field(
        default="",
        description="For LeRobot's normalised values: its calibration file, or its robot's ID.",
    )
    calibration_zero: Literal["auto", "middle", "2047"] = Field(
        default="auto",
        description="The model's zero there: the middle of each range, or the tick 2047.",
    )
    align: Literal["auto", "time", "row"] = Field(
        default="auto",
        description='Whether files and topics are matched by their own "time", or by "row".',
    )
    unwrap: Literal["auto", "always", "never"] = Field(
        default="auto",
        description='Remove jumps of a whole turn; "auto" leaves tidy logs as they are.',
    )
    columns: dict[str, str] = Field(
        default={},
        description='What a column holds, as in enc2 = "knee.position in deg"; "" is nothing.',
    )
    rename: dict[str, str] = Field(
        default={}, description='What a joint or channel of the logs really is, as in hip = "knee".'
    )
    quaternion_order: dict[str, str] = Field(
        default={},
        description='What the channels read as w, x, y, z really hold, as in imu = "xyzw".',
    )
    units: dict[str, str | float] = Field(
        default={},
        description='The unit of a joint, a channel or time, as in knee = "deg", or a factor.',
    )
    signs: dict[str, Literal[-1, 1]] = Field(
        default={},
        description='Joints or channels that count the other way, as in "knee.position" = -1.',
    )
    zeros: dict[str, float] = Field(
        default={}, description="What a joint or channel reads at the model's zero, in rad or m."
    )

    def relative_to(self, folder: Path) -> "LogSettings":
        """With its paths sought from the folder of the file that it was read from."""
        beside = self.calibration and (folder / self.calibration).is_file()
        calibration = str(folder / self.calibration) if beside else self.calibration
        messages = tuple(str(folder / Path(name).expanduser()) for name in self.messages)
        return self.model_copy(update={"calibration": calibration, "messages": messages})

    @field_validator("messages", mode="before")
    @classmethod
    def _one_or_many(cls, folders: Any) -> Any:
        return (folders,) if isinstance(folders, str) else folders

    @field_validator("columns", "rename", "units", "signs", "zeros", mode="before")
    @classmethod
    def _join_dotted_keys(cls, table: Any) -> Any:
        """TOML reads an unquoted `knee.position = -1` as a table in a table."""
        if not isinstance(table, Mapping):
            return table
        flat: dict[str, Any] = {}
        for key, value in table.items():
            if isinstance(value, Mapping):
                flat |= {f"{key}.{k}": v for k, v in cls._join_dotted_keys(value).items()}
            else:
                flat[key] = value
        return flat

    @field_validator("align", "unwrap", "decimal", "calibration_zero", mode="before")
    @classmethod
    def _any_case(cls, word: Any) -> Any:
        return str(word).strip().lower() if isinstance(word, str | int) else word

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            codecs.lookup(name)
        except LookupError:
            raise ValueError(f'{name!r} is not an encoding like "cp1252" or "utf-16"') from None
        return name

    @field_validator("columns")
    @classmethod
    def _valid_targets(cls, columns: dict[str, str]) -> dict[str, str]:
        for text in columns.values():
            Target.parse(text)
        return columns

    @field_validator("units")
    @classmethod
    def _valid_units(cls, units: dict[str, str | float]) -> dict[str, str | float]:
        for unit in units.values():
            conversion(unit)
        return units

    @field_validator("quaternion_order")
    @classmethod
    def _valid_orders(cls, orders: dict[str, str]) -> dict[str, str]:
        orders = {thing.lower(): order.lower() for thing, order in orders.items()}
        for thing, order in orders.items():
            if thing not in ("imu", "base") or sorted(order) != list("wxyz"):
                raise ValueError(f'{thing} = "{order}" is not like imu = "xyzw" or base = "xyzw"')
        return orders
