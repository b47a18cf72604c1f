"""The stage that takes a policy that was trained elsewhere, in place of training one."""

import json
import math
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from realgap.core.drives import drives
from realgap.core.errors import InputError, command
from realgap.core.files import file_hash, write_atomic
from realgap.core.log import IMU_VELOCITY
from realgap.core.policy import Policy
from realgap.learn.curves import Record
from realgap.project.fit import stored_fit
from realgap.project.folder import Folder
from realgap.project.settings import checked, with_values
from realgap.project.world import world_of

if TYPE_CHECKING:
    from realgap.adopt.trial import Trial
    from realgap.env.environment import World
    from realgap.importers.policies.description import Description
    from realgap.importers.policies.joints import Joints
    from realgap.importers.policies.network import Network
    from realgap.sim.scene import Scene

Tables = dict[str, dict[str, Any]]  # of realgap.toml
TEST_VECTOR_STEPS = 100
OTHER_GAIN = 1.5  # A fitted gain this far from 1 suggests that the logs had another kp.


def adopt(project: Folder, policy: str | PathLike, config: str | PathLike | None = None) -> Policy:
    """Make an ONNX network the project's policy. `config` says what it sees and does.

    The gains, home pose, rate and goals that it needs replace those in realgap.toml.
    """
    from realgap.adopt.trial import trial
    from realgap.core.program import run
    from realgap.env.rollout import record_vectors
    from realgap.importers.policies.description import compact, to_toml
    from realgap.importers.policies.joints import Joints
    from realgap.importers.policies.network import read_network
    from realgap.importers.policies.read import describe

    file, options = Path(policy), project.reload().settings.robot
    network = read_network(file)
    joints = Joints.of(project.robot, project.path / options.model, options.passive)
    if not (found := describe(file, Path(config) if config else None, network, joints)):
        raise _undescribed(project, file, network, joints)
    description, workshop = found.description, Workshop(project, network)
    try:
        arena, adopted = workshop.wired(description)
    except InputError as error:
        raise InputError(f"{file}, by {found.source}: {error}") from None
    tables, first = workshop.needs(description), trial(arena, adopted)
    notes = [*found.notes, *_changes(project, tables), *_cautions(project, description, arena)]
    mend = _mend(workshop, description, joints) if first.falls_at_once else None

    vectors = record_vectors(arena, lambda x: run(adopted.network, x)["action"], TEST_VECTOR_STEPS)
    origin = {"file": file.name, "sha256": file_hash(file)}
    if tables:
        text = with_values(settings := project.path / "realgap.toml", tables)
        write_atomic(kept := _unused(project.path / "history", "realgap"), settings.read_bytes())
        notes.append(f"The earlier realgap.toml is kept as {kept}.")
        project.rewrite(text)
    provenance: dict[str, Any] = {"task": project.settings.task.name, "adopted": origin}
    provenance["drives"] = drives(project.robot)
    with project.producing("train", {"adopt": origin}) as folder:
        replace(adopted, test_vectors=vectors, provenance=provenance).save(folder / "policy.json")
        heading = f"What {file.name} sees and does. To change it, give a copy as --config."
        write_atomic(folder / "description.toml", to_toml(compact(description), heading))
        Record().save(folder)

    for note in notes:
        project.say(f"- {note}")
    state = f", a state of {size}" if (size := network.sizes["state"]) else ""
    project.say(
        f"Adopted {file.name}, by {found.source}: {network.inputs} inputs{state} and "
        f"{network.actions} outputs at {description.rate:g} Hz. On the nominal robot, {first}."
    )
    if first.falls_at_once:
        project.say(_diagnosis(project, file, mend))
    else:
        project.say(f"Next: {command('validate', project.path)}.")
    return Policy.load(project.result("train", "policy.json"))


