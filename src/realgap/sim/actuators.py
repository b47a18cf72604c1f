"""Actuator models: what lies between a command and the torque on a joint.

Each is a pure function of arrays that broadcast, with no assignment in place and no branch on a
value. It gives the same result on NumPy's arrays and under `jax.jit`. `drive.py` holds their
state and applies them. Units are a hinge's: for a slide, read N for N m and m for rad.
"""

from typing import Any

Array = Any  # NumPy's or JAX's. Each function's first argument is an array.


def _library(array: Array) -> Any:
    return array.__array_namespace__()


def first_order_lag(previous: Array, target: Array, time_constant: Array, dt: float) -> Array:
    """One backward Euler step of τ dy/dt = u - y, which is stable for any τ ≥ 0."""
    return previous + (target - previous) * (dt / (dt + time_constant))


def rate_limit(previous: Array, target: Array, fastest: Array, dt: float) -> Array:
    """One step toward the target, with |dy/dt| ≤ `fastest`."""
    return previous + _library(previous).clip(target - previous, -fastest * dt, fastest * dt)


def dead_band(demand: Array, half_width: Array) -> Array:
    """sign(u) max(|u| - w, 0): the first w of a demand does nothing."""
    return demand - _library(demand).clip(demand, -half_width, half_width)


def asymmetric(command: Array, asymmetry: Array) -> Array:
    """u + a |u|: a motor that is stronger one way, as unequal current sensors or gears make it."""
    return command + asymmetry * abs(command)


def speed_asymmetric(torque: Array, speed: Array, slope: Array) -> Array:
    """τ (1 + s ω), within half of τ: a brushless motor whose commutation angle is off.

    Its torque follows the cosine of that error, to which the drive's latency adds with speed.
    """
    return torque * (1 + _library(torque).clip(slope * speed, -0.5, 0.5))


def thrust_curve(throttle: Array, curve: Array) -> Array:
    """(1 - c) u + c u²: the share of a rotor's full thrust at the throttle u, from 0 to 1."""
    return throttle + curve * (throttle * throttle - throttle)


def torque_speed_limits(
    speed: Array, lowest: Array, highest: Array, droop: Array
) -> tuple[Array, Array]:
    """A DC motor's torque limits, which back EMF lowers in the direction of motion.

    τ ≤ τ_max (1 - d ω) for ω > 0, and likewise backward. The no-load speed is 1 / d.
    """
    xp = _library(speed)
    lost = xp.clip(droop * speed, -1, 1)
    return lowest * (1 + xp.minimum(lost, 0)), highest * (1 - xp.maximum(lost, 0))


def load_dependent_friction(
    motor_torque: Array, load_torque: Array, motor_share: Array, load_share: Array
) -> Array:
    """|μ_m τ_m + μ_l τ_l|: the dry friction of gear teeth, which grows with what they carry.

    The load's torque is the one that the motor must give to hold it.
    """
    return abs(motor_share * motor_torque + load_share * load_torque)


def bearing_friction(force: Array, arm: Array) -> Array:
    """μ r F: a bearing's dry friction, which grows with the size of the force that it carries.

    A swinging link pulls on it with several times its weight.
    """
    return arm * force


def stribeck_friction(speed: Array, stiction: Array, stribeck_speed: Array) -> Array:
    """τ_s exp(-|ω| / ω_s): dry friction beyond Coulomb's, which fades with speed."""
    return stiction * _library(speed).exp(-abs(speed) / stribeck_speed)


def cogging_torque(position: Array, sine: Array, cosine: Array, cycles: Array) -> Array:
    """a sin(n q) + b cos(n q): torque ripple, with n cycles a turn."""
    xp = _library(position)
    phase = xp.astype(cycles * position, xp.float32)  # whose sine is several times quicker
    return sine * xp.sin(phase) + cosine * xp.cos(phase)


def backlash(
    twist: Array, speed: Array, play: Array, compliance: Array, dt: float, inertia: Array = 0.0
) -> tuple[Array, Array]:
    """A gearbox's spring torque, -dead_band(θ, play / 2) / c, and the damping that steadies it.

    Damping of dt / c makes the spring implicit, so it is stable however stiff. It fades in over
    the step that closes the gap, which keeps the motion continuous. Given the `inertia` that the
    spring moves, a resonance of under one radian a step gets none, and so survives.
    """
    stiffness, reach = 1 / compliance, abs(speed) * dt + 1e-9
    xp = _library(twist)
    closed = xp.clip((abs(twist) + reach - play / 2) / reach, 0, 1)
    steadying = xp.maximum(stiffness * dt - inertia / dt, 0)
    return -stiffness * dead_band(twist, play / 2), closed * steadying


def winding_heat(heat: Array, torque: Array, time_constant: Array, dt: float) -> Array:
    """One step of τ dh/dt = torque² - h. The heat h is the recent mean square torque."""
    return heat + (torque**2 - heat) * dt / time_constant


def thermal_derating(heat: Array, loss: Array) -> Array:
    """1 / (1 + k h): the share of its strength that a warm motor keeps."""
    return 1 / (1 + loss * heat)


def battery_strength(surplus_voltage: Array, sensitivity: Array, load: Array, sag: Array) -> Array:
    """(1 + s ΔV) / (1 + r L): the scale on every motor, where L is the sum of their |torque|."""
    return (1 + sensitivity * surplus_voltage) / (1 + sag * load)
