"""Expanding xacro. Its macros are programs, so they run in a process that can be stopped."""

import subprocess
import sys
from pathlib import Path

from realgap.core.errors import InputError
from realgap.importers.assets import find_package
from realgap.importers.document import MAX_BYTES, Node, parse_xml

MAX_SECONDS = 30.0


def find_macro(root: Node) -> Node | None:
    """The first element that only xacro understands, outside the parts meant for other tools."""
    parts = [root, *root.all("*"), *root.all("link//*"), *root.all("joint//*")]
    for node in parts:
        if node.tag.startswith("xacro:") or any("${" in value for value in node.attrib.values()):
            return node
    return None


def expand_xacro(path: Path) -> Node:
    command = [sys.executable, "-P", "-m", __name__, str(path.absolute())]
    try:
        done = subprocess.run(command, capture_output=True, timeout=MAX_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"{path} takes more than {MAX_SECONDS:g} s to expand. Look for a runaway macro."
        ) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"{path}: xacro cannot expand this. {cause}")
    if len(done.stdout) > MAX_BYTES:
        raise InputError(f"{path} expands to more than {MAX_BYTES >> 20} MB. Simplify it.")
    return parse_xml(done.stdout, f"{path} (as expanded)")


def _main(path: Path) -> None:
    import xacro
    from xacrodoc import packages  # importing this lets xacro find packages without ROS

    def package(name: str) -> str:
        if folder := find_package(name, path.parent):
            return str(folder)
        raise LookupError(f"no package {name!r}: put it beside this one, or on ROS_PACKAGE_PATH")

    xacro.substitution_args._eval_find = packages.get_path = package
    output, sys.stdout = sys.stdout.buffer, sys.stderr  # macros may print
    try:
        output.write(xacro.process_file(str(path)).toprettyxml(encoding="utf-8"))
    except Exception as error:  # an expression may raise anything
        cause = " ".join(str(error).split())[:400]
        fix = "Give it a default in <xacro:arg>" if "substitution arg" in cause else "Correct that"
        sys.exit(f"In {xacro.filestack[-1] if xacro.filestack else path}: {cause}. {fix}.")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
