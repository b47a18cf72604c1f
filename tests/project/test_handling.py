"""Every stage after training, on the tasks with an object, and with a camera."""

import json
import socket
import threading
import time
from dataclasses import replace

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.utils.env_checker import check_env
from robots import example_world
from toys import edit

import realgap
from realgap.core import frames, rotation
from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.core.program import op, run
from realgap.demo import EXAMPLES, ROBOTS
from realgap.emulator.firmware import Firmware
from realgap.env.environment import World
from realgap.env.rollout import record_vectors, run_trials
from realgap.gym.policies import starter
from realgap.play.episodes import Show
from realgap.project.emulation import emulated_robot
from realgap.project.hardware import setup_of
from realgap.project.recordings import load_logs
from realgap.project.world import world
from realgap.render.camera import opengl
from realgap.runtime import read_frames, run_episode
from realgap.sim.rig import OBJECT, Rig
from realgap.tasks.manipulation.insert import LENGTH
from realgap.validate import conditions, flags
from realgap.validate.axes import Axes
from realgap.validate.bench import Bench
from realgap.validate.motion import Wear
from realgap.validate.real import score

SHAPE = (32, 32, 4)  # more than one line of the protocol holds


def made(folder, task):
    return realgap.init(EXAMPLES / ROBOTS[task][0], folder, task=task, say=str)


def idle(interface):
    nothing = (
        op("select", ["memory"], "idle", columns=[0] * len(interface.commands)),
        op("affine", ["idle"], "action", scale=0, offset=0),
    )
    return Policy(interface, nothing)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    """A project, its world, and an untrained policy whose actions follow its keypoints."""
    project = made(tmp_path_factory.mktemp("lift") / "p", "lift")
    edit(project, {"[task]\n": '[task]\ncamera = "both"\ncamera_size = 32\n'})
    arena, rng = world(project.reload()), np.random.default_rng(0)
    sight, weight = arena.task.sight.interface, rng.normal(0, 2, (3, 3, 4, 8))
    eyes = (
        op("convolve", ["image"], "maps", weight=weight, bias=0, shape=SHAPE, stride=2),
        op("keypoints", ["maps"], "points", shape=(16, 16, 8)),
        op("select", ["points"], "seen", columns=[0, 8, 16]),
    )
    interface = replace(sight, observe=(*eyes, *sight.observe))
    network = (op("select", ["points"], "action", columns=range(len(sight.commands))),)
    arena = arena.through(interface)
    vectors = record_vectors(arena, lambda values: run(network, values)["action"], 100)
    with project.producing("train", {}) as draft:
        Policy(interface, network, vectors).save(draft / "policy.json")
    return project, arena, Policy.load(project.path / "train" / "policy.json")


def test_a_camera_policy_exports_and_runs_in_gymnasium_and_over_the_protocol(seeing):
    project, arena, policy = seeing
    for stage, options in [(project.distill, {"int8": True}), (project.export, {"flash": 999})]:
        with pytest.raises(InputError, match="policy with a camera"):
            stage(**options)
    out = project.export()
    about = json.loads((out / "policy.json").read_text())["image"]
    assert about["channels"] == ["red", "green", "blue", "depth"] and about["field"] == 70
    image = onnxruntime.InferenceSession(out / "policy.onnx").get_inputs()[-1]
    assert (image.name, image.shape) == ("image", ["batch", *about["shape"]])

    env = gymnasium.make("realgap/Project-v0", project=project, raw=True)
    assert not any(name.startswith("object.") for name in env.unwrapped.interface.readings)
    shown = env.reset(seed=0)[0]
    image = np.dstack([shown["image"] / 255, shown["depth"]])[None]
    memory = np.zeros((1, policy.interface.memory_size))
    wanted = policy.step(shown["state"][None], np.zeros((1, 0)), memory, image)[0][0]
    assert starter(out / "policy.onnx", env)()(shown) == pytest.approx(wanted, abs=1e-4)

    robot, taken = emulated_robot(project, 3), []
    robot.image = lambda: taken.append(robot.sim.image()) or taken[-1]
    firmware = Firmware(robot, setup_of(project), True, str)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as line:
        line.bind(("127.0.0.1", 0))
        server = threading.Thread(target=answer, args=(firmware, line))
        server.start()
        try:
            driver = "udp:{}:{}".format(*line.getsockname())
            episode = project.deploy(1, yes=True, driver=driver, approach_speed=2, stop_time=0)
        finally:
            line.sendto(b"", line.getsockname())
            server.join()
    assert not episode.fault
    times, images = read_frames(episode.file)
    assert np.array_equal(images[-1], np.float16(taken[-1][0])) and len(times) > 25
    first = np.argmax(episode.log.channels["run.phase"] == 1)
    for name, ready in arena.task.ready.items():
        if name not in arena.task.grip and f"{name}.command" in episode.log.channels:
            assert episode.log.channels[f"{name}.command"][first - 1] == pytest.approx(ready)
    logs = load_logs(project, [episode.file])
    assert "loose objects" in score(arena, policy, logs).notes[0]
    upside_down = map(frames.frame, times, images[:, ::-1, ::-1])
    episode.file.with_suffix(".frames").write_bytes(frames.header(SHAPE) + b"".join(upside_down))
    assert "not what this policy gives" in score(arena, policy, logs).notes[0]


