"""What drives one joint: the model's actuators, the options on top, and guesses for the rest."""

import math
from dataclasses import dataclass, replace
from functools import partial

import mujoco
import numpy as np

from realgap.core.errors import InputError
from realgap.core.robot import UNLIMITED, Actuator, Joint
from realgap.importers.notes import Notes
from realgap.importers.options import RobotOptions

BANDWIDTH = 30.0  # rad/s of a guessed position loop: well damped, and slow enough for 50 Hz
SAG = 0.05  # rad or m by which a guessed position loop gives way under the robot's own weight
STIFFEST = 250.0  # rad/s, the fastest that a guessed loop may ring: safe with 2 ms steps
ACCELERATION = 20.0  # rad/s² or m/s² that a guessed torque limit allows, beyond twice the weight

Trn, Dyn = mujoco.mjtTrn, mujoco.mjtDyn
LAGS = (Dyn.mjDYN_NONE, Dyn.mjDYN_FILTER, Dyn.mjDYN_FILTEREXACT)


@dataclass(frozen=True)
class Burden:
    """What a joint's motor works against at home, in the joint's own units."""

    inertia: float  # with every other joint free
    damping: float
    load: float  # dry friction, and gravity at its worst angle

    @property
    def kp(self) -> float:
        """A gain that is brisk and holds the load, as far as that is stable."""
        brisk = self.inertia * BANDWIDTH**2 + self.damping * BANDWIDTH
        # Damping earns no credit here: MuJoCo solves constraints, such as mimics, without it.
        return min(max(brisk, self.load / SAG), self.inertia * STIFFEST**2)


def on_joint(model: mujoco.MjModel, joint: int) -> list[int]:
    """The model's actuators that drive that joint directly."""
    direct = np.isin(model.actuator_trntype, (int(Trn.mjTRN_JOINT), int(Trn.mjTRN_JOINTINPARENT)))
    return np.flatnonzero(direct & (model.actuator_trnid[:, 0] == joint)).tolist()


def is_affine(model: mujoco.MjModel, a: int) -> bool:
    return bool(
        model.actuator_gaintype[a] == mujoco.mjtGain.mjGAIN_FIXED
        and model.actuator_biastype[a] <= int(mujoco.mjtBias.mjBIAS_AFFINE)
        and Dyn(model.actuator_dyntype[a]) in LAGS
        and model.actuator_plugin[a] < 0
        and model.actuator_gainprm[a, 0] != 0
    )


def control_range(model: mujoco.MjModel, a: int) -> tuple[float, float]:
    low, high = model.actuator_ctrlrange[control := model.actuator_ctrladr[a]]
    clamps = not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL
    return (
        (float(low), float(high)) if model.actuator_ctrllimited[control] and clamps else UNLIMITED
    )


def overlap(*ranges: tuple[float, float]) -> tuple[float, float]:
    """What is left of a value's range after it is clipped to each in turn."""
    low, high = UNLIMITED
    for least, most in ranges:
        low, high = min(max(low, least), most), min(max(high, least), most)
    return float(low), float(high)


def force_range(model: mujoco.MjModel, a: int) -> tuple[float, float]:
    """At the joint."""
    low, high = sorted(model.actuator_gear[a, 0] * model.actuator_forcerange[a])
    return (low, high) if model.actuator_forcelimited[a] else UNLIMITED


def read_drive(model: mujoco.MjModel, own: list[int], name: str) -> Actuator | None:
    """What a joint's actuators amount to, in the joint's units, if a `Mode` can say it."""
    if not all(is_affine(model, a) and model.actuator_gear[a, 0] for a in own):
        return None
    drives = {}
    for a in own:
        gear, gain = float(model.actuator_gear[a, 0]), float(model.actuator_gainprm[a, 0])
        bias, spring, damper = (model.actuator_biasprm[a, :3] * model.actuator_biastype[a]).tolist()
        kp, kd = 0.0 - spring * gear**2, 0.0 - damper * gear**2
        if kp < 0 or kd < 0:
            return None
        low, high = sorted(
            gear * (gain * u + bias) / (kp or kd or 1) for u in control_range(model, a)
        )
        forces = force_range(model, a)
        if not kp and not kd:
            low, high = forces = overlap((low, high), forces)
        drive = Actuator(name, "position" if kp else "velocity" if kd else "torque", (low, high))
        drives[drive.mode] = replace(drive, max_effort=max(map(abs, forces)), kp=kp, kd=kd)
    if len(own) == 2 and set(drives) == {"position", "velocity"}:  # a servo, written in two parts
        return replace(drives["position"], kd=drives["position"].kd + drives["velocity"].kd)
    return next(iter(drives.values())) if len(own) == 1 else None


