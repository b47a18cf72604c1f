"""What the lesson can be asked to change."""

from dataclasses import dataclass

from realgap.core.errors import InputError


@dataclass(frozen=True)
class Options:
    """`realgap lesson --help` explains each."""

    episodes: int = 500
    few_episodes: int = 5
    alpha: float = 0.5
    gamma: float = 0.9
    epsilon: float = 0.2
    goal_reward: float = 10.0
    step_cost: float = 1.0
    other_step_cost: float = 0.0
    slip: float = 0.2
    train_slip: float | None = None
    hazard_cost: float = 100.0
    map: str = "S.../.#../.#../...G"
    hazard_map: str = ".HH./S..G/.##./...."
    seeds: int = 50
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            share = name in ("alpha", "gamma", "epsilon", "slip", "train_slip")
            count = name in ("episodes", "few_episodes", "seeds")
            low, high = -1e6 if "cost" in name else int(count), 1 if share else 1e6
            if isinstance(value, int | float) and not low <= value <= high:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} cannot be {value}. Give {low:,.0f} to {high:,.0f}.")
