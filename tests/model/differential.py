"""The same commands through `Project.plant` and through plain MuJoCo.

The plain side reads the user's own file, and departs from it only where `init` said so in words.
"""

import re
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

import realgap
from realgap.core import rotation

RATE, STEPS = 500, 150
TILT = 1e-4, 2e-4, 3e-4  # rad
TOLERANCE = 0.005  # Where the two agree in kind, they differ by under 1e-6 as a rule.
Sensor, Obj = mujoco.mjtSensor, mujoco.mjtObj
IMU = {"gyro": Sensor.mjSENS_GYRO, "accel": Sensor.mjSENS_ACCELEROMETER}
IMU |= {"quat": Sensor.mjSENS_FRAMEQUAT, "velocity": Sensor.mjSENS_VELOCIMETER}
# Where `init` says one of these, it has changed the file's bodies, which the stored model shows.
REBUILT = "Dropped|inertia|token|has no actuators|never collide|loop"


def compare(source, folder, seed=0, **options):
    """The largest difference of each kind of channel over the run, over 1 + its largest size."""
    lines = []
    project = realgap.init(source, folder, say=lines.append, **options)
    said, plant = "\n".join(lines), project.plant(rate=RATE, nominal=True)
    rig = plant._sim.rig
    if project.robot.floating:  # Level and just touching, rounding would choose the contacts.
        rig.home[2] += 1e-4
        rig.home[3:7] = rotation.multiply(rig.home[3:7], rotation.from_vector(np.array(TILT)))
        plant.reset()
    model = _plain(Path(source), project, said, rig.timestep)
    data = mujoco.MjData(model)
    for joint in map(model.joint, range(model.njnt)):
        own = rig.model.body(joint_body(model, joint, rig)).jntadr[0]
        own += joint.id - model.body_jntadr[joint.bodyid[0]]
        data.joint(joint.id).qpos = rig.home[rig.model.jnt_qposadr[own] :][: len(joint.qpos0)]
    mujoco.mj_forward(model, data)

    # Commands are in the joint's units, and a rotor's is a throttle.
    order = _actuators(model, project.robot)
    rest, size, scale = np.reshape([_units(model, data, a) for a in order], (-1, 3)).T
    rng, previous, ours, theirs = np.random.default_rng(seed), rest, [], []
    hertz, substeps = rng.uniform(0.5, 2, len(order)), round(1 / RATE / rig.timestep)
    for step in range(STEPS):
        control = rest + size * np.sin(2 * np.pi * hertz * step / RATE)
        plant.apply(control * scale)
        if len(order):
            limited = model.actuator_ctrllimited[order] & (model.actuator_trntype[order] != 3)
            control = np.where(
                limited, np.clip(control, *model.actuator_ctrlrange[order].T), control
            )
        for _ in range(substeps):
            ramped = "takes effect over one step" in said
            data.ctrl[order], previous = (control + previous) / 2 if ramped else control, control
            mujoco.mj_step(model, data)
        if step % 5 == 4:
            ours.append(plant.read()[0])
            theirs.append(_read(model, data, plant.channels, project.robot, order))
    if data.warning.number.any():
        return {"plain MuJoCo diverged": np.inf}
    ours, theirs = np.array(ours), np.array(theirs)
    errors = {}
    for k, channel in enumerate(plant.channels):
        kind = channel.rpartition(".")[2].partition("_")[0]
        if kind == "accel":  # Ours is the mean over a period, and MuJoCo's that of an instant.
            continue
        if np.isfinite(theirs[:, k]).all():
            error = np.abs(ours[:, k] - theirs[:, k]).max() / (1 + np.abs(theirs[:, k]).max())
            errors[kind] = max(errors.get(kind, 0), np.nan_to_num(error, nan=np.inf))
    return errors


def joint_body(model, joint, rig):
    """The id in the rig of the body that carries this joint."""
    if joint.name:
        return rig.model.joint(joint.name).bodyid[0]
    if name := model.body(joint.bodyid[0]).name:
        return rig.model.body(name).id
    return rig.model.jnt_bodyid[joint.id]


