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
