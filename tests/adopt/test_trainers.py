"""Each trainer's description, against its control loop written out plainly."""

import tomllib
from collections import deque
from functools import cache
from importlib.resources import files
from pathlib import Path

import mujoco
import numpy as np
import pytest
import yaml
from adopt.networks import mlp, original, recurrent
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from realgap.adopt.mistakes import mends
from realgap.adopt.step import wire
from realgap.core.errors import InputError
from realgap.core.log import GYRO, IMU_QUAT, IMU_VELOCITY
from realgap.env.mdp.commands import VELOCITY
from realgap.importers import open_model
from realgap.importers.policies.description import compact, described, to_toml
from realgap.importers.policies.joints import Joints, resolved
from realgap.importers.policies.network import read_network
from realgap.importers.policies.read import GROUP, describe, importers
from realgap.sim.scene import Scene

QUADRUPED = files("realgap.demo") / "examples" / "quadruped.xml"
ORDER = [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]  # breadth first
HOME = np.array([0.1, -0.1, 0.1, -0.1, 0.8, 0.8, 1, 1, -1.5, -1.5, -1.6, -1.6])  # in that order
KP, STEPS = list(range(20, 32)), 12
UP = np.zeros(3)  # the IMU's z axis in the world, at the step that `assert_follows` is at


@cache
def quadruped():
    robot = open_model(QUADRUPED)
    return Joints.of(robot, QUADRUPED), Scene(robot)


def in_order(order=ORDER):
    return [quadruped()[0].names[k] for k in order]


def adopted(path, config=None):
    (joints, scene), network = quadruped(), read_network(path)
    description = describe(path, config, network, joints).description
    again = described(tomllib.loads(to_toml(compact(description), "")), "its TOML")
    assert resolved(again, joints, "its TOML") == description
    return description, wire(network, description, scene, VELOCITY)


def assert_follows(policy, path, observe, target, order=ORDER):
    """`observe` takes the step's number and its quantities, and `target` the network's output."""
    rng, act, names = np.random.default_rng(0), original(path), in_order(order)
    memory, action = np.zeros((1, policy.interface.memory_size)), np.zeros(len(order))
    for k in range(STEPS):
        turn, (v, w), (q, dq) = (
            Rotation.random(rng=rng),
            rng.normal(size=(2, 3)),
            rng.normal(size=(2, 12)),
        )
        goal = rng.normal(size=3) * (0.01 if k % 3 == 1 else 1)
        channels = [*IMU_VELOCITY, *GYRO, *IMU_QUAT]
        channels += [
            f"{name}.{what}" for what in ("position", "velocity") for name in in_order(range(12))
        ]
        read = dict(zip(channels, [*v, *w, *turn.as_quat(scalar_first=True), *q, *dq], strict=True))
        UP[:] = turn.as_matrix()[:, 2]
        down = turn.inv().apply([0, 0, -1])
        action = act(np.hstack(observe(k, v, w, down, goal, q[order], dq[order], action)))
        readings = [[read[channel] for channel in policy.interface.readings]]
        command, memory = policy.step(np.array(readings), goal[None], memory)
        found = dict(zip(policy.interface.commands, command[0], strict=True))
        np.testing.assert_allclose(
            [found[f"{n}.command"] for n in names], target(action), atol=2e-5
        )
    return found


def stacked(length):
    """Gives the last values of each term, oldest first. The first value fills a history."""
    past = {}

    def stack(terms):
        for k, value in enumerate(terms):
            past.setdefault(k, deque([value] * length, length)).append(value)
        return [list(values) for values in past.values()]

    return stack


def deploy_yaml(folder, terms, history=1, **switches):
    usual = {"params": {}, "clip": None, "scale": None, "history_length": history}
    action = {"scale": [3.0] * 12, "offset": HOME.tolist(), "clip": None, "joint_ids": slice(None)}
    ranges = {"lin_vel_x": (-0.5, 1.0), "lin_vel_y": [-0.3, 0.3], "ang_vel_z": [-0.2, 0.2]}
    content = {"joint_ids_map": ORDER, "step_dt": 0.02, "stiffness": KP, "damping": [0.5] * 12}
    content |= {"default_joint_pos": HOME.tolist(), "actions": {"JointPositionAction": action}}
    content["commands"] = {"base_velocity": {"ranges": ranges | {"heading": None}}}
    content["observations"] = switches | {name: usual | own for name, own in terms.items()}
    (path := folder / "deploy.yaml").write_text(yaml.dump(content, sort_keys=False))
    return path


