from functools import partialmethod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from realgap import InputError

gym = pytest.importorskip("gymnasium")

from gymnasium import spaces  # noqa: E402
from gymnasium.utils.env_checker import check_env  # noqa: E402

from realgap.gym import Curriculum, ImperfectActions, ImperfectSensors, RandomPhysics  # noqa: E402

WIDE = spaces.Box(-1e3, 1e3, (2,), np.float64)
MIXED = spaces.Dict(
    a=WIDE, b=spaces.Tuple([spaces.Discrete(9, start=1), spaces.Box(0, 255, (3,), np.uint8)])
)


class Echo(gym.Env):
    """Shows the action that reached it."""

    def __init__(self, space=WIDE):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(0)
        return (np.zeros(2) if self.action_space == WIDE else self.observation_space.sample()), {}

    def step(self, action):
        return action, 1.0, False, False, {}


def echoes(env, count, seed=0):
    drawn = env.reset(seed=seed)[1]["parameters"]
    steps = [env.step(np.full(2, k + 1.0)) for k in range(count)]
    assert steps[-1][4]["parameters"] == drawn
    return np.array([step[0] for step in steps]), drawn


@settings(max_examples=20)
@given(st.floats(0, 5), st.floats(0, 5), st.integers(0, 99))
def test_a_ramp_arrives_as_late_as_info_says(early, late, seed):
    env = ImperfectSensors(ImperfectActions(Echo(), delay=(0, early)), delay=late)
    seen, drawn = echoes(env, 20, seed)
    assert drawn["sensor/delay"] == late and drawn["action/delay"] <= early
    assert np.allclose(seen[12:, 0], np.arange(13, 21) - drawn["action/delay"] - late)
    assert not seen[: int(drawn["action/delay"]) + int(late)].any()


def test_noise_bias_gain_and_dropouts_have_their_stated_sizes():
    ramp = np.arange(1, 801.0)[:, None]
    seen, _ = echoes(ImperfectActions(Echo(), noise=0.5, gain=0.9, scale=[1, 0.1]), 800)
    assert np.allclose((seen - 0.9 * ramp).std(axis=0), [0.5, 0.05], rtol=0.1)
    for wrapper in (ImperfectActions, ImperfectSensors):
        seen, _ = echoes(wrapper(Echo(), dropout=0.3), 800)
        repeated = seen[1:, 0] == seen[:-1, 0]
        assert repeated.mean() == pytest.approx(0.3, abs=0.05)
        assert (seen[1:][~repeated] == ramp[1:][~repeated]).all()
    env = ImperfectSensors(Echo(), bias=2)
    errors = np.array([echoes(env, 3, seed)[0] - ramp[:3] for seed in range(150)])
    assert np.allclose(errors.std(axis=1), 0) and errors.std() == pytest.approx(2, rel=0.15)


def test_nested_and_discrete_spaces_keep_their_form():
    env = ImperfectSensors(ImperfectActions(Echo(MIXED), delay=2), noise=50, scale={"b": 1})
    env.reset(seed=0)
    sent = [MIXED.sample() for _ in range(9)]
    seen = [env.step(action)[0] for action in sent]
    assert all(message in MIXED for message in seen)
    assert [message["b"][0] for message in seen] == [1, 1] + [a["b"][0] for a in sent[:-2]]
    assert (seen[5]["a"] == sent[3]["a"]).all() and (seen[5]["b"][1] != sent[3]["b"][1]).any()


def test_a_curriculum_grows_with_the_episodes_that_earn_enough():
    def delays(**options):
        inner = gym.wrappers.TimeLimit(ImperfectActions(Echo(), delay=4, gain=3), 5)
        env = Curriculum(inner, steps=20, **options)
        drawn = [echoes(env, 5)[1] for _ in range(6)]
        assert all(each["action/gain"] == 1 + 2 * each["difficulty"] for each in drawn)
        return [each["action/delay"] for each in drawn]

    assert delays() == delays(reward=5) == [0, 1, 2, 3, 4, 4]
    assert delays(start=0.25, reward=6) == [1] * 6
    own = Curriculum(gym.make("realgap/Reach-v0"), steps=100)
    assert own.reset(seed=0)[1]["parameters"] == own.reset(seed=1)[1]["parameters"]


def trajectory(env, seed=0, steps=15):
    first, info = env.reset(seed=seed)
    push = 0.3 * np.ones(env.action_space.shape, np.float32)
    return np.array([first] + [env.step(push)[0] for _ in range(steps)]), info.get("parameters")


@pytest.fixture
def stock(request, monkeypatch):
    if "Bullet" in request.param:
        pybullet = pytest.importorskip("pybullet")
        pytest.importorskip("pybullet_envs_gymnasium")
        from pybullet_utils.bullet_client import BulletClient

        # By default it would first look for a running server to join.
        alone = partialmethod(BulletClient.__init__, pybullet.DIRECT)
        monkeypatch.setattr(BulletClient, "__init__", alone)
    return lambda: gym.make(request.param)


