"""Tabular Q-learning, written to be read."""

import random

import numpy as np

from realgap.lesson.grid import MOVES, Grid


def q_learning(
    grid: Grid, episodes: int, alpha: float, gamma: float, epsilon: float, seed: int
) -> tuple[np.ndarray, list[int]]:
    """The value that it learned for each (cell, move), and how long each episode took.

    It never sees the map: only where each move took it, and the reward for that.
    """
    chance, lengths = random.Random(seed).random, []
    neighbours, rewards, patience = grid.neighbours, grid.rewards, grid.patience
    values = [[0.0] * len(MOVES) for _ in grid.cells]
    for _ in range(episodes):
        cell, steps = grid.start, 0
        while grid.cells[cell] not in "GH" and steps < patience:
            here = values[cell]
            if chance() < epsilon:  # Explore,
                move = int(4 * chance())
            elif here.count(best := max(here)) == 1:  # or do what has seemed best,
                move = here.index(best)
            else:  # or pick among equals.
                equals = [k for k, value in enumerate(here) if value == best]
                move = equals[int(len(equals) * chance())]
            made = (move + (1 if chance() < 0.5 else -1)) % 4 if chance() < grid.slip else move
            cell, steps = neighbours[cell][made], steps + 1
            # All of the learning: shift the value toward the reward plus the best that can follow.
            here[move] += alpha * (rewards[cell] + gamma * max(values[cell]) - here[move])
        lengths.append(steps)
    return np.array(values), lengths