LAB = {"base_ang_vel": {"scale": [0.2] * 3, "clip": [-0.1, 0.1]}, "projected_gravity": {}}
LAB |= {"velocity_commands": {}, "joint_pos_rel": {}, "joint_vel_rel": {"scale": [0.05] * 12}}
LAB |= {"last_action": {}}
PHASE = {"gait_phase": {"params": {"period": 0.6}}}


def clock(turns):
    return np.array([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)])


@pytest.mark.parametrize("gym", [False, True])
def test_unitree_rl_lab(gym, tmp_path):
    deploy_yaml(tmp_path, LAB | PHASE, 3, use_gym_history=gym, scale_first=gym)
    description, policy = adopted(path := mlp(tmp_path / "policy.onnx", 3 * 47))
    stack = stacked(3)

    def observe(k, v, w, down, goal, q, dq, last):
        spin = (0.2 * w).clip(-0.1, 0.1) if gym else 0.2 * w.clip(-0.1, 0.1)
        terms = stack([spin, down, goal, q - HOME, 0.05 * dq, last, clock(k * 0.02 / 0.6)])
        return [np.hstack(each) for each in (zip(*terms, strict=True) if gym else terms)]

    last = assert_follows(policy, path, observe, lambda action: HOME + 3 * action)
    low, high = quadruped()[1].limits
    assert (np.clip(targets := list(last.values()), low, high) != targets).any()
    assert description.kp == dict(zip(in_order(range(12)), KP, strict=True))
    assert description.goals["velocity_x"] == (-0.5, 1)


def test_unitree_rl_mjlab_stops_its_clock_to_stand(tmp_path):
    names = ["base_ang_vel", "projected_gravity", "velocity_commands", "gait_phase"]
    config = deploy_yaml(tmp_path, dict.fromkeys(names) | LAB | PHASE | {"base_ang_vel": {}})
    path = mlp(tmp_path / "policy.onnx", 47)

    def observe(k, v, w, down, goal, q, dq, last):
        phase = clock(k * 0.02 / 0.6) * (np.linalg.norm(goal) >= 0.1)
        return w, down, goal, phase, q - HOME, 0.05 * dq, last

    assert_follows(adopted(path, config)[1], path, observe, lambda action: HOME + 3 * action)


@pytest.mark.parametrize("real", [False, True])
def test_unitree_rl_gym(real, tmp_path):
    order = ORDER[:10] if real else list(range(12))
    n, home = len(order), HOME[: len(order)]
    content = {"kps": KP[:n], "kds": [1] * n, "default_angles": home.tolist(), "action_scale": 0.25}
    content |= {"ang_vel_scale": 0.25, "dof_pos_scale": 1.5, "dof_vel_scale": 0.05}
    content |= {"cmd_scale": [2, 2, 0.25], "num_actions": n, "num_obs": 11 + 3 * n}
    if real:
        content |= {"control_dt": 0.02, "leg_joint2motor_idx": order, "max_cmd": [0.8, 0.5, 1.57]}
        content |= {"arm_waist_joint2motor_idx": [8, 11], "arm_waist_target": [-1.1, -1.2]}
        content |= {"arm_waist_kps": [70, 80], "arm_waist_kds": [2, 2]}
    else:
        content |= {"simulation_dt": 0.002, "control_decimation": 10}
    (config := tmp_path / "g1.yaml").write_text(yaml.dump(content))
    description, policy = adopted(
        path := recurrent(tmp_path / "p.onnx", "LSTM", 11 + 3 * n, n), config
    )

    def observe(k, v, w, down, goal, q, dq, last):
        phase = clock((k + 1) * 0.02 / 0.8)
        return w / 4, down, goal * [2, 2, 0.25], 1.5 * (q - home), 0.05 * dq, last, phase

    last = assert_follows(policy, path, observe, lambda action: home + action / 4, order)
    assert description.goals["velocity_y"][1] == (0.5 if real else 1)
    if real:
        assert last["back_right_knee.command"] == np.float32(-1.2)
        assert description.kp["back_right_knee"] == 80


