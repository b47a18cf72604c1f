import mujoco
import numpy as np
import pytest
from robots import example
from scipy import stats

from realgap.core.errors import InputError
from realgap.core.log import ACCEL, GYRO
from realgap.sim import lidar
from realgap.sim.catalog import Values
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.sensors import Sensors
from realgap.sim.simulator import Simulator
from realgap.sim.variation import Spread, scaled

RIG = Rig(example("fly"))


def values_of(settings, count):
    values = Values(RIG.catalog, list(settings), count)
    values.write(np.tile(list(settings.values()), (count, 1)), np.arange(count))
    return values


def gyro_readings(steps=400, count=200, truth=lambda time: 0.0, **settings):
    """(steps, robots) at 50 Hz."""
    values = values_of({f"sensor/imu.gyro_x/{key}": x for key, x in settings.items()}, count)
    sensors, rng = (
        Sensors(values, [RIG.channels.index("imu.gyro_x")], count, 0.02),
        np.random.default_rng(0),
    )
    sensors.reset(np.arange(count), np.zeros((count, 1)), rng)
    rows = []
    for step in range(1, steps + 1):
        sensors.update(np.full((count, 1), truth(0.02 * step)), rng)
        rows.append(sensors.readings[:, 0])
    return np.array(rows)


@pytest.mark.parametrize("tau", [0.02, 0.2, 2.0, 8.0])
def test_allan_deviation_of_white_noise_and_a_wandering_bias(tau):
    noise, drift, memory = 0.05, 0.02, 2.0
    readings = gyro_readings(2000, noise=noise, drift=drift, drift_time=memory)
    means = readings.reshape(-1, round(tau / 0.02), readings.shape[1]).mean(axis=1)
    r = tau / memory
    markov = drift**2 * (2 * r - 3 + 4 * np.exp(-r) - np.exp(-2 * r)) / r**2
    expected = np.sqrt(noise**2 * 0.02 / tau + markov)
    assert np.sqrt(np.mean(np.diff(means, axis=0) ** 2) / 2) == pytest.approx(expected, rel=0.07)


def test_heavy_tails_are_students():
    readings = gyro_readings(noise=1.0, tails=0.2).ravel()
    assert stats.kstest(readings, stats.t(5, scale=np.sqrt(3 / 5)).cdf).pvalue > 0.01
    assert stats.kstest(readings, "norm").pvalue < 1e-6


def test_timing_faults_of_a_ramp():
    def ramp(**settings):
        return gyro_readings(truth=lambda time: time, **settings)[20:]

    now = ramp()
    np.testing.assert_allclose(now - ramp(delay=0.033), 0.033)
    assert stats.kstest((now - ramp(jitter=0.03)).ravel(), stats.uniform(0, 0.03).cdf).pvalue > 0.01
    assert np.mean(np.diff(ramp(period=0.05), axis=0) > 0) == pytest.approx(0.4, abs=0.01)
    assert np.mean(np.diff(ramp(dropout=0.3), axis=0) == 0) == pytest.approx(0.3, abs=0.01)
    np.testing.assert_allclose(ramp(step=0.25) % 0.25, 0, atol=1e-12)


def test_a_bias_builds_up_as_the_sensor_warms():
    left = 1 - gyro_readings(3001, 20, warm_up=1.0)
    np.testing.assert_allclose(left[-1] / left[0], np.exp(-1), rtol=1e-6)


def test_a_misaligned_imu_reads_gravity_and_spin_askew():
    sim = Simulator(RIG, ["imu/tilt_x"], 1, [*GYRO, *ACCEL])
    sim.set_parameters(np.array([[0.1]]))
    sim.start(sim.everyone, RIG.home[None].copy(), np.array([[0, 0, 0, 0, 0, 2.0]]))
    askew = np.array([0, np.sin(0.1), np.cos(0.1)])
    np.testing.assert_allclose(sim.read()[0], [*2 * askew, *9.81 * askew], atol=1e-5)


def scan(obstacles, count=1, pose=(0, 0, 0), **settings):
    values = values_of({f"lidar/{key}": x for key, x in settings.items()}, count)
    pose, obstacles = np.tile(pose, (count, 1)), np.tile(obstacles, (count, 1, 1))
    return lidar.scan(pose, obstacles, values, np.arange(count), np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(5))
def test_a_clean_scan_matches_mujocos_rays(seed):
    rng, spec = np.random.default_rng(seed), mujoco.MjSpec()
    pose, bearing, far = rng.uniform(-3, 3, 3), rng.uniform(0, 7, 8), rng.uniform(0.6, 7, 8)
    centres = pose[:2] + far[:, None] * np.column_stack([np.cos(bearing), np.sin(bearing)])
    obstacles = np.column_stack([centres, rng.uniform(0.1, 0.5, 8), np.ones(8)])
    for x, y, radius, _ in obstacles:
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=[radius, 1, 0], pos=[x, y, 0]
        )
    angles = pose[2] + lidar.ANGLES
    beams = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    hits = mujoco.batch.Batch(spec.compile(), 1).ray([*pose[:2], 0], beams)[0]
    expected = np.where(hits < 0, lidar.RANGE, np.minimum(hits, lidar.RANGE))
    np.testing.assert_allclose(scan(obstacles, pose=pose), expected, atol=1e-6)


def test_lidar_faults_have_their_statistics():
    post = np.array([[3.3, 0, 0.3, 0.2]])
    width = np.sum(scan(post) < lidar.RANGE)
    assert np.sum(scan(post, divergence=np.radians(4)) < lidar.RANGE) == width + 4
    assert np.mean(scan(post, 4000, loss=0.5)[:, 0] == 6) == pytest.approx(
        0.5 * 0.8 * 0.5, abs=0.02
    )
    assert scan(post, 4000, noise=0.02)[:, 0].std() == pytest.approx(0.02, rel=0.05)
    assert np.mean(scan(post, 500, phantoms=0.01)[:, 90:270] < 6) == pytest.approx(0.01, rel=0.1)


def test_spreads_have_their_distributions():
    chosen = {
        "base/payload": Spread(log_uniform=(0.01, 1)),
        "world/gravity": Spread(normal=(0, 0.1), how="add"),
        "motor/*/delay": Spread(uniform=(0, 0.02), shared=True),
        "body/*/mass": scaled(0.2),
    }
    population = Population(RIG.catalog, chosen=chosen)
    draws = dict(
        zip(population.names, population.sample(np.random.default_rng(1), 2000).T, strict=True)
    )
    assert stats.kstest(draws["base/payload"], stats.loguniform(0.01, 1).cdf).pvalue > 0.01
    assert stats.kstest(draws["world/gravity"], stats.norm(9.81, 0.1).cdf).pvalue > 0.01
    assert stats.kstest(draws["body/frame/mass"], stats.uniform(0.4, 0.2).cdf).pvalue > 0.01
    np.testing.assert_array_equal(draws["motor/rotor0/delay"], draws["motor/rotor3/delay"])
    np.testing.assert_allclose(draws["body/frame/inertia_xx"] / draws["body/frame/mass"], 0.004)
    with pytest.raises(InputError, match="Did you mean 'base/payload'"):
        Population(RIG.catalog, chosen={"base/paylod": scaled(0.1)})
