from dataclasses import replace

import numpy as np
import pytest
from robots import ROD, from_text, rod_log

from realgap.core.log import Log
from realgap.identify import excitation
from realgap.identify.sensing import sensor_values
from realgap.identify.windows import tile
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator

ROBOT, DIFFERENCED = from_text(ROD), "sensor/pivot.velocity/differenced"


def swing(rate, step, how):
    """A sine read at uneven times, with the velocity that a driver would give beside it."""
    rng = np.random.default_rng(0)
    time = np.cumsum(rng.uniform(0.95, 1.05, 600)) / rate
    position = np.round(np.sin(5 * time) / step) * step
    backward = np.append(0, np.diff(position) / np.diff(time))
    velocity = {
        "backward": backward,
        "by the nominal rate": np.append(0, np.diff(position)) * rate,
        "central": np.gradient(position, time),
        "a tachometer, half a period late": 5 * np.cos(5 * (time - 0.5 / rate))
        + rng.normal(0, 0.1, 600),
    }[how]
    return Log("swing.csv", time, {"pivot.position": position, "pivot.velocity": velocity})


@pytest.mark.parametrize("rate", [33, 500])
@pytest.mark.parametrize("how", ["backward", "central", "a tachometer, half a period late"])
def test_a_velocity_that_the_loop_differenced_is_told_from_others(rate, how):
    values = sensor_values(ROBOT, [swing(rate, 4e-4, how)])
    assert (DIFFERENCED in values) == (how == "backward")


def test_the_period_may_be_a_constant_but_the_position_may_not_be_exact():
    assert DIFFERENCED in sensor_values(ROBOT, [swing(33, 4e-4, "by the nominal rate")])
    time = np.arange(600) / 500
    exact = {
        "pivot.position": np.sin(time),
        "pivot.velocity": np.diff(np.sin(time), prepend=0) * 500,
    }
    assert DIFFERENCED not in sensor_values(ROBOT, [Log("simulated.csv", time, exact)])


@pytest.mark.parametrize("period", [0.005, 0.03])
def test_a_differenced_velocity_follows_the_position_readings_at_any_rate(period):
    rig, names = Rig(replace(ROBOT, period=period)), [DIFFERENCED, "sensor/pivot.position/step"]
    readings = []
    for channels in (["pivot.velocity", "pivot.position"], ["pivot.velocity"]):
        sim = Simulator(rig, names, 2, channels)
        sim.set_parameters(np.array([[1, 0.002], [0, 0.002]]))
        sim.reset()
        readings.append([sim.apply(np.ones((2, 1))) or sim.read() for _ in range(10)])
    both, alone = map(np.array, readings)
    np.testing.assert_allclose(both[1:, 0, 0], np.diff(both[:, 0, 1]) / period, atol=1e-4)
    np.testing.assert_array_equal(alone, both[..., :1])
    assert both[-1, 1, 0] == pytest.approx(sim.velocity[1, 0])


def test_only_a_rod_over_its_pivot_and_with_no_servo_is_unstable():
    rig, servo = Rig(ROBOT), Rig(from_text(ROD, control="position", kp=20))
    log = rod_log(seconds=4)
    raised = replace(
        log, channels=log.channels | {"pivot.position": np.pi + 0.2 * np.sin(log.time)}
    )
    assert not excitation.unstable(rig, tile(rig, [log], 20)).any()
    assert excitation.unstable(rig, tile(rig, [raised], 20)).all()
    assert not excitation.unstable(servo, tile(servo, [raised], 20)).any()


def test_the_ranges_of_a_servo_that_trails_a_sine():
    rig, time = Rig(from_text(ROD, control="position", kp=4, kd=0)), np.arange(0, 12, 0.005)
    position = 0.2 + 0.5 * np.sin(3 * time)
    log = Log("sine.csv", time, {"pivot.position": position, "pivot.command": position + 0.25})
    ranges = excitation.ranges(rig, tile(rig, [log], 200))
    assert ranges["pivot.position"] == pytest.approx([-0.3, 0.7], abs=0.01)
    assert ranges["pivot.velocity"] == pytest.approx([-1.5, 1.5], abs=0.02)
    assert ranges["pivot.effort"] == pytest.approx([1, 1], abs=0.04)
