"""Seeded episodes of each task, to be compared with those that the release 51cdbbe gave."""

import numpy as np

ROBOTS, STEPS = 4, 12
CASES = {
    "swing-up": {},
    "reach": {},
    "reach, with history": {"history": 2, "channels": ["*.position"]},
    "walk": {},
    "walk, rough": {"terrain": "rough"},
    "fly": {},
    "navigate": {},
    "lift": {},
    "lift, by joints": {"commands": "joint"},
    "insert": {},
    "walk, a user's own": {"name": "own_task.py:low_walk"},
}


def episodes(env, robots):
    """What each step gave, on these robots and under seeded actions."""
    env.state.rng, env.sim.rng = np.random.default_rng(3).spawn(2)
    env.restart(env.sim.everyone, robots)
    rng, rows = np.random.default_rng(0), []
    for _ in range(STEPS):
        row = {"observation": env.observation.copy(), "privileged": env.task.privileged(env.state)}
        outcome = env.step(rng.normal(0, 0.3, env.state.action.shape).astype(np.float32))
        row |= {"command": env.command, "qpos": env.sim.qpos, "goal": env.state.goal}
        row |= {"failed": outcome.failed, "good": env.state.good_for, "jolted": env.state.perturbed}
        row |= {f"reward {name}": term for name, term in outcome.terms.items()}
        rows.append({name: np.array(value, np.float32) for name, value in row.items()})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
