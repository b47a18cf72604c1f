from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import ROD, from_text
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from realgap.env.environment import Environment, World
from realgap.env.settings import TaskSettings
from realgap.learn import ppo, ranges
from realgap.learn import train as training
from realgap.learn.environment import TrainingEnvironment
from realgap.learn.rollouts import Rollouts
from realgap.learn.settings import TrainSettings
from realgap.learn.update import Aims, advantages, update
from realgap.sim.population import Population
from realgap.sim.variation import between
from realgap.tasks.catalog import make_task
from realgap.validate.settings import ValidateSettings
from realgap.validate.verdict import success_interval, validate

TASK = make_task(from_text(ROD), TaskSettings(name="swing-up"))
WORLD = World(TASK, Population(TASK.rig.catalog, assumed=TASK.assumed))
SMALL = TrainSettings(robots=128, horizon=16, actor=[32], critic=[32], episode=2, discount=0.95)


@given(st.integers(0, 10_000))
def test_advantages_match_their_definition(seed):
    rng = np.random.default_rng(seed)
    reward, value, ended = rng.random(6), rng.random(7), rng.random(6) < 0.3
    expected = np.zeros(6)
    for start in range(6):
        for t in range(start, 6):
            surprise = reward[t] + 0.9 * value[t + 1] * (not ended[t]) - value[t]
            expected[start] += (0.9 * 0.8) ** (t - start) * surprise
            if ended[t]:
                break
    np.testing.assert_allclose(advantages(reward, value, ended, 0.9, 0.8), expected, atol=1e-5)


@pytest.mark.parametrize("fails", [False, True])
def test_a_time_limit_is_no_ending_but_a_failure_is(fails):
    """A critic that values a reward of 1 for ever at 1 is right, unless episodes truly end."""
    task = replace(TASK, terms={"one": (1.0, lambda state: np.ones(len(state.step)))})
    task = replace(task, failed=lambda state: (state.step >= 4) & fails)
    settings = SMALL.model_copy(update={"episode": 0.08, "epochs": 1, "minibatches": 1})
    env = Environment(replace(WORLD, task=task), settings.robots, 0, settings.episode)
    learner = ppo.begin(env, settings)
    weight, bias = learner.weights["critic"][-1]
    weight[:], bias[:] = 0, 1
    batch = ppo.collect(env, learner, settings, defaultdict(list))
    error = update(learner, batch, settings, env.state.rng, Aims(0, 0, 1))[1]["value_error"]
    assert batch.ended.mean() == 0.25
    expected = np.mean((0.95 * (0.95 * 0.9) ** np.arange(4)) ** 2) if fails else 0
    assert error == pytest.approx(expected, abs=1e-5)


def test_it_learns_to_swing_a_rod_up_and_stops_early(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "ROUND", 60_000)
    policy, record = training.train(WORLD, SMALL.model_copy(update={"steps": 3_000_000}), tmp_path)
    assert record.converged and record.steps < 2_000_000
    verdict = validate(WORLD, policy, ValidateSettings(trials=200))
    assert verdict.passed and verdict.rate > 0.9
    weak = Population(TASK.rig.catalog, chosen={"motor/pivot/gain": between(0.01, 1)})
    verdict = validate(replace(WORLD, population=weak), policy, ValidateSettings(trials=200))
    assert not verdict.passed and verdict.suspects["motor/pivot/gain"] < 0
    curves = EventAccumulator(str(tmp_path / "curves")).Reload()
    assert curves.Scalars("test/success")[-1].value >= 0.99
    assert "train/reward/action_rate" in curves.Tags()["scalars"]


def test_a_seed_fixes_the_policy_even_through_an_interruption(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "ROUND", 4096)
    settings = SMALL.model_copy(update={"steps": 12_288, "automatic": True, "curriculum": 0.5})

    def weights(settings, **options):
        return training.train(WORLD, settings, **options)[0].network[-1].constants["weight"]

    def interrupt(stage, fraction, status):
        if fraction > 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        weights(settings, folder=tmp_path, progress=interrupt)
    seen = []
    resumed = weights(settings, folder=tmp_path, progress=lambda *state: seen.append(state[1]))
    assert seen[0] == 0.5
    np.testing.assert_array_equal(resumed, weights(settings))
    assert not np.array_equal(resumed, weights(settings.model_copy(update={"seed": 1})))


