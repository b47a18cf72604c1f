"""The text of a project file: short for a new project, or with every setting."""

import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from realgap.project.settings import FORMAT_VERSION, TABLES, USUAL, as_toml, usual_name

Content = Mapping[str, Mapping[str, Any]]
WIDTH = 100
HEAD = "# A realgap project. A commented setting shows its default; remove its # to change it."
# What a new file offers, beside what it sets and what its task alone has.
OFFERED = {
    "task": ["name"],
    "identify": ["known"],
    "train": ["steps", "robots"],
    "validate": ["gate", "trials"],
    "deploy": ["driver"],
    "logs": ["columns"],
}
RANDOMIZATION = """\
## Domain randomisation on top of the fit's uncertainty. `realgap parameters` lists the names.
# "body/*/mass" = { uniform = [0.85, 1.15], how = "scale" }
# "motor/*/delay" = { uniform = [0.0, 0.02], shared = true }"""


def short(content: Content, learning: Mapping[str, Any]) -> str:
    """`learning` holds the task's own defaults for [train]."""
    lines = [HEAD, "# `realgap settings PROJECT` prints all the others."]
    task = content["task"].get("name")
    own = rf"For [^:.]*\b{re.escape(task or '?')}\b"  # as a setting's description begins

    def line(table: str, key: str) -> list[str]:
        meaning = TABLES[table].model_fields[key].description or ""
        text = _line(table, key, content, learning)
        if not (
            key in (*content.get(table, {}), *OFFERED.get(table, ())) or re.match(own, meaning)
        ):
            return []
        gist = re.sub(r"^For [^:.]*: (.)", lambda match: match[1].upper(), meaning)
        if not text.startswith("# ["):  # A table's description goes on to an example.
            gist = re.split(r'(?<=\.) (?=[A-Z"])', gist)[0]
        return [beside] if len(beside := f"{text}  # {gist}") <= WIDTH else _commented(gist, text)

    return _text(lines, content, line)


def full(content: Content, learning: Mapping[str, Any]) -> str:
    def line(table: str, key: str) -> list[str]:
        meaning = TABLES[table].model_fields[key].description or ""
        return _commented(meaning, _line(table, key, content, learning))

    return _text([HEAD], content, line)


def _text(lines: list[str], content: Content, line: Callable[[str, str], list[str]]) -> str:
    lines = [*lines, f"format_version = {FORMAT_VERSION}"]
    for table, model in TABLES.items():
        if table == "train":
            lines += ["", f"[{USUAL['vary']}]", RANDOMIZATION]
            lines += [f"{as_toml(k)} = {as_toml(v)}" for k, v in content.get("vary", {}).items()]
        # Empty tables come last, as headers, since a header takes the lines that follow it.
        fields, stated = model.model_fields, content.get(table, {})
        keys = sorted(fields, key=lambda key: fields[key].default == {} and key not in stated)
        if body := [text for key in keys for text in line(table, key)]:
            lines += ["", f"[{table}]", *body]
    return "\n".join(lines) + "\n"


def _commented(comment: str, line: str) -> list[str]:
    return [*textwrap.wrap(comment, WIDTH, initial_indent="## ", subsequent_indent="## "), line]


def _line(table: str, key: str, content: Content, learning: Mapping[str, Any]) -> str:
    name, default = usual_name(key), TABLES[table].model_fields[key].default
    if key in content.get(table, {}):
        return f"{name} = {as_toml(content[table][key])}"
    if table == "train":
        default = learning.get(key, learning.get(name, default))
    if default == {}:
        return f"# [{table}.{name}]"
    return f"# {name} = {'...' if default is None else as_toml(default)}"
