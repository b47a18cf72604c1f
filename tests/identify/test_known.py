"""Known values, base parameters and measured torque, on hidden robots in plain MuJoCo."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from identify.hidden import built, drawing
from robots import from_text

from realgap.core.errors import InputError
from realgap.identify import known
from realgap.identify.effects import Priors
from realgap.identify.fit import Fit
from realgap.identify.identify import identify
from realgap.identify.inverse_dynamics import fit_torques
from realgap.identify.regressor import base_parameters, parameter_names, regressor
from realgap.identify.settings import IdentifySettings
from realgap.identify.windows import tile
from realgap.report.page import _parameter_rows
from realgap.sim.rig import Rig

ARM = Rig(from_text(drawing("arm")))


def fitted(name, log, values, timestep=0.005):
    options = IdentifySettings(effects=[], windows=8, known=values)
    return identify(from_text(drawing(name)), [log], options, timestep)


@pytest.mark.parametrize("name", ["slide", "swing"])
def test_with_the_gain_known_an_axis_is_within_5_percent(name):
    log, truth = built(name, 1, 8)
    p = fitted(name, log, {"motor/*/gain": 1.0}, None if name == "swing" else 0.005).parameters
    assert (p["motor/axis/gain"], p.std[p.index("motor/axis/gain")]) == (1, 0)
    assert {name: p[name] for name in truth} == pytest.approx(truth, rel=0.05)


def test_a_known_mass_gives_the_gain_and_any_known_value_is_kept():
    log, truth = built("slide", 2, 8)
    log.channels["axis.command"][:] /= 1.3
    values = {"body/load/mass": truth["body/load/mass"], "joint/*/armature": 0.0}
    values |= {"sensor/axis.position/noise": 0.001, "motor/axis/dead_band": 0.0}
    fit = fitted("slide", log, values)
    assert fit.parameters["motor/axis/gain"] == pytest.approx(1.3, rel=0.02)
    for name in ("body/load/mass", "sensor/axis.position/noise", "motor/axis/dead_band"):
        assert fit.training.only([name]).mean == values[name]
        assert not fit.training.only([name]).std
    assert len(set(fit.parameters.names)) == len(fit.parameters)


@pytest.mark.parametrize(
    ("values", "words"),
    [({"motor/*/gian": 1}, "Did you mean"), ({"joint/j0/friction": -1}, "from 0 to inf")],
)
def test_a_wrong_known_value_is_refused(values, words):
    with pytest.raises(InputError, match=f"`known` under.*{words}"):
        known.known_values(ARM.catalog, values)


@given(st.integers(0, 2**32 - 1))
@settings(max_examples=10, deadline=None)
def test_the_regressor_gives_mujocos_inverse_dynamics(seed):
    model = mujoco.MjModel.from_xml_string(drawing("arm"))
    data, state = mujoco.MjData(model), np.random.default_rng(seed).uniform(-3, 3, (3, 1, 6))
    model.dof_damping[:] = model.dof_frictionloss[:] = 0
    data.qpos, data.qvel, data.qacc = state[:, 0]
    mujoco.mj_inverse(model, data)
    values = [ARM.catalog.value(name) for name in parameter_names(ARM)]
    np.testing.assert_allclose(regressor(ARM, *state)[0] @ values, data.qfrc_inverse, atol=1e-6)


def test_a_six_joint_arm_has_40_base_parameters_and_no_mass_is_one():
    """The usual 36, and the four rotors that turn apart from their links."""
    found = base_parameters(ARM, np.ones(6, bool))
    assert len(found) == 40
    assert not any(next(iter(terms)).endswith("/mass") for terms in found)


def test_measured_torque_gives_an_arms_friction_and_gravity_load_unless_its_unit_is_wrong():
    log, truth = built("arm", 0, 8, effort=True)
    windows = tile(ARM, [log], 50)
    prior = Priors(ARM, windows).rigid_body()
    found, residuals = fit_torques(ARM, windows.layout, [log], prior)
    assert all(row.used and row.fit < 0.05 * row.measured < row.model for row in residuals)
    frictions = {name: value for name, value in truth.items() if name.endswith("friction")}
    assert {name: found[name] for name in frictions} == pytest.approx(frictions, rel=0.15)

    amperes = {name: values * 1000 for name, values in log.channels.items() if "effort" in name}
    found, residuals = fit_torques(
        ARM, windows.layout, [replace(log, channels=log.channels | amperes)], prior
    )
    assert not any(row.used for row in residuals)
    np.testing.assert_array_equal(found.mean, prior.mean)


def test_measured_torque_weighs_what_a_servo_carries(tmp_path):
    log, truth = built("lift", 0, 6, effort=True)
    fitted("lift", log, {}).save(tmp_path / "fit.json")
    fit = Fit.load(tmp_path / "fit.json")
    assert fit.parameters["body/load/mass"] == pytest.approx(truth["body/load/mass"], rel=0.02)
    assert fit.prior["body/load/mass"] == pytest.approx(10)
    assert fit.combined(fit.parameters).names == ("body/load/mass", "joint/axis/armature")
    assert fit.torque_residuals[0].used

    rows = _parameter_rows(
        replace(fit, base_parameters=({"body/load/mass": 1, "joint/axis/armature": 1},))
    )
    assert rows["base"][0]["interval"][0] < truth["body/load/mass"] * 1.02
    alone = next(row for row in rows["rest"] if row["name"] == "body/load/mass")
    assert (alone["interval"], alone["why"]) == (None, "not identifiable alone")
