"""realgap writes simulated demonstrations, LeRobot trains a small ACT, and realgap validates that.

    python benchmarks/lerobot_round_trip.py [UPDATES]

It needs the extra `lerobot`. The demonstrator is the clone of `imitation.py pictures --seeds 0`.
"""

import shutil
import subprocess
import sys

import imitation
import numpy as np
import torch
from common import WORK, kept

# Imported once Mesa's OpenGL has drawn, these can end the process.
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.factory import make_pre_post_processors

import realgap
from realgap.logs.pictures import VideoReader, find_video
from realgap.project.lerobot import checkpoint, units_of
from realgap.project.recordings import load_logs
from realgap.project.settings import with_values
from realgap.project.world import world

HOME, EPISODES, TRIALS = WORK / "lerobot", 24, 24
CAMERA = "observation.images.wrist"
SMALL = {"dim_model": 64, "dim_feedforward": 128, "n_heads": 4, "n_encoder_layers": 1}
SMALL |= {"chunk_size": 20, "n_action_steps": 10}


def written() -> realgap.Project:
    kept("imitation/pictures_0", lambda: imitation.sighted(0))
    if not (HOME / "project").exists():
        shutil.copytree(imitation.HOME / "pictures_0", HOME / "project")
    project = realgap.Project(HOME / "project")
    file = project.path / "realgap.toml"
    file.write_text(with_values(file, {"validate": {"trials": TRIALS, "gate_only": True}}))
    if not (HOME / "set").exists():
        project.demonstrate(HOME / "set", EPISODES)
    return project.reload()


def loaded(project: realgap.Project) -> None:
    """LeRobot's loader and realgap's reader must find the same in the data set."""
    theirs, units = LeRobotDataset("local/set", HOME / "set"), units_of(project)
    log = load_logs(project, [HOME / "set"])[1]
    row = theirs[len(log.time) + 7]
    ours = units.theirs(log.table([f"{joint}.position" for joint in units.joints])[7])
    np.testing.assert_allclose(row["observation.state"], ours, atol=1e-3)
    picture = VideoReader(lambda x: x / 255).read(find_video(log), log)[1][7]
    np.testing.assert_allclose(row[CAMERA].permute(1, 2, 0), picture, atol=1e-3)
    print(f"LeRobot opens {theirs.num_episodes} episodes of the task {row['task']!r}.", flush=True)


def trained(updates: int) -> None:
    options = {"dataset.repo_id": "local/set", "dataset.root": HOME / "set", "steps": updates}
    options |= {"output_dir": HOME / "act", "batch_size": 8, "num_workers": 0, "log_freq": 50}
    policy = {"type": "act", "device": "cpu", "push_to_hub": "false", "use_vae": "false", **SMALL}
    policy |= {"pretrained_backbone_weights": "null", "optimizer_lr": 1e-3}
    options |= {f"policy.{name}": value for name, value in policy.items()}
    script = [sys.executable, "-m", "lerobot.scripts.lerobot_train"]
    if not (HOME / "act").exists():
        subprocess.run([*script, *(f"--{k}={x}" for k, x in options.items())], check=True)


def answered(project: realgap.Project) -> None:
    """On a recorded step, the controller must give what LeRobot's own inference does."""
    folder, units = HOME / "act/checkpoints/last/pretrained_model", units_of(project)
    row, policy = LeRobotDataset("local/set", HOME / "set")[30], ACTPolicy.from_pretrained(folder)
    before, after = make_pre_post_processors(policy.config, str(folder))
    with torch.inference_mode():
        seen = {key: row[key] for key in ("observation.state", CAMERA)}
        wanted = after(policy.select_action(before(seen))).numpy()
    readings = units.ours(row["observation.state"].numpy()[None])
    step = checkpoint(project, world(project).task, HOME / "act")(1).step
    found = units.theirs(step(readings, None, row[CAMERA].permute(1, 2, 0).numpy()[None]))
    np.testing.assert_allclose(found, wanted, atol=1e-3)
    print(f"realgap's command is within {abs(found - wanted).max():.1e} of LeRobot's.", flush=True)


if __name__ == "__main__":
    it = written()
    loaded(it)
    trained(int(sys.argv[1]) if sys.argv[1:] else 100)
    answered(it)
    print(it.validate(controller=str(HOME / "act")).metrics)
