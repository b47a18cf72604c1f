"""In words, where a rig departs from what plain MuJoCo does with the model."""

import mujoco
import numpy as np

from realgap.importers.notes import listing
from realgap.sim import contacts
from realgap.sim.ground import FLOOR
from realgap.sim.rig import Rig


def of_physics(rig: Rig, stated: bool) -> list[str]:
    """With `stated`, the model's time step and integrator are the file's own choice."""
    model, spec = rig.model, mujoco.MjSpec.from_string(rig.robot.mjcf)
    file = spec.option
    integrator = mujoco.mjtIntegrator(file.integrator).name.removeprefix("mjINT_").lower()
    theirs = f", not the file's {1000 * file.timestep:.3g} ms with {integrator}" * (
        stated and (file.timestep, file.integrator) != (model.opt.timestep, model.opt.integrator)
    )
    said = [
        f"The time step is {1000 * rig.timestep:.3g} ms with implicitfast{theirs}; to change it, "
        "set `timestep` under [simulator]. A command takes effect over one step."
    ]
    if model.dof_frictionloss.any():
        said.append("Dry friction in joints is stiffer than MuJoCo's default, which creeps.")
    if len(spec.bodies) > model.nbody and (model.neq or contacts.solid(model).any()):
        said.append(
            "Welded parts are fused into their links, which slightly changes how soft MuJoCo "
            "makes contacts and loops."
        )
    if bounded := [a.name for a in rig.robot.actuators if np.isfinite(a.accepts).any()]:
        said.append(
            f"A logged command is applied as logged, even past the range of: {listing(bounded)}."
        )
    return said


def of_task(whole: Rig, task: str, rig: Rig) -> list[str]:
    """What a task changes in the mechanics, apart from what collides."""
    said, (stated, own) = [], (each.model for each in (whole, rig))
    if (own.opt.cone, own.opt.impratio) != (stated.opt.cone, stated.opt.impratio):
        cone = mujoco.mjtCone(own.opt.cone).name.removeprefix("mjCONE_").lower()
        said.append(
            f"In {task}, contacts are harder: the cone is {cone}, and impratio is "
            f"{own.opt.impratio:g}."
        )
    changed = own.dof_armature[rig.dofs] != stated.dof_armature[whole.dofs]
    if names := [joint.name for joint, new in zip(rig.robot.joints, changed, strict=True) if new]:
        said.append(f"In {task}, joints with no armature get a little: {listing(names)}.")
    return said


def of_contacts(
    whole: Rig, task: str = "", rig: Rig | None = None, quick: Rig | None = None
) -> list[str]:
    """`whole` has the file's contacts, `rig` a task's, and `quick` those that it trains with."""
    around, stated = contacts.Surroundings.of(whole.spec), _pairs(whole.model)
    others, said = set(around.names), []
    own = {pair for pair in stated if not pair & others}
    if own and not whole.robot.surroundings:
        said.append(
            "Logs are taken to be recorded in free space: in fitting and prediction, the robot's "
            "parts pass through each other."
        )
    unmet = others.difference(*(pair for pair in stated if not pair <= others))
    if names := _bodies(
        whole, unmet.intersection(whole.robot.surroundings).difference(around.floors)
    ):
        said.append(f"As the model has it, the robot does not collide with: {names}.")
    if not rig:
        return said
    kept = _pairs(rig.model)
    if rig.spec.geom(FLOOR) and around.floors:
        said.append(
            f"In {task}, the robot meets a flat floor at z = 0, with the task's own friction and "
            f"softness, in place of: {listing(list(around.floors))}."
        )
    if own and not own & kept:
        said.append(f"In {task}, the robot's parts pass through each other.")
    solid = [
        {m.geom(g).name for g in np.flatnonzero(contacts.solid(m))}
        for m in (whole.model, rig.model)
    ]
    if kept and (names := _bodies(whole, solid[0] - solid[1] - others)):
        said.append(f"In {task}, these links' own shapes touch nothing: {names}.")
    met = others.difference(around.floors, unmet)
    if names := _bodies(whole, met.difference(*(pair for pair in kept if not pair <= others))):
        said.append(f"In {task}, the robot does not collide with: {names}.")
    if names := _bodies(whole, {*around.fixtures, *around.loose}):
        said.append(
            f"These stay in the scene of {task}, but its policy does not sense them: {names}."
        )
    if quick:
        simple, full = (set().union(*pairs) - others for pairs in (_pairs(quick.model), kept))
        if any(not name.startswith("realgap/") for name in full - simple):
            names = listing(sorted(name for name in simple if not name.startswith("realgap/")))
            said.append(f"For speed, only these geoms of the robot collide in training: {names}.")
        if quick.model.opt.solver != rig.model.opt.solver or quick.timestep != rig.timestep:
            said.append(
                "Training uses a rougher solver or time step, which moved the robot as the full "
                "model does in a short trial. Validation uses the full one."
            )
    return said


def _pairs(model: mujoco.MjModel) -> set[frozenset[str]]:
    names = [model.geom(geom).name for geom in range(model.ngeom)]
    found = np.argwhere(np.triu(contacts.colliding(model)))
    return {frozenset((names[first], names[second])) for first, second in found}


def _bodies(rig: Rig, geoms: set[str]) -> str:
    """The names of their bodies, or their own where they are the world's."""
    model = mujoco.MjSpec.from_string(rig.robot.mjcf) if geoms else rig.spec
    owners = {name: model.geom(name).parent.name for name in geoms}
    return listing(sorted({name if body == "world" else body for name, body in owners.items()}))
