import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from robots import ROD, from_text

import realgap
from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.core.program import network, op, run
from realgap.demo import EXAMPLES
from realgap.env.environment import Environment, World
from realgap.env.settings import TaskSettings
from realgap.learn.distill import camera as seeing
from realgap.learn.distill import history as students
from realgap.learn.distill.dagger import ROUNDS, dagger
from realgap.learn.networks import encoder, packed, small_layers
from realgap.learn.settings import TrainSettings
from realgap.learn.supervised import Supervised, action_error, decaying, evaluate
from realgap.sim.camera import Camera
from realgap.sim.population import Population
from realgap.sim.variation import between
from realgap.tasks.catalog import make_task


def rod(history):
    """Its motor adds a torque that no single reading shows."""
    task = make_task(from_text(ROD), TaskSettings(name="swing-up", history=history))
    chosen = {"motor/pivot/offset": between(-1, 1), "joint/pivot/damping": between(0.01, 0.01)}
    return World(task, Population(task.rig.catalog, chosen=chosen))


@pytest.mark.parametrize("shape", [(64, 64, 3), (50, 50, 4)])
def test_the_network_that_learns_is_the_one_that_runs(shape):
    rng = np.random.default_rng(0)
    ops, image = encoder(shape, rng), rng.random((2, np.prod(shape)), np.float32)
    learned = jax.jit(lambda image: evaluate(ops, {"image": image})["features"])(image)
    np.testing.assert_allclose(learned, run(ops, {"image": image})["features"], atol=1e-4)


@given(st.integers(0, 1000), st.sampled_from([1, 3, 4]))
def test_packing_keeps_every_colour_and_depth_to_a_thousandth(seed, channels):
    images = np.float32(np.random.default_rng(seed).integers(256, size=(2, 4, 4, channels)) / 255)
    rows = packed(images)
    rows = rows / 255 if rows.dtype == np.uint8 else rows
    np.testing.assert_allclose(rows, images.reshape(2, -1), rtol=1e-3)


@given(st.integers(1, 10**7), st.floats(0.1, 5000))
def test_rounds_make_about_the_steps_asked_for(steps, longest):
    robots, length = students.episodes(steps, longest)
    assert robots >= 1 and 1 <= length <= max(round(longest), 1)
    assert steps / 2 <= ROUNDS * robots * length <= max(steps, ROUNDS)


def test_a_teacher_is_told_each_parameter_that_varies_and_no_other():
    world = rod(0)
    plain, told = Environment(world, 64, 0), Environment(students.with_privileged(world), 64, 0)
    size = plain.observation.shape[1]
    np.testing.assert_array_equal(told.observation[:, :size], plain.observation)
    truth = world.task.privileged(told.state).shape[1] + 2  # and the joint's position and speed
    assert told.observation.shape[1] == size + truth + 1
    offset = told.parameters[:, world.population.names.index("motor/pivot/offset")]
    np.testing.assert_allclose(told.observation[:, -1], offset * 3**0.5, atol=0.15)


def test_a_history_lets_a_student_infer_what_its_teacher_is_told():
    """The teacher cancels the motor's offset, so that the rod hangs still."""
    world = students.with_privileged(rod(0))
    weight = np.zeros((Environment(world, 1, 0).observation.shape[1], 1))
    weight[-1] = -(3**-0.5) / 3
    ops = (op("dense", ["observation"], "action", weight=weight, bias=0),)
    settings = TrainSettings(student_steps=12_000, episode=0.4, actor=[32])
    learning = rod(3)
    student = students.with_history(
        world, Policy(world.task.interface, ops), learning.task.interface, settings
    )
    env = Environment(learning, 64, 1)
    for _ in range(8):
        env.step(run(student.network, env.values)["action"])
    offset = env.parameters[:, learning.population.names.index("motor/pivot/offset")]
    assert np.std(env.command[:, 0] + offset) < 0.4 * np.std(offset)


