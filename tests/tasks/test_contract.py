"""What every task must do."""

import json
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from robots import ROD, example, example_world, from_text

from realgap.core.errors import InputError
from realgap.core.parameters import NOTHING
from realgap.core.policy import Policy
from realgap.core.program import network, run
from realgap.env import ControlStep, Scene, Tool, anatomy, concat
from realgap.env.environment import Environment
from realgap.env.rollout import run_trials
from realgap.env.settings import TaskSettings
from realgap.export.bundle import write_bundle
from realgap.export.correction import corrected
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.importers import open_model
from realgap.learn import ppo
from realgap.learn.settings import TrainSettings
from realgap.learn.train import _test_vectors
from realgap.tasks.catalog import BUILT_IN, make_task

every_task = pytest.mark.parametrize("name", BUILT_IN)


def play(env, steps=30):
    rng, rows = np.random.default_rng(0), []
    for _ in range(steps):
        outcome = env.step(rng.normal(0, 1, env.state.action.shape).astype(np.float32))
        if len(ids := np.flatnonzero(outcome.failed | outcome.timed_out)):
            env.restart(ids)
        rows.append((outcome, env.command, ppo.critic_inputs(env)))
    return rows


def lively_policy(world):
    learner = ppo.begin(Environment(world, 16, 0), TrainSettings())
    learner.weights["actor"][-1][0][:] *= 150  # enough to saturate
    return Policy(world.task.interface, ppo.actor(learner), _test_vectors(world, learner))


@every_task
@pytest.mark.parametrize("episode", [None, 0.4])
def test_episodes_are_finite_limited_and_repeatable(name, episode):
    world = example_world(name)
    first, again, other = (play(Environment(world, 8, seed, episode)) for seed in (0, 0, 1))
    low, high = np.array([actuator.limits for actuator in example(name).driven], np.float32).T
    for outcome, command, inputs in first:
        assert np.isfinite(inputs).all() and np.all((command >= low) & (command <= high))
        np.testing.assert_allclose(sum(outcome.terms.values()), outcome.reward)
        assert not np.any(outcome.failed & (outcome.timed_out | outcome.success))
    np.testing.assert_array_equal(first[-1][2], again[-1][2])
    assert not np.array_equal(first[-1][2], other[-1][2])


@every_task
def test_a_restart_draws_a_new_robot_and_leaves_the_others(name):
    env = Environment(example_world(name), 4, 0)
    play(env, 3)
    robots, seen = env.parameters.copy(), env.observation.copy()
    env.restart(np.array([1]))
    assert (robots != env.parameters).any(axis=1).tolist() == [False, True, False, False]
    assert (seen != env.observation).any(axis=1).tolist() == [False, True, False, False]
    assert not env.memory[1].any()


@every_task
def test_doing_nothing_is_no_success(name):
    world = example_world(name)
    if name in ("drive", "get-up"):  # Their hints can succeed by themselves.
        bare = TaskSettings(name=name, pure_pursuit=False, homing_pattern=False)
        task = make_task(example(name), bare)
        world = replace(world, task=task)
    shape = Environment(world, 1, 0).observation.shape[1], len(world.task.interface.commands)
    idle = network([(np.zeros(shape), np.zeros(shape[1]))], "observation", "action")
    assert run_trials(world, idle, 10, [0]).success.mean() <= (0.3 if name == "walk" else 0)


@every_task
def test_onnx_runs_an_episode_as_the_environment_does(name, tmp_path):
    world = example_world(name)
    policy = lively_policy(world)
    write_bundle(policy, example(name), tmp_path)
    step = onnx_step((tmp_path / "policy.onnx").read_bytes())
    described = json.loads((tmp_path / "policy.json").read_text())
    assert described["commands"] == list(described["drives"])
    assert not any("velocity" in channel for channel in described["readings"] if "base" in channel)
    env, memory = Environment(world, 3, 1), np.zeros((3, described["memory_size"]))
    for _ in range(4):
        command, memory = step(env.sim.read(), env.state.goal, memory)
        env.step(run(policy.network, env.values)["action"])
        np.testing.assert_allclose(command, env.command, atol=2e-3)
    command, memory = step(np.nan * env.sim.read(), env.state.goal, memory)
    assert np.isfinite(command).all() and np.isfinite(memory).all()


