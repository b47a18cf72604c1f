"""Every parameter that the simulator has: its name, unit, plain value and bounds."""

from collections.abc import Mapping, Sequence
from math import inf, pi
from typing import NamedTuple

import numpy as np

from realgap.core import inertia
from realgap.core.errors import unknown
from realgap.core.parameters import Parameters

LONGEST_DELAY = 0.15  # s
LONGEST_LATENCY = 0.3  # s, of a camera
WHITE = 6500.0  # K: light of this temperature has no colour
VISUAL = ("camera/", "light/", "look/")  # These kinds change pictures, and nothing else.


class Kind(NamedTuple):
    unit: str  # rad and N m stand for m and N on a slide
    meaning: str
    plain: float = 0.0  # unless the model gives a value
    low: float = 0.0
    high: float = inf


def _signed(unit: str, meaning: str) -> Kind:
    return Kind(unit, meaning, low=-inf)


def _colour(thing: str, hue: float, saturation: float, brightness: float) -> dict[str, Kind]:
    return {
        f"look/{thing}_hue": Kind("turn", "0 is red, 1/3 green and 2/3 blue", hue, -0.5, 1.0),
        f"look/{thing}_saturation": Kind("1", "0 is grey and 1 a pure hue", saturation, high=1),
        f"look/{thing}_brightness": Kind("1", "0 is black", brightness, high=1),
    }


