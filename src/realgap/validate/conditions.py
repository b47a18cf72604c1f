"""The policy under conditions that training never had: other physics, wider ranges, new goals."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from realgap.env.rollout import Trials
from realgap.sim.rig import Rig
from realgap.validate.axes import Axes
from realgap.validate.bench import Bench, Experiment
from realgap.validate.estimates import estimate, paired_difference, paired_test
from realgap.validate.flags import Flag
from realgap.validate.motion import collides

FINER = 3  # time steps in place of one
WIDER = 1.5
RENDERER = "a second renderer, whose textures and lights training never saw"


def other_physics(
    bench: Bench, usual: Trials, step: Callable[[str], object]
) -> Iterator[tuple[dict[str, Any], Flag | None]]:
    """The trials `usual` again, so that a rougher simulator is paired with a more exact one."""
    rig, quick = bench.world.task.rig, bench.world.task.quick_rig

    def again(other: Rig) -> Trials:
        step("other physics")
        return bench.on(other).run("usual", usual.parameters)

    finer = rig.changed(timestep=rig.timestep / FINER)
    name = f"a time step of {1000 * finer.timestep:.2g} ms in place of {1000 * rig.timestep:.2g}"
    fix = f"Set `timestep = {rig.timestep / 2:g}` under [simulator], then fit and train again."
    yield _paired("time step", name, usual, again(finer), fix)
    fix = "Watch it with `realgap play`, and add a term under [task.terms] that keeps parts clear."
    if quick:
        name = "the whole model's collisions in place of training's simpler ones"
        yield _paired("collisions", name, again(quick), usual, fix)
    elif not collides(rig.model) and (solid := _solid(rig)):
        name = "collisions between the robot's parts, which the task ignores"
        yield _paired("collisions", name, usual, again(solid), fix)
    if bench.world.task.interface.image:
        from realgap.render.camera import opengl

        if not opengl.missing():
            step("a second renderer")
            other = replace(bench, simulator=opengl.OpenGLSimulator).run("usual", usual.parameters)
            fix = "Widen `look/*` and `light/*` under [randomization], or train for longer."
            yield _paired("renderer", RENDERER, usual, other, fix)


def wider(bench: Bench, axes: Axes, count: int) -> Experiment:
    """The success rate with every range, and the fit's uncertainty, stretched about its middle."""
    population = copy.copy(bench.world.population)
    fitted = population.fitted
    population.fitted = replace(fitted, covariance=fitted.covariance * WIDER**2)
    widths = np.full(len(population.spreads), WIDER)
    scores = yield axes.widened(population.sample(bench.rng("wider"), count, widths))
    return estimate(scores.success)


def harder(bench: Bench, name: str, count: int) -> Trials:
    bench = replace(bench, world=bench.world.harder(name))
    return bench.run(name, bench.draw(name, count))


def _paired(
    kind: str, name: str, before: Trials, after: Trials, fix: str
) -> tuple[dict[str, Any], Flag | None]:
    rates = estimate(before.success), estimate(after.success)
    p, change = (
        paired_test(after.success, before.success),
        paired_difference(after.reward, before.reward),
    )
    row = {"name": name, "trials": len(after.success), "before": rates[0], "after": rates[1]}
    row |= {"p": p, "reward": change}
    less_success = p < 0.05 and rates[1].value < rates[0].value
    less_reward = (change.high or 0) < -0.1 * abs(before.reward.mean())
    message = (
        f"With {name}, success goes from {rates[0].value:.0%} to {rates[1].value:.0%} "
        f"(p = {p:.1g}), and the reward from {before.reward.mean():.3g} to "
        f"{after.reward.mean():.3g} a step. The policy relies on something that the simulator does."
    )
    return row, Flag(kind, message, fix) if less_success or less_reward else None


def _solid(rig: Rig) -> Rig | None:
    """The rig with its contacts on, but for parts that overlap at home."""
    model, data = copy.copy(rig.model), mujoco.MjData(rig.model)
    shaped = model.geom_bodyid[(model.geom_contype | model.geom_conaffinity) > 0]
    if len(set(model.body_weldid[shaped])) < 2:
        return None
    model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    data.qpos = rig.home
    mujoco.mj_fwdPosition(model, data)
    pairs = {tuple(model.body(b).name for b in model.geom_bodyid[c.geom]) for c in data.contact}

    def scene(spec: mujoco.MjSpec) -> None:
        if rig.scene:
            rig.scene(spec)
        spec.option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        for first, second in sorted(pairs):
            spec.add_exclude(bodyname1=first, bodyname2=second)

    return rig.changed(scene=scene)
