"""From a user's model file to a stored MJCF, and from that to a `Robot`."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from realgap.core.errors import InputError, unknown
from realgap.core.robot import UNLIMITED, Actuator, Joint, Robot
from realgap.importers import stance
from realgap.importers.actuators import drop_disabled, rewrite_actuators
from realgap.importers.anatomy import add_motors, complete_urdf
from realgap.importers.document import read_xml
from realgap.importers.drives import limited, on_joint, overshooting
from realgap.importers.expand import expand_xacro, find_macro
from realgap.importers.flatten import Source
from realgap.importers.inertia import repair_inertias
from realgap.importers.mjcf import name_everything, read_mjcf, write_mjcf
from realgap.importers.notes import Notes
from realgap.importers.options import RobotOptions
from realgap.importers.rotors import place_rotors
from realgap.importers.surroundings import find_base, survey
from realgap.importers.urdf import HINGE, SLIDE, SOFT, SPEED, read_urdf
from realgap.sim.contacts import is_solid
from realgap.sim.meshes import lighten
from realgap.sim.soft import is_soft, soft_bodies

SITE = mujoco.mjtObj.mjOBJ_SITE
TURN = 6.2  # rad: a whole one, as people round it


@dataclass(frozen=True, eq=False)
class Imported:
    """A model that is valid wherever its files are written together."""

    mjcf: str
    assets: dict[str, bytes]  # by path, relative to the MJCF file
    notes: tuple[str, ...]  # everything that was repaired or assumed
    actuated: bool  # whether the file states its actuators, as a URDF cannot
    native: bool  # whether the file was MJCF, and so has its own time step and integrator


def import_model(source: Path) -> Imported:
    """Reads MJCF, URDF or xacro, and repairs what MuJoCo would refuse or get wrong."""
    notes, root, files = Notes(), read_xml(source), Source(source)
    if ".xacro" in source.name.lower():
        root = expand_xacro(source)
        if root.tag == "mujoco":
            raise root.error(
                "xacro may only make URDF. Expand it with `xacro`, and name the result."
            )
    elif (macro := find_macro(root)) is not None:
        raise macro.error(f"this is xacro, not yet expanded. Rename it to {source.name}.xacro.")
    with files.blamed(notes):
        if root.tag == "robot":
            actuated = False
            spec = read_urdf(root, source.absolute().parent, notes)
            name_everything(spec, notes)
            repair_inertias(spec, notes)
            complete_urdf(spec, root, notes)
            name_everything(spec, notes)
            for base in spec.worldbody.bodies:
                if not base.joints:
                    stance.exclude_base_contacts(spec, base)
        elif root.tag == "mujoco":
            spec = read_mjcf(root, files, notes)
            repair_inertias(spec, notes)
            _let_solver_converge(spec, notes)
            if not (actuated := bool(spec.actuators)):
                model = spec.compile()
                add_motors(spec, [*_mimics(model), *_soft_joints(model)], "The model", notes)
        else:
            raise root.error(
                f"the top element is <{root.tag}>, not URDF's <robot> or MJCF's <mujoco>. "
                "Export the model in one of those formats."
            )
        mjcf = write_mjcf(spec)
    return Imported(mjcf, dict(spec.assets), notes.lines(), actuated, root.tag == "mujoco")


def load_robot(path: Path, options: RobotOptions) -> tuple[Robot, tuple[str, ...]]:
    """The stored MJCF with the options applied, and notes on what that had to assume."""
    notes, root, files = Notes(), read_xml(path), Source(path)
    if root.tag != "mujoco":
        raise root.error("the stored model must be MJCF. Import this file with `realgap init`.")
    with files.blamed(notes):
        spec = read_mjcf(root, files, notes)
        repair_inertias(spec, notes)
        robot = _build(spec, options, notes)
    return robot, notes.lines()


def open_model(source: Path, **options: Any) -> Robot:
    """Imports and loads in one step, without the notes. The options are `RobotOptions`."""
    settings, imported = RobotOptions(**options), import_model(source)
    with Source(source).blamed(notes := Notes()):
        spec = mujoco.MjSpec.from_string(imported.mjcf, assets=imported.assets)
        return _build(spec, settings, notes)


def _build(spec: mujoco.MjSpec, options: RobotOptions, notes: Notes) -> Robot:
    assets = lighten(spec)
    drop_disabled(spec, notes)
    model = spec.compile()
    mimics, bending = _mimics(model), _soft_joints(model)
    if model.flex_ipc.any() or model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_IPC:
        raise InputError(
            "IPC contact keeps a state that realgap's batches of simulations do not. Remove `ipc` "
            "from the model: its flexes then use MuJoCo's usual contacts."
        )
    scalar = [joint.name for joint in spec.joints if joint.type in (HINGE, SLIDE)]
    names = [name for name in scalar if name not in mimics and name not in bending]
    _check_names(options, names, [a.name for a in spec.actuators if a.target not in names])
    for joint in spec.joints:
        if joint.type == mujoco.mjtJoint.mjJNT_BALL and joint.name not in bending:
            notes.add("Ball joints are simulated, but not measured", joint.name)
        if joint.name in options.continuous:
            if soft := spec.numeric(SOFT + joint.name):
                spec.delete(soft)
            joint.limited, joint.range = mujoco.mjtLimited.mjLIMITED_FALSE, (0, 0)
    for actuator in spec.actuators:
        if actuator.target in options.continuous:
            actuator.inheritrange = 0
    poses = stance.take_poses(spec, model)
    if options.rotors:
        place_rotors(spec, model, find_base(model), options, notes)
    floating = stance.set_base(spec, model, options, notes)

    stance.place_imu(spec, floating, notes)
    model = spec.compile()
    soft = {name: _soft_range(model, name) for name in names}
    home = stance.choose_home(model, poses, soft, options, notes)
    _follow(model, mimics, home)
    stance.assemble(model, home, options, notes)
    around = survey(model, home, floating, notes)
    around.record_in(spec)
    stance.exclude_overlaps(spec, model, home, notes)
    joints = tuple(_joint(spec, model, name, home) for name in names)
    for each in joints:
        span = each.range[1] - each.range[0]
        if each.name in options.passive and each.unit == "rad" and TURN < span < math.inf:
            notes.add(
                "A passive joint has stops a whole turn apart, which CAD exporters often invent; "
                "if it spins freely, list it under `continuous`",
                each.name,
            )
    actuators = rewrite_actuators(spec, model, joints, home, options, notes)
    if options.overshoot:
        actuators = tuple(map(overshooting, actuators))
    actuators = tuple(limited(actuator, options) for actuator in actuators)

    keys = {"home": home} | {k: stance.to_qpos(model, p) for k, p in poses.items() if k != "home"}
    base = find_base(model) if floating else None
    homes = {joint.name: joint.home for joint in joints}
    hold = [homes[a.name] if a.mode == "position" else 0.0 for a in actuators]
    _note_sensors(model, notes)
    mjcf = _arrange(write_mjcf(spec), model, actuators, base, keys, hold)
    solids = tuple(name for name in around.names if is_solid(spec, spec.geom(name)))
    robot = Robot(
        mjcf, joints, actuators, floating, 1 / options.rate, assets, solids, around.ground
    )
    return replace(robot, soft=tuple(each.name for each in soft_bodies(model)))


def _soft_joints(model: mujoco.MjModel) -> set[str]:
    return {model.joint(j).name for j in np.flatnonzero(is_soft(model)[model.jnt_bodyid])}


def _let_solver_converge(spec: mujoco.MjSpec, notes: Notes) -> None:
    """Files that are tuned for a GPU stop after a few, which stiff dry friction cannot bear."""
    option, usual = spec.option, mujoco.MjOption()
    if option.iterations < usual.iterations / 5 or option.ls_iterations < usual.ls_iterations / 5:
        notes.add(
            f"The solver may take MuJoCo's default of {usual.iterations} iterations, not the "
            f"file's {option.iterations}, so that it converges"
        )
        option.iterations, option.ls_iterations = usual.iterations, usual.ls_iterations


def _note_sensors(model: mujoco.MjModel, notes: Notes) -> None:
    for sensor in map(model.sensor, range(model.nsensor)):
        kind = mujoco.mjtSensor(sensor.type[0]).name.removeprefix("mjSENS_").lower()
        if kind in ("gyro", "accelerometer", "framequat"):
            read = stance.is_imu(model, sensor.objid[0]) if sensor.objtype[0] == SITE else False
        else:
            read = kind in ("jointpos", "jointvel", "actuatorpos", "actuatorvel")
        if not read:
            notes.add(
                "Only encoders and one IMU are read, so not these sensors", sensor.name or kind
            )
        elif (
            sensor.cutoff[0] or model.sensor_delay[sensor.id] or model.sensor_interval[sensor.id, 0]
        ):
            notes.add("A sensor's cutoff, delay and interval are not applied", sensor.name or kind)


def _check_names(options: RobotOptions, joints: list[str], natives: list[str]) -> None:
    for key in ("control", "kp", "kd", "max_effort", "limits", "continuous", "passive", "home"):
        known = joints + natives if key in ("passive", "limits") else joints
        if isinstance(names := getattr(options, key), dict | list):
            for name in names:
                if name not in known:
                    raise unknown("joint", name, known, key)


def _mimics(model: mujoco.MjModel) -> dict[str, tuple[str, np.ndarray]]:
    """For each joint that only follows another: its leader, and the polynomial between them."""
    mimics: dict[str, tuple[str, np.ndarray]] = {}
    for tie in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0):
        follower, leader, terms = model.eq_obj1id[tie], model.eq_obj2id[tie], model.eq_data[tie, :5]
        if leader < 0:
            continue
        spoken_for = on_joint(model, follower) or model.joint(follower).name in mimics
        if spoken_for and terms[1] and not terms[2:].any():
            follower, leader, terms = leader, follower, np.array([-terms[0], 1]) / terms[1]
        name, leader_name = model.joint(follower).name, model.joint(leader).name
        if not on_joint(model, follower) and mimics.get(leader_name, ("",))[0] != name:
            mimics.setdefault(name, (leader_name, terms.copy()))
    return mimics


def _follow(
    model: mujoco.MjModel, mimics: dict[str, tuple[str, np.ndarray]], qpos: np.ndarray
) -> None:
    for _ in mimics:  # enough passes for a chain in any order
        for name, (leader, terms) in mimics.items():
            y, x = model.joint(name).qposadr[0], model.joint(leader).qposadr[0]
            qpos[y] = model.qpos0[y] + np.polyval(terms[::-1], qpos[x] - model.qpos0[x])


def _joint(spec: mujoco.MjSpec, model: mujoco.MjModel, name: str, home: np.ndarray) -> Joint:
    joint = model.joint(name)
    speed = float(model.numeric(SPEED + name).data[0]) if spec.numeric(SPEED + name) else 0.0
    return Joint(
        name,
        "rad" if joint.type[0] == HINGE else "m",
        float(home[joint.qposadr[0]]),
        (float(joint.range[0]), float(joint.range[1])) if joint.limited[0] else UNLIMITED,
        speed if speed > 0 else math.inf,
        _soft_range(model, name),
    )


def _soft_range(model: mujoco.MjModel, name: str) -> tuple[float, float]:
    soft = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, SOFT + name)
    return tuple(model.numeric(soft).data.tolist()) if soft >= 0 else UNLIMITED


def _arrange(
    mjcf: str,
    model: mujoco.MjModel,
    actuators: tuple[Actuator, ...],
    base: int | None,
    keys: dict[str, np.ndarray],
    hold: list[float],
) -> str:
    """Orders the actuators, puts a floating `base` first and adds the keyframes.

    This works on the text, since an MjSpec cannot be reordered.
    """
    root = ElementTree.fromstring(mjcf)
    order = {actuator.name: k for k, actuator in enumerate(actuators)}
    for section in root.findall("actuator"):
        section[:] = sorted(section, key=lambda element: order[element.attrib["name"]])
    for text in root.findall("custom/text"):  # MuJoCo writes CDATA, which ElementTree cannot.
        text.attrib["data"], text.text = text.get("data") or (text.text or "").strip(), None
    columns = np.arange(model.nq)
    if base is not None:
        for world in root.findall("worldbody"):
            name = model.body(base).name
            world[:] = sorted(
                world, key=lambda e: name not in (b.get("name") for b in e.iter("body"))
            )
        owners = np.repeat(
            model.body_rootid[model.jnt_bodyid], np.diff([*model.jnt_qposadr, model.nq])
        )
        columns = np.argsort(owners != base, kind="stable")
    section = ElementTree.SubElement(root, "keyframe")
    for name, qpos in keys.items():
        values = {"qpos": qpos[columns].tolist(), "ctrl": hold if name == "home" else []}
        texts = {key: " ".join(map(repr, value)) for key, value in values.items() if value}
        ElementTree.SubElement(section, "key", {"name": name} | texts)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