def test_an_export_that_differs_from_training_is_not_written(tmp_path):
    policy = lively_policy(example_world("swing-up"))
    policy.network[0].constants["offset"][0] += 0.05
    with pytest.raises(InputError, match="differs from training"):
        write_bundle(policy, example("swing-up"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_corrected_commands_cancel_the_residual_force():
    robot = from_text(ROD)
    task = make_task(robot, TaskSettings(name="swing-up"))
    residual = network([(np.array([[0.3], [-0.1], [0]]), np.array([0.2]))], "state", "force")
    world = example_world("swing-up")
    world = replace(world, task=task, population=type(world.population)(task.rig.catalog))
    fixed = corrected(task.interface, robot, residual, NOTHING)

    def swing(world):
        env = Environment(world, 1, 0)
        for _ in range(25):
            env.step(np.full((1, 1), 0.2, np.float32))
        return env.sim.position[0, 0]

    real = replace(world, residual=residual)
    assert abs(swing(real.through(fixed)) - swing(world)) < 0.15 * abs(swing(real) - swing(world))
    assert to_onnx(replace(lively_policy(world), interface=fixed))


def test_exported_kinematics_match_mujoco():
    scene = Scene(robot := example("reach")).with_site("tip", *anatomy.tool_tip(robot))
    rig, step = scene.rig, ControlStep(scene, "xyz")
    tool = Tool(step, "tip", step.read([f"{joint.name}.position" for joint in robot.joints]))
    interface = step.finish(concat(tool.point, tool.pulls(step.goal - tool.point)), step.action)
    site = rig.model.site("realgap/tip").id
    data, goal, jacobian = mujoco.MjData(rig.model), np.array([0.1, -0.2, 0.3]), np.zeros((3, 4))
    mujoco.mj_forward(rig.model, data)
    levers = np.linalg.norm(data.site_xpos[site] - data.xanchor, axis=1)
    data.qpos = [0.7, -0.4, 1.1, 0.5]
    mujoco.mj_forward(rig.model, data)
    mujoco.mj_jacSite(rig.model, data, jacobian, None, site)
    seen = interface.look(data.qpos[None], goal[None], np.zeros((1, 9)))["observation"][0]
    pulls = (goal - data.site_xpos[site]) @ jacobian / levers**2
    np.testing.assert_allclose(seen, [*data.site_xpos[site], *pulls], atol=1e-4)


def test_a_mirror_twice_is_nothing_and_swaps_the_legs():
    seen, acted = example_world("walk").task.mirror
    np.testing.assert_array_equal(seen @ seen, np.eye(len(seen)))
    np.testing.assert_array_equal(
        np.arange(1, 13) @ acted, [-4, 5, 6, -1, 2, 3, -10, 11, 12, -7, 8, 9]
    )


def test_real_models_are_understood(data):
    for model in ("robots/go1/go1.xml", "logs/go2-legs/model.xml"):
        robot = open_model(data / model, control="position", kp=35, kd=0.5)
        assert sorted(anatomy.feet(robot)) == ["FL_calf", "FR_calf", "RL_calf", "RR_calf"]
        assert make_task(robot, TaskSettings(name="walk")).mirror is not None
    assert anatomy.tool_tip(open_model(data / "logs/so101-arm/model.xml"))[0] == "gripper"


@pytest.mark.parametrize("name", ["walk", "fly", "navigate"])
def test_the_wrong_kind_of_robot_is_told_so(name):
    with pytest.raises(InputError, match="floating base"):
        make_task(example("reach"), TaskSettings(name=name))


def test_users_add_terms_and_whole_tasks(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from dataclasses import replace\n"
        "from realgap.tasks import built_in\n"
        "def speed(state): return state.sim.velocity[:, 0] ** 2\n"
        "def broken(state): return state.sim.velocity\n"
        "def brief(robot, settings, timestep):\n"
        "    return replace(built_in('swing-up', robot, settings, timestep), seconds=3)\n"
    )

    def outcome(**settings):
        task = make_task(
            example("swing-up"), TaskSettings(name="mine.py:brief", **settings), None, tmp_path
        )
        env = Environment(replace(example_world("swing-up"), task=task), 2, 0)
        return env, env.step(np.ones((2, 1), np.float32))

    env, result = outcome(terms={"speed": "mine.py:speed"}, weights={"speed": -2, "effort": 0})
    np.testing.assert_allclose(result.terms["speed"], -2 * env.sim.velocity[:, 0] ** 2)
    assert "effort" not in result.terms and env.length == 150
    with pytest.raises(InputError, match="one finite number an episode"):
        outcome(terms={"bad": "mine.py:broken"})
    with pytest.raises(InputError, match="Did you mean 'effort'"):
        outcome(weights={"efort": 1})
