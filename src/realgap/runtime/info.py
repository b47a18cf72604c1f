"""What a driver may tell the runtime, beyond being a `Plant`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from realgap.core.plant import Plant


@dataclass(frozen=True, kw_only=True)
class DriverInfo:
    """A driver's optional attribute `info`. Tables are by actuator, unless they say otherwise."""

    modes: Mapping[str, str] = field(default_factory=dict)  # what each takes its command for
    kp: Mapping[str, float] = field(default_factory=dict)  # N m/rad that servos really have
    # The share of full output to which it limits a servo itself, given `Setup.effort`.
    effort_limits: Mapping[str, float] = field(default_factory=dict)
    overtravel: Mapping[str, float] = field(default_factory=dict)  # rad past the model's range
    constants: Mapping[str, float] = field(default_factory=dict)  # further columns of the log
    notes: Sequence[str] = ()  # for the person who starts the run
    power_on: Callable[[], object] | None = None  # called once the first readings have passed
    # By column of the log: the largest size that the device can be sent, or as `.effort` can give.
    largest: Mapping[str, float] = field(default_factory=dict)
    damping: float = 0.0  # N m s/rad: the least kd with which a servo stops by "damp"
    # Is given, before each command, the one to fall back on if the runtime then hangs or dies.
    fallback: Callable[[np.ndarray], object] | None = None
    goal: Callable[[], Mapping[str, float]] | None = None  # by name; these replace the run's own


def info_of(plant: Plant) -> DriverInfo:
    """An attribute of that name with any other type is the driver's own business."""
    info = getattr(plant, "info", None)
    return info if isinstance(info, DriverInfo) else DriverInfo()
