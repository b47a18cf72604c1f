"""Intervals against the truth, on hidden, simulated pendulums. identification.py runs these."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from common import CONTINUOUS, PENDULUM, hidden_machine, kept, show
from scipy.signal import chirp

from realgap.core.parameters import Parameters
from realgap.demo.hidden_pendulum import Machine, record, sines
from realgap.identify.excite import excite
from realgap.identify.identify import identify
from realgap.identify.settings import IdentifySettings
from realgap.importers import open_model

PERIOD = 0.005  # s between rows
QUANTITIES = ("gravity moment", "inertia", "dry friction", "viscous friction", "delay and lag")
NAMES = [f"{quantity} {joint}" for quantity in QUANTITIES for joint in (1, 2)]
NAMES += ["rotor inertia 2", "gain 2", "zero 1"]


def true_values(m: Machine) -> np.ndarray:
    """What logs can identify. Forces are known only in units of the first motor's gain."""
    moments = [m.mass[0] * m.centre[0] + m.mass[1] * m.upper_length, m.mass[1] * m.centre[1]]
    own = [m.inertia[k] + m.mass[k] * m.centre[k] ** 2 for k in (0, 1)]
    inertias = [own[0] + m.rotor[0] + m.mass[1] * m.upper_length**2, own[1]]
    forces = np.array([*moments, *inertias, *m.friction, *m.damping]) / m.gain[0]
    rest = [m.rotor[1] / m.gain[0], m.gain[1] / m.gain[0], m.zero[0]]
    return np.array([*forces, m.delay + m.lag, m.delay + m.lag, *rest])


def fitted_values(fit: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """The same from a fit, and the half-widths of their 90% intervals, to first order."""

    def values(p: Parameters) -> np.ndarray:
        def both(name: str) -> np.ndarray:
            return np.array([p[name.format(joint)] for joint in (1, 2)])

        carried = p["body/Link2/mass"]
        moments = np.hypot(
            both("body/Link{}/moment_y"), both("body/Link{}/moment_z") - [0.2 * carried, 0]
        )
        inertias = both("body/Link{}/inertia_xx")
        inertias += [p["joint/Joint1/armature"] + 0.04 * carried, 0]
        forces = [
            *moments,
            *inertias,
            *both("joint/Joint{}/friction"),
            *both("joint/Joint{}/damping"),
        ]
        late = both("motor/Joint{}/delay") + both("motor/Joint{}/lag")
        gain = p["motor/Joint1/gain"]
        rest = [p["joint/Joint2/armature"] / gain, p["motor/Joint2/gain"] / gain]
        return np.array([*np.divide(forces, gain), *late, *rest, p["sensor/Joint1.position/zero"]])

    best = values(fit)
    slopes = (
        np.array([values(fit.around(fit.mean + 1e-7 * e)) - best for e in np.eye(len(fit))]) / 1e-7
    )
    return best, 1.645 * np.sqrt(np.einsum("pi,pq,qi->i", slopes, fit.covariance, slopes))


def hidden_fit(number: int) -> list[list[float]]:
    machine = hidden_machine(number)
    logs = record(machine, sines(3, 6, PERIOD, (1.2, 0.8), number), PERIOD, number)
    best, reach = fitted_values(identify(open_model(PENDULUM, **CONTINUOUS), logs).parameters)
    return [(best - true_values(machine)).tolist(), reach.tolist(), true_values(machine).tolist()]


def hidden_intervals(numbers: Sequence[int] = range(30)) -> None:
    results = [kept(f"identification/hidden_{n}", partial(hidden_fit, n)) for n in numbers]
    error, reach, truth = np.abs(results).swapaxes(0, 1)
    columns = [
        np.mean(error <= reach, axis=0),
        *(np.median(x, axis=0) for x in (truth, error, reach)),
    ]
    rows = [[name, f"{held:.0%}", *rest] for name, held, *rest in zip(NAMES, *columns, strict=True)]
    rows.append([f"all, over {len(numbers)} robots", f"{np.mean(error <= reach):.0%}", "", "", ""])
    show(["value, in SI units", "in its 90% interval", "median", "error", "half-width"], rows)


def excitation_ratio(number: int, seconds: int = 12, amplitude: float = 0.12) -> list[float]:
    """Designed over chirp: geometric means of half-widths and of errors, in rigid-body fits."""
    robot, machine = open_model(PENDULUM, **CONTINUOUS), hidden_machine(number)
    designed = excite(robot, None, seconds, amplitude, number)[0]
    steps = np.repeat(designed.table(list(designed.channels)), round(robot.period / PERIOD), axis=0)
    time = PERIOD * np.arange(len(steps))
    # One sweeps up and the other down, so that the two motors can be told apart.
    ends = ((0.2, 6), (6, 0.2))
    sweeps = np.array([chirp(time, a, seconds, b, "logarithmic", -90) for a, b in ends]).T
    results = []
    for commands in (steps, sweeps * np.abs(steps).max(axis=0)):
        logs = record(machine, commands[None], PERIOD, number)
        best, reach = fitted_values(identify(robot, logs, IdentifySettings(effects=[])).parameters)
        results.append([reach, np.abs(best - true_values(machine))])
    return np.exp(np.log(np.divide(*results)).mean(axis=1)).tolist()


def designed_against_chirp(numbers: Sequence[int] = range(6)) -> None:
    rows = [[n, *kept(f"identification/excite_{n}", partial(excitation_ratio, n))] for n in numbers]
    rows.append(["geometric mean", *np.exp(np.log([row[1:] for row in rows]).mean(axis=0))])
    show(["hidden robot", "half-widths, designed ÷ chirp", "errors, designed ÷ chirp"], rows)
