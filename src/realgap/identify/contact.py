"""Contact in a fit: what may collide, and surfaces from the poses of what meets them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from realgap.core import inertia
from realgap.core.parameters import NOTHING, Parameters
from realgap.core.progress import Progress
from realgap.identify.replay import Replay
from realgap.identify.windows import Windows, stride
from realgap.sim import contacts, surfaces
from realgap.sim.rig import Rig

Pair = tuple[str, str]  # of geoms
NEAR = 0.03  # m: a body that comes this close to the model's ground is taken to meet it
TOUCH = 0.002  # m: likewise for an object and the robot
FRICTIONS = np.geomspace(0.04, 1.5, 10)
BOUNCES = (0.02, 0.3, 0.6, 0.85)
SPRING = (0.01, 0.005), (0.02, 0.15)  # the mean and deviation of a softness, and of a restitution
CANDIDATES, GENERATIONS = 16, 20


def configurations(rig: Rig, windows: Windows, ahead: bool = True) -> np.ndarray:
    """(windows, samples, nq) as logged, NaN in gaps. A mechanism has only its starting ones."""
    at = windows.layout.addresses(rig)[0]
    poses = (windows.future[:, ::2] if ahead else windows.lead_in[:, -1:])[..., : len(at)]
    qpos = np.repeat(windows.qpos[:, None], poses.shape[1] + 1, axis=1)
    lacking = np.isnan(windows.lead_in[..., : len(at)]).all(axis=1, keepdims=True)
    if not windows.coupling.size:
        qpos[:, 1:, at] = np.where(lacking, qpos[:, 1:, at], poses)
    return qpos


def passing_through(rig: Rig, windows: Windows, ahead: bool = True) -> tuple[Pair, ...]:
    """The geoms that the logs put deep inside each other, so that they cannot have collided."""
    if contacts.disabled(rig.model, mujoco.mjtDisableBit.mjDSBL_CONTACT):
        return ()
    # How far a tracked body sinks into the ground is the pose estimator's zero, which is fitted.
    tracked, ground = (
        {rig.model.geom(g).name for g in geoms}
        for geoms in (_tracked(rig, windows), surfaces.ground(rig))
    )
    pairs = contacts.deep_overlaps(rig.model, np.concatenate(configurations(rig, windows, ahead)))
    return tuple(pair for pair in pairs if not (tracked & set(pair) and ground & set(pair)))


def describe(pairs: Sequence[Pair]) -> str:
    named = "; ".join(" and ".join(pair) for pair in pairs[:5]) + "; ..." * (len(pairs) > 5)
    return (
        f"The logs put these deep inside each other, so they do not collide: {named}. "
        "Correct their shapes or places in the model, or log the pose of an object that moves."
    )


def touches(rig: Rig, windows: Windows) -> bool:
    """Whether the robot touches anything in the logs."""
    model, data = rig.model, mujoco.MjData(rig.model)
    if contacts.disabled(model, mujoco.mjtDisableBit.mjDSBL_CONTACT):
        return False
    own = np.isin(model.body_treeid[model.geom_bodyid], model.dof_treeid[rig.dofs])
    qpos = np.concatenate(configurations(rig, windows))
    for configuration in qpos[np.isfinite(qpos).all(axis=1)]:
        data.qpos = configuration
        if own[contacts.overlaps(model, data)].any():
            return True
    return False


def prior(rig: Rig, windows: Windows) -> Parameters:
    """Of the surfaces that tracked bodies meet: the ground, and the robot's fingers."""
    found = _ground(rig, windows)
    held = np.intersect1d(surfaces.objects(rig), _logged(rig, windows))
    if not (rig.robot.actuators and len(held) and len(fingers := surfaces.fingers(rig))):
        return found
    if np.mean(_gaps(rig, windows, held, fingers, slice(None)) < TOUCH) < 0.1:
        return found
    friction = rig.model.geom_friction[[*fingers, *held], 0].max()
    beliefs = dict(zip(surfaces.FINGER, [(friction, 0.5), *SPRING], strict=True))
    # No real grip creeps. With MuJoCo's default cone and `impratio`, it would.
    beliefs |= {"finger/impratio": (max(rig.model.opt.impratio, 10), 0), "floor/elliptic": (1, 0)}
    return found.only([n for n in found.names if n not in beliefs]) + _believed(rig, beliefs)


