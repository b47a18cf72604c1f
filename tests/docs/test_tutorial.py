"""docs/tutorial.md, block by block, as a reader would follow it."""

import re
import shlex
from pathlib import Path

import tomlkit

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def merge(settings, changes):
    for key, value in changes.items():
        if isinstance(value, dict):
            merge(settings.setdefault(key, {}), value)
        else:
            settings[key] = value


def without_numbers(text):
    return re.sub(r"[\d.]*\d", "#", text)


def test_the_tutorial_works_as_written(tmp_path, monkeypatch, printed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    output = ""
    for language, file, text in BLOCK.findall(PAGE.read_text("utf-8")):
        if file:
            Path(file).write_text(text)
        elif language == "sh":
            output = ""
            for line in text.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                status, said = printed(*arguments)
                assert (program, status) == ("realgap", int("# exits 1" in line)), said
                output += said
        elif language == "toml":
            (project,) = Path().glob("*/realgap.toml")
            merge(settings := tomlkit.parse(project.read_text("utf-8")), tomlkit.parse(text))
            project.write_text(tomlkit.dumps(settings), "utf-8")
        elif language == "python":
            exec(text, {})
        else:
            for line in text.splitlines():
                assert without_numbers(line) in without_numbers(output)
    assert Path("swing/report.html").is_file() and list(Path("trial").glob("*.csv"))
