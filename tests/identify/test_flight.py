"""The correction of a drone's fit for the bias that feedback gives it."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from identify.gusts import flight

from realgap import demo
from realgap.identify.effects import Priors
from realgap.identify.flight import corrected, correction
from realgap.identify.known import given
from realgap.identify.windows import tile
from realgap.importers import open_model
from realgap.sim.rig import Rig

RIG = Rig(open_model(Path(demo.__file__).parent / "examples" / "drone.xml", rate=100))
ROLL, PITCH = (f"body/{RIG.catalog.members['body'][0]}/inertia_{a}" for a in ("xx", "yy"))
DELAY, LAG = "motor/rotor0/delay", "motor/rotor0/lag"


@cache
def biased():
    """A flight with 50 ms of delay and lag, its windows, and a fit that is late and sluggish."""
    windows = tile(RIG, [log := flight(RIG.robot, 0)], 60)
    fit = Priors(RIG, windows).rigid_body()
    mean = fit.mean.copy()
    for ending, value in {"/delay": 0.06, "/lag": 0.03, "/curve": 0.0}.items():
        mean[[name.endswith(ending) for name in fit.names]] = value
    mean[[fit.index(ROLL), fit.index(PITCH)]] *= 1.4
    return log, windows, fit.around(mean)


def test_the_true_inertia_and_lateness_are_found_in_gusts():
    log, windows, fit = biased()
    found = corrected(fit, change := correction(RIG, [log], windows, fit))
    assert found[DELAY] + found[LAG] == pytest.approx(0.05, rel=0.25)
    for name in (ROLL, PITCH):
        assert found[name] == pytest.approx(RIG.catalog.value(name), rel=0.2)
        assert 0.03 < change.only([name]).std[0] / found[name] < 0.25


def test_known_values_stay_and_gaps_are_left_out():
    log, windows, fit = biased()
    fit = given(fit, fit.only([ROLL, DELAY]))
    lost = {
        name: np.where((abs(log.time - 8) < 0.3) & name.startswith("base"), np.nan, values)
        for name, values in log.channels.items()
    }
    found = corrected(fit, correction(RIG, [replace(log, channels=lost)], windows, fit))
    assert (found[ROLL], found[DELAY]) == (fit[ROLL], fit[DELAY])
    assert found[PITCH] == pytest.approx(RIG.catalog.value(PITCH), rel=0.25)
    assert not len(correction(RIG, [log], windows[:3], fit))
