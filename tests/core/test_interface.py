import subprocess
import sys

import numpy as np
import pytest

from realgap.core.errors import InputError
from realgap.core.interface import Wiring
from realgap.core.policy import Policy
from realgap.core.program import network, run


def test_memory_operations_follow_their_closed_forms():
    wires = Wiring(["a.position"], [], ["a.command"], 0.1)
    x = wires.read(["a.position"])
    parts = [wires.rate(x), wires.past(x, 2), wires.low_pass(x, 0.3), wires.clock(2.0)]
    interface = wires.finish([*parts, wires.past("applied")], "applied", -1, 1)
    memory = np.zeros((1, interface.memory_size))
    for step in range(6):
        values = interface.look(np.array([[4.0]]) + step, np.zeros((1, 0)), memory)
        memory = run(interface.act, values | {"action": np.float32([[0.4 * step]])})["next_memory"]
        average = sum(0.25 * 0.75 ** (step - 1 - k) * (4 + k) for k in range(step))
        past = [(4 + step - back) * (step >= back) for back in (1, 2)]
        phase = 2 * np.pi * 0.2 * step
        last = np.clip(0.4 * (step - 1), 0, 1)
        wanted = [10 * (step > 0), *past, average, np.sin(phase), np.cos(phase), last]
        np.testing.assert_allclose(values["observation"][0], wanted, atol=1e-5)


def test_a_channel_that_the_robot_lacks_is_refused_when_built():
    with pytest.raises(InputError, match=r"base\.velocity_x.*does not measure"):
        Wiring(["a.position"], [], ["a.command"], 0.1).read(["base.velocity_x"])


def small_policy():
    wires = Wiring(["a.position"], [], ["a.command"], 0.02)
    x = wires.read(["a.position"])
    interface = wires.finish([x, wires.past(x)], wires.scale("applied", 3), -2, 2)
    return Policy(interface, network([(np.ones((2, 1)), np.zeros(1))], "observation", "action"))


@pytest.mark.parametrize("reading", [np.nan, np.inf, -1e30])
def test_no_reading_gets_a_command_past_the_limits(reading):
    command, memory = small_policy().step(np.array([[reading]]), np.zeros((1, 0)), np.zeros((1, 1)))
    assert abs(command[0, 0]) <= 2
    assert not np.isnan(memory).any()


def test_a_stored_policy_runs_with_numpy_alone(tmp_path):
    small_policy().save(tmp_path / "policy.json")
    script = (
        "import sys, numpy as np, realgap\n"
        "policy = realgap.Policy.load(sys.argv[1])\n"
        "print(policy.step(np.full((1, 1), 0.25), np.zeros((1, 0)), np.zeros((1, 1)))[0].item())\n"
        "assert not {'mujoco', 'jax', 'scipy', 'pydantic'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "policy.json"])
    assert float(output) == 0.75
