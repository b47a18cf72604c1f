"""A robot's readings and commands in the model's terms."""

from dataclasses import replace

import numpy as np

from realgap.core.errors import InputError
from realgap.core.plant import Plant
from realgap.runtime.info import info_of
from realgap.runtime.setup import WHERE, Setup, look_up, matching


class Rescaled:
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
            by_joint |= {"torque": 1 / ratio, "effort_command": 1 / ratio}
            by_joint |= {"velocity_command": ratio, "kp": ratio**-2, "kd": ratio**-2}
            own = {key: value for key, value in setup.scales.items() if "." in key}
            zero = look_up(setup.zeros, joint, 0.0) if quantity == "position" else 0.0
            return look_up(own, channel, by_joint.get(quantity, 1.0)), zero

        self._read = np.array([line(channel) for channel in self.channels]).T
        self._sent = np.array([line(channel) for channel in self.commands]).T

        sent = dict(zip(self.commands, self._sent[0], strict=True))
        info = info_of(plant)
        kp = {name: own / sent.get(f"{name}.command", 1) ** 2 for name, own in info.kp.items()}
        largest = {name: abs(line(name)[0]) * size for name, size in info.largest.items()}
        self.info = replace(info, kp=kp, largest=largest)
        if fallback := info.fallback:
            self.info = replace(self.info, fallback=lambda own: fallback(self._unscaled(own)))

    def reset(self) -> None:
        self.plant.reset()

    def apply(self, command: np.ndarray) -> None:
        self.plant.apply(self._unscaled(command))

    def read(self) -> np.ndarray:
        return np.asarray(self.plant.read(), float) * self._read[0] - self._read[1]

    def close(self) -> None:
        self.plant.close()

    def _unscaled(self, command: np.ndarray) -> np.ndarray:
        return (command + self._sent[1]) / self._sent[0]