def test_rounds_that_were_kept_are_not_repeated_and_change_nothing(tmp_path):
    drivers = []

    def gather(student, done):
        drivers.append(done)
        seen = np.random.default_rng(done).standard_normal((32, 2), np.float32)
        return {"observation": seen, "wanted": np.float32(seen @ [[0.2], [-0.1]])}

    def taught(folder):
        ops = network(small_layers(np.random.default_rng(0), [2, 1]), "observation", "action")
        found = dagger(
            gather,
            lambda _: Supervised(ops, action_error),
            800,
            0,
            "student",
            folder=folder,
            batch=16,
            reuse=16,
        )
        return found[0].constants["weight"]

    whole = taught(tmp_path)
    np.testing.assert_allclose(whole, [[0.2], [-0.1]], atol=0.005)
    (tmp_path / "student-5.npz").write_bytes(b"PK damaged")
    (tmp_path / "student-7.npz").unlink()
    drivers.clear()
    np.testing.assert_array_equal(taught(tmp_path), whole)
    assert drivers == [0, 5, 7]  # The first round sizes the student.


def test_the_locator_learns_where_a_red_square_is_beside_a_green_one():
    rng, count, size = np.random.default_rng(0), 600, 16
    images = np.float32(0.5 * rng.random((count, size, size, 3)))
    corners = rng.integers(1, size - 4, size=(count, 2, 2))
    for image, both in zip(images, corners, strict=True):
        for (row, column), colour in zip(both, ([0, 1, 0], [1, 0, 0]), strict=True):
            image[row : row + 3, column : column + 3] = colour
    down, across = ((corners[:, 1] + 1.5) / size * 2 - 1).T
    truth = np.float32(0.1 * np.column_stack([across, -down, -np.ones(count)]))
    data = {"image": packed(images), "view": np.zeros((count, 1), np.float32), "truth": truth}
    camera = Camera("colour", "world", (0, 0, 0), (1, 0, 0), field=90, size=size)
    descent = seeing.locator(camera, data, rng)
    descent.learn({name: x[100:] for name, x in data.items()}, decaying(4e-3, 200), 8, rng)
    given = {"image": images[:100].reshape(100, -1), "view": data["view"][:100]}
    miss = np.linalg.norm(run(descent.ops, given)["seen"] - truth[:100], axis=1)
    assert np.median(miss) < 0.2 / size  # a pixel


def project_with(folder, model, task, *edits):
    realgap.init(EXAMPLES / model, folder, task=task)
    text = (folder / "realgap.toml").read_text()
    for table, line in edits:
        text = text.replace(f"\n[{table}]\n", f"\n[{table}]\n{line}\n")
    (folder / "realgap.toml").write_text(text)
    return realgap.Project(folder)


def test_a_teacher_with_no_history_for_its_student_is_refused(tmp_path):
    project = project_with(tmp_path / "p", "drone.xml", "fly", ("train", "teacher = true"))
    with pytest.raises(InputError, match="set `history` under"):
        project.train()
    assert not (project.path / "train.partial").exists()


def test_train_leaves_a_student_with_a_camera_and_resumes_without_its_teacher(
    tmp_path, monkeypatch
):
    for name in ("train.TEST_ROBOTS", "train.TEST_VECTOR_STEPS", "distill.dagger.ROUNDS"):
        monkeypatch.setattr(f"realgap.learn.{name}", 2)
    task = "task", 'camera = "colour"\ncamera_size = 16\nhistory = 1'
    learning = (
        "train",
        "teacher = true\nrobots = 8\nactor = [8]\ncritic = []\nepochs = 1\nminibatches = 1",
    )
    project, stages = project_with(tmp_path / "p", "gripper_arm.xml", "lift", task, learning), []

    def progress(stage, fraction, status):
        stages.append((stage, fraction))
        if stages.count(("student", 0.0)) == 1 and stage == "student":
            raise KeyboardInterrupt

    project.progress = progress
    with pytest.raises(KeyboardInterrupt):
        project.train(steps=128)
    assert not project.record("train")
    monkeypatch.setattr("realgap.learn.train._improve", None)
    policy = project.train(steps=128)
    assert stages[-1] == ("camera", 1.0) and policy.provenance["student"] == "camera"
    assert not (project.path / "train" / "rounds").exists()

    policy, teacher = (
        Policy.load(project.result("train", f"{n}.json")) for n in ("policy", "teacher")
    )
    assert policy.interface.image == (16, 16, 3) and teacher.interface.image is None
    assert all(name.endswith(("position", "velocity")) for name in policy.interface.readings)
    assert "object.position_x" in teacher.interface.readings
    given = [policy.test_vectors[name] for name in policy.interface.inputs]
    np.testing.assert_allclose(policy.step(*given)[0], policy.test_vectors["command"], atol=1e-5)
    assert not np.array_equal(policy.step(*given[:3], 1 - given[3])[0], policy.step(*given)[0])