class Workshop:
    """Wires the network by any description, on the project as that would leave it."""

    def __init__(self, project: Folder, network: "Network") -> None:
        self.project, self.network, self.fit = project, network, stored_fit(project)
        self._built: dict[str, tuple[Scene, World]] = {}

    def wired(self, description: "Description") -> tuple["World", Policy]:
        from realgap.adopt.step import wire

        if (key := json.dumps(tables := self.needs(description))) not in self._built:
            self._built[key] = self._build(tables)
        scene, arena = self._built[key]
        policy = wire(self.network, description, scene, arena.task.interface.goals)
        return arena.through(policy.interface), policy

    def needs(self, description: "Description") -> Tables:
        """The settings that must change for this policy, with their new values."""
        robot, settings, wanted = self.project.robot, self.project.settings, dict(description)
        joints, now = {j.name: j for j in robot.joints}, {a.name: a for a in robot.actuators}
        modes = {a.name: "position" for a in robot.driven if a.name in joints} | wanted["control"]
        own: dict[str, Any] = {}
        for key, values in {"control": modes, "kp": wanted["kp"], "kd": wanted["kd"]}.items():
            values = {name: value for name, value in (values or {}).items() if name in modes}
            stands = (getattr(now[n], "mode" if key == "control" else key) for n in values)
            if list(stands) != list(values.values()) or (values and "control" in own):
                stated = {
                    n: x for n in joints if (x := settings.robot.for_joint(key, n)) is not None
                }
                each = list((table := stated | values).values())
                own[key] = each[0] if each.count(each[0]) == len(joints) else table
        # The step keeps the exact angle, which a trainer's rounding may put past a stop.
        home = {
            name: min(max(angle, joints[name].range[0]), joints[name].range[1])
            for name, angle in (wanted["home"] or {}).items()
        }
        if any(abs(joints[name].home - angle) > 1e-9 for name, angle in home.items()):
            own["home"] = settings.robot.home | home
        if not math.isclose(description.rate, settings.robot.rate):
            own["rate"] = round(description.rate, 9)
        if description.overshoot != settings.robot.overshoot:
            own["overshoot"] = description.overshoot

        task: dict[str, Any] = {}
        name, goals = settings.task.name or "", dict(description.goals)
        if robot.floating and name != "walk" and ":" not in name and (goals or not name):
            task["name"] = "walk"
        elif goals and not robot.floating:
            raise InputError(
                'The policy walks, and the robot\'s base is fixed. Set base = "floating" under '
                "[robot] in realgap.toml."
            )
        if goals and goals != settings.task.goal_ranges:
            task["goal_ranges"] = {goal: list(pair) for goal, pair in goals.items()}
        simulator, period = {}, 1 / description.rate
        if (step := settings.simulator.timestep) and abs(math.remainder(period, step)) > 1e-9:
            simulator["timestep"] = period / math.ceil(period / step)
        tables = {"robot": own, "task": task, "simulator": simulator}
        return {table: values for table, values in tables.items() if values}

    def _build(self, tables: Tables) -> tuple["Scene", "World"]:
        from realgap.importers import load_robot
        from realgap.sim.scene import Scene
        from realgap.tasks.catalog import make_task

        project = self.project
        stated = project.settings.model_dump(by_alias=True, exclude_unset=True)
        stated |= {table: stated.get(table, {}) | values for table, values in tables.items()}
        settings = checked(stated, "The policy's settings")
        robot, _ = load_robot(project.path / settings.robot.model, settings.robot)
        scene = Scene(robot, settings.simulator.timestep, settings.task.channels)
        task = make_task(scene, settings.task, folder=project.path)
        return scene, world_of(project, task, self.fit)


def _mend(
    workshop: Workshop, description: "Description", joints: "Joints"
) -> tuple[str, "Description", "Trial"] | None:
    """Of the usual mistakes, that without which the policy stays up and does its task best."""
    from realgap.adopt.mistakes import mends
    from realgap.adopt.trial import trial

    candidates, found = list(mends(description, joints)), []
    for k, (cause, mended) in enumerate(candidates):
        workshop.project.progress("mistakes", k / len(candidates), "It falls. Trying causes.")
        try:
            result = trial(*workshop.wired(mended), enough=1)
        except InputError:  # This one does not fit the network or the robot.
            continue
        if not result.falls:
            found.append((cause, mended, result))
    workshop.project.progress("mistakes", 1.0, f"{len(candidates)} causes tried")
    return min(found, key=lambda each: each[2].error, default=None)


