"""What is believed of a car before its logs are used. None of it comes from a particular car."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from realgap.core import inertia
from realgap.core.errors import InputError
from realgap.core.parameters import Parameters
from realgap.identify.car.windows import LEAD_IN, Windows
from realgap.sim.car import Car
from realgap.sim.rig import Rig

Way = dict[str, tuple[float, float]]  # the names that move together: each one's mean and deviation
# The task's ranges for a model with no fit would otherwise be added to what the fit explains.
PINNED = ("body/mass", "joint/armature", "joint/friction", "joint/damping", "motor/gain")
ROLLING = 0.3  # m/s, from which a way of travel means something


@dataclass(frozen=True, eq=False)
class Prior:
    """values = `stated.mean` + z @ `ways`, for independent standard normal z.

    Like parts share a z, such as the motors of four wheels, since poses cannot tell them apart.
    """

    stated: Parameters
    ways: np.ndarray

    @staticmethod
    def of(rig: Rig, ways: list[Way], known: Parameters) -> "Prior":
        pinned = [name for name, (kind, _) in rig.catalog.places.items() if kind in PINNED]
        means = {name: rig.catalog.value(name) for name in pinned}
        means |= {name: mean for way in ways for name, (mean, _) in way.items()}
        means |= zip(known.names, known.mean.tolist(), strict=True)
        stated = rig.catalog.parameters(list(means)).around(np.array(list(means.values())))
        matrix = np.array([[way.get(name, (0, 0))[1] for name in means] for way in ways], float)
        matrix[:, [stated.index(name) for name in known.names]] = 0
        return Prior(stated, matrix[matrix.any(axis=1)])

    @property
    def standard(self) -> Parameters:
        """Of z, within the bounds of the values that it moves."""
        stated, count = self.stated, len(self.ways)
        low, high = stated.low.copy(), stated.high.copy()
        for k, name in enumerate(stated.names):
            if name.endswith(("/gain", "/command_scale")):
                low[k] = stated.mean[k] / 5
            if "/inertia_" in name:  # Past this, no matter is left to draw in.
                low[k] = stated.mean[k] - 2.2 * np.abs(self.ways[:, k]).sum()
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = np.sort([(end - stated.mean) / self.ways for end in (low, high)], axis=0)
        least, most = np.where(self.ways != 0, ends, [[[-np.inf]], [[np.inf]]])
        names = tuple(map(str, range(count)))
        return Parameters(names, names, np.zeros(count), np.eye(count), least.max(1), most.min(1))

    def values(self, z: np.ndarray) -> np.ndarray:
        return np.clip(self.stated.mean + z @ self.ways, self.stated.low, self.stated.high)

    def distribution(self, z: Parameters) -> Parameters:
        covariance = self.ways.T @ z.covariance @ self.ways
        return replace(self.stated, mean=self.values(z.mean), covariance=covariance)


def beliefs(
    rig: Rig, car: Car, windows: Windows, gain: float = 1.0, earlier: Mapping[str, float] = {}
) -> list[Way]:
    """`gain` is about what the motors' is, and `earlier` has the values of an earlier fit."""
    ways = [
        {"floor/friction": (0.9, 0.3)},
        {"tyre/front_grip": (1.0, 0.15)},
        {"tyre/front_stiffness": (8.0, 5.0)},
        {"tyre/rear_stiffness": (8.0, 5.0)},
        {"tyre/rolling": (0.03, 0.05)},
        {"steering/scrub": (0.1, 0.3)},
        {"tracker/ahead": (0.0, 0.5 * car.wheelbase)},
        {"tracker/left": (0.0, 0.15 * car.wheelbase)},
        {"tracker/yaw": (travel_angle(windows), 0.03)},
        *_masses(rig, car),
        *_steering(rig, car, windows),
        *_driveline(rig, car, windows, gain),
    ]
    return [{n: (earlier.get(n, mean), std) for n, (mean, std) in way.items()} for way in ways]


def travel_angle(windows: Windows) -> float:
    """By how much the measured heading is left of the line on which the car runs straight."""
    speed, turning = np.hypot(*windows.velocity[:, :2].T), np.abs(windows.velocity[:, 2])
    straight = (speed > min(ROLLING, speed.max() / 2)) & (turning <= np.quantile(turning, 0.6))
    way = windows.velocity[straight if straight.any() else speed >= 0, :2] @ [1, 1j]
    return float(-np.angle(np.sum(way**2 / np.abs(way).clip(1e-9))) / 2)


