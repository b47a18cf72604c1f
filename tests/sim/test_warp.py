"""Warp compiles kernels for each shape of robot, for up to a minute, so few are used here."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from compiling import TOLERANCE, apart, in_jax, in_numpy, walker, with_effects
from mujoco.batch import Batch
from robots import example, example_world

import realgap
from realgap import InputError
from realgap.demo import EXAMPLES, ROBOTS
from realgap.env import TaskSettings
from realgap.env.environment import Environment, World
from realgap.learn import train as training
from realgap.learn.compiled import CompiledRollouts
from realgap.learn.settings import TrainSettings
from realgap.project.stages import train as stage
from realgap.render.camera.rays import RayCaster
from realgap.render.camera.warp import SeeingWarpSimulator
from realgap.tasks.catalog import make_task

pytest.importorskip("mujoco_warp")

import mujoco_warp as mjw
import warp as wp

from realgap.sim.backends.warp import WarpSimulator

wp.config.optimization_level = 0  # Compiling is nearly all of these tests' time.


def test_it_has_every_effect_of_the_cpus():
    cpu = in_numpy(with_effects())
    assert apart(in_jax(with_effects(), WarpSimulator), cpu) < 5 * TOLERANCE


def test_a_walker_follows_the_cpu_and_gets_room_for_its_contacts(monkeypatch):
    sizes, make_data = [], mjw.make_data

    def cramped(model, count, nconmax, njmax):
        sizes.append((nconmax // 8, njmax))
        return make_data(model, count, nconmax=nconmax // 8, njmax=sizes[0][1])

    monkeypatch.setattr(mjw, "make_data", cramped)
    assert apart(in_numpy(walker(), WarpSimulator), in_numpy(walker())) < 5 * TOLERANCE
    assert [contacts for contacts, _ in sizes][:2] == [1, 2]


def test_an_object_with_a_geom_of_every_shape_moves_as_one_with_its_own():
    class Shaped(WarpSimulator):
        engine = Batch

    world = example_world("lift")
    assert apart(in_numpy(world, Shaped), in_numpy(world)) < TOLERANCE


@cache
def pendulum():
    return replace(with_effects(), simulator=WarpSimulator)


def short(**changes):
    usual = {"steps": 32_768, "robots": 64, "horizon": 16, "critic": [32], "minibatches": 4}
    return TrainSettings(**pendulum().task.learning | usual | changes)


def test_an_iteration_copies_no_steps_to_the_host_and_survives_a_diverged_robot(monkeypatch):
    settings = short(robots=8, horizon=4, actor=[8], critic=[8], minibatches=1)
    state, copies, returned = training._begin(pendulum(), settings, None, None), [], []
    with ThreadPoolExecutor(2) as pool:
        rollouts = CompiledRollouts(pendulum(), settings, pool)
        rollouts.begin(state.record, state.hard)
        group = rollouts._groups[0]
        (speed,) = (path for path in group.now if path.endswith("/qvel"))
        group.now[speed] = group.now[speed].at[1].set(np.nan)
        learner, _, tally = training._improve(state.learner, None, rollouts, 0, 1)
        assert rollouts.envs[0].diverged == sum(tally["failure"]) == 1

        def counted(name, usual):
            def call(tree):
                copies.append(name)
                returned.extend(jax.tree.leaves(tree) if name == "device_get" else [])
                return usual(tree)

            return call

        for module, name in ((jax, "device_put"), (jax, "device_get"), (wp, "capture_launch")):
            monkeypatch.setattr(module, name, counted(name, getattr(module, name)))
        monkeypatch.setattr(wp.array, "numpy", None)
        monkeypatch.setattr(Batch, "forward", None)
        jax.config.update("jax_transfer_guard", "disallow")  # in every thread
        try:
            training._improve(learner, None, rollouts, 1, 2)
        finally:
            jax.config.update("jax_transfer_guard", "allow")
    launches = ["capture_launch"] * settings.horizon * rollouts.envs[0].sim.substeps
    assert sorted(copies) == launches + ["device_get"] * 2 + ["device_put"] * 2
    assert sum(each.nbytes for each in returned) < 4 * settings.robots * settings.horizon + 100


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
    for use, name in (("expand", "jnt_type"), ("bind", "body_awake")):
        sim = WarpSimulator(pendulum().task.rig, pendulum().population.names, 2, ())
        field = getattr(sim.batch, use)(name)
        field[0] = 2
        with pytest.raises(InputError, match=f"cannot simulate .* {name}"):
            sim.apply(np.zeros((2, 1)))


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
        raise KeyboardInterrupt

    monkeypatch.setattr(stage, "reinforce", stop)
    with pytest.raises(KeyboardInterrupt):
        made.train()
    return TrainSettings(**made.unfinished("train"))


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
    assert any(told in line and "slower" in line and "`update`" in line for line in made.said)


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


def test_its_pictures_are_those_of_the_cpus_rays():
    """The two share how a scene is painted, but not how it is met, lit or shaded."""
    task = make_task(example("lift"), TaskSettings(name="lift", camera="both"))
    sim = Environment(World.assumed(task), 8, 0, simulator=SeeingWarpSimulator).sim
    sim.values["look/mottling"][:] = 0  # Its pattern is laid on in another way.
    ids, pictures = np.array([5, 0, 1, 2, 3, 4, 6, 7, 5]), []
    for image in (sim.image, RayCaster(sim.stage).image):
        sim.stage.rng, sim.stage.unseen[:] = np.random.default_rng(0), np.inf
        pictures.append(image(ids))
    apart = np.abs(pictures[0] - pictures[1])[:8]
    assert (apart[..., 3] < 0.003).mean() > 0.97 and (apart[..., :3] < 0.03).mean() > 0.93
    assert np.abs(pictures[0][8] - pictures[0][0]).mean() < 0.1 * pictures[0].std(axis=0).mean()
    sim.values["light/azimuth"][:] += 1  # That would have shown.
    sim.stage.rng, sim.stage.unseen[:] = np.random.default_rng(0), np.inf
    assert (np.abs(sim.image(ids) - pictures[1])[:8, ..., :3] < 0.03).mean() < 0.85
