"""Plain values, checked against declared types: tables of settings, and stored results."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from realgap.core.files import damaged, read_json

Result = TypeVar("Result")


class Table(BaseModel):
    """A table of realgap.toml. Each field states a setting's default, bounds and meaning."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def load(kind: type[Result], path: Path, version: int) -> Result:
    """The dataclass whose fields `write_json` stored."""
    try:
        return TypeAdapter(kind).validate_python(read_json(Path(path), version))
    except ValidationError as errors:
        error = errors.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, error['loc']))}: {error['msg']}") from None