def _steering(rig: Rig, car: Car, windows: Windows) -> list[Way]:
    """The ratio starts where a kinematic bicycle has it, so that a command in any unit will do."""
    servos, dt = np.flatnonzero(car.steering), rig.timestep
    lately = windows.commands[:, round((LEAD_IN - 0.2) / dt) : round(LEAD_IN / dt), servos]
    angle, names = (lately / car.per_turn[servos]).mean(axis=(1, 2)), _names(rig, servos)
    ahead = (windows.velocity[:, :2] @ [1, 1j] * np.exp(1j * travel_angle(windows))).real
    turning = ahead * angle / car.wheelbase
    ratio = float(turning @ windows.velocity[:, 2] / (turning @ turning + 1e-9))
    if np.ptp(angle) < 1e-3:
        raise InputError("The car hardly steers in these logs. Record it in turns to both sides.")
    if ratio <= 0:
        raise InputError(
            "The car turns against its steering, or backward. If left is positive in the model, "
            f'add "{names[0]}.command" = -1 under [logs.signs] in realgap.toml. If the logged '
            'heading points backward, add "base.yaw" = 3.1416 under [logs.zeros].'
        )
    ratio, lock = 1.2 * ratio, float(np.abs(angle).max())  # Tyres that slip turn it less.
    return [
        {"steering/trim": (0.0, 0.03)},
        {"steering/ratio": (ratio, 0.4 * ratio)},
        {"steering/asymmetry": (0.0, 0.15 * ratio / lock)},
        {"steering/progression": (0.0, 0.2 * ratio / lock**2)},
        *_latency(names),
    ]


def _driveline(rig: Rig, car: Car, windows: Windows, gain: float) -> list[Way]:
    motors, value = np.flatnonzero(car.motors), rig.catalog.value
    names, most = _names(rig, motors), np.abs(windows.commands[..., motors]).max(axis=(0, 1))
    scale, stiffness = {}, {}
    for name, k in zip(names, motors, strict=True):
        own, speed = rig.robot.actuators[k].mode == "native", car.damping[k] > 0
        scale[f"motor/{name}/{'command_scale' if own and speed else 'gain'}"] = gain, gain / 2
        if speed:
            stiffness[f"motor/{name}/{'gain' if own else 'kd_scale'}"] = 1.0, 0.7
    ways = [scale, stiffness or {"throttle/back_emf": (0.05, 0.12)}, *_latency(names)]
    ways.append({f"motor/{n}/dead_band": (u / 20, u / 4) for n, u in zip(names, most, strict=True)})
    # What the whole car would be on each wheel's axle, in kg m².
    share = rig.model.body_subtreemass[1] * np.mean(car.radii**2) / len(car.wheels)
    wheels = [
        j.name for j, dof in zip(rig.robot.joints, rig.dofs, strict=True) if dof in car.wheels
    ]
    for quantity, usual in (("damping", 0.3), ("armature", 0.1), ("friction", 0.0)):
        stated = {name: value(name) for name in (f"joint/{w}/{quantity}" for w in wheels)}
        ways.append({n: (x or usual * share, x + usual * share) for n, x in stated.items()})
    for quantity in ("damping", "friction"):
        tendons = [f"tendon/{tendon}/{quantity}" for tendon in rig.catalog.members["tendon"]]
        ways += [{name: (value(name), value(name))} for name in tendons if value(name)]
    return ways


def _latency(names: list[str]) -> list[Way]:
    return [
        {f"motor/{name}/delay": (0.02, 0.03) for name in names},
        {f"motor/{name}/lag": (0.03, 0.05) for name in names},
    ]


def _masses(rig: Rig, car: Car) -> list[Way]:
    """The base's inertia in yaw, and its height, by which load moves between the wheels.

    Its mass spreads along the car, which keeps the inertia one that matter can have.
    """
    stem, (forward, _, up) = f"body/{rig.catalog.members['body'][0]}", car.axes
    names = [f"{stem}/{quantity}" for quantity in inertia.QUANTITIES]
    stated = np.array([rig.catalog.value(name) for name in names])
    _, centre, tensor = inertia.unpack(stated)
    spread = forward @ (np.trace(tensor) / 2 * np.eye(3) - tensor) @ forward
    change = 0.4 * spread * (np.eye(3) - np.outer(forward, forward))
    std, rise = inertia.pack(np.zeros(()), np.zeros(3), change), centre @ up - car.middle[2]
    return [
        {name: (mean, each) for name, mean, each in zip(names, stated, std, strict=True)},
        {f"{stem}/shift_{a}": (0.0, 0.15 * rise * u) for a, u in zip("xyz", up, strict=True) if u},
    ]


def _names(rig: Rig, actuators: np.ndarray) -> list[str]:
    return [rig.robot.actuators[k].name for k in actuators]
