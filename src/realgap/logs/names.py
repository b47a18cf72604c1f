"""What a column's name says about it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from realgap.logs.units import TIME_UNITS, unit_name


def _index(groups: dict[str, str]) -> dict[str, str]:
    return {word: group for group, words in groups.items() for word in words.split()}


QUANTITIES = _index(
    {
        "position": "position positions pos angle angles ang q qpos theta th θ encoder enc",
        "velocity": "velocity velocities vel speed speeds dq qd qdot qvel omega ω dtheta dot",
        "effort": "effort efforts eff torque torques trq tau τ force forces",
        "kp": "kp stiffness",
        "kd": "kd damping",
        "enabled": "enabled enable",
        "voltage": "voltage volts vbat vbatt vbus battery",
    }
)
# A "command" was sent to the motor. A "desired" may have been, or may be a plan that was tracked.
ROLES = _index(
    {
        "command": "command commands commanded cmd cmds con control controls ctrl action actions u "
        "input inputs ff feedforward feedfwd ffwd",
        "desired": "desired des reference ref target targets goal setpoint setpoints sp set demand",
        "measured": "measured meas measurement measurements actual present feedback fb state "
        "states observation observations obs sensor sensors",
    }
)
SENT_ROLES = ("command", "desired")
FEEDFORWARD_WORDS = {"ff", "feedforward", "feedfwd", "ffwd"}
FILLER = {"joint", "joints", "j", "motor", "motors", "servo", "axis", "data", "value", "values"}
FILLER |= {"robot", "field", "angular", "of", "in"}
VERSIONS = {"filt", "filtered", "raw", "smooth", "smoothed", "est", "estimate", "estimated"}
_DERIVED = {"err", "error", "errors", "fric", "friction", "grav", "gravity"}
_DERIVED |= {"ext", "external", "limit", "max", "min", "offset", "diff", "std", "sim", "pred"}
_DERIVED |= {"acc", "accel", "acceleration", "accelerations", "mode", "temp", "temperature"}
_UNIT_QUANTITIES = _index(
    {
        "position": "rad mrad deg turn mm cm ticks counts",
        "velocity": "rad/s mrad/s deg/s turn/s rpm m/s mm/s cm/s",
        "effort": "Nm Ncm mNm kgcm",
    }
)
_UNSIZED = ("ticks", "counts", "steps", "pulses", "ma", "amps", "pwm")  # need the user's factor
_TIMES = {"time", "t", "timestamp", "timestamps", "stamp", "times", "ts", "elapsed", "datetime"}
_TIMES |= {"clock", "tout"}
_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+|\d+")


@dataclass(frozen=True)
class Meaning:
    quantity: str  # a value of QUANTITIES, or ""
    role: str  # a value of ROLES, or ""
    unit: str  # as the name gives it, whether known or not
    joint: str  # the known name that it holds, or ""
    name: str  # what it seems to call its joint, where that is not a known name
    index: int | None  # its number among its kind, as in q3 or q[3]
    family: str  # the name, without that number or the element
    extra: int  # words not accounted for; those like "filtered" count twice
    derived: bool  # an error, a limit or the like: not a channel
    feedforward: bool


def tokens(text: str) -> list[str]:
    return [token.casefold() for token in _TOKEN.findall(text)]


def split_unit(column: str) -> tuple[str, str]:
    """("knee", "deg") from "knee (deg)", "knee [deg]", "knee/deg" or "knee_deg"."""
    found = re.fullmatch(r"(.+?)( *\(| +\[|\[)([^\[\]()]+)[)\]](\[.+\])?", column)
    if found and (unit_name(found[3]) or (found[2] != "[" and not found[3].isdigit())):
        return found[1] + (found[4] or ""), unit_name(found[3]) or found[3]
    stem, bracket, element = column.partition("[")
    for mark in re.finditer(r"^|[_ /]+|(?=°)", stem):
        tail = stem[mark.end() :].casefold()
        unit = unit_name(re.sub(r"_per_|_", "/", tail)) or (tail if tail in _UNSIZED else "")
        if unit and unit not in ("min", "turn") and (mark.start() or len(tail) > 1):
            return stem[: mark.start()] + bracket + element, unit
    return column, ""


def split_element(column: str) -> tuple[str, str]:
    """("q", "knee") from "q[knee]"; ("q", "") from "q"."""
    found = re.fullmatch(r"(.*\S|)\[([^\[\]]+)\]", column)
    return (found[1], found[2]) if found and not unit_name(found[2]) else (column, "")


def time_rank(column: str) -> int:
    """How surely the column is the clock, from 4 down to 0."""
    name, unit = split_unit(column)
    words = tokens(name)
    if "[" in name or {"from", "delta", "step", "dt", "loop", *FEEDFORWARD_WORDS} & set(words):
        return 0
    if "".join(words) in _TIMES or words[-2:] == ["header", "stamp"]:
        return 4 if words == ["time"] else 3
    if not words and unit in TIME_UNITS:
        return 3
    return 2 if _TIMES & set(words) else int(words == ["date"])


def role_of(text: str) -> str:
    roles = {ROLES.get(word) for word in tokens(text)}
    return next((role for role in ("desired", "command", "measured") if role in roles), "")


def is_tool_pose(names: Iterable[str]) -> bool:
    """Whether two or more are axes of a place or a turn, as in x, dy, ee.z, rx or pos_z."""
    lasts = ["".join(tokens(name)[-1:]) for name in names]
    return sum(bool(re.fullmatch(r"[dprqtwv]?[xyz]", last)) for last in lasts) > 1


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Known names by their letters and digits alone, with and without the word "joint"."""
    full = {"".join(tokens(name)): name for name in names}
    short = {letters.replace("joint", ""): name for letters, name in full.items()}
    # "joint1" may count from 0 or from 1, which only the whole set of columns can tell.
    return {
        letters: name
        for letters, name in (short | full).items()
        if not re.fullmatch(r"(joint|j|q|motor|servo|axis)?\d*", letters) or letters in FILLER
    }


