"""Tasks small enough to validate in a second, and controllers whose limits have closed forms."""

from pathlib import Path

import numpy as np
from robots import ROD, from_text

import realgap
from realgap.core.files import write_json
from realgap.core.log import Log
from realgap.core.policy import Policy
from realgap.core.program import op
from realgap.env import ControlStep, Scene, Task, concat
from realgap.env.environment import World
from realgap.env.mdp import observations, rewards
from realgap.env.settings import TaskSettings
from realgap.project.world import world
from realgap.sim.population import Population

INERTIA, WEIGHT, TORQUE = 0.05, 0.2 * 9.81, 3  # of `POLE`: kg m², N m/rad and N m
POLE = ROD.replace('"0 0 -0.2"', '"0 0 0.2"')
# So heavily damped that its speed follows the command, at up to 25 m/s.
CART = """<mujoco><worldbody><body name="cart">
  <joint name="rail" type="slide" axis="1 0 0" damping="1"/>
  <inertial pos="0 0 0" mass="0.001" diaginertia="1e-6 1e-6 1e-6"/>
</body></worldbody><actuator><motor joint="rail" ctrlrange="-25 25"/></actuator></mujoco>"""


def hold(robot, settings, timestep=None, scene=None):
    """From up to 0.1 away, bring the first joint to zero and keep it there."""
    scene = Scene(robot, timestep, settings.channels, ground=scene)
    step = ControlStep(scene)
    observed = observations.joint_positions(step), observations.joint_velocities(step)
    observed = concat(*observed[: 1 if robot.joints[0].unit == "m" else 2])

    def start(state, ids):
        qpos, qvel = state.poses(ids)
        qpos[:, 0] = state.rng.uniform(0.07, 0.1, len(ids)) * state.rng.choice([-1, 1], len(ids))
        state.sim.start(ids, qpos, qvel)

    def away(state):
        return np.abs(state.sim.position[:, 0])

    def approach(state):
        """It pays for coming closer, and charges nothing for going away."""
        return np.maximum(-np.sign(state.sim.position) * state.sim.velocity, 0)[:, 0] / 25

    return Task(
        scene.rig,
        step.finish(observed, step.action * robot.limits[1]),
        start,
        terms={
            "near": (1.0, lambda state: np.exp(-away(state) / 0.03)),
            "approach": (0.0, approach),
            "action_rate": (0.0, rewards.action_rate),
        },
        good=lambda state: away(state) < 0.04,
        seconds=100 * robot.period,
        hold=25 * robot.period,
        metrics={"distance": away},
        criterion="it ends near <zero>",
    )


def pole_world(**vary):
    task = hold(from_text(POLE), TaskSettings())
    return World(task, Population(task.rig.catalog, chosen=vary))


def servo(world, kp=4.0, kd=0.4):
    weight = -np.array([[kp], [kd]]) / TORQUE
    network = (op("dense", ["observation"], "action", weight=weight, bias=[0]),)
    return Policy(world.task.interface, network)


def project(folder, model, settings, **options):
    """A project whose task is `hold`, as a user's own. `settings` replace its commented lines."""
    Path(folder, "robot.xml").write_text(model)
    made = realgap.init(Path(folder, "robot.xml"), Path(folder, "p"), say=str, **options)
    (made.path / "mine.py").write_text("from toys import hold\n")
    edit(made, {"[task]\n": '[task]\nname = "mine.py:hold"\n'} | settings)
    return made


def edit(project, changes):
    """Replace the starts of lines. A default that the short file lacks is found in the full one."""
    project = project if isinstance(project, realgap.Project) else realgap.Project(project)
    text = (file := project.path / "realgap.toml").read_text()
    if not all(f"\n{old}" in text for old in changes):
        text = project.settings_text()
    for old, new in changes.items():
        assert f"\n{old}" in text
        text = text.replace(f"\n{old}", f"\n{new}", 1)
    file.write_text(text)


def pole_project(folder, settings=None, model=POLE):
    """With `servo` in place of a trained policy."""
    quick = {"# trials = 500": "trials = 60", "# drake = true": "drake = false"}
    quick["[randomization]\n"] = '[randomization]\n"motor/*/gain" = { uniform = [0.9, 1.1] }\n'
    made = project(folder, model, quick | (settings or {})).reload()
    with made.producing("train", {}) as draft:
        servo(world(made)).save(draft / "policy.json")
        record = {"steps": 0, "best_steps": 0, "diverged": 0, "converged": True, "curves": {}}
        write_json(draft / "curves.json", record, 1)
    return made


def pole_log(policy, name="run.csv", gain=1.0, seconds=2.0):
    """The policy on a pole whose equation is written here, at 500 rows a second."""
    angle, speed, memory, rows = 0.08, 0.0, np.zeros((1, policy.interface.memory_size)), []
    for step in range(round(seconds / 0.002)):
        if step % 10 == 0:
            command, memory = policy.step(np.array([[angle, speed]]), np.zeros((1, 0)), memory)
        rows.append([angle, speed, command[0, 0]])
        speed += 0.002 * (gain * command[0, 0] + WEIGHT * np.sin(angle)) / INERTIA
        angle += 0.002 * speed
    names = ("pivot.position", "pivot.velocity", "pivot.command")
    channels = dict(zip(names, np.array(rows).T, strict=True))
    return Log(name, 7 + 0.002 * np.arange(len(rows)), channels)
