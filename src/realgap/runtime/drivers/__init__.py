"""Drivers, found by the start of `[deploy] driver` among the entry points `realgap.drivers`."""

import runpy
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Protocol

from realgap.core.errors import InputError, unknown
from realgap.core.plant import Plant
from realgap.runtime.drivers.calibration import with_motors
from realgap.runtime.drivers.rescaled import Rescaled
from realgap.runtime.setup import WHERE, Setup

GROUP = "realgap.drivers"
# A copy of realgap that pip did not install has no entry points.
BUILT_IN = {"udp": "HOST:PORT", "serial": "DEVICE", "feetech": "DEVICE", "dynamixel": "DEVICE"}
BUILT_IN |= {"unitree": "ROBOT:INTERFACE", "ros2": "INTERFACE", "can": "CHANNEL"}
FORMS = ", ".join(f"{name}:{address}" for name, address in BUILT_IN.items()) + " or FILE.py:CLASS"


class Driver(Protocol):
    """What an entry point names. The plant may also have a `DriverInfo` as its `info`."""

    def __call__(self, setup: Setup, address: str, /) -> Plant:
        """Power nothing. `address` is what follows the first colon."""


def open_driver(setup: Setup, folder: Path = Path()) -> Plant:
    """The robot at `setup.driver`, not yet powered. A user's file is sought in `folder` first."""
    name, _, address = setup.driver.partition(":")
    setup = with_motors(setup, folder)
    try:
        plant = _from_file(setup, folder) if ".py:" in setup.driver else _find(name)(setup, address)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The driver {setup.driver} failed with {error!r}.") from error
    for part in ("channels", "commands", "reset", "apply", "read", "close"):
        if not hasattr(plant, part):
            raise InputError(f"{setup.driver} has no `{part}`. docs/drivers.md shows a driver.")
    return Rescaled(plant, setup) if setup.scales or setup.zeros else plant


def _find(name: str) -> Driver:
    known = {n: EntryPoint(n, f"{__name__}.{n}:{n.title()}", GROUP) for n in BUILT_IN}
    known |= {point.name: point for point in entry_points(group=GROUP)}
    if name not in known:
        given = f"{name!r} is no driver" if name else "No driver is named"
        others = "".join(f"{other}:ADDRESS, " for other in known if other not in BUILT_IN)
        raise InputError(f"{given}. Give --driver, or `driver` {WHERE}, as {others}{FORMS}.")
    return known[name].load()


def _from_file(setup: Setup, folder: Path) -> Plant:
    name, _, wanted = setup.driver.rpartition(":")
    file = folder / name if (folder / name).is_file() else Path(name)
    if not file.is_file():
        raise InputError(f"{name}: no such file, in {folder} or here. Check the driver's path.")
    classes = {k: v for k, v in runpy.run_path(str(file)).items() if isinstance(v, type)}
    if wanted not in classes:
        raise unknown("class", wanted, classes, str(file))
    return classes[wanted](setup)
