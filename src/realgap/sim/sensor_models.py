"""Sensor models: what lies between a true value and a reading.

Each is a pure function of arrays that broadcast, with no assignment in place and no branch on a
value, so it runs on NumPy's arrays and under `jax.jit`. Chance comes in as standard draws.
`sensors.py` and `simulator.py` hold their state and apply them.
"""

from realgap.core import rotation
from realgap.core.arrays import Array, library

WARM_UP_TIME = 60.0  # s, a time constant


def gauss_markov(bias: Array, deviation: Array, time: Array, dt: float, normal: Array) -> Array:
    """One exact step of a first-order Gauss-Markov process, as an IMU's bias instability is.

    b' = k b + σ √(1 - k²) n, with k = exp(-dt / τ), which keeps the standard deviation σ.
    """
    xp = library(bias, time)
    kept = xp.exp(-dt / time)
    return kept * bias + deviation * xp.sqrt(1 - kept**2) * normal


def warm_up(final: Array, running: Array) -> Array:
    """The bias `running` s after a sensor is switched on."""
    return final * -library(running).expm1(-running / WARM_UP_TIME)


def heavy_tails(freedom: Array, chi_square: Array) -> Array:
    """The factor that makes normal noise Student's t, with the same standard deviation."""
    return library(freedom, chi_square).sqrt((freedom - 2) / chi_square)


def quantise(value: Array, step: Array) -> Array:
    """The nearest multiple of `step`. A step of zero changes nothing."""
    xp = library(value, step)
    step = xp.maximum(step, 1e-12)
    return xp.round(value / step) * step


def sample_and_hold(
    held: Array, fresh: Array, age: Array, period: Array, lost: Array, dt: float
) -> tuple[Array, Array]:
    """The reading and its sensor's clock a step later, if it samples every `period` s."""
    xp, age = library(held, fresh, age), age + dt
    due = age > period - 1e-6
    return xp.where(due & ~lost, fresh, held), xp.where(due, xp.minimum(age - period, dt), age)


def accelerometer(quat: Array, acceleration: Array, gravity: Array) -> Array:
    """The specific force Rᵀ (a - g), from the world's vectors and the sensor's attitude."""
    return rotation.unrotate(quat, acceleration - gravity)


def wheel_odometry(pose: Array, before: Array, after: Array, scale: Array, drift: Array) -> Array:
    """(..., 3): x, y and yaw once the base has moved between two poses, (..., 7) each.

    Encoders count all of a step's travel, which a sample of the speed would not give. `scale`
    stretches the distance, and the heading gains `drift` rad a metre.
    """
    xp = library(pose, after)
    turn = rotation.between(before[..., 3:], after[..., 3:])[..., 2]
    moved = rotation.unrotate(before[..., 3:], after[..., :3] - before[..., :3])
    forward = (moved[..., 0] * xp.cos(turn / 2) + moved[..., 1] * xp.sin(turn / 2)) * scale
    turn = turn + drift * xp.abs(forward)
    heading = pose[..., 2] + turn / 2
    return pose + xp.stack([forward * xp.cos(heading), forward * xp.sin(heading), turn], -1)
