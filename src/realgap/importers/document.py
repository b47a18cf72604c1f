"""XML files as trees whose elements know their place, read within stated limits."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element
from xml.parsers import expat

import numpy as np

from realgap.core.errors import InputError

MAX_BYTES = 32 * 2**20
MAX_ELEMENTS = 200_000
MAX_DEPTH = 250  # MuJoCo's own parser stops at 500
MODELS = ("*.urdf", "*/*.urdf", "*.xacro", "*/*.xacro")  # where an exported package keeps one
HUGE = 1e9  # no length, mass or inertia of a robot comes near this, in SI units


class Node(Element):
    """An element that can say where it is."""

    place = ""

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")

    def all(self, path: str) -> list["Node"]:
        return [node for node in self.iterfind(path) if isinstance(node, Node)]

    def child(self, tag: str) -> "Node":
        """The first child with that tag, or an empty stand-in, so that defaults apply."""
        absent = Node(tag)
        absent.place = self.place
        return next(iter(self.all(tag)), absent)

    def word(self, attribute: str) -> str:
        if not (value := self.get(attribute, "").strip()):
            raise self.error(f'<{self.tag} {attribute}="..."> is missing. Add it.')
        return value

    def numbers(self, attribute: str, count: int, default: str | None = None) -> np.ndarray:
        text = self.get(attribute, "").strip() or default or self.word(attribute)
        try:
            values = np.array([float(part) for part in text.split()])
        except ValueError:
            values = np.array([math.nan])
        if len(values) != count or not (np.abs(values) < HUGE).all():
            wanted = "a finite number" if count == 1 else f"{count} finite numbers between spaces"
            raise self.error(
                f'<{self.tag} {attribute}="{text[:80]}"> should be {wanted}, '
                "in SI units and with a decimal point. Correct it."
            )
        return values

    def number(self, attribute: str, default: str | None = None) -> float:
        return float(self.numbers(attribute, 1, default)[0])


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        if not path.is_file():
            cause = "is not a file" if path.exists() else "does not exist"
            inside = [file for pattern in MODELS for file in sorted(path.glob(pattern))]
            example = f", such as {inside[0]}" if inside else ""
            raise InputError(f"{path} {cause}. Name an MJCF, URDF or xacro file{example}.")
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit >> 20} MB. Simplify it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its path.") from None


def read_xml(path: Path) -> Node:
    return parse_xml(read_bytes(path), str(path))


def parse_xml(content: bytes, name: str) -> Node:
    """The root element. Prefixes stay part of their tags: URDFs often leave them undeclared."""
    text = content.lstrip()  # expat refuses blank lines above the declaration
    if not text:
        raise InputError(f"{name} is empty. Export or download the model again.")
    skipped = content[: len(content) - len(text)].count(b"\n")
    parser = expat.ParserCreate()
    stack, count = [Node("document")], 0

    def place() -> str:
        return f"{name}, line {parser.CurrentLineNumber + skipped}"

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count
        count += 1
        node = Node(tag, attributes)
        node.place = place()
        if len(stack) > MAX_DEPTH:
            raise node.error(f"elements are nested more than {MAX_DEPTH} deep. Flatten the model.")
        if count > MAX_ELEMENTS:
            raise node.error(f"there are more than {MAX_ELEMENTS} elements. Simplify the model.")
        stack[-1].append(node)
        stack.append(node)

    def characters(data: str) -> None:
        stack[-1].text = stack[-1].text or data.strip()

    def entity(*_: object) -> None:
        raise InputError(f"{place()}: XML entities are not supported. Write their values in place.")

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: stack.pop()
    parser.CharacterDataHandler = characters
    parser.EntityDeclHandler = entity
    try:
        parser.Parse(text, True)
    except (expat.ExpatError, LookupError, ValueError) as error:  # the last two: odd encodings
        cause = str(error).partition(": line")[0]
        if count == 0:
            fix = "Name an MJCF, URDF or xacro file, saved as UTF-8."
        elif cause in ("no element found", "unclosed token"):
            fix = f"The file ends inside <{stack[-1].tag}>: export or download it again."
        else:
            fix = "Correct that line, and save the file as UTF-8."
        raise InputError(f"{place()}: this is not valid XML ({cause}). {fix}") from None
    return stack[0].all("*")[0]
