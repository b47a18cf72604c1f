"""Compiles policy.c, for this computer or for a Cortex-M4."""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from realgap.core.errors import InputError

ZIG = (sys.executable, "-m", "ziglang")
# With no C library, zig has none to build first, and any call of one fails to link.
BARE = ("-std=c99", "-ffreestanding", "-nostdlib", "-fno-stack-protector")
CORTEX_M4 = ("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp", "-Os")
# The image starts with the addresses of its two functions.
LAYOUT = """ENTRY(policy_step)
SECTIONS {
    .text 0x08000000 : { LONG(policy_step) LONG(policy_self_test) *(.text*) *(.rodata*) }
    .data : { *(.data*) *(.bss*) }
    /DISCARD/ : { *(.ARM.ex*) }
}
ASSERT(SIZEOF(.data) == 0, "the step has static variables")
"""


class CompilerError(InputError):
    """There is no compiler, or it does not work."""


class HostStep:
    """policy.c as a library in this process. It is called like `Policy.step`."""

    def __init__(
        self, sources: Mapping[str, str], commands: int, compiler: Sequence[str] = ()
    ) -> None:
        self.commands = commands
        with _holding(sources) as folder:
            compiler = compiler or host_compiler()
            _run([*compiler, "-shared", "-fPIC", "policy.c", "-o", "policy.so"], folder)
            try:
                self.library = ctypes.CDLL(str(folder / "policy.so"))
            except OSError as error:
                cause = str(error).replace(str(folder), ".")
                raise CompilerError(f"The compiled policy.c would not load: {cause}") from None
        with_image = getattr(self.library, "policy_step_with_image", None)
        self.function = with_image or self.library.policy_step
        self.function.argtypes = [ctypes.c_void_p] * (5 if with_image else 4)
        self.function.restype = None

    def __call__(
        self, readings: np.ndarray, goal: np.ndarray, memory: np.ndarray, *image: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        arrays = self.arrays(readings, goal, memory, *image)
        for pointers in self.pointers(arrays):
            self.function(*pointers)
        return arrays[-1], arrays[2]

    def arrays(self, *given: np.ndarray) -> list[np.ndarray]:
        """Copies of the step's inputs, and room for the commands."""
        command = np.zeros((len(given[0]), self.commands))
        return [np.array(rows, np.float32, order="C") for rows in (*given, command)]

    @staticmethod
    def pointers(arrays: Sequence[np.ndarray]) -> list[list[int | None]]:
        """The arguments of `function` for each row. An empty array is NULL."""
        places = [(rows.ctypes.data, rows[0].nbytes) for rows in arrays]
        return [
            [start + k * size if size else None for start, size in places]
            for k in range(len(arrays[0]))
        ]

    def self_test(self) -> int:
        return self.library.policy_self_test()


def host_compiler() -> list[str]:
    for name in ("cc", "gcc", "clang"):
        if shutil.which(name):
            return [name, "-std=c99", "-O2"]
    if importlib.util.find_spec("ziglang"):
        return [*ZIG, "cc", *BARE, "-O2"]
    raise CompilerError("This computer has no C compiler.")


def cortex_m4_image(sources: Mapping[str, str]) -> bytes:
    """What would be written to the chip's flash."""
    with _holding({**sources, "layout.ld": LAYOUT}) as folder:
        _run([*ZIG, "cc", *BARE, *CORTEX_M4, "-c", "policy.c", "-o", "policy.o"], folder)
        link = ["ld.lld", "-T", "layout.ld", "--oformat=binary", "policy.o", "-o", "policy.bin"]
        _run([*ZIG, *link], folder)
        return (folder / "policy.bin").read_bytes()


@contextmanager
def _holding(sources: Mapping[str, str]) -> Iterator[Path]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Windows locks a loaded file.
        for name, text in sources.items():
            Path(folder, name).write_text(text, "utf-8")
        yield Path(folder)


def _run(command: Sequence[str], folder: Path) -> None:
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "cache"))
    try:
        done = subprocess.run(
            command, cwd=folder, env=os.environ | caches, capture_output=True, check=False
        )
    except OSError as error:
        raise CompilerError(f"{Path(command[0]).name} would not start: {error}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:1000]
        raise CompilerError(f"`{' '.join([Path(command[0]).name, *command[1:]])}` failed: {said}")
