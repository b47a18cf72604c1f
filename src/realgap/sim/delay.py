"""A delay line."""

import numpy as np


class Delay:
    """Gives back what it was given earlier, by its own fraction of steps for each element."""

    def __init__(self, shape: tuple[int, int], longest: int) -> None:
        self.longest = longest  # steps
        self._past = np.zeros((longest + 2, *shape))  # a ring, with `_head` the newest
        self._head = 0
        self._own = np.arange(self._past[0].size).reshape(shape)
        self._newer = self._own.copy()  # flat index, from the head, of the newer neighbour
        self._older_share = np.zeros(shape)

    def set(self, steps: np.ndarray, ids: np.ndarray | slice = slice(None)) -> None:
        whole, self._older_share[ids] = np.divmod(np.clip(steps, 0, self.longest), 1)
        self._newer[ids] = self._own[ids] - whole.astype(int) * self._own.size

    def fill(self, value: np.ndarray, ids: np.ndarray) -> None:
        self._past[:, ids] = value

    def __call__(self, value: np.ndarray) -> np.ndarray:
        self._head = (self._head + 1) % len(self._past)
        self._past[self._head] = value
        where = self._newer + self._head * self._own.size
        flat = self._past.reshape(-1)  # A negative index wraps around the ring.
        newer = flat[where]
        return newer + (flat[where - self._own.size] - newer) * self._older_share
