"""The public task API, as a user meets it."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import example, example_world

import realgap
from realgap.demo import EXAMPLES
from realgap.env import Change, ControlStep, InputError, Scene, State, TaskSettings, compose, concat
from realgap.env.environment import Environment, World
from realgap.env.mdp import commands, events, observations, quantities, rewards
from realgap.env.rollout import rollout
from realgap.export.onnx_step import onnx_step
from realgap.tasks.catalog import BUILT_IN, make_task

HEAD = """import numpy as np
from realgap.env import Change, Scene, Task, compose
from realgap.env.mdp import commands, events, observations, quantities, rewards, terminations
from realgap.env.mdp.randomization import scaled
"""
PUSH = """
ROBOT = {"rate": 25}

def push(scene: Scene) -> Task:
    scene = scene.with_object("box", size=(0.02, 0.04), mass=(0.02, 0.2), position=(0.2, 0))
    return compose(
        scene,
        command=commands.planar_target("box", radius=0.1),
        observations=[observations.joint_positions, observations.object_position("box")],
        rewards={
            "near": (1.0, rewards.object_near_goal("box", std=0.05)),
            "smooth": (-0.05, rewards.action_rate),
        },
        success=terminations.object_at_goal("box", within=0.02),
        seconds=1.0,
        learning={"robots": 16, "horizon": 8},
    )
