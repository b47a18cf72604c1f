"""Axes and an arm that differ from their drawings, with logs from plain MuJoCo at 1 ms."""

import mujoco
import numpy as np
from identify.plain import plain_log

WORLD = """<mujoco><compiler angle="radian"/><option timestep="0.001" integrator="implicitfast"/>
<default><geom type="capsule" size="0.04" contype="0" conaffinity="0"/></default>
<worldbody>{}</worldbody><actuator>{}</actuator></mujoco>"""
AXIS = """<body name="load"><joint name="axis" {} damping="{}" frictionloss="{}"/>
<geom fromto="0 0 0 0 0 -0.3" mass="{}"/></body>"""
AXES = {
    "slide": AXIS.format('type="slide" axis="1 0 0"', 20, 8, 10),
    "lift": AXIS.format('type="slide" axis="0 0 1"', 20, 8, 10),
    "swing": AXIS.format('axis="0 1 0"', 0.2, 0.15, 2),
}
# Each link's axis, where it ends, mass, armature, damping, dry friction and servo gain.
LINKS = [
    ("0 0 1", "0 0.1 0.15", 3.7, 0.3, 2.0, 2.0, 800),
    ("0 1 0", "0.4 0 0.1", 8.4, 0.3, 2.0, 2.5, 1200),
    ("0 1 0", "0.38 -0.1 0", 2.3, 0.2, 1.5, 1.5, 600),
    ("0 1 0", "0 0.09 -0.04", 1.2, 0.03, 0.4, 0.5, 100),
    ("0 0 1", "0.05 0 -0.09", 1.2, 0.03, 0.4, 0.5, 100),
    ("0 1 0", "0.06 0.08 0", 0.5, 0.02, 0.3, 0.3, 60),
]


def drawing(name):
    """`lift` and `servo arm` take positions. `slide`, `swing` and `arm` take forces."""
    if name in AXES:
        servo = '<position name="axis" joint="axis" kp="3000" kv="150"/>'
        return WORLD.format(
            AXES[name], servo if name == "lift" else '<motor name="axis" joint="axis"/>'
        )
    bodies, motors, start = "", "", "0 0 0"
    for k, (axis, end, mass, armature, damping, friction, kp) in enumerate(LINKS):
        bodies += f"""<body name="link{k}" pos="{start}"><geom fromto="0 0 0 {end}" mass="{mass}"/>
        <joint name="j{k}" axis="{axis}" armature="{armature}"
            damping="{damping}" frictionloss="{friction}"/>"""
        kind = "motor" if name == "arm" else f'position kp="{kp}" kv="{kp / 25}"'
        motors += f'<{kind} name="j{k}" joint="j{k}"/>'
        start = end
    return WORLD.format(bodies + "</body>" * len(LINKS), motors)


def built(name, seed, seconds, effort=False):
    """A log, and the true values: masses within 30% of nominal, frictions within 2 times."""
    rng, spec, truth = np.random.default_rng(seed), mujoco.MjSpec.from_string(drawing(name)), {}
    for geom, joint in zip(spec.geoms, spec.joints, strict=True):
        geom.mass *= 1 + rng.choice([-1, 1]) * rng.uniform(0.15, 0.3)
        joint.damping[0] *= 2 ** rng.uniform(-1, 1)
        joint.frictionloss *= 2 ** rng.uniform(-1, 1)
        truth[f"body/{geom.parent.name}/mass"] = geom.mass
        truth[f"joint/{joint.name}/damping"] = joint.damping[0]
        truth[f"joint/{joint.name}/friction"] = joint.frictionloss
    names = [joint.name for joint in spec.joints]
    hertz = np.array([0.2, 0.5, 1.2]) * rng.uniform(0.8, 1.3, (len(names), 3))
    reach = {"slide": 60, "lift": 0.3, "swing": 2.0}.get(name, 1.5) * np.array([0.6, 0.3, 0.1])
    reach = np.full(3, reach.mean()) * 1.5 if name in ("slide", "swing") else reach

    def command(time):
        return np.sin(2 * np.pi * hertz * time) @ reach * min(time, 1)

    kp = np.array([link[-1] for link in LINKS])
    loop = {"gains": (kp, kp / 25), "period": 0.005} if name == "arm" else {}
    log = plain_log(spec.to_xml(), command, seconds, names, effort=effort, noise=1e-4, **loop)
    return log, truth


