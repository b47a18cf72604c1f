"""Groups of like parameters, each of which moves as one along its own axis."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from realgap.core import inertia
from realgap.core.parameters import NOTHING, Parameters
from realgap.core.vision import Shape
from realgap.sim.catalog import KINDS, VISUAL
from realgap.validate.bench import Bench

REACH = 12  # an axis runs this many times its `scale` each way, where physics allows
DRAWS = 2048  # robots from which ranges are read
ABSENT = 1e9  # stands for a limit that is infinite


class Error(NamedTuple):
    """How far wrong a careful estimate can be, on the day, and how to find the true value."""

    size: float
    relative: bool = False
    check: str = "measure it on the robot"


ROUND_TRIP = "time a reading's round trip to the motor, with the policy running"
MARKED = "put the object at the middle of the picture, and compare with `camera_target`"
LOOK = "compare a run's pictures with those in the report"
ERRORS = {
    "body/mass": Error(0.1, True, "weigh the links with their cables"),
    "joint/armature": Error(0.3, True, "log fast, unloaded moves of each joint"),
    "joint/friction": Error(0.5, True, "log slow moves both ways, cold and warm"),
    "joint/damping": Error(0.5, True, "log moves at several steady speeds"),
    "motor/gain": Error(0.1, True, "check each motor's force against a known weight"),
    "motor/delay": Error(0.01, check=ROUND_TRIP),
    "sensor/delay": Error(0.01, check=ROUND_TRIP),
    "motor/lag": Error(0.01, check="log each motor's answer to a step"),
    "sensor/zero": Error(0.01, check="calibrate the sensor against a known pose"),
    "imu/tilt": Error(0.02, check="read the IMU with the base level"),
    "floor/friction": Error(0.2, check="drag the robot over its floor with a spring scale"),
    "floor/softness": Error(0.01),
    "finger/friction": Error(0.2, check="tilt a finger until your object slides off it"),
    "odometry/scale": Error(0.02, True, "drive a measured distance"),
    "sensor/object.position_*/zero": Error(0.005, check="track the object at measured places"),
    "object/mass": Error(0.02, check="weigh your objects"),
    "object/width": Error(0.003, check="measure your objects"),
    "object/friction": Error(0.2, check="tilt a finger until your object slides off it"),
    "hole/offset": Error(0.001, check="touch the hole's rim with the peg, and read the joints"),
    "hole/clearance": Error(0.0002, check="measure the peg and the hole with callipers"),
    # Of all that changes a picture, only these are swept. Training covers the rest from end to end.
    "camera/shift": Error(0.003, check="measure where the lens is"),
    "camera/tilt": Error(0.03, check=MARKED),
    "camera/zoom": Error(0.05, check="measure `camera_field` under [deploy] with a ruler"),
    "camera/distortion": Error(0.05, check="look for bent edges in a picture"),
    "camera/latency": Error(0.04, check="film a clock on the screen that shows the pictures"),
    "camera/blur": Error(0.3, check="focus the lens at the fingers' distance"),
    "camera/exposure": Error(0.7, check=LOOK),
    "camera/white_balance": Error(0.25, check=LOOK),
    "camera/read_noise": Error(0.005, check=LOOK),
    "camera/depth_noise": Error(0.01, check="log the depth of a bare table"),
    "camera/depth_holes": Error(0.1, check="log the depth of a bare table"),
    "light/temperature": Error(1500, check=LOOK),
    "look/object_hue": Error(0.02, check=LOOK),
    "look/object_saturation": Error(0.15, check=LOOK),
    "look/distractors": Error(2, check="clear the table"),
    "look/occluders": Error(0.7, check="tie cables out of the view"),
}
PAYLOAD = 0.05  # of the mass that carries it
# These are swept even where nothing varies them, since every real robot has them.
ALWAYS = ("body/mass", "motor/gain", "motor/delay", "motor/lag", "base/payload")
# These give the shape of an effect whose size has its own axis, or move with the mass.
SHAPES = {"stribeck_speed", "cogging_cycles", "drift_time", "heat_time", "output_encoder"}
SHAPES |= {"reference", *inertia.QUANTITIES[1:]}
SHAPES |= {"shape", "differenced", "homed"}  # These have no order.
GEOMETRY = ("shift", "tilt", "zoom", "distortion", "latency", "distractors", "occluders")


@dataclass(frozen=True, eq=False)
class Axis:
    """A place on it is an offset from the typical robot: in `unit`, or a share if `relative`."""

    pattern: str  # as a key under [randomization]
    kind: str
    relative: bool
    columns: np.ndarray  # of a robot's row: those that move
    typical: np.ndarray  # the typical robot's row
    weights: np.ndarray  # a robot's place is its row, less the typical one, times these
    centre: float  # the typical value; 1 if `relative`
    stated: float  # the model's or the fit's value, in the same terms
    trained: tuple[float, float]  # the places of 99% of the robots
    fitted: tuple[float, float] | None  # the fit's 90% interval, likewise
    coupled: bool  # whether the robots' values spread wider, since others make up for them
    scale: float  # a plausible error: the usual one, or how far the robots' places reach
    ends: tuple[float, float]
    check: str

    @property
    def doubt(self) -> float:
        """Half of the fit's interval, once all other parameters are known."""
        return (self.fitted[1] - self.fitted[0]) / 2 if self.fitted else 0.0

    def place(self, robots: np.ndarray) -> np.ndarray:
        return (_finite(robots) - self.typical) @ self.weights

    def moved(self, robots: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The same robots in every other respect, each at its given place."""
        robots, now, places = robots.copy(), self.place(robots)[:, None], places[:, None]
        if self.relative:
            robots[:, self.columns] *= (1 + places) / np.maximum(1 + now, 0.05)
        else:
            about = KINDS[self.kind]
            shifted = robots[:, self.columns] + places - now
            robots[:, self.columns] = np.clip(shifted, about.low, about.high)
        return robots


class Axes:
    """The axes of a bench's robots. Their rows have further columns, for what nothing varies."""

    def __init__(self, bench: Bench, fit: Parameters = NOTHING) -> None:
        self.rig, own = bench.world.task.rig, bench.world.population.stated
        groups = _groups(bench)
        members = [name for names in groups.values() for name in names]
        stems = [name.removesuffix("mass") for name in members if fnmatchcase(name, "body/*/mass")]
        members += [stem + quantity for stem in stems for quantity in inertia.QUANTITIES]
        self._further = self.rig.catalog.parameters(sorted(set(members).difference(own.names)))
        self._stated = own + self._further
        self.names = self._stated.names
        self._typical = _finite(self.widened(bench.typical[None])[0])
        self._offsets = _finite(self.widened(bench.draw("axes", DRAWS))) - self._typical
        self._doubts = np.zeros(self._offsets.shape)  # the same, for the fit alone
        fit = fit.only([name for name in fit.names if name in self.names])
        self._fitted = [self.names.index(name) for name in fit.names]
        if fit:
            self._doubts[:, self._fitted] = _finite(fit.sample(bench.rng("fit"), DRAWS))
            self._doubts[:, self._fitted] -= self._typical[self._fitted]
        self.all = [axis for group in groups.items() if (axis := self._axis(*group))]

    def widened(self, robots: np.ndarray) -> np.ndarray:
        """The population's rows, with the further columns."""
        return np.hstack([robots, np.tile(self._further.mean, (len(robots), 1))])

    def _axis(self, pattern: str, names: Sequence[str]) -> Axis | None:
        stated, typical, kind = self._stated, self._typical, self.rig.catalog.place(names[0])[0]
        members, about = np.array([stated.index(name) for name in names]), KINDS[kind]
        error = ERRORS.get(pattern) or ERRORS.get(re.sub("_[xyz]$", "", kind))
        present = (stated.mean[members] > 0) & (typical[members] > 0)
        relative = bool(error and error.relative and present.any())
        members = members[present] if relative else members
        steps = np.eye(len(typical))[members]  # what one unit of place does to each member
        if kind == "body/mass":  # A heavier body is a denser one.
            whole = stated.bodies[np.argmax(stated.bodies[:, 0] == members[:, None], axis=1)]
            np.put_along_axis(steps, whole, 1, axis=1)
        unit = typical if relative else np.ones(len(typical))
        steps, centre, base = steps * unit, typical[members].mean(), stated.mean[members].mean()
        weights, trained = _along(self._offsets, steps, 0.99)
        reach = (trained[1] - trained[0]) / 2
        usual = error.size if error and error.relative == relative else abs(centre) / 2
        if kind == "base/payload":
            masses = typical[stated.bodies[:, 0]]
            usual = PAYLOAD * (masses.sum() if self.rig.robot.floating else masses[-1])
        if kind.startswith("object/") and np.ptp(self._offsets[:, members]) == 0:
            return None  # The task is built around it, as around a peg.
        if not (scale := float(max(usual, reach))) or centre >= ABSENT:
            return None
        if relative:
            least, most = (-0.8 if about.low else -1.0), np.inf
        else:  # Less noise, wind or play does no harm.
            least = about.low - centre if error or about.low < 0 or about.plain else 0
            most = about.high - centre
        own = self._offsets[:, members] / unit[members]
        spread = np.ptp(_span(np.column_stack([own.mean(axis=1), own]), 0.99)) / 2
        fitted = np.isin(members, self._fitted).any()
        return Axis(
            pattern,
            kind,
            relative,
            np.flatnonzero(steps.any(axis=0)),
            typical,
            weights,
            1.0 if relative else float(centre),
            float(base / centre if relative else base),
            trained,
            _along(self._doubts, steps, 0.9)[1] if fitted else None,
            bool(fitted and spread > 1.5 * reach),
            scale,
            (float(max(least, -REACH * scale)), float(min(most, REACH * scale))),
            (error or Error(0)).check,
        )


def _groups(bench: Bench) -> dict[str, list[str]]:
    """By pattern, the names of parameters that can matter to this policy."""
    task, varied = bench.world.task, set(bench.world.population.names)
    groups: dict[str, list[str]] = {}
    for name, (kind, _) in task.rig.catalog.places.items():
        group, quantity = kind.split("/")
        member = name.removeprefix(group).removesuffix(quantity).strip("/")
        unread = group == "sensor" and member not in task.interface.readings
        unread |= kind.startswith(VISUAL) and not _shows(kind, task.interface.image)
        if (name in varied or kind in ALWAYS) and quantity not in SHAPES and not unread:
            like = (
                re.sub(r"^.*\.(?=(position|velocity)$)", "*.", member) if group == "sensor" else "*"
            )
            parts = [group, like, quantity] if member else [group, quantity]
            groups.setdefault("/".join(re.sub("_[wxyz]$", "_*", p) for p in parts), []).append(name)
    return groups


def _shows(kind: str, image: Shape | None) -> bool:
    """Whether a visual parameter is one to sweep, for a policy with pictures of this shape."""
    kind = re.sub("_[xyz]$", "", kind)
    if not image or kind not in ERRORS:
        return False
    blind_to_it = 3 if "depth" in kind else 1  # channels: colour alone, or depth alone
    return kind.endswith(GEOMETRY) or image[2] != blind_to_it


def _along(
    offsets: np.ndarray, steps: np.ndarray, level: float
) -> tuple[np.ndarray, tuple[float, float]]:
    """The weights that find a robot's place on an axis, and the range of those places.

    The weights are those of generalised least squares. A fit often pins a sum, such as delay plus
    lag, far better than its parts, and the place is what is left once all else is known.
    """
    size = np.maximum(offsets.std(axis=0), 1e-9 * np.abs(steps).max())
    scaled = (offsets - offsets.mean(axis=0)) / size
    covariance = scaled.T @ scaled / len(scaled) + 1e-4 * np.eye(len(size))
    ways = np.vstack([steps.sum(axis=0), steps]) / size
    weights = np.linalg.solve(covariance, ways.T)
    weights /= np.sum(weights * ways.T, axis=0)
    return weights[:, 0] / size, _span((offsets / size) @ weights, level)


def _span(places: np.ndarray, level: float) -> tuple[float, float]:
    """The range of a group, from its own places in the first column and then its members'.

    Members that vary each on its own average out, so there the range that all share stands.
    """
    low, high = np.quantile(places, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return float(min(low[0], low[1:].max())), float(max(high[0], high[1:].min()))


def _finite(robots: np.ndarray) -> np.ndarray:
    return np.minimum(robots, ABSENT)
