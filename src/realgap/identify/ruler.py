"""The scale of forces, for servos logged on a stand.

Such logs show only ratios: twice the masses, gains and friction would move alike. Left to itself
a fit drifts to a small scale, where the priors are cheapest. That is harmless on a fixed base, but
legs must carry a trunk that did not shrink with them. So the drawing's limbs serve as the ruler.
"""

from dataclasses import replace

import mujoco
import numpy as np

from realgap.core.parameters import Parameters
from realgap.sim.rig import Rig

FIRM = 0.01  # how closely the fit is held to the ruler
DOUBT = 0.12  # how far the ruler itself may be off, as a standard deviation
FORCES = {"armature", "friction", "damping", "twist_damping", "stiction", "cogging_sin"}
FORCES |= {"cogging_cos", "residual_scale", "gain", "kd_scale", "back_emf"}


def held_to_drawing(rig: Rig, prior: Parameters) -> Parameters:
    """The prior, given that the limbs' gravity moments about their joints sum as drawn."""
    model, data, ruler = rig.model, mujoco.MjData(rig.model), np.zeros(len(prior))
    data.qpos = rig.home
    mujoco.mj_forward(model, data)
    for joint in rig.joint_ids:
        root, axis = model.jnt_bodyid[joint], data.xaxis[joint]
        lever = data.subtree_com[root] - data.xanchor[joint]
        lever -= axis * (lever @ axis)
        lever /= max(np.linalg.norm(lever), 1e-3)
        for body, name in zip(rig.bodies, rig.catalog.members["body"], strict=True):
            if _hangs_from(model, body, root):
                mass = prior.index(f"body/{name}/mass")  # Its three moments follow it.
                ruler[mass] += lever @ (data.xpos[body] - data.xanchor[joint])
                ruler[mass + 1 : mass + 4] += lever @ data.xmat[body].reshape(3, 3)
    along = prior.covariance @ ruler
    variance = ruler @ along + (FIRM * ruler @ prior.mean) ** 2 + 1e-300
    return replace(prior, covariance=prior.covariance - np.outer(along, along) / variance)


def with_doubt(fit: Parameters) -> Parameters:
    """The fit, unsure again of the one scale that all its forces share."""

    def power(name: str) -> int:
        quantity = name.rpartition("/")[2]
        return (name.startswith("body/") or quantity in FORCES) - (quantity == "compliance")

    ray = DOUBT * fit.mean * [power(name) for name in fit.names]
    return replace(fit, covariance=fit.covariance + np.outer(ray, ray))


def _hangs_from(model: mujoco.MjModel, body: int, root: int) -> bool:
    while body > root:
        body = model.body_parentid[body]
    return body == root
