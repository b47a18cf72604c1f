"""The compiled step beside NumPy's, on the same robots, actions and chance."""

from dataclasses import replace
from functools import cache
from unittest import mock

import jax
import numpy as np
from robots import example_world

from realgap.core.program import op
from realgap.env import compiled
from realgap.env.environment import Environment
from realgap.learn import ppo
from realgap.learn.compiled import Group
from realgap.sim.backends.traced import Traced
from realgap.sim.population import Population
from realgap.sim.simulator import Simulator
from realgap.sim.variation import Spread

COUNT, STEPS, TOLERANCE = 12, 16, 1e-4
EFFECTS = {  # each one's size, and the value at which it does nothing
    "joint/*/friction": (0.05, 0),
    "joint/*/motor_friction": (0.1, 0),
    "joint/*/load_friction": (0.1, 0),
    "joint/*/gear_friction": (0.1, 0),
    "joint/*/bearing_friction": (0.005, 0),
    "joint/*/stiction": (0.1, 0),
    "joint/*/cogging_sin": (0.05, 0),
    "joint/*/backlash": (0.02, 0),
    "joint/*/compliance": (0.01, 0.001),
    "joint/*/residual_scale": (1, 0),
    "motor/*/asymmetry": (0.1, 0),
    "motor/*/speed_asymmetry": (0.1, 0),
    "motor/*/delay": (0.013, 0),
    "motor/*/lag": (0.02, 0),
    "motor/*/rate_limit": (10, 1e6),
    "motor/*/dead_band": (0.1, 0),
    "motor/*/max_effort": (1, 1e6),
    "motor/*/droop": (0.2, 0),
    "motor/*/heat_loss": (20, 0),
    "motor/*/noise": (0.1, 0),
    "battery/sag": (0.2, 0),
    "sensor/*/zero": (0.02, 0),
    "sensor/*/noise": (0.05, 0),
    "sensor/*/tails": (0.3, 0),
    "sensor/*/drift": (0.05, 0),
    "sensor/*/warm_up": (0.05, 0),
    "sensor/*/delay": (0.03, 0),
    "sensor/*/jitter": (0.02, 0),
    "sensor/*/period": (0.0473, 0),
    "sensor/*/dropout": (0.2, 0),
    "sensor/*.velocity/differenced": (1, 0),
}
RESIDUAL = op("select", ["state"], "some", columns=[3, 0]), op("tanh", ["some"], "force")


class Loaded:
    """Chance that NumPy and JAX can share. Every fifth robot meets each interval at each step."""

    def __init__(self, array=np.asarray):
        self.array, self.used = array, {}

    def random(self, size, dtype=None):
        if np.ndim(size) == 0:
            return self.array(np.arange(size) % 5 / 5)
        return self.array(np.broadcast_to(np.linspace(0.1, 0.7, size[-1]), size))

    def uniform(self, low, high, size):
        return low + np.subtract(high, low) * self.random(size)

    def standard_normal(self, size, dtype=None):
        return self.uniform(-1, 2, size)

    def normal(self, loc, scale, size):
        return loc + scale * self.standard_normal(size)

    def chisquare(self, freedom):
        return freedom * 0.8


def varied(world, values):
    chosen = {pattern: Spread(value=value) for pattern, value in values.items()}
    own = world.task
    robots = Population(own.rig.catalog, assumed=own.assumed, varied=own.varied, chosen=chosen)
    return replace(world, population=robots)


def with_effects(without=""):
    sizes = {pattern: pair[pattern == without] for pattern, pair in EFFECTS.items()}
    return replace(varied(example_world("swing-up"), sizes), residual=RESIDUAL)


def anew(env, seed):
    env.state.rng = env.sim.rng = np.random.default_rng(seed)
    env.restart(env.sim.everyone)
    env.state.rng = env.sim.rng = Loaded()


def actions(env):
    return np.random.default_rng(0).uniform(-0.3, 0.3, (STEPS, *env.state.action.shape))


def in_numpy(world, simulator=Simulator, heavier=1.0):
    """What the critic sees under random actions, and the reward, for two short episodes each."""
    env, rows = Environment(world, COUNT, 0, 5, simulator), []
    inertial = np.array([name.startswith("body/") for name in world.population.names])
    draw = env.draw
    env.draw = lambda ids: draw(ids) * np.where(inertial, heavier, 1)
    for step, action in enumerate(np.float32(actions(env))):
        if step % (STEPS // 2) == 0:
            anew(env, step)
        reward = env.step(action).reward
        rows.append(np.column_stack([ppo.critic_inputs(env), reward, env.state.perturbed]))
    assert not env.diverged
    return np.array(rows)


def in_jax(world, simulator):
    env, rows = Environment(world, COUNT, 0, 5, simulator), []
    chance = Loaded(lambda x: Traced(jax.numpy.array(x)))
    with mock.patch.object(compiled, "Generator", lambda _: chance):
        program = compiled.Compiled([env], ppo.critic_inputs)
        group, none = Group(env, program), env.sim.everyone[:0]
        anew(env, 0)
        env.deadline[:] = STEPS // 2
        group.take(group.draw(none))
        group.enter()
        anew(env, STEPS // 2)
        group.take(group.draw(none))
        now = group.now
        advance = jax.jit(program.step, compiler_options={"xla_backend_optimization_level": 0})
        for action in np.float32(actions(env)):
            now, step = advance(now, group.fresh, action, {}, 1.0)
            rows.append(np.column_stack([step.seen, step.reward, step.perturbed]))
    return np.array(rows)


def apart(one, other):
    return np.max(np.abs(one - other) / (1 + np.abs(other)))


@cache
def walker():
    """Encoders count in steps, and rounding could tip one."""
    surfaces = {"floor/height": 0.004, "floor/impedance": 0.8, "body/*/size": 1.1}
    return varied(example_world("walk"), {"sensor/*/step": 0} | surfaces)