KINDS = {
    **{
        f"body/{quantity}": _signed(unit, "inertia about the body's origin, with welded parts")
        for quantity, unit in zip(inertia.QUANTITIES, inertia.UNITS, strict=True)
    },
    "body/mass": Kind("kg", "mass, with welded parts", low=1e-9),
    **{f"body/shift_{a}": _signed("m", "displacement of the centre of mass") for a in "xyz"},
    "body/length": Kind("1", "scale on the distance from the parent body", 1.0, 0.1),
    "body/size": Kind("1", "scale on each of its shapes, but for meshes", 1.0, 0.5, 2.0),
    "body/friction": Kind("1", "scale on the sliding friction of each of its shapes", 1.0, 0.01),
    "joint/armature": Kind("kg m²", "rotor inertia, seen at the joint"),
    "joint/friction": Kind("N m", "dry friction"),
    "joint/damping": Kind("N m s/rad", "viscous friction"),
    "joint/motor_friction": Kind("1", "dry friction per unit of motor torque", high=0.95),
    "joint/load_friction": Kind("1", "dry friction per unit of gravity torque", high=2.0),
    "joint/gear_friction": Kind("1", "dry friction per unit of the gears' torque", high=0.9),
    "joint/bearing_friction": Kind("m", "dry friction per unit of the force on the bearing"),
    "joint/stiction": Kind("N m", "further dry friction at rest"),
    "joint/stribeck_speed": Kind("rad/s", "speed over which stiction fades", 0.1, 1e-3),
    "joint/cogging_sin": _signed("N m", "torque ripple, sine part"),
    "joint/cogging_cos": _signed("N m", "torque ripple, cosine part"),
    "joint/cogging_cycles": Kind("1/rad", "ripples a turn", 1.0),
    "joint/backlash": Kind("rad", "free play between motor and link, end to end"),
    "joint/compliance": Kind("rad/(N m)", "twist of the gearbox under load", 1e-3, 1e-5),
    "joint/twist_damping": Kind("N m s/rad", "viscous friction between motor and link"),
    "joint/resonant": Kind("1", "1 if the gearbox may ring, 0 if the time step damps it", high=1),
    "joint/output_encoder": Kind("1", "1 if the encoder is on the link, 0 on the motor", high=1),
    "joint/residual_scale": Kind("1", "scale on the residual network's force", 1.0),
    "joint/overtravel": Kind("rad", "how far the real stops lie past the model's range"),
    "motor/gain": Kind("1", "scale on the torque, thrust or position gain", 1.0, 1e-3),
    "motor/kd_scale": Kind("1", "scale on the velocity gain", 1.0),
    "motor/feedforward_scale": Kind("1", "scale on a feed-forward torque", 1.0),
    "motor/command_scale": Kind("1", "scale on the command of a motor on a transmission", 1.0),
    "motor/offset": _signed("command", "added to the command"),
    "motor/asymmetry": Kind("1", "share gained forward and lost backward", low=-0.5, high=0.5),
    "motor/speed_asymmetry": _signed("s/rad", "share of torque gained per unit of signed speed"),
    "motor/delay": Kind("s", "dead time before a command acts", high=LONGEST_DELAY),
    "motor/lag": Kind("s", "time constant with which a command takes effect", high=0.5),
    "motor/winding_lag": Kind("s", "time constant inside a servo's own loop", high=0.1),
    "motor/rate_limit": Kind("command/s", "fastest change of the command", inf, 1e-3),
    "motor/dead_band": Kind("command", "position error, or torque command, that does nothing"),
    "motor/max_effort": Kind("N m", "where the motor saturates", inf, 1e-6),
    "motor/back_emf": Kind("N m s/rad", "torque lost to speed while the motor is on"),
    "motor/droop": Kind("s/rad", "share of `max_effort` lost per unit of speed"),
    "motor/noise": Kind("N m", "standard deviation of a torque drawn each control step"),
    "motor/heat_loss": Kind("1/(N m)²", "weakening per unit of recent mean square torque"),
    "motor/heat_time": Kind("s", "time constant of heating", 30.0, 0.1),
    "motor/curve": Kind("1", "a rotor's thrust is linear in throttle at 0, square at 1", high=1),
    "motor/yaw_scale": Kind("1", "scale on a rotor's torque about its axis", 1.0),
    "tendon/friction": Kind("N", "dry friction along a tendon"),
    "tendon/damping": Kind("N s/m", "viscous friction along it"),
    "tendon/armature": Kind("kg", "inertia that moves with it, such as its motor's"),
    "soft/stiffness": Kind("Pa", "Young's modulus of a soft body, or its edges' stiffness"),
    "soft/damping": Kind("Pa s", "its viscosity, or its edges' damping"),
    "soft/mass": Kind("kg", "mass of its moving parts", low=1e-9),
    "soft/friction": Kind("1", "its sliding friction"),
    **{
        f"soft/curl_{k}": _signed("rad", "a chain's whole bend at rest, about an axis across it")
        for k in (1, 2)
    },
    "battery/voltage": Kind("V", "voltage now"),
    "battery/reference": Kind("V", "voltage at which the motors have their stated strength"),
    "battery/sensitivity": Kind("1/V", "strength gained per volt"),
    "battery/sag": Kind("1/(N m)", "strength lost per unit of all motors' effort"),
    **{f"base/drag_{a}": Kind("N s/m", "air drag along an axis of the base") for a in "xyz"},
    "base/flapping": _signed("N m s/m", "torque with which rotors tip away from the airflow"),
    "base/spin_drag": Kind("N m s/rad", "air drag against turning"),
    "base/payload": Kind("kg", "carried at the centre of mass of the base, or of the last link"),
    "base/push": Kind("m/s", "largest sudden change of velocity, every few seconds"),
    "world/gravity": Kind("m/s²", "strength of gravity", 9.81),
    "world/wind": Kind("m/s", "strongest gust"),
    "world/object_size": Kind("1", "scale on obstacles", 1.0, 0.1, 2.0),
    "floor/friction": Kind("1", "sliding friction of the ground", 1.0, 0.01),
    "floor/softness": Kind("s", "time constant of a contact; stiffer is shorter", 0.02, 0.002),
    "floor/restitution": Kind("1", "share of speed that a bounce keeps", high=0.9),
    "floor/impedance": Kind("1", "share of a contact's force at first touch", 0.9, 0.01, 0.999),
    "floor/skin": Kind("m", "depth over which that share rises to 0.95", 0.001, 1e-4, 0.05),
    "floor/elliptic": Kind("1", "from 0.5 on, friction is alike in all directions", high=1),
    "floor/height": _signed("m", "of the ground, over the model's"),
    "floor/roughness": Kind("m", "height of the ground's bumps", high=0.1),
    "finger/friction": Kind("1", "sliding friction between the robot and an object", 1.0, 0.01),
    "finger/softness": Kind("s", "time constant of that contact", 0.02, 0.002),
    "finger/restitution": Kind("1", "share of speed that a bounce off the robot keeps", high=0.9),
    "finger/impratio": Kind("1", "MuJoCo's `impratio`: at 1, a held object creeps", 1.0, 1.0),
    "tyre/front_stiffness": Kind("1/rad", "side force over load, per slip angle", 8.0, 0.5, 40.0),
    "tyre/rear_stiffness": Kind("1/rad", "the same for a car's rear tyres", 8.0, 0.5, 40.0),
    "tyre/front_grip": Kind("1", "the front tyres' friction, over `floor/friction`", 1.0, 0.3, 3.0),
    "tyre/rolling": Kind("1", "rolling resistance over load", high=0.5),
    "steering/trim": _signed("rad", "a steered wheel's true angle, where the model's is straight"),
    "steering/ratio": Kind("1", "its true angle per rad of the model's", 1.0, 0.05),
    "steering/asymmetry": _signed("1/rad", "added to that angle, per square of the model's"),
    "steering/progression": _signed("1/rad²", "added to it, per cube"),
    "steering/scrub": Kind("1/rad²", "further rolling resistance, per square of it", high=5.0),
    "throttle/back_emf": Kind(
        "s/m", "share of a car's throttle lost per unit of its wheels' speed"
    ),
    "tracker/ahead": _signed("m", "from a car's base to the point whose position is measured"),
    "tracker/left": _signed("m", "the same, across"),
    "tracker/yaw": _signed("rad", "added to a car's heading, as it is measured"),
    "object/shape": Kind("1", "rounded down: box, cylinder, ball, capsule, ellipsoid", high=4.99),
    "object/width": Kind("m", "the object's smaller size across", 0.03, 0.002),
    "object/length": Kind("1", "its other size across, over its width", 1.0, 1.0, 3.0),
    "object/height": Kind("1", "its height over its width", 1.0, 0.3, 10.0),
    "object/mass": Kind("kg", "its mass", 0.05, 0.002),
    "object/friction": Kind("1", "its sliding friction on the fingers and the table", 1.0, 0.05),
    **{f"hole/offset_{a}": _signed("m", "from where the hole is believed to be") for a in "xy"},
    "hole/friction": Kind("1", "sliding friction of the hole's walls", 0.3, 0.01),
    "hole/clearance": Kind("m", "the hole's width less the peg's", 0.0005, high=0.01),
    "sensor/zero": _signed("reading", "added to the true value"),
    "sensor/step": Kind("reading", "resolution"),
    "sensor/noise": Kind("reading", "standard deviation"),
    "sensor/tails": Kind("1", "1 / degrees of freedom of Student's t noise", high=0.4),
    "sensor/drift": Kind("reading", "standard deviation of a wandering bias"),
    "sensor/drift_time": Kind("s", "correlation time of that bias", 100.0, 0.01),
    "sensor/warm_up": _signed("reading", "bias that builds up as the sensor warms"),
    "sensor/delay": Kind("s", "age of a reading", high=LONGEST_DELAY),
    "sensor/jitter": Kind("s", "largest further age, drawn each step", high=0.05),
    "sensor/period": Kind("s", "time between fresh readings"),
    "sensor/differenced": Kind("1", "1 if a velocity is the position's change in a period", high=1),
    "sensor/homed": Kind("1", "1 if an encoder is zeroed where its joint starts", high=1),
    "sensor/dropout": Kind("1", "chance that a reading repeats the last", high=1),
    **{f"imu/tilt_{a}": _signed("rad", "misalignment of the IMU") for a in "xyz"},
    "lidar/divergence": Kind("rad", "full width of a beam"),
    "lidar/noise": Kind("m", "standard deviation of a range"),
    "lidar/loss": Kind("1", "chance of no return from a black surface at full range", high=1),
    "lidar/phantoms": Kind("1", "chance of a return from nothing", high=1),
    "odometry/scale": Kind("1", "scale on the distance travelled", 1.0, 0.1),
    "odometry/turn_drift": _signed("rad/m", "heading error per distance travelled"),
    **{f"camera/shift_{a}": _signed("m", "displacement along its own axis") for a in "xyz"},
    **{f"camera/tilt_{a}": _signed("rad", "misalignment about its own axis") for a in "xyz"},
    "camera/zoom": Kind("1", "scale on the focal length", 1.0, 0.5, 2.0),
    "camera/aspect": Kind("1", "further scale on the focal length across", 1.0, 0.5, 2.0),
    **{
        f"camera/centre_{a}": Kind("1", f"optical centre, in pictures {way}", low=-0.25, high=0.25)
        for a, way in (("x", "right"), ("y", "up"))
    },
    "camera/distortion": Kind(
        "1", "extra slope of an edge's rays; barrel if > 0", low=-0.15, high=0.5
    ),
    "camera/latency": Kind("s", "age of a picture", high=LONGEST_LATENCY),
    "camera/blur": Kind("pixel", "standard deviation of the spot that a point makes", high=1.5),
    "camera/vignette": Kind("1", "share of the light lost in a corner", high=1),
    "camera/exposure": Kind("stop", "doublings of the light gathered", low=-6.0, high=6.0),
    "camera/auto_exposure": Kind("1", "share of a brightness error that it corrects", high=1),
    "camera/exposure_time": Kind("s", "time constant of auto-exposure", high=5.0),
    "camera/black_level": Kind("1", "share of white below which all is black", high=0.5),
    "camera/gamma": Kind("1", "a value is the light to the power of 1 / this", 2.2, 1.0, 4.0),
    "camera/saturation": Kind("1", "scale on each colour's distance from grey", 1.0, high=2.0),
    "camera/white_balance": Kind("stop", "gain of red over blue", low=-3.0, high=3.0),
    "camera/tint": Kind("stop", "gain of green", low=-2.0, high=2.0),
    "camera/shot_noise": Kind("1", "standard deviation at white; less in the dark", high=0.5),
    "camera/read_noise": Kind("1", "standard deviation at any light, over white", high=0.5),
    "camera/depth_noise": Kind("m", "standard deviation at 1 m; grows as depth²", high=1),
    "camera/depth_holes": Kind("1", "share of the picture that has no depth, in patches", high=1),
    "camera/depth_edges": Kind("1", "chance of no depth just behind an edge", high=1),
    "camera/depth_near": Kind("m", "nearer things have no depth"),
    "camera/depth_far": Kind("m", "further things have no depth", 4.0),
    "light/azimuth": Kind("rad", "where the lamp is, from x toward y", 1.0, -pi, pi),
    "light/elevation": Kind("rad", "the lamp's height over the horizon", 1.1, 0.05, pi / 2),
    "light/strength": Kind("1", "the lamp's light on a surface that faces it", 0.6, high=10.0),
    "light/ambient": Kind("1", "light from all around, which fills shadows", 0.4, high=10.0),
    "light/temperature": Kind("K", "colour temperature of all light", WHITE, 2000.0, 20000.0),
    "light/unevenness": Kind("1", "share of the lamp's light lost in soft patches", high=1),
    **_colour("table", 0.1, 0.0, 0.7),
    **_colour("robot", 0.6, 0.0, 0.35),
    **_colour("object", 0.0, 0.85, 0.8),
    "look/table_texture": Kind("1", "how far a pattern's colours cover the table's", high=1),
    "look/table_size": Kind("m", "from the first view's middle to the table's edge", 3.0, 0.05),
    "look/texture_size": Kind("m", "distance over which a pattern repeats", 0.3, 0.01),
    "look/background": Kind("1", "how far a pattern covers the grey past the table", high=1),
    "look/mottling": Kind("1", "how far a pattern darkens the robot and objects", high=1),
    "look/highlights": Kind("1", "strength of the lamp's reflection in a surface", high=2.0),
    "look/distractors": Kind("1", "rounded down: things of other hues on the table", high=8.99),
    "look/occluders": Kind("1", "rounded down: rods across the view", high=3.99),
    "look/occluder_size": Kind("1", "a rod's width, in pictures", 0.05, 0.005, 0.5),
}


