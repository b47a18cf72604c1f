"""The `[validate]` table of realgap.toml."""

from pydantic import BaseModel, ConfigDict, Field

from realgap.core.policy import Policy

WITH_CAMERA = 200  # trials by default, since each step needs a picture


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
    seed: int = Field(default=0, ge=0, description="Of those robots and episodes.")
    gate_only: bool = Field(
        default=False,
        description="Run only those trials: no margins, worst case, flags or second engine.",
    )
    effort: float = Field(
        default=1.0,
        gt=0,
        le=100,
        description="Scales the further episodes, about twice `trials`. More narrows intervals.",
    )
    drake: bool = Field(default=True, description="Repeat trials in Drake, if it is installed.")

    def suiting(self, *policies: Policy) -> "ValidateSettings":
        seeing = any(policy.interface.image for policy in policies)
        fewer = seeing and "trials" not in self.model_fields_set
        return self.model_copy(update={"trials": WITH_CAMERA}) if fewer else self
