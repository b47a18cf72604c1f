from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import example_world

from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.core.program import network
from realgap.env.environment import Environment
from realgap.env.rollout import run_trials
from realgap.env.settings import TaskSettings
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.finetune.correction import Correction, uncorrected, with_test_vectors
from realgap.finetune.written import written_policy


def random_network(inputs, outputs, rng, size=1.0):
    shapes = ((inputs, 8), (8, outputs))
    layers = [(rng.normal(0, size, shape), rng.normal(0, size, shape[1])) for shape in shapes]
    return network(layers, "observation", "action")


def random_correction(world, bound, seed, size=1.0):
    interface, rng = world.task.interface, np.random.default_rng(seed)
    actions = len(interface.commands)
    observed = interface.look(*inputs(interface, rng))["observation"].shape[1]
    base = Policy(interface, random_network(observed, actions, rng))
    added = random_network(observed + actions, actions, rng, size)
    return Correction(base, bound, rng.normal(0, size, (2, actions)), added)


def inputs(interface, rng):
    sizes = len(interface.readings), len(interface.goals), interface.memory_size
    return [rng.normal(0, 1, (32, size)) for size in sizes]


@given(st.floats(0.01, 1), st.integers(0, 99), st.floats(1, 1e3))
def test_no_weights_move_a_command_past_the_bound(bound, seed, size):
    world = example_world("swing-up")
    correction = random_correction(world, bound, seed, size)
    given = inputs(world.task.interface, np.random.default_rng(seed))
    change = correction.policy().step(*given)[0] - correction.base.step(*given)[0]
    assert np.abs(change).max() <= 1.0001 * bound * world.task.rig.robot.driven[0].limits[1]


@pytest.mark.parametrize("task", ["swing-up", "reach", "fly"])
def test_a_new_correction_replaces_the_last_and_changes_nothing(task):
    world = example_world(task)
    first = random_correction(world, 0.3, 0)
    given = inputs(world.task.interface, np.random.default_rng(1))
    expected = first.base.step(*given)[0]
    assert np.abs(first.policy().step(*given)[0] - expected).max() > 0.01
    np.testing.assert_array_equal(uncorrected(first.policy()).step(*given)[0], expected)
    again = Correction.of(first.policy(), 0.3).policy()
    np.testing.assert_array_equal(again.step(*given)[0], expected)


def test_what_was_learned_in_its_own_world_is_what_the_policy_does():
    world = example_world("swing-up")
    world = replace(world, task=replace(world.task, seconds=0.5))
    correction = replace(random_correction(world, 0.4, 2), trim=np.zeros((2, 1)))
    arena = correction.world(world)
    learned = run_trials(arena, correction.network, 4, [0])
    np.testing.assert_array_equal(
        run_trials(world, correction.policy().network, 4, [0]).film, learned.film
    )
    assert len(arena.task.mirror[0]) == Environment(arena, 1, 0).observation.shape[1]


def test_a_corrected_policy_is_stored_and_exported_like_any_other(tmp_path):
    world = example_world("reach")
    with_test_vectors(random_correction(world, 0.3, 3, 0.3).policy(), world).save(tmp_path / "p")
    policy = Policy.load(tmp_path / "p")
    vectors = policy.test_vectors
    command, _ = onnx_step(to_onnx(policy))(vectors["readings"], vectors["goal"], vectors["memory"])
    np.testing.assert_allclose(command, vectors["command"], atol=1e-4)


def test_a_hand_written_controller_keeps_its_commands_however_hard_it_pushes():
    def fold(wires, robot):
        return wires.scale(wires.read([f"{joint.name}.position" for joint in robot.joints]), -0.5)

    policy = written_policy(fold, example_world("reach"), TaskSettings())
    readings, goal, memory = inputs(policy.interface, np.random.default_rng(0))
    plain = Correction.of(policy, 0.5)
    command = plain.policy().step(readings, goal, memory)[0]
    np.testing.assert_allclose(command, np.clip(-0.5 * readings[:, :4], -2, 2), atol=1e-6)
    pushed = replace(plain, trim=np.array([[0] * 4, [9] * 4])).policy()
    assert (pushed.step(readings, goal, memory)[0] - command).max() == pytest.approx(0.175, 1e-4)
    with pytest.raises(InputError, match="size 4"):
        written_policy(lambda wires, robot: "goal", example_world("reach"), TaskSettings())
