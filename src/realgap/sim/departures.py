"""In words, where a rig departs from what plain MuJoCo does with the model."""

import mujoco
import numpy as np

from realgap.sim import contacts
from realgap.sim.ground import FLOOR
from realgap.sim.model.notes import listing
from realgap.sim.rig import Rig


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
    met = others.difference(around.floors, unmet)
    if names := _bodies(whole, met.difference(*(pair for pair in kept if not pair <= others))):
        said.append(f"In {task}, the robot does not collide with: {names}.")
    if names := _bodies(whole, {*around.fixtures, *around.loose}):
        said.append(
            f"These stay in the scene of {task}, but its policy does not sense them: {names}."
        )
    if quick:
        solid, all_solid = (set().union(*pairs) - others for pairs in (_pairs(quick.model), kept))
        if any(not name.startswith("realgap/") for name in all_solid - solid):
            names = listing(sorted(name for name in solid if not name.startswith("realgap/")))
            said.append(f"For speed, only these geoms of the robot collide in training: {names}.")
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
