"""A second opinion from Drake, which is an extra. Importing this does not import it."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from realgap.core.errors import InputError
from realgap.core.progress import Progress, silent

if TYPE_CHECKING:
    from realgap.env.environment import World
    from realgap.validate.controller import Candidate
    from realgap.validate.engines.episodes import Step

__all__ = ["available", "cross_check"]


def available() -> bool:
    """Whether Drake is installed."""
    return find_spec("pydrake") is not None


def cross_check(
    world: "World",
    policy: "Candidate",
    trials: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
    step: "Step | None" = None,
) -> dict[str, Any]:
    """Test a policy in MuJoCo and in Drake on the same robots, and explain any difference.

    `step`, such as the ONNX file's, stands in for `policy.step`. Without `trials`, there are as
    many as take about 15 CPU s. docs/engines.md lists the keys of the result, which is plain JSON.
    """
    if not available():
        raise InputError(
            'The second engine needs Drake. Install it with `pip install ".[drake]"`, '
            "which also pulls in the proprietary solver Mosek."
        )
    if trials is not None and trials < 1:
        raise InputError(f"The second engine needs at least one trial, not {trials}.")
    if flexes := [name for name, m in world.task.rig.materials.items() if m.soft.flex >= 0]:
        raise InputError(f"It cannot simulate these soft bodies: {', '.join(flexes)}.")
    if any(name.startswith("tyre/") for name in world.population.names):
        raise InputError("It cannot simulate a car's tyre model, whose loads are MuJoCo's.")
    from realgap.validate.engines.comparison import compare

    return compare(world.through(policy.interface), policy, trials, seed, progress, step)
