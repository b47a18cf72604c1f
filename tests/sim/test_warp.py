"""Warp compiles kernels for each shape of robot, for up to a minute, so few are used here."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import jax
import mujoco
import numpy as np
import pytest
from mujoco.batch import Batch
from robots import example_world

import realgap
from realgap import InputError
from realgap.core.program import op
from realgap.demo import EXAMPLES, ROBOTS
from realgap.env import compiled
from realgap.env.environment import Environment
from realgap.env.rollout import run_trials
from realgap.learn import ppo
from realgap.learn import train as training
from realgap.learn.settings import TrainSettings
from realgap.project.stages import train as stage
from realgap.sim.backends.traced import Traced
from realgap.sim.population import Population
from realgap.sim.simulator import Simulator
from realgap.sim.variation import Spread

pytest.importorskip("mujoco_warp")

import mujoco_warp as mjw
import warp as wp

from realgap.sim.backends.warp import WarpSimulator

COUNT, STEPS, TOLERANCE = 12, 16, 1e-4
EFFECTS = {  # each one's size, and the value at which it does nothing
    "joint/*/friction": (0.05, 0),
    "joint/*/motor_friction": (0.1, 0),
    "joint/*/load_friction": (0.1, 0),
    "joint/*/stiction": (0.1, 0),
    "joint/*/cogging_sin": (0.05, 0),
    "joint/*/backlash": (0.02, 0),
    "joint/*/compliance": (0.01, 0.001),
    "joint/*/residual_scale": (1, 0),
    "motor/*/delay": (0.013, 0),
    "motor/*/lag": (0.02, 0),
    "motor/*/rate_limit": (10, 1e6),
    "motor/*/dead_band": (0.1, 0),
    "motor/*/max_effort": (1, 1e6),
    "motor/*/droop": (0.2, 0),
    "motor/*/heat_loss": (20, 0),
    "motor/*/noise": (0.1, 0),
    "battery/sag": (0.2, 0),
    "sensor/*/zero": (0.02, 0),
    "sensor/*/noise": (0.05, 0),
    "sensor/*/tails": (0.3, 0),
    "sensor/*/drift": (0.05, 0),
    "sensor/*/warm_up": (0.05, 0),
    "sensor/*/delay": (0.03, 0),
    "sensor/*/jitter": (0.02, 0),
    "sensor/*/period": (0.0473, 0),
    "sensor/*/dropout": (0.2, 0),
    "sensor/*.velocity/differenced": (1, 0),
}
RESIDUAL = op("select", ["state"], "some", columns=[3, 0]), op("tanh", ["some"], "force")


class Converged(Simulator):
    """The CPU's, with the solver that Warp uses in place of training's quicker one."""

    @staticmethod
    def engine(model, count, threads):
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        return Simulator.engine(model, count, threads)


class Loaded:
    """Chance that NumPy and JAX can share. Every fifth robot meets each interval at each step."""

    def __init__(self, array=np.asarray):
        self.array = array

    def random(self, size):
        if np.ndim(size) == 0:
            return self.array(np.arange(size) % 5 / 5)
        return self.array(np.broadcast_to(np.linspace(0.1, 0.7, size[-1]), size))

    def uniform(self, low, high, size):
        return low + np.subtract(high, low) * self.random(size)

    def standard_normal(self, size, dtype=None):
        return self.uniform(-1, 2, size)

    def chisquare(self, freedom):
        return freedom * 0.8


def varied(world, values):
    chosen = {pattern: Spread(value=value) for pattern, value in values.items()}
    own = world.task
    robots = Population(own.rig.catalog, assumed=own.assumed, varied=own.varied, chosen=chosen)
    return replace(world, population=robots)


def with_effects(without=""):
    sizes = {pattern: pair[pattern == without] for pattern, pair in EFFECTS.items()}
    return replace(varied(example_world("swing-up"), sizes), residual=RESIDUAL)


def anew(env, seed):
    env.state.rng = env.sim.rng = np.random.default_rng(seed)
    env.restart(env.sim.everyone)
    env.state.rng = env.sim.rng = Loaded()


def actions(env):
    return np.random.default_rng(0).uniform(-0.3, 0.3, (STEPS, *env.state.action.shape))


def on_the_host(world, simulator=Converged, heavier=1.0):
    """What the critic sees under random actions, and the reward, for two short episodes each."""
    env, rows = Environment(world, COUNT, 0, 5, simulator), []
    inertial = np.array([name.startswith("body/") for name in world.population.names])
    draw = env.draw
    env.draw = lambda ids: draw(ids) * np.where(inertial, heavier, 1)
    for step, action in enumerate(np.float32(actions(env))):
        if step % (STEPS // 2) == 0:
            anew(env, step)
        reward = env.step(action).reward
        rows.append(np.column_stack([ppo.critic_inputs(env), reward, env.state.jolted]))
    assert not env.diverged
    return np.array(rows)


def on_the_device(world, monkeypatch):
    monkeypatch.setattr(
        compiled, "Generator", lambda key: Loaded(lambda x: Traced(jax.numpy.array(x)))
    )
    env, rows = Environment(world, COUNT, 0, 5, WarpSimulator), []
    program = compiled.Compiled(env, ppo.critic_inputs)
    anew(env, 0)
    env.deadline[:] = STEPS // 2
    now, advance = program.episodes(), jax.jit(program.step)
    anew(env, STEPS // 2)
    fresh = program.episodes()
    for action in np.float32(actions(env)):
        now, step = advance(now, fresh, action, jax.random.key(0), 1.0)
        rows.append(np.column_stack([step.seen, step.reward, step.jolted]))
    return np.array(rows)


def apart(one, other):
    return np.max(np.abs(one - other) / (1 + np.abs(other)))


def test_the_compiled_step_has_every_effect_of_the_cpus(monkeypatch):
    cpu = on_the_host(with_effects())
    assert apart(on_the_device(with_effects(), monkeypatch), cpu) < 5 * TOLERANCE
    for effect in EFFECTS:  # Leaving it out would have shown.
        assert apart(on_the_host(with_effects(effect)), cpu) > 25 * TOLERANCE, effect


@cache
def walker():
    """Encoders count in steps, and rounding could tip one."""
    surfaces = {"floor/height": 0.004, "floor/impedance": 0.8, "body/*/size": 1.1}
    return varied(example_world("walk"), {"sensor/*/step": 0} | surfaces)


def test_a_walker_follows_the_cpu_far_closer_than_a_slightly_heavier_one(monkeypatch):
    cpu = on_the_host(walker())
    assert cpu[..., -1].mean() == 3 / COUNT  # pushes and new goals
    assert apart(on_the_device(walker(), monkeypatch), cpu) < 5 * TOLERANCE
    assert apart(on_the_host(walker(), heavier=1.03), cpu) > 50 * TOLERANCE


def test_contacts_that_outgrow_their_room_get_more(monkeypatch):
    sizes, make_data = [], mjw.make_data

    def cramped(model, count, nconmax, njmax):
        sizes.append((nconmax // 8, njmax))
        return make_data(model, count, nconmax=nconmax // 8, njmax=sizes[0][1])

    monkeypatch.setattr(mjw, "make_data", cramped)
    assert apart(on_the_host(walker(), WarpSimulator), on_the_host(walker())) < 5 * TOLERANCE
    assert [contacts for contacts, _ in sizes][:2] == [1, 2]


@cache
def pendulum():
    return replace(example_world("swing-up"), simulator=WarpSimulator)


def short(**changes):
    usual = {"steps": 32_768, "robots": 64, "horizon": 16, "critic": [32], "minibatches": 4}
    return TrainSettings(**pendulum().task.learning | usual | changes)


def test_an_iteration_makes_one_copy_each_way_and_survives_a_diverged_robot(monkeypatch):
    settings = short(robots=8, horizon=4, episode=0.2, adversary=0.02, worst=0.5)
    device, copies = training.on_device(pendulum(), settings), []
    env, own = device.env, settings.model_copy(update={"actor": [8], "critic": [8]})
    learners = ppo.begin(env, own), ppo.begin(env, own, env.sim.rig.model.nv)
    env.sim.batch.xfrc_applied[1] = np.nan
    with ThreadPoolExecutor(1) as pool:
        device.begin(pool)
        *learners, tally = device.improve(jax.device_put(learners), 0.02, None)
        assert device.pause().diverged == sum(tally["failure"]) == 1
        with monkeypatch.context() as patch, jax.transfer_guard("disallow"):
            for module, name in ((jax, "device_put"), (jax, "device_get"), (wp, "capture_launch")):
                usual = getattr(module, name)
                patch.setattr(module, name, lambda x, f=usual, n=name: copies.append(n) or f(x))
            patch.setattr(wp.array, "numpy", None)
            patch.setattr(Batch, "forward", None)
            *learners, _ = device.improve(tuple(learners), 0.02, None)
        assert sorted(copies) == [
            *["capture_launch"] * settings.horizon,
            "device_get",
            "device_put",
        ]
        for _ in range(8):
            device.improve(tuple(learners), 0.02, None)
    # Whole episodes are kept with their robots, which are drawn anew as time goes on.
    assert env.diverged == 1 and len(env.met) >= 24
    assert 16 <= len({robot.tobytes() for _, robot in env.met}) <= len(env.met)


def test_a_short_training_run_on_the_device_improves(monkeypatch):
    monkeypatch.setattr(ppo, "collect", None)
    _, record = training.train(pendulum(), short())
    idle = [
        op("select", ["observation"], "one", columns=[0]),
        op("affine", ["one"], "action", scale=0, offset=0),
    ]
    before = run_trials(pendulum(), idle, 4, [0]).reward.mean()
    assert record.steps == 32_768 and record.diverged == 0
    assert record.curves["test/reward"][-1][1] > before + 0.05


def test_on_the_host_a_diverged_robot_is_found_and_spoils_no_other():
    sound, hit = (Environment(pendulum(), 4, 0, 5) for _ in range(2))
    hit.sim.force[1] = np.nan
    action = np.zeros((4, 1), np.float32)
    sound.step(action)
    assert hit.step(action).failed.tolist() == [False, True, False, False] and hit.diverged == 1
    assert (hit.sim.qpos[[0, 2, 3]] == sound.sim.qpos[[0, 2, 3]]).all()
    hit.restart(np.array([1]))
    assert not hit.step(action).failed.any()


def test_what_it_cannot_simulate_is_refused_by_name():
    with pytest.raises(InputError, match="a loose object"):
        WarpSimulator(example_world("insert").task.rig, [], 2, ())
    for use, name in (("expand", "jnt_type"), ("bind", "body_awake")):
        sim = WarpSimulator(pendulum().task.rig, [], 2, ())
        field = getattr(sim.batch, use)(name)
        field[0] = 2
        with pytest.raises(InputError, match=f"cannot simulate .* {name}"):
            sim.apply(np.zeros((2, 1)))


def remembering():
    calls = []
    return lambda state: calls.append(1) or np.full(state.count, len(calls))


@pytest.mark.parametrize(
    ("term", "told"),
    [
        (lambda state: state.qpos[:, 0] if state.qpos.any() else 0, "'own'.*branches"),
        (lambda state: np.asarray(state.qpos)[:, 0], "'own'.*NumPy's own"),
        (remembering(), "'own' depends on more than the state"),
    ],
)
def test_a_term_that_cannot_be_compiled_is_named(term, told):
    world = replace(pendulum(), task=replace(pendulum().task, terms={"own": (1, term)}))
    with pytest.raises(compiled.Uncompilable, match=told):
        training.on_device(world, short(robots=8))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Its `said` holds its messages, and `trained` the settings with which it would train."""

    def make(backend, card=None, lines=""):
        (file, options), said = ROBOTS["swing-up"], []
        made = realgap.init(
            EXAMPLES / file, tmp_path / "p", task="swing-up", say=said.append, **options
        )
        toml = made.path / "realgap.toml"
        toml.write_text(toml.read_text().replace("[train]\n", f"[train]\n{backend=}\n{lines}\n"))
        monkeypatch.setattr(stage, "gpu", lambda: card)
        said.clear()
        made.said = said
        return made

    return make


