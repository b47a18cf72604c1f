"""Offer a simulated robot over a driver's wire protocol."""

from collections.abc import Mapping

from realgap.core.errors import InputError
from realgap.project.folder import Folder
from realgap.project.hardware import robot_setup


def serve(
    project: Folder,
    port: int | None = 9870,
    host: str = "127.0.0.1",
    seed: int = 0,
    changes: Mapping[str, float] = {},
    stand: bool = False,
    lockstep: bool = False,
    kind: str | None = None,
) -> None:
    """Until interrupted. With no `port`, on a pseudo-terminal. First it says the address.

    A `kind`, such as "ros2", speaks that robot's protocol in place of realgap's own.
    """
    from realgap.emulator.body import Body
    from realgap.emulator.firmware import Firmware
    from realgap.emulator.server import emulate, listen
    from realgap.project.emulation import emulated_robot

    if kind and lockstep:
        raise InputError(f"A {kind} robot moves in real time. Leave out --lockstep.")
    robot = emulated_robot(project.reload(), seed, changes, stand, fine=bool(kind))
    if kind:
        return emulate(kind, Body(robot, project.say), robot_setup(project), host)
    listen(Firmware(robot, robot_setup(project), lockstep, project.say), host, port)
