"""Every task's step, in every exported form."""

from functools import cache

import numpy as np
import pytest
from export.policies import RESET, STRICT, lively
from robots import example

from realgap.export.c_step import to_c
from realgap.export.compiler import HostStep
from realgap.export.cortex_m4 import CortexM4
from realgap.export.onnx_step import onnx_step, to_onnx
from realgap.tasks.catalog import BUILT_IN


@cache
def forms(task, int8):
    policy = lively(task, int8)
    sources, commands = to_c(policy, example(task)), len(policy.interface.commands)
    chip = CortexM4(sources, commands)
    chip.stop_counting()
    host = HostStep(sources, commands, STRICT)
    return {"onnx": onnx_step(to_onnx(policy)), "host": host, "chip": chip}


def follows_training(task, int8):
    """Each form keeps its own memory through the episode, and zeroes it at the reset."""
    wanted = lively(task, int8).test_vectors
    assert 0.02 < np.mean(np.abs(wanted["action"]) > 1) < 0.98
    for form, step in forms(task, int8).items():
        for k, command in enumerate(wanted["command"]):
            if k in (0, RESET):
                memory = np.zeros_like(wanted["memory"][:1])
            np.testing.assert_allclose(memory[0], wanted["memory"][k], atol=1e-4, err_msg=form)
            found, memory = step(wanted["readings"][k : k + 1], wanted["goal"][k : k + 1], memory)
            np.testing.assert_allclose(found[0], command, 1e-4 * int8, 1e-4, err_msg=form)
    assert forms(task, int8)["host"].self_test() == forms(task, int8)["chip"].self_test() == 0


def follows_onnx(task, int8):
    steps, interface, rng = forms(task, int8), lively(task).interface, np.random.default_rng(1)
    ours = theirs = np.zeros((1, interface.memory_size))
    for _ in range(500):
        given = [rng.normal(0, 1, (1, len(n))) for n in (interface.readings, interface.goals)]
        (found, ours), (wanted, theirs) = steps["host"](*given, ours), steps["onnx"](*given, theirs)
        assert np.abs(found - wanted).max() < (1e-3 if int8 else 1e-4)


def survives_broken_readings(task, int8):
    policy, rng = lively(task, int8), np.random.default_rng(2)
    readings, goal, memory = (policy.test_vectors[n].copy() for n in ("readings", "goal", "memory"))
    for k, row in enumerate(readings):  # First every reading, then one at a time.
        spoiled = slice(None) if k < 3 else rng.integers(len(row))
        row[spoiled] = [np.nan, np.inf, -np.inf][k % 3]
    with np.errstate(all="ignore"):
        command, kept = policy.step(readings, goal, memory)
    low, high = np.float32([actuator.limits for actuator in example(task).driven]).T
    for form, step in forms(task, int8).items():
        found, remembered = step(readings, goal, memory)
        assert np.all((low <= found) & (found <= high)), form
        np.testing.assert_allclose(found, command, rtol=0, atol=1e-4, err_msg=form)
        np.testing.assert_allclose(remembered, kept, atol=1e-4, equal_nan=False, err_msg=form)


# The step of pick-place holds all of lift's. Only the network differs in int8, so fewer do for it.
@pytest.mark.parametrize(
    ("task", "int8"),
    [(name, False) for name in BUILT_IN if name != "lift"]
    + [(name, True) for name in ("swing-up", "walk", "fly", "navigate", "pick-place")],
)
def test_every_form_computes_the_same_step(task, int8):
    """One test, so that parallel workers do not each compile every form."""
    follows_training(task, int8)
    follows_onnx(task, int8)
    survives_broken_readings(task, int8)
