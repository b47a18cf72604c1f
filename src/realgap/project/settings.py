"""realgap.toml: reading it as people edit it, and changing it as they left it."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel, Field, ValidationError

from realgap.core.errors import InputError, brief, unknown
from realgap.env.settings import TaskSettings
from realgap.export.settings import ExportSettings
from realgap.identify.settings import IdentifySettings
from realgap.importers.options import RobotOptions
from realgap.learn.settings import TrainSettings
from realgap.logs.settings import LogSettings
from realgap.runtime.settings import DeploySettings
from realgap.schema import Table
from realgap.sim.variation import Spread
from realgap.validate.settings import ValidateSettings

FORMAT_VERSION = 1
LARGEST = 1 << 22  # bytes
CHOICES = ("control", "base", "residual", "how")  # settings whose value is a word of ours
# The field's usual words, which files and messages use, for names that are stored otherwise.
USUAL = {"vary": "randomization", "robots": "num_envs", "trace": "gae_lambda"}
_STORED = {usual: name for name, usual in USUAL.items()} | {"randomisation": "vary"}


class SimulatorSettings(Table):
    timestep: float | None = Field(
        default=None,
        ge=1e-5,
        le=0.02,
        description="In s. Without it, the longest up to 0.005 that divides the control period.",
    )


class Settings(Table):
    format_version: int = FORMAT_VERSION
    robot: RobotOptions = RobotOptions()
    task: TaskSettings = TaskSettings()
    simulator: SimulatorSettings = SimulatorSettings()
    identify: IdentifySettings = IdentifySettings()
    vary: dict[str, Spread] = {}
    train: TrainSettings = TrainSettings()
    validation: ValidateSettings = Field(default=ValidateSettings(), alias="validate")
    export: ExportSettings = ExportSettings()
    deploy: DeploySettings = DeploySettings()
    logs: LogSettings = LogSettings()

    def chosen(self, table: str, defaults: Mapping[str, Any] = {}, **options: Any) -> Any:
        """One table: `defaults`, then the project file, then the `options` that are not None."""
        stated = self.model_dump(by_alias=True, exclude_unset=True).get(table, {})
        given = {key: value for key, value in options.items() if value is not None}
        defaults = {stored_name(key): value for key, value in defaults.items()}
        whole = checked({table: defaults | stated | given}, "The options")
        return getattr(whole, "validation" if table == "validate" else table)


TABLES: dict[str, type[BaseModel]] = {
    field.alias or name: type(field.default)
    for name, field in Settings.model_fields.items()
    if isinstance(field.default, BaseModel)
}


def read_settings(path: Path, only: str | None = None) -> Settings:
    """With `only`, every other table is ignored."""
    if path.stat().st_size > LARGEST:
        raise InputError(f"{path} is over {LARGEST >> 20} MB, so it is no project file.")
    try:
        text = path.read_text("utf-8-sig")
        content = tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"line (\d+)", str(error))
        shown = f" It reads: {text.split(chr(10))[int(line[1]) - 1].strip()[:100]}" if line else ""
        raise InputError(
            f"{path}: {error}.{shown}\nWrite decimals with a point, text in straight quotes, "
            "true and false in lower case, and each setting and [table] once."
        ) from None
    content = {key: value for key, value in content.items() if only in (None, key.lower())}
    version = content.get("format_version", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a later release. Upgrade realgap.")
    return checked(_plain_keys(content, path), str(path), text)


def checked(content: Mapping[str, Any], source: str, text: str = "") -> Settings:
    """`source` and its `text` serve to say where a mistake is."""
    try:
        return Settings.model_validate(content)
    except ValidationError as errors:
        error = errors.errors()[0]
    stored, *keys = map(str, error["loc"])
    where = source + _line_of(text, stored, keys[0] if keys else "")
    table = usual_name(stored)
    if error["type"] != "extra_forbidden":
        problem = error["msg"].removeprefix("Value error, ")
        place = f"`{usual_name(keys[0])}` under [{table}]" if keys else f"[{table}]"
        raise InputError(f"{where}: {place} cannot be {brief(repr(error['input']))}. {problem}.")
    key = keys[-1] if keys else table
    homes = [name for name, model in TABLES.items() if key in model.model_fields]
    if homes and stored != "vary":
        raise InputError(f"{where}: `{usual_name(key)}` belongs under [{homes[0]}]. Move it there.")
    if not keys:
        raise unknown("table", table, [*TABLES, USUAL["vary"]], where)
    known = map(usual_name, TABLES.get(table, Spread).model_fields)
    raise unknown(f"setting of [{table}]", key, known, where)


def with_values(path: Path, tables: Mapping[str, Mapping[str, Any]]) -> str:
    """The project file's text with these settings, and all else as the user left it."""
    saved = path.read_bytes().decode("utf-8-sig")
    text = saved.replace("\r\n", "\n")
    stated = _plain_keys(tomllib.loads(text), path)
    for table, values in tables.items():  # A setting takes the place of its commented default.
        for key in values.keys() - stated.get(table, {}).keys():
            start, name = rf"(?m)(^\[{table}\]\n(?:(?!\s*\[).*\n)*?)", usual_name(key)
            shown = rf"{start}# (?:{name} = .*?|\[{table}\.{name}\])(  # .*)?$"
            text = re.sub(shown, rf"\1{name} = 0\2", text, count=1)
    document = tomlkit.parse(text)
    for table, values in tables.items():
        own = document.setdefault(_as_typed(table, document), tomlkit.table())
        for key, value in values.items():
            own[_as_typed(key, own)] = tomlkit.value(as_toml(value))
    text = tomlkit.dumps(document)
    checked(_plain_keys(tomllib.loads(text), path), str(path))
    return text.replace("\n", "\r\n") if "\r\n" in saved else text


