import json
import shutil

import cv2
import mujoco
import numpy as np
import pytest

import realgap
from realgap.core.errors import InputError
from realgap.core.log import Log
from realgap.core.policy import Policy
from realgap.core.program import run
from realgap.demo import EXAMPLES
from realgap.logs import write_log

JOINTS, PERIOD = ("waist", "shoulder", "elbow", "wrist"), 0.04
# Going home through `reach`'s interface, which a few updates learn.
TASK = """
from dataclasses import replace
from realgap.tasks import built_in

def brief(robot, settings, timestep):
    task = built_in("reach", robot, settings, timestep)
    good = lambda state: abs(state.sim.position).max(axis=1) < 0.15
    def start(state, ids):
        task.start(state, ids)
        state.goal[ids] = 0.2, 0, 0.2
    return replace(task, seconds=0.8, hold=0.1, good=good, start=start)
"""
DRIVER = f"""
import mujoco

class Arm:
    channels = tuple(joint + ".position" for joint in {JOINTS})
    commands, lockstep = tuple(joint + ".command" for joint in {JOINTS}), True

    def __init__(self, setup):
        self.model = mujoco.MjModel.from_xml_path({str(EXAMPLES / "arm.xml")!r})
        self.data = mujoco.MjData(self.model)
    def reset(self): pass
    def close(self): pass
    def read(self): return self.data.qpos[None].copy()
    def apply(self, command):
        self.data.ctrl = command[0]
        mujoco.mj_step(self.model, self.data, round({PERIOD} / self.model.opt.timestep))
"""


def project(folder, said=None, **tables):
    realgap.init(EXAMPLES / "arm.xml", folder, rate=1 / PERIOD, say=lambda text: None)
    (folder / "arm.py").write_text(DRIVER)
    for table, lines in tables.items():
        edit(folder, table, lines)
    return realgap.Project(folder, (said if said is not None else []).append)


def edit(folder, table, lines):
    file = folder / "realgap.toml"
    file.write_text(file.read_text().replace(f"\n[{table}]\n", f"\n[{table}]\n{lines}\n"))


def moved(control, steps, start=0.0):
    """(steps, joints) of positions and commands, in plain MuJoCo."""
    model = mujoco.MjModel.from_xml_path(str(EXAMPLES / "arm.xml"))
    data, rows = mujoco.MjData(model), []
    data.qpos = start
    for step in range(steps):
        data.ctrl = control(step * PERIOD, data.qpos.copy())
        rows.append([data.qpos.copy(), data.ctrl.copy()])
        mujoco.mj_step(model, data, round(PERIOD / model.opt.timestep))
    return np.swapaxes(rows, 0, 1)


def record(file, control, steps, start=0.0):
    positions, commands = moved(control, steps, start)
    own = {"position": positions, "command": commands}
    channels = {f"{j}.{q}": x[:, k] for q, x in own.items() for k, j in enumerate(JOINTS)}
    write_log(Log("", PERIOD * np.arange(steps), channels), file)


def played(policy, steps, image=None):
    memory = np.zeros((1, policy.interface.memory_size))

    def control(time, position):
        nonlocal memory
        command, memory = policy.step(position[None], np.zeros((1, 0)), memory, image)
        return command[0]

    return moved(control, steps)[0]


def towards(place, seconds=0.6):
    return lambda time, position: min(time / seconds, 1) * np.array([place, 0, 0, 0])


@pytest.fixture(scope="module")
def waving(tmp_path_factory):
    """With no task: after a wait, the arm swings out and comes back the way it went."""
    folder, said = tmp_path_factory.mktemp("waving"), []
    for k, (wait, seconds) in enumerate([(0.9, 2), (0.5, 2.2), (1.2, 1.8), (0.7, 2.1)]):

        def wave(time, position, wait=wait, seconds=seconds):
            return np.sin(np.pi * np.clip((time - wait) / seconds, 0, 1)) * np.r_[1, 0.3, -0.5, 0]

        record(folder / f"takes/{k}.csv", wave, round((wait + seconds + 1) / PERIOD))
    it = project(folder / "p", said)
    for seed in range(3):  # One clone in ten stalls at the turn, where it sees a robot at rest.
        said.clear()
        policy = it.imitate(folder / "takes", updates=2400, seed=seed or None)
        if abs(played(policy, 90)[-10:, 0]).max() < 0.15:
            break
    return it, policy, said


def test_a_clone_sets_off_turns_and_comes_back(waving):
    _, policy, said = waving
    waist = played(policy, 90)[:, 0]
    assert waist.max() == pytest.approx(1, abs=0.15) and 15 < waist.argmax() < 45
    assert abs(waist[-10:]).max() < 0.15
    figures = policy.provenance["imitated"]
    assert figures["errors"]["held_out"] < figures["errors"]["constant"] / 2
    assert "wait before the first move" in said[0] and "never run in closed loop" in said[-1]


def test_a_clone_exports_and_deploys(waving, tmp_path):
    shutil.copytree(waving[0].path, tmp_path / "p")
    it = realgap.Project(tmp_path / "p", lambda text: None)
    assert json.loads((it.export() / "policy.json").read_text())["goals"] == []
    assert "Cloned 4 demonstrations" in it.report().read_text()
    episode = it.deploy(seconds=1.6, driver="arm.py:Arm", yes=True, ramp=0)
    assert not episode.fault and episode.readings[:, 0].max() > 0.7


