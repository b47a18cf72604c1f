"""Terms for a car on a track. The goal is the centre line ahead, as points of the world.

Whatever judges the car reads only the goal and the car's state, so it judges a real run too.
"""

from functools import cache

import numpy as np

from realgap.core import rotation
from realgap.core.log import BASE_POSITION, BASE_QUAT
from realgap.core.track import PREVIEW, Tracks, goal_distances, goal_names
from realgap.env.anatomy import Vehicle
from realgap.env.change import Change, Command, Event
from realgap.env.mdp import quantities
from realgap.env.signals import ControlStep, Signal, Wired, concat, wired_once
from realgap.env.state import Array, State, Term, shared
from realgap.sim import tyres

LAP = 40.0  # turning radii
POINTS, TRAINED, UNSEEN = 192, 512, 256  # of a track; tracks for training, and others for tests
SURGE = 0.45  # of a car's `pace`: the error of speed that asks for full throttle


def random_tracks(vehicle: Vehicle, tightest: tuple[float, float] = (1.3, 2.5)) -> Tracks:
    """Laps of straights and bends. Each one's tightest has so many of the car's turning radii."""
    return Tracks(vehicle.radius * _unit_tracks(tightest), LAP * vehicle.radius)


def track_ahead(vehicle: Vehicle) -> Command:
    """Twelve points, from beside the car to twelve turning radii on. `on_track` sets them."""
    return Command(goal_names(_preview(vehicle)))


def on_track(vehicle: Vehicle, tracks: Tracks, scatter: float) -> Event:
    """At rest on any track, within `scatter` m of its centre line. Tests have their own tracks."""

    def event(state: State) -> Change:
        rng, count, car = state.rng, state.count, vehicle.car
        which = rng.integers(
            *((0, TRAINED) if state.training else (TRAINED, TRAINED + UNSEEN)), count
        )
        along = rng.uniform(0, tracks.length, count)
        way = tracks.tangent(which, along)
        quat = car.level(np.arctan2(way[:, 1], way[:, 0]) + rng.uniform(-0.2, 0.2, count))
        aside = way[:, ::-1] * [-1, 1] * rng.uniform(-scatter, scatter, (count, 1))
        middle = (tracks.at(which, along[:, None])[:, 0] + aside) @ np.eye(2, 3)
        return Change(
            base_position=middle - rotation.rotate(quat, car.middle @ car.axes),
            base_quat=quat,
            goal=tracks.goal(which, along, _preview(vehicle)),
            notes={"track": which, "along": along},
        )

    return event


def follow_track(vehicle: Vehicle, tracks: Tracks) -> Event:
    """For `updates`: moves the goal on with the measured position, as `deploy` does."""

    def event(state: State) -> Change:
        sim, which = state.sim, state.notes["track"]
        measured = sim.read()[:, [sim.channels.index(name) for name in BASE_POSITION[:2]]]
        along = tracks.abreast(which, state.notes["along"], measured)
        return Change(goal=tracks.goal(which, along, _preview(vehicle)), notes={"along": along})

    return event


def off_centre(vehicle: Vehicle) -> Term:
    """How far the car's middle is from the centre line, in m."""
    return shared(lambda state: abs(_beside(vehicle, state.goal, state.qpos)[1]))


def track_speed(vehicle: Vehicle) -> Term:
    """How fast the place beside the car moves along the centre line, in m/s."""

    def term(state: State) -> Array:
        poses = state.last("qpos"), state.qpos
        before, after = (_beside(vehicle, state.last_goal, qpos)[0] for qpos in poses)
        return (after - before) / state.period

    return shared(term)


def rolled_over(vehicle: Vehicle) -> Term:
    """Whether it leans by over 45°."""
    return lambda state: quantities.up(state) @ vehicle.car.axes[2] < 0.7


def slip_angle(vehicle: Vehicle) -> Term:
    """Between the rear wheels and their way over the ground, in degrees. It fades out at rest."""

    def term(state: State) -> Array:
        ahead, aside, turning = car_velocity(vehicle)(state).T
        aside = aside - turning * vehicle.car.wheelbase / 2
        return state.xp.degrees(state.xp.arctan2(abs(aside), abs(ahead).clip(vehicle.pace / 5)))

    return term


def car_velocity(vehicle: Vehicle) -> Term:
    """(episodes, 3): of the car's middle, ahead and to the left, and its yaw rate."""

    def term(state: State) -> Array:
        spin, axes = state.qvel[:, 3:6], vehicle.car.axes
        own = quantities.base_velocity(state) + rotation.cross(spin, vehicle.car.middle @ axes)
        return state.xp.hstack([own @ axes[:2].T, spin @ axes[2:].T])

    return term


