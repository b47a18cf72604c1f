"""The whole control step as C99, with no library and no allocation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from realgap.core.drives import drives
from realgap.core.policy import Policy
from realgap.core.program import run
from realgap.core.robot import Robot
from realgap.export.c_ops import Code, identifier, literal, table
from realgap.export.matching import inputs, ranges, tolerance


def to_c(policy: Policy, robot: Robot) -> dict[str, str]:
    """The text of policy.c and policy.h, by name."""
    interface = policy.interface
    values = run((*policy.network, *interface.act), interface.look(*inputs(policy)))
    tests = _self_test(policy, values)
    tests["tolerance"] = tolerance(policy) * ranges(robot)
    content = {
        "period": literal(interface.period),
        "memory_size": interface.memory_size,
        "image": interface.image,
        "limited": "adopted" not in policy.provenance,
        "columns": {
            "READING": interface.readings,
            "GOAL": interface.goals,
            "COMMAND": interface.commands,
        },
        "drives": [_described(drive) for drive in drives(robot).values()],
        "code": Code(policy.ops, {name: rows.shape[1] for name, rows in values.items()}),
        "tests": [table(f"test_{name}", x.astype("f4")) for name, x in tests.items() if x.size],
        "recorded": len(tests["readings"]),
        "tolerance": literal(tolerance(policy)),
        "identifiers": _identifiers,
        "quoted": _quoted,
    }
    templates = Environment(
        loader=PackageLoader("realgap.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    names = ("policy.c", "policy.h")
    return {name: templates.get_template(f"{name}.jinja").render(content) for name in names}


def _self_test(policy: Policy, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Flash is dear, so only a few steps: a reset, the gentlest, the hardest, and one of NaN."""
    effort = np.abs(values["action"]).max(axis=1)
    steps = [0, 1 + effort[1:].argmin(), 1 + effort[1:].argmax(), len(effort) - 1]
    readings, goal, memory = (values[name][steps] for name in ("readings", "goal", "memory"))
    readings[-1] = np.nan
    given = {"readings": readings[:-1], "goal": goal, "memory": memory}
    images = None
    if policy.interface.image:  # One serves for all.
        given["image"] = values["image"][:1]
        images = given["image"].repeat(len(steps), axis=0)
    command, next_memory = policy.step(readings, goal, memory, images)
    return given | {"command": command, "next_memory": next_memory}


def _described(drive: dict[str, Any]) -> str:
    form = "{mode}, {limits[0]:g} to {limits[1]:g}" + " {unit}" * (drive["unit"] != "1")
    return (form + ", kp {kp:g}, kd {kd:g}" * bool(drive["kp"] or drive["kd"])).format(**drive)


def _identifiers(names: Sequence[str]) -> list[str]:
    made: dict[str, None] = {}
    for k, name in enumerate(names):
        word = identifier(name).upper()
        while word in made:
            word += f"_{k}"
        made[word] = None
    return list(made)


def _quoted(name: str) -> str:
    """A string literal in ASCII. Question marks are escaped too, as two can start a trigraph."""
    plain = set(range(32, 127)).difference(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in name.encode()) + '"'