def test_a_clone_is_stale_once_its_logs_or_their_reading_change(waving, tmp_path, printed):
    takes, folder = waving[0].path.parent / "takes", tmp_path / "p"
    shutil.copytree(waving[0].path, folder)
    seed = waving[0].record("train").settings["seed"]
    status, said = printed("imitate", folder, takes, "--updates", 2400, "--seed", seed)
    assert status == 0 and "up to date" in said and "Cloned 4" in said
    edit(folder, "logs", "signs.waist = -1")
    assert realgap.Project(folder).status()["train"] == "stale: [logs] changed"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--reinforce"], "needs a task"),
        (["--simulate", 5], "needs a task"),
        (["--share", 0.3], "needs --simulate"),
        (["--steps", 100], "belongs to --reinforce"),
        (["--updates", 0], "1 or more"),
        (["--goal", "left"], "Give numbers"),
        (["--goal", "1,2"], "takes no goal"),
        (["--video", "top"], "needs `camera`"),
    ],
)
def test_bad_options_lose_nothing(waving, cli, options, words):
    it = waving[0]
    before = (it.path / "train/policy.json").read_bytes()
    status, _, said = cli("imitate", it.path, it.path.parent / "takes", *options)
    assert status == 2 and words in said
    assert (it.path / "train/policy.json").read_bytes() == before


def test_the_share_and_not_the_count_weighs_the_given_demonstrations(tmp_path):
    record(tmp_path / "real/0.csv", towards(0.6), 25)
    for k in range(6):
        record(tmp_path / f"made/{k}.csv", towards(-0.6), 25)
    options = {"simulated_logs": tmp_path / "made", "share": 0.8, "updates": 200}
    policy = project(tmp_path / "p").imitate(tmp_path / "real", **options)
    assert played(policy, 25)[-1, 0] > 0.3  # By count, it would go to -0.6.


def test_only_the_pictures_say_which_way_to_go(tmp_path):
    def scene(side):
        picture = np.full((48, 64, 3), 60, np.uint8)
        picture[18:30, 26 + 12 * side : 38 + 12 * side] = 230, 30, 30
        return picture

    for k, side in enumerate([1, -1] * 2):
        record(tmp_path / f"takes/{k}.csv", towards(0.6 * side), 20)
        file, kind = str(tmp_path / f"takes/{k}.mp4"), cv2.VideoWriter.fourcc(*"mp4v")
        video = cv2.VideoWriter(file, kind, 30, (64, 48))
        for _ in range(25):
            video.write(scene(side)[..., ::-1].copy())
        video.release()
    it = project(tmp_path / "p", task='camera = "colour"\ncamera_size = 16')
    edit(it.path, "deploy", "camera_field = 70")
    policy = it.imitate(tmp_path / "takes", updates=150)
    for side in (1, -1):
        image = scene(side)[:, 8:56].reshape(1, 16, 3, 16, 3, 3).mean(axis=(2, 4)) / 255
        assert played(policy, 20, image)[-1, 0] == pytest.approx(0.6 * side, abs=0.25)
    episode = it.deploy(seconds=0.6, driver="arm.py:Arm", yes=True, ramp=0, camera=file)
    assert not episode.fault and episode.readings[-1, 0] < -0.3
    (tmp_path / "takes/0.mp4").write_bytes(b"")
    assert "0.mp4 changed" in it.status()["train"]


def test_reinforcement_goes_on_from_a_clone_and_can_then_demonstrate(tmp_path):
    rng, said = np.random.default_rng(0), []
    for k in range(12):
        record(tmp_path / f"takes/{k}.csv", lambda time, now: 0.7 * now, 20, rng.uniform(-1, 1, 4))
    lines = {"task": 'name = "mine.py:brief"', "train": "robots = 16\nhorizon = 8"}
    it = project(tmp_path / "p", said, **lines)
    (it.path / "mine.py").write_text(TASK)
    options = {"logs": tmp_path / "takes", "goal": [0.2, 0, 0.2], "updates": 200}
    with pytest.raises(InputError, match="needs a trained policy"):
        it.imitate(**options, simulate=8)
    policy = it.imitate(**options, reinforce=True, steps=512)
    clone = Policy.load(it.path / "train/clone.json")
    assert policy.provenance["steps"] == 512 and "imitated" in policy.provenance
    seen = clone.interface.look(*(clone.test_vectors[name] for name in clone.interface.inputs))
    before, after = (run(p.network, dict(seen))["action"] for p in (clone, policy))
    assert 0 < abs(after - before).mean() < abs(before).mean() / 3
    scales = [p.network[0].constants["scale"] for p in (clone, policy)]
    np.testing.assert_allclose(*scales, rtol=1e-3)  # The actor's inputs keep their meaning.
    assert it.train().provenance == policy.provenance  # It is not trained away.

    mixed = it.imitate(**options, simulate=16)
    assert 0 < mixed.provenance["imitated"]["simulated"] <= 16
    assert Policy.load(it.path / "train/demonstrator.json").provenance == policy.provenance
    assert mixed.provenance["imitated"]["success"] > 0.6