def _believed(rig: Rig, beliefs: Mapping[str, tuple[float, float]]) -> Parameters:
    """From a mean and a standard deviation for each name."""
    (mean, std), stated = np.array([*beliefs.values()], float).T, rig.catalog.parameters([*beliefs])
    # MuJoCo holds a contact's time constant to at least two steps.
    low = np.where([name.endswith("/softness") for name in beliefs], 2 * rig.timestep, stated.low)
    return replace(
        stated, mean=np.clip(mean, low, stated.high), covariance=np.diag(std**2), low=low
    )


def _ground(rig: Rig, windows: Windows) -> Parameters:
    """Of the ground and the size of what meets it; nothing if no tracked body moves on it."""
    model, ground, tracked = rig.model, surfaces.ground(rig), _tracked(rig, windows)
    moved = np.abs(windows.layout.difference(windows.future, windows.lead_in[:, -1:])) > 0.01
    if not (len(ground) and len(tracked) and moved[..., : 6 * len(windows.layout.bodies)].any()):
        return NOTHING
    gap = float(np.median(_gaps(rig, windows, tracked, ground, slice(-3, None))))
    if abs(gap) > NEAR and rig.robot.actuators:
        return NOTHING
    beliefs = {  # each a mean and a standard deviation
        "floor/friction": (model.geom_friction[[*ground, *tracked], 0].max(), 0.5),
        **dict(zip(surfaces.SPRING, SPRING, strict=True)),
        "floor/impedance": (0.9, 0.1),
        "floor/skin": (0.001, 0.001),
        "floor/elliptic": (model.opt.cone, 0.0),
        "floor/height": (gap, 0.001),
    }
    if gravity := _apparent_gravity(rig, windows):
        beliefs["world/gravity"] = (gravity, 0.003 * gravity)
    # A lone body that is larger rests as high on a floor that is lower.
    lone = [
        b
        for b in np.unique(model.geom_bodyid[tracked])
        if model.tree_dofnum[model.body_treeid[b]] == 6
    ]
    reach = {}
    for body in set(lone).intersection(rig.bodies):
        if surfaces.scalable(model)[own := tracked[model.geom_bodyid[tracked] == body]].all():
            reach[f"body/{model.body(body).name}/size"] = model.geom_aabb[own, 3:].min()
    beliefs |= dict.fromkeys(reach, (1.0, 0.03))
    stated = _believed(rig, beliefs)
    ways = np.diag(stated.std)
    for name, half in list(reach.items())[:1]:
        ways[stated.index(name), stated.index("floor/height")] = -half * beliefs[name][1]
    return replace(stated, covariance=ways.T @ ways)


