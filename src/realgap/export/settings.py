"""The `[export]` table of realgap.toml."""

from pydantic import Field

from realgap.schema import Table


class ExportSettings(Table):
    """What the step may cost. `export` refuses a policy that costs more, and `distill` meets it."""

    flash: float | None = Field(
        default=None, gt=0, description="The most flash on a Cortex-M4, in KB of 1,024 bytes."
    )
    ram: float | None = Field(default=None, gt=0, description="The most RAM there, in KB.")
    clock: float | None = Field(
        default=None,
        ge=1,
        le=2000,
        description="That chip's clock, in MHz. Without it, time is judged on this computer.",
    )
    cycles_per_instruction: float = Field(
        default=2.0,
        ge=1,
        description="The emulator counts instructions, and this turns them into time.",
    )
    latency: float | None = Field(
        default=None,
        gt=0,
        description="The longest that a step may take, in ms, if less than the control period.",
    )
    max_loss: float = Field(
        default=0.05,
        ge=0,
        le=1,
        description="A distilled policy is used only if its success rate is at most this far "
        "below the trained policy's.",
    )

    @property
    def on_chip(self) -> bool:
        return bool(self.flash or self.ram or self.clock)

    def time_allowed(self, period: float) -> float:
        """In s."""
        return min(period, self.latency / 1000) if self.latency else period
