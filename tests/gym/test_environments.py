import runpy
import sys

import numpy as np
import pytest
from robots import ROD

import realgap
from realgap.tasks.catalog import BUILT_IN

gym = pytest.importorskip("gymnasium")
pytest.importorskip("realgap.gym")

from gymnasium.utils.env_checker import check_env  # noqa: E402

IDS = [name for name in gym.registry if name.startswith("realgap/") and "Project" not in name]


def test_the_ids_are_those_of_the_contract():
    assert {"realgap/SwingUp-v0", "realgap/Walk-v0", "realgap/WalkBiped-v0"} < set(IDS)
    assert len(IDS) == len(BUILT_IN) + 2


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", IDS)
def test_every_task_passes_the_checker(name):
    check_env(gym.make(name).unwrapped)


@pytest.mark.parametrize("name", IDS)
def test_a_native_vector_of_one_is_what_gymnasium_builds_from_the_env(name):
    native = gym.make_vec(name, 1, max_episode_steps=3)
    built = gym.make_vec(name, 1, "sync", max_episode_steps=3)
    assert isinstance(native, realgap.gym.TaskVectorEnv)
    assert (native.observation_space, native.action_space) == (
        built.observation_space,
        built.action_space,
    )
    np.testing.assert_equal(native.reset(seed=5), built.reset(seed=5))
    native.action_space.seed(0)
    for _ in range(3):
        action = native.action_space.sample()
        ours, theirs = native.step(action), built.step(action)
        np.testing.assert_equal(ours[:4], theirs[:4])
        assert sum(v for k, v in ours[4]["reward_terms"].items() if k[0] != "_") == ours[1]
    assert ours[3].all()
    # The native one spends random numbers on the step that it drops, so only the form is alike.
    ours, theirs = native.step(action), built.step(action)
    np.testing.assert_equal(ours[1:4], theirs[1:4])
    assert ours[4]["parameters"].keys() == theirs[4]["parameters"].keys()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_each_way_of_restarting_keeps_episodes_apart(mode):
    envs = gym.make_vec("realgap/Fly-v0", 6, autoreset_mode=mode)
    before, info = envs.reset(seed=0)
    delay = next(name for name in info["parameters"] if name.endswith("/delay"))
    drawn, ended = info["parameters"][delay], np.zeros(6, bool)
    assert len(set(drawn)) == 6
    while not ended.any():
        seen, _, failed, timed_out, info = envs.step(-np.ones((6, 4)))
        ended = failed | timed_out
    assert failed.any() and not ended.all() and seen in envs.observation_space
    if mode == "NextStep":
        assert "parameters" not in info
        _, reward, failed, _, info = envs.step(-np.ones((6, 4)))
        assert not reward[ended].any() and not failed[ended].any() and reward[~ended].all()
    elif mode == "SameStep":
        assert all((info["final_obs"][k] is not None) == ended[k] for k in range(6))
        assert not np.allclose(info["final_obs"][ended.argmax()], seen[ended.argmax()])
    else:
        after, info = envs.reset(options={"reset_mask": ended})
        assert ((after == seen).all(axis=1) == ~ended).all()
    assert (info["_parameters"] == ended).all()
    assert ((info["parameters"][delay] != drawn) == ended).all()
    np.testing.assert_equal(envs.reset(seed=0)[0], before)


def test_gymnasiums_vector_wrappers_count_our_episodes():
    wrappers = gym.wrappers.vector
    envs = gym.make_vec("realgap/Reach-v0", 3, max_episode_steps=4)
    envs = wrappers.DictInfoToList(
        wrappers.RecordEpisodeStatistics(wrappers.NormalizeObservation(envs))
    )
    envs.reset(seed=0)
    steps = [envs.step(np.zeros(envs.action_space.shape)) for _ in range(9)]
    for last, first in ((3, 0), (8, 5)):
        earned = sum(step[1] for step in steps[first : last + 1])
        assert np.allclose([info["episode"]["r"] for info in steps[last][4]], earned)
        assert [info["episode"]["l"] for info in steps[last][4]] == [4] * 3


def test_a_project_takes_commands_and_gives_readings_in_si_units(tmp_path):
    (tmp_path / "rod.xml").write_text(ROD)
    realgap.init(tmp_path / "rod.xml", tmp_path / "p", task="swing-up")
    plain = {"motor/*/delay": {"value": 0}, "joint/*/damping": {"value": 1.0}}
    plain |= {"body/*/mass": {"value": 1.5}, "motor/*/gain": {"value": 1}}
    plain |= {"joint/*/friction": {"value": 0}}
    env = gym.make("realgap/Project-v0", project=tmp_path / "p", raw=True, vary=plain)
    assert env.unwrapped.interface.readings[0] == "pivot.position"
    assert env.action_space == gym.spaces.Box(-3, 3, (1,))
    assert env.reset(seed=0)[1]["parameters"]["body/rod/mass"] == 1.5
    steps = [env.step([2.0]) for _ in range(500)]
    assert steps[-1][0][0] == pytest.approx(np.arcsin(2 / (1.5 * 9.81 * 0.2)), abs=0.015)
    assert [step[3] for step in steps] == [False] * 499 + [True]
    assert steps[-1][4]["is_success"] is False
    check_env(gym.make("realgap/Project-v0", project=str(tmp_path / "p")).unwrapped)


def test_environments_do_not_share_random_numbers():
    one, other = gym.make("realgap/Reach-v0"), gym.make("realgap/Reach-v0")
    one.reset(seed=1)
    alone = one.reset()
    one.reset(seed=1), other.reset(seed=2)
    np.testing.assert_equal(one.reset(), alone)


def test_without_gymnasium_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ImportError, match=r"pip install .*\[gym\]"):
        runpy.run_path(realgap.gym.__file__)


def test_mistakes_are_named(tmp_path):
    for options, message in [
        ({}, "Name a task or a project"),
        ({"project": tmp_path}, "no realgap.toml"),
        ({"task": "reach", "vary": {"body/*/weight": {"value": 1}}}, "unknown parameter"),
        ({"task": "reach", "vary": {"body/*/mass": {"uniform": [2, 1]}}}, "runs upward"),
    ]:
        with pytest.raises(realgap.InputError, match=message):
            gym.make("realgap/Project-v0", **options)
    env = gym.make("realgap/Reach-v0").unwrapped
    env.reset()
    with pytest.raises(realgap.InputError, match="shape"):
        env.step(np.zeros(1))
