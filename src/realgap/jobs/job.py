"""A job, and the plain form in which it travels to a worker."""

import hashlib
import io
import json
import sys
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from realgap.core.errors import InputError

LIBRARIES = ("realgap", "mujoco", "jax", "numpy", "scipy")  # on which a result depends


@dataclass(frozen=True, eq=False)
class Job:
    """A call of `function(**arguments)`, in a new process and an otherwise empty folder.

    `files` are copied into that folder first: by the name to give each, a file or a folder.
    Whatever the function leaves in `out/` comes back. Arguments and the value returned are JSON.
    """

    function: Callable[..., Any]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, str | PathLike] = field(default_factory=dict)


@dataclass(frozen=True)
class Parcel:
    """All that a worker needs, so that it shares no disk with us."""

    call: str  # JSON
    files: bytes  # a zip archive
    code: bytes  # likewise: the function's script, unless it is part of a package

    @property
    def digest(self) -> str:
        """The same for two jobs that would only repeat each other. A script may be edited."""
        digest = hashlib.sha256(self.call.encode())
        digest.update(self.files)
        return digest.hexdigest()[:12]


def parcels(jobs: Mapping[str, Job], threads: int) -> dict[str, Parcel]:
    packed = cache(lambda files: pack(dict(files)))  # Jobs often share their files.

    def parcel(name: str, job: Job) -> Parcel:
        module, scripts = _home(job.function)
        call = {"module": module, "function": job.function.__name__, "threads": threads}
        call |= {"arguments": dict(job.arguments), "versions": versions()}
        try:
            text = json.dumps(call)
        except TypeError as error:
            raise InputError(
                f"The arguments of the job {name!r} must be plain JSON: {error}."
            ) from None
        files = {there: Path(here) for there, here in job.files.items()}
        return Parcel(text, packed(tuple(files.items())), packed(tuple(scripts.items())))

    return {name: parcel(name, job) for name, job in jobs.items()}


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def pack(files: Mapping[str, str | PathLike]) -> bytes:
    """A zip archive that depends on the files' names and contents alone."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in sorted(files):
            _add(archive, name, Path(files[name]))
    return content.getvalue()


def unpack(content: bytes, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(folder)


def _add(archive: zipfile.ZipFile, name: str, path: Path) -> None:
    if path.is_dir():
        for inner in sorted(path.iterdir()):
            _add(archive, f"{name}/{inner.name}", inner)
    elif path.is_file():
        archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED, 1)
    else:
        raise InputError(f"{path}: no such file or folder, so it cannot be sent to a job.")


def _home(function: Callable[..., Any]) -> tuple[str, dict[str, Path]]:
    """The module to import, and if that is a script, it and its neighbours that are in use."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    if not file or getattr(module, getattr(function, "__name__", ""), None) is not function:
        raise InputError(
            f"{function!r} cannot be a job. Define it at the top level of a Python file, and "
            "give it what it needs as arguments."
        )
    if module and module.__spec__ and module.__package__:
        return module.__spec__.name, {}
    loaded = [getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values())]
    beside = [Path(f) for f in loaded if f and Path(f).parent == Path(file).parent]
    return Path(file).stem, {path.name: path for path in beside if path.suffix == ".py"}
