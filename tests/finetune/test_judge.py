from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from robots import example_world

import realgap
from realgap.core.errors import InputError
from realgap.core.log import BASE_POSITION, Log
from realgap.core.policy import Policy
from realgap.core.program import op, run
from realgap.demo import EXAMPLES
from realgap.env.environment import Environment, World
from realgap.finetune.judge import Judge
from realgap.finetune.routes import REAL_STARTS, with_real_starts
from realgap.runtime.guard import Fault
from realgap.sim.population import Population


def as_episode(channels, rows, interface, goals, fault=None):
    """The last row follows the last command, as in the runtime's logs."""
    columns = dict(zip(channels, np.transpose(rows), strict=True))
    columns["run.phase"] = np.append(np.ones(len(rows) - 1), 2)
    log = Log("run", interface.period * np.arange(len(rows)), columns)
    readings = log.table(interface.readings)
    return SimpleNamespace(readings=readings, goals=goals, log=log, fault=fault)


def constant(world, action):
    count = len(world.task.interface.commands)
    first = op("select", ["observation"], "first", columns=[0] * count)
    return Policy(world.task.interface, (first, op("affine", ["first"], "action", **action)))


@pytest.mark.parametrize(
    ("name", "push"), [("swing-up", 0.5), ("reach", 0.05), ("fly", 0.05), ("walk", 0.05)]
)
def test_the_reward_from_readings_is_the_simulators_own(name, push):
    task = replace(example_world(name).task, seconds=0.8)
    world = World(task, Population(task.rig.catalog))
    policy, env = constant(world, {"scale": 0.02, "offset": push}), Environment(world, 1, 3)
    robot, sim, reward, goals = task.rig.robot, env.sim, 0, []

    def measured():
        base = [sim.qpos[0, :7], sim.qpos[0, 3:7], sim.qvel[0, 3:6]] * robot.floating
        return np.concatenate([sim.position[0], sim.velocity[0], *base])

    names = [c for c in task.rig.channels if c.endswith((".position", ".velocity"))]
    for stem in ("base.position", "base.quat", "imu.quat", "imu.gyro"):
        names += [channel for channel in task.rig.channels if channel.startswith(stem)]
    rows = [measured()]
    for _ in range(env.length):
        goals.append(env.state.goal[0].copy())
        reward += env.step(run(policy.network, env.values)["action"]).reward[0] / env.length
        rows.append(measured())
    judged = Judge(world)(policy, as_episode(names, rows, task.interface, np.array(goals)))
    # The simulator's sites are a substep old, and a base's velocity comes from its positions.
    assert judged.reward == pytest.approx(reward, rel=0.03)


@pytest.mark.parametrize(
    ("raised_at", "lean", "fault", "success"),
    [
        (0.2, 0.44, None, True),  # cos 0.44 = 0.905
        (0.2, 0.46, None, False),  # cos 0.46 = 0.896
        (1.2, 0.0, None, False),
        (0.2, 0.0, Fault("speed", "too fast"), False),
    ],
)
def test_success_is_the_tasks_own_criterion(raised_at, lean, fault, success):
    world = example_world("swing-up")
    world = replace(world, task=replace(world.task, seconds=3))
    names, interface = world.task.interface.readings, world.task.interface
    rows = np.zeros((151, 4))
    rows[round(raised_at / 0.02) :, 0] = 3 * np.pi + lean
    episode = as_episode(names, rows, interface, np.zeros((150, 0)), fault)
    episode.log.channels[names[0]][100] = np.nan  # A dropped read is no fall.
    judged = Judge(world)(constant(world, {"scale": 0, "offset": 0}), episode)
    assert judged.success is success


def test_what_readings_cannot_show_is_refused():
    walk, navigate = example_world("walk"), example_world("navigate")
    with pytest.raises(InputError, match=r"must also read base\.position_x"):
        Judge(walk).require(walk.task.interface.readings)
    Judge(walk).require((*walk.task.interface.readings, *BASE_POSITION))
    with pytest.raises(InputError, match="obstacles"):
        Judge(navigate)


def test_an_object_task_is_refused_before_a_driver_is_asked_for(tmp_path):
    project = realgap.init(EXAMPLES / "gripper_arm.xml", tmp_path / "p", task="lift")
    (project.path / "own.py").write_text("def idle(w, r): return w.constant([0] * len(r.driven))")
    with pytest.raises(InputError, match="touching obstacles or objects"):
        project.finetune(controller="own.py:idle")


def test_a_share_of_training_starts_where_the_robot_was_and_no_test_does():
    world, time = example_world("swing-up"), np.arange(0, 1, 0.02)
    channels = {"shoulder.position": 40 + 3 * time, "elbow.position": 0 * time}
    mixed = with_real_starts(world, [Log("run", time, channels)])
    sim = Environment(mixed, 400, 0, episode=1).sim
    real = sim.position[:, 0] >= 40
    assert real.mean() == pytest.approx(REAL_STARTS, abs=0.07)
    np.testing.assert_allclose(sim.velocity[real, 0], 3)
    assert Environment(mixed, 50, 0).sim.position.max() < 1
