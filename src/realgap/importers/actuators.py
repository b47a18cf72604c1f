"""Rewriting a model's actuators in the one form that `Robot` promises."""

import math
from dataclasses import replace

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import UNLIMITED, Actuator, Joint
from realgap.importers.drives import (
    configure,
    control_range,
    find_burdens,
    force_range,
    is_affine,
    on_joint,
    overlap,
    read_drive,
)
from realgap.importers.mjcf import add_site, unique
from realgap.importers.notes import Notes
from realgap.importers.options import RobotOptions
from realgap.sim.mechanism import pulled_joints

Trn, Dyn = mujoco.mjtTrn, mujoco.mjtDyn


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
    burdens = find_burdens(model, home)
    rotors = _find_rotors(model)
    left = [a for a in range(model.nactuator) if a not in rotors]
    for element in elements:
        element.name = ""  # the new names may be each other's old ones
    renamed: dict[str, str] = {}
    coupled = pulled_joints(model, home)

    drives = []
    for joint in joints:
        view = model.joint(joint.name)
        own = on_joint(model, view.id)
        stated = read_drive(model, own, joint.name)
        # A model with no actuators says nothing; one with some says that the rest are unpowered.
        control = options.for_joint("control", joint.name)
        named = isinstance(options.control, dict)
        powered = bool(own) or (control is not None and (named or not model.nactuator))
        replaced = own if stated or control else []
        drive = stated or Actuator(joint.name, "torque", UNLIMITED)
        # MuJoCo clips the motor's force, then adds any gravity compensation and other actuators,
        # and clips that sum too. Where nothing is added, the two ranges are one.
        summed = (
            tuple(model.jnt_actfrcrange[view.id]) if model.jnt_actfrclimited[view.id] else UNLIMITED
        )
        apart = (
            bool(model.jnt_actgravcomp[view.id]) or len(replaced) < len(own) or view.id in coupled
        )
        forces = _own_forces(model, own, stated)
        forces = forces if apart else overlap(forces, summed)
        most = min(max(map(abs, forces)), max(map(abs, summed)))
        drive = replace(
            drive, max_effort=most, limits=forces if drive.mode == "torque" else drive.limits
        )
        if powered and (replaced or not own):
            drive = configure(drive, joint, burdens[view.id], options, notes)
        else:
            drive = replace(drive, limits=(-drive.max_effort, drive.max_effort), passive=True)
            fix = "" if model.nactuator else "; to drive them, set `control`"
            notes.add(f"Joints with no plain actuator are passive{fix}", joint.name)
        scale = drive.max_effort / most if math.isfinite(most) else 1  # `max_effort` may differ.
        if drive.mode == "torque":
            accepts = drive.limits if options.for_joint("max_effort", joint.name) else forces
        else:
            kept = stated and stated.mode == drive.mode and joint.name not in options.continuous
            accepts = stated.limits if stated and kept else UNLIMITED
        drives.append(replace(drive, accepts=accepts))
        _note_units(model, replaced, stated, drive, notes)

        element = spec.add_actuator(trntype=Trn.mjTRN_JOINT, target=joint.name)
        _write(element, drive, [1, 0, 0, 0, 0, 0])
        target = spec.joint(joint.name)
        if not apart or summed == UNLIMITED:
            target.actfrclimited, target.actfrcrange = mujoco.mjtLimited.mjLIMITED_FALSE, (0, 0)
        else:
            target.actfrcrange = np.multiply(summed, scale)
        if drive.mode != "torque" and forces != (-most, most):
            element.forcerange = np.clip(np.multiply(forces, scale), -1e9, 1e9)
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
        if old_names[a] != drives[-1].name or control_range(model, a)[1] != 1:
            notes.add(
                "Rotors are numbered, and take a throttle from 0 to 1",
                f"{drives[-1].name} is {old_names[a] or elements[a].target}",
            )
        _note_lag(model, a, drives[-1].name, notes)

    for sensor in spec.sensors:
        if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR:
            sensor.objname = renamed[sensor.objname]
    for key, modes in (("kp", {"position"}), ("kd", {"position", "velocity"})):
        if getattr(options, key) is not None and not modes & {drive.mode for drive in drives}:
            notes.add(f'`{key}` has no effect on torque motors; set control = "position"')
    return tuple(drives)