def test_mjlab_metadata(tmp_path):
    lists = {"joint_names": in_order(), "default_joint_pos": HOME, "joint_stiffness": KP}
    lists |= {"joint_damping": [1] * 12, "action_scale": np.arange(1, 13) / 20}
    lists["observation_names"] = ["base_lin_vel", "base_ang_vel", "projected_gravity", "joint_pos"]
    lists["observation_names"] += ["joint_vel", "actions", "command"]
    lists["observation_terms_scale"] = [1, 0.25, 1, 1, 1, 1, "2;2;0.25"]
    lists["observation_terms_clip"] = ["-inf;inf"] * 4 + ["-1;inf"] + ["-inf;inf"] * 2
    lists["observation_terms_history_length"] = ["0.000"] * 5 + ["2.000", "0.000"]
    metadata = {key: ",".join(map(str, values)) for key, values in lists.items()}
    (tmp_path / "params").mkdir()
    ranges = {"twist": {"ranges": {"lin_vel_x": (-1.0, 2.0)}}}
    settings = {"decimation": 2, "sim": {"mujoco": {"timestep": 0.005}}, "commands": ranges}
    (tmp_path / "params" / "env.yaml").write_text(yaml.dump(settings | {"func": np.sum.__class__}))
    description, policy = adopted(path := mlp(tmp_path / "p.onnx", 60, metadata=metadata))
    stack = stacked(2)

    def observe(k, v, w, down, goal, q, dq, last):
        return v, w / 4, down, q - HOME, np.maximum(dq, -1), *stack([last])[0], goal * [2, 2, 0.25]

    assert_follows(policy, path, observe, lambda action: HOME + lists["action_scale"] * action)
    assert (description.rate, description.goals) == (100, {"velocity_x": (-1, 2)})


def descriptors(folder, *names):
    joints = {"joint_names": [f"{name.upper()}_joint" for name in in_order()]}
    overloads = {"clip": None, "scale": None, "history_length": 0, "flatten_history_dim": True}
    terms = [{"name": n, "overloads": overloads} | (joints if "joint" in n else {}) for n in names]
    action = {"full_path": "isaaclab.envs.mdp.actions.joint_actions.JointPositionAction"}
    action |= {"scale": [[0.5] * 12] * 4, "offset": HOME.tolist(), "clip": [[-np.inf, 0.9]] * 12}
    robot = {"default_joint_pos": HOME.tolist(), "default_joint_stiffness": [0.0] * 12}
    content = {"actions": [action | joints], "articulations": {"robot": robot | joints}}
    content |= {"observations": {"policy": terms}, "scene": {"dt": 0.02}}
    (path := folder / "IO_descriptors.yaml").write_text(yaml.dump(content))
    return path


def test_isaac_labs_descriptors(tmp_path):
    names = "base_lin_vel base_ang_vel projected_gravity generated_commands joint_pos_rel"
    config = descriptors(tmp_path, *names.split(), "joint_vel_rel", "last_action")
    path = recurrent(tmp_path / "p.onnx", "GRU", 48, linear_before_reset=1)
    description, policy = adopted(path, config)

    def observe(k, v, w, down, goal, q, dq, last):
        return v, w, down, goal, q - HOME, dq, last

    assert_follows(policy, path, observe, lambda action: np.minimum(HOME + action / 2, 0.9))
    assert description.kp is None


def test_rsl_rls_clip_on_actions_is_read(tmp_path):
    config = descriptors(tmp_path, "imu_ang_vel", "imu_projected_gravity", "last_action")
    (tmp_path / "agent.yaml").write_text("seed: 1\nclip_actions: 0.05\n")
    path = mlp(tmp_path / "p.onnx", 18)

    def observe(k, v, w, down, goal, q, dq, last):
        return w, down, last.clip(-0.05, 0.05)

    def target(action):
        return np.minimum(HOME + action.clip(-0.05, 0.05) / 2, 0.9)

    assert_follows(adopted(path, config)[1], path, observe, target)


def preset(folder, name, inputs, extra=""):
    (config := folder / "p.toml").write_text(f'preset = "{name}"\nhome = 0.1\n{extra}')
    return *adopted(path := mlp(folder / "p.onnx", inputs), config), path


def late(actions, last):
    """Playground's environments observe the action before the last."""
    actions.append(last)
    return actions[-2]


def test_playgrounds_barkour(tmp_path):
    description, policy, path = preset(tmp_path, "playground-barkour", 465)
    history, actions = np.zeros(465), [np.zeros(12)]

    def observe(k, v, w, down, goal, q, dq, last):
        now = np.hstack([w[2] / 4, UP, goal * [2, 2, 0.25], q - 0.1, late(actions, last)])
        history[:] = np.r_[now, history[:-31]]
        return [history]

    def target(action):
        return np.clip(0.1 + 0.3 * action, [-0.7, -1, 0.05] * 4, [0.52, 2.1, 2.1] * 4)

    assert_follows(policy, path, observe, target, list(range(12)))
    joints, name = quadruped()[0], in_order()[0]
    added = description.kd[name] - joints.gains("kd").get(name, 0)
    assert added == pytest.approx(max(0.5239 - joints.model.joint(name).damping[0], 0))