def _as_typed(key: str, table: Mapping[str, Any]) -> str:
    return next((typed for typed in table if stored_name(typed) == key), usual_name(key))


def stored_name(typed: str) -> str:
    """The name of the setting or table that the user means."""
    key = typed.strip().lower().replace("-", "_")
    return _STORED.get(key, key)


def usual_name(key: str) -> str:
    return USUAL.get(key, key)


def as_toml(value: Any) -> str:
    if not isinstance(value, Mapping):
        return tomlkit.item(list(value) if isinstance(value, tuple) else value).as_string()
    table = tomlkit.inline_table()
    table.update(value)
    return table.as_string()


def _plain_keys(content: Mapping[str, Any], path: Path, depth: int = 0) -> dict[str, Any]:
    """Our own names in any letter case, and with dashes as on the command line."""
    plain: dict[str, Any] = {}
    for typed, value in content.items():
        key = stored_name(typed)
        if key == "vary" and isinstance(value, dict) and isinstance(plain.get(key, {}), dict):
            earlier = plain.pop(key, {})  # A script may add [vary] to a file with [randomization].
            if twice := earlier.keys() & value.keys():
                raise InputError(f"{path}: `{min(twice)}` is given two ranges. Keep one.")
            value = earlier | {
                k: _plain_keys(v, path, 1) if isinstance(v, dict) else v for k, v in value.items()
            }
        elif isinstance(value, dict) and not depth:
            value = _plain_keys(value, path, 1)
        elif isinstance(value, str) and (key in CHOICES or (key == "name" and ":" not in value)):
            value = value.strip().lower()
        if key in plain:
            raise InputError(f"{path}: `{typed}` is given twice, in different spellings. Keep one.")
        plain[key] = value
    return plain


def _line_of(text: str, table: str, key: str) -> str:
    def spelled(name: str) -> str:
        return "|".join([re.escape(name), *(word for word in _STORED if _STORED[word] == name)])

    start = re.search(rf"(?im)^\s*?\[?\s*({spelled(table)})\b", text)
    found = start and re.compile(rf"(?im)^[^#\n]*({spelled(key)})").search(text, start.end())
    last = (key and found) or start
    return f", line {text.count(chr(10), 0, last.end()) + 1}" if last else ""