def configure(
    stated: Actuator, joint: Joint, burden: Burden, options: RobotOptions, notes: Notes
) -> Actuator:
    """The model's actuator with the options on top, and a stated guess for what both leave out."""
    name, option = joint.name, partial(options.for_joint, joint=joint.name)
    mode, passive = option("control") or stated.mode, name in options.passive
    effort = option("max_effort") or stated.max_effort
    low, high = stated.limits if mode == stated.mode else UNLIMITED
    if mode == "torque":
        if math.isinf(effort) and not passive:
            effort = _rounded(2 * burden.load + ACCELERATION * burden.inertia + burden.damping)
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
        low, high = options.limits.get(name, (low, high))
        if math.isinf(high):
            low, high = -speed, speed
            notes.add("No range of velocity commands is stated, so it is", f"{name} ±{speed:.3g}")
        if not kd:  # full effort at a third of full speed
            kd = _rounded(3 * effort / high if math.isfinite(effort) else 50 * burden.inertia)
            notes.add("No kd is stated for velocity control, so it is guessed", f"{name} = {kd:g}")
        return Actuator(name, mode, (low, high), effort, 0.0, kd, passive)

    if kp is None:
        kp = _rounded(burden.kp)
        notes.add("No kp is stated, so it is guessed from inertia and load", f"{name} = {kp:g}")
    if kd is None:
        kd = _rounded(2 * math.sqrt(kp * burden.inertia))
        notes.add("No kd is stated, so it is chosen for critical damping", f"{name} = {kd:g}")
    if math.isinf(high) or name in options.continuous:
        low, high = joint.range
    if max(low, joint.soft_range[0]) < min(high, joint.soft_range[1]):
        low, high = max(low, joint.soft_range[0]), min(high, joint.soft_range[1])
    if math.isinf(high):
        reach = math.pi if joint.unit == "rad" else 1.0
        low, high = joint.home - reach, joint.home + reach
        notes.add("With no range, a policy's targets stay within π rad or 1 m of home", name)
    return Actuator(name, mode, (low, high), effort, kp, kd, passive)


def overshooting(drive: Actuator) -> Actuator:
    """A servo whose targets reach far enough for its full effort at either stop, even in motion."""
    if drive.mode != "position":
        return drive
    beyond = 2 * drive.max_effort / drive.kp if math.isfinite(drive.max_effort) else 2 * math.pi
    low, high = drive.limits
    return replace(drive, limits=(low - beyond, high + beyond), accepts=UNLIMITED)


def limited(drive: Actuator, options: RobotOptions) -> Actuator:
    """With the user's `limits`."""
    low, high = options.limits.get(drive.name, drive.limits)
    if drive.name in options.limits and not -math.inf < low < high < math.inf:
        raise InputError(f"limits: {drive.name} needs a lowest command, and then a higher one.")
    return replace(drive, limits=(low, high))


def _rounded(guess: float) -> float:
    return float(f"{guess:.2g}")


def find_burdens(model: mujoco.MjModel, home: np.ndarray) -> list[Burden]:
    """One for each of the model's joints."""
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
    base, sizes = model.body_rootid[bodies], np.ones(model.nbody, int)
    for body in range(model.nbody - 1, 0, -1):
        sizes[model.body_parentid[body]] += sizes[body]
    for j in np.flatnonzero(model.body_dofnum[base] == 6):
        # On the ground, a limb may also carry a quarter of the robot from its far end.
        below = slice(bodies[j], bodies[j] + sizes[bodies[j]])  # bodies are listed depth first
        reach = np.linalg.norm(np.cross(data.xipos[below] - data.xanchor[j], data.xaxis[j]), axis=1)
        lever = 1 if model.jnt_type[j] == mujoco.mjtJoint.mjJNT_SLIDE else reach.max()
        loads[j] = max(loads[j], model.body_subtreemass[base[j]] / 4 * lever)
    dofs = model.jnt_dofadr
    loads = loads * np.linalg.norm(model.opt.gravity) + model.dof_frictionloss[dofs]
    table = np.column_stack([1 / inverse.diagonal()[dofs], model.dof_damping[dofs], loads])
    return [Burden(*row) for row in table.tolist()]
