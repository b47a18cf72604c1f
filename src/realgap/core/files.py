"""Atomic writes, hashes and versioned JSON."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from realgap.core.errors import InputError, brief

BLOCK = 1 << 20  # bytes hashed at once
# What a missing or misshapen part of a stored result raises when it is used.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def write_atomic(path: Path, content: str | bytes) -> None:
    """After a kill, `path` holds either its old content or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    except OSError as error:  # A full disk would name no file, and others the draft.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def file_hash(path: Path, newline: bytes | None = None) -> str:
    """SHA-256. With `newline`, as if every line ended in that."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while part := file.read(BLOCK) + file.readline(BLOCK):
            digest.update(part.replace(b"\r\n", b"\n").replace(b"\n", newline) if newline else part)
    return digest.hexdigest()


def write_json(path: Path, content: dict[str, Any], version: int) -> None:
    text = json.dumps({"format_version": version, **content}, indent=1, default=plain)
    write_atomic(path, text + "\n")


def read_json(path: Path, version: int) -> dict[str, Any]:
    """What `write_json` stored, provided that its format is no newer than `version`."""
    with intact(path):
        content = json.loads(path.read_bytes())
        found = int(content.pop("format_version"))
    if found > version:
        raise InputError(f"{path} has format {found}, newer than {version}. Upgrade realgap.")
    return content


@contextmanager
def intact(path: Path) -> Iterator[None]:
    """While reading a stored result, a missing or misshapen part means that the file is damaged."""
    try:
        yield
    except OSError as error:
        raise damaged(path, error.strerror or "unreadable") from None
    except MISSHAPEN as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from None


def damaged(path: Path | str, cause: str) -> InputError:
    return InputError(
        f"{path} is missing or damaged ({brief(cause)}). Restore it, or delete its folder and run "
        "its stage again."
    )


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is neither plain JSON nor an array")
