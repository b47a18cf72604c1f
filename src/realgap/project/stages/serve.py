"""Offer a simulated robot over the protocol."""

from collections.abc import Mapping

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
) -> None:
    """Until interrupted. With no `port`, on a pseudo-terminal. First it says the address."""
    from realgap.emulator.firmware import Firmware
    from realgap.emulator.server import listen
    from realgap.project.emulation import emulated_robot

    robot = emulated_robot(project.reload(), seed, changes, stand)
    listen(Firmware(robot, robot_setup(project), lockstep, project.say), host, port)
