"""MkDocs hooks, which `make docs` runs. The pages stay plain Markdown that reads well as it is."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

import realgap

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
API = (ROOT / "docs" / "api.md").read_text("utf-8")
PUBLIC = re.findall(r"(?m)^## `([\w.]+)`$", API)


def on_config(config: Any) -> None:
    config.nav = [{"Overview": "index.md"}]
    for part in README.partition("\n## Manual\n")[2].split("\n### ")[1:]:
        pages = re.findall(r"(?m)^\| \[(.*?)\]\((?:docs/)?(.*?)\)", part)
        config.nav.append({part.partition("\n")[0]: [{title: file} for title, file in pages]})
    config.nav.append({"Docstrings": [{name: f"{name}.md"} for name in PUBLIC]})


def on_files(files: Files, config: Any) -> None:
    pages = {"index.md": README, "CONTRIBUTING.md": (ROOT / "CONTRIBUTING.md").read_text("utf-8")}
    pages = {name: text.replace("](docs/", "](") for name, text in pages.items()}
    for name, text in (pages | {f"{name}.md": docstrings(name) for name in PUBLIC}).items():
        files.append(File.generated(config, name, content=text))


def docstrings(name: str) -> str:
    if name != "realgap":
        return f"::: {name}\n    options:\n      heading_level: 1"
    # A project's methods are functions of other modules, which reading the source cannot show.
    own = [vars(realgap.Project)[method] for method in re.findall(r"(?m)^\| `\.(\w+)", API)]
    methods = [f"::: {f.__module__}.{f.__name__}" for f in own if "." not in f.__qualname__]
    return "\n\n".join(["# realgap", "::: realgap", "## The stages of a Project", *methods])


def on_page_markdown(markdown: str, **_: Any) -> str:
    """The site has no source files to link to, and no use for the names of the tutorial's."""
    markdown = re.sub(r"\[([^]]*)\]\((?:\.\./)?(?:src|tests|benchmarks)/[^)]*\)", r"\1", markdown)
    return re.sub(r"(?m)^(```\w+) file=(\S+)$", r'\1 title="\2"', markdown)
