"""An interface that needs no task: the joints in, and their commands out."""

from collections.abc import Sequence

import numpy as np

from realgap.core.errors import InputError
from realgap.core.interface import Interface, Wiring
from realgap.core.robot import Robot
from realgap.core.vision import Shape
from realgap.learn.imitate.demonstrations import Demonstration, servo_arm, spans

# s. The way that a joint has lately gone tells a path's going from its coming back. Its present
# speed would tell that too, but a network would copy it and learn nothing else.
RECALLED = (0.3, 1.5)
ROOM = 0.03  # of a command's range: a stride exceeds the demonstrations', for corrections


def joint_space(
    robot: Robot,
    goals: Sequence[str] = (),
    image: Shape | None = None,
    demos: Sequence[Demonstration] = (),
) -> Interface:
    """A servo moves from where it is, by strides that suit `demos`.

    Those are read through the interface that this gives without them.
    """
    if not robot.driven or not robot.joints:
        raise InputError(
            "Without a task, only a robot with driven joints can be cloned. Set `name` under "
            "[task] in realgap.toml, or check `passive` and `control`."
        )
    joints, (least, most) = [joint.name for joint in robot.joints], robot.limits
    commands = [f"{actuator.name}.command" for actuator in robot.driven]
    wires = Wiring([f"{joint}.position" for joint in joints], goals, commands, robot.period, image)
    position = wires.name(wires.held(wires.read(wires.channels)), "position")
    velocity = wires.rate(position)
    observed = [position, *(wires.low_pass(velocity, time) for time in RECALLED)]
    observed += [velocity] * (not servo_arm(robot)) + ["goal"] * bool(goals)
    following = np.array(
        [[a.mode == "position" and a.name == joint for a in robot.driven] for joint in joints]
    )
    middle = np.where(following.any(axis=0), 0, (least + most) / 2)
    stride = (most - least) / 2
    if demos:
        leads = np.vstack([(s.commands - s.readings @ following)[s.usable] for s in demos])
        needed = np.quantile(abs(leads), 0.999, axis=0) + ROOM * spans(robot)
        stride = np.where(following.any(axis=0), needed, stride)
    base = wires.apply("dense", position, size=len(commands), weight=following, bias=middle)
    command = wires.apply("add", base, wires.scale("applied", stride))
    return wires.finish(observed, command, least, most)
