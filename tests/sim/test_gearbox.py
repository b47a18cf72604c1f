"""Backlash and twist under impacts."""

import numpy as np
from robots import ROD, example, from_text

from realgap.sim.ground import add_floor
from realgap.sim.rig import Rig
from realgap.sim.simulator import Simulator


def loose(robot, scene, compliances):
    values = {"backlash": 0.01, "compliance": compliances, "twist_damping": 0.05, "armature": 0.01}
    names = [f"joint/{joint.name}/{kind}" for joint in robot.joints for kind in values]
    rows = np.column_stack(np.broadcast_arrays(*values.values()))
    sim = Simulator(Rig(robot, scene=scene), names, len(rows), ())
    sim.set_parameters(np.tile(rows, len(robot.joints)))
    sim.reset()
    return sim


def test_a_dropped_quadruped_with_stiff_loose_gears_lands_and_comes_to_rest():
    sim = loose(example("walk"), add_floor, [1e-5, 1e-4, 1e-3])
    standing = sim.qpos[0, 2]
    sim.qpos[:, 2] += 0.1
    for _ in range(100):
        sim.apply(np.tile(sim.rig.home[sim.rig.qpos], (sim.count, 1)))
    assert not sim.diverged().any()
    np.testing.assert_allclose(sim.qpos[:, 2], standing, rtol=0.15)
    assert np.abs(sim.qvel[:, :3]).max() < 0.05


def test_in_free_space_a_gearbox_moves_as_it_did_when_it_was_fitted():
    fitted, trained = (loose(from_text(ROD), s, [1e-5, 1e-2]) for s in (None, lambda spec: None))
    assert trained.drive.collides and not fitted.drive.collides
    for step in range(50):
        for sim in (fitted, trained):
            sim.apply(np.full((2, 1), np.sin(step / 3)))
    assert np.abs(fitted.qpos[:, fitted.rig.gap_qpos]).min() > 1e-3
    np.testing.assert_allclose(trained.qpos, fitted.qpos, atol=1e-8)
