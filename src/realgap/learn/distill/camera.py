"""A student that finds with a camera what its teacher reads from a pose estimator.

It keeps the teacher's network, and learns to give it the object's place from a picture. A place is
far easier to learn than an action, and the simulator knows it exactly.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.program import Op, network, op, run
from realgap.core.progress import Progress, silent
from realgap.core.vision import centres
from realgap.env.environment import Environment, World
from realgap.learn.distill.dagger import STREAM, dagger, labelled
from realgap.learn.distill.history import StudentView, episodes, samples
from realgap.learn.distill.pretrained import OUTPUT, Backbone, OnBackbone
from realgap.learn.networks import FEATURES, encoder, keypoint_layers, packed, small_layers
from realgap.learn.settings import TrainSettings
from realgap.learn.supervised import Data, Supervised
from realgap.sim.camera import Camera
from realgap.sim.camera.stage import Stage
from realgap.sim.catalog import VISUAL

SHARE = 0.125  # pictures for each of the teacher's steps
EVERY = 4  # steps from one picture to the next, since neighbours teach the same
BATCH, REUSE = 32, 8
HIDDEN = (64, 64)
FINE = 0.002  # m: the loss is the square of an error below this, and its size above


@threadpool_limits.wrap(limits=1)
def with_camera(
    world: World,
    teacher: Policy,
    settings: TrainSettings,
    folder: Path | None = None,
    progress: Progress = silent,
    backbone: Backbone | None = None,
) -> Policy:
    """`teacher` reads the pose estimator of a task that has a `sight`."""
    world, seed = world.through(teacher.interface), settings.seed
    sight, camera = world.task.sight, world.task.rig.camera
    assert sight and camera
    pictures = samples(settings, SHARE, packed(np.zeros((1, *camera.shape))))
    robots, length = episodes(EVERY * pictures, settings.episode / teacher.interface.period)

    def collect(student: Sequence[Op] | None, done: int) -> Data:
        env = Environment(world, robots, [seed, STREAM, done], settings.episode)
        view = StudentView(env, sight.interface)
        error = np.zeros((robots, 3))  # The student is as wrong as it was in its last picture.

        def label(step: int) -> tuple[np.ndarray, Data]:
            truth, sample = sight.seen(env.state), {}
            own = view.look(seen=truth + error)
            if step % EVERY == done % min(EVERY, length):
                image = _in_another_light(env)
                sample = {"image": packed(image), "view": own["view"], "truth": truth}
                if student:
                    given = {"image": image.reshape(robots, -1), "view": own["view"]}
                    error[:] = run(student, given)["seen"] - truth
            return run(teacher.network, own)["action"], sample

        return labelled(env, length, label, view.remember)

    def begin(data: Data) -> Supervised:
        return locator(camera, data, np.random.default_rng(seed), backbone)

    learned = dagger(collect, begin, pictures, seed, "camera", progress, folder, BATCH, REUSE)
    return Policy(with_locator(sight.interface, learned), teacher.network)


def with_locator(interface: Interface, ops: Sequence[Op]) -> Interface:
    """A `Sight`'s interface, with the operations that it lacks."""
    observe = interface.observe
    place = next(k for k, step in enumerate(observe) if "seen" in step.inputs)
    return replace(interface, observe=(*observe[:place], *ops, *observe[place:]))


def _in_another_light(env: Environment) -> np.ndarray:
    """Pictures with new looks. Drawing looks costs far less than running more episodes."""
    sim, names = env.sim, env.world.population.names
    visual = [k for k, name in enumerate(names) if name.startswith(VISUAL)]
    env.parameters[:, visual] = env.draw(sim.everyone)[:, visual]
    sim.values.write(env.parameters, sim.everyone)
    assert isinstance(sim.stage, Stage)
    sim.stage.redress(sim.everyone)
    return sim.image()


def locator(
    camera: Camera, data: Data, rng: np.random.Generator, backbone: Backbone | None = None
) -> Supervised:
    """An untrained network from "image" and "view" to "seen", which learns from the "truth"."""
    view, truth = data["view"], data["truth"]
    scale = 1 / (np.std(view, axis=0) + 0.01)
    weights = small_layers(rng, [FEATURES + view.shape[1], *HIDDEN, 3])
    distance = np.mean(np.linalg.norm(truth, axis=1))
    ops = (
        *(
            keypoint_layers(OUTPUT, backbone[1], rng)
            if backbone
            else encoder(camera.shape, rng, distance)
        ),
        op("affine", ["view"], "seen/view", scale=scale, offset=-scale * np.mean(view, axis=0)),
        op("concat", ["features", "seen/view"], "seen/known"),
        *network(weights, "seen/known", "seen/usual"),
        op("affine", ["seen/usual"], "seen", scale=np.std(truth), offset=np.mean(truth, 0)),
    )
    loss = partial(_error, camera, ops)
    return OnBackbone(backbone[0], ops, loss) if backbone else Supervised(ops, loss)


def _error(camera: Camera, ops: Sequence[Op], values: dict[str, jax.Array]) -> jax.Array:
    truth = values["truth"]
    error = jnp.sqrt((values["seen"] - truth) ** 2 + FINE**2).sum(axis=1)
    # The first map is told where the object is in the picture, or finding it would take most of
    # the time.
    rows, columns, _ = shape = next(s.constants["shape"] for s in ops if s.kind == "keypoints")
    ahead = jnp.maximum(-truth[:, 2:], 1e-3) * np.tan(np.radians(camera.field / 2))
    point = truth[:, :2] / ahead
    apart = jnp.sum((point[:, None] - centres(rows, columns)) ** 2, axis=2) * (rows / 2) ** 2
    guess = jax.nn.log_softmax(values["maps"][:, :: int(shape[2])])
    lost = -jnp.sum(jax.nn.softmax(-apart) * guess, axis=1)
    return jnp.mean(error / 0.01 + lost)