def test_playgrounds_getup_steps_from_the_measured_position(tmp_path):
    description, policy, path = preset(tmp_path, "playground-go1-getup", 42)
    actions, positions = [np.zeros(12)], []

    def observe(k, v, w, down, goal, q, dq, last):
        positions.append(q)
        return w, down, q - 0.1, dq, late(actions, last)

    assert_follows(policy, path, observe, lambda a: positions[-1] + a / 2, list(range(12)))
    assert description.task == "get-up"


def test_playgrounds_spot_sees_its_errors_and_its_feet(tmp_path):
    legs = "front_left", "front_right", "back_left", "back_right"
    spec = mujoco.MjSpec.from_file(str(QUADRUPED))
    for leg, site in zip(legs, ("FL", "FR", "HL", "HR"), strict=True):
        spec.joint(f"{leg}_knee").parent.add_site(name=site, pos=[0.01, 0.02, -0.2])
    (file := tmp_path / "spot.xml").write_text(spec.to_xml())
    scene, path = Scene(robot := open_model(file)), mlp(tmp_path / "p.onnx", 81)
    (config := tmp_path / "p.toml").write_text('preset = "playground-spot"\nhome = 0.1')
    description = describe(path, config, network := read_network(path), Joints.of(robot, file))[0]
    data, errors, actions = mujoco.MjData(scene.rig.model), np.zeros(36), [np.zeros(12)]

    def observe(k, v, w, down, goal, q, dq, last):
        data.qpos[7:] = q
        mujoco.mj_kinematics(scene.rig.model, data)
        imu = data.site(scene.rig.imu)
        feet = np.array([data.site(site).xpos for site in ("FL", "FR", "HL", "HR")]) - imu.xpos
        errors[:] = np.r_[q - np.clip(0.1 + 0.3 * last, *scene.limits) * bool(k), errors[:-12]]
        feet = feet @ imu.xmat.reshape(3, 3)
        return w, UP, q - 0.1, errors, feet.ravel(), late(actions, last), goal

    policy = wire(network, description, scene, VELOCITY)
    assert_follows(policy, path, observe, lambda action: 0.1 + 0.3 * action, list(range(12)))


