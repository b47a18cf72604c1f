"""A task's floor, table and simplifications against what the model's own file says."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from robots import from_text, touches

import realgap
from realgap.env.environment import Environment
from realgap.project.world import world
from realgap.sim import contacts
from realgap.sim.ground import FLOOR, add_floor
from realgap.sim.rig import Rig
from realgap.sim.simplified import checked

CASES = Path(__file__).parent / "cases"


def made(folder, model, task=None, change=lambda text: text, **options):
    """The project, and what `init` said."""
    said, source = [], folder / Path(model).name
    source.write_text(change((CASES / model).read_text()))
    return realgap.init(source, folder / "p", task=task, say=said.append, **options), "\n".join(
        said
    )


def after_a_second(project, training=False):
    env = Environment(world(project), 2, 0, 10.0 if training else None)
    env.state.goal[:] = 0 * env.state.goal if project.robot.floating else env.state.goal
    for _ in range(round(1 / project.robot.period)):
        env.sim.apply(env.sim._command[:, env.sim.driven])
    return env.sim


def on_floor(model):
    """The names of the geoms that can touch a task's floor."""
    found = np.flatnonzero(contacts.colliding(model)[model.geom(FLOOR).id])
    return {model.geom(geom).name for geom in found}


def place(sim, body):
    return sim.qpos[:, sim.rig.model.jnt_qposadr[sim.rig.model.body(body).jntadr[0]] :][:, :3]


@pytest.mark.parametrize("bit", [1, 4, 1 << 20])
def test_what_touched_the_files_floor_touches_the_tasks_on_any_bit(tmp_path, bit):
    def change(text):
        return text.replace('contype="1"', f'contype="{bit}"').replace('ity="1"', f'ity="{bit}"')

    project, _ = made(tmp_path, "floor-masks/model.xml", "navigate", change)
    for training in (False, True):
        assert after_a_second(project, training).qpos[:, 2] == pytest.approx(0.04, abs=0.001)


def test_a_frictionless_caster_stays_so_on_a_tasks_floor():
    rig = Rig(from_text((CASES / "floor-masks/model.xml").read_text()), scene=add_floor)
    data = mujoco.MjData(rig.model)
    data.qpos = rig.home - 1e-4 * np.eye(rig.model.nq)[2]
    mujoco.mj_forward(rig.model, data)
    dimensions = {rig.model.geom(c.geom[1]).name: c.dim for c in data.contact}
    assert dimensions == {"caster": 1, "left_wheel_geom": 3, "right_wheel_geom": 3}


def test_what_did_not_touch_the_files_floor_does_not_touch_the_tasks():
    text = (CASES / "feet/four-pads.xml").read_text()
    text = text.replace('mass="1.5"', 'mass="1.5" name="ghost" contype="2" conaffinity="2"')
    found = on_floor(Rig(from_text(text), scene=add_floor).model)
    assert "left_pad3" in found and "ghost" not in found


@pytest.mark.parametrize(
    ("file", "height", "geoms"), [("pairs.xml", 0.258, 4), ("four-pads.xml", 0.269, 8)]
)
def test_a_robot_stands_on_all_of_its_feet_as_in_mujoco(tmp_path, file, height, geoms):
    project, _ = made(tmp_path, f"feet/{file}", "walk")
    for training in (False, True):
        sim = after_a_second(project, training)
        assert sim.qpos[:, 2] == pytest.approx(height, abs=0.004)
    assert len(on_floor(sim.rig.model)) == geoms
    assert world(project).task.mirror is not None


@pytest.mark.parametrize(
    "floor",
    ['type="plane" size="0 0 1" pos="0 0 -0.4"', 'type="box" size="3 3 0.1" pos="0 0 -0.5"'],
)
def test_a_floor_at_any_height_is_kept_alone_and_replaced_in_a_task(tmp_path, floor):
    def change(text):
        ball = '<body name="ball" pos="1 1 -0.3"><freejoint/><geom size="0.1"/></body></worldbody>'
        return text.replace('type="plane" size="0 0 1"', floor).replace("</worldbody>", ball)

    project, said = made(tmp_path, "feet/four-pads.xml", "walk", change)
    assert Rig(project.robot).home[2] == pytest.approx(0.27 - 0.4, abs=1e-4)
    assert "in place of: ground" in said and "ball" in said
    assert project.settings.task.feet == ["left_foot", "right_foot"]
    for training in (False, True):
        sim = after_a_second(project, training)
        assert sim.qpos[:, 2] == pytest.approx(0.269, abs=0.004)
        assert place(sim, "ball") == pytest.approx(np.array([[1, 1, 0.1]] * 2), abs=0.002)


