"""Draw new masses, friction, damping and gravity for any MuJoCo or PyBullet environment."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from realgap.core.errors import InputError
from realgap.gym.environments import Info, TaskEnv
from realgap.gym.wrappers import Drawing, Range

# Which argument draws it, its name in `info`, and what sets it to a multiple of its first value.
Knob = tuple[str, str, Callable[[float], object]]


class RandomPhysics(Drawing, RecordConstructorArgs):
    """Each argument is a factor on the environment's own values. Factors never compound.

    Each body's `mass` and each joint's `damping` is drawn apart, and inertia follows mass. All
    contacts share one factor on `friction`. `client` is PyBullet's, where it cannot be found.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        mass: Range = 1,
        friction: Range = 1,
        damping: Range = 1,
        gravity: Range = 1,
        client: int | None = None,
    ) -> None:
        ranges: Info = {"mass": mass, "friction": friction, "damping": damping, "gravity": gravity}
        RecordConstructorArgs.__init__(self, client=client, **ranges)
        Drawing.__init__(self, env, **ranges)
        if isinstance(env.unwrapped, TaskEnv):
            raise InputError("realgap's tasks draw their own robots. Give gymnasium.make `vary`.")
        if self.ranges["mass"][0] <= 0:
            raise InputError("`mass` is a factor, and must be above 0.")
        self._client, self._turned = client, list[Knob]()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        # A reset may keep its bodies or load new ones, so it is given back its own values first.
        for _, _, turn in self._turned:
            turn(1.0)
        self._turned = []
        self._settle()
        observation, info = self.env.reset(seed=seed, options=options)
        self.reseed(seed)
        model = self._model()
        knobs = _mujoco_knobs(model) if model else _bullet_knobs(self._bullet())
        self._turned = [knob for knob in knobs if self.ranges[knob[0]] != (1, 1)]
        self.drawn = {}
        for kind, name, turn in self._turned:
            if name not in self.drawn:
                self.drawn[name] = self.draw(kind, harmless=1)
            turn(self.drawn[name])
        self._settle()
        return observation, self.tell(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        observation, reward, failed, timed_out, info = self.env.step(action)
        return observation, reward, failed, timed_out, self.tell(info)

    def _model(self) -> mujoco.MjModel | None:
        return next((v for _, v in _within(self.unwrapped) if isinstance(v, mujoco.MjModel)), None)

    def _settle(self) -> None:
        if model := self._model():  # Contacts' softness is worked out from the masses.
            mujoco.mj_setConst(model, mujoco.MjData(model))

    def _bullet(self) -> Callable[..., Any]:
        """Calls a function of PyBullet, by name, on the environment's own simulation."""
        pybullet: Any = sys.modules.get("pybullet")
        named = [
            value
            for name, value in _within(self.unwrapped)
            if type(value) is int and "client" in name.lower() and "own" not in name.lower()
        ]
        # An environment that keeps no number uses PyBullet's default, which is 0.
        candidates = (named or [0]) if self._client is None else [self._client]
        found = {k for k in candidates if pybullet and k >= 0 and pybullet.isConnected(k)}
        if len(found) != 1 or not (named or self._client is not None or self._uses(pybullet)):
            raise InputError(
                f"{self.unwrapped} shows no MuJoCo model and no single PyBullet client, so its "
                "physics cannot be drawn. For PyBullet, give RandomPhysics `client`."
            )
        client = found.pop()
        return lambda name, *args, **options: getattr(pybullet, name)(
            *args, physicsClientId=client, **options
        )

    def _uses(self, library: Any) -> bool:
        homes = (sys.modules.get(kind.__module__) for kind in type(self.unwrapped).__mro__)
        return any(value is library for home in homes if home for value in vars(home).values())


def _within(thing: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """An object's attributes and theirs, nearest first."""
    level, seen = [thing], {id(thing)}
    for _ in range(depth):
        pairs = [pair for each in level for pair in getattr(each, "__dict__", {}).items()]
        yield from pairs
        fresh = {id(v): v for _, v in pairs if id(v) not in seen and not _is_code(v)}
        level, seen = list(fresh.values()), seen | set(fresh)


def _is_code(value: Any) -> bool:
    return isinstance(value, type | type(sys))


def _mujoco_knobs(model: mujoco.MjModel) -> Iterator[Knob]:
    def knob(*views: np.ndarray) -> Callable[[float], object]:
        stated = [view.copy() for view in views]
        return lambda factor: [
            np.multiply(value, factor, out=view) for view, value in zip(views, stated, strict=True)
        ]

    for k in np.flatnonzero(model.body_mass * (model.body_weldid > 0)):
        body = model.body(k)
        yield "mass", f"body/{body.name or k}/mass_scale", knob(body.mass, body.inertia)
    for k in np.unique(model.dof_jntid[model.dof_damping > 0]):
        joint = model.joint(k)
        yield "damping", f"joint/{joint.name or k}/damping_scale", knob(joint.damping)
    # A contact takes the larger friction of its two geoms, so only a shared factor is felt whole.
    yield "friction", "world/friction_scale", knob(model.geom_friction, model.pair_friction)
    yield "gravity", "world/gravity_scale", knob(model.opt.gravity)


def _bullet_knobs(call: Callable[..., Any]) -> Iterator[Knob]:
    def change(body: int, link: int, power: float, stated: dict[str, Any], factor: float) -> None:
        scaled = {key: (np.array(value) * factor**power).tolist() for key, value in stated.items()}
        call("changeDynamics", body, link, **scaled)

    for body in [call("getBodyUniqueId", k) for k in range(call("getNumBodies"))]:
        for link in range(-1, call("getNumJoints", body)):
            mass, friction, inertia = call("getDynamicsInfo", body, link)[:3]
            joint = call("getJointInfo", body, link) if link >= 0 else None
            name = f"{body}.{(joint[12] if joint else call('getBodyInfo', body)[0]).decode()}"
            if mass > 0:
                stated = {"mass": mass, "localInertiaDiagonal": inertia}
                yield "mass", f"body/{name}/mass_scale", partial(change, body, link, 1, stated)
            if joint and joint[6] > 0:
                turn = partial(change, body, link, 1, {"jointDamping": joint[6]})
                yield "damping", f"joint/{body}.{joint[1].decode()}/damping_scale", turn
            # A contact's friction is the product of its two bodies'.
            turn = partial(change, body, link, 0.5, {"lateralFriction": friction})
            yield "friction", "world/friction_scale", turn
    engine = call("getPhysicsEngineParameters")
    down = np.array([engine[f"gravityAcceleration{axis}"] for axis in "XYZ"])
    yield "gravity", "world/gravity_scale", lambda factor: call("setGravity", *(down * factor))
