"""Events, for `resets`, `updates` and `intervals`. Each returns the `Change` that it makes."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from realgap.core import rotation
from realgap.env import anatomy
from realgap.env.change import Change, Event, Interval
from realgap.env.mdp import quantities
from realgap.env.state import Array, State, Term
from realgap.sim.scene import Scene


def every(seconds: float, event: Event, training: float | None = None) -> Interval:
    """For `intervals`: the event at random, this often on average, or in `training` that often."""
    return Interval(seconds, event, training)


def joints_near(pose: Array, std: float) -> Event:
    """Joint positions about a pose, and velocities about zero, with this standard deviation."""

    def event(state: State) -> Change:
        shape, (low, high) = state.joint_positions.shape, state.rig.robot.ranges
        position, velocity = state.rng.normal(pose, std, shape), state.rng.normal(0, std, shape)
        return Change(position.clip(low, high), velocity)

    return event


def joints_shifted(most: float) -> Event:
    """Moves each joint by up to this much."""
    return lambda s: Change(s.joint_positions + s.rng.uniform(-most, most, s.joint_positions.shape))


def joints_from(poses: np.ndarray) -> Event:
    """Joint positions from among these rows."""
    return lambda s: Change(s.xp.asarray(poses)[s.rng.integers(len(poses), size=s.count)])


def base_on_floor(scatter: float = 0.0) -> Event:
    """The base a centimetre over the highest bumps, within `scatter` m of the origin in x and y."""

    def event(state: State) -> Change:
        place = state.rng.uniform(-scatter, scatter, (state.count, 2))
        height = state.qpos[:, 2:3] + 0.01 + state.parameter("floor/roughness")
        return Change(base_position=state.xp.hstack([place, height]), base_quat=heading(state))

    return event


def leaning(axle: anatomy.Axle, degrees: float, training: float | None = None) -> Event:
    """After `base_on_floor`: pitched about its wheels, up to this angle or that in `training`."""

    def event(state: State) -> Change:
        most, quat = np.radians((state.training and training) or degrees), state.qpos[:, 3:7]
        pitch = state.rng.uniform(-most, most, (state.count, 1)) * np.array([0, 1, 0])
        leant = rotation.multiply(quat, rotation.from_vector(pitch))
        moved = rotation.rotate(quat, axle.middle) - rotation.rotate(leant, axle.middle)
        return Change(base_position=state.qpos[:, :3] + moved, base_quat=leant)

    return event


def fallen(scene: Scene, count: int = 512) -> Event:
    """At rest on the floor, any way up and in any pose. Tests have `count` poses of their own."""
    # Each takes 10 ms of simulation, so it is made when it is first drawn.
    pose = cache(lambda *seed: anatomy.fallen_pose(scene, np.random.default_rng(seed)))

    def event(state: State) -> Change:
        drawn = state.rng.integers(count, size=state.count).tolist()
        qpos = state.xp.asarray(np.array([pose(int(state.training), k) for k in drawn]))
        return Change(qpos[:, scene.rig.qpos], base_position=qpos[:, :3], base_quat=qpos[:, 3:7])

    return event


def toss(position: ArrayLike, tilt: float, speed: float, spin: float) -> Event:
    """The base in the air at any heading, with up to this tilt in rad, speed and spin."""

    def event(state: State) -> Change:
        quat = rotation.multiply(heading(state), rotation.from_vector(random_vectors(state, tilt)))
        return Change(
            base_position=np.asarray(position),
            base_quat=quat,
            base_velocity=random_vectors(state, speed),
            base_spin=random_vectors(state, spin),
        )

    return event


def hold_command(command: ArrayLike) -> Event:
    """What the actuators were told before the episode, such as the throttle that hovers."""
    return lambda state: Change(command=np.tile(command, (state.count, 1)))


def object_on_floor(name: str, low: Array, high: Array) -> Event:
    """The first object upright and at any heading, with x and y between two corners."""

    def event(state: State) -> Change:
        place, half = state.rng.uniform(low, high, (state.count, 2)), quantities.object_size(state)
        return Change(poses={name: state.xp.hstack([place, half[:, 2:], heading(state)])})

    return event


def push(state: State) -> Change:
    """Changes the base's velocity along x and y, each by up to the parameter `base/push`."""
    kick = state.rng.uniform(-1, 1, (state.count, 2)) * state.parameter("base/push")
    return Change(base_velocity=state.qvel[:, :3] + kick @ np.eye(2, 3))


