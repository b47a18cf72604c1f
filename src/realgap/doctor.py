"""What this computer can do for realgap, and how to get the rest."""

import os
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from multiprocessing import get_context
from typing import Literal, NamedTuple

from packaging.requirements import Requirement

from realgap.core.errors import InputError

State = Literal["ok", "missing", "broken"]  # Only "broken" keeps the base install from working.


class Finding(NamedTuple):
    state: State
    subject: str
    detail: str


def examine() -> Iterator[Finding]:
    python = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield Finding("ok", "realgap", f"{metadata.version('realgap')}, {python}")
    yield _installed("dependencies", "broken", "")
    yield _tried("physics", "broken", _physics)
    yield _tried("learning", "broken", _learning)
    yield _tried("ONNX", "broken", _onnx)
    yield _tried("C compiler", "missing", _compiler)
    yield _tried("OpenGL", "missing", _opengl)
    yield _tried("GPU", "missing", _gpu)
    extras = set(metadata.metadata("realgap").get_all("Provides-Extra") or ())
    for extra in sorted(extras - {"dev", "benchmarks"}):
        yield _installed(f"extra {extra}", "missing", extra)
    yield from _ports()


def _installed(subject: str, otherwise: State, extra: str) -> Finding:
    def needs(extra: str) -> set[Requirement]:
        every = map(Requirement, metadata.requires("realgap") or ())
        return {each for each in every if not each.marker or each.marker.evaluate({"extra": extra})}

    wanted = needs(extra) - (needs("") if extra else set())
    if unmet := "; ".join(sorted(_unmet(wanted))):
        fix = f'pip install ".[{extra}]"' if extra else "pip install ."
        return Finding(otherwise, subject, f"{unmet}. In the clone, run: {fix}")
    names = ", ".join(sorted(each.name for each in wanted))
    return Finding("ok", subject, names if extra else f"all {len(wanted)}")


def _unmet(requirements: Iterable[Requirement]) -> Iterator[str]:
    for wanted in requirements:
        try:
            if not wanted.specifier.contains(has := metadata.version(wanted.name), True):
                yield f"{wanted.name} is {has}, not {wanted.specifier}"
        except metadata.PackageNotFoundError:
            yield f"{wanted.name} is not installed"


def _tried(subject: str, otherwise: State, probe: Callable[[], str]) -> Finding:
    """In a process of its own, since a library that does not suit the processor crashes."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        try:
            return Finding("ok", subject, pool.submit(probe).result())
        except InputError as error:
            return Finding(otherwise, subject, str(error))
        except Exception as error:
            return Finding(otherwise, subject, f"{type(error).__name__}: {error}")


def _physics() -> str:
    import mujoco
    import mujoco.batch

    model = mujoco.MjModel.from_xml_string("<mujoco/>")
    mujoco.mj_step(model, mujoco.MjData(model))
    return f"MuJoCo {mujoco.__version__}"


def _learning() -> str:
    import jax

    jax.jit(abs)(-1.0)
    return f"JAX {jax.__version__}"


def _onnx() -> str:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return f"onnxruntime {onnxruntime.__version__}"


def _compiler() -> str:
    from realgap.export.compiler import host_compiler

    return " ".join(host_compiler())


def _opengl() -> str:
    from realgap.render.camera.opengl import missing

    if reason := missing():
        raise InputError(f"Only the second test of a camera policy needs it. {reason}")
    return "for the second test of a camera policy"


def _gpu() -> str:
    from realgap.sim.backends import gpu

    if not (card := gpu()):
        raise InputError(
            "Training uses the CPU. An NVIDIA card needs the extra warp and jax[cuda]."
        )
    return card


def _ports() -> Iterator[Finding]:
    """None is opened, since that resets some boards."""
    try:
        from serial.tools.list_ports import comports
    except ImportError:
        yield Finding("missing", "serial ports", "Listing them needs the extra servos.")
        return
    if not (ports := sorted(comports())):
        yield Finding("missing", "serial ports", "None is plugged in.")
    for port in ports:
        if os.name == "nt" or os.access(port.device, os.R_OK | os.W_OK):
            yield Finding("ok", "serial port", f"{port.device} ({port.description})")
        else:
            fix = "Join its group, as a rule dialout, and log in again."
            yield Finding("missing", "serial port", f"You may not use {port.device}. {fix}")
