"""Whether quaternions, gyro and accelerometer tell the same story."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from realgap.core.log import ACCEL, BASE_POSITION, BASE_QUAT, GYRO, IMU_QUAT, Log
from realgap.diagnose.balance import Dynamics
from realgap.diagnose.finding import Finding, listing, setting
from realgap.logs.physics import ZDown, find_z_down

GRAVITY = 9.81  # m/s²
SMOOTHING = 0.06  # s
LONGEST = 300.0  # s of each log that are compared
ORDERS = ("wxyz", "xyzw", "zwxy")  # what the channels w, x, y, z may really hold
# Every way to relabel three axes, those that change least first.
FRAMES = sorted(
    (np.eye(3)[list(o)] * s for o in permutations(range(3)) for s in product((1, -1), repeat=3)),
    key=lambda frame: -np.trace(frame),
)


def check_attitude(dynamics: Dynamics, logs: Sequence[Log]) -> Iterator[Finding]:
    model, mount = dynamics.model, dynamics.mount
    on_base = not dynamics.robot.floating or (
        model.body_weldid[model.site("imu").bodyid[0]] == model.jnt_bodyid[0]
    )
    rotors = [a.name for a in dynamics.robot.actuators if a.mode == "rotor"]
    for log in logs:
        yield from _throttles(rotors, log)
        if len(log.time) < 50:
            continue
        step = max(float(np.median(np.diff(log.time))), 0.005)
        grid = log.time[0] + np.arange(0, min(log.duration, LONGEST), step)
        if len(grid) < 50:
            continue
        gyro, accel, place = (_smooth(log, group, grid) for group in (GYRO, ACCEL, BASE_POSITION))
        if accel is not None and (size := np.median(np.linalg.norm(accel, axis=1))) > 0:
            if not 0.5 < size / GRAVITY < 2:
                yield _accel_unit(log, float(size))
            accel = accel * GRAVITY / size
        force = np.tile([0.0, 0.0, GRAVITY], (len(grid), 1))  # what an accelerometer feels
        if place is not None:
            motion = np.gradient(np.gradient(place, step, axis=0), step, axis=0)
            force += motion if np.median(np.abs(motion)) < GRAVITY else 0
        if accel is None and rotors and on_base:  # thrust is along the base's z axis
            accel = np.linalg.norm(force, axis=1, keepdims=True) * mount[2]
        found = list(_compare(log, "imu", IMU_QUAT, grid, np.eye(3), gyro, accel, force))
        if on_base:  # else a joint turns the IMU against the base
            found += _compare(log, "base", BASE_QUAT, grid, mount, gyro, accel, force)
        misordered = any((f.kind, f.severity) == ("quaternion", "fault") for f in found)
        down = find_z_down(log, dynamics.robot, mount)
        if down.channels and not misordered:
            yield _z_down(log, down)
            found = [finding for finding in found if finding.kind == "unit"]
        yield from found


def _z_down(log: Log, down: ZDown) -> Finding:
    groups = listing(dict.fromkeys(channel[:-2] for channel in down.channels), 9)
    message = (
        f"In {log.name}, z {'is' if down.certain else 'seems to be'} down in {groups}, as in "
        f"north-east-down, where realgap has z up: {down.reason}."
    )
    fix = setting("signs", [f'"{channel}" = -1' for channel in down.channels])
    if not down.certain and BASE_POSITION[2] in down.channels:
        fix += f' If z is up, give the floor\'s height as "{BASE_POSITION[2]}" under [logs.zeros].'
    return Finding("frame", "fault", down.channels[0].partition(".")[0], message, fix)


def _throttles(rotors: Sequence[str], log: Log) -> Iterator[Finding]:
    for name in rotors:
        if log.has(channel := f"{name}.command") and (top := log.samples(channel)[1].max()) > 1.5:
            message = f"{channel} reaches {top:.5g} in {log.name}, but full throttle is 1."
            full = next((full for full in (100, 255, 65535) if top <= full), top)
            fix = setting("units", [f'"{channel}" = {1 / full:.6g}'])
            yield Finding("unit", "fault", name, message, f"{fix} That is if full is {full:.5g}.")


def _accel_unit(log: Log, size: float) -> Finding:
    message = f"imu.accel is usually {size:.3g} long in {log.name}, where gravity gives 9.81."
    if 0.85 < size < 1.15 or size > 2 * GRAVITY:
        unit = '"g"' if size < 2 else f"{GRAVITY / size:.3g}"
        return Finding(
            "unit", "fault", "imu", message, setting("units", [f'"imu.accel_*" = {unit}'])
        )
    return Finding("unit", "note", "imu", message, "Log the reading with gravity left in, in m/s².")


def _smooth(log: Log, group: Sequence[str], grid: np.ndarray) -> np.ndarray | None:
    if not all(log.has(channel) for channel in group):
        return None
    table = np.column_stack([np.interp(grid, *log.samples(channel)) for channel in group])
    return _blur(table, grid)


def _blur(table: np.ndarray, grid: np.ndarray) -> np.ndarray:
    return gaussian_filter1d(table, SMOOTHING / (grid[1] - grid[0]), axis=0, mode="nearest")


def _misfit(measured: np.ndarray | None, expected: np.ndarray, floor: float) -> float:
    """0 if they are equal, 1 if unrelated. Signals below `floor` count for little."""
    if measured is None:
        return 0.0
    power = np.mean(np.sum(measured**2 + expected**2, axis=1)) + floor**2
    return float(np.mean(np.sum((measured - expected) ** 2, axis=1)) / power)


def _compare(
    log: Log,
    thing: str,
    group: Sequence[str],
    grid: np.ndarray,
    mount: np.ndarray,
    gyro: np.ndarray | None,
    accel: np.ndarray | None,
    force: np.ndarray,
) -> Iterator[Finding]:
    quats = log.table(group)
    rows = np.isfinite(quats).all(axis=1) & quats.any(axis=1)
    if rows.sum() < 20:
        return
    time, quats = log.time[rows], quats[rows]
    if abs((length := np.median(np.linalg.norm(quats, axis=1))) - 1) > 0.05:
        message = f"{thing}.quat has length {length:.3g} in {log.name}, so it is not a rotation."
        yield Finding("quaternion", "fault", thing, message, "Check its columns in [logs.columns].")
        return
    quats = quats[np.searchsorted(time, grid).clip(max=len(time) - 1)]

    def expected(order: str) -> tuple[np.ndarray, np.ndarray]:
        """The gyro and the accelerometer that this order of the quaternion implies."""
        turn = Rotation.from_quat(quats[:, [order.index(k) for k in "xyzw"]])
        rate = (turn[:-1].inv() * turn[1:]).as_rotvec() / (grid[1] - grid[0])
        rate = np.vstack([rate, rate[-1]])
        return _blur(rate @ mount, grid), _blur(turn.inv().apply(force) @ mount, grid)

    implied = {order: expected(order) for order in ORDERS}
    if gyro is not None:
        ratio = np.linalg.norm(gyro - gyro.mean(0)) / (np.linalg.norm(implied["wxyz"][0]) + 1e-9)
        if 25 < ratio < 120 and gyro.std(axis=0).max() > 2:
            message = f"imu.gyro is {ratio:.0f} times the turning of {thing}.quat in {log.name}."
            yield Finding(
                "unit", "fault", "imu", message, setting("units", ['"imu.gyro_*" = "deg/s"'])
            )
            gyro = np.radians(gyro)

    def misfits(order: str, frame: np.ndarray) -> np.ndarray:
        rate, felt = implied[order]
        return np.array([_misfit(gyro, rate @ frame.T, 0.1), _misfit(accel, felt @ frame.T, 1.0)])

    as_logged = misfits("wxyz", FRAMES[0])
    by_order = {order: misfits(order, FRAMES[0]).sum() for order in ORDERS[1:]}
    order = min(by_order, key=lambda order: by_order[order])
    by_frame = np.array([misfits("wxyz", frame) for frame in FRAMES])
    decisive = min(as_logged.sum() / 3 - 0.03, 0.3)
    if by_order[order] < min(decisive, 1.5 * by_frame.sum(axis=1).min() + 0.01):
        message = f"{thing}.quat agrees with the other sensors in {log.name} only as {order}."
        fix = setting("quaternion_order", [f'{thing} = "{order}"'])
        yield Finding("quaternion", "fault", thing, message, fix)
    elif by_frame.min(axis=0).sum() < decisive:
        yield _frame(log, thing, by_frame)
    elif as_logged.sum() > 0.4:
        message = f"{thing}.quat disagrees with the IMU in {log.name}; the cause is undecidable."
        fix = "Check that it turns the sensor's axes into the world's, z up, on the same clock."
        yield Finding("frame", "note", thing, message, fix)
    elif by_order[order] < 2 * as_logged.sum() + 0.03:
        message = f"Undecidable from {log.name}: whether {thing}.quat is in the order w, x, y, z."
        fix = "Log the gyro and the accelerometer too, while the robot tilts about each axis."
        yield Finding("quaternion", "note", thing, message, fix)


def _frame(log: Log, thing: str, misfits: np.ndarray) -> Finding:
    """`misfits` is (frames, 2), for the gyro and the accelerometer."""
    together = misfits.sum(axis=1)
    shared = together.min() < 1.2 * misfits.min(axis=0).sum() + 0.01
    renames, signs, claims = [], [], []
    for column, group in zip(misfits.T, (GYRO, ACCEL), strict=True):
        scores = together if shared else column
        frame = FRAMES[int(np.argmax(scores <= 1.05 * scores.min() + 1e-4))]
        if not column.any() or np.trace(frame) == 3:
            continue
        axes = np.abs(frame).argmax(axis=1)
        renames += [f'"{group[k]}" = "{group[axis]}"' for k, axis in enumerate(axes) if k != axis]
        signs += [f'"{group[axis]}" = -1' for k, axis in enumerate(axes) if frame[k, axis] < 0]
        really = ", ".join("-" * int(frame[k, a] < 0) + "xyz"[a] for k, a in enumerate(axes))
        claims.append(f"x, y, z of {group[0][:-2]} are really {really}")
    message = f"In {log.name}, by {thing}.quat, {' and '.join(claims)}."
    fixes = [setting(t, lines) for t, lines in (("rename", renames), ("signs", signs)) if lines]
    return Finding("frame", "fault", "imu", message, " ".join(fixes))
