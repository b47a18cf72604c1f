"""Training whose step JAX compiles, around MuJoCo on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from compiling import COUNT, EFFECTS, TOLERANCE, apart, in_jax, in_numpy, walker, with_effects
from robots import example_world

from realgap.env import Change, change
from realgap.env.compilable import Uncompilable
from realgap.env.compiled import Compiled
from realgap.env.environment import Environment
from realgap.learn import ppo
from realgap.learn import train as training
from realgap.learn.compiled import CompiledRollouts
from realgap.learn.curves import Record
from realgap.learn.settings import TrainSettings
from realgap.sim.backends import host
from realgap.sim.backends.host import HostSimulator

WORLD = example_world("swing-up")
SMALL = TrainSettings(robots=16, horizon=4, episode=0.2, actor=[8], critic=[8], minibatches=1)


def test_the_compiled_step_has_every_effect_of_numpys():
    usual = in_numpy(with_effects())
    assert apart(in_jax(with_effects(), HostSimulator), usual) < 5 * TOLERANCE
    for effect in EFFECTS:  # Leaving it out would have shown.
        assert apart(in_numpy(with_effects(effect)), usual) > 25 * TOLERANCE, effect


def test_a_walker_follows_numpys_far_closer_than_a_slightly_heavier_one():
    usual = in_numpy(walker())
    assert usual[..., -1].mean() == 3 / COUNT  # pushes and new goals
    assert apart(in_jax(walker(), HostSimulator), usual) < 5 * TOLERANCE
    assert apart(in_numpy(walker(), heavier=1.03), usual) > 50 * TOLERANCE


def test_robots_restart_on_new_parameters_and_faults_come_out(monkeypatch):
    settings = SMALL.model_copy(update={"adversary": 0.02, "worst": 0.5})
    state = training._begin(WORLD, settings, None, None)
    with ThreadPoolExecutor(3) as pool:
        rollouts = CompiledRollouts(WORLD, settings, pool)
        rollouts.begin(Record(), state.hard)
        collect = partial(rollouts.collect, state.learner, state.adversary, 1.0)
        group = rollouts._groups[1]
        group.stepper.batch.qvel[1] = np.nan
        batch, moves, tally = collect()
        assert [env.diverged for env in rollouts.envs] == [0, 1] and sum(tally["failure"]) == 1
        assert batch.ended[0, 9] and np.isfinite(batch.inputs).all() and moves.shape == (4, 16, 2)
        for _ in range(10):
            batch = collect()[0]
            cut = np.sort(batch.cut_at[batch.cut_at >= 0])
            np.testing.assert_array_equal(cut, np.flatnonzero(batch.ended))
        # MuJoCo simulates the robots whose rewards are noted, and they are drawn anew.
        joint = WORLD.task.rig.robot.joints[0].name
        column = WORLD.population.names.index(f"joint/{joint}/friction")
        simulated = group.stepper.batch.expand("dof_frictionloss")[:, 0]
        np.testing.assert_array_equal(simulated, group.robots[:, column])
        assert len({robot.tobytes() for _, robot in group.env.met}) == len(group.env.met) >= 24
        monkeypatch.setattr(host.Stepper, "load", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            [collect() for _ in range(3)]


def test_a_resumed_run_repeats_an_unbroken_one(tmp_path, monkeypatch):
    for name, value in {"ROUND": 512, "OPENING": 8, "WORTH_COMPILING": 0, "TEST_ROBOTS": 2}.items():
        monkeypatch.setattr(training, name, value)
    opening, collect = [], ppo.collect
    monkeypatch.setattr(ppo, "collect", lambda *given: opening.append(1) or collect(*given))
    settings = SMALL.model_copy(update={"steps": 1024, "curriculum": 0.9, "automatic": True})
    world = replace(WORLD, task=replace(WORLD.task, seconds=0.1))

    def weights(**options):
        return training.train(world, settings, **options)[0].network[-1].constants["weight"]

    def interrupt(stage, fraction, status):
        if fraction > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        weights(folder=tmp_path, progress=interrupt)
    np.testing.assert_array_equal(weights(folder=tmp_path), weights())
    assert (
        len(opening) == 2 * 8 // settings.horizon
    )  # Two runs began, and all the rest was compiled.


def counting(make):
    calls = []
    return lambda state: calls.append(1) or make(np.full(state.count, len(calls)))


def levelled(state):
    return Change(notes={"level": state.notes.get("level", np.zeros(state.count)) + 1})


@pytest.mark.parametrize(
    ("own", "told"),
    [
        ({"terms": {"own": (1, lambda s: s.qpos[:, 0] if s.qpos.any() else 0)}}, "'own'.*branches"),
        ({"terms": {"own": (1, lambda s: np.asarray(s.qpos)[:, 0])}}, "'own'.*NumPy's own"),
        ({"terms": {"own": (1, counting(abs))}}, "'own' depends on more than the state"),
        (
            {"update": partial(change.update, [counting(lambda n: Change(notes={"n": n}))], [])},
            "event .* depends on more than the state",
        ),
        ({"start": partial(change.reset, [levelled])}, "depends on the episode before"),
    ],
)
def test_what_cannot_be_compiled_is_named(own, told):
    world = replace(WORLD, task=replace(WORLD.task, **own))
    with pytest.raises(Uncompilable, match=told):
        Compiled([Environment(world, 8, 0, 1, HostSimulator)], ppo.critic_inputs)


def test_a_task_with_its_own_update_trains_with_a_note_and_a_compiled_update(monkeypatch):
    said, task = [], replace(WORLD.task, seconds=0.1, update=lambda state: None)
    for name, value in {"OPENING": 4, "WORTH_COMPILING": 0, "TEST_ROBOTS": 2}.items():
        monkeypatch.setattr(training, name, value)
    settings, plain = SMALL.model_copy(update={"steps": 128}), []

    def watch(steps, learner):
        plain.append(isinstance(learner.mean, np.ndarray))

    training.train(replace(WORLD, task=task), settings, say=said.append, watch=watch)
    assert plain == [True, False]
    assert len(said) == 1 and "slower" in said[0] and "`update`" in said[0]
