"""Rewriting a model's actuators in the one form that `Robot` promises."""

import math
from dataclasses import replace

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import UNLIMITED, Actuator, Joint
from realgap.sim.model.anatomy import ancestors
from realgap.sim.model.mjcf import unique
from realgap.sim.model.notes import Notes
from realgap.sim.model.options import RobotOptions

BANDWIDTH = 30.0  # rad/s of a guessed position loop: well damped, and slow enough for 50 Hz
SAG = 0.05  # rad or m by which a guessed position loop gives way under the robot's own weight
STIFFEST = 250.0  # rad/s, the fastest that a guessed loop may ring: safe with 2 ms steps
ACCELERATION = 20.0  # rad/s² or m/s² that a guessed torque limit allows, beyond twice the weight

Trn, Dyn = mujoco.mjtTrn, mujoco.mjtDyn
LAGS = (Dyn.mjDYN_NONE, Dyn.mjDYN_FILTER, Dyn.mjDYN_FILTEREXACT)


def on_joint(model: mujoco.MjModel, joint: int) -> list[int]:
    """The model's actuators that drive that joint directly."""
    direct = np.isin(model.actuator_trntype, (int(Trn.mjTRN_JOINT), int(Trn.mjTRN_JOINTINPARENT)))
    return np.flatnonzero(direct & (model.actuator_trnid[:, 0] == joint)).tolist()


def rewrite_actuators(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    joints: tuple[Joint, ...],
    home: np.ndarray,
    options: RobotOptions,
    notes: Notes,
) -> tuple[Actuator, ...]:
    """Joints' actuators, then native ones, then rotors. The spec's are left in any order."""
    elements = list(spec.actuators)
    old_names = [element.name for element in elements]
    inertias, loads = _burdens(model, home)
    rotors = _find_rotors(model)
    left = [a for a in range(model.nactuator) if a not in rotors]
    for element in elements:
        element.name = ""  # the new names may be each other's old ones
    renamed: dict[str, str] = {}

    drives = []
    for joint in joints:
        view = model.joint(joint.name)
        own = on_joint(model, view.id)
        stated = _read_drive(model, own, joint.name)
        # A model with no actuators says nothing; one with some says that the rest are unpowered.
        powered = bool(own) or (options.control is not None and len(left) == model.nactuator == 0)
        replaced = own if stated or options.control else []
        drive = stated or Actuator(joint.name, "torque", UNLIMITED)
        if model.jnt_actfrclimited[view.id]:
            effort = float(np.abs(model.jnt_actfrcrange[view.id]).max())
            drive = replace(drive, max_effort=min(drive.max_effort, effort))
        if powered and (replaced or not own):
            burden = inertias[view.dofadr[0]], loads[view.id]
            drive = _configure(drive, joint, *burden, options, notes)
        else:
            drive = replace(drive, limits=(-drive.max_effort, drive.max_effort), passive=True)
            fix = "" if model.nactuator else "; to drive them, set `control`"
            notes.add(f"Joints with no plain actuator are passive{fix}", joint.name)
        drives.append(drive)

        element = spec.add_actuator(trntype=Trn.mjTRN_JOINT, target=joint.name)
        _write(element, drive, [1, 0, 0, 0, 0, 0])
        target = spec.joint(joint.name)
        if len(replaced) == len(own):
            target.actfrclimited, target.actfrcrange = mujoco.mjtLimited.mjLIMITED_FALSE, (0, 0)
        for a in replaced:
            # Reflected inertia and damping belong to the mechanism, whatever commands it.
            target.armature += model.actuator_armature[a] * model.actuator_gear[a, 0] ** 2
            target.damping[0] += model.actuator_damping[a] * model.actuator_gear[a, 0] ** 2
            _note_lag(model, a, joint.name, notes)
            renamed[old_names[a]] = joint.name
            left.remove(a)
            spec.delete(elements[a])

    taken = {joint.name for joint in joints} | {f"rotor{k}" for k in range(len(rotors))}
    for a in left:
        name = old_names[a] or "actuator"
        name = unique(f"{name}_drive" if name in taken else name, taken)
        elements[a].name = renamed[old_names[a]] = name
        drives.append(_native(model, a, name, options, notes))
    _check_rotor_options(len(rotors), options)
    for k, a in enumerate(rotors):
        drives.append(_rotor(spec, model, elements[a], a, k, options))
        renamed[old_names[a]] = drives[-1].name
        _note_lag(model, a, drives[-1].name, notes)

    for sensor in spec.sensors:
        if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR:
            sensor.objname = renamed[sensor.objname]
    for key, modes in (("kp", {"position"}), ("kd", {"position", "velocity"})):
        if getattr(options, key) is not None and not modes & {drive.mode for drive in drives}:
            notes.add(f'`{key}` has no effect on torque motors; set control = "position"')
    return tuple(drives)


