import inspect

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from realgap.sim import actuators

MODELS = {
    name: model
    for name, model in inspect.getmembers(actuators, inspect.isfunction)
    if not name.startswith("_")
}
JITTED = {name: jax.jit(model) for name, model in MODELS.items()}
SIGNED = {"previous", "target", "demand", "speed", "position", "twist", "torque", "motor_torque"}


@pytest.mark.parametrize("name", MODELS)
@given(seed=st.integers(0, 2**32 - 1))
@settings(max_examples=10, deadline=None)
def test_a_model_is_pure_and_the_same_when_compiled(name, seed):
    rng, arguments = np.random.default_rng(seed), []
    for parameter in inspect.signature(MODELS[name]).parameters:
        array = rng.uniform(-2 if parameter in SIGNED else 0.1, 2, (4, 3))
        array.flags.writeable = False
        arguments.append(0.005 if parameter == "dt" else array)
    plain, compiled = MODELS[name](*arguments), JITTED[name](*arguments)
    np.testing.assert_allclose(compiled, plain, rtol=1e-4, atol=1e-4)


def test_a_lag_and_a_winding_reach_63_percent_in_one_time_constant():
    lagged = heat = np.zeros(1)
    for _ in range(1000):
        lagged = actuators.first_order_lag(lagged, 2.0, 0.1, 1e-4)
        heat = actuators.winding_heat(heat, -2.0, 0.1, 1e-4)
    np.testing.assert_allclose([lagged / 2, heat / 4], 1 - np.exp(-1), atol=1e-3)


def test_a_motor_has_no_torque_at_its_no_load_speed_but_can_brake():
    low, high = actuators.torque_speed_limits(np.array([-10.0, 0, 5, 20]), -1.0, 6.0, 0.1)
    np.testing.assert_allclose([low, high], [[0, -1, -1, -1], [6, 6, 3, 0]])


def test_a_gearbox_pushes_back_only_past_its_play():
    spring, damping = actuators.backlash(np.array([-0.03, 0.005, 0.02]), 0.0, 0.02, 0.01, 0.005)
    np.testing.assert_allclose([spring, damping], [[2, 0, -1], [0.5, 0, 0.5]])
