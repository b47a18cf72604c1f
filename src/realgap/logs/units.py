"""Units that logs come in, and what a line of `[logs.columns]` says."""

import math
import re
from dataclasses import dataclass

TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0}
UNITS = TIME_UNITS | {
    "rad": 1.0,
    "mrad": 1e-3,
    "deg": math.pi / 180,
    "turn": math.tau,
    "m": 1.0,
    "cm": 1e-2,
    "mm": 1e-3,
    "rad/s": 1.0,
    "mrad/s": 1e-3,
    "deg/s": math.pi / 180,
    "turn/s": math.tau,
    "rpm": math.tau / 60,
    "m/s": 1.0,
    "cm/s": 1e-2,
    "mm/s": 1e-3,
    "m/s2": 1.0,
    "g": 9.80665,
    "mg": 9.80665e-3,
    "Nm": 1.0,
    "Ncm": 1e-2,
    "mNm": 1e-3,
    "kgcm": 9.80665e-2,
    "N": 1.0,
    "V": 1.0,
    "mV": 1e-3,
    "%": 1e-2,
}
_SPELLINGS = {
    "s": "sec secs second seconds",
    "ms": "msec millis millisecond milliseconds",
    "us": "μs usec micros microsecond microseconds",
    "ns": "nsec nsecs nanos nanosec nanosecond nanoseconds",
    "min": "minutes",
    "rad": "radian radians",
    "deg": "° degree degrees",
    "turn": "turns rev revs revolutions",
    "deg/s": "dps degps",
    "rad/s": "radps",
    "m/s2": "mps2",
    "mNm": "nmm",
    "V": "volt volts",
    "%": "percent pct",
}
_NAMES = {name.casefold(): name for name in UNITS} | {
    spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()
}
_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def unit_name(text: str) -> str:
    """The key of `UNITS` that `text` spells, or ""."""
    text = re.sub(r"[\s.·*^-]", "", text.casefold().replace("²", "2"))
    top, slash, bottom = text.partition("/")
    return _NAMES.get((_NAMES.get(top, top) + slash + _NAMES.get(bottom, bottom)).casefold(), "")


def conversion(unit: str | float) -> tuple[float, float]:
    """(zero, scale), such that SI = (logged - zero) * scale."""
    zero, scale = 0.0, 0.0
    if not isinstance(unit, str):
        scale = unit
    elif name := unit_name(unit):
        scale = UNITS[name]
    elif ticks := re.fullmatch(rf"({_NUMBER}) *(?:ticks|counts)? */ *(?:turn|rev)", unit.lower()):
        scale = math.tau / (float(ticks[1]) or math.inf)
    elif span := re.fullmatch(rf"({_NUMBER}) *\.\. *({_NUMBER})", unit):
        zero, scale = float(span[1]), 1 / (float(span[2]) - float(span[1]) or math.inf)
    if not scale or not math.isfinite(scale):
        raise ValueError(
            f"{unit!r} is not a unit. Use one of {', '.join(UNITS)}; encoder ticks as in "
            '"4096/turn"; or a throttle\'s span as in "1000..2000"'
        )
    return zero, scale


@dataclass(frozen=True)
class Target:
    """Where a column goes, written `CHANNEL [in UNIT] [* FACTOR]`. No channel leaves it out."""

    channel: str
    unit: str = ""
    factor: float = 1.0

    @classmethod
    def parse(cls, text: str) -> "Target":
        form = rf"(|time|.+?\.\w+)(?: +in +(.+?))?(?: *\* *({_NUMBER}))?"
        found = re.fullmatch(form, " ".join(text.split()), re.IGNORECASE)
        if not found:
            raise ValueError(
                f'{text!r} is not like "time in ms", "knee.position in deg", '
                '"knee.command * 0.12" or ""'
            )
        thing, dot, quantity = found[1].rpartition(".")
        unit, factor = found[2] or "", float(found[3] or 1)
        conversion(unit or 1.0)
        conversion(factor)
        return cls(thing + dot + quantity.lower(), unit_name(unit) or unit, factor)

    def __str__(self) -> str:
        unit = f" in {self.unit}" if self.unit else ""
        return self.channel + unit + (f" * {self.factor!r}" if self.factor != 1 else "")