def _is_affine(model: mujoco.MjModel, a: int) -> bool:
    return bool(
        model.actuator_gaintype[a] == mujoco.mjtGain.mjGAIN_FIXED
        and model.actuator_biastype[a] <= int(mujoco.mjtBias.mjBIAS_AFFINE)
        and Dyn(model.actuator_dyntype[a]) in LAGS
        and model.actuator_plugin[a] < 0
        and model.actuator_gainprm[a, 0] != 0
    )


def _control_range(model: mujoco.MjModel, a: int) -> tuple[float, float]:
    low, high = model.actuator_ctrlrange[control := model.actuator_ctrladr[a]]
    return (float(low), float(high)) if model.actuator_ctrllimited[control] else UNLIMITED


def _read_drive(model: mujoco.MjModel, own: list[int], name: str) -> Actuator | None:
    """What a joint's actuators amount to, in the joint's units, if a `Mode` can say it."""
    if not all(_is_affine(model, a) and model.actuator_gear[a, 0] for a in own):
        return None
    drives = {}
    for a in own:
        gear, gain = float(model.actuator_gear[a, 0]), float(model.actuator_gainprm[a, 0])
        bias, spring, damper = (model.actuator_biasprm[a, :3] * model.actuator_biastype[a]).tolist()
        kp, kd = 0.0 - spring * gear**2, 0.0 - damper * gear**2
        if kp < 0 or kd < 0:
            return None
        low, high = sorted(
            gear * (gain * u + bias) / (kp or kd or 1) for u in _control_range(model, a)
        )
        effort = math.inf
        if model.actuator_forcelimited[a]:
            effort = float(np.abs(gear * model.actuator_forcerange[a]).max())
        if not kp and not kd:
            effort = min(effort, max(-low, high))
        drive = Actuator(name, "position" if kp else "velocity" if kd else "torque", (low, high))
        drives[drive.mode] = replace(drive, max_effort=effort, kp=kp, kd=kd)
    if len(own) == 2 and set(drives) == {"position", "velocity"}:  # a servo, written in two parts
        return replace(drives["position"], kd=drives["position"].kd + drives["velocity"].kd)
    return next(iter(drives.values())) if len(own) == 1 else None


