"""realgap.toml: reading it as people edit it, and writing it with its comments."""

import re
import textwrap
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
VARY_HELP = """What really differs between episodes, on top of what the logs left unknown. A key is
a pattern of the names that `realgap parameters` lists. These lines replace the task's own."""
VARY_EXAMPLES = """# "body/*/mass" = { uniform = [0.85, 1.15], how = "scale" }
# "motor/*/delay" = { uniform = [0.0, 0.02], shared = true }
# "base/payload" = { log_uniform = [0.01, 0.2] }
# "sensor/*.position/zero" = { normal = [0.0, 0.01], how = "add" }"""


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
        whole = checked({table: {**defaults, **stated, **given}}, "The options")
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
    table, *keys = map(str, error["loc"])
    where = source + _line_of(text, table, keys[0] if keys else "")
    if error["type"] != "extra_forbidden":
        problem = error["msg"].removeprefix("Value error, ")
        place = f"`{keys[0]}` under [{table}]" if keys else f"[{table}]"
        raise InputError(f"{where}: {place} cannot be {brief(repr(error['input']))}. {problem}.")
    key = keys[-1] if keys else table
    homes = [name for name, model in TABLES.items() if key in model.model_fields]
    if homes and table != "vary":
        raise InputError(f"{where}: `{key}` belongs under [{homes[0]}]. Move it there.")
    if not keys:
        raise unknown("table", table, [*TABLES, "vary"], where)
    raise unknown(f"setting of [{table}]", key, TABLES.get(table, Spread).model_fields, where)


def render(content: Mapping[str, Mapping[str, Any]], learning: Mapping[str, Any]) -> str:
    """A project file that sets `content`, and shows every other setting as a comment.

    `learning` holds the task's own defaults for [train].
    """
    lines = ["# A realgap project. A commented line shows a default; remove its # to change it."]
    lines.append(f"format_version = {FORMAT_VERSION}")
    for table, model in TABLES.items():
        if table == "train":
            lines += ["", "[vary]", *_comment(VARY_HELP), VARY_EXAMPLES]
        lines += ["", f"[{table}]"]
        # Empty tables come last, as headers: `convert` adds to them, and a header takes many lines.
        for key, field in sorted(
            model.model_fields.items(), key=lambda item: item[1].default == {}
        ):
            default = learning.get(key, field.default) if table == "train" else field.default
            lines += _comment(field.description or "")
            if key in content.get(table, {}):
                lines.append(f"{key} = {_value(content[table][key])}")
            elif default == {}:
                lines.append(f"# [{table}.{key}]")
            else:
                lines.append(f"# {key} = {'...' if default is None else _value(default)}")
    return "\n".join(lines) + "\n"


def with_values(path: Path, tables: Mapping[str, Mapping[str, Any]]) -> str:
    """The project file's text with these settings, and all else as the user left it."""
    saved = path.read_bytes().decode("utf-8-sig")
    text = saved.replace("\r\n", "\n")
    stated = _plain_keys(tomllib.loads(text), path)
    for table, values in tables.items():  # A setting takes the place of its commented default.
        for key in values.keys() - stated.get(table, {}).keys():
            shown = rf"(?m)(^\[{table}\]\n(?:(?!\s*\[).*\n)*?)# (?:{key} = .*|\[{table}\.{key}\])$"
            text = re.sub(shown, rf"\1{key} = 0", text, count=1)
    document = tomlkit.parse(text)
    for table, values in tables.items():
        own = document.setdefault(_as_typed(table, document), tomlkit.table())
        for key, value in values.items():
            own[_as_typed(key, own)] = tomlkit.value(_value(value))
    text = tomlkit.dumps(document)
    checked(_plain_keys(tomllib.loads(text), path), str(path))
    return text.replace("\n", "\r\n") if "\r\n" in saved else text


def _as_typed(key: str, table: Mapping[str, Any]) -> str:
    return next((typed for typed in table if _plain(typed) == key), key)


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="## ", subsequent_indent="## ")


def _value(value: Any) -> str:
    if not isinstance(value, Mapping):
        return tomlkit.item(list(value) if isinstance(value, tuple) else value).as_string()
    table = tomlkit.inline_table()
    table.update(value)
    return table.as_string()


def _plain_keys(content: Mapping[str, Any], path: Path, depth: int = 0) -> dict[str, Any]:
    """Our own names in any letter case, and with dashes as on the command line."""
    plain: dict[str, Any] = {}
    for typed, value in content.items():
        key = _plain(typed)
        if key in plain:
            raise InputError(f"{path}: `{typed}` is given twice, in different spellings. Keep one.")
        if key == "vary" and isinstance(value, dict):
            value = {
                k: _plain_keys(v, path, 1) if isinstance(v, dict) else v for k, v in value.items()
            }
        elif isinstance(value, dict) and not depth:
            value = _plain_keys(value, path, 1)
        elif isinstance(value, str) and (key in CHOICES or (key == "name" and ":" not in value)):
            value = value.strip().lower()
        plain[key] = value
    return plain


def _line_of(text: str, table: str, key: str) -> str:
    start = re.search(rf"(?im)^\s*?\[?\s*{re.escape(table)}\b", text)
    found = start and re.compile(rf"(?im)^[^#\n]*{re.escape(key)}").search(text, start.end())
    last = (key and found) or start
    return f", line {text.count(chr(10), 0, last.end()) + 1}" if last else ""