def search(
    rig: Rig, belief: Parameters, windows: Windows, known: Parameters, seed: int, progress: Progress
) -> Parameters:
    """The belief, centred on the best contact that a derivative-free search finds.

    Whether a body tips over changes in jumps, so local slopes mislead. Friction, bounce and the
    cone are scanned in turn, and then an evolution strategy (CMA-ES with its rank-μ update) moves
    all of the contact's values, and the scale of each tracked body's inertia.
    """
    replay, rng = Replay(rig, belief.names), np.random.default_rng(seed)

    def costs(rows: np.ndarray, chosen: Windows) -> np.ndarray:
        """Square roots keep a window that tips the wrong way from outweighing the rest."""
        errors = replay.errors(rows, chosen)[..., : 6 * len(chosen.layout.bodies)]
        lengths = np.linalg.norm(errors.reshape(*errors.shape[:3], -1, 3), axis=-1)
        sizes = np.nansum(lengths, axis=2) / np.maximum(np.isfinite(lengths).sum(axis=2), 1)
        return np.log(np.sqrt(sizes + 1e-4).mean(axis=1)).sum(axis=1)

    def scan(rows: np.ndarray, name: str, choices: ArrayLike) -> np.ndarray:
        """Each row with the best of its choices for one value, unless that is known."""
        if name in known.names:
            return rows
        trials = np.repeat(rows[:, None], np.shape(choices)[-1], axis=1)
        trials[..., belief.index(name)] = choices
        scores = costs(np.concatenate(trials), windows.at_most(30)).reshape(trials.shape[:2])
        return trials[np.arange(len(rows)), scores.argmin(axis=1)]

    groups = [group for group in ("floor", "finger") if f"{group}/friction" in belief.names]
    frictions, cones = [belief.index(f"{g}/friction") for g in groups], belief.mean[None]
    if "floor/elliptic" not in known.names and "finger" not in groups:
        cones = cones.repeat(2, axis=0)  # Each cone has a best friction of its own.
        cones[:, belief.index("floor/elliptic")] = 0, 1
    for group in groups * len(groups):  # One surface's error hides another's, so two go twice.
        cones = scan(scan(cones, f"{group}/friction", FRICTIONS), f"{group}/restitution", BOUNCES)
    for reach, k in itertools.product((1.3, 1.06), frictions):
        cones = scan(cones, belief.names[k], cones[:, [k]] * reach ** np.linspace(-1, 1, 5))
    best = cones[np.argmin(costs(cones, windows))]

    free = np.flatnonzero([is_contact(name) for name in belief.names] & (belief.std > 0))
    ways = np.zeros((len(free), len(belief)))
    ways[:, free] = np.linalg.cholesky(belief.covariance[np.ix_(free, free)]).T
    ways[:, frictions] *= 0.1 * best[frictions] / np.maximum(belief.std[frictions], 1e-9)
    for columns in belief.bodies:
        body = belief.names[columns[0]].removesuffix("mass")
        if f"{body}size" in belief.names and belief.std[columns[4:]].all():
            central = inertia.pack(np.zeros(()), np.zeros(3), inertia.unpack(best[columns])[2])
            ways = np.vstack([ways, np.zeros(len(belief))])
            ways[-1, columns] = 0.15 * central
    half = CANDIDATES // 2
    weights = np.log(half + 0.5) - np.log(np.arange(1, half + 1))
    weights, spread = weights / weights.sum(), np.eye(len(ways))
    for generation in range(GENERATIONS):
        progress("identify", 0.1 * generation / GENERATIONS, "contact")
        steps = rng.standard_normal((half, len(ways))) @ np.linalg.cholesky(spread).T
        steps = np.vstack([steps, -steps])
        rows = np.clip(best + steps @ ways, belief.low, belief.high)
        rows[~belief.valid(rows)] = best
        elite = np.argsort(costs(rows, windows))[:half]
        best += weights @ (rows[elite] - best)
        spread = 0.75 * spread + 0.25 * (steps[elite].T * weights) @ steps[elite]
    return belief.around(np.clip(best, belief.low, belief.high))


def is_contact(name: str) -> bool:
    return (
        name.startswith(("floor/", "finger/")) or name.endswith("/size") or name == "world/gravity"
    )


def _logged(rig: Rig, windows: Windows) -> np.ndarray:
    """The geoms of the bodies whose pose is logged, and of what hangs from them."""
    model, layout = rig.model, windows.layout
    dofs = layout.addresses(rig)[1][: 6 * len(layout.bodies)]
    dofs = dofs[6:] if rig.mode("rotor").any() else dofs  # A flight is fitted clear of the ground.
    return np.flatnonzero(np.isin(model.body_treeid[model.geom_bodyid], model.dof_treeid[dofs]))


def _tracked(rig: Rig, windows: Windows) -> np.ndarray:
    """Those of them that can touch the ground."""
    logged = _logged(rig, windows)
    return logged[contacts.colliding(rig.model)[logged][:, surfaces.ground(rig)].any(axis=1)]


def _gaps(
    rig: Rig, windows: Windows, geoms: np.ndarray, others: np.ndarray, moments: slice
) -> np.ndarray:
    """For some windows, the least distance between the two sets of geoms at those moments."""
    model, data, gaps = rig.model, mujoco.MjData(rig.model), []
    pairs = list(itertools.product(geoms.tolist(), others.tolist()))
    for qpos in configurations(rig, windows.at_most(40)):
        each = []
        for configuration in qpos[np.isfinite(qpos).all(axis=1)][moments]:
            data.qpos = configuration
            mujoco.mj_kinematics(model, data)
            each.append(min(mujoco.mj_geomDistance(model, data, *pair, 10, None) for pair in pairs))
        gaps.append(min(each, default=np.inf))
    return np.array(gaps)


def _apparent_gravity(rig: Rig, windows: Windows) -> float:
    """In free flight, or 0 if there is too little. It is off if the poses' scale or clock is."""
    stated, falls = rig.catalog.value("world/gravity"), []
    for quat in windows.layout.quats[bool(rig.robot.actuators) and rig.robot.floating :]:
        path = windows.future[..., quat.start - 3 : quat.start]
        bends = np.diff(path, 2, axis=1) / (stride(rig) * rig.timestep) ** 2
        flying = np.linalg.norm(bends - stated * rig.down, axis=-1) < 0.15 * stated
        falls += list(bends[flying] @ rig.down)
    return float(np.median(falls)) if len(falls) >= 10 else 0.0