class Catalog:
    """The parameters of one robot, named `GROUP/MEMBER/quantity` or `GROUP/quantity`."""

    def __init__(
        self,
        members: Mapping[str, Sequence[str]],
        stated: Mapping[str, np.ndarray],
        ceilings: Mapping[str, np.ndarray] = {},
    ) -> None:
        self.members = members
        self.ceilings = ceilings  # by kind: the most to expect where the model states nothing
        self.nominal: dict[str, np.ndarray] = {}  # by kind, one value a member
        self.places: dict[str, tuple[str, int]] = {}  # by name: the kind and the member
        for kind, about in KINDS.items():
            group, quantity = kind.split("/")
            names = [f"{group}/{m}/{quantity}" for m in members[group]] if group in members else []
            names = names if group in members else [kind]
            self.nominal[kind] = np.broadcast_to(stated.get(kind, about.plain), len(names))
            self.places |= {name: (kind, k) for k, name in enumerate(names)}

    def place(self, name: str) -> tuple[str, int]:
        if name not in self.places:
            raise unknown("parameter", name, self.places)
        return self.places[name]

    def value(self, name: str) -> float:
        kind, member = self.place(name)
        return float(self.nominal[kind][member])

    def parameters(self, names: Sequence[str]) -> Parameters:
        """These quantities as the model states them, with no uncertainty."""
        kinds = [KINDS[self.place(name)[0]] for name in names]
        return Parameters(
            tuple(names),
            tuple(kind.unit for kind in kinds),
            np.array([self.value(name) for name in names]),
            np.zeros((len(names), len(names))),
            np.array([kind.low for kind in kinds]),
            np.array([kind.high for kind in kinds]),
        )


