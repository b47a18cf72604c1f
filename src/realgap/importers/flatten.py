"""MJCF in any number of files as text that MuJoCo can parse from anywhere.

Doing this ourselves applies our limits to included files too, and finds the assets of included
and attached files, whose folders an MjSpec does not reveal.
"""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from xml.sax.saxutils import escape, quoteattr

import mujoco

from realgap.core.errors import InputError
from realgap.importers.document import MAX_DEPTH, MAX_ELEMENTS, Node, read_xml
from realgap.importers.notes import Notes

MAX_INCLUDES = 1000
MAX_INCLUDE_DEPTH = 20
MAX_COPIES = 10_000  # of any one element, through nested <replicate>
MAX_VERTICES = 5000  # of a <flexcomp>
FOLDERS = ("assetdir", "meshdir", "texturedir", "strippath")  # <compiler> settings for paths
NUMBER = r"[-+]?(nan|inf(inity)?|[\d.]+(e[-+]?\d+)?)"


class Source:
    """One model's files. Each element gets a line of its own, so that errors can be traced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._places: list[str] = []  # of each line given to MuJoCo
        self._models: dict[str, bytes] = {}  # the text of each attached <model>
        self._folders: dict[Node, Path] = {}  # of each element's file
        self._includes = 0

    @contextmanager
    def blamed(self, notes: Notes) -> Iterator[None]:
        """Reports MuJoCo's refusals as faults of these files, and its warnings as notes."""
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("ignore")
                warnings.simplefilter("always", UserWarning)
                yield
        except (ValueError, mujoco.FatalError) as error:
            cause = "; ".join(re.sub(r"(XML )?Error: ", "", str(error)).strip().splitlines())
            line = int(match[1]) if (match := re.search(r", line (\d+)", cause)) else 0
            place = self._places[line - 1] if 0 < line <= len(self._places) else self.path
            cause = re.sub(r", (line|id) \d+", "", cause)
            raise InputError(f"{place}: MuJoCo refuses this: {cause}. Correct that.") from None
        for warning in caught:
            notes.add("Warning: " + " ".join(str(warning.message).split()).rstrip("."))

    def parse(self, root: Node, notes: Notes) -> mujoco.MjSpec:
        """The model, with each asset's file as an absolute path."""
        text = self._flatten(root, (self.path.absolute(),), notes)
        return mujoco.MjSpec.from_string(text, include=self._models)

    def _flatten(self, root: Node, chain: tuple[Path, ...], notes: Notes) -> str:
        main = chain[-1].parent
        self._inline(root, main, chain, depth=0, copies=1)
        if root.all(".//composite") or root.all("extension"):
            from realgap.importers.composite import expand_composites  # SciPy is slow to import.

            expand_composites(root, notes)
        settings = {
            key: compiler.attrib.pop(key)
            for compiler in root.all("compiler")
            for key in FOLDERS
            if key in compiler.attrib
        }
        for node in root.all(".//*"):
            for key in [key for key, file in node.items() if key.startswith("file") and file]:
                if node.tag == "model":
                    node.set(key, self._attached(node, main, chain, notes))
                else:
                    node.set(key, self._locate(node, node.attrib[key], main, settings))
        return "\n" * len(self._places) + self._write(root).lstrip()

    def _inline(
        self, node: Node, main: Path, chain: tuple[Path, ...], depth: int, copies: float
    ) -> None:
        """Replaces each <include> below `node`, and refuses what would hang or mislead MuJoCo."""
        self._folders[node] = chain[-1].parent
        if depth > MAX_DEPTH or len(self._folders) > MAX_ELEMENTS:
            raise node.error("with its includes, the model is too large or too deep. Simplify it.")
        if node.tag == "replicate" and (copies := copies * node.number("count", "1")) > MAX_COPIES:
            raise node.error(f"this makes more than {MAX_COPIES} copies. Simplify the model.")
        _check_finite(node)
        if node.tag == "flexcomp" and math.prod(_counts(node)) > MAX_VERTICES:
            raise node.error(f"this makes more than {MAX_VERTICES} vertices. Lower `count`.")
        children = []
        for child in node.all("*"):
            if child.tag == "include":
                path = self._part(child, main, chain)
                included = read_xml(path)
                self._inline(included, main, (*chain, path), depth + 1, copies)
                children += included.all("*")
            else:
                self._inline(child, main, chain, depth + 1, copies)
                children.append(child)
        node[:] = children

    def _part(self, node: Node, main: Path, chain: tuple[Path, ...]) -> Path:
        """The file that an <include> or a <model> names."""
        here = self._folders.get(node, chain[-1].parent)
        options = [folder / node.word("file").replace("\\", "/") for folder in (main, here)]
        path = next((option for option in options if option.is_file()), None)
        if path is None:
            raise node.error(f"{options[-1]} does not exist. Restore it, or remove this line.")
        if any(path.samefile(outer) for outer in chain):
            raise node.error(f"{path.name} includes itself. Remove this line.")
        self._includes += 1
        if len(chain) > MAX_INCLUDE_DEPTH or self._includes > MAX_INCLUDES:
            raise node.error("files include too many others. Flatten the model.")
        return path

    def _attached(self, node: Node, main: Path, chain: tuple[Path, ...], notes: Notes) -> str:
        path = self._part(node, main, chain)
        if (root := read_xml(path)).tag != "mujoco":
            raise node.error(f"{path.name} is not MJCF. Import it by itself first.")
        text = self._flatten(root, (*chain, path), notes)
        self._models[name := f"model{len(self._models)}.xml"] = text.encode()
        return name

    def _locate(self, node: Node, file: str, main: Path, settings: dict[str, str]) -> str:
        if settings.get("strippath") == "true":
            file = PureWindowsPath(file).name
        kind = "texturedir" if node.tag == "texture" else "meshdir"
        usual = main / settings.get(kind, settings.get("assetdir", "")) / file
        beside = self._folders[node] / file
        return str(beside if not usual.exists() and beside.exists() else usual)

    def _write(self, node: Node) -> str:
        self._places.append(node.place)
        if node.tag == "text" and node.text:  # It was CDATA, the only other form that MuJoCo reads.
            node.attrib["data"], node.text = node.text, None
        attributes = "".join(f" {key}={quoteattr(value)}" for key, value in node.items())
        inner = escape(node.text or "", {"\n": "&#10;"})
        for child in node.all("*"):
            inner += self._write(child)
        return f"\n<{node.tag}{attributes}>{inner}</{node.tag}>"


def _counts(node: Node) -> list[int]:
    return [int(word) for word in node.get("count", "").split() if word.isdecimal()]


def _check_finite(node: Node) -> None:
    """MuJoCo only warns of NaN."""
    for key, value in node.items():
        if (
            re.search("nan" if key.endswith("range") else "nan|inf", value.lower())
            and key != "name"
            and all(re.fullmatch(NUMBER, word) for word in value.lower().split())
        ):
            raise node.error(f'<{node.tag} {key}="{value[:80]}"> is not finite. Correct it.')
