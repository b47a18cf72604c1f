"""The manual against the product."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

import realgap
from docs import reference, terms
from realgap.cli.app import app
from realgap.cli.guide import EXAMPLES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
API = (ROOT / "docs" / "api.md").read_text("utf-8")
# For each module, the name and any arguments in the first column of its tables.
LISTED = {
    module: re.findall(r"(?m)^\| `(\.?\w+)(?:\((.*?)\))?` \|", text)
    for module, text in re.findall(r"(?ms)^## `([\w.]+)`$(.*?)(?=^## |\Z)", API)
}


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def arguments(function):
    names = list(inspect.signature(function).parameters)
    return ", ".join(name for name in names if name != "self")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_every_command_is_listed():
    commands = {command.name or command.callback.__name__ for command in app.registered_commands}
    rows = re.findall(r"(?m)^\| `.*?` \|", prose(ROOT / "docs" / "projects.md"))
    assert commands == set(EXAMPLES) and commands <= set(re.findall(r"`(\w+)", "".join(rows)))


def test_the_reference_of_settings_is_up_to_date():
    advice = "Run `python tests/docs/reference.py`."
    assert reference.PAGE.read_text("utf-8") == reference.page(), advice


def test_the_library_of_terms_is_up_to_date_and_whole():
    assert terms.PAGE.read_text("utf-8") == terms.page(), "Run `python tests/docs/terms.py`."
    for module in (importlib.import_module(f"realgap.env.{name}") for name in terms.MODULES):
        assert [name for name, thing in terms.public(module) if not terms.words(thing)] == []


@pytest.mark.parametrize("name", LISTED)
def test_the_api_page_lists_what_a_module_exports(name):
    if name == "realgap.gym.sb3":
        pytest.importorskip("stable_baselines3")
    module = importlib.import_module(name)
    listed = {own: given for own, given in LISTED[name] if not own.startswith(".")}
    assert sorted(listed) == sorted(module.__all__)
    for own, given in listed.items():
        assert not given or given == arguments(getattr(module, own)), own


def test_the_api_page_accounts_for_every_module_that_exports():
    source = Path(realgap.__file__).parent
    files = [f for f in source.rglob("*.py") if re.search("(?m)^__all__", f.read_text("utf-8"))]
    for file in files:
        name = ".".join(file.relative_to(source.parent).with_suffix("").parts)
        assert f"`{name.removesuffix('.__init__')}`" in API


def test_the_api_page_lists_every_method_of_a_project():
    project = object.__new__(realgap.Project)
    methods = {name for name in vars(realgap.Project) if not name.startswith("_")}
    listed = {own[1:]: given for own, given in LISTED["realgap"] if own.startswith(".")}
    assert listed == {name: arguments(getattr(project, name)) for name in methods}
