"""Writes docs/settings.md from the models of the settings: `python tests/docs/reference.py`."""

import inspect
import json
from pathlib import Path

from realgap.project.settings import TABLES, usual_name
from realgap.sim.catalog import KINDS
from realgap.sim.variation import Spread
from realgap.tasks.catalog import BUILT_IN, Recipe

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
HEAD = """# Settings

<!-- Written by `python tests/docs/reference.py`, from the descriptions in the source. -->

These are the tables of `realgap.toml`. A setting with no default is off, or is worked out as its
meaning says. One whose default is "the task's" is printed by
`realgap settings PROJECT`. `[vary]`, `robots` and `trace` are other names for
`[randomization]`, `num_envs` and `gae_lambda`.
"""
VARY = """Each key is a pattern of the [parameters](#parameters) below, and its value is a table
with one distribution. [Training](training.md#the-robots) has examples.
"""
PARAMETERS = """A name is `GROUP/MEMBER/quantity` for a body, joint, motor or sensor, as in
`joint/knee/friction`, and otherwise `GROUP/quantity`. On a slide, rad and N m stand for m and N.
`realgap parameters PROJECT` lists a robot's own, with their values.
"""
WORDS = {"string": "text", "boolean": "true or false", "integer": "whole number"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def takes(schema):
    """A JSON schema, in words."""
    if "anyOf" in schema:
        return " or ".join(takes(one) for one in schema["anyOf"] if one.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(
            f"`{json.dumps(word)}`" for word in schema.get("enum") or [schema["const"]]
        )
    if schema["type"] == "array":
        return f"list of {len(schema['prefixItems'])}" if "prefixItems" in schema else "list"
    if schema["type"] == "object":
        return "table"
    bounds = [f"{sign} {schema[key]:,.10g}" for key, sign in BOUNDS.items() if key in schema]
    return f"{WORDS.get(schema['type'], schema['type'])} {' and '.join(bounds)}".strip()


def table(header, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "".join(f"| {line} |\n" for line in lines)


def settings_of(model, by_task=()):
    rows = []
    for key, schema in model.model_json_schema()["properties"].items():
        value = schema["default"]
        default = "" if value in (None, [], {}) else f"`{json.dumps(value)}`"
        meaning = schema["description"].replace("*", r"\*")
        rows.append(
            [
                f"`{usual_name(key)}`",
                takes(schema),
                "the task's" if key in by_task else default,
                meaning,
            ]
        )
    return table(["setting", "takes", "default", "meaning"], rows)


def page():
    tasks = [inspect.getmodule(Recipe(name).function) for name in BUILT_IN]
    parts = [HEAD]
    for name, model in TABLES.items():
        if name == "train":
            parts += ["## [randomization]\n", VARY, settings_of(Spread)]
        by_task = {key for task in tasks for key in task.LEARNING} if name == "train" else ()
        parts += [f"## [{name}]\n", settings_of(model, by_task)]
    kinds = [[f"`{name}`", kind.unit, kind.meaning] for name, kind in KINDS.items()]
    parts += ["## Parameters\n", PARAMETERS, table(["kind", "unit", "meaning"], kinds)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
