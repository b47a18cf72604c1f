import numpy as np
import pytest

from realgap.core.robot import Actuator, Joint, Robot


@pytest.fixture(scope="session")
def make_robot():
    def make(*names, mode="position", limit=np.inf, floating=False, rotors=0):
        joints = tuple(Joint(name, "rad", range=(-limit, limit)) for name in names)
        actuators = [Actuator(name, mode, (-1, 1)) for name in names]
        actuators += [Actuator(f"rotor{k}", "rotor", (0, 1)) for k in range(rotors)]
        return Robot("", joints, tuple(actuators), floating)

    return make


@pytest.fixture(scope="session")
def arm(make_robot):
    return make_robot("hip", "knee", limit=2.5)


@pytest.fixture(scope="session")
def motion():
    """Two seconds at 100 Hz: time, and the two joints' positions and targets."""
    time = np.arange(200) / 100
    position = np.column_stack([np.sin(3 * time), 0.5 * np.cos(4 * time)])
    return time, position, position + 0.05


@pytest.fixture
def write(tmp_path):
    """Writes columns as a CSV file, with NaN as an empty cell."""

    def write(name, columns):
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        cells = [["" if cell != cell else str(cell) for cell in row] for row in rows]
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(",".join(row) + "\n" for row in cells), "utf-8")
        return path

    return write


@pytest.fixture(scope="session")
def assert_motion(motion):
    """Checks that a log holds `motion`, or its first rows."""
    time, position, target = motion

    def check(log, rows=200):
        assert log.time - log.time[0] == pytest.approx(time[:rows], abs=1e-6)
        for quantity, truth in (("position", position), ("command", target)):
            found = log.table([f"hip.{quantity}", f"knee.{quantity}"])
            assert found == pytest.approx(truth[:rows], abs=1e-6)

    return check
