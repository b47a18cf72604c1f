"""In words, where a rig departs from what plain MuJoCo does with the model."""

from itertools import compress
from operator import attrgetter

import mujoco
import numpy as np

from realgap.importers.notes import listing
from realgap.sim import contacts
from realgap.sim.ground import FLOOR
from realgap.sim.objects import FLUSH
from realgap.sim.rig import Rig
from realgap.sim.soft import rigid


def of_physics(rig: Rig, stated: bool) -> list[str]:
    """With `stated`, the model's time step and integrator are the file's own choice."""
    model, spec = rig.model, mujoco.MjSpec.from_string(rig.robot.mjcf)
    file = spec.option
    integrator, own = (
        mujoco.mjtIntegrator(option.integrator).name.removeprefix("mjINT_").lower()
        for option in (file, model.opt)
    )
    theirs = f", not the file's {1000 * file.timestep:.3g} ms with {integrator}" * (
        stated and (file.timestep, file.integrator) != (model.opt.timestep, model.opt.integrator)
    )
    said = [
        f"The time step is {1000 * rig.timestep:.3g} ms with {own}{theirs}; to change it, "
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
    if rig.robot.soft:
        said.append(
            f"Soft bodies are simulated, but not measured or driven: {listing([*rig.robot.soft])}. "
            'To vary them, use "soft/*/stiffness", damping, mass and friction under '
            "[randomization]. The robot's own logs are checked, fitted and predicted without them."
        )
    return said


def of_contacts(whole: Rig) -> list[str]:
    """`whole` has all of the file's contacts."""
    around, pairs, said = contacts.Surroundings.of(whole.spec), _pairs(whole.model), []
    if pairs and not rigid(whole.robot).surroundings:
        said.append(
            "Logs are taken to be recorded in free space: in fitting and prediction, the robot's "
            "parts pass through each other."
        )
    if names := _bodies(whole, {*around.fixtures, *around.loose} - _met(pairs, around)):
        said.append(f"As the model has it, the robot does not collide with: {names}.")
    return said


def of_task(whole: Rig, task: str, rig: Rig, quick: Rig | None) -> list[str]:
    """`rig` is the task's, and `quick` the one that it trains with."""
    around, stated, own = contacts.Surroundings.of(whole.spec), whole.model, rig.model
    others, before, after = set(around.names), _pairs(stated), _pairs(own)
    flush = [n for n, top in around.fixtures.items() if top <= FLUSH and not rig.robot.floating]
    replaced = {*around.floors, *flush} if rig.spec.geom(FLOOR) else set()
    things, inner = (
        others.difference(around.floors, replaced),
        {p for p in before if not p & others},
    )
    heavier = own.dof_armature[rig.dofs] != stated.dof_armature[whole.dofs]
    changes = {
        "the robot meets a flat floor at z = 0, with the task's own friction and softness, in "
        "place of": _bodies(whole, replaced),
        "these links' own shapes touch nothing": _bodies(
            whole, _solid(stated) - _solid(own) - others
        ),
        "the robot does not collide with": _bodies(
            whole, things & _met(before, around) - _met(after, around)
        ),
        "these stay in the scene, though a built-in policy does not sense them": _bodies(
            whole, things
        ),
        "joints with no armature get a little": listing(
            [j.name for j in compress(rig.robot.joints, heavier)]
        ),
    }
    said = [f"In {task}, {change}: {names}." for change, names in changes.items() if names]
    if inner and not inner & after:
        said.append(f"In {task}, the robot's parts pass through each other.")
    if (own.opt.cone, own.opt.impratio) != (stated.opt.cone, stated.opt.impratio):
        cone = mujoco.mjtCone(own.opt.cone).name.removeprefix("mjCONE_").lower()
        said.append(
            f"In {task}, contacts are harder: the cone is {cone}, and impratio is "
            f"{own.opt.impratio:g}."
        )
    if quick:
        full = _solid(stated) & _solid(own) - others
        if full - (simple := full & _solid(quick.model)):
            said.append(
                f"For speed, training collides only the robot's: {listing(sorted(simple))}."
            )
        options = attrgetter("solver", "cone", "impratio", "timestep")
        if options(quick.model.opt) != options(own.opt):
            said.append(
                "Training uses a quicker solver, friction cone or time step, which moved the robot "
                "as the full model does in a short trial. Validation uses the full one."
            )
    return said


def _met(pairs: set[frozenset[str]], around: contacts.Surroundings) -> set[str]:
    """Those of the surroundings that can touch something that is not one of them."""
    others = set(around.names)
    return others & set().union(*(pair for pair in pairs if not pair <= others))


def _solid(model: mujoco.MjModel) -> set[str]:
    return {model.geom(geom).name for geom in np.flatnonzero(contacts.solid(model))}


def _pairs(model: mujoco.MjModel) -> set[frozenset[str]]:
    names = [model.geom(geom).name for geom in range(model.ngeom)]
    found = np.argwhere(np.triu(contacts.colliding(model)))
    return {frozenset((names[first], names[second])) for first, second in found}


def _bodies(rig: Rig, geoms: set[str]) -> str:
    """The names of their bodies, or their own where they are the world's."""
    model = mujoco.MjSpec.from_string(rig.robot.mjcf) if geoms else rig.spec
    owners = {name: model.geom(name).parent.name for name in geoms}
    return listing(sorted({name if body == "world" else body for name, body in owners.items()}))
