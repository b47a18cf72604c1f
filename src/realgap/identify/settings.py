"""The `[identify]` table of realgap.toml."""

from typing import Literal

from pydantic import Field

from realgap.schema import Table

Effect = Literal[
    "load_friction",
    "back_emf",
    "saturation",
    "zero_per_run",
    "variation_per_run",
    "asymmetry",
    "bearing_friction",
    "command_offset",
    "stiction",
    "dead_band",
    "winding_lag",
    "rate_limit",
    "torque_speed_limit",
    "battery",
    "heating",
    "backlash",
    "cogging",
    "residual_network",
    "slow_force",
]


class IdentifySettings(Table):
    effects: list[Effect] | None = Field(
        default=None,
        description="The effects to try on top of rigid bodies, friction, gain and delay. "
        "Without it, all are tried. One is kept only if it helps on data set aside.",
    )
    least_gain: float = Field(
        default=0.02,
        ge=0,
        lt=1,
        description="The share of the error on data set aside that an effect must remove.",
    )
    tie: list[str] = Field(
        default=[],
        description="Patterns of like joints that share friction, gains and delay: ['*_hip'].",
    )
    known: dict[str, float] = Field(
        default={},
        description="Values that are known, and so not fitted. By pattern, as in "
        '{ "motor/*/gain" = 1.0 }.',
    )
    markers: dict[str, float] = Field(
        default={},
        description="For rope: tracked points on the cable besides `cable_end`, each with its "
        "distance from the held end in m, as in { middle = 0.11 }.",
    )
    windows: int | None = Field(
        default=None,
        ge=4,
        le=2000,
        description="The most half-second windows to fit; time grows with it. "
        "Without it, 320 over the number of joints, and at least 80. "
        "With over 16 joints, effects are chosen on 32.",
    )
    seed: int = Field(default=0, ge=0, description="Of the global start and the draws.")