def _diagnosis(project: Folder, file: Path, mend: tuple[str, "Description", "Trial"] | None) -> str:
    from realgap.importers.policies.description import compact, to_toml

    if not mend:
        return (
            "Warning: it falls at once, and no one change of the joint order, quaternion order, "
            "scales, history order, term order, gains or rate mends that. Compare "
            f"{project.path / 'train' / 'description.toml'} with its training, and the model with "
            "the one that it was trained on."
        )
    cause, mended, result = mend
    out = _unused(project.path, "mended")
    write_atomic(out, to_toml(compact(mended), f"The description of {file.name}, but for {cause}."))
    return (
        f"Warning: it falls at once. The likely cause is {cause}: with that, {result}. If its "
        f"training agrees, run {command('adopt', project.path, file, '--config', out)}."
    )


def _undescribed(project: Folder, file: Path, network: "Network", joints: "Joints") -> InputError:
    from realgap.importers.policies.read import draft

    if not (out := project.path / "policy.toml").exists():
        write_atomic(out, draft(network, joints))
    return InputError(
        f"Nothing says what {file} sees and does. Give its trainer's file as --config: Unitree's "
        "deploy.yaml, unitree_rl_gym's YAML or Isaac Lab's IO descriptors. Or complete "
        f"{out}, and run {command('adopt', project.path, file, '--config', out)}."
    )


def _changes(project: Folder, tables: Tables) -> list[str]:
    words = {"control": "control mode", "kp": "gains kp", "kd": "gains kd", "home": "home pose"}
    words |= {"goal_ranges": "goals of training", "name": "task", "timestep": "time step"}
    said = []
    for table, values in tables.items():
        for key, value in values.items():
            if key == "goal_ranges":
                shown = ", ".join(
                    f"{goal} {low:g} to {high:g}" for goal, (low, high) in value.items()
                )
            else:
                shown = "by joint" if isinstance(value, dict) else json.dumps(value)
            what = f"{words.get(key, key)} ({shown})"
            said.append(
                "Targets may now pass a joint's range, as in training; `max_effort` bounds them."
                if (key, value) == ("overshoot", True)
                else f"Replaced the project's {what} with the policy's, under [{table}]."
            )
    fit = stored_fit(project)
    if fit and {"control", "kp", "kd"} & tables.get("robot", {}).keys():
        said.append(
            "The fit stays valid. To fit again, logs at the earlier gains need JOINT.kp and "
            "JOINT.kd columns."
        )
        gains = [fit.parameters[n] for n in fit.parameters.names if n.endswith("/gain")]
        if any(not 1 / OTHER_GAIN < gain < OTHER_GAIN for gain in gains):
            said.append(
                f"The fit scales kp by {min(gains):.2g} to {max(gains):.2g}, and now scales the "
                "policy's. If that only made up for a wrong kp in the project, identify again."
            )
    return said


def _cautions(project: Folder, description: "Description", arena: "World") -> list[str]:
    robot, own, said = arena.task.rig.robot, description.joints or [], []
    if held := [a.name for a in robot.driven if a.name not in own]:
        said.append(f"The policy does not drive these, which are held at home: {', '.join(held)}.")
    servos = [a for a in robot.driven if a.name in own and a.mode == "position"]
    if any(a.name not in (description.kp or {}) for a in servos):
        said.append("The project's gains stand, as none are described. They must be training's.")
    if servos and not any(a.kd for a in servos):
        said.append("kd is 0, so only the model's joints damp. Give a real drive that as its kd.")
    if not description.overshoot:
        said.append("The step does not clip its targets: the drive clamps them, as in training.")
    if IMU_VELOCITY[0] in arena.task.interface.readings:
        said.append(
            "The policy needs the base's velocity, imu.velocity_x, _y and _z, which no IMU "
            "measures. Validation gives it the true one. A real robot must supply an estimate."
        )
    return said


def _unused(folder: Path, stem: str) -> Path:
    numbered = (folder / f"{stem}-{number:03d}.toml" for number in range(1, 1 << 30))
    return next(path for path in numbered if not path.exists())