def test_a_checkpoint_goes_on_after_its_task_has_come_to_observe_more(tmp_path):
    before, _ = training.train(WORLD, SMALL.model_copy(update={"steps": 2048}), tmp_path)
    later = make_task(from_text(ROD), TaskSettings(name="swing-up", history=2))
    assert later.mirror and later.interface.memory_size > before.interface.memory_size
    world, settings = replace(WORLD, task=later), SMALL.model_copy(update={"steps": 4096})
    policy, record = training.train(world, settings, tmp_path)
    assert (record.steps, policy.interface.memory_size) == (4096, before.interface.memory_size)
    with np.load(tmp_path / "checkpoint.npz") as stored:  # It went on with its own mirror.
        np.testing.assert_array_equal(stored["observation_mirror"], TASK.mirror[0])


def test_automatic_ranges_settle_where_a_policy_stops_coping():
    chosen = {"motor/pivot/delay": between(0.02, 0.06), "base/payload": between(0.1, 0.2)}
    population, rng = Population(TASK.rig.catalog, chosen=chosen), np.random.default_rng(0)
    edge, widths = ranges.probes(400, 2), np.ones(2)
    for _ in range(12):
        delay = population.sample(rng, 400, widths, edge)[:, 0]
        widths = ranges.adapted(widths, edge, delay < 0.05)
    assert widths[0] == pytest.approx(0.5, abs=0.11)
    assert widths[1] > 2


def test_wilsons_interval():
    np.testing.assert_allclose(success_interval(81, 263), [0.2553, 0.3662], atol=1e-4)


def test_groups_give_the_batch_that_one_environment_would():
    """Each step that hit the time limit must still meet the input that would have followed it."""
    task = replace(TASK, privileged=lambda state: np.column_stack([state.step, state.sim.position]))
    batches = []
    for seed in range(3):
        env = Environment(replace(WORLD, task=task), 8, seed, 0.1)
        env.deadline[:] = np.random.default_rng(seed).integers(1, 6, 8)
        batches.append(ppo.collect(env, ppo.begin(env, SMALL), SMALL, defaultdict(list)))
    batch = ppo.joined(batches)
    real = batch.cut_at >= 0
    np.testing.assert_array_equal(np.sort(batch.cut_at[real]), np.flatnonzero(batch.ended))
    before = batch.inputs[:-1].reshape(batch.ended.size, -1)[batch.cut_at[real]]
    np.testing.assert_array_equal(batch.cut_inputs[real, -2], before[:, -2] + 1)


def test_the_adversary_learns_to_hurt_within_its_bounds():
    """The policy is paid for speed, so the worst that can be done is to push back."""
    task = replace(TASK, terms={"speed": (1.0, lambda state: state.sim.velocity[:, 0])})
    task = replace(task, mirror=None)
    settings = SMALL.model_copy(update={"adversary": 0.2, "episode": 0.2, "discount": 0.5})
    state = training._begin(replace(WORLD, task=task), settings, None, None)
    rollouts = Rollouts(replace(WORLD, task=task), settings, None)
    rollouts.begin(state.record, state.hard)
    learner, adversary, (arena,) = state.learner, state.adversary, rollouts.envs
    for _ in range(36):
        _, adversary, _ = training._improve(learner, adversary, rollouts, 0, 1)
    arena.restart(arena.sim.everyone)
    arena.step(np.zeros((arena.count, 1), np.float32))
    force, most = arena.sim.force[:, 0], 0.2 * TASK.rig.robot.actuators[0].limits[1]
    assert np.abs(force).max() <= most + 1e-9
    assert force[-32:].mean() < -0.25 * most
    assert not force[:32].any()


def test_training_comes_back_to_the_worst_robots(tmp_path):
    gain = "motor/pivot/gain"
    terms = {"gain": (1.0, lambda state: state.sim.values["motor/gain"][:, 0])}
    population = Population(TASK.rig.catalog, chosen={gain: between(0, 1)})
    world = World(replace(TASK, terms=terms), population)
    settings = SMALL.model_copy(update={"worst": 0.2, "episode": 0.1, "steps": 4096})
    training.train(world, settings, tmp_path)
    hard = np.load(tmp_path / "checkpoint.npz")["hard"]
    assert len(hard) > 50 and hard.max() < 0.3
    drawn = TrainingEnvironment(world, settings, [0], hard).parameters
    assert np.mean(drawn < 0.3) == pytest.approx(0.5 + 0.5 * 0.3, abs=0.16)


def test_training_goes_on_from_a_policy_without_first_spoiling_it():
    settings = SMALL.model_copy(update={"steps": 4096})
    policy, _ = training.train(WORLD, settings)
    other = settings.model_copy(update={"seed": 1, "steps": 2048})
    again, _ = training.train(WORLD, other, start=policy)
    vectors = policy.test_vectors
    command, _ = again.step(vectors["readings"], vectors["goal"], vectors["memory"])
    np.testing.assert_allclose(command, vectors["command"], atol=2e-3)
