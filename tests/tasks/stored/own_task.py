"""A user's task for the release 51cdbbe. It assigns in place, branches, and uses `sim.batch`."""

from dataclasses import replace

import numpy as np

from realgap.tasks import State, Task, built_in


def strain(state: State):
    force = np.abs(state.sim.batch.actuator_force).sum(axis=1)
    force[force < 1] = 0
    if state.time.max() < 0.1:
        return 0 * force
    return force


def low_walk(robot, settings, timestep) -> Task:
    task = built_in("walk", robot, settings, timestep)

    def start(state, ids):
        task.start(state, ids)
        qpos, qvel = state.poses(ids)
        qvel[:, 0] = state.rng.uniform(0, 0.3, len(ids))
        state.sim.start(ids, qpos, qvel)
        state.goal[ids] = [0.4, 0, 0]

    def update(state):
        task.update(state)
        state.goal[:] = [0.4, 0, 0]
        for k in range(len(state.step)):
            if state.step[k] == 5 + k:
                state.sim.qvel[k, 1] += 0.2
                state.jolted[k] = True

    return replace(
        task,
        start=start,
        update=update,
        terms={**task.terms, "strain": (-0.01, strain)},
        good=lambda state: state.sim.qpos[:, 2] > 0.2,
        hold=0.1,
        criterion="it stays up",
    )
