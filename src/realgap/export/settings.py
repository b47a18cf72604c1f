"""The `[export]` table of realgap.toml."""

from pydantic import BaseModel, ConfigDict


class ExportSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