def test_a_simpler_model_that_moves_otherwise_is_not_used():
    robot = from_text((CASES / "feet/four-pads.xml").read_text())

    def standing_on(*pads):
        def scene(spec):
            contacts.keep_only(spec, [f"{side}_pad{k}" for side in ("left", "right") for k in pads])
            add_floor(spec)

        return Rig(robot, scene=scene)

    full = Rig(robot, scene=add_floor)
    assert checked(standing_on(0, 1, 2, 3), full)
    assert checked(standing_on(0), full) is None


@pytest.mark.parametrize("where", ["0.25 0.14", "0.2 0"])
def test_the_users_own_object_stays_on_the_table_and_stops_the_arm(tmp_path, where):
    project, said = made(
        tmp_path, "own-object/model.xml", "lift", lambda text: text.replace("0.25 0.14", where)
    )
    sim, expected = after_a_second(project), [*map(float, where.split()), 0.07]
    assert place(sim, "carton") == pytest.approx(np.array([expected] * 2), abs=0.001)
    assert touches(sim)[:, 2].max() < 5  # N: the carton's 78 are not the arm's doing
    model = sim.rig.model
    met = contacts.colliding(model)[model.geom("carton").id]
    assert all(met[model.geom(n).id] for n in ("realgap/pad0", "realgap/object", "elbow_link_geom"))
    assert "carton" in said and "does not collide" not in said


def test_init_names_an_object_that_the_robot_passes_through(tmp_path):
    def change(text):
        text = text.replace('mass="8"', 'mass="8" contype="2" conaffinity="2"')
        return text.replace('size="0 0 1"', 'size="0 0 1" contype="3"')

    assert (
        "does not collide with: carton" in made(tmp_path, "own-object/model.xml", None, change)[1]
    )


def test_bodies_that_a_log_shows_inside_each_other_stop_colliding():
    rig = Rig(from_text((CASES / "own-object/model.xml").read_text()))
    through = rig.home + 0.5 * np.eye(rig.model.nq)[0]
    assert contacts.deep_overlaps(rig.model, rig.home[None]) == []
    pairs = contacts.deep_overlaps(rig.model, through[None])
    assert ("elbow_link_geom", "carton") in pairs
    model = Rig(rig.robot, scene=contacts.excluding(pairs)).model
    assert contacts.deep_overlaps(model, through[None]) == []
    assert contacts.colliding(model)[model.geom("carton").id, model.geom("table").id]


@pytest.mark.parametrize("options", [{}, {"control": "position"}])
def test_wheels_take_velocity_while_legs_take_position(tmp_path, options):
    def change(text):  # Neither a wheel's name nor an endless hip may decide it.
        text = text.replace('_hip" type="revolute"', '_hip" type="continuous"')
        return text.replace("_wheel", "_spin")

    project, said = made(tmp_path, "wheeled-legs/model.urdf", "walk", change, **options)
    modes = [actuator.mode for actuator in project.robot.actuators]
    assert modes == ["position", "position", "velocity"] * 2
    assert "left_spin, right_spin" in said


def test_a_legged_robot_with_torque_motors_gets_servos_for_walk(tmp_path):
    def change(text):
        return text.replace("<position", "<motor").replace('kp="40" kv="1" force', "ctrl")

    project, said = made(tmp_path, "feet/pairs.xml", "walk", change)
    assert {(a.mode, a.max_effort) for a in project.robot.actuators} == {("position", 12)}
    assert "position servos" in said
    assert after_a_second(project).qpos[:, 2] == pytest.approx(0.258, abs=0.01)


@pytest.mark.parametrize(("task", "mode"), [(None, "torque"), ("walk", "position")])
def test_an_mjcf_with_no_actuators_gets_them_as_a_urdf_does(tmp_path, task, mode):
    def change(text):
        return text[: text.index("<actuator>")] + text[text.index("</actuator>") + 11 :]

    project, said = made(tmp_path, "feet/pairs.xml", task, change)
    assert [actuator.mode for actuator in project.robot.driven] == [mode] * 8
    assert "has no actuators" in said


@pytest.mark.parametrize(
    ("file", "geoms"),
    [
        ("robots/upkie/upkie.urdf", ["left_wheel_tire_geom", "right_wheel_tire_geom"]),
        ("policies/playground-g1/scene_mjx_feetonly_flat_terrain.xml", ["left_foot", "right_foot"]),
        (
            "policies/playground-t1/scene_mjx_feetonly_flat_terrain.xml",
            [f"{side}_foot_{k}" for side in ("left", "right") for k in (1, 2, 3, 4)],
        ),
    ],
)
def test_real_robots_train_on_what_they_stand_on(tmp_path, data, file, geoms):
    task = world(realgap.init(data / file, tmp_path / "p", task="walk", say=len)).task
    assert set(geoms) <= on_floor((task.quick_rig or task.rig).model)
