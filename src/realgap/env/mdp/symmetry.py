"""Mirror symmetry, which lets one side of a robot learn from the other."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from realgap.core.interface import Interface
from realgap.core.program import run
from realgap.env import anatomy
from realgap.env.imu import mirrored_imu
from realgap.sim import lidar
from realgap.sim.scene import Scene

REVERSED = {"gyro_x", "gyro_z", "quat_x", "quat_z", "accel_y"}
REVERSED |= {"velocity_y", "yaw_rate", "position_y", "y", "yaw"}
Mirror = tuple[np.ndarray, np.ndarray] | None  # matrices, for an observation and for an action
Symmetry = Callable[[Scene, Interface], Mirror]


def left_right(twins: Mapping[str, str] = {}, actions: Sequence[int] | None = None) -> Symmetry:
    """The x-z plane. Actions mirror as their joints' `twins` do, or change sign as `actions` say.

    It is left out if the observation does not mirror.
    """

    def mirror(scene: Scene, interface: Interface) -> Mirror:
        names = [joint.name for joint in scene.robot.joints] if twins else []
        joints = names, anatomy.joint_mirror(scene.robot, twins)
        lists = interface.readings, interface.goals, interface.commands
        readings, goal, action = (_channel_mirror(channels, *joints) for channels in lists)
        if actions:
            action = np.diag([*actions, *[1] * (len(action) - len(actions))])
        readings = mirrored_imu(scene.rig, interface.readings, readings)
        return _observation_mirror(interface, readings, goal, action)

    return mirror


def negated(scene: Scene, interface: Interface) -> Mirror:
    """All readings and actions change sign, as a pendulum's may, if their limits allow."""
    (low, high), (least, most) = scene.robot.ranges, scene.limits
    if not np.allclose([*low, *least], [*-high, *-most]):
        return None
    lists = interface.readings, interface.goals, interface.commands
    return _observation_mirror(interface, *(-np.eye(len(names)) for names in lists))


def _channel_mirror(
    channels: Sequence[str], joints: Sequence[str], mirror: np.ndarray
) -> np.ndarray:
    """The matrix that mirrors these channels in the x-z plane, given the one for the joints."""
    matrix = np.zeros((len(channels), len(channels)))
    for k, channel in enumerate(channels):
        thing, _, quantity = channel.rpartition(".")
        if thing in joints:
            row = mirror[joints.index(thing)]
            twin = f"{joints[np.abs(row).argmax()]}.{quantity}"
            matrix[k, channels.index(twin) if twin in channels else k] = row.sum()
        elif thing == "lidar":
            matrix[k, channels.index(lidar.CHANNELS[-lidar.CHANNELS.index(channel)])] = 1
        else:
            matrix[k, k] = -1 if quantity in REVERSED else 1
    return matrix


def _observation_mirror(
    interface: Interface, readings: np.ndarray, goal: np.ndarray, action: np.ndarray
) -> Mirror:
    """The matrices that mirror an observation and an action, or None if no matrix does.

    The arguments mirror their values, as `values @ matrix`. The interface is run on random
    inputs and on their mirror images, and its outputs are matched column by column.
    """
    rng, count = np.random.default_rng(0), 64
    memory = np.zeros((2, count, interface.memory_size), np.float32)
    for step in interface.observe:
        if step.kind == "fraction":  # In a mirrored gait the other feet step: half a turn later.
            turns = next(o for o in interface.observe if o.output == step.inputs[0]).inputs[0]
            slot = next(o for o in interface.observe if o.output == turns).constants["columns"]
            memory[0][:, slot] = rng.random((count, 1))
            memory[1][:, slot] = memory[0][:, slot] + 0.5
    for _ in range(1 + interface.memory_size // max(len(action), 1)):
        given = [rng.uniform(-0.9, 0.9, (count, len(m))) for m in (readings, goal, action)]
        images = [x @ m for x, m in zip(given, (readings, goal, action), strict=True)]
        seen = []
        for side, (read, aim, act) in enumerate((given, images)):
            values = interface.look(read, aim, memory[side]) | {"action": act.astype(np.float32)}
            seen.append(values["observation"])
            memory[side] = run(interface.act, values)["next_memory"]
    matrix = np.zeros((seen[0].shape[1],) * 2, np.float32)
    for column, image in enumerate(seen[1].T):
        misses = np.abs(np.stack([seen[0], -seen[0]]) - image[:, None]).max(axis=1)
        sign, source = np.unravel_index(misses.argmin(), misses.shape)
        # What is worked out from a model's masses mirrors only as well as they do.
        if misses.min() > max(0.02 * (1 + np.abs(image).max()), 0.15 * np.ptp(image)):
            return None
        matrix[source, column] = -1 if sign else 1
    return matrix, action.astype(np.float32)
