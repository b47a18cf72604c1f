"""With no fit, the ranges must hold a real robot whose file states no armature or friction."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import ROD, from_text

from realgap.env.mdp.randomization import ASSUMED
from realgap.importers import open_model
from realgap.sim.population import Population
from realgap.sim.rig import Rig
from realgap.sim.variation import between, scaled

NAMES = [f"joint/pivot/{quantity}" for quantity in ("armature", "friction", "damping")]


def draws(robot, names=NAMES, assumed=ASSUMED, **layers):
    population = Population(Rig(robot).catalog, assumed=assumed, **layers)
    rows = population.sample(np.random.default_rng(0), 1000)
    return rows[:, [population.names.index(name) for name in names]]


def test_the_ranges_hold_the_rod_as_built():
    rows, built = draws(from_text(ROD)), [0.002, 0.08, 0.02]  # and a quadruped motor's rotor
    assert np.all(np.quantile(rows, 0.05, axis=0) < built)
    assert np.all(np.quantile(rows, 0.95, axis=0) > built)


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("robots/go1/go1.xml", {"control": "position", "kp": 35, "kd": 0.5}),
        ("robots/unitree-g1/g1_12dof.xml", {}),
        ("logs/go2-legs/model.xml", {}),
        ("logs/so101-arm/model.xml", {}),
    ],
)
def test_the_ranges_hold_what_makers_state_once_it_is_taken_out(data, file, options):
    stated = open_model(data / file, **options)
    bare = re.sub(r' (armature|frictionloss)="[^"]*"', "", stated.mjcf)
    names = [f"joint/{j.name}/{q}" for j in stated.joints for q in ("armature", "friction")]
    rows = draws(replace(stated, mjcf=bare), names)
    truth = Rig(stated).catalog.parameters(names).mean
    assert np.all((rows.min(axis=0) < truth / 2) & (truth < rows.max(axis=0)))


@given(st.floats(0.01, 100), st.floats(0.02, 1), st.floats(1, 1e6))
def test_a_huge_effort_limit_neither_jams_a_joint_nor_swamps_its_link(mass, length, effort):
    text = ROD.replace('mass="1"', f'mass="{mass}"').replace("-0.2", f"{-length}")
    text = text.replace("0.01 0.01 0.001", "1e-9 1e-9 1e-9").replace("-3 3", f"{-effort} {effort}")
    armature, friction, _ = draws(from_text(text)).max(axis=0)
    assert 0 < friction < 9.81 * mass * length / 3
    assert 0 < armature < 3 * mass * length**2


def test_a_stated_value_is_still_scaled():
    rows = draws(from_text(ROD.replace('name="pivot"', 'name="pivot" frictionloss="0.01"')))
    assert (rows[:, 1].min(), rows[:, 1].max()) == pytest.approx((0.005, 0.015), rel=0.02)


def test_a_fitted_zero_and_lines_of_ones_own_stand():
    robot = from_text(ROD)
    assert not draws(robot, fitted=Rig(robot).catalog.parameters(NAMES)).any()
    assert not draws(robot, chosen={"joint/*/friction": scaled(0.5)})[:, 1].any()
    assert draws(robot, NAMES[:1], {"joint/*/armature": between(0, 1e-6)}).max() <= 1e-6