def find_joint(words: list[str], known: Mapping[str, str]) -> tuple[str, range]:
    """The longest run of words that spells a known name."""
    for length in range(min(len(words), 12), 0, -1):
        for start in range(len(words) - length + 1):
            if joint := known.get("".join(words[start : start + length])):
                return joint, range(start, start + length)
    return "", range(0)


def meaning(column: str, known: Mapping[str, str]) -> Meaning:
    """`known` is from `spellings`."""
    text, unit = split_unit(column)
    if unit and not unit_name(unit) and (role_of(unit) or find_joint(tokens(unit), known)[0]):
        text, unit = column, ""  # "angle (target)", "angle (knee)"
    text, element = split_element(text)
    index = int(element) if element.isdecimal() else None
    name, joint = "", ""
    if element and index is None:
        name, dot, last = element.rpartition(".")
        name, text = (name, f"{text}.{last}") if dot and last in QUANTITIES else (element, text)
        joint, span = find_joint(tokens(name), known)
        joint = joint if len(tokens(name)) - len(span) <= 1 else ""
    found = list(_TOKEN.finditer(text))
    if not joint and (name or not element):
        joint, span = find_joint([token[0].casefold() for token in found], known)
        found = [token for k, token in enumerate(found) if k not in span]
    words = [token[0].casefold() for token in found]
    if {"feed", "forward"} <= set(words):
        words = ["ff" if word in ("feed", "forward") else word for word in words]
    if len(words) == 2 and ROLES.get(words[1]) in SENT_ROLES:  # the MIT mode's p_des, v_des, t_ff
        words[0] = {"p": "position", "v": "velocity", "t": "torque"}.get(words[0], words[0])
    if "d" in words[1:] and words[0] in QUANTITIES:  # q_d and tau_J_d are desired
        words[words.index("d")] = "desired"
    rest = [
        token
        for token, word in zip(found, words, strict=True)
        if not (word in QUANTITIES or word in ROLES or word in FILLER)
    ]
    family = text
    numbers = [token for token in rest if token[0].isdecimal()]
    if len(numbers) == 1 and not element and not joint:
        index, family = int(numbers[0][0]), text[: numbers[0].start()] + text[numbers[0].end() :]
    extra = len(rest) - (index is not None and not element)
    extra += len(VERSIONS & set(words))
    rest = [token for token in rest if token[0].casefold() not in VERSIONS]
    if len(rest) > (index is not None and not element) and not joint and not name:
        name = text[rest[0].start() : rest[-1].end()] + element
    role = role_of(" ".join(words))
    quantities = {QUANTITIES.get(word) for word in words}
    order = ("enabled", "kp", "kd", "voltage", "velocity", "effort", "position")
    quantity = next((q for q in order if q in quantities), _UNIT_QUANTITIES.get(unit, ""))
    feedforward = bool(FEEDFORWARD_WORDS & set(words))
    if feedforward and not quantity and not extra:
        quantity = "effort"
    derived = bool(_DERIVED & set(words))
    return Meaning(quantity, role, unit, joint, name, index, family, extra, derived, feedforward)
