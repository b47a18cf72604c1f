"""The identified robot as plain MJCF, and its ranges as JSON, for training elsewhere."""

import math
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from realgap.core import inertia
from realgap.core.files import write_atomic, write_json
from realgap.core.parameters import Parameters
from realgap.core.robot import Robot
from realgap.sim.drive import affine_natives
from realgap.sim.materials import Chain, Continuum
from realgap.sim.physics import Physics
from realgap.sim.rig import Rig, inertial_fields, stays_apart
from realgap.sim.surfaces import FINGER, IMPEDANCE, SPRING, ground

FORMAT_VERSION = 1


def write_robot(
    robot: Robot,
    best: Parameters,
    training: Parameters,
    timestep: float | None,
    folder: Path,
    network: bool,
) -> list[str]:
    """Write robot.xml and ranges.json. Returns what MJCF could not hold."""
    rig, spec = (
        Rig(robot, timestep),
        mujoco.MjSpec.from_string(robot.mjcf, assets=dict(robot.assets)),
    )
    timestep, left = rig.timestep, dict(zip(best.names, best.mean.tolist(), strict=True))

    def take(name: str) -> float:
        return left.pop(name, rig.catalog.value(name))

    original = spec.compile()
    for name, apart in zip(rig.catalog.members["body"], rig.apart, strict=True):
        values = np.array([take(f"body/{name}/{quantity}") for quantity in inertia.QUANTITIES])
        link = original.body(name).id
        for part in np.flatnonzero(original.body_weldid == link):
            if stays_apart(original, part):
                continue
            body = spec.body(original.body(part).name)  # The link's values include this part.
            body.explicitinertial, body.mass, body.inertia = True, 0, np.zeros(3)
            body.fullinertia, body.ipos = np.full(6, np.nan), np.zeros(3)
        for field, value in inertial_fields(*inertia.unpack(inertia.less(values, apart))).items():
            setattr(spec.body(name), field.removeprefix("body_"), value)
    for tendon, name in zip(spec.tendons, rig.catalog.members["tendon"], strict=True):
        tendon.frictionloss = take(f"tendon/{name}/friction")
        tendon.damping[0], tendon.armature = (
            take(f"tendon/{name}/{q}") for q in ("damping", "armature")
        )
    for name, material in rig.materials.items():
        if f"soft/{name}/stiffness" in left and isinstance(material, Chain | Continuum):
            material.write(spec, take(f"soft/{name}/stiffness"), take(f"soft/{name}/damping"))
    for joint in robot.joints:
        hinge, stem = spec.joint(joint.name), f"joint/{joint.name}"
        hinge.armature, hinge.frictionloss = take(f"{stem}/armature"), take(f"{stem}/friction")
        hinge.damping[0] = take(f"{stem}/damping") + take(f"motor/{joint.name}/back_emf")
        hinge.range = hinge.range + take(f"{stem}/overtravel") * np.array([-1, 1])
        hinge.solref_friction = rig.model.dof_solref[rig.model.joint(joint.name).dofadr[0]]
        hinge.solimp_friction = rig.model.dof_solimp[rig.model.joint(joint.name).dofadr[0]]
    affine = affine_natives(rig) | rig.mode("torque", "position", "velocity")
    for k, actuator in enumerate(robot.actuators):
        motor, stem = spec.actuator(actuator.name), f"motor/{actuator.name}"
        gain, kd_scale = take(f"{stem}/gain"), take(f"{stem}/kd_scale")
        constant, spring, damper = original.actuator_biasprm[k, :3] * original.actuator_biastype[k]
        motor.gainprm[0] *= gain * (kd_scale if damper and not spring and affine[k] else 1)
        motor.gear[5] *= take(f"{stem}/yaw_scale")
        if affine[k]:
            zero = left.get(f"sensor/{actuator.name}.position/zero", 0)  # Readings still need it.
            motor.gainprm[0] *= take(f"{stem}/command_scale") if actuator.mode == "native" else 1
            offset = motor.gainprm[0] * take(f"{stem}/offset") + gain * (constant + spring * zero)
            motor.biasprm[:3] = offset, gain * spring, kd_scale * damper
            if motor.biasprm[:3].any():  # mjlab knows a plain motor by its having no bias.
                motor.biastype = mujoco.mjtBias.mjBIAS_AFFINE
        if math.isfinite(most := take(f"{stem}/max_effort")):
            _limit(spec, motor, most, rig.catalog.value(f"{stem}/max_effort"))
        if np.isfinite(actuator.limits).all():
            motor.ctrllimited, motor.ctrlrange = True, actuator.limits
        motor.delay = max(take(f"{stem}/delay") + timestep / 2, 0)
        motor.nsample, motor.interp = math.ceil(motor.delay / timestep) + 2, 1
        if (lag := take(f"{stem}/lag")) > 0 and actuator.mode != "native":
            motor.dyntype, motor.actearly = mujoco.mjtDyn.mjDYN_FILTER, True
            motor.dynprm[0] = lag + timestep
    _write_surfaces(spec, rig, left)
    spec.option.timestep, spec.option.integrator = timestep, rig.model.opt.integrator
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    spec.compile()
    lost = [name for name, value in left.items() if value != rig.catalog.value(name)]
    lost += ["the residual network"] if network else []
    write_atomic(folder / "robot.xml", _for_mujoco_3(spec.to_xml()))
    for name, asset in robot.assets.items():
        write_atomic(folder / name, asset)
    low, high = training.interval(0.9)
    columns = zip(training.names, training.units, training.mean, low, high, strict=True)
    content = {
        "not_in_mjcf": lost,
        "ranges": {n: {"unit": u, "value": v, "low": a, "high": b} for n, u, v, a, b in columns},
        "distribution": training.to_dict(),
    }
    write_json(folder / "ranges.json", content, FORMAT_VERSION)
    return lost


