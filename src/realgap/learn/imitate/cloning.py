"""Fit a network to demonstrations, and judge it on whole ones that it has not seen."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.interface import Interface
from realgap.core.policy import Policy
from realgap.core.program import Op, run
from realgap.core.progress import Progress, silent
from realgap.core.robot import Robot
from realgap.env.rollout import RECORDED_IMAGES
from realgap.learn.imitate.actions import Examples, replay
from realgap.learn.imitate.demonstrations import Demonstration
from realgap.learn.networks import student
from realgap.learn.supervised import Supervised, action_error, decaying, evaluate
from realgap.learn.train import TEST_VECTOR_STEPS
from realgap.sim.rig import Rig

UPDATES, RATE = 6000, 4e-3
BATCH, PICTURES = 256, 32  # samples in an update, without and with a camera
HELD_OUT = 0.15  # of the given demonstrations
AUGMENTED, COPIES = 50_000, (2, 16)  # steps to aim for, with this few or many replays of each
JUDGED = 1024  # the most steps on which an error is measured
MISSED = 0.005  # of a command's range
STREAM = 30  # of random numbers, which neither training nor validation uses


@threadpool_limits.wrap(limits=1)
def clone(
    interface: Interface,
    robot: Robot,
    given: Sequence[Demonstration],
    hidden: Sequence[int],
    simulated: Sequence[Demonstration] = (),
    share: float = 0.5,
    updates: int = UPDATES,
    seed: int = 0,
    progress: Progress = silent,
    rig: Rig | None = None,
) -> Policy:
    """`share` of each batch comes from `given`, if there are `simulated` demonstrations too.

    Some of `given` are held out for two thirds of the updates, and are then learned from as well.
    The figures are in the policy's provenance, under "imitated".
    """
    rng, demos = np.random.default_rng([seed, STREAM]), [*given, *simulated]
    progress("imitate", 0.0, "recovering the actions")
    copies = int(np.clip(AUGMENTED // sum(len(each.time) for each in demos), *COPIES))
    exact = replay(interface, robot, given, rig=rig)
    augmented = replay(interface, robot, demos, copies, rng, rig)
    held = rng.permutation(len(given))[: min(int(np.ceil(HELD_OUT * len(given))), len(given) - 1)]
    first, real = ~np.isin(augmented.source, held), augmented.source < len(given)
    draws = rng if interface.image else np.random.default_rng(rng.integers(2**32))
    sizes = augmented.observation[first], hidden, len(interface.commands)
    learner = Supervised(student(*sizes, draws, interface.image), action_error)
    batch, done = PICTURES if interface.image else BATCH, 0
    own = int(np.clip(round(share * batch), 1, batch - 1)) if simulated else batch

    def learn(usable: np.ndarray, rates: np.ndarray) -> None:
        nonlocal done
        pools = (np.flatnonzero(usable & real), own), (np.flatnonzero(~real), batch - own)
        for rate in rates:
            rows = np.concatenate([rng.choice(pool, count) for pool, count in pools])
            samples = _samples(augmented, demos, rows)
            if interface.image:
                samples["image"] = _jittered(samples["image"].reshape(-1, *interface.image), rng)
            error, done = learner.step(samples, rate), done + 1
            if done % 50 == 0:
                progress("imitate", done / updates, f"error {error:.3f}")

    learn(first, decaying(RATE, updates - updates // 3))
    figures = _expressed(exact, interface) | {"demonstrations": len(given), "held_out": len(held)}
    figures |= {"steps": len(exact.step), "simulated": len(simulated), "share": own / batch}
    figures["errors"] = _errors(learner.ops, exact, given, np.isin(exact.source, held), rng)
    learn(np.ones_like(first), decaying(RATE / 2, updates // 3))
    progress("imitate", 1.0, f"{updates:,} updates")
    vectors = _test_vectors(interface, learner.ops, given[0])
    return Policy(interface, learner.ops, vectors, {"imitated": figures})


def _samples(
    examples: Examples, demos: Sequence[Demonstration], rows: np.ndarray
) -> dict[str, np.ndarray]:
    samples = {"observation": examples.observation[rows], "wanted": examples.action[rows]}
    if demos[0].pictures is not None:
        places = zip(examples.source[rows], examples.step[rows], strict=True)
        samples["image"] = np.stack([demos[source].picture(step) for source, step in places])
    return samples


def _jittered(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flat, as on another day: under other light, and with the camera nudged."""
    (count, side, _, channels), most = images.shape, max(images.shape[1] // 48, 1)
    if channels > 1:
        gains = rng.uniform(0.75, 1.3, (count, 1, 1, 1)) * rng.uniform(0.9, 1.1, (count, 1, 1, 3))
        images[..., :3] = np.minimum(images[..., :3] * np.float32(gains), 1)
    shifts = rng.integers(-most, most + 1, (count, 2, 1))
    lines = np.clip(np.arange(side) + shifts, 0, side - 1)
    moved = [image[down][:, across] for image, (down, across) in zip(images, lines, strict=True)]
    return np.reshape(moved, (count, -1))


def _expressed(exact: Examples, interface: Interface) -> dict[str, Any]:
    """The shares of steps whose commands no action gives, by cause, and which command most."""
    missed = abs(exact.missed) > MISSED
    wrong, full = missed.any(axis=1), exact.excess > MISSED
    return {
        "too_fast": float(np.mean(wrong & full)),
        "out_of_reach": float(np.mean(wrong & ~full)),
        "most_missed": interface.commands[missed.sum(axis=0).argmax()],
    }


def _errors(
    ops: Sequence[Op],
    exact: Examples,
    given: Sequence[Demonstration],
    held: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Mean absolute errors of the actions that the demonstrations use."""
    errors, used = {}, np.ptp(exact.action, axis=0) > 1e-3
    used |= ~used.any()
    for name, mask in {"learned": ~held, "held_out": held}.items():
        if len(rows := rng.permutation(np.flatnonzero(mask))[:JUDGED]):
            parts = np.array_split(rows, 16)  # Pictures take much memory.
            action = np.vstack(
                [run(ops, _samples(exact, given, p))["action"] for p in parts if len(p)]
            )
            errors[name] = np.abs(np.clip(action, -1, 1) - exact.action[rows])
            errors["constant"] = np.abs(np.median(exact.action[~held], axis=0) - exact.action[rows])
    return {name: float(error[:, used].mean()) for name, error in errors.items()}


def _test_vectors(
    interface: Interface, ops: Sequence[Op], demo: Demonstration
) -> dict[str, np.ndarray]:
    """A demonstration's start, answered by the learner's own network and not by a copy."""
    memory, rows = np.zeros((1, interface.memory_size), np.float32), []
    decide = jax.jit(lambda values: evaluate(ops, values)["action"])
    for step in range(len(demo.time))[: RECORDED_IMAGES if interface.image else TEST_VECTOR_STEPS]:
        given = {"readings": demo.readings[[step]], "goal": demo.goal[[step]], "memory": memory}
        if interface.image:  # as it will be stored
            given["image"] = demo.picture(step)[None].astype(np.float16)
        values = interface.look(**given)
        values["action"] = np.asarray(decide(values))
        memory = run(interface.act, values)["next_memory"]
        rows.append({name: values[name] for name in (*interface.inputs, "command")})
    return {name: np.vstack([row[name] for row in rows]) for name in rows[0]}
