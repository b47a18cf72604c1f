"""The Jacobian of the errors by finite differences, from as few simulations as possible.

Two things save simulations. Only the combinations of inertias that move the robot are perturbed.
And perturbations that cannot meet, being on separate legs, share one.
"""

from dataclasses import dataclass

import mujoco
import numpy as np

from realgap.core.parameters import Parameters
from realgap.identify.replay import Replay
from realgap.identify.runs import FACTORS
from realgap.identify.windows import Windows
from realgap.sim.rig import Rig

# Of the prior's spread. A larger step's error would pass for knowledge in directions, such as
# all masses and gains together, that no log can show.
STEP = 1e-5
GEAR_STEP = 0.02  # Teeth that rattle leave the errors a little rough.
CONTACT_STEP = 0.05  # Impacts make the errors rough, so their trend shows only over a long step.
MANY_JOINTS = 16  # With more, slopes are so costly that they are kept while they serve.
STALE = 3  # They are measured again once the error has fallen by this factor.
EVERY = -1  # a perturbation reaches every tree


@dataclass(frozen=True, eq=False)
class Perturbation:
    columns: np.ndarray  # the parameters that it moves
    direction: np.ndarray  # how far, for one unit of its coordinate
    reader: np.ndarray  # its coordinate, per change of those parameters
    tree: int


