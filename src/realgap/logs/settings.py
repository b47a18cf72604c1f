"""The `[logs]` table of a project file."""

from pydantic import BaseModel, ConfigDict, Field


class LogSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    encoding: str = Field("utf-8", description="Of text logs that have no byte-order mark.")
