"""Giving a model rotors: at a URDF's propeller links, or at places that the options name."""

import re
from dataclasses import dataclass

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.importers.document import Node
from realgap.importers.mjcf import add_site, unique
from realgap.importers.notes import Notes
from realgap.importers.options import RobotOptions

THRUST_TO_WEIGHT = 2.0  # the usual rule in sizing a drone
TORQUE_PER_THRUST = 0.016  # m; a guess, of the order seen in small propellers
UP = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Mount:
    """Where a rotor goes, and what is known of it. Zero or empty means unknown."""

    body: mujoco.MjsBody
    pos: np.ndarray  # m, in the body's frame
    axis: np.ndarray  # of its thrust, in the body's frame
    thrust: float = 0.0  # N at full throttle
    torque: float = 0.0  # m, per thrust and without a sign
    spin: str = ""  # "cw" or "ccw", seen from above


def links_to_rotors(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    links: list[int],
    robot: Node,
    notes: Notes,
) -> None:
    """One rotor at each link's centre of mass, in the order of the file."""
    order = [link.word("name") for link in robot.all("link")]
    links = sorted(links, key=lambda link: order.index(model.body(link).name))
    hover = _hover_thrust(model, 0, len(links))
    mounts = []
    for link in links:
        body, axis = spec.body(model.body(link).name), UP
        for joint in body.joints:
            axis = joint.axis / np.linalg.norm(joint.axis)
            notes.add("Rotors give thrust without turning, so these joints are welded", joint.name)
            for tie in spec.equalities:
                if joint.name in (tie.name1, tie.name2):
                    spec.delete(tie)
            spec.delete(joint)
        rise = data.xmat[link, 6:] @ axis
        if abs(rise) < 0.5:
            notes.add("These rotors point more sideways than up; check their sites", body.name)
        constants = _constants(robot, body.name, hover)
        mounts.append(Mount(body, model.body_ipos[link], -axis if rise < 0 else axis, *constants))
    _add(spec, mounts, data.xipos[links], hover, notes)


def place_rotors(
    spec: mujoco.MjSpec, model: mujoco.MjModel, base: int, options: RobotOptions, notes: Notes
) -> None:
    """The rotors of `options.rotors`, which thrust along the base's z axis."""
    if (model.actuator_trntype == mujoco.mjtTrn.mjTRN_SITE).any():
        raise InputError("`rotors` is set, but the model has its own. Remove one or the other.")
    body, places = spec.body(model.body(base).name), np.array(options.rotors)
    thrust = options.max_thrust or 0.0
    # Stated torques replace these later, as they do any rotor's.
    torque, spin = (1.0, "as set") if options.torque_per_thrust else (0.0, "")
    mounts = [Mount(body, place, UP, thrust, torque, spin) for place in places]
    _add(spec, mounts, places, _hover_thrust(model, base, len(mounts)), notes)


def _hover_thrust(model: mujoco.MjModel, base: int, rotors: int) -> float:
    return float(np.linalg.norm(model.opt.gravity) * model.body_subtreemass[base] / rotors)


def _add(
    spec: mujoco.MjSpec, mounts: list[Mount], places: np.ndarray, hover: float, notes: Notes
) -> None:
    x, y, _ = (places - places.mean(axis=0)).T
    around = np.arctan2(y, x).argsort(kind="stable").argsort()
    sites = {site.name for site in spec.sites}
    for k, mount in enumerate(mounts):
        if not mount.thrust:
            notes.add(
                f"Full thrust is taken as {THRUST_TO_WEIGHT:g} times the weight; set max_thrust"
            )
        if not mount.torque:
            notes.add(
                f"Rotor torque is taken as {TORQUE_PER_THRUST} m × thrust; set torque_per_thrust"
            )
        if not mount.spin:
            notes.add("Neighbouring rotors are taken to spin opposite ways, rotor0 anticlockwise")
        thrust, torque = mount.thrust or THRUST_TO_WEIGHT * hover, mount.torque or TORQUE_PER_THRUST
        spin = mount.spin or ("cw" if (around[k] - around[0]) % 2 else "ccw")

        site, quat = unique(f"rotor{k}", sites), np.empty(4)
        mujoco.mju_quatZ2Vec(quat, mount.axis)
        add_site(mount.body, site, mount.pos, quat)
        rotor = spec.add_actuator(name=f"rotor{k}", target=site, trntype=mujoco.mjtTrn.mjTRN_SITE)
        rotor.set_to_motor()
        rotor.gainprm[0], rotor.ctrlrange = thrust, (0, 1)
        rotor.gear = 0, 0, 1, 0, 0, torque if spin == "cw" else -torque
        notes.add("Rotors", f"rotor{k} on {mount.body.name} ({thrust:.3g} N, {spin})")


def _constants(robot: Node, link: str, hover: float) -> tuple[float, float, str]:
    """Full thrust, torque per thrust and spin, as far as the URDF gives them."""
    spin = "".join(re.findall("(?<![a-z])c?cw(?![a-z])", link.lower())[:1])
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
