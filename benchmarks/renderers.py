"""Frames a CPU second from each way of drawing the example arm's wrist camera, at 64 × 64.

Every renderer draws the starts of the same episodes of `lift`. They take turns, several times, so
that a busy machine slows all alike. The last column checks that they drew the same scene.

    python benchmarks/renderers.py
"""

import time
from collections.abc import Callable

import mujoco
import numpy as np
from common import show

from realgap.demo import EXAMPLES, ROBOTS
from realgap.env.environment import Environment, World
from realgap.env.settings import TaskSettings
from realgap.importers import open_model
from realgap.render.camera import opengl
from realgap.sim.camera import LOOKS
from realgap.sim.camera.mount import NAME
from realgap.sim.population import Population
from realgap.sim.simulator import Simulator
from realgap.tasks.catalog import make_task, robot_defaults

COUNT, SIZE, TURNS = 64, 64, 5
Depths = Callable[[], np.ndarray]  # draws every robot's picture, and gives its depths


def episodes(kind: str, simulator: type[Simulator] = Simulator, varied: bool = False) -> Simulator:
    file, options = ROBOTS["lift"]
    robot = open_model(EXAMPLES / file, **robot_defaults("lift") | options)
    task = make_task(robot, TaskSettings(name="lift", camera=kind, camera_size=SIZE))
    # One shape of object, since Warp cannot give each simulation its own.
    world = World(task, Population(task.rig.catalog, varied=LOOKS if varied else {}))
    return Environment(world, COUNT, 0, simulator=simulator).sim


def own(sim: Simulator) -> Depths:
    return lambda: sim.image()[..., -1]


def posed(sim: Simulator) -> list[mujoco.MjData]:
    states = [mujoco.MjData(sim.rig.model) for _ in range(COUNT)]
    for data, qpos in zip(states, sim.qpos, strict=True):
        data.qpos = qpos
        mujoco.mj_forward(sim.rig.model, data)
    return states


def mujoco_rays(sim: Simulator, batched: bool) -> Depths:
    model, states, lens = sim.rig.model, posed(sim), sim.rig.model.camera(NAME)
    edge = np.tan(np.radians(lens.fovy / 2)) * ((2 * np.arange(SIZE) + 1) / SIZE - 1)
    slopes = np.stack([*np.meshgrid(edge, -edge), -np.ones((SIZE, SIZE))], axis=-1).reshape(-1, 3)
    starts = np.array([data.cam_xpos[lens.id] for data in states])
    rays = np.array([slopes @ data.cam_xmat[lens.id].reshape(3, 3).T for data in states])
    groups = np.array([1, 1, 1, 0, 0, 0], np.uint8)

    def one_by_one() -> np.ndarray:
        depths = np.zeros((COUNT, SIZE**2))
        geoms, normals = np.zeros(SIZE**2, np.int32), np.zeros(3 * SIZE**2)
        for data, start, ray, depth in zip(states, starts, rays, depths, strict=True):
            seen = start, ray.ravel(), groups, True, -1
            mujoco.mj_multiRay(model, data, *seen, geoms, depth, normals, SIZE**2, 10)
        return depths

    if batched:
        return lambda: sim.batch.ray(starts[:, None], rays, groups, normal=True)[0]
    return one_by_one


def warp(sim: Simulator) -> Depths:
    import mujoco_warp as mjw
    import warp as wp

    wp.config.log_level = wp.LOG_WARNING
    wp.set_device("cpu")
    spec = sim.rig.spec.copy()
    spec.worldbody.add_light(pos=[0.3, 0.3, 1], dir=[-0.3, -0.3, -1], castshadow=True)
    spec.option.disableflags = 0  # Warp refuses one of them, and here it steps nothing.
    host = spec.compile()
    model, data = mjw.put_model(host), mjw.make_data(host, COUNT)
    data.qpos.assign(sim.qpos.astype(np.float32))
    mjw.kinematics(model, data)
    mjw.com_pos(model, data)
    mjw.camlight(model, data)
    context = mjw.create_render_context(host, COUNT, (SIZE, SIZE), True, True, use_shadows=True)

    def draw() -> np.ndarray:
        mjw.refit_bvh(model, data, context)
        mjw.render(model, data, context)
        return context.depth_data.numpy()

    return draw


def main() -> None:
    plain, second = episodes("both"), opengl.OpenGLSimulator
    truth = mujoco_rays(plain, False)
    ways: dict[str, Callable[[], Depths]] = {
        "realgap's rays, every effect": lambda: own(episodes("both", varied=True)),
        "realgap's rays, colour only, every effect": lambda: own(episodes("colour", varied=True)),
        "realgap's rays, depth only, every effect": lambda: own(episodes("depth", varied=True)),
        "realgap's rays, plain": lambda: own(plain),
        "mj_multiRay, depth and normals": lambda: truth,
        "Batch.ray, depth and normals": lambda: mujoco_rays(plain, True),
        "OpenGL, plain camera": lambda: own(episodes("both", second)),
        "MuJoCo Warp on the CPU, with shadows": lambda: warp(plain),
    }
    ready, first = {}, {}
    for name, make in ways.items():
        before = time.process_time()
        ready[name] = make()
        first[name] = ready[name]().reshape(COUNT, -1), time.process_time() - before
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(TURNS):
        for name, draw in ready.items():
            before = time.process_time()
            draw()
            seconds[name].append(time.process_time() - before)
    rates, exact = {name: COUNT / np.median(took) for name, took in seconds.items()}, truth()
    rows = []
    for name, (depths, start) in first.items():
        agrees = "" if "effect" in name else f"{np.mean(np.abs(depths - exact) < 0.002):.1%}"
        rate = rates[name]
        rows.append([name, round(rate), rate / next(iter(rates.values())), start, agrees])
    show(["renderer", "frames a CPU s", "ratio", "first call, s", "depths within 2 mm"], rows)


if __name__ == "__main__":
    main()
