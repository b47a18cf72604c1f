"""One line of the `[randomization]` table of realgap.toml."""

from typing import Literal

import numpy as np
from pydantic import Field, model_validator

from realgap.schema import Table


class Spread(Table):
    """How a quantity differs from one episode to the next. Give one distribution."""

    uniform: tuple[float, float] | None = Field(
        default=None, description="The lowest and the highest."
    )
    log_uniform: tuple[float, float] | None = Field(
        default=None, description="The same, with each factor of ten as likely as the next."
    )
    normal: tuple[float, float] | None = Field(
        default=None, description="The mean and the standard deviation."
    )
    value: float | None = Field(default=None, description="Always this.")
    how: Literal["set", "scale", "add"] = Field(
        default="set", description="What a draw does to the model's or the fit's value."
    )
    shared: bool = Field(default=False, description="One draw for all the names that match.")

    @model_validator(mode="after")
    def _one_distribution(self) -> "Spread":
        given = [self.uniform, self.log_uniform, self.normal, self.value]
        if sum(choice is not None for choice in given) != 1:
            raise ValueError("give exactly one of uniform, log_uniform, normal and value")
        low, high = self.uniform or self.log_uniform or (1, 1)
        if low > high or (self.log_uniform and low <= 0) or (self.normal and self.normal[1] < 0):
            raise ValueError("a range runs upward, log_uniform is positive, and so is a deviation")
        return self

    def at(self, place: np.ndarray) -> np.ndarray:
        """The values at these places, where -1 and 1 are a range's ends, or ±1 deviation."""
        if self.normal:
            return self.normal[0] + self.normal[1] * place
        if self.log_uniform:
            low, high = np.log(self.log_uniform)
            return np.exp((low + high + (high - low) * place) / 2)
        low, high = self.uniform or (self.value or 0.0,) * 2
        return (low + high + (high - low) * place) / 2


def scaled(share: float, shared: bool = False) -> Spread:
    """Within that share of the model's or the fit's value."""
    return Spread(uniform=(1 - share, 1 + share), how="scale", shared=shared)


def shifted(reach: float, shared: bool = False) -> Spread:
    """Within that much of the model's or the fit's value."""
    return Spread(uniform=(-reach, reach), how="add", shared=shared)


def between(low: float, high: float, shared: bool = False) -> Spread:
    """Uniform, whatever the model or the fit says."""
    return Spread(uniform=(low, high), shared=shared)