def test_another_packages_importer(tmp_path, monkeypatch):
    (about := tmp_path / "acme-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(f"[{GROUP}]\nacme = acme_policies:read")
    (tmp_path / "acme_policies.py").write_text(
        "def read(given):\n    if 'acme' in given.yaml:\n        seen = [{'term': 'gyro'}]\n"
        "        return {'rate': given.yaml['acme']['hz'], 'action_scale': 1, 'observation': seen}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (config := tmp_path / "acme.yaml").write_text("acme: {hz: 40}")
    path = mlp(tmp_path / "p.onnx", 3)
    assert adopted(path, config)[0].rate == 40
    config.write_text("acme: {}")
    with pytest.raises(InputError, match=r"acme_policies:read failed on .*acme\.yaml.*hz"):
        adopted(path, config)
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert {p.name: p.value for p in importers()[1:]} == project["entry-points"][GROUP]


@settings(max_examples=10)
@given(st.permutations(range(12)), st.integers(1, 4), st.booleans(), st.booleans())
def test_any_joint_order_and_history(tmp_path_factory, order, length, newest, zeros):
    folder, order = tmp_path_factory.mktemp("toml"), list(order)
    content = {"rate": 50, "joints": in_order(order), "home": {"*": 0.0}, "action_scale": 0.3}
    content["observation"] = [
        {"term": t, "history": length} for t in ("joint_offsets", "last_action")
    ]
    content |= {"history_order": "newest first"} if newest else {}
    content |= {"history_start": "zeros"} if zeros else {}
    (config := folder / "p.toml").write_text(to_toml(content, "A test"))
    path, stack = mlp(folder / "p.onnx", 24 * length), stacked(length)
    if zeros:
        stack(np.zeros((2, 12)))

    def observe(k, v, w, down, goal, q, dq, last):
        return [np.hstack(past[:: -1 if newest else 1]) for past in stack([q, last])]

    assert_follows(adopted(path, config)[1], path, observe, lambda action: 0.3 * action, order)


def test_unitrees_quadrupeds_are_numbered_as_its_sdk_has_them(tmp_path):
    text = QUADRUPED.read_text()
    legs = {"front_left": "FL", "front_right": "FR", "back_left": "RL", "back_right": "RR"}
    for leg, short in legs.items():
        for part, theirs in {"roll": "hip", "pitch": "thigh", "knee": "calf"}.items():
            text = text.replace(f'"{leg}_{part}"', f'"{short}_{theirs}_joint"')
    (model := tmp_path / "go2.xml").write_text(text)
    found = Joints.of(open_model(model), model).numbered([3, 0, 9, 8], "ids", "")
    assert found == ["FL_hip_joint", "FR_hip_joint", "RL_hip_joint", "RR_calf_joint"]


def test_gaps_among_the_motors_are_closed():
    assert quadruped()[0].numbered([2 * k for k in ORDER], "ids", "") == in_order()


def test_a_hands_joints_take_no_motor_numbers(tmp_path):
    text = QUADRUPED.read_text().replace("front_right_", "left_hand_")
    (model := tmp_path / "g1.xml").write_text(text)
    found = Joints.of(open_model(model), model).numbered(range(9), "ids", "")
    assert found == in_order([0, 1, 2, 6, 7, 8, 9, 10, 11])


def test_an_unknown_term_is_named_and_refused(tmp_path):
    path = mlp(tmp_path / "p.onnx", 45, metadata={"observation_names": "actions,height_scan"})
    (own := tmp_path / "p.toml").write_text(
        'rate = 50\naction_scale = 1\nobservation = [{term = "height_scan"}]'
    )
    for config in (None, own, descriptors(tmp_path, "height_scan")):
        with pytest.raises(InputError, match="height_scan"):
            adopted(path, config)
    with pytest.raises(InputError, match="height_scan"):
        adopted(path, deploy_yaml(tmp_path, LAB | {"height_scan": {}}))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("step_dt: 0.02", "step_dt: fast", "`step_dt` cannot be 'fast'"),
        ("step_dt: 0.02", "", "`step_dt` is missing"),
        ("step_dt: 0.02", "step_dt: 0.02\nstep_dt: 0.01", "step_dt is given twice"),
        ("- 31\n", "", "`stiffness` has 11 values, for 12 joints"),
        ("- 11\n", "- 10\n", "lists a motor twice"),
        ("JointPositionAction", "SomeAction", "SomeAction"),
        ("history_length: 1", "history_length: 2", "45 inputs, and its description makes 90"),
        ("joint_ids_map", "ids", "is none of these"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place(old, new, message, tmp_path):
    config = deploy_yaml(tmp_path, LAB)
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        adopted(mlp(tmp_path / "p.onnx", 45), config)


def test_the_usual_mistakes_each_have_a_mend():
    terms = [{"term": name, "history": 2} for name in ("gyro", "orientation", "joint_velocities")]
    right = {"rate": 50, "action_scale": 0.25, "kp": 28, "kd": 0.6, "joints": in_order()}
    right |= {"observation": [*terms[:2], terms[2] | {"scale": 0.05}]}
    joints = quadruped()[0]

    def read(changes):
        return resolved(described(right | changes, ""), joints, "")

    for cause, wrong in {
        "joint order": {"joints": joints.names},
        "quaternion order": {
            "observation": [terms[0], terms[1] | {"order": "xyzw"}, right["observation"][2]]
        },
        "scale of joint_velocities": {"observation": terms},
        "action's scale": {"action_scale": 1},
        "history order": {"history_layout": "by step", "history_order": "newest first"},
        "rate": {"rate": 100},
    }.items():
        found = [words for words, mended in mends(read(wrong), joints) if mended == read({})]
        assert len(found) == 1 and cause in found[0]


def test_no_tag_is_obeyed(tmp_path):
    config, made = deploy_yaml(tmp_path, LAB), tmp_path / "made"
    config.write_text(f"{config.read_text()}other: !!python/object/apply:os.mkdir ['{made}']\n")
    assert adopted(mlp(tmp_path / "p.onnx", 45), config)[0].rate == 50
    assert not made.exists()


@pytest.mark.parametrize(
    "name", ["rl-lab-g1", *(f"playground-{r}" for r in ("go1", "berkeley-humanoid", "g1", "t1"))]
)
def test_published_policies_give_their_own_targets(name, data):
    folder = data / "policies" / name
    model, path = next(folder.glob("scene*"), folder / "g1_29dof.xml"), next(folder.glob("*.onnx"))
    robot, network = open_model(model, control="position"), read_network(path)
    description = describe(path, None, network, Joints.of(robot, model)).description
    policy = wire(network, description, Scene(robot), VELOCITY)
    own, memory = policy.interface, np.zeros((1, policy.interface.memory_size))
    for row in np.genfromtxt(folder / "steps.csv", delimiter=",", names=True, deletechars=""):
        readings, goal = [row[c] for c in own.readings], [row[f"goal.{g}"] for g in own.goals]
        command, memory = policy.step(np.array([readings]), np.array([goal]), memory)
        np.testing.assert_allclose(command[0], [row[c] for c in own.commands], atol=1e-4)
