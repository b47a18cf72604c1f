"""The built-in tasks, and a user's own, against what the release 51cdbbe gave."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from robots import example
from tasks.pinning import CASES, ROBOTS, episodes

from realgap.env import TaskSettings
from realgap.env.environment import Environment, World
from realgap.sim.population import Population
from realgap.tasks.catalog import make_task

STORED = Path(__file__).parent / "stored"
PINNED = np.load(STORED / "episodes.npz")
COLD = int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)


@pytest.mark.parametrize("case", CASES)
def test_seeded_episodes_are_as_released(case):
    name = case.split(",")[0]
    settings = TaskSettings(**{"name": name} | CASES[case])
    task = make_task(example(name), settings, None, STORED)
    if (
        quick := task.quick_rig
    ) and quick.model.opt.disableflags & COLD:  # The release's was rougher.
        quick.model.opt.disableflags &= ~COLD
        quick.model.opt.solver, quick.model.opt.iterations = mujoco.mjtSolver.mjSOL_PGS, 12
    catalog, names = task.rig.catalog, PINNED[f"{case}/names"].tolist()
    assert task.interface.readings == tuple(PINNED[f"{case}/readings"])
    assert World.assumed(task).population.names == tuple(names)  # Checkpoints hold rows of them.
    if task.mirror or f"{case}/mirror" in PINNED:
        np.testing.assert_array_equal(task.mirror[0], PINNED[f"{case}/mirror"])
    interface = World(task, Population(catalog)).adapted().task.interface
    world = World(task, Population(catalog, catalog.parameters(names))).through(interface)
    for mode, length in (("test", None), ("training", 5.0)):
        found = episodes(Environment(world, ROBOTS, 0, length), PINNED[f"{case}/robots"] * 1.0)
        pinned = {
            k.rpartition("/")[2]: PINNED[k] for k in PINNED if k.startswith(f"{case}/{mode}/")
        }
        assert found.keys() == pinned.keys()
        # A push now shows in its own step, which the learner leaves out, and a tool's speed in
        # the first step.
        pushed = pinned["jolted"] > 0
        exempt = {"privileged": np.roll(pushed, 1, axis=0), "reward haste": pinned["good"] < 0}
        exempt["reward haste"][0] = True
        if ":" in settings.name:  # These were stale after a second `sim.start`.
            exempt["reward slide"] = exempt["privileged"] = pushed | exempt["privileged"]
            exempt["privileged"][0] = True
        loose = 0.03 if name == "insert" else 2e-3  # A gripped peg magnifies rounding.
        for key, values in pinned.items():
            kept = ~exempt.get(key, pushed & key.startswith("reward"))
            np.testing.assert_allclose(found[key][kept], values[kept], 2e-3, loose, err_msg=key)
