"""`pip install .` pulls in no extra, and needs none."""

import ast
import itertools
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from realgap.logs import read_logs
from realgap.logs.pictures import find_video

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# The modules that are loaded only once their extra is asked for.
OPTIONAL = (
    "realgap.gym",
    "realgap.play.browser",
    "realgap.sim.backends.warp",
    "realgap.render.camera.warp",
    "realgap.validate.engines.",
)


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


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("typer", "0.15.0"),  # `--help` fails with click 8.5,
        ("typer", "0.16.0"),  # and here a missing argument does.
        ("opencv-python-headless", "4.13.0.92"),  # No frame of an AV1 video is read,
        ("opencv-python-headless", "5.0.0.93"),  # nor here.
        ("unicorn", "2.1.0"),
        ("gymnasium", "1.2.0"),  # Its vector wrappers lose an episode's statistics.
    ],
)
def test_a_version_known_not_to_work_is_ruled_out(name, version):
    lines = itertools.chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    assert version not in next(r for r in map(Requirement, lines) if r.name == name).specifier


def test_the_installed_opencv_reads_av1_as_lerobot_writes_it(tmp_path):
    from imageio_ffmpeg import get_ffmpeg_exe
    from imitate.test_pictures import data_set, projector

    data_set(tmp_path, "v2.1")
    film = find_video(log := read_logs([tmp_path])[0], "wrist")
    plain = film.path.rename(tmp_path / "plain.mp4")
    encode = ["-i", plain, "-c:v", "libaom-av1", "-cpu-used", "8", film.path]
    subprocess.run([get_ffmpeg_exe(), *encode], check=True, capture_output=True)
    red = projector().read(film, log)[1][:, 0]
    assert red == pytest.approx(800 * log.channels["knee.position"], abs=8)