def _plain(source, project, said, timestep):
    stored = re.search(REBUILT, said) or ElementTree.parse(source).getroot().tag != "mujoco"
    spec = mujoco.MjSpec.from_file(str(project.path / "model/robot.xml" if stored else source))
    assert "The time step is" in said and "with implicitfast" in said
    spec.option.timestep, spec.option.integrator = timestep, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if "The solver may take MuJoCo's default" in said:
        spec.option.iterations, spec.option.ls_iterations = 100, 50
    if "Dry friction in joints is stiffer" in said:
        for joint in spec.joints:
            joint.solref_friction, joint.solimp_friction[:2] = (2 * timestep, 1), 0.999
    if "overlap at home never collide" in said:
        known = {(pair.bodyname1, pair.bodyname2) for pair in spec.excludes}
        for pair in mujoco.MjSpec.from_string(project.robot.mjcf).excludes:
            if (pair.bodyname1, pair.bodyname2) not in known:
                spec.add_exclude(bodyname1=pair.bodyname1, bodyname2=pair.bodyname2)
    if project.robot.floating and not any(geom.parent.name == "world" for geom in spec.geoms):
        floor = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
        floor.contype, floor.conaffinity, floor.condim, floor.margin = 0, 0xFFFF, 3, 0
        floor.friction[0], floor.solref, floor.solimp[:3] = 1, (0.02, 1), (0.9, 0.95, 0.001)
    if at := re.search(r"The IMU is taken to be at (\S+?)[;,]", said):
        kind, name = (Obj.mjOBJ_SITE, at[1]) if spec.site(at[1]) else (Obj.mjOBJ_XBODY, at[1])
        if not spec.site("imu") and kind == Obj.mjOBJ_XBODY:
            (spec.body(name) or spec.bodies[1]).add_site(name="imu")
    if site := spec.site("imu") or (at and spec.site(at[1])):
        for name, kind in IMU.items():
            spec.add_sensor(
                name=f"imu.{name}", type=kind, objtype=Obj.mjOBJ_SITE, objname=site.name
            )
    spec.compiler.fusestatic = "Welded parts are fused" in said
    return spec.compile()


def _actuators(model, robot):
    """The file's actuator for each of the plant's commands."""
    rotors = [a for a in range(model.nu) if model.actuator_trntype[a] == mujoco.mjtTrn.mjTRN_SITE]
    by_joint = {
        model.joint(model.actuator_trnid[a, 0]).name: a
        for a in range(model.nu)
        if model.actuator_trntype[a] == mujoco.mjtTrn.mjTRN_JOINT
    }
    names = by_joint | {f"rotor{k}": a for k, a in enumerate(rotors)}
    return [
        model.actuator(a.name).id if a.mode == "native" else names[a.name] for a in robot.driven
    ]


def _units(model, data, a):
    """An actuator's control at rest, a size that moves things, and our command for 1 of it."""
    gain, gear, (_, spring, damper) = (
        model.actuator_gainprm[a, 0],
        model.actuator_gear[a, 0],
        model.actuator_biasprm[a, :3] * model.actuator_biastype[a],
    )
    high = model.actuator_ctrlrange[a, 1] if model.actuator_ctrllimited[a] else 1
    direct = model.actuator_trntype[a] == mujoco.mjtTrn.mjTRN_JOINT
    if model.actuator_trntype[a] == mujoco.mjtTrn.mjTRN_SITE:
        return 0, 0.9 * high, 1 / high
    if spring:
        size = 0.3 if not direct or model.jnt_type[model.actuator_trnid[a, 0]] == 3 else 0.02
        rest = -spring * data.actuator_length[a] / gain
        return rest, size * abs(gear), -gain / (spring * gear) if direct else 1
    if damper:
        return 0, 0.5 * high, -gain / (damper * gear) if direct else 1
    dof = model.jnt_dofadr[model.actuator_trnid[a, 0]] if direct else 0
    return (
        0,
        min(10 / model.dof_invweight0[dof] / abs(gain * gear), 1.5 * high),
        gain * gear if direct else 1,
    )


def _read(model, state, channels, robot, order):
    data = mujoco.MjData(model)
    data.qpos, data.qvel = state.qpos, state.qvel
    mujoco.mj_forward(model, data)
    values = {}
    for name in (joint.name for joint in robot.joints):
        values |= {
            f"{name}.position": data.joint(name).qpos[0],
            f"{name}.velocity": data.joint(name).qvel[0],
        }
    for actuator, a in zip(robot.driven, order, strict=True):
        if actuator.mode == "native":
            values[f"{actuator.name}.position"] = data.actuator_length[a]
            values[f"{actuator.name}.velocity"] = data.actuator_velocity[a]
    for name, axes in (("gyro", "xyz"), ("quat", "wxyz"), ("velocity", "xyz")):
        if f"imu.{name}_x" in channels:
            values |= zip(
                [f"imu.{name}_{a}" for a in axes], data.sensor(f"imu.{name}").data, strict=True
            )
    pose = [f"position_{a}" for a in "xyz"] + [f"quat_{a}" for a in "wxyz"]
    for joint in np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE):
        name = model.body(model.jnt_bodyid[joint]).name
        name = name if f"{name}.quat_w" in channels else "base"
        values |= zip([f"{name}.{q}" for q in pose], data.joint(joint).qpos, strict=True)
    assert all(c in values or c.startswith(("odometry", "imu.accel")) for c in channels)
    return [values.get(channel, np.nan) for channel in channels]