class Values:
    """The parameters of many simulations: for each kind, (simulations, members)."""

    def __init__(self, catalog: Catalog, names: Sequence[str], count: int) -> None:
        self._catalog, self._count = catalog, count
        self._arrays: dict[str, np.ndarray] = {}
        pairs: dict[str, list[tuple[int, int]]] = {}
        for column, name in enumerate(names):
            kind, member = catalog.place(name)
            pairs.setdefault(kind, []).append((column, member))
        self._columns = {kind: np.array(found).T for kind, found in pairs.items()}

    def __getitem__(self, kind: str) -> np.ndarray:
        if kind not in self._arrays:
            self._arrays[kind] = np.tile(self._catalog.nominal[kind], (self._count, 1))
        return self._arrays[kind]

    def named(self, name: str) -> np.ndarray:
        """(simulations,) of one parameter, or zeros if this robot has none of that name."""
        if name not in self._catalog.places:
            return np.zeros(self._count)
        kind, member = self._catalog.places[name]
        return self[kind][:, member]

    def has(self, *kinds: str) -> bool:
        """Whether a name of any of these kinds was given. An effect with none costs nothing."""
        return not self._columns.keys().isdisjoint(kinds)

    def write(self, rows: np.ndarray, ids: np.ndarray) -> None:
        for kind, (columns, members) in self._columns.items():
            self[kind][ids[:, None], members] = rows[:, columns]