def drop_disabled(spec: mujoco.MjSpec, notes: Notes) -> None:
    """A file may offer several groups of actuators, and switch off all but one."""
    for actuator in spec.actuators:
        if 0 <= actuator.group <= 30 and spec.option.disableactuator >> actuator.group & 1:
            notes.add(
                "Left out the actuators whose group is disabled", actuator.name or actuator.target
            )
            for sensor in spec.sensors:
                if (sensor.objtype, sensor.objname) == (
                    mujoco.mjtObj.mjOBJ_ACTUATOR,
                    actuator.name,
                ):
                    spec.delete(sensor)
            for key in spec.keys:
                key.ctrl, key.act = [], []
            spec.delete(actuator)
    spec.option.disableactuator = 0


def _own_forces(
    model: mujoco.MjModel, own: list[int], stated: Actuator | None
) -> tuple[float, float]:
    """The range of the force that a joint's plain motor gives."""
    if not stated:
        return UNLIMITED
    servo = min(own, key=lambda a: model.actuator_biasprm[a, 1])  # of the two parts of one
    return stated.limits if stated.mode == "torque" else force_range(model, servo)


def _note_units(
    model: mujoco.MjModel, own: list[int], stated: Actuator | None, drive: Actuator, notes: Notes
) -> None:
    if not stated or stated.mode != drive.mode:
        return
    if len(own) > 1:
        notes.add("A position and a velocity actuator become one servo, with one limit", drive.name)
    a = min(own, key=lambda a: model.actuator_biasprm[a, 1])
    force = model.actuator_gear[a, 0] * model.actuator_gainprm[a, 0]
    per_control = force / (stated.kp or stated.kd or 1)
    if (
        not math.isclose(per_control, 1)
        or model.actuator_biasprm[a, 0] * model.actuator_biastype[a]
    ):
        notes.add(
            "Commands are in the joint's units, of which one of the model's controls is",
            f"{drive.name} {per_control:.4g}",
        )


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
        name, "native", control_range(model, a), effort, passive=name in options.passive
    )


def _find_rotors(model: mujoco.MjModel) -> list[int]:
    """Two or more one-way forces at sites, each with a torque only about its own line."""
    rotors = []
    for a in np.flatnonzero(model.actuator_trntype == Trn.mjTRN_SITE).tolist():
        force, torque = model.actuator_gear[a].reshape(2, 3)
        if (
            is_affine(model, a)
            and model.actuator_trnid[a, 1] < 0
            and not (model.actuator_biasprm[a] * model.actuator_biastype[a]).any()
            and force.any()
            and np.allclose(np.cross(force, torque), 0)
            and control_range(model, a)[0] >= 0
        ):
            rotors.append(a)
    return rotors if len(rotors) > 1 else []


def _check_rotor_options(count: int, options: RobotOptions) -> None:
    torques = options.torque_per_thrust
    if torques is not None and len(torques) != count:
        raise InputError(f"torque_per_thrust has {len(torques)} values, for {count} rotors.")
    if options.max_thrust and not count:
        raise InputError("max_thrust is set, but there are no rotors. Remove it, or set `rotors`.")


def _rotor(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    element: mujoco.MjsActuator,
    a: int,
    k: int,
    options: RobotOptions,
) -> Actuator:
    force, torque = model.actuator_gear[a].reshape(2, 3) * model.actuator_gainprm[a, 0]
    low, high = control_range(model, a)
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
        mujoco.mju_quatZ2Vec(turn, force)
        mujoco.mju_mulQuat(turn, old.quat, turn.copy())
        add_site(spec.body(model.body(old.bodyid[0]).name), name, old.pos, turn)
        element.target = name
    throttle = (float(low / high), 1.0)
    rotor = Actuator(f"rotor{k}", "rotor", throttle, thrust, accepts=throttle)
    _write(element, rotor, [0, 0, 1, 0, 0, ratio])
    return rotor