@wired_once
def measured_velocity(step: ControlStep) -> Signal:
    """The same, from the change of the measured pose."""
    position, forward = _pose(step)
    moved, turned = (_in_car_frame(x[0], x[1], forward) for x in (position.rate(), forward.rate()))
    return concat(moved, turned[1]).named("car_velocity")


@wired_once
def track_in_view(step: ControlStep) -> Signal:
    """How far each of the goal's points is ahead of the car's middle, then how far to its left."""
    position, forward = _pose(step)
    x, y = step.goal[::2] - position[0], step.goal[1::2] - position[1]
    return _in_car_frame(x, y, forward).named("track")


def steer_and_throttle(speed_limit: float, hint: Wired | None = None) -> Wired:
    """Action 0 steers, and action 1 speeds up or brakes, on top of any `hint` for the two.

    A fit's steering map is undone, wheels with servos of their own steer and turn as Ackermann's
    geometry has them, and the throttle fades out at `speed_limit` m/s. Other servos stay at home.
    """

    def command(step: ControlStep) -> Signal:
        vehicle, speed = Vehicle.of(step.robot), measured_velocity(step)[0]
        car, own, surge = vehicle.car, vehicle.driven, SURGE * vehicle.pace
        resisted = surge * np.sum(car.damping * car.per_metre**2)  # N that a speed servo gives
        # A torque motor spends throttle on holding its speed, so it needs more to overrule a hint.
        asked = (
            step.action[:2] * [1, 1 if resisted else 2] + hint(step) if hint else step.action[:2]
        )
        hinge = _through_steering_map(step, asked[0].clip(-1, 1) * vehicle.lock, vehicle.lock)
        spare = (speed_limit - speed) / surge
        throttle = concat(asked[1], spare).apply("least", size=1, columns=[[0, 1]]).clip(-1, 1)

        inside = car.sides[own] / car.wheelbase
        per_speed = (car.per_metre * car.damping / car.gain)[own]
        force = max(min(9.81 * vehicle.inertia, vehicle.push) - resisted, 0)
        strength = (car.gain * car.per_metre)[own] * car.motors.sum()
        per_force = np.divide(1, strength, np.zeros(len(strength)), where=strength != 0)
        target, per_turn = speed + throttle * surge, car.per_turn[own]
        push = throttle * force + speed * vehicle.drag * bool(resisted)  # It would sag otherwise.
        parts = concat(hinge, hinge * hinge, target, target * hinge, push)
        mixing = [per_turn, per_turn * inside, per_speed, -per_speed * inside, per_force]
        homes = {joint.name: joint.home for joint in step.robot.joints}
        rest = [homes[a.name] if a.mode == "position" else 0.0 for a in step.robot.driven]
        return parts @ np.array(mixing) + rest

    return command


def pure_pursuit(grip: float = 0.55) -> Wired:
    """A hint for `steer_and_throttle`: Coulter's pure pursuit, δ = atan(2 L y / d²), at a speed
    from which the car can slow to take each bend in view at `grip` g."""

    @wired_once
    def hint(step: ControlStep) -> Signal:
        vehicle, speed = Vehicle.of(step.robot), measured_velocity(step)[0]
        distances, seen = goal_distances(step.wires.goals), track_in_view(step)
        assert distances is not None
        x, y, gaps = seen[: len(distances)], seen[len(distances) :], np.diff(distances)
        ahead = (speed * (0.6 / vehicle.pace) + 0.8) * vehicle.radius
        passed = ((ahead[[0] * len(gaps)] - distances[:-1]) / gaps).clip(0, 1)
        chords, total = [part[1:] - part[:-1] for part in (x, y)], np.ones((len(gaps), 1))
        far, left = (part[0] + (passed * c) @ total for part, c in zip((x, y), chords, strict=True))
        far += vehicle.car.wheelbase / 2  # from the rear axle
        angle = left / (far * far + left * left).clip(1e-4, 1e6) * 2 * vehicle.car.wheelbase

        turns = [(c / gaps)[1:] - (c / gaps)[:-1] for c in chords]
        bend = (turns[0] * turns[0] + turns[1] * turns[1] + 1e-6).apply("sqrt")
        radii = bend.apply("reciprocal") * (gaps[1:] + gaps[:-1]) / 2
        slowing = 9.81 * (0.3 if vehicle.brakes else 0.2) * 2 * distances[:-2]
        squares = radii * 9.81 * grip + slowing
        wanted = squares.apply("least", size=1, columns=[range(len(squares))]).apply("sqrt")
        throttle = (wanted - speed) / (SURGE * vehicle.pace)
        return concat(angle / vehicle.lock, throttle).clip(-1.5, 1.5)

    return hint


def _preview(vehicle: Vehicle) -> np.ndarray:
    return (PREVIEW * vehicle.radius).round(3)


