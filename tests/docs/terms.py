"""Writes docs/terms.md from the docstrings of the task API: `python tests/docs/terms.py`."""

import importlib
import inspect
from pathlib import Path

from realgap import env

PAGE = Path(__file__).parents[2] / "docs" / "terms.md"
HEAD = """# The library of terms

<!-- Written by `python tests/docs/terms.py`, from the docstrings in the source. -->

What [a task](tasks.md#your-own-terms-and-tasks) is composed of. A name with no arguments is a term
itself. One with arguments makes a term, or is called inside one.
"""
CLASSES = (env.Scene, env.State, env.ControlStep, env.Signal, env.Tool)
KINDS = "observations actions commands events rewards terminations quantities symmetry driving"
MDP = [f"mdp.{kind}" for kind in (*KINDS.split(), "randomization")]
MODULES = [*MDP, "hints", "anatomy", "posture", "arm", "cable"]
INTERNAL = {"finish", "uses", "name", "of", "unchanging", "named"}


def words(thing):
    return " ".join((inspect.getdoc(thing) or "").split()).replace("|", r"\|")


def row(name, thing):
    listed = inspect.signature(thing).parameters.values() if callable(thing) else []
    given = ["*" * (p.kind == p.VAR_POSITIONAL) + p.name for p in listed if p.name != "self"]
    itself = given in ([], ["state"], ["step"], ["scene", "interface"])
    call = "" if itself else f"({', '.join(given)})"
    return f"| `{name}{call}` | {words(thing)} |\n"


def section(title, about, members):
    rows = "".join(row(name, thing) for name, thing in members if words(thing))
    return f"## `{title}`\n\n{about}\n\n| name | |\n|---|---|\n{rows}"


def public(module):
    own = [n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__]
    things = [(name, getattr(module, name)) for name in getattr(module, "__all__", own)]
    return [(name, thing) for name, thing in things if callable(thing) and name[0] != "_"]


def page():
    parts = [HEAD]
    for module in (importlib.import_module(f"realgap.env.{name}") for name in MODULES):
        parts.append(section(module.__name__, words(module), public(module)))
    for kind in CLASSES:
        members = [(n, x) for n, x in vars(kind).items() if n[0] != "_" and n not in INTERNAL]
        members = [(n, x) for n, x in members if callable(x) or hasattr(x, "__get__")]
        parts.append(section(kind.__name__, words(kind), members))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
