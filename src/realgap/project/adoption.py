"""What a project's settings must become for a policy that was trained elsewhere."""

import json
import math
from typing import Any

from realgap.adopt.step import wire
from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.env.environment import World
from realgap.importers import load_robot
from realgap.importers.policies.description import Description
from realgap.importers.policies.network import Network
from realgap.project.fit import stored_fit
from realgap.project.folder import Folder
from realgap.project.settings import checked
from realgap.project.world import world_of
from realgap.sim.scene import Scene
from realgap.tasks.catalog import make_task

Tables = dict[str, dict[str, Any]]  # of realgap.toml
OTHER_GAIN = 1.5  # A fitted gain this far from 1 suggests that the logs had another kp.


class Adoption:
    """Wires the network by any description, on the project as that would leave it."""

    def __init__(self, project: Folder, network: Network) -> None:
        self.project, self.network, self.fit = project, network, stored_fit(project)
        self._built: dict[str, tuple[Scene, World]] = {}

    def wired(self, description: Description, estimated: bool = False) -> tuple[World, Policy]:
        if (key := json.dumps(tables := self.needs(description))) not in self._built:
            self._built[key] = self._build(tables)
        scene, arena = self._built[key]
        policy = wire(self.network, description, scene, arena.task.interface.goals, estimated)
        return arena.through(policy.interface), policy

    def with_estimator(self, description: Description) -> tuple[World, Policy, str]:
        """As `wired`, with an estimator of the base's velocity, and a note on how that does."""
        from realgap.adopt.estimator import with_estimator

        if all(term.term != "velocity" for term in description.observation):
            raise InputError("The policy needs no velocity. Leave out --estimate-velocity.")
        arena, policy = self.wired(description, estimated=True)
        policy, error = with_estimator(arena, policy, progress=self.project.progress)
        note = (
            "The step estimates the base's velocity from the gyro, gravity, the joints and its own "
            f"actions. On {'fitted' if self.fit else 'assumed'} robots it errs by {error:.2f} m/s."
        )
        return arena.through(policy.interface), policy, note

    def needs(self, description: Description) -> Tables:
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
        if description.task:
            task |= {"name": description.task} if name != description.task else {}
        elif robot.floating and name != "walk" and ":" not in name and (goals or not name):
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

    def _build(self, tables: Tables) -> tuple[Scene, World]:
        project = self.project
        stated = project.settings.model_dump(by_alias=True, exclude_unset=True)
        stated |= {table: stated.get(table, {}) | values for table, values in tables.items()}
        settings = checked(stated, "The policy's settings")
        robot, _ = load_robot(project.path / settings.robot.model, settings.robot)
        scene = Scene(robot, settings.simulator.timestep, settings.task.channels)
        task = make_task(scene, settings.task, folder=project.path)
        return scene, world_of(project, task, self.fit)


def changes(project: Folder, tables: Tables) -> list[str]:
    """The new settings in words, and what they mean for the fit."""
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
