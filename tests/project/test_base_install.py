"""`pip install .` pulls in no extra, and needs none."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# The modules that are loaded only once their extra is asked for.
OPTIONAL = ("realgap.gym", "realgap.sim.warp", "realgap.validate.engines.")


def names(lines):
    return {canonicalize_name(Requirement(line).name) for line in lines}


def pulled_in(lines, extras=("",), found=None):
    found = set() if found is None else found
    for wanted in map(Requirement, lines):
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in extras)
        if applies and (key := (canonicalize_name(wanted.name), *wanted.extras)) not in found:
            found.add(key)
            pulled_in(requires(wanted.name) or [], ("", *wanted.extras), found)
    return {name for name, *_ in found}


def loaded_with(tree):
    """What importing a module imports: nothing inside a function, or only for a type checker."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.FunctionDef | ast.If):
            yield from loaded_with(node)


def test_no_base_dependency_pulls_in_an_extra():
    extras = PROJECT["optional-dependencies"]
    optional = names(
        line for name in extras.keys() - {"dev", "benchmarks"} for line in extras[name]
    )
    base = pulled_in(PROJECT["dependencies"])
    assert "jaxlib" in base and not base & (optional | {"torch", "pytest"})


def test_no_module_of_the_base_install_imports_an_extra():
    base, homes = pulled_in(PROJECT["dependencies"]), packages_distributions()

    def present(name):
        top = name.partition(".")[0]
        if top == "realgap":
            return name == "realgap.validate.engines.available" or not name.startswith(OPTIONAL)
        return top in sys.stdlib_module_names or bool(names(homes.get(top, [])) & base)

    missing = []
    for file in (ROOT / "src").rglob("*.py"):
        module = ".".join(file.relative_to(ROOT / "src").with_suffix("").parts)
        if present(module.removesuffix(".__init__")):
            imports = loaded_with(ast.parse(file.read_text("utf-8")))
            missing += [(module, name) for name in imports if not present(name)]
    assert missing == []