@pytest.mark.parametrize("stock", ["HalfCheetah-v5", "HalfCheetahBulletEnv-v0"], indirect=True)
def test_each_effect_changes_a_stock_environment_and_none_compounds(stock):
    env = stock()
    env.reset()  # PyBullet's first episode differs from its later ones.
    plain, _ = trajectory(env, steps=40)
    idle = ImperfectSensors(ImperfectActions(RandomPhysics(env)))
    assert np.allclose(trajectory(idle, steps=40)[0], plain, atol=1e-6)
    for wrapper, effect, name in [
        (ImperfectActions, {"delay": 1}, "action/delay"),
        (ImperfectSensors, {"noise": 0.1}, "sensor/noise"),
        (RandomPhysics, {"friction": 0.3}, "world/friction_scale"),
        (RandomPhysics, {"gravity": 0.5}, "world/gravity_scale"),
        (RandomPhysics, {"mass": (1.2, 1.5)}, "torso/mass_scale"),
    ]:
        wrapped = wrapper(stock(), **effect)
        wrapped.reset()
        changed, drawn = trajectory(wrapped, steps=40)
        assert np.abs(changed - plain).max() > 0.02, effect
        assert any(key.endswith(name) for key in drawn)
        trajectory(wrapped, seed=1)
        assert np.allclose(trajectory(wrapped, steps=40)[0], changed, atol=1e-5), effect
        wrapped.close()


def test_mujoco_gets_the_factors_in_info():
    plain, env = gym.make("Hopper-v5"), RandomPhysics(gym.make("Hopper-v5"), (0.5, 2), 1, (0.5, 2))
    for seed in range(3):
        drawn = env.reset(seed=seed)[1]["parameters"]
    was, now = plain.unwrapped.model, env.unwrapped.model
    heavier, thicker = drawn["body/leg/mass_scale"], drawn["joint/leg_joint/damping_scale"]
    assert heavier != drawn["body/foot/mass_scale"]
    assert np.allclose(now.body("leg").inertia, heavier * was.body("leg").inertia)
    assert np.allclose(now.joint("leg_joint").damping, thicker * was.joint("leg_joint").damping)
    assert now.body_subtreemass[0] == pytest.approx(now.body_mass.sum())


def test_pybullet_bodies_that_each_reset_loads_anew_obey_newton(tmp_path):
    pybullet = pytest.importorskip("pybullet")
    (tmp_path / "cart.urdf").write_text(
        '<robot name="r"><link name="rail"/><link name="cart"><inertial><mass value="2"/>'
        '<inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial></link>'
        '<joint name="slide" type="prismatic"><parent link="rail"/><child link="cart"/>'
        '<axis xyz="1 0 0"/><limit lower="-99" upper="99" effort="99" velocity="99"/>'
        '<dynamics damping="4"/></joint></robot>'
    )

    class Cart(Echo):
        def reset(self, *, seed=None, options=None):
            own = self.own = {"physicsClientId": self.CLIENT}
            pybullet.resetSimulation(**own)
            pybullet.loadURDF(str(tmp_path / "cart.urdf"), useFixedBase=True, **own)
            pybullet.changeDynamics(0, 0, linearDamping=0, **own)
            pybullet.setJointMotorControl2(0, 0, pybullet.VELOCITY_CONTROL, force=0, **own)
            return super().reset(seed=seed)

        def step(self, action):
            pybullet.setJointMotorControl2(0, 0, pybullet.TORQUE_CONTROL, force=3, **self.own)
            pybullet.stepSimulation(**self.own)
            return super().step(np.array(pybullet.getJointState(0, 0, **self.own)[:2]))

    cart = Cart()
    other, cart.CLIENT = [pybullet.connect(pybullet.DIRECT) for _ in range(2)]
    env = RandomPhysics(cart, mass=(0.5, 2), damping=(0.5, 2))
    for seed in range(3):
        seen, drawn = echoes(env, 120, seed)
        mass, damping = (
            2 * drawn["body/0.cart/mass_scale"],
            4 * drawn["joint/0.slide/damping_scale"],
        )
        assert seen[-1, 1] == pytest.approx(
            3 / damping * -np.expm1(-0.5 * damping / mass), rel=0.02
        )
    pybullet.disconnect(other), pybullet.disconnect(cart.CLIENT)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stack_of_wrappers_passes_the_checker_and_can_be_made_again():
    env = RandomPhysics(gym.make("InvertedPendulum-v5"), mass=(0.8, 1.2))
    env = ImperfectSensors(ImperfectActions(env, (0, 2), 0.1, 0.1), (0, 1), 0.01, 0.1, 0.01)
    check_env(env, skip_render_check=True)
    env = Curriculum(env, 1000, start=0.5)
    np.testing.assert_equal(trajectory(env.spec.make()), trajectory(env))


def test_mistakes_are_named():
    for make, message in [
        (lambda: ImperfectActions(Echo(), delay=(2, 1)), "`delay` cannot be"),
        (lambda: ImperfectSensors(Echo(), dropout=20), "from 0 to 1"),
        (lambda: ImperfectSensors(Echo(), scale=[1, 2, 3]), "shape"),
        (lambda: ImperfectSensors(Echo(MIXED), scale={"c": 1}), "unknown key"),
        (lambda: ImperfectActions(gym.make("CartPole-v1"), noise=1), "needs a Box"),
        (lambda: ImperfectActions(gym.make_vec("CartPole-v1")), "Wrap each one"),
        (lambda: Curriculum(Echo(), 10), "outside the other wrappers"),
        (lambda: RandomPhysics(Echo(), mass=0), "above 0"),
        (lambda: RandomPhysics(gym.make("realgap/Fly-v0")), "vary"),
        (lambda: RandomPhysics(gym.make("CartPole-v1"), mass=2).reset(), "no MuJoCo model"),
    ]:
        with pytest.raises(InputError, match=message):
            make()
