"""What a URDF does not say: whether its base floats, and which links are rotors."""

import re
from collections.abc import Iterator

import mujoco
import numpy as np

from realgap.importers.document import Node
from realgap.importers.notes import Notes
from realgap.importers.rotors import links_to_rotors

LEG = {"leg", "hip", "thigh", "femur", "knee", "kfe", "calf", "shin", "shank", "tibia", "ankle"}
LEG |= {"foot", "toe"}
WHEEL = {"wheel"}
PROPELLER = {"prop", "propeller", "propellor"}
AIRCRAFT = r"(quad|hexa?|octo|multi)_?(ro|copt)|copter|drone|flying|aerial|(\b|_)uav"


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
    flies = re.search(AIRCRAFT, spec.modelname.lower())
    wheels = set(model.body_weldid[_named(model, WHEEL)]) - {0}

    if model.njnt and model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE:
        notes.add("The base floats, since the URDF has a floating joint")
    elif not anchored and (rotors or legged or flies or len(wheels) >= 2):
        spec.bodies[1].add_freejoint()
        limbs = (
            "rotors" if rotors else "legs" if legged else "a drone's name" if flies else "wheels"
        )
        notes.add(f'The base is taken to float, since it has {limbs}; if not, set base = "fixed"')
    else:
        reason = "it is joined to `world`" if anchored else "no legs, wheels or rotors were found"
        notes.add(f'The base is taken as fixed, since {reason}; if not, set base = "floating"')

    if rotors:
        links_to_rotors(spec, model, data, rotors, robot, notes)
    elif flies:
        notes.add("No links are named like propellers; to fly, give their places in `rotors`")
    idle = [tie.name1 for tie in spec.equalities if tie.type == mujoco.mjtEq.mjEQ_JOINT]
    stated = {joint.get("name") for joint in robot.all("transmission/joint")}
    stated |= {joint.get("name") for joint in robot.all("ros2_control/joint[command_interface]")}
    if stated and len(idle) < len(spec.equalities):  # Motors on all of a loop's joints would fight.
        idle += [joint.name for joint in spec.joints if joint.name not in stated]
    add_motors(spec, idle, "A URDF", notes)


def add_motors(spec: mujoco.MjSpec, idle: list[str], source: str, notes: Notes) -> None:
    """A torque motor on each hinge and slide, but for the `idle` ones."""
    for joint in spec.joints:
        scalar = joint.type in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
        if scalar and joint.name not in idle:
            motor = spec.add_actuator(name=joint.name, target=joint.name)
            motor.trntype, motor.gear = mujoco.mjtTrn.mjTRN_JOINT, [1, 0, 0, 0, 0, 0]
            motor.set_to_motor()  # whatever the model's defaults say
            motor.ctrlrange, motor.forcerange, motor.inheritrange = (0, 0), (0, 0), 0
            motor.ctrllimited = motor.forcelimited = mujoco.mjtLimited.mjLIMITED_AUTO
            notes.add(
                f"{source} has no actuators, so each joint gets a motor. `control` says what it "
                "takes, and `passive` which joints a policy leaves alone"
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