def answer(firmware, line):
    while (heard := line.recvfrom(9999))[0]:
        if reply := firmware.handle(*heard, time.monotonic()):
            line.sendto(reply, heard[1])


def test_an_environment_with_a_camera_passes_gymnasiums_checks(seeing):
    env = gymnasium.make(
        "realgap/Project-v0", project=seeing[0].path, max_episode_steps=2
    ).unwrapped
    assert set(env.observation_space) == {"state", "image", "depth"}
    check_env(env, skip_render_check=True)


def test_trials_are_repeated_under_the_second_renderer(seeing):
    _, arena, policy = seeing
    bench = Bench(replace(arena, task=replace(arena.task, seconds=0.2)), policy.network, 0)
    usual = bench.run("usual", bench.draw("usual", 2))
    changes = {
        row["name"]: abs(row["reward"].value)
        for row, _ in conditions.other_physics(bench, usual, str)
    }
    if opengl.missing():
        assert conditions.RENDERER not in changes
    else:  # The trials are paired, so the same pictures would change nothing.
        assert changes[conditions.RENDERER] > 0


def test_margins_sweep_only_what_the_policy_can_see(seeing):
    def swept(arena, shape):
        interface = replace(arena.task.interface, image=shape)
        return {axis.pattern for axis in Axes(Bench(arena.through(interface), (), 0)).all}

    colour, depth, blind = (swept(seeing[1], s) for s in ((8, 8, 3), (8, 8, 1), None))
    assert {"camera/tilt_*", "camera/latency"} <= colour & depth - blind
    assert "camera/exposure" in colour - depth and "camera/depth_holes" in depth - colour
    assert "object/width" in blind - swept(example_world("insert"), None)
    assert "object/shape" not in blind


def test_a_peg_stays_gripped_from_the_approach_into_the_run(tmp_path):
    project = made(tmp_path / "p", "insert")
    robot = emulated_robot(project, 1)
    setup = setup_of(project, stop_time=0, approach_speed=2)
    policy, slips = idle(robot.task.interface), []
    for own in (setup, replace(setup, grip={})):
        assert not run_episode(robot, own, policy, 0.6, robot.goal).fault
        sim = robot.sim
        nose = sim.batch.site_xpos[0, sim.rig.model.site("realgap/tip").id]  # where it should be
        slips.append(abs(sim.qpos[0, sim.rig.object_qpos[2]] - nose[2] - LENGTH / 2))
    assert slips[0] < 0.003 and slips[1] > 0.01


@pytest.mark.parametrize("soft", [False, True])
def test_a_squeeze_is_flagged_only_if_it_sinks_in(soft):
    def scene(spec):
        task.rig.scene(spec)
        spec.geom(OBJECT).solref, spec.geom(OBJECT).solimp[:2] = [0.06, 1], 0.9

    usual = example_world("insert")
    task = replace(usual.task, seconds=0.5)
    arena = World(
        replace(task, rig=Rig(task.rig.robot, scene=scene)) if soft else task, usual.population
    )
    run_trials(arena, idle(task.interface).network, 2, [0], watch=(wear := Wear(task.rig.robot)))
    raised = {flag.kind: flag.message for flag in flags.harm(flags.gauges(wear, task))}
    assert set(raised) == ({"penetration"} if soft else set())
    assert not soft or "the object" in raised["penetration"]
    ungripped = flags.harm(flags.gauges(wear, replace(task, grip={})))
    assert "saturation" in {flag.kind for flag in ungripped}


def test_play_shows_each_episodes_own_object():
    usual = example_world("lift")
    arena = replace(usual, task=replace(usual.task, seconds=0.04))
    show, forms = Show(arena, idle(arena.task.interface), 0), set()
    for _ in show.moments(12):
        (part,) = (part for part in show.scenery.parts() if part.body == arena.task.rig.object)
        pose = show.scenery.poses[part.body]
        assert abs(pose[2] + rotation.rotate(pose[3:], part.mesh.vertices)[:, 2].min()) < 0.001
        forms.add(len(part.mesh.faces))
    assert len(forms) == 3  # a box, a cylinder and a ball
