"""A floor of cells, and what can be computed about it exactly."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from realgap.core.errors import InputError

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down and left, as (row, column)
LARGEST = 144  # cells


@dataclass(frozen=True)
class Grid:
    """`plan` has rows between slashes: S start, G goal, # wall, H hazard, and . floor.

    A step onto the goal or a hazard ends the episode, and earns its reward in place of the step's.
    """

    plan: str
    goal_reward: float
    step_cost: float
    hazard_cost: float
    slip: float = 0.0  # the chance that a move goes to one side instead

    def __post_init__(self) -> None:
        cells, shaped = self.cells, len({len(row) for row in self.plan.split("/")}) == 1
        if (
            not shaped
            or set(cells) - set("SG#H.")
            or (cells.count("S"), cells.count("G")) != (1, 1)
        ):
            raise InputError(
                f"The map {self.plan!r} cannot be read. Write rows of one length between slashes, "
                "with one S, one G, # for a wall, H for a hazard and . for floor: S.../.#../...G"
            )
        if len(cells) > LARGEST:
            raise InputError(f"The map has {len(cells)} cells. Give it at most {LARGEST}.")
        if not self.shortest:
            raise InputError(f"The map {self.plan!r} has no way from S to G. Remove a wall.")

    @cached_property
    def cells(self) -> str:
        return self.plan.replace("/", "")

    @property
    def width(self) -> int:
        return len(self.plan.split("/")[0])

    @property
    def start(self) -> int:
        return self.cells.index("S")

    @property
    def patience(self) -> int:
        """The steps after which an episode is given up."""
        return max(100, 6 * len(self.cells))

    @cached_property
    def neighbours(self) -> list[list[int]]:
        """By cell and move. A move into a wall or off the edge stays where it is."""

        def reached(cell: int, down: int, right: int) -> int:
            column, there = cell % self.width + right, cell + down * self.width + right
            inside = 0 <= column < self.width and 0 <= there < len(self.cells)
            return there if inside and self.cells[there] != "#" else cell

        return [[reached(cell, *move) for move in MOVES] for cell in range(len(self.cells))]

    @cached_property
    def rewards(self) -> list[float]:
        """For arriving at each cell."""
        special = {"G": self.goal_reward, "H": -self.hazard_cost}
        return [special.get(kind, -self.step_cost) for kind in self.cells]

    @cached_property
    def chances(self) -> np.ndarray:
        """(cells, moves, cells): of arriving at each. None leads on from an ending."""
        aimed = np.eye(len(self.cells))[self.neighbours]
        aside = (np.roll(aimed, 1, axis=1) + np.roll(aimed, -1, axis=1)) / 2
        going = np.array([kind not in "GH" for kind in self.cells])
        return ((1 - self.slip) * aimed + self.slip * aside) * going[:, None, None]

    @cached_property
    def shortest(self) -> int:
        """The fewest steps to the goal, or 0 if there is no way."""
        reached = {self.start}
        for steps in range(1, len(self.cells)):
            reached = {n for c in reached if self.cells[c] != "H" for n in self.neighbours[c]}
            if self.cells.index("G") in reached:
                return steps
        return 0

    def value_iteration(self, discount: float) -> np.ndarray:
        """(cells, moves): the true value of each move, found by knowing the floor."""
        values = np.zeros((len(self.cells), len(MOVES)))
        for _ in range(10_000):
            values, before = self.chances @ (self.rewards + discount * values.max(axis=1)), values
            if np.abs(values - before).max() < 1e-12:
                break
        return values

    def route(self, values: np.ndarray) -> list[int]:
        """The cells that the best moves lead through without a slip, until an ending or a loop."""
        cells = [self.start]
        while self.cells[cells[-1]] not in "GH" and len(set(cells)) == len(cells):
            cells.append(self.neighbours[cells[-1]][values[cells[-1]].argmax()])
        return cells

    def test(self, values: np.ndarray) -> tuple[float, float]:
        """The best moves' chance of reaching the goal, and their mean reward. Nothing is drawn."""
        onward = self.chances[np.arange(len(values)), values.argmax(axis=1)]
        where, visits = np.eye(len(values))[self.start], np.zeros(len(values))
        for _ in range(self.patience):
            where = where @ onward
            visits += where
        return float(visits[self.cells.index("G")]), float(visits @ self.rewards)
