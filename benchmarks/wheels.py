"""Whether realgap installs from wheels on computers that we do not have. It asks the package index.

pip judges a dependency's markers by the computer that it runs on, so uv resolves the whole base
install. Needs `pip install uv`. Exits 1 if the base install or the bare runtime does not resolve.
"""

import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
DESKTOPS = ("aarch64-apple-darwin", "x86_64-pc-windows-msvc", "aarch64-manylinux_2_35")
PYTHONS = ("3.11", "3.12", "3.13")
# Ubuntu 20.04, on which JetPack 5 is built, has glibc 2.31. Later boards have newer ones.
ARM = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 32)]
ARM += ["--platform=manylinux2014_aarch64"]
DRIVERS = ("servos", "camera", "can", "unitree", "ros2")  # extras that a robot may need


def failure(command: list[str], given: str = "") -> str:
    done = subprocess.run(
        [sys.executable, "-m", *command], input=given.encode(), capture_output=True
    )
    return " ".join(done.stderr.decode(errors="replace").split())[-300:] * bool(done.returncode)


def base_install(platform: str, python: str) -> str:
    options = ["--only-binary=:all:", f"--python-platform={platform}", f"--python-version={python}"]
    return failure(
        ["uv", "pip", "compile", "-q", "-", *options], "\n".join(PROJECT["dependencies"])
    )


def on_a_board(requirement: str, python: str) -> str:
    with TemporaryDirectory() as folder:
        options = ["--only-binary=:all:", *ARM, f"--python-version={python}", "--dest", folder]
        return failure(["pip", "download", "-q", *options, requirement])


def main() -> int:
    needed = {f"base install, {d}, {p}": base_install(d, p) for d in DESKTOPS for p in PYTHONS}
    numpy = next(line for line in PROJECT["dependencies"] if line.startswith("numpy"))
    needed |= {f"runtime, 64-bit Arm, {p}": on_a_board(numpy, p) for p in PYTHONS}
    extras = PROJECT["optional-dependencies"]
    libraries = dict.fromkeys(line for name in DRIVERS for line in extras.get(name, ()))
    optional = {f"{line}, 64-bit Arm, 3.11": on_a_board(line, "3.11") for line in libraries}
    for name, problem in (needed | optional).items():
        print(f"{name}: {problem or 'wheels'}")
    return int(any(needed.values()))


if __name__ == "__main__":
    sys.exit(main())
