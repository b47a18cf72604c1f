"""The errors that users are meant to see."""

import difflib
import os
import shlex
import subprocess
from collections.abc import Iterable
from pathlib import PurePath


class InputError(Exception):
    """Bad input. The message names the file, the place and the fix."""


class FaultyLogs(InputError):
    """The logs have a fault that a fit would turn into wrong physics."""


def unknown(what: str, name: str, known: Iterable[str], where: str = "") -> InputError:
    """The error for a wrong name, which lists the right ones."""
    known = list(known)
    close = difflib.get_close_matches(brief(name), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    choices = ", ".join(known[:40]) + (", ..." if len(known) > 40 else "") or "(there are none)"
    prefix = f"{where}: " if where else ""
    return InputError(f"{prefix}unknown {what} {brief(name)!r}.{hint} Choose from: {choices}.")


def brief(text: str, most: int = 120) -> str:
    """The start of what may be a whole file."""
    return text if len(text) <= most else f"{text[:most]}..."


def command(*words: object) -> str:
    """`realgap` with these arguments, between backticks, quoted so that it can be pasted."""
    typed = [
        f"./{word}" if isinstance(word, PurePath) and str(word).startswith("-") else str(word)
        for word in ("realgap", *words)
    ]
    return f"`{subprocess.list2cmdline(typed) if os.name == 'nt' else shlex.join(typed)}`"
