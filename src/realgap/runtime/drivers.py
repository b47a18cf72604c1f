"""Find a driver by its address, and put the robot's readings into the model's terms."""

import runpy
from pathlib import Path

import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.plant import Plant
from realgap.runtime.setup import WHERE, Setup, look_up, matching

FORMS = "udp:HOST:PORT, serial:DEVICE, feetech:DEVICE, dynamixel:DEVICE or FILE.py:CLASS"


def open_driver(setup: Setup, folder: Path = Path()) -> Plant:
    """The robot at `setup.driver`, not yet powered. A user's file is sought in `folder` first."""
    kind, _, place = setup.driver.partition(":")
    plant: Plant
    if ".py:" in setup.driver:
        plant = _users_own(setup, folder)
    elif kind in ("udp", "serial") and place:
        from realgap.runtime.link import Link

        plant = Link(setup, kind, place)
    elif kind == "feetech" and place:
        from realgap.runtime.feetech import Feetech

        plant = Feetech(setup, place)
    elif kind == "dynamixel" and place:
        from realgap.runtime.dynamixel import Dynamixel

        plant = Dynamixel(setup, place)
    else:
        given = f"{setup.driver!r} is no driver" if setup.driver else "No driver is named"
        raise InputError(f"{given}. Give --driver, or `driver` {WHERE}, as {FORMS}.")
    return Calibrated(plant, setup) if setup.scales or setup.zeros else plant


class Calibrated:
    """A plant seen through `scales` and `zeros`: model = scale * device - zero."""

    def __init__(self, plant: Plant, setup: Setup) -> None:
        self.plant, self.channels, self.commands = plant, plant.channels, plant.commands
        self.period, self.lockstep = getattr(plant, "period", 0), getattr(plant, "lockstep", False)
        self.image = getattr(plant, "image", None)
        modes = {actuator.name: actuator.mode for actuator in setup.actuators}
        for pattern, scale in setup.scales.items():
            matching(pattern, [*modes, *self.channels, *self.commands], "scales")
            if not scale:
                raise InputError(f"The scale of {pattern} {WHERE} cannot be 0.")

        def line(channel: str) -> tuple[float, float]:
            joint, _, quantity = channel.rpartition(".")
            quantity = modes.get(joint, "") if quantity == "command" else quantity
            ratio = look_up(setup.scales, joint, 1.0) if joint in modes else 1.0
            # Gearing that makes a joint turn further also makes it weaker.
            by_joint = {"position": ratio, "velocity": ratio, "effort": 1 / ratio}
            by_joint["torque"] = by_joint["effort"]
            own = {key: value for key, value in setup.scales.items() if "." in key}
            zero = look_up(setup.zeros, joint, 0.0) if quantity == "position" else 0.0
            return look_up(own, channel, by_joint.get(quantity, 1.0)), zero

        self._read = np.array([line(channel) for channel in self.channels]).T
        self._sent = np.array([line(channel) for channel in self.commands]).T

    def reset(self) -> None:
        self.plant.reset()

    def apply(self, command: np.ndarray) -> None:
        self.plant.apply((command + self._sent[1]) / self._sent[0])

    def read(self) -> np.ndarray:
        return np.asarray(self.plant.read(), float) * self._read[0] - self._read[1]

    def close(self) -> None:
        self.plant.close()


def _users_own(setup: Setup, folder: Path) -> Plant:
    name, _, wanted = setup.driver.rpartition(":")
    file = folder / name if (folder / name).is_file() else Path(name)
    if not file.is_file():
        raise InputError(f"{name}: no such file, in {folder} or here. Check the driver's path.")
    try:
        classes = {k: v for k, v in runpy.run_path(str(file)).items() if isinstance(v, type)}
        if wanted not in classes:
            raise unknown("class", wanted, classes, str(file))
        plant = classes[wanted](setup)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file}: {wanted}(setup) failed with {error!r}.") from error
    for part in ("channels", "commands", "reset", "apply", "read", "close"):
        if not hasattr(plant, part):
            raise InputError(f"{file}: {wanted} has no `{part}`. docs/deploy.md shows a driver.")
    return plant
