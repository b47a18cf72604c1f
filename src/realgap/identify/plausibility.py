"""A fit can match any log by making the robot absurd. These checks say when it has."""

import numpy as np

from realgap.core.parameters import Parameters
from realgap.identify.effects import Priors
from realgap.identify.regressor import parameter_names, regressor
from realgap.identify.uncertainty import DRAWS
from realgap.sim.catalog import LONGEST_DELAY

# Times as light or as heavy as the model has it. Cables and payloads only ever add weight.
LIGHTER, HEAVIER = 1.8, 3.0
SURE = 1.4  # times, at least, in every draw from the fit
LOADED = 2.0  # rad/s² or m/s²: gravity that accelerates a joint more than this shows its load


def warnings(priors: Priors, fit: Parameters, known: Parameters, scale_free: bool) -> list[str]:
    found = _joint_warnings(priors, fit, known, scale_free)
    # Motion shows only sums over a chain's links, so one light link beside usual ones says nothing.
    masses = fit.bodies[:, 0]
    drawn = sum(priors.rig.catalog.value(fit.names[k]) for k in masses)
    astray = not drawn / HEAVIER < fit.mean[masses].sum() < drawn * HEAVIER
    for name, value, low, high in zip(fit.names, fit.mean, fit.low, fit.high, strict=True):
        kind, member = priors.rig.catalog.place(name)
        part = name.split("/", 1)[1].rpartition("/")[0]
        if name in known.names:
            continue
        if kind == "motor/gain" and priors.rotor[member] and not 1 / HEAVIER < value < LIGHTER:
            found.append(
                f"{part} needs {value:.2g} times the model's thrust. Check the model's mass, "
                "`max_thrust`, and that its command is a throttle from 0 to 1."
            )
        if kind == "motor/delay" and value > 0.98 * LONGEST_DELAY:
            found.append(
                f"{part} needs the longest delay that can be fitted, {LONGEST_DELAY:g} s. Check "
                "that commands and measurements are on one clock."
            )
        if kind == "body/mass" and astray and not found and not 1.02 * low < value < 0.98 * high:
            found.append(
                f"{part} needs a mass of {value:.3g} kg, where the model has "
                f"{priors.rig.catalog.value(name):.3g}. Check the model's units and the log's."
            )
    return found


def _joint_warnings(
    priors: Priors, fit: Parameters, known: Parameters, scale_free: bool
) -> list[str]:
    """Compare what each joint carries, for a unit of its command, with what the model says."""
    rig, joints = priors.rig, priors.rig.robot.joints
    if scale_free or rig.robot.floating or not joints:
        return []
    names, qpos = parameter_names(rig), priors.windows.at_most(20).qpos
    rows = np.vstack([fit.mean, fit.sample(np.random.default_rng(0), DRAWS)])
    fitted = dict(zip(fit.names, rows.T, strict=True))
    drawn = np.array([known[n] if n in known.names else rig.catalog.value(n) for n in names])
    draws = np.array(
        [fitted.get(n, np.full(len(rows), v)) for n, v in zip(names, drawn, strict=True)]
    )
    values, still = np.column_stack([drawn, draws]), np.zeros((len(qpos), rig.model.nv))
    gravity, found = regressor(rig, qpos, still, still), []
    weights = np.sqrt(np.mean((gravity @ values) ** 2, axis=0)) + 1e-12
    for k in np.flatnonzero(priors.moving & (priors.driven[: len(joints)] | ~priors.seen)):
        name, push = joints[k].name, still + np.eye(rig.model.nv)[rig.dofs[k]]
        inertias = np.mean((regressor(rig, qpos, still, push) - gravity)[:, k] @ values, axis=0)
        gain = f"motor/{name}/gain"
        stated = known[gain] if gain in known.names else 1.0
        strength = fitted[gain] / stated if priors.direct[k] else 1.0
        loaded = weights[k, 0] > LOADED * inertias[0]
        by_inertia = strength * inertias[0] / inertias[1:]
        ratio = strength * weights[k, 0] / weights[k, 1:] if loaded else by_inertia
        light = min(ratio[0], by_inertia[0]) > LIGHTER and ratio.min() > SURE
        heavy = max(ratio[0], by_inertia[0]) < 1 / HEAVIER and ratio.max() < 1 / SURE
        # A model often lacks its rotors' inertia, which can be many times a link's.
        heavy &= loaded or drawn[names.index(f"joint/{name}/armature")] > 0
        if light or heavy:
            found.append(_message(name, float(ratio[0]), stated, bool(priors.direct[k])))
    return found


def _message(joint: str, ratio: float, gain: float, commanded: bool) -> str:
    if not commanded:
        return (
            f"What {joint} carries needs about {1 / ratio:.2g} times the mass in the "
            "model. Check the model's masses, the unit of the torques, and `known`."
        )
    return (
        f"The torque of {joint} is about {gain * ratio:.2g} times its command, or else what it "
        f"carries has {1 / ratio:.2g} times the mass in the model. Check the command's unit, the "
        "gear ratio and the masses. If the model is right, set "
        f'`known = {{ "motor/{joint}/gain" = {gain * ratio:.2g} }}` under [identify].'
    )