def _beside(vehicle: Vehicle, goal: Array, qpos: Array) -> tuple[Array, Array]:
    """The car's middle along and left of the parabola through a goal's first three points."""
    step, arm = _preview(vehicle)[1], vehicle.car.middle @ vehicle.car.axes
    first, second, third = (goal[:, k : k + 2] for k in (0, 2, 4))
    place = (qpos[:, :3] + rotation.rotate(qpos[:, 3:7], arm))[:, :2] - first
    bend = (first - 2 * second + third) / step**2
    start, along = (second - first) / step - bend * step / 2, 0 * place[:, :1]
    for _ in range(3):  # Newton's method
        way, away = start + bend * along, place - (start + bend * along / 2) * along
        slope = (way * way - away * bend).sum(axis=1, keepdims=True).clip(0.4)
        along = (along + (away * way).sum(axis=1, keepdims=True) / slope).clip(-2 * step, 4 * step)
    return along[:, 0], way[:, 0] * away[:, 1] - way[:, 1] * away[:, 0]


@wired_once
def _pose(step: ControlStep) -> tuple[Signal, Signal]:
    """The x and y of the car's middle, and of the way that it faces."""
    car, (ahead, left, yaw) = Vehicle.of(step.robot).car, _expected(step, tyres.TRACKER)
    back = step.read(BASE_QUAT).held() * [1, -1, -1, -1]
    facing = np.array([np.cos(yaw), -np.sin(yaw), 0]) @ car.axes
    forward = step.constant(facing).in_frame(back)[:2]
    x, y = car.middle[:2] - [ahead, left]
    return step.read(BASE_POSITION[:2]).held() + forward @ np.array([[x, y], [-y, x]]), forward


def _in_car_frame(x: Signal, y: Signal, forward: Signal) -> Signal:
    return concat(x * forward[0] + y * forward[1], y * forward[0] - x * forward[1])


def _through_steering_map(step: ControlStep, angle: Signal, lock: float) -> Signal:
    """The model's angle for this one, with full lock either way kept within reach."""
    ends = tyres.steering_map(np.array([-lock, 0, lock]), *_expected(step, tyres.STEERING))
    wanted = angle * (np.abs(ends).max() / lock) - ends[1]
    right, left = lock / np.diff(ends).clip(1e-3)
    return (wanted.clip(-1e3, 0) * right + wanted.clip(0, 1e3) * left).clip(-lock, lock)


def _expected(step: ControlStep, names: tuple[str, ...]) -> list[float]:
    """The fit's values, or else the model's."""
    fitted, catalog = step.world and step.world.population.fitted, step.scene.rig.catalog
    return [fitted[n] if fitted and n in fitted.names else catalog.value(n) for n in names]


@cache
def _unit_tracks(tightest: tuple[float, float]) -> np.ndarray:
    """Random curvatures, each moved by the least that closes its lap. Laps that touch are left."""
    rng, count, step = np.random.default_rng(0), 1024, LAP / POINTS
    kept = np.zeros((0, POINTS, 2))
    while len(kept) < TRAINED + UNSEEN:
        waves = rng.normal(size=(count, 9, 2)) @ [1, 1j] * [0, 0.3, 1, 1, 1, 1, 0.8, 0.6, 0.4]
        noise = np.fft.irfft(waves, POINTS)
        noise = (noise / noise.std(axis=1, keepdims=True) + 0.4) * rng.uniform(0.8, 2, (count, 1))
        most = 1 / rng.uniform(*tightest, (count, 1))
        for _ in range(7):  # Gauss-Newton, for one whole turn that ends where it began
            level = np.tanh(noise - np.tanh(noise / 0.6) * 0.6)  # flat about zero: the straights
            slope = most * step * (1 - level**2) * (np.tanh(noise / 0.6) ** 2 + 0.02)
            heading = np.cumsum(most * level, axis=1) * step
            path = np.cumsum(np.exp(1j * heading), axis=1) * step
            swing = 1j * (path[:, -1:] - path)
            miss = np.column_stack([heading[:, -1] - 2 * np.pi, path[:, -1].real, path[:, -1].imag])
            jacobian = np.stack([slope, slope * swing.real, slope * swing.imag], axis=1)
            pull = np.linalg.solve(jacobian @ jacobian.mT + 1e-6 * np.eye(3), miss[..., None])
            noise = noise - (jacobian.mT @ pull)[..., 0].clip(-0.7, 0.7)
        few, order = path[:, ::6], np.arange(POINTS // 6)
        distant = np.abs((order[:, None] - order + 16) % 32 - 16) > 3
        apart = np.abs(few[:, :, None] - few[:, None])[:, distant].min(axis=1)
        path = path[(np.abs(miss).max(axis=1) < 0.01) & (apart > 1.5)]
        path -= path.mean(axis=1, keepdims=True)
        mirror = rng.choice([-1, 1], (len(path), 1))
        kept = np.vstack([kept, np.stack([path.real, path.imag * mirror], axis=-1)])
    return kept[: TRAINED + UNSEEN]
