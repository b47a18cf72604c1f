"""The fit of a robot with many joints, which keeps its slopes while they serve."""

from identify.hidden import built, drawing

from realgap.identify import jacobian
from realgap.identify.identify import identify
from realgap.identify.settings import IdentifySettings
from realgap.importers import open_model


def test_kept_slopes_save_simulations_and_find_the_same_robot(tmp_path, monkeypatch):
    (tmp_path / "robot.xml").write_text(drawing("swing"))
    robot, (log, truth) = open_model(tmp_path / "robot.xml"), built("swing", 1, 15)
    settings = IdentifySettings(known={"motor/*/gain": 1.0}, effects=["load_friction"])
    measured, simulate = [], jacobian.Jacobian._simulate

    def counted(self, values, rows, plan, windows):
        measured[-1] += len(rows) * len(windows)
        simulate(self, values, rows, plan, windows)

    monkeypatch.setattr(jacobian.Jacobian, "_simulate", counted)
    for many in (1, 0):
        monkeypatch.setattr(jacobian, "MANY_JOINTS", many)
        measured.append(0)
        fit = identify(robot, [log], settings)
        for name, value in truth.items():
            assert abs(fit.parameters[name] / value - 1) < 0.05, name
    assert measured[1] < 0.7 * measured[0]
