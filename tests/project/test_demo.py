import re

import numpy as np
from toys import edit

from realgap import init
from realgap.demo.hidden_pendulum import HiddenPendulum, Machine
from realgap.demo.run import demo


def test_the_hidden_pendulum_keeps_its_energy_without_friction():
    lossless = {"friction": (0, 0), "damping": (0, 0), "air": 0, "cable": 0, "noise": (0, 0)}
    m = Machine(zero=(0, 0), resolution=1e-9, **lossless)
    plant, energies = HiddenPendulum(m, 1, 0.02), []
    for step in range(100):
        plant.apply(np.array([[2.0 * (step < 20), 0]]))
        a, b, spin_a, spin_b = plant.read()[0]
        angles, spins = np.array([a, a + b]), np.array([spin_a, spin_a + spin_b])
        levers = np.array([[m.centre[0], 0], [m.upper_length, m.centre[1]]])
        speeds = np.abs(levers @ (spins * np.exp(1j * angles)))
        kinetic = m.mass @ speeds**2 + m.inertia @ spins**2 + m.rotor @ np.square([spin_a, spin_b])
        energies.append(kinetic / 2 + 9.81 * (m.mass @ levers @ (1 - np.cos(angles))))
    assert np.ptp(energies[30:]) < 0.01 * energies[30]


def test_the_demo_runs_the_whole_loop_and_compares_two_policies(tmp_path, monkeypatch):
    def quick_init(model, folder, **options):
        # With a motor at the elbow too, it learns in seconds.
        project = init(model, folder, **options | {"passive": []})
        edit(project, {"# effects = ...": "effects = []", "# windows = ...": "windows = 24"})
        edit(project, {"# gate_only = false": "gate_only = true", "# trials = 500": "trials = 20"})

    monkeypatch.setattr("realgap.demo.run.init", quick_init)
    said = []
    demo(out=tmp_path / "demo", steps=200_000, say=said.append)
    rates = dict(re.findall(r"(\w+) +(\d+)% success \(95% interval", "\n".join(said)))
    assert len(rates) == 2
    assert int(rates["identified"]) >= 50
    for file in ("report.html", "export/policy.onnx", "nominal/export/policy.onnx"):
        assert (tmp_path / "demo" / file).stat().st_size > 1000
