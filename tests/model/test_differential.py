"""The nominal plant moves as plain MuJoCo does, but for what `init` says."""

from importlib import metadata
from pathlib import Path

import pytest
from model import differential
from model.differential import compare, generated

from realgap.demo import EXAMPLES

CASES = Path(__file__).parent / "cases"
OWN = sorted(path for folder in (CASES, EXAMPLES) for path in folder.rglob("*.[xu][mr][ld]*"))
SCENE = "scene_mjx_feetonly_flat_terrain.xml"
PUBLIC = [
    *(f"logs/{name}/model.urdf" for name in ("double-pendulum", "pushed-pendulum", "so101-arm")),
    *(f"logs/{name}/model.xml" for name in ("cube-toss", "go2-legs", "so101-arm", "xl330-servo")),
    *(f"policies/playground-{name}/{SCENE}" for name in ("berkeley-humanoid", "g1", "go1", "t1")),
    "policies/rl-lab-g1/g1_29dof.xml",
    "robots/crazyflie/cf2x.urdf",
    "robots/go1/go1.xml",
    "robots/leap-hand/scene_mjx_cube.xml",
    "robots/unitree-g1/g1_12dof.xml",
    "robots/upkie/upkie.urdf",
]


def agrees(source, folder, **options):
    errors = compare(source, folder / "p", **options)
    assert errors and max(errors.values()) < differential.TOLERANCE, errors


@pytest.mark.parametrize("source", OWN, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_the_cases_and_examples(tmp_path, source):
    agrees(source, tmp_path)


@pytest.mark.parametrize("name", PUBLIC)
def test_public_models(tmp_path, data, name):
    agrees(data / name, tmp_path)


@pytest.mark.parametrize("seed", range(13))
def test_generated_models(tmp_path, seed):
    (tmp_path / "model.xml").write_text(generated(seed))
    agrees(tmp_path / "model.xml", tmp_path)


@pytest.mark.parametrize("name", ["solo12", "panda", "double_pendulum"])
def test_example_robot_data(tmp_path, name):
    try:
        files = metadata.files("example-robot-data")
    except metadata.PackageNotFoundError:
        pytest.skip("example-robot-data is not installed")
    agrees(next(file.locate() for file in files if file.name == f"{name}.urdf"), tmp_path)


def test_a_departure_that_init_does_not_name_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr("realgap.sim.contacts.full", lambda spec: spec.delete(spec.geom("table")))
    monkeypatch.setattr("realgap.importers.departures.of_contacts", lambda *_: [])
    assert compare(CASES / "own-object/model.xml", tmp_path / "p")["position"] > 0.1
