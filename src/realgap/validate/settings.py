"""The `[validate]` table of realgap.toml."""

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    from realgap.validate.controller import Candidate

WITH_CAMERA = 200  # trials by default, since each step needs a picture
BATCHES = 4


class ValidateSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    gate: float = Field(
        default=0.9,
        ge=0,
        le=1,
        description="The policy passes if the whole 95% interval of its success rate reaches this.",
    )
    trials: int = Field(
        default=500,
        ge=1,
        le=100_000,
        description="Episodes, each on a robot never trained on. Unless set, a policy with a "
        f"camera gets {WITH_CAMERA}.",
    )
    batches: int | None = Field(
        default=None,
        ge=1,
        le=100,
        description="While the gate lies inside the interval, `trials` more are run, up to this "
        f"many batches in all. Without it, {BATCHES}, or 1 if `trials` is set.",
    )
    seed: int = Field(default=0, ge=0, description="Of those robots and episodes.")
    gate_only: bool = Field(
        default=False,
        description="Run only those trials: no margins, worst case, flags or second engine.",
    )
    effort: float = Field(
        default=1.0,
        gt=0,
        le=100,
        description="Scales the further episodes, about 2.5 × `trials`. More narrows intervals.",
    )
    drake: bool = Field(default=True, description="Repeat trials in Drake, if it is installed.")
    lerobot_units: Literal["degrees", "normalised", "radians"] = Field(
        default="degrees",
        description="Of the joints of a LeRobot checkpoint, and of what `demonstrate` writes. "
        "Normalised ones run from -100 to 100, by `calibration` under [logs].",
    )
    lerobot_task: str | None = Field(
        default=None, description="Their instruction, in words. By default the task's name."
    )

    def suiting(self, *policies: "Candidate") -> "ValidateSettings":
        """With the numbers of trials and batches settled."""
        if "trials" in self.model_fields_set:
            return self.model_copy(update={"batches": self.batches or 1})
        seeing = any(policy.interface.image for policy in policies)
        trials = WITH_CAMERA if seeing else self.trials
        return self.model_copy(update={"trials": trials, "batches": self.batches or BATCHES})
