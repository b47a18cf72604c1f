"""The settings that `init` proposes for a model and a task, and what it says about them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from realgap.core.errors import InputError
from realgap.core.robot import Robot
from realgap.env import Task
from realgap.importers import Imported, departures
from realgap.importers.modes import choose_modes, describe_modes
from realgap.project.settings import checked
from realgap.sim import contacts
from realgap.sim.rig import Rig
from realgap.sim.simplified import needed_timestep
from realgap.tasks.catalog import Recipe, make_task

Table = dict[str, Any]
Load = Callable[[Table], tuple[Robot, tuple[str, ...]]]  # the model under a [robot] table


@dataclass(eq=False)
class Proposal:
    content: dict[str, Table]  # of realgap.toml
    robot: Robot
    task: Task | None
    notes: list[str]


def propose(load: Load, imported: Imported, options: Table, recipe: Recipe | None) -> Proposal:
    """`options` are the user's."""
    actuated = imported.actuated
    try:
        stated, _ = load({key: value for key, value in options.items() if key != "control"})
    except InputError:  # `control` may replace an actuator that cannot be simulated.
        stated, _ = load(options)
    proposal = _suited(load, stated, actuated, options, recipe)
    content, robot, task, said = proposal.content, proposal.robot, proposal.task, proposal.notes
    said += describe_modes(stated, robot, actuated, options)
    said += [
        f"Guessed {key} = {value}."
        for key, value in (content["robot"] | content["task"]).items()
        if key not in options and not (key == "control" and isinstance(value, dict))
    ]
    if imported.native and (timestep := needed_timestep(robot)):
        content["simulator"] = {"timestep": timestep}
        if not robot.soft:  # They keep the file's.
            said.append("The model is too stiff for the usual time step, so it gets a shorter one.")
    whole = Rig(robot, content.get("simulator", {}).get("timestep"), contacts.full)
    said += departures.of_physics(whole, imported.native) + departures.of_contacts(whole)
    if recipe and task:
        more, advice = recipe.advise(robot, task)
        if {"kp", "kd"} & more.keys() & options.keys():  # The user's gains stand.
            more, advice = {}, []
        for key in {"kp", "kd"} & more.keys() & content["robot"].keys():
            more[key] = content["robot"][key] | more[key]
        content["robot"] |= more
        said += departures.of_task(whole, recipe.name, task.rig, task.quick_rig) + advice
        if (usual := recipe.robot.get("control")) and usual not in {a.mode for a in robot.driven}:
            said.append(
                f'{recipe.name} learns far more readily with control = "{usual}", if the robot '
                "offers it."
            )
    return proposal


def _suited(
    load: Load, stated: Robot, actuated: bool, options: Table, recipe: Recipe | None
) -> Proposal:
    """The model's actuators stand, but for torque motors on legs or those that the task refuses."""
    defaults = {k: v for k, v in (recipe.robot if recipe else {}).items() if k not in options}
    usual = defaults.pop("control", None)

    def attempt(replace: bool) -> Proposal:
        """With `replace`, the task's usual control replaces torque motors."""
        control = choose_modes(stated, options.get("control"), usual if replace else None)
        chosen = defaults | options | ({"control": control} if control else {})
        robot, notes = load(chosen)
        if not recipe:
            return Proposal({"robot": chosen, "task": {}}, robot, None, list(notes))
        if drives := recipe.drives(robot, actuated or "control" in options):
            robot, notes = load(chosen := drives | chosen)
        if "home" not in options and (pose := recipe.pose(robot)):
            robot, notes = load(chosen := chosen | {"home": pose})
        table = recipe.guess(robot)
        settings = checked({"task": {"name": recipe.name, **table}}, "The guesses").task
        if replace and "kp" not in options and (gains := recipe.gains(robot, settings)):
            chosen = {key: each for key, each in gains.items() if each} | chosen
            robot, notes = load(chosen)
        task = make_task(robot, settings)
        return Proposal({"robot": chosen, "task": dict(table)}, robot, task, list(notes))

    servos = usual == "position" and any(a.mode == "torque" for a in stated.driven)
    replace = not actuated or (servos and stated.floating)
    try:
        if servos and not replace:
            with suppress(InputError):
                return attempt(False)
        return attempt(replace or servos)
    except InputError as error:
        if not recipe or ("realgap.toml" not in str(error) and "[robot]" not in str(error)):
            raise
        plain = defaults | ({"control": usual} if usual and (replace or servos) else {})
        flags = " ".join(f"--{key} {value}" for key, value in plain.items())
        how = f"with `{flags}` in place of" if flags else "without"
        raise InputError(
            f"{error}\nThere is no realgap.toml yet. To get one, run init {how} --task, and "
            f'then add name = "{recipe.name}" under [task].'
        ) from None
