"""Compare two policies on paired trials."""

from typing import TYPE_CHECKING

from realgap.core.errors import InputError
from realgap.project.folder import Folder
from realgap.project.policy import Place, policy_at
from realgap.project.world import validation_world

if TYPE_CHECKING:
    from realgap.validate.compare import Comparison


def compare(
    project: Folder,
    other: Place,
    second: Place | None = None,
    trials: int | None = None,
    seed: int = 0,
) -> "Comparison":
    """The project's policy against `other`, or `other` against `second`, on the project's task."""
    from realgap.validate.compare import compare as paired

    simulation, (a, b) = (
        validation_world(project.reload()),
        (other, second) if second else (project.path, other),
    )
    policies = policy_at(project, simulation, a), policy_at(project, simulation, b)
    trials = project.settings.validation.suiting(*policies).trials if trials is None else trials
    if not 2 <= trials <= 100_000 or seed < 0:
        raise InputError("A comparison takes 2 to 100,000 trials, and a seed of 0 or more.")
    found = paired(simulation, policies, (str(a), str(b)), trials, seed, project.progress)
    project.say(str(found))
    return found
