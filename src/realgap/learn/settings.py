"""The `[train]` table of realgap.toml."""

from typing import Literal

from pydantic import Field, PositiveInt

from realgap.schema import Table


class TrainSettings(Table):
    """A task has its own defaults, which stand wherever the project file is silent."""

    seed: int = Field(default=0, ge=0, description="The same seed gives the same policy.")
    steps: int = Field(default=3_000_000, ge=1, description="The most control steps to learn from.")
    start: Literal["adopted", "distilled", "scratch"] = Field(
        default="adopted",
        description="If the policy was adopted: learn a correction on top of its network, or "
        "train its student, which has the layers of `actor`, or ignore it.",
    )
    stop_at: float = Field(
        default=0.99,
        gt=0,
        description="Stop early once two tests in a row reach this success rate. Above 1: never.",
    )
    robots: int = Field(
        default=512, ge=8, le=65536, description="How many simulated robots run at once."
    )
    groups: int = Field(
        default=1,
        ge=1,
        le=8,
        description="The robots run in this many groups, so that one's physics overlaps with "
        "another's rewards. A compiled task on the CPU has at least two.",
    )
    horizon: int = Field(default=32, ge=2, le=4096, description="Steps between updates.")
    episode: float = Field(default=10.0, gt=0, description="A training episode's length, in s.")
    actor: list[PositiveInt] = Field(default=[64, 64], description="The actor's hidden layers.")
    critic: list[PositiveInt] = Field(default=[128, 128], description="The critic's hidden layers.")
    discount: float = Field(default=0.99, gt=0, lt=1, description="Of future reward, per step.")
    trace: float = Field(default=0.9, ge=0, le=1, description="The λ of advantage estimation.")
    epochs: int = Field(default=4, ge=1, le=100, description="Passes over each batch.")
    minibatches: int = Field(default=8, ge=1, le=16, description="How many in each pass.")
    exploration: float = Field(
        default=0.5, gt=0, description="An action's first and widest deviation."
    )
    entropy: float = Field(default=0.0, ge=0, description="The weight of keeping it wide.")
    target_kl: float = Field(
        default=0.02, gt=0, description="The change of policy an update aims at."
    )
    curriculum: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="The share of `steps` over which goals and ranges grow from easy to full.",
    )
    automatic: bool = Field(
        default=False,
        description="Widen each range while the policy copes at its ends, and narrow it when not.",
    )
    adversary: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="Train against learned pushes and torque errors of up to this share of the "
        "robot's weight and of each motor's limit. Try 0.03.",
    )
    worst: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="Below 1: half of all episodes use robots from this worst fraction so far, "
        "starting with the failures that the last validation found.",
    )
    teacher: bool = Field(
        default=False,
        description="First train a teacher that is told the true state and each robot's "
        "parameters. The policy is its student, which infers them from `history` under [task].",
    )
    student_steps: int | None = Field(
        default=None,
        ge=1,
        le=10_000_000,
        description="How many of its teacher's steps or pictures a student learns from. They are "
        "all kept in memory. By default their number follows `steps`.",
    )
    encoder: str | None = Field(
        default=None,
        description="A pretrained ResNet for a camera policy to start from: a folder, or a name on "
        'the Hugging Face hub such as "timm/resnet18.a1_in1k". By default there is none.',
    )
    backend: Literal["auto", "cpu", "warp"] = Field(
        default="auto",
        description="What simulates training: MuJoCo, or MuJoCo Warp on a GPU. `auto` takes a GPU "
        "if there is one and the task can run there, with more `num_envs` and `steps` to suit it.",
    )
    residual: Literal["simulate", "correct", "off"] = Field(
        default="simulate",
        description="If the fit kept a residual network: train with it in the simulator, or "
        "cancel it by correcting the commands in the exported step, or ignore it.",
    )