"""


@cache
def arm_scene():
    return Scene(example("reach"))


def plain(scene, **changes):
    usual = {"observations": [observations.joint_positions], "rewards": {}}
    return compose(scene, **usual | {"success": rewards.alive} | changes)


def running(task, steps, count=3):
    env = Environment(World.assumed(task), count, 0)
    list(rollout(env, lambda values: 0 * env.state.action, steps))
    return env


def test_a_task_in_the_users_file_goes_from_init_to_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(HEAD + PUSH)
    project = realgap.init(EXAMPLES / "arm.xml", "p", task="mine.py:push", say=str)
    Path("mine.py").unlink()
    policy = project.train(steps=256)
    assert policy.interface.period == 0.04 and policy.interface.goals == commands.POSITION[:2]
    assert policy.interface.readings[-3:] == tuple(f"object.position_{axis}" for axis in "xyz")
    project.export()
    step = onnx_step(Path("p/export/policy.onnx").read_bytes())
    goals = np.array([[0.1, 0], [0.3, 0.1]])
    given = np.zeros((2, 7)), goals, np.zeros((2, policy.interface.memory_size))
    command = step(*given)[0]
    np.testing.assert_allclose(command, policy.step(*given)[0], atol=1e-5)
    assert (command[0] != command[1]).any()  # No term named the goal, and yet it is seen.


def test_objects_rest_where_they_are_put_and_their_weight_is_felt():
    scene = Scene(example("reach")).with_object("cube", size=(0.02, 0.04), position=(0.5, 0.5))
    scene = scene.with_box("shelf", (0.2, 0.2, 0.1), (0.5, -0.5, 0.05))
    scene = scene.with_object("ball", "sphere", 0.04, (0.1, 0.3), position=(0.5, -0.5, 0.125))
    scene = scene.with_contact_sensor("load", "shelf", "ball")
    task = plain(
        scene,
        observations=[observations.object_position("ball")],
        resets=[events.object_on_floor("cube", (0.4, 0.4), (0.6, 0.6))],
    )
    env = running(task, 25)
    state, mass = env.state, env.world.population.names.index("body/ball/mass")
    half = state.parameter("object/width")[:, 0] / 2
    np.testing.assert_allclose(state.pose("cube")[:, 2], half, atol=5e-4)
    assert np.ptp(half) > 0.001 and np.ptp(state.pose("cube")[:, 0]) > 0.01
    np.testing.assert_allclose(env.observation, [[0.5, -0.5, 0.12]] * 3, atol=0.012)
    np.testing.assert_allclose(state.contact_force("load"), 9.81 * env.parameters[:, mass], 0.03)


def test_a_walker_meets_an_object_on_its_floor():
    scene = Scene(example("walk")).with_object("crate", size=0.3, mass=2, position=(0.5, 0))
    thrown = Change(base_velocity=[3, 0, 0])
    task = plain(scene, resets=[lambda state: thrown])
    assert np.all(running(task, 12).state.pose("crate")[:, 0] > 0.52)


def test_any_body_can_be_followed():
    env = running(plain(Scene(example("reach")), resets=[events.joints_shifted(0.5)]), 1)
    model, body = env.sim.rig.model, env.sim.rig.model.body(3).name
    data = mujoco.MjData(model)
    data.qpos = env.sim.qpos[1]
    mujoco.mj_kinematics(model, data)
    np.testing.assert_allclose(
        quantities.body_position(body)(env.state)[1], data.xpos[3], atol=1e-6
    )


def test_intervals_come_as_often_as_asked_and_blame_no_action():
    def count(state):
        return Change(notes={"times": state.notes.get("times", np.zeros(state.count)) + 1})

    task = plain(Scene(example("swing-up")), intervals=[events.every(0.2, count, training=0.1)])
    idle = np.zeros((200, 1), np.float32)
    for episode, expected in ((None, 5), (10, 10)):
        env = Environment(World.assumed(task), 200, 0, episode)
        marks = [env.state.perturbed.sum() for _ in rollout(env, lambda _: idle, 50)]
        assert sum(marks) == env.state.notes["times"].sum() == pytest.approx(200 * expected, 0.1)


FORMULAS = [
    lambda a, b, f: (2 * a - [1, 2, 3]) * 0.5 + b,
    lambda a, b, f: np.array([1.0, -1, 2]) * (1 - a) / 4 - b[::-1] * a,
    lambda a, b, f: f.tanh(a @ np.arange(6).reshape(3, 2) / 7) * b[1:2],
    lambda a, b, f: (a / (b * b + 1)).clip(-0.3, [0.1, 0.2, 0.3]),
    lambda a, b, f: -(f.sin(a + 1) * 2 - 3)[[2, 2, 0]],
]


@given(st.sampled_from(FORMULAS), st.lists(st.floats(-3, 3), min_size=6, max_size=6))
def test_arithmetic_on_signals_is_numpys(formula, numbers):
    robot, (a, b) = example("reach"), np.reshape(numbers, (2, 3))
    step = ControlStep(arm_scene(), "xyz")
    read = step.read([f"{joint.name}.position" for joint in robot.joints[:3]])
    interface = step.finish(concat(formula(read, step.goal, type(read))), step.action)
    seen = interface.look(a[None], b[None], np.zeros((1, interface.memory_size)))["observation"]
    np.testing.assert_allclose(seen[0], formula(a, b, np), atol=1e-5)


class Spy(State):
    """Keeps what is read from the simulator."""

    def _read(self, name, source):
        return self.given.setdefault(name, super()._read(name, source))


@pytest.fixture(scope="module")
def forgetful():
    """JAX remembers a NumPy constant at the precision in which it first met it."""
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.usefixtures("forgetful")
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_term_and_event_of_a_built_in_task_compiles_with_jax(name):
    task = example_world(name).task
    env = Environment(example_world(name), 4, 0, 5.0)
    list(rollout(env, lambda _: env.state.rng.normal(0, 0.5, env.state.action.shape), 3))
    (resets,), (updates, intervals) = task.start.args, task.update.args
    terms = [task.good, task.privileged, *task.metrics.values()]
    terms += [task.failed, *(term for _, term in task.terms.values())]

    def everything(state):
        state.rng = np.random.default_rng(0)
        happenings = (*resets, *updates, *(interval.event for interval in intervals))
        return [term(state) for term in terms], [vars(event(state)) for event in happenings]

    spy = Spy(**vars(env.state))
    expected = everything(spy)
    own = ("step", "good_for", "goal", "action", "last_action", "notes", "given")
    with jax.enable_x64():
        found = jax.jit(lambda arrays: everything(replace(env.state, **arrays)))(
            {key: getattr(spy, key) for key in own}
        )
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("argument", "told"),
    [
        ('rewards={"mine": (1, lambda s: s.joint_positions)}', r"line 6.*'mine'.*shape \(3, 4\)"),
        ('rewards={"mine": (1, lambda s: s.time * np.nan)}', "line 6.*'mine' returned NaN"),
        ('rewards={"mine": (1, lambda s: None)}', "line 6.*'mine' returned no numbers"),
        ('rewards={"mine": (1, lambda s: s.qvell)}', "line 6.*'mine'.*AttributeError.*qvell"),
        ('rewards={"mine": rewards.alive}', "line 6.*'mine' must be a pair"),
        ('rewards={"at": (1, rewards.object_near_goal("bx", 1))}', "'at'.*unknown body 'bx'"),
        ('success=terminations.above(quantities.site_position("tp"), 1)', "success.*site 'tp'"),
        ("success=lambda s: s.qpos > 0", r"line 6.*success returned the shape \(3, 4\)"),
        ('observations=[lambda s: s.read(["elbow.positon"])]', "line 6.*'elbow.position'"),
        ('observations=[observations.object_position("box")]', "object_position.*box.position"),
        ("observations=[observations.gyro]", "'gyro'.*imu"),
        ("observations=[lambda s: np.zeros(3)]", "line 6.*must return a Signal"),
        ("observations=[lambda s: s.action.past() + [1, 2]]", "line 6.*4 numbers met 2"),
        ("observations=[lambda s: s.constant(1) / s.action.past()]", "observation is NaN"),
        ("actions=lambda s: s.action[:2]", "line 6.*2 commands, for 4"),
        ("resets=[lambda s: Change(joint_positions=np.ones((9, 9)))]", "line 6.*event.*shape"),
        ("resets=[lambda s: Change(s.joint_positions * np.nan)]", "line 6.*joint_positions to NaN"),
        ("resets=[lambda s: s.qpos]", "line 6.*must return a Change"),
        ("updates=[events.push]", "'push'.*base"),
        ("privileged=[lambda s: s.time * np.inf]", "privileged"),
        ("varied={'joint/*/frction': scaled(0.1)}", "'joint/\\*/frction'"),
        ("seconds=0.5", "`hold` is 1 s"),
        ("rewrds={}", "line 6.*rewrds"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_mistake_names_the_term_and_the_file_before_training(tmp_path, argument, told):
    usual = "dict(observations=[observations.joint_positions], rewards={}, success=rewards.alive)"
    source = f"def own(scene):\n    return compose(scene, **{usual} | dict({argument}))\n"
    (tmp_path / "mine.py").write_text(HEAD + source)
    with pytest.raises(InputError, match=f"mine.py.*{told}"):
        make_task(example("reach"), TaskSettings(name="mine.py:own"), None, tmp_path)


@pytest.mark.parametrize(
    ("name", "hint"), [("walk", "stepping_pattern"), ("swing-up", "lqr_funnel")]
)
def test_without_its_hint_a_task_knows_nothing_of_the_way(name, hint):
    task = make_task(example(name), TaskSettings(name=name, **{hint: False}))
    env = Environment(World.assumed(task).adapted(), 32, 0, 5.0)
    usual = Environment(example_world(name), 32, 0, 5.0)
    assert env.observation.shape[1] < usual.observation.shape[1]
    at_rest = [
        np.abs(each.sim.position - each.sim.rig.home[each.sim.rig.qpos]) for each in (env, usual)
    ]
    sent = [
        np.array([e.command for _ in rollout(e, lambda _: 0 * usual.state.action, 9)])
        for e in (env, usual)
    ]
    assert at_rest[0].max() < 0.1 and not np.ptp(sent[0], axis=0).any()
    assert at_rest[1].max() > 1 or np.ptp(sent[1], axis=0).max() > 0.1
