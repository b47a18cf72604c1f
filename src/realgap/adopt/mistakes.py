"""The usual mistakes in a policy's description, each with the description that would mend it."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from realgap.adopt.trial import Trial, trial
from realgap.core.errors import InputError
from realgap.core.policy import Policy
from realgap.core.progress import Progress
from realgap.env.environment import World
from realgap.importers.policies.description import Description, Term
from realgap.importers.policies.joints import Joints

Mends = Iterator[tuple[str, Description]]  # the cause in words, and the description without it
BY_JOINT = ("home", "control", "kp", "kd", "action_scale", "action_offset", "command_clip")
# What trainers usually multiply a term by. The first of each is legged_gym's.
SCALES: dict[str, list[Any]] = {
    "velocity": [2.0, 1.0],
    "gyro": [0.25, 0.2, 1.0],
    "goal": [[2.0, 2.0, 0.25], 1.0],
    "joint_velocities": [0.05, 0.1, 1.0],
}
ACTION_SCALES, GAIN_FACTORS, RATES = (0.25, 0.5, 1.0), (2, 0.5, 4, 0.25), (50, 100, 25, 200)


class Mend(NamedTuple):
    cause: str
    description: Description
    result: Trial


def likeliest(
    description: Description,
    joints: Joints,
    wired: Callable[[Description], tuple[World, Policy]],
    progress: Progress,
) -> Mend | None:
    """Of the usual mistakes, that without which the policy stays up and does its task best."""
    candidates, found = list(mends(description, joints)), []
    for k, (cause, mended) in enumerate(candidates):
        progress("mistakes", k / len(candidates), "It falls. Trying causes.")
        try:
            result = trial(*wired(mended), enough=1)
        except InputError:  # This one does not fit the network or the robot.
            continue
        if not result.falls:
            found.append(Mend(cause, mended, result))
    progress("mistakes", 1.0, f"{len(candidates)} causes tried")
    return min(found, key=lambda mend: mend.result.error, default=None)


def mends(description: Description, joints: Joints) -> Mends:
    """Each differs from the resolved `description`, and from the others."""
    tried = [description]
    for family in (_orders, _attitudes, _scales, _histories, _terms, _drives):
        for cause, mended in family(description, joints):
            if mended.model_dump() not in [each.model_dump() for each in tried]:
                tried.append(mended)
                yield cause, mended


def _orders(description: Description, joints: Joints) -> Mends:
    given, model = description.joints or [], joints.model
    own = [name for name in joints.names if name in given]

    def path(name: str) -> list[str]:
        """The joints from the base to this one."""
        body, found = model.joint(name).bodyid[0], list[str]()
        while body:
            found[:0] = [model.joint(model.body_jntadr[body]).name] * model.body_jntnum[body]
            body = model.body_parentid[body]
        return found

    def twin(name: str) -> str:
        sides = {"left": "right", "Left": "Right", "FL": "FR", "RL": "RR", "HL": "HR", "LL": "LR"}
        sides |= {b: a for a, b in sides.items()}
        return re.sub("|".join(sides), lambda side: sides[side[0]], name, count=1)

    orders = {
        "the order of the model's joints": own,
        "the order of the model's actuators": [n for n in joints.actuated if n in given],
        "breadth first, as in Isaac Lab": sorted(own, key=lambda n: len(path(n))),
        "breadth first by name, as in Isaac Lab": sorted(own, key=lambda n: (len(path(n)), n)),
        "limb by limb by name, as in Isaac Gym": sorted(own, key=path),
        "left and right swapped": list(map(twin, given)),
    }
    for words, order in orders.items():
        if sorted(order) != sorted(given):
            continue
        moved = dict(zip(given, order, strict=True))
        terms = [
            t.model_copy(update={"joints": [moved.get(name, name) for name in t.joints]})
            if t.joints
            else t
            for t in description.observation
        ]
        mended = description.but(joints=order, observation=terms)
        yield f"the joint order, which should be {words}", mended
        tables = {
            key: {moved.get(name, name): value for name, value in table.items()}
            for key in BY_JOINT
            if isinstance(table := getattr(description, key), dict)
        }
        # The lists by joint may have been in the network's order all along, or all but the gains.
        yield f"the joint order, which should be {words}, in every list", mended.but(**tables)
        rest = {key: table for key, table in tables.items() if key not in ("kp", "kd")}
        yield f"the joint order, which should be {words}, but for the gains", mended.but(**rest)


def _attitudes(description: Description, joints: Joints) -> Mends:
    for term in description.observation:
        if term.term == "orientation":
            other = "xyzw" if term.order == "wxyz" else "wxyz"
            mended = _changed(description, orientation={"order": other})
            yield f"the quaternion order, which should be {other}", mended
        elif term.term == "gravity" and not isinstance(term.scale, list):
            yield "the sign of gravity", _changed(description, gravity={"scale": -term.scale})


def _scales(description: Description, joints: Joints) -> Mends:
    for term, scales in SCALES.items():
        for scale in scales:
            mended = _changed(description, **{term: {"scale": scale}})
            yield f"the scale of {term}, which should be {scale}", mended
    usual = {term: {"scale": scales[0]} for term, scales in SCALES.items()}
    yield "the terms' scales, which should be legged_gym's", _changed(description, **usual)
    some = {"gyro": {"scale": 0.2}, "joint_velocities": {"scale": 0.05}}
    yield "the terms' scales, which should be unitree_rl_lab's", _changed(description, **some)
    ones = {term: {"scale": 1.0} for term in SCALES}
    yield "the terms' scales, which should all be 1", _changed(description, **ones)
    for scale in ACTION_SCALES:
        mended = description.but(action_scale=dict.fromkeys(description.joints or [], scale))
        yield f"the action's scale, which should be {scale}", mended


def _histories(description: Description, joints: Joints) -> Mends:
    if max(term.history for term in description.observation) > 1:
        for layout in ("by term", "by step"):
            for order in ("oldest first", "newest first"):
                mended = description.but(history_layout=layout, history_order=order)
                yield f"the history order, which should be {layout} and {order}", mended


def _terms(description: Description, joints: Joints) -> Mends:
    terms = description.observation
    names = [term.term for term in terms]
    for wrong, right in (
        ("joint_positions", "joint_offsets"),
        ("joint_offsets", "joint_positions"),
    ):
        mended = _changed(description, **{wrong: {"term": right}})
        yield f"the term {wrong}, which should be {right}", mended
    if "gyro" in names and "gravity" in names:
        swapped, (a, b) = list(terms), map(names.index, ("gyro", "gravity"))
        swapped[a], swapped[b] = terms[b], terms[a]
        yield "the order of gyro and gravity", description.but(observation=swapped)
    if "goal" in names:
        goal, others = terms[names.index("goal")], [t for t in terms if t.term != "goal"]
        for k, before in enumerate([None, *others]):
            if not before or before.term in ("gravity", "last_action"):
                place = f"after {before.term}" if before else "first"
                mended = description.but(observation=[*others[:k], goal, *others[k:]])
                yield f"the order of the terms, where the goal should come {place}", mended


def _drives(description: Description, joints: Joints) -> Mends:
    servos = [a for a in joints.robot.driven if a.mode == "position"]
    kp, kd = {a.name: a.kp for a in servos}, {a.name: a.kd for a in servos}
    for factor in GAIN_FACTORS:
        firmer, damped = ({name: factor * x for name, x in gains.items()} for gains in (kp, kd))
        cause = f"the gains, where kp should be about {factor:g} times as much"
        yield cause, description.but(kp=firmer)
        yield f"{cause}, and kd too", description.but(kp=firmer, kd=damped)
    for rate in RATES:
        yield f"the rate, which should be {rate} Hz", description.but(rate=float(rate))


def _changed(description: Description, **changes: dict[str, Any]) -> Description:
    """With these keys changed in the terms of these names."""
    terms: list[Term] = [t.model_copy(update=changes.get(t.term)) for t in description.observation]
    return description.but(observation=terms)
