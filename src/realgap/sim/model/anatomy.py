"""What a URDF does not say: whether its base floats, and which links are rotors."""

import re
from collections.abc import Iterator

import mujoco
import numpy as np

from realgap.sim.model.document import Node
from realgap.sim.model.notes import Notes

LEG = {"leg", "hip", "thigh", "femur", "knee", "kfe", "calf", "shin", "shank", "tibia", "ankle"}
LEG |= {"foot", "toe"}
WHEEL = {"wheel"}
PROPELLER = {"prop", "propeller", "propellor"}
THRUST_TO_WEIGHT = 2.0  # typical of camera and research drones
TORQUE_PER_THRUST = 0.016  # m, typical of small propellers


def words(name: str) -> set[str]:
    """`FL_lowerLeg2` gives fl, lower and leg."""
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def ancestors(model: mujoco.MjModel, body: int) -> Iterator[int]:
    while body := model.body_parentid[body]:
        yield body


def complete_urdf(spec: mujoco.MjSpec, robot: Node, notes: Notes) -> None:
    """Frees the base of a robot that gets about, and gives it rotors and motors."""
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    legged = _has_legs(model, data)
    rotors = [] if legged else _find_rotors(model, data)
    anchored = any(parent.word("link") == "world" for parent in robot.all("joint/parent"))
    wheels = set(model.body_weldid[_named(model, WHEEL)]) - {0}

    if model.njnt and model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE:
        notes.add("The base floats, since the URDF has a floating joint")
    elif not anchored and (rotors or legged or len(wheels) >= 2):
        spec.bodies[1].add_freejoint()
        limbs = "rotors" if rotors else "legs" if legged else "wheels"
        notes.add(f'The base is taken to float, since it has {limbs}; if not, set base = "fixed"')
    else:
        reason = "it is joined to `world`" if anchored else "no legs, wheels or rotors were found"
        notes.add(f'The base is taken as fixed, since {reason}; if not, set base = "floating"')

    if rotors:
        _add_rotors(spec, model, data, rotors, robot, notes)
    followers = {tie.name1 for tie in spec.equalities}
    for joint in spec.joints:
        scalar = joint.type in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
        if scalar and joint.name not in followers:
            transmission = mujoco.mjtTrn.mjTRN_JOINT
            spec.add_actuator(name=joint.name, target=joint.name, trntype=transmission)
            notes.add(
                "A URDF has no actuators, so each joint gets a torque motor, "
                "unless `control` or `passive` says otherwise"
            )


def _named(model: mujoco.MjModel, vocabulary: set[str]) -> list[int]:
    """The bodies with one of those words in their own name or their joint's."""
    found = {b for b in range(1, model.nbody) if words(model.body(b).name) & vocabulary}
    found |= {
        model.jnt_bodyid[j] for j in range(model.njnt) if words(model.jnt(j).name) & vocabulary
    }
    return sorted(found)


def _moving_ancestors(model: mujoco.MjModel, body: int) -> list[int]:
    free = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    return [b for b in ancestors(model, body) if model.body_jntnum[b] and b not in free]