def _configure(
    stated: Actuator, joint: Joint, inertia: float, load: float, options: RobotOptions, notes: Notes
) -> Actuator:
    """The model's actuator with the options on top, and a stated guess for what both leave out."""

    def option(key: str) -> float | None:
        value = getattr(options, key)
        return value.get(joint.name) if isinstance(value, dict) else value

    name, mode, passive = joint.name, options.control or stated.mode, joint.name in options.passive
    effort = option("max_effort") or stated.max_effort
    low, high = stated.limits if mode == stated.mode else UNLIMITED
    if mode == "torque":
        if math.isinf(effort) and not passive:
            effort = _rounded(2 * load + ACCELERATION * inertia)
            notes.add(
                "No effort limit is stated, so it is guessed from the load; set max_effort",
                f"{name} = {effort:g}",
            )
        if option("max_effort"):  # it may widen the range, but a one-way motor stays one-way
            low, high = (-effort if low < 0 else low), (effort if high > 0 else high)
        return Actuator(name, mode, (max(low, -effort), min(high, effort)), effort, passive=passive)

    kp, kd = option("kp"), option("kd")
    if mode == stated.mode:
        kp, kd = kp or stated.kp, stated.kd if kd is None else kd
    if mode == "velocity":
        speed = joint.max_speed if math.isfinite(joint.max_speed) else 2 * math.pi
        if math.isinf(high):
            low, high = -speed, speed
            notes.add("No range of velocity commands is stated, so it is", f"{name} ±{speed:.3g}")
        return Actuator(name, mode, (low, high), effort, 0.0, kd or stated.kd, passive)

    if kp is None:
        kp = _rounded(min(max(inertia * BANDWIDTH**2, load / SAG), inertia * STIFFEST**2))
        notes.add("No kp is stated, so it is guessed from inertia and load", f"{name} = {kp:g}")
    if kd is None:
        kd = _rounded(2 * math.sqrt(kp * inertia))
        notes.add("No kd is stated, so it is chosen for critical damping", f"{name} = {kd:g}")
    if math.isinf(high) or name in options.continuous:
        low, high = joint.range
    if math.isinf(high):
        reach = math.pi if joint.unit == "rad" else 1.0
        low, high = joint.home - reach, joint.home + reach
        notes.add("With no range, a policy's targets stay within π rad or 1 m of home", name)
    return Actuator(name, mode, (low, high), effort, kp, kd, passive)


def _rounded(guess: float) -> float:
    return float(f"{guess:.2g}")