def _for_mujoco_3(mjcf: str) -> str:
    """The same model without the spellings that are new in 4, since mjlab needs MuJoCo 3."""
    root = ElementTree.fromstring(mjcf)
    for text in root.findall("custom/text"):
        text.attrib["data"], text.text = text.get("data") or (text.text or "").strip(), None
    motors = list(root.iter("general"))
    if all(motor.get("gaintype", "fixed") in ("fixed", "affine", "muscle") for motor in motors):
        for motor in motors:
            motor.attrib.pop("input", None)  # For these it is only a label.
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _write_surfaces(spec: mujoco.MjSpec, rig: Rig, left: dict[str, float]) -> None:
    """Takes gravity and the parameters of contact from `left`, as the simulator applies them."""
    kinds = ["world/gravity", "body/size", "floor/elliptic", "finger/impratio", *FINGER]
    kinds += ["floor/friction", *SPRING, *IMPEDANCE] * bool(len(ground(rig)))
    if not (names := [name for name in left if rig.catalog.place(name)[0] in kinds]):
        return
    physics = Physics(rig, names, 1)
    physics.set_parameters(np.array([[left.pop(name) for name in names]]))
    model = physics.batch.get_model(0)
    spec.option.cone, spec.option.gravity = model.opt.cone, model.opt.gravity
    spec.option.impratio = model.opt.impratio
    for geom in spec.geoms:
        fitted, stated = model.geom(geom.name), rig.model.geom(geom.name)
        geom.friction, geom.priority = fitted.friction, fitted.priority[0]
        geom.solref, geom.solimp, geom.condim = fitted.solref, fitted.solimp, fitted.condim[0]
        if fitted.size[0] != stated.size[0]:
            scale, ends = fitted.size[0] / stated.size[0], geom.fromto.reshape(2, 3)
            geom.size = geom.size * scale
            geom.fromto = (ends.mean(axis=0) + (ends - ends.mean(axis=0)) * scale).ravel()
    for pair in spec.pairs:
        ends = [model.geom(name).id for name in (pair.geomname1, pair.geomname2)]
        k = np.argmax(np.isin(model.pair_geom1, ends) & np.isin(model.pair_geom2, ends))
        pair.friction, pair.solref, pair.solimp = (
            field[k] for field in (model.pair_friction, model.pair_solref, model.pair_solimp)
        )


def _limit(spec: mujoco.MjSpec, motor: mujoco.MjsActuator, most: float, stated: float) -> None:
    """Ranges that the model spells out keep their shape, such as a one-sided one."""
    joint = spec.joint(motor.name)
    if math.isinf(stated) or not motor.forcerange.any():
        motor.forcelimited, motor.forcerange = True, [-most, most]
    else:
        motor.forcerange = motor.forcerange * most / stated
    if joint and math.isfinite(stated):
        joint.actfrcrange = joint.actfrcrange * most / stated