def planned(made, monkeypatch):
    def stop(project, settings, folder):
        raise KeyboardInterrupt(settings)

    monkeypatch.setattr(stage, "reinforce", stop)
    with pytest.raises(KeyboardInterrupt) as stopped:
        made.train()
    return stopped.value.args[0]


def test_auto_takes_a_gpu_with_as_many_updates_and_resumes_anywhere(project, monkeypatch):
    made, usual = project("auto", "Card"), TrainSettings(**pendulum().task.learning)
    chosen = planned(made, monkeypatch)
    assert (chosen.backend, chosen.robots) == ("warp", 4096)
    assert chosen.steps / chosen.robots == usual.steps / usual.robots
    assert made.said == ["Training on the Card, with 4,096 robots."]
    monkeypatch.setattr(stage, "gpu", lambda: None)
    assert planned(made, monkeypatch).steps == chosen.steps


def test_auto_keeps_what_the_user_chose(project, monkeypatch):
    chosen = planned(project("auto", "Card", "robots = 16"), monkeypatch)
    assert (chosen.robots, chosen.steps) == (16, pendulum().task.learning["steps"])


def test_auto_takes_the_cpu_in_silence_and_without_warp(project, monkeypatch):
    made = project("auto")
    assert planned(made, monkeypatch).backend == "cpu" and not made.said
    code = "import sys; from realgap.sim.backends import gpu; print(gpu() or 'warp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) != "True\n"


@pytest.mark.parametrize(
    ("backend", "told"), [("auto", "on the CPU"), ("warp", "Only the physics")]
)
def test_a_task_with_its_own_update_trains_with_a_note(project, monkeypatch, backend, told):
    def update(state):
        if state.step.max() > 3:
            state.note("late")[state.step > 3] = 1

    def own(*given, **changes):
        world = usual(*given, **changes)
        return replace(world, task=replace(world.task, update=update))

    made, usual = project(backend, "Card", "robots = 8\nhorizon = 4"), stage.world
    monkeypatch.setattr(stage, "world", own)
    monkeypatch.setattr(training, "TEST_ROBOTS", 2)
    assert made.train(steps=64).provenance["steps"] == 64
    assert told in made.said[0] and "slower" in made.said[0] and "`update`" in made.said[0]


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"),
        RuntimeError("Failed to allocate 8 bytes on device 'cuda:0'"),
    ],
)
def test_running_out_of_memory_names_the_settings(monkeypatch, error):
    def fail(*given):
        raise error

    monkeypatch.setattr(training, "_improve", fail)
    with pytest.raises(InputError, match=r"out of memory.*lower `num_envs`"):
        training.train(example_world("swing-up"), short(robots=8))