def _burdens(model: mujoco.MjModel, home: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each dof's inertia at home with the others free, and each joint's worst load of gravity."""
    data = mujoco.MjData(model)
    data.qpos = home
    mujoco.mj_fwdKinematics(model, data)
    mujoco.mj_makeM(model, data)
    mujoco.mj_factorM(model, data)
    inverse = np.eye(model.nv)
    if model.nv:
        mujoco.mj_solveM(model, data, inverse, np.eye(model.nv))
    bodies = model.jnt_bodyid
    levers = np.linalg.norm(np.cross(data.subtree_com[bodies] - data.xanchor, data.xaxis), axis=1)
    levers[model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE] = 1
    loads = model.body_subtreemass[bodies] * levers
    base = model.body_rootid[bodies]
    for j in np.flatnonzero(model.body_dofnum[base] == 6):
        # On the ground, a limb may also carry half the robot from its far end.
        below = [b for b in range(model.nbody) if bodies[j] in (b, *ancestors(model, b))]
        reach = np.linalg.norm(np.cross(data.xipos[below] - data.xanchor[j], data.xaxis[j]), axis=1)
        lever = 1 if model.jnt_type[j] == mujoco.mjtJoint.mjJNT_SLIDE else reach.max()
        loads[j] = max(loads[j], model.body_subtreemass[base[j]] / 4 * lever)
    return 1 / inverse.diagonal(), loads * np.linalg.norm(model.opt.gravity)


def _write(element: mujoco.MjsActuator, drive: Actuator, gear: list[float]) -> None:
    """Sets every field, since a new actuator inherits the model's defaults."""
    gain = {"position": drive.kp, "velocity": drive.kd, "rotor": drive.max_effort}.get(
        drive.mode, 1
    )
    element.name, element.gear = drive.name, gear
    element.gaintype, element.biastype = mujoco.mjtGain.mjGAIN_FIXED, mujoco.mjtBias.mjBIAS_AFFINE
    element.gainprm[:], element.biasprm[:], element.damping[:] = 0, 0, 0
    element.gainprm[0], element.biasprm[1:3] = gain, (0.0 - drive.kp, 0.0 - drive.kd)
    element.dyntype, element.actdim, element.ctrlspec = Dyn.mjDYN_NONE, -1, 0
    element.delay = element.nsample = element.armature = element.inheritrange = element.group = 0
    for kind in ("ctrl", "force", "act"):
        setattr(element, f"{kind}limited", mujoco.mjtLimited.mjLIMITED_AUTO)
        setattr(element, f"{kind}range", (0, 0))


def _note_lag(model: mujoco.MjModel, a: int, name: str, notes: Notes) -> None:
    if model.actuator_dyntype[a] != Dyn.mjDYN_NONE or model.actuator_delay[a]:
        notes.add("The actuator's own dynamics and delay are dropped; `identify` fits lag", name)


def _native(
    model: mujoco.MjModel, a: int, name: str, options: RobotOptions, notes: Notes
) -> Actuator:
    if model.actuator_ctrlnum[a] != 1:
        raise InputError(
            f"Actuator {name} takes {model.actuator_ctrlnum[a]} commands, but must take one. "
            "Set `control` if it drives a joint, or else give it one input in the model."
        )
    effort = math.inf
    if model.actuator_forcelimited[a]:
        effort = float(np.abs(model.actuator_forcerange[a]).max())
    notes.add("Actuators that are left as the model has them, in their own units", name)
    return Actuator(
        name, "native", _control_range(model, a), effort, passive=name in options.passive
    )


def _find_rotors(model: mujoco.MjModel) -> list[int]:
    """Two or more bounded, one-way forces at sites, each with a torque only about its own line."""
    rotors = []
    for a in np.flatnonzero(model.actuator_trntype == Trn.mjTRN_SITE).tolist():
        force, torque = model.actuator_gear[a].reshape(2, 3)
        if (
            _is_affine(model, a)
            and model.actuator_trnid[a, 1] < 0
            and not (model.actuator_biasprm[a] * model.actuator_biastype[a]).any()
            and force.any()
            and np.allclose(np.cross(force, torque), 0)
            and _control_range(model, a)[0] >= 0
        ):
            rotors.append(a)
    return rotors if len(rotors) > 1 else []


def _check_rotor_options(count: int, options: RobotOptions) -> None:
    torques = options.torque_per_thrust
    if torques is not None and len(torques) != count:
        raise InputError(f"torque_per_thrust has {len(torques)} values, for {count} rotors.")
    if options.max_thrust and not count:
        raise InputError("max_thrust is set, but the model has no rotors. Remove it, or add them.")


def _rotor(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    element: mujoco.MjsActuator,
    a: int,
    k: int,
    options: RobotOptions,
) -> Actuator:
    force, torque = model.actuator_gear[a].reshape(2, 3) * model.actuator_gainprm[a, 0]
    low, high = _control_range(model, a)
    if model.actuator_forcelimited[a]:
        high = min(high, np.abs(model.actuator_forcerange[a] / model.actuator_gainprm[a, 0]).max())
    thrust = options.max_thrust or float(np.linalg.norm(force) * high)
    ratio = (
        options.torque_per_thrust[k]
        if options.torque_per_thrust
        else torque @ force / (force @ force)
    )
    if force[0] or force[1] or force[2] < 0:
        old, turn = model.site(element.target), np.empty(4)
        name = unique(f"rotor{k}", {site.name for site in spec.sites})
        site = spec.body(model.body(old.bodyid[0]).name).add_site(name=name, pos=old.pos, group=4)
        mujoco.mju_quatZ2Vec(turn, force)
        mujoco.mju_mulQuat(site.quat, old.quat, turn)
        element.target = name
    rotor = Actuator(f"rotor{k}", "rotor", (float(low / high), 1.0), thrust)
    _write(element, rotor, [0, 0, 1, 0, 0, ratio])
    return rotor
