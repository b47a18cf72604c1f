"""Runs the mjlab recipe of docs/simulators.md on an export: `python mjlab_task.py EXPORT`.

It needs mjlab and not realgap, since the two want different versions of MuJoCo. It fails if a
world's value is outside its range in ranges.json, or if the worlds do not fill that range.
"""

import re
import sys
from pathlib import Path

import torch
from mjlab.envs import ManagerBasedRlEnv, ManagerBasedRlEnvCfg
from mjlab.envs.mdp import joint_pos_rel
from mjlab.managers import ObservationGroupCfg, ObservationTermCfg
from mjlab.scene import SceneCfg
from mjlab.sim import MujocoCfg, SimulationCfg

WORLDS = 64
PAGE = Path(__file__).parents[1] / "docs" / "simulators.md"


def main(export: str) -> None:
    blocks, recipe = re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text("utf-8")), {}
    exec("\n".join(blocks[:2]).replace('Path("export")', f"Path({export!r})"), recipe)
    settings = ManagerBasedRlEnvCfg(
        scene=SceneCfg(entities={"robot": recipe["robot"]}, num_envs=WORLDS),
        observations={"actor": ObservationGroupCfg({"at": ObservationTermCfg(func=joint_pos_rel)})},
        sim=SimulationCfg(mujoco=MujocoCfg(timestep=recipe["DT"], disableflags=("contact",))),
        decimation=4,
        episode_length_s=10,
        seed=0,
    )
    settings.events |= recipe["events"]
    env = ManagerBasedRlEnv(settings, device="cpu")
    env.reset()
    robot, model, worlds = env.scene["robot"], env.sim.mj_model, env.sim.model
    robot.set_joint_position_target(torch.full((WORLDS, robot.num_joints), 0.5))
    robot.set_joint_effort_target(torch.full((WORLDS, robot.num_joints), 0.5))
    for _ in range(10):
        seen = env.step(torch.zeros(WORLDS, 0))[0]["actor"]
    assert seen.isfinite().all() and seen.std(dim=0).min() > 0, "The worlds must move apart."

    drawn = {
        f"body/{b}/mass": worlds.body_mass[:, model.body(f"robot/{b}").id] for b in recipe["bodies"]
    }
    for joint, drive in recipe["about"]["drives"].items():
        dof = int(model.joint(f"robot/{joint}").dofadr[0])
        drawn[f"joint/{joint}/friction"] = worlds.dof_frictionloss[:, dof]
        drawn[f"joint/{joint}/damping"] = worlds.dof_damping[:, dof]
        drawn[f"joint/{joint}/armature"] = worlds.dof_armature[:, dof]
        if drive["mode"] == "position" and (gain := recipe["ranges"].get(f"motor/{joint}/gain")):
            kp = worlds.actuator_gainprm[:, model.actuator(f"robot/{joint}").id, 0]
            drawn[f"motor/{joint}/gain"] = kp / drive["kp"] * gain["value"]
    for name in sorted(drawn.keys() & recipe["ranges"].keys()):
        stated, least, most = recipe["ranges"][name], drawn[name].min(), drawn[name].max()
        low, high = stated["low"], stated["high"]
        print(f"{name}: {least:.4g} to {most:.4g}, of {low:.4g} to {high:.4g}")
        assert low - 1e-4 * high <= least and most <= 1.0001 * high
        assert most - least >= 0.7 * (high - low)


if __name__ == "__main__":
    main(sys.argv[1])
