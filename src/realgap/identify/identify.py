"""From logs to a fit."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from threadpoolctl import threadpool_limits

from realgap.core.log import Log
from realgap.core.parameters import Parameters
from realgap.core.progress import Progress, silent
from realgap.core.robot import Robot
from realgap.identify import (
    contact,
    excitation,
    flight,
    gearbox,
    plausibility,
    runs,
    scale,
    uncertainty,
)
from realgap.identify.articulated import articulated
from realgap.identify.bands import with_bands
from realgap.identify.black_box import black_box_error
from realgap.identify.car.fit import fit_car
from realgap.identify.car.windows import driving
from realgap.identify.choice import choose_effects, choose_observer, keep_hidden_effects
from realgap.identify.effects import Priors
from realgap.identify.examples import examples
from realgap.identify.fit import Fit
from realgap.identify.inverse_dynamics import fit_torques
from realgap.identify.jacobian import large
from realgap.identify.known import given, including, known_values, without
from realgap.identify.parts import Parts, split
from realgap.identify.regressor import base_parameters
from realgap.identify.replay import BATCH, Replay
from realgap.identify.selection import Selection, mean_error
from realgap.identify.sensing import at_servo_gains, homed, sensor_values, servo_gains
from realgap.identify.settings import Effect, IdentifySettings
from realgap.identify.solver import RESOLUTION
from realgap.identify.windows import Windows, tile
from realgap.sim import contacts
from realgap.sim.rig import Rig
from realgap.sim.scene import Scene

MOST_WINDOWS = 1000  # cut from the logs, however long they are
FEW_WINDOWS = 32  # on which a large robot's effects are chosen. Its last fit has as many as any.
UNSTABLE_SHARE = 0.15  # of the windows, from which on a controller is taken to have balanced
PHYSICAL_GAIN = 0.1  # An effect that is kept by chance takes its share of the friction.
FINE_STEP = 0.002  # s: for impacts, and since a step adds an inertia of damping × step / 2


@threadpool_limits.wrap(limits=1)  # The algebra is small, and its threads would fight MuJoCo's.
def identify(
    robot: Robot,
    logs: Sequence[Log],
    settings: IdentifySettings | None = None,
    timestep: float | None = None,
    progress: Progress = silent,
    start: Fit | None = None,
    on_stand: bool = False,
) -> Fit:
    """Fit the simulator to the logs. A quarter of them is set aside to choose and to calibrate.

    `start` is a fit of the robot before it changed, whose effects and sensors carry over.
    `on_stand` says that the base was held for the logs, but will float in training.
    """
    settings = settings or IdentifySettings()
    if driving(robot, logs):
        return fit_car(robot, logs, settings, timestep, progress, start)
    progress("identify", 0.0, "global start")
    gains = (start.servo_gains if start else {}) or servo_gains(robot, logs)
    logs = [at_servo_gains(robot, log, gains) for log in logs]
    timestep = start.timestep if start and start.resonant else timestep
    rig = Scene(robot, timestep).rig
    known = known_values(rig.catalog, settings.known)
    rig, windows, excluded = _rig_and_windows(rig, logs, known, own_step=bool(timestep))
    if scale.is_known(known) and "least_gain" not in settings.model_fields_set:
        settings = settings.model_copy(update={"least_gain": PHYSICAL_GAIN})
    surface = contact.prior(rig, windows)
    logged = excitation.ranges(rig, windows)
    toppling = excitation.unstable(rig, windows.at_most(100)).mean() if robot.actuators else 0
    most = settings.windows or max(80, 320 // rig.model.nv)
    balancing = toppling > UNSTABLE_SHARE
    some = settings.windows or (FEW_WINDOWS if large(rig) else most)
    parts = Parts.of(rig, windows, some, balancing)
    priors = Priors(rig, parts.whole)
    stated = _stated(priors, surface, known, start)
    belief, torques = fit_torques(rig, windows.layout, logs, stated)
    weighed = scale.is_known(known) or any(row.used for row in torques)
    scale_free = priors.scale_free and not weighed
    unscaled = on_stand and scale_free
    if tossed := scale_free and not robot.actuators:  # A toss does not show a mass.
        belief = stated = given(belief, belief.only([belief.names[belief.bodies[0, 0]]]))
    # An earlier fit's prior is held already.
    belief = scale.anchored(belief) if unscaled and not start else belief
    if len(surface):
        belief = contact.search(rig, belief, parts.fitted, known, settings.seed, progress)
    selection = Selection(rig, belief, parts.fitted, parts.judged, settings, known)
    if start:
        selection.residual, selection.trials = start.residual, list(start.trials)
    progress("identify", 0.1, "rigid bodies")
    # Few tosses would undo what the search found on all of them. A large robot's windows are few.
    if robot.actuators and not large(rig):
        selection.refine(parts.fitted.most_excited(30), rounds=10, enough=0.01)
    if (priors.servo | priors.native_servo).any() and scale_free and not start:
        _keep_scale(selection)
    selection.refine(parts.fitted, rounds=10 if large(rig) else 6)
    wanted = get_args(Effect) if settings.effects is None else settings.effects
    wanted = () if start or not robot.actuators else wanted
    # Without fast commands to show a resonance, a fine gearbox would only soak up other errors.
    rings = "backlash" in wanted and excitation.shaken(rig, parts.whole) and articulated(rig, BATCH)
    coarse = [name for name in wanted if not (rings and name == "backlash")]
    choose_effects(selection, priors, coarse, balancing, progress)
    shares = selection.pool(session := runs.sessions(logs))
    if selection.pooled:
        parts = Parts.of(rig, windows[runs.thinned(windows.run, shares)], some, balancing)
        selection.fitted, selection.held_out = parts.fitted, parts.judged
        selection.refine(parts.fitted, rounds=2)
        keep_hidden_effects(selection, priors, wanted)
    if rings:
        progress("identify", 0.65, "gearbox")
        fine = rig if timestep else rig.changed(timestep=_step(rig, gearbox.STEP))
        windows = tile(fine, logs, MOST_WINDOWS)
        finer = Parts.of(fine, windows[runs.thinned(windows.run, shares)], some, balancing)
        selection = gearbox.attempt(selection, priors, fine, finer.fitted, finer.judged)
        rig, parts = (fine, finer) if selection.rig is fine else (rig, parts)
    windows, held_out = parts.whole, parts.held_out
    rest, aside = split(windows)
    black_box = black_box_error(rest, aside.at_most(MOST_WINDOWS))

    progress("identify", 0.8, "observer")
    shortened = balancing or large(rig)
    whole = (rest.at_most(some), held_out) if shortened else (parts.fitted, parts.judged)
    observer = choose_observer(selection, priors, "slow_force" in wanted, *whole)
    best = runs.shared(selection.typical)
    replay = Replay(rig, (*best.names, *observer), selection.residual)
    rates, rng = list(observer.values()), np.random.default_rng(settings.seed)

    def errors_of(rows: np.ndarray) -> np.ndarray:
        return replay.errors(np.column_stack([rows, np.tile(rates, (len(rows), 1))]), held_out)

    progress("identify", 0.85, "all the data")
    solver = selection.conclude(parts.everything(rig, logs, shares, most))
    final, narrow = uncertainty.posterior(solver, selection.estimate.values, selection.alternatives)
    repeatable = selection.pooled or runs.measured(narrow, solver.prior)
    final, narrow = final.around(selection.typical.mean), runs.of_these(narrow, solver.prior)
    predictor: dict[str, float] = {}
    if change := flight.correction(rig, logs, windows, final):
        predictor = flight.uncorrected(final, change)
        final, narrow = flight.corrected(final, change), flight.corrected(narrow, change)
        final = uncertainty.widened(final, solver.prior, 1.0)
    errors = errors_of(best.mean[None])[0]
    unfitted = Replay(rig, ()).errors(np.zeros((1, 0)), held_out)[0]
    informed = len(surface) or any(row.used for row in torques)
    before = _before_logs(solver.prior, stated) if informed else solver.prior
    final = (
        _likeliest(selection.replay, windows.at_most(most), final, before, known)
        if weighed
        else final
    )

    def errors_of_draws(widening: float) -> np.ndarray:
        # About the values that had not yet seen the data set aside, which keeps the test fair.
        return errors_of(
            _training(final, before, widening).around(best.mean).sample(rng, uncertainty.DRAWS)
        )

    progress("identify", 0.95, "uncertainty")
    widening, coverage, band_scale, band_floor = uncertainty.calibrate(errors_of_draws, errors)
    parameters, prior = runs.shared(final), runs.shared(before)
    sensors = sensor_values(robot, logs) | homed(rig, logs, runs.varying(final.names))
    if start:  # At the control rate, a policy's quick motion would pass for noise.
        sensors |= {name: start.parameters[name] for name in start.prior.names if _sensed(name)}
    measured = rig.catalog.parameters(list(sensors)).around(np.array(list(sensors.values())))
    measured = without(measured, known)
    training = _training(final, before, widening) + measured
    unwidened = _training(narrow.around(final.mean), before, 1.0, session) + measured
    prior = scale.with_uncertainty(prior) if tossed else prior
    if unscaled or tossed:
        parameters, training, unwidened = map(
            scale.with_uncertainty, (parameters, training, unwidened)
        )
    if "battery/reference" in parameters.names and "battery/voltage" not in known.names:
        volts = rig.catalog.parameters(["battery/voltage"])
        mean, variance = np.nanmean(windows.voltage), np.nanvar(windows.voltage)
        volts = replace(volts, mean=np.array([mean]), covariance=np.array([[variance]]))
        training, unwidened = training + volts, unwidened + volts
    progress("identify", 1.0, f"{1000 * np.nanmean(np.abs(errors)):.1f} mrad")
    warnings = plausibility.warnings(priors, parameters, known, scale_free)
    warnings += [contact.describe(excluded)] if excluded else []
    warnings += runs.odd_sessions(logs, shares)
    channels = dict.fromkeys([*rig.channels, *windows.layout.channels])
    fit = Fit(
        parameters=parameters + measured,
        prior=prior + measured,
        training=training,
        widening=widening,
        coverage=coverage,
        residual=selection.residual,
        observer=observer | predictor,
        timestep=rig.timestep,
        channels=tuple(c for c in channels if any(log.has(c) for log in logs)),
        errors={
            "model": float(np.nanmean(np.abs(unfitted))),
            "fit": float(np.nanmean(np.abs(errors))),
            "black_box": black_box,
        },
        trials=tuple(selection.trials),
        band_scale=band_scale,
        band_floor=band_floor,
        unwidened=unwidened,
        repeatable=repeatable,
        logged=logged,
        at_bound=uncertainty.at_bound(parameters),
        inseparable=uncertainty.inseparable(parameters, prior),
        examples=examples(logs, held_out, unfitted, errors),
        excluded=excluded,
        warnings=tuple(warnings),
        servo_gains=gains,
        base_parameters=base_parameters(rig, priors.moving),
        torque_residuals=torques,
    )
    return with_bands(fit, rig, windows.at_most(most), held_out, errors)


def _rig_and_windows(
    rig: Rig, logs: Sequence[Log], known: Parameters, own_step: bool
) -> tuple[Rig, Windows, tuple[contact.Pair, ...]]:
    """The rig that suits these logs, their windows, and the geoms that cannot have collided."""
    windows, step = tile(rig, logs, MOST_WINDOWS), rig.timestep
    excluded, grounded = (
        contact.passing_through(rig, windows.at_most(200)),
        len(contact.prior(rig, windows)),
    )
    exact = scale.is_known(known) and len(rig.dofs) <= 2  # where a short step costs little
    if (grounded or exact) and not own_step:
        step = _step(rig, FINE_STEP)
    chosen = Scene(rig.robot, step, ground=contacts.excluding(excluded)).rig
    if not (grounded or contact.touches(chosen, windows.at_most(200))):  # Fitting is then quicker.
        chosen = Scene(rig.robot, step, ground=contacts.free_space).rig
    return chosen, windows if step == rig.timestep else tile(chosen, logs, MOST_WINDOWS), excluded


def _step(rig: Rig, longest: float) -> float:
    """A time step that divides the control period."""
    return rig.robot.period / math.ceil(rig.robot.period / min(longest, rig.timestep) - 1e-9)


def _stated(
    priors: Priors, surface: Parameters, known: Parameters, start: Fit | None
) -> Parameters:
    """What is believed before these logs are used."""
    belief = priors.rigid_body() + surface
    belief = _after_change(start, belief) if start else belief
    if scale.is_known(known):  # Stamps a little late would otherwise pass for less friction.
        delays = [name.startswith("motor/") and name.endswith("/delay") for name in belief.names]
        earliest = -min(priors.rig.timestep / 2, 0.001)
        belief = replace(belief, low=np.where(delays, earliest, belief.low))
    return including(belief, known)


def _likeliest(
    replay: Replay, windows: Windows, fit: Parameters, prior: Parameters, known: Parameters
) -> Parameters:
    """Choose among values that predict alike. The intervals stay as wide as they were."""

    def better(fit: Parameters, values: np.ndarray) -> Parameters:
        plain, chosen = (mean_error(replay, each, windows) for each in (fit.mean, values))
        return fit.around(values) if chosen < 1.1 * plain + RESOLUTION / 10 else fit

    fit = better(fit, scale.by_density(replay.rig, fit, prior))
    return better(fit, scale.as_configured(windows, fit, known))


def _before_logs(prior: Parameters, stated: Parameters) -> Parameters:
    """The prior without what measured torques and the search for contact have told it."""
    columns = np.flatnonzero([not name.startswith("motor/") for name in stated.names])
    mean, covariance, block = prior.mean.copy(), prior.covariance.copy(), np.ix_(columns, columns)
    mean[columns], covariance[block] = stated.mean[columns], stated.covariance[block]
    return replace(prior, mean=mean, covariance=covariance)


def _keep_scale(selection: Selection) -> None:
    """Where a wrong gain has led the masses far astray, start again at the nominal scale."""
    astray = scale.DRIFTED
    for _ in range(3):
        if 1 / astray < scale.mass_ratio(selection.first, selection.estimate.values) < astray:
            return
        selection.start_at(scale.rescaled(selection.first, selection.estimate.values))
        selection.refine(selection.fitted.most_excited(30), rounds=10, enough=0.01)
        astray = scale.DRIFTED**0.25


def _after_change(start: Fit, plain: Parameters) -> Parameters:
    """The earlier values, with as much uncertainty as there was before any log."""
    earlier = start.prior.around(start.parameters.mean)
    kept = earlier.only([name for name in earlier.names if not _sensed(name)])
    return kept + plain.only([name for name in plain.names if name not in kept.names])


def _sensed(name: str) -> bool:
    """Whether `sensor_values` gives it, and not the fit."""
    return name.startswith("sensor/") and not name.endswith("/zero")


def _training(
    fit: Parameters, prior: Parameters, widening: float, session: np.ndarray | None = None
) -> Parameters:
    """What the logs left unknown, widened, and what was seen to differ between runs."""
    wide = runs.shared(uncertainty.widened(fit, prior, widening))
    return runs.with_variation(wide, fit, session)