def generated(seed):
    """A random mechanism that uses many of MJCF's features at once."""
    rng = np.random.default_rng(seed)

    def numbers(low, high, count=1):
        return " ".join(f"{x:.3f}" for x in rng.uniform(low, high, count))

    def maybe(text, chance=0.4):
        return text if rng.random() < chance else ""

    count, floating = rng.integers(2, 6), rng.random() < 0.4
    kinds = ["hinge", "hinge", *rng.choice(["hinge", "hinge", "slide", "ball"], count - 2)]
    imu, tree, motors = rng.integers(count + 1), "", ""
    for k in reversed(range(count)):
        joint = (
            f'<joint name="j{k}" type="{kinds[k]}" damping="{numbers(0.02, 0.2)}" armature="0.01"'
        )
        if kinds[k] != "ball":
            joint += f' axis="{numbers(-1, 1, 3)}" pos="{numbers(-0.02, 0.02, 3)}"'
            joint += maybe(' range="-0.25 0.35"') + maybe(f' frictionloss="{numbers(0, 0.1)}"')
            joint += maybe(f' springref="{numbers(-0.1, 0.1)}"') + maybe(' ref="0.05"', 0.2)
            joint += maybe(f' actuatorfrcrange="{numbers(-2, -0.2)} {numbers(0.2, 2)}"')
            joint += maybe(' actuatorgravcomp="true"')
            gear = f'joint="j{k}" gear="{rng.choice([1, 1, -1, 2.5])}"'
            limit = maybe(f'forcerange="{numbers(-2, -0.1)} {numbers(0.1, 2)}"')
            drives = [
                f'<motor {gear} {limit} ctrlrange="{numbers(-1, -0.05)} {numbers(0.05, 1)}"/>',
                f'<position {gear} {limit} kp="{numbers(2, 20)}" kv="0.2" {maybe(RANGE)}/>',
                f'<velocity {gear} {limit} kv="{numbers(0.1, 1)}" ctrlrange="-2 2"/>',
                "",
            ]
            motors += drives[rng.integers(3 if k == 0 else 4)]
        joint += maybe(f' stiffness="{numbers(0, 5)}"') + "/>"
        part = f'<geom type="box" size="{numbers(0.01, 0.03, 3)}" contype="0" conaffinity="0"/>'
        part = f'<body pos="{numbers(-0.05, 0.05, 3)}" gravcomp="{rng.integers(2)}">{part}</body>'
        site = f'<site name="imu" pos="0.01 0 0" euler="{numbers(-3, 3, 3)}"/>' * int(imu == k)
        tree = f"""<body name="b{k}" pos="0.1 0 0" euler="{numbers(-0.5, 0.5, 3)}"
            gravcomp="{rng.choice([0, 0, 0.7, 1])}">{joint}{maybe(part)}{site}
          <geom type="capsule" size="0.015" fromto="0.02 0 0 0.08 0 0" mass="{numbers(0.1, 0.5)}"/>
          <site name="s{k}" pos="0.05 0 0.03"/>{tree}</body>"""
    belt = '<fixed name="belt"><joint joint="j0" coef="1"/><joint joint="j1" coef="-0.6"/></fixed>'
    ends = f'<site site="s0"/><site site="s{count - 1}"/>'
    cable = f'<spatial name="cable" stiffness="5">{ends}</spatial>'
    motors += maybe('<position name="wrist" tendon="belt" kp="3" kv="0.1"/>')
    motors += maybe('<motor name="pull" tendon="cable" ctrlrange="-2 0.5"/>')
    loop = maybe(
        f'<connect body1="b{count - 1}" body2="base" anchor="0.08 0 0"/>', 0.3 * (count > 3)
    )
    fluid = maybe(f'density="{numbers(1, 900)}" viscosity="0.01" wind="{numbers(-1, 1, 3)}"')
    options = fluid + maybe(f' gravity="{numbers(-2, 2, 2)} -5"') + maybe(' cone="elliptic"')
    floor = f'<geom type="plane" size="0 0 1" pos="0 0 {numbers(-0.3, 0)}" friction="0.4"/>'
    ball = '<body name="ball" pos="0.2 0.05 0.6"><freejoint/><geom size="0.03"/></body>'
    return f"""<mujoco><compiler angle="radian"/><option {options}/>
      <worldbody>{maybe(ball + floor, 0.6)}
        <body name="base" pos="0 0 0.35">{"<freejoint/>" * floating}
          <geom type="box" size="0.06 0.06 0.03" mass="2"/>{tree}</body></worldbody>
      <tendon>{belt}{cable}</tendon><equality>{loop}</equality><actuator>{motors}</actuator>
    </mujoco>"""


RANGE = 'ctrlrange="-0.1 0.2"'