HAND = """<mujoco><option timestep="0.001" integrator="implicitfast" {option}/>
<default><geom friction="{friction}" solref="{solref}"/><joint type="slide"/></default>
<worldbody>{world}</worldbody><actuator>{motors}</actuator></mujoco>"""
PINCH = """<body name="left" pos="-0.025 0 0"><joint name="left" axis="1 0 0" damping="2"/>
<geom name="left" size="0.005" mass="0.1"/></body>
<body name="right" pos="0.025 0 0"><joint name="right" axis="-1 0 0" damping="2"/>
<geom name="right" size="0.005" mass="0.1"/></body><body name="object"><freejoint/>
<geom name="object" type="box" size="0.02 0.02 0.3" pos="0 0 -0.1" mass="0.1"/></body>"""
PUSH = """<geom name="table" type="plane" size="0 0 1" friction="{table}" priority="1"/>
<body name="finger" pos="-0.051 0 0.01"><joint name="x" axis="1 0 0"/><joint name="y" axis="0 1 0"/>
<geom name="finger" size="0.008" mass="0.2"/></body><body name="object" pos="0 0 0.01"><freejoint/>
<geom name="object" type="box" size="0.04 0.1 0.01" mass="0.2"/></body>"""
PADDLE = """<body name="paddle" gravcomp="1"><joint name="z" axis="0 0 1"/>
<geom name="paddle" type="box" size="0.3 0.3 0.01" mass="1"/></body>
<body name="object" pos="0 0 0.2"><freejoint/>
<geom name="object" size="0.02" mass="0.05"/></body>"""


def hand(name, friction=1.0, table=1.0, solref="0.02 1", option=""):
    """Fingers that `pinch` a bar by force, one that must `push` a box, or a `paddle` and a ball."""
    servos = "".join(
        f'<position name="{j}" joint="{j}" kp="{kp}" kv="{kp / 20}"/>'
        for j, kp in ({"x": 300, "y": 300} if name == "push" else {"z": 2000}).items()
    )
    squeeze = '<motor name="left" joint="left"/><position name="right" joint="right" kp="900"/>'
    motors = squeeze if name == "pinch" else servos
    world = {"pinch": PINCH, "push": PUSH.format(table=table), "paddle": PADDLE}[name]
    return HAND.format(option=option, friction=friction, solref=solref, world=world, motors=motors)


def handled(name, seed, friction, **built):
    """A log of 1.6 s with the object's pose, to 0.2 mm. A pinch lets the bar slip now and then."""
    rng = np.random.default_rng(seed)
    hertz, size = rng.uniform(1.5, 2.5), rng.uniform(0.8, 1.2)

    def command(time):
        wave = size * np.sin(2 * np.pi * hertz * time)
        if name == "pinch":
            return [0.1 * 9.81 / 2 / friction * (1.25 + 0.4 * wave), 0]
        return [0.06 * time, 0.02 * wave] if name == "push" else [0.01 * wave]

    joints = {"pinch": ["left", "right"], "push": ["x", "y"], "paddle": ["z"]}[name]
    mjcf = hand(
        name, friction, option='cone="elliptic" impratio="3" noslip_iterations="5"', **built
    )
    log = plain_log(mjcf, command, 1.6, joints, bodies=["object"], noise=2e-5)
    for axis in "xyz":
        log.channels[f"object.position_{axis}"] += rng.normal(0, 2e-4, len(log.time))
    return log