def _has_legs(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    """Two limbs named like legs, or limbs of any name at all four corners of the base."""
    named = set(model.body_weldid[_named(model, LEG)]) - {0}
    inner = {above for body in named for above in ancestors(model, body)}
    if len(named - inner) >= 2:
        return True
    chains = [_moving_ancestors(model, b) for b in range(model.nbody) if model.body_jntnum[b]]
    hips = data.xpos[sorted({chain[-1] for chain in chains if chain})]
    if len(hips) < 4 or np.ptp(hips[:, 2]) > 0.1 * np.ptp(hips[:, :2], axis=0).min():
        return False
    return len({tuple(hip) for hip in hips[:, :2] > hips[:, :2].mean(axis=0)}) == 4


def _find_rotors(model: mujoco.MjModel, data: mujoco.MjData) -> list[int]:
    """Three or more links named like propellers, spread out in the horizontal plane."""
    named = _named(model, PROPELLER)
    if not named:
        # A motor has a rotor too, but then some ride on moving links.
        named = _named(model, {"rotor"})
        if any(set(_moving_ancestors(model, body)) - set(named) for body in named):
            return []
    named = [body for body in named if not words(model.body(body).name) & {"guard", "mount"}]
    inner = {above for body in named for above in ancestors(model, body)}
    rotors = [body for body in named if body not in inner]
    if len(rotors) < 3:
        return []
    places = data.xipos[rotors, :2]
    return rotors if np.linalg.matrix_rank(places - places.mean(axis=0), tol=1e-3) == 2 else []


def _add_rotors(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    rotors: list[int],
    robot: Node,
    notes: Notes,
) -> None:
    order = [link.word("name") for link in robot.all("link")]
    rotors = sorted(rotors, key=lambda body: order.index(model.body(body).name))
    offsets = data.xipos[rotors, :2] - data.xipos[rotors, :2].mean(axis=0)
    around = np.arctan2(offsets[:, 1], offsets[:, 0]).argsort(kind="stable").argsort()
    weight = -model.opt.gravity[2] * model.body_mass.sum()
    for k, index in enumerate(rotors):
        body, axis = spec.body(model.body(index).name), np.array([0.0, 0, 1])
        for joint in body.joints:
            axis = joint.axis.copy()
            notes.add("Rotors give thrust without turning, so these joints are welded", joint.name)
            for numeric in spec.numerics:
                if numeric.name.endswith(f"/{joint.name}"):
                    spec.delete(numeric)
            spec.delete(joint)
        if (data.xmat[index].reshape(3, 3) @ axis)[2] < 0:
            axis = -axis
        site = body.add_site(name=f"rotor{k}", pos=model.body_ipos[index], group=4)
        mujoco.mju_quatZ2Vec(site.quat, axis)

        thrust, torque, spin = _rotor_constants(robot, body.name, weight / len(rotors))
        if not thrust:
            thrust = THRUST_TO_WEIGHT * weight / len(rotors)
            notes.add(
                f"Full thrust is taken as {THRUST_TO_WEIGHT:g} times the weight; set max_thrust"
            )
        if not torque:
            torque = TORQUE_PER_THRUST
            notes.add(f"Rotor torque is taken as {torque} m times thrust; set torque_per_thrust")
        if not spin:
            spin = "cw" if (around[k] - around[0]) % 2 else "ccw"
            notes.add("Neighbouring rotors are taken to spin opposite ways, rotor0 anticlockwise")
        rotor = spec.add_actuator(name=site.name, target=site.name, ctrlrange=(0, 1))
        rotor.trntype, rotor.gainprm[0] = mujoco.mjtTrn.mjTRN_SITE, thrust
        rotor.gear = 0, 0, 1, 0, 0, torque if spin == "cw" else -torque
        notes.add("Rotors", f"{site.name} is {body.name} ({thrust:.3g} N, {spin})")


def _rotor_constants(robot: Node, link: str, hover: float) -> tuple[float, float, str]:
    """Full thrust, torque per thrust and spin, each zero or empty where the file is silent."""
    spin = next(iter(words(link) & {"cw", "ccw"}), "")
    for plugin in robot.all("gazebo/plugin[motorConstant]"):  # as in RotorS and PX4
        if (plugin.findtext("linkName") or "").rpartition("/")[2] == link.rpartition("/")[2]:
            values = Node("plugin", {child.tag: child.text or "" for child in plugin})
            values.place = plugin.place
            thrust = values.number("motorConstant") * values.number("maxRotVelocity", "0") ** 2
            spin = values.get("turningDirection", spin).lower()
            return thrust, values.number("momentConstant", "0"), spin
    values = robot.child("properties")  # as in gym-pybullet-drones
    kf, km = values.number("kf", "0"), values.number("km", "0")
    return values.number("thrust2weight", "0") * hover, km / kf if kf else 0.0, spin
