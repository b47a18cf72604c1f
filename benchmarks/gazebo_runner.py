"""The half of gazebo.py that runs in Gazebo's own Python: `python gazebo_runner.py FOLDER`.

It plays each episode of FOLDER/job.npz on the robot of FOLDER/world.sdf, and writes result.npz.
"""

import socket
import sys
from pathlib import Path
from typing import Any

import gz.math  # noqa: F401  It converts poses.
import numpy as np
from gz.sim import Joint, Link, Model, TestFixture, World, world_entity


def main(folder: Path) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Gazebo discovers by multicast, so it needs a namespace with only loopback.")
    job = dict(np.load(folder / "job.npz"))
    episodes, steps, _ = job["torques"].shape
    positions, joints, links = [], [], []
    places = []

    def before(info: Any, state: Any) -> None:
        if not joints:
            robot = Model(World(world_entity(state)).model_by_name(state, "robot"))
            joints.extend(Joint(robot.joint_by_name(state, str(name))) for name in job["joints"])
            links.append(Link(robot.canonical_link(state)))
            for joint in joints:
                joint.enable_position_check(state, True)
        episode, step = divmod(len(positions), steps)
        for k, joint in enumerate(joints):
            if step == 0:
                joint.reset_position(state, [job["position"][episode, k]])
                joint.reset_velocity(state, [job["velocity"][episode, k]])
            if not np.isnan(torque := job["torques"][episode, step, k]):
                joint.set_force(state, [torque])

    def after(info: Any, state: Any) -> None:
        positions.append([joint.position(state)[0] for joint in joints])
        if len(positions) == episodes * steps:
            pose = links[0].world_pose(state)
            places.extend([pose.x(), pose.y(), pose.z()])

    fixture = TestFixture(str(folder / "world.sdf"))
    fixture.on_pre_update(before)
    fixture.on_post_update(after)
    fixture.finalize()
    fixture.server().run(True, episodes * steps, False)
    np.savez(
        folder / "result.npz", positions=np.reshape(positions, (episodes, steps, -1)), base=places
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