class Jacobian:
    """The Jacobian of the flat errors is `table @ coordinates`."""

    def __init__(
        self, replay: Replay, prior: Parameters, perturbations: list[Perturbation]
    ) -> None:
        self.replay, self.prior, self.perturbations = replay, prior, perturbations
        rings = any(name.endswith("/resonant") for name in prior.names)
        touches = "floor/friction" in prior.names or "finger/friction" in prior.names
        self.step = CONTACT_STEP if touches else GEAR_STEP if rings else STEP
        self.table = np.zeros((0, len(perturbations)))  # (errors, perturbations)
        self._measured: tuple[Windows | None, float, int] = None, 0, 0  # where, error, parameters
        self.coordinates = np.zeros((len(perturbations), len(prior)))
        for k, perturbation in enumerate(perturbations):
            self.coordinates[k, perturbation.columns] = perturbation.reader

    @staticmethod
    def of(replay: Replay, prior: Parameters, values: np.ndarray, windows: Windows) -> "Jacobian":
        """Find out which combinations of inertias matter in these windows."""
        rig, inertial = replay.rig, prior.bodies.ravel()
        inertial = inertial[prior.std[inertial] > 0]
        trees = np.array([_tree(rig, prior.names[k]) for k in inertial])
        blocks = [inertial[trees == tree] for tree in np.unique(trees)]
        perturbations = []
        for columns in blocks:
            root = np.linalg.cholesky(prior.covariance[np.ix_(columns, columns)])
            tree = _tree(rig, prior.names[columns[0]])
            pairs = zip(root.T, np.linalg.inv(root), strict=True)
            perturbations += [
                Perturbation(columns, direction, reader, tree) for direction, reader in pairs
            ]
        survey = Jacobian(replay, prior, perturbations)
        errors = replay.errors(values[None], windows)[0]
        survey.measure(values, errors, windows)
        size = np.nansum(np.abs(errors)) / np.isfinite(errors).sum() + 1e-4
        kept, first = [], 0
        for columns in blocks:
            block = slice(first, first := first + len(columns))
            table = survey.table[:, block]
            strengths, mixes = np.linalg.eigh(table.T @ table)
            # Keep what moves the robot, over the prior's range, by 2% of today's error or more.
            least = (0.02 * size) ** 2 * max(np.count_nonzero(table.any(axis=1)), 1)
            least = max(min(least, 1e-5 * strengths[-1]), 1e-8 * strengths[-1], 1e-20)
            directions = np.array([perturbation.direction for perturbation in perturbations[block]])
            readers = np.array([perturbation.reader for perturbation in perturbations[block]])
            for mix in mixes.T[strengths > least]:
                kept.append(
                    Perturbation(
                        columns, mix @ directions, mix @ readers, perturbations[block][0].tree
                    )
                )
        others = np.setdiff1d(np.arange(len(prior)), inertial)
        return Jacobian(replay, prior, kept + _one_each(rig, prior, others))

    @staticmethod
    def plain(replay: Replay, prior: Parameters) -> "Jacobian":
        """One perturbation for each parameter that is not fixed."""
        return Jacobian(replay, prior, _one_each(replay.rig, prior, np.arange(len(prior))))

    def extended(self, replay: Replay, prior: Parameters) -> "Jacobian":
        """For a prior with further parameters at its end. The columns so far carry over."""
        added = _one_each(replay.rig, prior, np.arange(len(self.prior), len(prior)))
        jacobian = Jacobian(replay, prior, self.perturbations + added)
        jacobian.table = np.pad(self.table, [(0, 0), (0, len(added))])
        jacobian._measured = self._measured
        return jacobian

    def measure(
        self, values: np.ndarray, errors: np.ndarray, windows: Windows, fresh_from: int = 0
    ) -> None:
        """Fill `table` by finite differences, for the parameters from `fresh_from` on."""
        (where, then, done), now = self._measured, float(np.nanmean(np.abs(errors)))
        if large(self.replay.rig) and self.step == STEP and where is windows and then < STALE * now:
            fresh_from = done  # the chord method
        if len(self.table) != errors.size or not fresh_from:
            self.table, fresh_from = np.zeros((errors.size, len(self.perturbations))), 0
        self._measured = windows, then if fresh_from else now, len(self.prior)
        rows: list[np.ndarray] = []
        sharers: list[set[int]] = []
        plan, of_runs = [], []
        for k, perturbation in enumerate(self.perturbations):
            if perturbation.columns[0] < fresh_from:
                continue
            if self.prior.names[perturbation.columns[0]].startswith("run/"):
                of_runs.append(k)
                continue
            own = {perturbation.tree, EVERY}
            apart = (r for r, trees in enumerate(sharers) if len(own) == 2 and not own & trees)
            row = next(apart, len(rows))
            if row == len(rows):
                rows.append(values.copy())
                sharers.append(set())
            moved = values[perturbation.columns] + self.step * perturbation.direction
            low, high = (bound[perturbation.columns] for bound in (self.prior.low, self.prior.high))
            room = (moved < high) & ((moved > low) | (abs(self.step) < CONTACT_STEP))
            step = self.step if room.all() else -self.step
            rows[row][perturbation.columns] += step * perturbation.direction
            sharers[row].add(perturbation.tree)
            plan.append((k, perturbation, row, step))
        if rows:
            self._simulate(values, np.array(rows), plan, windows)
        for k in of_runs:
            self._of_run(k, values, windows)

    def _simulate(
        self, values: np.ndarray, rows: np.ndarray, plan: list[tuple], windows: Windows
    ) -> None:
        if (
            abs(self.step) == CONTACT_STEP
        ):  # The next is to the other side, lest a search lean one way.
            self.step = -self.step
        # The values themselves are in the batch, since its size may choose the engine.
        moved = self.replay.errors(np.array([*rows, rows.mean(axis=0), values]), windows)
        changes = np.nan_to_num(moved[:-1] - moved[-1])
        # In a window on the edge of a slip, slopes do not add up. Theirs would pass for knowledge.
        apart = np.abs(changes[-1] - changes[:-1].mean(axis=0)).sum(axis=(1, 2))
        apart /= np.abs(changes[:-1]).mean(axis=0).sum(axis=(1, 2)) + 1e-300
        changes[:, apart > max(0.003, 10 * np.quantile(apart, 0.8))] = 0
        changes[np.abs(changes).max(axis=(2, 3)) > 100 * abs(self.step)] = 0  # a jump, not a slope
        trees = column_trees(self.replay.rig, windows)
        for k, perturbation, row, step in plan:
            reached = (perturbation.tree == EVERY) | (trees == perturbation.tree)
            self.table[:, k] = (changes[row] * reached).ravel() / step

    def _of_run(self, k: int, values: np.ndarray, windows: Windows) -> None:
        """In its own log, a run's deviation acts as the shared value does."""
        own = self.perturbations[k]
        _, run, name = self.prior.names[own.columns[0]].split("/", 2)
        column = self.prior.index(name)
        slope = self.table[:, (shared := self.coordinates[:, column].argmax())]
        slope = slope * self.coordinates[shared, column] * own.direction
        slope *= values[column] if name.endswith(FACTORS) else 1
        self.table[:, k] = slope * np.repeat(windows.run == int(run), len(slope) // len(windows))


def _one_each(rig: Rig, prior: Parameters, columns: np.ndarray) -> list[Perturbation]:
    std = prior.std
    return [
        Perturbation(np.array([k]), std[[k]], 1 / std[[k]], _tree(rig, prior.names[k]))
        for k in columns[std[columns] > 0]
    ]


def large(rig: Rig) -> bool:
    return len(rig.dofs) > MANY_JOINTS


def separable(rig: Rig) -> bool:
    """Whether each kinematic tree moves as if the others were not there."""
    model = rig.model
    untouched = model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_CONTACT
    return bool(untouched and not (model.neq or model.ntendon or rig.mode("native").any()))


def column_trees(rig: Rig, windows: Windows) -> np.ndarray:
    """The tree that each column of the errors belongs to; 0 for all if they are not separable."""
    if not separable(rig):
        return np.zeros(len(windows.layout.freedoms), int)
    return rig.model.dof_treeid[windows.layout.addresses(rig)[1]]


def _tree(rig: Rig, name: str) -> int:
    """The one kinematic tree that a parameter can move, if there is just one."""
    model = rig.model
    kind, member = rig.catalog.places.get(name, ("", 0))
    if not separable(rig) or name.count("/") < 2 or not kind:
        return EVERY
    if kind.startswith("body/"):
        return int(model.body_treeid[rig.bodies[member]])
    return int(model.dof_treeid[rig.dofs[member]]) if member < len(rig.dofs) else EVERY
