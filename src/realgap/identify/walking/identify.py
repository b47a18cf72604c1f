"""From logs of a walk, and any from a stand, to a fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.log import Log
from realgap.core.parameters import Parameters
from realgap.core.progress import Progress, silent
from realgap.core.robot import Robot
from realgap.identify import excitation, uncertainty
from realgap.identify.black_box import black_box_error
from realgap.identify.effects import Priors
from realgap.identify.examples import examples
from realgap.identify.fit import Fit
from realgap.identify.known import given, including, known_values
from realgap.identify.replay import Replay
from realgap.identify.sensing import at_servo_gains, sensor_values, servo_gains
from realgap.identify.settings import IdentifySettings
from realgap.identify.tying import tied
from realgap.identify.walking import friction, weighing
from realgap.identify.walking.estimate import set_aside
from realgap.identify.walking.gait import Gait
from realgap.identify.walking.prior import prior, stated
from realgap.identify.walking.replay import settling, standing_windows, without_place
from realgap.identify.walking.soles import soles
from realgap.identify.walking.stretch import stretches
from realgap.sim.ground import add_plain_floor
from realgap.sim.scene import Scene

MOST_SECONDS = 120.0  # on the ground, and half as many on a stand
REPLAYED = 16  # windows set aside, unless the settings say
BIAS = 2.0  # times as wide as the errors alone would make the intervals: a model is never exact
QUICK = 0.006  # s: between rows further apart than this, a walk's motion would pass for noise


@threadpool_limits.wrap(limits=1)
def identify(
    robot: Robot,
    logs: Sequence[Log],
    grounded: Sequence[bool],
    settings: IdentifySettings | None = None,
    timestep: float | None = None,
    progress: Progress = silent,
) -> Fit:
    """`grounded` says for each log whether the robot was on its feet, or else hung by its base."""
    settings, registers = settings or IdentifySettings(), servo_gains(robot, logs)
    progress("identify", 0.0, "leg odometry")
    logs = [
        at_servo_gains(robot, replace(log, time=log.time - log.time[0]), registers) for log in logs
    ]
    rig = Scene(robot, timestep, ground=add_plain_floor).rig
    known, feet, gaits = known_values(rig.catalog, settings.known), soles(rig), []
    for hung, seconds in ((False, MOST_SECONDS), (True, MOST_SECONDS / 2)):
        runs = [run for run, own in enumerate(grounded) if own != hung]
        gaits += [Gait(s, feet, hung) for s in stretches(rig, logs, seconds, runs)]
    walks = [gait for gait in gaits if not gait.hung]
    usual = Priors(rig, standing_windows(rig, logs, walks, stated(rig), 40)).rigid_body()
    belief = tied(prior(rig, feet, usual), settings.tie, [joint.name for joint in robot.joints])
    found = weighing.estimate(rig, gaits, given(belief, known), known, settings.effects, progress)
    windows = standing_windows(rig, logs, walks, found.final, 400)

    shown, floor, said = friction.friction(rig, walks)
    rough = [log for log, own in zip(logs, grounded, strict=True) if not own or _quick(log)]
    sensors = sensor_values(robot, rough)
    measured = rig.catalog.parameters(list(sensors)).around(np.array(list(sensors.values())))
    measured += usual.only([name for name in usual.names if name.endswith("/overtravel")])

    def whole(values: Parameters, ground: Parameters = floor) -> Parameters:
        return including(values + ground + measured, known)

    def training(widening: float) -> Parameters:
        return whole(found.at_width(BIAS * widening))

    progress("identify", 0.7, "replaying")
    aside = set_aside(windows.run, windows.cut)
    rest, held_out = (windows[part] if part.any() else windows for part in (~aside, aside))
    held_out = held_out.at_most(settings.windows or REPLAYED)
    parameters = whole(found.at_width(BIAS), shown)
    before = whole(found.prior, friction.before(rig))
    replay, trial = Replay(rig, parameters.names), whole(found.trial).mean
    replayed, rng = settling(held_out), np.random.default_rng(settings.seed)
    errors = replay.errors(trial[None], replayed)[0]
    unfitted = Replay(rig, ()).errors(np.zeros((1, 0)), replayed)[0]
    scored = np.where(np.arange(errors.shape[-1]) < 3, np.nan, 1)  # The place was not measured.

    def errors_of_draws(widening: float) -> np.ndarray:
        draws = training(widening).around(trial).sample(rng, uncertainty.DRAWS)
        return replay.errors(draws, replayed) * scored

    progress("identify", 0.8, "uncertainty")
    widening, coverage, band_scale, band_floor = uncertainty.calibrate(
        errors_of_draws, errors * scored
    )
    scores = {
        "model": float(np.nanmean(np.abs(unfitted * scored))),
        "fit": float(np.nanmean(np.abs(errors * scored))),
        "black_box": black_box_error(without_place(rest), without_place(held_out)),
    }
    progress("identify", 1.0, f"{1000 * scores['fit']:.1f} mrad")
    return Fit(
        parameters=parameters,
        prior=before,
        training=training(widening),
        widening=widening,
        coverage=coverage,
        residual=(),
        observer={},
        timestep=rig.timestep,
        channels=tuple(c for c in rig.channels if any(log.has(c) for log in logs)),
        errors=scores,
        trials=(),
        band_scale=band_scale,
        band_floor=band_floor,
        at_bound=uncertainty.at_bound(parameters),
        inseparable=uncertainty.inseparable(parameters, before),
        unwidened=whole(found.at_width(1)),
        logged=excitation.ranges(rig, windows),
        examples=examples(logs, held_out, unfitted, errors),
        excluded=(),
        warnings=found.warnings,
        servo_gains=registers,
        torque_residuals=found.torques,
        notes=(found.describe(BIAS), *[said] * (friction.NAME not in known.names)),
    )


def _quick(log: Log) -> bool:
    return bool(np.median(np.diff(log.time)) < QUICK)