def gusts(time: float = 1.5) -> Event:
    """Wind up to `world/wind`, correlated over `time` s. List it in `resets` and in `updates`."""

    def event(state: State) -> Change:
        xp, share, new = state.xp, state.period / time, state.step[:, None] == 0
        noise = 0.5 * state.rng.standard_normal((state.count, 3))
        gust = xp.where(
            new, noise, state.notes.get("gust", 0) * (1 - share) + (2 * share) ** 0.5 * noise
        )
        strength = xp.linalg.norm(gust, axis=1, keepdims=True).clip(1)
        wind = gust / strength * state.parameter("world/wind") * ~new
        return Change(wind=wind, notes={"gust": gust})

    return event


def obstacles(fewest: int, most: int, clear: float) -> Event:
    """Posts between the origin and a goal of x and y, `clear` m from both. One is in the way."""

    def event(state: State) -> Change:
        xp, rng, shape = state.xp, state.rng, (state.count, most)
        far, first = xp.linalg.norm(state.goal, axis=1)[:, None], np.arange(most) == 0
        radius = state.parameter("world/object_size") * rng.uniform(0.15, 0.5, shape)
        margin, along, aside = (
            radius + clear,
            far * rng.random(shape),
            rng.uniform(-2.5, 2.5, shape),
        )
        blocking = margin + rng.random((state.count, 1)) * (far - 2 * margin).clip(0)
        along = xp.where(first, blocking, along)
        aside = xp.where(first, rng.uniform(-1, 1, (state.count, 1)) * radius, aside)
        crowds = xp.minimum(xp.hypot(along, aside), xp.hypot(far - along, aside)) < margin - 1e-9
        aside = xp.where(crowds, xp.copysign(margin, aside), aside)
        unused = np.arange(most) >= rng.integers(fewest, most + 1, (state.count, 1))
        aside, (x, y) = aside + 1000 * unused, (state.goal / far).T[..., None]
        parts = along * x - aside * y, along * y + aside * x, radius, rng.uniform(0.05, 1, shape)
        return Change(obstacles=xp.stack(parts, axis=-1))

    return event


def note(name: str, quantity: Term) -> Event:
    """Keeps a quantity as it is now, for `quantities.noted`."""
    return lambda state: Change(notes={name: quantity(state)})


def running_mean(name: str, quantity: Term) -> Event:
    """For `updates`: keeps a quantity's mean over the episode so far."""

    def event(state: State) -> Change:
        mean = state.notes.get(name, 0)
        return Change(notes={name: mean + (quantity(state) - mean) / state.step})

    return event


def running_min(name: str, quantity: Term) -> Event:
    """For `updates`: keeps a quantity's least value in the episode so far."""

    def event(state: State) -> Change:
        least = state.xp.where(state.step > 1, state.notes.get(name, np.inf), np.inf)
        return Change(notes={name: state.xp.minimum(least, quantity(state))})

    return event


def random_vectors(state: State, longest: float) -> Array:
    """(episodes, 3) in any direction, up to a length that grows with a curriculum."""
    vectors = state.rng.standard_normal((state.count, 3))
    directions = vectors / state.xp.linalg.norm(vectors, axis=1, keepdims=True)
    return directions * longest * state.difficulty * state.rng.random((state.count, 1))


def heading(state: State) -> Array:
    """(episodes, 4): upright quaternions that face any way."""
    angle = state.rng.uniform(-np.pi, np.pi, (state.count, 1))
    return rotation.from_vector(angle * np.array([0, 0, 1]))
